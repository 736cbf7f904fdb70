//! Advances the usage counters for each scrape, and records how far, for the next leader.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep, timeout},
};

use super::{Context, metrics::source};
use crate::{
    api::{self, kinds::Kind, names::USAGE_LEASE},
    client::{Error, ObjectApi},
};

/// How long the runs that have ended are kept apart from the totals, if nobody scrapes.
const MEMORY: Duration = Duration::from_secs(600);
/// A record that is older than this is from before an uninstall or a downgrade.
const LONGEST_GAP: SignedDuration = SignedDuration::from_hours(24);
/// Anyone who can reach the metrics can cause these writes.
const SHORTEST_PERIOD: Duration = Duration::from_millis(900);
const WRITE_DEADLINE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(1);

/// Each scrape sends one of these, and waits until it is dropped.
pub type Scrape = oneshot::Sender<()>;

/// Bounds what a standby remembers.
pub async fn forget(context: Arc<Context>) -> Result<()> {
    while context.metrics.leader.get() == 0 {
        sleep(MEMORY / 10).await;
        if context.metrics.leader.get() == 0 {
            context.cache.write_quietly().runs.forget_before(Timestamp::now() - MEMORY);
        }
    }
    std::future::pending().await
}

/// `predecessor_seen` is when the last leader was last known to be alive.
pub async fn count(context: Arc<Context>, predecessor_seen: Option<Timestamp>) -> Result<()> {
    let (cache, started) = (&context.cache, Timestamp::now());
    cache.write_quietly().runs.log_from(predecessor_seen.unwrap_or(started));
    if !context.settings.serves_usage {
        loop {
            sleep(MEMORY / 10).await;
            cache.write_quietly().runs.forget_before(Timestamp::now());
        }
    }
    let from =
        last_reported(&context).await.unwrap_or(started).clamp(started - LONGEST_GAP, started);
    cache.write_quietly().runs.meter.count_from(from);

    let (sender, mut scrapes) = mpsc::channel(1);
    context.metrics.scrapes.get_or_init(|| sender);
    let (mut next_write, mut last_scrape) = (Instant::now(), from);
    let mut due = Instant::now() + MEMORY;
    loop {
        let scrape = tokio::time::timeout_at(due, scrapes.recv()).await.ok().flatten();
        let (now, is_idle) = (Timestamp::now(), cache.read().runs.meter.is_idle());
        if scrape.is_some() && !is_idle {
            if Instant::now() < next_write {
                continue;
            }
            next_write = Instant::now() + SHORTEST_PERIOD;
            if !may_report(&context, now).await {
                continue;
            }
        }
        let meter = &mut cache.write_quietly().runs.meter;
        if scrape.is_some() {
            meter.totals.expire(std::mem::replace(&mut last_scrape, now));
        }
        meter.count_until(now);
        due = Instant::now() + MEMORY;
    }
}

fn lease(context: &Context) -> ObjectApi<'_> {
    context.kubernetes.object(Kind::Lease, &context.settings.system_namespace, USAGE_LEASE)
}

async fn last_reported(context: &Context) -> Option<Timestamp> {
    loop {
        match lease(context).read(api::lease::decode).await {
            Ok(record) => return record.map(|it| it.renew_time),
            Err(error) if error.is_transient() => complain(context, &error),
            Err(error) => {
                complain(context, &error);
                return None;
            }
        }
        sleep(RETRY).await;
    }
}

/// A successor would count again whatever is shown before it is recorded. Only if the record is
/// refused for good do the counters go on without it.
async fn may_report(context: &Context, until: Timestamp) -> bool {
    let record = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": USAGE_LEASE},
        "spec": {"renewTime": MicroTime(until)},
    });
    let Ok(outcome) = timeout(WRITE_DEADLINE, lease(context).apply(record)).await else {
        return false;
    };
    outcome.inspect_err(|it| complain(context, it)).map_or_else(|it| it.is_refusal(), |_| true)
}

fn complain(context: &Context, error: &Error) {
    context.metrics.errors.count(source::USAGE);
    if context.is_new(&error.to_string()) {
        tracing::warn!(error = error.to_string(), "usage may be miscounted at a change of leader");
    }
}
