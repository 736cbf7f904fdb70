//! Kueue's `waitForPodsReady`, and when its timeout is not the pods' fault.

use jiff::Timestamp;

use super::WorkloadAction;
use crate::{
    model::{Condition, Pod, Workload, condition, eviction},
    placement::ClusterSnapshot,
    quota,
};

/// Why pods that Kueue has evicted as not ready are not deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EvictionWaiver {
    /// They are ready, but PodsReady was not set in time. The Workload still holds their quota.
    Reinstate,
    /// They are ready, but Kueue has deactivated the Workload, so they need a new one.
    Replace,
    /// Their deadline is extended by the time that they spent without a node. While they have none,
    /// the placement timeout decides whether to delete them.
    Wait(Option<Timestamp>),
}

/// `pods` are all that the Workload is still charged for.
pub fn waiver(
    workload: &Workload,
    pods: &[&Pod],
    snapshot: ClusterSnapshot<'_>,
    now: Timestamp,
) -> Option<EvictionWaiver> {
    if workload.deleting || !pods.iter().all(|it| it.is_live() && it.is_released_by(workload)) {
        return None;
    }
    let are_ready = pods.iter().all(|it| it.ready);
    if !workload.active {
        // Kueue names the cause in the first, and then moves it to the second.
        let kinds = [condition::DEACTIVATION_TARGET, condition::EVICTED];
        let mut causes = kinds.into_iter().filter_map(|kind| workload.condition(kind));
        let has_given_up = causes.any(|it| it.reason.ends_with(eviction::REQUEUING_LIMIT));
        return (has_given_up && are_ready).then_some(EvictionWaiver::Replace);
    }
    let evicted = timed_out(workload)?.last_transition_time;
    // Kueue does not evict a Workload twice, so a drain of its queue must be checked here.
    if !workload.holds_quota() || quota::drain(snapshot.cluster, workload).is_some() {
        return None;
    }
    if are_ready {
        return Some(EvictionWaiver::Reinstate);
    }
    // A group that is half placed holds nodes that it cannot use, which is what the timeout is for.
    // So its time runs from when any member was last given a node.
    let bound = pods.iter().filter(|it| it.node.is_some());
    let Some(placed) = bound.map(|it| it.scheduled_at).max() else {
        return Some(EvictionWaiver::Wait(None));
    };
    let has_been_ready = workload.condition(condition::PODS_READY).is_some();
    let admitted = workload.condition(condition::ADMITTED)?.last_transition_time;
    let end = evicted.checked_add(placed?.duration_since(admitted)).ok()?;
    (now < end && !has_been_ready).then_some(EvictionWaiver::Wait(Some(end)))
}

/// The eviction, if `waitForPodsReady` is its cause.
pub fn timed_out(workload: &Workload) -> Option<&Condition> {
    workload.eviction().filter(|it| it.reason == eviction::PODS_READY_TIMEOUT)
}

/// What the Workload needs, given whether its pods are `ready`. `who` names them in a message.
pub fn action(
    workload: &Workload,
    waiver: Option<EvictionWaiver>,
    ready: bool,
    who: &str,
    now: Timestamp,
) -> Option<WorkloadAction> {
    if waiver == Some(EvictionWaiver::Replace) {
        let why = "it was deactivated as not ready, and its pods are ready";
        return Some(WorkloadAction::Delete(why));
    }
    // An absent condition already means "not started", so False only ever follows True.
    if ready == workload.is(condition::PODS_READY) {
        return (waiver == Some(EvictionWaiver::Reinstate)).then_some(WorkloadAction::Reinstate);
    }
    let (reason, state) = match (ready, workload.condition(condition::PODS_READY)) {
        (false, _) => ("WaitForRecovery", "no longer ready"),
        (true, Some(_)) => ("Recovered", "ready again"),
        (true, None) => ("Started", "ready"),
    };
    let message = format!("{who} is {state}");
    let pods_ready = Condition::new(condition::PODS_READY, ready, reason, &message, now);
    Some(WorkloadAction::SetCondition(pods_ready))
}
