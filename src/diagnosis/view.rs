//! The cluster as one user could read it.

use std::{
    cell::{OnceCell, RefCell},
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::by_queue::ByQueue;
use crate::{
    admission::Member,
    compat::{FeatureIndex, SpecIndex},
    model::{
        Amounts, Cluster, ClusterQueue, Exemption, Flavor, Node, Pod, QueueReport, Volumes,
        Workload,
    },
    placement::{ClusterSnapshot, Memo, Policy},
    quota::Forecaster,
};

/// How long Kueue may take over a new object before we assume that it is not running.
pub const KUEUE_GRACE: SignedDuration = SignedDuration::from_secs(10);

/// Something that a user may not be allowed to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum DataSource {
    Nodes,
    NodeFeatures,
    Specs,
    ResourceFlavors,
    ClusterQueues,
    Cohorts,
    Topologies,
    LocalQueues,
    OtherLocalQueues,
    PriorityClasses,
    Namespaces,
    DeviceClasses,
    ResourceSlices,
    ResourceClaims,
    OtherResourceClaims,
    PersistentVolumeClaims,
    PersistentVolumes,
    StorageClasses,
    Workloads,
    OtherWorkloads,
    Pods,
    OtherPods,
    Events,
    Lease,
    DryRun,
    KueueConfiguration,
    Permissions,
    Policies,
    Webhooks,
    Provisioning,
    Jobs,
    Estimates,
}

