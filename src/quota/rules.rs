//! Whose decisions an admitter makes.

use crate::model::{Amounts, ChargeError, Cluster, ClusterQueue, KueueConfiguration, PodSet};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rules {
    #[default]
    Embedded,
    /// With Kueue's configuration, Cohorts and topologies. [`Cluster::unmodelled`] is ignored.
    Kueue,
}

impl Rules {
    /// One that is left over from an earlier Kueue means nothing to the embedded admitter.
    pub fn configuration(self, cluster: &Cluster) -> Option<&KueueConfiguration> {
        cluster.kueue.configuration.as_ref().filter(|_| self == Self::Kueue)
    }

    /// What the queue charges for the pod set's unfinished pods.
    pub fn demand(
        self,
        cluster: &Cluster,
        queue: &ClusterQueue,
        namespace: &str,
        set: &PodSet,
    ) -> Result<Amounts, ChargeError> {
        match self {
            Self::Embedded => Ok(queue.demand(&set.template, set.remaining())),
            Self::Kueue => cluster.demand(queue, namespace, &set.template, set.remaining()),
        }
    }
}
