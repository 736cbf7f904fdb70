//! Pods arrive.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::World;
use crate::{
    api::names,
    sim::{input::Prototype, record::Record},
};

/// The copies of one prototype.
pub struct Stream {
    pub prototype: Arc<Prototype>,
    shape: usize,
    next_copy: u32,
    /// For arrivals and for run times. Neither depends on anything else in the scenario, so two
    /// configurations meet the same pods.
    dice: [fastrand::Rng; 2],
}

impl World {
    pub fn expect(&mut self, prototype: Prototype) {
        let seed = |purpose| {
            let hash = names::hash(&format!("{} {purpose} {}", self.seed, prototype.pod.id));
            fastrand::Rng::with_seed(u64::from_str_radix(&hash, 16).unwrap_or_default())
        };
        let (dice, prototype) = (["arrivals", "run times"].map(seed), Arc::new(prototype));
        if prototype.count() > 0 {
            self.unfinished += prototype.count();
            self.arrivals.push(Reverse((prototype.submit_at.max(self.now), self.streams.len())));
            let shape = self.intake.shape_of(&prototype.pod, &prototype);
            self.streams.push(Stream { prototype, shape, next_copy: 0, dice });
        }
    }

    pub(super) fn shape(&self, pod: usize) -> usize {
        let record = &self.pods[pod];
        let released = record.route.map(|it| self.intake.routes[it].shape);
        let own = released.or_else(|| Some(self.resubmitted.get(&pod)?.shape));
        own.unwrap_or(self.streams[record.prototype].shape)
    }

    pub(super) fn let_arrive(&mut self) {
        // Released in the cluster that a snapshot was taken of: alone, or by group.
        let mut released = BTreeMap::<_, Vec<_>>::new();
        while let Some(&Reverse((_, number))) = self.arrivals.peek().filter(|it| it.0.0 == self.now)
        {
            self.arrivals.pop();
            let Stream { prototype, next_copy, dice: [arrivals, run_times], .. } =
                &mut self.streams[number];
            let copy = std::mem::replace(next_copy, *next_copy + 1);
            if (*next_copy as usize) < prototype.count() {
                let is_next_group = *next_copy % prototype.together == 0;
                let gap = if is_next_group { prototype.submit_every.draw(arrivals) } else { 0 };
                self.arrivals.push(Reverse((self.now + gap, number)));
            }
            let run_for = prototype.run_for.map(|it| it.draw(run_times));
            let (pod, submitted) = (self.pods.len(), self.now);
            self.pods.push(Record {
                prototype: number,
                copy,
                run_for,
                submitted,
                ..Record::default()
            });
            if prototype.pod.queue.is_some() && !prototype.pod.released_towards.is_empty() {
                released.entry(prototype.group(copy).ok_or(pod)).or_default().push(pod);
            } else {
                self.queue(pod);
            }
        }
        let mut released = Vec::from_iter(released.into_values());
        released.sort();
        released.into_iter().for_each(|it| self.adopt(it));
    }

    pub(super) fn queue(&mut self, pod: usize) {
        let (record, prototype) = (&self.pods[pod], self.prototype(pod));
        let is_queued =
            prototype.pod.queue.is_some() && (prototype.pod.node.is_none() || record.retries > 0);
        match prototype.group(record.copy) {
            _ if !is_queued => {
                let route = self.intake.direct_route(self.shape(pod));
                self.send(pod, route);
            }
            Some(group) => self.join_group(group, pod),
            None => _ = self.submit(&[pod], None),
        }
    }
}
