//! The arithmetic of borrowing and lending.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use super::{topology::Domains, tree::CohortTree};
use crate::model::{Cluster, ClusterQueue, Quantity, Usage};

/// One resource in one flavor, as an index into a [`CohortQuota`].
pub type FlavorResource = usize;
pub type FlavorResourceQuantities = Vec<(FlavorResource, Quantity)>;

/// One queue's or cohort's quota and usage of one [`FlavorResource`].
#[derive(Clone, Copy, Default)]
pub struct QuotaAccount {
    /// For a cohort, this includes what its children lend.
    pub nominal: Quantity,
    /// The part of `nominal` that it never lends.
    guaranteed: Quantity,
    /// `nominal` plus the borrowing limit, if there is one.
    pub ceiling: Option<Quantity>,
    /// For a cohort, what its children use beyond their guaranteed quota.
    pub used: Quantity,
}

impl QuotaAccount {
    /// How much of what its cohort shares it uses.
    fn drawn(&self) -> Quantity {
        (self.used - self.guaranteed).max(Quantity::ZERO)
    }

    /// What it can take without drawing on its cohort.
    pub fn unused_guarantee(&self) -> Quantity {
        (self.guaranteed - self.used).max(Quantity::ZERO)
    }

    pub fn is_exceeded_by(&self, more: Quantity) -> bool {
        self.used + more > self.nominal
    }
}

/// The quota of some queues and of their cohorts, which are numbered as in [`CohortTree`].
#[derive(Clone)]
pub struct CohortQuota {
    pub tree: Arc<CohortTree>,
    /// The flavor and resource name of each [`FlavorResource`], sorted.
    names: Arc<[(String, String)]>,
    /// By node of the tree, and then by [`FlavorResource`].
    accounts: Vec<QuotaAccount>,
    /// The nodes that have been charged or refunded since the last [`Self::copy_to`].
    touched: Vec<usize>,
    is_touched: Vec<bool>,
    /// The room on the nodes of topology-aware flavors.
    pub domains: Domains,
    /// A measure of the work done on it, in which changing one account is one step.
    pub steps: u64,
}

impl CohortQuota {
    pub fn new(cluster: &Cluster, members: &[&ClusterQueue]) -> Self {
        let tree = CohortTree::new(cluster, members);
        let quotas_of = |node: usize| {
            let of_cohort = || Some(&cluster.cohorts.get(&tree.nodes[node].name)?.groups);
            let groups = members.get(node).map(|it| &it.groups).or_else(of_cohort);
            groups.into_iter().flatten().flat_map(|it| &it.flavors)
        };
        let names = (0..tree.nodes.len()).flat_map(quotas_of).flat_map(|quota| {
            quota.nominal.keys().map(|resource| (quota.flavor.clone(), resource.clone()))
        });
        let names = Vec::from_iter(BTreeSet::from_iter(names));
        let mut accounts = vec![QuotaAccount::default(); tree.nodes.len() * names.len()];
        let mut children_first = Vec::from_iter(0..tree.nodes.len());
        children_first.sort_by_key(|&it| Reverse(tree.path(it).count()));
        for node in children_first {
            for (index, (flavor, resource)) in names.iter().enumerate() {
                let quota = quotas_of(node).find(|it| it.flavor == *flavor);
                let [own, borrowing_limit, lending_limit] = quota.map_or([None; 3], |it| {
                    [&it.nominal, &it.borrowing_limit, &it.lending_limit]
                        .map(|amounts| amounts.get(resource).copied())
                });
                let account = &mut accounts[node * names.len() + index];
                let nominal = account.nominal + own.unwrap_or_default();
                let lent = lending_limit.map_or(nominal, |it| it.min(nominal));
                (account.nominal, account.guaranteed) = (nominal, nominal - lent);
                account.ceiling = borrowing_limit.map(|it| nominal + it);
                if let Some(parent) = tree.nodes[node].parent {
                    let shared = &mut accounts[parent * names.len() + index].nominal;
                    *shared = *shared + lent;
                }
            }
        }
        Self {
            is_touched: vec![false; tree.nodes.len()],
            touched: vec![],
            tree: tree.into(),
            names: names.into(),
            accounts,
            domains: Domains::default(),
            steps: 0,
        }
    }

    /// Makes a clone equal to it again, in time that does not grow with the number of queues. This
    /// forgets what has changed, so it cannot serve a second clone.
    pub fn copy_to(&mut self, clone: &mut Self) {
        let count = self.flavor_resource_count();
        for touched in self.touched.drain(..).chain(clone.touched.drain(..)) {
            (self.is_touched[touched], clone.is_touched[touched]) = (false, false);
            for node in self.tree.path(touched) {
                let own = node * count..(node + 1) * count;
                clone.accounts[own.clone()].copy_from_slice(&self.accounts[own]);
            }
        }
        clone.domains.clone_from(&self.domains);
    }

