//! For how long a Workload is going to hold its quota.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Basis, History, Input};
use crate::{
    admission::FreeQuota,
    model::{DeclaredTimes, JobTiming, Phase, Pod, Workload, condition},
};

/// The API rounds times down to whole seconds.
const MEAN_ROUNDING: SignedDuration = SignedDuration::from_millis(500);

/// The Job controller handles the start and the end of a pod in batches, a second apart.
const JOB_OVERHEAD_SECONDS: u32 = 2;

/// A Workload, and what else says how long it runs.
pub struct Work {
    pub workload: Arc<Workload>,
    /// Only Tollgate's own.
    pub pods: Vec<Arc<Pod>>,
    pub job: Option<JobTiming>,
}

/// When quota is going to be given back.
pub struct End {
    pub time: Timestamp,
    pub basis: Basis,
    pub is_overrun: bool,
}

pub fn after(time: Timestamp, duration: SignedDuration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

fn seconds(count: impl Into<i64>) -> SignedDuration {
    SignedDuration::from_secs(count.into())
}

impl End {
    /// Work that is over its time is given as long again as it is over.
    fn new(due: Timestamp, basis: Basis, now: Timestamp) -> Self {
        let overrun = now.duration_since(due);
        let time = if overrun.is_positive() { after(now, overrun) } else { due };
        Self { time, basis, is_overrun: overrun > SignedDuration::from_secs(2) }
    }
}

impl Work {
    /// For a run that starts at `now`.
    pub(super) fn end_of_new_run(&self, history: &History, now: Timestamp) -> Option<End> {
        self.end(history, (now, now), now)
    }

    /// For a Workload that holds quota. The clock of one that has yet to start counts from now.
    pub(super) fn end_of_this_run(&self, history: &History, now: Timestamp) -> Option<End> {
        let live = self.pods.iter().filter(|it| it.is_live());
        let admitted = self.workload.since(condition::ADMITTED);
        let start_of =
            |pod: &Arc<Pod>| pod.timing.started.or(pod.node.as_ref().and(pod.scheduled_at));
        let started = match live.map(start_of).collect::<Option<Vec<_>>>() {
            Some(all) => all.into_iter().max().or(admitted),
            None => None,
        };
        let [admitted, started] =
            [admitted, started].map(|it| it.map_or(now, |it| after(it, MEAN_ROUNDING).min(now)));
        self.end(history, (admitted, started), now)
    }

    /// The earliest end that is declared, and failing any, what earlier runs took.
    fn end(
        &self,
        history: &History,
        (admitted, started): (Timestamp, Timestamp),
        now: Timestamp,
    ) -> Option<End> {
        let Self { workload, pods, job } = self;
        let of_pods = pods.iter().map(|it| it.timing.declared).chain([workload.declared_times]);
        let (of_pod, of_job) = (
            DeclaredTimes::longest(of_pods),
            job.as_ref().map(|it| it.declared).unwrap_or_default(),
        );
        let in_waves = |each: u32| match job {
            Some(job) => {
                seconds(each.saturating_add(JOB_OVERHEAD_SECONDS).saturating_mul(job.waves))
            }
            None => seconds(each),
        };
        let declared = [
            (admitted, workload.effective_time_limit().map(seconds), Basis::MaxExecTime),
            (admitted, of_job.active_deadline_seconds.map(seconds), Basis::ActiveDeadline),
            (started, of_pod.active_deadline_seconds.map(in_waves), Basis::ActiveDeadline),
            (
                started,
                of_pod.run_for_seconds.or(of_job.run_for_seconds).map(in_waves),
                Basis::RunFor,
            ),
        ];
        let ends = declared
            .into_iter()
            .filter_map(|(from, time, basis)| Some((after(from, time?), basis)));
        let (due, basis) = ends.min().or_else(|| {
            let owner = pods
                .iter()
                .map(|it| &it.owner)
                .chain(job.iter().map(|it| &it.owner))
                .flatten()
                .next();
            let (time, basis) = history.typical(
                workload,
                owner.map(String::as_str),
                now.duration_since(started),
            )?;
            Some((after(started, time), basis))
        })?;
        Some(End::new(due, basis, now))
    }

    /// Whether it holds quota, and all that is left is for it to stop.
    pub(super) fn is_stopping(&self) -> bool {
        !self.pods.is_empty() && !self.pods.iter().any(|it| it.is_live())
    }

    /// For a Workload that is evicted at `now`, or was before. Kueue frees a job's quota as soon as it
    /// has suspended the job.
    pub(super) fn end_of_grace(&self, input: &Input, is_first_run: bool, now: Timestamp) -> End {
        let gone = |pod: &Arc<Pod>| match pod.deletion_due.filter(|_| is_first_run) {
            _ if input.free_quota == FreeQuota::OnDelete => now,
            _ if is_first_run && (pod.node.is_none() || pod.phase != Phase::Live) => now,
            Some(due) => due,
            None => after(now, seconds(pod.timing.grace_seconds)),
        };
        End::new(self.pods.iter().map(gone).max().unwrap_or(now), Basis::GracePeriod, now)
    }

    /// Whether it queues again after an eviction, in its old place.
    pub(super) fn keeps_its_place(&self) -> bool {
        let is_bare_pod = self.workload.owned && !self.workload.is_for_our_pods();
        let returns = |pod: &Arc<Pod>| {
            pod.would_return() || pod.released_by.is_none() && self.workload.holds_quota()
        };
        self.workload.active && !is_bare_pod && self.pods.iter().all(returns)
    }

    /// Whether owners replace its pods after an eviction, with new ones at the back of the line.
    pub(super) fn is_replaced(&self) -> bool {
        !self.pods.is_empty() && self.pods.iter().all(|it| it.owner.is_some())
    }
}
