//! The nodes that kube-scheduler could choose for a pod.

use crate::model::{Cluster, Labels, Node, Quantity, Taint, Template, Term, Toleration, tolerated};

/// A pod's placement rules. Pods that differ only in size have the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodConstraints {
    pub node_selector: Labels,
    terms: Vec<Term>,
    tolerations: Vec<Toleration>,
    /// A node without one of these never takes the pod, however empty it is.
    extended_resources: Vec<String>,
}

impl PodConstraints {
    pub fn of(template: &Template) -> Self {
        let extended_resources = template
            .requests()
            .into_iter()
            .filter(|(resource, amount)| resource.contains('/') && *amount > Quantity::ZERO)
            .map(|(resource, _)| resource)
            .collect();
        Self {
            node_selector: template.node_selector.clone(),
            terms: template.terms.clone(),
            tolerations: template.tolerations.clone(),
            extended_resources,
        }
    }

    /// The same, where any node may have the extended resources that DRA provides.
    pub fn within(cluster: &Cluster, template: &Template) -> Self {
        let mut constraints = Self::of(template);
        constraints.extended_resources.retain(|it| !cluster.is_dra_backed(it));
        constraints
    }

    /// Whether the pod could land on `node` once `added` is appended to its tolerations.
    /// Free room is not considered, as it changes while the pod waits.
    pub fn can_reach(&self, node: &Node, added: &[Toleration]) -> bool {
        !node.cordoned
            && node.permanent_taints().all(|it| tolerated(it, added) || self.tolerates(it))
            && self.selects(node)
    }

    /// Whether the pod could land on `node` if that were neither cordoned nor tainted.
    pub fn selects(&self, node: &Node) -> bool {
        self.matches(node)
            && self.extended_resources.iter().all(|it| node.allocatable.contains_key(it))
    }

    /// By node selector and affinity alone.
    pub fn matches(&self, node: &Node) -> bool {
        self.node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && (self.terms.is_empty()
                || self.terms.iter().any(|it| it.matches_node(&node.name, &node.labels)))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        tolerated(taint, &self.tolerations)
    }
}
