//! What a ClusterQueue still borrows from a cohort that it has left, by an edit or by its deletion.
//!
//! Kueue keeps a deleted queue with a finalizer. Ours would be there only after the fact, as we have
//! no webhook, and would hang the deletion of our CRDs once Tollgate has stopped. So each admission
//! records the cohort instead.

use std::collections::{BTreeMap, HashSet};

use super::Ledger;
use crate::model::{Admission, Cluster, ClusterQueue, CohortRecord, Quantity, Usage, Workload};

/// The record to write with `admission`. A queue that is in no cohort needs none.
pub fn cohort_record(cluster: &Cluster, admission: &Admission) -> Option<CohortRecord> {
    let queue = cluster.cluster_queues.get(&admission.cluster_queue)?;
    let name = queue.cohort.clone()?;
    let used = queue.quotas().filter(|it| admission.usage.contains_key(&it.flavor));
    let nominal_quota = used.map(|it| (it.flavor.clone(), it.nominal.clone())).collect();
    Some(CohortRecord { name, nominal_quota })
}

/// The admitted Workloads whose record must be replaced. A record that shows a debt is kept.
pub fn outdated_records<'a>(cluster: &Cluster, workloads: &[&'a Workload]) -> Vec<&'a Workload> {
    let debts = debts(cluster, workloads);
    let is_outdated = |workload: &&Workload| {
        workload.held_admission().is_some_and(|admission| {
            let queue = &admission.cluster_queue;
            cluster.cluster_queues.contains_key(queue)
                && !workload.cohort.iter().any(|it| debts.contains_key(&(queue, &it.name)))
                && workload.cohort != cohort_record(cluster, admission)
        })
    };
    workloads.iter().copied().filter(is_outdated).collect()
}

/// What is in use beyond the queue's own quota, by ClusterQueue and the cohort that it has left.
pub fn debts<'a>(
    cluster: &Cluster,
    workloads: &[&'a Workload],
) -> BTreeMap<(&'a str, &'a str), Usage> {
    let queues = &cluster.cluster_queues;
    let cohorts: HashSet<_> = queues.values().flat_map(|it| &it.cohort).collect();
    let cohort_of = |queue: &String| queues.get(queue)?.cohort.as_ref();
    let mut departed = BTreeMap::<(&str, &str), Vec<&Workload>>::new();
    for &workload in workloads {
        if let (Some(admission), Some(record)) = (workload.held_admission(), &workload.cohort)
            && cohorts.contains(&record.name)
            && cohort_of(&admission.cluster_queue) != Some(&record.name)
        {
            departed.entry((&admission.cluster_queue, &record.name)).or_default().push(workload);
        }
    }
    let debts = departed.into_iter().map(|(key, it)| (key, borrowed(queues.get(key.0), &it)));
    debts.filter(|(_, debt)| !debt.is_empty()).collect()
}

/// The queue took its own quota with it, so the cohort lacks only what `holders` use beyond that.
fn borrowed(queue: Option<&ClusterQueue>, holders: &[&Workload]) -> Usage {
    let nominal = |flavor: &String, resource: &String| match queue {
        Some(queue) => {
            queue.quotas().find(|it| it.flavor == *flavor)?.nominal.get(resource).copied()
        }
        // The records differ only if the queue was deleted just after a change of its quota.
        None => holders
            .iter()
            .filter_map(|it| it.cohort.as_ref()?.nominal_quota.get(flavor)?.get(resource).copied())
            .min(),
    };
    let mut debt = Usage::new();
    for (flavor, amounts) in Ledger::of(holders.iter().copied()).usage() {
        for (resource, &used) in amounts {
            let beyond = used - nominal(flavor, resource).unwrap_or_default();
            if beyond > Quantity::ZERO {
                debt.entry(flavor.clone()).or_default().insert(resource.clone(), beyond);
            }
        }
    }
    debt
}
