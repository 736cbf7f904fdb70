//! What comes between quota and running pods: admission checks, and Kueue's `waitForPodsReady`.

use std::{cmp::Reverse, ops::Range};

use super::{Wakeup, World, assess::timestamp, workloads::Placements};
use crate::{
    model::{Admission, Notice, WaitForPodsReady, eviction},
    sim::{Outcome, Time},
};

/// How often a job is requeued once nothing else will ever happen.
const MOST_IDLE_BACK_OFFS: u32 = 3;

/// A Workload has quota, and waits for its admission checks.
pub struct Checking {
    pub until: Time,
    placements: Placements,
    /// Its entries in [`World::checked_holds`].
    holds: Range<usize>,
}

impl World {
    pub(super) fn readiness(&self) -> Option<&WaitForPodsReady> {
        self.cluster().kueue.configuration.as_ref()?.wait_for_pods_ready.as_ref()
    }

    /// The checks run side by side.
    pub(super) fn check_delay(&self, admission: &Admission) -> Time {
        let queue = self.cluster().cluster_queues.get(&admission.cluster_queue);
        let checks = queue.into_iter().flat_map(|it| it.checks_for(admission.usage.keys()));
        checks.filter_map(|it| self.settings().admission_check_delay(it)).max().unwrap_or(0)
    }

    /// Releases the pods of a Workload that has just got quota, once its checks have passed.
    pub(super) fn release_after_checks(
        &mut self,
        id: usize,
        admission: &Admission,
        placements: Placements,
    ) {
        let (until, first) = (self.now + self.check_delay(admission), self.checked_holds.len());
        if until == self.now {
            return self.release_all(id, &placements);
        }
        self.checked_holds.extend(placements.iter().map(|&it| (it, self.now, until)));
        let checking = Checking { until, placements, holds: first..self.checked_holds.len() };
        self.workloads.entry(id).and_modify(|it| it.checking = Some(checking.into()));
        self.unready.extend(self.readiness().map(|_| id));
        self.wakeups.push(Reverse((until, Wakeup::Checked(id))));
    }

    /// Ends the wait for checks, and returns the placements that it was for.
    pub(super) fn end_checks(&mut self, id: usize) -> Option<Placements> {
        let Checking { placements, holds, .. } = *self.workloads.get_mut(&id)?.checking.take()?;
        self.checked_holds[holds].iter_mut().for_each(|it| it.2 = self.now);
        self.unready.remove(&id);
        Some(placements)
    }

    pub(super) fn release_all(&mut self, id: usize, placements: &[usize]) {
        let pods = self.workloads[&id].pods.clone();
        self.release_pods(pods.into_iter().zip(placements.iter().copied()));
        self.await_readiness(id);
    }

    pub(super) fn await_readiness(&mut self, id: usize) {
        let Some(timeout) = self.readiness().map(|it| it.timeout.as_millis() as Time) else {
            return;
        };
        self.unready.insert(id);
        if self.is_kueues(id) {
            self.wakeups.push(Reverse((self.now + timeout, Wakeup::NotReady(id))));
        }
    }

    /// A pod is ready as soon as it has a node.
    pub(super) fn note_readiness(&mut self) {
        let lacks_node =
            |pod: &usize| self.pods[*pod].node.is_none() && self.pods[*pod].ended.is_none();
        self.unready.retain(|id| {
            self.workloads
                .get(id)
                .is_some_and(|it| it.admission.is_some() && it.pods.iter().any(lacks_node))
        });
    }

    /// Whether nothing is due that could give the unready pods a node.
    fn is_stalled(&self) -> bool {
        let frees_a_node = |&Reverse((time, pod)): &Reverse<(Time, usize)>| {
            let record = &self.pods[pod];
            record.stops == Some(time)
                && record.workload.is_none_or(|it| !self.unready.contains(&it))
        };
        self.arrivals.is_empty() && !self.stops.iter().any(frees_a_node)
    }

    /// Evicts one of Kueue's Workloads, whose pods have not all got nodes in time.
    pub(super) fn evict_unready(&mut self, id: usize) {
        let (Some(settings), is_stalled) = (self.readiness().cloned(), self.is_stalled()) else {
            return;
        };
        let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.eviction.is_none()) else {
            return;
        };
        let (count, pods) = (workload.back_offs, workload.pods.clone());
        (workload.back_offs, workload.eviction) = (count + 1, Some(eviction::PODS_READY_TIMEOUT));
        if !settings.requeues_by_creation {
            workload.created = timestamp(self.now);
        }
        let doubled = settings.backoff_base.saturating_mul(1 << count.min(30));
        let is_over = settings.backoff_limit.is_some_and(|it| count >= it)
            || (is_stalled && count.max(self.pods[pods[0]].retries) >= MOST_IDLE_BACK_OFFS);
        let back_off = (!is_over).then(|| doubled.min(settings.backoff_max).as_millis() as Time);

        self.unschedulable_notices.clear();
        let unplaced = pods.into_iter().find(|it| self.unplaced_classes.contains_key(it));
        let cause = unplaced.map(|it| self.unschedulable_notice(it).message.clone());
        self.unready.remove(&id);
        let left = self.evict_kueues(id, Outcome::Evicted, None, back_off);
        if is_over || !self.manifest(left[0]).pod.resubmit {
            let why = format!(
                "Kueue has evicted it, as its pods did not all get nodes in time. {}",
                cause.unwrap_or_default()
            );
            self.set_notice(&left, Notice::new(eviction::PODS_READY_TIMEOUT, why));
        }
    }
}
