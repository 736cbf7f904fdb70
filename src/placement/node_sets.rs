//! Which nodes a flavor has, a pod selects, and some tolerations open.
//!
//! Each kind of pod asks this for each flavor. Reading every node's labels and taints each time would
//! take half a minute for a thousand kinds on 5,000 nodes, so the answers are shared where they can be.

use std::{
    cell::OnceCell,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{ClusterSnapshot, NodeEvaluator, NodeFilter, evaluator::IndexedNode, filter::CORDON};
use crate::model::{Flavor, Node, Taint, Toleration};

/// Nodes that have the same taints and cordon form a group, which tolerations cannot tell apart.
pub(super) struct TaintGroups {
    of_node: Vec<usize>,
    count: usize,
    /// Each taint that a node has, and that of a cordon.
    pub taints: Vec<Taint>,
    /// By node: whether it lacks the admission taint.
    pub untainted: Vec<bool>,
    /// Whether the admission taint has a value on any node.
    pub has_classes: bool,
}

impl TaintGroups {
    /// Remembers `answer` for each group. It must depend on nothing else of a node.
    pub fn cached<'n, T: Copy>(
        &self,
        answer: impl Fn(&'n Node) -> T,
    ) -> impl Fn(&IndexedNode<'n>) -> T {
        let answers = vec![OnceCell::new(); self.count];
        move |&(index, node)| *answers[self.of_node[index]].get_or_init(|| answer(node))
    }
}

impl<'a> ClusterSnapshot<'a> {
    /// In the order of an [`IndexedNode`]'s index.
    pub(super) fn present_and_departed(self) -> impl Iterator<Item = &'a Node> {
        self.cluster.nodes.values().chain(self.cluster.gaps.departed.values())
    }

    pub(super) fn taint_groups(self) -> &'a TaintGroups {
        self.memo.taint_groups.get_or_init(|| {
            let (mut numbers, key) = (HashMap::new(), &self.policy.admission_taint_key);
            let of_node = Vec::from_iter(self.present_and_departed().map(|node| {
                let next = numbers.len();
                *numbers.entry((&node.taints, node.cordoned)).or_insert(next)
            }));
            let nodes = || self.cluster.nodes.values();
            let mut taints = nodes().flat_map(Node::permanent_taints);
            let distinct = numbers.keys().flat_map(|it| it.0).chain([&*CORDON]);
            TaintGroups {
                taints: HashSet::<_>::from_iter(distinct).into_iter().cloned().collect(),
                of_node,
                count: numbers.len(),
                untainted: nodes().map(|it| !it.has_taint(key)).collect(),
                has_classes: taints.any(|it| it.key == *key && !it.value.is_empty()),
            }
        })
    }
}

impl<'a> NodeEvaluator<'a> {
    /// Whether a node has the labels of all these flavors or, unless `needs_all`, belongs to them.
    pub(super) fn membership(
        &self,
        flavors: &[&Flavor],
        needs_all: bool,
    ) -> impl Fn(&IndexedNode<'_>) -> bool + use<> {
        let nodes_of = |flavor: &&Flavor| {
            let all = self.snapshot.present_and_departed();
            let find = || all.map(|it| flavor.includes(&it.labels)).collect();
            self.snapshot.memo.flavor_nodes.get_or_compute(flavor.node_labels.clone(), find)
        };
        let labelled = flavors.iter().filter(|it| !it.node_labels.is_empty());
        let sets: Vec<Arc<[bool]>> = labelled.map(nodes_of).collect();
        move |&(index, _)| match needs_all || sets.is_empty() {
            true => sets.iter().all(|it| it[index]),
            false => sets.iter().any(|it| it[index]),
        }
    }

    /// Like [`Self::can_reach`], if the node were neither cordoned nor tainted.
    pub(super) fn selects(&self, &(index, node): &IndexedNode<'_>) -> bool {
        let selected = self.selected.get_or_init(|| {
            let (all, filter) = (
                self.snapshot.present_and_departed(),
                NodeFilter::after_release(&self.constraints, &[]),
            );
            let find = || all.map(|it| filter.selects(it)).collect();
            self.snapshot
                .memo
                .selected_nodes
                .get_or_compute(self.constraints.only_selectors(), find)
        });
        selected[index] && !self.filter.checker.lacks_gpu(node)
    }

    /// [`Self::can_reach`] for many nodes.
    pub(super) fn reach<'s>(
        &'s self,
        added: &'s [Toleration],
    ) -> impl Fn(&IndexedNode<'s>) -> bool {
        let filter = NodeFilter::after_release(&self.constraints, added);
        let tolerates = self.snapshot.taint_groups().cached(move |it| filter.tolerates(it));
        move |it| tolerates(it) && self.selects(it)
    }
}
