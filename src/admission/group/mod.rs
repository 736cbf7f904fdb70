//! The life of a pod group: it forms, queues on one Workload, and runs. No I/O.
//!
//! A member sees its seat as if that were a Workload of its own, so that everything which holds for
//! a lone pod holds for it too.

mod forming;
mod queued;
mod replacement;
mod running;
mod shapes;
mod slots;
mod spec;

use std::sync::Arc;

use jiff::Timestamp;

use self::slots::Seated;
pub use self::spec::GroupSpec;
use super::{
    PodState, Rules, Step, Submission, Timeout,
    step::{self, ReconcileInput},
    submission::PendingPod,
    waiting,
};
use crate::{
    compat::Image,
    model::{Condition, GroupId, GroupMembers, Notice, Parking, Pod, PodId, PodSet, Workload},
    placement::ClusterSnapshot,
};

/// A pod that names the group, or that the group's Workload names.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub pod: Arc<Pod>,
    /// `None` while look-ups are under way.
    pub images: Option<Vec<Image>>,
    /// Whether it has a Workload of its own, or a seat in another group.
    pub engaged: bool,
    /// As in [`PodState`].
    pub saved: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Group {
    pub id: GroupId,
    /// A holder of a seat that is not among these is gone.
    pub members: Vec<Member>,
    pub workload: Option<Arc<Workload>>,
    /// These three are as in [`PodState`].
    pub preemptor: Option<Arc<Workload>>,
    pub overbooked: bool,
    pub timeout: Option<Timeout>,
}

/// A write to the group's Workload. Each fails if the Workload has changed.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupStep {
    Submit(Submission, GroupMembers),
    /// Record the seats, and the pods that own the Workload.
    SetMembers(GroupMembers, Vec<PodId>),
    Resteer(Vec<PodSet>),
    /// Give back the quota of this many pods of each set.
    Reclaim(Vec<i32>),
    /// Set PodsReady or Finished.
    SetCondition(Condition),
    Requeue,
    /// These four are as in [`Step`].
    Park(Parking),
    Resume(Vec<PodSet>),
    Backdate(Timestamp),
    Reinstate,
    DeleteWorkload(&'static str),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub members: Vec<(Arc<Pod>, Step)>,
    /// The pods whose quota `step` takes away. See [`Pod::revokes`].
    pub revocations: Vec<Arc<Pod>>,
    pub step: Option<GroupStep>,
}

impl Plan {
    /// As for a [`Step`].
    pub fn needs_confirmation(&self) -> bool {
        matches!(
            self.step,
            Some(GroupStep::Requeue | GroupStep::Park(_) | GroupStep::DeleteWorkload(_))
        ) || self.members.iter().any(|(_, step)| step.needs_confirmation())
    }
}

pub fn plan(group: &Group, snapshot: ClusterSnapshot<'_>, rules: &Rules, now: Timestamp) -> Plan {
    let setting = Setting { group, snapshot, rules, now };
    match Seated::new(setting) {
        None => forming::plan(setting),
        Some(seated) if seated.has_started() => running::plan(&seated),
        Some(seated) => queued::plan(&seated),
    }
}

/// All that a plan depends on.
#[derive(Clone, Copy)]
struct Setting<'a> {
    group: &'a Group,
    snapshot: ClusterSnapshot<'a>,
    rules: &'a Rules,
    now: Timestamp,
}

impl<'a> Setting<'a> {
    /// Those that could be given a seat, oldest first.
    fn candidates(&self) -> Vec<&'a Member> {
        let mut members: Vec<_> = self.group.members.iter().filter(|it| self.wants(it)).collect();
        members.sort_by_key(|it| (it.pod.created, &it.pod.id));
        members
    }

    fn wants(&self, member: &Member) -> bool {
        let pod = &member.pod;
        pod.is_live() && !member.engaged && pod.group_id().as_ref() == Some(&self.group.id)
    }

    /// `None` while its images are being looked up.
    fn pending_pod(&self, member: &'a Member, queue: &'a str) -> Option<PendingPod<'a>> {
        Some(self.pending_pod_with(&member.pod, queue, member.images.as_deref()?))
    }

    fn pending_pod_with<'b>(
        &self,
        pod: &'b Pod,
        queue: &'b str,
        images: &'b [Image],
    ) -> PendingPod<'b>
    where
        'a: 'b,
    {
        let workload = self.group.workload.as_deref().filter(|it| it.group_members().is_some());
        let queued = workload.and_then(|it| Some((it, it.pod_set_of(&pod.id)?)));
        PendingPod::new(pod, queue, self.snapshot, images, queued)
    }

    /// A member's step, given its seat if it has one.
    fn step(
        &self,
        member: &Member,
        workload: Option<&Arc<Workload>>,
        own: impl FnOnce(&ReconcileInput<'_>) -> Step,
    ) -> (Arc<Pod>, Step) {
        let (Self { snapshot, rules, now, .. }, preemptor) = (*self, self.group.preemptor.clone());
        let timeout = self.group.timeout.clone();
        let state = &PodState { preemptor, saved: member.saved, timeout, ..PodState::default() };
        let (pod, images) = (&member.pod, member.images.as_deref());
        let input = ReconcileInput { state, pod, workload, snapshot, rules, images, now };
        (pod.clone(), step::checked(&input, own))
    }

    /// The step of a member that waits, for the given reason if one is known yet.
    fn tell(
        &self,
        member: &Member,
        slot: Option<&Arc<Workload>>,
        why: Option<Notice>,
    ) -> (Arc<Pod>, Step) {
        let tell = |notice| waiting::tell(&member.pod, notice, self.now);
        self.step(member, slot, |_| why.map_or(Step::Wait(None), tell))
    }

    /// The steps of the members that are past their life, and that this Workload never released.
    fn leftovers(&self) -> Vec<(Arc<Pod>, Step)> {
        let is_accounted_for =
            |pod: &Pod| self.group.workload.iter().any(|it| pod.is_released_by(it));
        let members = self.group.members.iter().filter(|it| !it.pod.is_live() && !it.engaged);
        members
            .filter(|it| !is_accounted_for(&it.pod))
            .map(|it| self.tell(it, None, None))
            .collect()
    }
}
