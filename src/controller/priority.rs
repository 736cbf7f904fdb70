//! How urgent a step is, for when there are more than the API server can take at once.

use std::cmp::Reverse;

use crate::{
    admission::{Plan, PodAction, PodStep, WorkloadAction},
    model::{Pod, Workload},
};

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkPriority {
    /// The pod or its Workload has changed. Evictions are carried out from here.
    Changed,
    /// A node, queue or spec has changed, and every pod that is not settled is reconciled.
    Resync,
    /// A write for a pod that holds quota or bypasses the queue. Such pods have deadlines.
    Running,
    /// A write for a pod that waits for quota, by the pod's priority.
    Waiting(Reverse<i32>),
    /// The condition or Event that says why such a pod waits.
    Notice,
}

impl WorkPriority {
    /// Its work starts only while its namespace has fewer workers than this.
    pub fn workers(self) -> usize {
        match self {
            Self::Changed | Self::Resync => 36,
            // With fewer, etcd and the watches batch less, and each write costs the servers more.
            Self::Running | Self::Waiting(_) => 24,
            Self::Notice => 4,
        }
    }

    /// Whether a worker that was started at this priority may make a write of priority `other`.
    pub fn covers(self, other: Self) -> bool {
        other.workers() >= self.workers()
    }

    /// The priority of the plan's most urgent write. `member` is any of the pods.
    pub fn of(plan: &Plan, member: Option<&Pod>, workload: Option<&Workload>) -> Self {
        let change =
            plan.change.iter().map(|it| match (&it.action, Self::write(member, workload)) {
                (WorkloadAction::Requeue, _) => Self::Changed,
                (WorkloadAction::Create(new, _), Self::Waiting(_)) => {
                    Self::Waiting(Reverse(new.priority.value))
                }
                (_, priority) => priority,
            });
        let writes = plan.pods.iter().filter(|(_, step)| step.is_write());
        let steps = writes.map(|(pod, step)| match (step, Self::write(Some(pod), workload)) {
            (PodStep::Act(PodAction::Evict(_)), _) => Self::Changed,
            (PodStep::Notify(_) | PodStep::Act(PodAction::Announce(_)), Self::Waiting(_)) => {
                Self::Notice
            }
            (_, priority) => priority,
        });
        let resubmit = plan.resubmit.then(|| Self::write(None, workload));
        change.chain(steps).chain(resubmit).min().unwrap_or(Self::Changed)
    }

    fn write(pod: Option<&Pod>, workload: Option<&Workload>) -> Self {
        match workload.filter(|it| it.holds_quota()) {
            // A preemptor may be waiting for this quota.
            Some(held) if held.eviction().is_some() => Self::Changed,
            None if pod.is_none_or(|it| it.bypass.is_none()) => {
                let priority = workload.map(|it| it.priority.value).or(pod.map(|it| it.priority));
                Self::Waiting(Reverse(priority.unwrap_or_default()))
            }
            _ => Self::Running,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{
        admission::{Release, Submission},
        model::{Bypass, Notice, Priority, fixtures::*},
    };

    fn of_step(step: PodStep, pod: Pod, workload: Option<&Workload>) -> WorkPriority {
        let plan = Plan { pods: vec![(Arc::new(pod), step)], ..Plan::default() };
        WorkPriority::of(&plan, None, workload)
    }

    fn of_change(action: WorkloadAction, workload: Option<&Workload>) -> WorkPriority {
        let plan = Plan { change: Some(action.on(None, [])), ..Plan::default() };
        WorkPriority::of(&plan, None, workload)
    }

    fn notify() -> PodStep {
        PodStep::Notify(Notice::new("", ""))
    }

    #[test]
    fn a_victim_comes_first_then_any_pod_with_quota_then_priority_and_notices_last() {
        let admitted = Arc::new(workload("w", "cpu=1").admitted_to("spot"));
        let victim = Workload::clone(&admitted).with("Evicted", true, "Preempted");
        let create = |value| {
            let priority = Priority { value, ..Priority::default() };
            let submission = Submission { queue: "q".into(), priority, ..Submission::default() };
            WorkloadAction::Create(submission, None)
        };
        let release = PodStep::Act(PodAction::Release(admitted.clone(), Release::default()));
        let all = [
            of_change(WorkloadAction::Delete(""), Some(&victim)),
            of_step(release, pod(""), Some(&admitted)),
            of_change(create(1000), None),
            of_change(create(0), None),
            of_step(notify(), pod(""), None),
        ];
        assert!(all.is_sorted_by(|a, b| a < b), "{all:?}");
        let covered_by = |worker: WorkPriority| all.map(|it| worker.covers(it));
        assert_eq!(covered_by(WorkPriority::Resync), [true, false, false, false, false]);
        assert_eq!(covered_by(all[1]), [true, true, true, true, false]);
    }

    #[test]
    fn a_notice_that_comes_before_a_deadline_is_not_put_last() {
        let admitted = workload("w", "cpu=1").admitted_to("spot");
        let bypass = Some(Bypass { reason: "NodeName".into(), since: at(0) });
        assert_eq!(of_step(notify(), pod(""), Some(&admitted)), WorkPriority::Running);
        assert_eq!(of_step(notify(), Pod { bypass, ..pod("") }, None), WorkPriority::Running);
    }
}
