//! The writes to a pod behind each [`PodStep`]. Each returns once the cache shows it.

use jiff::Timestamp;
use tracing::info;

use super::{Context, metrics::source};
use crate::{
    admission::{PodAction, PodStep, Release},
    api::{kinds::Kind, pod_writes},
    client::{Error, Object},
    model::{Notice, Pod, PodId, Toleration, Workload},
};

/// Enough, with the back-off, to outlast the refusals of an API server that is starting.
const FAILURES_BEFORE_GIVING_UP: u32 = 6;
const EVENT_ATTEMPTS: usize = 3;

/// Whether a write has been refused so often that it is not going to get through.
pub fn is_hopeless(error: &Error, failures: u32) -> bool {
    error.is_refusal() && failures >= FAILURES_BEFORE_GIVING_UP
}

pub struct Performer<'a> {
    pub context: &'a Context,
    pub id: &'a PodId,
    pub pod: Option<&'a Pod>,
    /// How many times in a row this pod's step has failed.
    pub failures: u32,
}

impl<'a> Performer<'a> {
    pub fn of(context: &'a Context, pod: &'a Pod, failures: u32) -> Self {
        Self { context, id: &pod.id, pod: Some(pod), failures }
    }

    pub async fn perform(&self, pod: &Pod, step: &PodStep) -> Result<(), Error> {
        match step {
            PodStep::Wait(_) => Ok(()),
            PodStep::Notify(notice) => self.notify(pod, notice).await,
            PodStep::Flag(found) => self.flag(pod, found.as_ref()).await,
            PodStep::DiscardCopy => self.discard().await,
            PodStep::Act(PodAction::Release(workload, it)) => self.release(pod, workload, it).await,
            PodStep::Act(PodAction::AddTolerations(further)) => {
                self.add_tolerations(pod, further).await
            }
            PodStep::Act(PodAction::Ungate) => self.ungate(pod).await,
            PodStep::Act(PodAction::CarryOver(counts)) => self.carry_over(pod, *counts).await,
            PodStep::Act(PodAction::Evict(eviction)) => self.evict(pod, eviction).await,
            PodStep::Act(PodAction::Announce(notice)) => {
                self.emit_once(self.id, notice, 0).await;
                Ok(())
            }
        }
    }

