//! What users do to a live pod or its Workload. None of it gives free quota in silence.

use kube::api::DeleteParams;

use crate::{adoption::go_workload, lab::*};

#[test]
fn no_workload_outlives_its_pod_even_after_an_orphaning_delete() {
    let lab = Lab::spot();
    let (running, waiting) = (lab.pod("running").placed(), lab.pod("waiting").create());
    waiting.workload();
    waiting.remove();
    until("one Workload to be left", || lab.all("Workload").list().len() == 1);

    // The garbage collector strips the owner and leaves the rest to us.
    lab.all("Pod").delete("running", DeleteParams::orphan());
    until("the owner to be stripped", || running.workloads().is_empty());
    throughout("a terminating pod keeps its quota", || {
        lab.all("Workload").list().iter().any(|it| !is(it, "Finished"))
    });
    running.remove();
    until("the orphan to go", || lab.all("Workload").list().is_empty());
    lab.pod("next").placed();
}

#[test]
fn removing_the_label_dequeues_a_waiting_pod_and_frees_no_running_one() {
    let lab = Lab::spot();
    let (running, waiting) = (lab.pod("running").placed(), lab.pod("waiting").create());
    waiting.workload();
    for pod in [&running, &waiting] {
        pod.change(json!({"metadata": {"labels": null}}));
    }
    until("the waiting pod's Workload to go", || waiting.workloads().is_empty());
    running.event("Warning QueueLabelIgnored: The pod stays charged to queue queue");
    throughout("the running pod is charged", || {
        running.workloads().iter().any(|it| is(it, "Admitted"))
    });
    running.report("Succeeded", false);
    running.workload_that("is finished", |it| is(it, "Finished"));
}

#[test]
fn a_running_pod_whose_workload_is_deleted_is_charged_again_and_not_killed() {
    let lab = Lab::spot();
    let pod = lab.pod("running").placed();
    lab.change_queue(json!({"stopPolicy": "Hold"}));
    lab.await_queue(false);
    lab.all("Workload").delete(&pod.workload_name(), DeleteParams::default());
    pod.waits("RunningWithoutQuota", "on node spot");
    pod.is_flagged("AdmissionLost");
    lab.change_queue(json!({"stopPolicy": "None"}));
    let again = pod.workload_that("is admitted", |it| is(it, "Admitted"));
    until("the new admission to be recorded", || {
        again["metadata"]["uid"] == pod.annotation("workload-uid")
    });
    until("the flag to go", || !is(&pod.get(), "tollgate.dev/Bypass"));
    assert!(pod.is_untouched());
}

#[test]
fn a_new_queue_label_moves_a_waiting_pod_and_not_a_running_one() {
    let lab = Lab::spot();
    lab.create("LocalQueue", "other", json!({"spec": {"clusterQueue": lab.own("queue")}}));
    let (running, waiting) = (lab.pod("running").placed(), lab.pod("waiting").queued());
    for pod in [&running, &waiting] {
        pod.change(json!({"metadata": {"labels": {QUEUE_LABEL: "other"}}}));
    }
    waiting.workload_that("is in the other queue", |it| it["spec"]["queueName"] == "other");
    running.event("Warning QueueLabelIgnored");
    assert_eq!(running.workload()["spec"]["queueName"], "queue");
    assert!(!waiting.is_released());
}

#[test]
fn a_running_pod_without_its_label_can_still_be_preempted() {
    let lab = Lab::spot();
    let pod = lab.pod("hidden").placed();
    pod.change(json!({"metadata": {"labels": null}}));
    let high = lab.pod("high").priority(100).create();
    pod.terminating();
    pod.remove();
    assert_eq!(high.node(), "spot");
}

#[test]
fn removing_both_the_label_and_the_workload_is_still_reported() {
    let lab = Lab::spot();
    let pod = lab.pod("a").placed();
    let workload = pod.workload_name();
    pod.change(json!({"metadata": {"labels": null}}));
    lab.all("Workload").delete(&workload, DeleteParams::default());
    pod.is_flagged("AdmissionLost");
}

#[test]
fn a_waiting_pod_whose_workload_is_deleted_gets_a_new_one() {
    let lab = Lab::spot();
    let pod = lab.pod("a").cpu("9").queued();
    let old = pod.workload();
    lab.all("Workload").delete(&pod.workload_name(), DeleteParams::default());
    pod.workload_that("is new", |it| it["metadata"]["uid"] != old["metadata"]["uid"]);
    assert!(!is(&pod.get(), "tollgate.dev/Bypass"));
}

#[test]
fn erasing_the_record_of_a_release_changes_nothing() {
    let lab = Lab::spot();
    let pod = lab.pod("a").placed();
    let workload = pod.workload();
    pod.change(json!({"metadata": {"annotations": null}}));
    until("the record to return", || workload["metadata"]["uid"] == pod.annotation("workload-uid"));
    assert!(pod.is_untouched() && pod.events().is_empty());
}

