//! The Workloads that hold a cohort's quota, and which of them to preempt for another.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, btree_set},
    iter::Peekable,
};

use jiff::Timestamp;

use super::pool::{FlavorResource, Pool, Share};
use crate::model::{ClusterQueue, PreemptionPolicy, Quantity, ReclaimPolicy};

/// No tenant chooses these numbers, so a quick hash will do.
pub type ById<T> = foldhash::HashMap<usize, T>;

/// The order of candidates for preemption. The lowest is preempted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub priority: i32,
    pub reserved: Reverse<Timestamp>,
    pub created: Reverse<Timestamp>,
    pub id: Reverse<usize>,
}

/// A Workload that holds quota.
pub struct Holder {
    pub member: usize,
    pub share: Share,
    pub rank: Rank,
    /// Whether it has been evicted, and has yet to stop.
    pub is_leaving: bool,
}

pub struct Holders {
    by_id: ById<Holder>,
    /// By member and [`FlavorResource`]: those that have not been evicted, and those that have.
    ranks: Vec<Vec<[BTreeSet<Rank>; 2]>>,
}

impl Holders {
    pub fn new(members: usize, slots: usize) -> Self {
        Self { by_id: ById::default(), ranks: vec![vec![Default::default(); slots]; members] }
    }

    pub fn get(&self, id: usize) -> &Holder {
        &self.by_id[&id]
    }

    pub fn add(&mut self, holder: Holder) {
        for &(slot, _) in &holder.share {
            self.ranks[holder.member][slot][usize::from(holder.is_leaving)].insert(holder.rank);
        }
        self.by_id.insert(holder.rank.id.0, holder);
    }

    pub fn remove(&mut self, id: usize) -> Option<Holder> {
        let holder = self.by_id.remove(&id)?;
        for &(slot, _) in &holder.share {
            self.ranks[holder.member][slot][usize::from(holder.is_leaving)].remove(&holder.rank);
        }
        Some(holder)
    }

    pub fn refund(&self, ids: &[usize], pool: &mut Pool) {
        ids.iter().map(|&it| self.get(it)).for_each(|it| pool.refund(it.member, &it.share));
    }

    pub fn charge(&self, ids: &[usize], pool: &mut Pool) {
        ids.iter().map(|&it| self.get(it)).for_each(|it| pool.charge(it.member, &it.share));
    }
}

/// A Workload that may preempt, and the Workloads that it could choose from.
#[derive(Clone, Copy)]
pub struct Preemptor<'a> {
    pub member: usize,
    pub queue: &'a ClusterQueue,
    pub priority: i32,
    pub created: Timestamp,
    pub holders: &'a Holders,
    /// Whether each member is active. As in Kueue, an inactive queue lends its quota and takes no
    /// other part.
    pub active: &'a [bool],
}

/// What a preemptor requests, and the resources whose unused quota is too small for that.
#[derive(Clone, Copy)]
struct Shortage<'a> {
    wanted: &'a [(FlavorResource, Quantity)],
    slots: &'a [FlavorResource],
}

impl<'a> Preemptor<'a> {
    /// The Workloads to preempt, or none if preemption would not help. `pool` is left as it was.
    pub fn victims(
        self,
        pool: &mut Pool,
        wanted: &[(FlavorResource, Quantity)],
        slots: &[FlavorResource],
    ) -> Vec<usize> {
        let shortage = Shortage { wanted, slots };
        let has_rivals = self.rivals(pool, slots).any(|it| self.could_take(it, slots));
        let is_under_nominal =
            slots.iter().map(|&it| pool.account(self.member, it)).all(|it| it.used < it.nominal);
        // Whether each attempt may borrow, in Kueue's order. An attempt has more candidates if it
        // may not, and more room if it may.
        let attempts: &[bool] = match self.queue.borrow_within_cohort {
            _ if !has_rivals => &[true],
            None if !is_under_nominal => &[true],
            None if !self.is_owed(pool, wanted) => &[false, true],
            _ => &[true, false],
        };
        attempts
            .iter()
            .find_map(|&may_borrow| self.attempt(pool, shortage, may_borrow))
            .unwrap_or_default()
    }

    /// Whether it may preempt any Workload of `member` that uses one of these resources.
    fn could_take(self, member: usize, slots: &[FlavorResource]) -> bool {
        let ranks = slots.iter().flat_map(|&it| &self.holders.ranks[member][it]);
        ranks.filter_map(BTreeSet::first).any(|it| self.outranks(member, it))
    }

    /// Whether all that it requests is within its own queue's nominal quota.
    fn is_owed(self, pool: &Pool, wanted: &[(FlavorResource, Quantity)]) -> bool {
        wanted.iter().all(|&(slot, amount)| !pool.would_borrow(self.member, slot, amount))
    }

