//! Pods that something else creates.

use crate::lab::*;

#[test]
fn a_replica_sets_pods_each_get_a_workload_and_a_daemon_sets_none() {
    let lab = Lab::spot();
    lab.create(
        "DaemonSet",
        "daemon",
        lab.pod("daemon").tolerating_everything().replicated(json!({})),
    );
    lab.create(
        "ReplicaSet",
        "replica",
        lab.pod("replica").cpu("500m").replicated(json!({"replicas": 2})),
    );
    let pods = eventually("three pods", || Some(lab.pods()).filter(|it| it.len() == 3));
    pods.iter().for_each(|it| assert_eq!(it.node(), "spot"));
    assert_eq!(pods.iter().map(|it| it.workloads().len()).collect::<Vec<_>>(), [0, 1, 1]);
    assert!(pods[0].events().is_empty());
}

#[test]
fn a_rolling_updates_surge_waits_for_spare_quota_and_then_goes_through() {
    let lab = Lab::spot();
    lab.create("Deployment", "web", lab.pod("web").replicated(json!({"replicas": 1})));
    let old = eventually("the first pod", || lab.pods().pop());
    old.node();
    old.report("Running", true);
    let change = json!({"spec": {"template": {"metadata": {"annotations": {"version": "2"}}}}});
    lab.all("Deployment").merge("web", change);
    let new = eventually("the surge", || lab.pods().into_iter().find(|it| it.uid != old.uid));
    new.waits("Pending", "");
    lab.change_queue(json!({"resourceGroups": [lab.group("cpu", 2, &["spot"])]}));
    new.node();
    new.report("Running", true);
    old.terminating();
}

#[test]
fn an_executor_that_a_driver_pod_owns_queues_alone_and_frees_its_quota_with_the_driver() {
    let lab = Lab::spot();
    let driver = lab.pod("driver").cpu("500m").placed();
    let [running, waiting] = ["running", "waiting"].map(|name| {
        let executor = lab.pod(name).cpu("500m").owned_by("v1", "Pod", "driver", &driver.uid);
        if name == "running" { executor.placed() } else { executor.queued() }
    });
    lab.change_queue(json!({"stopPolicy": "Hold"}));
    lab.await_queue(false);
    driver.remove();
    running.terminating();
    running.remove();
    until("all quota to be freed", || {
        waiting.get().is_null() && lab.all("Workload").list().is_empty()
    });
}
