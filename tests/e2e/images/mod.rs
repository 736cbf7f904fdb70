//! The image check, against a real registry.

mod cuda;
mod pinning;
mod platforms;
mod specs;

use crate::lab::{registry::push, *};

needs!(Registry);

#[test]
fn an_image_is_steered_past_the_flavor_that_cannot_run_it() {
    let lab = Lab::two_tiers(json!({}));
    for (name, architectures, node) in [
        ("single", &["arm64"][..], "regular"),
        ("index", &["s390x", "arm64"], "regular"),
        ("both", &["arm64", "amd64"], "spot"),
    ] {
        let pod = lab.pod(name).cpu("1m").image(&push(&lab.own(name), architectures)).create();
        assert_eq!([pod.node(), pod.annotation("image-verdict")], [node, "Compatible"]);
    }
    let arm_init = json!({"image": push(&lab.own("init"), &["arm64"])});
    assert_eq!(lab.pod("init").cpu("1m").init_container(arm_init).create().node(), "regular");
}

#[test]
fn steering_works_when_flavors_use_different_keys_and_the_pod_has_its_own_terms() {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.flavor("arm", &[("pool", "arm")], json!({}));
    lab.node("arm", "arm64", "", &[("pool", "arm")]);
    lab.queue(&["spot", "arm"], json!({}));
    let terms = ["lab", "zone"]
        .map(|key| json!({"matchExpressions": [{"key": key, "operator": "Exists"}]}));
    let affinity = json!({
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms},
            },
        },
    });
    assert_eq!(
        lab.pod("a").image(&push(&lab.name, &["arm64"])).spec(affinity).create().node(),
        "arm"
    );
}

#[test]
fn an_impossible_image_takes_no_quota_and_preempts_nobody_until_a_node_can_run_it() {
    let lab = Lab::spot();
    let (low, image) = (lab.pod("low").placed(), push(&lab.name, &["s390x"]));
    let pod = lab.pod("high").priority(100).image(&image).create();
    pod.waits(
        "IncompatibleImage",
        &format!("image \"{image}\" is built for linux/s390x, not linux/amd64"),
    );
    assert!(pod.workloads().is_empty() && low.is_untouched());

    lab.node("mainframe", "s390x", "big", &[("tier", "spot")]);
    low.terminating();
    low.remove();
    assert_eq!(pod.node(), "mainframe");
    assert_eq!(pod.tolerations(), ["tier=spot:NoSchedule", "admission=big:NoSchedule"]);
}

#[test]
fn a_mixed_class_is_held_until_the_printed_command_splits_it() {
    let lab = Lab::spot();
    lab.node("arm", "arm64", "", &[("tier", "spot")]);
    let pod = lab.pod("a").image(&push(&lab.name, &["arm64"])).create();
    pod.waits("MixedNodeClass", "");
    let message = condition(&pod.get(), "tollgate.dev/Admitted")["message"].take();
    kubectl(text(&message).split('`').nth(1).unwrap().strip_prefix("kubectl ").unwrap()).unwrap();
    assert_eq!(pod.node(), "arm");
}

#[test]
fn a_waiting_workload_is_steered_again_when_its_image_is_edited() {
    let lab = Lab::two_tiers(json!({}));
    let [on_spot, on_regular] = ["a", "b"].map(|name| lab.pod(name).placed());
    let pod = lab.pod("edited").queued();
    let mut containers = pod.get()["spec"]["containers"].take();
    containers[0]["image"] = json!(push(&lab.name, &["arm64"]));
    let before = pod.workload();
    pod.change(json!({"spec": {"containers": containers}}));
    let after = pod.workload_that("is steered", |it| it["spec"] != before["spec"]);
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    on_spot.remove();
    throughout("the pod waits for the regular node", || !pod.is_released());
    on_regular.remove();
    assert_eq!(pod.node(), "regular");
}

#[test]
fn an_image_that_cannot_be_read_is_released_as_unknown_with_one_warning_for_all_its_pods() {
    let lab = Lab::spot();
    let absent = format!("{}/{}:absent", registry::address(), lab.name);
    let elsewhere = format!("registry.invalid/{}", lab.name);
    for (name, image, cause) in
        [("absent", absent, "404"), ("elsewhere", elsewhere, "--allowed-registry")]
    {
        let pods = [1, 2].map(|n| lab.pod(&format!("{name}-{n}")).cpu("1m").image(&image).placed());
        assert!(pods[0].event("Warning UnknownCompatibility").contains(cause));
        assert_eq!(pods[1].annotation("image-verdict"), "Unknown");
        assert!(pods[1].annotation("image-verdict-reason").contains(cause));
        assert!(pods[1].events().iter().all(|it| !it.contains("UnknownCompatibility")));
    }
}

