use super::*;
use crate::model::{ADMISSION_GATE, AdmissionCheckState, Operator, Topology, WorkloadSchema};

/// One flavor over an amd64 and an arm64 node, neither of which has a taint.
fn gated() -> PodCase {
    let cluster = cluster()
        .group("cpu=1", &[("spot", "tier=spot")])
        .node("x86", "amd64", "tier=spot", "")
        .node("arm", "arm64", "tier=spot", "");
    PodCase::of(cluster).pod(|pod| pod.scheduling_gates = vec![ADMISSION_GATE.into()])
}

fn checked(selector: &str) -> Workload {
    let update = serde_json::json!([{"name": "main", "nodeSelector": labels(selector)}]);
    let pod_set_updates = serde_json::from_value(update).unwrap();
    let check = AdmissionCheckState { pod_set_updates, ..AdmissionCheckState::default() };
    Workload { checks: vec![check], ..admitted() }
}

#[test]
fn a_gated_pod_is_confined_to_the_nodes_of_its_flavor_that_can_run_it() {
    let ungating = |image| gated().image(image).workload(admitted()).release().ungating.unwrap();
    let narrowed = ungating("amd64");
    assert_eq!(narrowed.node_selector, labels("tier=spot"));
    let on = |architectures| {
        [("os", "linux"), ("arch", architectures)]
            .map(|(key, values)| requirement(&format!("kubernetes.io/{key}"), Operator::In, values))
    };
    assert_eq!(narrowed.terms[0].match_expressions, on("amd64"));
    assert_eq!(ungating("amd64 arm64").terms[0].match_expressions, on("amd64 arm64"));
    assert_eq!(ungating("").terms, []);
    assert_eq!(gated().image("s390x").reason(), reason::INCOMPATIBLE_IMAGE);
}

#[test]
fn a_gated_pod_is_no_bypass_and_is_requeued_whatever_it_tolerates() {
    let case = || gated().tolerating("gate");
    assert_eq!(case().queued().reason(), reason::PENDING);
    assert_eq!(case().workload(preempted()).action(), Some(Requeue));
}

#[test]
fn an_admission_checks_selector_is_added_and_judged() {
    let on_arm = || checked("kubernetes.io/arch=arm64");
    let release = gated().workload(on_arm()).release();
    assert_eq!(release.warnings, []);
    let selector = release.ungating.unwrap().node_selector;
    assert_eq!(selector, labels("tier=spot kubernetes.io/arch=arm64"));
    let notice = gated().image("amd64").workload(on_arm()).parking();
    assert_eq!(notice.reason, reason::INCOMPATIBLE_IMAGE);
    let notice = gated().workload(checked("tier=regular")).parking();
    assert!(notice.message.contains("both tier=regular and tier=spot"), "{notice:?}");
}

#[test]
fn a_topology_aware_flavor_needs_the_gate_and_gives_the_pod_its_domain() {
    let case = || {
        let mut case = gated().pod(|pod| pod.topology = in_one_rack());
        case.cluster.flavor_mut("spot").topology = Some("racks".into());
        case
    };
    let ungated = case().pod(|pod| pod.scheduling_gates.clear());
    let notice = ungated.flagged(reason::UNTAINTED_NODE_IN_REACH).notice();
    assert_eq!(notice.reason, reason::NO_MATCHING_FLAVOR);
    assert!(notice.message.ends_with("scheduling gate tollgate.dev/admission"), "{notice:?}");

    let pod_sets = case().submission().pod_sets;
    assert_eq!(pod_sets[0].topology, in_one_rack());
    let mut placed = Workload { pod_sets: pod_sets.into(), ..pending() }.admitted_to("spot");
    placed.admission.as_mut().unwrap().assignments[0].domains = vec![(labels("rack=a"), 1)];
    let ungating = case().workload(placed).release().ungating.unwrap();
    assert_eq!(ungating.node_selector, labels("tier=spot rack=a"));
}

#[test]
fn a_pod_that_requires_a_level_is_held_where_no_flavor_has_a_topology() {
    let asking = |topology| {
        let case = gated().pod(|pod| (pod.topology, pod.scheduling_gates) = (topology, vec![]));
        case.flagged(reason::UNTAINTED_NODE_IN_REACH)
    };
    let notice = asking(in_one_rack()).notice();
    assert_eq!(notice.reason, reason::NO_MATCHING_FLAVOR);
    assert!(
        notice.message.ends_with("asks for a topology, and flavor spot has none"),
        "{notice:?}"
    );
    let preferring = Topology { preferred: Some("rack".into()), ..Topology::default() }.boxed();
    assert_eq!(asking(preferring).submission().pod_sets[0].topology, None);
}

#[test]
fn our_gate_is_taken_off_a_pod_that_kueue_has_claimed() {
    let case = gated().pod(|pod| (pod.queue, pod.left_alone) = (None, true));
    assert_eq!(case.step(), PodStep::Act(PodAction::Ungate));
}

fn in_one_rack() -> Option<Box<Topology>> {
    Topology { required: Some("rack".into()), ..Topology::default() }.boxed()
}

#[test]
fn a_field_that_kueue_would_prune_is_not_sent_again_and_again() {
    let sliced = in_one_rack().map(|it| Topology { pod_set_slice_size: Some(2), ..*it }.into());
    let mut case = gated().pod(|pod| pod.topology = sliced);
    case.cluster.flavor_mut("spot").topology = Some("racks".into());
    let topology_request_fields = ["required".into()].into();
    case.cluster.kueue.schema =
        Some(WorkloadSchema { topology_request_fields, ..Default::default() });
    assert_eq!(case.submission().pod_sets[0].topology, in_one_rack());
    assert_eq!(case.queued().reason(), reason::PENDING);
}
