//! How urgent a step is, for when there are more than the API server can take at once.

use std::cmp::Reverse;

use crate::{
    admission::{
        PodState, Step,
        group::{GroupStep, Plan},
    },
    model::{Pod, Workload},
};

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum WorkPriority {
    /// The pod or its Workload has changed. Evictions are carried out from here.
    Changed,
    /// Something around it has, as it has for every other waiting pod.
    Swept,
    /// A write for a pod that holds quota or gets round it. Such pods have deadlines.
    Running,
    /// A write for a pod that is in line, by priority.
    Waiting(Reverse<i32>),
    /// Telling such a pod's owner why.
    Notice,
}

impl WorkPriority {
    /// Its work starts only while its namespace has fewer workers than this.
    pub fn workers(self) -> usize {
        match self {
            Self::Changed | Self::Swept => 36,
            // With fewer, etcd and the watches batch less, and each write costs the servers more.
            Self::Running | Self::Waiting(_) => 24,
            Self::Notice => 4,
        }
    }

    /// Whether a worker that was started for this lane may take a step of `other`.
    pub fn covers(self, other: Self) -> bool {
        other.workers() >= self.workers()
    }

    pub fn of_pod(state: &PodState, step: &Step) -> Self {
        Self::of_step(step, state.pod.as_deref(), state.workloads.first().map(AsRef::as_ref))
    }

    /// That of the plan's most urgent step. `member` is any pod of the group.
    pub fn of_group(plan: &Plan, member: Option<&Pod>, workload: Option<&Workload>) -> Self {
        let own = plan.step.as_ref().map(|step| match step {
            GroupStep::Submit(it, _) => Self::Waiting(Reverse(it.priority.value)),
            _ => Self::write(member, workload),
        });
        let writes = plan.members.iter().filter(|(_, step)| !matches!(step, Step::Wait(_)));
        let members = writes.map(|(pod, step)| Self::of_step(step, Some(pod), workload));
        members.chain(own).min().unwrap_or(Self::Changed)
    }

    fn of_step(step: &Step, pod: Option<&Pod>, workload: Option<&Workload>) -> Self {
        match (step, Self::write(pod, workload)) {
            (Step::Wait(_) | Step::Evict(_) | Step::Requeue(_), _) => Self::Changed,
            (Step::Notify(_) | Step::Announce(_), Self::Waiting(_)) => Self::Notice,
            (Step::Submit(it), Self::Waiting(_)) => Self::Waiting(Reverse(it.priority.value)),
            (_, priority) => priority,
        }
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

    #[test]
    fn a_victim_comes_first_then_any_pod_with_quota_then_priority_and_notices_last() {
        let admitted = Arc::new(workload("w", "cpu=1").admitted_to("spot"));
        let victim = Arc::new(Workload::clone(&admitted).with("Evicted", true, "Preempted"));
        let submit = |value| {
            let priority = Priority { value, ..Priority::default() };
            Step::Submit(Submission { queue: "q".into(), priority, pod_sets: vec![] })
        };
        let notify = || Step::Notify(Notice::new("", ""));
        let lanes = [
            (Some(&victim), Step::DeleteWorkload(victim.clone(), "")),
            (Some(&admitted), Step::Release(admitted.clone(), Release::default())),
            (None, submit(1000)),
            (None, submit(0)),
            (None, notify()),
        ]
        .map(|(workload, step)| WorkPriority::of_step(&step, None, workload.map(AsRef::as_ref)));
        assert!(lanes.is_sorted_by(|a, b| a < b), "{lanes:?}");
        assert_eq!(
            lanes.map(|it| WorkPriority::Swept.covers(it)),
            [true, false, false, false, false]
        );
        assert_eq!(lanes.map(|it| lanes[1].covers(it)), [true, true, true, true, false]);
    }

    #[test]
    fn a_notice_that_comes_before_a_deadline_is_not_put_last() {
        let notify = Step::Notify(Notice::new("", ""));
        let admitted = workload("w", "cpu=1").admitted_to("spot");
        let bypass = Some(Bypass { reason: "NodeName".into(), since: at(0) });
        assert_eq!(WorkPriority::of_step(&notify, None, Some(&admitted)), WorkPriority::Running);
        assert_eq!(
            WorkPriority::of_step(&notify, Some(&Pod { bypass, ..pod("") }), None),
            WorkPriority::Running
        );
    }
}
