//! What is hard to set up on a cluster. tests/e2e/process/doctor.rs has each fault.

use super::*;
use crate::{
    diagnosis::ReadFailure,
    model::{QueueReport, fixtures::*},
};

fn with_taints(taints: &str) -> View {
    let cluster = cluster().group("cpu=1", &[("spot", "tier=spot")]);
    View::of(cluster.node("s", "amd64", "tier=spot", taints))
}

fn severities(view: &View, probes: &Probes, check: &str) -> Vec<Severity> {
    let findings = examine(view, probes).findings;
    findings.iter().filter(|it| it.check == check).map(|it| it.severity).collect()
}

#[test]
fn a_missing_taint_is_only_advice_where_every_pod_is_gated() {
    let view = with_taints("");
    let gated = Pod { scheduling_gates: vec![crate::model::ADMISSION_GATE.into()], ..pod("") };
    for (probes, expected) in [
        (Probes::default(), Severity::Fault),
        (Probes { pods: vec![gated.clone(), pod("")], ..Probes::default() }, Severity::Fault),
        (Probes { pods: vec![gated], ..Probes::default() }, Severity::Advice),
        (Probes { has_gate_policy: true, ..Probes::default() }, Severity::Advice),
    ] {
        assert_eq!(severities(&view, &probes, "AdmissionTaint"), [expected]);
    }
}

#[test]
fn a_queue_that_no_admitter_heeds_is_a_fault_once_it_has_had_time() {
    let mut view = with_taints("gate tier=spot");
    for (created, expected) in [(55, Severity::Ok), (0, Severity::Fault)] {
        view.reports
            .insert("cq".into(), QueueReport { created: at(created), ..QueueReport::default() });
        assert_eq!(severities(&view, &Probes::default(), "Kueue"), [expected]);
    }
}

#[test]
fn kueues_configuration_shows_a_half_disabled_integration_before_any_pod_does() {
    for (frameworks, expected) in
        [("batch/job deployment", Severity::Fault), ("deployment pod", Severity::Advice)]
    {
        let frameworks = frameworks.split(' ').map(String::from).collect();
        let probes = Probes {
            claims_labelled_pods: true,
            kueue_configuration: Some(KueueConfiguration { frameworks, ..Default::default() }),
            ..Probes::default()
        };
        assert_eq!(severities(&with_taints(""), &probes, "PodIntegration"), [expected]);
    }
}

#[test]
fn what_cannot_be_seen_is_never_called_sound() {
    let mut view = with_taints("");
    view.unseen.insert(DataSource::Nodes, ReadFailure::Forbidden);
    assert_eq!(severities(&view, &Probes::default(), "AdmissionTaint"), [Severity::Unchecked]);
}

#[test]
fn a_pool_of_several_nodes_should_say_whether_it_grows() {
    for (annotation, second_node, expected) in [
        (None, None, Severity::Ok),
        (None, Some(""), Severity::Advice),
        (None, Some("karpenter.sh/nodepool=a"), Severity::Ok),
        (Some("false"), Some(""), Severity::Ok),
        (Some("true"), Some(""), Severity::Ok),
        (Some("true"), Some("karpenter.sh/nodepool=a"), Severity::Advice),
        (Some("yes"), None, Severity::Fault),
    ] {
        let mut cluster = with_taints("gate tier=spot").cluster;
        if let Some(labels) = second_node {
            cluster = cluster.node("t", "amd64", &format!("tier=spot {labels}"), "");
        }
        let spot = cluster.flavor_mut("spot");
        spot.is_fixed_pool = annotation == Some("true");
        spot.fixed_pool_annotation = annotation.map(String::from);
        let found = severities(&View::of(cluster), &Probes::default(), "FixedPools");
        assert_eq!(found, [expected], "{annotation:?} {second_node:?}");
    }
}
