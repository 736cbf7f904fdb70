//! The quota that a Workload has been given.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Amounts, Labels, PodSet, Quantity, quantity::combine};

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
    /// The ClusterQueue's nominal quota in the flavors that the Workload uses.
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
        for Assignment { pod_set, count, usage: given, .. } in &assignments {
            let left =
                pod_sets.iter().find(|it| it.name == *pod_set).map_or(*count, PodSet::remaining);
            let charged = |it: Quantity| if left < *count { it.part(left, *count) } else { it };
            for (flavor, amounts) in given {
                combine(usage.entry(flavor.clone()).or_default(), amounts, |sum, it| {
                    sum + charged(it)
                });
            }
        }
        Self { cluster_queue, usage, assignments }
    }
}
