//! Takes each woken pod or group one step further.

use std::{collections::BTreeSet, iter, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use tokio::{
    task::yield_now,
    time::{Instant, interval, sleep_until},
};

use super::{
    Context,
    cache::{Cache, Key},
    group, images,
    metrics::source,
    perform::{Performer, is_hopeless},
    priority::WorkPriority,
    work_queue::{Job, Outcome, WorkQueue},
};
use crate::{
    admission::{PodState, Step, next_step, reason},
    api::{self, kinds::Kind, workload_writes},
    client::Error,
    model::{Notice, Parking, Phase, Pod, PodId, Workload, condition},
};

/// No watch shows a pod that has lost its queue label, but it may still hold quota.
pub const UNWATCHED_POLL: Duration = Duration::from_secs(5);
/// A write that fails this often is more than a race, and the pod's owner should know.
const FAILURES_BEFORE_NOTICE: u32 = 3;
const LEFTOVERS_PERIOD: Duration = Duration::from_secs(300);
const LONGEST_TURN: Duration = Duration::from_millis(2);

const DISRUPTION_BUDGET: &str = "DisruptionBudget";

pub async fn run(context: Arc<Context>) -> Result<()> {
    // Not tasks: those are over-aligned, and glibc does not reuse such memory well.
    let mut workers = FuturesUnordered::new();
    let mut queue = WorkQueue::default();
    let (cache, mut updates) = (&context.cache, context.cache.updates());
    let (mut leftovers, mut turn) = (interval(LEFTOVERS_PERIOD), Instant::now());
    loop {
        if cache.read().needs_sweep() && context.sweeps.is_due() {
            let sweep = || {
                cache.take_swept().into_iter().for_each(|it| queue.push(it, WorkPriority::Swept))
            };
            context.sweeps.timing(sweep);
        }
        cache.take_woken().into_iter().for_each(|key| queue.push(key, WorkPriority::Changed));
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
        // A sweep's looks wait for nothing, and would keep the thread from watches and the Lease.
        if turn.elapsed() > LONGEST_TURN {
            yield_now().await;
            turn = Instant::now();
        }
    }
}

async fn work(context: &Context, job: Job) -> (Key, Outcome) {
    // A bug that one pod triggers must not stop the others.
    let outcome = AssertUnwindSafe(reconcile(context, &job)).catch_unwind().await;
    (job.key, outcome.unwrap_or(Outcome::Failed))
}

async fn reconcile(context: &Context, job: &Job) -> Outcome {
    let (id, failures) = (&job.key, job.failures);
    context.metrics.reconciles.inc();
    let outcome = match id {
        Key::Pod(pod) => advance(context, pod, job).await,
        Key::Group(group) => Box::pin(group::advance(context, group, job)).await,
    };
    outcome.unwrap_or_else(|error| {
        if error.caused_by(DISRUPTION_BUDGET).is_some() {
            tracing::debug!(pod = %id, "a disruption budget forbids the eviction; retrying");
        } else if error.may_be_a_lost_race() && failures < FAILURES_BEFORE_NOTICE {
            tracing::debug!(pod = %id, error = error.to_string(), "lost a race; retrying");
        } else {
            context.metrics.errors.count(source::POD);
            tracing::warn!(pod = %id, error = error.to_string(), "retrying");
        }
        Outcome::Failed
    })
}

async fn advance(context: &Context, id: &PodId, job: &Job) -> Result<Outcome, Error> {
    let (mut state, was_stray, disrupted) = {
        let cache = context.cache.read();
        (cache.pod_state(id), cache.is_stray(id), cache.disrupted.get(id).cloned())
    };
    if let Some(object) = disrupted {
        let performer = Performer { context, id, pod: None, failures: job.failures };
        Box::pin(performer.save_disrupted(&object)).await?;
        return Ok(Outcome::AgainIn(Duration::ZERO));
    }
    let watched = state.pod.is_some();
    let mut step = paced(context, job, || decide(context, &state));
    let priority = WorkPriority::of_pod(&state, &step);
    if !job.priority.covers(priority) {
        return Ok(Outcome::Deferred(priority));
    }
    let mut turn = None;
    if context.takes_fixed_room(&step) {
        turn = Some(context.room.lock().await);
        state = context.cache.read().pod_state(id);
        step = decide(context, &state);
    }
    if step.needs_confirmation() || (was_stray && !watched) {
        state = Box::pin(read_afresh(context, id, state)).await?;
        step = decide(context, &state);
        // Only the cache can tell whether the quota is overbooked, and it is about to catch up.
        if matches!(step, Step::Release(..)) {
            return Ok(Outcome::Done);
        }
    }
    let stray = state.pod.clone().filter(|_| !watched && needs_following(&state, &step));
    let is_stray = stray.is_some();
    if is_stray || was_stray {
        context.cache.update(|cache| cache.set_stray(id, stray));
    }
    let performer = Performer { context, id, pod: state.pod.as_deref(), failures: job.failures };
    let outcome = act(&performer, &step, job.priority).await;
    drop(turn);
    if let (Err(error), Step::Release(workload, _)) = (&outcome, &step)
        && let Some(parking) = parking_after(error, job.failures, workload)
    {
        // A release whose answer was lost may have gone through earlier.
        let fresh = Box::pin(read_afresh(context, id, state.clone())).await?;
        if fresh.pod.is_some_and(|it| context.can_park(&it, workload)) {
            Box::pin(performer.perform(&Step::Park(workload.clone(), parking))).await?;
        }
    }
    Ok(match (outcome?, step) {
        (_, Step::Wait(_)) if is_stray => Outcome::AgainIn(UNWATCHED_POLL),
        (Some(wait), _) => Outcome::AgainIn(wait),
        (None, _) if is_stray => Outcome::AgainIn(Duration::ZERO),
        (None, _) => Outcome::Done,
    })
}

/// A sweep's decisions put off the next sweep.
pub fn paced<T>(context: &Context, job: &Job, decide: impl FnOnce() -> T) -> T {
    if job.priority == WorkPriority::Swept { context.sweeps.timing(decide) } else { decide() }
}

/// Takes a step, and says when to look again if no change comes first.
pub async fn act(
    performer: &Performer<'_>,
    step: &Step,
    priority: WorkPriority,
) -> Result<Option<Duration>, Error> {
    if let (Step::Evict(eviction), Some(pod)) = (step, performer.pod)
        && let Some(wait) = performer.context.deletion_limit.wait_for(pod, eviction)
    {
        performer.context.metrics.deferred_deletions.inc();
        return Ok(Some(wait));
    }
    if let Step::Wait(until) = step {
        // A registry's new answer wakes the pod itself, so a sweep need not look for one.
        if priority != WorkPriority::Swept {
            Box::pin(performer.correct_evidence()).await?;
        }
        return Ok(
            until.map(|it| Timestamp::now().duration_until(it).try_into().unwrap_or_default())
        );
    }
    // Boxed, so that the many looks which write nothing stay small.
    if let Err(error) = Box::pin(performer.perform(step)).await {
        // Whatever has refused the write may refuse this one too, and the first error says more.
        _ = Box::pin(tell_once(performer, explain(step, &error, performer.failures))).await;
        return Err(error);
    }
    Ok(None)
}

/// The words of an error can differ each time, so only a new reason is worth a write.
pub async fn tell_once(performer: &Performer<'_>, notice: Option<Notice>) -> Result<(), Error> {
    let told = performer.pod.and_then(|it| it.waiting.as_ref()).map(|it| &it.reason);
    match notice.filter(|it| told != Some(&it.reason)) {
        Some(notice) => performer.perform(&Step::Notify(notice)).await,
        None => Ok(()),
    }
}

/// What the pod's owner should know of a write that keeps it waiting, if anything.
pub fn refusal(error: &Error, failures: u32) -> Option<Notice> {
    (error.code().is_some() && failures >= FAILURES_BEFORE_NOTICE)
        .then(|| Notice::new(reason::WRITE_REFUSED, format!("Tollgate {error}")))
}

/// A pod whose release is refused must not keep the quota from others.
pub fn parking_after(error: &Error, failures: u32, workload: &Workload) -> Option<Parking> {
    let notice = refusal(error, failures).filter(|_| is_hopeless(error, failures))?;
    Some(Parking::with_back_off(workload, notice, Timestamp::now()))
}

/// Whether a pod that no watch shows still holds quota, runs without any, or has a step to take.
fn needs_following(state: &PodState, step: &Step) -> bool {
    let runs_free =
        |it: &Arc<Pod>| it.released_by.is_some() && it.bypass.is_some() && it.phase == Phase::Live;
    state.saved
        || (state.seated && state.pod.iter().any(|it| it.phase == Phase::Live))
        || !matches!(step, Step::Wait(_))
        || state.workloads.iter().any(|it| it.marked && !it.is(condition::FINISHED))
        || state.pod.iter().any(runs_free)
}

/// What the pod's owner should know of a failed step, if anything.
fn explain(step: &Step, error: &Error, failures: u32) -> Option<Notice> {
    let blocked = |why: &str| {
        Notice::new(
            reason::EVICTION_BLOCKED,
            format!("The pod has to give up its quota, but: {why}"),
        )
    };
    match step {
        Step::Submit(_) | Step::Release(..) | Step::Adopt(_) => refusal(error, failures),
        Step::Evict(eviction) if eviction.is_ordered() => {
            match error.caused_by(DISRUPTION_BUDGET) {
                Some(why) => Some(blocked(why)),
                None => refusal(error, failures).map(|it| blocked(&it.message)),
            }
        }
        _ => None,
    }
}

fn decide(context: &Context, state: &PodState) -> Step {
    let cache = context.cache.read();
    let images = state.pod.as_ref().and_then(|pod| images::if_needed(pod, &cache, context));
    let snapshot = cache.snapshot(&context.settings.policy);
    next_step(state, snapshot, &context.settings.rules, images.as_deref(), Timestamp::now())
}

/// The pod is read first, so that a release is never judged by a Workload from before it.
async fn read_afresh(context: &Context, id: &PodId, cached: PodState) -> Result<PodState, Error> {
    let object = |kind, name| context.kubernetes.object(kind, &id.namespace, name);
    let pod = object(Kind::Pod, &id.name).read(api::pod::decode).await?.filter(|it| it.id == *id);

    // Another replica may have made the pod's Workload a moment ago.
    let usual = pod.as_ref().map(|_| workload_writes::name_for(id));
    let names: BTreeSet<_> = cached.workloads.iter().map(|it| &it.name).chain(&usual).collect();
    let mut workloads = Vec::new();
    for name in names {
        let fresh = object(Kind::Workload, name).read(api::workload::decode).await?;
        workloads.extend(fresh.filter(|it| it.pod.as_ref() == Some(id)).map(Arc::new));
    }
    let preemptor = context.cache.read().preemptor_of(&workloads);
    Ok(PodState { pod: pod.map(Arc::new), workloads, preemptor, ..cached })
}
