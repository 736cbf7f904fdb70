//! Kueue's `waitForPodsReady` deletes no pod for an outage.

use super::*;
use crate::model::StopPolicy;

/// Admitted at 0, and evicted at 50.
fn timed_out() -> Workload {
    Workload { created: at(50), ..admitted() }.with(EVICTED, true, "PodsReadyTimeout")
}

#[test]
fn a_pod_that_is_ready_keeps_its_quota_once_that_has_been_said() {
    let case = released().pod(|pod| pod.ready = true).workload(timed_out());
    assert!(matches!(case.action(), Some(SetCondition(it)) if it.kind == PODS_READY && it.holds()));
    let mut case = case.change_workload(|it| it.with(PODS_READY, true, ""));
    assert!(matches!(case.action(), Some(Reinstate)));

    case.cluster.queue_mut().stop_policy = StopPolicy::HoldAndDrain;
    assert_eq!(case.eviction().notice.reason, reason::EVICTED);
}

#[test]
fn a_ready_pod_gets_a_new_workload_only_if_kueue_gave_up_on_its_readiness() {
    for (kind, cause, expected) in [
        (EVICTED, "DeactivatedDueToRequeuingLimitExceeded", true),
        (DEACTIVATION_TARGET, "RequeuingLimitExceeded", true),
        (EVICTED, "Deactivated", false),
    ] {
        let inactive = Workload { active: false, ..admitted() }.with(kind, true, cause);
        let case = released().pod(|pod| pod.ready = true).workload(inactive);
        assert_eq!(case.deletes_workload(), expected, "{cause}");
        assert_eq!(matches!(case.pod_action(), Some(PodAction::Evict(_))), !expected, "{cause}");
    }
}

#[test]
fn time_without_a_node_is_given_back_and_no_more() {
    let unplaced = released().pod(|pod| pod.node = None).workload(timed_out());
    assert_eq!(PodCase { second: 9999, ..unplaced }.reason(), reason::NOT_PLACED);

    let placed =
        |second| released().pod(|pod| pod.scheduled_at = Some(at(second))).workload(timed_out());
    assert_eq!(placed(40).step(), PodStep::Wait(Some(at(90))));
    assert_eq!(PodCase { second: 90, ..placed(40) }.eviction().notice.reason, reason::EVICTED);
    assert_eq!(placed(0).eviction().notice.reason, reason::EVICTED);
}
