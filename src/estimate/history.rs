//! How long finished work took, by its owner and by its LocalQueue.

use std::collections::HashMap;

use jiff::{SignedDuration, Timestamp};

use super::Basis;
use crate::model::{JobTiming, Phase, Pod, Workload, condition, namespaced};

/// For each owner and each queue.
const MOST_SAMPLES: usize = 50;
/// Tenants can make up owners.
const MOST_OWNERS_AND_QUEUES: usize = 5000;

/// When each run ended and how long it took, oldest first.
type Samples = Vec<(Timestamp, SignedDuration)>;

#[derive(Clone, Default)]
pub struct History(HashMap<(Basis, String), Samples>);

/// With its namespace, an owner's UID is of no use to another tenant.
fn keys(
    namespace: &str,
    queue: &str,
    owner: Option<&str>,
) -> impl Iterator<Item = (Basis, String)> {
    let of_owner = owner.map(|it| (Basis::OwnerHistory, namespaced(namespace, it)));
    of_owner.into_iter().chain([(Basis::QueueHistory, namespaced(namespace, queue))])
}

impl History {
    /// Ignores a pod that has not run to its own end. `seen` is for one whose status has no times.
    pub fn add_pod(&mut self, pod: &Pod, seen: Option<Timestamp>) {
        let has_run = pod.phase != Phase::Live && !pod.interrupted && pod.released_by.is_some();
        let start = pod.timing.started.or(pod.scheduled_at);
        if let (true, Some(queue), Some(start), Some(end)) =
            (has_run, &pod.queue, start, pod.timing.finished.or(seen))
        {
            self.add(keys(&pod.id.namespace, queue, pod.owner.as_deref()), start, end);
        }
    }

    /// Ignores all but the finished Workloads of Kueue's own jobs.
    pub fn add_job(&mut self, workload: &Workload, job: Option<&JobTiming>) {
        self.add_job_to(workload, job, |_| true);
    }

    /// For a job that was added before its owner was known.
    pub fn add_owner_of_job(&mut self, workload: &Workload, job: Option<&JobTiming>) {
        self.add_job_to(workload, job, |it| it == Basis::OwnerHistory);
    }

    fn add_job_to(&mut self, workload: &Workload, job: Option<&JobTiming>, to: fn(Basis) -> bool) {
        let times = workload.since(condition::ADMITTED).zip(workload.since(condition::FINISHED));
        if let Some((start, end)) = times.filter(|_| !workload.is_for_our_pods()) {
            let owner = job.and_then(|it| it.owner.as_deref());
            let keys = keys(&workload.namespace, &workload.queue, owner);
            self.add(keys.filter(|it| to(it.0)), start, end);
        }
    }

    fn add(
        &mut self,
        keys: impl Iterator<Item = (Basis, String)>,
        start: Timestamp,
        end: Timestamp,
    ) {
        for key in keys.filter(|_| start <= end) {
            let samples = self.0.entry(key).or_default();
            samples.insert(
                samples.partition_point(|it| it.0 <= end),
                (end, end.duration_since(start)),
            );
            samples.drain(..samples.len().saturating_sub(MOST_SAMPLES));
        }
        if self.0.len() > MOST_OWNERS_AND_QUEUES {
            self.forget_the_older_half();
        }
    }

    fn forget_the_older_half(&mut self) {
        let latest = |samples: &Samples| samples.last().map(|it| it.0);
        let mut all = Vec::from_iter(self.0.drain());
        all.sort_by_key(|it| latest(&it.1));
        self.0.extend(all.split_off(all.len() / 2));
    }

    /// The median of the runs that took longer than `elapsed`, or else the longest.
    pub(super) fn typical(
        &self,
        workload: &Workload,
        owner: Option<&str>,
        elapsed: SignedDuration,
    ) -> Option<(SignedDuration, Basis)> {
        let mut keys = keys(&workload.namespace, &workload.queue, owner);
        let (samples, basis) = keys.find_map(|it| Some((self.0.get(&it)?, it.0)))?;
        let mut times = Vec::from_iter(samples.iter().map(|it| it.1));
        times.sort_unstable();
        let first = times.partition_point(|it| *it < elapsed).min(times.len() - 1);
        Some((times[first.midpoint(times.len())], basis))
    }
}
