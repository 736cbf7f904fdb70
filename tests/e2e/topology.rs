//! Kueue's topology-aware flavors.

use crate::lab::{registry::push, *};

needs!(Kubernetes(1, 27), RealKueue, V1beta2, Registry);

const REQUIRED: &str = "kueue.x-k8s.io/podset-required-topology";

/// One topology-aware flavor. Each node has a name, an architecture and a rack.
fn racks(nodes: &[(&str, &str, &str)]) -> Lab {
    let lab = Lab::new();
    let levels = ["rack", "kubernetes.io/hostname"].map(|it| json!({"nodeLabel": it}));
    lab.create("Topology", "racks", json!({"spec": {"levels": levels}}));
    lab.flavor("spot", &[("tier", "spot")], json!({"topologyName": lab.own("racks")}));
    for (name, architecture, rack) in nodes {
        lab.node(name, architecture, "", &[("tier", "spot")]);
        let labels = json!({"rack": rack, "kubernetes.io/hostname": lab.own(name)});
        lab.all("Node").merge(&lab.own(name), json!({"metadata": {"labels": labels}}));
    }
    lab.queue(&[], json!({"resourceGroups": [lab.group("cpu", 1000, &["spot"])]}));
    lab
}

#[test]
fn a_gated_pod_goes_to_the_node_that_kueue_chose_among_the_compatible_ones() {
    let lab = racks(&[("a", "amd64", "1"), ("b", "arm64", "1"), ("c", "amd64", "2")]);
    let image = push(&lab.name, &["arm64"]);
    let asking = lab.pod("asking").gated().annotation(REQUIRED, "rack");
    for draft in [asking, lab.pod("silent").gated()] {
        let pod = draft.image(&image).create();
        assert_eq!(pod.node(), "b");
        assert_eq!(pod.get()["spec"]["nodeSelector"]["kubernetes.io/hostname"], lab.own("b"));
    }
}

#[test]
fn a_pod_without_the_gate_is_refused_and_told_what_it_lacks() {
    let lab = racks(&[("a", "amd64", "1")]);
    let pod = lab.pod("a").annotation(REQUIRED, "rack").create();
    pod.waits(
        "NoMatchingFlavor",
        "needs a pod created with the scheduling gate tollgate.dev/admission",
    );
    assert!(pod.workloads().is_empty());
}

#[test]
fn a_gated_group_lands_in_one_rack() {
    let lab = racks(&[("a", "amd64", "1"), ("b", "amd64", "2"), ("c", "amd64", "2")]);
    let member =
        |name| lab.pod(name).cpu("40").gated().in_group("g", 2).annotation(REQUIRED, "rack");
    let mut nodes = ["x", "y"].map(|name| member(name).create()).map(|it| it.node());
    nodes.sort();
    assert_eq!(nodes, ["b", "c"]);
}
