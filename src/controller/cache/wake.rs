//! Collects the keys that changes have woken, until the workers take them.
//!
//! A change to a pod or Workload wakes its own keys. A change to nodes, queues or specs could
//! concern any pod, so it asks for a resync: a reconcile of every pod that is not settled. A change
//! to a claim, a volume or a StorageClass wakes only the pods that use it.

use std::{fmt, mem};

use super::Cache;
use crate::{
    controller::work_queue::Namespaced,
    model::{GroupId, PodId, Workload},
    placement::Memo,
};

/// What is reconciled.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Key {
    Pod(PodId),
    Group(GroupId),
}

impl Key {
    /// `None` for a group.
    pub fn pod(&self) -> Option<&PodId> {
        if let Self::Pod(id) = self { Some(id) } else { None }
    }

    pub(super) fn of_group(workload: &Workload) -> Option<Self> {
        workload.group.as_ref().map(|it| Self::Group(it.group.clone()))
    }
}

impl Namespaced for Key {
    fn namespace(&self) -> &str {
        match self {
            Self::Pod(pod) => &pod.namespace,
            Self::Group(group) => &group.namespace,
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pod(pod) => pod.fmt(f),
            Self::Group(group) => write!(f, "group {group}"),
        }
    }
}

#[derive(Default)]
pub(super) struct Changed {
    keys: Vec<Key>,
    needs_resync: bool,
}

impl Cache {
    pub(super) fn wake(&mut self, keys: impl IntoIterator<Item = Key>) {
        if let Some(changed) = &mut self.changed {
            changed.keys.extend(keys);
        }
    }

    pub fn wake_pods(&mut self, pods: impl IntoIterator<Item = PodId>) {
        self.wake(pods.into_iter().map(Key::Pod));
    }

    /// No event should be lost, so this is a safety net.
    pub fn wake_leftovers(&mut self) {
        self.wake(Vec::from_iter(self.leftovers()));
    }

    /// The pods that are gone but have left a Workload or a saved copy, and every group's Workload.
    fn leftovers(&self) -> impl Iterator<Item = Key> {
        let named = self.workloads_of.keys().chain(self.saved.values());
        let gone = named.filter(|it| self.pod(it).is_none()).cloned().map(Key::Pod);
        gone.chain(self.workloads().filter_map(Key::of_group))
    }

    /// For a change to nodes, queues or specs.
    pub fn invalidate_verdicts(&mut self) {
        self.memo = Memo::default();
        self.generation += 1;
        self.queueing_generation += 1;
        self.request_resync();
    }

    pub fn request_resync(&mut self) {
        self.check.needs_resync = true;
        if let Some(changed) = &mut self.changed {
            changed.needs_resync = true;
        }
    }

    /// Oldest first, so that their Workloads join the queue in that order.
    fn wake_users_of_volumes(&mut self) {
        let changes = self.cluster.volumes.take_changes();
        if changes.is_empty() {
            return;
        }
        let volumes = &self.cluster.volumes;
        let users = self.pods().filter(|it| it.lacks_node() && volumes.concerns(it, &changes));
        let mut users: Vec<_> = users.cloned().collect();
        users.sort_by_key(|it| (it.created, it.version));
        self.generation += u64::from(!users.is_empty());
        self.wake_pods(users.iter().map(|it| it.id.clone()));
    }

    pub fn take_woken(&mut self) -> Vec<Key> {
        self.wake_users_of_volumes();
        let woken = self.changed.as_mut().map(|it| mem::take(&mut it.keys));
        self.with_groups(woken.into_iter().flatten())
    }

    pub fn needs_resync(&self) -> bool {
        self.changed.as_ref().is_none_or(|it| it.needs_resync)
    }

    /// The keys for a resync, if one is needed. The first call returns every key there is.
    pub fn take_resync(&mut self) -> Vec<Key> {
        if !self.needs_resync() {
            return vec![];
        }
        let is_first = self.changed.is_none();
        if is_first {
            // A standby collects no changes. This starts that.
            self.cluster.volumes.take_changes();
        }
        self.changed.get_or_insert_default().needs_resync = false;
        // Oldest first, so that their Workloads join the queue in that order.
        let mut pods: Vec<_> = self.pods().filter(|it| is_first || !it.is_settled()).collect();
        pods.sort_by_key(|it| (it.created, it.version));
        let leftovers = is_first.then(|| self.leftovers()).into_iter().flatten();
        self.with_groups(pods.into_iter().map(|it| Key::Pod(it.id.clone())).chain(leftovers))
    }

