//! Our writes to Workloads, for a pod or a group. Each returns once the cache shows it.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use tracing::info;

use super::{
    Cache, Context, Key, WorkItem, evidence, observe::CONCURRENT_CALLS, pods::PodWriter,
    work_queue::Namespaced,
};
use crate::{
    admission::{
        Submission, WorkloadAction, WorkloadChange, backdated_condition, reinstated_condition,
        requeued_conditions,
    },
    api::{
        group::{self, workload_name},
        kinds::Kind,
        names, workload_writes as writes,
    },
    client::{Error, ObjectApi},
    model::{GroupMembers, KueueConfiguration, Pod, PodId, Workload, eviction, namespaced},
};

/// `pods` are those that a new Workload stands for.
pub async fn change(
    context: &Context,
    item: &WorkItem,
    WorkloadChange { workload, action, revocations }: &WorkloadChange,
    pods: &[&Pod],
) -> Result<(), Error> {
    let Some(workload) = workload else {
        let WorkloadAction::Create(submission, members) = action else { return Ok(()) };
        return create(context, &item.key, submission, members.as_ref(), pods).await;
    };
    let revoke = async |pod: &Pod| {
        let writer = PodWriter { context, pod, failures: item.failures };
        writer.revoke(workload).await?;
        // A requeued Workload keeps its record of the pod's images.
        if *action == WorkloadAction::Requeue { Ok(()) } else { writer.keep_evidence().await }
    };
    let revocations: Vec<_> = revocations.iter().map(|it| revoke(it)).collect();
    stream::iter(revocations).buffer_unordered(CONCURRENT_CALLS).try_collect::<()>().await?;
    WorkloadWriter { context, workload, pod: item.key.pod() }.edit(action).await
}

async fn create(
    context: &Context,
    key: &Key,
    submission: &Submission,
    members: Option<&GroupMembers>,
    pods: &[&Pod],
) -> Result<(), Error> {
    let (kueue, Some(first)) = (context.kubernetes.kueue, pods.first()) else { return Ok(()) };
    let mut body = match members {
        Some(members) => writes::new_for_group(kueue, members, submission),
        None => writes::new(kueue, &first.id, submission),
    };
    let annotations = &mut body["metadata"]["annotations"];
    annotations[names::EVIDENCE_ANNOTATION] = evidence::of_pods(context, pods).into();
    // As in Kueue's own pod integration, a group takes these from its first member.
    for (key, value) in &first.options().workload_annotations {
        annotations[key] = value.as_str().into();
    }
    copy_configured_keys(context, pods, &mut body["metadata"]).await?;
    let name = match key {
        Key::Pod(id) => writes::name_for(id),
        Key::Group(id) => workload_name(id),
    };
    context.kubernetes.object(Kind::Workload, key.namespace(), &name).create(body).await?;
    info!(pod = key.pod().map(display), workload = name, queue = submission.queue, "submitted");
    context.cache.until(|cache| cache.workload(key.namespace(), &name).is_some()).await;
    Ok(())
}

/// Adds the labels and annotations that Kueue is configured to copy to Workloads, each from the
/// first pod that has it. The cache holds none of a pod's own, so the pods have to be read.
async fn copy_configured_keys(
    context: &Context,
    pods: &[&Pod],
    metadata: &mut Value,
) -> Result<(), Error> {
    let configuration = context.cache.read().cluster.kueue.configuration.clone();
    let KueueConfiguration { mut labels_to_copy, mut annotations_to_copy, .. } =
        configuration.unwrap_or_default();
    let read = async |pod: &Pod| context.kubernetes.pod(&pod.id).get().await;
    let mut reads =
        stream::iter(Vec::from_iter(pods.iter().map(|it| read(it)))).buffered(CONCURRENT_CALLS);
    while !(labels_to_copy.is_empty() && annotations_to_copy.is_empty())
        && let Some(found) = reads.try_next().await?
    {
        let Some(stored) = found else { continue };
        writes::copy(&mut metadata["labels"], stored.labels(), &mut labels_to_copy);
        writes::copy(&mut metadata["annotations"], stored.annotations(), &mut annotations_to_copy);
    }
    Ok(())
}

struct WorkloadWriter<'a> {
    context: &'a Context,
    workload: &'a Workload,
    /// Set if the Workload is a lone pod's.
    pod: Option<&'a PodId>,
}

