//! The simulator at scale. docs/simulating.md has the method and the current figures.

mod trace;

use std::{env, path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tollgate::sim::{Outcome, Scenario, Simulator};

const QUEUES: usize = 30;
/// The cohorts and the queues.
const USUAL: (usize, usize) = (5, QUEUES);

/// The priority, the CPUs, the number in each queue, the gap between them and their run time.
type Class = (i32, f64, usize, String, &'static str);

fn scenario(
    (cohorts, queues): (usize, usize),
    nodes: usize,
    quota: Value,
    classes: &[Class],
    grace: u32,
) -> Scenario {
    let taints = json!([{"key": "kueue.x-k8s.io/kueue-admission", "effect": "NoSchedule"}]);
    let mut objects = vec![
        json!({"kind": "ResourceFlavor", "metadata": {"name": "any"}}),
        json!({
            "kind": "Node",
            "metadata": {"name": "node", "annotations": {"tollgate.dev/copies": nodes}},
            "spec": {"taints": taints},
            "status": {"allocatable": {"cpu": 96}},
        }),
    ];
    for queue in 0..queues {
        let metadata = json!({"name": format!("queue-{queue}")});
        let spec = json!({
            "cohortName": format!("cohort-{}", queue % cohorts),
            "namespaceSelector": {},
            "preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"},
            "resourceGroups": [{"coveredResources": ["cpu"], "flavors": [{"name": "any", "resources": [quota]}]}],
        });
        objects.push(json!({"kind": "ClusterQueue", "metadata": metadata, "spec": spec}));
        objects.push(json!({"kind": "LocalQueue", "metadata": metadata, "spec": {"clusterQueue": metadata["name"]}}));
        for (priority, cpu, count, gap, run_for) in classes {
            let annotations = json!({
                "tollgate.dev/copies": count,
                "tollgate.dev/submit-every": gap,
                "tollgate.dev/run-for": run_for,
                "tollgate.dev/resubmit": "true",
            });
            let labels = json!({"tollgate.dev/queue": metadata["name"]});
            let containers = json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
            objects.push(json!({
                "kind": "Pod",
                "metadata": {"name": format!("pod-{queue}-{cpu}"), "labels": labels, "annotations": annotations},
                "spec": {"priority": priority, "terminationGracePeriodSeconds": grace, "containers": containers},
            }));
        }
    }
    Scenario::default()
        .with_text("benchmark", &json!({"kind": "List", "items": objects}).to_string())
}

/// The baseline of Kueue's own scheduler performance test, with enough nodes.
fn kueues_own() -> Scenario {
    let classes = [
        (50, 1.0, 350, "100ms".into(), "200ms"),
        (100, 5.0, 100, "500ms".into(), "500ms"),
        (200, 20.0, 50, "1200ms".into(), "1s"),
    ];
    scenario(
        USUAL,
        20,
        json!({"name": "cpu", "nominalQuota": 20, "borrowingLimit": 100}),
        &classes,
        0,
    )
}

/// 5,000 nodes, and pods that ask for a tenth more than the quota, so that they queue and preempt.
fn busy(pods: usize) -> Scenario {
    let class = |priority, cpu, percent: usize| {
        let gap = format!("~{}ms", 46_000 / percent);
        (priority, cpu, (pods * percent).div_ceil(100 * QUEUES), gap, "5m..15m")
    };
    let classes = [class(50, 4.0, 70), class(100, 16.0, 20), class(200, 24.0, 10)];
    scenario(USUAL, 5000, json!({"name": "cpu", "nominalQuota": 10_000}), &classes, 30)
}

/// Each queue gets 100 pods, faster than its quota lets them run.
fn one_cohort(queues: usize) -> Scenario {
    let class = |priority, cpu, count, gap: &str| (priority, cpu, count, gap.into(), "5m..15m");
    let classes =
        [class(50, 1.0, 70, "~30s"), class(100, 4.0, 20, "~100s"), class(200, 8.0, 10, "~200s")];
    scenario((1, queues), queues, json!({"name": "cpu", "nominalQuota": 20}), &classes, 30)
}

/// All pods arrive at once, and wait for quota or, with too few nodes, for a node.
fn own_sizes(pods: u32, nodes: usize, quota: u32) -> Scenario {
    let cpu = |index: u32| f64::from(1000 + index * 7919 % 50_021) / 1000.0;
    let classes = Vec::from_iter((0..pods).map(|it| (0, cpu(it), 1, "0s".into(), "5m..15m")));
    let quota = json!({"name": "cpu", "nominalQuota": quota});
    let settings =
        "{apiVersion: tollgate.dev/v1alpha1, kind: Simulation, spec: {placementTimeout: 0s}}";
    scenario((1, 1), nodes, quota, &classes, 30).with_text("settings", settings)
}

fn compare(name: &str, scenario: impl Fn(u32) -> Scenario) -> Result<()> {
    let (tenth, whole) = (measure(name, &scenario(1))?, measure(name, &scenario(10))?);
    println!("Ten times the pods take {:.1} times as long", whole / tenth);
    Ok(())
}

fn peak_kib() -> Result<usize> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|it| it.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

/// Seconds for reading, running and summarising.
fn measure(name: &str, scenario: &Scenario) -> Result<f64> {
    let start = Instant::now();
    let mut simulator = Simulator::new(scenario)?;
    simulator.run();
    let ((_, pods), simulated) = (simulator.handle().progress(), simulator.now().as_secs_f64());
    let report = simulator.report();
    let seconds = start.elapsed().as_secs_f64();
    let count = |outcome| report.pods().filter(|it| it.outcome == outcome).count();
    ensure!(count(Outcome::Succeeded) == pods, "not every pod has succeeded");
    println!(
        "{name:<12} {pods:>8} pods {:>7} preemptions {seconds:>6.2} s {:>5} MiB  1/{:.0} of the {simulated:.0} s simulated",
        count(Outcome::Preempted),
        peak_kib()? / 1024,
        simulated / seconds
    );
    Ok(seconds)
}

/// The pods, the seconds for loading and in all, and the bytes by which the peak of memory grew.
type Figures = (f64, f64, f64, f64);

fn measure_folder(folder: &str) -> Result<Figures> {
    let (start, before) = (Instant::now(), peak_kib()?);
    let mut simulator = Simulator::new(&Scenario::default().with_path(folder)?)?;
    let loading = start.elapsed().as_secs_f64();
    simulator.run();
    let pods = simulator.handle().progress().1;
    ensure!(simulator.report().pods().count() >= pods, "pods are missing");
    Ok((
        pods as f64,
        loading,
        start.elapsed().as_secs_f64(),
        ((peak_kib()? - before) * 1024) as f64,
    ))
}

/// Each run has a process of its own, as a peak of memory never falls.
fn measure_trace(source: &Path) -> Result<()> {
    let folder = |times| Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("trace-{times}"));
    [1, 10].into_iter().try_for_each(|times| trace::write(source, times, &folder(times)))?;
    for form in trace::FORMS {
        let run = |times: usize| -> Result<f64> {
            let output = Command::new(env::current_exe()?)
                .env("SCENARIO", folder(times).join(form))
                .output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let (pods, loading, seconds, bytes): Figures = serde_json::from_slice(&output.stdout)?;
            println!(
                "Trace x{times:<2} as {form:<9} {pods:>6} pods {seconds:>6.2} s, {:>2.0}% loading {:>5.0} bytes a pod",
                100.0 * loading / seconds,
                bytes / pods
            );
            Ok(seconds)
        };
        let (once, tenfold) = (run(1)?, run(10)?);
        println!("Ten times the pods take {:.1} times as long", tenfold / once);
    }
    Ok(())
}

fn main() -> Result<()> {
    if let Ok(folder) = env::var("SCENARIO") {
        println!("{}", json!(measure_folder(&folder)?));
        return Ok(());
    }
    measure("Kueue's test", &kueues_own())?;
    compare("One cohort", |times| one_cohort(100 * times as usize))?;
    compare("Own sizes", |times| own_sizes(2000 * times, 100, 1000))?;
    compare("Few nodes", |times| own_sizes(2000 * times, 10, 1_000_000))?;
    compare("5,000 nodes", |times| busy(100_000 * times as usize))?;
    let traces = env::var("TRACES").unwrap_or("../shared/data/traces".into());
    if trace::is_in(traces.as_ref()) {
        measure_trace(traces.as_ref())?;
    } else {
        println!("Skipped the real trace: it is not in {traces}. Set TRACES to its folder.");
    }
    Ok(())
}
