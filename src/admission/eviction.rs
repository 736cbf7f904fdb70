//! Why a pod is deleted, and whether it comes back.

use jiff::SignedDuration;

use super::{Sequel, Step, reason, step::Case, timeout::Gain};
use crate::model::{Notice, Phase, Workload, eviction::PREEMPTED};

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub notice: Notice,
    /// Set if the pod is to be created again once it is gone.
    pub sequel: Option<Sequel>,
}

impl Eviction {
    /// Whether the admitter called for it. Any other rests on the pod's state, which can change.
    pub fn is_ordered(&self) -> bool {
        [reason::PREEMPTED, reason::EVICTED].contains(&self.notice.reason.as_str())
    }
}

fn sequel(case: &Case<'_>, workload: &Workload) -> Option<Sequel> {
    case.pod.would_return().then(|| Sequel::of(case.pod, case.snapshot, &case.flavors(), workload))
}

/// For a Workload that no longer permits its pod to run.
pub fn ordered(case: &Case<'_>, workload: &Workload) -> Eviction {
    let message = match workload.eviction() {
        Some(it) if it.reason == PREEMPTED => {
            let by = case.subject.preemptor.as_ref().map(|it| it.description());
            let by = by.map(|it| format!("Displaced by {it}. ")).unwrap_or_default();
            let notice = Notice::new(reason::PREEMPTED, by + &it.message);
            return Eviction { notice, sequel: sequel(case, workload) };
        }
        Some(it) => format!("{}: {}", it.reason, it.message),
        None if !workload.active => "Deactivated: The workload is deactivated".into(),
        None => "The workload is no longer admitted".into(),
    };
    // A new pod would get a new Workload, and so undo the deactivation.
    let sequel = sequel(case, workload).filter(|_| workload.active && !workload.was_deactivated());
    Eviction {
        notice: Notice::new(reason::EVICTED, message),
        sequel: sequel.map(|it| it.backing_off(case.pod, SignedDuration::ZERO, case.now)),
    }
}

/// For a pod that has had no node for too long. `why` says what keeps it off the nodes.
pub fn timed_out(case: &Case<'_>, workload: &Workload, gain: &Gain, why: &str) -> Eviction {
    let timeout = case.rules.placement_timeout.unwrap_or_default();
    let purpose = match gain {
        Gain::Work { description, .. } => format!("its quota is freed for {description}"),
        Gain::Flavor(other) => format!("it moves to flavor {other}"),
    };
    let sequel =
        sequel(case, workload).map(|it| it.after_timeout(case.pod, gain, timeout, case.now));
    let message = format!("On no node for too long, so {purpose}. {why}");
    Eviction { notice: Notice::new(reason::PLACEMENT_TIMEOUT, message), sequel }
}

/// Whether a pod whose copy was saved is not going to be deleted after all, or wants no sequel.
pub fn is_called_off(case: &Case<'_>, step: &Step) -> bool {
    let pod = case.pod;
    let runs_on = case
        .workload
        .is_some_and(|it| it.permits_running() && (pod.node.is_some() || pod.is_released_by(it)));
    let stays =
        pod.deletion_due.is_none() && !pod.is_disrupted && (pod.phase != Phase::Live || runs_on);
    (stays || !pod.asks_to_return) && !matches!(step, Step::Evict(_))
}
