//! Plays the admitter forward, from one end of a Workload to the next.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, HashMap},
};

use jiff::{SignedDuration, Timestamp};

use super::{
    Basis, Caveat, Grounds, Input,
    run_time::{End, after},
};
use crate::{
    model::QueueingStrategy,
    quota::{self, Admitter, AdmitterAction, ReleasedPods, Rules},
};

/// Kueue gathers the quota that is freed for this long, and then retries what it has set aside.
const REQUEUE_PERIOD: SignedDuration = SignedDuration::from_secs(1);
/// Workloads could otherwise preempt each other for ever.
const MOST_RUNS: u8 = 8;
/// A long backlog can spend minutes on searches for victims that find none. This is a fraction of a
/// second's worth, after which the play goes on without preemption.
const MOST_STEPS: u64 = 4_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    /// Its pods have ended.
    End {
        basis: Basis,
        is_overrun: bool,
    },
    /// The admitter has noticed that.
    Release,
    Requeue,
}

/// What the starts in one tree of cohorts, or one lone queue, have rested on so far.
#[derive(Default)]
struct Tree {
    grounds: Grounds,
    /// Its Workloads that hold quota and have no run time.
    endless: BTreeSet<usize>,
    next_requeue: Timestamp,
}

#[derive(Default)]
struct State {
    tree: usize,
    /// Whether freed quota is noticed only at the next requeue.
    is_batched: bool,
    /// Outdates the events of earlier runs.
    run: u8,
    is_evicted: bool,
    /// Its first start, which has no time if it comes after an end that has none.
    start: Option<(Option<Timestamp>, Grounds)>,
}

struct Play<'a> {
    input: &'a Input,
    admitter: Admitter,
    now: Timestamp,
    /// Each with the index of its Workload, and that Workload's run.
    events: BinaryHeap<Reverse<(Timestamp, Event, usize, u8)>>,
    states: Vec<State>,
    trees: Vec<Tree>,
    preempts: bool,
    /// False once work with no run time has been taken to end.
    has_times: bool,
}

/// When each Workload first gets quota, in the order of the input.
pub fn starts(input: &Input) -> Vec<(Option<Timestamp>, Grounds)> {
    let mut play = Play::new(input);
    for id in 0..input.work.len() {
        play.add(id);
    }
    play.admitter.note_freed_quota();
    play.schedule();
    play.run();
    // What starts only now waits for an unknown time, and what still does not would never start.
    play.has_times = false;
    play.stop_preempting();
    while play.end_the_endless() {
        play.run();
    }
    play.states.into_iter().map(|it| it.start.unwrap_or_default()).collect()
}

impl<'a> Play<'a> {
    fn new(input: &'a Input) -> Self {
        let Input { rules, cluster, work, now, .. } = input;
        let (mut numbers, mut of_queue) = (HashMap::new(), HashMap::new());
        for (name, queue) in &cluster.cluster_queues {
            // The first tree is for the Workloads of queues that are gone.
            let next = numbers.len() + 1;
            let tree = *numbers.entry(cluster.root_cohort(queue).ok_or(name)).or_insert(next);
            let is_batched = *rules == Rules::Kueue
                && !cluster.kueue.is_old
                && queue.strategy == QueueingStrategy::BestEffortFifo;
            of_queue.insert(name, (tree, is_batched));
        }
        let states = work.iter().map(|it| {
            let held = it.workload.held_admission().map(|it| &it.cluster_queue);
            let queue = held.or_else(|| quota::line_of(cluster, &it.workload));
            let (tree, is_batched) =
                queue.and_then(|it| of_queue.get(it)).copied().unwrap_or_default();
            State { tree, is_batched, ..State::default() }
        });
        let mut admitter = Admitter::new(*rules, cluster);
        admitter.advance(*now);
        Self {
            input,
            admitter,
            now: *now,
            events: BinaryHeap::new(),
            states: states.collect(),
            trees: (0..=numbers.len()).map(|_| Tree::default()).collect(),
            preempts: true,
            has_times: true,
        }
    }

    /// Takes a Workload as it is at the start.
    fn add(&mut self, id: usize) {
        let Input { rules, cluster, work, history, .. } = self.input;
        let (work, workload) = (&work[id], &work[id].workload);
        if let Some(mut held) = quota::holding(*rules, cluster, workload, &ReleasedPods::default())
        {
            self.states[id].is_evicted = held.is_evicted;
            held.is_evicted |= work.is_stopping();
            let end = match held.is_evicted {
                true => Some(work.end_of_grace(self.input, true, self.now)),
                false => work.end_of_this_run(history, self.now),
            };
            self.admitter.hold(id, held);
            self.expect(id, end);
        } else if let Some(time) = workload.requeue_at.filter(|_| *rules == Rules::Kueue) {
            self.events.push(Reverse((time.max(self.now), Event::Requeue, id, 0)));
        } else {
            self.enqueue(id, None);
            if quota::is_waiting_for_preempted(workload) {
                self.admitter.mark_preemptor(id);
            }
        }
    }

