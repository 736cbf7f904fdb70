//! The steps that come from Kueue's settings and features.

use std::sync::Arc;

use super::{Explainer, Stage, StepState};
use crate::{
    admission::{gated_by, ignored_settings, prebuilt, reason},
    diagnosis::DataSource,
    model::{Notice, Workload},
};

impl Explainer<'_> {
    pub(super) fn mention_ignored_settings(&mut self) {
        for sentence in ignored_settings(self.pod, &self.view.cluster.kueue) {
            self.warn(Stage::Pod, sentence);
        }
    }

    /// The time limit of an admitted pod, and any edit that came too late.
    pub(super) fn mention_terms(&mut self, workload: Option<&Arc<Workload>>) {
        let limit = workload.and_then(|it| it.effective_time_limit());
        self.detail(limit.map(|it| format!("It is deleted once it has been admitted for {it}s")));
        let late = [reason::QUEUE_LABEL_IGNORED, reason::TIME_LIMIT_IGNORED];
        if let Some(it) = self.pod.admitted_notice.as_ref().filter(|it| late.contains(&&*it.reason))
        {
            self.warn(Stage::Admission, format!("An edit has no effect. {}", it.message));
        }
    }

    /// What would hold a new pod, as far as its manifest and its own namespace can tell.
    pub(super) fn own_hold(&self) -> Option<Notice> {
        let options = self.pod.options();
        let invalid = options.invalid.as_ref().map(|it| Notice::new(reason::INVALID_SETTING, it));
        invalid
            .or_else(|| self.prebuilt_fault())
            .or(options.admission_gated_by.as_deref().map(gated_by))
    }

    pub(super) fn prebuilt_fault(&self) -> Option<Notice> {
        let is_known = self.pod.group.is_none() && self.view.sees(&[DataSource::Workloads]);
        let name = self.pod.prebuilt_workload().filter(|_| is_known)?;
        match prebuilt::adoptable(&self.reconcile_input(None), name) {
            Ok(found) => prebuilt::mismatch(found, self.pod).map(|why| {
                let message = format!("Workload {name} would be finished as out of sync, as {why}");
                Notice::new(reason::WORKLOAD_FINISHED, message)
            }),
            Err(notice) => Some(notice),
        }
    }

    /// Whether the pod has a queue label that does not count in its namespace. If so, says so.
    pub(super) fn is_unmanaged(&mut self, workload: Option<&Arc<Workload>>) -> bool {
        let is_unmanaged = workload.is_none() && self.view.cluster.is_unmanaged(self.pod);
        if is_unmanaged {
            let why = "It is not queued, as Kueue's managedJobsNamespaceSelector leaves out its namespace. The label tollgate.dev/queue would queue it";
            self.warn(Stage::Queue, why);
        }
        is_unmanaged
    }

    /// The headline for a pod that MultiKueue has sent to a worker cluster.
    pub(super) fn dispatched(&mut self, workload: &Workload) -> String {
        let worker = workload.worker_cluster.as_deref().unwrap_or("that MultiKueue chose");
        self.pass(Stage::Admission, format!("Admitted in queue {}", workload.queue));
        self.add(
            Stage::Nodes,
            StepState::Unknown,
            "Its copy is placed there, and this pod mirrors its status",
        );
        format!("has been sent to the worker cluster {worker}")
    }
}
