//! The placement timeout: which pods without a node stand in the way of work that could run.
//!
//! Time alone is no reason to delete a pod. While nodes are cordoned, out of stock or without a
//! scheduler, the next pod in line would only take its place, and be deleted in its turn.

mod search;

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
};

use jiff::{SignedDuration, Timestamp};

use self::search::TimeoutSearch;
use super::{
    Assessor, EvictionSettings, Member, PendingPod, ReconcileInput, group, readiness, reason,
    release::request_of,
};
use crate::{
    compat::Image,
    model::{
        ClusterQueue, Notice, Parking, Pod, PodId, PodSet, QueueingStrategy, Workload, condition,
    },
    placement::{ClusterSnapshot, fits_now},
};

/// How long Workloads are parked: enough to park them all, delete a pod and admit another.
const STEP_ASIDE: SignedDuration = SignedDuration::from_secs(30);
const PER_PARKING: SignedDuration = SignedDuration::from_millis(50);
/// Times in the API have whole seconds.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);

/// What becomes of one Workload.
#[derive(Clone, Debug, PartialEq)]
pub enum Timeout {
    /// Delete its pods.
    Delete(Beneficiary),
    /// Park it for this long. It would take the freed quota, and could not use it either.
    StepAside(SignedDuration),
}

/// What a deletion lets run.
#[derive(Clone, Debug, PartialEq)]
pub enum Beneficiary {
    /// A pending Workload.
    Work { namespace: String, name: String, description: String },
    /// The pod itself, created again, on this other flavor.
    Flavor(String),
    /// A spare pod of the group, in this member's slot. The other members stay.
    Spare { member: PodId, spare: PodId },
}

impl Beneficiary {
    /// Whether this pod, which is one of `members`, is to be deleted.
    pub fn is_at_cost_of(&self, pod: &Pod, members: &[Member]) -> bool {
        let Self::Spare { member, spare } = self else { return true };
        *member == pod.id && members.iter().any(|it| it.pod.id == *spare && it.pod.awaits_release())
    }
}

impl Timeout {
    pub fn parking(&self, workload: &Workload, now: Timestamp) -> Option<Parking> {
        let Self::StepAside(wait) = self else { return None };
        let message = "No node could take the pod now, so it lets work pass that can run";
        let parking = Parking::new(workload, Notice::new(reason::NO_ROOM, message));
        Some(Parking { until: Some(now + *wait), ..parking })
    }
}

/// A Workload, with each of its live pods and their images. One of Kueue's own jobs has none.
pub struct WorkloadPods<'a> {
    pub workload: &'a Workload,
    pub pods: Vec<(&'a Pod, Vec<Image>)>,
    /// Whether the pods' scheduler has done nothing since a node last changed or gained room.
    pub scheduler_is_silent: bool,
}

impl<'w> WorkloadPods<'w> {
    /// For a caller that does not follow the scheduler's activity.
    pub fn of(workload: &'w Workload, members: impl Iterator<Item = &'w Member>) -> Self {
        let pods = members.map(|it| (&*it.pod, it.images.clone().unwrap_or_default()));
        Self { workload, pods: pods.collect(), scheduler_is_silent: false }
    }

    /// The first pod of a pod set, and its images.
    fn first_of(&self, set: &PodSet) -> Option<&(&Pod, Vec<Image>)> {
        let is_of_set = |pod| self.workload.pod_set_of(pod).is_some_and(|it| it.name == set.name);
        self.pods.iter().find(|(pod, _)| is_of_set(&pod.id))
    }

    pub(super) fn pending_pod<'a>(
        &'a self,
        snapshot: ClusterSnapshot<'a>,
        set: &'a PodSet,
    ) -> Option<PendingPod<'a>> {
        let ((pod, images), workload) = (self.first_of(set)?, self.workload);
        Some(PendingPod::new(pod, &workload.queue, snapshot, images, Some((workload, set))))
    }
}

