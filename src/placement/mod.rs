//! Where a released pod could land, and whether its images run there. No I/O.

mod constraints;
mod doubt;
mod evaluator;
mod filter;
mod label_rules;
mod memo;
mod node_affinity;
mod node_selector;
mod node_sets;
mod per_class;
mod per_node;
mod rejection;
mod room;
mod tolerations;
mod volumes;

pub use constraints::{PodConstraints, footprint, requested_by};
pub use evaluator::{Infeasible, NodeEvaluator, Placement, belongs};
pub use filter::{ImageFilter, NodeFilter};
pub use memo::Memo;
pub use node_affinity::NodeAffinity;
pub use per_class::unused_class;
pub use per_node::{NodeScores, select_also};
pub use rejection::{FilterKind, FilterResults, Rejection, unschedulable_reasons};
pub use room::{PodSetRequest, Room, fits_empty_nodes, fits_now, room, would_preempt_in_vain};
pub use tolerations::{admission_tolerations, flavor_tolerations, is_open_to, untainted_node};
pub use volumes::VolumeFit;

use crate::{
    compat::{FeatureIndex, Image, ImageChecker},
    model::{Cluster, Pod},
};

/// What to do with a pod whose images are not known to run, nor known not to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnUnknown {
    /// Queue and release it, with a warning
    #[default]
    Admit,
    /// Hold it until its images can be judged
    Hold,
}

impl OnUnknown {
    pub const ALL: [Self; 2] = [Self::Admit, Self::Hold];

    /// As flags and scenario files spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Admit => "admit",
            Self::Hold => "hold",
        }
    }
}

/// What to do with a node on which there is a sign, but no proof, that an image will not run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnDoubt {
    /// Use it if the pod can reach no better one, with a warning
    #[default]
    Admit,
    /// Treat it as Incompatible
    Hold,
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub admission_taint_key: String,
    pub on_unknown: OnUnknown,
    pub on_doubt: OnDoubt,
    /// Whether a release names each image by the digest that was checked.
    pub pins_images: bool,
    /// The scheduler that this process serves an extender to.
    pub scheduler: Option<String>,
}

/// What keeps a released pod off the nodes that cannot run it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Enforcement {
    /// Tolerations alone, which can only tell whole classes of nodes apart.
    Tolerations,
    /// Node affinity, added as our scheduling gate is removed.
    Gate,
    /// The second scheduler, which asks our extender about each node.
    Extender,
    /// A node selector, which an admission check has Kueue add to the pods of a job.
    NodeSelector,
}

/// The state of the cluster that a decision about a pod reads.
#[derive(Clone, Copy)]
pub struct ClusterSnapshot<'a> {
    pub cluster: &'a Cluster,
    pub features: &'a FeatureIndex,
    pub policy: &'a Policy,
    pub memo: &'a Memo,
}

impl<'a> ClusterSnapshot<'a> {
    pub fn checker(&self, images: &'a [Image]) -> ImageChecker<'a> {
        let checker = ImageChecker::new(images, self.features).within(self.cluster);
        checker.refusing_doubts(self.policy.on_doubt == OnDoubt::Hold)
    }

    pub fn enforcement_for(&self, pod: &Pod) -> Enforcement {
        if pod.pod_set_size.is_some() {
            Enforcement::NodeSelector
        } else if pod.is_gated() {
            Enforcement::Gate
        } else if self.uses_extender(pod) {
            Enforcement::Extender
        } else {
            Enforcement::Tolerations
        }
    }

    /// Whether the pod names a scheduler that calls our extender.
    pub fn uses_extender(&self, pod: &Pod) -> bool {
        let mut ours = self.policy.scheduler.iter().chain(self.cluster.schedulers.values());
        ours.any(|it| *it == pod.scheduler)
    }
}

#[cfg(test)]
impl<'a> ClusterSnapshot<'a> {
    /// The default policy, and no node features.
    pub fn of(cluster: &'a Cluster) -> Self {
        use std::sync::LazyLock;
        static FEATURES: LazyLock<FeatureIndex> = LazyLock::new(FeatureIndex::default);
        static POLICY: LazyLock<Policy> = LazyLock::new(|| Policy {
            admission_taint_key: crate::model::fixtures::GATE.into(),
            ..Policy::default()
        });
        Self { cluster, features: &FEATURES, policy: &POLICY, memo: Box::leak(Box::default()) }
    }
}

#[cfg(test)]
mod tests;
