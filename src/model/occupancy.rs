//! What the pods on each node request, whichever scheduler has bound them.

use std::collections::HashMap;

use jiff::Timestamp;

use super::{Amounts, add_to};

/// A pod that is bound to a node and has not finished.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BoundPod {
    pub node: String,
    pub takes: Amounts,
    /// When its grace period ends, if it is being deleted.
    pub deletion_due: Option<Timestamp>,
    /// Its own priority and its WorkloadPriorityClass, if it is queued and so can be preempted.
    pub priority: Option<(i32, Option<String>)>,
}

/// Who may take a fixed pool's free room, while Workloads are waiting for some.
#[derive(Clone, Debug, PartialEq)]
pub enum RoomOffer {
    /// Room has become free, and has not been offered to any of them yet.
    Undecided,
    /// The Workload with this UID.
    To(String),
    /// None of them can use it.
    Anyone,
}

/// A pod that has been released, and is not bound yet.
#[derive(Clone, Debug, PartialEq)]
pub struct ReleasedPod {
    pub flavors: Vec<String>,
    pub takes: Amounts,
}

/// Pods are keyed by namespaced name. By default, every node is empty.
#[derive(Clone, Debug, Default)]
pub struct Occupancy {
    /// Set until the bound pods have been listed.
    pub is_unknown: bool,
    /// Counts the changes.
    pub generation: u64,
    /// By flavor. A flavor that no Workload is waiting for has no entry.
    pub room_offers: HashMap<String, RoomOffer>,
    bound: HashMap<String, BoundPod>,
    terminating: HashMap<String, BoundPod>,
    incoming: HashMap<String, ReleasedPod>,
    used: HashMap<String, Amounts>,
}

impl Occupancy {
    /// Returns whether anything has changed.
    pub fn set_bound_pod(&mut self, key: &str, pod: Option<BoundPod>) -> bool {
        if self.bound.get(key) == pod.as_ref() {
            return false;
        }
        self.generation += 1;
        self.terminating.remove(key);
        if let Some(mut old) = self.bound.remove(key) {
            old.takes.values_mut().for_each(|it| *it = it.times(-1));
            let used = self.used.entry(old.node.clone()).or_default();
            add_to(used, &old.takes);
            if used.values().all(|it| *it == Default::default()) {
                self.used.remove(&old.node);
            }
        }
        if let Some(new) = pod {
            self.incoming.remove(key);
            add_to(self.used.entry(new.node.clone()).or_default(), &new.takes);
            self.terminating.extend(new.deletion_due.map(|_| (key.into(), new.clone())));
            self.bound.insert(key.into(), new);
        }
        true
    }

    /// Returns whether anything has changed.
    pub fn set_incoming(&mut self, key: &str, pod: Option<ReleasedPod>) -> bool {
        let old = match pod.filter(|_| !self.bound.contains_key(key)) {
            Some(pod) => self.incoming.insert(key.into(), pod),
            None => self.incoming.remove(key),
        };
        let changed = old.as_ref() != self.incoming.get(key);
        self.generation += u64::from(changed);
        changed
    }

    /// Forgets everything, for when bound pods are not being watched.
    pub fn forget(&mut self) {
        *self = Self { is_unknown: true, generation: self.generation + 1, ..Self::default() };
    }

    pub fn node_of(&self, key: &str) -> Option<&String> {
        self.bound.get(key).map(|it| &it.node)
    }

    pub fn used(&self, node: &str) -> Option<&Amounts> {
        self.used.get(node)
    }

    pub fn bound_pods(&self) -> impl Iterator<Item = &BoundPod> {
        self.bound.values()
    }

    pub fn terminating(&self) -> impl Iterator<Item = &BoundPod> {
        self.terminating.values()
    }

    pub fn incoming(&self) -> impl Iterator<Item = &ReleasedPod> {
        self.incoming.values()
    }
}
