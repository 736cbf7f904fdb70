//! The virtual clock, and the life of pods on it.
//!
//! Within one instant, pods leave, then arrive, then are admitted or preempted, then get nodes.

mod arrivals;
mod nodes;
mod queues;
mod timeouts;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap, VecDeque},
};

use jiff::Timestamp;

pub use self::arrivals::Stream;
use self::queues::{Gathering, Job};
use super::{
    Outcome, Time,
    input::{Prototype, Setup},
    intake::{Held, Intake},
    record::Record,
    scheduler::Scheduler,
};
use crate::{
    admission::timeout::Gain,
    model::{GroupId, PendingQueue},
    quota::Admitter,
};

/// Pods could otherwise preempt each other for ever.
const MOST_RETRIES: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    /// This pod's back-off ends.
    BackOff(usize),
    /// The placement timeout is due another look.
    Review,
}

/// What a pod that was created again has inherited.
#[derive(Default)]
struct Inheritance {
    queued_since: Option<Timestamp>,
    shape: Option<usize>,
}

pub struct World {
    pub now: Time,
    pub seed: u64,
    pub intake: Intake,
    pub scheduler: Scheduler,
    admitter: Admitter,
    pub streams: Vec<Stream>,
    /// In order of arrival.
    pub pods: Vec<Record>,
    /// Including those that are yet to arrive.
    pub unfinished: usize,
    /// The next arrival of each stream.
    arrivals: BinaryHeap<Reverse<(Time, usize)>>,
    /// These two may hold entries that are out of date.
    stops: BinaryHeap<Reverse<(Time, usize)>>,
    deadlines: VecDeque<(Time, usize)>,
    timers: BinaryHeap<Reverse<(Time, Timer)>>,
    /// The pods that are past their deadline and still have no node.
    overdue: BTreeSet<usize>,
    next_review: Time,
    is_review_set: bool,
    sequels: HashMap<usize, Inheritance>,
    jobs: HashMap<usize, Job>,
    job_count: usize,
    gatherings: BTreeMap<GroupId, Gathering>,
    /// The pods that may have a node and have none, by priority and then arrival.
    unplaced: PendingQueue<(Reverse<i32>, usize)>,
    /// The class in that line of each.
    unplaced_as: HashMap<usize, usize>,
    has_new_room: bool,
    /// Why the pods of each class in that line get no node.
    obstacles: HashMap<usize, Held>,
}

impl World {
    pub fn new(setup: Setup, seed: u64) -> Self {
        Self {
            now: 0,
            seed,
            scheduler: Scheduler::new(&setup, seed),
            admitter: Admitter::new(&setup.cluster),
            intake: Intake::new(setup),
            streams: vec![],
            pods: vec![],
            unfinished: 0,
            arrivals: BinaryHeap::new(),
            stops: BinaryHeap::new(),
            deadlines: VecDeque::new(),
            timers: BinaryHeap::new(),
            overdue: BTreeSet::new(),
            next_review: 0,
            is_review_set: false,
            sequels: HashMap::new(),
            jobs: HashMap::new(),
            job_count: 0,
            gatherings: BTreeMap::new(),
            unplaced: PendingQueue::default(),
            unplaced_as: HashMap::new(),
            has_new_room: false,
            obstacles: HashMap::new(),
        }
    }

    pub fn prototype(&self, pod: usize) -> &Prototype {
        &self.streams[self.pods[pod].prototype].prototype
    }

    pub fn name(&self, pod: usize) -> String {
        self.prototype(pod).name(self.pods[pod].copy)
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
        while self.deadlines.front().is_some_and(|it| !self.unplaced_as.contains_key(&it.1)) {
            self.deadlines.pop_front();
        }
        self.deadlines.front().copied()
    }

    pub fn next_time(&mut self) -> Option<Time> {
        let arrival = self.arrivals.peek().map(|it| it.0);
        let timer = self.timers.peek().map(|it| it.0.0);
        let others = [arrival, self.next_stop(), self.next_deadline()];
        others.into_iter().flatten().map(|it| it.0).chain(timer).min()
    }

    /// Does all that is due at `time`, which must be that of [`World::next_time`].
    pub fn step(&mut self, time: Time) {
        self.now = time;
        while let Some((_, pod)) = self.next_stop().filter(|it| it.0 == time) {
            let outcome = self.pods[pod].outcome;
            self.end(pod, if outcome == Outcome::Running { Outcome::Succeeded } else { outcome });
        }
        self.let_arrive();
        while let Some(&Reverse((_, timer))) = self.timers.peek().filter(|it| it.0.0 == time) {
            self.timers.pop();
            if let Timer::BackOff(pod) = timer {
                self.queue(pod);
            }
        }
        self.settle_quota();
        self.place();
        self.time_out();
    }

    fn end(&mut self, pod: usize, outcome: Outcome) {
        self.end_for(pod, outcome, None);
    }

    /// `gain` is what a placement timeout is for.
    fn end_for(&mut self, pod: usize, outcome: Outcome, gain: Option<&Gain>) {
        let queued_since =
            self.pods[pod].job.and_then(|it| self.jobs.get(&it)).map(|it| it.created);
        self.leave_node_or_line(pod);
        let record = &mut self.pods[pod];
        (record.ended, record.stops, record.outcome) = (Some(self.now), None, outcome);
        self.leave_job(pod);
        let Record { prototype, copy, retries, run_for, started, .. } = self.pods[pod];
        let is_deleted =
            matches!(outcome, Outcome::Preempted | Outcome::Evicted | Outcome::PlacementTimeout);
        if !is_deleted || !self.prototype(pod).pod.would_return() || retries >= MOST_RETRIES {
            self.unfinished -= 1;
            return;
        }
        let (back_off, shape) =
            if outcome == Outcome::Preempted { (0, None) } else { self.resubmission(pod, gain) };
        let (new, submitted) = (self.pods.len(), self.now);
        let queued_since = queued_since.filter(|_| started.is_none());
        if queued_since.is_some() || shape.is_some() {
            self.sequels.insert(new, Inheritance { queued_since, shape });
        }
        self.pods.push(Record {
            prototype,
            copy,
            retries: retries + 1,
            run_for,
            submitted,
            ..Record::default()
        });
        if back_off == 0 {
            self.queue(new);
        } else {
            self.timers.push(Reverse((self.now + back_off, Timer::BackOff(new))));
        }
    }

    /// Gives every pod that is waiting its reason.
    pub fn explain_waits(&mut self) {
        self.obstacles.clear();
        self.explain_queues();
        let mut unplaced = Vec::from_iter(self.unplaced_as.keys().copied());
        unplaced.sort_unstable();
        unplaced.into_iter().for_each(|it| self.pods[it].notice = Some(self.obstacle(it)));
    }

    /// Whether more is due to happen.
    pub fn is_unfinished(&self) -> bool {
        !self.arrivals.is_empty()
            || self.pods.iter().any(|it| it.stops.is_some())
            || !self.timers.is_empty()
            || self.deadlines.iter().any(|it| self.unplaced_as.contains_key(&it.1))
    }
}
