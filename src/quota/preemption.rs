//! The Workloads that hold a cohort's quota, and which of them to preempt for another.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, btree_set},
    iter::Peekable,
};

use jiff::Timestamp;

use super::{
    cohort::QueueOrder,
    cohort_quota::{CohortQuota, FlavorResource, FlavorResourceQuantities},
};
use crate::model::{ClusterQueue, PreemptionPolicy, Quantity, ReclaimPolicy};

/// No tenant chooses these numbers, so a quick hash will do.
pub type ById<T> = foldhash::HashMap<usize, T>;

/// The order of candidates for preemption. The lowest is preempted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CandidateOrder {
    priority: i32,
    reserved: Reverse<Timestamp>,
    created: Reverse<Timestamp>,
    id: Reverse<usize>,
}

impl CandidateOrder {
    pub fn new(QueueOrder { priority, created, id }: QueueOrder, reserved: Timestamp) -> Self {
        let (reserved, created) = (Reverse(reserved), Reverse(created));
        Self { priority: priority.0, reserved, created, id: Reverse(id) }
    }
}

/// A Workload that holds quota.
pub struct Holder {
    pub member: usize,
    pub quantities: FlavorResourceQuantities,
    pub order: CandidateOrder,
    /// Whether it has been evicted, and has yet to stop.
    pub is_leaving: bool,
}

pub struct Holders {
    by_id: ById<Holder>,
    /// By member and [`FlavorResource`]: those that have not been evicted, and those that have.
    candidates: Vec<Vec<[BTreeSet<CandidateOrder>; 2]>>,
}

impl Holders {
    pub fn new(members: usize, flavor_resources: usize) -> Self {
        let candidates = vec![vec![Default::default(); flavor_resources]; members];
        Self { by_id: ById::default(), candidates }
    }

    pub fn get(&self, id: usize) -> &Holder {
        &self.by_id[&id]
    }

    pub fn add(&mut self, holder: Holder) {
        for &(flavor_resource, _) in &holder.quantities {
            self.candidates[holder.member][flavor_resource][usize::from(holder.is_leaving)]
                .insert(holder.order);
        }
        self.by_id.insert(holder.order.id.0, holder);
    }

    pub fn remove(&mut self, id: usize) -> Option<Holder> {
        let holder = self.by_id.remove(&id)?;
        for &(flavor_resource, _) in &holder.quantities {
            self.candidates[holder.member][flavor_resource][usize::from(holder.is_leaving)]
                .remove(&holder.order);
        }
        Some(holder)
    }

    fn candidates(
        &self,
        members: impl Iterator<Item = usize>,
        short: &[FlavorResource],
        is_leaving: bool,
        may_take: impl Fn(usize, &CandidateOrder) -> bool,
    ) -> Candidates<'_> {
        let set = |member: usize, it: usize| &self.candidates[member][it][usize::from(is_leaving)];
        let sets =
            members.flat_map(|member| short.iter().map(move |&it| (member, set(member, it))));
        let of_use =
            sets.filter(|(member, set)| set.first().is_some_and(|it| may_take(*member, it)));
        Candidates(of_use.map(|(member, set)| (member, set.iter().peekable())).collect())
    }

    pub fn refund(&self, ids: &[usize], quota: &mut CohortQuota) {
        ids.iter().map(|&it| self.get(it)).for_each(|it| quota.refund(it.member, &it.quantities));
    }

    pub fn charge(&self, ids: &[usize], quota: &mut CohortQuota) {
        ids.iter().map(|&it| self.get(it)).for_each(|it| quota.charge(it.member, &it.quantities));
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
    /// Whether each member is active. As in Kueue, an inactive queue only lends its quota.
    pub active: &'a [bool],
}

