//! Whether a flavor has, or could get, a node that can attach a pod's volumes.

use super::{Infeasible, NodeEvaluator};
use crate::model::{Flavor, Node};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VolumeFit {
    /// One of its nodes can attach them. Or it has none, and its labels do not say otherwise.
    Attachable,
    /// None of its nodes can, but one that an autoscaler adds might.
    OnlyNewNodes,
    /// With the position of a volume that rules it out.
    Never(usize),
}

impl NodeEvaluator<'_> {
    pub fn volume_fit(&self, flavor: &Flavor) -> VolumeFit {
        if self.volumes.limits.is_empty() {
            return VolumeFit::Attachable;
        }
        let memo_key = (self.constraints.clone(), flavor.name.clone());
        self.snapshot.memo.volume_fits.get_or_compute(memo_key, || self.judge_volumes(flavor))
    }

    fn judge_volumes(&self, flavor: &Flavor) -> VolumeFit {
        let volumes = &self.constraints.volumes;
        let conflict = |node: &Node| volumes.iter().position(|it| !it.allows(node));
        let nodes = self.nodes().chain(self.departed()).map(|(_, node)| node);
        let own = nodes.filter(|it| flavor.includes(&it.labels));
        // `None`, for a node that has no conflict, is the least.
        let closest = own.map(conflict).min();
        if closest == Some(None) {
            return VolumeFit::Attachable;
        }
        let mut labels = self.constraints.node_selector.clone();
        labels.extend(flavor.node_labels.clone());
        for (position, volume) in volumes.iter().enumerate() {
            if !volume.may_allow_new_node(&labels) {
                return VolumeFit::Never(position);
            }
            labels.extend(volume.implied_labels());
        }
        match closest.flatten() {
            Some(position) if flavor.is_fixed_pool => VolumeFit::Never(position),
            Some(_) => VolumeFit::OnlyNewNodes,
            None => VolumeFit::Attachable,
        }
    }

    /// The message is not memoised, as pods with equal constraints name different claims.
    pub(super) fn check_volumes(&self, flavor: &Flavor) -> Result<(), Infeasible> {
        let VolumeFit::Never(position) = self.volume_fit(flavor) else { return Ok(()) };
        let (claim, affinity) = &self.volumes.limits[position];
        let rules = affinity.terms().iter().take(1).flat_map(|it| &it.match_expressions);
        let needs = Vec::from_iter(rules.map(ToString::to_string)).join(" and ");
        let others = if affinity.terms().len() > 1 { " or the like" } else { "" };
        Err(Infeasible::Volume(format!(
            "no node that the pod could get there can attach claim {claim}, which needs {needs}{others}"
        )))
    }
}
