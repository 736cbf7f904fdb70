//! `tollgate simulate` as a user runs it.

#![allow(clippy::unwrap_used, reason = "a panic is how a test helper fails")]

mod desk;

use std::fs;

use desk::{Desk, POD};
use serde_json::{Value, json};

const LATEST: &str = "\
logLevel: debug
tick: 10
startClock: 2019-01-01T00:00:00+09:00
metricsTick: 60
metricsLogger:
- {dest: json.log, formatter: JSON}
- {dest: people.log, formatter: humanReadable}
- {dest: STDOUT, formatter: table}
cluster:
- metadata: {name: only, labels: {Rack: 7}}
  spec: {unschedulable: false, taints: [{key: dedicated, value: 1, effect: NoSchedule}]}
  status: {allocatable: {cpu: 4, memory: 8Gi, pods: 2}}
";

const EARLY: &str = "\
apiPort: 10250
cluster:
  nodes:
  - namespace: default
    name: only
    capacity: {cpu: '4', memory: 8Gi, pods: 2}
    labels: {Rack: '7'}
    taints: [{key: dedicated, value: '1', effect: NoSchedule}]
";

impl Desk {
    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.join(name)).unwrap()
    }
}

#[test]
fn the_example_gives_the_bytes_that_the_manual_shows() {
    let (desk, manual) = (Desk::with(&[]), fs::read_to_string("docs/simulating.md").unwrap());
    let (code, output, errors) = desk.simulate("-f EXAMPLE/base --report a.html");
    assert_eq!((code, errors.as_str()), (0, ""));
    assert!(output.lines().count() > 10 && manual.contains(&output), "{output}");
    desk.simulate("-f EXAMPLE/base --report b.html");
    assert_eq!(desk.read("a.html"), desk.read("b.html"));
}

#[test]
fn two_configurations_are_set_side_by_side() {
    let (desk, line) = (Desk::with(&[]), "-f EXAMPLE/base --compare EXAMPLE/no-reclaim.yaml");
    let both = desk.json(line);
    assert_eq!(both["base"], desk.json("-f EXAMPLE/base"));
    let preempted =
        ["base", "compared"].map(|it| both[it]["summary"]["total"]["preempted"].as_u64().unwrap());
    assert!(preempted[0] > 0 && preempted[1] == 0);
    let output = desk.simulate(line).1;
    assert!(
        output.contains(&format!("{} -> 0", preempted[0]))
            && output.lines().all(|it| it.len() <= 80),
        "{output}"
    );
}

#[test]
fn folders_and_standard_input_are_read_and_a_pod_that_never_runs_exits_1() {
    let node = "{kind: Node, metadata: {name: a}, status: {allocatable: {cpu: 9, memory: 9Gi}}}";
    let desk =
        Desk::with(&[("in/deep/node.YML", node), ("in/notes.txt", "["), ("in/.old/x.yaml", "[")]);
    assert_eq!(desk.json("-f in -")["summary"]["outcomes"], json!({"Succeeded": 2}));
    let (code, output, _) = desk.simulate("-f -");
    assert!(
        code == 1 && output.contains("default/job-0 and 1 more: NotPlaced: 0 of 0 nodes"),
        "{output}"
    );
    let (code, output, _) = desk.simulate("-f in -f pod.yaml --until 1m");
    assert!(
        code == 0 && output.starts_with("Stopped after 1m00s of simulated time: 2 Running."),
        "{output}"
    );
}

#[test]
fn a_file_that_is_too_large_is_refused_unread_and_no_input_is_overwritten() {
    let desk = Desk::with(&[("config.yaml", &LATEST.replace("json.log", "./pod.yaml"))]);
    fs::File::create(desk.0.join("large.yaml")).unwrap().set_len(513 << 20).unwrap();
    for (line, cause) in [
        ("-f large.yaml", "large.yaml: it is over 512 MiB"),
        ("-f pod.yaml --report pod.yaml", "would be overwritten"),
        ("-f pod.yaml --config config", "would be overwritten"),
    ] {
        let (code, _, errors) = desk.simulate(line);
        assert!(code == 2 && errors.contains(cause), "{errors}");
    }
    assert_eq!(desk.read("pod.yaml"), POD);
    fs::remove_dir_all(desk.0).unwrap();
}

#[test]
fn names_stay_text_on_the_terminal_and_in_the_page() {
    let name = r#""</title><script>\e[2J\x9b\"""#;
    let pod = POD
        .replace("name: job", &format!("name: {name}\n  labels: {{tollgate.dev/queue: {name}}}"));
    let desk = Desk::with(&[("pod.yaml", &pod)]);
    for form in ["text", "json"] {
        let output = desk.simulate(&format!("-f pod.yaml --report page.html -o{form}")).1;
        assert!(
            output.contains("[2J") && output.chars().all(|it| it == '\n' || !it.is_control()),
            "{output}"
        );
    }
    let page = desk.read("page.html");
    assert!(page.contains("&#60;script&#62;") && !page.contains("<script") && !page.contains("//"));
}

