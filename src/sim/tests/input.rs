//! Files, good and bad.

use super::*;

const FILE: &str = "\
kind: Node
metadata:
  name: n
  labels:
    version: 1.10
status:
  allocatable:
    cpu: 4
---
kind: Pod
metadata:
  name: p
  annotations:
    tollgate.dev/submit-at: 30s
    simSpec: |
      - seconds: 5
        resourceUsage: {cpu: 1}
      - seconds: 15
        resourceUsage: {cpu: 3}
spec:
  nodeSelector:
    version: '1.10'
  containers:
  - name: main
    resources:
      requests:
        nvidia.com/gpu: 0
        cpu: 2
";

fn of(text: &str) -> Scenario {
    Scenario::default().with_text("a.yaml", text)
}

fn error(text: &str) -> String {
    Simulator::new(&of(text)).err().unwrap().to_string()
}

#[test]
fn phases_give_the_run_time_and_the_usage() {
    let report = result(&of(FILE));
    assert_eq!([&report["pods"][0]["startedAt"], &report["pods"][0]["endedAt"]], [30, 50]);
    assert_eq!(
        report["summary"]["nodes"][0],
        json!({"resource": "cpu", "allocatable": "4", "requested": 0.2, "used": 0.25})
    );
    assert_eq!(report["notes"], json!([]));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let (node, pod) = FILE.split_once("---\n").unwrap();
    let item = |text: &str| format!("- {}\n", text.trim_end().replace('\n', "\n  "));
    for text in [
        FILE.replace('\n', "\r\n"),
        format!("\u{feff}{FILE}"),
        format!("# first\n---\n{FILE}---\n# nothing\n---\n"),
        format!("{pod}---\n{node}"),
        format!("kind: List\nitems:\n{}{}", item(node), item(pod)),
        format!("{node}---\nkind: PodList\nitems:\n{}", item(&pod.replace("kind: Pod\n", ""))),
        FILE.replace("spec:\n", "status: {phase: Pending}\nspec:\n  tolerations:\n"),
        FILE.replace("allocatable", "capacity"),
        FILE.replace("resourceUsage", "resourceusage"),
    ] {
        assert_eq!(result(&of(&text)), result(&of(FILE)), "{text}");
    }
}

#[test]
fn an_error_gives_its_file_line_and_cause() {
    let in_annotation = |rest| format!("line 14: Pod p: metadata.annotations.tollgate.dev/{rest}");
    for (from, to, expected) in [
        (
            "cpu: 4",
            "cpu: four",
            "line 8: Node n: status.allocatable.cpu: \"four\" is not a quantity",
        ),
        (
            "gpu: 0",
            "gpu: -1",
            "line 27: Pod p: spec.containers[0].resources.requests.nvidia.com/gpu: \"-1\"",
        ),
        ("30s", "30", &in_annotation("submit-at: \"30\" is not a duration")),
        ("submit-at", "submit_at", &in_annotation("submit_at: did you mean")),
        ("submit-at", "submit-every", &in_annotation("submit-every: it needs")),
        ("submit-at: 30s", "copies: 5000001", &in_annotation("copies")),
        ("submit-at", "run-for", "simSpec gives the run time already"),
        ("seconds: 15", "seconds: -15", "line 15: Pod p: metadata.annotations.simSpec"),
        ("        resourceUsage: {cpu: 3}\n", "", "resourceUsage"),
        (
            "spec:\n",
            "spec:\n  priorityClassName: high\n",
            "line 21: Pod p: spec.priorityClassName: there is no PriorityClass",
        ),
        ("  name: p\n", "", "line 11: Pod: metadata.name: it is missing"),
        ("kind: Pod\n", "", "line 10: p: this document has no kind"),
        (
            "status:",
            "spec: {taints: [{key: a, effect: Never}]}\nstatus:",
            "line 6: Node n: spec.taints[0].effect",
        ),
        ("  name: p", "  name: [p", "line 1"),
    ] {
        let found = error(&FILE.replace(from, to));
        assert!(found.starts_with("a.yaml") && found.contains(expected), "{found}");
    }
    assert_eq!(error("# nothing\n"), "a.yaml: it is empty");
    let twice = error(&format!("{FILE}---\n{FILE}"));
    assert!(twice.contains("line 32: Node n: metadata.name: the file has another"));
}

