//! Writes what the embedded admitter decides.

mod pending_releases;

use std::{
    collections::{HashMap, HashSet},
    future::ready,
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, timeout};

use self::pending_releases::PendingReleases;
use super::{Cache, Context, CpuBudget, metrics::source};
use crate::{
    api::{self, cohort_record, workload_writes as writes},
    client::Error,
    model::{CohortRecord, PodId, Workload, eviction},
    quota::{self, Decision, ReleasedPods},
};

const CONCURRENT_WRITES: usize = 8;
/// After this many writes, a cycle stops as soon as the next one may start.
const WRITES_PER_CYCLE: usize = 32;
const RETRY: Duration = Duration::from_secs(1);
/// How long a Workload that could not be written is passed over, so that others can have its quota.
const SET_ASIDE: Duration = Duration::from_secs(5);

/// What is remembered about a Workload between cycles. Losing it in a restart does no harm.
#[derive(Clone, Copy)]
struct WorkloadState {
    /// Its resource version when first seen, as creation times have only whole seconds.
    arrival: u64,
    not_before: Instant,
}

#[derive(Default)]
struct AdmitterMemory {
    /// By UID.
    states: HashMap<String, WorkloadState>,
    /// Since when each released pod has had no quota. After a restart, it is counted for longer.
    uncharged: HashMap<PodId, Instant>,
    pending_releases: PendingReleases,
    /// When the next time limit ends.
    deadline: Option<Timestamp>,
}

impl AdmitterMemory {
    /// A decision can change with time, or with a pod, and no change to any Workload.
    fn longest_pause(&self, since: Instant) -> Duration {
        let polls = self.states.values().any(|it| it.not_before > since)
            || !self.uncharged.is_empty()
            || self.pending_releases.deleted().next().is_some();
        let left = |it| Timestamp::now().duration_until(it).try_into().unwrap_or(RETRY);
        self.deadline
            .map(left)
            .into_iter()
            .chain(polls.then_some(RETRY))
            .min()
            .unwrap_or(Duration::MAX)
    }
}

/// One write to the status of a Workload.
struct Update {
    workload: Arc<Workload>,
    /// `None` if only `cohort` changes.
    decision: Option<Decision>,
    cohort: Option<CohortRecord>,
}

/// Runs a cycle whenever the cache has changed and shows all of the previous cycle's writes.
pub async fn admit(context: Arc<Context>) -> Result<()> {
    let (mut memory, budget) = (AdmitterMemory::default(), CpuBudget::default());
    loop {
        let started = Instant::now();
        let (seen, updates) = {
            let cache = context.cache.read();
            let cycle = || cycle(&cache, &context, &mut memory, started);
            (cache.queueing_generation, budget.spend(cycle))
        };
        let wanted = updates.len();
        let outcomes: Vec<_> = stream::iter(updates)
            .enumerate()
            .take_while(|(done, _)| ready(*done < WRITES_PER_CYCLE || !budget.is_available()))
            .map(|(_, update)| {
                if let Some(Decision::Admit(admission)) = &update.decision {
                    let workload = Workload::clone(&update.workload);
                    memory
                        .pending_releases
                        .add(workload.admitted(admission.clone(), Timestamp::now()));
                }
                write(&context, update)
            })
            .buffer_unordered(CONCURRENT_WRITES)
            .collect()
            .await;
        let is_finished = outcomes.len() == wanted;
        for uid in outcomes.into_iter().flatten() {
            memory.states.entry(uid).and_modify(|it| it.not_before = Instant::now() + SET_ASIDE);
        }
        budget.wait().await;
        if is_finished {
            let pause = memory.longest_pause(started);
            let change = context.cache.wait_for(|it| it.queueing_generation != seen);
            timeout(pause, change).await.unwrap_or_default();
        }
    }
}

