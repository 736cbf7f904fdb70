//! Taking over from the Go controller.

use crate::lab::*;

/// What that controller made: the whole pod spec, no marker, and Kueue's finalizer in later builds.
pub fn go_workload(lab: &Lab, pod: &Pod<'_>, spec: &Value) -> Value {
    let owner = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "name": pod.name,
        "uid": pod.uid,
        "controller": true,
        "blockOwnerDeletion": true,
    });
    let workload = json!({
        "metadata": {"ownerReferences": [owner], "finalizers": ["kueue.x-k8s.io/resource-in-use"]},
        "spec": {
            "queueName": "queue",
            "priority": 0,
            "podSets": [{"name": "main", "count": 1, "template": {"spec": spec}}],
        },
    });
    lab.create("Workload", &format!("pod-{}-1a2b3", pod.name), workload)
}

/// The label comes last, so that Tollgate finds the pod and its Workload as it would at start-up.
pub fn hand_over(pod: &Pod<'_>) {
    pod.change(json!({"metadata": {"labels": {QUEUE_LABEL: "queue"}}}));
}

#[test]
fn a_waiting_pods_workload_is_adopted_and_keeps_its_place() {
    let lab = Lab::spot();
    let first = lab.pod("first").placed();
    let pod = lab.pod("old").labels(json!({})).create();
    let original = go_workload(&lab, &pod, &pod.get()["spec"]);
    hand_over(&pod);
    pod.waits("Pending", "");
    first.remove();
    assert_eq!(pod.node(), "spot");
    assert_eq!(pod.workload()["metadata"]["uid"], original["metadata"]["uid"]);
    pod.remove();
    until("the Workload to go despite its finalizer", || pod.workloads().is_empty());
}

#[test]
fn a_running_pod_is_adopted_unchanged_and_can_be_preempted() {
    let lab = Lab::spot();
    let as_go_left_them = json!([{"key": ADMISSION, "operator": "Exists"}, {
        "key": "tier",
        "operator": "Equal",
        "value": lab.own("spot"),
    }]);
    let pod =
        lab.pod("old").labels(json!({})).spec(json!({"tolerations": as_go_left_them})).placed();
    let original = go_workload(&lab, &pod, &pod.get()["spec"]);
    pod.workload_that("is admitted", |it| is(it, "Admitted"));
    hand_over(&pod);
    until("the release to be recorded", || {
        original["metadata"]["uid"] == pod.annotation("workload-uid")
    });
    assert_eq!(pod.tolerations(), ["admission:", "tier=spot:"]);
    assert_eq!((pod.workloads().len(), pod.events().len()), (1, 0));
    lab.pod("high").priority(100).create();
    pod.terminating();
}

#[test]
fn a_workload_that_asks_for_less_than_its_pod_releases_nothing() {
    let lab = Lab::spot();
    let pod = lab.pod("large").labels(json!({})).cpu("50").create();
    go_workload(&lab, &pod, &lab.pod("small").object["spec"]);
    pod.workload_that("is admitted", |it| is(it, "Admitted"));
    hand_over(&pod);
    pod.waits("Pending", "cpu");
    assert!(!is(&pod.workload(), "Admitted"));
}
