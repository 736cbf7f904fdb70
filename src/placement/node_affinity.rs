//! A short node affinity that matches some nodes and excludes others.
//!
//! The API server allows adding requirements to a gated pod's terms, but not adding terms, so the
//! result is always a single term.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use crate::model::{Node, NodeSelectorTerm, Operator, Requirement};

const HOSTNAME: &str = "kubernetes.io/hostname";
const NAME_FIELD: &str = "metadata.name";
const MOST_RULES: usize = 8;
const MOST_VALUES_PER_RULE: usize = 32;
const MOST_NODES_NAMED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum NodeAffinity {
    #[default]
    None,
    Whole(Arc<NodeSelectorTerm>),
    /// The hostname labels of the nodes to allow. If there are too many, each pod gets a subset.
    Hosts(Arc<[String]>),
    /// The names of those nodes, if they lack that label. A term can ask for only one name.
    Names(Arc<[String]>),
}

impl NodeAffinity {
    /// Labels are preferred to names, since they also match the nodes that a pool gains later.
    pub fn between(good: &[&Node], bad: &[&Node]) -> Self {
        if good.is_empty() || bad.is_empty() {
            return Self::None;
        }
        let (mut term, mut left) = (NodeSelectorTerm::default(), bad.to_vec());
        let common = values_by_key(good);
        while term.match_expressions.len() < MOST_RULES
            && let Some(rule) = best_rule(&common, good.len(), &left)
        {
            left.retain(|it| rule.accepts(it.labels.get(&rule.key)));
            term.match_expressions.push(rule);
        }
        if left.is_empty() {
            return Self::Whole(term.into());
        }
        let taken: HashSet<_> = bad.iter().filter_map(|it| it.labels.get(HOSTNAME)).collect();
        let hosts = good.iter().filter_map(|it| it.labels.get(HOSTNAME));
        let hosts: Arc<[_]> = hosts.filter(|it| !taken.contains(it)).cloned().collect();
        let names_all = hosts.len() == good.len() && hosts.len() <= MOST_NODES_NAMED;
        if !names_all && left.len() <= MOST_NODES_NAMED {
            let exclude = |it: &&Node| Requirement::new(NAME_FIELD, Operator::NotIn, [&it.name]);
            term.match_fields = left.iter().map(exclude).collect();
            Self::Whole(term.into())
        } else if hosts.is_empty() {
            Self::Names(good.iter().map(|it| it.name.clone()).collect())
        } else {
            Self::Hosts(hosts)
        }
    }

    pub fn names_nodes(&self) -> bool {
        match self {
            Self::None => false,
            Self::Whole(term) => !term.match_fields.is_empty(),
            Self::Hosts(_) | Self::Names(_) => true,
        }
    }

    /// `seed` picks the subset of hosts or names, so that pods spread over all the nodes.
    pub fn term(&self, seed: &str) -> NodeSelectorTerm {
        let start = BuildHasherDefault::<DefaultHasher>::new().hash_one(seed) as usize;
        let some = |key, all: &[String], most: usize| {
            let chosen = all.iter().cycle().skip(start % all.len()).take(most.min(all.len()));
            vec![Requirement::new(key, Operator::In, chosen.collect::<BTreeSet<_>>())]
        };
        let mut term = NodeSelectorTerm::default();
        match self {
            Self::None => {}
            Self::Whole(whole) => term.clone_from(whole),
            Self::Hosts(hosts) => term.match_expressions = some(HOSTNAME, hosts, MOST_NODES_NAMED),
            Self::Names(names) => term.match_fields = some(NAME_FIELD, names, 1),
        }
        term
    }
}

/// How many nodes have each label, by key and value.
type LabelCounts<'a> = BTreeMap<&'a str, BTreeMap<&'a str, usize>>;

fn values_by_key<'a>(nodes: &[&'a Node]) -> LabelCounts<'a> {
    // Each pair of key and value is stored once, so the address of its key stands for the pair.
    let mut by_address = foldhash::HashMap::default();
    for (key, value) in nodes.iter().flat_map(|it| it.labels.iter()) {
        by_address.entry(std::ptr::from_ref(key)).or_insert((key, value, 0)).2 += 1;
    }
    let mut counts = LabelCounts::new();
    for (key, value, count) in by_address.into_values().filter(|it| it.0 != HOSTNAME) {
        *counts.entry(key).or_default().entry(value).or_default() += count;
    }
    counts
}