    /// Makes sure that no release by this Workload is under way. See [`Pod::revokes`].
    pub(super) async fn revoke(&self, workload: &Workload) -> Result<(), Error> {
        let Some((pod, label)) = self.pod.and_then(|it| Some((it, it.revocation_of(workload)?)))
        else {
            return Ok(());
        };
        match self.object(Kind::Pod, &self.id.name).merge(pod_writes::revocation(pod, &label)).await
        {
            // A pod that cannot be patched cannot be released either, and must not keep its quota.
            Err(error) if self.is_hopeless(&error) => {
                tracing::warn!(pod = %self.id, error = error.to_string(), "cannot revoke an admission");
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    pub(super) fn is_hopeless(&self, error: &Error) -> bool {
        is_hopeless(error, self.failures)
    }

    async fn notify(&self, pod: &Pod, notice: &Notice) -> Result<(), Error> {
        let patch = pod_writes::notice(pod, notice, Timestamp::now());
        let whole = pod_writes::with_evidence(patch.clone(), self.unrecorded_evidence());
        let (object, has_evidence) = (self.object(Kind::Pod, &self.id.name), whole != patch);
        let version = match object.merge_conditions(whole).await {
            // A pod that can take no more annotations must still hear why it waits.
            Err(error) if has_evidence && error.is_refusal() => {
                object.merge_conditions(patch).await?
            }
            outcome => outcome?,
        };
        let (reason, detail) = (&notice.reason, &notice.message);
        info!(pod = %self.id, reason, detail, "told the pod's owner");
        if notice.is_about_images()
            && pod.waiting.as_ref().is_none_or(|it| it.reason != notice.reason)
        {
            self.context.metrics.verdicts.count("Incompatible");
        }
        self.emit(notice).await;
        self.wrote_pod(version).await
    }

    async fn flag(&self, pod: &Pod, found: Option<&Notice>) -> Result<(), Error> {
        let patch = pod_writes::bypass(pod, found, Timestamp::now());
        let version = self.object(Kind::Pod, &self.id.name).merge_conditions(patch).await?;
        if let Some(notice) = found {
            self.context.metrics.bypasses.count(&notice.reason);
            let (reason, detail) = (&notice.reason, &notice.message);
            tracing::warn!(pod = %self.id, reason, detail, "found a way round the queue");
            self.emit(notice).await;
        }
        self.wrote_pod(version).await
    }

    async fn release(
        &self,
        pod: &Pod,
        workload: &Workload,
        release: &Release,
    ) -> Result<(), Error> {
        let (object, now) = (self.object(Kind::Pod, &self.id.name), Timestamp::now());
        let version = match &release.ungating {
            Some(it) => {
                object.merge(pod_writes::gated_release(pod, workload, release, it, now)).await?
            }
            None => object.json_patch(pod_writes::release(pod, workload, release, now)).await?,
        };
        self.context.metrics.released(pod, release, now);
        info!(pod = %self.id, flavors = release.flavors.join(","), "released");
        let news: Vec<_> =
            release.shared_warnings.iter().filter(|it| self.context.is_news(it)).collect();
        for warning in release.warnings.iter().chain(news) {
            self.emit(warning).await;
        }
        self.wrote_pod(version).await
    }

    async fn ungate(&self, pod: &Pod) -> Result<(), Error> {
        let version =
            self.object(Kind::Pod, &self.id.name).merge(pod_writes::gate_removal(pod)).await?;
        info!(pod = %self.id, "removed the gate from a pod that Tollgate leaves alone");
        self.wrote_pod(version).await
    }

    async fn carry_over(&self, pod: &Pod, counts: bool) -> Result<(), Error> {
        let version = self
            .object(Kind::Pod, &self.id.name)
            .merge(pod_writes::carrying_over(pod, counts))
            .await?;
        info!(pod = %self.id, counts, "recorded whether the success counts for the group's next run");
        self.wrote_pod(version).await
    }

    async fn add_tolerations(&self, pod: &Pod, tolerations: &[Toleration]) -> Result<(), Error> {
        let version = self
            .object(Kind::Pod, &self.id.name)
            .json_patch(pod_writes::tolerations(pod, tolerations))
            .await?;
        info!(pod = %self.id, "opened more node classes");
        self.wrote_pod(version).await
    }

    async fn emit(&self, notice: &Notice) {
        self.emit_once(self.id, notice, self.pod.map_or(0, |it| it.version)).await;
    }

    /// Events are a courtesy, so failing to write one fails no step. There is at most one for a
    /// pod, reason and `occasion`, however many replicas try and however often.
    pub(super) async fn emit_once(&self, pod: &PodId, notice: &Notice, occasion: u64) {
        let event = pod_writes::event(pod, notice, occasion, Timestamp::now());
        for attempt in 1..=EVENT_ATTEMPTS {
            match self.object(Kind::Event, "").create(event.clone()).await {
                Err(error) if error.is_duplicate() || error.is_namespace_gone() => return,
                Err(error) if attempt == EVENT_ATTEMPTS || error.is_refusal() => {
                    self.context.metrics.errors.count(source::EVENT);
                    let error = error.to_string();
                    return tracing::warn!(pod = %self.id, error, "dropped an Event");
                }
                Err(error) => {
                    tracing::debug!(pod = %self.id, error = error.to_string(), "cannot write an Event; retrying")
                }
                Ok(_) => return,
            }
        }
    }

    pub(super) fn object<'b>(&'b self, kind: Kind, name: &'b str) -> Object<'b> {
        self.context.kubernetes.object(kind, &self.id.namespace, name)
    }

    pub(super) async fn wrote_pod(&self, version: u64) -> Result<(), Error> {
        self.context
            .cache
            .until(|cache| cache.pod(self.id).is_none_or(|it| it.version >= version))
            .await;
        Ok(())
    }
}
