//! The virtual clock, and the life of pods on it.
//!
//! Within one instant, pods leave, then arrive, then are admitted or preempted, then get nodes.

mod arrivals;
mod nodes;
mod queues;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap, VecDeque},
};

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
    model::{GroupId, Line},
    quota::Admitter,
};

/// Pods could otherwise preempt each other for ever.
const MOST_RETRIES: u32 = 1000;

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
    jobs: HashMap<usize, Job>,
    job_count: usize,
    gatherings: BTreeMap<GroupId, Gathering>,
    /// The pods that may have a node and have none, by priority and then arrival.
    unplaced: Line<(Reverse<i32>, usize)>,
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
            jobs: HashMap::new(),
            job_count: 0,
            gatherings: BTreeMap::new(),
            unplaced: Line::default(),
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
        [arrival, self.next_stop(), self.next_deadline()].into_iter().flatten().map(|it| it.0).min()
    }

    /// Does all that is due at `time`, which must be that of [`World::next_time`].
    pub fn step(&mut self, time: Time) {
        self.now = time;
        while let Some((_, pod)) = self.next_stop().filter(|it| it.0 == time) {
            let outcome = self.pods[pod].outcome;
            self.end(pod, if outcome == Outcome::Running { Outcome::Succeeded } else { outcome });
        }
        self.let_arrive();
        self.settle_quota();
        self.place();
        while let Some((_, pod)) = self.next_deadline().filter(|it| it.0 == time) {
            self.pods[pod].notice = Some(self.obstacle(pod));
            self.end(pod, Outcome::PlacementTimeout);
        }
        self.settle_quota();
        self.place();
    }

    fn end(&mut self, pod: usize, outcome: Outcome) {
        self.leave_node_or_line(pod);
        let record = &mut self.pods[pod];
        (record.ended, record.stops, record.outcome) = (Some(self.now), None, outcome);
        self.leave_job(pod);
        let (record, own) = (&self.pods[pod], &self.prototype(pod).pod);
        if outcome == Outcome::Preempted
            && own.asks_to_return
            && own.owner.is_none()
            && record.retries < MOST_RETRIES
        {
            let Record { prototype, copy, retries, run_for, .. } = *record;
            self.arrive(Record {
                prototype,
                copy,
                retries: retries + 1,
                run_for,
                ..Record::default()
            });
        } else {
            self.unfinished -= 1;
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
            || self.deadlines.iter().any(|it| self.unplaced_as.contains_key(&it.1))
    }
}
