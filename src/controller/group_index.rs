//! Which pods and groups have to do with each other.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    hash::Hash,
};

use crate::model::{GroupId, GroupMembers, Pod, PodId, Workload};

/// A map to sets, without the empty ones.
#[derive(Default)]
pub struct Index<K, V>(HashMap<K, BTreeSet<V>>);

impl<K: Clone + Eq + Hash, V: Ord> Index<K, V> {
    pub fn get(&self, key: &K) -> impl Iterator<Item = &V> + use<'_, K, V> {
        self.0.get(key).into_iter().flatten()
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.0.keys()
    }

    pub fn set(&mut self, key: &K, value: V, is_present: bool) {
        let values = self.0.entry(key.clone()).or_default();
        if is_present {
            values.insert(value);
        } else {
            values.remove(&value);
        }
        if values.is_empty() {
            self.0.remove(key);
        }
    }
}

#[derive(Default)]
pub struct GroupIndex {
    /// The pods that name each group, with the watch that shows each.
    labelled: Index<GroupId, (PodId, usize)>,
    slots: Index<PodId, GroupId>,
}

impl GroupIndex {
    pub fn labelled(&self, group: &GroupId) -> impl Iterator<Item = &PodId> {
        self.labelled.get(group).map(|it| &it.0)
    }

    pub fn slots_of(&self, pod: &PodId) -> impl Iterator<Item = &GroupId> {
        self.slots.get(pod)
    }

    pub fn set_pod(&mut self, watch: usize, pod: &Pod, is_present: bool) {
        if let Some(group) = pod.group_id() {
            self.labelled.set(&group, (pod.id.clone(), watch), is_present);
        }
    }

    /// Returns the pods that have gained or lost a slot.
    pub fn set_members(&mut self, old: Option<&Workload>, new: Option<&Workload>) -> Vec<PodId> {
        let [old, new] = [old, new].map(|it| it?.group_members());
        let Some(GroupMembers { group, .. }) = old.or(new) else { return vec![] };
        let [old, new]: [HashSet<_>; 2] =
            [old, new].map(|it| it.into_iter().flat_map(GroupMembers::holders).collect());
        let changed: Vec<_> = old.symmetric_difference(&new).copied().cloned().collect();
        changed.iter().for_each(|it| self.slots.set(it, group.clone(), new.contains(it)));
        changed
    }
}
