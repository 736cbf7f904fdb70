//! Which key to work on next, and never one twice at once.
//!
//! Namespaces take turns, and none can have all the workers. Within one, a key waits in the
//! [`WorkPriority`] of its next step, in order of arrival.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, VecDeque},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;

use super::{Key, priority::WorkPriority};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);
/// How many more workers all namespaces may have together than one may have alone.
const SPARE_WORKERS: usize = 16;
/// While fewer than this many run, a namespace with no worker gets one at any priority.
const FIRST_WORKER_LIMIT: usize = 44;

pub trait Namespaced: Clone + Ord + Hash {
    fn namespace(&self) -> &str;
}

/// For a key that [`namespaced`](crate::model::namespaced) has made.
impl Namespaced for String {
    fn namespace(&self) -> &str {
        self.split('/').next().unwrap_or_default()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ReconcileResult {
    Done,
    AgainIn(Duration),
    /// Nothing was done, as the next write has to wait at this lower priority.
    Deferred(WorkPriority),
    Failed,
}

#[derive(Debug, PartialEq)]
pub struct WorkItem<K = Key> {
    pub key: K,
    pub priority: WorkPriority,
    /// How many times in a row its work has failed.
    pub failures: u32,
}

#[derive(Default)]
struct KeyState {
    /// The priority at which it waits or, if it is running, is to wait afterwards.
    priority: Option<WorkPriority>,
    /// Its place among keys of the same priority, kept until its step has been tried.
    arrival: Option<u64>,
    running: bool,
    due: Option<Instant>,
    failures: u32,
}

struct Namespace<K> {
    waiting: BTreeMap<(WorkPriority, u64), K>,
    running: usize,
}

pub struct WorkQueue<K = Key> {
    entries: HashMap<K, KeyState>,
    /// Only the namespaces with work that waits or runs.
    namespaces: HashMap<String, Namespace<K>>,
    /// Their names, with the one that has waited longest first.
    turns: VecDeque<String>,
    timers: BTreeSet<(Instant, K)>,
    arrivals: u64,
    waiting: usize,
    running: usize,
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        let (entries, namespaces, turns, timers) = Default::default();
        Self { entries, namespaces, turns, timers, arrivals: 0, waiting: 0, running: 0 }
    }
}

impl<K: Namespaced> WorkQueue<K> {
    /// A key that is waiting already can only become more urgent.
    pub fn push(&mut self, key: K, priority: WorkPriority) {
        let entry = self.entries.entry(key.clone()).or_default();
        if let Some(due) = entry.due.take() {
            self.timers.remove(&(due, key.clone()));
        }
        let priority = entry.priority.map_or(priority, |it| it.min(priority));
        let old = entry.priority.replace(priority);
        if entry.running {
            return;
        }
        self.arrivals += 1;
        let arrival = *entry.arrival.get_or_insert(self.arrivals);
        let namespace = self.namespaces.entry(key.namespace().into()).or_insert_with_key(|name| {
            self.turns.push_back(name.clone());
            Namespace { waiting: BTreeMap::new(), running: 0 }
        });
        match old {
            Some(old) => drop(namespace.waiting.remove(&(old, arrival))),
            None => self.waiting += 1,
        }
        namespace.waiting.insert((priority, arrival), key);
    }

    /// `None` if nothing waits, or no worker is free for it.
    pub fn pop(&mut self, now: Instant) -> Option<WorkItem<K>> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.push(key.clone(), WorkPriority::Changed);
        }
        let can_start = |name: &String| {
            let Namespace { waiting, running } = &self.namespaces[name];
            waiting.keys().next().is_some_and(|(priority, _)| {
                (*running < priority.workers() && self.running < priority.workers() + SPARE_WORKERS)
                    || (*running == 0 && self.running < FIRST_WORKER_LIMIT)
            })
        };
        let name = self.turns.remove(self.turns.iter().position(can_start)?)?;
        let namespace = self.namespaces.get_mut(&name)?;
        self.turns.push_back(name);

