//! The one thing to do next for a pod.
//!
//! The precedence is fixed: gone, stopped, evicted, bypassing, released, waiting.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    Eviction, Release, Rules, Submission, Timeout, bypass, ending, eviction,
    readiness::{self, Reprieve},
    reason, released,
    submission::PendingPod,
    waiting,
};
use crate::{
    compat::Image,
    model::{
        Condition, Flavor, Notice, Parking, Pod, PodSet, Taint, Toleration, Workload, condition,
    },
    placement::ClusterSnapshot,
};

/// A pod, if it still exists, and the Workloads that name it.
#[derive(Clone, Debug, Default)]
pub struct PodState {
    pub pod: Option<Arc<Pod>>,
    pub workloads: Vec<Arc<Workload>>,
    /// The Workload that displaced one of these.
    pub preemptor: Option<Arc<Workload>>,
    /// Whether two embedded admitters have promised the quota of one of these twice.
    pub overbooked: bool,
    /// Whether a copy of the pod is stored, to be created when the pod is gone.
    pub saved: bool,
    /// Whether the Workload of a pod group names the pod.
    pub seated: bool,
    /// What the placement timeout calls for, if anything.
    pub timeout: Option<Timeout>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Nothing to do until something changes or, if given, the time comes.
    Wait(Option<Timestamp>),
    /// Tell the pod's owner why it waits, or that it no longer does.
    Notify(Notice),
    /// Tell the pod's owner something in an Event alone.
    Announce(Notice),
    /// Report a way round the queue or, with `None`, that it has ended.
    Flag(Option<Notice>),
    Submit(Submission),
    /// Put our marker on a Workload that the Go controller made.
    Adopt(Arc<Workload>),
    /// Change the flavors that a pending Workload may get.
    Resteer(Arc<Workload>, Vec<PodSet>),
    /// Delete a Workload, for the given reason.
    DeleteWorkload(Arc<Workload>, &'static str),
    /// Give back the quota of a Workload whose pod has not been released.
    Requeue(Arc<Workload>),
    /// Make such a Workload inactive, as the pod could not use its quota.
    Park(Arc<Workload>, Parking),
    /// Make it active again, with these pod sets if there are any.
    Resume(Arc<Workload>, Vec<PodSet>),
    /// Give a pending Workload the place in line of one that was created at this time.
    Backdate(Arc<Workload>, Timestamp),
    /// Undo Kueue's eviction of a Workload whose pod is ready after all.
    Reinstate(Arc<Workload>),
    Release(Arc<Workload>, Release),
    /// Remove our gate from a pod that is not ours to queue.
    Ungate,
    /// Record whether a success counts towards the next run of the pod's group.
    CarryOver(bool),
    /// Append tolerations for more node classes to a released pod that has no node yet.
    Widen(Vec<Toleration>),
    /// Set PodsReady or Finished.
    SetCondition(Arc<Workload>, Condition),
    /// Set Finished although the pod has not been seen to stop.
    Abandon(Arc<Workload>, Condition),
    /// Delete the pod.
    Evict(Eviction),
    /// Create the saved copy of a pod that is gone.
    Resubmit,
    /// Delete the saved copy.
    Discard,
}

impl Step {
    /// Whether the step deletes something, frees quota that a pod may be using, or accuses the pod.
    /// Those are taken only if fresh reads lead to them too.
    pub fn needs_confirmation(&self) -> bool {
        matches!(
            self,
            Self::DeleteWorkload(..)
                | Self::Requeue(_)
                | Self::Park(..)
                | Self::Evict(_)
                | Self::Flag(Some(_))
                | Self::Resubmit
                | Self::Discard
        )
    }

    /// The same step, but a rest ends at `time` at the latest.
    pub(super) fn until(self, time: Timestamp) -> Self {
        match self {
            Self::Wait(other) => Self::Wait(Some(other.map_or(time, |it| it.min(time)))),
            step => step,
        }
    }
}

/// A pod that exists, with all that its next step depends on.
pub(super) struct ReconcileInput<'a> {
    pub state: &'a PodState,
    pub pod: &'a Pod,
    pub workload: Option<&'a Arc<Workload>>,
    pub snapshot: ClusterSnapshot<'a>,
    pub rules: &'a Rules,
    pub images: Option<&'a [Image]>,
    pub now: Timestamp,
}

impl<'a> ReconcileInput<'a> {
    /// The flavors of a released pod. Its Workload names none if it requests nothing, and its
    /// owner can remove our record, so both count.
    pub fn flavors(&self) -> Vec<&'a Flavor> {
        let admission = self.workload.and_then(|it| it.admission.as_ref());
        let assigned = admission.into_iter().flat_map(|it| it.usage.keys());
        let names: BTreeSet<_> = assigned.chain(&self.pod.released_towards).collect();
        names.into_iter().flat_map(|it| self.snapshot.cluster.flavor(it)).collect()
    }
}