/// Deletions that together let one thing run. Workloads are named by UID.
#[derive(Debug, PartialEq)]
pub struct TimeoutDecision {
    pub beneficiary: Beneficiary,
    pub victims: Vec<String>,
    /// The Workloads ahead of the beneficiary, which have to be parked first.
    pub ahead: Vec<String>,
}

impl TimeoutDecision {
    /// What to do next, by Workload.
    pub fn timeouts(&self) -> impl Iterator<Item = (String, Timeout)> {
        let wait = STEP_ASIDE + PER_PARKING * self.ahead.len().try_into().unwrap_or(i32::MAX);
        let (workloads, timeout) = if self.ahead.is_empty() {
            (&self.victims, Timeout::Delete(self.beneficiary.clone()))
        } else {
            (&self.ahead, Timeout::StepAside(wait))
        };
        workloads.iter().map(move |uid| (uid.clone(), timeout.clone()))
    }
}

/// Whether a Workload's time is up, if all its pods have had no node for `unplaced`.
pub fn is_overdue(
    workload: &Workload,
    unplaced: SignedDuration,
    timeout: Option<SignedDuration>,
) -> bool {
    timeout.is_some_and(|it| unplaced >= it) || readiness::timed_out(workload).is_some()
}

/// Whether an admitter would consider the Workload now.
pub fn is_in_line(workload: &Workload) -> bool {
    workload.wants_quota() && workload.condition(condition::REQUEUED).is_none_or(|it| it.holds())
}

/// `overdue` hold quota and `waiting` are pending. `workloads` and `pods` are all that are queued.
pub fn timeout_decisions<'a>(
    snapshot: ClusterSnapshot<'_>,
    overdue: &[WorkloadPods<'_>],
    waiting: &[WorkloadPods<'_>],
    workloads: impl Iterator<Item = &'a Workload>,
    pods: impl Iterator<Item = &'a Pod>,
) -> Vec<TimeoutDecision> {
    let last_active = last_active(pods);
    let mut blockers: Vec<_> = overdue
        .iter()
        .filter(|it| is_stuck(snapshot, it, &last_active) || is_ignored_by_scheduler(it))
        .collect();
    // Prefer victims with a low priority, and then the newest.
    blockers.sort_by_key(|it| Reverse(waiting_order(it.workload)));
    let mut waiting = Vec::from_iter(waiting);
    waiting.sort_by_key(|it| waiting_order(it.workload));
    let mut search = TimeoutSearch::new(snapshot, blockers, workloads);

    let mut found = Vec::new();
    for blocker in search.blockers.clone() {
        found.extend(search.move_to_another_flavor(blocker));
    }
    let mut passed_over = Vec::<(&WorkloadPods<'_>, &ClusterQueue)>::new();
    let mut has_head = HashSet::new();
    for waiter in waiting {
        if search.blockers.is_empty() {
            break;
        }
        let Some(queue) = search.queue_of(waiter.workload) else { continue };
        if queue.strategy == QueueingStrategy::StrictFifo && !has_head.insert(&queue.name) {
            continue;
        }
        let Some(wanted) = search.placeable(waiter, queue) else {
            passed_over.push((waiter, queue));
            continue;
        };
        let Some(victims) = search.choose_victims(waiter, queue, &wanted) else { continue };
        let is_rival = |(rival, own): &&(&WorkloadPods<'_>, &ClusterQueue)| {
            shares_quota(own, queue) && !rival.pods.is_empty() && search.could_take(rival, &victims)
        };
        let ahead = passed_over.iter().filter(is_rival).map(|it| it.0.workload.uid.clone());
        let Workload { namespace, name, .. } = waiter.workload.clone();
        let description = waiter.workload.description();
        found.push(TimeoutDecision {
            beneficiary: Beneficiary::Work { namespace, name, description },
            victims: victims.iter().map(|it| it.uid.clone()).collect(),
            ahead: ahead.collect(),
        });
    }
    found
}

/// Decides to delete a group's member that has no node and `is_overdue`, if a spare pod could run
/// in its place. `pods` are all the queued pods.
pub fn replacement<'a>(
    snapshot: ClusterSnapshot<'_>,
    input: &ReconcileInput,
    is_overdue: impl Fn(&Pod) -> bool,
    pods: impl Iterator<Item = &'a Pod>,
    now: Timestamp,
) -> Option<TimeoutDecision> {
    let workload = input.workloads.first().filter(|it| it.permits_running())?;
    let last_active = last_active(pods);
    let is_stuck = |Member { pod, images, .. }: &Member| {
        let is_late = pod.lacks_node() && pod.is_released_by(workload) && is_overdue(pod);
        let pods = Vec::from_iter(images.iter().filter(|_| is_late).map(|it| (&**pod, it.clone())));
        // What keeps a member off a node that has room could keep the spare off too.
        let alone = WorkloadPods { workload, pods, scheduler_is_silent: true };
        is_stuck(snapshot, &alone, &last_active)
    };
    let assessor = Assessor { input, snapshot, settings: &EvictionSettings::default(), now };
    let (member, spare) = group::stuck_member_and_spare(assessor, is_stuck)?;
    let beneficiary = Beneficiary::Spare { member: member.id.clone(), spare: spare.id.clone() };
    Some(TimeoutDecision { beneficiary, victims: vec![workload.uid.clone()], ahead: vec![] })
}

/// When each scheduler last bound or refused one of these pods.
fn last_active<'a>(pods: impl Iterator<Item = &'a Pod>) -> HashMap<&'a str, Option<Timestamp>> {
    let mut last_active = HashMap::new();
    for pod in pods {
        let time = last_active.entry(pod.scheduler.as_str()).or_default();
        *time = pod.scheduled_at.max(*time);
    }
    last_active
}

