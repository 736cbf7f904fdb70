//! Publishes when waiting work is expected to start, in one ConfigMap for each namespace.
//!
//! Tenants cannot read the Workloads that are ahead of theirs. No pod or Workload is written to.

mod schedule;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use tokio::{
    task::{JoinSet, spawn_blocking},
    time::{Instant, sleep},
};

use self::schedule::{LONGEST_PAUSE, PERIOD, Schedule};
use super::{AdmitterKind, Cache, Context, metrics::source, watch};
use crate::{
    api::{self, Decoded, estimates::Published, kinds::Kind, names},
    client::{Error, Selector},
    estimate::{Basis, Estimate, Input, Work, estimate, quota_of},
    model::{Flavor, Workload},
    quota::Rules,
};

const BETWEEN_WRITES: Duration = Duration::from_millis(200);
/// So estimates take at most a twentieth of a core.
const PAUSE_PER_WORK: u32 = 20;

pub async fn publish(context: Arc<Context>) -> Result<()> {
    let (cache, mut watches) = (&context.cache, JoinSet::new());
    let (mut schedule, mut has_jobs) = (Schedule::default(), false);
    let (mut seen, mut idle) = (None, (Instant::now(), PERIOD));
    let mut pause = Duration::from_secs(1);
    watch::start(&context, &mut watches, watch::estimates).await?;
    loop {
        sleep(std::mem::replace(&mut pause, PERIOD)).await;
        // Anyone who may edit a namespace can change or delete its ConfigMap.
        if schedule.set_existing(&cache.read().estimates) {
            seen = None;
        }
        // With nothing changing, only the passing of time can outdate an estimate.
        let generations = Some(cache.read().generations());
        if std::mem::replace(&mut seen, generations) != generations {
            idle = (Instant::now(), PERIOD);
        } else if idle.0.elapsed() >= idle.1 {
            idle = (Instant::now(), (idle.1 * 2).min(LONGEST_PAUSE));
        } else if !schedule.has_put_off_a_write {
            continue;
        }

        let (mut lists, is_on) = (BTreeMap::new(), context.settings.publishes_estimates);
        if is_on && !has_jobs && cache.read().workloads().any(|it| it.job().is_some()) {
            watch::start(&context, &mut watches, watch::jobs).await?;
            cache.write_quietly().learn_owners_of_finished_jobs();
            has_jobs = true;
        }
        // With the setting off, this still deletes what was published before.
        if is_on && cache.read().workloads().any(Workload::wants_quota) {
            let input = input(&context).await;
            let started = Instant::now();
            // This thread also renews the Lease and releases pods, so another does the work.
            match spawn_blocking(|| by_namespace(input)).await {
                Ok(made) => lists = made,
                Err(_) => {
                    context.metrics.errors.count(source::ESTIMATES);
                    tracing::error!("the estimate panicked; retrying");
                    continue;
                }
            }
            pause = pause.max(started.elapsed() * PAUSE_PER_WORK).min(LONGEST_PAUSE);
        }
        for (namespace, list) in schedule.writes(lists, Instant::now()) {
            let outcome = write(&context, &namespace, list.as_ref()).await;
            let is_written = outcome.inspect_err(|it| complain(&context, it)).is_ok();
            schedule.note_write(namespace, list, is_written, Instant::now());
            sleep(BETWEEN_WRITES).await;
        }
    }
}

async fn input(context: &Context) -> Input {
    let mut input = from_cache(context, &context.cache.read());
    let Input { cluster, rules: Rules::Kueue, lacks_settings, .. } = &mut input else {
        return input;
    };
    // Nothing else in the controller needs these, and there are few, so they are not watched.
    if cluster.cluster_queues.values().any(|it| it.cohort.is_some()) {
        let found = list(context, Kind::Cohort, api::queue::decode_cohort).await;
        *lacks_settings |= found.map(|it| cluster.cohorts = it).is_none();
    }
    if cluster.flavors.values().any(Flavor::is_topology_aware) {
        let found = list(context, Kind::Topology, api::queue::decode_topology).await;
        *lacks_settings |= found.map(|it| cluster.topologies = it).is_none();
    }
    input
}

fn from_cache(context: &Context, cache: &Cache) -> Input {
    let is_kueue = context.settings.admitter == AdmitterKind::Kueue;
    let live = cache.shared_workloads().filter(|it| it.holds_quota() || it.wants_quota());
    let work = live.map(|workload| Work {
        workload: workload.clone(),
        pods: workload.pods().filter_map(|it| cache.pod(it)).cloned().collect(),
        job: cache.job_of(workload).cloned(),
    });
    Input {
        rules: if is_kueue { Rules::Kueue } else { Rules::Embedded },
        cluster: quota_of(&cache.cluster),
        lacks_settings: is_kueue && cache.cluster.kueue.configuration.is_none(),
        work: work.collect(),
        history: cache.runs.history.clone(),
        free_quota: context.settings.eviction.free_quota,
        now: Timestamp::now(),
    }
}

/// A kind that this Kueue lacks has no objects.
async fn list<T>(
    context: &Context,
    kind: Kind,
    decode: fn(&DynamicObject) -> Decoded<T>,
) -> Option<BTreeMap<String, T>> {
    let mut found = BTreeMap::new();
    for kind in kind.and_earlier() {
        let keep =
            |it: DynamicObject| found.extend(decode(&it).ok().map(|own| (it.name_any(), own)));
        match context.kubernetes.list(kind, "", &Selector::default(), keep).await {
            Ok(()) => break,
            Err(error) if error.code() == Some(404) => {}
            Err(error) => {
                complain(context, &error);
                return None;
            }
        }
    }
    Some(found)
}

fn by_namespace(input: Input) -> BTreeMap<String, Published> {
    let (now, workloads) =
        (input.now, Vec::from_iter(input.work.iter().map(|it| it.workload.clone())));
    let (estimates, mut lists) = (estimate(input), BTreeMap::<_, Vec<_>>::new());
    for workload in &workloads {
        let is_new = now.duration_since(workload.created).unsigned_abs() < PERIOD;
        // One that is just passing through is not worth a write.
        let waits = |it: &&Estimate| !(is_new && it.grounds.basis.contains(&Basis::FreeQuota));
        if let Some(own) = estimates.get(&workload.uid).filter(waits) {
            lists.entry(&workload.namespace).or_default().push((&*workload.uid, own));
        }
    }
    lists.into_iter().map(|(namespace, it)| (namespace.clone(), Published::new(it, now))).collect()
}

/// A namespace in which nothing waits has no ConfigMap.
async fn write(context: &Context, namespace: &str, list: Option<&Published>) -> Result<(), Error> {
    let object = context.kubernetes.object(Kind::ConfigMap, namespace, names::ESTIMATES);
    let outcome = match list {
        Some(list) => object.apply(list.config_map()).await.map(drop),
        None => object.delete_by_name().await,
    };
    outcome.or_else(
        |it| if it.code() == Some(404) || it.is_namespace_gone() { Ok(()) } else { Err(it) },
    )
}

fn complain(context: &Context, error: &Error) {
    context.metrics.errors.count(source::ESTIMATES);
    if context.is_new(&error.to_string()) {
        tracing::warn!(
            error = error.to_string(),
            "tenants' estimates may be missing or out of date"
        );
    }
}
