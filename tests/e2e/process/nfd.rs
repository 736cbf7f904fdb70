//! Node Feature Discovery may be installed after Tollgate, or never.

use crate::lab::{
    controller::*,
    registry::{attach, needing, push},
    *,
};

needs!(WholeCluster);

#[test]
fn platforms_are_checked_without_nfd_and_specs_as_soon_as_it_is_installed() {
    let lab = Lab::spot();
    kubectl("delete crd nodefeatures.nfd.k8s-sigs.io").unwrap();
    let _controller = Controller::start(&[NO_LEASE, "--on-unknown=hold"]);
    let image = push(&lab.name, &["amd64"]);
    attach(&image, &needing("nvme"), &[]);
    let pod = lab.pod("spec").image(&image).create();
    lab.pod("arm")
        .image(&push(&lab.own("arm"), &["arm64"]))
        .create()
        .waits("IncompatibleImage", "");
    pod.waits("UnknownCompatibility", "no node features");

    kubectl("apply --server-side -f hack/sandbox/stand_in_nfd.yaml").unwrap();
    kubectl("wait --for=condition=Established crd/nodefeatures.nfd.k8s-sigs.io").unwrap();
    lab.publish("spot", "nvme");
    assert_eq!([pod.node(), pod.annotation("image-verdict")], ["spot", "Compatible"]);
}

#[test]
fn after_a_start_no_spec_is_judged_until_a_long_list_of_features_is_in() {
    let lab = Lab::two_tiers(json!({}));
    (0..400).for_each(|it| lab.publish(&format!("absent-{it}"), "nvme"));
    lab.publish("spot", "nvme");
    lab.publish("regular", "rdma");
    let image = push(&lab.name, &["amd64", "arm64"]);
    attach(&image, &needing("rdma"), &[]);
    let pod = lab.pod("a").image(&image).create();

    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!([pod.node(), pod.annotation("image-verdict")], ["regular", "Compatible"]);
}

#[test]
fn features_count_in_each_listed_namespace_and_in_no_other() {
    let (lab, vendor) = (Lab::spot(), Lab::new());
    lab.publish("spot", "nvme");
    lab.create("NodeFeature", "forged", lab.features("spot", "rdma"));
    let image = push(&lab.name, &["amd64"]);
    attach(&image, &needing("rdma"), &[]);
    let namespaces = format!("--nfd-namespace={NFD},{}", vendor.name);
    let _controller = Controller::start(&[NO_LEASE, &namespaces]);
    let pod = lab.pod("a").image(&image).create();
    pod.waits("IncompatibleImage", "rdma");

    vendor.create("NodeFeature", "vendor", lab.features("spot", "rdma"));
    assert_eq!(pod.node(), "spot");
    let (_, report) = check(&[&namespaces, &image]);
    assert!(report.contains(&format!("Compatible: {}", lab.own("spot"))), "{report}");
}
