//! Platforms as a node's runtime chooses them, and nodes that have yet to exist.

use kube::api::Patch;

use crate::lab::{
    registry::{push, push_configs},
    *,
};

/// Flavors `first` and `second`, in that order, with one amd64 node each.
fn two_flavors() -> Lab {
    let lab = Lab::new();
    lab.tier("first", "amd64");
    lab.tier("second", "amd64");
    lab.queue(&["first", "second"], json!({}));
    lab
}

fn label(lab: &Lab, node: &str, labels: Value) {
    lab.all("Node").merge(&lab.own(node), json!({"metadata": {"labels": labels}}));
}

#[test]
fn a_windows_image_goes_to_the_node_of_its_build() {
    let lab = two_flavors();
    for (node, build) in [("first", "10.0.20348"), ("second", "10.0.17763")] {
        label(
            &lab,
            node,
            json!({"kubernetes.io/os": "windows", "node.kubernetes.io/windows-build": build}),
        );
    }
    let config = json!({"os": "windows", "architecture": "amd64", "os.version": "10.0.17763.6414"});
    assert_eq!(
        lab.pod("a").image(&push_configs(&lab.name, &[config], true)).create().node(),
        "second"
    );
}

#[test]
fn an_image_for_a_newer_cpu_never_gets_the_old_one() {
    needs!(Nfd);
    let lab = two_flavors();
    for (node, flag) in [("first", "AVX"), ("second", "AVX2")] {
        let flags =
            json!({"spec": {"features": {"flags": {"cpu.cpuid": {"elements": {flag: {}}}}}}});
        lab.create_in(
            NFD,
            "NodeFeature",
            &lab.own(node),
            merged(lab.features(node, "nvme"), flags),
        );
        let status =
            json!({"status": {"nodeInfo": {"containerRuntimeVersion": "containerd://2.1.4"}}});
        lab.all("Node").patch_status(&lab.own(node), Patch::Merge(status)).unwrap();
    }
    let pod = |name, more, has_index| {
        let config = merged(json!({"os": "linux", "architecture": "amd64"}), more);
        lab.pod(name).cpu("1m").image(&push_configs(&lab.own(name), &[config], has_index)).create()
    };
    pod("listed", json!({"variant": "v3"}), true)
        .waits("IncompatibleImage", "takes only plain linux/amd64 from an index");
    assert_eq!(pod("alone", json!({"variant": "v3"}), false).node(), "second");
    assert_eq!(
        pod("ubi", json!({"config": {"Labels": {"name": "ubi10/ubi"}}}), true).node(),
        "second"
    );
}

#[test]
fn a_malformed_config_is_unknown() {
    let lab = Lab::spot();
    let config = json!({"os": "linux", "architecture": "amd64", "config": {"Env": "PATH=/bin"}});
    let pod = lab.pod("a").image(&push_configs(&lab.name, &[config], true)).placed();
    assert!(pod.annotation("image-verdict-reason").contains("its config is malformed"));
}

#[test]
fn an_image_volume_needs_an_entry_for_the_node_only_if_it_has_an_index() {
    needs!(FeatureGate("ImageVolume"));
    let lab = Lab::two_tiers(json!({}));
    for (name, architectures, node) in
        [("index", &["arm64", "s390x"][..], "regular"), ("alone", &["s390x"], "spot")]
    {
        let volume =
            json!({"name": "model", "image": {"reference": push(&lab.own(name), architectures)}});
        assert_eq!(
            lab.pod(name).cpu("1m").spec(json!({"volumes": [volume]})).create().node(),
            node
        );
    }
}

#[test]
fn a_released_gated_pod_stays_off_a_later_node_of_another_architecture() {
    needs!(Kubernetes(1, 27));
    let lab = Lab::new();
    lab.flavor("general", &[("pool", "general")], json!({}));
    lab.queue(&["general"], json!({}));
    let pod = lab.pod("a").gated().image(&push(&lab.name, &["amd64"])).create();
    until("the release", || pod.is_released());
    lab.node("arm", "arm64", "", &[("pool", "general")]);
    let beside = lab.pod("b").gated().cpu("0").image(&push(&lab.own("b"), &["arm64"])).create();
    assert_eq!(beside.node(), "arm");
    throughout("the pod has no node", || pod.get()["spec"]["nodeName"].is_null());
    lab.node("x86", "amd64", "", &[("pool", "general")]);
    assert_eq!(pod.node(), "x86");
}
