//! A live pod that has been released.

use jiff::SignedDuration;

use super::{
    PodAction, PodAssessment, PodState, Timeout, eviction, readiness::EvictionWaiver, reason,
    release::new_class_tolerations,
};
use crate::{
    model::{Notice, Pod, Taint, Toleration, Workload, condition},
    placement::{ClusterSnapshot, unschedulable_reasons},
};

/// How long kube-scheduler has to bind a pod before the pod is reported as not placed.
const SCHEDULING_GRACE: SignedDuration = SignedDuration::from_secs(10);
const CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(60);

/// Whether the pod may be running on the Workload's quota.
///
/// The Go controller left no record of a release but the toleration, and a pod's owner can remove
/// our record. Requeueing such a pod would hand out the quota that it runs on.
pub fn may_run_on(pod: &Pod, workload: &Workload, snapshot: ClusterSnapshot<'_>) -> bool {
    let key = &snapshot.policy.admission_taint_key;
    let opens_all =
        |it: &Toleration| it.takes_any_value() && it.tolerates(&Taint::no_schedule(key, ""));
    let opens = |it: &Toleration| it.key == *key && (pod.node.is_some() || opens_all(it));
    pod.is_released_by(workload)
        || (!pod.is_gated()
            && workload.holds_quota()
            && workload.is(condition::ADMITTED)
            && pod.template.tolerations.iter().any(opens))
}

/// `waiver` is for the whole Workload, as a group is spared an eviction only as a whole.
pub fn assess(
    state: &PodState<'_>,
    workload: &Workload,
    waiver: Option<EvictionWaiver>,
) -> PodAssessment {
    match waiver {
        None if workload.deleting && workload.eviction().is_none() => state.idle(),
        None if !workload.permits_running() => {
            state.acting(PodAction::Evict(eviction::ordered(state, workload)))
        }
        Some(EvictionWaiver::Wait(end)) => running(state, workload).until(end),
        _ => running(state, workload),
    }
}

fn running(state: &PodState<'_>, workload: &Workload) -> PodAssessment {
    let PodState { pod, snapshot, settings, now, .. } = *state;
    if pod.node.is_some() {
        return admitted(state, workload);
    }
    let images = state.member.images.as_deref().filter(|_| pod.seeks_node());
    let added = images.map(|it| new_class_tolerations(pod, snapshot, it)).unwrap_or_default();
    if !added.is_empty() {
        return state.acting(PodAction::AddTolerations(added));
    }
    // Tolerations cannot be taken back, so the only safe way to free the quota is to delete the pod.
    if let Some(Timeout::Delete(beneficiary)) = &state.input.timeout
        && beneficiary.is_at_cost_of(pod, &state.input.members)
    {
        let eviction = eviction::timed_out(state, workload, beneficiary, &why_unplaced(state));
        return state.acting(PodAction::Evict(eviction));
    }

    let admitted_at = workload.condition(condition::ADMITTED).map(|it| it.last_transition_time);
    // The pod's owner can write the annotation, so a time in the future is ignored.
    let recorded = pod.released_at.filter(|it| *it <= now + CLOCK_SKEW);
    let since = recorded.or(admitted_at).unwrap_or(pod.created);
    let wait = settings.placement_timeout.map_or(SCHEDULING_GRACE, |it| it.min(SCHEDULING_GRACE));
    let late = since.checked_add(wait).unwrap_or(since);
    if now < late {
        return admitted(state, workload).until(Some(late));
    }
    // The extender's reasons need the images, which are being looked up again after a restart.
    if state.member.images.is_none() && snapshot.uses_extender(pod) {
        return state.idle();
    }
    let message = format!("Admitted, but on no node. {}", why_unplaced(state));
    state.saying(Notice::new(reason::NOT_PLACED, message))
}

/// Kueue's webhook refuses a new queue or time limit on a running pod. We can only say so.
fn admitted(state: &PodState<'_>, workload: &Workload) -> PodAssessment {
    let (pod, queue) = (state.pod, &workload.queue);
    let limit = pod.options().time_limit;
    // A group has its members' shortest limit, and a prebuilt Workload its maker's.
    let is_honoured = limit == workload.time_limit
        || ((workload.pod.is_none() || workload.is_prebuilt())
            && limit.is_none_or(|own| workload.effective_time_limit().is_some_and(|it| it <= own)));
    let is_expected = pod.names_its_workload && state.snapshot.cluster.kueue.has_time_limits();
    state.saying(if pod.queue.as_ref() != Some(queue) {
        let message = format!("The pod stays charged to queue {queue}, which admitted it");
        Notice::new(reason::QUEUE_LABEL_IGNORED, message)
    } else if is_expected && !is_honoured {
        let limit = workload
            .effective_time_limit()
            .map_or("no time limit".into(), |it| format!("a time limit of {it}s"));
        Notice::new(
            reason::TIME_LIMIT_IGNORED,
            format!("The pod was admitted with {limit}, which stays"),
        )
    } else {
        Notice::new(reason::ADMITTED, format!("Admitted in queue {queue}"))
    })
}

fn why_unplaced(state: &PodState<'_>) -> String {
    let PodState { pod, snapshot, .. } = *state;
    if !pod.scheduling_gates.is_empty() {
        return format!("It has the scheduling gate {}", pod.scheduling_gates.join(" and "));
    }
    let nodes =
        unschedulable_reasons(snapshot, pod, state.member.images.as_deref(), &state.flavors());
    let nodes = if nodes.is_empty() { "Its flavor has no nodes".into() } else { nodes.join("; ") };
    match &pod.unschedulable {
        Some(message) => format!("{nodes}. The scheduler says: {message}"),
        None => format!("{nodes}. No scheduler has looked at it"),
    }
}
