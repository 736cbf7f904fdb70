//! A pod's status, and how the pod has ended.

use jiff::Timestamp;
use kube::api::DynamicObject;
use serde::Deserialize;
use serde_json::Value;

/// The difference allowed between the API server's clock and a controller's.
const CLOCK_SKEW_SECONDS: i64 = 2;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: String,
    pub start_time: Option<Timestamp>,
    pub conditions: Vec<PodCondition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerStatus {
    pub ready: bool,
    pub state: Value,
}

impl PodStatus {
    /// Kubernetes calls a pod unready once one of its containers has succeeded, and Kueue would
    /// then evict it though it is healthy.
    pub fn is_ready_but_for_successes(&self) -> bool {
        let succeeded = |it: &ContainerStatus| it.state["terminated"]["exitCode"] == 0;
        self.container_statuses.iter().any(succeeded)
            && self.container_statuses.iter().all(|it| it.ready || succeeded(it))
    }

    /// When the last container ended, if all have.
    pub fn end(&self) -> Option<Timestamp> {
        let ends = self.container_statuses.iter().map(|it| &it.state["terminated"]["finishedAt"]);
        ends.map(Timestamp::deserialize).collect::<Result<Vec<_>, _>>().ok()?.into_iter().max()
    }

    /// Whether the disruption removes the pod before it has finished. A drain evicts finished pods
    /// too, and the kubelet ends a pod without deleting it.
    pub fn is_cut_short_by(&self, disruption: &PodCondition) -> bool {
        let has_finished = matches!(self.phase.as_str(), "Succeeded" | "Failed");
        match disruption.reason.as_str() {
            // The pod garbage collector marks only pods that it has failed itself.
            "DeletionByPodGC" => true,
            "DeletionByTaintManager"
            | "EvictionByEvictionAPI"
            | "PreemptionByScheduler"
            | "PreemptionByKubeScheduler" => {
                !has_finished
                    || self.end().is_some_and(|it| Some(it) >= disruption.last_transition_time)
            }
            _ => false,
        }
    }
}

/// Times have whole seconds, and a pod can well stop within the second of its deletion.
pub fn was_deleted_unfinished(object: &DynamicObject, status: &PodStatus) -> bool {
    deletion_second(object)
        .is_some_and(|began| status.end().is_none_or(|it| it.as_second() >= began))
}

/// Kubernetes also marks a pod that its owner has deleted, if that is slow to go.
pub fn was_deleted_before(object: &DynamicObject, disruption: &PodCondition) -> bool {
    let marked = disruption.last_transition_time.map(|it| it.as_second() - CLOCK_SKEW_SECONDS);
    deletion_second(object).is_some_and(|began| Some(began) < marked)
}

/// When the pod's deletion began.
fn deletion_second(object: &DynamicObject) -> Option<i64> {
    let grace = object.metadata.deletion_grace_period_seconds.unwrap_or_default();
    Some(object.metadata.deletion_timestamp.as_ref()?.0.as_second().saturating_sub(grace))
}
