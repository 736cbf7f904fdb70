//! Answers the AdmissionChecks that name Tollgate as their controller.
//!
//! It has watches of its own, which run only while there is such a check, or an edit of one to undo.

mod reconcile;
mod store;

use std::{iter, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    task::{JoinSet, yield_now},
    time::{Instant, sleep, sleep_until},
};

pub use self::store::CheckStore;
use super::{
    Cache, Context, CpuBudget, alongside,
    metrics::source,
    priority::WorkPriority,
    watch,
    work_queue::{WorkItem, WorkQueue},
    workers::{YIELD_PERIOD, report_failure},
};
use crate::{
    admission::check::needs_images,
    api::{check, kinds::Kind},
    model::Pod,
    registry::Use,
};

const ACTIVATION_RETRY: Duration = Duration::from_secs(5);

pub(super) async fn run(context: Arc<Context>) -> Result<()> {
    let cache = &context.cache;
    // Without the watches of queued pods, nothing else would see the edits of a deleted check.
    let is_always_needed = context.settings.admission_check_only;
    let has_check = |it: &Cache| is_always_needed || it.cluster.has_image_check();
    loop {
        cache.wait_for(|it| has_check(it) || it.check.has_seen_edits).await;
        let mut tasks = JoinSet::new();
        watch::start(&context, &mut tasks, watch::for_admission_check).await?;
        tasks.spawn(activate(context.clone()));
        tasks.spawn(work(context.clone()));
        tasks.spawn(follow_service_accounts(context.clone()));
        let is_over = |it: &Cache| !has_check(it) && !it.check.all().any(|job| job.is_labelled);
        alongside(&mut tasks, cache.wait_for(is_over)).await?;
        tasks.shutdown().await;
        cache.update(|it| it.check = CheckStore::default());
    }
}

/// The pods whose look-ups have to be kept fresh.
pub(super) fn waiting_pods<'a>(
    context: &'a Context,
    cache: &'a Cache,
) -> impl Iterator<Item = (&'a Pod, Use)> {
    let waiting = cache.check.all().filter(|it| needs_images(it, context.snapshot(cache)));
    waiting.flat_map(|job| {
        job.pods().map(|it| (it, if job.is_held() { Use::Held } else { Use::Waiting }))
    })
}

/// Kueue admits nothing from a ClusterQueue until all its checks are Active.
async fn activate(context: Arc<Context>) -> Result<()> {
    let (cache, kubernetes) = (&context.cache, &context.kubernetes);
    loop {
        cache.wait_for(|it| !it.check.inactive.is_empty()).await;
        let inactive = cache.read().check.inactive.clone();
        for (name, active) in inactive {
            let body = check::activation(kubernetes.kueue, &name, active, Timestamp::now());
            let object = kubernetes.object(Kind::AdmissionCheck, "", &name);
            match object.apply_status(check::FIELD_MANAGER, body).await {
                Ok(_) => {
                    tracing::info!(check = name, "activated an AdmissionCheck");
                    cache.until(|it| !it.check.inactive.contains_key(&name)).await;
                }
                Err(error) => {
                    context.metrics.errors.count(source::ADMISSION_CHECK);
                    tracing::warn!(check = name, error = error.to_string(), "retrying");
                    sleep(ACTIVATION_RETRY).await;
                }
            }
        }
    }
}

async fn work(context: Arc<Context>) -> Result<()> {
    let (cache, mut updates) = (&context.cache, context.cache.updates());
    let (budget, mut last_yield) = (CpuBudget::default(), Instant::now());
    let work_on = async |item: WorkItem<String>| {
        context.metrics.reconciles.inc();
        let reconcile = reconcile::reconcile(&context, &item, &budget);
        let outcome =
            report_failure(&context.metrics, source::ADMISSION_CHECK, &item, reconcile).await;
        (item.key, outcome)
    };
    let (mut workers, mut queue) = (FuturesUnordered::new(), WorkQueue::default());
    loop {
        if cache.read().check.needs_resync && budget.is_available() {
            let keys = budget.spend(|| cache.write_quietly().check.take_resync());
            keys.into_iter().for_each(|key| queue.push(key, WorkPriority::Resync));
        }
        let woken = cache.write_quietly().check.take_woken();
        woken.into_iter().for_each(|key| queue.push(key, WorkPriority::Changed));
        workers.extend(iter::from_fn(|| queue.pop(Instant::now())).map(&work_on));

        let resync_due = cache.read().check.needs_resync.then(|| budget.available_at());
        let due = queue.next_due().into_iter().chain(resync_due).min();
        tokio::select! {
            changed = updates.changed() => changed?,
            Some((key, outcome)) = workers.next() => queue.finish(key, outcome, Instant::now()),
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
        }
        if last_yield.elapsed() > YIELD_PERIOD {
            yield_now().await;
            last_yield = Instant::now();
        }
    }
}

/// A job that waits for want of a pull secret goes on once its ServiceAccount has one.
async fn follow_service_accounts(context: Arc<Context>) -> Result<()> {
    loop {
        sleep(context.settings.image_recheck).await;
        let accounts = context.cache.write_quietly().check.accounts_in_use();
        for account in accounts {
            if let Err(error) = reconcile::read_service_account(&context, &account).await {
                tracing::warn!(account, error = error.to_string(), "keeping its last pull secrets");
            }
        }
    }
}