/// `images` is `None` while look-ups are under way. Only a pod that seeks a node needs any.
pub fn next_step(
    state: &PodState,
    snapshot: ClusterSnapshot<'_>,
    rules: &Rules,
    images: Option<&[Image]>,
    now: Timestamp,
) -> Step {
    let Some(pod) = state.pod.as_deref() else { return ending::after_pod(state) };

    let mut workloads: Vec<_> =
        state.workloads.iter().filter(|it| it.marked || pod.queue.is_some()).collect();
    workloads.sort_by_key(|it| {
        (Reverse((pod.is_released_by(it), it.holds_quota())), it.created, &it.name)
    });
    if let Some(&unmarked) = workloads.iter().find(|it| !it.marked) {
        return Step::Adopt(unmarked.clone());
    }
    if let Some(&surplus) = workloads.iter().skip(1).find(|it| !it.deleting) {
        return Step::DeleteWorkload(surplus.clone(), "the pod has another Workload");
    }
    let workload = workloads.first().copied();
    if (state.seated || pod.group_id().is_some()) && !runs_alone(state, pod, workload, snapshot) {
        return match workload.filter(|it| !it.deleting) {
            Some(own) => Step::DeleteWorkload(own.clone(), "the pod has joined a group"),
            None => Step::Wait(None),
        };
    }
    checked(&ReconcileInput { state, pod, workload, snapshot, rules, images, now }, live)
}

/// A pod that was released on a Workload of its own stays on it, whatever group it names.
fn runs_alone(
    state: &PodState,
    pod: &Pod,
    own: Option<&Arc<Workload>>,
    snapshot: ClusterSnapshot<'_>,
) -> bool {
    own.is_some_and(|it| pod.is_released_by(it) || (!state.seated && may_run_on(pod, it, snapshot)))
}

/// What `own` says for a live pod, unless something that concerns every pod comes first.
pub(super) fn checked(
    input: &ReconcileInput<'_>,
    own: impl FnOnce(&ReconcileInput<'_>) -> Step,
) -> Step {
    let step = if input.pod.is_live() {
        bypass::police(input, own(input))
    } else {
        ending::winding_down(input)
    };
    if input.state.saved && eviction::is_called_off(input, &step) { Step::Discard } else { step }
}

pub(super) fn live(input: &ReconcileInput<'_>) -> Step {
    let ReconcileInput { pod, workload, .. } = *input;
    if let Some(workload) = workload {
        let is_finished = workload.is(condition::FINISHED);
        if workload.deleting && (is_finished || workload.eviction().is_none()) {
            return Step::Wait(None);
        }
        if is_finished {
            return Step::DeleteWorkload(workload.clone(), "it is finished and its pod is not");
        }
        if may_run_on(pod, workload, input.snapshot) && !workload.permits_running() {
            return match readiness::reprieve(workload, &[pod], input.snapshot, input.now) {
                None => Step::Evict(eviction::ordered(input, workload)),
                Some(Reprieve::Wait(None)) => released::step(input, workload),
                Some(Reprieve::Wait(Some(end))) => released::step(input, workload).until(end),
                Some(Reprieve::Reinstate) if workload.is(condition::PODS_READY) => {
                    Step::Reinstate(workload.clone())
                }
                Some(Reprieve::Reinstate) => released::step(input, workload),
                Some(Reprieve::Recharge) => {
                    Step::DeleteWorkload(workload.clone(), readiness::RECHARGE)
                }
            };
        }
        if pod.is_released_by(workload) {
            return released::step(input, workload);
        }
        if workload.holds_quota() && (workload.eviction().is_some() || input.state.overbooked) {
            return Step::Requeue(workload.clone());
        }
    }
    match (&pod.queue, input.images, workload) {
        (None, _, Some(workload)) => waiting::farewell(pod).unwrap_or_else(|| {
            Step::DeleteWorkload(workload.clone(), "the pod has left the queue")
        }),
        // A policy can add our gate before Kueue's webhook has claimed the pod.
        (None, _, None) if pod.left_alone && pod.is_gated() => Step::Ungate,
        (None, _, None) if pod.remark.is_some() => Step::Notify(Notice::new(
            reason::RUNNING_WITHOUT_QUOTA,
            "The pod has lost both its queue label and its Workload",
        )),
        (None, _, None) | (_, None, _) => Step::Wait(None),
        (Some(queue), Some(images), _) => {
            let queued = workload.and_then(|it| Some((&**it, it.pod_sets.first()?)));
            waiting::step(input, &PendingPod::new(pod, queue, input.snapshot, images, queued))
        }
    }
}

/// Whether the pod may be running on the Workload's quota.
pub(super) fn may_run_on(pod: &Pod, workload: &Workload, snapshot: ClusterSnapshot<'_>) -> bool {
    pod.is_released_by(workload) || runs_without_record(pod, workload, snapshot)
}

/// The Go controller left no record of a release but the toleration, and a pod's owner can remove
/// our record. Requeueing such a pod would hand out the quota that it runs on.
fn runs_without_record(pod: &Pod, workload: &Workload, snapshot: ClusterSnapshot<'_>) -> bool {
    let key = &snapshot.policy.admission_taint_key;
    let opens = |it: &Toleration| {
        it.key == *key
            && (pod.node.is_some()
                || (it.takes_any_value() && it.tolerates(&Taint::no_schedule(key, ""))))
    };
    !pod.is_gated()
        && workload.holds_quota()
        && workload.is(condition::ADMITTED)
        && pod.template.tolerations.iter().any(opens)
}