    /// Before each pod, adds the groups that it names or has a slot in.
    fn with_groups(&self, keys: impl Iterator<Item = Key>) -> Vec<Key> {
        let mut all = Vec::new();
        for key in keys {
            if let Key::Pod(id) = &key {
                let named = self.pod(id).and_then(|it| it.group_id());
                all.extend(self.group_index.slots_of(id).cloned().chain(named).map(Key::Group));
            }
            all.push(key);
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::*;

    #[test]
    fn a_new_leader_reconciles_workloads_whose_pod_is_gone() {
        let mut cache = Cache::default();
        cache.set_workload("ns/w", Some(workload("w", "")));
        assert_eq!(cache.take_resync(), [Key::Pod(pod("").id)]);
        assert_eq!((cache.take_resync(), cache.take_woken()), (vec![], vec![]));
    }

    #[test]
    fn a_reused_name_wakes_both_pods_and_the_old_one_is_gone() {
        let (old, mut new) = (pod(""), pod(""));
        new.id.uid = "new".into();
        let mut cache = Cache::default();
        cache.set_pod(0, "ns/pod", Some(old.clone()));
        cache.take_resync();
        cache.set_pod(0, "ns/pod", Some(new.clone()));
        assert_eq!(cache.take_woken(), [old.id.clone(), new.id].map(Key::Pod));
        assert!(cache.pod(&old.id).is_none());
    }

    #[test]
    fn an_unchanged_node_wakes_nobody() {
        let mut cache = Cache::default();
        cache.set_pod(0, "ns/pod", Some(pod("")));
        cache.take_resync();
        for expected in [1, 0] {
            cache.see("Node", "n", serde_json::json!({"metadata": {}}));
            assert_eq!((cache.take_resync().len(), cache.take_woken().len()), (expected, 0));
        }
    }

    #[test]
    fn a_claim_or_volume_wakes_only_its_own_pods_and_only_if_it_has_changed() {
        use serde_json::json;
        let mut cache = Cache::default();
        cache.set_pod(0, "ns/pod", Some(pod("").mounting("data")));
        cache.take_resync();
        let bound = json!({
            "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
            "spec": {"volumeName": "disk"},
        });
        for (kind, key, object, expected) in [
            ("PersistentVolumeClaim", "other/data", &bound, 0),
            ("PersistentVolumeClaim", "ns/data", &bound, 1),
            ("PersistentVolumeClaim", "ns/data", &bound, 0),
            ("PersistentVolume", "other", &json!({"metadata": {}}), 0),
            ("PersistentVolume", "disk", &json!({"metadata": {}}), 1),
            ("PersistentVolume", "disk", &json!(null), 1),
        ] {
            cache.see(kind, key, object.clone());
            assert_eq!(
                (cache.take_woken().len(), cache.needs_resync()),
                (expected, false),
                "{key}"
            );
        }
    }

    #[test]
    fn a_claim_is_not_taken_for_missing_while_claims_cannot_be_listed() {
        use serde_json::json;
        let (mut cache, pod) = (Cache::default(), pod("").mounting("data"));
        for (stand_in, is_missing) in [(json!({"metadata": {}}), false), (json!(null), true)] {
            cache.take_resync();
            cache.see("PersistentVolumeClaim", crate::api::slim::UNLISTED, stand_in);
            assert_eq!(cache.cluster.volumes.of(&pod).not_ready.is_some(), is_missing);
            assert!(cache.needs_resync());
        }
    }

    #[test]
    fn only_a_workload_whose_pod_is_gone_is_a_leftover() {
        let mut cache = Cache::default();
        cache.set_workload("ns/w", Some(workload("w", "")));
        cache.take_resync();
        for (pod, expected) in [(Some(pod("")), 0), (None, 1)] {
            cache.set_pod(0, "ns/pod", pod);
            cache.take_woken();
            cache.wake_leftovers();
            assert_eq!(cache.take_woken().len(), expected);
        }
    }
}
