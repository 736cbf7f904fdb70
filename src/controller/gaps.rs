//! Bridges short gaps in what is known about nodes, as when one is replaced or NFD restarts.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::{Instant, interval};

use super::{Cache, Context};
use crate::{
    api::kinds::Kind,
    compat::Features,
    model::{Cluster, Node},
};

const TICK: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Gap {
    Departed(String),
    Joined(String),
    /// A NodeFeature that has been deleted, by its key.
    Features(String),
    /// The same in the checkpoint, whose watch sees each change sooner or later than the other.
    RestoredFeatures(String),
    /// The same for a ResourceSlice, which the kubelet removes while its driver restarts.
    Slice(String),
    /// The time before this process started.
    Start,
}

/// When each gap stops being bridged.
#[derive(Default)]
pub struct GapTimers {
    pub grace: Duration,
    ends: HashMap<Gap, Instant>,
}

impl GapTimers {
    /// Whether this NodeFeature is gone, and only remembered.
    pub fn is_deleted_feature(&self, key: &str) -> bool {
        self.ends.contains_key(&Gap::Features(key.into()))
    }

    fn start(&mut self, gap: Gap, age: Duration) {
        self.ends.insert(gap, Instant::now() + self.grace.saturating_sub(age));
    }
}

impl Cache {
    /// To be called once the node has been stored or removed.
    pub fn note_node_change(&mut self, name: &str, old: Option<Node>) {
        let (gaps, timers) = (&mut self.cluster.gaps, &mut self.gap_timers);
        let (old, node) = (old.as_ref(), self.cluster.nodes.get(name));
        // A device plugin that restarts takes its resource off the node for a moment, and GPU
        // Feature Discovery its labels.
        let is_diminished = |old: &Node| {
            let has = |resource| node.iter().any(|it| it.allocatable.contains_key(resource));
            node.is_none_or(|it| old.states_driver() && !it.states_driver())
                || !old.allocatable.keys().all(has)
        };
        match old.filter(|it| is_diminished(it)) {
            Some(old) => {
                let earlier = gaps.departed.remove(name).filter(|_| !old.states_driver());
                let gpu = earlier.and_then(|it| it.gpu).or(old.gpu.clone());
                gaps.departed.insert(name.into(), Node { gpu, ..old.clone() });
                timers.start(Gap::Departed(name.into()), Duration::ZERO);
            }
            None if gaps.departed.get(name).is_some_and(|it| !is_diminished(it)) => {
                gaps.departed.remove(name);
            }
            None => {}
        }
        if let Some(new) = node.filter(|it| old.is_none_or(|old| old.created != it.created)) {
            let age = Timestamp::now().duration_since(new.created).try_into().unwrap_or_default();
            if age < timers.grace {
                gaps.joined.insert(name.into());
                timers.start(Gap::Joined(name.into()), age);
            }
        }
        self.unplaced.note_room();
        self.reset_room_offers();
    }

    /// Returns true for the deletion of what a node has published, which takes effect only if it
    /// lasts for the grace period.
    pub fn defers_removal(&mut self, kind: Kind, key: &str, is_deleted: bool) -> bool {
        let gap = match kind {
            Kind::NodeFeature => Gap::Features(key.into()),
            Kind::ResourceSlice => Gap::Slice(key.into()),
            _ => return false,
        };
        if is_deleted {
            self.gap_timers.start(gap, Duration::ZERO);
        } else {
            self.gap_timers.ends.remove(&gap);
        }
        is_deleted
    }

    /// Applies a change to the checkpoint alone. A deletion gets the usual grace period.
    pub fn set_restored_feature(&mut self, key: &str, content: Option<(String, Features)>) {
        let Some(restored) = &mut self.restored_features else { return };
        let gap = Gap::RestoredFeatures(key.into());
        if content.is_none() {
            return self.gap_timers.start(gap, Duration::ZERO);
        }
        self.gap_timers.ends.remove(&gap);
        if restored.set(key, content) {
            self.invalidate_verdicts();
        }
    }

    /// Stops judging by the checkpoint. What only it knows is remembered as if it had been deleted.
    pub fn drop_restored_features(&mut self) {
        let Some(restored) = self.restored_features.take() else { return };
        let GapTimers { grace, ends } = &mut self.gap_timers;
        for (key, node, features) in restored.objects() {
            let end = ends.remove(&Gap::RestoredFeatures(key.clone()));
            if !self.features.has_object(key) {
                self.features.set(key, Some((node.clone(), features.clone())));
                ends.insert(Gap::Features(key.clone()), end.unwrap_or(Instant::now() + *grace));
            }
        }
        self.invalidate_verdicts();
    }

    /// To be called once the flavors have been listed.
    pub fn note_start(&mut self) {
        self.cluster.gaps.unobserved = self.cluster.flavors.keys().cloned().collect();
        self.gap_timers.start(Gap::Start, Duration::ZERO);
    }

    /// Whether the node has yet to publish its features or its GPUs' driver.
    fn is_silent(&self, node: &str) -> bool {
        let lacks_driver = |it: &Node| it.advertises_gpus() && !it.states_driver();
        self.features_in_use().of(node).is_none()
            || self.cluster.nodes.get(node).is_some_and(lacks_driver)
    }

