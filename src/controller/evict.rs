//! Deleting a pod.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    EvictWith,
    pods::{PodWriter, emit_once},
    resubmit::SavedCopy,
};
use crate::{
    admission::{Eviction, reason},
    api::pod_writes,
    client::Error,
    model::Pod,
};

const LIMIT_PERIOD: Duration = Duration::from_secs(60);
const DELETIONS_PER_OWNER: u32 = 10;

impl PodWriter<'_> {
    /// The cause is recorded first, since afterwards there may be no pod to record it on.
    pub async fn evict(&self, eviction: &Eviction) -> Result<(), Error> {
        let Self { context, pod, failures } = *self;
        let (id, object, notice) = (&pod.id, self.object(), &eviction.notice);
        let uses_eviction_api =
            eviction.is_ordered() && context.settings.evict_with == EvictWith::EvictionApi;
        if uses_eviction_api {
            // A pod that a budget protects must not be announced as about to go.
            object.evict(&id.uid, true).await?;
        }
        let mut version = pod.version;
        if pod.marked_for_eviction.as_ref() != Some(&notice.reason) {
            let patch = pod_writes::eviction(pod, eviction, Timestamp::now());
            version = object.merge_conditions(patch).await?;
        }
        emit_once(context, id, notice, 0).await;
        if let Some(resubmission) = &eviction.resubmission {
            SavedCopy { context, id, failures }.save(resubmission).await?;
        }
        if uses_eviction_api {
            object.evict(&id.uid, false).await?;
        } else {
            object.delete(&id.uid, (!eviction.is_ordered()).then_some(version)).await?;
        }

        context.metrics.evictions.count(&notice.reason);
        if notice.reason == reason::PREEMPTED {
            context.metrics.preemptions.count("deleted");
        }
        let (reason, detail) = (&notice.reason, &notice.message);
        tracing::info!(pod = %id, reason, detail, "deleted the pod");
        context.cache.until(|cache| cache.pod(id).is_none_or(|it| it.deletion_due.is_some())).await;
        Ok(())
    }
}

/// An owner replaces a deleted pod with one that has the same fault, as fast as we delete.
/// By owner, this holds when the current period began and how many pods have gone in it.
#[derive(Default)]
pub struct DeletionLimit(Mutex<HashMap<String, (Instant, u32)>>);

impl DeletionLimit {
    /// Counts a deletion, and returns how long it has to wait. A preemptor is never kept waiting.
    pub fn wait_for(&self, pod: &Pod, eviction: &Eviction) -> Option<Duration> {
        let owner = pod.owner.as_ref().filter(|_| !eviction.is_ordered())?;
        let (now, mut periods) = (Instant::now(), self.0.lock());
        periods.retain(|_, (start, _)| now < *start + LIMIT_PERIOD);
        let (start, count) = periods.entry(owner.clone()).or_insert((now, 0));
        *count += 1;
        (*count > DELETIONS_PER_OWNER).then(|| *start + LIMIT_PERIOD - now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Notice, fixtures::pod};

    #[tokio::test(start_paused = true)]
    async fn an_owner_loses_ten_pods_a_minute_and_preemption_is_never_held_up() {
        let limit = DeletionLimit::default();
        let wait = |owner: Option<&str>, reason| {
            let pod = Pod { owner: owner.map(String::from), ..pod("") };
            limit.wait_for(&pod, &Eviction { notice: Notice::new(reason, ""), resubmission: None })
        };
        for _ in 0..2 {
            assert!((0..10).all(|_| wait(Some("a"), reason::BYPASSED).is_none()));
            assert_eq!(wait(Some("a"), reason::BYPASSED), Some(LIMIT_PERIOD));
            assert_eq!(wait(Some("a"), reason::PREEMPTED), None);
            assert_eq!([Some("b"), None].map(|it| wait(it, reason::BYPASSED)), [None, None]);
            tokio::time::sleep(LIMIT_PERIOD).await;
        }
    }
}
