//! Keeps the status of every queue up to date for the embedded admitter.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;

use super::{Cache, Context, CpuBudget, admitter::report_failure};
use crate::{
    api::{kinds::Kind, queue_status::QueueStatusBody},
    quota::WorkloadsByQueue,
};

/// The shortest time between rounds of writes, however fast pods arrive.
const PERIOD: Duration = Duration::from_millis(500);

pub async fn report(context: Arc<Context>) -> Result<()> {
    let budget = CpuBudget::default();
    loop {
        let (seen, outdated) = {
            let cache = context.cache.read();
            (cache.queueing_generation, budget.spend(|| outdated_statuses(&cache)))
        };
        for (kind, namespace, name, status) in &outdated {
            let queue = context.kubernetes.object(*kind, namespace, name);
            if let Err(error) = queue.merge_status(json!({"status": status})).await {
                report_failure(&context, &error);
            }
        }
        sleep(PERIOD).await;
        budget.wait().await;
        if outdated.is_empty() {
            context.cache.wait_for(|it| it.queueing_generation != seen).await;
        }
    }
}

/// The kind, namespace, name and new status of each queue whose status is wrong.
fn outdated_statuses(cache: &Cache) -> Vec<(Kind, String, String, QueueStatusBody)> {
    let (cluster, now) = (&cache.cluster, Timestamp::now());
    let by_queue = WorkloadsByQueue::new(cluster, cache.workloads());
    let update = |key: &str, wanted| cache.queue_statuses.get(key)?.update(wanted, now);
    let cluster_queues = cluster.cluster_queues.iter().filter_map(|(key, queue)| {
        let status = update(key, by_queue.of_cluster_queue(queue))?;
        Some((Kind::ClusterQueue, String::new(), queue.name.clone(), status))
    });
    let local_queues = cluster.local_queues.iter().filter_map(|(key, queue)| {
        let status = update(key, by_queue.of_local_queue(queue))?;
        Some((Kind::LocalQueue, queue.namespace.clone(), queue.name.clone(), status))
    });
    cluster_queues.chain(local_queues).collect()
}