#[test]
fn a_new_image_in_a_running_pod_leaves_it_charged_and_running() {
    let lab = Lab::spot();
    let pod = lab.pod("a").placed();
    let (workload, mut containers) = (pod.workload(), pod.get()["spec"]["containers"].take());
    containers[0]["image"] = json!("another");
    pod.change(json!({"spec": {"containers": containers}}));
    throughout("nothing changes", || pod.is_untouched() && pod.workload() == workload);
}

#[test]
fn naming_another_pods_workload_gains_nothing_and_costs_that_pod_nothing() {
    let lab = Lab::spot();
    let honest = lab.pod("honest").placed();
    let forger = lab
        .pod("forger")
        .annotation("tollgate.dev/workload", &honest.workload_name())
        .annotation("tollgate.dev/workload-uid", &honest.annotation("workload-uid"))
        .queued();
    assert!(!is(&forger.get(), "tollgate.dev/Bypass"));
    forger.remove();
    throughout("the honest pod is charged", || {
        honest.is_untouched() && !is(&honest.workload(), "Finished")
    });
}

#[test]
fn a_small_workload_with_our_marker_covers_no_large_pod() {
    let lab = Lab::spot();
    let forge = |pod: &Pod<'_>| {
        let forged = go_workload(&lab, pod, &lab.pod("small").cpu("1m").object["spec"]);
        pod.workload_that("is admitted", |it| is(it, "Admitted"));
        (text(&forged["metadata"]["name"]).to_owned(), forged["metadata"]["uid"].clone())
    };
    let mark = |pod: &Pod<'_>, name: &str| {
        let labels = json!({"tollgate.dev/pod-uid": pod.uid});
        lab.all("Workload")
            .merge(name, json!({"metadata": {"labels": labels, "finalizers": null}}));
    };
    let unlabelled = |name| lab.pod(name).labels(json!({})).cpu("9");
    let (waiting, running) =
        (unlabelled("waiting").create(), unlabelled("running").tolerating_everything().placed());

    let (name, _) = forge(&waiting);
    mark(&waiting, &name);
    waiting.change(json!({"metadata": {"labels": {QUEUE_LABEL: "queue"}}}));
    waiting.waits("Pending", "cpu");

    let (name, uid) = forge(&running);
    running.change(json!({"metadata": {"annotations": {"tollgate.dev/workload-uid": uid}}}));
    mark(&running, &name);
    assert!(running.is_flagged("Resized").contains("requests 9 cpu, and is charged for 1m"));
}

#[test]
fn a_foreground_delete_frees_the_quota_early_and_says_so() {
    let lab = Lab::spot();
    let pod = lab.pod("a").placed();
    // The garbage collector spares a Workload that it has not seen yet, so let it catch up.
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "none", "uid": "none"});
    let spec = merged(pod.workload()["spec"].take(), json!({"queueName": "none"}));
    lab.create(
        "Workload",
        "later",
        json!({"metadata": {"ownerReferences": [owner]}, "spec": spec}),
    );
    until("a later Workload to be collected", || lab.all("Workload").get("later").is_none());

    lab.all("Pod").delete("a", DeleteParams::foreground());
    pod.is_flagged("QuotaFreedEarly");
    assert!(pod.workloads().is_empty());
}

#[test]
fn a_pod_that_a_finalizer_keeps_terminating_loses_its_quota_and_is_reported() {
    let lab = Lab::spot();
    let stuck = lab.pod("stuck").spec(json!({"terminationGracePeriodSeconds": 1})).placed();
    stuck.change(json!({"metadata": {"finalizers": ["example.com/never"]}}));
    lab.all("Pod").delete("stuck", DeleteParams::default());
    lab.pod("next").placed();
    stuck.event("Warning StuckTerminating");
    stuck.change(json!({"metadata": {"finalizers": null}}));
}

#[test]
fn a_resize_rewrites_a_waiting_pods_workload_and_flags_a_running_pod_until_it_shrinks() {
    needs!(Kubernetes(1, 33));
    let lab = Lab::spot();
    let running = lab.pod("running").cpu("500m").placed();
    running.resize("4");
    assert!(running.is_flagged("Resized").contains("requests 4 cpu, and is charged for 500m"));
    running.resize("250m");
    until("the flag to go", || !is(&running.get(), "tollgate.dev/Bypass"));
    assert!(running.is_untouched());

    let waiting = lab.pod("waiting").queued();
    waiting.resize("500m");
    assert_eq!(waiting.node(), "spot");
}

/// Kueue's webhook would refuse the edit.
#[test]
fn enlarging_an_admitted_workload_evicts_it() {
    needs!(EmbeddedAdmitter);
    let lab = Lab::spot();
    let pod = lab.pod("a").placed();
    let mut sets = pod.workload()["spec"]["podSets"].take();
    sets[0]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = json!(9);
    pod.change_workload(json!({"podSets": sets}));
    pod.event("Warning Evicted: Outgrown");
}
