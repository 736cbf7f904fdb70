//! Who holds a queue's quota, who waits for it, and what one more Workload would get.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use super::{
    Admitter, AdmitterAction, ReleasedPods, Rules,
    decision::{common_order, route, schedule_fully, scheduled},
    order::{is_waiting, is_waiting_for_preempted, queue_order, tie_break},
    past_usage::PastUsage,
};
use crate::model::{
    Admission, AdmissionFairSharing, Amounts, Cluster, ClusterQueue, LabelSelector,
    QueueingStrategy, Workload, namespaced,
};

/// The admission that a Workload would get, and the Workloads that it would preempt.
#[derive(Clone)]
pub struct AdmissionForecast {
    pub admission: Admission,
    pub fits_now: bool,
    pub victims: Vec<Arc<Workload>>,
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
    let mut pending: Vec<_> = workloads.iter().copied().filter(waits).collect();
    pending.sort_by_key(|it| line_order(rules, cluster, queue, it));
    if let Some(settings) = usage_settings(rules, cluster, queue) {
        pending = in_turns(cluster, queue, settings, pending);
        pending.sort_by_key(|it| it.requeue_at.is_some());
    }
    pending
}

/// Lower is served first, unless the queue has [`usage_settings`].
pub fn line_order<'a>(
    rules: Rules,
    cluster: &Cluster,
    queue: &ClusterQueue,
    workload: &'a Workload,
) -> impl Ord + use<'a> {
    let keeps_the_head =
        queue.strategy == QueueingStrategy::BestEffortFifo && is_waiting_for_preempted(workload);
    let order = queue_order(rules.configuration(cluster), workload);
    (workload.requeue_at.is_some(), !keeps_the_head, order, tie_break(rules, cluster, workload))
}

/// Set if the queue serves its LocalQueues by their past usage.
pub fn usage_settings<'a>(
    rules: Rules,
    cluster: &'a Cluster,
    queue: &ClusterQueue,
) -> Option<&'a AdmissionFairSharing> {
    rules.configuration(cluster)?.admission_fair_sharing.as_ref().filter(|_| queue.orders_by_usage)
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

/// Forecasts for one newcomer after another, each of which finds the earlier ones in place.
pub struct Forecaster {
    cluster: Cluster,
    admitter: Admitter,
    /// By the admitter's numbers. Empty until the first newcomer.
    workloads: Vec<Arc<Workload>>,
    /// For the last of them, as the members of a group ask about the same Workload.
    last_answer: Option<Result<AdmissionForecast, String>>,
}

impl Forecaster {
    /// `unassigned` is what the pods that have no topology assignment request of each node.
    pub fn new(rules: Rules, cluster: &Cluster, unassigned: &[(&str, Amounts)]) -> Self {
        let cluster = open_to_all(cluster);
        let mut admitter = Admitter::new(rules, &cluster);
        unassigned.iter().for_each(|(node, requests)| admitter.occupy(node, requests, 1));
        Self { cluster, admitter, workloads: vec![], last_answer: None }
    }

    /// Whether it has just these Workloads, but for a newcomer that it has been asked about already.
    pub fn is_current(
        &self,
        rules: Rules,
        existing: &[Arc<Workload>],
        newcomer: &Workload,
    ) -> bool {
        let Some(last) = self.workloads.last() else { return false };
        let is_repeat = **last == *newcomer && self.workloads.len() == existing.len() + 1;
        let is_next = self.workloads.len() == existing.len()
            && existing.last().is_some_and(|it| it.uid == last.uid);
        self.admitter.rules == rules && (is_repeat || is_next)
    }

    /// What `newcomer` would get after the Workloads ahead of it, or why it would wait. `existing`
    /// is read only for the first.
    pub fn submit(
        &mut self,
        existing: &[Arc<Workload>],
        newcomer: &Workload,
    ) -> Result<AdmissionForecast, String> {
        route(self.admitter.rules, &self.cluster, newcomer)?;
        let repeated = self.last_answer.take().filter(|_| self.workloads.len() > existing.len());
        let answer = repeated.unwrap_or_else(|| self.answer(existing, newcomer));
        self.last_answer.insert(answer).clone()
    }

    fn answer(
        &mut self,
        existing: &[Arc<Workload>],
        newcomer: &Workload,
    ) -> Result<AdmissionForecast, String> {
        let Self { cluster, admitter, workloads, .. } = self;
        let actions = if workloads.is_empty() {
            workloads.extend_from_slice(existing);
            workloads.sort_by(|a, b| common_order(a).cmp(&common_order(b)));
            let all = Vec::from_iter(workloads.iter().map(Arc::as_ref).chain([newcomer]));
            scheduled(admitter, cluster, &all, &ReleasedPods::default())
        } else {
            let request = admitter.request_for(cluster, newcomer)?;
            admitter.enqueue(workloads.len(), request, newcomer.created);
            admitter.retry(workloads.len());
            schedule_fully(admitter)
        };
        let id = workloads.len();
        workloads.push(Arc::new(newcomer.clone()));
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
        let victims: Vec<_> = victims.iter().map(|&it| workloads[it].clone()).collect();
        Ok(AdmissionForecast { admission, fits_now: victims.is_empty(), victims })
    }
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
