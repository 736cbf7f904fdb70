//! One reconcile of a lone pod or a pod group: read, assess, plan, confirm, write.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::{
    Context,
    cache::Key,
    observe::{CONCURRENT_CALLS, ObservedObjects},
    perform::{Performer, is_hopeless},
    priority::WorkPriority,
    work_queue::{Job, Outcome},
    workloads,
};
use crate::{
    admission::{
        Plan, PodAction, PodStep, WorkloadAction, WorkloadChange, assess, can_park, plan, reason,
    },
    client::Error,
    model::{Notice, Parking, Phase, Pod, PodId, condition},
};

/// No watch shows a pod that has lost its queue label, but it may still hold quota.
const UNWATCHED_POLL: Duration = Duration::from_secs(5);
/// A write that fails this often is more than a race, and the pod's owner should know.
pub const FAILURES_BEFORE_NOTICE: u32 = 3;
pub const DISRUPTION_BUDGET: &str = "DisruptionBudget";

/// Futures that write are boxed throughout, so that the many reconciles which do not stay small.
pub async fn reconcile(context: &Context, job: &Job) -> Result<Outcome, Error> {
    let (mut was_stray, mut disrupted) = (false, None);
    if let Key::Pod(id) = &job.key {
        let cache = context.cache.read();
        (was_stray, disrupted) =
            (cache.is_stray(id), cache.disrupted.get(id).cloned().zip(Some(id)));
    }
    if let Some((object, id)) = disrupted {
        let performer = Performer { context, id, pod: None, failures: job.failures };
        Box::pin(performer.save_disrupted(&object)).await?;
        return Ok(Outcome::AgainIn(Duration::ZERO));
    }

    let mut observed = ObservedObjects::read(context, &job.key).await?;
    let is_watched = !observed.pods.is_empty();
    // The time that a sweep's decisions take puts off the next sweep.
    let mut plan = match job.priority {
        WorkPriority::Swept => context.sweeps.timing(|| decide(context, &observed)),
        _ => decide(context, &observed),
    };
    let (first_pod, workload) = (observed.pods.values().next(), observed.workloads.first());
    let priority = WorkPriority::of(&plan, first_pod.map(Arc::as_ref), workload.map(Arc::as_ref));
    if !job.priority.covers(priority) {
        return Ok(Outcome::Deferred(priority));
    }
    let mut _room = None;
    if takes_fixed_room(context, &plan) {
        _room = Some(context.room.lock().await);
        observed = ObservedObjects::read(context, &job.key).await?;
        plan = decide(context, &observed);
    }
    if plan.needs_confirmation() || (was_stray && !is_watched) {
        let Some(fresh) = Box::pin(observed.read_afresh(context)).await? else {
            return Ok(Outcome::AgainIn(UNWATCHED_POLL));
        };
        (plan, observed) = (decide(context, &fresh), fresh);
        // Only the cache can tell whether the quota is overbooked, and it is about to catch up.
        if matches!(job.key, Key::Pod(_)) && releases(&plan).next().is_some() {
            return Ok(Outcome::Done);
        }
    }

    let mut poll = observed.has_unwatched_member.then_some(UNWATCHED_POLL);
    let mut fallback = Outcome::Done;
    if let Key::Pod(id) = &job.key {
        let is_stray =
            |pod: &&Arc<Pod>| !is_watched && needs_polling(context, pod, &observed, &plan);
        let stray = observed.pods.get(id).filter(is_stray).cloned();
        match (&stray, plan.has_writes()) {
            (Some(_), true) => fallback = Outcome::AgainIn(Duration::ZERO),
            (Some(_), false) => poll = Some(UNWATCHED_POLL),
            (None, _) => {}
        }
        if stray.is_some() || was_stray {
            context.cache.update(|cache| cache.set_stray(id, stray));
        }
    }
    // A sweep has no record of images to correct, as a registry's new answer wakes the pod itself.
    let wait = if job.priority == WorkPriority::Swept && !plan.has_writes() {
        plan.pods.iter().filter_map(|(_, step)| wait_of(step)).min()
    } else {
        Box::pin(follow(context, job, &observed, &plan)).await?
    };
    Ok(wait.into_iter().chain(poll).min().map_or(fallback, Outcome::AgainIn))
}

