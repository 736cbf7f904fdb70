//! Which Workloads to preempt for another.

mod classical;
mod fair;

use std::iter::successors;

use jiff::Timestamp;

use super::{
    borrowers::Borrowers,
    cohort::CohortQueue,
    cohort_quota::{CohortQuota, FlavorResource},
    holders::{CandidateOrder, Holders},
    topology::{Occupants, TopologyRequest},
};
use crate::model::{ClusterQueue, FairSharing, PreemptionPolicy, Quantity, ReclaimPolicy};

/// What a search for victims costs before it has tried any.
const STEPS_OF_A_SEARCH: u64 = 16;

/// Produced lazily, because there can be very many.
type Candidates<'a> = Box<dyn Iterator<Item = CandidateOrder> + 'a>;

/// What a preemptor needs room for.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    pub quantities: &'a [(FlavorResource, Quantity)],
    /// The resources whose holders are in its way.
    pub short: &'a [FlavorResource],
    pub topology: &'a [&'a TopologyRequest],
}

/// A Workload that may preempt, and the Workloads that it could choose from.
#[derive(Clone, Copy)]
pub struct Preemptor<'a> {
    pub member: usize,
    pub priority: i32,
    pub created: Timestamp,
    pub holders: &'a Holders,
    pub borrowers: &'a Borrowers,
    pub members: &'a [CohortQueue],
    pub fair_sharing: Option<&'a FairSharing>,
}

impl<'a> Preemptor<'a> {
    pub fn queue(self) -> &'a ClusterQueue {
        &self.members[self.member].queue
    }

    /// Whether it may preempt for a request that is beyond its nominal quota.
    pub fn may_preempt_to_borrow(self) -> bool {
        self.queue().borrow_within_cohort.is_some()
            || (self.fair_sharing.is_some() && self.queue().reclaim != ReclaimPolicy::Never)
    }

    /// The Workloads to preempt, or none if that would not help. `quota` is left as it was.
    pub fn victims(self, quota: &mut CohortQuota, wanted: Wanted<'_>) -> Vec<usize> {
        quota.steps += STEPS_OF_A_SEARCH;
        let found = match self.fair_sharing {
            Some(settings) => fair::victims(self, quota, wanted, &settings.preemption_strategies),
            None => classical::victims(self, quota, wanted),
        };
        found.unwrap_or_default()
    }

    fn has_room(self, quota: &CohortQuota, wanted: Wanted<'_>) -> bool {
        quota.has_room(self.member, wanted.quantities)
            && quota.domains.assign(wanted.topology, Occupants::All).is_some()
    }

    /// The other queues that may have a candidate of up to a priority, each with a holder that none
    /// of its candidates comes before. They are in the order of those holders.
    fn others(self, is_leaving: bool, most: i32) -> impl Iterator<Item = (CandidateOrder, usize)> {
        let others = self.borrowers.in_order(is_leaving).filter(move |it| it.1 != self.member);
        others.take_while(move |(first, member)| {
            self.queue().reclaim != ReclaimPolicy::Never
                && first.priority <= most
                && self.outranks(*member, first)
        })
    }

    /// The other queues that it may take from. One can come twice.
    fn borrowers(
        self,
        quota: &CohortQuota,
        short: &[FlavorResource],
    ) -> impl Iterator<Item = usize> {
        let others = [false, true].into_iter().flat_map(move |it| self.others(it, i32::MAX));
        others.map(|it| it.1).filter(move |&it| self.may_take_from(quota, it, short))
    }

    /// Whether another queue of its tree borrows what it is short of, and has a Workload that its
    /// policy lets it preempt. As in Kueue, an inactive queue only lends its quota.
    fn may_take_from(self, quota: &CohortQuota, member: usize, short: &[FlavorResource]) -> bool {
        let first = |is_leaving| self.holders.next_after(member, short, is_leaving, None);
        self.members[member].is_active
            && quota.borrows_any(member, short.iter().copied())
            && quota.tree.root(member) == quota.tree.root(self.member)
            && [true, false].into_iter().filter_map(first).any(|it| self.outranks(member, &it))
    }

    /// Whether its queue's policies let it preempt this holder of `member`, going by priority alone.
    fn outranks(self, member: usize, holder: &CandidateOrder) -> bool {
        match (member == self.member, self.queue().preemption) {
            (false, _) => {
                self.queue().reclaim == ReclaimPolicy::Any || holder.priority < self.priority
            }
            (true, PreemptionPolicy::Never) => false,
            (true, PreemptionPolicy::LowerPriority) => holder.priority < self.priority,
            (true, PreemptionPolicy::LowerOrNewerEqualPriority) => holder.priority <= self.priority,
        }
    }

    /// The holders of one member that it may preempt, up to a priority, in Kueue's order.
    fn candidates<'b>(
        self,
        member: usize,
        short: &'b [FlavorResource],
        is_leaving: bool,
        most: i32,
    ) -> Option<Candidates<'b>>
    where
        'a: 'b,
    {
        let next = move |last| {
            let found = self.holders.next_after(member, short, is_leaving, last);
            found.filter(|it| it.priority <= most && self.outranks(member, it))
        };
        let is_older_peer = move |it: &CandidateOrder| {
            member == self.member && it.priority == self.priority && it.created.0 <= self.created
        };
        let all = successors(Some(next(None)?), move |it| next(Some(*it)));
        let all = all.filter(move |it| !is_older_peer(it));
        let pending = &self.members[member].pending;
        if !pending.is_ordered_by_usage() {
            return Some(Box::new(all));
        }
        let usage = |it: &CandidateOrder| pending.usage(self.holders.get(it.id()).local_queue);
        let mut all = Vec::from_iter(all);
        all.sort_by(|a, b| usage(b).total_cmp(&usage(a)));
        Some(Box::new(all.into_iter()))
    }

    /// `taken` have been refunded, and the last of them made room. As Kueue does, this adds back in
    /// reverse order those that need not go. It leaves all of them charged.
    fn fill_back(
        self,
        quota: &mut CohortQuota,
        mut taken: Vec<usize>,
        has_room: impl Fn(&CohortQuota) -> bool,
    ) -> Vec<usize> {
        let mut victims = Vec::from_iter(taken.pop());
        for id in taken.into_iter().rev() {
            self.holders.charge(&[id], quota);
            if !has_room(quota) {
                self.holders.refund(&[id], quota);
                victims.push(id);
            }
        }
        self.holders.charge(&victims, quota);
        victims
    }
}
