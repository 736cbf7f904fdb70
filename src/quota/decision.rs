//! One pass over all the Workloads of a cluster.

use std::collections::{HashMap, HashSet};

use jiff::Timestamp;

use super::{
    Admitter, AdmitterAction, HeldQuota, ReleasedPods, Rules,
    departed::debts,
    order::{
        WAITING_FOR_PREEMPTED, is_waiting, is_waiting_for_preempted, queue_order,
        queue_order_timestamp,
    },
    readiness,
    recharge::{Recharged, recharge},
};
use crate::model::{
    Admission, Cluster, ClusterQueue, Condition, Notice, PreemptionPolicy, Quantity, StopPolicy,
    Workload,
    condition::{ADMITTED, EVICTED, PREEMPTED, QUOTA_RESERVED, REQUEUED},
    eviction, namespaced,
};

const AWAITS_RECHARGE: &str = "insufficient unused quota to charge its released pods again";

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Admit(Admission),
    /// The Workload keeps its quota until its owner has stopped it.
    Evict {
        reason: &'static str,
        message: String,
        /// For a preemption, the reason of Kueue's Preempted condition.
        preemption: Option<&'static str>,
    },
    /// Say why the Workload is pending, in its QuotaReserved condition.
    Explain(Notice),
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
                    set(QUOTA_RESERVED, true, QUOTA_RESERVED, &message),
                    set(ADMITTED, true, ADMITTED, "The workload is admitted"),
                ];
                for (kind, holds) in [(EVICTED, false), (PREEMPTED, false), (REQUEUED, true)] {
                    if workload.condition(kind).is_some() {
                        conditions.push(set(kind, holds, QUOTA_RESERVED, &message));
                    }
                }
                (Some(admission), conditions)
            }
            Self::Evict { reason, message, preemption } => {
                let mut conditions = vec![set(EVICTED, true, reason, message)];
                conditions.extend(preemption.map(|it| set(PREEMPTED, true, it, message)));
                (workload.admission.as_ref(), conditions)
            }
            Self::Explain(why) => {
                (None, vec![set(QUOTA_RESERVED, false, &why.reason, &why.message)])
            }
        }
    }
}

/// The changes to make. They are independent: any of them may fail without the rest exceeding quota.
/// Workloads of equal priority and creation time are served in the order given.
pub fn decide_with<'a>(
    cluster: &Cluster,
    workloads: &[&'a Workload],
    released: &ReleasedPods<'_>,
) -> Vec<(&'a Workload, Decision)> {
    let mut workloads = workloads.to_vec();
    workloads.sort_by_key(|it| common_order(it));
    let workloads = &workloads;
    let mut admitter = Admitter::new(Rules::Embedded, cluster);
    let actions = scheduled(&mut admitter, cluster, workloads, released);
    let (mut decisions, mut admitted) = (Vec::new(), HashSet::new());
    for action in actions {
        match action {
            AdmitterAction::Admit(id, assignment) => {
                admitted.insert(id);
                decisions.push((workloads[id], Decision::Admit(admitter.admission(&assignment))));
            }
            // A victim that this same pass admits is left for the next pass to evict.
            AdmitterAction::Preempt { victim, by, reclaims } if workloads[victim].holds_quota() => {
                let message =
                    format!("Preempted to make room for a workload (UID: {})", workloads[by].uid);
                let preemption =
                    Some(if reclaims { "InCohortReclamation" } else { "InClusterQueue" });
                let reason = eviction::PREEMPTED;
                decisions
                    .push((workloads[victim], Decision::Evict { reason, message, preemption }));
            }
            AdmitterAction::Preempt { .. } => {}
        }
    }
    let mut others: Vec<_> = workloads.iter().copied().enumerate().collect();
    others.sort_by_key(|(_, it)| queue_order(None, it));
    for (id, workload) in others {
        let decision = if workload.holds_quota() {
            drain(cluster, workload)
        } else if is_waiting(workload) && !admitted.contains(&id) {
            let why = admitter.why(id).or_else(|| cluster_queue_for(cluster, workload).err());
            let has_victims = admitter.pending_preemption(id).is_some();
            let reason = if has_victims { WAITING_FOR_PREEMPTED } else { "Pending" };
            Some(Decision::Explain(Notice::new(
                reason,
                why.unwrap_or_else(|| AWAITS_RECHARGE.into()),
            )))
        } else {
            None
        };
        decisions
            .extend(decision.filter(|it| !is_in_effect(workload, it)).map(|it| (workload, it)));
    }
    decisions
}

