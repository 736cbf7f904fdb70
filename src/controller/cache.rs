//! The stores that the watches fill. Each change wakes the pods and groups that it concerns.

mod runs;
mod wake;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use kube::api::DynamicObject;

use self::wake::Changed;
pub use self::{runs::Runs, wake::Key};
use super::{
    AdmitterKind, ControllerSettings,
    check::CheckStore,
    gaps::GapTimers,
    group_index::{GroupIndex, Index},
    unplaced::Unplaced,
};
use crate::{
    api::estimates::Published,
    api::{group::workload_names, kinds::Kind, queue_status::Observed},
    compat::{FeatureIndex, NodePlatforms, SpecIndex},
    model::{
        Cluster, GroupId, JobTiming, Origin, Pod, PodId, PodSetInterner, Workload, condition,
        default_queue::SystemNamespaces, namespaced,
    },
    placement::Memo,
    quota::{Ledger, is_overdrawn},
    snapshot::{DecodedObject, KindEntry, Stores, nfd_home, put},
};

/// Namespaced objects are keyed by [`namespaced`] name.
#[derive(Default)]
pub struct Cache {
    pub cluster: Cluster,
    pub features: FeatureIndex,
    pub specs: SpecIndex,
    /// Of every node and flavor that this process has seen, since a pool at zero may come back.
    pub platforms: NodePlatforms,
    pub memo: Memo,
    pub gap_timers: GapTimers,
    pub unplaced: Unplaced,
    pub check: CheckStore,
    pub runs: Runs,
    /// The batch Jobs that Kueue queues. Only the leader watches them, once there is one.
    pub jobs: BTreeMap<String, JobTiming>,
    /// What each namespace's ConfigMap says. Only the leader watches them.
    pub estimates: BTreeMap<String, Published>,
    /// For pods created up to this time, recorded image data replaces a pending look-up.
    pub trust_records_up_to: Option<Timestamp>,
    /// Pods that Kubernetes is removing and that are to be resubmitted, until a copy is saved.
    pub disrupted: HashMap<PodId, Arc<DynamicObject>>,
    /// Counts the changes to queued pods.
    pod_generation: u64,
    /// Counts the changes to anything that a verdict rests on.
    pub generation: u64,
    /// Counts the changes to anything that the embedded admitter reads.
    pub queueing_generation: u64,
    /// Whether the first list of `features` is in.
    pub has_features: bool,
    /// What verdicts rest on in place of `features`, while a checkpoint stands in for that list.
    pub restored_features: Option<FeatureIndex>,
    /// By namespace, a version up to which `features` has every change.
    pub feature_versions: BTreeMap<String, u64>,
    /// The pods that name the second scheduler, queued or not.
    pub scheduled: HashMap<String, Arc<Pod>>,
    /// The UIDs of the NodeFeatureGroups that mirror specs, by name.
    pub feature_groups: BTreeMap<String, String>,
    /// For both ClusterQueues and LocalQueues, whose keys cannot collide.
    pub queue_statuses: HashMap<String, Observed>,
    /// By namespace.
    pub default_queues: BTreeMap<String, String>,
    system_namespaces: SystemNamespaces,
    /// One map for each queue label. A pod whose labels change is briefly in both, or neither.
    pods: [HashMap<String, Arc<Pod>>; 2],
    workloads: HashMap<String, Arc<Workload>>,
    pod_sets: PodSetInterner,
    workloads_of: Index<PodId, String>,
    /// The pods that name each prebuilt Workload, with the watch that shows each.
    awaiting_prebuilt: Index<String, (PodId, usize)>,
    pub group_index: GroupIndex,
    /// What each ClusterQueue's Workloads hold. Kept only for the embedded admitter.
    ledgers: Option<HashMap<String, Ledger>>,
    /// The pods that have a saved copy, by that copy's key.
    saved: BTreeMap<String, PodId>,
    /// Live pods that no watch shows, as they have lost their queue label. They are polled.
    unwatched_pods: HashMap<PodId, Arc<Pod>>,
    /// `None` until this replica leads, so that a standby collects nothing.
    changed: Option<Changed>,
}

