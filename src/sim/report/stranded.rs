//! Devices that stood idle for lack of room on any one node, while pods waited for them.

use std::collections::{BTreeMap, HashMap};

use super::curve::{Integral, changes};
use crate::sim::world::World;

/// The nodes that some pods may have, and those pods. Amounts are in thousandths.
#[derive(Default)]
struct Pool {
    free: i128,
    /// How many pods wait, by what each requests.
    waiting: BTreeMap<i128, i128>,
}

impl Pool {
    /// Where the pool has too little in all for any of the pods, that is a plain shortage.
    fn stranded(&self) -> i128 {
        let could_run = self.waiting.range(..=self.free);
        could_run.map(|(each, count)| each * count).sum::<i128>().min(self.free)
    }
}

#[derive(Clone, Copy)]
enum Subject {
    Waiting { pool: u32, placement: u32 },
    Bound { host: u32, placement: u32 },
}

/// In hours of one unit. It counts only pods that have quota or need none, and only what they ask.
pub fn hours(world: &World, resource: &str) -> f64 {
    let millis =
        |amounts: &crate::model::Amounts| amounts.get(resource).map_or(0, |it| it.millis());
    let (hosts, shapes) = (&world.scheduler.hosts, &world.interner.shapes);
    let requests =
        world.interner.placements.iter().map(|it| millis(&shapes[it.shape].manifest.requests));
    let requests = Vec::from_iter(requests);
    let (mut pools, mut numbers, mut spans) = (Vec::new(), HashMap::new(), Vec::new());
    let (mut pools_of_host, mut fits_empty) = (vec![vec![]; hosts.len()], HashMap::new());
    for record in &world.pods {
        let Some(placement) = record.placement.filter(|&it| requests[it] > 0) else { continue };
        let (from, to) =
            (record.admitted.unwrap_or(record.submitted), record.started.or(record.ended));
        let feasible = world.scheduler.feasible_hosts(placement).filter(|_| Some(from) != to);
        // One that is too large for any of its nodes does not wait because of fragmentation.
        let feasible = feasible.filter(|all| {
            let wanted = &shapes[world.interner.placements[placement].shape].manifest.requests;
            let holds = |&host: &usize| {
                let has =
                    |name| hosts[host].node.allocatable.get(name).copied().unwrap_or_default();
                wanted.iter().all(|(name, it)| *it <= has(name))
            };
            *fits_empty.entry(placement).or_insert_with(|| all.iter().any(holds))
        });
        let placement = placement as u32;
        if let Some(feasible) = feasible {
            // Placements with the same constraints share one list of hosts.
            let pool = *numbers.entry((feasible.as_ptr(), feasible.len())).or_insert_with(|| {
                feasible.iter().for_each(|&it| pools_of_host[it].push(pools.len()));
                let each = feasible.iter().map(|&it| millis(&hosts[it].node.allocatable));
                pools.push(Pool { free: each.sum(), ..Pool::default() });
                pools.len() as u32 - 1
            });
            spans.push((Subject::Waiting { pool, placement }, from, to));
        }
        let bound = record.node.zip(record.started);
        spans.extend(bound.map(|(host, start)| {
            (Subject::Bound { host: host as u32, placement }, start, record.ended)
        }));
    }

    let mut free: i128 = hosts.iter().map(|it| millis(&it.node.allocatable)).sum();
    let mut stranded = Integral::default();
    for (time, subject, sign) in changes(spans.into_iter().filter(|_| !numbers.is_empty())) {
        let sign = sign as i128;
        match subject {
            Subject::Waiting { pool, placement } => {
                *pools[pool as usize].waiting.entry(requests[placement as usize]).or_default() +=
                    sign;
            }
            Subject::Bound { host, placement } => {
                let change = sign * requests[placement as usize];
                free -= change;
                pools_of_host[host as usize].iter().for_each(|&it| pools[it].free -= change);
            }
        }
        let total: i128 = pools.iter().map(Pool::stranded).sum();
        stranded.set(time, total.min(free).max(0) as f64 / 1000.0);
    }
    stranded.hours(world.now)
}
