//! A start in a cluster whose NodeFeatures take long to list.

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use kube::api::DeleteParams;

use crate::lab::{
    controller::*,
    registry::{attach, needing, push},
    relay::Relay,
    *,
};

needs!(LocalProcess);

const NAME: &str = "tollgate-node-features";
const KEY: &str = "v1.json.gz";

fn config_maps() -> Objects {
    Objects::new("ConfigMap", "tollgate-system", *KUEUE)
}

/// Only the node `spot` has the module that the image needs, and a checkpoint says so.
fn checkpointed() -> (Lab, String) {
    let lab = Lab::two_tiers(json!({}));
    (0..100).for_each(|it| lab.publish(&format!("absent-{it}"), "nvme"));
    lab.publish("spot", "rdma");
    lab.publish("regular", "nvme");
    let image = push(&lab.name, &["amd64", "arm64"]);
    attach(&image, &needing("rdma"), &[]);
    config_maps().delete(NAME, DeleteParams::default());
    let _controller = Controller::start(&[NO_LEASE]);
    until("the checkpoint", || {
        config_maps().get(NAME).is_some_and(|it| it["binaryData"].is_object())
    });
    (lab, image)
}

fn start_without_the_list() -> (Relay, Controller) {
    let relay = Relay::holding(|it| it.contains("/nodefeatures?") && it.contains("limit=10"));
    let controller = Controller::behind(&relay, &[NO_LEASE]);
    (relay, controller)
}

/// Gives a NodeFeature that was published with the module `first` another one in its place.
fn load(lab: &Lab, node: &str, first: &str, [old, new]: [&str; 2]) {
    let modules = json!({"kernel.loadedmodule": {"elements": {old: null, new: {}}}});
    let features = Objects::new("NodeFeature", NFD, *KUEUE);
    features.merge(
        &lab.own(&format!("{node}-{first}")),
        json!({"spec": {"features": {"flags": modules}}}),
    );
}

#[test]
fn a_pod_with_a_spec_is_released_before_the_list_is_in_and_never_by_features_that_have_changed() {
    let (lab, image) = checkpointed();
    load(&lab, "spot", "rdma", ["rdma", "nvme"]);
    lab.publish("regular", "rdma");
    // The last change is in a namespace that does not count.
    lab.create("NodeFeature", "forged", lab.features("spot", "rdma"));
    let first = lab.pod("first").image(&image).create();
    let (relay, controller) = start_without_the_list();
    assert_eq!([first.node(), first.annotation("image-verdict")], ["regular", "Compatible"]);

    let vfio = push(&lab.own("vfio"), &["amd64", "arm64"]);
    attach(&vfio, &needing("vfio"), &[]);
    let second = lab.pod("second").image(&vfio).create();
    second.waits("IncompatibleImage", "vfio");
    relay.fail_once("/nodefeatures?&watch=true");
    load(&lab, "spot", "rdma", ["nvme", "vfio"]);
    assert_eq!(second.node(), "spot");

    // What NFD takes back is remembered.
    let features = Objects::new("NodeFeature", NFD, *KUEUE);
    assert!(features.delete(&lab.own("spot-rdma"), DeleteParams::default()));
    let later = push(&lab.own("later"), &["amd64"]);
    attach(&later, &needing("later"), &[]);
    let third = lab.pod("third").image(&later).create();
    third.waits("IncompatibleImage", "later");
    assert_ne!(controller.page("--health-addr", "readyz"), "ok\n");

    relay.open();
    until("readiness", || controller.page("--health-addr", "readyz") == "ok\n");
    config_maps().delete(NAME, DeleteParams::default());
}

#[test]
fn a_start_does_not_bring_back_features_that_were_deleted_before_it() {
    let (lab, image) = checkpointed();
    lab.publish("spot", "nvme");
    let features = Objects::new("NodeFeature", NFD, *KUEUE);
    assert!(features.delete(&lab.own("spot-rdma"), DeleteParams::default()));
    let (_relay, _controller) = start_without_the_list();
    lab.pod("a").image(&image).create().waits("IncompatibleImage", "rdma");
    config_maps().delete(NAME, DeleteParams::default());
}

/// `reason` is what the log has to give for not using the checkpoint.
fn waits_for_the_list(lab: &Lab, image: &str, reason: &str) {
    let pod = lab.pod("a").image(image).create();
    let (relay, controller) = start_without_the_list();
    until("the reason", || controller.log.lock().contains(reason));
    throughout("the pod waits", || pod.workloads().is_empty());
    relay.open();
    assert_eq!(pod.node(), "spot");
    config_maps().delete(NAME, DeleteParams::default());
}

/// Changes the checkpoint within its ConfigMap, which keeps its UID.
fn edit_checkpoint(change: Value) {
    let saved = &config_maps().get(NAME).unwrap()["binaryData"][KEY];
    let zipped = BASE64_STANDARD.decode(text(saved)).unwrap();
    let edited = merged(serde_json::from_reader(GzDecoder::new(&zipped[..])).unwrap(), change);
    let mut writer = GzEncoder::new(Vec::new(), Compression::fast());
    serde_json::to_writer(&mut writer, &edited).unwrap();
    let encoded = BASE64_STANDARD.encode(writer.finish().unwrap());
    config_maps().merge(NAME, json!({"binaryData": {KEY: encoded}}));
}

#[test]
fn a_checkpoint_from_a_backup_is_not_used_and_the_pod_waits_for_the_list() {
    let (lab, image) = checkpointed();
    let saved = config_maps().get(NAME).unwrap();
    config_maps().delete(NAME, DeleteParams::default());
    config_maps().try_create(NAME, json!({"binaryData": saved["binaryData"]})).unwrap();
    waits_for_the_list(&lab, &image, "copied from another ConfigMap");
}

#[test]
fn a_checkpoint_that_is_ahead_of_etcd_is_not_used() {
    let (lab, image) = checkpointed();
    edit_checkpoint(json!({"version": 1_u64 << 50}));
    waits_for_the_list(&lab, &image, "ahead of etcd");
}

#[test]
fn a_checkpoint_whose_replay_misses_an_object_is_not_used() {
    let (lab, image) = checkpointed();
    let missed = lab.create_in(NFD, "NodeFeature", &lab.own("x"), lab.features("absent", "nvme"));
    let version: u64 = text(&missed["metadata"]["resourceVersion"]).parse().unwrap();
    edit_checkpoint(json!({"version": version}));
    waits_for_the_list(&lab, &image, "objects, and the cluster has");
}
