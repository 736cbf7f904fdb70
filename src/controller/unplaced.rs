//! Times the released pods that have no node, and follows whether their schedulers are at work.
//!
//! The clock is this process's monotonic one, so neither an outage of ours nor a step of the wall
//! clock counts against a pod.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use crate::{
    admission::Timeout,
    model::{Phase, Pod, PodId},
};

/// kube-scheduler waits up to 10 s before it tries a pod again after a change.
pub const SCHEDULER_BACKOFF: Duration = Duration::from_secs(12);

#[derive(Default)]
pub struct Unplaced {
    timers: HashMap<PodId, PodTimer>,
    /// By scheduler: when a node changed or gained room, if it has bound or refused no pod since.
    unanswered: HashMap<String, Option<Instant>>,
    pub is_any_overdue: bool,
    /// By the UID of a Workload.
    pub timeouts: HashMap<String, Timeout>,
}

struct PodTimer {
    /// Whether a scheduler has refused the pod at all, and since its release.
    refusal: (bool, bool),
    since: Instant,
}

impl Unplaced {
    /// A pod's time starts again with its scheduler's first refusal, as does an autoscaler's.
    pub fn set(&mut self, id: &PodId, pod: Option<&Pod>) {
        let Some(pod) = pod.filter(|it| it.released_by.is_some() && it.lacks_node()) else {
            self.timers.remove(id);
            return;
        };
        let refusal = (pod.unschedulable.is_some(), pod.refused_since_release);
        if self.timers.get(id).is_none_or(|it| it.refusal != refusal) {
            self.timers.insert(id.clone(), PodTimer { refusal, since: Instant::now() });
            self.unanswered.entry(pod.scheduler.clone()).or_insert(Some(Instant::now()));
        }
    }

    /// Notes whether a change to a pod shows its scheduler at work, or frees room on a node.
    pub fn note_change(&mut self, old: &Pod, new: Option<&Pod>) {
        let takes_room = |pod: &Pod| pod.node.is_some() && pod.phase == Phase::Live;
        if takes_room(old) && !new.is_some_and(takes_room) {
            self.note_room();
        }
        let is_refused_anew =
            |new: &Pod| new.unschedulable.is_some() && new.unschedulable != old.unschedulable;
        if new.is_some_and(|new| new.node != old.node || is_refused_anew(new)) {
            self.note_activity(&old.scheduler);
        }
    }

    pub fn note_room(&mut self) {
        self.unanswered.values_mut().for_each(|it| _ = it.get_or_insert_with(Instant::now));
    }

    pub fn note_activity(&mut self, scheduler: &str) {
        self.unanswered.get_mut(scheduler).into_iter().for_each(|it| *it = None);
    }

    /// A pod is deleted once it has been chosen for `min_wait`, so silence has to show sooner.
    pub fn is_silent(&self, scheduler: &str, min_wait: Duration) -> bool {
        matches!(self.unanswered.get(scheduler), Some(Some(it)) if it.elapsed() >= min_wait / 2)
    }

    pub fn pods(&self) -> impl Iterator<Item = &PodId> {
        self.timers.keys()
    }

    pub fn time_of(&self, pod: &PodId) -> Option<Duration> {
        Some(self.timers.get(pod)?.since.elapsed())
    }

    pub fn is_refused(&self, pod: &PodId) -> bool {
        self.timers
            .get(pod)
            .is_some_and(|it| it.refusal.1 && it.since.elapsed() > SCHEDULER_BACKOFF)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::{at, pod};

    #[tokio::test(start_paused = true)]
    async fn a_pods_time_runs_from_when_this_process_saw_it_refused() {
        let mut unplaced = Unplaced::default();
        let mut pod = Pod { released_by: Some("w".into()), released_at: Some(at(0)), ..pod("") };
        let hour = Duration::from_secs(3600);
        for (is_refused, expected) in
            [(false, Duration::ZERO), (true, Duration::ZERO), (true, hour)]
        {
            (pod.unschedulable, pod.refused_since_release) =
                (is_refused.then(String::new), is_refused);
            unplaced.set(&pod.id, Some(&pod));
            assert_eq!(unplaced.timers[&pod.id].since.elapsed(), expected);
            tokio::time::sleep(hour).await;
        }
        pod.node = Some("n".into());
        unplaced.set(&pod.id, Some(&pod));
        assert!(unplaced.timers.is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_scheduler_is_silent_from_new_room_until_it_binds_or_refuses_a_pod() {
        let mut unplaced = Unplaced::default();
        let released = Pod { released_by: Some("w".into()), ..pod("") };
        let refused = Pod { unschedulable: Some("full".into()), ..released.clone() };
        let bound = Pod { node: Some("n".into()), ..released.clone() };
        unplaced.set(&released.id, Some(&released));
        for (old, new, expected) in [
            (&released, Some(&refused), false),
            (&bound, None, true),
            (&refused, Some(&refused), true),
            (&refused, Some(&bound), false),
        ] {
            unplaced.note_change(old, new);
            tokio::time::sleep(SCHEDULER_BACKOFF).await;
            assert_eq!(unplaced.is_silent("", SCHEDULER_BACKOFF), expected);
        }
    }
}
