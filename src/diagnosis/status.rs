//! The queues at a glance.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{DataSource, Unseen, View, quota::Drain};
use crate::{
    admission::status::pod_state,
    model::{ClusterQueue, Pod, Quantity, StopPolicy, Usage, namespaced},
    quota::{Balances, Holding},
};

/// How many pending Workloads of a queue are named.
const MOST_NEXT: usize = 5;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub cluster_queues: Vec<ClusterQueueStatus>,
    pub local_queues: Vec<LocalQueueStatus>,
    pub cohorts: Vec<CohortStatus>,
    /// Settings that the order, the shares and what is available do not take into account.
    pub left_out: Vec<String>,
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
    /// Pods that hold quota, and have no node yet.
    pub released: usize,
    /// Pods that hold quota on a node, even if they are stopping there.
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
    pub cohort: Option<String>,
    /// Kueue's `weightedShare`. `None` without fair sharing.
    pub share: Option<i64>,
    pub pods: Pods,
    /// Of pods and of Kueue's own jobs. `None` unless those of every namespace can be read.
    pub workloads: Option<Workloads>,
    pub flavors: Vec<FlavorStatus>,
}

#[derive(Debug, Serialize)]
pub struct Workloads {
    pub reserving: usize,
    pub pending: usize,
    /// The first of the pending ones, in the order in which they are served.
    pub next: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct FlavorStatus {
    pub name: String,
    pub running: usize,
    pub released: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub draining: Option<Drain>,
    pub resources: Vec<Resource>,
}

#[derive(Debug, Default, Serialize)]
pub struct Resource {
    pub name: String,
    pub used: Quantity,
    /// `None` for a LocalQueue, which has none of its own.
    pub quota: Option<Quantity>,
    /// This and the next are only for a ClusterQueue in a cohort.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub borrowed: Option<Quantity>,
    /// What it could take now, by borrowing too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub available: Option<Quantity>,
}

#[derive(Debug, Serialize)]
pub struct CohortStatus {
    pub name: String,
    pub parent: Option<String>,
    pub share: Option<i64>,
    pub resources: Vec<CohortResource>,
}

#[derive(Debug, Serialize)]
pub struct CohortResource {
    pub flavor: String,
    pub name: String,
    pub used: Quantity,
    /// Its own, and what its members may lend.
    pub quota: Quantity,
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

fn holds_quota(pod: &Pod) -> bool {
    match pod_state(pod).0 {
        "terminating" => pod.released_by.is_some() && pod.node.is_some(),
        state => ["released", "placed"].contains(&state),
    }
}

fn is_running(pod: &Pod) -> bool {
    holds_quota(pod) && pod.node.is_some()
}

fn is_released(pod: &Pod) -> bool {
    holds_quota(pod) && pod.node.is_none()
}

impl Pods {
    fn of(pods: &[&Pod]) -> Self {
        let mut counts = Self::default();
        for pod in pods {
            counts.running += usize::from(is_running(pod));
            counts.released += usize::from(is_released(pod));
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
    let all = Vec::from_iter(view.cluster.cluster_queues.values());
    let balances = view.balances_of(&all);
    let whole = |queue: &ClusterQueue| {
        let leads_here = |(namespace, name): &(&String, &String)| {
            view.cluster.route(namespace, name).is_ok_and(|it| it.1.name == queue.name)
        };
        let pods: Vec<_> =
            by_queue.iter().filter(|it| leads_here(it.0)).flat_map(|it| it.1).copied().collect();
        cluster_queue(view, &balances, queue, &pods)
    };
    let shown = by_queue.iter().filter(|((own, _), _)| namespace.is_none_or(|it| it == *own));
    Overview {
        cluster_queues: view.cluster.cluster_queues.values().map(whole).collect(),
        local_queues: shown.map(|(key, pods)| local_queue(view, key.0, key.1, pods)).collect(),
        cohorts: cohorts(view, &balances),
        left_out: view.left_out(&all),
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
    let own = || pods.iter().filter(|it| it.released_towards.contains(name));
    FlavorStatus {
        name: name.clone(),
        running: own().filter(|it| is_running(it)).count(),
        released: own().filter(|it| is_released(it)).count(),
        draining: None,
        resources: resources.collect(),
    }
}

fn cluster_queue(
    view: &View,
    balances: &Balances,
    queue: &ClusterQueue,
    pods: &[&Pod],
) -> ClusterQueueStatus {
    let (own, borrows) = (Holding::Queue(&queue.name), queue.cohort.is_some());
    let flavors = queue.quotas().map(|quota| {
        let resources = quota.nominal.iter().map(|(name, &nominal)| {
            let balance = balances.balance(own, &quota.flavor, name);
            Resource {
                name: name.clone(),
                used: balance.used,
                quota: Some(nominal),
                borrowed: borrows.then(|| (balance.used - nominal).max(Quantity::ZERO)),
                available: (borrows && view.sees_cohort_of(queue)).then_some(balance.available),
            }
        });
        let draining = view.drain(balances, queue, &quota.flavor);
        FlavorStatus { draining, ..flavor(&quota.flavor, pods, resources) }
    });
    let workloads =
        view.sees(&[DataSource::OtherWorkloads, DataSource::OtherLocalQueues]).then(|| {
            let (next, own) = (view.next_in_line(queue, MOST_NEXT), view.workloads_of(queue));
            Workloads { reserving: own.holders.len(), pending: own.pending.len(), next }
        });
    ClusterQueueStatus {
        name: queue.name.clone(),
        state: state(view, &queue.name, queue.stop_policy),
        message: view.inactive(&queue.name).cloned(),
        cohort: queue.cohort.clone(),
        share: view.share(balances, own).filter(|_| borrows && view.sees_cohort_of(queue)),
        pods: Pods::of(pods),
        workloads,
        flavors: flavors.collect(),
    }
}

/// Without the Cohort objects, their quota would be too small.
fn cohorts(view: &View, balances: &Balances) -> Vec<CohortStatus> {
    let status = |name: &String| {
        let own = Holding::Cohort(name);
        let resource = |(flavor, resource): &(String, String)| {
            let balance = balances.balance(own, flavor, resource);
            let (flavor, name) = (flavor.clone(), resource.clone());
            (balance.nominal + balance.used > Quantity::ZERO).then_some(CohortResource {
                flavor,
                name,
                used: balance.used,
                quota: balance.nominal,
            })
        };
        let parent = view.cluster.cohorts.get(name).and_then(|it| it.parent.clone());
        CohortStatus {
            name: name.clone(),
            share: view.share(balances, own).filter(|_| parent.is_some()),
            parent,
            resources: balances.resources().filter_map(resource).collect(),
        }
    };
    let mut all = Vec::from_iter(
        balances.cohorts().filter(|_| view.sees(&[DataSource::Cohorts])).map(status),
    );
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

fn local_queue(view: &View, namespace: &str, name: &str, pods: &[&Pod]) -> LocalQueueStatus {
    let key = namespaced(namespace, name);
    let queue = view.cluster.local_queues.get(&key);
    let flavors = usage(view, &key).into_iter().flatten().map(|(name, used)| {
        let resource = |(name, &used): (&String, _)| Resource {
            name: name.clone(),
            used,
            ..Resource::default()
        };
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
