mod filters;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{
    compat::Image,
    model::{Flavor, Template, fixtures::*, tolerated},
};

fn spot() -> Cluster {
    cluster().group("cpu=1", &[("spot", "tier=spot")])
}

fn place(
    snapshot: ClusterSnapshot<'_>,
    pod: &Template,
    image: Image,
) -> Result<Placement, Infeasible> {
    NodeEvaluator::new(snapshot, pod, &[image]).placement(&[&snapshot.cluster.flavors["spot"]], &[])
}

fn placement(cluster: &Cluster, architectures: &str) -> Result<Placement, Infeasible> {
    place(ClusterSnapshot::of(cluster), &template("cpu=1"), Image::built_for(architectures))
}

#[test]
fn a_flavor_is_opened_by_its_labels_taints_and_tolerations() {
    let flavor = Flavor {
        node_labels: labels("tier=spot zone=a"),
        node_taints: taints("gate zone=a:NoExecute gpu=yes"),
        tolerations: tolerations("gate extra"),
        ..Flavor::default()
    };
    assert_eq!(
        flavor_tolerations(&[&flavor], GATE),
        tolerations("tier=spot zone=a:NoExecute zone=a:NoExecute gpu=yes extra")
    );
}

#[test]
fn without_classes_the_admission_taint_is_tolerated_with_any_value() {
    let cluster = spot().node("a", "amd64", "tier=spot", "gate tier=spot");
    let expected =
        Placement { tolerations: tolerations("tier=spot gate").into(), ..Placement::default() };
    assert_eq!(placement(&cluster, "amd64"), Ok(expected));
    let why = "on node a, image \"app\" is built for linux/arm64, not linux/amd64";
    assert_eq!(placement(&cluster, "arm64"), Err(Infeasible::Incompatible(why.into())));
}

#[test]
fn images_that_differ_only_in_name_share_a_placement_but_never_a_message() {
    let cluster = spot().node("a", "amd64", "tier=spot", "gate tier=spot");
    let (snapshot, pod) = (ClusterSnapshot::of(&cluster), template("cpu=1"));
    let evaluate = |name: &str, architecture| {
        place(snapshot, &pod, Image { name: name.into(), ..Image::built_for(architecture) })
    };
    let [first, second] = ["app:1", "app:2"].map(|it| evaluate(it, "amd64").unwrap().tolerations);
    assert!(std::sync::Arc::ptr_eq(&first, &second));
    for name in ["app:1", "app:2"] {
        assert!(evaluate(name, "arm64").unwrap_err().why().contains(name));
        assert!(evaluate(name, "").unwrap().doubt.unwrap().contains(name));
    }
}

#[test]
fn only_the_classes_that_can_run_the_images_are_opened() {
    let cluster = spot().node("a", "amd64", "tier=spot", "gate tier=spot").node(
        "b",
        "arm64",
        "tier=spot",
        "gate=arm tier=spot",
    );
    for (architectures, expected) in [
        ("amd64", "tier=spot gate="),
        ("arm64", "tier=spot gate=arm"),
        ("amd64 arm64", "tier=spot gate= gate=arm"),
        ("", "tier=spot gate"),
    ] {
        assert_eq!(
            placement(&cluster, architectures).unwrap().tolerations,
            tolerations(expected).into()
        );
    }
}

#[test]
fn a_mixed_class_comes_with_the_command_that_splits_it() {
    let mut cluster = spot().node("a", "amd64", "tier=spot", "gate tier=spot").node(
        "b",
        "arm64",
        "tier=spot",
        "gate tier=spot node.kubernetes.io/not-ready",
    );
    let Err(Infeasible::MixedClass(why)) = placement(&cluster, "amd64") else {
        panic!("not mixed")
    };
    assert!(why.contains("kubectl taint nodes b gate=class-2:NoSchedule --overwrite"), "{why}");

    let selective = Template { node_selector: labels("kubernetes.io/arch=amd64"), ..template("") };
    assert!(place(ClusterSnapshot::of(&cluster), &selective, Image::built_for("amd64")).is_ok());
    cluster.nodes.get_mut("b").unwrap().cordoned = true;
    assert!(placement(&cluster, "amd64").is_ok());
}

#[test]
fn a_node_that_lacks_its_own_taint_is_reported_and_holds_nothing() {
    let cluster = spot().node("a", "amd64", "tier=spot", "gate tier=spot").node(
        "b",
        "arm64",
        "tier=regular",
        "gate",
    );
    assert!(placement(&cluster, "amd64").unwrap().leak.unwrap().starts_with("on node b,"));
    assert!(matches!(placement(&cluster, "arm64"), Err(Infeasible::Incompatible(_))));
}

