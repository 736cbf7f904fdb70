//! The chain of node filters, and the cases in which its callers must agree.

use super::*;

const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

fn node(own_taints: &str, cordoned: bool) -> Node {
    Node { taints: taints(own_taints), cordoned, ..Node::default() }
}

/// Amd64 node `a` and arm64 node `b`, both with room.
fn mixed_pool() -> Cluster {
    let mut cluster = two_nodes("tier=spot", "gate tier=spot");
    cluster.nodes.values_mut().for_each(|it| it.allocatable = amounts("cpu=2 pods=9"));
    cluster
}

fn released(requests: &str, more_tolerations: &str) -> Pod {
    let mut pod = pod(requests);
    pod.template.tolerations = tolerations(&format!("gate tier {more_tolerations}"));
    pod
}

fn reasons(cluster: &Cluster, pod: &Pod) -> Vec<String> {
    let images = [Image::built_for("amd64")];
    let flavors = [&cluster.flavors["spot"]];
    unschedulable_reasons(ClusterSnapshot::of(cluster), pod, Some(&images), &flavors)
}

#[test]
fn a_release_looks_past_the_taints_for_node_conditions_but_not_past_a_cordon() {
    for (node, own, rejections_now, is_open_later) in [
        (node("node.kubernetes.io/not-ready", false), "", &[FilterKind::Taints][..], true),
        (node("repair", false), "", &[FilterKind::Taints], false),
        (node("repair:PreferNoSchedule", false), "", &[], true),
        (node("", true), "", &[FilterKind::Cordon], false),
        (node("repair", true), "", &[FilterKind::Cordon, FilterKind::Taints], false),
        (node(UNSCHEDULABLE, true), "", &[FilterKind::Cordon], false),
        (node(UNSCHEDULABLE, false), "", &[FilterKind::Taints], true),
        (node(UNSCHEDULABLE, true), UNSCHEDULABLE, &[], true),
        (node("", true), ":", &[], true),
    ] {
        let (constraints, unused) = (PodConstraints::of(&tolerating(own)), amounts(""));
        let rejections = NodeFilter::new(&constraints).rejections(&node, &unused);
        let found: Vec<_> = rejections.iter().map(Rejection::kind).collect();
        assert_eq!(found, rejections_now, "{node:?} {own}");
        assert_eq!(constraints.can_reach(&node, &[]), is_open_later, "{node:?} {own}");
    }
}

#[test]
fn a_cordoned_node_counts_for_a_release_if_the_pod_or_its_flavor_tolerates_the_cordon() {
    for (own, of_flavor) in [(UNSCHEDULABLE, ""), ("", UNSCHEDULABLE)] {
        let mut cluster = mixed_pool();
        cluster.node_mut("b").cordoned = true;
        cluster.flavor_mut("spot").tolerations = tolerations(of_flavor);
        let found = place_amd64(&cluster, &tolerating(own));
        assert!(matches!(found, Err(Infeasible::MixedClass(_))), "{found:?}");
    }
}

#[test]
fn a_cordon_that_the_pod_tolerates_is_not_given_as_a_reason() {
    let mut cluster = mixed_pool();
    cluster.node_mut("b").cordoned = true;
    assert_eq!(reasons(&cluster, &released("cpu=1", UNSCHEDULABLE)), ["a, b: open to the pod"]);
}

#[test]
fn images_close_a_node_only_to_a_pod_that_the_extender_filters() {
    let mut cluster = mixed_pool();
    let unlabelled =
        Node { labels: labels("tier=spot").into(), name: "c".into(), ..cluster.nodes["a"].clone() };
    cluster.nodes.insert("c".into(), unlabelled);
    let pod = released("cpu=1", "");
    assert_eq!(reasons(&cluster, &pod), ["a, b, c: open to the pod"]);
    cluster.schedulers.insert("config".into(), pod.scheduler.clone());
    let refused = ["b: cannot run the pod's images", "c: not known to run the pod's images"];
    assert_eq!(reasons(&cluster, &pod), [&refused[..], &["a: open to the pod"]].concat());
}

#[test]
fn dra_provides_a_resource_only_where_the_node_does_not_advertise_it() {
    let mut cluster = mixed_pool();
    cluster.device_classes.insert("gpu".into(), "example.com/gpu".into());
    cluster.node_mut("b").allocatable = amounts("example.com/gpu=1 pods=9");
    assert_eq!(
        reasons(&cluster, &released("example.com/gpu=2", "")),
        ["a: open to the pod", "b: too little example.com/gpu in all for a request of 2"]
    );
}

#[test]
fn a_node_that_is_too_small_is_reported_as_that_before_it_is_reported_as_full() {
    let node = Node { allocatable: amounts("cpu=2 memory=1"), ..Node::default() };
    let constraints = PodConstraints::of(&template(""));
    let (requests, used) = (amounts("cpu=1 memory=2"), amounts("cpu=2"));
    let filter = NodeFilter::new(&constraints).with_requests(&requests, None);
    assert_eq!(
        Vec::from_iter(filter.rejections(&node, &used).iter().map(|it| it.reason())),
        ["too little memory in all for a request of 2", "too little cpu free for a request of 1"]
    );
}

#[test]
fn nodes_that_refuse_a_pod_for_one_reason_are_named_together() {
    let mut cluster = spot().node("elsewhere", "amd64", "tier=regular", "");
    for (names, marks, own_taints) in [
        ("a b c d e", "disk=ssd", "gate repair"),
        ("cordoned small open", "disk=ssd", "gate"),
        ("plain", "", "gate"),
    ] {
        for name in names.split(' ') {
            cluster = cluster.node(name, "amd64", &format!("tier=spot {marks}"), own_taints);
        }
    }
    cluster.node_mut("cordoned").cordoned = true;
    cluster.node_mut("small").allocatable = amounts("cpu=1 pods=9");
    cluster.node_mut("open").allocatable = amounts("cpu=2 pods=9");
    let mut pod = released("cpu=2", "");
    pod.template.node_selector = labels("disk=ssd");
    assert_eq!(
        reasons(&cluster, &pod),
        [
            "a, b, c and 2 more: the pod does not tolerate repair:NoSchedule",
            "open: open to the pod",
            "plain: outside the pod's node selector or affinity",
            "cordoned: the node is cordoned",
            "small: too little cpu in all for a request of 2",
        ]
    );
}