/// [`decide_with`] for a cluster in which no pod has lost its Workload.
#[cfg(test)]
pub fn decide<'a>(cluster: &Cluster, workloads: &[&'a Workload]) -> Vec<(&'a Workload, Decision)> {
    decide_with(cluster, workloads, &ReleasedPods::default())
}

/// Orders the changes so that one long queue delays no other: evictions, then admissions, then
/// explanations. Admissions alternate between ClusterQueues, and the rest between namespaces.
pub fn by_urgency<'a>(decisions: Vec<(&'a Workload, Decision)>) -> Vec<(&'a Workload, Decision)> {
    let mut counts = HashMap::<_, usize>::new();
    let rank = |decided: (&'a Workload, Decision)| {
        let (kind, group) = match &decided {
            (Workload { namespace, .. }, Decision::Evict { .. }) => (0, namespace),
            (_, Decision::Admit(admission)) => (1, &admission.cluster_queue),
            (Workload { namespace, .. }, Decision::Explain(_)) => (2, namespace),
        };
        let place = *counts.entry((kind, group.clone())).and_modify(|it| *it += 1).or_default();
        ((kind, place), decided)
    };
    let mut ranked: Vec<_> = decisions.into_iter().map(rank).collect();
    ranked.sort_by_key(|it| it.0);
    ranked.into_iter().map(|it| it.1).collect()
}

/// Two replicas can see Workloads arrive in different orders, and must still choose the same victim
/// among equals. Like Kueue, they take the lowest UID.
pub(super) fn common_order(workload: &Workload) -> impl Ord {
    workload.holds_quota().then_some(std::cmp::Reverse(&workload.uid))
}

/// Gives `workloads` to a new admitter, numbered by position, and has it admit and preempt all it can.
pub(super) fn scheduled(
    admitter: &mut Admitter,
    cluster: &Cluster,
    workloads: &[&Workload],
    released: &ReleasedPods<'_>,
) -> Vec<AdmitterAction> {
    let rules = admitter.rules;
    for ((_, cohort), debt) in debts(cluster, workloads) {
        admitter.withhold(cohort, &debt);
    }
    for (id, workload) in workloads.iter().enumerate() {
        holding(rules, cluster, workload, released)
            .into_iter()
            .for_each(|it| admitter.hold(id, it));
    }
    let Recharged { mut actions, counted } =
        recharge(admitter, cluster, workloads, &released.uncharged);

    let leaving = workloads.iter().filter(|it| it.holds_quota());
    let preemptors: HashSet<_> = leaving.filter_map(|it| it.preemptor_uid()).collect();
    for (id, workload) in workloads.iter().enumerate() {
        if is_waiting(workload)
            && !counted.contains(&id)
            && !(workload.requeue_at.is_some() && rules == Rules::Kueue)
            && let Ok(request) = admitter.request_for(cluster, workload)
        {
            let since = queue_order_timestamp(rules.configuration(cluster), workload);
            admitter.enqueue(id, request, since);
            if preemptors.contains(&*workload.uid) || is_waiting_for_preempted(workload) {
                admitter.mark_preemptor(id);
            }
        }
    }
    admitter.note_freed_quota();
    actions.extend(schedule_fully(admitter));
    actions
}

pub(super) fn schedule_fully(admitter: &mut Admitter) -> Vec<AdmitterAction> {
    let mut actions = admitter.schedule(Timestamp::MAX);
    // Every pass starts afresh, so a flavor that a search skipped would otherwise never be tried.
    admitter.reconsider();
    actions.extend(admitter.schedule(Timestamp::MAX));
    actions
}

/// The quota that the Workload holds, if any.
pub fn holding<'a>(
    rules: Rules,
    cluster: &Cluster,
    workload: &'a Workload,
    released: &ReleasedPods<'_>,
) -> Option<HeldQuota<'a>> {
    let admission = workload.held_admission()?;
    let mut created = queue_order_timestamp(rules.configuration(cluster), workload);
    // A pod whose Workload was recreated must not look newer than those that wait behind it.
    let policy = cluster.cluster_queues.get(&admission.cluster_queue).map(|it| it.preemption);
    if policy == Some(PreemptionPolicy::LowerOrNewerEqualPriority) {
        created = released.oldest_pod_of(workload).map_or(created, |it| it.min(created));
    }
    let reservation = workload.condition(QUOTA_RESERVED);
    let due =
        if rules == Rules::Kueue { stop(cluster, workload) } else { drain(cluster, workload) };
    Some(HeldQuota {
        workload,
        admission,
        created,
        reserved: reservation.map_or(created, |it| it.last_transition_time),
        is_evicted: workload.eviction().is_some() || due.is_some(),
    })
}

