//! One reconcile of a lone pod or a pod group: read, assess, plan, confirm, write.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::{
    Context, ReconcileResult, WorkItem, images,
    observe::{CONCURRENT_CALLS, ObservedObjects},
    pods::{PodWriter, is_hopeless},
    priority::WorkPriority,
    resubmit::SavedCopy,
    workloads,
};
use crate::{
    admission::{
        Plan, PodAction, PodStep, WorkloadAction, WorkloadChange, assess, can_park, plan, reason,
    },
    client::Error,
    model::{Notice, Parking, Phase, Pod, condition},
};

/// No watch shows a pod that has lost its queue label, but it may still hold quota.
const UNWATCHED_POLL: Duration = Duration::from_secs(5);
/// A write that fails this often is more than a race, and the pod's owner should know.
pub const FAILURES_BEFORE_NOTICE: u32 = 3;
pub const DISRUPTION_BUDGET: &str = "DisruptionBudget";

/// Futures that write are boxed, so that the many reconciles that write nothing stay small.
pub async fn reconcile(context: &Context, item: &WorkItem) -> Result<ReconcileResult, Error> {
    let (lone_pod, failures) = (item.key.pod(), item.failures);
    let was_unwatched = lone_pod.is_some_and(|id| context.cache.read().is_unwatched(id));
    let disrupted = lone_pod.and_then(|id| context.cache.read().disrupted.get(id).cloned());
    if let Some((id, object)) = lone_pod.zip(disrupted) {
        Box::pin(SavedCopy { context, id, failures }.save_disrupted(&object)).await?;
        return Ok(ReconcileResult::AgainIn(Duration::ZERO));
    }

    let mut observed = ObservedObjects::read(context, &item.key).await?;
    let is_watched = !observed.pods.is_empty();
    // The CPU time that a resync's decisions take delays the next resync.
    let mut plan = match item.priority {
        WorkPriority::Resync => context.resync_budget.spend(|| decide(context, &observed)),
        _ => decide(context, &observed),
    };
    let (first_pod, workload) = (observed.pods.values().next(), observed.workloads.first());
    let priority = WorkPriority::of(&plan, first_pod.map(Arc::as_ref), workload.map(Arc::as_ref));
    if !item.priority.covers(priority) {
        return Ok(ReconcileResult::Deferred(priority));
    }
    if rests_on_images(&plan) && !images::confirm(context, observed.pods.values().map(Arc::as_ref))
    {
        return Ok(ReconcileResult::AgainIn(images::CONFIRMATION_POLL));
    }
    let mut room = None;
    if takes_fixed_room(context, &plan) {
        room = Some(context.room.lock().await);
        observed = ObservedObjects::read(context, &item.key).await?;
        plan = decide(context, &observed);
    }
    if plan.needs_confirmation() || (was_unwatched && !is_watched) {
        let Some(fresh) = Box::pin(observed.read_afresh(context)).await? else {
            return Ok(ReconcileResult::AgainIn(UNWATCHED_POLL));
        };
        (plan, observed) = (decide(context, &fresh), fresh);
        // A release needs the cache's check for overbooked quota, so it waits for the watch event.
        if lone_pod.is_some() && releases(&plan).next().is_some() {
            return Ok(ReconcileResult::Done);
        }
        // Room in a fixed pool is handed out only under the lock, which the next reconcile takes.
        if room.is_none() && takes_fixed_room(context, &plan) {
            return Ok(ReconcileResult::AgainIn(UNWATCHED_POLL));
        }
    }

    let execution = Execution { context, item, observed: &observed, plan: &plan };
    let unwatched = lone_pod.filter(|_| !is_watched).and_then(|id| observed.pods.get(id));
    let polled = unwatched.filter(|it| execution.needs_polling(it));
    if let Some(id) = lone_pod.filter(|_| polled.is_some() || was_unwatched) {
        context.cache.update(|cache| cache.set_unwatched(id, polled.cloned()));
    }
    // A resync need not check the image records, as a registry's new answer wakes the pod itself.
    let wait = if item.priority == WorkPriority::Resync && !plan.has_writes() {
        plan.pods.iter().filter_map(|(_, step)| wait_of(step)).min()
    } else {
        Box::pin(execution.run()).await?
    };
    let delay = if polled.is_some() && plan.has_writes() {
        // No watch will show these writes, so their effect is read at once.
        wait.or(Some(Duration::ZERO))
    } else {
        let polls = polled.is_some() || observed.has_unwatched_member;
        wait.into_iter().chain(polls.then_some(UNWATCHED_POLL)).min()
    };
    Ok(delay.map_or(ReconcileResult::Done, ReconcileResult::AgainIn))
}

