//! The image check as a Kueue AdmissionCheck: the next write that a job's Workload needs.
//!
//! Kueue compares a job with its Workload by containers, counts and tolerations. So the Workload's
//! node affinity is free to steer it, and never reaches the job. A Workload that no flavor suits is
//! deactivated. A check in Retry would hold it too, but it would then block a StrictFIFO queue, and
//! Kueue would not notice the check's return to Pending.

mod judge;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use jiff::Timestamp;

pub use self::judge::{Approval, Judge};
use super::reason;
use crate::{
    compat::Image,
    model::{
        AdmissionCheckState, Notice, Origin, Parking, PodUpdate,
        check::{Affinities, CheckEdits, CheckedWorkload, Role, Steered, state},
        condition, eviction,
    },
    placement::ClusterSnapshot,
};

/// Time enough to steer the Workload between its eviction and its return to the queue.
const FIRST_RETRY_SECONDS: u32 = 3;
/// For a Workload that can be neither steered nor deactivated, and has been evicted before.
const LATER_RETRY_SECONDS: u32 = 300;

pub const UNCHECKED_WITHOUT_REQUESTS: &str = "The images are not checked. The job requests nothing that \
    its queue counts, so Kueue gives it no flavor and applies no admission check";

#[derive(Clone, Debug, PartialEq)]
pub enum CheckStep {
    /// Nothing is to be done until something changes, or until this time.
    Wait(Option<Timestamp>),
    /// Set the state of our checks on the Workload.
    Answer(CheckAnswer),
    /// Make these the check's changes to the spec, and record what is known about the images.
    Edit(CheckEdits, Option<Notice>),
    /// Give back the quota of an evicted Workload that has no job to do so.
    Requeue,
    /// Only emit this Event.
    Warn(Notice),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CheckAnswer {
    pub state: &'static str,
    pub message: String,
    pub updates: Vec<PodUpdate>,
    pub requeue_after_seconds: u32,
    /// For the job's owner.
    pub event: Option<Notice>,
    /// Set if the images were judged.
    pub verdict: Option<&'static str>,
}

impl CheckAnswer {
    fn new(state: &'static str, message: &str) -> Self {
        Self { state, message: message.into(), ..Self::default() }
    }
}

/// `images` has those of each pod set, and is `None` while look-ups are under way. `is_recorded`
/// says whether the Workload's annotation has all that registries have said of them.
pub fn next_step(
    job: &CheckedWorkload,
    images: Option<&[Vec<Image>]>,
    is_recorded: bool,
    snapshot: ClusterSnapshot<'_>,
    now: Timestamp,
) -> CheckStep {
    let ours = |it: &&AdmissionCheckState| snapshot.cluster.is_image_check(&it.name);
    let states = job.workload.checks.iter().filter(ours).collect();
    let judge = images.map(|it| Judge::new(job, it, snapshot));
    let check = Check { job, states, judge, is_recorded, snapshot, now };
    let step = if job.workload.holds_quota() { check.with_quota() } else { check.in_line() };
    step.unwrap_or(CheckStep::Wait(None))
}

/// Why the Workload's images are not judged, if they are not.
pub fn exemption(job: &CheckedWorkload, snapshot: ClusterSnapshot<'_>) -> Option<&'static str> {
    let (cluster, workload) = (snapshot.cluster, &job.workload);
    let queue = cluster.queue_of_workload(workload);
    match job.role {
        Role::OwnPods => Some("Tollgate checks the images as it releases the pods"),
        Role::Resize => Some("The job is running already"),
        _ if cluster.is_dispatched(workload) || queue.is_some_and(|it| cluster.dispatches(it)) => {
            Some("The job runs on a worker cluster, whose nodes are not known here")
        }
        Role::Job if workload.has_variants || queue.is_some_and(|it| it.admits_concurrently) => {
            Some("Kueue admits it through variants, each of which is checked")
        }
        _ if queue.is_some_and(|it| cluster.image_checks_of(it).next().is_none()) => {
            Some("Its ClusterQueue has no image check")
        }
        _ if queue.is_none() && !cluster.has_image_check() => Some("There is no image check"),
        _ => None,
    }
}

/// Whether [`next_step`] would go by the images.
pub fn needs_images(job: &CheckedWorkload, snapshot: ClusterSnapshot<'_>) -> bool {
    job.awaits_admission()
        && (job.workload.active || job.is_held())
        && snapshot.cluster.queue_of_workload(&job.workload).is_some()
        && exemption(job, snapshot).is_none()
}

/// Its methods return `None` if no write is needed.
struct Check<'a> {
    job: &'a CheckedWorkload,
    /// Kueue lists a check that is only for some flavors once it has assigned one of them.
    states: Vec<&'a AdmissionCheckState>,
    judge: Option<Judge<'a>>,
    is_recorded: bool,
    snapshot: ClusterSnapshot<'a>,
    now: Timestamp,
}

impl Check<'_> {
    fn with_quota(&self) -> Option<CheckStep> {
        let workload = &self.job.workload;
        if workload.eviction().is_some() {
            return self.void_approval().or_else(|| self.requeue());
        }
        // Someone else has lifted the hold. If its record stayed, we would undo their next stop.
        if workload.active && self.job.edits.hold.is_some() {
            return Some(CheckStep::Edit(
                CheckEdits { hold: None, ..self.job.edits.clone() },
                None,
            ));
        }
        if self.states.is_empty() {
            return self.warn_if_unchecked();
        } else if !workload.active || self.is(state::RETRY) {
            return None;
        }
        let is_admitted = workload.is(condition::ADMITTED);
        let late = is_admitted.then_some("The job was admitted before the check applied to it");
        if let Some(why) = exemption(self.job, self.snapshot).or(late) {
            let is_answered = self.states.iter().all(|it| it.state == state::READY);
            return self.answer(CheckAnswer::new(state::READY, why)).filter(|_| !is_answered);
        }
        let judge = self.judge.as_ref()?;
        if let Some(notice) = self.lost_selector(judge).filter(|_| !self.is(state::READY)) {
            return self.hold(Parking::new(workload, notice));
        }
        match judge.approval(workload.admission.as_ref()?) {
            Ok(approval) => self.approve(judge, approval),
            // Losing knowledge takes no approval back.
            Err(it) if self.is(state::READY) && it.reason == reason::UNKNOWN_COMPATIBILITY => None,
            Err(objection) => self.withdraw(judge, objection),
        }
    }

