//! Steering by CUDA needs and doubts, and what a gated pod carries to nodes that have yet to exist.

use super::*;
use crate::{
    compat::Usage,
    model::{ADMISSION_GATE, ClusterQueue, DeviceClaim, DeviceRequest, GpuSlice, NodeSelectorTerm},
};

const REQUESTS: &str = "cpu=1 nvidia.com/gpu=1";
/// Drivers on which the image is Compatible, Doubtful and Incompatible.
const GOOD: &str = "580.65.06";
const DOUBTFUL: &str = "550.54.15";
const OLD: &str = "470.82.01";

fn with_cuda_13(cluster: Cluster) -> PodCase {
    let require = "NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=tesla,driver>=550,driver<551";
    PodCase {
        image: Some(Image::for_cuda(&[require])),
        ..PodCase::of(cluster).requesting(REQUESTS)
    }
}

/// Flavors `spot` and `regular`, with one node each that has this driver.
fn tiers(spot: &str, regular: &str) -> Cluster {
    cluster()
        .group("cpu=8 nvidia.com/gpu=8", &[("spot", "tier=spot"), ("regular", "tier=regular")])
        .node("s", "amd64", "tier=spot", "gate tier=spot")
        .node("r", "amd64", "tier=regular", "gate tier=regular")
        .with_gpu("s", &gpu_labels(spot, "A100"))
        .with_gpu("r", &gpu_labels(regular, "A100"))
}

fn released_in_spot(case: PodCase) -> Release {
    case.queued().change_workload(|it| it.admitted_to("spot")).release()
}

fn gated_term(case: PodCase) -> NodeSelectorTerm {
    let gated = case.pod(|pod| pod.scheduling_gates = vec![ADMISSION_GATE.into()]);
    released_in_spot(gated).ungating.unwrap().terms.remove(0)
}

fn allows(term: &NodeSelectorTerm, more: &str) -> bool {
    let all = labels(&format!("kubernetes.io/os=linux kubernetes.io/arch=amd64 {more}"));
    term.matches_node(&"later".into(), &all.into())
}

#[test]
fn a_doubtful_flavor_is_used_only_if_no_compatible_one_is_in_reach() {
    for (spot, regular, expected) in [
        (OLD, GOOD, "regular"),
        (DOUBTFUL, GOOD, "regular"),
        (DOUBTFUL, OLD, "spot"),
        (DOUBTFUL, DOUBTFUL, "regular spot"),
    ] {
        assert_eq!(with_cuda_13(tiers(spot, regular)).open_flavors(), expected);
    }
    assert_eq!(with_cuda_13(tiers(OLD, OLD)).reason(), reason::INCOMPATIBLE_IMAGE);
}

#[test]
fn a_doubt_never_leaves_a_pod_waiting_for_a_flavor_that_could_not_take_it() {
    let changes: [fn(&mut Cluster); 6] = [
        |it| it.node_mut("r").cordoned = true,
        |it| drop(it.nodes.remove("r")),
        |it| it.node_mut("r").allocatable = amounts("cpu=500m pods=110 nvidia.com/gpu=1"),
        |it| it.queue_mut().groups[0].flavors[1].nominal = amounts("cpu=8 nvidia.com/gpu=0"),
        |it| {
            it.queue_mut().cohort = Some("all".into());
            let mut peer = ClusterQueue { name: "peer".into(), ..it.queue_mut().clone() };
            peer.groups[0].flavors[1].lending_limit = amounts("nvidia.com/gpu=0");
            it.cluster_queues.insert("peer".into(), peer);
            it.queue_mut().groups[0].flavors[1].nominal = amounts("cpu=8 nvidia.com/gpu=0");
        },
        // Affinity can then no longer exclude it.
        |it| it.flavor_mut("spot").node_labels.clear(),
    ];
    for (number, change) in changes.iter().enumerate() {
        let mut cluster = tiers(DOUBTFUL, GOOD);
        change(&mut cluster);
        assert!(with_cuda_13(cluster).open_flavors().contains("spot"), "change {number}");
    }
}

#[test]
fn a_doubtful_flavor_is_opened_once_the_whole_workload_is_seen_not_to_fit_without_it() {
    let case = with_cuda_13(tiers(DOUBTFUL, GOOD)).queued();
    let mut workload = case.workloads[0].clone();
    workload.pod_sets.push(crate::model::PodSet::single(template("nvidia.com/gpu=8")));
    let (snapshot, images) = (ClusterSnapshot::of(&case.cluster), [case.image.clone().unwrap()]);
    let queued = Some((&workload, &workload.pod_sets[0]));
    let wanted =
        PendingPod::new(case.pod.as_ref().unwrap(), "lq", snapshot, &images, queued).submission();
    assert_eq!(case.cluster.open_flavors(&wanted.unwrap().pod_sets[0].template), "regular spot");
}