impl WorkloadWriter<'_> {
    async fn edit(&self, action: &WorkloadAction) -> Result<(), Error> {
        let (workload, kueue, now) =
            (self.workload, self.context.kubernetes.kueue, Timestamp::now());
        let as_kueue = |body| (writes::KUEUE_MANAGER.into(), body);
        // A group's status follows from its slots, so it is written only if those are unchanged.
        let guarded = |(manager, body)| match self.pod {
            Some(_) => (manager, body),
            None => (manager, writes::unless_changed(workload, body)),
        };
        match action {
            WorkloadAction::Create(..) => Ok(()),
            WorkloadAction::Adopt => {
                let Some(pod) = self.pod else { return Ok(()) };
                self.merge(writes::adoption(workload, pod), "adopted").await
            }
            WorkloadAction::SetMembers(members, owners) => {
                let key = namespaced(&workload.namespace, &workload.queue);
                let queue = self.context.cache.read().cluster.local_queues.get(&key).cloned();
                let body =
                    writes::group_members(kueue, workload, (members, owners), queue.as_ref());
                self.merge(body, "recorded the group's members").await
            }
            WorkloadAction::Resteer(sets) => {
                self.merge_or_delete(writes::steering(workload, sets), "steered").await
            }
            WorkloadAction::Update(submission) => {
                let body = writes::update(kueue, workload, submission);
                self.merge_or_delete(body, "passed on a change to its pods").await
            }
            WorkloadAction::SetPriority(priority) => {
                let body = writes::reprioritizing(kueue, workload, priority);
                self.merge(body, "changed its priority").await
            }
            WorkloadAction::Abandon(finished) => {
                let (manager, body) = writes::own_condition(kueue, workload, finished);
                let apply = (manager, writes::unless_changed(workload, body));
                self.apply_status(apply, "gave up on a prebuilt Workload").await
            }
            WorkloadAction::Reclaim(counts) => {
                let apply = guarded(writes::reclaimed(kueue, workload, counts, None));
                self.apply_status(apply, "gave back the quota of finished pods").await
            }
            WorkloadAction::RecordSuccesses(counts, members) => {
                let successes = Some(group::successes(members, now));
                let apply = guarded(writes::reclaimed(kueue, workload, counts, successes));
                self.apply_status(apply, "gave back the quota of finished pods").await
            }
            WorkloadAction::SetCondition(condition) => {
                let apply = guarded(writes::own_condition(kueue, workload, condition));
                let what = format!("set {}={}", condition.kind, condition.status);
                self.apply_status(apply, &what).await
            }
            WorkloadAction::Requeue => {
                let conditions = requeued_conditions(workload, now);
                let body = writes::admission_status(kueue, workload, None, &conditions);
                self.apply_status(as_kueue(body), "requeued").await?;
                if workload.eviction().is_some_and(|it| it.reason == eviction::PREEMPTED) {
                    self.context.metrics.preemptions.count("requeued");
                }
                Ok(())
            }
            WorkloadAction::Park(parking) => {
                let what = format!("parked a Workload: {}", parking.reason);
                self.merge(writes::parking(workload, parking), &what).await
            }
            WorkloadAction::Resume(sets) => {
                self.merge(writes::resumption(workload, sets), "put a Workload back in line").await
            }
            WorkloadAction::Backdate(since) => {
                let condition = backdated_condition(workload, *since);
                let body = writes::backdating(kueue, workload, condition);
                self.apply_status(as_kueue(body), "kept a place in line").await
            }
            WorkloadAction::Reinstate => {
                // The admission has to be repeated to the letter, and the cache holds only a summary.
                let Some(stored) = self.object().get().await? else { return Ok(()) };
                let admission = stored.data["status"]["admission"].clone();
                let body =
                    writes::reinstatement(kueue, workload, admission, reinstated_condition(now));
                self.apply_status(as_kueue(body), "undid an eviction, as the pods are ready").await
            }
            WorkloadAction::Delete(why) => self.delete(why).await,
        }
    }

    async fn merge(&self, body: Value, what: &str) -> Result<(), Error> {
        self.wrote(self.object().merge(body).await?, what).await
    }

    /// Kueue 0.4 never lets pod sets change, and no version lets a gate be added.
    async fn merge_or_delete(&self, body: Value, what: &str) -> Result<(), Error> {
        match self.merge(body, what).await {
            Err(error) if matches!(error.code(), Some(403 | 422)) => {
                self.delete("it cannot be changed in place").await
            }
            outcome => outcome,
        }
    }

    async fn apply_status(
        &self,
        (manager, body): (String, Value),
        what: &str,
    ) -> Result<(), Error> {
        self.wrote(self.object().apply_status(&manager, body).await?, what).await
    }

    async fn delete(&self, why: &str) -> Result<(), Error> {
        let Workload { name, uid, version, .. } = self.workload;
        self.object().delete(uid, Some(*version)).await?;
        info!(pod = self.pod.map(display), workload = name, why, "deleted a Workload");
        let is_gone = |cache: &Cache| cache.latest(self.workload).is_none_or(|it| it.deleting);
        self.context.cache.until(is_gone).await;
        Ok(())
    }

    fn object(&self) -> ObjectApi<'_> {
        self.context.kubernetes.workload(self.workload)
    }

    async fn wrote(&self, version: u64, what: &str) -> Result<(), Error> {
        info!(pod = self.pod.map(display), workload = self.workload.name, "{what}");
        self.context.cache.until(|cache| cache.has_reached(self.workload, version)).await;
        Ok(())
    }
}
