//! What is true of a pod or a pod group, and what should happen to it next.

use std::sync::Arc;

use jiff::Timestamp;

use super::{BypassFinding, Eviction, Release, Submission};
use crate::model::{
    Condition, GroupMembers, Notice, Parking, Pod, PodId, PodSet, Priority, Toleration, Workload,
};

/// Does not depend on what the pods' conditions already say. [`super::plan`] compares with those.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assessment {
    /// A pod that needs no condition and no action may be left out.
    pub pods: Vec<PodAssessment>,
    pub change: Option<WorkloadChange>,
    /// Whether the pod is gone, and is to be created again from its saved copy.
    pub resubmit: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodAssessment {
    pub pod: Arc<Pod>,
    /// Why the pod waits, or that it is admitted.
    pub notice: Option<Notice>,
    /// Set if `notice` is a placeholder, because Kueue has given no reason since this time.
    pub unexplained_since: Option<Timestamp>,
    pub action: Option<PodAction>,
    pub bypass: Option<BypassFinding>,
    /// Whether a copy of the pod was saved for a deletion that is not going to happen.
    pub has_stale_copy: bool,
    /// When the assessment changes by the passing of time alone.
    pub valid_until: Option<Timestamp>,
}

impl PodAssessment {
    pub(super) fn until(self, valid_until: Option<Timestamp>) -> Self {
        Self { valid_until: self.valid_until.into_iter().chain(valid_until).min(), ..self }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum PodAction {
    /// The Workload is the pod's own, or its share of its group's.
    Release(Arc<Workload>, Release),
    /// Append tolerations for more node classes to a released pod that has no node yet.
    AddTolerations(Vec<Toleration>),
    /// Remove our gate from a pod that is not ours to queue.
    Ungate,
    /// Set PodScheduled back to SchedulingGated, so that no autoscaler adds a node for the pod.
    ShowAsGated,
    /// Record whether a success counts towards the next run of the pod's group.
    CarryOver(bool),
    /// Emit an Event, and set no condition.
    Announce(Notice),
    /// Delete the pod.
    Evict(Eviction),
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkloadChange {
    /// `None` if the action creates it.
    pub workload: Option<Arc<Workload>>,
    pub action: WorkloadAction,
    /// The pods whose admission must be revoked first. See [`Pod::revokes`].
    pub revocations: Vec<Arc<Pod>>,
}

impl WorkloadChange {
    pub fn is_for_group(&self) -> bool {
        matches!(self.action, WorkloadAction::Create(_, Some(_)) | WorkloadAction::SetMembers(..))
            || self.workload.iter().any(|it| it.group.is_some())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum WorkloadAction {
    Create(Submission, Option<GroupMembers>),
    /// Put our marker on a prebuilt Workload, or on one that the Go controller made.
    Adopt,
    /// Record a group's members, and the pods that own the Workload.
    SetMembers(GroupMembers, Vec<PodId>),
    /// Change the flavors that a pending Workload may get.
    Resteer(Vec<PodSet>),
    /// Make a pending Workload ask for what its pods now do. It keeps its place in line.
    Update(Submission),
    /// Change the priority of a Workload that holds quota.
    SetPriority(Priority),
    /// Give back the quota of this many pods of each pod set.
    Reclaim(Vec<i32>),
    /// The same, and record in that write which of these members are done.
    RecordSuccesses(Vec<i32>, GroupMembers),
    /// Set PodsReady, WaitingForReplacementPods or Finished.
    SetCondition(Condition),
    /// Set Finished on a prebuilt Workload whose pods it cannot release.
    Abandon(Condition),
    /// Give back the quota of an evicted Workload whose pods have not been released.
    Requeue,
    /// Make the Workload inactive, as its pods could not use its quota.
    Park(Parking),
    /// Make it active again, with these pod sets if there are any.
    Resume(Vec<PodSet>),
    /// Give a pending Workload the place in line of one that was created at this time.
    Backdate(Timestamp),
    /// Undo Kueue's eviction of a Workload whose pods are ready after all.
    Reinstate,
    /// The text is the reason, for the log.
    Delete(&'static str),
}

impl WorkloadAction {
    /// Whether the Workload loses its quota or its place in line.
    pub fn gives_up_quota(&self) -> bool {
        matches!(self, Self::Requeue | Self::Park(_) | Self::Abandon(_) | Self::Delete(_))
    }

    /// `pods` are those that the Workload could still release.
    pub fn on<'a>(
        self,
        workload: Option<&Arc<Workload>>,
        pods: impl IntoIterator<Item = &'a Arc<Pod>>,
    ) -> WorkloadChange {
        let revocations = pods.into_iter().filter(|_| self.gives_up_quota()).cloned().collect();
        WorkloadChange { workload: workload.cloned(), action: self, revocations }
    }
}
