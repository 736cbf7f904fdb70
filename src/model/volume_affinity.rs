//! Where a volume can be attached.

use internment::ArcIntern;

use super::{Labels, Node, NodeSelectorTerm, Operator, Requirement};

const HOSTNAME: &str = "kubernetes.io/hostname";
/// Labels that have the same value on a node. The standard one is first, and the old one second.
pub const ZONE_LABELS: [&str; 5] = [
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
    "topology.ebs.csi.aws.com/zone",
    "topology.gke.io/zone",
    "topology.disk.csi.azure.com/zone",
];
pub const REGION_LABELS: [&str; 2] =
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"];

/// Alternatives, of which none at all allow every node. The volumes of a zone share one copy.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct VolumeAffinity(ArcIntern<Vec<NodeSelectorTerm>>);

impl VolumeAffinity {
    pub fn new(terms: Vec<NodeSelectorTerm>) -> Self {
        Self(ArcIntern::new(terms))
    }

    pub fn terms(&self) -> &[NodeSelectorTerm] {
        &self.0
    }

    pub fn allows(&self, node: &Node) -> bool {
        self.0.is_empty() || self.0.iter().any(|it| it.matches_node(&node.name, &node.labels))
    }

    /// Whether it is tied to particular nodes, as a local volume is.
    pub fn names_hosts(&self) -> bool {
        !self.0.is_empty() && self.0.iter().all(names_hosts)
    }

    /// Whether it may allow a node that an autoscaler adds, of which only `labels` are known.
    pub fn may_allow_new_node(&self, labels: &Labels) -> bool {
        let may_hold = |rule: &Requirement| {
            let by_synonym = || synonyms(rule).iter().find_map(|it| labels.get(*it));
            labels.get(&rule.key).or_else(by_synonym).is_none_or(|it| rule.accepts(Some(it)))
        };
        let may_match = |term: &NodeSelectorTerm| {
            !names_hosts(term) && term.match_expressions.iter().all(may_hold)
        };
        self.0.is_empty() || self.0.iter().any(may_match)
    }

    /// The labels that every node that it allows has.
    pub fn implied_labels(&self) -> Labels {
        let [only] = self.terms() else { return Labels::new() };
        let rules = only.match_expressions.iter();
        let exact = rules.filter(|it| it.operator == Operator::In && it.values.len() == 1);
        exact.map(|it| (it.key.clone(), it.values[0].clone())).collect()
    }
}

fn names_hosts(term: &NodeSelectorTerm) -> bool {
    term.match_expressions.iter().any(|it| it.key == HOSTNAME && it.operator == Operator::In)
}

/// Azure's driver has an empty zone where the standard label has a fault domain.
fn synonyms(rule: &Requirement) -> &'static [&'static str] {
    let is_plain = rule.operator == Operator::In && rule.values.iter().all(|it| !it.is_empty());
    let mut families = [&ZONE_LABELS[..], &REGION_LABELS].into_iter();
    families.find(|it| is_plain && it.contains(&rule.key.as_str())).unwrap_or_default()
}

/// The terms that a node matches if it matches both lists. An empty list allows every node.
pub fn both(first: &[NodeSelectorTerm], second: &[NodeSelectorTerm]) -> Vec<NodeSelectorTerm> {
    if first.is_empty() || second.is_empty() {
        return [first, second].concat();
    }
    // An empty term matches no node, and must stay so.
    let none = NodeSelectorTerm::default();
    let join = |a: &NodeSelectorTerm, b: &NodeSelectorTerm| {
        if *a == none || *b == none { none.clone() } else { a.and(b) }
    };
    first.iter().flat_map(|a| second.iter().map(|b| join(a, b))).collect()
}
