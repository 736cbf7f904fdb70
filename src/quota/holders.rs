//! The Workloads that hold a cohort's quota, in the order in which they are preempted.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;

use super::{
    cohort_quota::{CohortQuota, FlavorResource, FlavorResourceQuantities},
    pending::QueueOrder,
    topology::Room,
};
use crate::model::Quantity;

/// No tenant chooses these numbers, so a quick hash will do.
pub type ById<T> = foldhash::HashMap<usize, T>;

/// The order of candidates for preemption. The lowest is preempted first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CandidateOrder {
    pub priority: i32,
    reserved: Reverse<Timestamp>,
    pub created: Reverse<Timestamp>,
    id: Reverse<usize>,
}

impl CandidateOrder {
    pub fn new(QueueOrder { priority, created, id }: QueueOrder, reserved: Timestamp) -> Self {
        let (reserved, created) = (Reverse(reserved), Reverse(created));
        Self { priority: priority.0, reserved, created, id: Reverse(id) }
    }

    pub fn id(&self) -> usize {
        self.id.0
    }
}

/// A Workload that holds quota.
pub struct Holder {
    pub member: usize,
    /// The index of its LocalQueue, if its ClusterQueue tells them apart.
    pub local_queue: usize,
    pub quantities: FlavorResourceQuantities,
    pub room: Room,
    pub order: CandidateOrder,
    /// Whether it has been evicted, and has yet to stop.
    pub is_leaving: bool,
}

impl Holder {
    pub fn charge(&self, quota: &mut CohortQuota) {
        quota.charge(self.member, &self.quantities);
        quota.domains.charge(&self.room);
    }

    pub fn refund(&self, quota: &mut CohortQuota) {
        quota.refund(self.member, &self.quantities);
        quota.domains.refund(&self.room);
    }
}

pub struct Holders {
    by_id: ById<Holder>,
    /// By member and [`FlavorResource`]: those that have not been evicted, and those that have.
    candidates: Vec<Vec<[BTreeSet<CandidateOrder>; 2]>>,
    /// Likewise: how much is held at each priority.
    amounts: Vec<Vec<BTreeMap<i32, Quantity>>>,
}

impl Holders {
    pub fn new(members: usize, flavor_resources: usize) -> Self {
        let candidates = vec![vec![Default::default(); flavor_resources]; members];
        let amounts = vec![vec![BTreeMap::new(); flavor_resources]; members];
        Self { by_id: ById::default(), candidates, amounts }
    }

    pub fn get(&self, id: usize) -> &Holder {
        &self.by_id[&id]
    }

    pub fn is_leaving(&self, id: usize) -> bool {
        self.by_id.get(&id).is_some_and(|it| it.is_leaving)
    }

    /// What a member's Workloads of up to this priority hold.
    pub fn held_up_to(
        &self,
        member: usize,
        flavor_resource: FlavorResource,
        priority: i32,
    ) -> Quantity {
        self.amounts[member][flavor_resource]
            .range(..=priority)
            .fold(Quantity::ZERO, |sum, it| sum + *it.1)
    }

    fn post(&mut self, holder: &Holder, sign: i32) {
        for &(flavor_resource, amount) in &holder.quantities {
            let by_priority = &mut self.amounts[holder.member][flavor_resource];
            let held = by_priority.entry(holder.order.priority).or_default();
            *held = *held + amount.times(sign);
            if *held == Quantity::ZERO {
                by_priority.remove(&holder.order.priority);
            }
        }
    }

    pub fn add(&mut self, holder: Holder) {
        self.post(&holder, 1);
        for &(flavor_resource, _) in &holder.quantities {
            self.candidates[holder.member][flavor_resource][usize::from(holder.is_leaving)]
                .insert(holder.order);
        }
        self.by_id.insert(holder.order.id(), holder);
    }

    pub fn remove(&mut self, id: usize) -> Option<Holder> {
        let holder = self.by_id.remove(&id)?;
        self.post(&holder, -1);
        for &(flavor_resource, _) in &holder.quantities {
            self.candidates[holder.member][flavor_resource][usize::from(holder.is_leaving)]
                .remove(&holder.order);
        }
        Some(holder)
    }

    pub fn first(&self, member: usize, is_leaving: bool) -> Option<CandidateOrder> {
        let sets = self.candidates[member].iter().map(|it| &it[usize::from(is_leaving)]);
        sets.filter_map(BTreeSet::first).min().copied()
    }

    /// The first of a member's holders of these resources that comes after `last`.
    pub fn next_after(
        &self,
        member: usize,
        resources: &[FlavorResource],
        is_leaving: bool,
        last: Option<CandidateOrder>,
    ) -> Option<CandidateOrder> {
        use std::ops::Bound::{Excluded, Unbounded};
        let sets =
            resources.iter().map(|&it| &self.candidates[member][it][usize::from(is_leaving)]);
        let firsts = sets.filter_map(|set| match last {
            None => set.first(),
            Some(last) => set.range((Excluded(last), Unbounded)).next(),
        });
        firsts.min().copied()
    }

    pub fn refund(&self, ids: &[usize], quota: &mut CohortQuota) {
        ids.iter().for_each(|&it| self.get(it).refund(quota));
    }

    pub fn charge(&self, ids: &[usize], quota: &mut CohortQuota) {
        ids.iter().for_each(|&it| self.get(it).charge(quota));
    }

    /// Answers a question about the quota as it will be once these have stopped.
    pub fn without<T>(
        &self,
        ids: &[usize],
        quota: &mut CohortQuota,
        ask: impl FnOnce(&CohortQuota) -> T,
    ) -> T {
        self.refund(ids, quota);
        let answer = ask(quota);
        self.charge(ids, quota);
        answer
    }
}