    /// The other queues that are borrowing, and from which it may reclaim quota.
    fn rivals(self, pool: &Pool, slots: &[FlavorResource]) -> impl Iterator<Item = usize> {
        let members =
            if self.queue.reclaim == ReclaimPolicy::Never { 0 } else { self.active.len() };
        (0..members)
            .filter(move |&it| it != self.member && self.active[it] && borrows(pool, it, slots))
    }

    /// Whether its queue's policies let it preempt this holder of `member`, going by priority alone.
    fn outranks(self, member: usize, holder: &Rank) -> bool {
        match (member == self.member, self.queue.preemption) {
            (false, _) => {
                self.queue.reclaim == ReclaimPolicy::Any || holder.priority < self.priority
            }
            (true, PreemptionPolicy::Never) => false,
            (true, PreemptionPolicy::LowerPriority) => holder.priority < self.priority,
            (true, PreemptionPolicy::LowerOrNewerEqualPriority) => holder.priority <= self.priority,
        }
    }

    /// Takes candidates until there is room. Then, as Kueue does, it adds back in reverse order
    /// those that need not go.
    fn attempt(
        self,
        pool: &mut Pool,
        shortage: Shortage<'_>,
        may_borrow: bool,
    ) -> Option<Vec<usize>> {
        let Shortage { wanted, slots } = shortage;
        let has_room = |pool: &Pool| {
            pool.has_room(self.member, wanted) && (may_borrow || self.is_owed(pool, wanted))
        };
        let is_owed = self.is_owed(pool, wanted);

        let is_restrained = may_borrow && !is_owed;
        let may_take = |member: usize, holder: &Rank| {
            let is_low = |most| holder.priority < self.priority && holder.priority <= most;
            self.outranks(member, holder)
                && (member == self.member
                    || !is_restrained
                    || self.queue.borrow_within_cohort.is_some_and(is_low))
        };
        // Once there is room and only the ban on borrowing is in the way, more victims from other
        // queues would just be added back.
        let is_worth_reclaiming = |pool: &Pool, member| {
            borrows(pool, member, slots) && !pool.has_room(self.member, wanted)
        };
        let mut taken = Vec::new();
        for (is_leaving, is_own) in [(true, false), (true, true), (false, false), (false, true)] {
            let members =
                self.rivals(pool, slots).filter(|_| !is_own).chain(is_own.then_some(self.member));
            let mut candidates =
                Candidates::new(self.holders, members, slots, is_leaving, may_take);
            while let Some(rank) = candidates.next(|member, it| {
                may_take(member, it) && (is_own || is_worth_reclaiming(pool, member))
            }) {
                if is_own && rank.priority == self.priority && rank.created.0 <= self.created {
                    continue;
                }
                self.holders.refund(&[rank.id.0], pool);
                taken.push(rank.id.0);
                if has_room(pool) {
                    return Some(self.spare_most(pool, taken, has_room));
                }
            }
        }
        self.holders.charge(&taken, pool);
        None
    }

    fn spare_most(
        self,
        pool: &mut Pool,
        mut taken: Vec<usize>,
        has_room: impl Fn(&Pool) -> bool,
    ) -> Vec<usize> {
        let mut victims = Vec::from_iter(taken.pop());
        for id in taken.into_iter().rev() {
            self.holders.charge(&[id], pool);
            if !has_room(pool) {
                self.holders.refund(&[id], pool);
                victims.push(id);
            }
        }
        self.holders.charge(&victims, pool);
        victims
    }
}

fn borrows(pool: &Pool, member: usize, slots: &[FlavorResource]) -> bool {
    slots.iter().any(|&it| pool.would_borrow(member, it, Quantity::ZERO))
}

/// The candidates of several queues and resources. They are merged lazily, as there can be very
/// many.
struct Candidates<'a>(Vec<(usize, Peekable<btree_set::Iter<'a, Rank>>)>);

impl<'a> Candidates<'a> {
    fn new(
        holders: &'a Holders,
        members: impl Iterator<Item = usize>,
        slots: &[FlavorResource],
        is_leaving: bool,
        may_take: impl Fn(usize, &Rank) -> bool,
    ) -> Self {
        let sets = members.flat_map(|member| {
            slots
                .iter()
                .map(move |&it| (member, &holders.ranks[member][it][usize::from(is_leaving)]))
        });
        let of_use =
            sets.filter(|(member, set)| set.first().is_some_and(|it| may_take(*member, it)));
        Self(of_use.map(|(member, set)| (member, set.iter().peekable())).collect())
    }

    /// The next candidate. Once `may_take` refuses one, the rest of that queue is dropped, as it
    /// would be refused too.
    fn next(&mut self, may_take: impl Fn(usize, &Rank) -> bool) -> Option<Rank> {
        self.0.retain_mut(|(member, ranks)| ranks.peek().is_some_and(|it| may_take(*member, it)));
        let lowest = *self.0.iter_mut().filter_map(|it| it.1.peek().copied()).min()?;
        self.0.iter_mut().for_each(|it| _ = it.1.next_if_eq(&&lowest));
        Some(lowest)
    }
}
