//! The best of many nodes, kept up to date as a few of them change.

/// A tournament tree. Each entry packs a score and a position, so ties go to the first position.
pub struct Ranking {
    entries: Vec<u64>,
    /// How many of the scheduler's changes it has seen.
    pub seen: usize,
}

fn entry(position: usize, score: Option<u32>) -> u64 {
    score.map_or(0, |it| (u64::from(it) + 1) << 32 | u64::from(!(position as u32)))
}

impl Ranking {
    /// A node without a score is never chosen.
    pub fn new(scores: impl ExactSizeIterator<Item = Option<u32>>, seen: usize) -> Self {
        let count = scores.len();
        let mut entries = vec![0; count];
        entries.extend(scores.enumerate().map(|(position, score)| entry(position, score)));
        (1..count).rev().for_each(|it| entries[it] = entries[2 * it].max(entries[2 * it + 1]));
        Self { entries, seen }
    }

    pub fn set(&mut self, position: usize, score: Option<u32>) {
        let (mut index, mut winner) = (self.entries.len() / 2 + position, entry(position, score));
        while index > 0 && self.entries[index] != winner {
            self.entries[index] = winner;
            (winner, index) = (winner.max(self.entries[index ^ 1]), index / 2);
        }
    }

    pub fn best(&self) -> Option<usize> {
        self.entries.get(1).filter(|it| **it > 0).map(|&it| !(it as u32) as usize)
    }

    /// The position and score of each node that has a score.
    pub fn all(&self) -> impl Iterator<Item = (usize, u32)> {
        let leaves = self.entries[self.entries.len() / 2..].iter().enumerate();
        leaves.filter(|it| *it.1 > 0).map(|(position, it)| (position, (it >> 32) as u32 - 1))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fixtures::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_best_is_that_of_a_plain_search(
            mut scores in prop::collection::vec(prop::option::of(0..4_u32), 1..12),
            changes in prop::collection::vec((0..12_usize, prop::option::of(0..4_u32)), 1..12),
        ) {
            let mut ranking = Ranking::new(scores.iter().copied(), 0);
            for (position, score) in changes {
                let position = position % scores.len();
                scores[position] = score;
                ranking.set(position, score);
                let most = scores.iter().max().unwrap();
                prop_assert_eq!(ranking.best(), most.and(scores.iter().position(|it| it == most)));
            }
        }
    }
}
