//! A queue in which identical entries form a class. Once one fails, the rest need not be tried.

use std::collections::{BTreeMap, BTreeSet};

/// `T` is an entry's order, and the lowest is served first. A class is either awake or parked, like
/// kube-scheduler's active and unschedulable pods.
#[derive(Debug)]
pub struct PendingQueue<T> {
    classes: BTreeMap<usize, BTreeSet<T>>,
    /// The first entry of each class that is awake.
    awake: BTreeSet<(T, usize)>,
    /// The classes that have never been tried.
    fresh: Vec<usize>,
}

impl<T> Default for PendingQueue<T> {
    fn default() -> Self {
        Self { classes: BTreeMap::new(), awake: BTreeSet::new(), fresh: vec![] }
    }
}

impl<T: Ord + Copy> PendingQueue<T> {
    /// A new class is parked until it is woken.
    pub fn join(&mut self, class: usize, order: T) {
        if !self.classes.contains_key(&class) {
            self.fresh.push(class);
        }
        self.change(class, |entries| entries.insert(order));
    }

    pub fn leave(&mut self, class: usize, order: T) {
        self.change(class, |entries| entries.remove(&order));
    }

    fn change(&mut self, class: usize, how: impl FnOnce(&mut BTreeSet<T>) -> bool) {
        let entries = self.classes.entry(class).or_default();
        let was_awake = entries.first().is_some_and(|&it| self.awake.remove(&(it, class)));
        how(entries);
        match entries.first() {
            Some(&first) => self.awake.extend(was_awake.then_some((first, class))),
            None => drop(self.classes.remove(&class)),
        }
    }

    /// The first entry that is awake, and its class.
    pub fn head(&self) -> Option<(T, usize)> {
        self.awake.first().copied()
    }

    pub fn class_count(&self) -> usize {
        self.classes.len()
    }

    /// The first entry of a class, if it has any.
    pub fn entry(&self, class: usize) -> Option<(T, usize)> {
        Some((*self.classes.get(&class)?.first()?, class))
    }

    pub fn is_awake(&self, class: usize) -> bool {
        self.entry(class).is_some_and(|it| self.awake.contains(&it))
    }

    pub fn park(&mut self, class: usize) {
        self.entry(class).map(|it| self.awake.remove(&it));
    }

    pub fn wake(&mut self, class: usize) {
        self.awake.extend(self.entry(class));
    }

    pub fn wake_fresh(&mut self) {
        while let Some(class) = self.fresh.pop() {
            self.wake(class);
        }
    }

    pub fn wake_all(&mut self) {
        self.fresh.clear();
        let firsts = self.classes.iter().filter_map(|(&class, it)| Some((*it.first()?, class)));
        self.awake.extend(firsts);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parked_class_stays_parked_whoever_joins_it() {
        let mut queue = PendingQueue::default();
        for (class, order) in [(7, 'b'), (8, 'c'), (7, 'd')] {
            queue.join(class, order);
        }
        queue.wake_fresh();
        queue.park(7);
        queue.join(7, 'a');
        queue.wake_fresh();
        assert_eq!(queue.head(), Some(('c', 8)));
        queue.wake_all();
        queue.leave(7, 'a');
        assert_eq!(queue.head(), Some(('b', 7)));
    }
}
