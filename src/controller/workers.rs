//! Runs a reconcile for each pod or group that the cache has woken, many at a time.

use std::{fmt::Display, iter, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    task::yield_now,
    time::{Instant, interval, sleep_until},
};
use tracing::field::display;

use super::{
    Cache, Context, Key, Metrics, ReconcileResult, WorkItem,
    metrics::source,
    priority::WorkPriority,
    reconcile::{DISRUPTION_BUDGET, FAILURES_BEFORE_NOTICE, reconcile},
    work_queue::WorkQueue,
};
use crate::client::Error;

const LEFTOVERS_PERIOD: Duration = Duration::from_secs(300);
pub const YIELD_PERIOD: Duration = Duration::from_millis(2);

pub async fn run(context: Arc<Context>) -> Result<()> {
    // Futures, not spawned tasks: a task's memory is over-aligned, and glibc reuses that poorly.
    let mut workers = FuturesUnordered::new();
    let mut queue = WorkQueue::default();
    let (cache, mut updates) = (&context.cache, context.cache.updates());
    let (mut leftovers, mut last_yield) = (interval(LEFTOVERS_PERIOD), Instant::now());
    loop {
        if cache.read().needs_resync() && context.resync_budget.is_available() {
            context.resync_budget.spend(|| {
                let keys = cache.write_quietly().take_resync();
                keys.into_iter().for_each(|key| queue.push(key, WorkPriority::Resync));
            });
        }
        let woken = cache.write_quietly().take_woken();
        woken.into_iter().for_each(|key| queue.push(key, WorkPriority::Changed));
        workers.extend(iter::from_fn(|| queue.pop(Instant::now())).map(|it| work(&context, it)));
        context.metrics.backlog.set(queue.backlog().try_into().unwrap_or(i64::MAX));

        let resync_due = cache.read().needs_resync().then(|| context.resync_budget.available_at());
        let due = queue.next_due().into_iter().chain(resync_due).min();
        tokio::select! {
            changed = updates.changed() => changed?,
            _ = leftovers.tick() => cache.update(Cache::wake_leftovers),
            Some((key, outcome)) = workers.next() => queue.finish(key, outcome, Instant::now()),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
        // A reconcile that writes nothing never awaits, so a long run of them would keep this
        // thread from the watches and the Lease.
        if last_yield.elapsed() > YIELD_PERIOD {
            yield_now().await;
            last_yield = Instant::now();
        }
    }
}

async fn work(context: &Context, item: WorkItem) -> (Key, ReconcileResult) {
    context.metrics.reconciles.inc();
    let outcome =
        report_failure(&context.metrics, source::POD, &item, reconcile(context, &item)).await;
    (item.key, outcome)
}

pub async fn report_failure(
    metrics: &Metrics,
    source: &str,
    WorkItem { key, failures, .. }: &WorkItem<impl Display>,
    reconcile: impl Future<Output = Result<ReconcileResult, Error>>,
) -> ReconcileResult {
    let is_pod = source == source::POD;
    let (pod, workload) = (is_pod.then(|| display(key)), (!is_pod).then(|| display(key)));
    // A bug that one pod triggers must not stop the others.
    match AssertUnwindSafe(reconcile).catch_unwind().await {
        Ok(Ok(outcome)) => return outcome,
        Ok(Err(error)) if error.caused_by(DISRUPTION_BUDGET).is_some() => {
            tracing::debug!(pod, "a disruption budget forbids the eviction; retrying");
        }
        Ok(Err(error)) if error.may_be_a_lost_race() && *failures < FAILURES_BEFORE_NOTICE => {
            tracing::debug!(pod, workload, error = error.to_string(), "lost a race; retrying");
        }
        Ok(Err(error)) => {
            metrics.errors.count(source);
            tracing::warn!(pod, workload, error = error.to_string(), "retrying");
        }
        Err(_) => {
            metrics.errors.count(source);
            tracing::error!(pod, workload, "the reconcile panicked; retrying");
        }
    }
    ReconcileResult::Failed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{controller::shared_cache::SharedCache, model::fixtures::pod};

    #[tokio::test]
    async fn a_panic_is_counted_as_an_error_and_retried() {
        let (metrics, cache) = (Metrics::new(Arc::default()), SharedCache::new(Cache::default()));
        let item =
            WorkItem { key: Key::Pod(pod("").id), priority: WorkPriority::Changed, failures: 0 };
        let outcome = report_failure(&metrics, source::POD, &item, async { panic!("a bug") }).await;
        assert_eq!(outcome, ReconcileResult::Failed);
        let page = metrics.render(&cache).unwrap();
        assert!(page.contains("tollgate_errors_total{source=\"pod\"} 1\n"), "{page}");
    }
}
