//! Everything that administrators set up and that pods and Workloads are judged against.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    ClusterQueue, Cohort, Dra, Flavor, Kueue, LabelSelector, Labels, LocalQueue, Node, Occupancy,
    Pod, Volumes, Workload, namespaced,
};

const MULTIKUEUE: &str = "kueue.x-k8s.io/multikueue";

/// Maps are keyed by name; `local_queues` by [`namespaced`] name.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: BTreeMap<String, Node>,
    pub flavors: BTreeMap<String, Flavor>,
    /// Kueue's Cohort objects. The controller does not read them.
    pub cohorts: BTreeMap<String, Cohort>,
    /// The levels of each Topology, from the highest. Nor does it read these.
    pub topologies: BTreeMap<String, Vec<String>>,
    pub cluster_queues: BTreeMap<String, ClusterQueue>,
    pub local_queues: BTreeMap<String, LocalQueue>,
    /// The values of WorkloadPriorityClasses.
    pub priority_classes: BTreeMap<String, i32>,
    pub namespaces: BTreeMap<String, Labels>,
    /// The schedulers that ask an extender of ours, by the ConfigMap that configures each.
    pub schedulers: BTreeMap<String, String>,
    /// The `extendedResourceName` of each DeviceClass, which may be empty.
    pub device_classes: BTreeMap<String, String>,
    pub dra: Dra,
    /// The `controllerName` of each AdmissionCheck.
    pub admission_checks: BTreeMap<String, String>,
    pub volumes: Volumes,
    pub kueue: Kueue,
    pub gaps: Gaps,
    pub occupancy: Occupancy,
}

/// Where what is known about nodes may be incomplete for a short while.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gaps {
    /// Nodes as they were before they recently left or lost a device. A flavor that has no other
    /// node is checked against these.
    pub departed: BTreeMap<String, Node>,
    /// Nodes that have lately joined, and may not have published their features yet.
    pub joined: BTreeSet<String>,
    /// Flavors that may have lost nodes or features just before this process started.
    pub unobserved: BTreeSet<String>,
}

impl Cluster {
    /// Follows a queue name to its ClusterQueue, or says which link is missing.
    pub fn route(
        &self,
        namespace: &str,
        queue: &str,
    ) -> Result<(&LocalQueue, &ClusterQueue), String> {
        let local = self
            .local_queues
            .get(&namespaced(namespace, queue))
            .ok_or_else(|| format!("LocalQueue {queue} does not exist in namespace {namespace}"))?;
        let target = &local.cluster_queue;
        let cluster_queue = self.cluster_queues.get(target).ok_or_else(|| {
            format!("ClusterQueue {target}, which LocalQueue {queue} points to, does not exist")
        })?;
        Ok((local, cluster_queue))
    }

    /// The ClusterQueue that the pod's queue name leads to.
    pub fn queue_of(&self, pod: &Pod) -> Option<&ClusterQueue> {
        Some(self.route(&pod.id.namespace, pod.queue.as_ref()?).ok()?.1)
    }

    /// Whether MultiKueue runs the queue's work on other clusters.
    pub fn dispatches(&self, queue: &ClusterQueue) -> bool {
        queue.admission_checks.iter().any(|it| self.is_multikueue(it))
    }

    /// Whether the Workload's pods are to run on another cluster, and so never on this one.
    pub fn is_dispatched(&self, workload: &Workload) -> bool {
        workload.worker_cluster.is_some()
            || workload.checks.iter().any(|it| self.is_multikueue(&it.name))
    }

    fn is_multikueue(&self, check: &str) -> bool {
        self.admission_checks.get(check).is_some_and(|it| it == MULTIKUEUE)
    }

    /// Whether the pod has only Kueue's queue label, where Kueue is told to disregard that.
    pub fn is_unmanaged(&self, pod: &Pod) -> bool {
        let selector = self.kueue.managed_namespaces();
        let is_excluded = |selector: &LabelSelector| {
            self.namespaces.get(&pod.id.namespace).is_some_and(|it| !selector.matches(it))
        };
        pod.has_only_kueues_label && pod.released_by.is_none() && selector.is_some_and(is_excluded)
    }

    pub fn flavor(&self, name: &str) -> Result<&Flavor, String> {
        self.flavors.get(name).ok_or_else(|| format!("ResourceFlavor {name} does not exist"))
    }

    /// Whether any of the queue's flavors is topology-aware.
    pub fn has_topology(&self, queue: &ClusterQueue) -> bool {
        let mut flavors = queue.quotas().filter_map(|it| self.flavors.get(&it.flavor));
        flavors.any(Flavor::is_topology_aware)
    }

    /// Leaves out the flavors that do not exist.
    pub fn flavors_named<'a>(&self, names: impl IntoIterator<Item = &'a String>) -> Vec<&Flavor> {
        names.into_iter().filter_map(|it| self.flavors.get(it)).collect()
    }

    pub fn offers_gpus(&self, node: &Node) -> bool {
        node.advertises_gpus() || self.dra.has_gpus_on(&node.name)
    }

    /// Whether DRA can provide an extended resource, which no node then needs to advertise.
    pub fn is_dra_backed(&self, resource: &str) -> bool {
        resource.starts_with("deviceclass.resource.kubernetes.io/")
            || self.device_classes.values().any(|it| it == resource)
    }

    /// A queue's flavors in its order of preference, over all its resource groups.
    pub fn flavors_of(&self, queue: &ClusterQueue) -> Result<Vec<&Flavor>, String> {
        queue.quotas().map(|it| self.flavor(&it.flavor)).collect()
    }
}
