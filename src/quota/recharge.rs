//! Pods that have lost their Workload get their quota back before any pending Workload gets some.
//!
//! A pod's owner can forge a release, so this gives out only quota that is free, and preempts nobody.
//! Quota is kept without limit of time only for a pod that really runs on it.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    time::Duration,
};

use super::{
    Admitter, AdmitterAction, cluster_queue_for,
    order::is_waiting,
    released::{Uncharged, pods_of},
};
use crate::model::{Cluster, ClusterQueue, Usage, Workload};

/// How long a pod's usage is counted even if it has no node, or exceeds the free quota.
const GRACE_PERIOD: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Recharged {
    pub actions: Vec<AdmitterAction>,
    /// The Workloads that must not be queued, because their pods' usage is counted already.
    pub counted: HashSet<usize>,
}

/// What one uncharged pod takes of its queue's quota.
struct PodUsage<'a> {
    queue: &'a ClusterQueue,
    usage: Usage,
    /// Whether it is on a node of those flavors.
    is_placed: bool,
    is_recent: bool,
    /// The number of its new Workload, if it has one.
    workload: Option<usize>,
}

/// `admitter` must already know those of `workloads` that hold quota, numbered by position.
pub fn recharge(
    admitter: &mut Admitter,
    cluster: &Cluster,
    workloads: &[&Workload],
    uncharged: &[Uncharged<'_>],
) -> Recharged {
    let (mut outcome, mut admitted, mut unfit) = (Recharged::default(), HashSet::new(), Vec::new());
    for pod_usage in pod_usages(cluster, workloads, uncharged) {
        if let Some(id) = pod_usage.workload.filter(|it| !outcome.counted.contains(it))
            && let Ok(queue) = cluster_queue_for(cluster, workloads[id])
        {
            let request = admitter.request_of(cluster, queue, workloads[id]);
            if let Some(action) = admitter.admit_out_of_turn(id, request, workloads[id].created) {
                outcome.actions.push(action);
                outcome.counted.insert(id);
                admitted.insert(id);
            }
        }
        if pod_usage.workload.is_some_and(|it| admitted.contains(&it)) {
            continue;
        }
        if !admitter.has_room(pod_usage.queue, &pod_usage.usage) {
            unfit.push(pod_usage);
        } else if pod_usage.is_placed || pod_usage.is_recent {
            admitter.reserve(pod_usage.queue, &pod_usage.usage);
            outcome.counted.extend(pod_usage.workload);
        }
    }
    // These come last, so that they keep no quota from a pod that could be charged for it.
    for pod_usage in unfit.iter().filter(|it| it.is_placed && it.is_recent) {
        admitter.reserve(pod_usage.queue, &pod_usage.usage);
        outcome.counted.extend(pod_usage.workload);
    }
    outcome
}

/// The usage of each pod: those on a node first, then by priority, then by age.
fn pod_usages<'a>(
    cluster: &'a Cluster,
    workloads: &[&Workload],
    uncharged: &[Uncharged<'_>],
) -> Vec<PodUsage<'a>> {
    if uncharged.is_empty() {
        return vec![];
    }
    let waiting = workloads.iter().enumerate().filter(|(_, it)| is_waiting(it));
    let workload_of: HashMap<_, _> =
        waiting.flat_map(|(id, it)| pods_of(it).map(move |pod| (pod, id))).collect();
    let mut pods: Vec<_> = uncharged.iter().collect();
    pods.sort_by_key(|Uncharged { pod, .. }| {
        let class = pod.workload_priority_class.as_ref();
        let priority = class.and_then(|it| cluster.priority_classes.get(it));
        (pod.node.is_none(), Reverse(*priority.unwrap_or(&pod.priority)), pod.created, &pod.id)
    });
    let usage = |it: &Uncharged<'_>| pod_usage(cluster, it, workload_of.get(&it.pod.id).copied());
    pods.into_iter().filter_map(usage).collect()
}

/// In each resource group, the pod uses the flavor of its node, or else the one that it was given.
fn pod_usage<'a>(
    cluster: &'a Cluster,
    Uncharged { pod, age }: &Uncharged<'_>,
    workload: Option<usize>,
) -> Option<PodUsage<'a>> {
    let queue = cluster.queue_of(pod)?;
    let node = pod.node.as_ref().and_then(|it| cluster.nodes.get(it));
    let is_on = |flavor: &String| {
        node.zip(cluster.flavors.get(flavor)).is_some_and(|(node, it)| it.includes(&node.labels))
    };
    let (demand, mut usage) = (queue.demand(&pod.template, 1), Usage::new());
    for group in &queue.groups {
        let flavors = group.flavor_names();
        let likeliest = flavors.min_by_key(|it| (!is_on(it), !pod.released_towards.contains(it)));
        let share = group.share_of(&demand);
        usage.extend(likeliest.filter(|_| !share.is_empty()).map(|it| (it.clone(), share)));
    }
    let is_placed = usage.keys().all(is_on);
    Some(PodUsage { queue, usage, is_placed, is_recent: *age < GRACE_PERIOD, workload })
}
