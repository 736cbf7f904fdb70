//! A pod as Tollgate sees it.

use std::{fmt, sync::LazyLock};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{GroupId, Membership, PodClaim, PodOptions, PodTiming, Template, Topology, Workload};

/// The scheduling gate that Tollgate removes on admission.
pub const ADMISSION_GATE: &str = "tollgate.dev/admission";

pub const DEFAULT_SCHEDULER: &str = "default-scheduler";

/// Names are reused, so the UID is part of a pod's identity.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PodId {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl fmt::Display for PodId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// Pending or running.
    #[default]
    Live,
    Succeeded,
    Failed,
}

/// Why a pod is not Tollgate's to queue, whatever its labels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exemption {
    /// Kueue's own pod integration has claimed it.
    KueuePod,
    /// Kueue charges its owner.
    KueueJob,
    DaemonSet,
    Static,
}

/// The reason and message of a pod's condition and Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub reason: String,
    pub message: String,
}

/// A bypass of the queue, as last reported on the pod.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bypass {
    pub reason: String,
    pub since: Timestamp,
}

/// What was added to a pod's placement rules as its gate was removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AddedPlacement {
    pub node_selector: Vec<String>,
    /// How many were appended to each term of the node affinity.
    pub match_expressions: usize,
    pub match_fields: usize,
    /// Whether the pod was marked as placed by topology.
    pub topology: bool,
}

/// What a resubmitted pod inherits from its predecessors.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResubmissionHistory {
    /// How many of them in a row were deleted for anything but a preemption.
    pub count: u32,
    /// How long it waits, from its creation, before it queues.
    pub back_off_seconds: u32,
    /// The flavors in which they got no node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unplaced_in: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub id: PodId,
    pub version: u64,
    pub created: Timestamp,
    /// The UID of its controller, or else of any owner.
    pub owner: Option<String>,
    /// `None` for a pod that is not Tollgate's to queue.
    pub queue: Option<String>,
    /// Whether it has a queue label, but is charged by Kueue or belongs to a node.
    pub left_alone: bool,
    pub has_only_kueues_label: bool,
    pub exemption: Option<Exemption>,
    pub group: Option<Membership>,
    pub priority: i32,
    pub priority_class: Option<String>,
    pub workload_priority_class: Option<String>,
    pub template: Template,
    /// `None` for the many pods that have none. Read it with [`Pod::options`].
    pub options: Option<Box<PodOptions>>,
    pub pull_secrets: Vec<String>,
    pub claims: Vec<PodClaim>,
    /// Patterns for the images that are exempt from the image check.
    pub unchecked_images: String,
    /// Whether it asks for its images to be pinned or not, whatever the controller's flag says.
    pub pins_images: Option<bool>,
    /// What registries have said about its images, as recorded on it.
    pub evidence: Option<String>,
    pub node: Option<String>,
    /// Whether the pod's creator chose `node`, and not a scheduler.
    pub named_its_node: bool,
    pub scheduling_gates: Vec<String>,
    pub scheduler: String,
    pub topology: Option<Box<Topology>>,
    /// Why its scheduler has not placed it, if that has said.
    pub unschedulable: Option<String>,
    /// Whether a scheduler has refused it since the release, and not only before.
    pub refused_since_release: bool,
    /// A digest of its other scheduling constraints: volumes, ports, claims and other pods.
    pub other_constraints: Option<u64>,
    /// When a scheduler bound it or, if it has no node, first refused it.
    pub scheduled_at: Option<Timestamp>,
    pub phase: Phase,
    pub timing: PodTiming,
    /// Whether any of its containers has run, init containers included.
    pub has_started: bool,
    /// Whether Kubernetes is removing it unfinished, for a drain, a failed node or another pod.
    pub is_disrupted: bool,
    /// Whether it was asked to stop before it finished. Many programs then exit with 0.
    pub interrupted: bool,
    /// Whether its success counts towards the next run of its group.
    pub carried_over: bool,
    /// A container that has succeeded counts as ready, although it makes the pod unready.
    pub ready: bool,
    /// When the grace period ends, if the pod is being deleted.
    pub deletion_due: Option<Timestamp>,
    /// The UID of the Workload whose admission released the pod.
    pub released_by: Option<String>,
    /// The flavors that it was released towards. Their tolerations cannot be taken back.
    pub released_towards: Vec<String>,
    pub released_at: Option<Timestamp>,
    /// Whether its release has named its Workload to Kueue. That of an older Tollgate has not.
    pub names_its_workload: bool,
    /// Set if the release removed our gate.
    pub added_placement: Option<AddedPlacement>,
    /// The value of the label that voids old admissions. See [`Pod::revokes`].
    pub revocation: Option<String>,
    /// Why the pod waits, as last written on it.
    pub waiting: Option<Notice>,
    /// What was last written on it about its admission, if it no longer waits.
    pub admitted_notice: Option<Notice>,
    pub bypass: Option<Bypass>,
    /// The reason with which Tollgate has announced the pod's eviction.
    pub marked_for_eviction: Option<String>,
    /// Whether it asks to be created again after a deletion that is not its own doing.
    pub resubmit: bool,
    pub resubmission: ResubmissionHistory,
    /// Whether it asks to be failed, and not held, if it can never run.
    pub fails_fast: bool,
    /// When its first predecessor was created, if none of them ran.
    pub queued_since: Option<Timestamp>,
    /// A JSON patch must create the map before it can add to it.
    pub has_annotations: bool,
    /// Set if it stands for this many pods of a job, which Kueue starts and Tollgate only checks.
    pub pod_set_size: Option<i32>,
}

