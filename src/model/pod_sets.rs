//! A Workload's pod sets. They are most of its size, and equal in the many Workloads of a sweep.

use std::{
    collections::HashSet,
    ops::{Deref, DerefMut},
    slice,
    sync::Arc,
};

use super::PodSet;

/// Copies share their memory until one of them is changed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSets(Arc<Vec<PodSet>>);

impl Deref for PodSets {
    type Target = Vec<PodSet>;

    fn deref(&self) -> &Vec<PodSet> {
        &self.0
    }
}

impl DerefMut for PodSets {
    fn deref_mut(&mut self) -> &mut Vec<PodSet> {
        Arc::make_mut(&mut self.0)
    }
}

impl From<Vec<PodSet>> for PodSets {
    fn from(sets: Vec<PodSet>) -> Self {
        Self(sets.into())
    }
}

impl<'a> IntoIterator for &'a PodSets {
    type Item = &'a PodSet;
    type IntoIter = slice::Iter<'a, PodSet>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.iter()
    }
}

/// Makes equal pod sets share their memory.
#[derive(Default)]
pub struct PodSetInterner {
    known: HashSet<PodSets>,
    next_sweep: usize,
}

impl PodSetInterner {
    pub fn intern(&mut self, sets: PodSets) -> PodSets {
        if let Some(known) = self.known.get(&sets) {
            return known.clone();
        }
        if self.known.len() >= self.next_sweep {
            self.known.retain(|it| Arc::strong_count(&it.0) > 1);
            self.next_sweep = 2 * self.known.len() + 64;
        }
        self.known.insert(sets.clone());
        sets
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::template;

    fn sets(cpu: usize) -> PodSets {
        vec![PodSet::single(template(&format!("cpu={cpu}")))].into()
    }

    #[test]
    fn equal_sets_are_stored_once_and_unused_ones_are_forgotten() {
        let mut interner = PodSetInterner::default();
        let kept = interner.intern(sets(0));
        (1..1000).for_each(|it| drop(interner.intern(sets(it))));
        assert!(interner.known.len() < 100);

        let mut copy = interner.intern(sets(0));
        assert!(Arc::ptr_eq(&kept.0, &copy.0));
        copy[0].count = 2;
        assert_eq!(kept, sets(0));
    }
}
