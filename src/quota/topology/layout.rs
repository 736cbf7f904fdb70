//! The domains that a cluster's nodes form in each topology-aware flavor.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
};

use crate::{
    model::{Amounts, Cluster, Flavor, Labels, Node, PodSet, Quantity},
    placement::{NodeFilter, PodConstraints, footprint},
};

const HOSTNAME: &str = "kubernetes.io/hostname";
const UNREADY: [&str; 2] = ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"];

/// Amounts above zero, by the index of the resource.
type PodAmounts = Vec<(usize, Quantity)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Level {
    Required(usize),
    Preferred(usize),
    Unconstrained,
}

/// What one pod set asks of one topology-aware flavor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TopologyRequest {
    pub set: usize,
    pub(super) flavor: usize,
    pub(super) level: Level,
    pub(super) count: i32,
    /// `None` if it needs a resource that no node has.
    pub(super) pod: Option<PodAmounts>,
    /// The positions of the flavor's leaves that its selectors and tolerations rule out.
    pub(super) closed: Vec<usize>,
}

/// A domain of the lowest level. Flavors that go down to single nodes share theirs.
pub struct Leaf {
    pub labels: Labels,
    /// Set if it is one node.
    node: Option<String>,
}

pub struct FlavorTopology {
    name: String,
    levels: Vec<String>,
    /// In the order of their label values, which decides between equally good domains.
    pub leaves: Vec<usize>,
    /// For each level but the lowest, and each domain: its children's positions on the next level.
    pub children: Vec<Vec<Range<usize>>>,
}

#[derive(Default)]
pub struct Layout {
    resources: Vec<String>,
    pub flavors: Vec<FlavorTopology>,
    pub leaves: Vec<Leaf>,
    /// By flavor and labels. The flavor is empty for a leaf that is one node.
    numbers: HashMap<(String, Labels), usize>,
    pub leaves_of_node: HashMap<String, Vec<usize>>,
}

fn is_schedulable(node: &Node) -> bool {
    !node.cordoned && !node.taints.iter().any(|it| UNREADY.contains(&it.key.as_str()))
}

/// Splits sorted label values into the domains of each level.
fn children(paths: &[Vec<&String>], depth: usize) -> Vec<Vec<Range<usize>>> {
    let on_level = |level: usize| {
        let mut below = Vec::from_iter(paths.iter().map(|it| &it[..level + 2]));
        below.dedup();
        let mut end = 0;
        let ranges = below.chunk_by(|a, b| a[..=level] == b[..=level]).map(|siblings| {
            end += siblings.len();
            end - siblings.len()..end
        });
        ranges.collect()
    };
    (0..depth - 1).map(on_level).collect()
}

impl Layout {
    /// Also returns the capacity of each leaf in each resource.
    pub fn new(cluster: &Cluster) -> (Self, Vec<Quantity>) {
        let names = cluster.nodes.values().flat_map(|it| it.allocatable.keys());
        let resources = BTreeSet::from_iter(names).into_iter().cloned().collect();
        let (mut layout, mut capacity) = (Self { resources, ..Self::default() }, Vec::new());
        for flavor in cluster.flavors.values() {
            let levels = flavor.topology.as_ref().and_then(|it| cluster.topologies.get(it));
            let Some(levels) = levels.filter(|it| !it.is_empty()) else { continue };
            let mut domains = BTreeMap::<Vec<&String>, Vec<&Node>>::new();
            for node in cluster.nodes.values() {
                let path = levels.iter().map(|it| node.labels.get(it)).collect::<Option<_>>();
                if let Some(path) = path
                    && flavor.includes(&node.labels)
                    && is_schedulable(node)
                {
                    domains.entry(path).or_default().push(node);
                }
            }
            let leaves = domains.iter().map(|(path, nodes)| {
                let labels = levels.iter().zip(path).map(|(key, &it)| (key.clone(), it.clone()));
                layout.add_leaf(flavor, labels.collect(), nodes, &mut capacity)
            });
            let (name, leaves) = (flavor.name.clone(), leaves.collect());
            let children = children(&Vec::from_iter(domains.into_keys()), levels.len());
            layout.flavors.push(FlavorTopology { name, levels: levels.clone(), leaves, children });
        }
        (layout, capacity)
    }

