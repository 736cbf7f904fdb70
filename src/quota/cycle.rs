//! One pass over all Workloads.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;

use super::{assignment::Account, readiness};
use crate::model::{
    Admission, Cluster, ClusterQueue, Condition, Quantity, QueueingStrategy, StopPolicy, Workload,
    condition, eviction, namespaced,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Admit(Admission),
    /// The holder keeps its quota until its owner has stopped it.
    Evict {
        reason: &'static str,
        message: String,
    },
    /// Say why the Workload is pending.
    Explain(String),
}

impl Decision {
    /// The admission that the Workload has afterwards, and the conditions that change.
    pub fn status<'a>(
        &'a self,
        workload: &'a Workload,
        now: Timestamp,
    ) -> (Option<&'a Admission>, Vec<Condition>) {
        let set =
            |kind, holds, reason, message: &str| Condition::new(kind, holds, reason, message, now);
        match self {
            Self::Admit(admission) => {
                let message = format!("Quota reserved in ClusterQueue {}", admission.cluster_queue);
                let mut conditions = vec![
                    set(condition::QUOTA_RESERVED, true, condition::QUOTA_RESERVED, &message),
                    set(condition::ADMITTED, true, condition::ADMITTED, "The workload is admitted"),
                ];
                let history = [
                    (condition::EVICTED, false),
                    (condition::PREEMPTED, false),
                    (condition::REQUEUED, true),
                ];
                let outdated =
                    history.into_iter().filter(|(kind, _)| workload.condition(kind).is_some());
                conditions
                    .extend(outdated.map(|(kind, holds)| {
                        set(kind, holds, condition::QUOTA_RESERVED, &message)
                    }));
                (Some(admission), conditions)
            }
            Self::Evict { reason, message } => {
                let mut conditions = vec![set(condition::EVICTED, true, reason, message)];
                if *reason == eviction::PREEMPTED {
                    conditions.push(set(condition::PREEMPTED, true, "InClusterQueue", message));
                }
                (workload.admission.as_ref(), conditions)
            }
            Self::Explain(why) => {
                (None, vec![set(condition::QUOTA_RESERVED, false, "Pending", why)])
            }
        }
    }
}

/// The changes to make. They are independent: any of them may fail without the rest exceeding quota.
/// Workloads of equal priority and creation time are served in the order given.
pub fn decide<'a>(
    cluster: &'a Cluster,
    workloads: &[&'a Workload],
) -> Vec<(&'a Workload, Decision)> {
    let mut decisions = Vec::new();
    let mut holders = BTreeMap::<&str, Vec<&Workload>>::new();
    let mut lines = BTreeMap::<&str, (&ClusterQueue, Vec<&Workload>)>::new();
    for &workload in workloads.iter().filter(|it| !it.is(condition::FINISHED)) {
        if let Some(admission) = &workload.admission {
            holders.entry(&admission.cluster_queue).or_default().push(workload);
            decisions.extend(drain(cluster, workload, admission).map(|it| (workload, it)));
        } else if workload.active && !workload.deleting {
            match line_for(cluster, workload) {
                Ok(queue) => lines.entry(&queue.name).or_insert((queue, vec![])).1.push(workload),
                Err(why) => decisions.push((workload, Decision::Explain(why))),
            }
        }
    }
    for (name, (queue, mut line)) in lines {
        line.sort_by_key(|it| turn(it));
        let account = Account::new(cluster, queue, holders.remove(name).unwrap_or_default());
        serve(queue, account, &line, &mut decisions);
    }
    decisions.retain(|(workload, decision)| !is_in_effect(workload, decision));
    decisions
}

/// Lower is served first.
pub(super) fn turn(workload: &Workload) -> impl Ord + use<> {
    (Reverse(workload.priority.value), workload.created)
}

fn drain(cluster: &Cluster, workload: &Workload, admission: &Admission) -> Option<Decision> {
    let local = cluster.local_queues.get(&namespaced(&workload.namespace, &workload.queue));
    let queue = cluster.cluster_queues.get(&admission.cluster_queue);
    let (reason, message) = if !workload.active {
        (eviction::DEACTIVATED, "The workload is deactivated")
    } else if local.is_some_and(|it| it.stop_policy == StopPolicy::HoldAndDrain) {
        (eviction::LOCAL_QUEUE_STOPPED, "The LocalQueue is stopped")
    } else if queue.is_some_and(|it| it.stop_policy == StopPolicy::HoldAndDrain) {
        (eviction::CLUSTER_QUEUE_STOPPED, "The ClusterQueue is stopped")
    } else if has_outgrown(workload, admission) {
        ("Outgrown", "The workload asks for more than it was admitted with")
    } else {
        return None;
    };
    Some(Decision::Evict { reason, message: message.into() })
}

/// Kueue's webhook freezes an admitted Workload's pod sets, and we have no webhook.
fn has_outgrown(workload: &Workload, admission: &Admission) -> bool {
    workload.requests().iter().any(|(resource, &amount)| {
        let charged = admission.usage.values().filter_map(|it| it.get(resource));
        amount > charged.fold(Quantity::ZERO, |sum, &it| sum + it)
    })
}

/// The ClusterQueue in whose line the Workload stands, or why it stands in none.
fn line_for<'a>(cluster: &'a Cluster, workload: &Workload) -> Result<&'a ClusterQueue, String> {
    let namespace = &workload.namespace;
    let (local, queue) = cluster.route(namespace, &workload.queue)?;
    readiness::local_queue(local, cluster)
        .and_then(|()| readiness::supported("Workload", &workload.name, &workload.unsupported))
        .map_err(|it| it.message)?;
    match (&queue.namespace_selector, cluster.namespaces.get(namespace)) {
        (Some(selector), Some(labels)) if selector.matches(labels) => Ok(queue),
        (Some(_), _) => Err(format!(
            "namespace {namespace} does not match the namespaceSelector of ClusterQueue {}",
            queue.name
        )),
        (None, _) => Err(format!(
            "ClusterQueue {} has no namespaceSelector; set it to {{}} to admit from every namespace",
            queue.name
        )),
    }
}

fn serve<'a>(
    queue: &ClusterQueue,
    mut account: Account<'a>,
    line: &[&'a Workload],
    decisions: &mut Vec<(&'a Workload, Decision)>,
) {
    let mut blocked = false;
    for &workload in line {
        let offer = if blocked { Err(behind_others(queue)) } else { account.reserve(workload) };
        let decision = match offer {
            Ok(offer) if offer.fits_now => Decision::Admit(offer.admission),
            Ok(offer) => {
                let message =
                    format!("Preempted to make room for a workload (UID: {})", workload.uid);
                let evict = Decision::Evict { reason: eviction::PREEMPTED, message };
                decisions.extend(offer.victims.into_iter().map(|it| (it, evict.clone())));
                Decision::Explain("waiting for preempted workloads to stop".into())
            }
            Err(why) => Decision::Explain(why),
        };
        blocked |= queue.strategy == QueueingStrategy::StrictFifo
            && !matches!(decision, Decision::Admit(_));
        decisions.push((workload, decision));
    }
}

pub(super) fn behind_others(queue: &ClusterQueue) -> String {
    format!("others are ahead in the StrictFIFO ClusterQueue {}", queue.name)
}

fn is_in_effect(workload: &Workload, decision: &Decision) -> bool {
    match decision {
        Decision::Admit(_) => false,
        Decision::Evict { .. } => workload.eviction().is_some(),
        Decision::Explain(why) => {
            workload.condition(condition::QUOTA_RESERVED).is_some_and(|it| it.message == *why)
        }
    }
}
