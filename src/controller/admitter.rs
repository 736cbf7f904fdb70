//! Writes what the embedded admitter decides.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::api::Patch;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{Context, cache::Cache, metrics::source};
use crate::{
    api::{self, kinds::Kind, queue_status::Status, workload_writes as writes},
    model::Workload,
    quota::{self, Decision},
};

const CONCURRENT_WRITES: usize = 8;
/// So that a long line's explanations never delay the next admission for long.
const EXPLANATIONS_PER_CYCLE: usize = 32;
const RETRY: Duration = Duration::from_secs(1);
/// How long a Workload that could not be written is passed over, so that others can have its quota.
const SET_ASIDE: Duration = Duration::from_secs(5);
const STATUS_PERIOD: Duration = Duration::from_millis(500);

/// What is remembered about a Workload between cycles. Losing it in a restart does no harm.
#[derive(Clone, Copy)]
struct Standing {
    /// Its resource version when first seen, as creation times have only whole seconds.
    arrival: u64,
    not_before: Instant,
}

/// Runs a cycle whenever the cache has changed and shows all of the previous cycle's writes.
pub async fn admit(context: Arc<Context>) -> Result<()> {
    let mut standings = HashMap::<String, Standing>::new();
    let mut updates = context.cache.updates();
    loop {
        let decisions = cycle(&context.cache.read(), &mut standings);
        let writes =
            stream::iter(decisions).map(|(workload, decision)| write(&context, workload, decision));
        let refused: Vec<_> = writes.buffer_unordered(CONCURRENT_WRITES).collect().await;
        for uid in refused.into_iter().flatten() {
            standings.entry(uid).and_modify(|it| it.not_before = Instant::now() + SET_ASIDE);
        }
        let cycle_again = if standings.values().any(|it| it.not_before + RETRY > Instant::now()) {
            RETRY
        } else {
            Duration::MAX
        };
        timeout(cycle_again, updates.changed()).await.unwrap_or(Ok(()))?;
    }
}

fn cycle(cache: &Cache, standings: &mut HashMap<String, Standing>) -> Vec<(Workload, Decision)> {
    let now = Instant::now();
    let standing = |it: &Workload| {
        standings.get(&it.uid).copied().unwrap_or(Standing { arrival: it.version, not_before: now })
    };
    *standings = cache.workloads().map(|it| (it.uid.clone(), standing(it))).collect();

    let is_due = |it: &Workload| standings[&it.uid].not_before <= now;
    let mut workloads: Vec<_> =
        cache.workloads().filter(|it| it.holds_quota() || is_due(it)).collect();
    workloads.sort_by_cached_key(|it| standings[&it.uid].arrival);
    let (explanations, changes): (Vec<_>, Vec<_>) = quota::decide(&cache.cluster, &workloads)
        .into_iter()
        .filter(|(it, _)| is_due(it))
        .partition(|(_, decision)| matches!(decision, Decision::Explain(_)));
    let chosen = changes.into_iter().chain(explanations.into_iter().take(EXPLANATIONS_PER_CYCLE));
    chosen.map(|(workload, decision)| (workload.clone(), decision)).collect()
}

/// Returns the Workload's UID if the write failed for a reason that may last.
async fn write(context: &Context, workload: Workload, decision: Decision) -> Option<String> {
    let (admission, conditions) = decision.status(&workload, Timestamp::now());
    let body =
        writes::admission_status(context.kubernetes.kueue, &workload, admission, &conditions);
    let object = context.kubernetes.object(Kind::Workload, &workload.namespace, &workload.name);
    let name = format!("{}/{}", workload.namespace, workload.name);
    let (version, refused) = match object.apply_status(writes::KUEUE_MANAGER, body).await {
        Ok(version) => {
            tracing::debug!(workload = name, ?decision, "decided");
            (version, false)
        }
        Err(error) if error.is_stale() => (workload.version + 1, false),
        Err(error) => {
            context.metrics.errors.count(source::ADMITTER);
            tracing::warn!(error = error.to_string(), "retrying");
            // The write may have happened all the same, and the next cycle must count it if so.
            loop {
                match object.read(|it| Ok(api::version(&it.metadata))).await {
                    Ok(version) => break (version.unwrap_or_default(), true),
                    Err(_) => sleep(RETRY).await,
                }
            }
        }
    };
    context.cache.until(|cache| cache.has_reached(&workload, version)).await;
    refused.then_some(workload.uid)
}

/// Keeps the status of every queue up to date, at a pace that a burst of pods cannot raise.
pub async fn report(context: Arc<Context>) -> Result<()> {
    let mut updates = context.cache.updates();
    loop {
        let outdated = outdated_statuses(&context.cache.read());
        for (kind, namespace, name, status) in &outdated {
            let patch = Patch::Merge(json!({"status": status}));
            match context.kubernetes.object(*kind, namespace, name).patch_status(patch).await {
                Err(error) if !error.is_stale() => {
                    context.metrics.errors.count(source::ADMITTER);
                    tracing::warn!(error = error.to_string(), "retrying")
                }
                _ => {}
            }
        }
        sleep(STATUS_PERIOD).await;
        if outdated.is_empty() {
            updates.changed().await?;
        }
    }
}

/// The kind, namespace, name and new status of each queue whose status is wrong.
fn outdated_statuses(cache: &Cache) -> Vec<(Kind, String, String, Status)> {
    let (cluster, now) = (&cache.cluster, Timestamp::now());
    let workloads: Vec<_> = cache.workloads().collect();
    let update = |key: &str, wanted| cache.queue_statuses.get(key)?.update(wanted, now);
    let cluster_queues = cluster.cluster_queues.iter().filter_map(|(key, queue)| {
        let status = update(key, quota::cluster_queue_status(queue, cluster, &workloads))?;
        Some((Kind::ClusterQueue, String::new(), queue.name.clone(), status))
    });
    let local_queues = cluster.local_queues.iter().filter_map(|(key, queue)| {
        let status = update(key, quota::local_queue_status(queue, cluster, &workloads))?;
        Some((Kind::LocalQueue, queue.namespace.clone(), queue.name.clone(), status))
    });
    cluster_queues.chain(local_queues).collect()
}
