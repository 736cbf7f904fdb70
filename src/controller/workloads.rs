//! Our writes to Workloads, for a pod or a group. Each returns once the cache shows it.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;
use tracing::info;

use super::{
    Context,
    cache::{Cache, Key},
    evidence,
    observe::CONCURRENT_CALLS,
    perform::Performer,
    work_queue::Job,
};
use crate::{
    admission::{
        Submission, WorkloadAction, WorkloadChange, backdated_condition, reinstated_condition,
        requeued_conditions,
    },
    api::{group::workload_name, kinds::Kind, names, workload_writes as writes},
    client::{Error, Object},
    model::{GroupMembers, Pod, PodId, Workload, eviction},
};

/// `pods` are those that a new Workload stands for.
pub async fn change(
    context: &Context,
    job: &Job,
    WorkloadChange { workload, action, revocations }: &WorkloadChange,
    pods: &[&Pod],
) -> Result<(), Error> {
    let (usual_name, pod) = match &job.key {
        Key::Pod(id) => (writes::name_for(id), Some(id)),
        Key::Group(id) => (workload_name(id), None),
    };
    let name = workload.as_ref().map_or(&usual_name, |it| &it.name);
    let writer = WorkloadWriter { context, namespace: job.key.namespace(), name, pod };
    let Some(workload) = workload else {
        let WorkloadAction::Create(submission, members) = action else { return Ok(()) };
        return writer.create(submission, members.as_ref(), pods).await;
    };
    let revoke = async |pod: &Pod| {
        let performer = Performer::of(context, pod, job.failures);
        performer.revoke(workload).await?;
        // A requeued Workload keeps its record of the pod's images.
        if *action == WorkloadAction::Requeue { Ok(()) } else { performer.keep_evidence().await }
    };
    let revocations: Vec<_> = revocations.iter().map(|it| revoke(it)).collect();
    stream::iter(revocations).buffer_unordered(CONCURRENT_CALLS).try_collect::<()>().await?;
    writer.edit(workload, action).await
}

struct WorkloadWriter<'a> {
    context: &'a Context,
    namespace: &'a str,
    name: &'a str,
    /// Set if the Workload is a lone pod's.
    pod: Option<&'a PodId>,
}

impl WorkloadWriter<'_> {
    async fn create(
        &self,
        submission: &Submission,
        members: Option<&GroupMembers>,
        pods: &[&Pod],
    ) -> Result<(), Error> {
        let (kueue, Some(first)) = (self.context.kubernetes.kueue, pods.first()) else {
            return Ok(());
        };
        let mut body = match members {
            Some(members) => writes::new_for_group(kueue, members, submission),
            None => writes::new(kueue, &first.id, submission),
        };
        let annotations = &mut body["metadata"]["annotations"];
        annotations[names::EVIDENCE_ANNOTATION] = evidence::of_pods(self.context, pods).into();
        // As in Kueue's own pod integration, a group's first member speaks for it.
        for (key, value) in &first.provisioning {
            annotations[key] = value.as_str().into();
        }
        self.object().create(body).await?;
        let queue = &submission.queue;
        info!(pod = self.pod.map(display), workload = self.name, queue, "submitted");
        self.context.cache.until(|cache| cache.workload(self.namespace, self.name).is_some()).await;
        Ok(())
    }

    async fn edit(&self, workload: &Workload, action: &WorkloadAction) -> Result<(), Error> {
        let (kueue, now) = (self.context.kubernetes.kueue, Timestamp::now());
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
                self.merge(workload, writes::adoption(workload, pod), "adopted").await
            }
            WorkloadAction::SetMembers(members, owners) => {
                let body = writes::group_members(workload, members, owners);
                self.merge(workload, body, "recorded the group's members").await
            }
            WorkloadAction::Resteer(sets) => {
                match self.merge(workload, writes::steering(workload, sets), "steered").await {
                    // Kueue 0.4 never lets pod sets change.
                    Err(error) if matches!(error.code(), Some(403 | 422)) => {
                        self.delete(workload, "it cannot be steered in place").await
                    }
                    outcome => outcome,
                }
            }
            WorkloadAction::Reclaim(counts) => {
                let apply = guarded(writes::reclaimed(kueue, workload, counts));
                self.apply_status(workload, apply, "gave back the quota of finished pods").await
            }
            WorkloadAction::SetCondition(condition) => {
                let apply = guarded(writes::own_condition(kueue, workload, condition));
                let what = format!("set {}={}", condition.kind, condition.status);
                self.apply_status(workload, apply, &what).await
            }
            WorkloadAction::Requeue => {
                let conditions = requeued_conditions(workload, now);
                let body = writes::admission_status(kueue, workload, None, &conditions);
                self.apply_status(workload, as_kueue(body), "requeued").await?;
                if workload.eviction().is_some_and(|it| it.reason == eviction::PREEMPTED) {
                    self.context.metrics.preemptions.count("requeued");
                }
                Ok(())
            }
            WorkloadAction::Park(parking) => {
                let what = format!("parked a Workload: {}", parking.reason);
                self.merge(workload, writes::parking(workload, parking), &what).await
            }
            WorkloadAction::Resume(sets) => {
                let body = writes::resumption(workload, sets);
                self.merge(workload, body, "put a Workload back in line").await
            }
            WorkloadAction::Backdate(since) => {
                let body =
                    writes::backdating(kueue, workload, backdated_condition(workload, *since));
                self.apply_status(workload, as_kueue(body), "kept a place in line").await
            }
            WorkloadAction::Reinstate => {
                // The admission has to be repeated to the letter, and the cache holds only a summary.
                let object = self.object();
                let read = object.read(|it| Ok(it.data["status"]["admission"].clone()));
                let Some(admission) = read.await? else { return Ok(()) };
                let body =
                    writes::reinstatement(kueue, workload, admission, reinstated_condition(now));
                let what = "undid an eviction, as the pods are ready";
                self.apply_status(workload, as_kueue(body), what).await
            }
            WorkloadAction::Delete(why) => self.delete(workload, why).await,
        }
    }

    async fn merge(&self, workload: &Workload, body: Value, what: &str) -> Result<(), Error> {
        let version = self.object().merge(body).await?;
        self.wrote(workload, version, what).await
    }

    async fn delete(&self, workload: &Workload, why: &str) -> Result<(), Error> {
        self.object().delete(&workload.uid, Some(workload.version)).await?;
        info!(pod = self.pod.map(display), workload = self.name, why, "deleted a Workload");
        let gone = |cache: &Cache| {
            let cached = cache.workload(self.namespace, self.name);
            cached.is_none_or(|it| it.uid != workload.uid || it.deleting)
        };
        self.context.cache.until(gone).await;
        Ok(())
    }

    async fn apply_status(
        &self,
        workload: &Workload,
        (manager, body): (String, Value),
        what: &str,
    ) -> Result<(), Error> {
        let version = self.object().apply_status(&manager, body).await?;
        self.wrote(workload, version, what).await
    }

    fn object(&self) -> Object<'_> {
        self.context.kubernetes.object(Kind::Workload, self.namespace, self.name)
    }

    async fn wrote(&self, workload: &Workload, version: u64, what: &str) -> Result<(), Error> {
        info!(pod = self.pod.map(display), workload = self.name, "{what}");
        self.context.cache.until(|cache| cache.has_reached(workload, version)).await;
        Ok(())
    }
}
