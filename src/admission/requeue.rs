//! Giving back the quota of a Workload that was evicted before its pod was released.

use jiff::Timestamp;

use crate::model::{Condition, Workload, condition, eviction};

/// The conditions that put an evicted Workload back in the queue.
pub fn requeued_conditions(workload: &Workload, now: Timestamp) -> Vec<Condition> {
    let (reason, message) = workload
        .eviction()
        .map_or(("Overbooked", "The quota was promised twice"), |it| (&it.reason, &it.message));
    // Requeued=False holds the Workload until Kueue resets it, which Kueue does only for reasons
    // that it knows. For any other reason, False would hold it for ever.
    let kueue_resumes_it = match reason {
        eviction::DEACTIVATED
        | eviction::INACTIVE_WORKLOAD
        | eviction::CLUSTER_QUEUE_STOPPED
        | eviction::LOCAL_QUEUE_STOPPED
        | eviction::PODS_READY_TIMEOUT => true,
        // Kueue 0.8 and older neither resume these nor set a back-off for them.
        eviction::ADMISSION_CHECK => workload.requeue_at.is_some(),
        _ => false,
    };
    let unreserved = "The workload has no reservation";
    vec![
        Condition::new(condition::QUOTA_RESERVED, false, "Pending", message, now),
        Condition::new(condition::ADMITTED, false, "NoReservation", unreserved, now),
        Condition::new(condition::REQUEUED, !kueue_resumes_it, reason, message, now),
    ]
}

/// Kueue orders a Workload by its creation, or by its last eviction if that had one of these two
/// reasons. The first counts under any settings, but only in recent versions.
pub fn backdated_condition(workload: &Workload, since: Timestamp) -> Condition {
    let reason = if workload.keeps_templates_whole {
        eviction::ADMISSION_CHECK
    } else {
        eviction::PODS_READY_TIMEOUT
    };
    let message =
        "Set by Tollgate, to keep the place in line of a pod that was deleted before it ran";
    Condition::new(condition::EVICTED, true, reason, message, since)
}

pub fn reinstated_condition(now: Timestamp) -> Condition {
    let message = "The pods are ready, so Tollgate has not stopped them";
    Condition::new(condition::EVICTED, false, condition::PODS_READY, message, now)
}
