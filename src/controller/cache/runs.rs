//! Turns the changes to pods and Workloads into runs that start and end.

use std::{collections::HashMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::Cache;
use crate::{
    accounting::{Charge, Ending, Meter},
    admission::reason,
    estimate::History,
    model::{Phase, Pod, PodId, Workload, condition, eviction},
};

#[derive(Default)]
pub struct Runs {
    pub meter: Meter,
    pub history: Arc<History>,
    /// Not before the first lists are in, as a pod's charge comes from its Workload.
    is_following: bool,
    /// A standby keeps these, in case the leader dies before it has logged them.
    unlogged: Vec<Ending>,
    is_logging: bool,
    /// Running pods that have left the watches. They may only have lost their queue label, so each
    /// is charged until its Workload lets it go.
    vanished: HashMap<PodId, Arc<Pod>>,
}

/// The API has whole seconds, so our own clock is the better one for what has only just happened.
fn moment(recorded: Option<Timestamp>, now: Timestamp) -> Timestamp {
    let earlier = recorded.filter(|it| now.duration_since(*it) > SignedDuration::from_secs(2));
    earlier.map_or(now, |it| it + SignedDuration::from_millis(500))
}

fn log(ending: &Ending) {
    let Ending { is_pod, name, uid, outcome, charge, wait_seconds, run_seconds, .. } = ending;
    tracing::info!(
        pod = is_pod.then_some(name),
        workload = (!is_pod).then_some(name),
        uid,
        outcome,
        queue = charge.queue,
        cluster_queue = charge.cluster_queue,
        flavors = ending.flavors(),
        resources = ending.resources(),
        wait_seconds,
        run_seconds,
        "ended"
    );
}

impl Runs {
    fn report(&mut self, ending: Ending) {
        if self.is_logging { log(&ending) } else { self.unlogged.push(ending) }
    }

    /// For a new leader, whose predecessor was last known to be alive at `time`.
    pub fn log_from(&mut self, time: Timestamp) {
        std::mem::take(&mut self.unlogged).iter().filter(|it| it.time >= time).for_each(log);
        self.is_logging = true;
    }

    pub fn forget_before(&mut self, time: Timestamp) {
        self.unlogged.retain(|it| it.time >= time);
        self.meter.forget_before(time);
    }
}

impl Cache {
    /// Takes in what runs, and what has finished and is still there.
    pub fn start_following_runs(&mut self) {
        let now = Timestamp::now();
        self.runs.is_following = true;
        for pod in Vec::from_iter(self.pods().cloned()) {
            self.start_pod(&pod, now);
            if pod.phase != Phase::Live {
                let finished =
                    self.workload_of(&pod.id).and_then(|it| it.since(condition::FINISHED));
                self.end_pod(&pod, finished, now);
            }
        }
        for workload in Vec::from_iter(self.shared_workloads().cloned()) {
            self.start_job(&workload, now);
            if workload.is(condition::FINISHED) {
                self.end_job(&workload, now);
            }
        }
    }

    /// For when the first list of Jobs is in.
    pub fn learn_owners_of_finished_jobs(&mut self) {
        let mut history = std::mem::take(&mut self.runs.history);
        for workload in self.workloads() {
            Arc::make_mut(&mut history).add_owner_of_job(workload, self.job_of(workload));
        }
        self.runs.history = history;
    }

    /// The stores must show the change already.
    pub(super) fn follow_pod(&mut self, old: Option<&Arc<Pod>>, new: Option<&Pod>) {
        if !self.runs.is_following {
            return;
        }
        let (now, old) = (Timestamp::now(), old.filter(|it| it.phase == Phase::Live));
        if let Some(gone) = old.filter(|it| self.pod(&it.id).is_none()) {
            let is_running = self.runs.meter.is_running(&gone.id.uid);
            if gone.deletion_due.is_some() || (is_running && !self.has_quota(&gone.id)) {
                self.end_pod(gone, None, now);
            } else if is_running {
                self.runs.vanished.insert(gone.id.clone(), gone.clone());
            }
        }
        let Some(pod) = new else { return };
        let was_live =
            self.runs.vanished.remove(&pod.id).is_some() || old.is_some_and(|it| it.id == pod.id);
        if (pod.phase == Phase::Live || was_live) && !self.runs.meter.is_running(&pod.id.uid) {
            self.start_pod(pod, now);
        }
        if pod.phase != Phase::Live && was_live {
            self.end_pod(pod, None, now);
        }
    }

    pub(super) fn follow_workload(&mut self, old: Option<&Workload>, new: Option<&Workload>) {
        if !self.runs.is_following {
            return;
        }
        let now = Timestamp::now();
        let vanished = old
            .into_iter()
            .flat_map(Workload::pods)
            .filter(|it| self.runs.vanished.contains_key(it));
        for id in Vec::from_iter(vanished.filter(|it| !self.has_quota(it))) {
            if let Some(pod) = self.runs.vanished.remove(id) {
                self.end_pod(&pod, None, now);
            }
        }
        let is_running = |it: &&Workload| it.holds_quota() && it.is(condition::ADMITTED);
        if let Some(old) = old.filter(|it| self.runs.meter.is_running(&it.uid)) {
            match new.filter(|it| it.uid == old.uid) {
                // A pod has adopted it, and is charged from now on.
                Some(new) if new.is_for_our_pods() => _ = self.runs.meter.end(&old.uid, now, false),
                Some(new) if is_running(&new) => {}
                new => self.end_job(new.unwrap_or(old), now),
            }
        }
        let Some(workload) = new.filter(is_running) else { return };
        self.start_job(workload, now);
        // A lone pod may have been resized, and any pod's release may have been seen first.
        let is_due = |id: &&PodId| workload.group.is_none() || !self.runs.meter.is_running(&id.uid);
        for pod in
            Vec::from_iter(workload.pods().filter(is_due).filter_map(|it| self.pod(it)).cloned())
        {
            if pod.phase == Phase::Live {
                self.start_pod(&pod, now);
            }
        }
    }

    fn has_quota(&self, pod: &PodId) -> bool {
        self.workload_of(pod).is_some_and(|it| it.holds_quota())
    }

    fn start_pod(&mut self, pod: &Pod, now: Timestamp) {
        if pod.released_by.is_none() {
            return;
        }
        // A member that has succeeded has no slot any more.
        let of_group = || self.group_workload(&pod.group_id()?).filter(|it| pod.is_released_by(it));
        let Some(workload) = self.workload_of(&pod.id).or_else(of_group) else { return };
        let Some(charge) = Charge::of_pod(pod, workload) else { return };
        // A pod's owner can write the time of its release, and not that of its admission.
        let started = moment(pod.released_at.max(workload.since(condition::ADMITTED)), now);
        let queued = moment(Some(pod.queued_since.unwrap_or(pod.created)), started);
        self.runs.meter.hold(&pod.id.uid, charge, (queued, started), now);
    }

    /// `finished` is for a pod whose status has no times.
    fn end_pod(&mut self, pod: &Pod, finished: Option<Timestamp>, now: Timestamp) {
        let recorded = pod.timing.finished.filter(|it| Some(*it) >= pod.released_at).or(finished);
        let (time, runs) = (moment(recorded, now), &mut self.runs);
        let is_preempted = pod.marked_for_eviction.as_deref() == Some(reason::PREEMPTED);
        let run = runs.meter.end(&pod.id.uid, time, is_preempted);
        if run.is_some() || pod.queue.is_some() {
            Arc::make_mut(&mut runs.history).add_pod(pod, Some(time));
            runs.report(Ending::of_pod(pod, run, time));
        }
    }

    fn start_job(&mut self, workload: &Workload, now: Timestamp) {
        let admitted = workload.since(condition::ADMITTED);
        let is_here = !workload.is_for_our_pods() && !self.cluster.is_dispatched(workload);
        if let Some(charge) = Charge::of_job(workload).filter(|_| is_here && admitted.is_some()) {
            let started = moment(admitted, now);
            let queued = workload.since(condition::REQUEUED).unwrap_or(workload.created);
            self.runs.meter.hold(
                &workload.uid,
                charge,
                (moment(Some(queued), started), started),
                now,
            );
        }
    }

    fn end_job(&mut self, workload: &Workload, now: Timestamp) {
        let time = moment(workload.since(condition::FINISHED), now);
        let is_preempted = workload.eviction().is_some_and(|it| it.reason == eviction::PREEMPTED);
        let job = self.job_of(workload).cloned();
        if let Some(run) = self.runs.meter.end(&workload.uid, time, is_preempted) {
            Arc::make_mut(&mut self.runs.history).add_job(workload, job.as_ref());
            self.runs.report(Ending::of_job(workload, run, time));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{at, pod, workload};

    #[test]
    fn a_pod_that_drops_its_queue_label_is_charged_until_its_workload_lets_it_go() {
        let mut cache = Cache::default();
        cache.start_following_runs();
        let released =
            Pod { released_by: Some("w".into()), released_at: Some(at(0)), ..pod("cpu=2") };
        let admitted = workload("w", "cpu=2").admitted_to("spot");
        let is_running = |cache: &Cache| cache.runs.meter.is_running(&released.id.uid);
        // A standby can see the release before the admission.
        cache.set_pod(0, "ns/pod", Some(released.clone()));
        cache.set_workload("ns/w", Some(admitted.clone()));
        cache.set_pod(0, "ns/pod", None);
        assert!(is_running(&cache) && cache.runs.unlogged.is_empty());
        cache.set_workload("ns/w", Some(admitted.with(condition::FINISHED, true, "")));
        assert!(!is_running(&cache));
        assert_eq!(Vec::from_iter(cache.runs.unlogged.iter().map(Ending::resources)), ["cpu=2"]);
    }

    #[test]
    fn a_job_loses_its_work_only_to_a_preemption_and_each_end_is_noted_once() {
        let job = Workload { pod: None, marked: false, ..workload("job", "cpu=1") };
        let admitted = job.clone().admitted_to("spot");
        for (last, outcome, has_lost) in [
            (Some(job.with(condition::EVICTED, true, eviction::PREEMPTED)), "Preempted", true),
            (Some(admitted.clone().with(condition::FINISHED, true, "Failed")), "Failed", false),
            (None, "Deleted", false),
        ] {
            let mut cache = Cache::default();
            cache.set_workload("ns/job", Some(admitted.clone()));
            cache.start_following_runs();
            cache.set_workload("ns/job", last);
            cache.set_workload("ns/job", None);
            cache.runs.meter.count_until(Timestamp::now());
            let lost = cache.runs.meter.totals.resources.values().any(|it| it.lost > 0.0);
            let outcomes = Vec::from_iter(cache.runs.unlogged.iter().map(|it| it.outcome));
            assert_eq!((outcomes, lost), (vec![outcome], has_lost));
        }
    }
}