/// The order in the queue, lowest first.
pub fn waiting_order(workload: &Workload) -> impl Ord + use<> {
    (Reverse(workload.priority.value), workload.created, workload.name.clone(), workload.version)
}

fn shares_quota(one: &ClusterQueue, other: &ClusterQueue) -> bool {
    one.name == other.name || (one.cohort.is_some() && one.cohort == other.cohort)
}

/// Whether a scheduler has refused all the pods, and would again. A pod that seems to fit counts
/// only if its scheduler is active and it has constraints that Tollgate does not model.
fn is_stuck(
    snapshot: ClusterSnapshot<'_>,
    entry: &WorkloadPods<'_>,
    last_active: &HashMap<&str, Option<Timestamp>>,
) -> bool {
    let is_refused = |(pod, images): &(&Pod, Vec<Image>)| {
        let demand = [request_of(snapshot, pod, &pod.template, images)];
        // A scheduler does not repeat an unchanged refusal. So an old one counts if the scheduler
        // has been active since the release, or if no node is open to the pod anyway.
        let active = last_active.get(pod.scheduler.as_str()).copied().flatten();
        let since_release =
            active.zip(pod.released_at).map(|(active, at)| active.duration_since(at));
        let is_current = pod.refused_since_release
            || since_release > Some(ROUNDING)
            || demand[0].open_nodes(snapshot).next().is_none();
        pod.unschedulable.is_some()
            && is_current
            && ((pod.other_constraints.is_some() && !entry.scheduler_is_silent)
                || !fits_now(snapshot, &demand))
    };
    !entry.pods.is_empty() && entry.pods.iter().all(is_refused)
}

/// Whether Kueue has timed out pods that no scheduler has tried. Deleting them helps only a waiting
/// pod that would not be ignored too.
fn is_ignored_by_scheduler(entry: &WorkloadPods<'_>) -> bool {
    readiness::timed_out(entry.workload).is_some()
        && entry.pods.iter().any(|(pod, _)| pod.unschedulable.is_none())
}