fn cycle(
    cache: &Cache,
    context: &Context,
    memory: &mut AdmitterMemory,
    now: Instant,
) -> Vec<Update> {
    let AdmitterMemory { states, uncharged, pending_releases, deadline } = memory;
    let mut earlier = std::mem::take(states);
    let (mut workloads, mut set_aside) = (Vec::new(), HashSet::new());
    states.reserve(earlier.len());
    for workload in cache.workloads() {
        let new =
            || (workload.uid.clone(), WorkloadState { arrival: workload.version, not_before: now });
        let (uid, state) = earlier.remove_entry(&workload.uid).unwrap_or_else(new);
        states.insert(uid, state);
        let is_due = state.not_before <= now;
        set_aside.extend((!is_due).then_some(&workload.uid));
        workloads.extend((is_due || workload.holds_quota()).then_some((state.arrival, workload)));
    }
    workloads.sort_unstable_by_key(|it| it.0);
    pending_releases.refresh(cache, now);
    let workloads: Vec<_> =
        workloads.into_iter().map(|it| it.1).chain(pending_releases.deleted()).collect();

    let settings = &context.settings;
    let (key, free_quota) = (&settings.policy.admission_taint_key, settings.eviction.free_quota);
    let pods = cache.pods().map(Arc::as_ref);
    let mut released = ReleasedPods::new(pods, &workloads, key, free_quota, Timestamp::now());
    let earlier = std::mem::take(uncharged);
    for it in &mut released.uncharged {
        let since = earlier.get(&it.pod.id).copied().unwrap_or(now);
        uncharged.insert(it.pod.id.clone(), since);
        it.age = now - since;
    }

    let mut decisions = quota::decide_with(&cache.cluster, &workloads, &released);
    for &workload in &workloads {
        if let Some(eviction) = quota::overtime(workload, Timestamp::now()) {
            decisions.retain(|(other, _)| other.uid != workload.uid);
            decisions.push((workload, eviction));
        }
    }
    *deadline = cache.workloads().filter_map(Workload::deadline).min();
    let mut updates = with_records(cache, &workloads, decisions);
    updates.retain(|it| !set_aside.contains(&it.workload.uid));
    updates
}

/// The decisions in order of urgency, and then the cohort records that are out of date.
fn with_records(
    cache: &Cache,
    workloads: &[&Workload],
    decisions: Vec<(&Workload, Decision)>,
) -> Vec<Update> {
    let decided: HashSet<_> = decisions.iter().map(|(it, _)| &it.uid).collect();
    let mut outdated = quota::outdated_records(&cache.cluster, workloads);
    outdated.retain(|it| !decided.contains(&it.uid));
    let update = |workload: &Workload, decision: Option<Decision>| {
        let cohort = match &decision {
            Some(Decision::Admit(admission)) => quota::cohort_record(&cache.cluster, admission),
            Some(Decision::Evict { .. }) => workload.cohort.clone(),
            Some(Decision::Explain(_)) => None,
            None => quota::cohort_record(&cache.cluster, workload.admission.as_ref()?),
        };
        Some(Update { workload: cache.latest(workload)?.clone(), decision, cohort })
    };
    let decisions = quota::by_urgency(decisions).into_iter();
    let updates = decisions.map(|(workload, decision)| update(workload, Some(decision)));
    updates.chain(outdated.into_iter().map(|it| update(it, None))).flatten().collect()
}

/// Returns the Workload's UID if the write failed for a reason that may last.
async fn write(context: &Context, update: Update) -> Option<String> {
    let Update { workload, decision, cohort } = update;
    let (admission, conditions) = match &decision {
        Some(decision) => decision.status(&workload, Timestamp::now()),
        None => (workload.admission.as_ref(), vec![]),
    };
    let mut body =
        writes::admission_status(context.kubernetes.kueue, &workload, admission, &conditions);
    cohort_record::set(&mut body, cohort.as_ref());
    let object = context.kubernetes.workload(&workload);
    let name = format!("{}/{}", workload.namespace, workload.name);
    let mut outcome = object.apply_status(writes::KUEUE_MANAGER, body).await;
    // The eviction comes first, as only that can give the cause.
    if outcome.is_ok()
        && matches!(decision, Some(Decision::Evict { reason: eviction::TIME_LIMIT, .. }))
    {
        outcome = object.merge(writes::deactivation(&workload)).await;
    }
    let outcome = outcome.inspect_err(|it| report_failure(context, it));
    let (version, refused) = match outcome {
        Ok(version) => {
            tracing::debug!(workload = name, ?decision, "decided");
            (version, false)
        }
        Err(error) if error.is_stale() => (workload.version + 1, false),
        // The write may have happened all the same, and the next cycle must count it if so.
        Err(_) => loop {
            match object.get().await {
                Ok(stored) => break (stored.map_or(0, |it| api::version(&it.metadata)), true),
                Err(error) => report_failure(context, &error),
            }
            sleep(RETRY).await;
        },
    };
    context.cache.until(|cache| cache.has_reached(&workload, version)).await;
    refused.then(|| workload.uid.clone())
}

/// For a call of the embedded admitter's that has failed and will be made again.
pub fn report_failure(context: &Context, error: &Error) {
    if error.is_stale() {
        return tracing::debug!(error = error.to_string(), "lost a race; retrying");
    }
    context.metrics.errors.count(source::ADMITTER);
    tracing::warn!(error = error.to_string(), "retrying");
}