#[test]
fn a_pod_can_exempt_all_its_images_or_some() {
    let lab = Lab::spot();
    let (data, other) = (push(&lab.own("data"), &["s390x"]), push(&lab.own("other"), &["s390x"]));
    let exempting = |name, value| {
        lab.pod(name)
            .cpu("1m")
            .annotation("tollgate.dev/skip-image-check", value)
            .init_container(json!({"image": data}))
    };
    assert_eq!(
        exempting("all", "true").image(&other).placed().annotation("image-verdict"),
        "Skipped"
    );
    assert_eq!(exempting("some", "*-data").placed().annotation("image-verdict"), "Compatible");
    exempting("rest", "*-data").image(&other).create().waits("IncompatibleImage", "other");
}

#[test]
fn a_cordoned_pool_still_keeps_an_impossible_pod_from_preempting() {
    let lab = Lab::spot();
    let low = lab.pod("low").placed();
    lab.all("Node").merge(&lab.own("spot"), json!({"spec": {"unschedulable": true}}));
    lab.pod("high")
        .priority(100)
        .image(&push(&lab.name, &["s390x"]))
        .create()
        .waits("IncompatibleImage", "");
    assert!(low.is_untouched());
}

#[test]
fn a_released_pod_that_has_no_node_yet_is_let_onto_a_new_class() {
    let lab = Lab::new();
    lab.flavor("spot", &[("tier", "spot")], json!({}));
    lab.node("full", "amd64", "old", &[("tier", "spot")]);
    let no_room = kube::api::Patch::Merge(json!({"status": {"allocatable": {"cpu": "1m"}}}));
    lab.all("Node").patch_status(&lab.own("full"), no_room).unwrap();
    lab.queue(&["spot"], json!({}));
    let pod = lab.pod("a").image(&push(&lab.name, &["amd64"])).create();
    until("the release", || pod.is_released());
    lab.node("arm", "arm64", "arm", &[("tier", "spot")]);
    lab.node("roomy", "amd64", "new", &[("tier", "spot")]);
    assert_eq!(pod.node(), "roomy");
    assert_eq!(
        pod.tolerations(),
        ["tier=spot:NoSchedule", "admission=old:NoSchedule", "admission=new:NoSchedule"]
    );
}

#[test]
fn a_flavor_that_kueue_cannot_be_steered_off_holds_the_pod_and_starts_no_loop() {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.flavor("arm", &[("tier", "spot"), ("pool", "arm")], json!({}));
    lab.node("arm", "arm64", "arm", &[("tier", "spot"), ("pool", "arm")]);
    lab.queue(&["spot", "arm"], json!({}));
    let pod = lab.pod("a").image(&push(&lab.name, &["arm64"])).create();
    pod.waits("CannotSteer", "flavor spot");
    throughout("there is no Workload", || pod.workloads().is_empty());
}

#[test]
fn a_pool_scaled_to_zero_is_judged_by_its_labels() {
    let lab = Lab::new();
    for architecture in ["amd64", "arm64"] {
        lab.flavor(architecture, &[], json!({"nodeLabels": {"kubernetes.io/arch": architecture}}));
    }
    lab.queue(&["amd64", "arm64"], json!({}));
    let pod = lab.pod("a").image(&push(&lab.name, &["arm64"])).create();
    until("the release", || pod.is_released());
    assert_eq!([pod.annotation("flavors"), pod.annotation("image-verdict")], ["arm64", "Unknown"]);
}

#[test]
fn one_container_that_pulls_an_image_is_enough_to_have_it_checked() {
    let lab = Lab::spot();
    let image = registry::push(&lab.name, &["arm64"]);
    let pod = lab.pod("a").image(&image).init_container(json!({}));
    pod.container(json!({"imagePullPolicy": "Never"})).create().waits("IncompatibleImage", "arm64");
}

#[test]
fn an_extended_resource_that_dra_provides_is_no_way_round_the_check() {
    needs!(Kubernetes(1, 34), FeatureGate("DRAExtendedResource"));
    let lab = Lab::spot();
    let resource = format!("example.com/{}", lab.name);
    let class =
        lab.create("DeviceClass", "gpu", json!({"spec": {"extendedResourceName": resource}}));
    assert_eq!(class["spec"]["extendedResourceName"], resource);
    let pod = lab.pod("a").image(&registry::push(&lab.name, &["s390x"]));
    let pod = pod.container(json!({"resources": {"limits": {resource: 1}}})).create();
    pod.waits("IncompatibleImage", "s390x");
}
