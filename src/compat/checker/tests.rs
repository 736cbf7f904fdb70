use serde_json::json;

use super::{Verdict::*, *};
use crate::{
    compat::{ImageConfig, Inspection, Platform, Usage, usage::GpuUse},
    model::{
        ContainerRuntime::{Containerd, CriO, Other},
        DeviceClaim, DeviceRequest, GpuSlice,
        fixtures::{cluster, gpu_labels, labels},
    },
};

const NEEDS_INTEL: &str = "compatibilities: [{rules: [{name: cpu, matchFeatures: [
        {feature: cpu.model, matchExpressions: {vendor_id: {op: In, value: [Intel]}}}]}]}]";

fn amd() -> Features {
    let features = json!({"attributes": {"cpu.model": {"elements": {"vendor_id": "AMD"}}}});
    serde_json::from_value(features).unwrap()
}

fn on(architecture: &str, images: &[Image], features: Option<&Features>) -> (Verdict, String) {
    judge(&node(&format!("linux/{architecture}")), images, features)
}

fn node(platform: &str) -> Node {
    let (platform, build) = platform.split_once(':').unwrap_or((platform, ""));
    let (os, architecture) = platform.split_once('/').unwrap();
    let all = format!(
        "kubernetes.io/os={os} kubernetes.io/arch={architecture} node.kubernetes.io/windows-build={build}"
    );
    Node::labelled(labels(&all))
}

fn judge(node: &Node, images: &[Image], features: Option<&Features>) -> (Verdict, String) {
    let mut index = FeatureIndex::default();
    index.set("", features.map(|it| (node.name.clone(), it.clone())));
    let checker = ImageChecker::new(images, &index);
    (checker.verdict(node), checker.why(node))
}

fn cpu(flag: &str) -> Option<Features> {
    let features = json!({"flags": {"cpu.cpuid": {"elements": {flag: {}}}}});
    (!flag.is_empty()).then(|| serde_json::from_value(features).unwrap())
}

#[test]
fn every_image_must_pass_and_a_failure_outweighs_the_unknown() {
    let [multi, unknown, arm] = ["amd64 arm64", "", "arm64"].map(Image::built_for);
    assert_eq!(on("amd64", std::slice::from_ref(&multi), None).0, Compatible);
    let why = "image \"app\" could not be inspected: no answer";
    assert_eq!(on("amd64", &[multi, unknown.clone()], None), (Unknown, why.into()));
    let why = "image \"app\" is built for linux/arm64, not linux/amd64";
    assert_eq!(on("amd64", &[unknown, arm], None), (Incompatible, why.into()));
}

#[test]
fn a_spec_is_unknown_without_features_and_decides_even_without_platforms() {
    let image = |architectures| [Image::built_for(architectures).with_spec(NEEDS_INTEL)];
    assert_eq!(on("amd64", &image("amd64"), None).0, Unknown);
    let why = r#"image "app" needs cpu.model vendor_id In ["Intel"] (found: "AMD") for rule "cpu" of the spec"#;
    assert_eq!(on("amd64", &image(""), Some(&amd())), (Incompatible, why.into()));
}

#[test]
fn a_node_is_judged_by_the_artifact_of_the_build_that_it_would_pull() {
    let spec = |text| Ok(Image::built_for("").with_spec(text).specs.pop());
    let builds = [
        ("386", Ok(None)),
        ("amd64", spec(NEEDS_INTEL)),
        ("arm64", Ok(None)),
        ("s390x", Err("it answered 403".into())),
        ("ppc64le", spec("[")),
    ];
    let build = |(arch, artifact)| Build { artifact, ..Build::new(Platform::new("linux", arch)) };
    let inspected = Some(Inspection::without_digest(builds.map(build).into()));
    let image = [Image { inspected, ..Image::built_for("") }];
    let verdicts = ["amd64", "arm64", "s390x", "ppc64le"].map(|it| on(it, &image, Some(&amd())).0);
    assert_eq!(verdicts, [Incompatible, Compatible, Unknown, Unknown]);
}

#[test]
fn a_platform_is_chosen_as_the_nodes_runtime_would() {
    let (index, alone) = (true, false);
    for (built_for, is_listed, runtime, flag, expected) in [
        ("linux/amd64/v3 amd64", index, Containerd, "SSE2", Compatible),
        ("linux/amd64/v3", index, Containerd, "AVX2", Incompatible),
        ("linux/amd64/v3", index, CriO, "AVX2", Incompatible),
        ("linux/amd64/v3", index, Other, "AVX2", Doubtful),
        ("linux/amd64/v3", index, Other, "AVX", Incompatible),
        ("linux/amd64/v3", alone, Containerd, "AVX2", Compatible),
        ("linux/amd64/v3", alone, Containerd, "AVX", Incompatible),
        ("linux/amd64/v3", alone, Containerd, "", Unknown),
        ("386", index, Containerd, "", Compatible),
        ("386", index, CriO, "", Incompatible),
        ("386", alone, CriO, "", Compatible),
        ("wasip1/wasm", alone, Containerd, "", Incompatible),
        ("wasip1/wasm", alone, CriO, "", Doubtful),
        ("/", alone, Containerd, "", Unknown),
    ] {
        let image = [Image::built_for(built_for).with_builds(|it| it.is_listed = is_listed)];
        let (verdict, why) =
            judge(&Node { runtime, ..node("linux/amd64") }, &image, cpu(flag).as_ref());
        assert_eq!(verdict, expected, "{runtime:?} {flag}: {why}");
    }
}

