//! Why a pod is deleted, and whether it comes back.

use jiff::SignedDuration;

use super::{PodState, Resubmission, reason, timeout::Beneficiary};
use crate::model::{Notice, Phase, Workload, condition, eviction::PREEMPTED};

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub notice: Notice,
    /// Set if the pod is to be created again once it is gone.
    pub resubmission: Option<Resubmission>,
}

impl Eviction {
    /// Whether the admitter evicted the Workload. Other evictions depend on the pod's state.
    pub fn is_ordered(&self) -> bool {
        [reason::PREEMPTED, reason::EVICTED].contains(&self.notice.reason.as_str())
    }
}

fn resubmission(state: &PodState<'_>, workload: &Workload) -> Option<Resubmission> {
    let PodState { pod, snapshot, .. } = *state;
    pod.would_return().then(|| Resubmission::of(pod, snapshot, &state.flavors(), workload))
}

/// For a Workload that no longer permits its pod to run.
pub fn ordered(state: &PodState<'_>, workload: &Workload) -> Eviction {
    let message = match workload.eviction() {
        Some(it) if it.reason == PREEMPTED => {
            let by = state.input.preemptor.as_ref().map(|it| it.description());
            let by = by.map(|it| format!("Displaced by {it}. ")).unwrap_or_default();
            let notice = Notice::new(reason::PREEMPTED, by + &it.message);
            return Eviction { notice, resubmission: resubmission(state, workload) };
        }
        Some(it) => format!("{}: {}", it.reason, it.message),
        None if !workload.active => {
            // Kueue gives its cause here first, and only later in the Evicted condition.
            let target = workload.condition(condition::DEACTIVATION_TARGET).filter(|it| it.holds());
            let cause = target.map(|it| format!(" due to {}", it.message)).unwrap_or_default();
            format!("Deactivated: The workload is deactivated{cause}")
        }
        None => "The workload is no longer admitted".into(),
    };
    // A new pod would get a new Workload, and so undo the deactivation.
    let resubmission = resubmission(state, workload)
        .filter(|_| workload.active && !workload.was_deactivated())
        .map(|it| it.backing_off(state.pod, SignedDuration::ZERO, state.now));
    Eviction { notice: Notice::new(reason::EVICTED, message), resubmission }
}

/// For a pod that has had no node for too long. `why` says what keeps it off the nodes.
pub fn timed_out(
    state: &PodState<'_>,
    workload: &Workload,
    beneficiary: &Beneficiary,
    why: &str,
) -> Eviction {
    let timeout = state.settings.placement_timeout.unwrap_or_default();
    let purpose = match beneficiary {
        Beneficiary::Work { description, .. } => format!("its quota is freed for {description}"),
        Beneficiary::Spare { spare, .. } => {
            format!("pod {} takes its place in the group", spare.name)
        }
        Beneficiary::Flavor(other) => format!("it moves to flavor {other}"),
    };
    let resubmission = resubmission(state, workload)
        .map(|it| it.after_timeout(state.pod, beneficiary, timeout, state.now));
    let message = format!("On no node for too long, so {purpose}. {why}");
    Eviction { notice: Notice::new(reason::PLACEMENT_TIMEOUT, message), resubmission }
}

/// Whether a pod whose copy was saved is not going to be deleted after all, or is not to return.
pub fn is_called_off(state: &PodState<'_>) -> bool {
    let pod = state.pod;
    let runs_on = state
        .workload
        .is_some_and(|it| it.permits_running() && (pod.node.is_some() || pod.is_released_by(it)));
    let stays =
        pod.deletion_due.is_none() && !pod.is_disrupted && (pod.phase != Phase::Live || runs_on);
    stays || !pod.resubmit
}
