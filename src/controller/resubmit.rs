//! Creating a pod again after its deletion. Each write may be repeated, so a crash loses nothing.

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use tracing::info;

use super::{
    Context,
    pods::{emit_once, is_hopeless},
};
use crate::{
    admission::{Resubmission, reason},
    api::{self, kinds::Kind, names, pod_writes, saved_pod},
    client::{Error, ObjectApi},
    model::{Notice, PodId},
};

/// The copy of a pod, kept in a PodTemplate, from which the pod is created again.
pub struct SavedCopy<'a> {
    pub context: &'a Context,
    pub id: &'a PodId,
    /// How many times in a row this pod's reconcile has failed.
    pub failures: u32,
}

impl SavedCopy<'_> {
    /// Stores a copy of the pod. That must happen before the pod is deleted.
    pub async fn save(&self, resubmission: &Resubmission) -> Result<(), Error> {
        match self.pod().get().await?.filter(|it| it.uid() == Some(self.id.uid.clone())) {
            Some(pod) => self.store(&pod, resubmission).await,
            None => Ok(()),
        }
    }

    /// The same for a pod that Kubernetes is removing, and that a watch has shown as `object`.
    pub async fn save_disrupted(&self, object: &DynamicObject) -> Result<(), Error> {
        if let Ok(pod) = api::pod::decode(object) {
            let resubmission = {
                let cache = self.context.cache.read();
                let snapshot = self.context.snapshot(&cache);
                let workload = cache.workload_of(self.id).map(AsRef::as_ref);
                Resubmission::of_disrupted(&pod, snapshot, workload, Timestamp::now())
            };
            self.store(object, &resubmission).await?;
        }
        self.context.cache.update(|cache| _ = cache.disrupted.remove(self.id));
        Ok(())
    }

    async fn store(&self, pod: &DynamicObject, resubmission: &Resubmission) -> Result<(), Error> {
        let name = saved_pod::name_for(self.id);
        match self.copy(&name).create(saved_pod::new(self.id, pod, resubmission)).await {
            Err(error) if error.is_duplicate() => Ok(()),
            // A pod that asks for resubmission must still be possible to preempt.
            Err(error) if is_hopeless(&error, self.failures) => {
                self.report_failure(&format!("Tollgate {error}")).await;
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    pub async fn resubmit(&self) -> Result<(), Error> {
        let Some(saved) = self.saved().await? else { return Ok(()) };
        match self.pod().create(saved_pod::pod_from(&saved)).await {
            Ok(_) => {
                self.context.metrics.resubmissions.inc();
                info!(pod = %self.id, "created the pod again");
            }
            Err(error) if error.is_duplicate() => {}
            Err(error) if error.is_namespace_gone() => return self.forget(&saved).await,
            Err(error) => {
                if is_hopeless(&error, self.failures) {
                    self.report_failure(&format!("Tollgate {error}. It keeps trying")).await;
                }
                return Err(error);
            }
        }
        if let Some(new) = self.pod().get().await? {
            if new.annotations().get(names::RESUBMITTED_ANNOTATION) == Some(&self.id.uid) {
                let id = PodId { uid: new.uid().unwrap_or_default(), ..self.id.clone() };
                if let Some(since) = saved_pod::queued_since(&saved) {
                    let patch = pod_writes::place_in_line(&id, since);
                    self.pod().merge_conditions(patch).await?;
                }
                let message = "Created again, after the pod of this name was deleted";
                emit_once(self.context, &id, &Notice::new(reason::RESUBMITTED, message), 0).await;
            } else {
                self.report_failure("Another pod has taken its name").await;
            }
        }
        self.forget(&saved).await
    }

    pub async fn discard(&self) -> Result<(), Error> {
        let Some(saved) = self.saved().await? else { return Ok(()) };
        self.forget(&saved).await
    }

    async fn forget(&self, saved: &DynamicObject) -> Result<(), Error> {
        self.copy(&saved.name_any()).delete(&saved.uid().unwrap_or_default(), None).await?;
        self.context.cache.until(|cache| !cache.is_saved(self.id)).await;
        Ok(())
    }

    async fn report_failure(&self, why: &str) {
        tracing::warn!(pod = %self.id, why, "cannot create the pod again");
        emit_once(self.context, self.id, &Notice::new(reason::NOT_RESUBMITTED, why), 0).await;
    }

    fn pod(&self) -> ObjectApi<'_> {
        self.context.kubernetes.pod(self.id)
    }

    async fn saved(&self) -> Result<Option<DynamicObject>, Error> {
        self.copy(&saved_pod::name_for(self.id)).get().await
    }

    fn copy<'a>(&'a self, name: &'a str) -> ObjectApi<'a> {
        let namespace = &self.context.settings.system_namespace;
        self.context.kubernetes.object(Kind::PodTemplate, namespace, name)
    }
}
