//! What only real Kueue does.

use kube::api::Patch;

use crate::lab::*;

needs!(RealKueue);

/// A spot queue with one admission check, which the test answers.
pub fn checked() -> Lab {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.create("AdmissionCheck", "check", json!({"spec": {"controllerName": "example.com/e2e"}}));
    let active = json!({
        "type": "Active",
        "status": "True",
        "reason": "Active",
        "message": "",
        "lastTransitionTime": jiff::Timestamp::now(),
    });
    lab.all("AdmissionCheck").apply_status(
        &lab.own("check"),
        "e2e",
        json!({"conditions": [active]}),
    );
    lab.queue(
        &["spot"],
        json!({"admissionChecksStrategy": {"admissionChecks": [{"name": lab.own("check")}]}}),
    );
    lab
}

fn answer(lab: &Lab, pod: &Pod<'_>, change: Value) {
    until("the answer to be taken", || {
        let mut workload = pod.workload();
        let check = merged(workload["status"]["admissionChecks"][0].take(), change.clone());
        let metadata = json!({"resourceVersion": workload["metadata"]["resourceVersion"]});
        let patch =
            Patch::Merge(json!({"metadata": metadata, "status": {"admissionChecks": [check]}}));
        lab.all("Workload").patch_status(&pod.workload_name(), patch).is_ok()
    });
}

#[track_caller]
fn reserved(pod: &Pod<'_>) -> Value {
    let workload =
        pod.workload_that("has quota reserved", |it| is(it, "QuotaReserved") && !is(it, "Evicted"));
    pod.waits("AdmissionChecksPending", "check is Pending");
    workload
}

#[track_caller]
fn requeued(pod: &Pod<'_>) {
    pod.workload_that("holds nothing", |it| {
        it["status"]["admission"].is_null() && !is(it, "QuotaReserved")
    });
    assert!(pod.is_untouched() && !pod.is_released());
}

#[test]
fn an_admission_check_is_waited_for_and_its_updates_reach_the_pod() {
    let lab = checked();
    let pod = lab.pod("a").create();
    reserved(&pod);
    let update = json!({
        "name": "main",
        "annotations": {"example.com/ticket": "7"},
        "labels": {"example.com/checked": "yes"},
        "tolerations": [{"key": "provisioned", "operator": "Exists", "effect": "NoSchedule"}],
    });
    answer(&lab, &pod, json!({"state": "Ready", "podSetUpdates": [update]}));
    assert_eq!(pod.node(), "spot");
    assert!(pod.tolerations().contains(&"provisioned:NoSchedule".into()));
    let metadata = pod.get()["metadata"].take();
    assert_eq!(
        [
            &metadata["annotations"]["example.com/ticket"],
            &metadata["labels"]["example.com/checked"]
        ],
        ["7", "yes"]
    );

    answer(&lab, &pod, json!({"state": "Retry"}));
    pod.terminating();
}

#[test]
fn a_pod_preempted_twice_before_release_is_requeued_each_time() {
    let lab = checked();
    let pod = lab.pod("low").create();
    let original = reserved(&pod);
    for name in ["first", "second"] {
        let high = lab.pod(name).priority(100).create();
        reserved(&high);
        requeued(&pod);
        high.remove();
        reserved(&pod);
    }
    answer(&lab, &pod, json!({"state": "Ready"}));
    assert_eq!(pod.node(), "spot");
    assert_eq!(pod.workload()["metadata"]["uid"], original["metadata"]["uid"]);
}

#[test]
fn a_pod_drained_or_deactivated_before_release_comes_back() {
    let lab = checked();
    let pod = lab.pod("a").create();
    reserved(&pod);
    lab.change_queue(json!({"stopPolicy": "HoldAndDrain"}));
    requeued(&pod);
    lab.change_queue(json!({"stopPolicy": "None"}));
    reserved(&pod);
    pod.change_workload(json!({"active": false}));
    requeued(&pod);
    pod.change_workload(json!({"active": true}));
    reserved(&pod);
}