    fn add_leaf(
        &mut self,
        flavor: &Flavor,
        mut labels: Labels,
        nodes: &[&Node],
        capacity: &mut Vec<Quantity>,
    ) -> usize {
        let is_node = labels.contains_key(HOSTNAME);
        labels.retain(|key, _| !is_node || key == HOSTNAME);
        if let Some(known) = self.leaf(&flavor.name, &labels) {
            return known;
        }
        let (number, owner) = (self.leaves.len(), if is_node { "" } else { &flavor.name });
        self.numbers.insert((owner.into(), labels.clone()), number);
        self.leaves.push(Leaf { labels, node: is_node.then(|| nodes[0].name.clone()) });
        capacity.extend(self.resources.iter().map(|resource| {
            let each = nodes.iter().filter_map(|it| it.allocatable.get(resource));
            each.fold(Quantity::ZERO, |sum, &it| sum + it)
        }));
        for node in nodes {
            self.leaves_of_node.entry(node.name.clone()).or_default().push(number);
        }
        number
    }

    pub fn leaf(&self, flavor: &str, labels: &Labels) -> Option<usize> {
        let key = match labels.get_key_value(HOSTNAME) {
            Some((key, name)) => (String::new(), Labels::from([(key.clone(), name.clone())])),
            None => (flavor.into(), labels.clone()),
        };
        self.numbers.get(&key).copied()
    }

    /// Leaves out the resources that no node has.
    pub fn amounts(&self, requests: &Amounts) -> PodAmounts {
        let wanted = requests.iter().filter(|it| *it.1 > Quantity::ZERO);
        wanted
            .filter_map(|(name, &it)| Some((self.resources.binary_search(name).ok()?, it)))
            .collect()
    }

    pub fn counts_pods(&self, cell: usize) -> bool {
        self.resources[cell % self.resources.len()] == "pods"
    }

    /// What `count` pods take of a leaf.
    pub fn room(
        &self,
        leaf: usize,
        pod: &PodAmounts,
        count: i32,
    ) -> impl Iterator<Item = (usize, Quantity)> {
        let first = leaf * self.resources.len();
        pod.iter().map(move |&(resource, amount)| (first + resource, amount.times(count)))
    }

    pub fn request(
        &self,
        cluster: &Cluster,
        flavor: &Flavor,
        index: usize,
        set: &PodSet,
    ) -> Option<TopologyRequest> {
        let (number, topology) =
            self.flavors.iter().enumerate().find(|it| it.1.name == flavor.name)?;
        let depth = |key: &String| topology.levels.iter().position(|it| it == key);
        let level = match set.topology.as_deref().map(|it| (&it.required, &it.preferred)) {
            Some((Some(key), _)) => Level::Required(depth(key)?),
            Some((_, Some(key))) => Level::Preferred(depth(key)?),
            _ => Level::Unconstrained,
        };
        let mut template = set.template.clone();
        template.tolerations.extend(flavor.tolerations.iter().cloned());
        let constraints = PodConstraints::of(&template);
        // Like Kueue, this looks at selectors and taints only where a domain is a single node.
        let is_closed = |&position: &usize| {
            let name = self.leaves[topology.leaves[position]].node.as_ref();
            let node = name.and_then(|it| cluster.nodes.get(it));
            node.is_some_and(|it| !NodeFilter::new(&constraints).accepts(it))
        };
        let mut requests = footprint(&template);
        requests.retain(|_, it| *it > Quantity::ZERO);
        Some(TopologyRequest {
            set: index,
            flavor: number,
            level,
            count: set.remaining(),
            pod: Some(self.amounts(&requests)).filter(|it| it.len() == requests.len()),
            closed: (0..topology.leaves.len()).filter(is_closed).collect(),
        })
    }
}
