//! A queued pod that has not been released.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Step, Submission, notice, reason, submission::Applicant};
use crate::model::{Notice, Pod, Workload};

/// Waits shorter than this are not worth a condition and an Event.
pub const QUIET_START: SignedDuration = SignedDuration::from_secs(2);
/// How long Kueue has to give a reason. Version 0.19 gives none for most of a run of like Workloads.
const KUEUES_SILENCE: SignedDuration = SignedDuration::from_secs(5);

pub fn step(applicant: &Applicant<'_>, workload: Option<&Arc<Workload>>, now: Timestamp) -> Step {
    let pod = applicant.pod;
    let tell = |notice| tell(pod, notice, now);
    let Some(workload) = workload else {
        if was_held_on_lost_evidence(applicant) {
            return Step::Rest(None);
        }
        return applicant.submission().map_or_else(tell, Step::Submit);
    };
    let withdraw = |why| Step::Withdraw(workload.clone(), why);

    // An inactive Workload is never replaced, as that would undo an administrator's decision.
    if workload.active {
        if !applicant.is_represented_by(workload) {
            return withdraw("the pod has changed");
        }
        match &workload.admission {
            Some(admission) => match applicant.release(workload, admission) {
                // Someone began to give this admission back, so it can never release the pod.
                Ok(_) if pod.revokes(workload) => return withdraw("its admission is revoked"),
                Ok(release) if workload.permits_running() => {
                    return Step::Release(workload.clone(), release);
                }
                Ok(_) => {}
                // Submitting the same Workload again would only get the same answer, for ever.
                Err(notice) if would_recur(applicant, workload) => return tell(notice),
                Err(_) => return withdraw("the assigned flavors cannot run the pod"),
            },
            None => match applicant.submission() {
                Ok(wanted) if applicant.steers_like(&workload.pod_sets, &wanted.pod_sets) => {}
                Ok(wanted) => return Step::Resteer(workload.clone(), wanted.pod_sets),
                Err(_) => return withdraw("the pod is held"),
            },
        }
    }
    report(applicant, workload, now)
}

/// Says why a Workload that is as it should be has not been admitted.
pub fn report(applicant: &Applicant<'_>, workload: &Workload, now: Timestamp) -> Step {
    let pod = applicant.pod;
    let tell = |notice| tell(pod, notice, now);
    let kueues = notice::kueues_reason(workload);
    match (kueues, &applicant.choice) {
        (None, Err(missing)) => tell(Notice::new(reason::QUEUE_NOT_READY, missing)),
        (Some(it), Err(_)) if it.reason == reason::PENDING => {
            tell(Notice::new(reason::QUEUE_NOT_READY, it.message))
        }
        (Some(it), _) => tell(it),
        (None, Ok(_)) => {
            let notice =
                Notice::new(reason::PENDING, format!("Waiting in queue {}", workload.queue));
            notify(pod, notice, workload.created + KUEUES_SILENCE, now)
        }
    }
}

/// After a restart during a registry outage, only the pod itself remembers what the registry said.
/// Unknown would release a pod that is known not to run.
pub fn was_held_on_lost_evidence(applicant: &Applicant<'_>) -> bool {
    let held = applicant.pod.waiting.as_ref().filter(|it| it.is_about_images());
    held.is_some_and(|held| applicant.images.iter().any(|it| it.lacks_evidence_for(&held.message)))
}

fn would_recur(applicant: &Applicant<'_>, workload: &Workload) -> bool {
    let is_same = |wanted: Submission| applicant.steers_like(&workload.pod_sets, &wanted.pod_sets);
    applicant.submission().is_ok_and(is_same) && applicant.is_still_offered(workload)
}

pub fn tell(pod: &Pod, notice: Notice, now: Timestamp) -> Step {
    notify(pod, notice, pod.created + QUIET_START, now)
}

/// The last word to a pod without a queue label, as no watch shows it once no Workload names it.
pub fn farewell(pod: &Pod) -> Option<Step> {
    let is_misled = pod.waiting.as_ref().is_some_and(|it| it.reason != reason::NOT_QUEUED);
    (pod.queue.is_none() && is_misled)
        .then(|| Step::Notify(Notice::new(reason::NOT_QUEUED, "The pod has left the queue")))
}

fn notify(pod: &Pod, notice: Notice, not_before: Timestamp, now: Timestamp) -> Step {
    let notice = match &pod.node {
        Some(node) => {
            let message =
                format!("The pod is on node {node} without admission. {}", notice.message);
            Notice::new(reason::RUNNING_WITHOUT_QUOTA, message)
        }
        None => notice,
    };
    if pod.waiting.as_ref() == Some(&notice) {
        Step::Rest(None)
    } else if now < not_before {
        Step::Rest(Some(not_before))
    } else {
        Step::Notify(notice)
    }
}