impl Preemptor<'_> {
    /// The Workloads to preempt for `wanted`, or none if that would not help. `short` lists the
    /// resources whose unused quota is too small. `quota` is left as it was.
    pub fn victims(
        self,
        quota: &mut CohortQuota,
        wanted: &[(FlavorResource, Quantity)],
        short: &[FlavorResource],
    ) -> Vec<usize> {
        let has_borrowers = self.borrowers(quota, short).any(|it| self.could_take(it, short));
        let is_under_nominal =
            short.iter().map(|&it| quota.account(self.member, it)).all(|it| it.used < it.nominal);
        // Whether each attempt may borrow, in Kueue's order. An attempt has more candidates if it
        // may not, and more room if it may.
        let attempts: &[bool] = match self.queue.borrow_within_cohort {
            _ if !has_borrowers => &[true],
            None if !is_under_nominal => &[true],
            None if !self.is_within_nominal(quota, wanted) => &[false, true],
            _ => &[true, false],
        };
        let attempt = |&may_borrow| self.attempt(quota, wanted, short, may_borrow);
        attempts.iter().find_map(attempt).unwrap_or_default()
    }

    /// Whether it may preempt any Workload of `member` that uses one of these resources.
    fn could_take(self, member: usize, short: &[FlavorResource]) -> bool {
        let candidates = short.iter().flat_map(|&it| &self.holders.candidates[member][it]);
        candidates.filter_map(BTreeSet::first).any(|it| self.may_preempt(member, it))
    }

    /// Whether all that it requests is within its own queue's nominal quota.
    fn is_within_nominal(self, quota: &CohortQuota, wanted: &[(FlavorResource, Quantity)]) -> bool {
        !wanted.iter().any(|&(it, amount)| quota.would_borrow(self.member, it, amount))
    }

    /// The other queues that are borrowing, and from which it may reclaim quota.
    fn borrowers(
        self,
        quota: &CohortQuota,
        short: &[FlavorResource],
    ) -> impl Iterator<Item = usize> {
        let members =
            if self.queue.reclaim == ReclaimPolicy::Never { 0 } else { self.active.len() };
        (0..members)
            .filter(move |&it| it != self.member && self.active[it] && borrows(quota, it, short))
    }

    /// Whether its queue's policies let it preempt this holder of `member`, going by priority alone.
    fn may_preempt(self, member: usize, holder: &CandidateOrder) -> bool {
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
        quota: &mut CohortQuota,
        wanted: &[(FlavorResource, Quantity)],
        short: &[FlavorResource],
        may_borrow: bool,
    ) -> Option<Vec<usize>> {
        let has_room = |quota: &CohortQuota| {
            quota.has_room(self.member, wanted)
                && (may_borrow || self.is_within_nominal(quota, wanted))
        };
        let is_restrained = may_borrow && !self.is_within_nominal(quota, wanted);
        let may_take = |member: usize, holder: &CandidateOrder| {
            let is_low = |most| holder.priority < self.priority && holder.priority <= most;
            self.may_preempt(member, holder)
                && (member == self.member
                    || !is_restrained
                    || self.queue.borrow_within_cohort.is_some_and(is_low))
        };
        // Once there is room and only the ban on borrowing is in the way, more victims from other
        // queues would just be added back.
        let is_worth_reclaiming = |quota: &CohortQuota, member| {
            borrows(quota, member, short) && !quota.has_room(self.member, wanted)
        };
        let mut taken = Vec::new();
        for (is_leaving, is_own) in [(true, false), (true, true), (false, false), (false, true)] {
            let others = self.borrowers(quota, short).filter(|_| !is_own);
            let members = others.chain(is_own.then_some(self.member));
            let mut candidates = self.holders.candidates(members, short, is_leaving, may_take);
            while let Some(order) = candidates.next(|member, candidate| {
                may_take(member, candidate) && (is_own || is_worth_reclaiming(quota, member))
            }) {
                if is_own && order.priority == self.priority && order.created.0 <= self.created {
                    continue;
                }
                self.holders.refund(&[order.id.0], quota);
                taken.push(order.id.0);
                if has_room(quota) {
                    return Some(self.fill_back(quota, taken, has_room));
                }
            }
        }
        self.holders.charge(&taken, quota);
        None
    }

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

fn borrows(quota: &CohortQuota, member: usize, short: &[FlavorResource]) -> bool {
    short.iter().any(|&it| quota.would_borrow(member, it, Quantity::ZERO))
}

/// The candidates of several queues and resources, merged lazily because there can be very many.
struct Candidates<'a>(Vec<(usize, Peekable<btree_set::Iter<'a, CandidateOrder>>)>);

impl Candidates<'_> {
    /// The next candidate. Once `may_take` refuses one, the rest of that queue is dropped, as it
    /// would be refused too.
    fn next(
        &mut self,
        may_take: impl Fn(usize, &CandidateOrder) -> bool,
    ) -> Option<CandidateOrder> {
        self.0.retain_mut(|(member, rest)| rest.peek().is_some_and(|it| may_take(*member, it)));
        let lowest = *self.0.iter_mut().filter_map(|it| it.1.peek().copied()).min()?;
        self.0.iter_mut().for_each(|it| _ = it.1.next_if_eq(&&lowest));
        Some(lowest)
    }
}
