//! One node's room, and the built-in filters and scorers that depend on it.

use crate::{
    model::{Amounts, Node, Quantity},
    sim::input::{Port, Settings, Weights},
};

const SCORED: [&str; 2] = ["cpu", "memory"];
/// What kube-scheduler's scorers assume of a pod that requests none, so that such pods spread.
const ASSUMED: [f64; 2] = [0.1, 200.0 * 1024.0 * 1024.0];

/// How nodes are scored.
#[derive(Default)]
pub struct Scoring {
    weights: Weights,
    /// What each of [`SCORED`] counts for in the scores by allocation.
    usual: [f64; 2],
    /// The same for other resources, by the scheduler's numbering.
    others: Vec<(usize, f64)>,
}

impl Scoring {
    pub fn new(settings: &Settings, resources: &[String]) -> Self {
        let weight = |name: &str| settings.scored_resources.get(name).map(|&it| f64::from(it));
        let others = resources.iter().enumerate().filter(|it| !SCORED.contains(&it.1.as_str()));
        Self {
            weights: settings.weights,
            usual: SCORED.map(|it| weight(it).unwrap_or_default()),
            others: others.filter_map(|(index, name)| Some((index, weight(name)?))).collect(),
        }
    }
}

pub struct HostState {
    pub node: Node,
    /// By the scheduler's numbering of resources.
    pub free: Vec<Quantity>,
    ports: Vec<Port>,
    /// For scoring: what is taken of each of [`SCORED`], and what there is.
    load: [(f64, f64); 2],
}

/// What a pod takes of a node.
pub struct Requests {
    /// By the scheduler's numbering of resources.
    amounts: Vec<(usize, Quantity)>,
    ports: Vec<Port>,
    load: [f64; 2],
}

impl Requests {
    /// `None` if it needs a resource that no node has.
    pub fn new(footprint: &Amounts, ports: &[Port], resources: &[String]) -> Option<Self> {
        let wanted = footprint.iter().filter(|it| *it.1 > Quantity::ZERO);
        let amounts =
            wanted.map(|(name, &amount)| Some((resources.binary_search(name).ok()?, amount)));
        Some(Self {
            amounts: amounts.collect::<Option<_>>()?,
            ports: ports.to_vec(),
            load: [0, 1].map(|index| {
                footprint.get(SCORED[index]).map_or(ASSUMED[index], |it| it.approximately())
            }),
        })
    }
}

impl HostState {
    pub fn new(node: Node, resources: &[String]) -> Self {
        let has = |resource: &str| node.allocatable.get(resource).copied().unwrap_or_default();
        Self {
            free: resources.iter().map(|it| has(it)).collect(),
            ports: vec![],
            load: SCORED.map(|it| (0.0, has(it).approximately())),
            node,
        }
    }

    /// What the pods on it request.
    pub fn requested(&self, resources: &[String]) -> Amounts {
        let taken = |(resource, &free): (&String, &Quantity)| {
            Some((resource.clone(), *self.node.allocatable.get(resource)? - free))
        };
        resources.iter().zip(&self.free).filter_map(taken).collect()
    }

    /// This runs for every bind, so it compares numbered resources instead of using the filters.
    pub fn has_room(&self, requests: &Requests) -> bool {
        requests.amounts.iter().all(|&(index, amount)| amount <= self.free[index])
            && !requests.ports.iter().any(|port| self.ports.iter().any(|it| it.clashes_with(port)))
    }

    /// The request of which the smallest part is free here.
    pub fn scarcest(&self, requests: &Requests) -> (usize, Quantity) {
        let part = |&(index, amount): &(usize, Quantity)| self.free[index].fraction_of(amount);
        requests
            .amounts
            .iter()
            .copied()
            .min_by(|a, b| part(a).total_cmp(&part(b)))
            .unwrap_or_default()
    }

    pub fn add(&mut self, requests: &Requests) {
        self.account(requests, 1);
        self.ports.extend_from_slice(&requests.ports);
    }

    pub fn remove(&mut self, requests: &Requests) {
        self.account(requests, -1);
        self.ports.retain(|it| !requests.ports.contains(it));
    }

    fn account(&mut self, requests: &Requests, sign: i32) {
        for &(index, amount) in &requests.amounts {
            self.free[index] = self.free[index] - amount.times(sign);
        }
        for ((taken, _), more) in self.load.iter_mut().zip(requests.load) {
            *taken += f64::from(sign) * more;
        }
    }

    /// The weighted sum of scores from 0 to 100, with the pod on the node. `None` if it has no room.
    pub fn score(
        &self,
        requests: &Requests,
        scoring: &Scoring,
        resources: &[String],
    ) -> Option<u32> {
        if !self.has_room(requests) {
            return None;
        }
        let full = |index: usize| {
            let (taken, all) = self.load[index];
            (all > 0.0).then(|| ((taken + requests.load[index]) / all).clamp(0.0, 1.0))
        };
        let (cpu, memory) =
            (full(0).or(full(1)).unwrap_or_default(), full(1).or(full(0)).unwrap_or_default());
        // The margin absorbs the rounding that adding and removing pods leaves behind.
        let points = |fraction: f64| (fraction * 100.0 + 1e-6) as u32;
        // Like kube-scheduler, this counts another resource only for a pod that requests it.
        let others = scoring.others.iter().filter_map(|&(index, weight)| {
            let (_, requested) = requests.amounts.iter().find(|it| it.0 == index)?;
            let all = *self.node.allocatable.get(&resources[index])?;
            Some((1.0 - (self.free[index] - *requested).fraction_of(all), weight))
        });
        let each = [cpu, memory].into_iter().zip(scoring.usual).chain(others);
        let (sum, total) =
            each.fold((0.0, 0.0), |(sum, total), it| (sum + it.0 * it.1, total + it.1));
        let mean = if total > 0.0 { sum / total } else { 0.0 };
        let balance = 1.0 - (cpu - memory).abs() / 2.0;
        let Weights { least_allocated: least, most_allocated: most, balanced } = scoring.weights;
        Some(least * points(1.0 - mean) + most * points(mean) + balanced * points(balance))
    }
}
