//! The Workloads of each ClusterQueue, sorted once however many pods are explained.

use std::{
    cell::{RefCell, RefMut},
    collections::HashMap,
    sync::Arc,
};

use super::View;
use crate::{
    model::{ClusterQueue, Workload},
    quota::{self, Ledger},
};

#[derive(Default)]
pub struct QueueWorkloads {
    pub ledger: Ledger,
    pub holders: Vec<Arc<Workload>>,
    /// By [`quota::line_order`].
    pub pending: Vec<Arc<Workload>>,
    /// Who holds each flavor and resource, in words.
    pub holders_in_words: HashMap<(String, String), String>,
}

#[derive(Default)]
pub struct ByQueue(RefCell<Index>);

#[derive(Default)]
struct Index {
    queues: HashMap<String, QueueWorkloads>,
    /// How many of the view's Workloads it has, and the last of them. Drafts are appended to those.
    reached: Option<(usize, Arc<Workload>)>,
}

impl View {
    /// It must be dropped before the next call.
    pub(super) fn workloads_of(&self, queue: &ClusterQueue) -> RefMut<'_, QueueWorkloads> {
        let mut index = self.by_queue.0.borrow_mut();
        let is_intact = |(count, last): &(usize, Arc<Workload>)| {
            self.workloads.get(count - 1).is_some_and(|it| Arc::ptr_eq(it, last))
        };
        let known = index.reached.take().filter(is_intact).map_or(0, |it| it.0);
        if known == 0 {
            index.queues.clear();
        }
        for workload in &self.workloads[known..] {
            self.add(&mut index.queues, workload);
        }
        index.reached = self.workloads.last().map(|it| (self.workloads.len(), it.clone()));
        RefMut::map(index, |it| it.queues.entry(queue.name.clone()).or_default())
    }

    fn add(&self, queues: &mut HashMap<String, QueueWorkloads>, workload: &Arc<Workload>) {
        if let Some(admission) = workload.held_admission() {
            let own = queues.entry(admission.cluster_queue.clone()).or_default();
            own.ledger.charge(admission);
            own.holders.push(workload.clone());
            own.holders_in_words.clear();
        } else if let Some(name) = quota::line_of(&self.cluster, workload) {
            let pending = &mut queues.entry(name.clone()).or_default().pending;
            pending.insert(
                self.ahead_of(workload, &self.cluster.cluster_queues[name], pending),
                workload.clone(),
            );
        }
    }

    /// How many of `pending` go before a Workload that joins them.
    pub(super) fn ahead_of(
        &self,
        workload: &Workload,
        queue: &ClusterQueue,
        pending: &[Arc<Workload>],
    ) -> usize {
        pending.partition_point(|other| {
            let [theirs, own] = [&**other, workload]
                .map(|it: &Workload| quota::line_order(self.rules(), &self.cluster, queue, it));
            theirs <= own
        })
    }
}
