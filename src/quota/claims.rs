//! The free quota that the preemptors of dormant queues count on, beyond what their victims hold.
//!
//! In a cycle, a preemptor keeps that quota from the heads after it. This does so in its absence.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    cohort_quota::{CohortQuota, FlavorResource, FlavorResourceQuantities},
    flavors::AssignmentPlan,
    holders::Holders,
    pending::QueueEntry,
};
use crate::model::Quantity;

/// A head's place in a cycle, but for its age: how far up it borrows, and its priority.
pub type Precedence = (usize, Reverse<i32>);

pub fn precedence(plan: Option<&AssignmentPlan>, entry: QueueEntry) -> Precedence {
    (plan.map_or(0, |it| it.borrowing), entry.0.priority)
}

pub struct Claim {
    precedence: Precedence,
    /// The node in the tree whose quota it is.
    cohort: usize,
    /// Negative where the victims hold more than is needed.
    amounts: FlavorResourceQuantities,
}

impl Claim {
    /// `quota` is left as it was.
    pub fn of(
        member: usize,
        (entry, plan): &(QueueEntry, AssignmentPlan),
        holders: &Holders,
        quota: &mut CohortQuota,
    ) -> Option<Self> {
        let cohort = quota.tree.nodes[member].parent?;
        let resources = || plan.total.iter().map(|it| it.0);
        let free =
            |quota: &CohortQuota| Vec::from_iter(resources().map(|it| quota.available(cohort, it)));
        let now = free(quota);
        quota.charge(member, &plan.total);
        let later = holders.without(&plan.victims, quota, free);
        quota.refund(member, &plan.total);
        let amounts = resources().zip(now.into_iter().zip(later).map(|it| it.0 - it.1)).collect();
        Some(Self { precedence: precedence(Some(plan), *entry), cohort, amounts })
    }
}

#[derive(Default)]
pub struct Claims(BTreeMap<(usize, FlavorResource, Precedence), Quantity>);

impl Claims {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds a claim or, with a `sign` of -1, removes it.
    pub fn post(&mut self, claim: &Claim, sign: i32) {
        for &(flavor_resource, amount) in &claim.amounts {
            let key = (claim.cohort, flavor_resource, claim.precedence);
            let sum = self.0.remove(&key).unwrap_or_default() + amount.times(sign);
            self.0.extend((sum != Quantity::ZERO).then_some((key, sum)));
        }
    }

    pub fn total(&self, cohort: usize, flavor_resource: FlavorResource) -> Quantity {
        let from = |it| (cohort, it, (0, Reverse(i32::MAX)));
        let own = self.0.range(from(flavor_resource)..from(flavor_resource + 1));
        own.fold(Quantity::ZERO, |sum, it| sum + *it.1).max(Quantity::ZERO)
    }

    /// Charges those that come after `done` in a cycle, up to and including `next`.
    pub fn charge(&self, projected: &mut CohortQuota, done: Option<Precedence>, next: Precedence) {
        for (&(cohort, flavor_resource, own), &amount) in &self.0 {
            if Some(own) > done && own <= next {
                projected.charge(cohort, &[(flavor_resource, amount)]);
            }
        }
    }
}
