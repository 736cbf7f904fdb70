//! The arithmetic of borrowing and lending.

use std::{collections::BTreeMap, sync::Arc};

use crate::model::{ClusterQueue, FlavorQuota, Quantity, Usage};

/// One resource in one flavor, as an index into a [`CohortQuota`].
pub type FlavorResource = usize;
pub type FlavorResourceQuantities = Vec<(FlavorResource, Quantity)>;

/// One queue's quota and usage of one [`FlavorResource`].
#[derive(Clone, Copy, Default)]
pub struct QuotaAccount {
    pub nominal: Quantity,
    /// The part of `nominal` that it never lends.
    guaranteed: Quantity,
    /// `nominal` plus the borrowing limit, if there is one.
    pub ceiling: Option<Quantity>,
    pub used: Quantity,
}

impl QuotaAccount {
    /// How much of what the cohort shares it uses.
    fn drawn(&self) -> Quantity {
        (self.used - self.guaranteed).max(Quantity::ZERO)
    }
}

/// The quota of a cohort, or of a queue that has none. Its queues are numbered as members.
#[derive(Clone)]
pub struct CohortQuota {
    /// The flavor and resource name of each [`FlavorResource`], sorted.
    names: Arc<[(String, String)]>,
    is_cohort: bool,
    /// By member, and then by [`FlavorResource`].
    accounts: Vec<QuotaAccount>,
    /// By [`FlavorResource`]: the total that the members lend, and how much of it is unused.
    shared: Vec<(Quantity, Quantity)>,
}

impl CohortQuota {
    pub fn new(members: &[&ClusterQueue]) -> Self {
        let mut by_name = BTreeMap::new();
        let no_quota = || vec![QuotaAccount::default(); members.len()];
        for (member, queue) in members.iter().enumerate() {
            for FlavorQuota { flavor, nominal, borrowing_limit, lending_limit } in queue.quotas() {
                for (resource, &nominal) in nominal {
                    let lent = lending_limit.get(resource).map_or(nominal, |&it| it.min(nominal));
                    let ceiling = borrowing_limit.get(resource).map(|&it| nominal + it);
                    let (guaranteed, used) = (nominal - lent, Quantity::ZERO);
                    let name = (flavor.clone(), resource.clone());
                    let accounts = by_name.entry(name).or_insert_with(no_quota);
                    accounts[member] = QuotaAccount { nominal, guaranteed, ceiling, used };
                }
            }
        }
        let lent = |all: &Vec<QuotaAccount>| {
            all.iter().fold(Quantity::ZERO, |sum, it| sum + it.nominal - it.guaranteed)
        };
        let accounts_of = |member: usize| by_name.values().map(move |it| it[member]);
        Self {
            is_cohort: members.iter().any(|it| it.cohort.is_some()),
            accounts: (0..members.len()).flat_map(accounts_of).collect(),
            shared: by_name.values().map(|it| (lent(it), lent(it))).collect(),
            names: by_name.into_keys().collect(),
        }
    }

    pub fn flavor_resource_count(&self) -> usize {
        self.names.len()
    }

    /// The flavor and the resource.
    pub fn name(&self, flavor_resource: FlavorResource) -> &(String, String) {
        &self.names[flavor_resource]
    }

    /// Indexes `usage`, leaving out the resources for which no member has a quota.
    pub fn quantities(&self, usage: &Usage) -> FlavorResourceQuantities {
        let each =
            usage.iter().flat_map(|(flavor, amounts)| amounts.iter().map(move |it| (flavor, it)));
        let find = |name| self.names.binary_search_by(|it| (&it.0, &it.1).cmp(&name)).ok();
        each.filter_map(|(flavor, (resource, &amount))| Some((find((flavor, resource))?, amount)))
            .collect()
    }

    pub fn account(&self, member: usize, flavor_resource: FlavorResource) -> &QuotaAccount {
        &self.accounts[member * self.flavor_resource_count() + flavor_resource]
    }

    /// What the member could take now. Negative if its quota was lowered below its usage.
    pub fn available(&self, member: usize, flavor_resource: FlavorResource) -> Quantity {
        let account = self.account(member, flavor_resource);
        let free = (account.guaranteed - account.used).max(Quantity::ZERO)
            + self.shared[flavor_resource].1;
        account.ceiling.map_or(free, |it| free.min(it - account.used))
    }

    /// What the member could take if nothing were in use.
    pub fn potential_available(&self, member: usize, flavor_resource: FlavorResource) -> Quantity {
        let account = self.account(member, flavor_resource);
        let all = account.guaranteed + self.shared[flavor_resource].0;
        account.ceiling.map_or(all, |it| all.min(it))
    }

    pub fn would_borrow(
        &self,
        member: usize,
        flavor_resource: FlavorResource,
        more: Quantity,
    ) -> bool {
        let account = self.account(member, flavor_resource);
        self.is_cohort && account.used + more > account.nominal
    }

    pub fn has_room(&self, member: usize, quantities: &[(FlavorResource, Quantity)]) -> bool {
        quantities.iter().all(|&(it, amount)| amount <= self.available(member, it))
    }

    pub fn charge(&mut self, member: usize, quantities: &[(FlavorResource, Quantity)]) {
        quantities.iter().for_each(|&(it, amount)| self.post(member, it, amount));
    }

    pub fn refund(&mut self, member: usize, quantities: &[(FlavorResource, Quantity)]) {
        quantities.iter().for_each(|&(it, amount)| self.post(member, it, Quantity::ZERO - amount));
    }

    /// Reduces the shared quota by usage that is charged to no member.
    pub fn withhold(&mut self, usage: &Usage) {
        for (flavor_resource, amount) in self.quantities(usage) {
            self.shared[flavor_resource].1 = self.shared[flavor_resource].1 - amount;
        }
    }

    fn post(&mut self, member: usize, flavor_resource: FlavorResource, amount: Quantity) {
        let account = &mut self.accounts[member * self.names.len() + flavor_resource];
        let (before, left) = (account.drawn(), &mut self.shared[flavor_resource].1);
        account.used = account.used + amount;
        *left = *left + before - account.drawn();
    }
}
