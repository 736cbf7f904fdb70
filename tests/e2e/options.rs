//! Kueue's labels and annotations on a pod. hack/parity.py compares them with Kueue's own handling.

use crate::{groups::member, lab::*};

const TIME_LIMIT: &str = "kueue.x-k8s.io/max-exec-time-seconds";
const CLASS: &str = "kueue.x-k8s.io/priority-class";

#[test]
fn a_pod_is_stopped_at_its_time_limit_and_not_created_again() {
    needs!(V1beta2);
    let lab = Lab::spot();
    let pod =
        lab.pod("a").labels(json!({QUEUE_LABEL: "queue", TIME_LIMIT: "3"})).returning().placed();
    assert_eq!(pod.workload()["spec"]["maximumExecutionTimeSeconds"], 3);
    let event = pod.event("Warning Evicted: Deactivated");
    assert!(event.contains("execution time") || event.contains("time limit"), "{event}");
    pod.terminating();
    pod.workload_that("is inactive", |it| it["spec"]["active"] == false);
    pod.remove();
    throughout("it stays away", || lab.pods().is_empty());
}

#[test]
fn an_edit_reaches_a_pending_workload_in_place() {
    // Kueue's pod webhook would refuse the edit.
    needs!(V1beta2, NoPodIntegration);
    let lab = Lab::spot();
    lab.create("LocalQueue", "other", json!({"spec": {"clusterQueue": lab.own("queue")}}));
    lab.create("WorkloadPriorityClass", "high", json!({"value": 7}));
    let pod = lab.pod("a").cpu("9").queued();
    let uid = pod.workload()["metadata"]["uid"].take();
    let labels = json!({QUEUE_LABEL: "other", TIME_LIMIT: "60", CLASS: lab.own("high")});
    pod.change(json!({"metadata": {"labels": labels}}));
    let edited = pod.workload_that("has the priority", |it| it["spec"]["priority"] == 7);
    let spec = &edited["spec"];
    assert_eq!(
        (&spec["queueName"], &spec["maximumExecutionTimeSeconds"]),
        (&json!("other"), &json!(60))
    );
    assert_eq!(edited["metadata"]["uid"], uid);
}

#[test]
fn a_running_pod_can_change_its_priority_class() {
    let lab = Lab::spot();
    lab.create("WorkloadPriorityClass", "low", json!({"value": 1}));
    lab.create("WorkloadPriorityClass", "high", json!({"value": 7}));
    let pod = lab.pod("a").labels(json!({QUEUE_LABEL: "queue", CLASS: lab.own("low")})).placed();
    pod.change(json!({"metadata": {"labels": {CLASS: lab.own("high")}}}));
    pod.workload_that("has the new priority", |it| it["spec"]["priority"] == 7);
    assert!(pod.is_untouched());
}

#[test]
fn a_pod_waits_for_the_controller_that_gates_its_admission() {
    let (lab, key) = (Lab::spot(), "kueue.x-k8s.io/admission-gated-by");
    let pod = lab.pod("a").annotation(key, "example.com/budget").create();
    pod.waits("AdmissionGated", "example.com/budget");
    lab.pod("other").placed().remove();
    assert!(!pod.is_released());
    pod.change(json!({"metadata": {"annotations": {key: null}}}));
    assert_eq!(pod.node(), "spot");
}

#[test]
fn a_gate_that_is_added_later_does_not_cost_the_pod_its_workload() {
    // Kueue's pod webhook would refuse the edit.
    needs!(V1beta2, NoPodIntegration);
    let (lab, key) = (Lab::spot(), "kueue.x-k8s.io/admission-gated-by");
    let (first, pod) = (lab.pod("first").placed(), lab.pod("a").queued());
    let uid = pod.workload()["metadata"]["uid"].take();
    pod.change(json!({"metadata": {"annotations": {key: "example.com/budget"}}}));
    pod.waits("AdmissionGated", "example.com/budget");
    first.remove();
    lab.pod("other").placed().remove();
    pod.change(json!({"metadata": {"annotations": {key: null}}}));
    assert_eq!(pod.node(), "spot");
    assert_eq!(pod.workload()["metadata"]["uid"], uid);
}

#[test]
fn a_fast_groups_driver_starts_before_the_others_exist() {
    let lab = Lab::spot();
    let fast =
        |name| member(&lab, name, 3).annotation("kueue.x-k8s.io/pod-group-fast-admission", "true");
    let driver = fast("driver").placed();
    assert_eq!(driver.workload()["spec"]["podSets"][0]["count"], 3);
    for executor in [fast("a").placed(), fast("b").cpu("100m").placed()] {
        assert_eq!(executor.annotation("workload-uid"), driver.annotation("workload-uid"));
    }
}