fn decide(context: &Context, observed: &ObservedObjects<'_>) -> Plan {
    let (cache, settings, now) = (context.cache.read(), &context.settings, Timestamp::now());
    let input = observed.input(context, &cache);
    plan(assess(&input, cache.snapshot(&settings.policy), &settings.rules, now), now)
}

/// The flavors of each release.
fn releases(plan: &Plan) -> impl Iterator<Item = &[String]> {
    plan.pods.iter().filter_map(|(_, step)| match step {
        PodStep::Act(PodAction::Release(_, release)) => Some(&release.flavors[..]),
        _ => None,
    })
}

fn takes_fixed_room(context: &Context, plan: &Plan) -> bool {
    let is_fixed =
        |name: &String| context.cache.read().cluster.flavor(name).is_ok_and(|it| it.is_fixed_pool);
    releases(plan).flatten().any(is_fixed)
}

/// Whether a pod that no watch shows still holds quota, runs without any, or needs a write.
fn needs_polling(
    context: &Context,
    pod: &Pod,
    observed: &ObservedObjects<'_>,
    plan: &Plan,
) -> bool {
    let cache = context.cache.read();
    let has_slot = cache.group_index.slots_of(&pod.id).next().is_some();
    let runs_free = pod.released_by.is_some() && pod.bypass.is_some();
    plan.has_writes()
        || cache.is_saved(&pod.id)
        || (pod.phase == Phase::Live && (has_slot || runs_free))
        || observed.workloads.iter().any(|it| it.marked && !it.is(condition::FINISHED))
}

fn wait_of(step: &PodStep) -> Option<Duration> {
    let PodStep::Wait(Some(until)) = step else { return None };
    Some(Timestamp::now().duration_until(*until).try_into().unwrap_or_default())
}

/// Makes the plan's writes. Returns when to reconcile again if no change comes first.
async fn follow(
    context: &Context,
    job: &Job,
    observed: &ObservedObjects<'_>,
    plan: &Plan,
) -> Result<Option<Duration>, Error> {
    if let (Key::Pod(id), true) = (&job.key, plan.resubmit) {
        Box::pin(Performer { context, id, pod: None, failures: job.failures }.resubmit()).await?;
    }
    // One member's failure must not keep the others from their steps.
    let steps: Vec<_> =
        plan.pods.iter().map(|(pod, step)| take_step(context, job, pod, step)).collect();
    let outcomes: Vec<_> = stream::iter(steps).buffer_unordered(CONCURRENT_CALLS).collect().await;
    if let Some(change) = &plan.change {
        Box::pin(change_workload(context, job, observed, change)).await?;
    }
    let holders = observed.workloads.iter().flat_map(|it| it.pods());
    if let Some(error) = outcomes.iter().find_map(|it| it.as_ref().err())
        && releases(plan).count() == holders.count().max(1)
    {
        Box::pin(park_if_refused(context, job, observed, error)).await?;
    }
    Ok(outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min())
}

