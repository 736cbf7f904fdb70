//! CUDA needs from an image's config, against what nodes publish about their GPUs.

use crate::lab::{registry::push_configs, *};

const GPU: &str = "nvidia.com/gpu";
const OLD: &str = "470.82.01";
/// Older than CUDA 13, but listed by the image for `cuda-compat`.
const LISTED: &str = "550.54.15";
const NEW: &str = "580.65.06";

fn cuda_13(lab: &Lab) -> String {
    let env = [
        "CUDA_VERSION=13.0.1",
        "NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=nvidia,driver>=550,driver<551",
    ];
    let config = |it| json!({"os": "linux", "architecture": it, "config": {"Env": env}});
    push_configs(&lab.name, &["amd64", "s390x"].map(config), true)
}

fn set_driver(lab: &Lab, node: &str, driver: Option<&str>) {
    let labels = json!({"nvidia.com/cuda.driver-version.full": driver, "nvidia.com/gpu.product": "NVIDIA-A100"});
    lab.all("Node").merge(&lab.own(node), json!({"metadata": {"labels": labels}}));
}

/// A flavor and a node of each name, with GPUs of that driver. The queue prefers the first.
fn with_drivers(tiers: &[(&str, &str)]) -> Lab {
    let lab = Lab::new();
    for (name, driver) in tiers {
        lab.tier(name, "amd64");
        set_driver(&lab, name, Some(driver));
        let status = kube::api::Patch::Merge(json!({"status": {"allocatable": {GPU: 8}}}));
        lab.all("Node").patch_status(&lab.own(name), status).unwrap();
    }
    let mut group = lab.group("cpu", 8, &Vec::from_iter(tiers.iter().map(|it| it.0)));
    group["coveredResources"] = json!(["cpu", GPU]);
    for flavor in group["flavors"].as_array_mut().unwrap() {
        flavor["resources"].as_array_mut().unwrap().push(json!({"name": GPU, "nominalQuota": 8}));
    }
    lab.queue(&[], json!({"resourceGroups": [group]}));
    lab
}

fn with_gpu<'a>(lab: &'a Lab, name: &str, image: &str) -> Draft<'a> {
    lab.pod(name).image(image).container(json!({"resources": {"limits": {GPU: 1}}}))
}

#[test]
fn a_cuda_image_is_steered_past_old_drivers_unless_it_has_no_gpu_or_is_exempt() {
    let lab = with_drivers(&[("old", OLD), ("listed", LISTED), ("new", NEW)]);
    let image = cuda_13(&lab);
    let pod = with_gpu(&lab, "gpu", &image).create();
    assert_eq!(
        [pod.node(), pod.annotation("image-verdict"), pod.annotation("image-doubt")],
        ["new", "Compatible", ""]
    );
    assert_eq!(lab.pod("cpu").image(&image).placed().annotation("flavors"), "old");
    let exempt = json!({"env": [{"name": "NVIDIA_DISABLE_REQUIRE", "value": "true"}]});
    assert_eq!(
        with_gpu(&lab, "exempt", &image).container(exempt).placed().annotation("flavors"),
        "old"
    );
}

#[test]
fn an_old_driver_holds_the_pod_through_a_gap_in_labels_and_a_doubtful_one_only_warns() {
    let lab = with_drivers(&[("gpu", OLD)]);
    let pod = with_gpu(&lab, "a", &cuda_13(&lab)).create();
    let why = pod.waits("IncompatibleImage", "needs CUDA 13.0 (by the image's CUDA_VERSION)");
    assert!(why.contains("driver 470.82.01") && why.contains("Use driver 580 or newer"), "{why}");
    set_driver(&lab, "gpu", None);
    throughout("the pod has no Workload", || pod.workloads().is_empty());

    set_driver(&lab, "gpu", Some(LISTED));
    assert!(pod.event("Warning DoubtfulCompatibility").contains("only if cuda-compat is loaded"));
    assert!(pod.annotation("image-doubt").contains("driver 550.54.15"));
    assert_eq!([pod.node(), pod.annotation("image-verdict")], ["gpu", "Compatible"]);
}

