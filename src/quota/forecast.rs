//! Who holds a queue's quota, who waits for it, and what one more Workload would get.

use std::collections::{BTreeMap, VecDeque};

use super::{
    Admitter, AdmitterAction, ReleasedPods, Rules,
    decision::{in_common_order, route, scheduled},
    order::{is_waiting, is_waiting_for_preempted, queue_order, tie_break},
    past_usage::PastUsage,
};
use crate::model::{
    Admission, AdmissionFairSharing, Amounts, Cluster, ClusterQueue, LabelSelector,
    QueueingStrategy, Workload, namespaced,
};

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

/// The ClusterQueue in whose line the Workload waits, if it does.
pub fn line_of<'a>(cluster: &'a Cluster, workload: &Workload) -> Option<&'a String> {
    let route = is_waiting(workload).then(|| cluster.route(&workload.namespace, &workload.queue));
    Some(&route?.ok()?.1.name)
}

/// The queue's pending Workloads, in the order in which they are served.
pub fn pending_workloads<'a>(
    rules: Rules,
    cluster: &Cluster,
    queue: &ClusterQueue,
    workloads: &[&'a Workload],
) -> Vec<&'a Workload> {
    let waits = |workload: &&Workload| line_of(cluster, workload) == Some(&queue.name);
    let configuration = rules.configuration(cluster);
    let keeps_the_head = |it: &Workload| {
        queue.strategy == QueueingStrategy::BestEffortFifo && is_waiting_for_preempted(it)
    };
    let mut pending: Vec<_> = workloads.iter().copied().filter(waits).collect();
    pending.sort_by_key(|it| {
        (!keeps_the_head(it), queue_order(configuration, it), tie_break(rules, cluster, it))
    });
    let by_usage = configuration.and_then(|it| it.admission_fair_sharing.as_ref());
    if let Some(settings) = by_usage.filter(|_| queue.orders_by_usage) {
        pending = in_turns(cluster, queue, settings, pending);
    }
    pending.sort_by_key(|it| it.requeue_at.is_some());
    pending
}

/// The LocalQueue that has used least goes next, and each admission adds to its usage.
fn in_turns<'a>(
    cluster: &Cluster,
    queue: &ClusterQueue,
    settings: &AdmissionFairSharing,
    pending: Vec<&'a Workload>,
) -> Vec<&'a Workload> {
    let mut lines = BTreeMap::new();
    for (place, workload) in pending.into_iter().enumerate() {
        let key = namespaced(&workload.namespace, &workload.queue);
        let Some(local) = cluster.local_queues.get(&key) else { continue };
        let new = || (PastUsage::new(local, settings), VecDeque::new());
        lines.entry(key).or_insert_with(new).1.push_back((place, workload));
    }
    let next = || {
        let waiting = lines.values_mut().filter(|it| !it.1.is_empty());
        let (usage, line) = waiting
            .min_by(|a, b| a.0.value().total_cmp(&b.0.value()).then(a.1[0].0.cmp(&b.1[0].0)))?;
        let (_, workload) = line.pop_front()?;
        for set in &workload.pod_sets {
            let charged = Rules::Kueue.demand(cluster, queue, &workload.namespace, set);
            usage.note_admission(charged.iter().flatten().map(|(name, it)| (name, *it)));
        }
        Some(workload)
    };
    std::iter::from_fn(next).collect()
}

/// What `newcomer` would get after the Workloads ahead of it, or why it would wait.
/// `unassigned` is what the pods that have no topology assignment request of each node.
pub fn forecast<'a>(
    rules: Rules,
    cluster: &Cluster,
    workloads: &[&'a Workload],
    unassigned: &[(&str, Amounts)],
    newcomer: &Workload,
) -> Result<AdmissionForecast<'a>, String> {
    let cluster = &open_to_all(cluster);
    route(rules, cluster, newcomer)?;
    let mut admitter = Admitter::new(rules, cluster);
    unassigned.iter().for_each(|(node, requests)| admitter.occupy(node, requests, 1));
    let workloads = &in_common_order(workloads)[..];
    let all = [workloads, &[newcomer]].concat();
    let actions = scheduled(&mut admitter, cluster, &all, &ReleasedPods::default());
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

/// The cluster without namespace selectors, as few users may read every namespace's labels.
pub fn open_to_all(cluster: &Cluster) -> Cluster {
    let has_topology = !cluster.topologies.is_empty();
    let mut open = Cluster {
        nodes: if has_topology { cluster.nodes.clone() } else { BTreeMap::new() },
        flavors: cluster.flavors.clone(),
        topologies: cluster.topologies.clone(),
        cohorts: cluster.cohorts.clone(),
        cluster_queues: cluster.cluster_queues.clone(),
        local_queues: cluster.local_queues.clone(),
        admission_checks: cluster.admission_checks.clone(),
        device_classes: cluster.device_classes.clone(),
        dra: cluster.dra.clone(),
        kueue: cluster.kueue.clone(),
        ..Cluster::default()
    };
    for queue in open.cluster_queues.values_mut() {
        queue.namespace_selector = Some(LabelSelector::default());
    }
    for queue in open.local_queues.values() {
        open.namespaces.entry(queue.namespace.clone()).or_default();
    }
    open
}
