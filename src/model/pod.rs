//! A pod as Tollgate sees it.

use std::fmt;

use jiff::Timestamp;

use super::Template;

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

/// What the pod's owner is told, in a condition and an Event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub id: PodId,
    pub version: u64,
    pub created: Timestamp,
    /// `None` for a pod that is not Tollgate's to queue.
    pub queue: Option<String>,
    pub priority: i32,
    pub priority_class: Option<String>,
    pub workload_priority_class: Option<String>,
    pub template: Template,
    pub pull_secrets: Vec<String>,
    /// `true`, or patterns for the images that are exempt from the image check.
    pub unchecked_images: String,
    pub node: Option<String>,
    pub phase: Phase,
    /// A container that has succeeded counts as ready, although it makes the pod unready.
    pub ready: bool,
    /// When the grace period ends, if the pod is being deleted.
    pub deletion_due: Option<Timestamp>,
    /// The UID of the Workload whose admission released the pod.
    pub released_by: Option<String>,
    /// The flavors that it was released towards. Their tolerations cannot be taken back.
    pub released_towards: Vec<String>,
    /// Why the pod waits, as last written on it.
    pub waiting: Option<Notice>,
    /// Whether Tollgate has already announced the pod's eviction.
    pub marked_for_eviction: bool,
    /// A JSON patch must create the map before it can add to it.
    pub has_annotations: bool,
}

impl Pod {
    /// Whether the pod has yet to get a node, so that its images can still decide which.
    pub fn seeks_node(&self) -> bool {
        self.queue.is_some()
            && self.node.is_none()
            && self.phase == Phase::Live
            && self.deletion_due.is_none()
    }

    /// Whether changes to nodes, flavors and queues can no longer matter to the pod.
    pub fn is_settled(&self) -> bool {
        self.phase != Phase::Live
            || (self.node.is_some() && self.released_by.is_some() && self.waiting.is_none())
    }
}
