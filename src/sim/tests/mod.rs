mod crowds;
mod input;
mod kueue;
mod library;
mod nodes;
mod queues;
mod timeouts;

use serde_json::{Value, json};

use super::*;

const TAINT: &str = "kueue.x-k8s.io/kueue-admission";

fn merged(mut base: Value, change: Value) -> Value {
    json_patch::merge(&mut base, &change);
    base
}

fn object(kind: &str, name: &str, rest: Value) -> Value {
    merged(json!({"kind": kind, "metadata": {"name": name}}), rest)
}

fn node(name: &str, cpu: u32) -> Value {
    object("Node", name, json!({"status": {"allocatable": {"cpu": cpu, "memory": "8Gi"}}}))
}

/// A flavor and a large node of it, both called `name`.
fn tier(name: &str) -> [Value; 2] {
    let taints = json!([{"key": "tier", "value": name, "effect": "NoSchedule"}, {"key": TAINT, "effect": "NoSchedule"}]);
    let tainted = json!({"metadata": {"labels": {"tier": name}}, "spec": {"taints": taints}});
    let flavor = object("ResourceFlavor", name, json!({"spec": {"nodeLabels": {"tier": name}}}));
    [flavor, merged(node(name, 64), tainted)]
}

/// A ClusterQueue that preempts lower priorities, with `cpu` in each flavor, and its LocalQueue.
fn queue(name: &str, flavors: &[&str], cpu: u32, spec: Value) -> [Value; 2] {
    let quota = |name| json!({"name": name, "resources": [{"name": "cpu", "nominalQuota": cpu}]});
    let flavors: Value = flavors.iter().map(quota).collect();
    let usual = json!({
        "namespaceSelector": {},
        "preemption": {"withinClusterQueue": "LowerPriority"},
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}],
    });
    [
        object("ClusterQueue", name, json!({"spec": merged(usual, spec)})),
        object("LocalQueue", name, json!({"spec": {"clusterQueue": name}})),
    ]
}

/// A flavor and a node for each name, and queue `a` over them.
fn tiers(flavors: &[&str], cpu: u32, spec: Value) -> Vec<Value> {
    flavors.iter().flat_map(|it| tier(it)).chain(queue("a", flavors, cpu, spec)).collect()
}

fn spot(cpu: u32) -> Vec<Value> {
    tiers(&["spot"], cpu, json!({}))
}

fn settings(spec: Value) -> Value {
    json!({"apiVersion": "tollgate.dev/v1alpha1", "kind": "Simulation", "spec": spec})
}

struct PodBuilder(Value);

/// It asks for `cpu`, comes at `second`, and runs for `seconds`.
fn pod(name: &str, cpu: u32, second: u32, seconds: u32) -> PodBuilder {
    let containers =
        json!([{"name": "main", "image": "app", "resources": {"requests": {"cpu": cpu}}}]);
    PodBuilder(object("Pod", name, json!({"spec": {"containers": containers}})))
        .annotated("submit-at", &format!("{second}s"))
        .annotated("run-for", &format!("{seconds}s"))
}

impl PodBuilder {
    fn with(self, change: Value) -> Self {
        Self(merged(self.0, change))
    }

    fn spec(self, change: Value) -> Self {
        self.with(json!({"spec": change}))
    }

    fn container(mut self, change: Value) -> Self {
        json_patch::merge(&mut self.0["spec"]["containers"][0], &change);
        self
    }

    /// Copies that come at random, `gap` seconds apart on average.
    fn repeated(self, copies: &str, gap: u32, run_for: &str) -> Self {
        let copied = self.annotated("copies", copies).annotated("run-for", run_for);
        copied.annotated("submit-every", &format!("~{gap}s"))
    }

    fn annotated(self, name: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {format!("tollgate.dev/{name}"): value}}}))
    }

    fn queued(self, queue: &str, priority: i32) -> Self {
        self.with(json!({"metadata": {"labels": {"tollgate.dev/queue": queue}}, "spec": {"priority": priority}}))
    }

    fn in_group(self, total: u32) -> Self {
        self.with(json!({"metadata": {
            "labels": {"kueue.x-k8s.io/pod-group-name": "group"},
            "annotations": {"kueue.x-k8s.io/pod-group-total-count": total.to_string()},
        }}))
    }
}

fn scenario<const N: usize>(cluster: &[Value], pods: [PodBuilder; N]) -> Scenario {
    let items = [cluster, &pods.map(|it| it.0)].concat();
    Scenario::default().with_text("test", &json!({"kind": "List", "items": items}).to_string())
}

fn finished(scenario: &Scenario) -> Simulator {
    let mut simulator = Simulator::new(scenario).unwrap();
    assert_eq!(simulator.run(), Ending::Finished);
    simulator
}

/// Each pod as `name start-end Outcome node`, or `name Outcome Reason` if it never started.
fn history(simulator: &mut Simulator) -> Vec<String> {
    let describe = |it: PodReport| match (it.started_at, it.node) {
        (Some(start), Some(node)) => {
            let end = it.ended_at.map(|it| it.as_secs().to_string()).unwrap_or_default();
            format!("{} {}-{end} {:?} {node}", it.name, start.as_secs(), it.outcome)
        }
        _ => {
            format!("{} {:?} {}", it.name, it.outcome, it.reason.unwrap_or_default()).trim().into()
        }
    };
    simulator.report().pods().map(describe).collect()
}

fn run<const N: usize>(cluster: &[Value], pods: [PodBuilder; N]) -> Vec<String> {
    history(&mut finished(&scenario(cluster, pods)))
}

fn result(scenario: &Scenario) -> Value {
    json!(finished(scenario).report())
}
