mod filters;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    compat::Image,
    model::{Flavor, Node, Template, fixtures::*, tolerated},
};

fn spot() -> Cluster {
    cluster().group("cpu=1", &[("spot", "tier=spot")])
}

/// `spot` with one amd64 node, `a`.
fn one_node() -> Cluster {
    spot().node("a", "amd64", "tier=spot", "gate tier=spot")
}

/// Also an arm64 node, `b`.
fn two_nodes(labels_of_b: &str, taints_of_b: &str) -> Cluster {
    one_node().node("b", "arm64", labels_of_b, taints_of_b)
}

type Placed = Result<Placement, Infeasible>;

fn place(snapshot: ClusterSnapshot<'_>, pod: &Template, image: Image) -> Placed {
    NodeEvaluator::new(snapshot, pod, &[image]).placement(&[&snapshot.cluster.flavors["spot"]], &[])
}

fn placement(cluster: &Cluster, architectures: &str) -> Placed {
    place(ClusterSnapshot::of(cluster), &template("cpu=1"), Image::built_for(architectures))
}

fn place_amd64(cluster: &Cluster, pod: &Template) -> Placed {
    place(ClusterSnapshot::of(cluster), pod, Image::built_for("amd64"))
}

/// For an image whose spec is this one term.
fn place_needing(cluster: &Cluster, features: &FeatureIndex, term: &str) -> Placed {
    let spec = format!("compatibilities: [{{rules: [{{matchFeatures: [{term}]}}]}}]");
    let snapshot = ClusterSnapshot { features, ..ClusterSnapshot::of(cluster) };
    place(snapshot, &template(""), Image::built_for("amd64").with_spec(&spec))
}

fn tolerating(own: &str) -> Template {
    Template { tolerations: tolerations(own), ..template("") }
}

#[test]
fn a_flavor_is_opened_by_its_labels_taints_and_tolerations() {
    let flavor = Flavor {
        node_labels: labels("tier=spot zone=a"),
        node_taints: taints("gate zone=a:NoExecute gpu=yes"),
        tolerations: tolerations("gate extra"),
        ..Flavor::default()
    };
    let expected = tolerations("tier=spot zone=a:NoExecute zone=a:NoExecute gpu=yes extra");
    assert_eq!(flavor_tolerations(&[&flavor], GATE), expected);
}

#[test]
fn without_classes_the_admission_taint_is_tolerated_with_any_value() {
    let cluster = one_node();
    let expected =
        Placement { tolerations: tolerations("tier=spot gate").into(), ..Placement::default() };
    assert_eq!(placement(&cluster, "amd64"), Ok(expected));
    let why = "on node a, image \"app\" is built for linux/arm64, not linux/amd64";
    assert_eq!(placement(&cluster, "arm64"), Err(Infeasible::Incompatible(why.into())));
}

#[test]
fn pods_share_a_placement_unless_a_toleration_opens_a_node_or_a_cordon() {
    let mut cluster = two_nodes("tier=spot", "gate tier=spot gpu=yes");
    cluster = cluster.node("c", "arm64", "tier=spot", "gate tier=spot");
    cluster.nodes.get_mut("c").unwrap().cordoned = true;
    let snapshot = ClusterSnapshot::of(&cluster);
    let evaluate = |own| place(snapshot, &tolerating(own), Image::built_for("amd64"));
    let [plain, idle] = ["", "absent"].map(|it| evaluate(it).unwrap().tolerations);
    assert!(std::sync::Arc::ptr_eq(&plain, &idle));
    for own in ["gpu", "node.kubernetes.io/unschedulable"] {
        assert!(matches!(evaluate(own), Err(Infeasible::MixedClass(_))), "{own}");
    }
}

#[test]
fn images_that_differ_only_in_name_share_a_placement_but_never_a_message() {
    let cluster = one_node();
    let (snapshot, pod) = (ClusterSnapshot::of(&cluster), template("cpu=1"));
    let evaluate = |name: &str, architecture| {
        place(snapshot, &pod, Image { name: name.into(), ..Image::built_for(architecture) })
    };
    let [first, second] = ["app:1", "app:2"].map(|it| evaluate(it, "amd64").unwrap().tolerations);
    assert!(std::sync::Arc::ptr_eq(&first, &second));
    for name in ["app:1", "app:2"] {
        assert!(evaluate(name, "arm64").unwrap_err().why().contains(name));
        assert!(evaluate(name, "").unwrap().why_unknown.unwrap().contains(name));
    }
}

#[test]
fn only_the_classes_that_can_run_the_images_are_opened() {
    let cluster = two_nodes("tier=spot", "gate=arm tier=spot");
    for (architectures, expected) in [
        ("amd64", "tier=spot gate="),
        ("arm64", "tier=spot gate=arm"),
        ("amd64 arm64", "tier=spot gate= gate=arm"),
        ("", "tier=spot gate"),
    ] {
        let found = placement(&cluster, architectures).unwrap();
        assert_eq!(found.tolerations, tolerations(expected).into());
    }
}

#[test]
fn a_mixed_class_comes_with_the_command_that_splits_it() {
    let mut cluster = two_nodes("tier=spot", "gate tier=spot node.kubernetes.io/not-ready");
    let Err(Infeasible::MixedClass(why)) = placement(&cluster, "amd64") else {
        panic!("not mixed")
    };
    assert!(why.contains("kubectl taint nodes b gate=class-2:NoSchedule --overwrite"), "{why}");

    let selective = Template { node_selector: labels("kubernetes.io/arch=amd64"), ..template("") };
    assert!(place_amd64(&cluster, &selective).is_ok());
    cluster.node_mut("b").cordoned = true;
    assert!(placement(&cluster, "amd64").is_ok());
}

