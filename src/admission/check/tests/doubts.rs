//! Nodes that are Doubtful or Unknown.

use super::*;
use crate::{
    api::{compatibility::decode_node_feature, names},
    placement::OnDoubt,
};

/// Drivers on which [`CUDA_13`] is Compatible, Doubtful and Incompatible.
const GOOD: &str = "580.65.06";
const DOUBTFUL: &str = "550.54.15";
const OLD: &str = "470.82.01";

fn with_drivers(spot: &str, regular: &str) -> World {
    let mut world = World::new(&[CUDA_13]);
    world.cluster = (world.cluster.node("r", "amd64", "tier=regular", ""))
        .with_gpu("s", &gpu_labels(spot, "A100"))
        .with_gpu("r", &gpu_labels(regular, "A100"));
    world
}

#[test]
fn a_doubtful_flavor_is_left_for_a_compatible_one_even_if_kueue_was_quicker() {
    let steps = ["steer", "reserve regular", "Ready", "admit"];
    assert_eq!(with_drivers(DOUBTFUL, GOOD).settle(), steps);
    let mut world = with_drivers(DOUBTFUL, GOOD).reserved();
    assert_eq!(world.settle(), [&["record", "Retry", "evict", "requeue"][..], &steps].concat());
    assert_eq!(world.events, ["Steered"]);
}

#[test]
fn with_no_better_flavor_a_doubt_warns_or_holds_as_the_policy_says() {
    let mut world = with_drivers(DOUBTFUL, DOUBTFUL);
    assert_eq!(world.settle(), ["reserve spot", "Ready", "admit"]);
    assert!(world.message().contains("only if cuda-compat is loaded"), "{}", world.message());
    assert_eq!(world.events, ["DoubtfulCompatibility"]);

    let mut world = with_drivers(DOUBTFUL, OLD);
    world.policy.on_doubt = OnDoubt::Hold;
    assert_eq!(world.settle(), ["hold IncompatibleImage", "Pending"]);
}

#[test]
fn a_selector_avoids_a_doubtful_node_unless_that_leaves_too_little_room() {
    for (count, event, avoids_it) in
        [(2, "MixedNodeClass", true), (3, "DoubtfulCompatibility", false)]
    {
        let mut world = with_drivers(GOOD, OLD);
        for (name, driver) in [("newer", "590.44.01"), ("older", DOUBTFUL)] {
            let cluster = world.cluster.node(name, "amd64", "tier=spot", "");
            world.cluster = cluster.with_gpu(name, &gpu_labels(driver, "A100"));
        }
        world
            .cluster
            .nodes
            .values_mut()
            .for_each(|it| it.allocatable.extend(amounts("cpu=2 pods=9")));
        world.object["spec"]["podSets"][0]["count"] = json!(count);
        world.settle();
        assert!(world.is_admitted());
        assert_eq!(world.events, ["Steered", event]);
        assert_eq!(world.selector(0).to_string().contains("driver"), avoids_it);
    }
}

#[test]
fn an_unknown_node_that_no_selector_can_avoid_follows_the_policy() {
    for (on_unknown, is_admitted) in [(OnUnknown::Admit, true), (OnUnknown::Hold, false)] {
        let mut world = World::new(&[NEEDS_A_MODULE]);
        world.cluster = world.cluster.node("twin", "amd64", "tier=spot", "");
        let published = json!({
            "metadata": {"labels": {names::NFD_NODE_LABEL: "s"}},
            "spec": {"features": {"flags": {"kernel.loadedmodule": {"elements": {"vfio": {}}}}}},
        });
        let content = decode_node_feature(&serde_json::from_value(published).unwrap());
        world.features.set("nfd/s", Some(content.unwrap()));
        world.policy.on_unknown = on_unknown;
        world.settle();
        assert_eq!(world.is_admitted(), is_admitted, "{}", world.message());
    }
}