    pub fn flavor_resource_count(&self) -> usize {
        self.names.len()
    }

    /// The flavor and the resource.
    pub fn name(&self, flavor_resource: FlavorResource) -> &(String, String) {
        &self.names[flavor_resource]
    }

    pub fn find(&self, flavor: &str, resource: &str) -> Option<FlavorResource> {
        self.names.binary_search_by(|it| (&*it.0, &*it.1).cmp(&(flavor, resource))).ok()
    }

    /// Indexes `usage`, leaving out the resources for which no member has a quota.
    pub fn quantities(&self, usage: &Usage) -> FlavorResourceQuantities {
        let each =
            usage.iter().flat_map(|(flavor, amounts)| amounts.iter().map(move |it| (flavor, it)));
        each.filter_map(|(flavor, (resource, &amount))| {
            Some((self.find(flavor, resource)?, amount))
        })
        .collect()
    }

    pub fn account(&self, node: usize, flavor_resource: FlavorResource) -> &QuotaAccount {
        &self.accounts[node * self.flavor_resource_count() + flavor_resource]
    }

    /// What the node could take now. Negative if its quota was lowered below its usage.
    pub fn available(&self, node: usize, flavor_resource: FlavorResource) -> Quantity {
        let account = self.account(node, flavor_resource);
        let Some(parent) = self.tree.nodes[node].parent else {
            return account.nominal - account.used;
        };
        let free = account.unused_guarantee() + self.available(parent, flavor_resource);
        account.ceiling.map_or(free, |it| free.min(it - account.used))
    }

    /// What the node could take if nothing were in use.
    pub fn potential_available(&self, node: usize, flavor_resource: FlavorResource) -> Quantity {
        let account = self.account(node, flavor_resource);
        let Some(parent) = self.tree.nodes[node].parent else { return account.nominal };
        let all = account.guaranteed + self.potential_available(parent, flavor_resource);
        account.ceiling.map_or(all, |it| all.min(it))
    }

    pub fn would_borrow(
        &self,
        node: usize,
        flavor_resource: FlavorResource,
        more: Quantity,
    ) -> bool {
        self.tree.nodes[node].parent.is_some()
            && self.account(node, flavor_resource).is_exceeded_by(more)
    }

    pub fn borrows_any(
        &self,
        node: usize,
        among: impl IntoIterator<Item = FlavorResource>,
    ) -> bool {
        among.into_iter().any(|it| self.would_borrow(node, it, Quantity::ZERO))
    }

    /// The lowest node above or at `member` whose own quota has room for `more`, or else the root.
    pub fn lender(&self, member: usize, flavor_resource: FlavorResource, more: Quantity) -> usize {
        let (mut node, mut more) = (member, more);
        while let Some(parent) = self.tree.nodes[node].parent {
            let account = self.account(node, flavor_resource);
            if !account.is_exceeded_by(more) {
                break;
            }
            (node, more) = (parent, more - account.unused_guarantee());
        }
        node
    }

    /// How far up the tree it has to borrow: 0 for not at all, 1 for within a flat cohort.
    pub fn borrowing_level(
        &self,
        member: usize,
        flavor_resource: FlavorResource,
        more: Quantity,
    ) -> usize {
        self.tree.nodes[self.lender(member, flavor_resource, more)].height
    }

    pub fn fits(&self, member: usize, flavor_resource: FlavorResource, amount: Quantity) -> bool {
        amount <= self.available(member, flavor_resource).max(Quantity::ZERO)
    }

    pub fn has_room(&self, member: usize, quantities: &[(FlavorResource, Quantity)]) -> bool {
        quantities.iter().all(|&(it, amount)| self.fits(member, it, amount))
    }

    pub fn charge(&mut self, member: usize, quantities: &[(FlavorResource, Quantity)]) {
        quantities.iter().for_each(|&(it, amount)| self.post(member, it, amount));
    }

    pub fn refund(&mut self, member: usize, quantities: &[(FlavorResource, Quantity)]) {
        quantities.iter().for_each(|&(it, amount)| self.post(member, it, Quantity::ZERO - amount));
    }

    fn post(&mut self, member: usize, flavor_resource: FlavorResource, mut amount: Quantity) {
        self.steps += 1;
        if !std::mem::replace(&mut self.is_touched[member], true) {
            self.touched.push(member);
        }
        for node in self.tree.path(member) {
            let account = &mut self.accounts[node * self.names.len() + flavor_resource];
            let before = account.drawn();
            account.used = account.used + amount;
            amount = account.drawn() - before;
        }
    }
}
