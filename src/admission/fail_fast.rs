//! Failing a pod that can never run, if it asks for that, so that its launcher hears why at once.

use jiff::{SignedDuration, Timestamp};

use super::{notice::says_queue_is_missing, reason};
use crate::model::{Notice, Pod};

/// A queue that is applied together with its pods needs a moment to appear.
const GRACE: SignedDuration = SignedDuration::from_secs(5);

/// Faults of the pod's own, or of a name that it gives. A lack of quota, nodes or answers passes,
/// and so does maintenance, during which a ClusterQueue or a flavor may be missing or tainted.
const FATAL: [&str; 6] = [
    reason::INCOMPATIBLE_IMAGE,
    reason::INVALID_GROUP,
    reason::INVALID_QUEUE_NAME,
    reason::INVALID_SETTING,
    reason::PRIORITY_CLASS_NOT_FOUND,
    reason::REQUEST_TOO_LARGE,
];

/// When the pod is to be failed for `notice`, if it is. A pod that has been in line is not: its
/// queue or flavor may be gone only for maintenance.
pub fn due(pod: &Pod, notice: &Notice) -> Option<Timestamp> {
    let undecided = [reason::GROUP_INCOMPLETE, reason::UNKNOWN_COMPATIBILITY];
    let is_new = pod.resubmission == Default::default()
        && pod.waiting.iter().all(|it| undecided.contains(&it.reason.as_str()));
    let has_no_queue = notice.reason == reason::QUEUE_NOT_READY
        && pod.queue.iter().any(|it| says_queue_is_missing(&notice.message, it));
    let is_fatal = has_no_queue || FATAL.contains(&notice.reason.as_str());
    (pod.fails_fast && is_new && is_fatal && pod.awaits_release()).then(|| pod.created + GRACE)
}
