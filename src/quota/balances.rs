//! How queues and cohorts stand with each other, for people to read.

use super::{Share, cohort_quota::CohortQuota};
use crate::model::{Cluster, ClusterQueue, Quantity, Usage};

/// Of one resource in one flavor.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Balance {
    /// For a cohort: its own quota, and what its children may lend.
    pub nominal: Quantity,
    /// For a cohort: what its children use of that.
    pub used: Quantity,
    /// What it could take now, by borrowing too.
    pub available: Quantity,
    /// What it could take if nothing were in use.
    pub potential: Quantity,
}

/// A ClusterQueue or a cohort, which may have the same name.
#[derive(Clone, Copy)]
pub enum Holding<'a> {
    Queue(&'a str),
    Cohort(&'a str),
}

pub struct Balances(CohortQuota);

impl Balances {
    /// `queues` must include all those of their cohorts' trees.
    pub fn new<'a>(
        cluster: &Cluster,
        queues: &[&ClusterQueue],
        usage_of: impl Fn(&str) -> Option<&'a Usage>,
    ) -> Self {
        let mut quota = CohortQuota::new(cluster, queues);
        for (member, queue) in queues.iter().enumerate() {
            let Some(usage) = usage_of(&queue.name) else { continue };
            quota.charge(member, &quota.quantities(usage));
        }
        Self(quota)
    }

    fn node(&self, of: Holding<'_>) -> Option<usize> {
        let tree = &self.0.tree;
        match of {
            Holding::Queue(name) => (0..tree.member_count).find(|&it| tree.nodes[it].name == name),
            Holding::Cohort(name) => tree.cohort(name),
        }
    }

    pub fn balance(&self, of: Holding<'_>, flavor: &str, resource: &str) -> Balance {
        let Some((node, it)) = self.node(of).zip(self.0.find(flavor, resource)) else {
            return Balance::default();
        };
        let account = self.0.account(node, it);
        Balance {
            nominal: account.nominal,
            used: account.used,
            available: self.0.available(node, it).max(Quantity::ZERO),
            potential: self.0.potential_available(node, it),
        }
    }

    pub fn share(&self, of: Holding<'_>) -> Share {
        self.node(of).map(|it| self.0.share(it)).unwrap_or_default()
    }

    /// Each flavor and resource for which any of them has quota.
    pub fn resources(&self) -> impl Iterator<Item = &(String, String)> {
        (0..self.0.flavor_resource_count()).map(|it| self.0.name(it))
    }

    pub fn cohorts(&self) -> impl Iterator<Item = &String> {
        self.0.tree.nodes[self.0.tree.member_count..].iter().map(|it| &it.name)
    }

    /// Whether `usage`, which the queue is charged with already, is within what it may have.
    pub fn allows(mut self, queue: &str, usage: &Usage) -> bool {
        let Some(member) = self.node(Holding::Queue(queue)) else { return true };
        let own = self.0.quantities(usage);
        self.0.refund(member, &own);
        self.0.has_room(member, &own)
    }
}
