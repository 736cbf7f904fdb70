//! Whether nodes have room for pods, going by their requests.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use jiff::Timestamp;

use super::{
    ClusterSnapshot, Enforcement, ImageFilter, NodeFilter, PodConstraints, belongs,
    filter::shortages, footprint,
};
use crate::{
    compat::Image,
    model::{Amounts, BoundPod, Flavor, Node, PodVolumes, Quantity, Template, add_to},
};

/// A number of identical pods that need nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodSetRequest {
    takes: Amounts,
    count: i32,
    constraints: PodConstraints,
    /// Only the nodes of these flavors count. If it is empty, all nodes do.
    flavors: Vec<String>,
    /// Empty unless the extender filters nodes by the pods' images.
    images: Vec<Image>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Room {
    Enough,
    /// The pods on the nodes have not been listed yet.
    Unknown,
    /// It depends on where the pods that were released earlier will land.
    Undecided,
    /// There will be room once terminating pods have stopped. The last is due to stop at this time.
    After(Timestamp),
    Lacking,
}

/// Which pods are assumed to be on the nodes. An incoming pod is released but not bound yet.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum AssumedLoad {
    Nothing,
    Bound,
    BoundThatStay,
    /// The bound pods that a pod of this priority could not preempt.
    BoundFrom(i32),
    /// The same pods, with all the nodes added up into one.
    PooledFrom(i32),
    /// Besides its bound pods, each node gets every incoming pod.
    IncomingTogether,
    /// Each incoming pod fills one of the nodes that have room.
    IncomingApart,
}

impl PodSetRequest {
    /// `released` is the template with all that a release adds.
    pub fn new(
        snapshot: ClusterSnapshot<'_>,
        released: &Template,
        enforcement: Enforcement,
        images: &[Image],
    ) -> Self {
        let mut takes = footprint(released);
        takes.retain(|_, amount| *amount > Quantity::ZERO);
        let images = if enforcement == Enforcement::Extender { images.to_vec() } else { vec![] };
        let constraints = PodConstraints::within(snapshot.cluster, released);
        Self { takes, count: 1, constraints, flavors: vec![], images }
    }

    pub fn within(self, flavors: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { flavors: flavors.into_iter().map(Into::into).collect(), ..self }
    }

    pub fn mounting(self, volumes: &PodVolumes) -> Self {
        Self { constraints: self.constraints.mounting(volumes), ..self }
    }

    pub fn times(self, count: i32) -> Self {
        Self { count, ..self }
    }

    /// The nodes that could take such a pod if they were large enough.
    pub fn open_nodes<'a>(
        &'a self,
        snapshot: ClusterSnapshot<'a>,
    ) -> impl Iterator<Item = &'a Node> {
        let flavors: Vec<&Flavor> =
            self.flavors.iter().flat_map(|it| snapshot.cluster.flavor(it)).collect();
        let images = (!self.images.is_empty())
            .then(|| ImageFilter::extender(snapshot, &self.constraints, &self.takes, &self.images));
        snapshot.cluster.nodes.values().filter(move |node| {
            let filter = NodeFilter::new(&self.constraints).with_images(images.as_ref());
            belongs(node, &flavors) && filter.accepts(node)
        })
    }

    fn fits_beside(&self, snapshot: ClusterSnapshot<'_>, node: &Node, used: &Amounts) -> bool {
        shortages(&self.takes, node, used, Some(snapshot.cluster)).next().is_none()
    }
}

/// Whether the open nodes could take the pods if nothing else ran on them.
pub fn fits_empty_nodes(snapshot: ClusterSnapshot<'_>, pod_sets: &[PodSetRequest]) -> bool {
    fits(snapshot, pod_sets, AssumedLoad::Nothing)
}

/// Whether the open nodes could take the pods in addition to those that they have now.
pub fn fits_now(snapshot: ClusterSnapshot<'_>, pod_sets: &[PodSetRequest]) -> bool {
    fits(snapshot, pod_sets, AssumedLoad::Bound)
}

/// Whether preemption would free enough in total for a pod of this priority, but not enough on any
/// one node. Kueue counts only the total.
pub fn would_preempt_in_vain(
    snapshot: ClusterSnapshot<'_>,
    pod_sets: &[PodSetRequest],
    priority: i32,
) -> bool {
    !fits_now(snapshot, pod_sets)
        && !fits(snapshot, pod_sets, AssumedLoad::BoundFrom(priority))
        && fits(snapshot, pod_sets, AssumedLoad::PooledFrom(priority))
}