impl Cache {
    pub fn new(settings: &ControllerSettings) -> Self {
        let ledgers = (settings.admitter == AdmitterKind::Embedded).then(HashMap::new);
        let mut cache =
            Self { ledgers, system_namespaces: settings.system_namespaces(), ..Self::default() };
        cache.features.home = Some(nfd_home(&settings.nfd_namespace).into());
        cache.gap_timers.grace = settings.node_data_grace;
        cache.cluster.occupancy.forget();
        cache
    }

    /// Changes whenever anything does that a decision about pods, quota or room rests on.
    pub fn generations(&self) -> [u64; 4] {
        let occupancy = self.cluster.occupancy.generation;
        [self.generation, self.queueing_generation, self.pod_generation, occupancy]
    }

    pub fn features_in_use(&self) -> &FeatureIndex {
        self.restored_features.as_ref().unwrap_or(&self.features)
    }

    pub fn scheduled_pod(&self, id: &PodId) -> Option<&Arc<Pod>> {
        self.scheduled.get(&namespaced(&id.namespace, &id.name)).filter(|it| it.id == *id)
    }

    pub fn pod(&self, id: &PodId) -> Option<&Arc<Pod>> {
        let key = namespaced(&id.namespace, &id.name);
        let copies = self.pods.iter().filter_map(|it| it.get(&key));
        copies.filter(|it| it.id == *id).max_by_key(|it| it.version)
    }

