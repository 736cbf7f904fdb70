//! Runs the controller's assessment on the pod.

use std::sync::Arc;

use super::Explainer;
use crate::{
    admission::{
        EvictionSettings, Member, PodAction, PodAssessment, ReconcileInput, Release, Submission,
        WorkloadAction, assess, reason,
    },
    compat::Image,
    diagnosis::DataSource,
    model::{GroupMembers, Notice, Workload},
};

pub enum Next {
    Waits(Notice),
    Submit(Submission, Option<GroupMembers>),
    Release(Box<Release>),
    Other,
}

impl Explainer<'_> {
    /// Whether the user may read all that an assessment needs.
    pub(super) fn has_evidence(&self) -> bool {
        use DataSource::*;
        let queueing = [ResourceFlavors, ClusterQueues, LocalQueues, PriorityClasses, Workloads];
        self.view.sees(&[Nodes, NodeFeatures, Specs]) && self.view.sees(&queueing)
    }

    /// The pod's condition wins where the controller knows more: it may see more, reach a registry
    /// that we cannot, or remember nodes that have just left.
    pub(super) fn next(&self, workload: Option<&Arc<Workload>>) -> Next {
        let reported = self.pod.waiting.clone();
        let is_uninspected = |it: &Image| it.inspected.as_ref().is_some_and(Result::is_err);
        let knows_more = |it: &Notice| {
            [reason::WRITE_REFUSED, reason::NO_ROOM].contains(&it.reason.as_str())
                || workload.is_some_and(|it| it.is_parked())
                || (it.is_about_images() && self.input.images.iter().any(is_uninspected))
        };
        if !self.has_evidence() || reported.as_ref().is_some_and(knows_more) {
            let reported = if self.is_draft { self.own_hold() } else { reported };
            return reported.map_or(Next::Other, Next::Waits);
        }
        let (own, action) = self.assess(workload);
        match (own.notice, own.action, action) {
            (Some(notice), ..) => Next::Waits(notice),
            (_, Some(PodAction::Release(_, release)), _) => Next::Release(release.into()),
            (_, _, Some(WorkloadAction::Create(new, members))) => Next::Submit(new, members),
            _ => Next::Other,
        }
    }

    /// How the pod bypasses the queue, if it does.
    pub(super) fn bypass(&self, workload: Option<&Arc<Workload>>) -> Option<Notice> {
        let (own, _) = self.view.sees(&[DataSource::Workloads]).then(|| self.assess(workload))?;
        own.bypass.map(|it| it.notice)
    }

    /// This pod's part of the assessment, and what its Workload needs.
    fn assess(&self, workload: Option<&Arc<Workload>>) -> (PodAssessment, Option<WorkloadAction>) {
        let (view, input) = (self.view, self.reconcile_input(workload));
        let all = assess(&input, view.snapshot(), &EvictionSettings::default(), view.now);
        let own = all.pods.into_iter().find(|it| it.pod.id == self.pod.id);
        (own.unwrap_or_default(), all.change.map(|it| it.action))
    }

    pub(super) fn reconcile_input(&self, workload: Option<&Arc<Workload>>) -> ReconcileInput {
        let (pod, images) = (self.input.pod.clone(), Some(self.input.images.to_vec()));
        let runs_alone = workload.is_some_and(|it| it.group.is_none() && pod.is_released_by(it));
        let slot_in = workload.and_then(|it| it.group.as_ref()).map(|it| it.group.clone());
        let group = slot_in.or(pod.group_id()).filter(|_| !runs_alone);
        let mut members = vec![Member { pod, images, ..Member::default() }];
        let mut workload = workload;
        if let Some(id) = &group {
            members.extend(self.input.siblings.iter().cloned());
            let mut all = workload.into_iter().chain(&self.view.workloads);
            workload = all.find(|workload| workload.group.iter().any(|it| it.group == *id));
        }
        let workloads = Vec::from_iter(workload.cloned());
        let is_awaited = |it: &&Arc<Workload>| {
            it.namespace == self.pod.id.namespace && self.pod.prebuilt_workload() == Some(&it.name)
        };
        let prebuilt = self
            .pod
            .prebuilt_workload()
            .and_then(|_| self.view.workloads.iter().find(is_awaited))
            .cloned();
        ReconcileInput { group, members, workloads, prebuilt, ..ReconcileInput::default() }
    }
}
