//! Who holds a queue's quota, who waits for it, and what one more Workload would get.

use super::{
    AdmitterAction, ReleasedPods,
    decision::{cluster_queue_for, in_common_order, scheduled},
    order::{is_waiting, queue_order},
};
use crate::model::{Admission, Cluster, ClusterQueue, LabelSelector, Workload};

/// The admission that a Workload would get, and the Workloads that it would preempt.
pub struct AdmissionForecast<'a> {
    pub admission: Admission,
    pub fits_now: bool,
    pub victims: Vec<&'a Workload>,
}

pub fn holders<'a>(queue: &ClusterQueue, workloads: &[&'a Workload]) -> Vec<&'a Workload> {
    let holds = |workload: &&Workload| {
        workload.held_admission().is_some_and(|it| it.cluster_queue == queue.name)
    };
    workloads.iter().copied().filter(holds).collect()
}

/// The queue's pending Workloads, in the order in which they are served.
pub fn pending_workloads<'a>(
    cluster: &Cluster,
    queue: &ClusterQueue,
    workloads: &[&'a Workload],
) -> Vec<&'a Workload> {
    let waits = |workload: &&Workload| {
        let route = || cluster.route(&workload.namespace, &workload.queue);
        is_waiting(workload) && route().is_ok_and(|(_, it)| it.name == queue.name)
    };
    let mut pending: Vec<_> = workloads.iter().copied().filter(waits).collect();
    pending.sort_by_key(|it| (queue_order(it), it.version));
    pending
}

/// What `newcomer` would get after the Workloads ahead of it, or why it would wait.
pub fn forecast<'a>(
    cluster: &Cluster,
    workloads: &[&'a Workload],
    newcomer: &Workload,
) -> Result<AdmissionForecast<'a>, String> {
    let cluster = &as_far_as_supported(cluster);
    cluster_queue_for(cluster, newcomer)?;
    let workloads = &in_common_order(workloads)[..];
    let (mut admitter, actions) =
        scheduled(cluster, &[workloads, &[newcomer]].concat(), &ReleasedPods::default());
    let id = workloads.len();
    let admitted_now = actions.iter().find_map(|action| match action {
        AdmitterAction::Admit(admitted, assignment) if *admitted == id => {
            Some((admitter.admission(assignment), &[][..]))
        }
        _ => None,
    });
    let Some((admission, victims)) = admitted_now.or_else(|| admitter.pending_preemption(id))
    else {
        return Err(admitter.why(id).unwrap_or_default());
    };
    let victims: Vec<_> = victims.iter().map(|&it| workloads[it]).collect();
    Ok(AdmissionForecast { admission, fits_now: victims.is_empty(), victims })
}

/// The cluster without unsupported fields and namespace selectors. Kueue admits to queues that we
/// would refuse, and few users may read every namespace's labels.
fn as_far_as_supported(cluster: &Cluster) -> Cluster {
    let mut plain = Cluster {
        flavors: cluster.flavors.clone(),
        cluster_queues: cluster.cluster_queues.clone(),
        local_queues: cluster.local_queues.clone(),
        ..Cluster::default()
    };
    plain.flavors.values_mut().for_each(|it| it.unsupported.clear());
    for queue in plain.cluster_queues.values_mut() {
        (queue.unsupported, queue.namespace_selector) = (vec![], Some(LabelSelector::default()));
    }
    for queue in plain.local_queues.values_mut() {
        queue.unsupported.clear();
        plain.namespaces.entry(queue.namespace.clone()).or_default();
    }
    plain
}
