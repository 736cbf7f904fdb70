//! The values are those of real images.

use serde_json::json;

use super::*;
use crate::{
    compat::Verdict::{self, *},
    model::{
        Gpu, Labels,
        fixtures::{gpu_labels, labels},
    },
};

/// The variables of `nvidia/cuda` at this version, which lists these older driver branches.
fn stock(version: &str, branches: &[u32]) -> Vec<String> {
    let brands = ["unknown", "grid", "tesla", "nvidia", "quadro", "quadrortx", "nvidiartx"];
    let terms = |branch: &u32| {
        brands.map(|it| format!(" brand={it},driver>={branch},driver<{}", branch + 1))
    };
    let older = String::from_iter(branches.iter().flat_map(terms));
    vec![format!("NVIDIA_REQUIRE_CUDA=cuda>={version}{older}"), format!("CUDA_VERSION={version}.1")]
}

fn config(env: &[impl AsRef<str>]) -> ImageConfig {
    ImageConfig::with_env(&Vec::from_iter(env.iter().map(AsRef::as_ref)))
}

fn judge(config: &ImageConfig, container: &GpuUse, node: &str) -> Option<Finding> {
    let (driver, product) = node.split_once(' ').unwrap();
    let gpu = Gpu::of(&labels(&gpu_labels(driver, product)), &Labels::new()).unwrap();
    CudaNeeds::of(config, container).map(|it| it.judge(&gpu))
}

#[track_caller]
fn assert_verdicts(config: &ImageConfig, expected: &[(&str, Verdict)]) {
    for (node, verdict) in expected {
        let found = judge(config, &GpuUse::default(), node).unwrap();
        assert_eq!(found.verdict, *verdict, "on {node}: {}", found.detail);
    }
}

#[test]
fn an_older_minor_version_runs_and_an_older_major_needs_cuda_compat() {
    assert_verdicts(
        &config(&stock("12.8", &[470, 535, 550])),
        &[
            ("580.65.06 A100", Compatible),
            ("570.86.10 GeForce-RTX-4090", Compatible),
            ("535.104.05 A100", Compatible),
            ("535.104.05 GeForce-RTX-4090", Doubtful),
            ("545.23.08 A100", Doubtful),
            ("470.82.01 A100", Doubtful),
            ("470.82.01 GeForce-RTX-3090", Incompatible),
            ("515.65.01 A100", Incompatible),
            ("570.86.10 Tesla-K80", Incompatible),
        ],
    );
}

#[test]
fn cuda_13_does_not_run_on_a_v100_whatever_its_driver() {
    let config = config(&stock("13.0", &[535, 550]));
    assert_verdicts(
        &config,
        &[("580.65.06 Tesla-V100", Incompatible), ("580.65.06 Tesla-T4", Compatible)],
    );
    let why = judge(&config, &GpuUse::default(), "470.82.01 A100").unwrap().detail;
    let expected = "needs CUDA 13.0 (by the image's CUDA_VERSION), and the node has driver 470.82.01, \
        for CUDA 11.4. Use driver 580 or newer, or an image built for CUDA 11";
    assert_eq!(why, expected);
}

#[test]
fn an_ngc_image_needs_its_cuda_version_and_not_what_it_requires() {
    let ngc = [
        "NVIDIA_REQUIRE_CUDA=cuda>=9.0",
        "NVIDIA_REQUIRE_JETPACK_HOST_MOUNTS=",
        "CUDA_VERSION=13.0.1.012",
        "NVIDIA_PYTORCH_VERSION=25.09",
        "TORCH_CUDA_ARCH_LIST=7.5 8.0 8.6 9.0 10.0 12.0+PTX",
    ];
    assert_verdicts(
        &config(&ngc),
        &[
            ("580.82.07 L40S", Compatible),
            ("550.54.15 H100", Doubtful),
            ("550.54.15 GeForce-RTX-4090", Incompatible),
            ("580.82.07 Tesla-V100", Incompatible),
        ],
    );
}