        let ((priority, _), key) = namespace.waiting.pop_first()?;
        let entry = self.entries.get_mut(&key)?;
        (entry.priority, entry.running) = (None, true);
        namespace.running += 1;
        (self.waiting, self.running) = (self.waiting - 1, self.running + 1);
        Some(WorkItem { key, priority, failures: entry.failures })
    }

    pub fn finish(&mut self, key: K, outcome: ReconcileResult, now: Instant) {
        let Some(old) = self.entries.remove(&key) else { return };
        self.free_worker(key.namespace());
        let (mut entry, mut priority, mut delay) = (KeyState::default(), old.priority, None);
        match outcome {
            ReconcileResult::Done => {}
            ReconcileResult::AgainIn(wait) => delay = Some(wait),
            ReconcileResult::Deferred(to) => {
                (entry.arrival, entry.failures) = (old.arrival, old.failures);
                priority = priority.or(Some(to));
            }
            ReconcileResult::Failed => {
                entry.failures = old.failures + 1;
                delay = Some(SLOWEST_RETRY.min(FIRST_RETRY * (1 << old.failures.min(10))));
            }
        }
        if let Some(priority) = priority {
            self.entries.insert(key.clone(), entry);
            self.push(key, priority);
        } else if let Some(due) = delay.map(|it| now + it) {
            self.entries.insert(key.clone(), KeyState { due: Some(due), ..entry });
            self.timers.insert((due, key));
        }
    }

    fn free_worker(&mut self, name: &str) {
        let Some(namespace) = self.namespaces.get_mut(name) else { return };
        (namespace.running, self.running) = (namespace.running - 1, self.running - 1);
        if namespace.running == 0 && namespace.waiting.is_empty() {
            self.namespaces.remove(name);
            self.turns.retain(|it| it != name);
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// How many keys wait for a worker.
    pub fn backlog(&self) -> usize {
        self.waiting
    }
}

#[cfg(test)]
mod tests {
    use std::{cmp::Reverse, iter};

    use super::*;
    use crate::model::PodId;

    const SUBMIT: WorkPriority = WorkPriority::Waiting(Reverse(0));

    fn key(text: &str) -> Key {
        let (namespace, name) = text.split_once('/').unwrap();
        Key::Pod(PodId { namespace: namespace.into(), name: name.into(), uid: String::new() })
    }

    fn flood(queue: &mut WorkQueue, namespace: &str) {
        (0..100).for_each(|it| queue.push(key(&format!("{namespace}/{it}")), SUBMIT));
    }

    /// Starts all that can start.
    fn start(queue: &mut WorkQueue) -> Vec<String> {
        iter::from_fn(|| queue.pop(Instant::now())).map(|it| it.key.to_string()).collect()
    }

    #[test]
    fn a_key_pushed_while_running_runs_once_more_afterwards() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        ["n/a", "n/b", "n/a"].into_iter().for_each(|it| queue.push(key(it), WorkPriority::Changed));
        assert_eq!((queue.backlog(), start(&mut queue)), (2, vec!["n/a".into(), "n/b".into()]));
        ["n/a", "n/a"].into_iter().for_each(|it| queue.push(key(it), WorkPriority::Changed));
        assert!(start(&mut queue).is_empty());
        queue.finish(key("n/a"), ReconcileResult::Done, now);
        assert_eq!(start(&mut queue), ["n/a"]);
        ["n/a", "n/b"].into_iter().for_each(|it| queue.finish(key(it), ReconcileResult::Done, now));
        assert!(queue.entries.is_empty() && queue.namespaces.is_empty() && queue.turns.is_empty());
        assert_eq!((queue.backlog(), queue.running), (0, 0));
    }

    #[test]
    fn failures_back_off_up_to_a_limit_and_a_push_cuts_the_wait_short() {
        let (mut queue, mut now, key) = (WorkQueue::default(), Instant::now(), key("n/a"));
        queue.push(key.clone(), WorkPriority::Changed);
        let mut waits = Vec::new();
        for failures in 0..40 {
            queue.pop(now);
            queue.finish(key.clone(), ReconcileResult::Deferred(SUBMIT), now);
            assert_eq!(
                queue.pop(now),
                Some(WorkItem { key: key.clone(), priority: SUBMIT, failures })
            );
            queue.finish(key.clone(), ReconcileResult::Failed, now);
            assert_eq!(queue.pop(now), None);
            waits.push(queue.next_due().unwrap() - now);
            now = queue.next_due().unwrap();
        }
        assert_eq!([waits[0], waits[1], waits[39]], [FIRST_RETRY, FIRST_RETRY * 2, SLOWEST_RETRY]);
        queue.push(key, WorkPriority::Changed);
        assert_eq!(queue.next_due(), None);
        assert_eq!(queue.pop(now - SLOWEST_RETRY).map(|it| it.failures), Some(40));
    }

    #[test]
    fn a_flood_leaves_workers_for_other_namespaces_and_for_its_own_evictions() {
        let mut queue = WorkQueue::default();
        flood(&mut queue, "a");
        assert_eq!(start(&mut queue).len(), SUBMIT.workers());
        queue.push(key("a/notice"), WorkPriority::Notice);
        queue.push(key("b/notice"), WorkPriority::Notice);
        queue.push(key("c/new"), SUBMIT);
        queue.push(key("a/victim"), WorkPriority::Changed);
        assert_eq!(start(&mut queue), ["a/victim", "b/notice", "c/new"]);
    }

    #[test]
    fn floods_in_many_namespaces_take_turns_and_leave_room_for_quiet_ones_and_an_eviction() {
        let mut queue = WorkQueue::default();
        ["a", "b", "c"].into_iter().for_each(|it| flood(&mut queue, it));
        let started = start(&mut queue);
        assert_eq!(started[..4], ["a/0", "b/0", "c/0", "a/1"]);
        assert_eq!(started.len(), SUBMIT.workers() + SPARE_WORKERS);
        (0..10).for_each(|it| queue.push(key(&format!("quiet-{it}/notice")), WorkPriority::Notice));
        assert_eq!(start(&mut queue).len(), FIRST_WORKER_LIMIT - started.len());
        queue.push(key("a/victim"), WorkPriority::Changed);
        assert_eq!(start(&mut queue), ["a/victim"]);
    }

    #[test]
    fn a_key_that_changes_while_it_waits_keeps_its_place() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        flood(&mut queue, "a");
        queue.push(key("a/1"), WorkPriority::Changed);
        assert_eq!(queue.pop(now).map(|it| it.key), Some(key("a/1")));
        queue.finish(key("a/1"), ReconcileResult::Deferred(SUBMIT), now);
        assert_eq!(start(&mut queue)[..3], ["a/0", "a/1", "a/2"]);
    }
}
