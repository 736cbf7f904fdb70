//! Cohort objects, the trees that they form, and weights for fair sharing.

use super::{Cluster, ClusterQueue, ResourceGroup};

/// A `fairSharing.weight`, which is zero or more.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weight(pub f64);

impl Default for Weight {
    fn default() -> Self {
        Self(1.0)
    }
}

/// A cohort needs no object. Without one, it has no parent and no quota of its own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cohort {
    pub name: String,
    pub parent: Option<String>,
    /// Quota on top of that of its children. Its limits apply to its whole subtree.
    pub groups: Vec<ResourceGroup>,
    pub weight: Weight,
    /// Fields that are set and that Tollgate does not know.
    pub unsupported: Vec<String>,
}

impl Cluster {
    /// A cohort and its ancestors, up to the root. The error names the cohorts of a cycle.
    pub fn cohort_path<'a>(&'a self, cohort: &'a str) -> Result<Vec<&'a str>, String> {
        let (mut path, mut next) = (Vec::new(), Some(cohort));
        while let Some(name) = next {
            let repeated = path.iter().position(|it| *it == name);
            path.push(name);
            if let Some(start) = repeated {
                return Err(format!("its cohorts form a cycle: {}", path[start..].join(", ")));
            }
            next = self.cohorts.get(name).and_then(|it| it.parent.as_deref());
        }
        Ok(path)
    }

    /// `None` if the queue is in no cohort, or its cohorts form a cycle.
    pub fn root_cohort<'a>(&'a self, queue: &'a ClusterQueue) -> Option<&'a str> {
        self.cohort_path(queue.cohort.as_ref()?).ok()?.pop()
    }

    /// The queue itself, and all that it can borrow from.
    pub fn queues_sharing_with<'a>(&'a self, queue: &'a ClusterQueue) -> Vec<&'a ClusterQueue> {
        let Some(root) = self.root_cohort(queue) else { return vec![queue] };
        self.cluster_queues.values().filter(|it| self.root_cohort(it) == Some(root)).collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::model::fixtures::cluster;

    #[test]
    fn a_path_ends_at_a_cohort_without_a_parent_or_names_the_cycle() {
        let tree = cluster().cohort("team", "unit").cohort("unit", "all");
        assert_eq!(tree.cohort_path("team").unwrap(), ["team", "unit", "all"]);
        let cycle = tree.cohort("all", "unit");
        assert_eq!(
            cycle.cohort_path("team").unwrap_err(),
            "its cohorts form a cycle: unit, all, unit"
        );
    }
}
