//! The one thing to do next for a pod.
//!
//! The precedence is fixed: gone, stopped, evicted, released, waiting.

use std::{cmp::Reverse, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::{Release, Submission, notice, reason, release::further_classes, submission::Applicant};
use crate::{
    compat::Image,
    model::{
        Condition, Notice, Phase, Pod, Taint, Template, Toleration, Workload, condition, eviction,
    },
    placement::Site,
};

/// How long past its grace period a terminating pod keeps its quota.
const TERMINATION_MARGIN: SignedDuration = SignedDuration::from_secs(10);
/// Waits shorter than this are not worth a condition and an Event.
const QUIET_START: SignedDuration = SignedDuration::from_secs(2);
/// How long Kueue has to give a reason. Version 0.19 gives none for most of a run of like Workloads.
const KUEUES_SILENCE: SignedDuration = SignedDuration::from_secs(5);

/// A pod, if it still exists, and the Workloads that name it.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub pod: Option<Arc<Pod>>,
    pub workloads: Vec<Arc<Workload>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Nothing to do until something changes or, if given, the time comes.
    Rest(Option<Timestamp>),
    /// Tell the pod's owner why it waits, or that it no longer does.
    Notify(Notice),
    Submit(Submission),
    /// Put our marker on a Workload that the Go controller made.
    Adopt(Arc<Workload>),
    /// Change the flavors that a pending Workload may get.
    Resteer(Arc<Workload>, Template),
    /// Delete a Workload, for the given reason.
    Withdraw(Arc<Workload>, &'static str),
    /// Give back the quota of a Workload that was evicted before its pod was released.
    Requeue(Arc<Workload>),
    Release(Arc<Workload>, Release),
    /// Append tolerations for more node classes to a released pod that has no node yet.
    Widen(Vec<Toleration>),
    /// Set PodsReady or Finished.
    Mirror(Arc<Workload>, Condition),
    /// Set Finished although the pod has not been seen to stop.
    Abandon(Arc<Workload>, Condition),
    /// Delete the pod.
    Evict(Notice),
}

impl Step {
    /// Whether the step deletes something or frees quota that a pod may be using. Those are taken
    /// only if fresh reads lead to them too.
    pub fn needs_confirmation(&self) -> bool {
        matches!(self, Self::Withdraw(..) | Self::Requeue(_) | Self::Evict(_))
    }
}

/// `images` is `None` while look-ups are under way. Only a pod that seeks a node needs any.
pub fn next_step(
    subject: &Subject,
    site: Site<'_>,
    images: Option<&[Image]>,
    now: Timestamp,
) -> Step {
    let Some(pod) = subject.pod.as_deref() else { return after_pod(&subject.workloads) };
    let released_by = |workload: &Workload| pod.released_by.as_ref() == Some(&workload.uid);

    let mut workloads: Vec<_> =
        subject.workloads.iter().filter(|it| it.marked || pod.queue.is_some()).collect();
    workloads
        .sort_by_key(|it| (Reverse((released_by(it), it.holds_quota())), it.created, &it.name));
    if let Some(&unmarked) = workloads.iter().find(|it| !it.marked) {
        return Step::Adopt(unmarked.clone());
    }
    if let Some(&surplus) = workloads.iter().skip(1).find(|it| !it.deleting) {
        return Step::Withdraw(surplus.clone(), "the pod has another Workload");
    }
    let workload = workloads.first().copied();

    if pod.phase != Phase::Live || pod.deletion_due.is_some() {
        return workload.map_or(Step::Rest(None), |it| winding_down(pod, it, now));
    }
    if let Some(workload) = workload {
        if workload.deleting {
            return Step::Rest(None);
        }
        if workload.is(condition::FINISHED) {
            return Step::Withdraw(workload.clone(), "it is finished and its pod is not");
        }
        let let_in = released_by(workload) || let_in_unrecorded(pod, workload, site);
        if let_in && !workload.permits_running() {
            return Step::Evict(eviction_notice(workload));
        }
        if released_by(workload) {
            let further =
                images.filter(|_| pod.seeks_node()).map(|it| further_classes(pod, site, it));
            return further
                .filter(|it| !it.is_empty())
                .map_or_else(|| running(pod, workload, now), Step::Widen);
        }
        if workload.holds_quota() && workload.eviction().is_some() {
            return Step::Requeue(workload.clone());
        }
    }
    match (&pod.queue, images, workload) {
        // The last word, as no watch shows the pod once its Workload is gone.
        (None, _, Some(_))
            if pod.waiting.as_ref().is_some_and(|it| it.reason != reason::NOT_QUEUED) =>
        {
            Step::Notify(Notice::new(reason::NOT_QUEUED, "The pod has left the queue"))
        }
        (None, _, Some(workload)) => Step::Withdraw(workload.clone(), "the pod has left the queue"),
        (None, _, None) | (_, None, _) => Step::Rest(None),
        (Some(queue), Some(images), _) => {
            waiting(&Applicant::new(pod, queue, site, images), workload, now)
        }
    }
}

/// A finished Workload holds nothing, so it is left to the garbage collector if it has an owner.
fn after_pod(workloads: &[Arc<Workload>]) -> Step {
    let ours = workloads.iter().filter(|it| it.marked && !it.deleting);
    let mut left_over = ours.filter(|it| !it.owned || !it.is(condition::FINISHED));
    left_over.next().map_or(Step::Rest(None), |it| Step::Withdraw(it.clone(), "its pod is gone"))
}

fn winding_down(pod: &Pod, workload: &Arc<Workload>, now: Timestamp) -> Step {
    if workload.is(condition::FINISHED) {
        return Step::Rest(None);
    }
    let finished =
        |reason, message| Condition::new(condition::FINISHED, true, reason, message, now);
    let condition = match (pod.phase, pod.deletion_due) {
        (Phase::Succeeded, _) => finished("Succeeded", "The pod succeeded"),
        (Phase::Failed, _) => finished("Failed", "The pod failed"),
        (_, Some(due)) if pod.node.is_some() && workload.holds_quota() => {
            let deadline = due.checked_add(TERMINATION_MARGIN).unwrap_or(due);
            if now < deadline {
                return Step::Rest(Some(deadline));
            }
            let message = "The pod has outlasted its grace period, so its quota is freed";
            return Step::Abandon(workload.clone(), finished("Failed", message));
        }
        _ => finished("Failed", "The pod was deleted"),
    };
    Step::Mirror(workload.clone(), condition)
}

/// The Go controller left no record of a release but the toleration, and a pod's owner can remove
/// our record. Requeueing such a pod would hand out the quota that it runs on.
fn let_in_unrecorded(pod: &Pod, workload: &Workload, site: Site<'_>) -> bool {
    let key = &site.policy.admission_taint_key;
    let opens = |it: &Toleration| {
        it.key == *key
            && (pod.node.is_some()
                || (it.takes_any_value() && it.tolerates(&Taint::no_schedule(key, ""))))
    };
    workload.holds_quota()
        && workload.is(condition::ADMITTED)
        && pod.template.tolerations.iter().any(opens)
}

fn eviction_notice(workload: &Workload) -> Notice {
    match workload.eviction() {
        Some(it) if it.reason == eviction::PREEMPTED => Notice::new(reason::PREEMPTED, &it.message),
        Some(it) => Notice::new(reason::EVICTED, format!("{}: {}", it.reason, it.message)),
        None if !workload.active => {
            Notice::new(reason::EVICTED, "Deactivated: The workload is deactivated")
        }
        None => Notice::new(reason::EVICTED, "The workload is no longer admitted"),
    }
}

fn running(pod: &Pod, workload: &Arc<Workload>, now: Timestamp) -> Step {
    // An absent PodsReady already means "not started", so False is written only after True.
    if pod.ready != workload.is(condition::PODS_READY) {
        let (reason, message) = match (pod.ready, workload.condition(condition::PODS_READY)) {
            (false, _) => ("WaitForRecovery", "The pod is no longer ready"),
            (true, Some(_)) => ("Recovered", "The pod is ready again"),
            (true, None) => ("Started", "The pod is ready"),
        };
        let ready = Condition::new(condition::PODS_READY, pod.ready, reason, message, now);
        return Step::Mirror(workload.clone(), ready);
    }
    match pod.waiting {
        Some(_) => Step::Notify(Notice::new(
            reason::ADMITTED,
            format!("Admitted in queue {}", workload.queue),
        )),
        None => Step::Rest(None),
    }
}

fn waiting(applicant: &Applicant<'_>, workload: Option<&Arc<Workload>>, now: Timestamp) -> Step {
    let pod = applicant.pod;
    let tell = |notice| notify(pod, notice, pod.created + QUIET_START, now);
    let Some(workload) = workload else {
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
                Ok(release) if workload.permits_running() => {
                    return Step::Release(workload.clone(), release);
                }
                Ok(_) => {}
                // Submitting the same Workload again would only get the same answer, for ever.
                Err(notice) if would_recur(applicant, workload) => return tell(notice),
                Err(_) => return withdraw("the assigned flavors cannot run the pod"),
            },
            None => match applicant.submission() {
                Ok(wanted) if applicant.steers_like(workload, &wanted.template) => {}
                Ok(wanted) => return Step::Resteer(workload.clone(), wanted.template),
                Err(_) => return withdraw("the pod is held"),
            },
        }
    }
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

fn would_recur(applicant: &Applicant<'_>, workload: &Workload) -> bool {
    let mut assigned = workload.admission.iter().flat_map(|it| it.usage.keys());
    applicant.submission().is_ok_and(|wanted| applicant.steers_like(workload, &wanted.template))
        && applicant.choice.as_ref().ok().is_none_or(|choice| assigned.all(|it| choice.offers(it)))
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
