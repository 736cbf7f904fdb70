//! Retries a long backlog in part: only the Workloads that the freed quota could be enough for.
//!
//! Kueue retries every inadmissible Workload whenever quota is freed. For a backlog of many sizes or
//! queues, that takes quadratic time. Skipping those that must fail admits the same Workloads within
//! a queue. Between queues, Kueue's order also depends on how many cycles such failures take, so a
//! short backlog is still retried in full.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    cohort::Cohort,
    cohort_quota::FlavorResource,
    pending::QueueEntry,
    request::{Need, WorkloadRequest},
};
use crate::model::{PreemptionPolicy, Quantity, ReclaimPolicy, ThresholdQueue};

/// With up to this many distinct requests, a cohort's backlog is short.
const MOST_RETRIED_IN_FULL: usize = 64;
/// Of so many queues at a time, as mostly the first takes all that was freed.
pub const MOST_WOKEN: usize = 4;

/// A LocalQueue's index, a priority, and the resource that is awaited. With none, any change may help.
type Shelf = (usize, Reverse<i32>, Option<FlavorResource>);

type Awaited = Vec<(Option<FlavorResource>, Quantity)>;

/// The inadmissible requests of one ClusterQueue.
#[derive(Default)]
pub struct Backlog {
    /// Those that have failed since quota was last freed.
    pub tried: Vec<QueueEntry>,
    /// The others, each under one resource for each flavor that it may use. An entry can be out of
    /// date, which costs a needless try.
    shelves: BTreeMap<Shelf, ThresholdQueue<QueueEntry>>,
    /// How often it has had one woken since then. Kueue's cycles give the queues turns.
    turns: usize,
}

impl Backlog {
    /// The shelves, each with the resource that its entries wait for.
    pub fn by_resource(
        &self,
    ) -> impl Iterator<Item = (Option<FlavorResource>, &ThresholdQueue<QueueEntry>)> {
        self.shelves.iter().map(|(shelf, entries)| (shelf.2, entries))
    }
}

impl WorkloadRequest {
    /// If it cannot do with `most` of each resource: amounts of which it must get at least one.
    pub(super) fn lacking(&self, most: impl Fn(FlavorResource) -> Quantity) -> Option<Awaited> {
        let Ok(needs) = &self.needs else { return Some(vec![]) };
        let lacks = |need: &Need| {
            let scarcest = need.options.iter().flatten().map(|option| {
                let parts = option.quantities.iter().filter_map(|&(it, amount)| {
                    let most = most(it);
                    (most < amount).then(|| (most.fraction_of(amount), it, amount))
                });
                parts.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, it, amount)| (Some(it), amount))
            });
            scarcest.collect::<Option<_>>()
        };
        needs.iter().find_map(lacks)
    }
}

impl Cohort {
    /// Makes every inadmissible Workload due for another try.
    pub(super) fn requeue(&mut self, requests: &[WorkloadRequest]) {
        let mut counts = self.awake.iter().scan(0, |sum, &it| {
            *sum += self.members[it].pending.class_count();
            Some(*sum)
        });
        self.is_sifting = self.dormant.count > 0 || counts.any(|it| it > MOST_RETRIED_IN_FULL);
        for member in self.awake.clone() {
            let own = &mut self.members[member];
            own.resumption = None;
            if !self.is_sifting {
                own.pending.wake_all();
                own.backlog.tried.clear();
                own.backlog.shelves.clear();
            }
            self.shelve_tried(member, requests);
        }
    }

    pub(super) fn shelve_tried(&mut self, member: usize, requests: &[WorkloadRequest]) {
        self.members[member].backlog.turns = 0;
        while let Some(entry) = self.members[member].backlog.tried.pop() {
            let awaited = self.awaited(&requests[entry.1]).unwrap_or(vec![(None, Quantity::ZERO)]);
            self.shelve(&requests[entry.1], entry, awaited);
        }
    }

    /// Wakes the next requests that are worth a try, and returns whether there were any.
    pub(super) fn sift(&mut self, requests: &[WorkloadRequest]) -> bool {
        if !self.is_sifting {
            return false;
        }
        let mut found = Vec::new();
        for &member in &self.awake {
            let mut next_line = Some(0);
            while let Some(line) = next_line {
                let (first, later) = self.first_within_reach(member, line);
                let (turns, quota) = (self.members[member].backlog.turns, &self.quota);
                found.extend(first.map(|(entry, shelf)| {
                    let borrows = shelf.2.is_some_and(|it| {
                        let options =
                            requests[entry.1].needs.iter().flatten().flat_map(|need| &need.options);
                        let mut amounts = options.flatten().flat_map(|option| &option.quantities);
                        amounts.any(|&(own, amount)| {
                            own == it && quota.would_borrow(member, it, amount)
                        })
                    });
                    (turns, borrows, entry, shelf)
                }));
                next_line = later;
            }
        }
        // Under fair sharing, any of the queues can be the next.
        let is_by_order = self.fair_sharing.is_none() && !self.orders_by_usage;
        if found.len() > MOST_WOKEN && is_by_order {
            found.select_nth_unstable(MOST_WOKEN);
            found.truncate(MOST_WOKEN);
        }
        for &(.., entry, shelf) in &found {
            self.take_off(&requests[entry.1], entry, shelf);
        }
        !found.is_empty()
    }