#[test]
fn a_node_that_the_pods_own_tolerations_open_counts() {
    let cluster = spot().node("a", "amd64", "tier=spot", "gate tier=spot").node(
        "b",
        "arm64",
        "tier=regular",
        "gate tier=regular",
    );
    let pod = Template { tolerations: tolerations("tier"), ..template("") };
    let found = place(ClusterSnapshot::of(&cluster), &pod, Image::built_for("amd64"));
    assert!(matches!(found, Err(Infeasible::MixedClass(_))), "{found:?}");
}

#[test]
fn a_node_without_a_requested_device_does_not_count() {
    let mut cluster = spot().node("a", "amd64", "tier=spot", "gate tier=spot").node(
        "b",
        "arm64",
        "tier=spot",
        "gate tier=spot",
    );
    cluster.nodes.get_mut("a").unwrap().allocatable = amounts("example.com/gpu=1");
    let found = place(
        ClusterSnapshot::of(&cluster),
        &template("example.com/gpu=1"),
        Image::built_for("amd64"),
    );
    assert_eq!(found.unwrap().doubt, None);
}

#[test]
fn a_pool_scaled_to_zero_is_unknown_unless_its_labels_rule_the_image_out() {
    let mut cluster = spot();
    assert!(placement(&cluster, "arm64").unwrap().doubt.is_some());

    let policy =
        Policy { on_unknown: OnUnknown::Hold, admission_taint_key: GATE.into(), scheduler: None };
    let strict = ClusterSnapshot { policy: &policy, ..ClusterSnapshot::of(&cluster) };
    assert!(matches!(
        place(strict, &template(""), Image::built_for("arm64")),
        Err(Infeasible::Unknown(_))
    ));

    cluster.flavor_mut("spot").node_labels.extend(labels("kubernetes.io/arch=amd64"));
    assert!(matches!(placement(&cluster, "arm64"), Err(Infeasible::Incompatible(_))));
}

#[test]
fn a_node_without_features_takes_its_classs_verdict() {
    let cluster = spot().node("old", "amd64", "tier=spot", "gate tier=spot").node(
        "new",
        "amd64",
        "tier=spot",
        "gate tier=spot",
    );
    let mut features = FeatureIndex::default();
    let published = serde_json::from_value(json!({"flags": {"has": {"elements": {}}}})).unwrap();
    features.set("old", Some(("old".into(), published)));
    let needing = |feature: &str| {
        let spec =
            format!("compatibilities: [{{rules: [{{matchFeatures: [{{feature: {feature}}}]}}]}}]");
        let snapshot = ClusterSnapshot { features: &features, ..ClusterSnapshot::of(&cluster) };
        place(snapshot, &template(""), Image::built_for("amd64").with_spec(&spec))
    };
    assert_eq!(needing("has").unwrap().doubt, None);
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
    let spec = format!("compatibilities: [{{rules: [{{matchFeatures: [{term}]}}]}}]");
    let snapshot = ClusterSnapshot { features: &features, ..ClusterSnapshot::of(&cluster) };
    let found = place(snapshot, &template(""), Image::built_for("amd64").with_spec(&spec));
    assert!(found.unwrap().doubt.unwrap().contains("is not a version"));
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
            cluster = cluster.node(
                &index.to_string(),
                arch,
                &format!("tier={tier}"),
                &format!("tier={tier} {gate}"),
            );
        }
        let pod = Template { tolerations: tolerations(own), ..template("") };
        let runs =
            |node: &crate::model::Node| architectures.contains(&node.labels["kubernetes.io/arch"]);
        match place(ClusterSnapshot::of(&cluster), &pod, Image::built_for(architectures)) {
            Ok(placement) => {
                let all = [&pod.tolerations[..], &placement.tolerations].concat();
                let mut opened = cluster
                    .nodes
                    .values()
                    .filter(|node| node.taints.iter().all(|it| tolerated(it, &all)));
                prop_assert!(opened.clone().all(runs));
                let has_nodes = cluster.nodes.values().any(|it| it.labels["tier"] == "spot");
                prop_assert_eq!(opened.any(|it| it.labels["tier"] == "spot"), has_nodes);
            }
            Err(_) => prop_assert!(!cluster.nodes.values().all(runs)),
        }
    }
}
