//! Pods that use quota that they do not hold, or could.

use jiff::Timestamp;

use super::{BypassResponse, PodState, reason, status::is_ours};
use crate::{
    model::{Notice, Phase, Pod, Taint, Toleration, Workload, condition},
    placement::untainted_node,
};

#[derive(Clone, Debug, PartialEq)]
pub struct BypassFinding {
    pub notice: Notice,
    /// `None` if the pod is not to be deleted, at least as things stand.
    pub penalty: Option<Penalty>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Penalty {
    Delete,
    /// The pod has lost its Workload, and gets some time from when a new one was `submitted`.
    DeleteUnlessAdmitted {
        submitted: Option<Timestamp>,
    },
}

pub fn find(state: &PodState<'_>, is_evicted: bool) -> Option<BypassFinding> {
    if is_evicted || !state.pod.is_live() {
        let notice = Notice::new(reason::QUOTA_FREED_EARLY, quota_freed_early(state)?);
        return Some(BypassFinding { notice, penalty: None });
    }
    let notice = is_ours(state.pod).then(|| cause(state)).flatten()?;
    Some(BypassFinding { penalty: penalty(state, &notice.reason), notice })
}

/// For a pod that is stopping, or is to be evicted.
fn quota_freed_early(&PodState { pod, workload, .. }: &PodState<'_>) -> Option<&'static str> {
    if pod.is_live() {
        // Kueue frees a deactivated Workload's quota at once, even if the pod cannot be evicted.
        let is_blocked = pod.waiting.as_ref()?.reason == reason::EVICTION_BLOCKED;
        let is_charged = workload.is_some_and(|it| it.active && it.holds_quota());
        return (is_blocked && !is_charged)
            .then_some("The pod's Workload no longer holds quota, and the pod cannot be evicted");
    }
    // A foreground deletion removes the Workload first.
    let may_still_run = pod.phase == Phase::Live && pod.node.is_some();
    (may_still_run && pod.released_by.is_some() && workload.is_none())
        .then_some("The pod's Workload was deleted, and its quota freed, before the pod stopped")
}

fn cause(state: &PodState<'_>) -> Option<Notice> {
    let PodState { pod, snapshot, .. } = *state;
    let found = |reason, message: String| Some(Notice::new(reason, message));
    if let Some(admitted) =
        state.workload.filter(|it| it.holds_quota() && it.is(condition::ADMITTED))
    {
        return growth(pod, admitted).filter(|_| pod.is_released_by(admitted));
    }
    let key = &snapshot.policy.admission_taint_key;
    let opens = |it: &&Toleration| it.tolerates(&Taint::no_schedule(key, &it.value));
    // The annotation without the toleration opens no node, and a copied manifest has it too.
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

fn penalty(state: &PodState<'_>, cause: &str) -> Option<Penalty> {
    let PodState { pod, snapshot, settings, .. } = *state;
    if cause == reason::RESIZED {
        return (settings.on_resize == BypassResponse::Delete).then_some(Penalty::Delete);
    }
    // A node without the taint is its administrator's oversight, however the pod got there.
    let key = &snapshot.policy.admission_taint_key;
    let is_tainted = |name| snapshot.cluster.nodes.get(name).is_some_and(|it| it.has_taint(key));
    let is_at_fault = pod.queue.is_some() && pod.node.iter().all(is_tainted);
    if settings.on_bypass != BypassResponse::Delete || !is_at_fault {
        return None;
    }
    match cause {
        reason::NODE_NAME | reason::OWN_TOLERATION | reason::WILDCARD_TOLERATION => {
            Some(Penalty::Delete)
        }
        reason::ADMISSION_LOST if state.member.images.is_some() => {
            Some(Penalty::DeleteUnlessAdmitted { submitted: state.workload.map(|it| it.created) })
        }
        _ => None,
    }
}
