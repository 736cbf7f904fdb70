//! Pods arrive.

use std::{cmp::Reverse, collections::BTreeMap, sync::Arc};

use super::World;
use crate::{
    api::names,
    sim::{input::PodManifest, record::PodRecord},
};

/// Creates the pods of one manifest, each at its time.
pub struct PodSource {
    pub manifest: Arc<PodManifest>,
    shape: usize,
    next_copy: u32,
    /// For arrivals and for run times. Neither depends on anything else in the scenario, so two
    /// configurations get the same pods.
    rng: [fastrand::Rng; 2],
}

impl World {
    pub fn add_source(&mut self, manifest: PodManifest) {
        let seed = |purpose| {
            let hash = names::hash(&format!("{} {purpose} {}", self.seed, manifest.pod.id));
            fastrand::Rng::with_seed(u64::from_str_radix(&hash, 16).unwrap_or_default())
        };
        let (rng, manifest) = (["arrivals", "run times"].map(seed), Arc::new(manifest));
        if manifest.count() > 0 {
            self.unfinished += manifest.count();
            self.arrivals.push(Reverse((manifest.submit_at.max(self.now), self.sources.len())));
            let shape = self.interner.shape_of(&manifest.pod, &manifest);
            self.sources.push(PodSource { manifest, shape, next_copy: 0, rng });
        }
    }

    pub(super) fn shape(&self, pod: usize) -> usize {
        let record = &self.pods[pod];
        let released = record.placement.map(|it| self.interner.placements[it].shape);
        let own = released.or_else(|| Some(self.resubmitted.get(&pod)?.shape));
        own.unwrap_or(self.sources[record.source].shape)
    }

    pub(super) fn create_due_pods(&mut self) {
        // The pods that a snapshot shows as released, by the Workload that they share.
        let (mut released, mut new) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        while let Some(&Reverse((_, source))) = self.arrivals.peek().filter(|it| it.0.0 == self.now)
        {
            self.arrivals.pop();
            let PodSource { manifest, next_copy, rng: [arrivals, run_times], .. } =
                &mut self.sources[source];
            let copy = std::mem::replace(next_copy, *next_copy + 1);
            if (*next_copy as usize) < manifest.count() {
                let is_next_group = *next_copy % manifest.copies_per_group == 0;
                let gap = if is_next_group { manifest.submit_every.draw(arrivals) } else { 0 };
                self.arrivals.push(Reverse((self.now + gap, source)));
            }
            let run_for = manifest.run_for.map(|it| it.draw(run_times));
            let (pod, submitted) = (self.pods.len(), self.now);
            self.pods.push(PodRecord { source, copy, run_for, submitted, ..PodRecord::default() });
            if manifest.pod.queue.is_some() && !manifest.pod.released_towards.is_empty() {
                released.entry(manifest.group(copy).ok_or(pod)).or_default().push(pod);
            } else {
                new.push(pod);
            }
        }
        // A group whose members run already must not form again from its spare pods.
        let is_spare = |pod: &mut usize| {
            let group = || self.manifest(*pod).group(self.pods[*pod].copy);
            !released.is_empty() && group().is_some_and(|it| released.contains_key(&Ok(it)))
        };
        let spares = Vec::from_iter(new.extract_if(.., is_spare));
        new.into_iter().for_each(|it| self.queue(it));
        let mut released = Vec::from_iter(released.into_values());
        released.sort();
        released.into_iter().for_each(|it| self.adopt(it));
        spares.into_iter().for_each(|it| self.queue(it));
    }

    pub(super) fn queue(&mut self, pod: usize) {
        let (record, manifest) = (&self.pods[pod], self.manifest(pod));
        let is_queued =
            manifest.pod.queue.is_some() && (manifest.pod.node.is_none() || record.retries > 0);
        match manifest.group(record.copy) {
            _ if !is_queued => {
                let placement = self.interner.unqueued_placement(self.shape(pod));
                self.schedule_pod(pod, placement);
            }
            Some(group) => self.join_group(group, pod),
            None => _ = self.submit(&[pod], None),
        }
    }
}
