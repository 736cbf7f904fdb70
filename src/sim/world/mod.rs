//! The virtual clock and the state of a run. Pods are referred to by their index in `World::pods`.
//!
//! Within one instant, pods leave, then arrive, then are admitted or preempted, then get nodes.

mod arrivals;
mod assess;
mod evictions;
mod groups;
mod kueue_jobs;
mod nodes;
mod queues;
mod readiness;
mod timeouts;
mod workloads;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, VecDeque},
    sync::Arc,
};

pub use self::arrivals::PodSource;
use self::{
    evictions::Inheritance,
    groups::GroupState,
    workloads::{AssessmentCache, SimulatedWorkload},
};
use super::{
    Outcome, Time,
    input::{PodManifest, Settings, Setup},
    interner::Interner,
    record::PodRecord,
    scheduler::Scheduler,
};
use crate::{
    model::{Cluster, GroupId, Notice, PendingQueue},
    quota::{Admitter, Rules},
};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Wakeup {
    /// This pod's back-off ends.
    BackOff(usize),
    /// The overdue pods are to be reviewed again.
    Review,
    /// This Workload's admission checks pass.
    Checked(usize),
    /// This Workload's pods have had all the time that `waitForPodsReady` gives them.
    NotReady(usize),
    /// This Workload's back-off after that ends.
    Requeue(usize),
}

#[derive(Default)]
pub struct World {
    pub now: Time,
    pub seed: u64,
    pub interner: Interner,
    pub scheduler: Scheduler,
    pub admitter: Admitter,
    pub sources: Vec<PodSource>,
    /// In order of arrival.
    pub pods: Vec<PodRecord>,
    /// Including those that are yet to arrive.
    pub unfinished: usize,
    /// The next arrival of each source, with its place in the input.
    arrivals: BinaryHeap<Reverse<(Time, usize, usize)>>,
    /// The first pod of each group.
    group_jobs: HashMap<GroupId, usize>,
    /// When pods leave their nodes, and when their placement timeouts pass. Some may be stale.
    stops: BinaryHeap<Reverse<(Time, usize)>>,
    deadlines: VecDeque<(Time, usize)>,
    wakeups: BinaryHeap<Reverse<(Time, Wakeup)>>,
    /// The pods that are past their deadline and still have no node.
    overdue: BTreeSet<usize>,
    next_review: Time,
    is_review_set: bool,
    /// What a resubmitted pod inherited or, once a pod is being deleted, what its copy will.
    resubmitted: HashMap<usize, Inheritance>,
    /// The shapes of such pods, by the old pod's placement and the flavors that they avoid.
    resubmitted_shapes: HashMap<(Option<usize>, Vec<String>), usize>,
    workloads: HashMap<usize, SimulatedWorkload>,
    workload_count: usize,
    cache: AssessmentCache,
    groups: BTreeMap<GroupId, GroupState>,
    /// The scheduling queue, by priority and then arrival. Identical pods form a class.
    unplaced: PendingQueue<(Reverse<i32>, usize)>,
    /// The class of each pod in that queue.
    unplaced_classes: HashMap<usize, usize>,
    has_new_room: bool,
    /// Under `waitForPodsReady`, the Workloads that have quota and a pod without a node.
    unready: BTreeSet<usize>,
    /// Quota that was held during admission checks: the placement, and from when until when.
    checked_holds: Vec<(usize, Time, Time)>,
    /// The pods on nodes that the admitter has to be told of, as no topology assignment has them.
    unassigned: BTreeSet<usize>,
    /// Why the pods of each class get no node.
    unschedulable_notices: HashMap<usize, Arc<Notice>>,
}

impl World {
    pub fn new(setup: Setup, seed: u64) -> Self {
        let scheduler = Scheduler::new(&setup, seed);
        let admitter = Admitter::new(Rules::Kueue, &setup.cluster).with_dormant_queues();
        Self { seed, scheduler, admitter, interner: Interner::new(setup), ..Self::default() }
    }

    pub fn manifest(&self, pod: usize) -> &PodManifest {
        &self.sources[self.pods[pod].source].manifest
    }

    pub fn cluster(&self) -> &Cluster {
        &self.interner.setup.cluster
    }

    /// Each time that quota was held for a pod: its placement, and from when until when.
    pub fn quota_holds(&self) -> impl Iterator<Item = (usize, Time, Option<Time>)> {
        let checked = self.checked_holds.iter().map(|&(it, from, until)| (it, from, Some(until)));
        self.pods
            .iter()
            .filter_map(|it| Some((it.placement?, it.admitted?, it.freed)))
            .chain(checked)
    }

