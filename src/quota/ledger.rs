//! Quota in use.

use super::Balances;
use crate::model::{Admission, Cluster, Quantity, Usage, Workload};

/// Usage of one ClusterQueue, by flavor and resource.
#[derive(Clone, Debug, Default)]
pub struct Ledger(Usage);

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

    pub fn usage(&self) -> &Usage {
        &self.0
    }

    pub fn used(&self, flavor: &str, resource: &str) -> Quantity {
        self.0.get(flavor).and_then(|it| it.get(resource)).copied().unwrap_or_default()
    }
}

/// Whether `admission` uses a resource that is over its quota. Its queue's ledger must include it.
pub fn is_overdrawn<'a>(
    cluster: &Cluster,
    admission: &Admission,
    ledger_of: impl Fn(&str) -> Option<&'a Ledger>,
) -> bool {
    let Some(queue) = cluster.cluster_queues.get(&admission.cluster_queue) else { return false };
    let usage_of = |name: &str| ledger_of(name).map(Ledger::usage);
    let balances = Balances::new(cluster, &cluster.queues_sharing_with(queue), usage_of);
    !balances.allows(&queue.name, &admission.usage)
}
