//! The pending Workloads of one ClusterQueue. Those with the same request form a class.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{holders::ById, past_usage::PastUsage};
use crate::model::PendingQueue;

/// A pending Workload's place in its queue. The lowest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueOrder {
    pub priority: Reverse<i32>,
    pub created: Timestamp,
    pub id: usize,
}

/// A pending Workload: its place in the queue, and the index of its request.
pub type QueueEntry = (QueueOrder, usize);

/// One line, or under admission fair sharing one for each LocalQueue.
pub struct PendingWorkloads {
    lines: Vec<PendingQueue<QueueOrder>>,
    /// By LocalQueue. Empty without admission fair sharing.
    pub usages: Vec<PastUsage>,
    /// The LocalQueue of each request, unless that is the first.
    local_queues: ById<usize>,
}

impl PendingWorkloads {
    pub fn new(usages: Vec<PastUsage>) -> Self {
        let lines = (0..usages.len().max(1)).map(|_| PendingQueue::default()).collect();
        Self { lines, usages, local_queues: ById::default() }
    }

    pub fn is_ordered_by_usage(&self) -> bool {
        self.usages.len() > 1
    }

    pub fn usage(&self, local_queue: usize) -> f64 {
        self.usages.get(local_queue).map_or(0.0, PastUsage::value)
    }

    pub fn local_queue_of(&self, request: usize) -> usize {
        self.local_queues.get(&request).copied().unwrap_or_default()
    }

    /// The line that holds the Workloads with this request.
    pub fn line_of(&mut self, request: usize) -> &mut PendingQueue<QueueOrder> {
        let local_queue = self.local_queue_of(request);
        &mut self.lines[local_queue]
    }

    pub fn join(&mut self, (order, request): QueueEntry, local_queue: usize) {
        self.local_queues.extend((local_queue > 0).then_some((request, local_queue)));
        self.lines[local_queue].join(request, order);
    }

    /// `preemptor` goes ahead of all others, but for those of LocalQueues that have used less.
    pub fn head(&self, preemptor: Option<QueueEntry>) -> Option<QueueEntry> {
        let preemptor = preemptor.filter(|it| self.lines[self.local_queue_of(it.1)].is_awake(it.1));
        let rank = |it: &QueueEntry| (Some(*it) != preemptor, *it);
        let usage = |it: &QueueEntry| self.usage(self.local_queue_of(it.1));
        let heads = self.lines.iter().filter_map(PendingQueue::head).chain(preemptor);
        heads.min_by(|a, b| usage(a).total_cmp(&usage(b)).then(rank(a).cmp(&rank(b))))
    }

    pub fn head_of(&self, local_queue: usize) -> Option<QueueEntry> {
        self.lines[local_queue].head()
    }

    pub fn class_count(&self) -> usize {
        self.lines.iter().map(PendingQueue::class_count).sum()
    }

    pub fn wake_fresh(&mut self) {
        self.lines.iter_mut().for_each(PendingQueue::wake_fresh);
    }

    pub fn wake_all(&mut self) {
        self.lines.iter_mut().for_each(PendingQueue::wake_all);
    }
}
