//! Failing a pod that can never run, if it asks for that, so that its launcher hears why at once.

use jiff::{SignedDuration, Timestamp};

use super::reason;
use crate::model::{Notice, Pod};

/// A queue that is applied together with its pods needs a moment to appear.
const GRACE: SignedDuration = SignedDuration::from_secs(5);

/// Faults of the pod's own, or of the name that it gives. A lack of quota, nodes or answers passes.
const FATAL: [&str; 8] = [
    reason::INCOMPATIBLE_IMAGE,
    reason::INVALID_GROUP,
    reason::INVALID_QUEUE_NAME,
    reason::INVALID_SETTING,
    reason::NO_MATCHING_FLAVOR,
    reason::PRIORITY_CLASS_NOT_FOUND,
    reason::QUEUE_NOT_READY,
    reason::REQUEST_TOO_LARGE,
];

/// When the pod is to be failed for `notice`, if it is. A pod that has been in line is not: its
/// queue or flavor may be gone only for maintenance.
pub fn due(pod: &Pod, notice: &Notice) -> Option<Timestamp> {
    let undecided = [reason::GROUP_INCOMPLETE, reason::UNKNOWN_COMPATIBILITY];
    let is_new = pod.resubmission == Default::default()
        && pod.waiting.iter().all(|it| undecided.contains(&it.reason.as_str()));
    let is_fatal = FATAL.contains(&notice.reason.as_str());
    (pod.fails_fast && is_new && is_fatal && pod.awaits_release()).then(|| pod.created + GRACE)
}
