//! Compatibility specs, from ConfigMaps and from artifacts that `oras` attaches.

use crate::lab::{
    controller::check,
    registry::{attach, needing, push},
    *,
};

needs!(Nfd);

fn config_map(lab: &Lab, spec: &str) -> Value {
    json!({
        "metadata": {"labels": {"tollgate.dev/compatibility-spec": "true"}},
        "data": {"images": format!("*/{}", lab.name), "spec.yaml": spec},
    })
}

/// The spot node has the module nvme, and the regular one vfio_pci.
fn with_modules() -> Lab {
    let lab = Lab::two_tiers(json!({}));
    lab.publish("spot", "nvme");
    lab.publish("regular", "vfio_pci");
    lab
}

#[test]
fn a_spec_holds_a_pod_until_a_node_gains_the_feature_and_losing_it_kills_nothing() {
    let lab = with_modules();
    lab.create_in("tollgate-system", "ConfigMap", &lab.name, config_map(&lab, &needing("rdma")));
    // A tenant's own claims about nodes count for nothing.
    lab.create("NodeFeature", "forged", lab.features("spot", "rdma"));

    let pod = lab.pod("a").image(&push(&lab.name, &["amd64", "arm64"])).create();
    pod.waits(
        "IncompatibleImage",
        "needs kernel.loadedmodule rdma Exists (found: absent) for rule \"driver\"",
    );
    lab.publish("regular", "rdma");
    assert_eq!([pod.node(), pod.annotation("image-verdict")], ["regular", "Compatible"]);

    assert!(
        Objects::new("NodeFeature", NFD, "").delete(&lab.own("regular-rdma"), Default::default())
    );
    throughout("the pod keeps running", || pod.is_untouched() && pod.workloads().len() == 1);
}

#[test]
fn a_misspelt_spec_holds_its_pods_and_names_the_place_until_it_is_fixed() {
    let lab = Lab::spot();
    let misspelt = needing("nvme").replace("matchFeatures", "matchFeature");
    lab.create_in("tollgate-system", "ConfigMap", &lab.name, config_map(&lab, &misspelt));
    let pod = lab.pod("a").image(&push(&lab.name, &["amd64"])).create();
    pod.waits("InvalidCompatibilitySpec", "line 5");
    lab.pod("other").cpu("0").placed();

    Objects::new("ConfigMap", "tollgate-system", "")
        .merge(&lab.name, config_map(&lab, &needing("nvme")));
    pod.node();
    assert!(pod.annotation("image-verdict-reason").contains("no node features"));
}

#[test]
fn the_newest_attached_artifact_steers_the_pod_and_check_agrees() {
    needs!(Cli);
    let lab = with_modules();
    let image = push(&lab.name, &["amd64", "arm64"]);
    for (module, year) in [("nvme", 2020), ("vfio_pci", 2024), ("nvme", 2022)] {
        attach(
            &image,
            &needing(module),
            &[&format!("--annotation=org.opencontainers.image.created={year}-01-01T00:00:00Z")],
        );
    }
    let pod = lab.pod("a").image(&image).create();
    assert_eq!([pod.node(), pod.annotation("image-verdict")], ["regular", "Compatible"]);

    let (code, output) = check(&[&image, "--output=json"]);
    let report: Value = serde_json::from_str(&output).unwrap();
    let verdict = |node| {
        items(&report["nodes"])
            .iter()
            .find(|it| it["name"] == lab.own(node))
            .map(|it| text(&it["verdict"]))
    };
    assert_eq!(
        (code, verdict("spot"), verdict("regular")),
        (0, Some("Incompatible"), Some("Compatible"))
    );
    assert_eq!(check(&[&push(&lab.own("power"), &["ppc64le"])]).0, 1);
    assert_eq!(check(&[&format!("{image}-absent")]).0, 2);
}

#[test]
fn an_artifact_on_one_platform_binds_only_that_platforms_nodes() {
    let lab = with_modules();
    let image = push(&lab.name, &["amd64", "arm64"]);
    attach(&image, &needing("rdma"), &["--platform=linux/amd64"]);
    assert_eq!(lab.pod("a").image(&image).create().node(), "regular");
}

#[test]
fn a_misspelt_artifact_is_never_a_match() {
    let lab = with_modules();
    let image = push(&lab.name, &["amd64"]);
    attach(&image, &needing("nvme").replace("matchFeatures", "matchFeature"), &[]);
    let pod = lab.pod("a").image(&image).placed();
    assert_eq!(pod.annotation("image-verdict"), "Unknown");
    assert!(pod.annotation("image-verdict-reason").contains("line 5"));
}

#[test]
fn a_vendors_rule_steers_the_pod_with_its_outputs_and_nulls_left_in() {
    let lab = with_modules();
    let image = push(&lab.name, &["amd64", "arm64"]);
    let rest = "    labels: {example.com/vfio: 'true'}
    extendedResources: {example.com/epc: '@cpu.security.sgx.epc'}
    taints: [{key: example.com/vfio, effect: NoSchedule}]
    matchAny: null
";
    attach(&image, &(needing("vfio_pci").replace("Exists", "Exists, value: null") + rest), &[]);
    let pod = lab.pod("a").image(&image).create();
    assert_eq!([pod.node(), pod.annotation("image-verdict")], ["regular", "Compatible"]);
}
