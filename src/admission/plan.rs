//! Turns an assessment into writes. Skips what is written already, and delays short-lived reasons.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    Assessment, BypassFinding, Eviction, PodAction, PodAssessment, WorkloadChange, bypass::Penalty,
    fail_fast, reason, status::is_ours,
};
use crate::model::{Notice, Pod};

/// Waits shorter than this are not worth a condition and an Event.
const NOTICE_DELAY: SignedDuration = SignedDuration::from_secs(2);
/// How long Kueue has to give a reason. Version 0.19 gives none for most identical Workloads.
const KUEUE_REASON_DELAY: SignedDuration = SignedDuration::from_secs(5);
/// How long a pod that has lost its Workload has to be admitted again.
const READMISSION_GRACE: SignedDuration = SignedDuration::from_secs(60);

/// The pods' steps are taken first, and then the Workload is changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub pods: Vec<(Arc<Pod>, PodStep)>,
    pub change: Option<WorkloadChange>,
    /// As in [`Assessment`].
    pub resubmit: bool,
}

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a plan is made and dropped in one reconcile")]
pub enum PodStep {
    /// Nothing to write until something changes or, if given, the time comes.
    Wait(Option<Timestamp>),
    /// Set the condition that says why the pod waits, or that it no longer does.
    Notify(Notice),
    /// Set the pod's phase to Failed, for this reason.
    Fail(Notice),
    /// Set the condition that reports a bypass or, with `None`, that it has ended.
    Flag(Option<Notice>),
    /// Delete the pod's saved copy.
    DiscardCopy,
    Act(PodAction),
}

impl PodStep {
    pub fn is_write(&self) -> bool {
        !matches!(self, Self::Wait(_))
    }

    /// The same step, but a wait ends at `time` at the latest.
    fn until(self, time: Option<Timestamp>) -> Self {
        match self {
            Self::Wait(other) => Self::Wait(other.into_iter().chain(time).min()),
            step => step,
        }
    }
}

impl Plan {
    pub fn has_writes(&self) -> bool {
        self.resubmit || self.change.is_some() || self.pods.iter().any(|it| it.1.is_write())
    }

    /// Whether it ends or deletes something, frees quota that a pod may be using, or reports a bypass. The
    /// cache may be stale, so such a plan is followed only if fresh reads lead to it too.
    pub fn needs_confirmation(&self) -> bool {
        use PodStep::{Act, DiscardCopy, Fail, Flag};
        let mut steps = self.pods.iter().map(|(_, step)| step);
        self.resubmit
            || self.change.iter().any(|it| it.action.gives_up_quota())
            || steps.any(|it| {
                matches!(it, Act(PodAction::Evict(_)) | Fail(_) | Flag(Some(_)) | DiscardCopy)
            })
    }
}

pub fn plan(Assessment { pods, mut change, resubmit }: Assessment, now: Timestamp) -> Plan {
    let changes_own_workload = change.iter().any(|it| !it.is_for_group());
    let step = |pod: PodAssessment| (pod.pod.clone(), step_for(pod, changes_own_workload, now));
    let mut pods = Vec::from_iter(pods.into_iter().map(step));
    // A lone pod gets one write at a time, as that write may change what its Workload needs. A
    // group's Workload must not wait for a member whose writes keep failing.
    match &pods[..] {
        [(_, PodStep::Wait(_))] if changes_own_workload => pods.clear(),
        // Nothing that is written for a stopped pod may keep its quota from being freed.
        [(pod, _)] if changes_own_workload && pod.is_live() => change = None,
        _ => {}
    }
    Plan { pods, change, resubmit }
}

fn step_for(assessed: PodAssessment, changes_own_workload: bool, now: Timestamp) -> PodStep {
    let pod = &assessed.pod;
    let own = match (assessed.action, assessed.notice) {
        (Some(action), _) => PodStep::Act(action),
        (None, Some(notice)) => match fail_fast::due(pod, &notice) {
            Some(due) if now < due => PodStep::Wait(Some(due)),
            Some(_) => PodStep::Fail(notice),
            None => notify(pod, notice, assessed.unexplained_since, now),
        },
        (None, None) => PodStep::Wait(None),
    };
    let (is_idle, own) =
        (!own.is_write() && !changes_own_workload, own.until(assessed.valid_until));
    let step = match assessed.bypass {
        Some(finding) => report_bypass(pod, finding, own, is_idle, now),
        None if pod.bypass.is_some() && is_idle && pod.is_live() && is_ours(pod) => {
            PodStep::Flag(None)
        }
        None => own,
    };
    let is_evicted = matches!(step, PodStep::Act(PodAction::Evict(_)));
    if assessed.has_stale_copy && !is_evicted { PodStep::DiscardCopy } else { step }
}

fn notify(
    pod: &Pod,
    notice: Notice,
    unexplained_since: Option<Timestamp>,
    now: Timestamp,
) -> PodStep {
    // These reasons only replace an earlier one, so a pod that starts at once costs no write.
    let is_needless = match notice.reason.as_str() {
        reason::ADMITTED => pod.waiting.is_none() && pod.admitted_notice.is_none(),
        reason::NOT_QUEUED => pod.waiting.iter().all(|it| it.reason == reason::NOT_QUEUED),
        _ => false,
    };
    let is_written =
        [&pod.waiting, &pod.admitted_notice].into_iter().flatten().any(|it| *it == notice);
    if is_needless || is_written {
        return PodStep::Wait(None);
    }
    let due = unexplained_since.map_or(pod.created + NOTICE_DELAY, |it| it + KUEUE_REASON_DELAY);
    let may_end_soon = pod.queue.is_some() && !notice.is_for_admitted_pod();
    if may_end_soon && now < due { PodStep::Wait(Some(due)) } else { PodStep::Notify(notice) }
}

/// A bypass is reported first, and the pod deleted later. In between, the pod takes its `own` step.
fn report_bypass(
    pod: &Pod,
    BypassFinding { notice, penalty }: BypassFinding,
    own: PodStep,
    is_idle: bool,
    now: Timestamp,
) -> PodStep {
    // For a pod that is stopping, any earlier report is enough.
    let is_leaving = notice.reason == reason::QUOTA_FREED_EARLY;
    let Some(reported) = pod.bypass.as_ref().filter(|it| it.reason == notice.reason || is_leaving)
    else {
        // This bypass has not happened yet, and most pods are admitted before it is worth a write.
        let due = pod.created + NOTICE_DELAY;
        let is_early = notice.reason == reason::UNTAINTED_NODE_IN_REACH && now < due;
        return if is_early { own.until(Some(due)) } else { PodStep::Flag(Some(notice)) };
    };
    let due = match penalty {
        Some(Penalty::Delete) => reported.since,
        // The time that Tollgate takes to submit the new Workload does not count against the pod.
        Some(Penalty::DeleteUnlessAdmitted { submitted }) if is_idle => {
            submitted.map_or(reported.since, |it| it.max(reported.since)) + READMISSION_GRACE
        }
        _ => return own,
    };
    if now < due {
        return own.until(Some(due));
    }
    let notice = Notice::new(reason::BYPASSED, notice.message);
    PodStep::Act(PodAction::Evict(Eviction { notice, resubmission: None }))
}
