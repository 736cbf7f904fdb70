//! Entries in order, each of which waits for an amount. It finds the first that a given amount
//! would do for in logarithmic time, however many before it need more.

use std::{
    cmp::Ordering,
    hash::{BuildHasher, Hash},
};

use foldhash::quality::FixedState;

use super::Quantity;

/// A treap: a search tree by key, kept balanced by being a heap by the hash of the key.
pub struct ThresholdQueue<K>(Option<Box<Entry<K>>>);

struct Entry<K> {
    key: K,
    rank: u64,
    threshold: Quantity,
    /// The lowest threshold here or below.
    lowest: Quantity,
    /// Those that come before it, and those after.
    sides: [ThresholdQueue<K>; 2],
}

impl<K> Default for ThresholdQueue<K> {
    fn default() -> Self {
        Self(None)
    }
}

impl<K: Copy + Hash + Ord> ThresholdQueue<K> {
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Replaces any threshold that the key has.
    pub fn insert(&mut self, key: K, threshold: Quantity) {
        if self.get(key) == Some(threshold) {
            return;
        }
        let [before, after] = std::mem::take(self).split(key);
        let (rank, sides) = (FixedState::default().hash_one(key), Default::default());
        let own = Self(Some(Box::new(Entry { key, rank, threshold, lowest: threshold, sides })));
        *self = before.join(own).join(after);
    }

    /// Keeps a lower threshold that the key has.
    pub fn lower(&mut self, key: K, threshold: Quantity) {
        self.insert(key, self.get(key).map_or(threshold, |it| it.min(threshold)));
    }

    pub fn remove(&mut self, key: K) {
        let [before, after] = std::mem::take(self).split(key);
        *self = before.join(after);
    }

    pub fn first_within(&self, amount: Quantity) -> Option<K> {
        let entry = self.0.as_ref().filter(|it| it.lowest <= amount)?;
        let [before, after] = &entry.sides;
        let own = || (entry.threshold <= amount).then_some(entry.key);
        before.first_within(amount).or_else(own).or_else(|| after.first_within(amount))
    }

    /// The first of those that wait for the least, and that amount.
    pub fn lowest(&self) -> Option<(K, Quantity)> {
        let lowest = self.0.as_ref()?.lowest;
        Some((self.first_within(lowest)?, lowest))
    }

    pub fn for_each(&self, visit: &mut impl FnMut(K)) {
        if let Some(entry) = &self.0 {
            visit(entry.key);
            entry.sides.iter().for_each(|it| it.for_each(visit));
        }
    }

    fn get(&self, key: K) -> Option<Quantity> {
        let entry = self.0.as_ref()?;
        match key.cmp(&entry.key) {
            Ordering::Equal => Some(entry.threshold),
            order => entry.sides[usize::from(order.is_gt())].get(key),
        }
    }

    /// The entries before the key and those after it. Its own is dropped.
    fn split(self, key: K) -> [Self; 2] {
        let Some(mut entry) = self.0 else { return Default::default() };
        let side = match key.cmp(&entry.key) {
            Ordering::Equal => return entry.sides,
            order => usize::from(order.is_gt()),
        };
        let mut parts = std::mem::take(&mut entry.sides[side]).split(key);
        entry.sides[side] = std::mem::take(&mut parts[1 - side]);
        parts[1 - side] = Self::of(entry);
        parts
    }

    /// All of `later` must come after all of these.
    fn join(self, later: Self) -> Self {
        match (self.0, later.0) {
            (Some(mut first), Some(second)) if first.rank >= second.rank => {
                first.sides[1] = std::mem::take(&mut first.sides[1]).join(Self(Some(second)));
                Self::of(first)
            }
            (first @ Some(_), Some(mut second)) => {
                second.sides[0] = Self(first).join(std::mem::take(&mut second.sides[0]));
                Self::of(second)
            }
            (first, second) => Self(first.or(second)),
        }
    }

    fn of(mut entry: Box<Entry<K>>) -> Self {
        let below = entry.sides.iter().flat_map(|it| &it.0).map(|it| it.lowest);
        entry.lowest = below.fold(entry.threshold, Ord::min);
        Self(Some(entry))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_first_is_that_of_a_plain_search(
            changes in prop::collection::vec((0..20_u8, prop::option::of(0..9_i64), 0..9_i64), 1..60),
        ) {
            let (mut queue, mut plain) = (ThresholdQueue::default(), BTreeMap::new());
            for (key, threshold, amount) in changes {
                plain.remove(&key);
                plain.extend(threshold.map(|it| (key, it)));
                match threshold {
                    Some(threshold) => queue.insert(key, Quantity::units(threshold)),
                    None => queue.remove(key),
                }
                let expected = plain.iter().find(|it| *it.1 <= amount).map(|it| *it.0);
                prop_assert_eq!(queue.first_within(Quantity::units(amount)), expected);
                let lowest = plain.iter().min_by_key(|it| it.1);
                prop_assert_eq!(queue.lowest(), lowest.map(|it| (*it.0, Quantity::units(*it.1))));
            }
        }
    }
}
