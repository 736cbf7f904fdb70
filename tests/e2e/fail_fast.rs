//! Pods that ask to fail if they can never run.

use crate::lab::{registry::push, *};

fn fails_with(draft: Draft<'_>, reason: &str, part: &str) {
    let pod = draft.annotation("tollgate.dev/fail-fast", "true").create();
    until("the pod to fail", || pod.get()["status"]["phase"] == "Failed");
    let status = pod.get()["status"].take();
    assert_eq!(status["reason"], reason);
    assert!(text(&status["message"]).contains(part), "{status}");
    assert!(!text(&status["message"]).starts_with("Waiting"), "{status}");
    until("no Workload to be left in line", || pod.workloads().iter().all(|it| is(it, "Finished")));
}

#[test]
fn a_pod_with_an_impossible_image_fails_and_says_why() {
    needs!(Registry, Cli);
    let lab = Lab::spot();
    fails_with(
        lab.pod("a").image(&push(&lab.name, &["s390x"])),
        "IncompatibleImage",
        "linux/s390x",
    );
    lab.ask(&["explain", "a"], |it| it["cause"] == "Failed").says(&["linux/s390x"]);
}

#[test]
fn so_does_one_with_no_such_queue_but_not_one_that_waits_for_quota() {
    let lab = Lab::spot();
    let patient = lab.pod("patient").cpu("9").annotation("tollgate.dev/fail-fast", "true").queued();
    fails_with(lab.pod("a").labels(json!({QUEUE_LABEL: "absent"})), "QueueNotReady", "absent");
    assert_eq!(patient.get()["status"]["phase"], "Pending");
}

#[test]
fn one_whose_queue_is_under_maintenance_waits_and_then_runs() {
    let lab = Lab::new();
    lab.node("spot", "amd64", "", &[("tier", "spot")]);
    lab.queue(&["spot"], json!({}));
    let pod = lab.pod("a").annotation("tollgate.dev/fail-fast", "true").create();
    pod.waits("QueueNotReady", "");
    lab.flavor("spot", &[("tier", "spot")], json!({}));
    assert_eq!(pod.node(), "spot");
}
