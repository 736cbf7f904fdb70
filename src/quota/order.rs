//! Which Workloads are pending, and in what order.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::Rules;
use crate::model::{Cluster, KueueConfiguration, Workload, condition, eviction};

/// Kueue's reason for QuotaReserved=False on a Workload whose victims have yet to stop.
pub const WAITING_FOR_PREEMPTED: &str = "WaitingForPreemptedWorkloads";

pub fn is_waiting_for_preempted(workload: &Workload) -> bool {
    let reservation = workload.condition(condition::QUOTA_RESERVED);
    reservation.is_some_and(|it| it.reason == WAITING_FOR_PREEMPTED)
}

pub fn is_waiting(workload: &Workload) -> bool {
    workload.wants_quota() && !is_parked(workload)
}

/// Kueue does not queue a Workload while its Requeued condition is False. It resets the condition
/// only if the reason is one of its own. For any other reason, whoever wrote it must reset it.
fn is_parked(workload: &Workload) -> bool {
    const RESUMED_BY_KUEUE: [&str; 6] = [
        eviction::ADMISSION_CHECK,
        eviction::CLUSTER_QUEUE_STOPPED,
        eviction::DEACTIVATED,
        eviction::INACTIVE_WORKLOAD,
        eviction::LOCAL_QUEUE_STOPPED,
        eviction::PODS_READY_TIMEOUT,
    ];
    workload
        .condition(condition::REQUEUED)
        .is_some_and(|it| it.status == "False" && !RESUMED_BY_KUEUE.contains(&it.reason.as_str()))
}

/// Kueue's `GetQueueOrderTimestamp`. A Workload that had quota and could not use it goes behind
/// those that were waiting then, or it would take the same quota again at once.
pub fn queue_order_timestamp(kueue: Option<&KueueConfiguration>, workload: &Workload) -> Timestamp {
    let readiness = kueue.and_then(|it| it.wait_for_pods_ready.as_ref());
    let evicted = workload.eviction().filter(|it| match it.reason.as_str() {
        eviction::PODS_READY_TIMEOUT => !readiness.is_some_and(|it| it.requeues_by_creation),
        other => other == eviction::ADMISSION_CHECK,
    });
    evicted.map_or(workload.created, |it| it.last_transition_time)
}

/// Lower is served first.
pub fn queue_order(kueue: Option<&KueueConfiguration>, workload: &Workload) -> impl Ord + use<> {
    (Reverse(workload.priority.value), queue_order_timestamp(kueue, workload))
}

/// Orders the Workloads of one priority and second. Recent Kueues go by UID, and the embedded
/// admitter by arrival. Drafts, which have the highest version, keep the order of their file.
pub fn tie_break<'a>(rules: Rules, cluster: &Cluster, workload: &'a Workload) -> (u64, &'a str) {
    let is_by_uid = rules == Rules::Kueue && !cluster.kueue.is_old && workload.version < u64::MAX;
    if is_by_uid { (0, &workload.uid) } else { (workload.version, "") }
}
