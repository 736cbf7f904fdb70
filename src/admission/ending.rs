//! A pod that has stopped, is stopping or is gone.

use jiff::{SignedDuration, Timestamp};

use super::{Assessment, FreeQuota, PodState, ReconcileInput, WorkloadAction};
use crate::model::{Condition, Phase, Workload, condition};

/// How long past its grace period a terminating pod keeps its quota.
pub const TERMINATION_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// What becomes of the quota of a pod that has finished or is being deleted.
pub enum Termination {
    /// Nothing changes, at least until the time if there is one.
    HoldsQuota(Option<Timestamp>),
    /// The quota is freed. The condition is the Finished of a lone pod's Workload.
    Stopped(Condition),
    /// The quota is freed, although the pod has not been seen to stop.
    Overdue(Condition),
}

/// A finished Workload holds nothing, so it is left to the garbage collector if it has an owner.
pub fn after_pod(input: &ReconcileInput) -> Assessment {
    let mut ours = input.workloads.iter().filter(|it| it.marked && !it.deleting);
    let left_over = ours.find(|it| !it.owned || !it.is(condition::FINISHED));
    let change = left_over.map(|it| WorkloadAction::Delete("its pod is gone").on(Some(it), []));
    Assessment { resubmit: change.is_none() && input.has_left_a_copy, change, pods: vec![] }
}

pub fn termination(state: &PodState<'_>, workload: &Workload) -> Termination {
    let PodState { pod, snapshot, settings, now, .. } = *state;
    if workload.is(condition::FINISHED) {
        return Termination::HoldsQuota(None);
    }
    let finished =
        |reason, message| Condition::new(condition::FINISHED, true, reason, message, now);
    // If the owner deleted the pod, it stays charged: the owner chooses the grace period.
    let is_freed_early = pod.marked_for_eviction.is_some()
        && match settings.free_quota {
            FreeQuota::OnDelete => true,
            FreeQuota::AfterGrace => {
                snapshot.cluster.kueue.is_enabled("FastQuotaReleaseInPodIntegration", false)
            }
            FreeQuota::OnStop => false,
        };
    // The pod's own record counts too, as our view of the Workload may be from before admission.
    let runs_on_quota =
        pod.node.is_some() && (workload.holds_quota() || pod.is_released_by(workload));
    let condition = match (pod.phase, pod.deletion_due) {
        (Phase::Succeeded, _) => finished("Succeeded", "The pod succeeded"),
        (Phase::Failed, _) => finished("Failed", "The pod failed"),
        (_, Some(due)) if runs_on_quota && !is_freed_early => {
            if settings.free_quota == FreeQuota::OnStop {
                return Termination::HoldsQuota(None);
            }
            let deadline = due.checked_add(TERMINATION_MARGIN).unwrap_or(due);
            if now < deadline {
                return Termination::HoldsQuota(Some(deadline));
            }
            let message = "The pod has outlasted its grace period, so its quota is freed";
            return Termination::Overdue(finished("Failed", message));
        }
        _ => finished("Failed", "The pod was deleted"),
    };
    Termination::Stopped(condition)
}
