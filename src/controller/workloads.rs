//! Our writes to Workloads, for a pod or a group. Each returns once the cache shows it.

use jiff::Timestamp;
use serde_json::Value;
use tracing::info;

use super::{
    Context,
    cache::Cache,
    kubernetes::{Error, Object},
};
use crate::{
    admission::requeued_conditions,
    api::{kinds::Kind, workload_writes as writes},
    model::{PodId, PodSet, Workload, eviction},
};

pub struct WorkloadWriter<'a> {
    pub context: &'a Context,
    pub namespace: &'a str,
    pub name: &'a str,
    /// For the log, if the Workload is one pod's.
    pub pod: Option<&'a PodId>,
}

impl WorkloadWriter<'_> {
    pub async fn create(&self, body: Value, queue: &str) -> Result<(), Error> {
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
