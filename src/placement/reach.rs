//! The nodes that kube-scheduler could choose for a pod.

use crate::model::{Node, Quantity, Template, Toleration, tolerated};

/// A pod's placement rules, prepared for asking about many nodes.
pub struct Reach<'a> {
    template: &'a Template,
    /// A node without one of these never takes the pod, however empty it is.
    extended_resources: Vec<String>,
}

impl<'a> Reach<'a> {
    pub fn of(template: &'a Template) -> Self {
        let extended_resources = template
            .requests()
            .into_iter()
            .filter(|(resource, amount)| resource.contains('/') && *amount > Quantity::ZERO)
            .map(|(resource, _)| resource)
            .collect();
        Self { template, extended_resources }
    }

    /// Whether the pod could land on `node` once `added` is appended to its tolerations.
    /// Free room is not considered, as it changes while the pod waits.
    pub fn reachable(&self, node: &Node, added: &[Toleration]) -> bool {
        let Template { node_selector, terms, tolerations, .. } = self.template;
        !node.cordoned
            && node.fences().all(|it| tolerated(it, tolerations) || tolerated(it, added))
            && node_selector.iter().all(|(key, value)| node.labels.get(key) == Some(value))
            && (terms.is_empty()
                || terms.iter().any(|it| it.matches_node(&node.name, &node.labels)))
            && self.extended_resources.iter().all(|it| node.offers.contains(it))
    }
}