    fn settings(&self) -> &Settings {
        &self.interner.setup.settings
    }

    /// The node that the pod has or had.
    pub fn node_name(&self, pod: usize) -> Option<&String> {
        self.pods[pod].node.map(|it| &self.scheduler.hosts[it].node.name)
    }

    fn next_stop(&mut self) -> Option<(Time, usize)> {
        while let Some(&Reverse((time, pod))) = self.stops.peek() {
            if self.pods[pod].stops == Some(time) {
                return Some((time, pod));
            }
            self.stops.pop();
        }
        None
    }

    fn next_deadline(&mut self) -> Option<(Time, usize)> {
        while self.deadlines.front().is_some_and(|it| !self.unplaced_classes.contains_key(&it.1)) {
            self.deadlines.pop_front();
        }
        self.deadlines.front().copied()
    }

    fn next_wakeup(&mut self) -> Option<(Time, Wakeup)> {
        while let Some(&Reverse((time, wakeup))) = self.wakeups.peek() {
            let is_stale = match wakeup {
                Wakeup::Checked(id) => {
                    let checking = self.workloads.get(&id).and_then(|it| it.checking.as_ref());
                    checking.is_none_or(|it| it.until != time)
                }
                Wakeup::NotReady(id) => !self.unready.contains(&id),
                _ => false,
            };
            if !is_stale {
                return Some((time, wakeup));
            }
            self.wakeups.pop();
        }
        None
    }

    pub fn next_time(&mut self) -> Option<Time> {
        let arrival = self.arrivals.peek().map(|Reverse((time, _, source))| (*time, *source));
        let wakeup = self.next_wakeup().map(|it| it.0);
        let others = [arrival, self.next_stop(), self.next_deadline()];
        others.into_iter().flatten().map(|it| it.0).chain(wakeup).chain(self.next_round()).min()
    }

    /// One that `blockAdmission` has put off takes place when the admitter next runs.
    fn next_round(&self) -> Option<Time> {
        let time = self.admitter.next_round().map(|it| it.as_millisecond() as Time);
        time.filter(|it| *it > self.now)
    }

    /// Does all that is due at `time`, which must be that of [`World::next_time`].
    pub fn step(&mut self, time: Time) {
        self.now = time;
        self.admitter.advance(assess::timestamp(time));
        while let Some((_, pod)) = self.next_stop().filter(|it| it.0 == time) {
            let outcome = self.pods[pod].outcome;
            self.end(pod, if outcome == Outcome::Running { Outcome::Succeeded } else { outcome });
        }
        self.create_due_pods();
        while let Some((_, wakeup)) = self.next_wakeup().filter(|it| it.0 == time) {
            self.wakeups.pop();
            match wakeup {
                Wakeup::BackOff(pod) => self.queue(pod),
                Wakeup::Review => {}
                Wakeup::Checked(id) => {
                    self.end_checks(id).into_iter().for_each(|it| self.release_all(id, &it))
                }
                Wakeup::NotReady(id) => self.evict_unready(id),
                Wakeup::Requeue(id) => self.enqueue(id),
            }
        }
        self.run_admitter();
        self.place();
        self.time_out();
    }

    fn end(&mut self, pod: usize, outcome: Outcome) {
        self.leave_node_or_queue(pod);
        let record = &mut self.pods[pod];
        (record.ended, record.stops, record.outcome) = (Some(self.now), None, outcome);
        if outcome == Outcome::Succeeded {
            self.start_next_completion(pod);
        }
        self.leave_workload(pod);
        if !self.resubmit(pod) {
            self.unfinished -= 1;
        }
    }

    /// Gives every pod that is waiting its reason.
    pub fn explain_waits(&mut self) {
        self.unschedulable_notices.clear();
        self.explain_groups();
        self.explain_queues();
        let mut unplaced = Vec::from_iter(self.unplaced_classes.keys().copied());
        unplaced.sort_unstable();
        unplaced
            .into_iter()
            .for_each(|it| self.pods[it].notice = Some(self.unschedulable_notice(it)));
    }

    /// Whether more is due to happen.
    pub fn is_unfinished(&self) -> bool {
        !self.arrivals.is_empty()
            || self.pods.iter().any(|it| it.stops.is_some())
            || !self.wakeups.is_empty()
            || self.next_round().is_some()
            || self.deadlines.iter().any(|it| self.unplaced_classes.contains_key(&it.1))
    }
}
