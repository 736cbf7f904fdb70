//! Every way in which a released pod loses its quota.

use crate::lab::*;

#[test]
fn preemption_deletes_the_pod_and_hands_over_its_quota_only_once_it_has_stopped() {
    let lab = Lab::spot();
    let low = lab.pod("low").placed();
    low.report("Running", true);
    let high = lab.pod("high").priority(100).create();

    let victim = low.terminating();
    assert_eq!(victim["metadata"]["deletionGracePeriodSeconds"], 600);
    assert!(is(&victim, "DisruptionTarget") && is(&victim, "TerminationTarget"));
    throughout("the preemptor waits", || !high.is_released());
    low.remove();
    assert_eq!(high.node(), "spot");
    let expected =
        format!("Warning Preempted: Displaced by Pod {}/high (priority 100). ", lab.name);
    assert!(
        matches!(&low.events()[..], [only] if only.starts_with(&expected)),
        "{:?}",
        low.events()
    );
    until("the victim's Workload to go", || low.workloads().is_empty());
}

#[test]
fn a_victim_stuck_terminating_loses_its_quota_after_its_grace_period_and_a_margin() {
    let lab = Lab::spot();
    let stuck = lab.pod("stuck").spec(json!({"terminationGracePeriodSeconds": 1})).placed();
    assert_eq!(lab.pod("high").priority(100).create().node(), "spot");
    stuck.event("Warning StuckTerminating");
    stuck.terminating();
}

#[test]
fn deactivating_a_workload_deletes_a_released_pod_and_parks_a_waiting_one() {
    let lab = Lab::spot();
    let (running, waiting) = (lab.pod("running").placed(), lab.pod("waiting").create());
    waiting.change_workload(json!({"active": false}));
    waiting.waits("Deactivated", "");
    running.change_workload(json!({"active": false}));
    running.terminating();
    running.remove();
    throughout("the inactive pod waits", || waiting.is_untouched() && !waiting.is_released());
    waiting.change_workload(json!({"active": true}));
    assert_eq!(waiting.node(), "spot");
}

#[test]
fn holding_a_queue_stops_admission_and_draining_it_evicts() {
    let lab = Lab::spot();
    let running = lab.pod("running").cpu("1m").placed();
    lab.change_queue(json!({"stopPolicy": "Hold"}));
    lab.await_queue(false);
    let held = lab.pod("held").cpu("1m").queued();
    assert!(running.is_untouched());

    lab.change_queue(json!({"stopPolicy": "HoldAndDrain"}));
    running.terminating();
    running.event("Warning Evicted: ClusterQueueStopped");
    lab.change_queue(json!({"stopPolicy": "None"}));
    assert_eq!(held.node(), "spot");
}

#[test]
fn draining_a_local_queue_evicts() {
    let lab = Lab::spot();
    let running = lab.pod("running").placed();
    lab.all("LocalQueue").merge("queue", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    running.terminating();
    running.event("Warning Evicted: LocalQueueStopped");
}

#[test]
fn a_pod_that_cannot_be_released_says_so_and_gives_its_quota_back() {
    let lab = Lab::spot();
    // The API server refuses to patch a pod into a state with over 256 KiB of annotations.
    let full = lab.pod("full").annotation("a", &"x".repeat(256 * 1024 - 10)).create();
    full.waits("WriteRefused", "annotations");
    let workload = full.workload();

    let next = lab.pod("next").placed();
    full.change(json!({"metadata": {"annotations": null}}));
    next.remove();
    assert_eq!(full.node(), "spot");
    assert_eq!(full.workload()["metadata"]["uid"], workload["metadata"]["uid"]);
}

#[test]
fn a_queue_without_preemption_protects_a_step_from_any_priority() {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.queue(&["spot"], json!({"preemption": {"withinClusterQueue": "Never"}}));
    let step = lab.pod("deploy").placed();
    lab.pod("urgent").priority(100).queued();
    assert!(step.is_untouched());
}
