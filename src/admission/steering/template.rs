//! The tolerations and affinity that leave Kueue some flavors and no others.

use std::collections::BTreeSet;

use super::{FlavorCandidate, FlavorOptions};
use crate::model::{Flavor, NodeSelectorTerm, Operator, Requirement, Template, Toleration};

impl<'a> FlavorOptions<'a> {
    /// Needless fields are left out, as each costs API server time on every Workload write.
    fn is_worth_passing_on(&self, toleration: &Toleration) -> bool {
        let mut taints = self.all.iter().flat_map(|it| &it.node_taints);
        !toleration.is_for_a_failing_node()
            || self.has_topology()
            || taints.any(|it| toleration.tolerates(it))
    }

    /// A template that leaves Kueue only `allowed` of `among`. The error is a flavor that stays
    /// open.
    pub(super) fn template_for(
        &self,
        allowed: &[&Flavor],
        candidates: &[FlavorCandidate<'_>],
        among: &[&'a Flavor],
    ) -> Result<Template, &'a Flavor> {
        let left_open = |template: &Template| {
            let mut others =
                among.iter().filter(|it| !allowed.contains(it) && !self.is_passed_over(it));
            others.find(|it| it.mismatch(template).is_none()).copied()
        };
        let mut template = self.tolerating(allowed);
        template.tolerations.retain(|it| self.is_worth_passing_on(it));
        template.terms = self.volumes_to_pass_on().narrow(&template.terms);
        // In a topology-aware flavor Kueue chooses the nodes too, by their real taints and labels.
        // So does the autoscaler behind a ProvisioningRequest.
        let picks_nodes = |flavor: &Flavor| flavor.is_topology_aware() || self.has_checks;
        let mut affinities = vec![NodeSelectorTerm::default(); allowed.len()];
        for (flavor, affinity) in allowed.iter().zip(&mut affinities).filter(|it| picks_nodes(it.0))
        {
            let mut candidates =
                candidates.iter().filter(|candidate| candidate.flavors.contains(flavor));
            if let Some(placement) =
                candidates.find_map(|candidate| candidate.outcome.as_ref().ok())
            {
                template.tolerations.extend(template.lacking(&placement.tolerations));
                let seed = &self.pod.id.uid;
                *affinity = if self.has_checks {
                    placement.term(seed)
                } else {
                    placement.node_affinity.term(seed)
                };
            }
        }
        let steered = |others: &[&Flavor]| {
            let rules =
                allowed.iter().zip(&affinities).map(|(it, own)| signature(it, others).and(own));
            let terms = rules.flat_map(|it| template.terms_and(&it));
            Template { terms: terms.collect(), ..template.clone() }
        };
        let has_affinity = affinities.iter().any(|it| *it != NodeSelectorTerm::default());
        let loose = if has_affinity { steered(&[]) } else { template.clone() };
        let chosen = if left_open(&loose).is_some() { steered(&self.all) } else { loose };
        left_open(&chosen).map_or(Ok(chosen), Err)
    }
}

/// Whether a Workload can be given `wanted` and kept from `other`, among `all` of a queue's flavors.
pub fn can_exclude(other: &Flavor, wanted: &Flavor, all: &[&Flavor]) -> bool {
    let opened = other.node_taints.iter().filter(|it| wanted.node_taints.contains(it));
    let tolerations = opened.map(Toleration::equal).collect();
    let template =
        Template { terms: vec![signature(wanted, all)], tolerations, ..Template::default() };
    other.is_topology_aware() != wanted.is_topology_aware() || other.mismatch(&template).is_some()
}

/// A term that selects a flavor by its labels. Kueue ignores the keys that a flavor lacks, so to
/// exclude `others` the term must name their keys too.
fn signature(flavor: &Flavor, others: &[&Flavor]) -> NodeSelectorTerm {
    let keys: BTreeSet<_> =
        others.iter().chain([&flavor]).flat_map(|it| it.node_labels.keys()).collect();
    let rule = |key: &String| {
        let value = flavor.node_labels.get(key);
        Requirement::new(key, value.map_or(Operator::DoesNotExist, |_| Operator::In), value)
    };
    NodeSelectorTerm {
        match_expressions: keys.into_iter().map(rule).collect(),
        match_fields: vec![],
    }
}