impl Pod {
    pub fn options(&self) -> &PodOptions {
        static NONE: LazyLock<PodOptions> = LazyLock::new(PodOptions::default);
        self.options.as_deref().unwrap_or(&NONE)
    }

    /// The prebuilt Workload that it waits for. A pod that has run on one and lost it gets its own.
    pub fn prebuilt_workload(&self) -> Option<&str> {
        self.options().prebuilt_workload.as_deref().filter(|_| self.released_by.is_none())
    }

    /// The group that it asks to queue with.
    pub fn group_id(&self) -> Option<GroupId> {
        let group = self.group.as_ref().filter(|it| self.queue.is_some() && !it.name.is_empty())?;
        Some(GroupId { namespace: self.id.namespace.clone(), name: group.name.clone() })
    }

    pub fn is_gated(&self) -> bool {
        self.scheduling_gates.iter().any(|it| it == ADMISSION_GATE)
    }

    /// Whether it is resubmitted after a deletion. Not if an owner would replace it too, or if it
    /// has no queue to release it.
    pub fn would_return(&self) -> bool {
        self.resubmit && self.owner.is_none() && self.queue.is_some()
    }

    /// When a pod that was created again may queue.
    pub fn back_off_end(&self) -> Option<Timestamp> {
        let wait = SignedDuration::from_secs(self.resubmission.back_off_seconds.into());
        let backs_off = !wait.is_zero() && self.released_by.is_none();
        self.created.checked_add(wait).ok().filter(|_| backs_off)
    }

    pub fn has_done_its_work(&self) -> bool {
        self.phase == Phase::Succeeded && !self.interrupted
    }

    /// Whether it has neither finished nor begun to be deleted.
    pub fn is_live(&self) -> bool {
        self.phase == Phase::Live && self.deletion_due.is_none()
    }

    /// Whether the pod has yet to get a node, so that its images can still decide which.
    pub fn lacks_node(&self) -> bool {
        self.node.is_none() && self.is_live()
    }

    /// Whether it is a queued pod that has yet to get a node.
    pub fn seeks_node(&self) -> bool {
        self.queue.is_some() && self.lacks_node()
    }

    pub fn awaits_release(&self) -> bool {
        self.seeks_node() && self.released_by.is_none()
    }

    /// Whether changes to nodes, flavors and queues can no longer matter to the pod.
    pub fn is_settled(&self) -> bool {
        self.phase != Phase::Live
            || (self.node.is_some() && self.released_by.is_some() && self.waiting.is_none())
    }

    pub fn is_released_by(&self, workload: &Workload) -> bool {
        self.released_by.as_ref() == Some(&workload.uid)
    }

    /// Whether the Workload's admission, as of this version of it, may no longer release the pod.
    ///
    /// A release writes to the pod, and giving quota back writes to the Workload, so nothing
    /// orders the two. A delayed request or a second replica could do both. Whoever gives the
    /// quota back therefore first writes the Workload's version on the pod, where a release tests it.
    pub fn revokes(&self, workload: &Workload) -> bool {
        let label = self.revocation.as_ref().and_then(|it| it.rsplit_once('.'));
        // With the UID, a copy of the pod in another cluster is not bound by these versions.
        label.is_some_and(|(uid, version)| {
            uid == self.id.uid && version.parse().is_ok_and(|it: u64| it >= workload.version)
        })
    }

    /// The label to write before `workload` gives its quota back, if one is needed.
    pub fn revocation_of(&self, workload: &Workload) -> Option<String> {
        // Parking a Workload has revoked its admission already.
        let could_release =
            workload.holds_quota() && !workload.is_parked() && !self.is_released_by(workload);
        (could_release && !self.revokes(workload))
            .then(|| format!("{}.{}", self.id.uid, workload.version))
    }
}
