//! Takes a pod group one step further.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::{
    Context, images,
    perform::Performer,
    priority::WorkPriority,
    reconcile::{UNWATCHED_POLL, act, paced, parking_after, refusal, tell_once},
    work_queue::{Job, Outcome},
    workloads::WorkloadWriter,
};
use crate::{
    admission::{
        Step,
        group::{Group, GroupStep, Member, Plan, plan},
    },
    api::{self, group::workload_name, kinds::Kind, names, workload_writes as writes},
    client::{Error, Selector},
    model::{GroupId, GroupMembers, Pod, PodId, Workload},
};

const CONCURRENT_CALLS: usize = 8;

type Pods = BTreeMap<PodId, Arc<Pod>>;

struct Turn<'a> {
    context: &'a Context,
    id: &'a GroupId,
    name: String,
    workload: Option<Arc<Workload>>,
    failures: u32,
    priority: WorkPriority,
}

pub async fn advance(context: &Context, id: &GroupId, job: &Job) -> Result<Outcome, Error> {
    let Job { failures, priority, .. } = *job;
    let mut turn =
        Turn { context, id, name: workload_name(id), workload: None, failures, priority };
    let mut pods: Pods = {
        let cache = context.cache.read();
        turn.workload =
            cache.workload(&id.namespace, &turn.name).filter(|it| it.group.is_some()).cloned();
        let members = cache.group_index.labelled(id).chain(turn.holders());
        members.filter_map(|it| Some((it.clone(), cache.pod(it)?.clone()))).collect()
    };
    let unwatched = turn.read_other_holders(&mut pods).await?;
    let mut plan = paced(context, job, || turn.decide(&pods));
    let member = pods.values().next().map(AsRef::as_ref);
    let priority = WorkPriority::of_group(&plan, member, turn.workload.as_deref());
    if !job.priority.covers(priority) {
        return Ok(Outcome::Deferred(priority));
    }
    let mut _room = None;
    if plan.members.iter().any(|(_, step)| context.takes_fixed_room(step)) {
        _room = Some(context.room.lock().await);
        plan = turn.decide(&pods);
    }
    if plan.needs_confirmation() {
        pods = turn.read_afresh().await?;
        // The watch is about to bring the change, and only the cache can tell what is overbooked.
        if !turn.is_workload_current().await? {
            return Ok(Outcome::AgainIn(UNWATCHED_POLL));
        }
        plan = turn.decide(&pods);
    }

    let releases =
        plan.members.iter().filter(|(_, step)| matches!(step, Step::Release(..))).count();
    // One member's failure must not keep the others from their steps.
    let steps = stream::iter(plan.members).map(|(pod, step)| turn.act(pod, step));
    let waits: Vec<_> = steps.buffer_unordered(CONCURRENT_CALLS).collect().await;
    if let Some(step) = plan.step {
        turn.write(step, plan.revocations, &pods).await?;
    }
    if releases > 0 && releases == turn.holders().count() {
        turn.park_if_refused(&waits).await?;
    }
    let waits = waits.into_iter().collect::<Result<Vec<_>, _>>()?.into_iter().flatten();
    let wait = waits.chain(unwatched.then_some(UNWATCHED_POLL)).min();
    Ok(wait.map_or(Outcome::Done, Outcome::AgainIn))
}

