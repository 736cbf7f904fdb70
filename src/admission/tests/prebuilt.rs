//! Prebuilt Workloads, and both ends of MultiKueue.

use super::*;
use crate::model::{ADMISSION_GATE, AdmissionCheckState, Origin, Phase};

pub fn with_multikueue(mut cluster: Cluster) -> Cluster {
    cluster.admission_checks.insert("mk".into(), "kueue.x-k8s.io/multikueue".into());
    cluster.queue_mut().admission_checks.extend(["mk".into()]);
    cluster
}

pub fn dispatched(workload: Workload) -> Workload {
    let check =
        AdmissionCheckState { name: "mk".into(), state: "Ready".into(), ..Default::default() };
    Workload { checks: vec![check], ..workload }
}

fn on_manager() -> PodCase {
    PodCase::of(with_multikueue(two_tiers()))
}

fn awaiting() -> PodCase {
    PodCase::new().pod(|pod| pod.options_mut().prebuilt_workload = Some("w".into()))
}

fn adopted(workload: Workload) -> Workload {
    Workload { origin: Origin::Prebuilt, ..workload }
}

#[track_caller]
fn abandoned_as(case: &PodCase) -> String {
    let plan = case.plan();
    assert!(plan.needs_confirmation());
    let Some(Abandon(finished)) = case.action() else { panic!("{plan:?}") };
    finished.reason
}

#[test]
fn the_nodes_of_a_manager_cluster_neither_hold_nor_steer_a_pod() {
    assert_eq!(on_manager().image("s390x").submitted(), template("cpu=1"));
}

#[test]
fn a_dispatched_pod_is_never_released_and_its_readiness_is_passed_on() {
    let case = on_manager().workload(dispatched(admitted()));
    assert!(case.is_idle());
    let case =
        case.pod(|pod| pod.waiting = Some(Notice::new(reason::ADMISSION_CHECKS_PENDING, "")));
    assert_eq!(case.reason(), reason::DISPATCHED);
    let case = case.pod(|pod| (pod.waiting, pod.ready) = (None, true));
    assert!(matches!(case.action(), Some(SetCondition(it)) if it.kind == PODS_READY));
    assert_eq!(
        case.change_workload(|it| it.with(EVICTED, true, "Preempted")).action(),
        Some(Requeue)
    );

    // The worker's name is enough, should the AdmissionCheck be unknown.
    let named = Workload { worker_cluster: Some("east".into()), ..admitted() };
    assert!(PodCase::new().workload(named).is_idle());
}

#[test]
fn a_managers_autoscaler_is_not_shown_that_a_workers_pod_has_no_node() {
    let case = on_manager().workload(dispatched(admitted())).pod(|pod| {
        pod.scheduling_gates.push(ADMISSION_GATE.into());
        pod.unschedulable = Some("0/3 nodes are available".into());
    });
    assert_eq!(case.pod_action(), Some(PodAction::ShowAsGated));
}

#[test]
fn a_pod_whose_run_elsewhere_has_ended_is_not_sent_again() {
    let case = on_manager().workload(dispatched(admitted()).with(FINISHED, true, "Failed"));
    assert_eq!(case.reason(), reason::WORKLOAD_FINISHED);
}

#[test]
fn only_a_workload_without_an_owner_is_adopted() {
    assert_eq!(awaiting().reason(), reason::WORKLOAD_NOT_FOUND);
    for (origin, expected) in [(Origin::Unclaimed, Some(Adopt)), (Origin::Submitted, None)] {
        let mut case = awaiting();
        case.extras.prebuilt = Some(Workload { origin, pod: None, ..admitted() }.into());
        assert_eq!(case.action(), expected);
    }
}

#[test]
fn a_prebuilt_workload_is_never_steered_or_deleted() {
    assert_eq!(awaiting().image("arm64").workload(adopted(pending())).reason(), reason::PENDING);
    let case = || awaiting().workload(adopted(admitted()));
    assert!(case().releases());
    assert_eq!(abandoned_as(&case().requesting("cpu=2")), "OutOfSync");
    assert_eq!(abandoned_as(&case().image("arm64")), "FailedToStart");
    assert_eq!(
        case().change_workload(|it| it.with(FINISHED, true, "")).reason(),
        reason::WORKLOAD_FINISHED
    );
}

#[test]
fn a_prebuilt_workload_keeps_unusable_quota_only_for_a_while() {
    let mut case = awaiting().workload(adopted(admitted()));
    case.cluster.flavors.remove("spot");
    assert_eq!(case.reason(), reason::QUEUE_NOT_READY);
    case.second = 120;
    assert_eq!(abandoned_as(&case), "FailedToStart");
}

#[test]
fn an_eviction_on_a_worker_does_not_finish_the_job() {
    let copy = |workload| Workload { is_remote_copy: true, ..adopted(workload) };
    let stopped = || released().pod(|pod| pod.phase = Phase::Failed);
    assert!(stopped().workload(copy(preempted())).deletes_workload());
    assert!(matches!(stopped().workload(copy(admitted())).action(), Some(SetCondition(_))));
}
