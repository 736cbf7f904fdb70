//! The life of a pod group: it forms, queues on one Workload, and runs.
//!
//! A member is assessed with its share of that Workload as if it were a Workload of its own, so
//! that everything which holds for a lone pod holds for it too.

mod adoption;
mod domains;
mod forming;
mod replacement;
mod running;
mod shapes;
mod slots;
mod spec;

use std::sync::Arc;

pub use self::spec::GroupSpec;
pub(super) use self::{
    domains::awaits_replacement_of,
    replacement::stuck_member_and_spare,
    slots::{AssignedMember, GroupWorkload},
};
use super::{Assessment, Assessor, Member, PendingPod, PodAssessment, queued::QueuedWorkload};
use crate::{
    compat::Image,
    model::{GroupId, Notice, Pod, Workload},
};

pub(super) fn assess(assessor: Assessor<'_>, id: &GroupId) -> Assessment {
    let group = PodGroup { assessor, id };
    let mut assessment = match GroupWorkload::new(group) {
        None => forming::assess(group),
        Some(it) if it.has_started() => running::assess(&it),
        Some(it) => {
            let mut queued =
                QueuedWorkload::new(assessor, it.workload, &it.members, Some(&it)).assess();
            queued.pods.extend(replacement::fill(&it, &mut it.record.slots.clone()));
            queued
        }
    };
    assessment.pods.extend(group.stopping_unreleased());
    assessment
}

#[derive(Clone, Copy)]
struct PodGroup<'a> {
    assessor: Assessor<'a>,
    id: &'a GroupId,
}

impl<'a> PodGroup<'a> {
    fn members(&self) -> &'a [Member] {
        &self.assessor.input.members
    }

    /// It may be the finished Workload of an earlier run.
    fn workload(&self) -> Option<&'a Arc<Workload>> {
        self.assessor.input.workloads.first()
    }

    /// The members that could be given a slot, oldest first.
    fn candidates(&self) -> Vec<&'a Member> {
        let mut members: Vec<_> =
            self.members().iter().filter(|it| self.is_candidate(it)).collect();
        members.sort_by_key(|it| (it.pod.created, &it.pod.id));
        members
    }

    fn is_candidate(&self, Member { pod, has_other_workload, .. }: &Member) -> bool {
        pod.is_live() && !has_other_workload && pod.group_id().as_ref() == Some(self.id)
    }

    /// `None` while its images are being looked up.
    fn pending_pod(&self, member: &'a Member, queue: &'a str) -> Option<PendingPod<'a>> {
        Some(self.pending_pod_with(&member.pod, queue, member.images.as_deref()?))
    }

    fn pending_pod_with(self, pod: &'a Pod, queue: &'a str, images: &'a [Image]) -> PendingPod<'a> {
        let workload = self.workload().filter(|it| it.group_members().is_some());
        let queued = workload.and_then(|it| Some((&**it, it.pod_set_of(&pod.id)?)));
        PendingPod::new(pod, queue, self.assessor.snapshot, images, queued)
    }

    /// Stopping members that the Workload never released may lack quota, or have a stale copy.
    fn stopping_unreleased(&self) -> impl Iterator<Item = PodAssessment> {
        let is_released = |pod: &Pod| self.workload().is_some_and(|it| pod.is_released_by(it));
        let members =
            self.members().iter().filter(|it| !it.pod.is_live() && !it.has_other_workload);
        members.filter(move |it| !is_released(&it.pod)).map(|it| self.waiting(it, None))
    }

    /// A member that has no slot waits, for the given reason if one is known yet.
    fn waiting(&self, member: &Member, why: Option<Notice>) -> PodAssessment {
        self.assessor.pod(member, None).waiting(why)
    }
}