fn decide(context: &Context, observed: &ObservedObjects<'_>) -> Plan {
    let (cache, now) = (context.cache.read(), Timestamp::now());
    let input = observed.input(context, &cache);
    plan(assess(&input, context.snapshot(&cache), &context.settings.eviction, now), now)
}

/// The flavors of each release.
fn releases(plan: &Plan) -> impl Iterator<Item = &[String]> {
    plan.pods.iter().filter_map(|(_, step)| match step {
        PodStep::Act(PodAction::Release(_, release)) => Some(&release.flavors[..]),
        _ => None,
    })
}

/// Whether it lets a pod run or take quota, or fails it for good. An eviction is never kept waiting.
fn rests_on_images(plan: &Plan) -> bool {
    let action = plan.change.as_ref().map(|it| &it.action);
    let is_waiting = |(pod, _): &(Arc<Pod>, PodStep)| pod.released_by.is_none();
    releases(plan).next().is_some()
        || plan.pods.iter().any(|it| matches!(it.1, PodStep::Fail(_)))
        || (matches!(action, Some(WorkloadAction::Create(..) | WorkloadAction::Resume(_)))
            && plan.pods.iter().all(is_waiting))
}

fn takes_fixed_room(context: &Context, plan: &Plan) -> bool {
    let is_fixed =
        |name: &String| context.cache.read().cluster.flavor(name).is_ok_and(|it| it.is_fixed_pool);
    releases(plan).flatten().any(is_fixed)
}

fn wait_of(step: &PodStep) -> Option<Duration> {
    let PodStep::Wait(Some(until)) = step else { return None };
    Some(Timestamp::now().duration_until(*until).try_into().unwrap_or_default())
}

/// The writing half of a reconcile.
struct Execution<'a> {
    context: &'a Context,
    item: &'a WorkItem,
    observed: &'a ObservedObjects<'a>,
    plan: &'a Plan,
}