#[test]
fn k8s_cluster_simulators_metrics_are_written_in_its_three_formats() {
    let desk = Desk::with(&[("config.yaml", LATEST)]);
    let (code, output, errors) = desk.simulate("--config config -f pod.yaml");
    assert_eq!((code, errors.as_str()), (0, ""));
    let records: Vec<Value> =
        desk.read("json.log").lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let (request, usage) =
        (json!({"cpu": "3", "memory": "4Gi"}), json!({"cpu": "1500m", "memory": "2Gi"}));
    let first = json!({
        "Clock": "2019-01-01T00:01:10+09:00",
        "Nodes": {"only": {
            "Allocatable": {"cpu": "4", "memory": "8Gi", "pods": "2"},
            "RunningPodsNum": 1, "TerminatingPodsNum": 0, "FailedPodsNum": 0,
            "TotalResourceRequest": request, "TotalResourceUsage": usage,
        }},
        "Pods": {"default/job-0": {
            "ResourceRequest": request, "ResourceLimit": {"cpu": "4"}, "ResourceUsage": usage,
            "BoundAt": "2019-01-01T00:00:00+09:00", "Node": "only", "ExecutedSeconds": 70, "Priority": 0, "Status": "Ok",
        }},
        "Queue": {"PendingPodsNum": 1},
    });
    assert_eq!((&records[0], records.len()), (&first, 2));
    assert_eq!(records[1]["Pods"]["default/job-1"]["ExecutedSeconds"], 40);
    for line in [
        "    only: Pods 1(0)/2, cpu 2/3/4, memMB 2048/4096/8192, Failed 0\n",
        "    default/job-0: prio 0, bound at 2019-01-01T00:00:00+09:00 on only, status Ok, elapsed 70 s, cpu 2/3/4, memMB 2048/4096/0\n",
    ] {
        assert!(desk.read("people.log").contains(line), "{line}");
    }
    for line in [
        "Node             Pods   Termi- Failed Capa-  cpu                           memory (MB)                   \n",
        "only             1      0      0      2      2        3        4           2048     4096     8192        \n",
        "default/job-0        Ok           0        only     2019-01-01T00:00:00+09:00 70       2        3        4        2048     4096     0        \n",
        "Queue 1        \n",
        "Finished after 3m20s",
    ] {
        assert!(output.contains(line), "{line}{output}");
    }
}

#[test]
fn every_form_of_its_configuration_gives_the_same_cluster() {
    let toml = "TICK = 5\n[[Cluster]]\nMetadata = {Name = 'only', Labels = {Rack = 7}}\n\
                Spec = {Taints = [{Key = 'dedicated', Value = 1, Effect = 'NoSchedule'}]}\n\
                Status = {Allocatable = {cpu = 4, memory = '8Gi', pods = 2}}\n";
    let between = format!("metricsFile: old.log\ncolour: blue\n{EARLY}");
    let desk = Desk::with(&[
        ("latest.yaml", LATEST),
        ("early.yml", EARLY),
        ("loose.toml", toml),
        ("between.yaml", &between),
    ]);
    let [latest, early, loose, between] = ["latest", "early.yml", "loose", "between"]
        .map(|it| desk.json(&format!("--config {it} -f pod.yaml")));
    assert!(loose == latest && between == early && early["pods"] == latest["pods"]);
    let (node, old) = (&latest["nodes"][0], &early["nodes"][0]);
    assert_eq!(
        [
            &node["metadata"]["labels"]["Rack"],
            &node["status"]["capacity"]["cpu"],
            &old["metadata"]["namespace"]
        ],
        ["7", "4", "default"]
    );
    assert_eq!(
        [node, old].map(|it| &it["status"]["conditions"][4]["type"]),
        ["PIDPressure", "NetworkUnavailable"]
    );
    assert!(desk.read("old.log").starts_with(r#"{"Clock":"1970-01-01T00:00:20Z""#));
    assert!(desk.simulate("--config between").2.contains("unknown field colour"));
}

#[test]
fn a_mistake_in_its_configuration_is_told_with_its_line() {
    for (text, expected) in [
        (LATEST.replace("tick: 10", "tick: soon"), "line 2: tick: \"soon\""),
        (LATEST.replace("+09:00", ""), "line 3: startClock"),
        (
            LATEST.replace("formatter: JSON", "formatter: json"),
            "line 6: metricsLogger[0].formatter",
        ),
        (LATEST.replace("8Gi", "8GB"), "line 12: cluster[0].status.allocatable.memory"),
        (EARLY.replace("NoSchedule", "Never"), "line 8: cluster.nodes[0].taints[0].effect"),
        (POD.into(), "manifests go with -f"),
    ] {
        let (code, _, errors) = Desk::with(&[("c.yaml", &text)]).simulate("--config c.yaml");
        assert!(
            code == 2 && errors.starts_with("error: c.yaml") && errors.contains(expected),
            "{errors}"
        );
    }
}
