//! How long jobs waited. A job is a lone pod, a group or a job of Kueue's, with all its attempts.

use serde::Serialize;

use super::Seconds;
use crate::sim::{Time, world::World};

/// The wait of a job that has not started. It is longer than any other.
const NEVER: Time = Time::MAX;

pub struct JobWait {
    /// That of its first pod.
    pub source: usize,
    /// What its pods request together of the resource that matters most.
    pub size: f64,
    /// Until as many pods as it needs have had a node. `None` if it ran before the start.
    wait: Option<Time>,
}

#[derive(Default, Serialize)]
pub struct JobStats {
    pub count: usize,
    pub started: usize,
    pub wait: Option<JobWaits>,
}

/// By nearest rank. One that falls on a job that has not started is `None`.
#[derive(Clone, Copy, Serialize)]
pub struct JobWaits {
    pub p50: Option<Seconds>,
    pub p90: Option<Seconds>,
    pub p99: Option<Seconds>,
    pub max: Option<Seconds>,
}

/// The value at this percentile of a sorted list that is not empty.
pub fn percentile(sorted: &[Time], percent: usize) -> Time {
    sorted[(sorted.len() * percent).div_ceil(100) - 1]
}

impl JobStats {
    pub fn of<'a>(jobs: impl IntoIterator<Item = &'a JobWait>) -> Self {
        let (mut count, mut waits) = (0, Vec::new());
        for job in jobs {
            count += 1;
            waits.extend(job.wait);
        }
        waits.sort_unstable();
        let at = |percent| Some(percentile(&waits, percent)).filter(|it| *it != NEVER).map(Seconds);
        let all = || JobWaits { p50: at(50), p90: at(90), p99: at(99), max: at(100) };
        let started = count - waits.iter().filter(|it| **it == NEVER).count();
        Self { count, started, wait: (!waits.is_empty()).then(all) }
    }
}

/// Leaves out the pods that were on their nodes all along and name no queue.
pub fn of(world: &World, resource: &str) -> Vec<JobWait> {
    let mut first_starts = vec![NEVER; world.pods.len()];
    for record in &world.pods {
        let first = &mut first_starts[record.first_attempt];
        *first = record.started.unwrap_or(NEVER).min(*first);
    }
    // A pod for a later completion follows one that has started.
    let is_of_the_first_wave = |&pod: &usize| {
        let (record, manifest) = (&world.pods[pod], world.manifest(pod));
        record.first_attempt == pod
            && record.copy % manifest.pods_per_arrival() < manifest.parallelism()
            && !manifest.is_background()
    };
    let mut pods = Vec::from_iter((0..world.pods.len()).filter(is_of_the_first_wave));
    pods.sort_by_key(|&it| (world.pods[it].job, first_starts[it]));

    let describe = |pods: &[usize]| {
        let (first, manifest) = (&world.pods[world.pods[pods[0]].job], world.manifest(pods[0]));
        let needed =
            if manifest.group_size > 1 { manifest.group_size as usize } else { pods.len() };
        let request =
            |&pod: &usize| world.manifest(pod).requests.get(resource).map(|it| it.approximately());
        let start = pods.get(needed - 1).map_or(NEVER, |&it| first_starts[it]);
        let has_run = !manifest.pod.released_towards.is_empty()
            || world.sources[first.source]
                .manifest
                .job
                .as_ref()
                .is_some_and(|it| it.admission.is_some());
        let wait = if start == NEVER { NEVER } else { start - first.submitted };
        JobWait {
            source: first.source,
            size: pods.iter().take(needed).filter_map(request).sum(),
            wait: Some(wait).filter(|_| !has_run || first_starts[pods[0]] != first.submitted),
        }
    };
    pods.chunk_by(|&a, &b| world.pods[a].job == world.pods[b].job).map(describe).collect()
}
