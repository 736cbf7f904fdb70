//! Filter, score and bind. Identical pods share a ranking of the nodes, which is updated only for
//! the nodes that have changed.

mod host;
mod parked;
mod ranking;

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, VecDeque},
};

pub use self::host::HostState;
use self::{
    host::{Requests, Scoring},
    parked::Parked,
    ranking::Ranking,
};
use super::{
    Filter, NodeInfo, PodInfo, Scorer,
    input::{Port, Setup},
    interner::{Interner, PodPlacement},
};
use crate::{
    compat::{FeatureIndex, Image, ImageChecker},
    model::{ADMISSION_GATE, Amounts},
    placement::{FilterResults, ImageFilter, NodeFilter, PodConstraints, Rejection, footprint},
};

/// Each takes 16 bytes a node.
const MOST_RANKINGS: usize = 512;

/// The nodes that taints, selectors and images allow.
struct FeasibleNodes {
    hosts: Vec<usize>,
    /// The inverse of `hosts`.
    positions: Vec<Option<u32>>,
}

impl FeasibleNodes {
    fn new((constraints, images): &FilterKey, all: &[HostState], features: &FeatureIndex) -> Self {
        let images = ImageFilter::incompatible(ImageChecker::new(images, features));
        let filter = NodeFilter::new(constraints).with_images(Some(&images));
        let hosts: Vec<_> = (0..all.len()).filter(|&it| filter.accepts(&all[it].node)).collect();
        let mut positions = vec![None; all.len()];
        hosts.iter().zip(0..).for_each(|(&host, position)| positions[host] = Some(position));
        Self { hosts, positions }
    }
}

/// The pods that have the same feasible nodes and the same requests, whatever their queues.
struct EquivalenceClass {
    /// An index into [`Scheduler::feasible_nodes`].
    feasible: usize,
    ranking: Option<Ranking>,
}

/// The key of a [`FeasibleNodes`].
type FilterKey = (PodConstraints, Vec<Image>);

#[derive(Default)]
pub struct Scheduler {
    /// Shuffled by the seed, as ties go to the first.
    pub hosts: Vec<HostState>,
    pub by_name: HashMap<String, usize>,
    resources: Vec<String>,
    scoring: Scoring,
    pub filters: Vec<Box<dyn Filter>>,
    pub scorers: Vec<(u32, Box<dyn Scorer>)>,
    /// By placement: its requests (`None` if no node has one of them), and its class if known.
    placements: Vec<(Option<Requests>, Option<usize>)>,
    classes: Vec<EquivalenceClass>,
    class_numbers: HashMap<(FilterKey, Amounts, Vec<Port>), usize>,
    feasible_nodes: Vec<FeasibleNodes>,
    feasible_by_key: HashMap<FilterKey, usize>,
    parked: Parked,
    /// The classes that have a ranking, oldest first.
    ranked: VecDeque<usize>,
    /// The hosts of the latest changes, and how many changes there have been.
    changes: VecDeque<usize>,
    change_count: usize,
}