    fn warn_if_unchecked(&self) -> Option<CheckStep> {
        let has_no_flavor = self.job.workload.flavors().next().is_none();
        let warning = Notice::new(reason::NO_FLAVOR_ASSIGNED, UNCHECKED_WITHOUT_REQUESTS);
        (has_no_flavor && exemption(self.job, self.snapshot).is_none())
            .then_some(CheckStep::Warn(warning))
    }

    /// Set if an evicted job had a node selector, and nothing is known now of why. That selector is
    /// the only record that a job which passed at once leaves, and a new approval would drop it.
    fn lost_selector(&self, judge: &Judge<'_>) -> Option<Notice> {
        let had_selector = self.states.iter().any(|it| !it.pod_set_updates.is_empty());
        let why = judge.why_nothing_is_known().filter(|_| had_selector && self.can_edit())?;
        let message = format!("The images ran on only some nodes, and cannot be judged now: {why}");
        Some(Notice::new(reason::UNKNOWN_COMPATIBILITY, message))
    }

    /// An approval is reviewed for as long as another check keeps the job waiting.
    fn approve(&self, judge: &Judge<'_>, approval: Approval) -> Option<CheckStep> {
        let Approval { updates, message, warning, verdict, is_certain, doubt } = approval;
        if self.states.iter().all(|it| it.state == state::READY) {
            // Kueue refuses a change to the updates of a check that stays Ready.
            let has_changed =
                is_certain && self.states.iter().any(|it| it.pod_set_updates != updates);
            let review = CheckAnswer::new(state::PENDING, "The nodes or images have changed");
            return self.answer(review).filter(|_| has_changed);
        }
        if !updates.is_empty() && self.would_provision_blindly(judge) {
            let why = "The autoscaler has to be told which nodes can run the images";
            return self.withdraw(judge, Notice::new(reason::STEERED, why));
        }
        let has_better = || judge.steering().is_ok_and(|it| self.would_change(&it));
        if let Some(doubt) = doubt.filter(|_| self.can_edit() && has_better()) {
            let why = format!("Another flavor raises no doubt about the images: {doubt}");
            return self.withdraw(judge, Notice::new(reason::STEERED, why));
        }
        let ready = CheckAnswer::new(state::READY, &message);
        self.answer(CheckAnswer { updates, event: warning, verdict: Some(verdict), ..ready })
    }

