//! Pods are deleted, and created again. The controller's core says which, and how.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{Wakeup, World, assess::pod_actions};
use crate::{
    admission::{FreeQuota, PodAction, Resubmission, Timeout, WorkloadAction, reason},
    model::{Pod, eviction},
    sim::{Outcome, Time, record::PodRecord},
};

/// Pods could otherwise preempt each other for ever.
pub const MOST_RETRIES: u32 = 1000;

/// What a pod that is created again inherits.
pub struct Inheritance {
    pub shape: usize,
    pub queued_since: Option<Timestamp>,
    /// As in [`crate::model::ResubmissionHistory`].
    pub count: u32,
    back_off: Time,
}

impl World {
    /// `cause` is Kueue's reason for the Evicted condition.
    pub(super) fn evict(&mut self, id: usize, cause: &'static str, preemptor: Option<usize>) {
        if self.end_checks(id).is_some() {
            return self.return_to_queue(id);
        }
        let is_kueues = self.is_kueues(id);
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let was_evicted = workload.eviction.replace(cause).is_some();
        if is_kueues {
            let outcome =
                if cause == eviction::PREEMPTED { Outcome::Preempted } else { Outcome::Evicted };
            if !was_evicted {
                self.evict_kueues(id, outcome, preemptor, Some(0));
            }
            return;
        }
        if self.settings().free_quota == FreeQuota::OnDelete {
            self.free_quota(id);
        }
        self.delete_pods(id, None, preemptor);
    }

    /// Deletes the pods of a Workload that the controller would. Returns whether there were any.
    pub(super) fn delete_pods(
        &mut self,
        id: usize,
        timeout: Option<Timeout>,
        preemptor: Option<usize>,
    ) -> bool {
        let mut input = self.input_of(id);
        input.timeout = timeout;
        // Given images, the core could add tolerations to a snapshot's pod, which is not simulated.
        input.members.iter_mut().for_each(|it| it.images = None);
        let assessment = self.assess(&input);
        let change = assessment.change.as_ref();
        if change.is_some_and(|it| it.action == WorkloadAction::Requeue) && !self.requeue(id) {
            self.free_quota(id);
        }
        let mut has_deleted = false;
        for (pod, (released, action)) in pod_actions(assessment) {
            let PodAction::Evict(eviction) = action else { continue };
            has_deleted = true;
            match eviction.resubmission.filter(|_| self.pods[pod].retries < MOST_RETRIES) {
                Some(resubmission) => self.save_copy(pod, &released, &resubmission),
                None => drop(self.resubmitted.remove(&pod)),
            }
            match eviction.notice.reason.as_str() {
                reason::PREEMPTED => self.delete(pod, Outcome::Preempted, preemptor),
                reason::EVICTED => self.delete(pod, Outcome::Evicted, None),
                _ => {
                    self.pods[pod].notice = Some(self.unschedulable_notice(pod));
                    self.end(pod, Outcome::PlacementTimeout);
                }
            }
        }
        has_deleted
    }

    /// A pod that has a node gets its grace period.
    pub(super) fn delete(&mut self, pod: usize, outcome: Outcome, preemptor: Option<usize>) {
        let (gone, record) = (self.now + self.manifest(pod).grace, &mut self.pods[pod]);
        (record.evicted, record.outcome, record.preemptor, record.notice) =
            (Some(self.now), outcome, preemptor, None);
        if record.node.is_none() || gone == self.now {
            self.end(pod, outcome);
        } else if record.stops.is_none_or(|it| gone < it) {
            record.stops = Some(gone);
            self.stops.push(Reverse((gone, pod)));
        }
    }

    fn save_copy(&mut self, pod: usize, released: &Pod, resubmission: &Resubmission) {
        let (record, history) = (&self.pods[pod], &resubmission.history);
        let key = (record.placement, history.unplaced_in.clone());
        let manifest = &self.sources[record.source].manifest;
        let new_shape = || self.interner.shape_of(&resubmission.applied_to(released), manifest);
        let inheritance = Inheritance {
            shape: *self.resubmitted_shapes.entry(key).or_insert_with(new_shape),
            queued_since: resubmission.queued_since,
            count: history.count,
            back_off: Time::from(history.back_off_seconds) * 1000,
        };
        self.resubmitted.insert(pod, inheritance);
    }

    /// Says whether the owner of one of Kueue's pods creates it again, as a new pod.
    pub(super) fn replace_after_deletion(&mut self, pod: usize, is_replaced: bool) {
        let new = Inheritance { shape: self.shape(pod), queued_since: None, count: 0, back_off: 0 };
        self.resubmitted.remove(&pod);
        self.resubmitted.extend(is_replaced.then_some((pod, new)));
    }

    /// Adds the next attempt of a pod.
    pub(super) fn create_again(&mut self, old: usize) -> usize {
        let PodRecord { source, copy, retries, run_for, job, first_attempt, .. } = self.pods[old];
        let new = PodRecord { source, copy, run_for, job, first_attempt, ..PodRecord::default() };
        self.pods.push(PodRecord { retries: retries + 1, submitted: self.now, ..new });
        self.pods.len() - 1
    }

    /// For a pod that has ended. Returns whether it is created again.
    pub(super) fn resubmit(&mut self, old: usize) -> bool {
        let outcome = self.pods[old].outcome;
        let is_deleted =
            matches!(outcome, Outcome::Preempted | Outcome::Evicted | Outcome::PlacementTimeout);
        let Some(inherited) = self.resubmitted.remove(&old).filter(|_| is_deleted) else {
            return false;
        };
        let (new, back_off) = (self.create_again(old), inherited.back_off);
        self.resubmitted.insert(new, inherited);
        if back_off == 0 {
            self.queue(new);
        } else {
            self.wakeups.push(Reverse((self.now + back_off, Wakeup::BackOff(new))));
        }
        true
    }
}