#[test]
fn a_claim_is_kept_from_a_doubtful_flavor_only_if_the_other_is_known_to_satisfy_it() {
    for (count, expected) in
        [(Some(1), "regular"), (Some(2), "regular spot"), (None, "regular spot")]
    {
        let (mut cluster, claim) = (tiers(DOUBTFUL, GOOD), DeviceClaim::Claim("ns/gpus".into()));
        for (node, count) in [("s", 4), ("r", 1)] {
            let kinds = vec![*cluster.nodes[node].gpu.clone().unwrap()];
            cluster.dra.set_slice(node, Some(GpuSlice { node: node.into(), kinds, count }));
        }
        let request =
            DeviceRequest { classes: vec!["gpu.nvidia.com".into()], count, exact_count: count };
        cluster.dra.set_claim(claim.clone(), Some(vec![request]));
        let (mut case, mut usage) = (with_cuda_13(cluster).requesting("cpu=1"), Usage::with_gpu());
        usage.gpus[0].claims = vec![claim];
        case.image = case.image.map(|it| Image { usage, ..it });
        assert_eq!(case.open_flavors(), expected, "{count:?}");
    }
}

#[test]
fn a_held_pod_stays_held_if_every_driver_label_is_gone_after_a_restart() {
    let notice = with_cuda_13(tiers(OLD, OLD)).notice();
    let mut case = with_cuda_13(tiers(OLD, OLD));
    case = case.pod(|pod| (pod.waiting, pod.evidence) = (Some(notice), Some("{}".into())));
    case.cluster.nodes.values_mut().for_each(|it| it.gpu = None);
    case.cluster.gaps.unobserved = case.cluster.flavors.keys().cloned().collect();
    assert!(case.is_idle());
    case.cluster.gaps.unobserved.clear();
    case.submission();
}

#[test]
fn a_release_to_a_doubtful_node_names_the_doubt_and_keeps_a_known_verdict() {
    let release = released_in_spot(with_cuda_13(tiers(DOUBTFUL, OLD)));
    assert_eq!(release.verdict(), "Compatible");
    assert_eq!(release.warnings[0].reason, reason::DOUBTFUL_COMPATIBILITY);
    assert!(release.doubt.unwrap().contains("only if cuda-compat is loaded"));
}

#[test]
fn a_doubtful_class_is_opened_only_if_the_compatible_one_is_too_small() {
    let both = "gate=new gate=";
    for (cpus, gpus, expected) in [(1, 1, "gate=new"), (1, 2, both), (9, 1, both)] {
        let mut cluster = tiers(DOUBTFUL, OLD)
            .node("n", "amd64", "tier=spot", "gate=new tier=spot")
            .with_gpu("n", &gpu_labels(GOOD, "A100"));
        cluster.node_mut("s").allocatable = amounts("cpu=16 pods=110 nvidia.com/gpu=2");
        let case = with_cuda_13(cluster).requesting(&format!("cpu={cpus} nvidia.com/gpu={gpus}"));
        assert_eq!(
            released_in_spot(case).tolerations,
            tolerations(&format!("tier=spot {expected}"))
        );
    }
}

#[test]
fn a_pool_at_zero_is_judged_by_the_card_that_its_flavor_names() {
    let mut cluster = tiers(GOOD, GOOD);
    cluster.nodes.remove("s");
    let card = labels("cloud.google.com/gke-accelerator=nvidia-tesla-v100");
    cluster.flavor_mut("spot").node_labels.extend(card);
    assert_eq!(with_cuda_13(cluster).open_flavors(), "regular");
}

#[test]
fn a_gated_pod_is_closed_to_later_nodes_that_would_not_suit_it() {
    let (good, doubtful, old) =
        (gpu_labels(GOOD, "H100"), gpu_labels(DOUBTFUL, "H100"), gpu_labels(OLD, "H100"));
    let later =
        [&good, "", &doubtful, &old, "kubernetes.io/arch=arm64", "nvidia.com/gpu.family=volta"];

    let term = gated_term(with_cuda_13(tiers(GOOD, GOOD)));
    assert_eq!(later.map(|it| allows(&term, it)), [true, true, false, false, false, false]);

    let mut at_zero =
        tiers(GOOD, GOOD).node("system", "amd64", "karpenter.k8s.aws/instance-family=m7i", "");
    at_zero.nodes.remove("s");
    let term = gated_term(with_cuda_13(at_zero));
    assert_eq!(later.map(|it| allows(&term, it)), [true, true, true, false, false, false]);
    let bought = |card| allows(&term, &format!("karpenter.k8s.aws/instance-gpu-name={card}"));
    assert_eq!(["v100", "l4"].map(bought), [false, true]);
}

#[test]
fn a_gated_windows_pod_names_the_builds_to_avoid() {
    let cluster = cluster().group("cpu=1", &[("spot", "tier=spot")]);
    let term = gated_term(PodCase::of(cluster).image("windows/amd64:10.0.20348"));
    let on = |build| {
        allows(
            &term,
            &format!("kubernetes.io/os=windows node.kubernetes.io/windows-build=10.0.{build}"),
        )
    };
    assert_eq!(([17763, 20348, 26100].map(on), allows(&term, "")), ([false, true, true], false));
}