    /// It keeps its place, unless it is given a time of arrival.
    fn enqueue(&mut self, id: usize, arrival: Option<Timestamp>) {
        let Input { rules, cluster, work, .. } = self.input;
        let workload = &work[id].workload;
        if let Ok(request) = self.admitter.request_for(cluster, workload) {
            let since = quota::queue_order_timestamp(rules.configuration(cluster), workload);
            self.admitter.enqueue(id, request, arrival.unwrap_or(since));
        }
    }

    /// Sets when a holder's pods end, in place of any earlier expectation.
    fn expect(&mut self, id: usize, end: Option<End>) {
        let state = &mut self.states[id];
        let endless = &mut self.trees[state.tree].endless;
        if let Some(End { time, basis, is_overrun }) = end {
            endless.remove(&id);
            self.events.push(Reverse((time, Event::End { basis, is_overrun }, id, state.run)));
        } else {
            endless.insert(id);
        }
    }

    /// Returns whether there were any.
    fn end_the_endless(&mut self) -> bool {
        for id in self.trees.iter_mut().flat_map(|it| std::mem::take(&mut it.endless)) {
            self.events.push(Reverse((self.now, Event::Release, id, self.states[id].run)));
        }
        !self.events.is_empty()
    }

    fn stop_preempting(&mut self) {
        if std::mem::take(&mut self.preempts) {
            self.admitter.stop_preempting();
        }
    }

    fn run(&mut self) {
        while let Some(&Reverse((time, ..))) = self.events.peek() {
            if self.admitter.steps > MOST_STEPS {
                self.stop_preempting();
            }
            self.step(time);
        }
    }

    fn step(&mut self, time: Timestamp) {
        self.now = time;
        self.admitter.advance(time);
        while let Some(&Reverse((_, event, id, run))) =
            self.events.peek().filter(|it| it.0.0 <= time)
        {
            self.events.pop();
            if run == self.states[id].run {
                self.apply(event, id);
            }
        }
        self.schedule();
    }

    fn apply(&mut self, event: Event, id: usize) {
        let (state, work) = (&mut self.states[id], &self.input.work[id]);
        let tree = &mut self.trees[state.tree];
        match event {
            Event::End { basis, is_overrun } => {
                tree.grounds.basis.insert(basis);
                tree.grounds.caveats.extend(is_overrun.then_some(Caveat::Overruns));
                // A preemptor is never set aside, so it gets its victim's quota at once.
                let is_batched = state.is_batched && !state.is_evicted;
                if is_batched && tree.next_requeue < self.now {
                    tree.next_requeue = after(self.now, REQUEUE_PERIOD);
                }
                let time = if is_batched { tree.next_requeue } else { self.now };
                self.events.push(Reverse((time, Event::Release, id, state.run)));
            }
            Event::Release => {
                self.admitter.release(id);
                state.run += 1;
                let may_return = std::mem::take(&mut state.is_evicted) && state.run < MOST_RUNS;
                if may_return && work.keeps_its_place() {
                    self.enqueue(id, None);
                } else if may_return && work.is_replaced() {
                    self.enqueue(id, Some(self.now));
                }
            }
            Event::Requeue => {
                tree.grounds.basis.insert(Basis::BackOff);
                self.enqueue(id, None);
            }
        }
    }

    fn schedule(&mut self) {
        let Input { work, history, .. } = self.input;
        for action in self.admitter.schedule(self.now) {
            match action {
                AdmitterAction::Admit(id, _) => {
                    self.note_start(id);
                    self.expect(id, work[id].end_of_new_run(history, self.now));
                }
                AdmitterAction::Preempt { victim, .. } => {
                    let state = &mut self.states[victim];
                    let is_first_run = state.start.is_none();
                    (state.run, state.is_evicted) = (state.run + 1, true);
                    let end = work[victim].end_of_grace(self.input, is_first_run, self.now);
                    self.expect(victim, Some(end));
                }
            }
        }
    }

    fn note_start(&mut self, id: usize) {
        let state = &mut self.states[id];
        state.start.get_or_insert_with(|| {
            if !self.has_times {
                let caveats = [Caveat::UnknownRunTimes].into();
                return (None, Grounds { caveats, ..Grounds::default() });
            }
            let Tree { grounds, endless, .. } = &self.trees[state.tree];
            let mut grounds = grounds.clone();
            if grounds.basis.is_empty() {
                grounds.basis.insert(Basis::FreeQuota);
            } else if !endless.is_empty() {
                grounds.caveats.insert(Caveat::UnknownRunTimes);
            }
            grounds.caveats.extend((!self.preempts).then_some(Caveat::FarAhead));
            (Some(self.now), grounds)
        });
    }
}
