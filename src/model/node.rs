//! A node, reduced to what rarely changes, so that a heartbeat compares equal.

use std::collections::BTreeSet;

use super::{Labels, Taint};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// The resources of which the node has any allocatable amount.
    pub offers: BTreeSet<String>,
}

impl Node {
    /// The taints that keep pods away for good. Those for node conditions (not ready, under
    /// pressure, starting) come and go, and a pod released now may land once they have gone.
    pub fn fences(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| {
            taint.blocks_scheduling()
                && !taint.key.starts_with("node.kubernetes.io/")
                && taint.key != "node.cloudprovider.kubernetes.io/uninitialized"
        })
    }
}
