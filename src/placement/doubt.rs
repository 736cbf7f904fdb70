//! Doubts about the nodes that a pod gets, and when a Compatible node makes up for them.

use super::{NodeEvaluator, filter::shortages};
use crate::{
    compat::Verdict,
    model::{Amounts, Node},
};

impl NodeEvaluator<'_> {
    /// The first doubt about any of these nodes.
    pub(super) fn doubt<'n>(
        &self,
        nodes: impl Iterator<Item = (Verdict, &'n Node)>,
    ) -> Option<String> {
        let mut others = nodes.filter(|(verdict, _)| *verdict != Verdict::Compatible);
        others.find_map(|(_, node)| {
            Some(format!("on node {}, {}", node.name, self.filter.checker.doubt(node)?))
        })
    }

    /// Whether the node would hold the pod if it were empty. Only then may it close the Doubtful
    /// nodes, since a doubt must never leave a pod with nowhere to run.
    pub(super) fn could_hold(&self, node: &Node) -> bool {
        let cluster = self.snapshot.cluster;
        shortages(&self.constraints.size, node, &Amounts::new(), Some(cluster)).next().is_none()
            && self
                .filter
                .checker
                .claimed_gpus()
                .is_some_and(|it| it <= cluster.dra.gpu_count(&node.name))
    }
}
