//! A pod that MultiKueue runs on another cluster. The pod here is never released: it only mirrors
//! the status of its copy.

use super::{PodAction, PodAssessment, PodState, notice::kueues_reason, reason};
use crate::model::{Notice, Workload};

pub fn notice(workload: &Workload) -> Notice {
    let worker = workload.worker_cluster.as_deref().map(|it| format!("worker cluster {it}"));
    let worker = worker.unwrap_or_else(|| "a worker cluster".into());
    Notice::new(reason::DISPATCHED, format!("MultiKueue runs the pod on {worker}"))
}

/// MultiKueue overwrites the pod's conditions with those of its copy, which may say why that waits.
/// So only a reason from before the admission is replaced. It spares PodScheduled only for pods that
/// have Kueue's own gate.
pub fn assess(state: &PodState<'_>, workload: &Workload) -> PodAssessment {
    let earlier = [reason::PENDING, reason::ADMISSION_CHECKS_PENDING, reason::GROUP_INCOMPLETE];
    match &state.pod.waiting {
        _ if !workload.permits_running() => state.waiting(kueues_reason(workload)),
        _ if state.pod.is_gated() && state.pod.unschedulable.is_some() => {
            state.acting(PodAction::ShowAsGated)
        }
        Some(it) if earlier.contains(&it.reason.as_str()) => state.saying(notice(workload)),
        _ => state.idle(),
    }
}
