//! The history of one pod.

use std::sync::Arc;

use serde::Serialize;

use super::Time;
use crate::model::Notice;

/// What has become of a pod.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[non_exhaustive]
pub enum Outcome {
    /// It ran to its end.
    Succeeded,
    /// It is still on its node.
    Running,
    /// It was deleted to make room for another.
    Preempted,
    /// It was deleted because its queue is being drained, or by Kueue's `waitForPodsReady`.
    Evicted,
    /// It was admitted, and deleted because it got no node in time.
    PlacementTimeout,
    /// It named a node that had no room for it.
    OverCapacity,
    /// It is still waiting.
    #[default]
    Pending,
}

#[derive(Default)]
pub struct PodRecord {
    pub source: usize,
    pub copy: u32,
    /// The first pod of its Job or group, or else its own first attempt. This identifies the job.
    pub job: usize,
    /// Its first attempt, which may be itself.
    pub first_attempt: usize,
    /// How often it has been created again after a preemption.
    pub retries: u32,
    /// `None` if it runs for ever.
    pub run_for: Option<Time>,
    pub workload: Option<usize>,
    /// Set once it may be scheduled.
    pub placement: Option<usize>,
    pub node: Option<usize>,
    pub submitted: Time,
    pub admitted: Option<Time>,
    pub started: Option<Time>,
    pub evicted: Option<Time>,
    /// When it is due to leave its node.
    pub stops: Option<Time>,
    pub ended: Option<Time>,
    /// When its quota was given back.
    pub freed: Option<Time>,
    pub outcome: Outcome,
    pub preemptor: Option<usize>,
    /// Why it has not run.
    pub notice: Option<Arc<Notice>>,
}

impl PodRecord {
    pub fn has_failed(&self) -> bool {
        self.ended.is_some() && self.outcome != Outcome::Succeeded
    }
    /// How long it has been on a node, if it got one.
    pub fn time_on_node(&self, now: Time) -> Option<Time> {
        Some(self.ended.unwrap_or(now) - self.started?)
    }
}
