//! Pods that are created with our scheduling gate.

use crate::lab::{
    registry::{push, push_needing},
    *,
};

needs!(Kubernetes(1, 27), Nfd, Registry);

/// A spot flavor whose nodes have no taints at all, and a node outside it. The label is not
/// `tier`, by which the example pods would come here.
pub fn untainted(nodes: &[(&str, &str)]) -> Lab {
    let lab = Lab::new();
    lab.flavor("spot", &[("pool", "spot")], json!({}));
    lab.untainted_node("elsewhere");
    for (name, architecture) in nodes {
        lab.node(name, architecture, "", &[("pool", "spot")]);
        lab.change_node(name, json!({"taints": null}));
    }
    lab.queue(&["spot"], json!({}));
    lab
}

fn required_terms(pod: &Pod<'_>) -> Value {
    let required = "requiredDuringSchedulingIgnoredDuringExecution";
    pod.get()["spec"]["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"].take()
}

#[test]
fn it_waits_unseen_by_the_scheduler_and_lands_on_a_compatible_node_of_its_flavor() {
    let lab = untainted(&[("x86", "amd64"), ("arm", "arm64")]);
    let image = push(&lab.name, &["arm64"]);
    let first = lab.pod("first").gated().image(&image).create();
    assert_eq!(first.node(), "arm");
    assert_eq!(first.get()["spec"]["nodeSelector"]["pool"], lab.own("spot"));

    let second = lab.pod("second").gated().queued();
    assert_eq!(condition(&second.get(), "PodScheduled")["reason"], "SchedulingGated");
    assert!(condition(&second.get(), "tollgate.dev/Bypass").is_null());
    first.remove();
    assert_ne!(second.node(), "elsewhere");
    let architectures = &required_terms(&second)[0]["matchExpressions"][1]["values"];
    assert_eq!(*architectures, json!(["amd64", "arm64"]));
}

#[test]
fn other_gates_stay_and_each_of_the_pods_own_terms_is_narrowed() {
    let lab = Lab::spot();
    lab.node("arm", "arm64", "", &[("tier", "spot")]);
    let rule = |key| json!({"key": key, "operator": "Exists"});
    let terms = ["lab", "tier"].map(|key| json!({"matchExpressions": [rule(key)]}));
    let required =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    let other = json!({"name": "example.com/hold"});
    let spec =
        json!({"schedulingGates": [{"name": GATE}, other], "affinity": {"nodeAffinity": required}});
    let pod = lab.pod("a").image(&push(&lab.name, &["arm64"])).spec(spec).create();
    until("the release", || pod.is_released());

    assert_eq!(pod.get()["spec"]["schedulingGates"], json!([other]));
    let [os, arch] = [("kubernetes.io/os", "linux"), ("kubernetes.io/arch", "arm64")]
        .map(|(key, value)| json!({"key": key, "operator": "In", "values": [value]}));
    let narrowed = ["lab", "tier"].map(|key| json!({"matchExpressions": [rule(key), os, arch]}));
    assert_eq!(required_terms(&pod), json!(narrowed));
    pod.change(json!({"spec": {"schedulingGates": null}}));
    assert_eq!(pod.node(), "arm");
}

#[test]
fn nodes_that_only_their_features_tell_apart_are_named() {
    let lab = untainted(&[("a", "amd64"), ("b", "amd64"), ("c", "amd64")]);
    ["a", "b", "c"].into_iter().for_each(|it| lab.publish(it, "nvme"));
    let image = push_needing(&lab.name, "rdma");
    let pod = lab.pod("a").gated().image(&image).create();
    pod.waits("IncompatibleImage", "rdma");
    lab.publish("b", "rdma");
    assert_eq!(pod.node(), "b");
    assert_eq!(items(&required_terms(&pod)[0]["matchFields"]).len(), 2);
}

#[test]
fn a_preempted_pod_comes_back_gated_and_without_what_was_added() {
    let lab = untainted(&[("x86", "amd64"), ("arm", "arm64")]);
    let low = lab.pod("low").gated().returning().image(&push(&lab.name, &["arm64"])).placed();
    let high = lab.pod("high").gated().priority(100).create();
    low.terminating();
    low.remove();
    let again = low.successor();
    again.waits("Pending", "");
    let spec = again.get()["spec"].take();
    assert_eq!(spec["schedulingGates"], json!([{"name": GATE}]));
    assert_eq!(spec["nodeSelector"], json!({"lab": lab.name}));
    assert!(required_terms(&again).is_null());
    high.node();
    high.remove();
    assert_eq!(again.node(), "arm");
}
