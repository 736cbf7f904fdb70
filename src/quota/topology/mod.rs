//! Topology-aware flavors: the room in each domain, and where a pod set goes.

mod layout;
mod placement;

use std::sync::Arc;

use self::layout::Layout;
pub use self::layout::TopologyRequest;
use crate::model::{Amounts, Assignment, Cluster, Flavor, Labels, PodSet, Quantity};

/// Amounts of one resource in one lowest domain each, by an index into [`Domains`].
pub type Room = Vec<(usize, Quantity)>;

/// Where the pods of a Workload go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct TopologyAssignment {
    /// A pod set, a lowest domain, and how many of its pods go there.
    pub counts: Vec<(usize, usize, i32)>,
    pub room: Room,
}

/// Which pods count as being on the nodes.
#[derive(Clone, Copy, PartialEq)]
pub enum Occupants {
    All,
    /// As if every Workload that has a topology assignment were preempted.
    Unassigned,
}

#[derive(Clone, Default)]
pub struct Domains {
    layout: Arc<Layout>,
    /// What the nodes have, less what pods without a topology assignment request.
    capacity: Arc<Vec<Quantity>>,
    assigned: Vec<Quantity>,
}

impl Domains {
    pub fn new(cluster: &Cluster) -> Self {
        let (layout, capacity) = Layout::new(cluster);
        let assigned = vec![Quantity::ZERO; capacity.len()];
        Self { layout: layout.into(), capacity: capacity.into(), assigned }
    }

    /// `None` if the flavor lacks the level that the pod set names.
    pub fn request(
        &self,
        cluster: &Cluster,
        flavor: &Flavor,
        (index, set): (usize, &PodSet),
    ) -> Option<TopologyRequest> {
        self.layout.request(cluster, flavor, index, set)
    }

    /// The node labels that select a lowest domain.
    pub fn labels(&self, leaf: usize) -> &Labels {
        &self.layout.leaves[leaf].labels
    }

    /// What an existing assignment takes. Domains that are gone are left out.
    pub fn room_of(&self, assignment: &Assignment, set: &PodSet) -> Room {
        if assignment.domains.is_empty() {
            return vec![];
        }
        let pod = self.layout.amounts(&crate::placement::footprint(&set.template));
        let leaves = assignment.domains.iter().filter_map(|(labels, count)| {
            Some((assignment.usage.keys().find_map(|it| self.layout.leaf(it, labels))?, *count))
        });
        leaves.flat_map(|(leaf, count)| self.layout.room(leaf, &pod, count)).collect()
    }

    /// A pod without a topology assignment comes to a node, or with a `sign` of -1 leaves it.
    /// Returns whether the node is in any domain.
    pub fn occupy(&mut self, node: &str, requests: &Amounts, sign: i32) -> bool {
        let Some(leaves) = self.layout.leaves_of_node.get(node) else { return false };
        let (pod, capacity) = (self.layout.amounts(requests), Arc::make_mut(&mut self.capacity));
        for (cell, amount) in leaves.iter().flat_map(|&it| self.layout.room(it, &pod, sign)) {
            capacity[cell] = capacity[cell] - amount;
        }
        true
    }

    pub fn charge(&mut self, room: &Room) {
        room.iter().for_each(|&(it, amount)| self.assigned[it] = self.assigned[it] + amount);
    }

    pub fn refund(&mut self, room: &Room) {
        room.iter().for_each(|&(it, amount)| self.assigned[it] = self.assigned[it] - amount);
    }

    /// As in Kueue, this second check of an assignment overlooks a node's limit on pods.
    pub fn has_room(&self, room: &Room) -> bool {
        let wanted = |cell| room.iter().filter(move |it| it.0 == cell).map(|it| it.1);
        let total = |cell| wanted(cell).fold(self.assigned[cell], |sum, it| sum + it);
        room.iter()
            .all(|&(cell, _)| self.layout.counts_pods(cell) || total(cell) <= self.capacity[cell])
    }

    /// Places the pod sets in order, each beside those before it. `None` if one does not fit.
    pub fn assign(
        &self,
        requests: &[&TopologyRequest],
        occupants: Occupants,
    ) -> Option<TopologyAssignment> {
        let mut found = TopologyAssignment::default();
        for request in requests {
            let free = |cell: usize| {
                let earlier = found.room.iter().filter(|it| it.0 == cell).map(|it| it.1);
                let others = (occupants == Occupants::All).then(|| self.assigned[cell]);
                earlier.chain(others).fold(self.capacity[cell], |left, it| left - it)
            };
            let topology = &self.layout.flavors[request.flavor];
            let count_in = |leaf: usize| {
                let Some(pod) = &request.pod else { return 0 };
                let each = self.layout.room(leaf, pod, 1);
                let fitting = each.map(|(cell, it)| free(cell).millis() / it.millis()).min();
                fitting.unwrap_or_default().clamp(0, i32::MAX.into()) as i64
            };
            let mut counts = Vec::from_iter(topology.leaves.iter().map(|&it| count_in(it)));
            request.closed.iter().for_each(|&it| counts[it] = 0);
            for (position, count) in placement::place(&topology.children, counts, request)? {
                let leaf = topology.leaves[position];
                found.counts.push((request.set, leaf, count));
                found.room.extend(self.layout.room(leaf, request.pod.as_ref()?, count));
            }
        }
        Some(found)
    }
}
