//! The quota that a Workload has been given.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Amounts, Labels, PodSet, quantity::add_to};

/// Amounts by flavor name.
pub type Usage = BTreeMap<String, Amounts>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Admission {
    pub cluster_queue: String,
    /// What is charged now. Empty for a pod that requests nothing.
    pub usage: Usage,
    pub assignments: Vec<Assignment>,
}

/// What the embedded admitter must know of a Workload's ClusterQueue if that leaves its cohort.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CohortRecord {
    pub name: String,
    /// Of the ClusterQueue, in the flavors that the Workload uses.
    pub nominal_quota: Usage,
}

/// What one pod set was given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Assignment {
    pub pod_set: String,
    pub count: i32,
    /// For all `count` pods.
    pub usage: Usage,
    /// From a topology-aware flavor: the node labels of each domain, and how many pods go there.
    pub domains: Vec<(Labels, i32)>,
}

impl Admission {
    /// Pods that `pod_sets` have given back are not charged.
    pub fn new(cluster_queue: String, assignments: Vec<Assignment>, pod_sets: &[PodSet]) -> Self {
        let mut usage = Usage::new();
        for assignment in &assignments {
            let set = pod_sets.iter().find(|it| it.name == assignment.pod_set);
            let left = set.map_or(assignment.count, PodSet::remaining);
            for (flavor, amounts) in &assignment.usage {
                let mut amounts = amounts.clone();
                if left < assignment.count {
                    amounts.values_mut().for_each(|it| *it = it.part(left, assignment.count));
                }
                add_to(usage.entry(flavor.clone()).or_default(), &amounts);
            }
        }
        Self { cluster_queue, usage, assignments }
    }
}

impl Assignment {
    /// The domain of the pod set's `index`th pod.
    pub fn domain_of(&self, index: usize) -> Option<&Labels> {
        let mut places =
            self.domains.iter().flat_map(|(labels, count)| (0..*count).map(move |_| labels));
        places.nth(index)
    }
}
