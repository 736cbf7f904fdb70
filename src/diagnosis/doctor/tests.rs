//! What is hard to set up on a cluster. tests/e2e/process/doctor.rs has each fault.

use std::sync::Arc;

use super::*;
use crate::{
    diagnosis::ReadFailure,
    model::{
        AdmissionCheckState, Condition, Operator, QueueReport, Workload, fixtures::*,
        provisioning::*,
    },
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
fn a_gpu_node_with_no_driver_or_with_another_than_its_class_gets_advice() {
    let driver = |version| gpu_labels(version, "T4");
    for (other, expected) in [
        (driver("575.57.08"), Severity::Ok),
        (driver("580.65.06"), Severity::Advice),
        (String::new(), Severity::Advice),
    ] {
        let cluster = with_taints("gate").cluster.node("t", "amd64", "tier=spot", "gate");
        let view = View::of(cluster.with_gpu("s", &driver("550.54.15")).with_gpu("t", &other));
        assert_eq!(severities(&view, &Probes::default(), "GPUs"), [expected], "{other}");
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

fn found(view: &View, probes: &Probes, check: &str) -> Finding {
    let mut findings = examine(view, probes).findings;
    findings.retain(|it| it.check == check);
    assert_eq!(findings.len(), 1, "{findings:?}");
    findings.remove(0)
}

#[test]
fn a_flavor_that_kueues_jobs_cannot_enter_is_a_fault_once_one_is_stranded() {
    let job = |own: &str| {
        let mut job = Workload { marked: false, pod: None, ..workload("job", "cpu=1") };
        job.pod_sets[0].template.tolerations = tolerations(own);
        job
    };
    let admitted = |own| Some(job(own).admitted_to("spot"));
    let ours = Some(workload("w", "cpu=1").admitted_to("spot"));
    for (on_node, listed, added, workload, expected) in [
        ("gate tier=spot", "", "", None, Severity::Advice),
        ("gate tier=spot", "", "", ours, Severity::Advice),
        ("gate tier=spot", "", "", Some(job("")), Severity::Advice),
        ("gate tier=spot", "", "", admitted(""), Severity::Fault),
        ("gate tier=spot", "", "", admitted("gate tier"), Severity::Advice),
        ("gate tier=spot", "", "gate", admitted(""), Severity::Fault),
        ("gate tier=spot", "gate", "", Some(job("")), Severity::Fault),
        ("gate tier=spot", "", "gate tier", admitted(""), Severity::Ok),
        ("gate tier=spot", "tier=spot", "gate", None, Severity::Ok),
        ("gate tier=spot", "gate tier=spot", "gate", None, Severity::Advice),
        ("gpu", "", "", None, Severity::Ok),
    ] {
        let mut view = with_taints(on_node);
        let spot = view.cluster.flavor_mut("spot");
        (spot.node_taints, spot.tolerations) = (taints(listed), tolerations(added));
        view.workloads.extend(workload.map(Arc::new));
        let finding = found(&view, &Probes::default(), "KueueJobs");
        assert_eq!(finding.severity, expected, "{on_node}, {listed}, {added}: {finding:?}");
    }
}

/// A sound check, for which an admitted Workload has a request that has been answered.
fn provisioned() -> (View, Probes) {
    let mut view = with_taints("gate");
    view.now = at(3600);
    view.cluster.queue_mut().admission_checks = vec!["capacity".into()];
    let state = AdmissionCheckState {
        name: "capacity".into(),
        state: "Pending".into(),
        ..Default::default()
    };
    let workload = Workload { checks: vec![state], ..workload("w", "cpu=1").admitted_to("spot") };
    view.workloads.push(workload.into());
    let provisioning = Provisioning {
        checks: vec![ProvisioningCheck {
            name: "capacity".into(),
            created: at(0),
            config: Some("config".into()),
            active: Some(Condition::new("Active", true, "", "", at(0))),
        }],
        configs: [("config".into(), ProvisioningConfig::default())].into(),
        requests: Some(vec![ProvisioningRequest {
            workload_uid: "w".into(),
            is_answered: true,
            ..Default::default()
        }]),
    };
    (view, Probes { provisioning, pods: vec![pod("")], ..Probes::default() })
}

#[test]
fn each_break_between_a_provisioning_check_and_the_autoscaler_is_named() {
    fn config(all: &mut Provisioning) -> &mut ProvisioningConfig {
        all.configs.get_mut("config").unwrap()
    }
    let check = |change: fn(&mut Provisioning), severity, part: &str| {
        let (view, mut probes) = provisioned();
        change(&mut probes.provisioning);
        let finding = found(&view, &probes, "Provisioning");
        assert!(finding.severity == severity && finding.summary.contains(part), "{finding:?}");
    };
    use Severity::{Advice, Fault};
    check(|_| {}, Severity::Ok, "");
    check(|it| it.requests = None, Fault, "serves no ProvisioningRequests");
    check(|it| it.checks[0].config = None, Fault, "name no ProvisioningRequestConfig");
    check(|it| it.configs.clear(), Fault, "config does not exist");
    check(|it| it.checks[0].active = None, Fault, "has not looked at it");
    check(|it| it.checks[0].active.as_mut().unwrap().status = "False".into(), Fault, "inactive");
    check(|it| it.requests = Some(vec![]), Fault, "has no ProvisioningRequest for");
    check(|it| it.requests.as_mut().unwrap()[0].is_answered = false, Fault, "No autoscaler");
    check(|it| config(it).selector_keys = vec!["pool".into()], Fault, "Pod ns/pod may land");
    check(|it| config(it).managed_resources = vec!["gpu".into()], Advice, "ask for gpu");
    check(|it| config(it).managed_resources = vec!["cpu".into()], Severity::Ok, "");
}

#[test]
fn the_command_for_a_webhook_keeps_its_selector_and_spares_the_pods_of_kueues_parents() {
    let (view, own) = (with_taints(""), requirement("team", Operator::In, "a"));
    let webhook = PodWebhook { is_mutating: true, expressions: vec![own], ..PodWebhook::default() };
    let mut probes = Probes { pod_webhooks: vec![webhook], ..Probes::default() };
    let command =
        |probes: &Probes| found(&view, probes, "KueueWebhooks").fixes.remove(0).command.unwrap();
    let selector = command(&probes);
    assert!(selector.contains("team") && selector.contains("DoesNotExist"), "{selector}");
    probes.pods_of_kueues_parents.push("ns/web".into());
    let condition = command(&probes);
    assert!(condition.contains("team") && !condition.contains("DoesNotExist"), "{condition}");
    assert!(condition.contains("matchConditions"), "{condition}");
}