    pub fn end_gaps(&mut self, now: Instant) {
        let ended = Vec::from_iter(self.gap_timers.ends.extract_if(|_, end| *end <= now));
        let mut changed = false;
        for (gap, _) in ended {
            let Cluster { gaps, dra, .. } = &mut self.cluster;
            changed |= match gap {
                Gap::Departed(node) => gaps.departed.remove(&node).is_some(),
                Gap::Joined(node) => gaps.joined.remove(&node) && self.is_silent(&node),
                Gap::Slice(name) => dra.set_slice(&name, None),
                Gap::Features(key) => self.features.set(&key, None),
                Gap::RestoredFeatures(key) => {
                    self.restored_features.as_mut().is_some_and(|it| it.set(&key, None))
                }
                Gap::Start => !std::mem::take(&mut gaps.unobserved).is_empty(),
            };
        }
        if changed {
            self.invalidate_verdicts();
        }
    }
}

pub(super) async fn expire(context: Arc<Context>) -> Result<()> {
    let mut ticks = interval(TICK);
    loop {
        let now = ticks.tick().await;
        if context.cache.read().gap_timers.ends.values().any(|end| *end <= now) {
            context.cache.update(|cache| cache.end_gaps(now));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::names::NFD_NODE_LABEL;

    const GRACE: Duration = Duration::from_secs(600);

    fn cache() -> Cache {
        let mut cache = Cache::default();
        cache.gap_timers.grace = GRACE;
        cache
    }

    fn features_of(node: &str) -> Value {
        json!({"metadata": {"labels": {NFD_NODE_LABEL: node}}})
    }

    #[test]
    fn nodes_and_features_that_vanish_are_remembered_for_the_grace_period() {
        let mut cache = cache();
        cache.see("Node", "old", json!({"metadata": {}}));
        cache.see("Node", "new", json!({"metadata": {"creationTimestamp": Timestamp::now()}}));
        cache.see("NodeFeature", "nfd/old", features_of("old"));
        cache.see("Node", "old", Value::Null);
        let before = cache.generation;
        cache.see("NodeFeature", "nfd/old", Value::Null);
        assert_eq!(cache.generation, before);

        cache.end_gaps(Instant::now() + GRACE / 2);
        let gaps = &cache.cluster.gaps;
        assert_eq!(Vec::from_iter(gaps.departed.keys().chain(&gaps.joined)), ["old", "new"]);
        assert!(cache.features.of("old").is_some());

        cache.end_gaps(Instant::now() + GRACE);
        assert_eq!((&cache.cluster.gaps, cache.features.of("old")), (&Default::default(), None));
    }

    fn with_module(module: &str) -> Value {
        let modules = json!({"flags": {"kernel.loadedmodule": {"elements": {module: {}}}}});
        json!({"metadata": features_of("n")["metadata"], "spec": {"features": modules}})
    }

    fn content(module: &str) -> Option<(String, Features)> {
        let features = with_module(module)["spec"]["features"].take();
        Some(("n".into(), serde_json::from_value(features).unwrap()))
    }

    fn restored(module: &str) -> Cache {
        let mut cache = cache();
        cache.restored_features = Some(Default::default());
        cache.set_restored_feature("nfd/n", content(module));
        cache
    }

    #[test]
    fn what_only_the_checkpoint_knows_outlasts_it_but_not_the_grace_period() {
        for (is_deleted, is_dropped) in [(true, false), (true, true), (false, true)] {
            let mut cache = restored("old");
            if is_deleted {
                cache.set_restored_feature("nfd/n", None);
            }
            if is_dropped {
                cache.drop_restored_features();
            }
            cache.end_gaps(Instant::now() + GRACE / 2);
            assert!(cache.features_in_use().of("n").is_some());
            cache.end_gaps(Instant::now() + GRACE);
            assert_eq!(cache.features_in_use().of("n"), None);
        }
    }

    #[test]
    fn a_replaced_object_has_its_new_features_however_the_two_watches_interleave() {
        // Each bit says which watch takes the next step. The checkpoint is dropped after `steps`.
        for (order, steps) in (0..16).flat_map(|order| (0..=4).map(move |it| (order, it))) {
            let mut cache = restored("old");
            cache.see("NodeFeature", "nfd/n", with_module("old"));
            let mut watched = [Value::Null, with_module("new")].into_iter();
            let mut replayed = [None, content("new")].into_iter();
            for step in 0..steps {
                if order >> step & 1 == 0 {
                    watched.next().into_iter().for_each(|it| cache.see("NodeFeature", "nfd/n", it));
                } else if let Some(change) = replayed.next() {
                    cache.set_restored_feature("nfd/n", change);
                }
            }
            cache.drop_restored_features();
            watched.for_each(|it| cache.see("NodeFeature", "nfd/n", it));
            cache.end_gaps(Instant::now() + GRACE);
            let new = content("new").map(|it| it.1);
            assert_eq!(cache.features_in_use().of("n"), new.as_ref(), "{order:04b}, {steps}");
        }
    }

    #[test]
    fn what_comes_back_in_time_stays() {
        let mut cache = cache();
        for (gpus, features, departed) in
            [("1", features_of("n"), 0), ("0", Value::Null, 1), ("1", features_of("n"), 0)]
        {
            let status = json!({"allocatable": {"cpu": "1", "gpu": gpus}});
            cache.see("Node", "n", json!({"metadata": {}, "status": status}));
            cache.see("NodeFeature", "nfd/n", features);
            assert_eq!(cache.cluster.gaps.departed.len(), departed);
        }
        cache.end_gaps(Instant::now() + GRACE);
        assert!(cache.features.of("n").is_some());
    }
}
