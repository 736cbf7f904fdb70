//! Pods that use quota that they do not hold, or could.

use jiff::{SignedDuration, Timestamp};

use super::{Eviction, Response, Step, reason, step::ReconcileInput, waiting::QUIET_START};
use crate::{
    model::{Notice, Phase, Pod, Taint, Toleration, Workload, condition},
    placement::untainted_node,
};

/// How long a pod that has lost its Workload has to be admitted again.
const SECOND_CHANCE: SignedDuration = SignedDuration::from_secs(60);

/// Reports and acts on a live pod's bypass. Otherwise the pod takes its `own` step.
pub fn police(input: &ReconcileInput<'_>, own: Step) -> Step {
    let ReconcileInput { pod, now, .. } = *input;
    if matches!(own, Step::Evict(_)) {
        return sheltered_without_quota(input).unwrap_or(own);
    }
    if (pod.queue.is_none() && pod.released_by.is_none())
        || input.rules.on_bypass == Response::Overlook
    {
        return own;
    }
    let Some(found) = find(input) else {
        return if pod.bypass.is_some() && matches!(own, Step::Wait(_)) {
            Step::Flag(None)
        } else {
            own
        };
    };
    let Some(reported) = pod.bypass.as_ref().filter(|it| it.reason == found.reason) else {
        // Most pods are admitted before a mere possibility is worth a write.
        let quiet_until = pod.created + QUIET_START;
        let is_early = found.reason == reason::UNTAINTED_NODE_IN_REACH && now < quiet_until;
        return if is_early { own.until(quiet_until) } else { Step::Flag(Some(found)) };
    };
    match deletion_time(input, &found.reason, reported.since, &own) {
        Some(time) if time <= now => Step::Evict(Eviction {
            notice: Notice::new(reason::BYPASSED, found.message),
            resubmission: None,
        }),
        Some(time) => own.until(time),
        None => own,
    }
}

/// For a pod that is past its life and has no Workload, as after a foreground deletion.
pub fn stopping_without_quota(pod: &Pod) -> Step {
    let may_still_run = pod.phase == Phase::Live && pod.node.is_some();
    if may_still_run && pod.released_by.is_some() && pod.bypass.is_none() {
        let message = "The pod's Workload was deleted, and its quota freed, before the pod stopped";
        return Step::Flag(Some(Notice::new(reason::QUOTA_FREED_EARLY, message)));
    }
    Step::Wait(None)
}

/// Kueue frees a deactivated Workload's quota at once, whether or not the pod can be evicted.
fn sheltered_without_quota(input: &ReconcileInput<'_>) -> Option<Step> {
    let is_blocked = input.pod.waiting.as_ref()?.reason == reason::EVICTION_BLOCKED;
    let is_charged = input.workload.is_some_and(|it| it.active && it.holds_quota());
    let message = "The pod's Workload no longer holds quota, and the pod cannot be evicted";
    (is_blocked && !is_charged && input.pod.bypass.is_none())
        .then(|| Step::Flag(Some(Notice::new(reason::QUOTA_FREED_EARLY, message))))
}

fn find(input: &ReconcileInput<'_>) -> Option<Notice> {
    let ReconcileInput { pod, snapshot, .. } = *input;
    let found = |reason, message: String| Some(Notice::new(reason, message));
    if let Some(admitted) =
        input.workload.filter(|it| it.holds_quota() && it.is(condition::ADMITTED))
    {
        return growth(pod, admitted).filter(|_| pod.is_released_by(admitted));
    }
    let key = &snapshot.policy.admission_taint_key;
    let opens = |it: &&Toleration| it.tolerates(&Taint::no_schedule(key, &it.value));
    // The record alone lets a pod onto no node, and a copied manifest has it too.
    if pod.released_by.is_some()
        && pod.template.tolerations.iter().any(|it| it.key == *key || opens(&it))
    {
        let message = "The Workload that released the pod is gone, so it holds no quota";
        return found(reason::ADMISSION_LOST, message.into());
    }
    pod.queue.as_ref().filter(|_| !pod.is_gated())?;
    match (pod.template.tolerations.iter().find(opens), &pod.node) {
        (_, Some(node)) if pod.named_its_node => found(
            reason::NODE_NAME,
            format!("The pod set nodeName to {node}, and was not admitted"),
        ),
        (Some(toleration), _) if toleration.key.is_empty() => found(
            reason::WILDCARD_TOLERATION,
            format!("The pod tolerates every taint, {key} included, and has not been admitted"),
        ),
        (Some(_), _) => found(
            reason::OWN_TOLERATION,
            format!("The pod tolerates the taint {key}, and has not been admitted"),
        ),
        (None, Some(node)) => found(
            reason::ON_UNTAINTED_NODE,
            format!("The pod was bound to node {node} without admission. Only {key} prevents that"),
        ),
        (None, None) => found(
            reason::UNTAINTED_NODE_IN_REACH,
            format!(
                "Node {} lacks the taint {key}, so the pod could start there without admission",
                untainted_node(snapshot, &pod.template)?
            ),
        ),
    }
}

fn growth(pod: &Pod, workload: &Workload) -> Option<Notice> {
    if workload.is_sized_for(&pod.template) {
        return None;
    }
    let charged = workload.requests();
    pod.template.requests().into_iter().find_map(|(resource, now)| {
        let then = charged.get(&resource).copied().unwrap_or_default();
        let message = || format!("The pod requests {now} {resource}, and is charged for {then}");
        (now > then).then(|| Notice::new(reason::RESIZED, message()))
    })
}

/// `None` if the pod is not to be deleted, at least as things stand.
fn deletion_time(
    input: &ReconcileInput<'_>,
    cause: &str,
    since: Timestamp,
    own: &Step,
) -> Option<Timestamp> {
    let ReconcileInput { pod, snapshot, rules, .. } = *input;
    if cause == reason::RESIZED {
        return (rules.on_resize == Response::Delete).then_some(since);
    }
    // A node without the taint is its administrator's oversight, however the pod got there.
    let is_job_node = |name| {
        snapshot
            .cluster
            .nodes
            .get(name)
            .is_some_and(|it| it.has_taint(&snapshot.policy.admission_taint_key))
    };
    if rules.on_bypass != Response::Delete
        || pod.queue.is_none()
        || !pod.node.iter().all(is_job_node)
    {
        return None;
    }
    match cause {
        reason::NODE_NAME | reason::OWN_TOLERATION | reason::WILDCARD_TOLERATION => Some(since),
        // Time that Tollgate took to submit the new Workload is not held against the pod.
        reason::ADMISSION_LOST if matches!(own, Step::Wait(_)) && input.images.is_some() => {
            Some(input.workload.map_or(since, |it| since.max(it.created)) + SECOND_CHANCE)
        }
        _ => None,
    }
}
