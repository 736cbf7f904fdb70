//! A node selector that keeps the pods of a Kueue job to the nodes that can run them.
//!
//! It is all that an admission check can add to a job. It can say neither "or" nor "not", so it may
//! have to leave out some nodes that pass.

use std::collections::{BTreeMap, HashSet};

use super::{
    Infeasible, NodeAffinity, NodeEvaluator, OnUnknown, Placement, evaluator::IndexedNode,
};
use crate::{
    compat::Verdict,
    model::{
        Amounts, Flavor, Labels, Node, NodeSelectorTerm, Operator, Quantity, Requirement, first_few,
    },
};

const HOSTNAME: &str = "kubernetes.io/hostname";
const PLATFORM_KEYS: [&str; 2] = ["kubernetes.io/arch", "kubernetes.io/os"];
const MOST_NODES_NAMED: usize = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeSelection {
    pub labels: Labels,
    /// How many nodes pass, and lack one of the labels.
    pub left_out: usize,
}

impl NodeSelection {
    /// Matches none of `bad`, and as many of `good` as it can. `None` if that is none.
    fn between(good: &[&Node], bad: &[&Node]) -> Option<Self> {
        let (mut labels, mut kept, mut open) = (Labels::new(), good.to_vec(), bad.to_vec());
        while !open.is_empty() {
            let failing = label_counts(&open);
            let rank = |(label @ (key, _), passing): ((&String, &String), usize)| {
                let excluded = open.len() - failing.get(&label).copied().unwrap_or_default();
                let is_platform = PLATFORM_KEYS.contains(&key.as_str());
                // Any other label may also match the nodes that a pool gains later.
                let rank = (passing, key != HOSTNAME, is_platform, excluded);
                (excluded > 0).then_some((rank, (key.clone(), label.1.clone())))
            };
            let ranked = label_counts(&kept).into_iter().rev().filter_map(rank);
            let (_, (key, value)) = ranked.max_by_key(|it| it.0)?;
            for nodes in [&mut kept, &mut open] {
                nodes.retain(|it| it.labels.get(&key) == Some(&value));
            }
            labels.insert(key, value);
        }
        Some(Self { labels, left_out: good.len() - kept.len() })
    }

    fn affinity(&self) -> NodeAffinity {
        if self.labels.is_empty() {
            return NodeAffinity::None;
        }
        let rules = self.labels.iter().map(|(key, it)| Requirement::new(key, Operator::In, [it]));
        let term = NodeSelectorTerm { match_expressions: rules.collect(), match_fields: vec![] };
        NodeAffinity::Whole(term.into())
    }
}

impl Placement {
    /// Its selector, if that leaves out nodes that pass.
    fn narrowed(&self) -> Option<&NodeSelection> {
        self.node_selection.as_ref().filter(|it| it.left_out > 0)
    }
}

fn label_counts<'a>(nodes: &[&'a Node]) -> BTreeMap<(&'a String, &'a String), usize> {
    let mut counts = BTreeMap::new();
    for label in nodes.iter().flat_map(|it| it.labels.iter()) {
        *counts.entry(label).or_default() += 1;
    }
    counts
}

