//! Asks the controller's own core what it would do with the pod.

use std::sync::Arc;

use jiff::SignedDuration;

use super::Walk;
use crate::{
    admission::{
        PodState, Release, Rules, Step, Submission,
        group::{self, Group, GroupStep, Member},
        next_step, reason,
    },
    compat::Image,
    diagnosis::Source,
    model::{Bypass, GroupMembers, Notice, Pod, Workload},
};

/// Long enough for every wait that the controller keeps quiet about to have ended.
const PATIENCE: SignedDuration = SignedDuration::from_mins(1);

/// What the core's decisions rest on.
const EVIDENCE: [Source; 8] = [
    Source::Nodes,
    Source::NodeFeatures,
    Source::Specs,
    Source::ResourceFlavors,
    Source::ClusterQueues,
    Source::LocalQueues,
    Source::PriorityClasses,
    Source::Workloads,
];

pub enum Next {
    Waits(Notice),
    Submit(Submission, Option<GroupMembers>),
    Release(Box<Release>),
    Other,
}

impl Walk<'_> {
    pub(super) fn has_evidence(&self) -> bool {
        self.view.sees(&EVIDENCE)
    }

    /// The controller's last word counts where it knows more: it may see more, reach a registry
    /// that we cannot, or remember nodes that have just left.
    pub(super) fn next(&self, workload: Option<&Arc<Workload>>) -> Next {
        let said = self.pod.waiting.clone();
        let is_uninspected = |it: &Image| it.inspected.as_ref().is_some_and(Result::is_err);
        let knows_more = |it: &Notice| {
            [reason::WRITE_REFUSED, reason::NO_ROOM].contains(&it.reason.as_str())
                || workload.is_some_and(|it| it.is_parked())
                || self.pod.back_off_end().is_some_and(|end| self.view.now < end)
                || (it.is_about_images() && self.inquiry.images.iter().any(is_uninspected))
        };
        if !self.has_evidence() || said.as_ref().is_some_and(knows_more) {
            return said.map_or(Next::Other, Next::Waits);
        }
        let bypass =
            self.bypass(workload).map(|it| Bypass { reason: it.reason, since: self.view.now });
        match self.consult(workload, bypass) {
            (_, Some(GroupStep::Submit(submission, group_members))) => {
                Next::Submit(submission, Some(group_members))
            }
            (Step::Submit(submission), _) => Next::Submit(submission, None),
            (Step::Notify(notice), _) => Next::Waits(notice),
            (Step::Release(_, release), _) => Next::Release(release.into()),
            _ => Next::Other,
        }
    }

    /// The pod's way round the queue, if it has one.
    pub(super) fn bypass(&self, workload: Option<&Arc<Workload>>) -> Option<Notice> {
        if !self.view.sees(&[Source::Workloads]) {
            return None;
        }
        let (Step::Flag(found), _) = self.consult(workload, None) else { return None };
        found
    }

    /// The core says nothing twice, so it is shown a pod that has been told nothing.
    fn consult(
        &self,
        workload: Option<&Arc<Workload>>,
        bypass: Option<Bypass>,
    ) -> (Step, Option<GroupStep>) {
        let pod = Arc::new(Pod { waiting: None, remark: None, bypass, ..self.pod.clone() });
        let (snapshot, rules, later) =
            (self.view.snapshot(), &Rules::default(), self.view.now + PATIENCE);
        let runs_alone = workload.is_some_and(|it| it.group.is_none() && pod.is_released_by(it));
        let seated_in = workload.and_then(|it| it.group.as_ref()).map(|it| it.group.clone());
        let Some(id) = seated_in.or(pod.group_id()).filter(|_| !runs_alone) else {
            let workloads = workload.into_iter().cloned().collect();
            let subject = PodState { pod: Some(pod), workloads, ..PodState::default() };
            return (next_step(&subject, snapshot, rules, Some(self.inquiry.images), later), None);
        };
        let is_the_groups = |it: &&Arc<Workload>| it.group.iter().any(|it| it.group == id);
        let workload =
            workload.into_iter().chain(&self.view.workloads).find(is_the_groups).cloned();
        let own = Member { pod, images: Some(self.inquiry.images.to_vec()), ..Member::default() };
        let members = self.inquiry.mates.iter().cloned().chain([own]).collect();
        let plan = group::plan(
            &Group { id, members, workload, ..Group::default() },
            snapshot,
            rules,
            later,
        );
        let step = plan.members.into_iter().find(|it| it.0.id == self.pod.id);
        let is_surplus = matches!(&step, Some((_, Step::Notify(_))));
        (step.map_or(Step::Wait(None), |it| it.1), plan.step.filter(|_| !is_surplus))
    }
}
