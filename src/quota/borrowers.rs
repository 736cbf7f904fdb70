//! The queues of a cohort that borrow, in the order of their first candidates for preemption.
//!
//! A search for victims goes through them only as far as it has to.

use std::collections::BTreeSet;

use super::{
    cohort_quota::CohortQuota,
    holders::{CandidateOrder, Holders},
};

pub struct Borrowers {
    /// By their first holder that has not been evicted, and by their first that has.
    in_order: [BTreeSet<(CandidateOrder, usize)>; 2],
    /// Those two holders, by member.
    firsts: Vec<[Option<CandidateOrder>; 2]>,
    /// With topologies, a search can run on a cycle's projected quota, in which any queue may borrow.
    includes_all: bool,
}

impl Borrowers {
    pub fn new(members: usize, includes_all: bool) -> Self {
        Self { in_order: Default::default(), firsts: vec![[None; 2]; members], includes_all }
    }

    /// To be called when a member's holders or usage have changed.
    pub fn update(&mut self, member: usize, holders: &Holders, quota: &CohortQuota) {
        let borrows =
            self.includes_all || quota.borrows_any(member, 0..quota.flavor_resource_count());
        for (is_leaving, (order, first)) in
            [false, true].into_iter().zip(self.in_order.iter_mut().zip(&mut self.firsts[member]))
        {
            let new = borrows.then(|| holders.first(member, is_leaving)).flatten();
            if new != *first {
                first.iter().for_each(|&it| _ = order.remove(&(it, member)));
                order.extend(new.map(|it| (it, member)));
                *first = new;
            }
        }
    }

    /// Each with a holder that none of its candidates comes before.
    pub fn in_order(&self, is_leaving: bool) -> impl Iterator<Item = (CandidateOrder, usize)> {
        self.in_order[usize::from(is_leaving)].iter().copied()
    }
}
