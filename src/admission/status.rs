//! A pod's state for metrics and `status`, from what is written on the pod.

use super::reason;
use crate::model::{Notice, Phase, Pod};

/// Maps an unknown reason to "Other", because anyone who can write a pod's status can invent one.
pub fn known(text: &str, values: &[&'static str]) -> &'static str {
    values.iter().copied().find(|it| *it == text).unwrap_or("Other")
}

pub fn is_ours(pod: &Pod) -> bool {
    pod.queue.is_some() || pod.released_by.is_some()
}

/// A pod's state and reason.
pub fn pod_state(pod: &Pod) -> (&'static str, &'static str) {
    let among =
        |notice: &Option<Notice>, values| notice.as_ref().map(|it| known(&it.reason, values));
    let admitted_notice =
        among(&pod.admitted_notice, reason::AFTER_ADMISSION).unwrap_or(reason::ADMITTED);
    match (pod.phase, &pod.waiting) {
        (Phase::Succeeded, _) => ("finished", "Succeeded"),
        (Phase::Failed, _) => ("finished", "Failed"),
        _ if pod.deletion_due.is_some() => {
            let cause = pod.marked_for_eviction.as_ref().map(|it| known(it, reason::EVICTIONS));
            ("terminating", cause.unwrap_or("Deleted"))
        }
        (_, Some(it)) if it.is_warning() => ("held", known(&it.reason, reason::HELD)),
        (_, None) if pod.released_by.is_some() && pod.node.is_some() => ("placed", admitted_notice),
        (_, None) if pod.released_by.is_some() => ("released", admitted_notice),
        _ => ("waiting", among(&pod.waiting, reason::QUEUED).unwrap_or(reason::PENDING)),
    }
}
