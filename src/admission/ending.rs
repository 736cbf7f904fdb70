//! A pod that has stopped, is stopping or is gone.

use jiff::SignedDuration;

use super::{FreeQuota, PodState, Step, bypass, step::ReconcileInput};
use crate::model::{Condition, Phase, condition};

/// How long past its grace period a terminating pod keeps its quota.
pub const TERMINATION_MARGIN: SignedDuration = SignedDuration::from_secs(10);

/// A finished Workload holds nothing, so it is left to the garbage collector if it has an owner.
pub fn after_pod(state: &PodState) -> Step {
    let mut ours = state.workloads.iter().filter(|it| it.marked && !it.deleting);
    match ours.find(|it| !it.owned || !it.is(condition::FINISHED)) {
        Some(left_over) => Step::DeleteWorkload(left_over.clone(), "its pod is gone"),
        None if state.saved => Step::Resubmit,
        None => Step::Wait(None),
    }
}

pub fn winding_down(input: &ReconcileInput<'_>) -> Step {
    let ReconcileInput { pod, now, .. } = *input;
    let Some(workload) = input.workload else { return bypass::stopping_without_quota(pod) };
    if workload.is(condition::FINISHED) {
        return Step::Wait(None);
    }
    let finished =
        |reason, message| Condition::new(condition::FINISHED, true, reason, message, now);
    // A pod that its owner deleted is never let off early: the owner chooses the grace period.
    let is_let_off =
        input.rules.free_quota == FreeQuota::OnDelete && pod.marked_for_eviction.is_some();
    // The pod's own record counts too, as our view of the Workload may be from before admission.
    let runs_on_quota =
        pod.node.is_some() && (workload.holds_quota() || pod.is_released_by(workload));
    let condition = match (pod.phase, pod.deletion_due) {
        (Phase::Succeeded, _) => finished("Succeeded", "The pod succeeded"),
        (Phase::Failed, _) => finished("Failed", "The pod failed"),
        (_, Some(due)) if runs_on_quota && !is_let_off => {
            if input.rules.free_quota == FreeQuota::OnStop {
                return Step::Wait(None);
            }
            let deadline = due.checked_add(TERMINATION_MARGIN).unwrap_or(due);
            if now < deadline {
                return Step::Wait(Some(deadline));
            }
            let message = "The pod has outlasted its grace period, so its quota is freed";
            return Step::Abandon(workload.clone(), finished("Failed", message));
        }
        _ => finished("Failed", "The pod was deleted"),
    };
    Step::SetCondition(workload.clone(), condition)
}
