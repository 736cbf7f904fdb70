//! Which key to work on next: each in order of arrival, and never twice at once.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    hash::Hash,
    time::Duration,
};

use tokio::time::Instant;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    AgainIn(Duration),
    Failed,
}

#[derive(Default)]
struct Entry {
    wanted: bool,
    running: bool,
    due: Option<Instant>,
    failures: u32,
}

pub struct WorkQueue<K> {
    entries: HashMap<K, Entry>,
    ready: VecDeque<K>,
    timers: BTreeSet<(Instant, K)>,
}

impl<K> Default for WorkQueue<K> {
    fn default() -> Self {
        Self { entries: HashMap::new(), ready: VecDeque::new(), timers: BTreeSet::new() }
    }
}

impl<K: Clone + Ord + Hash> WorkQueue<K> {
    pub fn push(&mut self, key: K) {
        let entry = self.entries.entry(key.clone()).or_default();
        if let Some(due) = entry.due.take() {
            self.timers.remove(&(due, key.clone()));
        }
        if !entry.wanted && !entry.running {
            self.ready.push_back(key);
        }
        entry.wanted = true;
    }

    /// The next key, and how many times in a row its work has failed.
    pub fn pop(&mut self, now: Instant) -> Option<(K, u32)> {
        while let Some((_, key)) = self.timers.first().filter(|(due, _)| *due <= now) {
            self.push(key.clone());
        }
        let key = self.ready.pop_front()?;
        let entry = self.entries.get_mut(&key)?;
        (entry.wanted, entry.running) = (false, true);
        Some((key, entry.failures))
    }

    pub fn finish(&mut self, key: K, outcome: Outcome, now: Instant) {
        let Some(old) = self.entries.remove(&key) else { return };
        let (failures, delay) = match outcome {
            Outcome::Done => (0, None),
            Outcome::AgainIn(delay) => (0, Some(delay)),
            Outcome::Failed => (
                old.failures + 1,
                Some(SLOWEST_RETRY.min(FIRST_RETRY * (1 << old.failures.min(10)))),
            ),
        };
        if old.wanted {
            self.entries.insert(key.clone(), Entry { failures, ..Entry::default() });
            self.push(key);
        } else if let Some(due) = delay.map(|it| now + it) {
            self.entries
                .insert(key.clone(), Entry { failures, due: Some(due), ..Entry::default() });
            self.timers.insert((due, key));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_pushed_while_running_runs_once_more_afterwards() {
        let (mut queue, now) = (WorkQueue::default(), Instant::now());
        ["a", "b", "a"].into_iter().for_each(|it| queue.push(it));
        assert_eq!(queue.pop(now), Some(("a", 0)));
        ["a", "a"].into_iter().for_each(|it| queue.push(it));
        assert_eq!([queue.pop(now), queue.pop(now)], [Some(("b", 0)), None]);
        queue.finish("a", Outcome::Done, now);
        assert_eq!([queue.pop(now), queue.pop(now)], [Some(("a", 0)), None]);
        ["a", "b"].into_iter().for_each(|it| queue.finish(it, Outcome::Done, now));
        assert!(queue.entries.is_empty());
    }

    #[test]
    fn failures_back_off_up_to_a_limit_and_a_push_cuts_the_wait_short() {
        let (mut queue, mut now) = (WorkQueue::default(), Instant::now());
        queue.push("a");
        let mut waits = Vec::new();
        for failures in 0..40 {
            assert_eq!(queue.pop(now), Some(("a", failures)));
            queue.finish("a", Outcome::Failed, now);
            assert_eq!(queue.pop(now), None);
            waits.push(queue.next_due().unwrap() - now);
            now = queue.next_due().unwrap();
        }
        assert_eq!([waits[0], waits[1], waits[39]], [FIRST_RETRY, FIRST_RETRY * 2, SLOWEST_RETRY]);
        queue.push("a");
        assert_eq!((queue.next_due(), queue.pop(now - SLOWEST_RETRY)), (None, Some(("a", 40))));
    }
}
