//! Records what registries have said, so that it outlasts this process.
//!
//! The record goes along with writes that are made anyway: a Workload's creation, and the first
//! condition of a waiting pod. It costs a write of its own only when it would be lost or wrong.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{Context, images, pods::PodWriter};
use crate::{
    admission::predates_evidence,
    api::pod_writes,
    client::Error,
    compat::{Evidence, Image, pod_images::recorded},
    model::Pod,
};

/// Enough for some eighty images of many platforms each.
const MOST_BYTES: usize = 32 << 10;
/// Every member parses this record. A group with more images relies on its members' own.
const MOST_BYTES_OF_A_GROUP: usize = 4 << 10;

/// A tag may have moved while no replica ran, so a new leader waits this long for registries.
const REGISTRY_WAIT: Duration = Duration::from_secs(5);

/// Lets the pods' records replace the look-ups that a new leader has not finished by then.
pub async fn trust_after_delay(context: Arc<Context>) -> anyhow::Result<()> {
    let started = Timestamp::now();
    tokio::time::sleep(REGISTRY_WAIT).await;
    context.cache.update(|cache| {
        cache.trust_records_up_to = Some(started);
        cache.request_resync();
    });
    std::future::pending().await
}

/// The record for a new Workload.
pub fn of_pods(context: &Context, pods: &[&Pod]) -> String {
    let cache = context.cache.read();
    let images = pods.iter().filter_map(|pod| images::if_needed(pod, &cache, context));
    let most = if pods.len() > 1 { MOST_BYTES_OF_A_GROUP } else { MOST_BYTES };
    bounded(Evidence::of(&images.flatten().collect::<Vec<_>>()), most).to_string()
}

/// The record for the Workload of a job.
pub fn of_images<'a>(images: impl Iterator<Item = &'a Image>) -> Evidence {
    bounded(Evidence::of(images), MOST_BYTES)
}

fn bounded(evidence: Evidence, most_bytes: usize) -> Evidence {
    if evidence.to_string().len() > most_bytes { Evidence::default() } else { evidence }
}

impl PodWriter<'_> {
    /// What is known about the pod's images, unless the pod's annotation has it already.
    pub fn unrecorded_evidence(&self) -> Option<Evidence> {
        let (pod, cache) = (self.pod, self.context.cache.read());
        let images = images::if_needed(pod, &cache, self.context).filter(|it| !it.is_empty())?;
        // A record would pass off a failed look-up as all that was ever known.
        if predates_evidence(pod, cache.workload_of(&pod.id).map(Arc::as_ref))
            && images.iter().any(|it| it.failure().is_some())
        {
            return None;
        }
        let evidence = bounded(Evidence::of(&images), MOST_BYTES);
        (pod.evidence != Some(evidence.to_string())).then_some(evidence)
    }

    /// Updates the record of a pod whose images have been inspected at last, or pushed again.
    pub async fn correct_evidence(&self) -> Result<(), Error> {
        let pod = self.pod;
        let workload = self.context.cache.read().workload_of(&pod.id).cloned();
        let has_record = pod.evidence.is_some() || workload.iter().any(|it| it.evidence.is_some());
        if pod.released_by.is_some() || !has_record {
            return Ok(());
        }
        let is_new = |it: &Evidence| !recorded(pod, workload.as_deref()).includes(it);
        self.record(self.unrecorded_evidence().filter(is_new)).await
    }

    /// Moves the record to a pod that is about to lose its Workload.
    pub async fn keep_evidence(&self) -> Result<(), Error> {
        self.record(self.unrecorded_evidence().filter(|it| *it != Evidence::default())).await
    }

    async fn record(&self, evidence: Option<Evidence>) -> Result<(), Error> {
        let Some(evidence) = evidence else { return Ok(()) };
        // Through the status, which the webhooks that might refuse a pod's patch seldom cover.
        let patch = pod_writes::with_evidence(pod_writes::nothing(self.pod), Some(evidence));
        match self.object().merge_conditions(patch).await {
            Ok(version) => self.wait_for_cache(version).await,
            Err(error) if error.is_refusal() => {
                tracing::debug!(pod = %self.pod.id, error = error.to_string(), "cannot record the pod's images");
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}