    /// In one LocalQueue's line, unless an earlier one is awake. Also returns the next such line.
    fn first_within_reach(
        &self,
        member: usize,
        line: usize,
    ) -> (Option<(QueueEntry, Shelf)>, Option<usize>) {
        let (own, mut first) = (&self.members[member], None::<(QueueEntry, Shelf)>);
        let mut later = None;
        for (&shelf, entries) in own.backlog.shelves.range((line, Reverse(i32::MAX), None)..) {
            if shelf.0 > line {
                later = Some(shelf.0);
                break;
            } else if first.is_none_or(|it| it.1.1 == shelf.1) {
                let reach = shelf.2.map_or(Quantity::ZERO, |it| self.reach(member, shelf.1.0, it));
                first = entries
                    .first_within(reach)
                    .map(|it| (it, shelf))
                    .into_iter()
                    .chain(first)
                    .min();
            }
        }
        (first.filter(|it| own.pending.head_of(line).is_none_or(|head| it.0 < head)), later)
    }

    /// Wakes a request, unless it now lacks something else.
    fn take_off(&mut self, request: &WorkloadRequest, entry: QueueEntry, shelf: Shelf) {
        let own = &mut self.members[request.member];
        let entries = own.backlog.shelves.entry(shelf).or_default();
        entries.remove(entry);
        if entries.is_empty() {
            own.backlog.shelves.remove(&shelf);
        }
        let Some(entry) = own.pending.line_of(entry.1).entry(entry.1) else { return };
        if let Some(awaited) = self.awaited(request) {
            return self.shelve(request, entry, awaited);
        }
        let own = &mut self.members[request.member];
        own.pending.line_of(entry.1).wake(entry.1);
        own.backlog.turns += 1;
    }

    fn shelve(&mut self, request: &WorkloadRequest, entry: QueueEntry, awaited: Awaited) {
        for (flavor_resource, amount) in awaited {
            let shelf = (request.local_queue, Reverse(request.priority), flavor_resource);
            self.members[request.member]
                .backlog
                .shelves
                .entry(shelf)
                .or_default()
                .insert(entry, amount);
        }
    }

    /// If the request must fail: amounts of which at least one has to come within reach first.
    pub(super) fn awaited(&self, request: &WorkloadRequest) -> Option<Awaited> {
        request.lacking(|it| self.reach(request.member, request.priority, it))
    }

    /// No Workload of this priority can get more, whomever it preempts.
    pub(super) fn reach(
        &self,
        member: usize,
        priority: i32,
        flavor_resource: FlavorResource,
    ) -> Quantity {
        let (quota, queue) = (&self.quota, &self.members[member].queue);
        let mut free = quota.available(member, flavor_resource);
        if queue.reclaim != ReclaimPolicy::Never {
            if queue.borrow_within_cohort.is_some() || self.fair_sharing.is_some() {
                return quota.potential_available(member, flavor_resource);
            }
            // It can take back what it, or a cohort above it, has lent.
            let mut guaranteed = Quantity::ZERO;
            for node in quota.tree.path(member).filter(|&it| quota.tree.nodes[it].parent.is_some())
            {
                let account = quota.account(node, flavor_resource);
                free = free.max(guaranteed + account.nominal - account.used);
                guaranteed = guaranteed + account.unused_guarantee();
            }
        }
        (free + self.preemptible(member, priority, flavor_resource)).max(Quantity::ZERO)
    }

    /// The most that a Workload of this priority can take from others of its own queue.
    pub(super) fn preemptible(
        &self,
        member: usize,
        priority: i32,
        flavor_resource: FlavorResource,
    ) -> Quantity {
        let highest_victim = match self.members[member].queue.preemption {
            PreemptionPolicy::Never => None,
            PreemptionPolicy::LowerPriority => priority.checked_sub(1),
            PreemptionPolicy::LowerOrNewerEqualPriority => Some(priority),
        };
        let held = highest_victim.map(|it| self.holders.held_up_to(member, flavor_resource, it));
        held.unwrap_or_default()
    }
}
