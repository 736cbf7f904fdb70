//! A node, reduced to what rarely changes, so that a heartbeat compares equal.

use jiff::Timestamp;

use super::{Amounts, NodeLabels, Taint};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub created: Timestamp,
    pub labels: NodeLabels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Without the resources of which it has none.
    pub allocatable: Amounts,
}

impl Node {
    pub fn permanent_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| taint.is_permanent())
    }

    pub fn taint_value(&self, key: &str) -> Option<&str> {
        self.permanent_taints().find(|it| it.key == key).map(|it| it.value.as_str())
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taint_value(key).is_some()
    }
}
