//! The writes behind each [`Step`]. Each returns once the cache shows it.

use std::time::Duration;

use jiff::Timestamp;
use kube::api::Patch;
use tracing::info;

use super::{
    Context,
    cache::Cache,
    kubernetes::{Error, Object},
};
use crate::{
    admission::{Release, Step, Submission, reason, requeued_conditions},
    api::{self, kinds::Kind, workload_writes as writes},
    model::{Condition, Notice, Pod, PodId, Template, Toleration, Workload},
};

/// A new Workload may be deleted again before the cache is asked, so this wait needs an end.
const WAIT_FOR_CREATED: Duration = Duration::from_secs(5);

pub struct Performer<'a> {
    pub context: &'a Context,
    pub id: &'a PodId,
    pub pod: Option<&'a Pod>,
}

impl Performer<'_> {
    pub async fn perform(&self, step: &Step) -> Result<(), Error> {
        match (step, self.pod) {
            (Step::Withdraw(workload, why), _) => self.withdraw(workload, why).await,
            (Step::Rest(_), _) | (_, None) => Ok(()),
            (Step::Submit(submission), _) => self.submit(submission).await,
            (Step::Adopt(workload), _) => self.adopt(workload).await,
            (Step::Resteer(workload, template), _) => self.resteer(workload, template).await,
            (Step::Requeue(workload), _) => self.requeue(workload).await,
            (Step::Mirror(workload, condition), _) => self.mirror(workload, condition).await,
            (Step::Abandon(workload, finished), _) => {
                self.mirror(workload, finished).await?;
                self.emit(&Notice::new(reason::STUCK_TERMINATING, &finished.message)).await;
                Ok(())
            }
            (Step::Notify(notice), Some(pod)) => self.notify(pod, notice).await,
            (Step::Release(workload, release), Some(pod)) => {
                self.release(pod, workload, release).await
            }
            (Step::Widen(tolerations), Some(pod)) => self.widen(pod, tolerations).await,
            (Step::Evict(notice), Some(pod)) => self.evict(pod, notice).await,
        }
    }

    async fn submit(&self, submission: &Submission) -> Result<(), Error> {
        let name = writes::name_for(self.id);
        self.object(Kind::Workload, &name)
            .create(writes::new(self.context.kubernetes.kueue, self.id, submission))
            .await?;
        info!(pod = %self.id, workload = name, queue = submission.queue, "submitted");
        let seen =
            self.context.cache.until(|cache| cache.workload(&self.id.namespace, &name).is_some());
        tokio::time::timeout(WAIT_FOR_CREATED, seen).await.unwrap_or_default();
        Ok(())
    }

    async fn adopt(&self, workload: &Workload) -> Result<(), Error> {
        let version = self
            .object(Kind::Workload, &workload.name)
            .merge(writes::adoption(workload, self.id))
            .await?;
        self.wrote(workload, version, "adopted").await
    }

    async fn resteer(&self, workload: &Workload, template: &Template) -> Result<(), Error> {
        match self
            .object(Kind::Workload, &workload.name)
            .merge(writes::steering(workload, template))
            .await
        {
            Ok(version) => self.wrote(workload, version, "steered").await,
            // Kueue 0.4 never lets pod sets change.
            Err(error) if matches!(error.code(), Some(403 | 422)) => {
                self.withdraw(workload, "it cannot be steered in place").await
            }
            Err(error) => Err(error),
        }
    }

    async fn withdraw(&self, workload: &Workload, why: &str) -> Result<(), Error> {
        self.object(Kind::Workload, &workload.name).delete(&workload.uid).await?;
        info!(pod = %self.id, workload = workload.name, why, "deleted a Workload");
        let gone = |cache: &Cache| {
            cache
                .workload(&workload.namespace, &workload.name)
                .is_none_or(|it| it.uid != workload.uid || it.deleting)
        };
        self.context.cache.until(gone).await;
        Ok(())
    }

    async fn requeue(&self, workload: &Workload) -> Result<(), Error> {
        let conditions = requeued_conditions(workload, Timestamp::now());
        let body =
            writes::admission_status(self.context.kubernetes.kueue, workload, None, &conditions);
        let version = self
            .object(Kind::Workload, &workload.name)
            .apply_status(writes::KUEUE_MANAGER, body)
            .await?;
        self.wrote(workload, version, "requeued").await
    }

    async fn mirror(&self, workload: &Workload, condition: &Condition) -> Result<(), Error> {
        let (manager, body) =
            writes::own_condition(self.context.kubernetes.kueue, workload, condition);
        let version =
            self.object(Kind::Workload, &workload.name).apply_status(&manager, body).await?;
        self.wrote(workload, version, &format!("set {}={}", condition.kind, condition.status)).await
    }

    async fn notify(&self, pod: &Pod, notice: &Notice) -> Result<(), Error> {
        let patch = Patch::Strategic(api::pod::notice_patch(pod, notice, Timestamp::now()));
        let version = self.object(Kind::Pod, &self.id.name).patch_status(patch).await?;
        info!(pod = %self.id, reason = notice.reason, detail = notice.message, "told the pod's owner");
        self.emit(notice).await;
        self.wrote_pod(version).await
    }

    async fn release(
        &self,
        pod: &Pod,
        workload: &Workload,
        release: &Release,
    ) -> Result<(), Error> {
        let version = self
            .object(Kind::Pod, &self.id.name)
            .json_patch(api::pod::release_patch(pod, workload, release))
            .await?;
        self.context.metrics.releases.inc();
        info!(pod = %self.id, flavors = release.flavors.join(","), "released");
        let is_news = |it: &&Notice| {
            self.context.recent_warnings.entry_by_ref(&it.message).or_default().is_fresh()
        };
        let news: Vec<_> = release.shared_warnings.iter().filter(is_news).collect();
        for warning in release.warnings.iter().chain(news) {
            self.emit(warning).await;
        }
        self.wrote_pod(version).await
    }

    async fn widen(&self, pod: &Pod, tolerations: &[Toleration]) -> Result<(), Error> {
        let version = self
            .object(Kind::Pod, &self.id.name)
            .json_patch(api::pod::tolerations_patch(pod, tolerations))
            .await?;
        info!(pod = %self.id, "opened more node classes");
        self.wrote_pod(version).await
    }

    /// The cause is recorded first, since afterwards there may be no pod to record it on.
    async fn evict(&self, pod: &Pod, notice: &Notice) -> Result<(), Error> {
        let object = self.object(Kind::Pod, &self.id.name);
        if !pod.marked_for_eviction {
            object
                .patch_status(Patch::Strategic(api::pod::eviction_patch(
                    pod,
                    notice,
                    Timestamp::now(),
                )))
                .await?;
            self.emit(notice).await;
        }
        object.delete(&self.id.uid).await?;
        self.context.metrics.evictions.inc();
        info!(pod = %self.id, reason = notice.reason, detail = notice.message, "deleted the pod");
        self.context
            .cache
            .until(|cache| cache.pod(self.id).is_none_or(|it| it.deletion_due.is_some()))
            .await;
        Ok(())
    }

    /// Events are a courtesy, so failing to write one fails no step.
    async fn emit(&self, notice: &Notice) {
        if let Err(error) = self
            .object(Kind::Event, "")
            .create(api::pod::event(self.id, notice, Timestamp::now()))
            .await
        {
            tracing::warn!(pod = %self.id, error = error.to_string(), "dropped an Event");
        }
    }

    fn object<'a>(&'a self, kind: Kind, name: &'a str) -> Object<'a> {
        self.context.kubernetes.object(kind, &self.id.namespace, name)
    }

    async fn wrote(&self, workload: &Workload, version: u64, what: &str) -> Result<(), Error> {
        info!(pod = %self.id, workload = workload.name, "{what}");
        self.context.cache.until(|cache| cache.has_reached(workload, version)).await;
        Ok(())
    }

    async fn wrote_pod(&self, version: u64) -> Result<(), Error> {
        self.context
            .cache
            .until(|cache| cache.pod(self.id).is_none_or(|it| it.version >= version))
            .await;
        Ok(())
    }
}
