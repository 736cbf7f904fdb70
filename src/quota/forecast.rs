//! Who holds a queue's quota, who waits for it, and what one more Workload would get.

use super::{
    assignment::{Account, Offer},
    cycle::{behind_others, turn},
};
use crate::model::{Cluster, ClusterQueue, QueueingStrategy, Workload, condition};

pub fn holders<'a>(queue: &ClusterQueue, workloads: &[&'a Workload]) -> Vec<&'a Workload> {
    let holds = |it: &&Workload| {
        it.holds_quota() && it.admission.iter().any(|it| it.cluster_queue == queue.name)
    };
    workloads.iter().copied().filter(holds).collect()
}

/// In the order in which they are served.
pub fn line<'a>(
    cluster: &Cluster,
    queue: &ClusterQueue,
    workloads: &[&'a Workload],
) -> Vec<&'a Workload> {
    let waits = |it: &&Workload| {
        it.admission.is_none()
            && it.active
            && !it.deleting
            && !it.is(condition::FINISHED)
            && cluster.route(&it.namespace, &it.queue).is_ok_and(|(_, it)| it.name == queue.name)
    };
    let mut line: Vec<_> = workloads.iter().copied().filter(waits).collect();
    line.sort_by_key(|it| (turn(it), it.version));
    line
}

/// The offer for `newcomer` once those ahead of it have had theirs, or why it would wait.
pub fn forecast<'a>(
    cluster: &'a Cluster,
    queue: &'a ClusterQueue,
    workloads: &[&'a Workload],
    newcomer: &Workload,
) -> Result<Offer<'a>, String> {
    let mut account = Account::new(cluster, queue, holders(queue, workloads));
    for ahead in line(cluster, queue, workloads).into_iter().filter(|it| turn(it) <= turn(newcomer))
    {
        let is_served = account.reserve(ahead).is_ok_and(|it| it.fits_now);
        if !is_served && queue.strategy == QueueingStrategy::StrictFifo {
            return Err(behind_others(queue));
        }
    }
    account.reserve(newcomer)
}
