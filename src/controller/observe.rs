//! Reads the objects of a lone pod or a pod group, from the cache or from the API server.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};

use super::{Cache, Context, Key, images, work_queue::Namespaced};
use crate::{
    admission::{Member, ReconcileInput},
    api::{self, group::workload_name, kinds::Kind, names, workload_writes},
    client::{Error, Selector},
    model::{GroupId, Pod, PodId, Workload},
};

/// How many calls to the API server one group's reconcile makes at a time.
pub const CONCURRENT_CALLS: usize = 8;

pub struct ObservedObjects<'a> {
    pub key: &'a Key,
    pub pods: BTreeMap<PodId, Arc<Pod>>,
    pub workloads: Vec<Arc<Workload>>,
    /// Whether a group has a member that no watch shows, as it has lost its queue label.
    pub has_unwatched_member: bool,
    is_fresh: bool,
}

impl<'a> ObservedObjects<'a> {
    fn new(key: &'a Key, pods: Vec<Arc<Pod>>, workloads: Vec<Arc<Workload>>) -> Self {
        let pods = pods.into_iter().map(|it| (it.id.clone(), it)).collect();
        Self { key, pods, workloads, has_unwatched_member: false, is_fresh: false }
    }

    pub fn cached(cache: &Cache, key: &'a Key) -> Self {
        let cached = |id: &PodId| cache.pod(id).cloned();
        match key {
            Key::Pod(id) => {
                let workloads = cache.own_workloads(id).cloned().collect();
                Self::new(key, Vec::from_iter(cached(id)), workloads)
            }
            Key::Group(id) => {
                let workload = cache.group_workload(id);
                let holders = workload.into_iter().flat_map(|it| it.pods());
                let pods = cache.group_index.labelled(id).chain(holders).filter_map(cached);
                Self::new(key, pods.collect(), Vec::from_iter(workload.cloned()))
            }
        }
    }

    /// Reads from the cache. A member that the cache lacks is read from the API server, so that a
    /// late watch never frees its slot.
    pub async fn read(context: &Context, key: &'a Key) -> Result<Self, Error> {
        let mut observed = Self::cached(&context.cache.read(), key);
        if let Key::Group(_) = key {
            Box::pin(observed.read_missing_members(context, [])).await?;
        }
        Ok(observed)
    }

    /// Reads from the API server. `None` if a group's Workload has changed, which its watch is
    /// about to report. Pods are read first, so that a release is never judged by an older
    /// Workload.
    pub async fn read_afresh(&self, context: &Context) -> Result<Option<Self>, Error> {
        let read_workload = async |name: &str| {
            let object = context.kubernetes.object(Kind::Workload, self.key.namespace(), name);
            object.read(api::workload::decode).await
        };
        let fresh = match self.key {
            Key::Pod(id) => {
                let pod = read_pod(context, id.clone()).await?;
                // Another replica may have made the pod's Workload a moment ago.
                let usual = pod.as_ref().map(|_| workload_writes::name_for(id));
                let names =
                    BTreeSet::from_iter(self.workloads.iter().map(|it| &it.name).chain(&usual));
                let mut workloads = Vec::new();
                for name in names {
                    let own = read_workload(name).await?.filter(|it| it.pod.as_ref() == Some(id));
                    workloads.extend(own.map(Arc::new));
                }
                Self::new(self.key, Vec::from_iter(pod), workloads)
            }
            Key::Group(id) => {
                let pods = list_members(context, id).await?;
                let mut fresh = Self::new(self.key, pods, self.workloads.clone());
                // No list finds the pods that name the group in an annotation.
                fresh.read_missing_members(context, self.pods.keys()).await?;
                let name =
                    self.workloads.first().map_or_else(|| workload_name(id), |it| it.name.clone());
                let latest = read_workload(&name).await?.filter(|it| it.group.is_some());
                if latest.map(|it| it.version) != self.workloads.first().map(|it| it.version) {
                    return Ok(None);
                }
                fresh
            }
        };
        Ok(Some(Self { is_fresh: true, ..fresh }))
    }

    /// Reads the pods that have a slot, and `others`, unless they have been read already.
    async fn read_missing_members(
        &mut self,
        context: &Context,
        others: impl IntoIterator<Item = &PodId>,
    ) -> Result<(), Error> {
        let is_missing = |it: &&PodId| !self.pods.contains_key(it);
        let mut missing = BTreeSet::from_iter(others.into_iter().filter(is_missing).cloned());
        missing.extend(self.workloads.iter().flat_map(|it| it.pods()).filter(is_missing).cloned());
        let reads = stream::iter(missing).map(|it| read_pod(context, it));
        let found: Vec<_> = reads.buffer_unordered(CONCURRENT_CALLS).try_collect().await?;
        self.has_unwatched_member =
            found.iter().flatten().any(|it| context.cache.read().pod(&it.id).is_none());
        self.pods.extend(found.into_iter().flatten().map(|it| (it.id.clone(), it)));
        Ok(())
    }

    /// Adds what only this process knows.
    pub fn input(&self, context: &Context, cache: &Cache) -> ReconcileInput {
        let group = if let Key::Group(id) = self.key { Some(id) } else { None };
        let member = |pod: &Arc<Pod>| Member {
            pod: pod.clone(),
            images: images::if_needed(pod, cache, context),
            has_other_workload: cache.group_index.slots_of(&pod.id).any(|it| Some(it) != group)
                || (group.is_some() && cache.own_workloads(&pod.id).next().is_some()),
            has_saved_copy: cache.is_saved(&pod.id),
        };
        let timeouts = &cache.unplaced.timeouts;
        let prebuilt = self.pods.values().find_map(|it| it.prebuilt_workload());
        ReconcileInput {
            group: group.cloned(),
            members: self.pods.values().map(member).collect(),
            workloads: self.workloads.clone(),
            prebuilt: prebuilt.and_then(|it| cache.workload(self.key.namespace(), it)).cloned(),
            // Finding it takes a scan, and an eviction is decided again from fresh reads anyway.
            preemptor: self.is_fresh.then(|| cache.preemptor_of(&self.workloads)).flatten(),
            overbooked: self.workloads.iter().any(|it| cache.is_overbooked(it)),
            timeout: self.workloads.iter().find_map(|it| timeouts.get(&it.uid)).cloned(),
            has_left_a_copy: self.pods.is_empty()
                && self.key.pod().is_some_and(|it| cache.is_saved(it)),
        }
    }
}

async fn read_pod(context: &Context, id: PodId) -> Result<Option<Arc<Pod>>, Error> {
    let pod = context.kubernetes.pod(&id).read(api::pod::decode).await?;
    Ok(pod.filter(|it| it.id == id).map(Arc::new))
}

async fn list_members(context: &Context, group: &GroupId) -> Result<Vec<Arc<Pod>>, Error> {
    if group.name.len() > names::MOST_LABEL_VALUE_BYTES {
        return Ok(vec![]);
    }
    let selector = Selector::labels(format!("{}={}", names::KUEUE_GROUP_LABEL, group.name));
    let mut pods = Vec::new();
    let keep = |object| {
        pods.extend(api::pod::decode(&object).ok().filter(|it| it.queue.is_some()).map(Arc::new));
    };
    context.kubernetes.list(Kind::Pod, &group.namespace, &selector, keep).await?;
    Ok(pods)
}