#[test]
fn a_runtime_class_or_a_volume_changes_what_a_platform_means() {
    let (plain, with_class) =
        (Usage::default(), Usage { has_runtime_class: true, ..Usage::default() });
    let volume = Usage { is_volume: true, ..Usage::default() };
    let (ltsc2019, both) =
        ("windows/amd64:10.0.17763", "windows/amd64:10.0.17763 windows/amd64:10.0.20348");
    for (built_for, is_listed, usage, platform, expected) in [
        (ltsc2019, true, &plain, ltsc2019, Compatible),
        (ltsc2019, true, &plain, "windows/amd64:10.0.20348", Incompatible),
        (both, true, &plain, "windows/amd64:10.0.20348", Compatible),
        (ltsc2019, true, &with_class, "windows/amd64:10.0.20348", Doubtful),
        ("wasi/wasm", false, &with_class, "linux/arm64", Compatible),
        ("amd64", true, &volume, "linux/arm64", Incompatible),
        ("amd64", false, &volume, "linux/arm64", Compatible),
        ("/", false, &volume, "linux/arm64", Compatible),
    ] {
        let image = Image::built_for(built_for).with_builds(|it| it.is_listed = is_listed);
        let (verdict, why) =
            judge(&node(platform), &[Image { usage: usage.clone(), ..image }], None);
        assert_eq!(verdict, expected, "{usage:?}: {why}");
    }
}

#[test]
fn a_sign_of_a_cpu_level_is_a_doubt_at_most() {
    let config = json!({"architecture": "amd64", "config": {"Labels": {"name": "ubi10/ubi"}}});
    let config = Config::Read(ImageConfig::parse(config.to_string().as_bytes()).unwrap().into());
    let image = [Image::built_for("amd64").with_builds(|it| it.config = config.clone())];
    let verdicts = ["AVX2", "AVX", ""].map(|flag| on("amd64", &image, cpu(flag).as_ref()).0);
    assert_eq!(verdicts, [Compatible, Doubtful, Compatible]);
}

/// Node `old` has driver 470 and `new` has 580. `silent` has a GPU and says nothing of it.
fn gpu_cluster() -> Cluster {
    let all =
        ["old", "new", "silent"].iter().fold(cluster(), |all, it| all.node(it, "amd64", "", ""));
    all.with_gpu("old", &gpu_labels("470.82.01", "T4"))
        .with_gpu("new", &gpu_labels("580.65.06", "T4"))
        .with_gpu("silent", "")
}

/// In the order of the nodes' names.
fn verdicts(cluster: &Cluster, image: Image) -> Vec<Verdict> {
    let (images, features) = ([image], FeatureIndex::default());
    let checker = ImageChecker::new(&images, &features).within(cluster);
    cluster.nodes.values().map(|it| checker.verdict(it)).collect()
}

fn cuda_13() -> Image {
    Image::for_cuda(&["CUDA_VERSION=13.0.1"])
}

#[test]
fn only_a_container_that_asks_for_a_gpu_needs_cuda() {
    let mut cluster = gpu_cluster();
    assert_eq!(verdicts(&cluster, cuda_13()), [Compatible, Incompatible, Unknown]);
    assert_eq!(verdicts(&cluster, Image { usage: Usage::default(), ..cuda_13() }), [Compatible; 3]);

    let claim = DeviceClaim::Template("ns/device".into());
    let gpus = vec![GpuUse { claims: vec![claim.clone()], ..GpuUse::default() }];
    for (class, expected) in
        [(Some("gpu.nvidia.com"), Incompatible), (Some("dra.net"), Compatible), (None, Unknown)]
    {
        let request =
            |class: &str| DeviceRequest { classes: vec![class.into()], ..Default::default() };
        cluster.dra.set_claim(claim.clone(), class.map(|it| vec![request(it)]));
        let image = Image { usage: Usage { gpus: gpus.clone(), ..Usage::default() }, ..cuda_13() };
        assert_eq!(verdicts(&cluster, image)[1], expected);
    }
}

#[test]
fn a_cluster_that_publishes_no_driver_keeps_its_verdicts() {
    let mut cluster = gpu_cluster();
    cluster.nodes.retain(|name, _| name == "silent");
    let withheld = cuda_13().with_builds(|it| it.config = Config::Withheld("403".into()));
    assert_eq!([cuda_13(), withheld.clone()].map(|it| verdicts(&cluster, it)[0]), [Compatible; 2]);
    assert_eq!(verdicts(&gpu_cluster(), withheld), [Unknown; 3]);
}

#[test]
fn slices_outweigh_labels_and_a_node_with_some_good_gpus_is_doubtful() {
    let mut cluster = gpu_cluster();
    let [old, new] = ["old", "new"].map(|it| *cluster.nodes[it].gpu.clone().unwrap());
    for (gpus, expected) in
        [(vec![new], Compatible), (vec![old, new], Doubtful), (vec![], Incompatible)]
    {
        cluster
            .dra
            .set_slice("slice", Some(GpuSlice { node: "old".into(), kinds: gpus, count: 1 }));
        assert_eq!(verdicts(&cluster, cuda_13())[1], expected);
    }
}

#[test]
fn a_node_that_has_just_lost_its_gpu_labels_stays_closed() {
    let mut cluster = gpu_cluster();
    cluster.gaps.departed.insert("old".into(), cluster.nodes["old"].clone());
    cluster.node_mut("old").gpu = None;
    assert_eq!(verdicts(&cluster, cuda_13())[1], Incompatible);
}
