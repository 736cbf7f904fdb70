//! The steps that come from Kueue's settings and features.

use std::sync::Arc;

use super::{Explainer, Stage, StepState};
use crate::{admission::ignored_settings, model::Workload};

impl Explainer<'_> {
    pub(super) fn mention_ignored_settings(&mut self) {
        for sentence in ignored_settings(self.pod, &self.view.cluster.kueue) {
            self.warn(Stage::Pod, sentence);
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
