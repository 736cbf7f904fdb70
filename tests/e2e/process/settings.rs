//! The flags that decide when pods are deleted and quota is freed.

use super::*;
use crate::resubmit::{displaced, is_saved};

#[test]
fn on_bypass_delete_spares_every_pod_on_an_untainted_node() {
    let lab = Lab::spot();
    lab.untainted_node("late");
    let bound_in_good_faith = lab.pod("early").cpu("2").placed();
    lab.change_node("late", json!({"taints": [{"key": ADMISSION, "effect": "NoSchedule"}]}));
    let controller = Controller::start(&[NO_LEASE, "--on-bypass=delete"]);

    let wildcard = lab.pod("wildcard").tolerating_everything().create();
    let named = lab.pod("named").spec(json!({"nodeName": lab.own("spot")})).create();
    for pod in [&wildcard, &named] {
        pod.event("Warning Bypassed");
        until("the pod to be deleted", || !pod.is_untouched());
    }
    let honest = lab.pod("honest").placed();
    lab.untainted_node("open");
    let named_open =
        lab.pod("named-open").cpu("2").spec(json!({"nodeName": lab.own("open")})).create();
    named_open.is_flagged("NodeName");
    bound_in_good_faith.is_flagged("OnUntaintedNode");
    throughout("the others live", || {
        [&honest, &named_open, &bound_in_good_faith].iter().all(|it| it.is_untouched())
    });
    controller.shows(r#"tollgate_evictions_total{reason="Bypassed"} 2"#);
    controller.shows(r#"tollgate_bypasses_total{reason="NodeName"} 2"#);
    controller.shows(r#"tollgate_bypassing_pods{reason="OnUntaintedNode"} 1"#);
}

#[test]
fn an_owner_that_keeps_replacing_its_deleted_pods_is_slowed_down() {
    let lab = Lab::spot();
    let controller = Controller::start(&[NO_LEASE, "--on-bypass=delete"]);
    let pod = lab.pod("loop").spec(json!({"nodeName": lab.own("spot")}));
    lab.create("ReplicaSet", "loop", pod.replicated(json!({"replicas": 1})));
    until("a deletion to be put off", || {
        !controller.has_metric("tollgate_deferred_deletions_total 0")
    });
    throughout("the loop rests", || lab.pods().len() <= 11);
}

#[test]
fn free_quota_on_delete_hands_over_while_the_victim_is_still_stopping() {
    let lab = Lab::spot();
    let _controller = Controller::start(&[NO_LEASE, "--free-quota=on-delete"]);
    let low = lab.pod("low").placed();
    let high = lab.pod("high").priority(100).placed();
    low.terminating();

    lab.all("Pod").delete(&high.name, DeleteParams::default());
    let next = lab.pod("next").create();
    throughout("a pod that its owner deleted keeps its quota", || !next.is_released());
}

#[test]
fn the_eviction_api_waits_for_a_disruption_budget_and_says_so() {
    let lab = Lab::spot();
    let controller = Controller::start(&[NO_LEASE, "--evict-with=eviction-api"]);
    let low = lab.pod("low").labels(json!({QUEUE_LABEL: "queue", "app": "low"})).placed();
    low.report("Running", true);
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"app": "low"}}});
    lab.create("PodDisruptionBudget", "keep", json!({"spec": spec}));
    let high = lab.pod("high").priority(100).create();

    assert!(low.event("Warning EvictionBlocked").contains("disruption budget keep"));
    controller.shows(r#"tollgate_pods{state="held",reason="EvictionBlocked"} 1"#);
    throughout("the budget holds", || low.is_untouched() && !high.is_released());
    assert!(!is(&low.get(), "DisruptionTarget"));
    lab.all("PodDisruptionBudget").merge("keep", json!({"spec": {"minAvailable": 0}}));
    assert_eq!(low.terminating()["metadata"]["deletionGracePeriodSeconds"], 600);
    low.remove();
    assert_eq!(high.node(), "spot");
}

#[test]
fn a_resubmission_survives_a_crash_but_never_replaces_a_namesake() {
    let labs = [Lab::spot(), Lab::spot()];
    let controller = Controller::start(&[NO_LEASE]);
    let [(returning, _), (replaced, _)] = [displaced(&labs[0]), displaced(&labs[1])];
    drop(controller);
    returning.remove();
    replaced.remove();
    let namesake = labs[1].pod("low").create();

    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(returning.successor().annotation("resubmitted-from"), returning.uid);
    replaced.event("Warning NotResubmitted: Another pod has taken its name");
    until("the copies to go", || !is_saved(&returning) && !is_saved(&replaced));
    assert!(namesake.is_untouched());
}

#[test]
fn on_resize_delete_deletes_a_pod_that_outgrows_its_charge() {
    needs!(Kubernetes(1, 33));
    let lab = Lab::spot();
    let _controller = Controller::start(&[NO_LEASE, "--on-resize=delete"]);
    let pod = lab.pod("a").placed();
    pod.resize("2");
    pod.terminating();
    pod.event("Warning Bypassed: The pod requests 2 cpu");
}
