//! The writes to a pod behind each [`PodStep`]. Each returns once the cache shows it.

use jiff::Timestamp;
use tracing::info;

use super::{Context, metrics::source, resubmit::SavedCopy};
use crate::{
    admission::{PodAction, PodStep, Release, ignored_settings_notice},
    api::{kinds::Kind, names, pod_writes},
    client::{Error, ObjectApi},
    model::{Notice, Pod, PodId, Workload},
};

/// Enough, with the back-off, to outlast the refusals of an API server that is starting.
const FAILURES_BEFORE_GIVING_UP: u32 = 6;
const EVENT_ATTEMPTS: usize = 3;

/// Whether a write has been refused so often that it is not going to get through.
pub fn is_hopeless(error: &Error, failures: u32) -> bool {
    error.is_refusal() && failures >= FAILURES_BEFORE_GIVING_UP
}

pub struct PodWriter<'a> {
    pub context: &'a Context,
    pub pod: &'a Pod,
    /// How many times in a row this pod's step has failed.
    pub failures: u32,
}

impl PodWriter<'_> {
    pub async fn perform(&self, step: &PodStep) -> Result<(), Error> {
        let Self { context, pod, failures } = *self;
        let version = match step {
            PodStep::Wait(_) => return Ok(()),
            PodStep::Notify(notice) => self.notify(notice).await?,
            PodStep::Fail(why) => {
                let patch = pod_writes::failure(pod, why, Timestamp::now());
                let version = self.object().merge_conditions(patch).await?;
                info!(pod = %pod.id, reason = why.reason, detail = why.message, "failed it, as it asked");
                self.emit(why).await;
                version
            }
            PodStep::Flag(found) => self.report_bypass(found.as_ref()).await?,
            PodStep::DiscardCopy => {
                return SavedCopy { context, id: &pod.id, failures }.discard().await;
            }
            PodStep::Act(PodAction::Release(workload, it)) => self.release(workload, it).await?,
            PodStep::Act(PodAction::AddTolerations(more)) => {
                let version = self.object().json_patch(pod_writes::tolerations(pod, more)).await?;
                info!(pod = %pod.id, "opened more node classes");
                version
            }
            PodStep::Act(PodAction::Ungate) => {
                let version = self.object().merge(pod_writes::gate_removal(pod)).await?;
                info!(pod = %pod.id, "removed the gate from a pod that Tollgate leaves alone");
                version
            }
            PodStep::Act(PodAction::ShowAsGated) => {
                self.object().merge_conditions(pod_writes::shown_as_gated(pod)).await?
            }
            PodStep::Act(PodAction::CarryOver(counts)) => {
                let version = self.object().merge(pod_writes::carrying_over(pod, *counts)).await?;
                info!(pod = %pod.id, counts, "recorded whether the success counts for the group's next run");
                version
            }
            PodStep::Act(PodAction::Evict(eviction)) => return self.evict(eviction).await,
            PodStep::Act(PodAction::Announce(notice)) => {
                emit_once(context, &pod.id, notice, 0).await;
                return Ok(());
            }
        };
        self.wait_for_cache(version).await;
        Ok(())
    }

    /// Makes sure that no release by this Workload is under way. See [`Pod::revokes`].
    pub async fn revoke(&self, workload: &Workload) -> Result<(), Error> {
        let Some(label) = self.pod.revocation_of(workload) else { return Ok(()) };
        match self.object().merge(pod_writes::revocation(self.pod, &label)).await {
            // A pod that cannot be patched cannot be released either, and must not keep its quota.
            Err(error) if is_hopeless(&error, self.failures) => {
                tracing::warn!(pod = %self.pod.id, error = error.to_string(), "cannot revoke an admission");
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    async fn notify(&self, notice: &Notice) -> Result<u64, Error> {
        let patch = pod_writes::notice(self.pod, notice, Timestamp::now());
        let whole = pod_writes::with_evidence(patch.clone(), self.unrecorded_evidence());
        let (object, has_evidence) = (self.object(), whole != patch);
        let version = match object.merge_conditions(whole).await {
            // A pod that can take no more annotations must still get its condition.
            Err(error) if has_evidence && error.is_refusal() => {
                object.merge_conditions(patch).await?
            }
            outcome => outcome?,
        };
        let (reason, detail) = (&notice.reason, &notice.message);
        info!(pod = %self.pod.id, reason, detail, "told the pod's owner");
        if notice.is_about_images() && self.is_new_reason(notice) {
            self.context.metrics.verdicts.count("Incompatible");
        }
        self.emit(notice).await;
        Ok(version)
    }

    /// A pod can gain such a setting at any time, and the Event's name follows from what it says.
    pub async fn warn_of_ignored_settings(&self) {
        let Self { context, pod, .. } = *self;
        let notice = ignored_settings_notice(pod, &context.cache.read().cluster.kueue);
        if let Some(notice) =
            notice.filter(|it| context.is_new(&format!("{} {}", pod.id.uid, it.message)))
        {
            let occasion = u64::from_str_radix(&names::hash(&notice.message), 16);
            emit_once(context, &pod.id, &notice, occasion.unwrap_or_default()).await;
        }
    }

    pub fn is_new_reason(&self, notice: &Notice) -> bool {
        self.pod.waiting.as_ref().is_none_or(|it| it.reason != notice.reason)
    }

    async fn report_bypass(&self, found: Option<&Notice>) -> Result<u64, Error> {
        let patch = pod_writes::bypass(self.pod, found, Timestamp::now());
        let version = self.object().merge_conditions(patch).await?;
        if let Some(notice @ Notice { reason, message: detail }) = found {
            self.context.metrics.bypasses.count(reason);
            tracing::warn!(pod = %self.pod.id, reason, detail, "found a way round the queue");
            self.emit(notice).await;
        }
        Ok(version)
    }

    async fn release(&self, workload: &Workload, release: &Release) -> Result<u64, Error> {
        let (pod, object, now) = (self.pod, self.object(), Timestamp::now());
        let version = match &release.ungating {
            Some(it) => {
                let patch = pod_writes::gated_release(pod, workload, release, it, now);
                match release.pins.is_empty() {
                    true => object.merge(patch).await?,
                    false => object.strategic_merge(patch).await?,
                }
            }
            None => object.json_patch(pod_writes::release(pod, workload, release, now)).await?,
        };
        self.context.metrics.released(pod, release, now);
        info!(pod = %pod.id, flavors = release.flavors.join(","), "released");
        let new_warnings: Vec<_> =
            release.shared_warnings.iter().filter(|it| self.context.is_new(&it.message)).collect();
        for warning in release.warnings.iter().chain(new_warnings) {
            self.emit(warning).await;
        }
        Ok(version)
    }

    async fn emit(&self, notice: &Notice) {
        emit_once(self.context, &self.pod.id, notice, self.pod.version).await;
    }

    pub fn object(&self) -> ObjectApi<'_> {
        self.context.kubernetes.pod(&self.pod.id)
    }

    pub async fn wait_for_cache(&self, version: u64) {
        let id = &self.pod.id;
        self.context.cache.until(|cache| cache.pod(id).is_none_or(|it| it.version >= version)).await
    }
}

/// Writes at most one Event for a pod, reason and `occasion`, however many replicas try. A failure
/// is only logged, as nothing depends on an Event.
pub async fn emit_once(context: &Context, pod: &PodId, notice: &Notice, occasion: u64) {
    create_event(context, pod, pod_writes::event(pod, notice, occasion, Timestamp::now())).await;
}

/// For an Event about a pod, or about any other object of that name.
pub async fn create_event(context: &Context, pod: &PodId, event: serde_json::Value) {
    let events = context.kubernetes.object(Kind::Event, &pod.namespace, "");
    for attempt in 1..=EVENT_ATTEMPTS {
        let Err(error) = events.create(event.clone()).await else { return };
        if error.is_duplicate() || error.is_namespace_gone() {
            return;
        }
        if attempt == EVENT_ATTEMPTS || error.is_refusal() {
            context.metrics.errors.count(source::EVENT);
            return tracing::warn!(%pod, error = error.to_string(), "dropped an Event");
        }
        tracing::debug!(%pod, error = error.to_string(), "cannot write an Event; retrying");
    }
}
