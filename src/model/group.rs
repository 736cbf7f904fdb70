//! Pods that are admitted together, on one Workload.

use std::fmt;

use super::PodId;

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupId {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for GroupId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// What a pod says about its group.
#[derive(Clone, Debug, PartialEq)]
pub struct Membership {
    /// Empty if the pod gives only a count.
    pub name: String,
    /// As written, so that a mistake can be quoted.
    pub total: Option<String>,
}

/// The quota for one pod of a pod set.
#[derive(Clone, Debug, PartialEq)]
pub enum MemberSlot {
    /// It has had no pod yet, as the group queued before all its members existed.
    Open,
    /// Its pod has failed or gone, and another may take its place.
    Vacant,
    Taken(PodId),
    /// Its pod has succeeded.
    Done,
}

impl MemberSlot {
    pub fn is_free(&self) -> bool {
        matches!(self, Self::Open | Self::Vacant)
    }
}

/// Which pods a group's Workload stands for.
///
/// Anyone can put a group's label on a pod, and without finalizers a member can vanish at any time.
/// So the Workload keeps the record, and only the pods that it names are ever released.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupMembers {
    pub group: GroupId,
    /// What the members gave as the group's size.
    pub total: usize,
    /// Raised by each change, and to outdate revocations. See [`super::Pod::revokes`].
    pub revision: u64,
    /// For each pod set.
    pub slots: Vec<Vec<MemberSlot>>,
}

impl GroupMembers {
    /// Whether its Workload is too large to be written twice, with every owner, for each success.
    pub fn is_large(&self) -> bool {
        self.total > 64
    }

    /// The positions of the slots that are done, counted through all pod sets.
    pub fn done(&self) -> impl Iterator<Item = usize> {
        let slots = self.slots.iter().flatten().enumerate();
        slots.filter(|it| *it.1 == MemberSlot::Done).map(|it| it.0)
    }

    /// The few members that own a large group's Workload. UIDs are random, so these finish no sooner
    /// than the rest.
    pub fn few_owners(&self) -> Vec<PodId> {
        let mut all = Vec::from_iter(self.holders());
        all.sort_by_key(|it| &it.uid);
        all.into_iter().take(8).cloned().collect()
    }

    pub fn holders(&self) -> impl Iterator<Item = &PodId> {
        self.slots.iter().flatten().filter_map(|slot| match slot {
            MemberSlot::Taken(pod) => Some(pod),
            MemberSlot::Open | MemberSlot::Vacant | MemberSlot::Done => None,
        })
    }
}
