//! Runs a reconcile for each pod or group that the cache has woken, many at a time.

use std::{iter, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use tokio::{
    task::yield_now,
    time::{Instant, interval, sleep_until},
};

use super::{
    Context,
    cache::{Cache, Key},
    metrics::{Metrics, source},
    priority::WorkPriority,
    reconcile::{DISRUPTION_BUDGET, FAILURES_BEFORE_NOTICE, reconcile},
    work_queue::{Job, Outcome, WorkQueue},
};
use crate::client::Error;

const LEFTOVERS_PERIOD: Duration = Duration::from_secs(300);
const LONGEST_TURN: Duration = Duration::from_millis(2);

pub async fn run(context: Arc<Context>) -> Result<()> {
    // Futures, not spawned tasks: a task's memory is over-aligned, and glibc reuses that poorly.
    let mut workers = FuturesUnordered::new();
    let mut queue = WorkQueue::default();
    let (cache, mut updates) = (&context.cache, context.cache.updates());
    let (mut leftovers, mut turn) = (interval(LEFTOVERS_PERIOD), Instant::now());
    loop {
        if cache.read().needs_sweep() && context.sweeps.is_due() {
            context.sweeps.timing(|| {
                let keys = cache.write_quietly().take_swept();
                keys.into_iter().for_each(|key| queue.push(key, WorkPriority::Swept));
            });
        }
        let woken = cache.write_quietly().take_woken();
        woken.into_iter().for_each(|key| queue.push(key, WorkPriority::Changed));
        workers.extend(iter::from_fn(|| queue.pop(Instant::now())).map(|it| work(&context, it)));
        context.metrics.backlog.set(queue.backlog().try_into().unwrap_or(i64::MAX));

        let sweep_due = cache.read().needs_sweep().then(|| context.sweeps.next());
        let due = queue.next_due().into_iter().chain(sweep_due).min();
        tokio::select! {
            changed = updates.changed() => changed?,
            _ = leftovers.tick() => cache.update(Cache::wake_leftovers),
            Some((key, outcome)) = workers.next() => queue.finish(key, outcome, Instant::now()),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
        // A reconcile that writes nothing never awaits, so a long run of them would keep this
        // thread from the watches and the Lease.
        if turn.elapsed() > LONGEST_TURN {
            yield_now().await;
            turn = Instant::now();
        }
    }
}

async fn work(context: &Context, job: Job) -> (Key, Outcome) {
    context.metrics.reconciles.inc();
    let outcome = report_failure(&context.metrics, &job, reconcile(context, &job)).await;
    (job.key, outcome)
}

async fn report_failure(
    metrics: &Metrics,
    Job { key, failures, .. }: &Job,
    reconcile: impl Future<Output = Result<Outcome, Error>>,
) -> Outcome {
    // A bug that one pod triggers must not stop the others.
    match AssertUnwindSafe(reconcile).catch_unwind().await {
        Ok(Ok(outcome)) => return outcome,
        Ok(Err(error)) if error.caused_by(DISRUPTION_BUDGET).is_some() => {
            tracing::debug!(pod = %key, "a disruption budget forbids the eviction; retrying");
        }
        Ok(Err(error)) if error.may_be_a_lost_race() && *failures < FAILURES_BEFORE_NOTICE => {
            tracing::debug!(pod = %key, error = error.to_string(), "lost a race; retrying");
        }
        Ok(Err(error)) => {
            metrics.errors.count(source::POD);
            tracing::warn!(pod = %key, error = error.to_string(), "retrying");
        }
        Err(_) => {
            metrics.errors.count(source::POD);
            tracing::error!(pod = %key, "the reconcile panicked; retrying");
        }
    }
    Outcome::Failed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{controller::shared_cache::SharedCache, model::fixtures::pod};

    #[tokio::test]
    async fn a_panic_is_counted_as_an_error_and_retried() {
        let (metrics, cache) = (Metrics::new(Arc::default()), SharedCache::new(Cache::default()));
        let job = Job { key: Key::Pod(pod("").id), priority: WorkPriority::Changed, failures: 0 };
        let outcome = report_failure(&metrics, &job, async { panic!("a bug") }).await;
        assert_eq!(outcome, Outcome::Failed);
        let page = metrics.render(&cache).unwrap();
        assert!(page.contains("tollgate_errors_total{source=\"pod\"} 1\n"), "{page}");
    }
}