#[test]
fn what_the_simulator_lacks_is_refused_by_name() {
    for (kind, spec, field) in [
        ("ClusterQueue", "fairSharing: {bias: 2}", "line 5: ClusterQueue a: spec.fairSharing.bias"),
        ("ClusterQueue", "queueingStrategy: Lottery", "queueingStrategy to \"Lottery\""),
        (
            "ClusterQueue",
            "preemption: {reclaimWithinCohort: All}",
            "reclaimWithinCohort to \"All\"",
        ),
        ("ResourceFlavor", "colour: red", "spec.colour"),
        ("Cohort", "veto: true", "spec.veto"),
        (
            "Pod",
            "{containers: [{name: a}], tolerations: [{operator: Like}]}",
            "operator to \"Like\"",
        ),
    ] {
        let found = error(&format!("kind: {kind}\nmetadata:\n  name: a\nspec:\n  {spec}\n"));
        assert!(found.contains(field) && found.contains("--allow-unsupported"), "{found}");
    }
}

#[test]
fn what_is_ignored_is_noted() {
    for (from, to, part) in [
        ("requests", "request", "unknown field spec.containers.0.resources.request"),
        (
            "spec:\n",
            "spec:\n  affinity: {podAntiAffinity: {}}\n",
            "spec.affinity.podAntiAffinity is not simulated",
        ),
        ("simSpec", "other", "line 10: Pod p: it runs for ever"),
        ("  annotations:", "  annotation:", "unknown field metadata.annotation"),
        ("status:", "spec: {taint: []}\nstatus:", "unknown field spec.taint"),
        ("spec:\n", "status: {phase: Succeeded}\nspec:\n", "it has finished"),
        ("kind: Pod", "kind: CronJob", "kind \"CronJob\""),
        ("  name: p", "  name: p\n  labels: {tollgate.dev/qeueu: a}", "tollgate.dev/queue"),
    ] {
        let notes = result(&of(&FILE.replace(from, to)))["notes"].take();
        assert!(notes[0].as_str().is_some_and(|it| it.contains(part)), "{notes}");
    }
}

#[test]
fn deep_nesting_and_exploding_aliases_are_refused() {
    assert!(
        error(&format!("kind: Pod\nspec: {}{}", "[".repeat(65), "]".repeat(65))).contains("line 2")
    );
    let levels: String = (1..12)
        .map(|it| format!("  k{it}: &a{it} [{}]\n", format!("*a{}, ", it - 1).repeat(9)))
        .collect();
    assert!(error(&format!("kind: Pod\nspec:\n  k0: &a0 x\n{levels}")).starts_with("a.yaml: "));
}

#[test]
fn a_later_file_replaces_an_object_and_the_pods_stay_the_same() {
    let stream = pod("p", 1, 0, 0).repeated("9", 5, "~30s");
    let base = scenario(&[node("n", 1)], [stream]);
    let [before, after] = [base.clone(), base.with_text("more", &node("n", 9).to_string())]
        .map(|it| Vec::from_iter(finished(&it).report().pods()));
    let times = |it: &PodReport| (it.submitted_at, it.ended_at.unwrap() - it.started_at.unwrap());
    assert!(before.iter().map(times).eq(after.iter().map(times)));
    assert!(after.iter().all(|it| it.started_at == Some(it.submitted_at)) && before != after);
}

#[test]
fn a_snapshot_of_the_first_format_opens_whole() {
    let scenario = Scenario::default().with_path("tests/data/snapshot-v1alpha1.yaml").unwrap();
    let mut simulator =
        finished(&scenario.with_text("settings", &settings(json!({"runFor": "1m"})).to_string()));
    assert_eq!(simulator.report().notes(), [""; 0]);
    let expected = [
        "own 0-60 Succeeded team-spot",
        "borrower 0-60 Succeeded team-spot",
        "waiting 60-120 Succeeded team-spot",
    ];
    assert_eq!(history(&mut simulator), expected);
}