impl Scheduler {
    pub fn new(setup: &Setup, seed: u64) -> Self {
        let nodes = setup.cluster.nodes.values();
        let names = nodes.clone().flat_map(|it| it.allocatable.keys().cloned());
        let resources = Vec::from_iter(BTreeSet::from_iter(names));
        let mut hosts: Vec<_> = nodes.map(|it| HostState::new(it.clone(), &resources)).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut hosts);
        let by_name = hosts.iter().map(|it| it.node.name.clone()).zip(0..).collect();
        let scoring = Scoring::new(&setup.settings, &resources);
        Self { hosts, by_name, resources, scoring, ..Self::default() }
    }

    /// What the pods on each node request.
    pub fn loads(&self) -> impl Iterator<Item = (&str, Amounts)> {
        self.hosts.iter().map(|host| (host.node.name.as_str(), host.requested(&self.resources)))
    }

    /// The hosts that taints, selectors and images allow, if the scheduler has met the placement.
    pub fn feasible_hosts(&self, placement: usize) -> Option<&[usize]> {
        Some(&self.feasible_nodes[self.classes[self.placements.get(placement)?.1?].feasible].hosts)
    }

    fn add_new_placements(&mut self, interner: &Interner) {
        for placement in &interner.placements[self.placements.len()..] {
            let ports = &interner.shapes[placement.shape].manifest.ports;
            let requests = Requests::new(&footprint(&placement.template), ports, &self.resources);
            self.placements.push((requests, None));
        }
    }

    fn class_of(&mut self, placement: usize, interner: &Interner) -> usize {
        self.add_new_placements(interner);
        if let Some(known) = self.placements[placement].1 {
            return known;
        }
        let PodPlacement { template, shape, .. } = &interner.placements[placement];
        let shape = &interner.shapes[*shape];
        let filter_key = (PodConstraints::of(template), shape.images.clone());
        let features = &interner.setup.features;
        let feasible = *self.feasible_by_key.entry(filter_key.clone()).or_insert_with_key(|key| {
            self.feasible_nodes.push(FeasibleNodes::new(key, &self.hosts, features));
            self.feasible_nodes.len() - 1
        });
        let key = (filter_key, footprint(template), shape.manifest.ports.clone());
        let class = *self.class_numbers.entry(key).or_insert_with(|| {
            self.classes.push(EquivalenceClass { feasible, ranking: None });
            self.classes.len() - 1
        });
        *self.placements[placement].1.insert(class)
    }

    fn update_ranking(&mut self, placement: usize, class: usize) {
        let (requests, EquivalenceClass { feasible, ranking }) =
            (&self.placements[placement].0, &mut self.classes[class]);
        let feasible = &self.feasible_nodes[*feasible];
        let score = |host: usize| {
            self.hosts[host].score(requests.as_ref()?, &self.scoring, &self.resources)
        };
        let is_new = ranking.is_none();
        match ranking.as_mut().map(|it| (self.change_count - it.seen, it)) {
            Some((missed, ranking)) if missed <= self.changes.len().min(feasible.hosts.len()) => {
                for &host in self.changes.range(self.changes.len() - missed..) {
                    if let Some(position) = feasible.positions[host] {
                        ranking.set(position as usize, score(host));
                    }
                }
                ranking.seen = self.change_count;
            }
            _ => {
                let scores = feasible.hosts.iter().map(|&it| score(it));
                *ranking = Some(Ranking::new(scores, self.change_count));
            }
        }
        self.ranked.extend(is_new.then_some(class));
        if self.ranked.len() > MOST_RANKINGS
            && let Some(oldest) = self.ranked.pop_front()
        {
            self.classes[oldest].ranking = None;
        }
    }

    /// The best node for the pod, if any will do.
    pub fn choose(
        &mut self,
        placement: usize,
        pod: &PodInfo<'_>,
        interner: &Interner,
    ) -> Option<usize> {
        if gate(placement, interner).is_some() {
            return None;
        }
        let class = self.class_of(placement, interner);
        self.update_ranking(placement, class);
        let (feasible, ranking) = (
            &self.feasible_nodes[self.classes[class].feasible],
            self.classes[class].ranking.as_ref()?,
        );
        if self.filters.is_empty() && self.scorers.is_empty() {
            return ranking.best().map(|it| feasible.hosts[it]);
        }
        // A plugin may depend on anything, so its answers are not cached.
        let scored = ranking.all().filter_map(|(position, built_in)| {
            let host = feasible.hosts[position];
            let node = &NodeInfo { host: &self.hosts[host], resources: &self.resources };
            self.filters.iter_mut().try_for_each(|it| it.filter(pod, node)).ok()?;
            let scores = self.scorers.iter_mut().map(|(weight, scorer)| {
                i128::from(*weight) * i128::from(scorer.score(pod, node).unwrap_or(0))
            });
            Some((i128::from(built_in) + scores.sum::<i128>(), Reverse(host)))
        });
        scored.max().map(|it| it.1.0)
    }

    /// False if the node has no room.
    pub fn bind(&mut self, placement: usize, host: usize, interner: &Interner) -> bool {
        self.add_new_placements(interner);
        let (requests, state) = (self.placements[placement].0.as_ref(), &mut self.hosts[host]);
        let is_bound = requests.filter(|it| state.has_room(it)).map(|it| state.add(it)).is_some();
        self.changed(host);
        is_bound
    }

    pub fn vacate(&mut self, placement: usize, host: usize) {
        self.placements[placement].0.iter().for_each(|it| self.hosts[host].remove(it));
        self.changed(host);
        self.note_vacancy(host);
    }

    fn changed(&mut self, host: usize) {
        self.changes.push_back(host);
        self.change_count += 1;
        if self.changes.len() > self.hosts.len() {
            self.changes.pop_front();
        }
    }

    /// Why the pod has no node, as a count of nodes for each reason.
    pub fn why_not(&mut self, placement: usize, pod: &PodInfo<'_>, interner: &Interner) -> String {
        if let Some(gate) = gate(placement, interner) {
            return format!("Nothing removes its scheduling gate {gate}");
        }
        self.add_new_placements(interner);
        let requests = &self.placements[placement].0;
        let PodPlacement { template, shape, .. } = &interner.placements[placement];
        let (constraints, amounts) = (PodConstraints::of(template), footprint(template));
        let images = &interner.shapes[*shape].images;
        let images = ImageFilter::incompatible(ImageChecker::new(images, &interner.setup.features));
        let filter =
            NodeFilter::new(&constraints).with_requests(&amounts, None).with_images(Some(&images));
        let mut results = FilterResults::default();
        for host in &self.hosts {
            let (node, used) = (&host.node, host.requested(&self.resources));
            match filter.rejection(node, &used) {
                Some(images @ Rejection::Images(..)) => results.reject(node, images.message()),
                Some(rejection) => results.add(node, Some(rejection)),
                None if requests.as_ref().is_some_and(|it| !host.has_room(it)) => {
                    results.reject(node, "a host port is taken")
                }
                None => {
                    let info = &NodeInfo { host, resources: &self.resources };
                    match self.filters.iter_mut().try_for_each(|it| it.filter(pod, info)) {
                        Ok(()) => results.add(node, None),
                        Err(why) => results.reject(node, why),
                    }
                }
            }
        }
        let groups = results.by_reason(Some("open to it by now")).into_iter();
        let parts: String =
            groups.map(|(why, nodes)| format!(". {}: {why}", nodes.len())).collect();
        format!("0 of {} nodes can take it{parts}", self.hosts.len())
    }
}

/// A scheduling gate that the pod keeps. Admission removes Tollgate's, and nothing the others.
fn gate(placement: usize, interner: &Interner) -> Option<&String> {
    let placement = &interner.placements[placement];
    let mut gates = interner.shapes[placement.shape].pod.scheduling_gates.iter();
    gates.find(|it| *it != ADMISSION_GATE || placement.admission.is_none())
}