    pub fn pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.pods.iter().flat_map(HashMap::values)
    }

    pub fn workload(&self, namespace: &str, name: &str) -> Option<&Arc<Workload>> {
        self.workloads.get(&namespaced(namespace, name))
    }

    /// The cache's copy of this Workload, but not of another that has taken its name.
    pub fn latest(&self, workload: &Workload) -> Option<&Arc<Workload>> {
        self.workload(&workload.namespace, &workload.name).filter(|it| it.uid == workload.uid)
    }

    /// The Workload's pods that a watch shows.
    pub fn pods_of<'a>(&'a self, workload: &'a Workload) -> impl Iterator<Item = &'a Pod> {
        workload.pods().filter_map(|id| self.pod(id)).map(Arc::as_ref)
    }

    pub fn workloads(&self) -> impl Iterator<Item = &Workload> {
        self.workloads.values().map(Arc::as_ref)
    }

    pub fn shared_workloads(&self) -> impl Iterator<Item = &Arc<Workload>> {
        self.workloads.values()
    }

    pub fn job_of(&self, workload: &Workload) -> Option<&JobTiming> {
        self.jobs.get(&workload.job()?)
    }

    /// The Workloads made for this pod alone, and not for a group.
    pub fn own_workloads(&self, pod: &PodId) -> impl Iterator<Item = &Arc<Workload>> + use<'_> {
        self.workloads_of.get(pod).filter_map(|key| self.workloads.get(key))
    }

    /// The pod's own Workload, or that of the group in which it has a slot.
    pub fn workload_of(&self, pod: &PodId) -> Option<&Arc<Workload>> {
        let own = self.own_workloads(pod).next();
        own.or_else(|| self.group_workload(self.group_index.slots_of(pod).next()?))
    }

    /// That of the current run, or else of an earlier one.
    pub fn group_workload(&self, group: &GroupId) -> Option<&Arc<Workload>> {
        let named = workload_names(group).map(|it| self.workload(&group.namespace, &it));
        let own =
            named.into_iter().flatten().filter(|it| it.group.iter().any(|it| it.group == *group));
        own.min_by_key(|it| it.is(condition::FINISHED))
    }

    pub fn preemptor_of(&self, victims: &[Arc<Workload>]) -> Option<Arc<Workload>> {
        let uid = victims.iter().find_map(|it| it.preemptor_uid())?;
        self.workloads.values().find(|it| it.uid == uid).cloned()
    }

    /// Two admitters can each give away the same free quota. Workloads arrive in the order of
    /// their writes, so whoever sees the second admission has also seen the first.
    pub fn is_overbooked(&self, workload: &Workload) -> bool {
        let (Some(ledgers), Some(admission)) = (&self.ledgers, workload.held_admission()) else {
            return false;
        };
        is_overdrawn(&self.cluster, admission, |it| ledgers.get(it))
    }

    pub fn is_saved(&self, id: &PodId) -> bool {
        self.saved.values().any(|it| it == id)
    }

    pub fn is_unwatched(&self, id: &PodId) -> bool {
        self.unwatched_pods.contains_key(id)
    }

    /// Each pod as it was last read from the API server.
    pub fn unwatched_pods(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.unwatched_pods.values().filter(|it| self.pod(&it.id).is_none())
    }

    pub fn set_unwatched(&mut self, id: &PodId, pod: Option<Arc<Pod>>) {
        self.unwatched_pods.remove(id);
        self.unwatched_pods.extend(pod.map(|it| (id.clone(), it)));
    }

    /// Whether the cache shows this Workload at `version` or later, or shows it gone.
    pub fn has_reached(&self, workload: &Workload, version: u64) -> bool {
        self.workload(&workload.namespace, &workload.name).is_none_or(|it| it.version >= version)
    }

    /// Stores an object of the cluster or, with `None`, removes it, and wakes the pods concerned.
    pub fn set_object(&mut self, entry: &KindEntry, key: &str, update: Option<DecodedObject>) {
        if self.defers_removal(entry.kind, key, update.is_none()) {
            return;
        }
        let old_node = self.cluster.nodes.get(key).filter(|_| entry.kind == Kind::Node).cloned();
        let Self { cluster, features, specs, .. } = self;
        let changed = entry.store(Stores { cluster, features, specs }, key, update);
        if entry.kind == Kind::Node && changed {
            self.note_node_change(key, old_node);
            self.platforms.extend(self.cluster.nodes.get(key).map(|it| &it.labels));
        } else if entry.kind == Kind::ResourceFlavor {
            self.platforms.add_flavors(self.cluster.flavors.get(key));
        }
        if entry.kind == Kind::Namespace {
            let labels = self.cluster.namespaces.get(key);
            let default = labels.and_then(|it| self.system_namespaces.default_queue(key, it));
            put(&mut self.default_queues, key, default.map(String::from));
            // No verdict rests on their labels, but the embedded admitter reads them.
            self.queueing_generation += 1;
            if changed && self.cluster.kueue.managed_namespaces().is_some() {
                self.request_resync();
            }
        } else if changed {
            self.invalidate_verdicts();
        }
    }

    /// Status is kept apart from the queue, so that a change of status alone wakes no pod.
    pub fn set_queue_status(&mut self, key: &str, status: Option<Observed>) {
        self.queueing_generation += 1;
        self.queue_statuses.remove(key);
        self.queue_statuses.extend(status.map(|it| (key.into(), it)));
    }

    pub fn set_pod(&mut self, label: usize, key: &str, pod: Option<Pod>) {
        self.pod_generation += 1;
        let (old, pod) = (self.pods[label].remove(key), pod.map(Arc::new));
        if let Some(old) = &old {
            // A watch reports the loss of a label as it does a deletion.
            let ran_on = old.released_by.is_some() && old.is_live();
            if pod.is_none() && ran_on && self.changed.is_some() {
                self.set_unwatched(&old.id, Some(old.clone()));
            }
            self.index_pod(label, old, false);
            self.wake_pods([old.id.clone()]);
            self.wake(old.group_id().map(Key::Group));
        }
        if let Some(pod) = &pod {
            self.wake_pods([pod.id.clone()]);
            self.index_pod(label, pod, true);
            self.pods[label].insert(key.into(), pod.clone());
        }
        if let Some(old) = &old {
            self.unplaced.note_change(old, pod.as_deref().filter(|new| new.id == old.id));
        }
        self.follow_pod(old.as_ref(), pod.as_deref());
        let gone = old.filter(|old| pod.as_ref().is_none_or(|new| new.id != old.id));
        for changed in gone.iter().chain(&pod) {
            let latest = self.pod(&changed.id).cloned();
            self.unplaced.set(&changed.id, latest.as_deref());
            self.note_incoming(latest.as_ref().unwrap_or(changed));
        }
        // A standby cannot tell whether the leader has dealt with it.
        if let Some(gone) = gone.filter(|_| self.changed.is_none()) {
            self.disrupted.remove(&gone.id);
        }
    }

    fn index_pod(&mut self, watch: usize, pod: &Pod, is_present: bool) {
        self.group_index.set_pod(watch, pod, is_present);
        if let Some(name) = pod.prebuilt_workload() {
            let key = namespaced(&pod.id.namespace, name);
            self.awaiting_prebuilt.set(&key, (pod.id.clone(), watch), is_present);
        }
    }

    /// The pod may be gone before it can be read, so `object` is kept from the watch.
    pub fn note_disruption(&mut self, pod: &Pod, object: DynamicObject) {
        if self.pod(&pod.id).is_none_or(|known| !known.is_disrupted && known.deletion_due.is_none())
        {
            self.disrupted.insert(pod.id.clone(), object.into());
        }
    }

    pub fn set_workload(&mut self, key: &str, workload: Option<Workload>) {
        self.queueing_generation += 1;
        // A variant repeats its parent, and would be counted twice.
        let workload = workload.filter(|it| it.origin != Origin::Variant);
        let workload =
            workload.map(|it| Workload { pod_sets: self.pod_sets.intern(it.pod_sets), ..it });
        let old = self.workloads.remove(key);
        if old.as_deref().iter().chain(&workload.as_ref()).any(|it| it.origin == Origin::Unclaimed)
        {
            let awaiting = self.awaiting_prebuilt.get(&key.into()).map(|(pod, _)| pod.clone());
            self.wake_pods(Vec::from_iter(awaiting));
        }
        let moved = self.group_index.set_members(old.as_deref(), workload.as_ref());
        self.wake_pods(moved);
        for (workload, is_present) in [(old.as_deref(), false), (workload.as_ref(), true)] {
            let Some(workload) = workload else { continue };
            if let (Some(ledgers), Some(admission)) = (&mut self.ledgers, workload.held_admission())
            {
                let ledger = ledgers.entry(admission.cluster_queue.clone()).or_default();
                if is_present { ledger.charge(admission) } else { ledger.refund(admission) }
            }
            self.wake(Key::of_group(workload));
            if let Some(id) = &workload.pod {
                self.workloads_of.set(id, key.into(), is_present);
                self.wake_pods([id.clone()]);
            }
        }
        let workload = workload.map(Arc::new);
        self.workloads.extend(workload.clone().map(|it| (key.into(), it)));
        self.follow_workload(old.as_deref(), workload.as_deref());
    }

    pub fn set_saved(&mut self, key: &str, pod: Option<PodId>) {
        self.wake_pods(pod.clone());
        self.disrupted.retain(|id, _| Some(id) != pod.as_ref());
        put(&mut self.saved, key, pod);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::*;

    impl Cache {
        /// Delivers a watch event. `null` is a deletion.
        pub fn see(&mut self, kind: &str, key: &str, object: serde_json::Value) {
            let entry = KindEntry::named(kind).next().unwrap();
            let object: Option<DynamicObject> = serde_json::from_value(object).unwrap();
            self.set_object(entry, key, object.map(|it| entry.decode(&it).unwrap()));
        }
    }

    #[test]
    fn quota_that_is_promised_twice_is_overbooked_until_one_holder_lets_go() {
        let mut cache = Cache { ledgers: Some(HashMap::new()), ..Cache::default() };
        cache.cluster = cluster().group("cpu=1", &[("spot", "")]);
        let own = workload("w", "cpu=1").admitted_to("spot");
        let rival = Workload { pod: None, ..workload("rival", "cpu=1").admitted_to("spot") };
        let finished = rival.clone().with("Finished", true, "");
        cache.set_workload("ns/w", Some(own.clone()));
        for (rival, expected) in [(None, false), (Some(rival), true), (Some(finished), false)] {
            cache.set_workload("ns/rival", rival);
            assert_eq!(cache.is_overbooked(&own), expected);
        }
    }
}