#[test]
fn a_list_of_kernels_refuses_a_gpu_only_where_it_is_known_to_be_true() {
    let list = "TORCH_CUDA_ARCH_LIST=8.0 9.0";
    assert_verdicts(&config(&[list]), &[("580.1 T4", Doubtful), ("580.1 L4", Compatible)]);
    assert_verdicts(&config(&[list, "VLLM_LOGGING_LEVEL=INFO"]), &[("580.1 T4", Doubtful)]);
    let official = [list, "VLLM_USAGE_SOURCE=production-docker-image"];
    assert_verdicts(&config(&official), &[("580.1 T4", Incompatible)]);
    let steps = ["7.5 8.0 9.0", "8.0 9.0"]
        .map(|it| json!({"created_by": format!("ENV TORCH_CUDA_ARCH_LIST={it}")}));
    let derived = json!({"config": {"Env": official}, "history": steps}).to_string();
    assert_verdicts(&ImageConfig::parse(derived.as_bytes()).unwrap(), &[("580.1 T4", Doubtful)]);
    assert_verdicts(&config(&stock("12.4", &[])), &[("580.1 B200", Doubtful)]);
    assert_verdicts(&config(&stock("12.8", &[])), &[("580.1 B200", Compatible)]);
}

#[test]
fn a_term_that_the_author_added_is_a_stated_need_and_a_bad_one_is_unknown() {
    let with = |more: &str| config(&[stock("12.2", &[]), vec![more.into()]].concat());
    let hopper = with("NVIDIA_REQUIRE_ARCH=arch>=9.0");
    assert_verdicts(&hopper, &[("580.1 A100", Incompatible), ("580.1 H100", Compatible)]);
    assert_verdicts(&with("NVIDIA_REQUIRE_DRIVER=driver=>535"), &[("580.1 A100", Unknown)]);
    let long = format!("NVIDIA_REQUIRE_X={}", "cuda>=1 ".repeat(1 << 18));
    assert_verdicts(&with(&long), &[("580.1 A100", Unknown)]);
    assert_verdicts(&config(&["CUDA_VERSION=121"]), &[("580.1 A100", Unknown)]);
}

#[test]
fn history_is_only_a_hint() {
    let with = |steps: &[&str]| {
        let history = Vec::from_iter(steps.iter().map(|it| json!({"created_by": it})));
        ImageConfig::parse(json!({"history": history}).to_string().as_bytes()).unwrap()
    };
    let pytorch = with(&["ARG CUDA_VERSION=11.8.0", "ARG CUDA_VERSION=12.4.1", "RUN true"]);
    assert_verdicts(
        &pytorch,
        &[("470.82.01 GeForce-RTX-3090", Doubtful), ("525.60.13 T4", Compatible)],
    );
    let for_cpus = with(&["ARG CUDA_VERSION=12.4.1", "ARG CUDA_VERSION=cpu"]);
    assert_eq!(judge(&for_cpus, &GpuUse::default(), "470.82.01 T4"), None);
}

#[test]
fn the_pods_own_variables_override_the_images() {
    let config = config(&stock("13.0", &[]));
    for (name, value, expected) in [
        ("NVIDIA_DISABLE_REQUIRE", Some("true"), None),
        ("NVIDIA_DISABLE_REQUIRE", Some("1"), None),
        ("NVIDIA_DISABLE_REQUIRE", Some("yes"), Some(Incompatible)),
        ("NVIDIA_DISABLE_REQUIRE", None, Some(Doubtful)),
        ("NVIDIA_REQUIRE_CUDA", Some("cuda>=12.0"), Some(Compatible)),
        ("NVIDIA_REQUIRE_CUDA", Some(""), Some(Incompatible)),
    ] {
        let container =
            GpuUse { env: vec![(name.into(), value.map(Into::into))], ..GpuUse::default() };
        let found = judge(&config, &container, "550.54.15 H100").map(|it| it.verdict);
        assert_eq!(found, expected, "{name}={value:?}");
    }
}
