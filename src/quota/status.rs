//! What `kubectl get` shows about a queue.

use std::collections::HashMap;

use super::{
    Rules,
    ledger::Ledger,
    readiness::{self, Inactive},
};
use crate::model::{Amounts, Cluster, ClusterQueue, LocalQueue, Workload, condition};

#[derive(Clone, Debug, PartialEq)]
pub struct QueueStatus {
    pub active: bool,
    pub reason: &'static str,
    pub message: String,
    pub pending: usize,
    pub admitted: usize,
    /// By flavor, in the queue's order.
    pub usage: Vec<(String, Amounts)>,
}

/// The Workloads of each queue.
pub struct WorkloadsByQueue<'a> {
    cluster: &'a Cluster,
    by_cluster_queue: HashMap<&'a str, Vec<&'a Workload>>,
    by_local_queue: HashMap<(&'a str, &'a str), Vec<&'a Workload>>,
}

impl<'a> WorkloadsByQueue<'a> {
    pub fn new(cluster: &'a Cluster, workloads: impl IntoIterator<Item = &'a Workload>) -> Self {
        let mut by_local_queue = HashMap::<(&str, &str), Vec<_>>::new();
        for workload in workloads {
            let key = (&*workload.namespace, &*workload.queue);
            by_local_queue.entry(key).or_default().push(workload);
        }
        let mut by_cluster_queue = HashMap::<&str, Vec<_>>::new();
        for (&(namespace, queue), members) in &by_local_queue {
            let target = cluster.route(namespace, queue).ok().map(|(_, it)| &it.name);
            for &workload in members {
                let admitted_by = workload.admission.as_ref().map(|it| &it.cluster_queue);
                if let Some(name) = admitted_by.or(target) {
                    by_cluster_queue.entry(name).or_default().push(workload);
                }
            }
        }
        Self { cluster, by_cluster_queue, by_local_queue }
    }

    pub fn of_cluster_queue(&self, queue: &ClusterQueue) -> QueueStatus {
        let members = self.by_cluster_queue.get(&*queue.name);
        summarise(
            readiness::cluster_queue(Rules::Embedded, queue, self.cluster),
            Some(queue),
            members,
        )
    }

    pub fn of_local_queue(&self, queue: &LocalQueue) -> QueueStatus {
        let members = self.by_local_queue.get(&(&*queue.namespace, &*queue.name));
        let target = self.cluster.cluster_queues.get(&queue.cluster_queue);
        summarise(readiness::local_queue(Rules::Embedded, queue, self.cluster), target, members)
    }
}

fn summarise(
    readiness: Result<(), Inactive>,
    queue: Option<&ClusterQueue>,
    members: Option<&Vec<&Workload>>,
) -> QueueStatus {
    let unfinished = members.into_iter().flatten().filter(|it| !it.is(condition::FINISHED));
    let (admitted, waiting): (Vec<&Workload>, Vec<_>) = unfinished.partition(|it| it.holds_quota());
    let ledger = Ledger::of(admitted.iter().copied());
    let usage = queue.into_iter().flat_map(ClusterQueue::quotas).map(|quota| {
        let used = quota.nominal.keys().map(|it| (it.clone(), ledger.used(&quota.flavor, it)));
        (quota.flavor.clone(), used.collect())
    });
    let (active, reason, message) = match readiness {
        Ok(()) => (true, "Ready", "Can admit new workloads".into()),
        Err(Inactive { reason, message }) => (false, reason, message),
    };
    let pending = waiting.iter().filter(|it| it.active).count();
    let (admitted, usage) = (admitted.len(), usage.collect());
    QueueStatus { active, reason, message, pending, admitted, usage }
}
