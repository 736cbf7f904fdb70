//! The second kube-scheduler, with the extender beside it.

use crate::lab::{
    registry::{attach, http, needing, push, push_needing},
    *,
};

needs!(SecondScheduler, Registry, Nfd);

const SCHEDULER: &str = "custom-scheduler";

/// Untainted nodes, each with the kernel module that it is named after.
fn with_nodes(modules: &[&str]) -> Lab {
    let lab = Lab::new();
    for module in modules {
        lab.untainted_node(module);
        lab.publish(module, module);
    }
    lab
}

fn unqueued<'a>(lab: &'a Lab, name: &str, image: &str) -> Draft<'a> {
    lab.pod(name).labels(json!({})).image(image).scheduled_by(SCHEDULER)
}

/// Waits for the scheduler's Event that holds `part`.
#[track_caller]
fn is_refused(lab: &Lab, pod: &Pod<'_>, part: &str) {
    until(&format!("{} to be refused with {part:?}", pod.name), || {
        lab.all("Event").list().iter().any(|it| {
            it["involvedObject"]["uid"] == pod.uid
                && it["reason"] == "FailedScheduling"
                && text(&it["message"]).contains(part)
        })
    });
}

#[test]
fn pods_without_a_queue_land_only_where_their_images_run() {
    let lab = with_nodes(&["nvme", "rdma", "vfio"]);
    let image = push_needing(&lab.name, "rdma");
    for pod in ["a", "b", "c"].map(|name| unqueued(&lab, name, &image).create()) {
        assert_eq!(pod.node(), "rdma");
    }
    assert!(lab.all("Workload").list().is_empty());
}

#[test]
fn a_refused_pod_is_told_why_and_tried_again_when_a_node_gains_the_feature() {
    let lab = with_nodes(&["nvme"]);
    let pod = unqueued(&lab, "a", &push_needing(&lab.name, "rdma")).create();
    let why = "needs kernel.loadedmodule rdma Exists (found: absent)";
    until("the reason", || text(&condition(&pod.get(), "PodScheduled")["message"]).contains(why));
    is_refused(&lab, &pod, why);
    lab.publish("nvme", "rdma");
    assert_eq!(pod.node(), "nvme");
}

#[test]
fn the_heaviest_set_that_matches_decides_among_compatible_nodes() {
    let lab = with_nodes(&["nvme", "rdma", "vfio"]);
    let set = |module, weight| {
        let rules = needing(module).split_once("compatibilities:\n").unwrap().1.to_owned();
        format!("{rules}  weight: {weight}\n")
    };
    let image = push(&lab.name, &["amd64"]);
    let sets = [set("nvme", 10), set("rdma", 90), set("vfio", 20)].concat();
    attach(&image, &format!("version: v1alpha1\ncompatibilities:\n{sets}"), &[]);
    for pod in ["a", "b", "c"].map(|name| unqueued(&lab, name, &image).create()) {
        assert_eq!(pod.node(), "rdma");
    }
}

#[test]
fn a_queued_pod_waits_for_admission_and_needs_no_node_classes() {
    let lab = Lab::spot();
    lab.node("arm", "arm64", "", &[("tier", "spot")]);
    let image = push(&lab.name, &["arm64"]);
    lab.pod("plain").image(&image).create().waits("MixedNodeClass", "");
    let first = lab.pod("first").image(&image).scheduled_by(SCHEDULER).create();
    assert_eq!(first.node(), "arm");
    let second = lab.pod("second").image(&image).scheduled_by(SCHEDULER).queued();
    first.remove();
    assert_eq!(second.node(), "arm");
}

#[test]
fn nobody_is_preempted_on_a_node_that_cannot_run_the_preemptor() {
    let lab = with_nodes(&["nvme", "rdma"]);
    let on = |node| json!({"nodeName": lab.own(node)});
    // Left to itself, the scheduler would choose the victim of lower priority.
    let spared = lab.pod("spared").labels(json!({})).cpu("64").spec(on("nvme")).create();
    let victim =
        lab.pod("victim").labels(json!({})).cpu("64").spec(on("rdma")).priority(5).create();
    let pod = unqueued(&lab, "high", &push_needing(&lab.name, "rdma")).priority(100).create();
    victim.terminating();
    victim.remove();
    assert_eq!(pod.node(), "rdma");
    assert!(spared.is_untouched());
}

#[test]
fn an_image_that_cannot_be_judged_is_scheduled_with_a_warning() {
    let lab = with_nodes(&["nvme"]);
    let pod = unqueued(&lab, "a", &format!("{}/{}:absent", registry::address(), lab.name)).placed();
    pod.event("Warning UnknownCompatibility: Scheduled without knowing");
}

#[test]
fn a_call_that_is_too_large_or_unreadable_is_refused_with_the_cause() {
    needs!(LocalProcess);
    for (body, code, cause) in [
        (" ".repeat((8 << 20) + 1), 413, "over 8 MiB"),
        ("[".repeat(100_000), 400, "cannot read the call"),
        (json!({"Pod": {"metadata": {}}, "Nodes": {}}).to_string(), 400, "nodeCacheCapable"),
    ] {
        let request = http().post(format!("http://{}/filter", setting("EXTENDER"))).body(body);
        let response = block_on(async { request.send().await }).unwrap();
        assert_eq!(response.status(), code);
        assert!(block_on(response.text()).unwrap().contains(cause));
    }
}
