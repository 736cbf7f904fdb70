//! A pod that has been released, and whose Workload permits it to run.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    Step, Timeout, eviction, readiness::pods_ready, reason, release::further_classes,
    step::ReconcileInput,
};
use crate::{
    model::{Notice, Workload, condition},
    placement::unschedulable_reasons,
};

/// How long kube-scheduler gets before a pod is reported as not placed.
const SCHEDULERS_TURN: SignedDuration = SignedDuration::from_secs(10);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

pub fn step(input: &ReconcileInput<'_>, workload: &Arc<Workload>) -> Step {
    let pod = input.pod;
    let images = input.images.filter(|_| pod.seeks_node());
    let further = images.map(|it| further_classes(pod, input.snapshot, it)).unwrap_or_default();
    if !further.is_empty() {
        return Step::Widen(further);
    }
    if pod.node.is_none() {
        return unplaced(input, workload);
    }
    match pods_ready(workload, pod.ready, "The pod", input.now) {
        Some(ready) => Step::SetCondition(workload.clone(), ready),
        None => confirm_admission(input, workload),
    }
}

/// Says nothing to a pod that has never been told anything, unless its label misleads.
fn confirm_admission(input: &ReconcileInput<'_>, workload: &Workload) -> Step {
    let (pod, queue) = (input.pod, &workload.queue);
    if pod.queue.as_ref() != Some(queue) {
        let message = format!("The pod stays charged to queue {queue}, which admitted it");
        return remark(input, Notice::new(reason::QUEUE_LABEL_IGNORED, message));
    }
    if pod.waiting.is_none() && pod.remark.is_none() {
        return Step::Wait(None);
    }
    remark(input, Notice::new(reason::ADMITTED, format!("Admitted in queue {queue}")))
}

fn remark(input: &ReconcileInput<'_>, notice: Notice) -> Step {
    if input.pod.remark.as_ref() == Some(&notice) { Step::Wait(None) } else { Step::Notify(notice) }
}

/// Tolerations cannot be taken back, so the only safe way to free the quota is to delete the pod.
fn unplaced(input: &ReconcileInput<'_>, workload: &Workload) -> Step {
    let ReconcileInput { pod, now, .. } = *input;
    let admitted = workload.condition(condition::ADMITTED).map(|it| it.last_transition_time);
    // The pod's owner can write the annotation, so a time to come is not believed.
    let recorded = pod.released_at.filter(|it| *it <= now + CLOCK_SKEW);
    let since = recorded.or(admitted).unwrap_or(pod.created);
    let after = |wait| since.checked_add(wait).unwrap_or(since);
    let timeout = input.rules.placement_timeout;

    if let Some(Timeout::Delete(gain)) = &input.state.timeout {
        return Step::Evict(eviction::timed_out(input, workload, gain, &why_unplaced(input)));
    }
    let report_at = after(timeout.map_or(SCHEDULERS_TURN, |it| it.min(SCHEDULERS_TURN)));
    if now < report_at {
        return confirm_admission(input, workload).until(report_at);
    }
    let why = why_unplaced(input);
    remark(input, Notice::new(reason::NOT_PLACED, format!("Admitted, but on no node. {why}")))
}

fn why_unplaced(input: &ReconcileInput<'_>) -> String {
    let ReconcileInput { pod, snapshot, .. } = *input;
    if !pod.scheduling_gates.is_empty() {
        return format!("It has the scheduling gate {}", pod.scheduling_gates.join(" and "));
    }
    let nodes = unschedulable_reasons(snapshot, pod, input.images, &input.flavors());
    let nodes = if nodes.is_empty() { "Its flavor has no nodes".into() } else { nodes.join("; ") };
    match &pod.unschedulable {
        Some(message) => format!("{nodes}. The scheduler says: {message}"),
        None => format!("{nodes}. No scheduler has looked at it"),
    }
}
