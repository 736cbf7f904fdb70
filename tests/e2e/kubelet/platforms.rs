//! What the node's container runtime makes of an image's platforms.

use super::*;

const NO_MATCH: &str = "no match for platform";

/// Gives the image to the kubelet without Tollgate. The error is the pull's, or the container's.
fn unqueued_run(lab: &Lab, tag: &str) -> Result<(), String> {
    let draft = container(lab, &format!("unqueued-{tag}"), tag, 0).unlabelled();
    let draft = draft.container(json!({"terminationMessagePolicy": "FallbackToLogsOnError"}));
    let pod = draft.tolerating_everything().create();
    eventually(&format!("the outcome of {tag}"), || {
        if let Some(end) = pod.get()["status"]["containerStatuses"][0]["state"].get("terminated") {
            return Some(if end["exitCode"] == 0 { Ok(()) } else { Err(end.to_string()) });
        }
        // The pod's own status soon says only that the pull is backing off.
        let events = lab.all("Event").list();
        let own = events.iter().filter(|it| it["involvedObject"]["uid"] == pod.uid);
        let mut messages = own.map(|it| text(&it["message"]));
        messages.find(|it| it.starts_with("Failed to pull")).map(|it| Err(it.into()))
    })
}

#[track_caller]
fn assert_fails(lab: &Lab, tag: &str, why: &str) {
    let error = unqueued_run(lab, tag).unwrap_err();
    assert!(error.contains(why), "{error}");
}

#[track_caller]
fn assert_held(lab: &Lab, tag: &str, why: &str) {
    container(lab, tag, tag, 0).create().waits("IncompatibleImage", why);
}

#[test]
fn an_image_of_the_wrong_architecture_fails_without_tollgate_and_is_held_with_it() {
    let lab = on_real_node();
    for (tag, why) in [("s390x", "exec format error"), ("index-of-s390x", NO_MATCH)] {
        let held = container(&lab, tag, tag, 0).create();
        assert_fails(&lab, tag, why);
        held.waits("IncompatibleImage", "linux/s390x");
        assert!(held.workloads().is_empty() && held.get()["spec"]["nodeName"].is_null());
    }
    let native = container(&lab, "native", "native", 0).create();
    assert_eq!(reaches(&native, "terminated")["exitCode"], 0);
    assert_eq!(native.annotation("image-verdict"), "Compatible");
}

#[test]
fn tollgate_knows_that_containerd_takes_no_amd64_v3_entry_of_an_index_whatever_the_cpu() {
    let lab = on_real_node();
    assert_fails(&lab, "index-of-amd64-v3", NO_MATCH);
    assert_held(&lab, "index-of-amd64-v3", "takes only plain linux/amd64");
    // With no index to choose from, it does not look at the platform.
    assert_eq!(unqueued_run(&lab, "amd64-v3"), Ok(()));
    container(&lab, "alone", "amd64-v3", 0).placed();
}

#[test]
fn containerd_and_tollgate_judge_an_entry_with_no_platform_by_its_config() {
    let lab = on_real_node();
    assert_eq!(unqueued_run(&lab, "index-without-platform"), Ok(()));
    let pod = container(&lab, "native", "index-without-platform", 0).placed();
    assert_eq!(pod.annotation("image-verdict"), "Compatible");
    assert_fails(&lab, "index-of-s390x-without-platform", NO_MATCH);
    assert_held(&lab, "index-of-s390x-without-platform", "linux/s390x");
}