    /// A ProvisioningRequest is made from the Workload's pod sets, without other checks' updates.
    fn would_provision_blindly(&self, judge: &Judge<'_>) -> bool {
        let provisions = |check: &AdmissionCheckState| {
            self.snapshot.cluster.is_provisioning_check(&check.name)
                && check.state == state::PENDING
        };
        self.can_edit()
            && self.job.edits.steered.is_empty()
            && self.job.workload.checks.iter().any(provisions)
            && judge.steering().is_ok_and(|it| self.would_change(&it))
    }

    /// Takes back quota that the job cannot use. The pod sets cannot change until that is done.
    fn withdraw(&self, judge: &Judge<'_>, objection: Notice) -> Option<CheckStep> {
        let workload = &self.job.workload;
        let is_first = workload.condition(condition::REQUEUED).is_none();
        if !self.can_edit() {
            let seconds = if is_first { FIRST_RETRY_SECONDS } else { LATER_RETRY_SECONDS };
            return self.retry(objection, seconds);
        }
        let moving = Notice::new(reason::STEERED, &objection.message);
        let hold = match judge.steering() {
            Err(notice) => Parking::new(workload, notice),
            // Kueue would make the same choice again, and only another attempt can show otherwise.
            Ok(wanted) if !self.would_change(&wanted) => {
                Parking::with_back_off(workload, objection, self.now)
            }
            Ok(_) if is_first && !self.snapshot.cluster.kueue.is_old => {
                return self.retry(moving, FIRST_RETRY_SECONDS);
            }
            // A back-off can pass while Tollgate is down, and an old Kueue has none. Deactivation
            // leaves no such race.
            Ok(_) => Parking::new(workload, moving),
        };
        self.hold(hold)
    }

    fn retry(&self, why: Notice, requeue_after_seconds: u32) -> Option<CheckStep> {
        if !self.is_recorded {
            return Some(CheckStep::Edit(self.job.edits.clone(), None));
        }
        let retry = CheckAnswer::new(state::RETRY, &why.message);
        let is_news = why.reason != reason::STEERED && !self.is(state::RETRY);
        self.answer(CheckAnswer { requeue_after_seconds, event: is_news.then_some(why), ..retry })
    }

    /// Before 0.9, Kueue keeps an answer through an eviction, and would use it for the next flavors.
    fn void_approval(&self) -> Option<CheckStep> {
        let is_stale = self.is(state::READY) && self.job.role != Role::OwnPods;
        let updates = self.states.first()?.pod_set_updates.clone();
        self.answer(CheckAnswer { updates, ..CheckAnswer::new(state::PENDING, "") })
            .filter(|_| is_stale)
    }

    fn requeue(&self) -> Option<CheckStep> {
        let workload = &self.job.workload;
        let is_by_check = workload.eviction()?.reason == eviction::ADMISSION_CHECK;
        let is_by_us = self.job.is_held() || (is_by_check && self.has_retried());
        (is_by_us && workload.origin == Origin::Unclaimed).then_some(CheckStep::Requeue)
    }

