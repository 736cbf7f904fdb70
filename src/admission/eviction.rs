//! Why a pod is deleted, and whether it comes back.

use jiff::SignedDuration;

use super::{Resubmission, Step, reason, step::ReconcileInput, timeout::Gain};
use crate::model::{Notice, Phase, Workload, eviction::PREEMPTED};

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub notice: Notice,
    /// Set if the pod is to be created again once it is gone.
    pub resubmission: Option<Resubmission>,
}

impl Eviction {
    /// Whether the admitter called for it. Any other rests on the pod's state, which can change.
    pub fn is_ordered(&self) -> bool {
        [reason::PREEMPTED, reason::EVICTED].contains(&self.notice.reason.as_str())
    }
}

fn resubmission(input: &ReconcileInput<'_>, workload: &Workload) -> Option<Resubmission> {
    input
        .pod
        .would_return()
        .then(|| Resubmission::of(input.pod, input.snapshot, &input.flavors(), workload))
}

/// For a Workload that no longer permits its pod to run.
pub fn ordered(input: &ReconcileInput<'_>, workload: &Workload) -> Eviction {
    let message = match workload.eviction() {
        Some(it) if it.reason == PREEMPTED => {
            let by = input.state.preemptor.as_ref().map(|it| it.description());
            let by = by.map(|it| format!("Displaced by {it}. ")).unwrap_or_default();
            let notice = Notice::new(reason::PREEMPTED, by + &it.message);
            return Eviction { notice, resubmission: resubmission(input, workload) };
        }
        Some(it) => format!("{}: {}", it.reason, it.message),
        None if !workload.active => "Deactivated: The workload is deactivated".into(),
        None => "The workload is no longer admitted".into(),
    };
    // A new pod would get a new Workload, and so undo the deactivation.
    let resubmission =
        resubmission(input, workload).filter(|_| workload.active && !workload.was_deactivated());
    Eviction {
        notice: Notice::new(reason::EVICTED, message),
        resubmission: resubmission
            .map(|it| it.backing_off(input.pod, SignedDuration::ZERO, input.now)),
    }
}

/// For a pod that has had no node for too long. `why` says what keeps it off the nodes.
pub fn timed_out(
    input: &ReconcileInput<'_>,
    workload: &Workload,
    gain: &Gain,
    why: &str,
) -> Eviction {
    let timeout = input.rules.placement_timeout.unwrap_or_default();
    let purpose = match gain {
        Gain::Work { description, .. } => format!("its quota is freed for {description}"),
        Gain::Flavor(other) => format!("it moves to flavor {other}"),
    };
    let resubmission = resubmission(input, workload)
        .map(|it| it.after_timeout(input.pod, gain, timeout, input.now));
    let message = format!("On no node for too long, so {purpose}. {why}");
    Eviction { notice: Notice::new(reason::PLACEMENT_TIMEOUT, message), resubmission }
}

/// Whether a pod whose copy was saved is not going to be deleted after all, or wants no sequel.
pub fn is_called_off(input: &ReconcileInput<'_>, step: &Step) -> bool {
    let pod = input.pod;
    let runs_on = input
        .workload
        .is_some_and(|it| it.permits_running() && (pod.node.is_some() || pod.is_released_by(it)));
    let stays =
        pod.deletion_due.is_none() && !pod.is_disrupted && (pod.phase != Phase::Live || runs_on);
    (stays || !pod.resubmit) && !matches!(step, Step::Evict(_))
}
