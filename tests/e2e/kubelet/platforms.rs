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
fn containerd_takes_no_amd64_v3_entry_of_an_index_whatever_the_cpu() {
    let lab = Lab::new();
    assert_fails(&lab, "index-of-amd64-v3", NO_MATCH);
    // With no index to choose from, it does not look at the platform.
    assert_eq!(unqueued_run(&lab, "amd64-v3"), Ok(()));
}

#[test]
fn containerd_judges_an_entry_with_no_platform_by_its_config() {
    let lab = Lab::new();
    assert_eq!(unqueued_run(&lab, "index-without-platform"), Ok(()));
    assert_fails(&lab, "index-of-s390x-without-platform", NO_MATCH);
}