#[test]
fn a_check_that_says_retry_and_then_rejects_never_costs_a_waiting_pod_its_life() {
    let lab = checked();
    let pod = lab.pod("a").create();
    reserved(&pod);
    answer(&lab, &pod, json!({"state": "Retry"}));
    pod.workload_that("was requeued", |it| condition(it, "Requeued").is_object());
    // Kueue 0.8 leaves the reset to the check's controller, and looks again only when the queue changes.
    answer(&lab, &pod, json!({"state": "Pending"}));
    lab.change_queue(json!({"resourceGroups": [lab.group("cpu", 2, &["spot"])]}));
    reserved(&pod);

    answer(&lab, &pod, json!({"state": "Rejected", "message": "over budget"}));
    pod.waits("Deactivated", "");
    requeued(&pod);
    answer(&lab, &pod, json!({"state": "Pending"}));
    pod.change_workload(json!({"active": true}));
    reserved(&pod);
}

#[test]
fn the_pods_of_a_job_that_kueue_manages_are_not_charged_twice() {
    let lab = Lab::spot();
    let labels = json!({"kueue.x-k8s.io/queue-name": "queue"});
    let template = lab.pod("job").labels(labels.clone()).object;
    lab.create(
        "Job",
        "job",
        json!({"metadata": {"labels": labels}, "spec": {"template": template}}),
    );
    let pod = Pod::of(&lab, &eventually("the Job's pod", || lab.all("Pod").list().pop()));
    throughout("only the Job has a Workload", || {
        lab.all("Workload").list().len() == 1 && pod.events().is_empty()
    });
    lab.all("Job").delete("job", kube::api::DeleteParams::background());
}

#[test]
fn a_job_that_displaces_a_pod_is_named() {
    let lab = Lab::spot();
    let pod = lab.pod("low").placed();
    let template = lab.pod("job").labels(json!({})).priority(100).object;
    let labels = json!({"kueue.x-k8s.io/queue-name": "queue"});
    lab.create(
        "Job",
        "train",
        json!({"metadata": {"labels": labels}, "spec": {"template": template}}),
    );
    pod.event(&format!("Warning Preempted: Displaced by Job {}/train (priority 100)", lab.name));
    lab.all("Job").delete("train", kube::api::DeleteParams::background());
}

#[test]
fn a_pod_past_its_maximum_execution_time_is_deleted() {
    needs!(V1beta2);
    let lab = Lab::spot();
    let (first, pod) = (lab.pod("first").placed(), lab.pod("timed").create());
    pod.change_workload(json!({"maximumExecutionTimeSeconds": 5}));
    first.remove();
    pod.node();
    pod.terminating();
    let event = pod.event("Warning Evicted: Deactivated");
    assert!(event.contains("exceeding the maximum execution time"), "{event}");
}

#[test]
fn a_check_that_asks_for_a_delay_gets_its_retry() {
    needs!(V1beta2);
    let lab = checked();
    let pod = lab.pod("a").create();
    reserved(&pod);
    let now = jiff::Timestamp::now();
    answer(
        &lab,
        &pod,
        json!({"state": "Retry", "requeueAfterSeconds": 4, "lastTransitionTime": now}),
    );
    pod.workload_that("is back in line", |it| is(it, "Requeued"));
    reserved(&pod);
}

#[test]
fn a_pod_that_kueue_claims_is_left_alone_and_shares_the_quota() {
    needs!(PodIntegration);
    let lab = Lab::spot();
    let claimed = lab.pod("claimed").labels(json!({"kueue.x-k8s.io/queue-name": "queue"})).create();
    let theirs = claimed.workload_that("is admitted", |it| is(it, "Admitted"));
    let ours = lab.pod("ours").queued();
    assert_eq!(claimed.workload()["metadata"]["uid"], theirs["metadata"]["uid"]);
    assert_eq!(claimed.workload()["metadata"]["labels"]["tollgate.dev/pod-uid"], Value::Null);
    assert!(!claimed.is_released() && claimed.events().is_empty());
    claimed.remove();
    assert_eq!(ours.node(), "spot");
}

#[test]
fn an_admission_checks_selector_chooses_the_node() {
    needs!(Kubernetes(1, 27));
    let lab = checked();
    lab.node("provisioned", "amd64", "", &[("tier", "spot")]);
    let labels = json!({"example.com/request": "7"});
    lab.all("Node").merge(&lab.own("provisioned"), json!({"metadata": {"labels": labels}}));
    let pod = lab.pod("a").gated().create();
    reserved(&pod);
    let update = json!({"name": "main", "nodeSelector": labels});
    answer(&lab, &pod, json!({"state": "Ready", "podSetUpdates": [update]}));
    assert_eq!(pod.node(), "provisioned");
    assert_eq!(pod.get()["spec"]["nodeSelector"]["example.com/request"], "7");
}
