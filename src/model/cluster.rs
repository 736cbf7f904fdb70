//! Everything that administrators set up and that pods and Workloads are judged against.

use std::collections::BTreeMap;

use super::{ClusterQueue, Flavor, Labels, LocalQueue, Node, namespaced};

/// Maps are keyed by name; `local_queues` by [`namespaced`] name.
#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub nodes: BTreeMap<String, Node>,
    pub flavors: BTreeMap<String, Flavor>,
    pub cluster_queues: BTreeMap<String, ClusterQueue>,
    pub local_queues: BTreeMap<String, LocalQueue>,
    /// The values of WorkloadPriorityClasses.
    pub priority_classes: BTreeMap<String, i32>,
    /// Filled only for the embedded admitter.
    pub namespaces: BTreeMap<String, Labels>,
    /// The schedulers that ask an extender of ours, by the ConfigMap that configures each.
    pub schedulers: BTreeMap<String, String>,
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

    pub fn flavor(&self, name: &str) -> Result<&Flavor, String> {
        self.flavors.get(name).ok_or_else(|| format!("ResourceFlavor {name} does not exist"))
    }

    /// A queue's flavors in its order of preference, over all its resource groups.
    pub fn flavors_of(&self, queue: &ClusterQueue) -> Result<Vec<&Flavor>, String> {
        queue.quotas().map(|it| self.flavor(&it.flavor)).collect()
    }
}
