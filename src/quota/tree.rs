//! ClusterQueues and the cohorts above them, numbered.

use std::{collections::BTreeSet, iter::successors};

use crate::model::{Cluster, ClusterQueue};

pub struct TreeNode {
    pub name: String,
    pub parent: Option<usize>,
    pub children: Vec<usize>,
    /// The length of the longest path down from it.
    pub height: usize,
    pub weight: f64,
}

/// One or more trees. The queues come first, in the order given, and are called members.
pub struct CohortTree {
    pub nodes: Vec<TreeNode>,
    pub member_count: usize,
}

impl CohortTree {
    /// A queue whose cohorts form a cycle stands alone.
    pub fn new(cluster: &Cluster, members: &[&ClusterQueue]) -> Self {
        let named = members.iter().filter_map(|it| it.cohort.as_ref());
        let paths = named.filter_map(|it| cluster.cohort_path(it).ok());
        let mut cohorts = BTreeSet::from_iter(paths.flatten());
        // A cohort that has no queue still lends its quota to its parent.
        let paths = cluster.cohorts.keys().filter_map(|it| cluster.cohort_path(it).ok());
        let related = paths.filter(|path| path.last().is_some_and(|root| cohorts.contains(root)));
        cohorts.extend(Vec::from_iter(related.flatten()));
        let cohorts = Vec::from_iter(cohorts);

        let node = |name: &str, parent: Option<&str>, weight| {
            let parent = parent.and_then(|it| cohorts.binary_search(&it).ok());
            let parent = parent.map(|it| members.len() + it);
            TreeNode { name: name.into(), parent, children: vec![], height: 0, weight }
        };
        let queues = members.iter().map(|it| node(&it.name, it.cohort.as_deref(), it.weight.0));
        let above = cohorts.iter().map(|&name| match cluster.cohorts.get(name) {
            Some(object) => node(name, object.parent.as_deref(), object.weight.0),
            None => node(name, None, 1.0),
        });
        let mut tree = Self { nodes: queues.chain(above).collect(), member_count: members.len() };
        for child in 0..tree.nodes.len() {
            for (distance, above) in Vec::from_iter(tree.path(child)).into_iter().enumerate() {
                let above = &mut tree.nodes[above];
                above.height = above.height.max(distance);
                above.children.extend((distance == 1).then_some(child));
            }
        }
        tree
    }

    /// From `node` up to its root.
    pub fn path(&self, node: usize) -> impl Iterator<Item = usize> + Clone {
        successors(Some(node), |&it| self.nodes[it].parent)
    }

    pub fn root(&self, node: usize) -> usize {
        self.path(node).last().unwrap_or(node)
    }

    /// The path up from `node`, as far as it is not on that of `other` too.
    pub fn branch(&self, node: usize, other: usize) -> impl Iterator<Item = usize> {
        self.path(node).take_while(move |it| !self.path(other).any(|shared| shared == *it))
    }

    pub fn cohort(&self, name: &str) -> Option<usize> {
        (self.member_count..self.nodes.len()).find(|&it| self.nodes[it].name == name)
    }
}
