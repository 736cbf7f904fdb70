//! Pods arrive.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, sync::Arc};

use super::World;
use crate::{
    api::names,
    model::PodId,
    sim::{
        Time,
        input::{Distribution, PodManifest},
        record::PodRecord,
    },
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

fn rng(seed: u64, purpose: &str, namespace: &str, name: &str) -> fastrand::Rng {
    let hash = names::hash(&format!("{seed} {purpose} {namespace}/{name}"));
    fastrand::Rng::with_seed(u64::from_str_radix(&hash, 16).unwrap_or_default())
}

impl PodSource {
    /// When its next pod is due, if it has another, and that pod's place in the input.
    fn next_arrival(&mut self, now: Time) -> Option<(Time, usize)> {
        let (manifest, copy) = (&self.manifest, self.next_copy);
        // The other pod sets of a job arrive with its first.
        if copy as usize >= manifest.arrival_count()
            || manifest.job.as_ref().is_some_and(|it| it.set_count == 0)
        {
            return None;
        }
        Some(match manifest.arrivals.get(copy as usize) {
            Some(own) => (own.submit_at.max(now), own.position),
            None if copy == 0 => (manifest.submit_at.max(now), manifest.position),
            None if copy % manifest.copies_per_group > 0 => (now, manifest.position),
            None => (now + manifest.submit_every.draw(&mut self.rng[0]), manifest.position),
        })
    }

    fn draw_run_time(&mut self, copy: u32, seed: u64) -> Option<Time> {
        let manifest = &self.manifest;
        let Some(own) = manifest.arrivals.get(copy as usize) else {
            return manifest.run_for.map(|it| it.draw(&mut self.rng[1]));
        };
        Some(match own.run_for.or(manifest.run_for)? {
            Distribution::Fixed(time) => time,
            other => other.draw(&mut rng(seed, "run times", &manifest.pod.id.namespace, &own.name)),
        })
    }
}

impl World {
    pub fn add_source(&mut self, manifest: PodManifest) {
        let PodId { namespace, name, .. } = &manifest.pod.id;
        // All pod sets of a job have its name, so that they draw the same run times.
        let rng = ["arrivals", "run times"].map(|it| rng(self.seed, it, namespace, name));
        if manifest.count() > 0 {
            let manifest = Arc::new(manifest);
            self.unfinished += manifest.count();
            let shape = self.interner.shape_of(&manifest.pod, &manifest);
            self.sources.push(PodSource { manifest, shape, next_copy: 0, rng });
            self.await_arrival(self.sources.len() - 1);
        }
    }

    fn await_arrival(&mut self, source: usize) {
        let next = self.sources[source].next_arrival(self.now);
        self.arrivals.extend(next.map(|(time, position)| Reverse((time, position, source))));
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
        while let Some(&Reverse((.., source))) =
            self.arrivals.peek().filter(|it| it.0.0 == self.now)
        {
            self.arrivals.pop();
            let copy = self.sources[source].next_copy;
            self.sources[source].next_copy += 1;
            self.await_arrival(source);
            let (manifest, pods) =
                (self.sources[source].manifest.clone(), self.create_pods(source, copy));
            let held = manifest.job.as_ref().and_then(|it| it.admission.clone());
            if let Some(admission) = held.filter(|_| copy == 0) {
                self.adopt_job(&Vec::from_iter(pods), admission);
            } else if manifest.pod.queue.is_some() && !manifest.pod.released_towards.is_empty() {
                released.entry(manifest.group(copy).ok_or(pods.start)).or_default().extend(pods);
            } else if manifest.is_kueues && manifest.job.is_some() {
                new.push(pods);
            } else {
                new.extend(pods.map(|it| it..it + 1));
            }
        }
        // A group whose members run already must not form again from its spare pods.
        let is_spare = |pods: &mut Range<usize>| {
            let group = || self.manifest(pods.start).group(self.pods[pods.start].copy);
            !released.is_empty() && group().is_some_and(|it| released.contains_key(&Ok(it)))
        };
        let spares = Vec::from_iter(new.extract_if(.., is_spare));
        for pods in new {
            match pods.len() {
                1 => self.queue(pods.start),
                _ => _ = self.submit(&Vec::from_iter(pods), None),
            }
        }
        let mut released = Vec::from_iter(released.into_values());
        released.sort();
        released.into_iter().for_each(|it| self.adopt(it));
        spares.into_iter().for_each(|it| self.queue(it.start));
    }

    /// One pod, or as many of a job's as run at once.
    fn create_pods(&mut self, first_source: usize, arrival: u32) -> Range<usize> {
        let (first, manifest) = (self.pods.len(), &self.sources[first_source].manifest);
        let job =
            manifest.group(arrival).map_or(first, |it| *self.group_jobs.entry(it).or_insert(first));
        for source in
            first_source..first_source + manifest.job.as_ref().map_or(1, |it| it.set_count)
        {
            let run_for = self.sources[source].draw_run_time(arrival, self.seed);
            let manifest = &self.sources[source].manifest;
            for index in 0..manifest.parallelism() {
                let (copy, first_attempt) =
                    (arrival * manifest.pods_per_arrival() + index, self.pods.len());
                let record = PodRecord { source, copy, run_for, job, ..PodRecord::default() };
                self.pods.push(PodRecord { submitted: self.now, first_attempt, ..record });
            }
        }
        first..self.pods.len()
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