impl NodeEvaluator<'_> {
    /// `uncertain` are those of the `bad` nodes that are only Doubtful or Unknown. They are avoided
    /// if a selector can do that, and hold no job unless the policy says so.
    pub(super) fn place_by_selector(
        &self,
        placement: Placement,
        flavors: &[&Flavor],
        (good, bad): (&[&Node], &[&Node]),
        mut uncertain: Vec<IndexedNode<'_>>,
    ) -> Result<Placement, Infeasible> {
        let admits_unknown = self.snapshot.policy.on_unknown == OnUnknown::Admit;
        uncertain.retain(|it| admits_unknown || self.verdict(*it) != Verdict::Unknown);
        let wider = || {
            let names = HashSet::<_>::from_iter(uncertain.iter().map(|it| &it.1.name));
            let (more, bad): (Vec<&Node>, Vec<_>) =
                bad.iter().partition(|it| names.contains(&it.name));
            let verdicts = || uncertain.iter().map(|it| (self.verdict(*it), it.1));
            let unknown = verdicts().find(|it| it.0 == Verdict::Unknown);
            let mut wider = placement.clone();
            wider.why_unknown = wider.why_unknown.or(unknown.map(|it| self.failure(it.1)));
            wider.doubt = wider.doubt.or(self.doubt(verdicts()));
            more.first()
                .and_then(|_| self.selecting(wider, flavors, &[good, &more].concat(), &bad).ok())
        };
        self.unless_held(match self.selecting(placement.clone(), flavors, good, bad) {
            Ok(it) if it.narrowed().is_none() => it,
            Ok(it) => Placement { wider: wider().map(Into::into), ..it },
            Err(obstacle) => wider().ok_or(obstacle)?,
        })
    }

    /// `placement` with a selector that matches `good` nodes only.
    fn selecting(
        &self,
        placement: Placement,
        flavors: &[&Flavor],
        good: &[&Node],
        bad: &[&Node],
    ) -> Result<Placement, Infeasible> {
        let is_open = |node: &&Node| self.can_reach(node, &placement.tolerations);
        let open = Vec::from_iter(good.iter().copied().filter(is_open));
        let wanted = if open.is_empty() { good } else { &open };
        // A taint may be lifted, so a tainted node is excluded too, if that costs nothing.
        let untainted = bad.iter().copied().filter(|it| it.cordoned || is_open(it));
        let exact = NodeSelection::between(wanted, bad).filter(|it| it.left_out == 0);
        let selection =
            exact.or_else(|| NodeSelection::between(wanted, &Vec::from_iter(untainted)));
        // The name of a node that has left says nothing about the node that replaces it.
        let is_present = |node: &&Node| self.snapshot.cluster.nodes.contains_key(&node.name);
        let node_selection = selection
            .filter(|it| !it.labels.contains_key(HOSTNAME) || wanted.iter().any(is_present));

        let node_affinity = match &node_selection {
            // There Kueue chooses the nodes, and follows the Workload's affinity.
            _ if flavors.iter().any(|it| it.is_topology_aware()) => {
                NodeAffinity::between(good, bad)
            }
            Some(selection) => selection.affinity(),
            None => {
                let names = first_few(MOST_NODES_NAMED, wanted.iter().map(|it| &it.name));
                let failure = bad.first().map(|it| self.failure(it)).unwrap_or_default();
                return Err(Infeasible::MixedClass(format!(
                    "no node selector tells the nodes that pass from the rest, so give {names} a label of their own: {failure}"
                )));
            }
        };
        Ok(Placement { node_affinity, node_selection, ..placement })
    }

    /// A job that is kept to too few nodes would hold its quota, and never start all its pods.
    pub(super) fn check_selection(
        &self,
        flavors: &[&Flavor],
        placement: Placement,
    ) -> Result<Placement, Infeasible> {
        let (Some(selection), Some((requests, count))) = (placement.narrowed(), &self.pod_set)
        else {
            return Ok(placement);
        };
        let is_selected = |node: &&Node| {
            selection.labels.iter().all(|(key, value)| node.labels.get(key) == Some(value))
                && flavors.iter().all(|it| it.includes(&node.labels))
                && self.can_reach(node, &placement.tolerations)
        };
        let nodes = self.nodes().map(|it| it.1).filter(is_selected);
        let room: i32 =
            nodes.map(|it| pods_that_fit(requests, it, *count)).fold(0, i32::saturating_add);
        if room >= *count || flavors.iter().any(|it| it.is_topology_aware()) {
            return Ok(placement);
        }
        if let Some(wider) = &placement.wider {
            return self.check_selection(flavors, Placement::clone(wider));
        }
        let selector = selection.labels.iter().map(|(key, value)| format!("{key}={value}"));
        Err(Infeasible::MixedClass(format!(
            "the widest safe node selector, {}, leaves room for {room} of {count} pods. \
             Give all the nodes that pass a label of their own",
            Vec::from_iter(selector).join(","),
        )))
    }
}

/// How many such pods an empty node takes, up to `most`. DRA may provide what it does not list.
fn pods_that_fit(requests: &Amounts, node: &Node, most: i32) -> i32 {
    let fits = |count: &i32| {
        let has = |(resource, amount): (&String, &Quantity)| {
            node.allocatable.get(resource).is_none_or(|it| amount.times(*count) <= *it)
        };
        requests.iter().all(has)
    };
    (1..=most).take_while(fits).last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{labels, seeded};

    fn nodes(text: &str) -> Vec<Node> {
        let node = |it| Node { labels: labels(it).into(), ..Node::default() };
        text.split(',').map(node).collect()
    }

    fn between(good: &[Node], bad: &[Node]) -> Option<NodeSelection> {
        NodeSelection::between(&Vec::from_iter(good), &Vec::from_iter(bad))
    }

    #[test]
    fn the_selector_keeps_the_most_nodes_by_the_most_lasting_labels() {
        let (arch, host) = (PLATFORM_KEYS[0], HOSTNAME);
        for (good, bad, expected) in [
            (
                &*format!("a=1 {arch}=x"),
                &*format!("a=2 {arch}=y"),
                Some((&*format!("{arch}=x"), 0)),
            ),
            ("a=1 b=1", "a=1 b=2, a=2 b=1", Some(("a=1 b=1", 0))),
            ("pool=a, pool=b, pool=b", "pool=c", Some(("pool=b", 1))),
            (&format!("z=1 {host}=a"), &format!("z=2 {host}=b"), Some(("z=1", 0))),
            (&format!("z=1 {host}=a"), &format!("z=1 {host}=b"), Some((&format!("{host}=a"), 0))),
            ("a=1", "a=1 b=1", None),
        ] {
            let expected =
                expected.map(|(it, left_out)| NodeSelection { labels: labels(it), left_out });
            assert_eq!(between(&nodes(good), &nodes(bad)), expected, "{good} | {bad}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_selector_matches_no_failing_node_and_counts_those_left_out(
            good in "(a=[12] )?(b=[123] )?(c=1)?(,(a=[12] )?(b=[123] )?(c=1)?){0,4}",
            bad in "(a=[12] )?(b=[123] )?(c=1)?(,(a=[12] )?(b=[123] )?(c=1)?){0,4}",
        ) {
            let (good, bad) = (nodes(&good), nodes(&bad));
            if let Some(selection) = between(&good, &bad) {
                let flavor = Flavor { node_labels: selection.labels, ..Flavor::default() };
                let matching = |all: &[Node]| all.iter().filter(|it| flavor.includes(&it.labels)).count();
                prop_assert_eq!((matching(&bad), matching(&good)), (0, good.len() - selection.left_out));
                prop_assert!(selection.left_out < good.len());
            }
        }
    }
}
