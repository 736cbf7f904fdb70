//! A Workload as the image check sees it, when that is one of its queue's AdmissionChecks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    Cluster, ClusterQueue, Flavor, NodeSelectorTerm, Parking, Pod, Workload, condition,
    provisioning,
};

/// The `controllerName` of an AdmissionCheck that Tollgate answers.
pub const CONTROLLER: &str = "tollgate.dev/image-compatibility";

/// The states of a check on a Workload.
pub mod state {
    pub const PENDING: &str = "Pending";
    pub const READY: &str = "Ready";
    pub const RETRY: &str = "Retry";
}

/// Required node affinity, by the name of the pod set.
pub type Affinities = BTreeMap<String, Vec<NodeSelectorTerm>>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckedWorkload {
    /// Its `parking` and `back_offs` are the check's.
    pub workload: Workload,
    /// Counts the changes to its spec.
    pub generation: u64,
    /// The job, or the pods of a group.
    pub owners: Vec<ObjectReference>,
    pub role: Role,
    /// One for each of the Workload's pod sets. Empty if there is nothing to judge.
    pub pod_sets: Vec<PodSetPod>,
    /// The `nodeName` of each pod set that has one.
    pub named_nodes: BTreeMap<String, String>,
    pub edits: CheckEdits,
    /// Whether the check has left its label.
    pub is_labelled: bool,
    /// The `retryCount` of each of its checks, by name.
    pub retries: BTreeMap<String, u64>,
}

/// What the check may do to a Workload.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Role {
    /// Steer it, and deactivate it.
    #[default]
    Job,
    /// Only answer, as MultiKueue would replace a copy whose spec differs from the original's.
    RemoteCopy,
    /// Only answer, as Kueue activates and deactivates it. It may have only these flavors.
    Variant(Vec<String>),
    /// Pass it, as Tollgate checks its own pods when it releases them.
    OwnPods,
    /// Pass it. It resizes a job that is running, which any eviction would stop.
    Resize,
}

/// A pod set, as one of the pods that Kueue will start from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodSetPod {
    /// It has the job's own affinity, and none that the check has added.
    pub pod: Pod,
    /// Set if the pod names no pull secrets, and so gets those of this ServiceAccount.
    pub service_account: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// What the check has changed in a Workload's spec, and will change back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckEdits {
    /// By the name of the pod set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub steered: BTreeMap<String, Steered>,
    /// Set while the check keeps the Workload inactive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Parking>,
    /// How often it has been held with a back-off.
    pub back_offs: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Steered {
    /// The job's own terms.
    pub from: Vec<NodeSelectorTerm>,
    /// If the pod set has other terms than these, Kueue has written it again from the job.
    pub to: Vec<NodeSelectorTerm>,
}

impl CheckedWorkload {
    pub fn is_held(&self) -> bool {
        self.edits.hold.is_some() && !self.workload.active
    }

    /// Whether its images may yet decide where it runs.
    pub fn awaits_admission(&self) -> bool {
        !self.workload.is(condition::ADMITTED) || self.workload.eviction().is_some()
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.pod_sets.iter().map(|it| &it.pod).filter(|it| it.pod_set_size != Some(0))
    }
}

impl Cluster {
    pub fn is_image_check(&self, name: &str) -> bool {
        self.admission_checks.get(name).is_some_and(|it| it == CONTROLLER)
    }

    pub fn is_provisioning_check(&self, name: &str) -> bool {
        self.admission_checks.get(name).is_some_and(|it| it == provisioning::CONTROLLER)
    }

    pub fn has_image_check(&self) -> bool {
        self.admission_checks.values().any(|it| it == CONTROLLER)
    }

    pub fn image_checks_of<'a>(
        &'a self,
        queue: &'a ClusterQueue,
    ) -> impl Iterator<Item = &'a String> {
        queue.admission_checks.iter().filter(|it| self.is_image_check(it))
    }

    /// Whether a pod set that gets these flavors of the queue is checked. `onFlavors` can exempt it.
    pub fn checks_images_in(&self, queue: &ClusterQueue, flavors: &[&Flavor]) -> bool {
        let covers = |names: &Vec<String>| flavors.iter().any(|it| names.contains(&it.name));
        self.image_checks_of(queue).any(|it| queue.checks_on_flavors.get(it).is_none_or(covers))
    }

    /// The ClusterQueue in which the Workload holds quota, or else waits.
    pub fn queue_of_workload(&self, workload: &Workload) -> Option<&ClusterQueue> {
        match &workload.admission {
            Some(admission) => self.cluster_queues.get(&admission.cluster_queue),
            None => Some(self.route(&workload.namespace, &workload.queue).ok()?.1),
        }
    }
}
