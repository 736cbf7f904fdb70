//! The settings of Kueue's that simulations and forecasts leave out.

use std::fmt;

use super::{Cluster, ClusterQueue, Cohort, Flavor, LocalQueue};

/// The embedded admitter lacks these, but simulations and forecasts follow them.
const MODELLED: [&str; 5] = [
    "spec.admissionChecks",
    "spec.admissionChecksStrategy",
    "spec.admissionScope",
    "spec.fairSharing",
    "spec.topologyName",
];

/// One setting that is left out.
#[derive(Clone, Debug, PartialEq)]
pub struct Unmodelled<'a> {
    pub kind: &'static str,
    /// The object's key in [`Cluster`].
    pub name: &'a str,
    pub field: String,
}

impl fmt::Display for Unmodelled<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} sets {}", self.kind, self.name, self.field)
    }
}

fn unmodelled(unsupported: &[String]) -> Vec<String> {
    unsupported.iter().filter(|it| !MODELLED.contains(&it.as_str())).cloned().collect()
}

impl Flavor {
    pub fn unmodelled(&self) -> Vec<String> {
        unmodelled(&self.unsupported)
    }
}

impl ClusterQueue {
    pub fn unmodelled(&self) -> Vec<String> {
        unmodelled(&self.unsupported)
    }
}

impl LocalQueue {
    pub fn unmodelled(&self) -> Vec<String> {
        unmodelled(&self.unsupported)
    }
}

impl Cohort {
    pub fn unmodelled(&self) -> Vec<String> {
        unmodelled(&self.unsupported)
    }
}

impl Cluster {
    /// All that is left out of its flavors, cohorts and queues.
    pub fn unmodelled(&self) -> Vec<Unmodelled<'_>> {
        let flavors = self.flavors.iter().map(|(key, it)| ("ResourceFlavor", key, it.unmodelled()));
        let cohorts = self.cohorts.iter().map(|(key, it)| ("Cohort", key, it.unmodelled()));
        let queues =
            self.cluster_queues.iter().map(|(key, it)| ("ClusterQueue", key, it.unmodelled()));
        let local = self.local_queues.iter().map(|(key, it)| ("LocalQueue", key, it.unmodelled()));
        let all = flavors.chain(cohorts).chain(queues).chain(local);
        let each = all.flat_map(|(kind, name, fields)| {
            fields.into_iter().map(move |field| Unmodelled { kind, name, field })
        });
        each.collect()
    }
}

#[cfg(test)]
mod tests {
    use crate::model::fixtures::cluster;

    #[test]
    fn all_that_is_left_out_is_listed_and_nothing_that_is_modelled() {
        let mut cluster = cluster();
        cluster.queue_mut().unsupported =
            ["spec.concurrentAdmissionPolicy", "spec.fairSharing", "spec.fairSharing.bias"]
                .map(String::from)
                .into();
        let expected = [
            "ClusterQueue cq sets spec.concurrentAdmissionPolicy",
            "ClusterQueue cq sets spec.fairSharing.bias",
        ];
        assert_eq!(Vec::from_iter(cluster.unmodelled().iter().map(|it| it.to_string())), expected);
    }
}
