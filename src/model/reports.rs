//! What other components have written in the cluster, for the commands that diagnose it.

use jiff::Timestamp;

use super::Usage;

/// What the admitter has written on a queue.
#[derive(Clone, Debug, Default)]
pub struct QueueReport {
    /// Set if its Active condition is False.
    pub inactive: Option<String>,
    pub has_active_condition: bool,
    pub usage: Usage,
    pub created: Timestamp,
}

/// An Event about a pod of some name.
#[derive(Clone, Debug, Default)]
pub struct PodEvent {
    pub pod_uid: String,
    pub reason: String,
    pub message: String,
    pub time: Timestamp,
}