impl DataSource {
    /// The same objects in other namespaces than the user's own.
    pub fn elsewhere(self) -> Self {
        match self {
            Self::LocalQueues => Self::OtherLocalQueues,
            Self::Workloads => Self::OtherWorkloads,
            Self::Pods => Self::OtherPods,
            Self::ResourceClaims => Self::OtherResourceClaims,
            other => other,
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Nodes => "nodes",
            Self::NodeFeatures => "node features",
            Self::Specs => "compatibility specs",
            Self::ResourceFlavors => "ResourceFlavors",
            Self::ClusterQueues => "ClusterQueues",
            Self::Cohorts => "Cohorts",
            Self::Topologies => "Topologies",
            Self::LocalQueues => "LocalQueues",
            Self::OtherLocalQueues => "other namespaces' LocalQueues",
            Self::PriorityClasses => "priority classes",
            Self::Namespaces => "namespaces",
            Self::DeviceClasses => "DeviceClasses",
            Self::ResourceSlices => "ResourceSlices",
            Self::ResourceClaims => "ResourceClaims and their templates",
            Self::OtherResourceClaims => "other namespaces' ResourceClaims",
            Self::PersistentVolumeClaims => "PersistentVolumeClaims",
            Self::PersistentVolumes => "PersistentVolumes",
            Self::StorageClasses => "StorageClasses",
            Self::Workloads => "Workloads",
            Self::OtherWorkloads => "other namespaces' Workloads",
            Self::Pods => "pods",
            Self::OtherPods => "other namespaces' pods",
            Self::Events => "Events",
            Self::Lease => "Tollgate's Lease and settings",
            Self::DryRun => "what the API server makes of a new pod",
            Self::KueueConfiguration => "Kueue's configuration",
            Self::Permissions => "Tollgate's permissions",
            Self::Policies => "admission policies",
            Self::Webhooks => "webhook configurations",
            Self::Provisioning => "admission checks and ProvisioningRequests",
            Self::Jobs => "Jobs, for their run times",
            Self::Estimates => "the estimates that Tollgate publishes",
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Unseen {
    pub what: DataSource,
    pub why: ReadFailure,
}

#[derive(Clone, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(rename_all = "lowercase")]
pub enum ReadFailure {
    /// RBAC denied the request.
    #[error("forbidden")]
    Forbidden,
    #[error("{0}")]
    #[serde(untagged)]
    Other(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Leader {
    #[default]
    Unseen,
    Present,
    /// Holds the evidence, as part of a sentence.
    Absent(String),
}

#[derive(Default)]
pub struct View {
    pub cluster: Cluster,
    pub features: FeatureIndex,
    pub specs: SpecIndex,
    pub policy: Policy,
    pub workloads: Vec<Arc<Workload>>,
    /// The status of each queue, under the key that it has in `cluster`.
    pub reports: BTreeMap<String, QueueReport>,
    /// Every queued pod, with its images as recorded. Read only for a released pod without a node.
    pub queued: Vec<Member>,
    /// The leader's setting, if it is published. Zero turns the timeout off.
    pub placement_timeout: Option<SignedDuration>,
    pub has_queueing_api: bool,
    pub has_nfd: bool,
    pub leader: Leader,
    /// Whether the leader has said that it runs the embedded admitter.
    pub is_embedded: Option<bool>,
    pub unseen: BTreeMap<DataSource, ReadFailure>,
    /// The flags that make a printed command reach the same cluster.
    pub cluster_flags: Vec<String>,
    /// The flags that make a printed `tollgate` command use the same installation and registries.
    pub installation_flags: Vec<String>,
    pub registry_flags: Vec<String>,
    pub now: Timestamp,
    memo: Memo,
    pub(super) by_queue: ByQueue,
    /// It has every draft so far.
    pub(super) forecaster: RefCell<Option<Forecaster>>,
    /// What the pods on each node request, once that has been needed.
    pub(super) requested: OnceCell<HashMap<String, Amounts>>,
}

impl View {
    pub fn new(policy: Policy, now: Timestamp) -> Self {
        let cluster = Cluster { volumes: Volumes::unread(), ..Cluster::default() };
        Self { cluster, policy, now, has_queueing_api: true, has_nfd: true, ..Self::default() }
    }

    pub fn snapshot(&self) -> ClusterSnapshot<'_> {
        let Self { cluster, features, policy, memo, .. } = self;
        ClusterSnapshot { cluster, features, policy, memo }
    }

    /// For after a change to `cluster`.
    pub fn forget_conclusions(&mut self) {
        (self.by_queue, self.forecaster, self.requested) = Default::default();
    }

    pub fn sees(&self, sources: &[DataSource]) -> bool {
        sources.iter().all(|it| !self.unseen.contains_key(it))
    }

    pub fn unseen_sources(&self) -> Vec<Unseen> {
        self.unseen.iter().map(|(&what, why)| Unseen { what, why: why.clone() }).collect()
    }

    pub fn all_workloads(&self) -> Vec<&Workload> {
        self.workloads.iter().map(Arc::as_ref).collect()
    }

    /// The pod's Workload. Of several, it prefers the one that released the pod.
    pub fn workload_of(&self, pod: &Pod) -> Option<&Arc<Workload>> {
        let names_pod = |workload: &&Arc<Workload>| {
            let mut members = workload.group_members().into_iter().flat_map(|it| it.holders());
            workload.pod.as_ref() == Some(&pod.id) || members.any(|it| *it == pod.id)
        };
        let own = self.workloads.iter().filter(names_pod);
        own.max_by_key(|it| (pod.is_released_by(it), it.holds_quota()))
    }

    /// Whether Kueue has gated a lone pod, and made no Workload for it.
    pub fn is_stranded(&self, pod: &Pod) -> bool {
        pod.exemption == Some(Exemption::KueuePod)
            && pod.scheduling_gates.iter().any(|it| it == "kueue.x-k8s.io/admission")
            && (pod.group.is_none() && pod.owner.is_none())
            && self.now > pod.created + KUEUE_GRACE
            && self.workload_of(pod).is_none()
    }

    /// Why the admitter calls the queue with this key inactive, if it does.
    pub fn inactive(&self, key: &str) -> Option<&String> {
        self.reports.get(key)?.inactive.as_ref()
    }

    /// The value of the node's admission taint, if it has that.
    pub fn class_of<'a>(&self, node: &'a Node) -> Option<&'a str> {
        node.taint_value(&self.policy.admission_taint_key)
    }

    /// Empty if the queue or one of its flavors is missing.
    pub fn flavors_of(&self, queue: Option<&ClusterQueue>) -> Vec<&Flavor> {
        queue.and_then(|it| self.cluster.flavors_of(it).ok()).unwrap_or_default()
    }
}

#[cfg(test)]
impl View {
    /// A view in which everything could be read, a minute after the epoch.
    pub fn of(cluster: Cluster) -> Self {
        let policy = ClusterSnapshot::of(&cluster).policy.clone();
        let now = crate::model::fixtures::at(60);
        Self { cluster, leader: Leader::Present, ..Self::new(policy, now) }
    }
}