pub fn room(snapshot: ClusterSnapshot<'_>, pod_sets: &[PodSetRequest]) -> Room {
    let occupancy = &snapshot.cluster.occupancy;
    let is_one_pod = matches!(pod_sets, [only] if only.count == 1);
    if occupancy.is_unknown {
        Room::Unknown
    } else if !fits_now(snapshot, pod_sets) {
        let open: HashSet<_> =
            pod_sets.iter().flat_map(|it| it.open_nodes(snapshot)).map(|it| &it.name).collect();
        let leaving = occupancy.terminating().filter(|it| open.contains(&it.node));
        let last = leaving.filter_map(|it| it.deletion_due).max();
        last.filter(|_| fits(snapshot, pod_sets, AssumedLoad::BoundThatStay))
            .map_or(Room::Lacking, Room::After)
    } else if fits(snapshot, pod_sets, AssumedLoad::IncomingTogether)
        || (is_one_pod && fits(snapshot, pod_sets, AssumedLoad::IncomingApart))
    {
        Room::Enough
    } else {
        Room::Undecided
    }
}

fn fits(snapshot: ClusterSnapshot<'_>, pod_sets: &[PodSetRequest], load: AssumedLoad) -> bool {
    let generation =
        if load == AssumedLoad::Nothing { 0 } else { snapshot.cluster.occupancy.generation };
    let memo_key = (pod_sets.to_vec(), load, generation);
    snapshot.memo.fits.get_or_compute(memo_key, || pack(snapshot, pod_sets, load))
}

/// First-fit packing: the largest pods go first, each on the first node that has room.
fn pack(snapshot: ClusterSnapshot<'_>, pod_sets: &[PodSetRequest], load: AssumedLoad) -> bool {
    let occupancy = &snapshot.cluster.occupancy;
    let is_wanted = |flavor| pod_sets.iter().any(|it| it.flavors.contains(flavor));
    let incoming = occupancy.incoming().filter(|it| it.flavors.iter().any(is_wanted));
    let (mut extra, mut filled) = (Amounts::new(), 0);
    match load {
        AssumedLoad::IncomingTogether => incoming.for_each(|it| add_to(&mut extra, &it.takes)),
        AssumedLoad::IncomingApart => filled = incoming.count(),
        _ => {}
    }
    let freed = freed_by_node(snapshot, load);
    let load_of = |node: &Node| {
        let mut used = extra.clone();
        let bound = occupancy.used(&node.name).filter(|_| load != AssumedLoad::Nothing);
        bound.into_iter().chain(freed.get(&node.name)).for_each(|it| add_to(&mut used, it));
        used
    };
    if let (AssumedLoad::PooledFrom(_), [pod_set]) = (load, pod_sets) {
        let (mut whole, mut used, mut has_victims) = (Node::default(), Amounts::new(), false);
        for node in pod_set.open_nodes(snapshot) {
            add_to(&mut whole.allocatable, &node.allocatable);
            add_to(&mut used, &load_of(node));
            has_victims |= freed.contains_key(&node.name);
        }
        (1..pod_set.count).for_each(|_| add_to(&mut used, &pod_set.takes));
        return has_victims && pod_set.fits_beside(snapshot, &whole, &used);
    }

    let (mut pod_sets, mut loads) = (Vec::from_iter(pod_sets), HashMap::new());
    pod_sets.sort_by_key(|it| Reverse(&it.takes));
    pod_sets.into_iter().all(|pod_set| {
        let mut left = pod_set.count;
        for node in pod_set.open_nodes(snapshot) {
            let used = loads.entry(&node.name).or_insert_with(|| load_of(node));
            if filled > 0 && pod_set.fits_beside(snapshot, node, used) {
                filled -= 1;
                continue;
            }
            while left > 0 && pod_set.fits_beside(snapshot, node, used) {
                add_to(used, &pod_set.takes);
                left -= 1;
            }
            if left <= 0 {
                break;
            }
        }
        left <= 0
    })
}

/// By node, the requests of the bound pods that `load` leaves out, as negative amounts.
fn freed_by_node(snapshot: ClusterSnapshot<'_>, load: AssumedLoad) -> HashMap<&String, Amounts> {
    let cluster = snapshot.cluster;
    let leaving: Vec<&BoundPod> = match load {
        AssumedLoad::BoundThatStay => cluster.occupancy.terminating().collect(),
        AssumedLoad::BoundFrom(priority) | AssumedLoad::PooledFrom(priority) => {
            let is_lower = |(own, class): &(i32, Option<String>)| {
                *class.as_ref().and_then(|it| cluster.priority_classes.get(it)).unwrap_or(own)
                    < priority
            };
            let may_go = |pod: &&BoundPod| {
                pod.deletion_due.is_some() || pod.priority.as_ref().is_some_and(is_lower)
            };
            cluster.occupancy.bound_pods().filter(may_go).collect()
        }
        _ => vec![],
    };
    let mut freed = HashMap::new();
    for BoundPod { node, takes, .. } in leaving {
        let negative = takes.iter().map(|(resource, amount)| (resource.clone(), amount.times(-1)));
        add_to(freed.entry(node).or_default(), &negative.collect());
    }
    freed
}