#[test]
fn a_group_has_as_many_pod_sets_as_its_kueue_takes() {
    let lab = Lab::spot();
    let crd = kubectl(
        "get crd workloads.kueue.x-k8s.io -o jsonpath={.spec.versions[-1].schema.openAPIV3Schema.properties.spec.properties.podSets.maxItems}",
    );
    let pods = Vec::from_iter(
        (1..=9).map(|it| member(&lab, &format!("p{it}"), 9).cpu(&format!("{it}m")).create()),
    );
    match crd.unwrap().trim() {
        "8" => drop(pods[8].waits("InvalidPodGroup", "over 8 shapes")),
        _ => pods.iter().for_each(|it| assert_eq!(it.node(), "spot")),
    }
}

#[test]
fn a_group_can_have_a_long_name_in_an_annotation() {
    let (lab, name) = (Lab::spot(), "long".repeat(30));
    let named = |it| {
        let draft = lab.pod(it).cpu("250m").annotation("kueue.x-k8s.io/pod-group-name", &name);
        draft.annotation("kueue.x-k8s.io/pod-group-total-count", "2").create()
    };
    let first = named("a");
    first.waits("GroupIncomplete", "1 of 2");
    let pods = [first, named("b")];
    pods.iter().for_each(|it| drop(it.node()));
    lab.pod("urgent").priority(9).create();
    pods.iter().for_each(|it| drop(it.terminating()));
}

#[test]
fn a_pod_runs_on_its_prebuilt_workload() {
    let lab = Lab::spot();
    let draft = lab
        .pod("a")
        .labels(json!({QUEUE_LABEL: "queue", "kueue.x-k8s.io/prebuilt-workload-name": "made"}));
    let pod_sets =
        json!([{"name": "main", "count": 1, "template": {"spec": draft.manifest()["spec"]}}]);
    let pod = draft.create();
    pod.waits("WorkloadNotFound", "made does not exist");
    lab.create("Workload", "made", json!({"spec": {"queueName": "queue", "podSets": pod_sets}}));
    assert_eq!((pod.node(), pod.workload_name()), ("spot".into(), "made".into()));
    pod.remove();
    until("the Workload to go", || lab.all("Workload").list().is_empty());
}

#[test]
fn a_released_pod_has_the_labels_that_kueue_would_give_it() {
    let lab = Lab::spot();
    let pod = lab.pod("a").placed();
    let (metadata, key) = (pod.get()["metadata"].take(), |it| format!("kueue.x-k8s.io/{it}"));
    let labels = ["podset", "local-queue-name", "cluster-queue-name"]
        .map(|it| text(&metadata["labels"][key(it)]));
    assert_eq!(labels, ["main", "queue", &lab.own("queue")]);
    assert_eq!(metadata["annotations"][key("workload")], pod.workload_name());
}

#[test]
fn a_setting_without_effect_is_named_on_the_pod_and_by_explain() {
    needs!(Cli);
    let lab = Lab::spot();
    let draft = lab.pod("a").annotation(TIME_LIMIT, "5").annotation("kueue.x-k8s.io/turbo", "true");
    let parts = ["counts only as a label", "turbo is not an annotation that Tollgate reads"];
    let file = crate::explain::drafts::file(&lab, &[draft.manifest()]);
    lab.ask(&["explain", "-f", &file], |it| it["runs"] == "Yes").says(&parts);
    let pod = draft.placed();
    let event = pod.event("Warning SettingIgnored");
    assert!(parts.iter().all(|it| event.contains(it)), "{event}");
    throughout("it is said once", || {
        pod.events().iter().filter(|it| it.contains("SettingIgnored")).count() == 1
    });

    pod.change(json!({"metadata": {"annotations": {"kueue.x-k8s.io/added-later": "x"}}}));
    until("the new key to be named", || pod.events().iter().any(|it| it.contains("added-later")));
}

#[test]
fn a_time_limit_that_cannot_be_read_holds_the_pod() {
    // Kueue's pod webhook would refuse the pod.
    needs!(NoPodIntegration);
    let lab = Lab::spot();
    let invalid = lab.pod("b").labels(json!({QUEUE_LABEL: "queue", TIME_LIMIT: "1h"})).create();
    invalid.waits("InvalidSetting", "must be a whole number above 0");
}
