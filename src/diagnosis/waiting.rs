//! Everything that waits, in the order in which it is expected to start.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;

use super::{DataSource, Unseen, View, estimate::StartEstimate};
use crate::{
    admission::{kueues_reason, reason, status::pod_state},
    model::{Amounts, Notice, Pod, Workload, condition, namespaced},
    quota,
};

pub const WAITING_FOR_QUOTA: &str = "WaitingForQuota";

#[derive(Debug, Serialize)]
pub struct WaitingList {
    pub items: Vec<Waiting>,
    pub unseen: Vec<Unseen>,
}

/// A pod, a pod group or one of Kueue's own jobs.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Waiting {
    /// `None` for what is held, and so not in line.
    pub place: Option<usize>,
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub queue: String,
    pub cluster_queue: Option<String>,
    pub priority: i32,
    pub pods: i32,
    /// Of all its pods together.
    pub requests: Amounts,
    pub waiting_since: Timestamp,
    pub waited_seconds: u64,
    pub estimate: Option<StartEstimate>,
    pub reason: String,
    pub message: String,
}

pub fn waiting_list(
    view: &View,
    pods: &[Arc<Pod>],
    estimates: &HashMap<String, StartEstimate>,
    namespace: Option<&str>,
) -> WaitingList {
    let is_shown = |own: &str| namespace.is_none_or(|it| it == own);
    let waits = |pod: &Pod| pod.awaits_release() && !view.cluster.is_unmanaged(pod);
    let pods = pods.iter().filter(|it| is_shown(&it.id.namespace) && waits(it));
    let pods = HashMap::<_, _>::from_iter(pods.map(|it| (&it.id, &**it)));
    let (mut items, mut listed) = (Vec::new(), HashSet::new());
    for workload in view.workloads.iter().filter(|it| is_shown(&it.namespace) && is_waiting(it)) {
        let own = Vec::from_iter(workload.pods().filter_map(|it| pods.get(it).copied()));
        if !own.is_empty() || !workload.is_for_our_pods() || !view.sees(&[DataSource::Pods]) {
            listed.extend(own.iter().map(|it| &it.id));
            items.push(of_workload(view, workload, &own, estimates.get(&workload.uid)));
        }
    }
    let is_dispatched =
        |pod: &Pod| pod.admitted_notice.iter().any(|it| it.reason == reason::DISPATCHED);
    let others = pods.values().filter(|it| !listed.contains(&it.id) && !is_dispatched(it));
    items.extend(others.map(|it| of_pod(view, it)));
    items.sort_by_cached_key(|it| {
        let start = it.estimate.as_ref().and_then(|it| it.starts_at).unwrap_or(Timestamp::MAX);
        (
            start,
            it.place.unwrap_or(usize::MAX),
            it.waiting_since,
            it.namespace.clone(),
            it.name.clone(),
        )
    });
    WaitingList { items, unseen: view.unseen_sources() }
}

fn is_waiting(workload: &Workload) -> bool {
    let is_running = workload.holds_quota() && workload.is(condition::ADMITTED);
    !is_running && !workload.deleting && !workload.is(condition::FINISHED)
}

fn of_pod(view: &View, pod: &Pod) -> Waiting {
    let (queue, since) =
        (pod.queue.clone().unwrap_or_default(), pod.queued_since.unwrap_or(pod.created));
    let class =
        pod.workload_priority_class.as_ref().and_then(|it| view.cluster.priority_classes.get(it));
    let Notice { reason, message } = notice_of(pod).unwrap_or_else(|| {
        Notice::new("AwaitingController", "Tollgate has yet to take its next step")
    });
    Waiting {
        place: None,
        kind: "Pod".into(),
        namespace: pod.id.namespace.clone(),
        name: pod.id.name.clone(),
        cluster_queue: cluster_queue(view, &pod.id.namespace, &queue),
        queue,
        priority: class.copied().unwrap_or(pod.priority),
        pods: 1,
        requests: pod.template.requests(),
        waiting_since: since,
        waited_seconds: seconds_since(view, since),
        estimate: None,
        reason,
        message,
    }
}

fn of_workload(
    view: &View,
    workload: &Workload,
    pods: &[&Pod],
    estimate: Option<&StartEstimate>,
) -> Waiting {
    let (kind, name) = workload.owner.clone().unwrap_or(("Workload".into(), workload.name.clone()));
    let since = pods
        .iter()
        .map(|it| it.queued_since.unwrap_or(it.created))
        .min()
        .unwrap_or(workload.created);
    let own = pods.iter().filter_map(|it| notice_of(it)).find(|it| it.reason != WAITING_FOR_QUOTA);
    let Notice { reason, message } = own.unwrap_or_else(|| why(view, workload));
    Waiting {
        place: estimate.and_then(|it| it.place),
        kind: if workload.group.is_some() { "PodGroup".into() } else { kind },
        namespace: workload.namespace.clone(),
        name,
        queue: workload.queue.clone(),
        cluster_queue: cluster_queue(view, &workload.namespace, &workload.queue),
        priority: workload.priority.value,
        pods: workload.pod_sets.iter().map(|it| it.remaining()).fold(0, i32::saturating_add),
        requests: workload.requests(),
        waiting_since: since,
        waited_seconds: seconds_since(view, since),
        estimate: estimate.cloned(),
        reason,
        message,
    }
}

fn notice_of(pod: &Pod) -> Option<Notice> {
    let reason = match pod_state(pod).1 {
        reason::PENDING => WAITING_FOR_QUOTA,
        other => other,
    };
    pod.waiting.as_ref().map(|it| Notice::new(reason, &it.message))
}

fn why(view: &View, workload: &Workload) -> Notice {
    let said = workload.condition(condition::QUOTA_RESERVED).map_or("", |it| &it.message);
    let key = namespaced(&workload.namespace, &workload.queue);
    match kueues_reason(workload) {
        Some(notice) if notice.reason != reason::PENDING => notice,
        _ if quota::is_waiting_for_preempted(workload) => Notice::new("Preempting", said),
        _ if workload.requeue_at.is_some() => Notice::new("BackingOff", said),
        _ => match view.inactive(&key) {
            Some(why) => Notice::new("QueueInactive", why),
            None => Notice::new(WAITING_FOR_QUOTA, said),
        },
    }
}

fn cluster_queue(view: &View, namespace: &str, queue: &str) -> Option<String> {
    Some(view.cluster.local_queues.get(&namespaced(namespace, queue))?.cluster_queue.clone())
}

fn seconds_since(view: &View, time: Timestamp) -> u64 {
    view.now.duration_since(time).as_secs().try_into().unwrap_or_default()
}