/// The eviction that an admitted Workload is due, for any reason but preemption.
pub fn drain(cluster: &Cluster, workload: &Workload) -> Option<Decision> {
    let message = "The workload asks for more than it was admitted with";
    let outgrown =
        || Decision::Evict { reason: "Outgrown", message: message.into(), preemption: None };
    let admission = workload.admission.as_ref()?;
    stop(cluster, workload).or_else(|| has_outgrown(workload, admission).then(outgrown))
}

/// The eviction of an admitted Workload that is inactive, or whose queue is being drained.
pub fn stop(cluster: &Cluster, workload: &Workload) -> Option<Decision> {
    let admission = workload.admission.as_ref()?;
    let local = cluster.local_queues.get(&namespaced(&workload.namespace, &workload.queue));
    let queue = cluster.cluster_queues.get(&admission.cluster_queue);
    let (reason, message) = if !workload.active {
        (eviction::DEACTIVATED, "The workload is deactivated")
    } else if local.is_some_and(|it| it.stop_policy == StopPolicy::HoldAndDrain) {
        (eviction::LOCAL_QUEUE_STOPPED, "The LocalQueue is stopped")
    } else if queue.is_some_and(|it| it.stop_policy == StopPolicy::HoldAndDrain) {
        (eviction::CLUSTER_QUEUE_STOPPED, "The ClusterQueue is stopped")
    } else {
        return None;
    };
    Some(Decision::Evict { reason, message: message.into(), preemption: None })
}

/// The eviction of a Workload whose time limit has passed. It has to be deactivated too.
pub fn overtime(workload: &Workload, now: Timestamp) -> Option<Decision> {
    let message = "The workload has run for longer than its time limit".into();
    let decision = Decision::Evict { reason: eviction::TIME_LIMIT, message, preemption: None };
    workload.deadline().filter(|it| *it <= now).map(|_| decision)
}

/// Kueue's webhook freezes an admitted Workload's pod sets, and we have no webhook.
fn has_outgrown(workload: &Workload, admission: &Admission) -> bool {
    workload.requests().iter().any(|(resource, &amount)| {
        let charged = admission.usage.values().filter_map(|it| it.get(resource));
        amount > charged.fold(Quantity::ZERO, |sum, &it| sum + it)
    })
}

/// The ClusterQueue in which the embedded admitter may admit the Workload, or why there is none.
pub fn cluster_queue_for<'a>(
    cluster: &'a Cluster,
    workload: &Workload,
) -> Result<&'a ClusterQueue, String> {
    route(Rules::Embedded, cluster, workload)
}

pub(super) fn route<'a>(
    rules: Rules,
    cluster: &'a Cluster,
    workload: &Workload,
) -> Result<&'a ClusterQueue, String> {
    let namespace = &workload.namespace;
    let (local, queue) = cluster.route(namespace, &workload.queue)?;
    readiness::local_queue(rules, local, cluster)
        .and_then(|()| readiness::workload(rules, workload))
        .map_err(|it| it.message)?;
    let name = &queue.name;
    match (&queue.namespace_selector, cluster.namespaces.get(namespace)) {
        (Some(selector), Some(labels)) if selector.matches(labels) => Ok(queue),
        (Some(_), _) => Err(format!(
            "namespace {namespace} does not match the namespaceSelector of ClusterQueue {name}"
        )),
        (None, _) => Err(format!(
            "ClusterQueue {name} has no namespaceSelector; set it to {{}} to admit from every namespace"
        )),
    }
}

/// Whether the Workload's status already shows the decision, so that no write is needed.
fn is_in_effect(workload: &Workload, decision: &Decision) -> bool {
    match decision {
        Decision::Admit(_) => false,
        Decision::Evict { .. } => workload.eviction().is_some(),
        // The message implies the reason, and older releases always wrote the reason Pending.
        Decision::Explain(why) => {
            workload.condition(QUOTA_RESERVED).is_some_and(|it| it.message == why.message)
        }
    }
}
