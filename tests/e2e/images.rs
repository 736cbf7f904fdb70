//! The image check, against a real registry.

use crate::lab::{registry::push, *};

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
    let affinity = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}});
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

mod specs {
    use super::*;

    const NFD: &str = "node-feature-discovery";
    const NEEDS_VFIO: &str = "\
version: v1alpha1
compatibilities:
- rules:
  - name: vfio
    matchFeatures:
    - feature: kernel.loadedmodule
      matchExpressions: {vfio_pci: {op: Exists}}
";

    fn features(lab: &Lab, node: &str, module: &str) -> Value {
        json!({
            "metadata": {"labels": {"nfd.node.kubernetes.io/node-name": lab.own(node)}},
            "spec": {"features": {"flags": {"kernel.loadedmodule": {"elements": {module: {}}}}}},
        })
    }

    fn spec(lab: &Lab, text: &str) -> Value {
        json!({
            "metadata": {"labels": {"tollgate.dev/compatibility-spec": "true"}},
            "data": {"images": format!("*/{}", lab.name), "spec.yaml": text},
        })
    }

    #[test]
    fn a_spec_holds_a_pod_until_a_node_gains_the_feature() {
        let lab = Lab::two_tiers(json!({}));
        for node in ["spot", "regular"] {
            lab.create_in(NFD, "NodeFeature", &lab.own(node), features(&lab, node, "nvme"));
        }
        lab.create_in("tollgate-system", "ConfigMap", &lab.name, spec(&lab, NEEDS_VFIO));
        // A tenant's own claims about nodes count for nothing.
        lab.create("NodeFeature", "forged", features(&lab, "spot", "vfio_pci"));

        let pod = lab.pod("a").image(&push(&lab.name, &["amd64", "arm64"])).create();
        pod.waits(
            "IncompatibleImage",
            "needs kernel.loadedmodule vfio_pci Exists (absent) for rule \"vfio\"",
        );
        Objects::new("NodeFeature", NFD, "")
            .merge(&lab.own("regular"), features(&lab, "regular", "vfio_pci"));
        assert_eq!([pod.node(), pod.annotation("image-verdict")], ["regular", "Compatible"]);
    }

    #[test]
    fn a_misspelt_spec_holds_its_pods_and_names_the_place_until_it_is_fixed() {
        let lab = Lab::spot();
        let misspelt = spec(&lab, &NEEDS_VFIO.replace("matchFeatures", "matchFeature"));
        lab.create_in("tollgate-system", "ConfigMap", &lab.name, misspelt);
        let pod = lab.pod("a").image(&push(&lab.name, &["amd64"])).create();
        pod.waits("InvalidCompatibilitySpec", "line 5");
        lab.pod("other").cpu("0").placed();

        Objects::new("ConfigMap", "tollgate-system", "").merge(&lab.name, spec(&lab, NEEDS_VFIO));
        pod.node();
        assert!(pod.annotation("image-verdict-reason").contains("no node features"));
    }
}
