//! The reasons and messages in a pod's conditions and Events.

use std::collections::BTreeMap;

use super::reason;
use crate::{
    model::{AdmissionCheckState, Flavor, Notice, Pod, PodId, Workload, condition},
    placement::Infeasible,
};

/// The most that an Event's message may hold.
const MOST_MESSAGE_BYTES: usize = 1024;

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
        let ordinary = [reason::ADMITTED, reason::DISPATCHED, reason::RESUBMITTED, reason::STEERED];
        !reason::QUEUED.iter().chain(&ordinary).any(|it| *it == self.reason)
    }

    /// Whether it holds the pod for images that are known not to run.
    pub fn is_about_images(&self) -> bool {
        [reason::INCOMPATIBLE_IMAGE, reason::MIXED_NODE_CLASS].contains(&self.reason.as_str())
    }

    pub fn is_for_admitted_pod(&self) -> bool {
        reason::AFTER_ADMISSION.contains(&self.reason.as_str())
    }
}

/// Why the pods of one Workload wait. The default gives no reason, as while look-ups are under way.
#[derive(Default)]
pub struct WaitReasons {
    own: BTreeMap<PodId, Notice>,
    others: Option<Notice>,
}

impl WaitReasons {
    pub fn for_all(notice: Notice) -> Self {
        Self { own: BTreeMap::new(), others: Some(notice) }
    }

    /// `None` if no member has a fault.
    pub fn by(faults: impl Iterator<Item = (PodId, Notice)>) -> Option<Self> {
        let own: BTreeMap<_, _> = faults.collect();
        let (pod, fault) = own.first_key_value()?;
        // A lack of room is not caused by any one member.
        if own.values().all(|it| it.reason == reason::NO_ROOM) {
            return Some(Self::for_all(fault.clone()));
        }
        let message =
            format!("Pod {} holds up the group with {}: {}", pod.name, fault.reason, fault.message);
        Some(Self { others: Some(Notice::new(reason::GROUP_MEMBER_HELD, message)), own })
    }

    /// The first member's fault, or else what holds them all. `None` while look-ups are under way.
    pub fn cause(&self) -> Option<&Notice> {
        self.own.values().next().or(self.others.as_ref())
    }

    pub fn reason_for(&self, pod: &Pod) -> Option<Notice> {
        self.own.get(&pod.id).or(self.others.as_ref()).cloned()
    }
}

/// Says why each combination of flavors is unusable, starting with the easiest to fix.
pub fn blocked<'a>(
    candidates: impl IntoIterator<Item = (&'a [&'a Flavor], &'a Infeasible)>,
) -> Notice {
    let mut candidates: Vec<_> = candidates.into_iter().collect();
    candidates.sort_by_key(|(_, obstacle)| classify(Some(obstacle)));
    let (_, reason, summary) = classify(candidates.first().map(|it| it.1));
    let mut message = summary.to_owned();
    for (flavors, obstacle) in candidates {
        let names: Vec<_> = flavors.iter().map(|it| it.name.as_str()).collect();
        message += &format!(". Flavor {}: {}", names.join(" with "), obstacle.why());
    }
    Notice::new(reason, message)
}

/// Says why a job cannot have these flavors, which may be none.
pub fn refused(flavors: &[&Flavor], obstacle: &Infeasible) -> Notice {
    let names = Vec::from_iter(flavors.iter().map(|it| it.name.as_str())).join(" with ");
    let place = if flavors.is_empty() { "The cluster".into() } else { format!("Flavor {names}") };
    let message = format!("{place} does not suit the images: {}", obstacle.why());
    Notice::new(classify(Some(obstacle)).1, message)
}

/// How far an obstacle is from a solution, the reason to report, and a summary.
fn classify(obstacle: Option<&Infeasible>) -> (u8, &'static str, &'static str) {
    use {Infeasible::*, reason::*};
    match obstacle {
        Some(NoRoom(_)) => (0, NO_ROOM, "No node has room for the pod"),
        Some(MixedClass(_)) => (1, MIXED_NODE_CLASS, "Only some nodes can run the images"),
        Some(Unknown(_)) => (2, UNKNOWN_COMPATIBILITY, "No flavor is known to run the images"),
        Some(Incompatible(_)) | None => (3, INCOMPATIBLE_IMAGE, "No flavor can run the images"),
        Some(Contradiction(_) | Volume(_)) => {
            (4, NO_MATCHING_FLAVOR, "No flavor of the queue suits the pod")
        }
    }
}

/// Why a Workload is not admitted, in Kueue's words. `None` if Kueue has given none.
pub fn kueues_reason(workload: &Workload) -> Option<Notice> {
    let queue = &workload.queue;
    if !workload.active {
        let cause = workload.eviction().map_or("spec.active is false", |it| &it.message);
        let message = format!("Workload {} is inactive: {cause}", workload.name);
        return Some(Notice::new(reason::DEACTIVATED, message));
    }
    if let Some(gates) = &workload.admission_gated_by {
        return Some(gated_by(gates));
    }
    if workload.holds_quota() {
        let unready = workload.checks.iter().filter(|it| it.state != "Ready");
        let describe = |AdmissionCheckState { name, state, message, .. }: &_| {
            let colon = if message.is_empty() { "" } else { ": " };
            format!("{name} is {state}{colon}{message}")
        };
        let checks = Vec::from_iter(unready.map(describe)).join(", and ");
        let message = format!("Quota is reserved in queue {queue}, but admission check {checks}");
        return (!checks.is_empty())
            .then(|| Notice::new(reason::ADMISSION_CHECKS_PENDING, message));
    }
    // Kueue 0.4 has no QuotaReserved condition and explains itself in Admitted.
    let explanations =
        [condition::QUOTA_RESERVED, condition::ADMITTED].map(|it| workload.condition(it));
    let latest =
        explanations.into_iter().flatten().find(|it| !it.holds() && !it.message.is_empty())?;
    if says_queue_is_missing(&latest.message, queue) {
        return Some(Notice::new(reason::PENDING, &latest.message));
    }
    let message = format!("Waiting in queue {queue}: {}", without_shortfall(&latest.message));
    Some(Notice::new(reason::PENDING, message))
}

/// Whether `message`, Kueue's or ours, says that there is no such LocalQueue. Kueue gives the same
/// reason for a missing ClusterQueue, so only the words tell them apart.
pub fn says_queue_is_missing(message: &str, queue: &str) -> bool {
    let verbs = ["doesn't exist", "does not exist"];
    verbs.iter().any(|it| message.starts_with(&format!("LocalQueue {queue} {it}")))
}

pub fn gated_by(gates: &str) -> Notice {
    let message =
        format!("Waiting for {gates} to remove the annotation kueue.x-k8s.io/admission-gated-by");
    Notice::new(reason::ADMISSION_GATED, message)
}

/// Kueue's "500m more needed" changes whenever any pod starts or ends, and each change would be
/// a write and an Event for every waiting pod.
fn without_shortfall(message: &str) -> String {
    let mut kept = String::new();
    for (index, clause) in message.split(", ").enumerate() {
        let has_figure = clause.starts_with(|it: char| it.is_ascii_digit());
        let after_figure = clause.split_once(' ').filter(|_| has_figure);
        match after_figure.and_then(|it| it.1.strip_prefix("more needed")) {
            Some(rest) => kept += rest,
            None => kept.extend([if index == 0 { "" } else { ", " }, clause]),
        }
    }
    kept
}
