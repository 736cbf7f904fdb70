//! The arithmetic of borrowing and lending.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{ClusterQueue, Quantity, Usage};

/// One resource in one flavor, as an index into a [`Pool`].
pub type FlavorResource = usize;
pub type Share = Vec<(FlavorResource, Quantity)>;

/// One queue's quota and usage of one [`FlavorResource`].
#[derive(Clone, Copy, Default)]
pub struct Account {
    pub nominal: Quantity,
    /// The part of `nominal` that it never lends.
    kept: Quantity,
    /// `nominal` plus the borrowing limit, if there is one.
    pub ceiling: Option<Quantity>,
    pub used: Quantity,
}

impl Account {
    /// How much of what the cohort shares it uses.
    fn drawn(&self) -> Quantity {
        (self.used - self.kept).max(Quantity::ZERO)
    }
}

/// The quota of a cohort, or of a queue that has none. Its queues are numbered as members.
#[derive(Clone)]
pub struct Pool {
    /// The flavor and resource name of each [`FlavorResource`], sorted.
    names: Arc<[(String, String)]>,
    is_cohort: bool,
    /// By member, and then by [`FlavorResource`].
    accounts: Vec<Account>,
    /// By [`FlavorResource`]: the total that the members lend, and how much of it is unused.
    common: Vec<(Quantity, Quantity)>,
}

impl Pool {
    pub fn new(members: &[&ClusterQueue]) -> Self {
        let mut by_slot = BTreeMap::<_, Vec<Account>>::new();
        for (member, queue) in members.iter().enumerate() {
            for quota in queue.quotas() {
                for (resource, &nominal) in &quota.nominal {
                    let lent =
                        quota.lending_limit.get(resource).map_or(nominal, |&it| it.min(nominal));
                    let ceiling = quota.borrowing_limit.get(resource).map(|&it| nominal + it);
                    by_slot
                        .entry((quota.flavor.clone(), resource.clone()))
                        .or_insert_with(|| vec![Account::default(); members.len()])[member] =
                        Account { nominal, kept: nominal - lent, ceiling, used: Quantity::ZERO };
                }
            }
        }
        let lent = |all: &Vec<Account>| {
            all.iter().fold(Quantity::ZERO, |sum, it| sum + it.nominal - it.kept)
        };
        Self {
            is_cohort: members.iter().any(|it| it.cohort.is_some()),
            accounts: (0..members.len())
                .flat_map(|member| by_slot.values().map(move |it| it[member]))
                .collect(),
            common: by_slot.values().map(|it| (lent(it), lent(it))).collect(),
            names: by_slot.into_keys().collect(),
        }
    }

    pub fn slots(&self) -> usize {
        self.names.len()
    }

    /// The flavor and the resource.
    pub fn name(&self, slot: FlavorResource) -> &(String, String) {
        &self.names[slot]
    }

    /// Indexes `usage`, leaving out the resources for which no member has a quota.
    pub fn share(&self, usage: &Usage) -> Share {
        let each =
            usage.iter().flat_map(|(flavor, amounts)| amounts.iter().map(move |it| (flavor, it)));
        let find = |name| self.names.binary_search_by(|it| (&it.0, &it.1).cmp(&name)).ok();
        each.filter_map(|(flavor, (resource, &amount))| Some((find((flavor, resource))?, amount)))
            .collect()
    }

    pub fn account(&self, member: usize, slot: FlavorResource) -> &Account {
        &self.accounts[member * self.slots() + slot]
    }

    /// What the member could take now. Negative if its quota was lowered below its usage.
    pub fn available(&self, member: usize, slot: FlavorResource) -> Quantity {
        let account = self.account(member, slot);
        let free = (account.kept - account.used).max(Quantity::ZERO) + self.common[slot].1;
        account.ceiling.map_or(free, |it| free.min(it - account.used))
    }

    /// What the member could take if nothing were in use.
    pub fn most(&self, member: usize, slot: FlavorResource) -> Quantity {
        let account = self.account(member, slot);
        let all = account.kept + self.common[slot].0;
        account.ceiling.map_or(all, |it| all.min(it))
    }

    pub fn would_borrow(&self, member: usize, slot: FlavorResource, more: Quantity) -> bool {
        let account = self.account(member, slot);
        self.is_cohort && account.used + more > account.nominal
    }

    pub fn has_room(&self, member: usize, share: &[(FlavorResource, Quantity)]) -> bool {
        share.iter().all(|&(slot, amount)| amount <= self.available(member, slot))
    }

    pub fn charge(&mut self, member: usize, share: &[(FlavorResource, Quantity)]) {
        share.iter().for_each(|&(slot, amount)| self.post(member, slot, amount));
    }

    pub fn refund(&mut self, member: usize, share: &[(FlavorResource, Quantity)]) {
        share.iter().for_each(|&(slot, amount)| self.post(member, slot, Quantity::ZERO - amount));
    }

    /// Reduces the shared quota by usage that is charged to no member.
    pub fn withhold(&mut self, usage: &Usage) {
        for (slot, amount) in self.share(usage) {
            self.common[slot].1 = self.common[slot].1 - amount;
        }
    }

    fn post(&mut self, member: usize, slot: FlavorResource, amount: Quantity) {
        let account = &mut self.accounts[member * self.names.len() + slot];
        let (before, left) = (account.drawn(), &mut self.common[slot].1);
        account.used = account.used + amount;
        *left = *left + before - account.drawn();
    }
}
