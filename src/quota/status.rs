//! What `kubectl get` shows about a queue.

use super::{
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

pub fn cluster_queue_status(
    queue: &ClusterQueue,
    cluster: &Cluster,
    workloads: &[&Workload],
) -> QueueStatus {
    let members = workloads.iter().copied().filter(|it| match &it.admission {
        Some(admission) => admission.cluster_queue == queue.name,
        None => cluster.route(&it.namespace, &it.queue).is_ok_and(|(_, it)| it.name == queue.name),
    });
    summarise(readiness::cluster_queue(queue, cluster), Some(queue), members)
}

pub fn local_queue_status(
    queue: &LocalQueue,
    cluster: &Cluster,
    workloads: &[&Workload],
) -> QueueStatus {
    let members = workloads
        .iter()
        .copied()
        .filter(|it| it.namespace == queue.namespace && it.queue == queue.name);
    summarise(
        readiness::local_queue(queue, cluster),
        cluster.cluster_queues.get(&queue.cluster_queue),
        members,
    )
}

fn summarise<'a>(
    readiness: Result<(), Inactive>,
    queue: Option<&ClusterQueue>,
    members: impl Iterator<Item = &'a Workload>,
) -> QueueStatus {
    let (admitted, waiting): (Vec<_>, Vec<_>) =
        members.filter(|it| !it.is(condition::FINISHED)).partition(|it| it.holds_quota());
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
    QueueStatus {
        active,
        reason,
        message,
        pending,
        admitted: admitted.len(),
        usage: usage.collect(),
    }
}
