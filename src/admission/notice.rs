//! What a pod's owner is told.

use crate::{
    model::{Flavor, Notice, Workload, condition},
    placement::Obstacle,
};

/// The most that an Event's message may hold.
const MOST_MESSAGE_BYTES: usize = 1024;

/// Every reason that Tollgate puts in a pod's conditions and Events.
pub mod reason {
    // Waiting in the ordinary way.
    pub const PENDING: &str = "Pending";
    pub const ADMISSION_CHECKS_PENDING: &str = "AdmissionChecksPending";
    pub const ADMITTED: &str = "Admitted";

    // Waiting until someone changes something.
    pub const CANNOT_STEER: &str = "CannotSteer";
    pub const DEACTIVATED: &str = "Deactivated";
    pub const INCOMPATIBLE_IMAGE: &str = "IncompatibleImage";
    pub const INVALID_QUEUE_NAME: &str = "InvalidQueueName";
    pub const INVALID_SPEC: &str = "InvalidCompatibilitySpec";
    pub const MIXED_NODE_CLASS: &str = "MixedNodeClass";
    pub const NOT_QUEUED: &str = "NotQueued";
    pub const NO_MATCHING_FLAVOR: &str = "NoMatchingFlavor";
    pub const PRIORITY_CLASS_NOT_FOUND: &str = "PriorityClassNotFound";
    pub const QUEUE_NOT_READY: &str = "QueueNotReady";
    pub const REQUEST_TOO_LARGE: &str = "RequestTooLarge";
    pub const RUNNING_WITHOUT_QUOTA: &str = "RunningWithoutQuota";
    pub const UNKNOWN_COMPATIBILITY: &str = "UnknownCompatibility";
    pub const WRITE_REFUSED: &str = "WriteRefused";

    // Events only.
    pub const EVICTED: &str = "Evicted";
    pub const NODE_SELECTOR_IGNORED: &str = "NodeSelectorIgnored";
    pub const NO_FLAVOR_ASSIGNED: &str = "NoFlavorAssigned";
    pub const PREEMPTED: &str = "Preempted";
    pub const STUCK_TERMINATING: &str = "StuckTerminating";
    pub const UNTAINTED_NODE: &str = "UntaintedNode";
}

impl Notice {
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MOST_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MOST_MESSAGE_BYTES - 3));
            message.push_str("...");
        }
        Self { reason: reason.into(), message }
    }

    pub fn is_warning(&self) -> bool {
        ![reason::PENDING, reason::ADMISSION_CHECKS_PENDING, reason::ADMITTED]
            .contains(&self.reason.as_str())
    }
}

/// Explains what stands in each way out of a queue, starting with the nearest to a solution.
pub fn blocked<'a>(ways: impl IntoIterator<Item = (&'a [&'a Flavor], &'a Obstacle)>) -> Notice {
    let mut ways: Vec<_> = ways.into_iter().collect();
    ways.sort_by_key(|(_, obstacle)| match obstacle {
        Obstacle::MixedClass(_) => 0,
        Obstacle::Unknown(_) => 1,
        Obstacle::Incompatible(_) => 2,
    });
    let (reason, summary) = match ways.first() {
        Some((_, Obstacle::MixedClass(_))) => {
            (reason::MIXED_NODE_CLASS, "Only some nodes can run the images")
        }
        Some((_, Obstacle::Unknown(_))) => {
            (reason::UNKNOWN_COMPATIBILITY, "No flavor is known to run the images")
        }
        _ => (reason::INCOMPATIBLE_IMAGE, "No flavor can run the images"),
    };
    let mut message = summary.to_owned();
    for (flavors, obstacle) in ways {
        let names: Vec<_> = flavors.iter().map(|it| it.name.as_str()).collect();
        message += &format!(". Flavor {}: {}", names.join(" with "), obstacle.why());
    }
    Notice::new(reason, message)
}

/// Why a Workload is not admitted, in Kueue's words. `None` if Kueue has given none.
pub fn kueues_reason(workload: &Workload) -> Option<Notice> {
    let queue = &workload.queue;
    if !workload.active {
        let cause = workload.eviction().map_or("spec.active is false", |it| &it.message);
        return Some(Notice::new(
            reason::DEACTIVATED,
            format!("Workload {} is inactive: {cause}", workload.name),
        ));
    }
    if workload.holds_quota() {
        let unready = workload.checks.iter().filter(|it| it.state != "Ready");
        let checks: Vec<_> = unready
            .map(|it| {
                format!(
                    "{} is {}{}{}",
                    it.name,
                    it.state,
                    if it.message.is_empty() { "" } else { ": " },
                    it.message
                )
            })
            .collect();
        let message = format!(
            "Quota is reserved in queue {queue}, but admission check {}",
            checks.join(", and ")
        );
        return (!checks.is_empty())
            .then(|| Notice::new(reason::ADMISSION_CHECKS_PENDING, message));
    }
    // Kueue 0.4 has no QuotaReserved condition and explains itself in Admitted.
    let explanations =
        [condition::QUOTA_RESERVED, condition::ADMITTED].map(|it| workload.condition(it));
    let latest =
        explanations.into_iter().flatten().find(|it| !it.holds() && !it.message.is_empty())?;
    Some(Notice::new(
        reason::PENDING,
        format!("Waiting in queue {queue}: {}", without_shortfall(&latest.message)),
    ))
}

/// Kueue's "500m more needed" changes whenever any pod starts or ends, and each change would be
/// a write and an Event for every waiting pod.
fn without_shortfall(message: &str) -> String {
    let is_figure = |it: &&str| it.starts_with(|it: char| it.is_ascii_digit());
    let mut kept = String::new();
    for (index, clause) in message.split(", ").enumerate() {
        match clause
            .split_once(' ')
            .filter(|it| is_figure(&it.0))
            .and_then(|it| it.1.strip_prefix("more needed"))
        {
            Some(rest) => kept += rest,
            None => kept.extend([if index == 0 { "" } else { ", " }, clause]),
        }
    }
    kept
}