    fn in_line(&self) -> Option<CheckStep> {
        let (job, workload) = (self.job, &self.job.workload);
        if let Some(step) = self.void_approval() {
            return Some(step);
        }
        if exemption(job, self.snapshot).is_some() {
            return self.let_go(CheckEdits::default(), None);
        }
        let cluster = self.snapshot.cluster;
        // While a flavor is missing the queue admits nothing, and what was decided has to stand.
        cluster.flavors_of(cluster.queue_of_workload(workload)?).ok()?;
        let judge = self.judge.as_ref().filter(|_| needs_images(job, self.snapshot))?;
        if self.lost_selector(judge).is_some() {
            return None;
        }
        if !self.can_edit() {
            return match judge.objection_without_steering(self.has_retried()) {
                Some(objection) => self.retry(objection, 0),
                None => self.let_go(job.edits.clone(), None),
            };
        }
        let held = job.edits.hold.as_ref().filter(|_| !workload.active);
        let hold = match (judge.steering(), held) {
            (Err(notice), _) => {
                let flavors = held.map(|it| it.flavors.clone()).unwrap_or_default();
                Parking { flavors, ..Parking::new(workload, notice) }
            }
            (Ok(wanted), Some(hold))
                if hold.backs_off_until(self.now).is_some() && !self.would_change(&wanted) =>
            {
                hold.clone()
            }
            (Ok(wanted), _) => return self.steer(judge, wanted),
        };
        let (answer, until) = (CheckAnswer::new(state::PENDING, &hold.message), hold.until);
        self.hold(hold).or_else(|| self.answer(answer)).or(Some(CheckStep::Wait(until)))
    }

    fn steer(&self, judge: &Judge<'_>, wanted: Affinities) -> Option<CheckStep> {
        let is_news = self.would_change(&wanted);
        let mut steered = BTreeMap::new();
        for (set, own) in self.job.workload.pod_sets.iter().zip(&self.job.pod_sets) {
            let from = own.pod.template.terms.clone();
            if let Some(to) = wanted.get(&set.name).filter(|it| **it != from) {
                steered.insert(set.name.clone(), Steered { from, to: to.clone() });
            }
        }
        let event = (is_news && !steered.is_empty()).then(|| judge.steering_notice(&wanted));
        self.let_go(CheckEdits { steered, hold: None, ..self.job.edits.clone() }, event)
    }

    /// Clears what the check said earlier, and only then makes `edits`. Kueue looks at a waiting
    /// Workload again when its spec changes, but not when a check does.
    fn let_go(&self, edits: CheckEdits, event: Option<Notice>) -> Option<CheckStep> {
        let is_outdated = self.job.edits.hold.is_some()
            || self.is(state::RETRY)
            || self.states.iter().any(|it| !it.pod_set_updates.is_empty());
        let cleared = self.answer(CheckAnswer::new(state::PENDING, ""));
        cleared.filter(|_| is_outdated).or_else(|| self.edit(edits, event))
    }

    fn hold(&self, hold: Parking) -> Option<CheckStep> {
        let mut edits = self.job.edits.clone();
        let is_news = hold.reason != reason::STEERED
            && edits.hold.as_ref().is_none_or(|it| it.reason != hold.reason);
        let event = is_news.then(|| hold.notice());
        edits.back_offs += u32::from(hold.until.is_some() && edits.hold.as_ref() != Some(&hold));
        edits.hold = Some(hold);
        self.edit(edits, event)
    }

    fn edit(&self, edits: CheckEdits, event: Option<Notice>) -> Option<CheckStep> {
        let (job, is_edited) = (self.job, edits.hold.is_some() || !edits.steered.is_empty());
        let is_done = edits == job.edits
            && job.is_labelled == is_edited
            && (edits.hold.is_none() || !job.workload.active)
            && (self.is_recorded || !is_edited);
        (!is_done).then_some(CheckStep::Edit(edits, event))
    }

    fn answer(&self, answer: CheckAnswer) -> Option<CheckStep> {
        let is_given = |it: &&AdmissionCheckState| {
            (&*it.state, &it.message, &it.pod_set_updates)
                == (answer.state, &answer.message, &answer.updates)
        };
        (!self.states.iter().all(is_given)).then_some(CheckStep::Answer(answer))
    }

    fn would_change(&self, wanted: &Affinities) -> bool {
        let mut sets = self.job.workload.pod_sets.iter();
        sets.any(|set| wanted.get(&set.name).is_some_and(|it| *it != set.template.terms))
    }

    fn can_edit(&self) -> bool {
        self.job.role == Role::Job && !self.job.workload.is_always_active
    }

    fn is(&self, state: &str) -> bool {
        self.states.iter().any(|it| it.state == state)
    }

    fn has_retried(&self) -> bool {
        self.is(state::RETRY)
            || self.states.iter().any(|it| self.job.retries.contains_key(&it.name))
    }
}
