//! A pod that has been released, and whose Workload permits it to run.

use std::sync::Arc;

use jiff::SignedDuration;

use super::{
    Step, Timeout, eviction, readiness::pods_ready, reason, release::further_classes, step::Case,
};
use crate::{
    model::{Notice, Workload, condition},
    placement::node_by_node,
};

/// How long kube-scheduler gets before a pod is reported as not placed.
const SCHEDULERS_TURN: SignedDuration = SignedDuration::from_secs(10);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

pub fn step(case: &Case<'_>, workload: &Arc<Workload>) -> Step {
    let pod = case.pod;
    let images = case.images.filter(|_| pod.seeks_node());
    let further = images.map(|it| further_classes(pod, case.snapshot, it)).unwrap_or_default();
    if !further.is_empty() {
        return Step::Widen(further);
    }
    if pod.node.is_none() {
        return unplaced(case, workload);
    }
    match pods_ready(workload, pod.ready, "The pod", case.now) {
        Some(ready) => Step::Mirror(workload.clone(), ready),
        None => confirm_admission(case, workload),
    }
}

/// Says nothing to a pod that has never been told anything, unless its label misleads.
fn confirm_admission(case: &Case<'_>, workload: &Workload) -> Step {
    let (pod, queue) = (case.pod, &workload.queue);
    if pod.queue.as_ref() != Some(queue) {
        let message = format!("The pod stays charged to queue {queue}, which admitted it");
        return remark(case, Notice::new(reason::QUEUE_LABEL_IGNORED, message));
    }
    if pod.waiting.is_none() && pod.remark.is_none() {
        return Step::Rest(None);
    }
    remark(case, Notice::new(reason::ADMITTED, format!("Admitted in queue {queue}")))
}

fn remark(case: &Case<'_>, notice: Notice) -> Step {
    if case.pod.remark.as_ref() == Some(&notice) { Step::Rest(None) } else { Step::Notify(notice) }
}

/// Tolerations cannot be taken back, so the only safe way to free the quota is to delete the pod.
fn unplaced(case: &Case<'_>, workload: &Workload) -> Step {
    let Case { pod, now, .. } = *case;
    let admitted = workload.condition(condition::ADMITTED).map(|it| it.last_transition_time);
    // The pod's owner can write the annotation, so a time to come is not believed.
    let recorded = pod.released_at.filter(|it| *it <= now + CLOCK_SKEW);
    let since = recorded.or(admitted).unwrap_or(pod.created);
    let after = |wait| since.checked_add(wait).unwrap_or(since);
    let timeout = case.rules.placement_timeout;

    if let Some(Timeout::Delete(gain)) = &case.subject.timeout {
        return Step::Evict(eviction::timed_out(case, workload, gain, &why_unplaced(case)));
    }
    let report_at = after(timeout.map_or(SCHEDULERS_TURN, |it| it.min(SCHEDULERS_TURN)));
    if now < report_at {
        return confirm_admission(case, workload).until(report_at);
    }
    let why = why_unplaced(case);
    remark(case, Notice::new(reason::NOT_PLACED, format!("Admitted, but on no node. {why}")))
}

fn why_unplaced(case: &Case<'_>) -> String {
    let Case { pod, snapshot, .. } = *case;
    if !pod.scheduling_gates.is_empty() {
        return format!("It has the scheduling gate {}", pod.scheduling_gates.join(" and "));
    }
    let nodes = node_by_node(snapshot, &pod.template, &case.flavors());
    let nodes = if nodes.is_empty() { "Its flavor has no nodes".into() } else { nodes.join("; ") };
    match &pod.unschedulable {
        Some(message) => format!("{nodes}. The scheduler says: {message}"),
        None => format!("{nodes}. No scheduler has looked at it"),
    }
}