async fn take_step(
    context: &Context,
    job: &Job,
    pod: &Pod,
    step: &PodStep,
) -> Result<Option<Duration>, Error> {
    let performer = Performer::of(context, pod, job.failures);
    match step {
        PodStep::Wait(_) => {
            Box::pin(performer.correct_evidence()).await?;
            return Ok(wait_of(step));
        }
        PodStep::Act(PodAction::Evict(eviction)) => {
            if let Some(wait) = context.deletion_limit.wait_for(pod, eviction) {
                context.metrics.deferred_deletions.inc();
                return Ok(Some(wait));
            }
        }
        // Releasing a large group takes long enough for it to be evicted meanwhile.
        PodStep::Act(PodAction::Release(own, _)) => {
            let cache = context.cache.read();
            let latest = cache.workload(&own.namespace, &own.name);
            if !latest.is_some_and(|it| it.uid == own.uid && it.permits_running()) {
                return Ok(None);
            }
        }
        _ => {}
    }
    let Err(error) = Box::pin(performer.perform(pod, step)).await else { return Ok(None) };
    let notice = match step {
        PodStep::Act(PodAction::Release(..)) => refusal(&error, job.failures),
        PodStep::Act(PodAction::Evict(eviction)) if eviction.is_ordered() => {
            let refusal = refusal(&error, job.failures).map(|it| it.message);
            error.caused_by(DISRUPTION_BUDGET).or(refusal.as_deref()).map(|why| {
                let message = format!("The pod has to give up its quota, but: {why}");
                Notice::new(reason::EVICTION_BLOCKED, message)
            })
        }
        _ => None,
    };
    Box::pin(report_refusal(&performer, pod, notice)).await;
    Err(error)
}

async fn change_workload(
    context: &Context,
    job: &Job,
    observed: &ObservedObjects<'_>,
    change: &WorkloadChange,
) -> Result<(), Error> {
    let holders: Vec<&PodId> = match &change.action {
        WorkloadAction::Create(_, Some(members)) => members.holders().collect(),
        _ => observed.pods.keys().collect(),
    };
    let pods: Vec<_> =
        holders.into_iter().filter_map(|it| Some(&**observed.pods.get(it)?)).collect();
    let outcome = workloads::change(context, job, change, &pods).await;
    if let (Err(error), WorkloadAction::Create(..) | WorkloadAction::Adopt) =
        (&outcome, &change.action)
    {
        for pod in pods {
            let performer = Performer::of(context, pod, job.failures);
            report_refusal(&performer, pod, refusal(error, job.failures)).await;
        }
    }
    outcome
}

/// Pods of which none can be released must not keep the quota from others.
async fn park_if_refused(
    context: &Context,
    job: &Job,
    observed: &ObservedObjects<'_>,
    error: &Error,
) -> Result<(), Error> {
    let notice = refusal(error, job.failures).filter(|_| is_hopeless(error, job.failures));
    let workload = observed.workloads.iter().find(|it| it.permits_running());
    let Some((notice, workload)) = notice.zip(workload) else { return Ok(()) };
    // A release whose answer was lost may have gone through earlier.
    let Some(fresh) = observed.read_afresh(context).await? else { return Ok(()) };
    let pods: Vec<_> = workload.pods().filter_map(|it| fresh.pods.get(it)).collect();
    let is_unreleased = |pod: &&Arc<Pod>| {
        can_park(pod, workload, context.cache.read().snapshot(&context.settings.policy))
    };
    if pods.is_empty() || !pods.iter().all(is_unreleased) {
        return Ok(());
    }
    let park = WorkloadAction::Park(Parking::with_back_off(workload, notice, Timestamp::now()));
    workloads::change(context, job, &park.on(Some(workload), pods), &[]).await
}

/// What the pod's owner should know of a write that keeps it waiting, if anything.
fn refusal(error: &Error, failures: u32) -> Option<Notice> {
    (error.code().is_some() && failures >= FAILURES_BEFORE_NOTICE)
        .then(|| Notice::new(reason::WRITE_REFUSED, format!("Tollgate {error}")))
}

/// The words of an error can differ each time, so only a new reason is worth a write.
async fn report_refusal(performer: &Performer<'_>, pod: &Pod, notice: Option<Notice>) {
    let written = pod.waiting.as_ref().map(|it| &it.reason);
    if let Some(notice) = notice.filter(|it| written != Some(&it.reason)) {
        // Whatever refused the first write may refuse this one too, and that error is reported.
        _ = performer.perform(pod, &PodStep::Notify(notice)).await;
    }
}
