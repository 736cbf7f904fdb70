//! A queued pod that has not been released.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{
    Step, Submission, notice,
    parking::{Shortage, can_park, shortage_of_room},
    reason, resubmission,
    step::ReconcileInput,
    submission::PendingPod,
};
use crate::model::{Admission, Notice, Parking, Pod, Workload};

/// Waits shorter than this are not worth a condition and an Event.
pub const QUIET_START: SignedDuration = SignedDuration::from_secs(2);
/// How long Kueue has to give a reason. Version 0.19 gives none for most of a run of like Workloads.
const KUEUES_SILENCE: SignedDuration = SignedDuration::from_secs(5);

pub fn step(input: &ReconcileInput<'_>, pending_pod: &PendingPod<'_>) -> Step {
    let ReconcileInput { pod, now, .. } = *input;
    let tell = |notice| tell(pod, notice, now);
    let Some(workload) = input.workload else {
        return match (pending_pod.submission(), resubmission::back_off(pod, now)) {
            (Ok(_), Some((notice, end))) => tell(notice).until(end),
            (submission, _) => submission.map_or_else(tell, Step::Submit),
        };
    };
    let withdraw = |why| Step::DeleteWorkload(workload.clone(), why);

    // An inactive Workload is never replaced, as that would undo an administrator's decision.
    if !workload.active && workload.parking.is_none() {
        return report(pending_pod, workload, now);
    }
    if !pending_pod.is_represented_by(workload) {
        return withdraw("the pod has changed");
    }
    if pending_pod.cannot_be_provisioned(workload) {
        return withdraw("its admission check needs the pod's images");
    }
    match (&workload.parking, &workload.admission) {
        (Some(_), _) if workload.active => Step::Resume(workload.clone(), vec![]),
        // Kueue has yet to evict it.
        (Some(_), Some(_)) => Step::Wait(None),
        (Some(parking), None) => match (pending_pod.submission(), parking.backs_off_until(now)) {
            (Ok(wanted), None) => Step::Resume(workload.clone(), wanted.pod_sets),
            (Ok(_), Some(end)) => tell(parking.notice()).until(end),
            (Err(notice), _) => tell(notice),
        },
        (None, Some(admission)) => admitted(pending_pod, workload, admission, now),
        (None, None) => pending(input, pending_pod, workload),
    }
}

fn pending(
    input: &ReconcileInput<'_>,
    pending_pod: &PendingPod<'_>,
    workload: &Arc<Workload>,
) -> Step {
    let ReconcileInput { pod, now, .. } = *input;
    if let Some(parking) = input.state.timeout.as_ref().and_then(|it| it.parking(workload, now)) {
        return park(pending_pod, workload, parking, now);
    }
    match pending_pod.submission() {
        Ok(wanted) if !pending_pod.steers_like(&workload.pod_sets, &wanted.pod_sets) => {
            Step::Resteer(workload.clone(), wanted.pod_sets)
        }
        Err(notice) if notice.reason == reason::NO_ROOM && !workload.is_always_active => {
            let parking = Parking::for_room(workload, notice, [pending_pod].into_iter());
            park(pending_pod, workload, parking, now)
        }
        Err(_) if pending_pod.lost_spec().is_none() => {
            Step::DeleteWorkload(workload.clone(), "the pod is held")
        }
        _ => match resubmission::place_in_line(workload, [pod]) {
            Some(since) => Step::Backdate(workload.clone(), since),
            None => report(pending_pod, workload, now),
        },
    }
}

fn admitted(
    pending_pod: &PendingPod<'_>,
    workload: &Arc<Workload>,
    admission: &Admission,
    now: Timestamp,
) -> Step {
    let pod = pending_pod.pod;
    let withdraw = |why| Step::DeleteWorkload(workload.clone(), why);
    match pending_pod.release(workload, admission) {
        // Someone began to give this admission back, so it can never release the pod.
        Ok(_) if pod.revokes(workload) => withdraw("its admission is revoked"),
        Ok(release) if workload.permits_running() => {
            match shortage_of_room(workload, &[(pending_pod, &release)], now) {
                None => Step::Release(workload.clone(), release),
                Some(Shortage::WaitUntil(time)) => Step::Wait(Some(time)),
                Some(Shortage::Park(parking)) => park(pending_pod, workload, parking, now),
            }
        }
        Ok(_) => report(pending_pod, workload, now),
        Err(notice) if pending_pod.lost_spec().is_some() => {
            park(pending_pod, workload, Parking::new(workload, notice), now)
        }
        // Submitting the same Workload again would only get the same answer.
        Err(notice) if would_recur(pending_pod, workload) => {
            park(pending_pod, workload, Parking::with_back_off(workload, notice, now), now)
        }
        Err(_) => withdraw("the assigned flavors cannot run the pod"),
    }
}

fn park(
    pending_pod: &PendingPod<'_>,
    workload: &Arc<Workload>,
    parking: Parking,
    now: Timestamp,
) -> Step {
    if can_park(pending_pod.pod, workload, pending_pod.snapshot) {
        Step::Park(workload.clone(), parking)
    } else {
        tell(pending_pod.pod, parking.notice(), now)
    }
}

/// Says why a Workload that is as it should be has not been admitted.
pub fn report(pending_pod: &PendingPod<'_>, workload: &Workload, now: Timestamp) -> Step {
    let pod = pending_pod.pod;
    let tell = |notice| tell(pod, notice, now);
    let kueues = notice::kueues_reason(workload);
    match (kueues, &pending_pod.choice) {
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

fn would_recur(pending_pod: &PendingPod<'_>, workload: &Workload) -> bool {
    let is_same =
        |wanted: Submission| pending_pod.steers_like(&workload.pod_sets, &wanted.pod_sets);
    pending_pod.submission().is_ok_and(is_same) && pending_pod.is_still_offered(workload)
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
        Step::Wait(None)
    } else if now < not_before {
        Step::Wait(Some(not_before))
    } else {
        Step::Notify(notice)
    }
}
