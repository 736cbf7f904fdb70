//! Quota in use.

use std::collections::BTreeMap;

use crate::model::{Admission, Amounts, ClusterQueue, FlavorQuota, Quantity, Workload};

/// Usage of one ClusterQueue, by flavor and resource.
#[derive(Clone, Debug, Default)]
pub struct Ledger(BTreeMap<String, Amounts>);

impl Ledger {
    pub fn of<'a>(workloads: impl IntoIterator<Item = &'a Workload>) -> Self {
        let mut ledger = Self::default();
        workloads.into_iter().flat_map(|it| &it.admission).for_each(|it| ledger.charge(it));
        ledger
    }

    pub fn charge(&mut self, admission: &Admission) {
        self.post(admission, 1);
    }

    pub fn refund(&mut self, admission: &Admission) {
        self.post(admission, -1);
    }

    fn post(&mut self, admission: &Admission, sign: i32) {
        for (flavor, amounts) in &admission.usage {
            let account = self.0.entry(flavor.clone()).or_default();
            for (resource, amount) in amounts {
                let used = account.entry(resource.clone()).or_default();
                *used = *used + amount.times(sign);
            }
        }
    }

    pub fn used(&self, flavor: &str, resource: &str) -> Quantity {
        self.0.get(flavor).and_then(|it| it.get(resource)).copied().unwrap_or_default()
    }

    /// The first resource of which `quota` has too little left for `wanted`.
    pub fn shortage<'a>(&self, quota: &FlavorQuota, wanted: &'a Amounts) -> Option<&'a String> {
        let mut short = wanted.iter().filter(|&(resource, &amount)| {
            let nominal = quota.nominal.get(resource).copied().unwrap_or_default();
            self.used(&quota.flavor, resource) + amount > nominal
        });
        short.next().map(|(resource, _)| resource)
    }

    pub fn has_room(&self, queue: &ClusterQueue, admission: &Admission) -> bool {
        queue.quotas().all(|quota| {
            admission.usage.get(&quota.flavor).is_none_or(|it| self.shortage(quota, it).is_none())
        })
    }

    /// Whether `admission`, which is charged here, draws on anything that is over its quota.
    pub fn is_overdrawn_for(&self, queue: &ClusterQueue, admission: &Admission) -> bool {
        let mut others = self.clone();
        others.refund(admission);
        !others.has_room(queue, admission)
    }
}