#[test]
fn a_node_that_lacks_its_own_taint_is_reported_and_holds_nothing() {
    let cluster = two_nodes("tier=regular", "gate");
    assert!(placement(&cluster, "amd64").unwrap().failing_node.unwrap().starts_with("on node b,"));
    assert!(matches!(placement(&cluster, "arm64"), Err(Infeasible::Incompatible(_))));
}

#[test]
fn a_node_that_the_pods_own_tolerations_open_counts() {
    let found = place_amd64(&two_nodes("tier=regular", "gate tier=regular"), &tolerating("tier"));
    assert!(matches!(found, Err(Infeasible::MixedClass(_))), "{found:?}");
}

#[test]
fn a_node_without_a_requested_device_does_not_count() {
    let mut cluster = two_nodes("tier=spot", "gate tier=spot");
    cluster.node_mut("a").allocatable = amounts("example.com/gpu=1");
    assert_eq!(place_amd64(&cluster, &template("example.com/gpu=1")).unwrap().why_unknown, None);
}

#[test]
fn a_pool_scaled_to_zero_is_unknown_unless_its_labels_rule_the_image_out() {
    let mut cluster = spot();
    assert!(placement(&cluster, "arm64").unwrap().why_unknown.is_some());

    let snapshot = ClusterSnapshot::of(&cluster);
    let policy = &Policy { on_unknown: OnUnknown::Hold, ..snapshot.policy.clone() };
    let found =
        place(ClusterSnapshot { policy, ..snapshot }, &template(""), Image::built_for("arm64"));
    assert!(matches!(found, Err(Infeasible::Unknown(_))));

    cluster.flavor_mut("spot").node_labels.extend(labels("kubernetes.io/arch=amd64"));
    assert!(matches!(placement(&cluster, "arm64"), Err(Infeasible::Incompatible(_))));
}

#[test]
fn a_node_without_features_takes_its_classs_verdict() {
    let cluster = one_node().node("0-new", "amd64", "tier=spot", "gate tier=spot");
    let mut features = FeatureIndex::default();
    let published = serde_json::from_value(json!({"flags": {"has": {"elements": {}}}})).unwrap();
    features.set("a", Some(("a".into(), published)));
    let needing = |name: &str| place_needing(&cluster, &features, &format!("{{feature: {name}}}"));
    assert_eq!(needing("has").unwrap().why_unknown, None);
    assert!(matches!(needing("lacks"), Err(Infeasible::Incompatible(_))));
}

#[test]
fn a_node_on_which_a_rule_cannot_be_evaluated_makes_its_class_unknown() {
    let (mut cluster, mut features) = (spot(), FeatureIndex::default());
    for (node, kernel) in [("debian", "6.1.0"), ("rhel", "4.18.0-553.el8_10.x86_64")] {
        cluster = cluster.node(node, "amd64", "tier=spot", "gate tier=spot");
        let published = json!({"attributes": {"kernel.version": {"elements": {"full": kernel}}}});
        features.set(node, Some((node.into(), serde_json::from_value(published).unwrap())));
    }
    let term = "{feature: kernel.version, matchExpressions: {full: {op: Ge, value: [5.15], type: version}}}";
    let found = place_needing(&cluster, &features, term);
    assert!(found.unwrap().why_unknown.unwrap().contains("is not a version"));
}

fn one_of(options: &'static [&'static str]) -> impl Strategy<Value = &'static str> {
    prop::sample::select(options)
}

proptest! {
    #![proptest_config(seeded())]

    /// Reachability is worked out afresh here, from the tolerations that the pod would end up with.
    #[test]
    fn a_release_opens_no_tainted_node_that_cannot_run_the_image(
        nodes in prop::collection::vec(
            (one_of(&["amd64", "arm64"]), one_of(&["spot", "regular"]), one_of(&["", "gate", "gate=a", "gate=b"])),
            0..6,
        ),
        own in one_of(&["", "", "tier", "tier=regular", "gate=a", "gate"]),
        of_flavor in one_of(&["", "", "gate", ":", "tier=regular"]),
        architectures in one_of(&["amd64", "arm64", "amd64 arm64"]),
    ) {
        let mut cluster = spot();
        cluster.flavor_mut("spot").tolerations = tolerations(of_flavor);
        for (index, (arch, tier, gate)) in nodes.iter().enumerate() {
            let (label, taints) = (format!("tier={tier}"), format!("tier={tier} {gate}"));
            cluster = cluster.node(&index.to_string(), arch, &label, &taints);
        }
        let pod = tolerating(own);
        let runs = |node: &Node| architectures.contains(&node.labels["kubernetes.io/arch"]);
        match place(ClusterSnapshot::of(&cluster), &pod, Image::built_for(architectures)) {
            Ok(placement) => {
                let all = [&pod.tolerations[..], &placement.tolerations].concat();
                let is_open = |node: &&Node| node.taints.iter().all(|it| tolerated(it, &all));
                let mut opened = cluster.nodes.values().filter(is_open);
                prop_assert!(opened.clone().all(runs));
                let has_nodes = cluster.nodes.values().any(|it| it.labels["tier"] == "spot");
                prop_assert_eq!(opened.any(|it| it.labels["tier"] == "spot"), has_nodes);
            }
            Err(_) => prop_assert!(!cluster.nodes.values().all(runs)),
        }
    }
}