impl Turn<'_> {
    fn holders(&self) -> impl Iterator<Item = &PodId> {
        self.workload.iter().filter_map(|it| it.group_members()).flat_map(GroupMembers::holders)
    }

    /// A seat is never freed on a cache's word that its pod is gone. Says whether any was not.
    async fn read_other_holders(&self, pods: &mut Pods) -> Result<bool, Error> {
        let missing: Vec<_> = self.holders().filter(|it| !pods.contains_key(it)).cloned().collect();
        let reads = stream::iter(missing).map(|it| self.read_pod(it));
        let found: Vec<_> = reads.buffer_unordered(CONCURRENT_CALLS).try_collect().await?;
        let known = pods.len();
        pods.extend(found.into_iter().flatten().map(|it| (it.id.clone(), Arc::new(it))));
        Ok(pods.len() > known)
    }

    async fn read_pod(&self, id: PodId) -> Result<Option<Pod>, Error> {
        let object = self.context.kubernetes.object(Kind::Pod, &id.namespace, &id.name);
        Ok(object.read(api::pod::decode).await?.filter(|it| it.id == id))
    }

    async fn read_afresh(&self) -> Result<Pods, Error> {
        let selector = Selector::labels(format!("{}={}", names::KUEUE_GROUP_LABEL, self.id.name));
        let mut pods = Pods::new();
        let keep = |object| {
            let pod = api::pod::decode(&object).ok().filter(|it| it.queue.is_some());
            pods.extend(pod.map(|it| (it.id.clone(), Arc::new(it))));
        };
        self.context.kubernetes.list(Kind::Pod, &self.id.namespace, &selector, keep).await?;
        self.read_other_holders(&mut pods).await?;
        Ok(pods)
    }

    async fn is_workload_current(&self) -> Result<bool, Error> {
        let object = self.context.kubernetes.object(Kind::Workload, &self.id.namespace, &self.name);
        let fresh = object.read(api::workload::decode).await?.filter(|it| it.group.is_some());
        Ok(fresh.map(|it| it.version) == self.workload.as_ref().map(|it| it.version))
    }

    fn decide(&self, pods: &Pods) -> Plan {
        let (context, cache) = (self.context, self.context.cache.read());
        let member = |pod: &Arc<Pod>| Member {
            pod: pod.clone(),
            images: images::if_needed(pod, &cache, context),
            engaged: cache.is_engaged(&pod.id, self.id),
            saved: cache.is_saved(&pod.id),
        };
        let group = Group {
            id: self.id.clone(),
            members: pods.values().map(member).collect(),
            workload: self.workload.clone(),
            preemptor: cache.preemptor_of(self.workload.as_slice()),
            timeout: self.workload.iter().find_map(|it| cache.unplaced.timeout_of(it)),
            overbooked: self.workload.iter().any(|it| cache.is_overbooked(it)),
        };
        plan(
            &group,
            cache.snapshot(&context.settings.policy),
            &context.settings.rules,
            Timestamp::now(),
        )
    }

    fn performer<'a>(&'a self, pod: &'a Pod) -> Performer<'a> {
        Performer { context: self.context, id: &pod.id, pod: Some(pod), failures: self.failures }
    }

    async fn act(&self, pod: Arc<Pod>, step: Step) -> Result<Option<Duration>, Error> {
        // Releasing a large group takes long enough for it to be evicted meanwhile.
        if let Step::Release(slot, _) = &step {
            let cache = self.context.cache.read();
            let latest = cache.workload(&self.id.namespace, &self.name);
            if !latest.is_some_and(|it| it.uid == slot.uid && it.permits_running()) {
                return Ok(None);
            }
        }
        act(&self.performer(&pod), &step, self.priority).await
    }

    /// A group of which no member can be released must not keep the quota from others.
    async fn park_if_refused<T>(&self, outcomes: &[Result<T, Error>]) -> Result<(), Error> {
        let (Some(workload), Some(error)) =
            (&self.workload, outcomes.iter().find_map(|it| it.as_ref().err()))
        else {
            return Ok(());
        };
        let Some(parking) = parking_after(error, self.failures, workload) else { return Ok(()) };
        let pods = self.read_afresh().await?;
        if !pods.values().all(|it| self.context.can_park(it, workload)) {
            return Ok(());
        }
        let seated = self.holders().filter_map(|it| pods.get(it)).cloned().collect();
        self.write(GroupStep::Park(parking), seated, &pods).await
    }

    async fn revoke(&self, pod: Arc<Pod>, workload: &Workload) -> Result<(), Error> {
        self.performer(&pod).revoke(workload).await?;
        self.performer(&pod).keep_evidence().await
    }

    async fn write(
        &self,
        step: GroupStep,
        revoked: Vec<Arc<Pod>>,
        pods: &Pods,
    ) -> Result<(), Error> {
        let (context, kueue) = (self.context, self.context.kubernetes.kueue);
        let writer =
            WorkloadWriter { context, namespace: &self.id.namespace, name: &self.name, pod: None };
        if let GroupStep::Submit(submission, group_members) = &step {
            let body = writes::new_for_group(kueue, group_members, submission);
            let members: Vec<_> =
                group_members.holders().filter_map(|it| Some(&**pods.get(it)?)).collect();
            let Err(error) = writer.create(body, &submission.queue, &members).await else {
                return Ok(());
            };
            for pod in members {
                tell_once(&self.performer(pod), refusal(&error, self.failures)).await?;
            }
            return Err(error);
        }
        let Some(workload) = &self.workload else { return Ok(()) };
        let revocations = stream::iter(revoked).map(|it| self.revoke(it, workload));
        revocations.buffer_unordered(CONCURRENT_CALLS).try_collect::<()>().await?;

        let guarded = |(manager, body)| (manager, writes::unless_changed(workload, body));
        match step {
            GroupStep::Submit(..) => Ok(()),
            GroupStep::SetMembers(group_members, owners) => {
                let body = writes::group_members(workload, &group_members, &owners);
                writer.merge(workload, body, "recorded the group's members").await
            }
            GroupStep::Resteer(sets) => writer.resteer(workload, &sets).await,
            GroupStep::Reclaim(counts) => {
                let apply = guarded(writes::reclaimed(kueue, workload, &counts));
                writer.apply_status(workload, apply, "gave back the quota of finished pods").await
            }
            GroupStep::SetCondition(condition) => {
                let apply = guarded(writes::own_condition(kueue, workload, &condition));
                let what = format!("set {}={}", condition.kind, condition.status);
                writer.apply_status(workload, apply, &what).await
            }
            GroupStep::Requeue => writer.requeue(workload).await,
            GroupStep::Park(parking) => writer.park(workload, &parking).await,
            GroupStep::Resume(sets) => writer.resume(workload, &sets).await,
            GroupStep::Backdate(since) => writer.backdate(workload, since).await,
            GroupStep::Reinstate => writer.reinstate(workload).await,
            GroupStep::DeleteWorkload(why) => writer.delete(workload, why).await,
        }
    }
}
