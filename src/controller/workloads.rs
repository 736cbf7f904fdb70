//! Our writes to Workloads, for a pod or a group. Each returns once the cache shows it.

use jiff::Timestamp;
use serde_json::Value;
use tracing::info;

use super::{Context, cache::Cache, evidence};
use crate::{
    admission::{backdated_condition, reinstated_condition, requeued_conditions},
    api::{kinds::Kind, names, workload_writes as writes},
    client::{Error, Object},
    model::{Parking, Pod, PodId, PodSet, Workload, eviction},
};

pub struct WorkloadWriter<'a> {
    pub context: &'a Context,
    pub namespace: &'a str,
    pub name: &'a str,
    /// For the log, if the Workload is one pod's.
    pub pod: Option<&'a PodId>,
}

impl WorkloadWriter<'_> {
    pub async fn create(&self, mut body: Value, queue: &str, pods: &[&Pod]) -> Result<(), Error> {
        let annotations = &mut body["metadata"]["annotations"];
        annotations[names::EVIDENCE_ANNOTATION] = evidence::of_pods(self.context, pods).into();
        // As in Kueue's own pod integration, a group's first member speaks for it.
        for (key, value) in pods.iter().take(1).flat_map(|it| &it.provisioning) {
            annotations[key] = value.as_str().into();
        }
        self.object().create(body).await?;
        info!(pod = self.pod.map(display), workload = self.name, queue, "submitted");
        self.context.cache.until(|cache| cache.workload(self.namespace, self.name).is_some()).await;
        Ok(())
    }

    pub async fn merge(&self, workload: &Workload, body: Value, what: &str) -> Result<(), Error> {
        let version = self.object().merge(body).await?;
        self.wrote(workload, version, what).await
    }

    /// For a Workload that holds no quota.
    pub async fn resteer(&self, workload: &Workload, sets: &[PodSet]) -> Result<(), Error> {
        match self.merge(workload, writes::steering(workload, sets), "steered").await {
            // Kueue 0.4 never lets pod sets change.
            Err(error) if matches!(error.code(), Some(403 | 422)) => {
                self.delete(workload, "it cannot be steered in place").await
            }
            outcome => outcome,
        }
    }

    pub async fn delete(&self, workload: &Workload, why: &str) -> Result<(), Error> {
        self.object().delete(&workload.uid, Some(workload.version)).await?;
        info!(pod = self.pod.map(display), workload = self.name, why, "deleted a Workload");
        let gone = |cache: &Cache| {
            let cached = cache.workload(self.namespace, self.name);
            cached.is_none_or(|it| it.uid != workload.uid || it.deleting)
        };
        self.context.cache.until(gone).await;
        Ok(())
    }

    pub async fn requeue(&self, workload: &Workload) -> Result<(), Error> {
        let conditions = requeued_conditions(workload, Timestamp::now());
        let body =
            writes::admission_status(self.context.kubernetes.kueue, workload, None, &conditions);
        self.apply_status(workload, (writes::KUEUE_MANAGER.into(), body), "requeued").await?;
        if workload.eviction().is_some_and(|it| it.reason == eviction::PREEMPTED) {
            self.context.metrics.preemptions.count("requeued");
        }
        Ok(())
    }

    pub async fn park(&self, workload: &Workload, parking: &Parking) -> Result<(), Error> {
        let what = format!("parked a Workload: {}", parking.reason);
        self.merge(workload, writes::parking(workload, parking), &what).await
    }

    pub async fn resume(&self, workload: &Workload, sets: &[PodSet]) -> Result<(), Error> {
        self.merge(workload, writes::resumption(workload, sets), "put a Workload back in line")
            .await
    }

    pub async fn backdate(&self, workload: &Workload, since: Timestamp) -> Result<(), Error> {
        let body = writes::backdating(
            self.context.kubernetes.kueue,
            workload,
            backdated_condition(workload, since),
        );
        self.apply_status(workload, (writes::KUEUE_MANAGER.into(), body), "kept a place in line")
            .await
    }

    /// The admission has to be repeated to the letter, and the cache holds only a summary of it.
    pub async fn reinstate(&self, workload: &Workload) -> Result<(), Error> {
        let object = self.object();
        let read = object.read(|it| Ok(it.data["status"]["admission"].clone()));
        let Some(admission) = read.await? else { return Ok(()) };
        let (kueue, condition) =
            (self.context.kubernetes.kueue, reinstated_condition(Timestamp::now()));
        let body = writes::reinstatement(kueue, workload, admission, condition);
        let what = "undid an eviction, as the pods are ready";
        self.apply_status(workload, (writes::KUEUE_MANAGER.into(), body), what).await
    }

    pub async fn apply_status(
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