impl Execution<'_> {
    /// Whether a pod that no watch shows still holds quota, runs without any, or needs a write.
    fn needs_polling(&self, pod: &Pod) -> bool {
        let cache = self.context.cache.read();
        let has_slot = cache.group_index.slots_of(&pod.id).next().is_some();
        let runs_without_quota = pod.released_by.is_some() && pod.bypass.is_some();
        self.plan.has_writes()
            || cache.is_saved(&pod.id)
            || (pod.phase == Phase::Live && (has_slot || runs_without_quota))
            || self.observed.workloads.iter().any(|it| it.marked && !it.is(condition::FINISHED))
    }

    /// Makes the plan's writes. Returns when to reconcile again if no change comes first.
    async fn run(&self) -> Result<Option<Duration>, Error> {
        let Self { context, item, observed, plan } = *self;
        if let Some(id) = item.key.pod().filter(|_| plan.resubmit) {
            Box::pin(SavedCopy { context, id, failures: item.failures }.resubmit()).await?;
        }
        // One member's failure must not keep the others from their steps.
        let steps = Vec::from_iter(plan.pods.iter().map(|(pod, step)| self.take_step(pod, step)));
        let results: Vec<_> =
            stream::iter(steps).buffer_unordered(CONCURRENT_CALLS).collect().await;
        if let Some(change) = &plan.change {
            Box::pin(self.change_workload(change)).await?;
        }
        let holders = observed.workloads.iter().flat_map(|it| it.pods());
        if let Some(error) = results.iter().find_map(|it| it.as_ref().err())
            && releases(plan).count() == holders.count().max(1)
        {
            Box::pin(self.park_if_refused(error)).await?;
        }
        Ok(results.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten().min())
    }

    async fn take_step(&self, pod: &Pod, step: &PodStep) -> Result<Option<Duration>, Error> {
        let context = self.context;
        let writer = PodWriter { context, pod, failures: self.item.failures };
        if pod.options.is_some() || pod.topology.is_some() {
            Box::pin(writer.warn_of_ignored_settings()).await;
        }
        match step {
            PodStep::Wait(_) => {
                Box::pin(writer.correct_evidence()).await?;
                return Ok(wait_of(step));
            }
            PodStep::Act(PodAction::Evict(eviction)) => {
                if let Some(wait) = context.deletion_limit.wait_for(pod, eviction) {
                    context.metrics.deferred_deletions.inc();
                    return Ok(Some(wait));
                }
            }
            // Releasing a large group takes long enough for it to be evicted meanwhile.
            PodStep::Act(PodAction::Release(own, _))
                if !context.cache.read().latest(own).is_some_and(|it| it.permits_running()) =>
            {
                return Ok(None);
            }
            _ => {}
        }
        let Err(error) = Box::pin(writer.perform(step)).await else { return Ok(None) };
        let notice = match step {
            PodStep::Act(PodAction::Release(..)) => self.refusal(&error),
            PodStep::Act(PodAction::Evict(eviction)) if eviction.is_ordered() => {
                let refusal = self.refusal(&error).map(|it| it.message);
                error.caused_by(DISRUPTION_BUDGET).or(refusal.as_deref()).map(|why| {
                    let message = format!("The pod has to give up its quota, but: {why}");
                    Notice::new(reason::EVICTION_BLOCKED, message)
                })
            }
            _ => None,
        };
        Box::pin(self.report_refusal(pod, notice)).await;
        Err(error)
    }

    async fn change_workload(&self, change: &WorkloadChange) -> Result<(), Error> {
        let all = &self.observed.pods;
        let pods: Vec<&Pod> = match &change.action {
            WorkloadAction::Create(_, Some(members)) => {
                members.holders().filter_map(|it| all.get(it)).map(Arc::as_ref).collect()
            }
            _ => all.values().map(Arc::as_ref).collect(),
        };
        let outcome = workloads::change(self.context, self.item, change, &pods).await;
        if let Err(error) = &outcome
            && matches!(change.action, WorkloadAction::Create(..) | WorkloadAction::Adopt)
        {
            for pod in pods {
                self.report_refusal(pod, self.refusal(error)).await;
            }
        }
        outcome
    }

    /// If the API server refuses every release, the Workload must not keep its quota from others.
    async fn park_if_refused(&self, error: &Error) -> Result<(), Error> {
        let Self { context, item, observed, .. } = *self;
        let notice = self.refusal(error).filter(|_| is_hopeless(error, item.failures));
        let workload = observed.workloads.iter().find(|it| it.permits_running());
        let Some((notice, workload)) = notice.zip(workload) else { return Ok(()) };
        // A release whose answer was lost may have gone through earlier.
        let Some(fresh) = observed.read_afresh(context).await? else { return Ok(()) };
        let pods: Vec<_> = workload.pods().filter_map(|it| fresh.pods.get(it)).collect();
        let is_unreleased = |pod| can_park(pod, workload, context.snapshot(&context.cache.read()));
        if pods.is_empty() || !pods.iter().all(|it| is_unreleased(it)) {
            return Ok(());
        }
        let park = WorkloadAction::Park(Parking::with_back_off(workload, notice, Timestamp::now()));
        workloads::change(context, item, &park.on(Some(workload), pods), &[]).await
    }

    /// The notice for a write that the API server has refused several times in a row.
    fn refusal(&self, error: &Error) -> Option<Notice> {
        (error.code().is_some() && self.item.failures >= FAILURES_BEFORE_NOTICE)
            .then(|| Notice::new(reason::WRITE_REFUSED, format!("Tollgate {error}")))
    }

    /// An error's text can differ each time, so only a new reason is worth a write.
    async fn report_refusal(&self, pod: &Pod, notice: Option<Notice>) {
        let writer = PodWriter { context: self.context, pod, failures: self.item.failures };
        if let Some(notice) = notice.filter(|it| writer.is_new_reason(it)) {
            // Whatever refused the first write may refuse this one too, and that error is reported.
            _ = writer.perform(&PodStep::Notify(notice)).await;
        }
    }
}