/// Of the rules that all `good_count` good nodes meet, the one that the most `bad` nodes fail.
fn best_rule(good: &LabelCounts<'_>, good_count: usize, bad: &[&Node]) -> Option<Requirement> {
    let (seen, none) = (values_by_key(bad), BTreeMap::new());
    let mut rules = Vec::new();
    for key in good.keys().chain(seen.keys()).collect::<BTreeSet<_>>() {
        let (allowed, found) = (good.get(key).unwrap_or(&none), seen.get(key).unwrap_or(&none));
        let foreign = || found.iter().filter(|(value, _)| !allowed.contains_key(*value));
        let differing: usize = foreign().map(|it| it.1).sum();
        if allowed.values().sum::<usize>() == good_count {
            let lacking = bad.len() - found.values().sum::<usize>();
            let rule = Requirement::new(key, Operator::In, allowed.keys().copied());
            rules.push((differing + lacking, rule));
        }
        rules.push((differing, Requirement::new(key, Operator::NotIn, foreign().map(|it| *it.0))));
    }
    rules.retain(|(failing, rule)| *failing > 0 && rule.values.len() <= MOST_VALUES_PER_RULE);
    // On a tie, In keeps out the kinds of node that have not been seen yet.
    let rank = |(failing, rule): &(usize, Requirement)| {
        let is_platform = ["kubernetes.io/arch", "kubernetes.io/os"].contains(&rule.key.as_str());
        (Reverse(*failing), rule.operator != Operator::In, !is_platform, rule.values.len())
    };
    rules.into_iter().min_by_key(rank).map(|it| it.1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::{labels, requirement, seeded};

    fn node(index: usize, own_labels: &str, has_hostname: bool) -> Node {
        let name = format!("ip-10-0-{}-{}.eu-west-1.compute.internal", index / 256, index % 256);
        let mut labels = labels(own_labels);
        labels.extend(has_hostname.then(|| (HOSTNAME.into(), name.clone())));
        Node { name, labels: labels.into(), ..Node::default() }
    }

    fn node_affinity(nodes: &[Node], is_good: impl Fn(usize) -> bool) -> NodeAffinity {
        let side = |wanted| -> Vec<_> {
            nodes.iter().enumerate().filter(|it| is_good(it.0) == wanted).map(|it| it.1).collect()
        };
        NodeAffinity::between(&side(true), &side(false))
    }

    fn matching(term: &NodeSelectorTerm, nodes: &[Node]) -> Vec<usize> {
        let matches = |node: &Node| term.matches_node(&node.name, &node.labels);
        (0..nodes.len()).filter(|&it| matches(&nodes[it])).collect()
    }

    #[test]
    fn five_thousand_nodes_in_pools_take_one_rule() {
        let pooled = |it| node(it, &format!("pool=p{} zone=z{}", it % 50, it % 3), true);
        let nodes: Vec<_> = (0..5000).map(pooled).collect();
        let term = node_affinity(&nodes, |it| it % 50 < 2).term("");
        assert_eq!(term.match_expressions, [requirement("pool", Operator::In, "p0 p1")]);
        assert_eq!(matching(&term, &nodes).len(), 200);
    }

    #[test]
    fn five_thousand_nodes_that_no_label_tells_apart_take_under_8_kib() {
        for (has_hostname, every, good_is_rare, expected) in [
            (true, 100, true, 50),
            (true, 100, false, 4950),
            (true, 2, true, 100),
            (false, 100, false, 4950),
            (false, 2, true, 1),
        ] {
            let nodes: Vec<_> = (0..5000).map(|it| node(it, "pool=p", has_hostname)).collect();
            let is_good = |it| (it % every == 0) == good_is_rare;
            let term = node_affinity(&nodes, is_good).term("seed");
            let open = matching(&term, &nodes);
            assert!(open.iter().all(|&it| is_good(it)));
            assert_eq!(open.len(), expected);
            assert!(serde_json::json!(term).to_string().len() < 8 << 10);
        }
    }

    #[test]
    fn pods_that_get_only_some_of_the_nodes_get_different_ones() {
        let nodes: Vec<_> = (0..1000).map(|it| node(it, "", true)).collect();
        let node_affinity = node_affinity(&nodes, |it| it % 2 == 0);
        let open =
            (0..100).flat_map(|seed| matching(&node_affinity.term(&seed.to_string()), &nodes));
        assert_eq!(open.collect::<BTreeSet<_>>().len(), 500);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_small_cluster_is_split_exactly(
            kinds in prop::collection::vec(("(a=[12] )?(b=[123] )?(c=1)?", any::<[bool; 2]>()), 2..12),
        ) {
            let nodes: Vec<_> =
                kinds.iter().enumerate().map(|(index, it)| node(index, &it.0, it.1[0])).collect();
            let good: Vec<_> = (0..nodes.len()).filter(|&it| kinds[it].1[1]).collect();
            if (1..nodes.len()).contains(&good.len()) {
                prop_assert_eq!(matching(&node_affinity(&nodes, |it| good.contains(&it)).term(""), &nodes), good);
            }
        }
    }
}
