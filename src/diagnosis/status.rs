//! The queues at a glance.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{DataSource, Unseen, View};
use crate::{
    admission::status::pod_state,
    model::{ClusterQueue, Pod, Quantity, StopPolicy, Usage, namespaced},
};

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub cluster_queues: Vec<ClusterQueueStatus>,
    pub local_queues: Vec<LocalQueueStatus>,
    pub unseen: Vec<Unseen>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum QueueState {
    Active,
    Stopped,
    Inactive,
    /// Pods name it, and it does not exist.
    Missing,
    Unknown,
}

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Pods {
    pub waiting: usize,
    /// Pods that hold quota: released, on a node, or stopping there.
    pub running: usize,
    pub held: usize,
    pub held_by_reason: BTreeMap<&'static str, usize>,
    /// When the oldest of the waiting and held pods was created.
    pub oldest_waiting_since: Option<Timestamp>,
}

#[derive(Debug, Serialize)]
pub struct ClusterQueueStatus {
    pub name: String,
    pub state: QueueState,
    pub message: Option<String>,
    pub pods: Pods,
    pub flavors: Vec<FlavorStatus>,
}

#[derive(Debug, Serialize)]
pub struct FlavorStatus {
    pub name: String,
    pub running: usize,
    pub resources: Vec<Resource>,
}

#[derive(Debug, Serialize)]
pub struct Resource {
    pub name: String,
    pub used: Quantity,
    /// `None` for a LocalQueue, which has none of its own.
    pub quota: Option<Quantity>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LocalQueueStatus {
    pub namespace: String,
    pub name: String,
    pub cluster_queue: Option<String>,
    pub state: QueueState,
    pub pods: Pods,
    pub flavors: Vec<FlavorStatus>,
}

fn is_running(pod: &Pod) -> bool {
    match pod_state(pod).0 {
        "terminating" => pod.released_by.is_some() && pod.node.is_some(),
        state => ["released", "placed"].contains(&state),
    }
}

impl Pods {
    fn of(pods: &[&Pod]) -> Self {
        let mut counts = Self::default();
        for pod in pods {
            counts.running += usize::from(is_running(pod));
            match pod_state(pod) {
                ("waiting", _) => counts.waiting += 1,
                ("held", reason) => {
                    counts.held += 1;
                    *counts.held_by_reason.entry(reason).or_default() += 1;
                }
                _ => continue,
            }
            let oldest = counts.oldest_waiting_since.get_or_insert(pod.created);
            *oldest = pod.created.min(*oldest);
        }
        counts
    }
}

/// ClusterQueues are always shown whole. `namespace` chooses the LocalQueues.
pub fn status(view: &View, pods: &[Pod], namespace: Option<&str>) -> Overview {
    let queues = view.cluster.local_queues.values();
    let mut by_queue: BTreeMap<_, Vec<&Pod>> =
        queues.map(|it| ((&it.namespace, &it.name), vec![])).collect();
    for pod in pods.iter().filter(|it| pod_state(it).0 != "finished") {
        if let Some(queue) = &pod.queue {
            by_queue.entry((&pod.id.namespace, queue)).or_default().push(pod);
        }
    }
    let whole = |queue: &ClusterQueue| {
        let leads_here = |(namespace, name): &(&String, &String)| {
            view.cluster.route(namespace, name).is_ok_and(|it| it.1.name == queue.name)
        };
        let pods: Vec<_> =
            by_queue.iter().filter(|it| leads_here(it.0)).flat_map(|it| it.1).copied().collect();
        cluster_queue(view, queue, &pods)
    };
    let shown = by_queue.iter().filter(|((own, _), _)| namespace.is_none_or(|it| it == *own));
    Overview {
        cluster_queues: view.cluster.cluster_queues.values().map(whole).collect(),
        local_queues: shown.map(|(key, pods)| local_queue(view, key.0, key.1, pods)).collect(),
        unseen: view.unseen_sources(),
    }
}

fn state(view: &View, key: &str, policy: StopPolicy) -> QueueState {
    match view.reports.get(key) {
        _ if policy != StopPolicy::None => QueueState::Stopped,
        Some(report) if report.inactive.is_some() => QueueState::Inactive,
        Some(report) if report.has_active_condition => QueueState::Active,
        _ => QueueState::Unknown,
    }
}

/// The usage that the admitter reports, which includes Kueue's own jobs.
fn usage<'a>(view: &'a View, key: &str) -> Option<&'a Usage> {
    view.reports.get(key).map(|it| &it.usage)
}

fn flavor(name: &String, pods: &[&Pod], resources: impl Iterator<Item = Resource>) -> FlavorStatus {
    let running =
        pods.iter().filter(|it| is_running(it) && it.released_towards.contains(name)).count();
    FlavorStatus { name: name.clone(), running, resources: resources.collect() }
}

fn cluster_queue(view: &View, queue: &ClusterQueue, pods: &[&Pod]) -> ClusterQueueStatus {
    let flavors = queue.quotas().map(|quota| {
        let used = usage(view, &queue.name).and_then(|it| it.get(&quota.flavor));
        let resources = quota.nominal.iter().map(|(name, &nominal)| Resource {
            name: name.clone(),
            used: used.and_then(|it| it.get(name)).copied().unwrap_or_default(),
            quota: Some(nominal),
        });
        flavor(&quota.flavor, pods, resources)
    });
    ClusterQueueStatus {
        name: queue.name.clone(),
        state: state(view, &queue.name, queue.stop_policy),
        message: view.inactive(&queue.name).cloned(),
        pods: Pods::of(pods),
        flavors: flavors.collect(),
    }
}

fn local_queue(view: &View, namespace: &str, name: &str, pods: &[&Pod]) -> LocalQueueStatus {
    let key = namespaced(namespace, name);
    let queue = view.cluster.local_queues.get(&key);
    let flavors = usage(view, &key).into_iter().flatten().map(|(name, used)| {
        let resource =
            |(name, &used): (&String, _)| Resource { name: name.clone(), used, quota: None };
        flavor(name, pods, used.iter().map(resource))
    });
    LocalQueueStatus {
        namespace: namespace.into(),
        name: name.into(),
        cluster_queue: queue.map(|it| it.cluster_queue.clone()),
        state: match queue {
            Some(queue) => state(view, &key, queue.stop_policy),
            None if view.sees(&[DataSource::LocalQueues]) => QueueState::Missing,
            None => QueueState::Unknown,
        },
        pods: Pods::of(pods),
        flavors: flavors.collect(),
    }
}
