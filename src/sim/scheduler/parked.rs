//! The pods that fit no node, by what they lack. Only a node that has gained room can take one, so
//! a backlog of many sizes need not be retried in full.

use std::{cmp::Reverse, collections::BTreeMap};

use super::Scheduler;
use crate::model::{Quantity, ThresholdQueue};

/// A pod's place in the scheduling queue, and its placement.
pub type Entry = ((Reverse<i32>, usize), usize);

#[derive(Default)]
pub struct Parked {
    /// Those that have failed since room was last freed.
    tried: Vec<Entry>,
    /// The others, by the number of their feasible nodes and the resource that they await.
    shelves: BTreeMap<(usize, usize), ThresholdQueue<Entry>>,
    /// The hosts that have gained room, until all that could fit there has been tried.
    vacated: Vec<usize>,
}

impl Scheduler {
    pub fn park(&mut self, entry: Entry) {
        self.parked.tried.push(entry);
    }

    pub(super) fn note_vacancy(&mut self, host: usize) {
        self.parked.vacated.push(host);
    }

    /// Starts a search among the parked pods, if any node has gained room since the last.
    pub fn shelve_parked(&mut self) {
        self.parked.vacated.sort_unstable();
        self.parked.vacated.dedup();
        let Some(&host) = self.parked.vacated.first() else { return };
        for entry in std::mem::take(&mut self.parked.tried) {
            // Without these, it is gated or needs a resource that no node has.
            let Some((Some(requests), Some(class))) = self.placements.get(entry.1) else {
                continue;
            };
            let (resource, amount) = self.hosts[host].scarcest(requests);
            let shelf = (self.classes[*class].feasible, resource);
            self.parked.shelves.entry(shelf).or_default().insert(entry, amount);
        }
    }

    /// The placement of the first parked pod that fits now, unless it comes after `head`.
    pub fn unpark(&mut self, head: Option<Entry>) -> Option<usize> {
        while !self.parked.vacated.is_empty() {
            let firsts =
                self.parked.shelves.iter().filter_map(|(&(feasible, resource), entries)| {
                    let most = self
                        .vacated_among(feasible)
                        .map(|it| self.hosts[it].free[resource])
                        .max()?;
                    Some((entries.first_within(most.max(Quantity::ZERO))?, (feasible, resource)))
                });
            let Some((entry, shelf)) = firsts.min() else { break };
            if head.is_some_and(|it| it < entry) {
                return None;
            }
            self.parked.shelves.entry(shelf).or_default().remove(entry);
            let requests = self.placements[entry.1].0.as_ref()?;
            if self.vacated_among(shelf.0).any(|it| self.hosts[it].has_room(requests)) {
                return Some(entry.1);
            }
            self.park(entry);
        }
        self.parked.vacated.clear();
        None
    }

    fn vacated_among(&self, feasible: usize) -> impl Iterator<Item = usize> {
        let positions = &self.feasible_nodes[feasible].positions;
        self.parked.vacated.iter().copied().filter(|&it| positions[it].is_some())
    }
}
