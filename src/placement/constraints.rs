//! The parts of a pod's spec that limit which nodes it can have.

use super::NodeFilter;
use crate::model::{
    Amounts, Cluster, Labels, Node, NodeSelectorTerm, Phase, Pod, PodVolumes, Quantity, Taint,
    Template, Toleration, VolumeAffinity, add_to, tolerated,
};

/// Pods that differ only in size have equal constraints, and so share the results of filtering.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodConstraints {
    pub(super) node_selector: Labels,
    pub(super) terms: Vec<NodeSelectorTerm>,
    tolerations: Vec<Toleration>,
    /// A node without one of these never takes the pod, however empty it is.
    pub(super) extended_resources: Vec<String>,
    pub(super) volumes: Vec<VolumeAffinity>,
    /// Empty unless it decides between Compatible and Doubtful nodes.
    pub(super) size: Amounts,
}

impl PodConstraints {
    pub fn of(template: &Template) -> Self {
        let mut requests = template.requests();
        requests.retain(|resource, amount| resource.contains('/') && *amount > Quantity::ZERO);
        Self {
            node_selector: template.node_selector.clone(),
            terms: template.terms.clone(),
            tolerations: template.tolerations.clone(),
            extended_resources: requests.into_keys().collect(),
            volumes: vec![],
            size: Amounts::new(),
        }
    }

    /// Like [`Self::of`], but a node need not advertise the extended resources that DRA provides.
    pub fn within(cluster: &Cluster, template: &Template) -> Self {
        let mut constraints = Self::of(template);
        constraints.extended_resources.retain(|it| !cluster.is_dra_backed(it));
        constraints
    }

    /// Also keeps to the nodes that can attach these volumes.
    pub fn mounting(self, volumes: &PodVolumes) -> Self {
        Self { volumes: volumes.affinities().cloned().collect(), ..self }
    }

    /// Whether the pod could land on `node` at some time after a release adds these tolerations.
    pub(super) fn can_reach(&self, node: &Node, added: &[Toleration]) -> bool {
        NodeFilter::after_release(self, added).accepts(node)
    }

    /// Without the parts that [`NodeFilter::selects`] ignores.
    pub(super) fn only_selectors(&self) -> Self {
        Self { tolerations: vec![], size: Amounts::new(), ..self.clone() }
    }

    /// Without the tolerations that concern none of these taints, and so open no node.
    pub(super) fn tolerating_only(&self, taints: &[Taint]) -> Self {
        let mut constraints = self.clone();
        constraints.tolerations.retain(|own| taints.iter().any(|it| own.may_tolerate(it)));
        constraints
    }

    pub(super) fn tolerates(&self, taint: &Taint) -> bool {
        tolerated(taint, &self.tolerations)
    }

    /// For where the pod could land, which must not be underestimated.
    pub(super) fn may_tolerate(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|it| it.may_tolerate(taint))
    }
}

/// What a pod takes of a node: its requests, and one of the node's `pods`.
pub fn footprint(template: &Template) -> Amounts {
    let mut amounts = template.requests();
    amounts.insert("pods".into(), Quantity::units(1));
    amounts
}

/// What these pods take of their node. Those that have finished take nothing.
pub fn requested_by<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Amounts {
    let mut total = Amounts::new();
    for pod in pods.into_iter().filter(|it| it.phase == Phase::Live) {
        add_to(&mut total, &footprint(&pod.template));
    }
    total
}