#[test]
fn check_explain_and_bind_give_the_same_need_with_its_source_and_its_fix() {
    needs!(Cli);
    let lab = with_drivers(&[("gpu", OLD)]);
    let image = cuda_13(&lab);
    let why = with_gpu(&lab, "a", &image).create().waits("IncompatibleImage", "needs CUDA");
    let need = &why[why.find("needs CUDA").unwrap()..];
    let namespace = format!("--namespace={}", lab.name);
    let bind = [&*namespace, "--dry-run", "a", &lab.own("gpu")];
    for (name, arguments) in
        [("check", &["--gpu", &image][..]), ("explain", &[&namespace, "a"]), ("bind", &bind)]
    {
        let (_, output) = controller::command(name, &[arguments, &["-ojson"]].concat());
        assert!(output.contains(need), "{name}: {output}");
    }

    let (code, output) = controller::check(&["--kubeconfig=/dev/null", &image]);
    let expected = "For platform linux/s390x, it needs\n  CUDA 13.0\n    from    the image's CUDA_VERSION\n    met by  driver 580 or newer";
    assert!(code == 2 && output.contains(expected), "{output}");
}

#[test]
fn the_second_scheduler_takes_a_doubtful_node_only_when_no_compatible_one_is_left() {
    needs!(SecondScheduler);
    let lab = with_drivers(&[("old", OLD), ("listed", LISTED), ("new", NEW)]);
    let image = cuda_13(&lab);
    let pod = |name| {
        with_gpu(&lab, name, &image)
            .unlabelled()
            .tolerating_everything()
            .scheduled_by("custom-scheduler")
            .create()
    };
    assert_eq!(["a", "b", "c"].map(|it| pod(it).node()), ["new"; 3]);
    set_driver(&lab, "new", Some(OLD));
    let last = eventually("the extender to see the change", || {
        let pod = pod("d");
        (pod.node() == "listed")
            .then_some(Pod::of(&lab, &pod.get()))
            .or_else(|| (pod.remove(), None).1)
    });
    last.event("Warning DoubtfulCompatibility");
}

#[test]
fn a_claim_for_a_gpu_is_judged_by_the_resource_slices() {
    needs!(Kubernetes(1, 34));
    let lab = Lab::new();
    let add_gpu_node = |name, driver| {
        lab.untainted_node(name);
        let device = json!({"name": "gpu-0", "attributes": {"driverVersion": {"version": driver}}});
        let pool = json!({"name": lab.own(name), "generation": 1, "resourceSliceCount": 1});
        let spec = json!({"driver": "gpu.nvidia.com", "nodeName": lab.own(name), "pool": pool, "devices": [device]});
        lab.create("ResourceSlice", name, json!({"spec": spec}));
    };
    lab.untainted_node("cpu");
    add_gpu_node("old", "470.82.1");
    let selector = json!({"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}});
    lab.create("DeviceClass", "gpu", json!({"spec": {"selectors": [selector]}}));
    let request = json!({"name": "gpu", "exactly": {"deviceClassName": lab.own("gpu")}});
    lab.create("ResourceClaim", "gpu", json!({"spec": {"devices": {"requests": [request]}}}));
    lab.create("ResourceFlavor", "any", json!({"spec": {"nodeLabels": {"lab": lab.name}}}));
    lab.queue(&["any"], json!({}));

    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "gpu"}]});
    let pod = lab.pod("a").gated().image(&cuda_13(&lab)).spec(claims);
    let pod = pod.container(json!({"resources": {"claims": [{"name": "gpu"}]}}));
    let pod = pod.create();
    pod.waits("IncompatibleImage", "driver 470.82.01");
    add_gpu_node("new", "580.65.6");
    pod.workload();
}
