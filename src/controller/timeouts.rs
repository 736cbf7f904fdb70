//! Times the pods that get no node, and finds those whose deletion would let other work run.
//!
//! The clock is this process's monotonic one, so neither an outage of ours nor a step of the wall
//! clock counts against a pod.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::{Context, cache::Cache, images, metrics::source, pace::Pace};
use crate::{
    admission::{
        Timeout,
        timeout::{Claimant, Clearance, Gain, clearances, is_in_line, is_overdue},
    },
    api::{self, kinds::Kind},
    model::{Phase, Pod, PodId, Workload},
};

const TICK: Duration = Duration::from_secs(1);
/// kube-scheduler waits up to 10 s before it tries a pod again after a change.
const SCHEDULERS_TURN: Duration = Duration::from_secs(12);

/// The released pods that have no node.
#[derive(Default)]
pub struct Unplaced {
    timers: HashMap<PodId, Timer>,
    /// By scheduler: the first chance to place a pod that has come since it last showed life.
    unanswered: HashMap<String, Option<Instant>>,
    pub is_any_overdue: bool,
    /// By the UID of a Workload.
    timeouts: HashMap<String, Timeout>,
}

struct Timer {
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
            self.timers.insert(id.clone(), Timer { refusal, since: Instant::now() });
            self.unanswered.entry(pod.scheduler.clone()).or_insert(Some(Instant::now()));
        }
    }

    /// Looks in a change to a pod for its scheduler's work, and for room that it leaves.
    pub fn note_change(&mut self, old: &Pod, new: Option<&Pod>) {
        let takes_room = |pod: &Pod| pod.node.is_some() && pod.phase == Phase::Live;
        if takes_room(old) && !new.is_some_and(takes_room) {
            self.note_room();
        }
        let is_refused_anew =
            |new: &Pod| new.unschedulable.is_some() && new.unschedulable != old.unschedulable;
        if new.is_some_and(|new| new.node != old.node || is_refused_anew(new)) {
            self.note_life(&old.scheduler);
        }
    }

    pub fn note_room(&mut self) {
        self.unanswered.values_mut().for_each(|it| _ = it.get_or_insert_with(Instant::now));
    }

    pub fn note_life(&mut self, scheduler: &str) {
        self.unanswered.get_mut(scheduler).into_iter().for_each(|it| *it = None);
    }

    /// Half the patience, so that this shows before a choice has stood for long enough.
    fn is_silent(&self, scheduler: &str, patience: Duration) -> bool {
        self.unanswered
            .get(scheduler)
            .copied()
            .flatten()
            .is_some_and(|it| it.elapsed() >= patience / 2)
    }

    pub fn is_refused(&self, pod: &PodId) -> bool {
        self.timers.get(pod).is_some_and(|it| it.refusal.1 && it.since.elapsed() > SCHEDULERS_TURN)
    }

    pub fn timeout_of(&self, workload: &Workload) -> Option<Timeout> {
        self.timeouts.get(&workload.uid).cloned()
    }
}

/// How long a pod must stay chosen before it is deleted.
fn patience(context: &Context) -> Duration {
    let timeout = context.settings.rules.placement_timeout.map(|it| it.unsigned_abs());
    timeout.map_or(SCHEDULERS_TURN, |it| it.min(SCHEDULERS_TURN))
}

pub(super) async fn run(context: Arc<Context>) -> Result<()> {
    // When each victim was first chosen, of those that have been chosen ever since.
    let mut chosen = HashMap::<String, Instant>::new();
    let (pace, mut found, mut judged) = (Pace::default(), Vec::new(), None);
    loop {
        sleep(TICK).await;
        pace.wait().await;
        let is_any_overdue = {
            let cache = context.cache.read();
            if cache.unplaced.timers.is_empty() && !cache.unplaced.is_any_overdue {
                continue;
            }
            let overdue = pace.timing(|| overdue(&context, &cache));
            let silent = overdue.iter().filter(|it| it.scheduler_is_silent).count();
            let state = (cache.generations(), overdue.len(), silent);
            if judged.replace(state) != Some(state) {
                found = pace.timing(|| judge(&context, &cache, &overdue));
            }
            !overdue.is_empty()
        };

        let (earlier, mut timeouts) = (std::mem::take(&mut chosen), HashMap::new());
        for clearance in &found {
            if !is_still_waiting(&context, &clearance.gain).await {
                continue;
            }
            let since = |uid: &String| earlier.get(uid).copied().unwrap_or_else(Instant::now);
            chosen.extend(clearance.victims.iter().map(|uid| (uid.clone(), since(uid))));
            if clearance.victims.iter().all(|uid| since(uid).elapsed() >= patience(&context)) {
                timeouts.extend(clearance.timeouts());
            }
        }
        context.cache.update(|cache| publish(cache, timeouts, is_any_overdue));
    }
}

fn overdue<'a>(context: &Context, cache: &'a Cache) -> Vec<Claimant<'a>> {
    let timers = &cache.unplaced.timers;
    let workloads = timers.keys().filter_map(|pod| cache.workload_of(pod));
    let workloads: HashMap<_, _> = workloads.map(|it| (&it.uid, it)).collect();
    let is_late = |workload: &Workload, pod: &Pod| {
        let unplaced = timers.get(&pod.id).and_then(|it| it.since.elapsed().try_into().ok());
        pod.is_released_by(workload)
            && unplaced.is_some_and(|it| {
                is_overdue(workload, it, context.settings.rules.placement_timeout)
            })
    };
    // A group keeps its quota while any member has a node, so nothing is gained by deleting the others.
    let late = workloads.into_values().filter(|workload| {
        workload.holds_quota() && pods_of(cache, workload).all(|pod| is_late(workload, pod))
    });
    late.filter_map(|it| claimant(context, cache, it)).collect()
}

fn pods_of<'a>(cache: &'a Cache, workload: &'a Workload) -> impl Iterator<Item = &'a Pod> {
    workload.pods().filter_map(|id| Some(&**cache.pod(id)?))
}

/// `None` until all the images can be judged: more nodes may yet be opened to the pods.
fn claimant<'a>(
    context: &Context,
    cache: &'a Cache,
    workload: &'a Workload,
) -> Option<Claimant<'a>> {
    let with_images = |id| {
        let pod = &**cache.pod(id)?;
        Some((pod, images::if_needed(pod, cache, context)?))
    };
    let pods: Vec<_> = workload.pods().map(with_images).collect::<Option<_>>()?;
    let scheduler_is_silent =
        pods.iter().any(|(pod, _)| cache.unplaced.is_silent(&pod.scheduler, patience(context)));
    Some(Claimant { workload, pods, scheduler_is_silent })
}

fn judge(context: &Context, cache: &Cache, overdue: &[Claimant<'_>]) -> Vec<Clearance> {
    if overdue.is_empty() || cache.cluster.occupancy.is_unknown {
        return vec![];
    }
    let in_line = cache.workloads().filter(|it| is_in_line(it));
    let waiting: Vec<_> = in_line.filter_map(|it| claimant(context, cache, it)).collect();
    let (site, pods) = (cache.site(&context.settings.policy), cache.pods().map(AsRef::as_ref));
    clearances(site, overdue, &waiting, cache.workloads(), pods)
}

/// Asked of the API server, so that a watch that has stalled deletes nothing.
async fn is_still_waiting(context: &Context, gain: &Gain) -> bool {
    let Gain::Work { namespace, name, .. } = gain else { return true };
    let object = context.kubernetes.object(Kind::Workload, namespace, name);
    match object.read(api::workload::decode).await {
        Ok(workload) => workload.as_ref().is_some_and(is_in_line),
        Err(error) => {
            context.metrics.errors.count(source::POD);
            tracing::warn!(error = error.to_string(), "putting off a placement timeout");
            false
        }
    }
}

fn publish(cache: &mut Cache, timeouts: HashMap<String, Timeout>, is_any_overdue: bool) {
    let refused = cache.unplaced.timers.keys().filter(|it| cache.unplaced.is_refused(it));
    for pod in Vec::from_iter(refused.filter_map(|it| cache.pod(it)).cloned()) {
        cache.note_incoming(&pod);
    }
    if timeouts != cache.unplaced.timeouts {
        let concerned = cache.workloads().filter(|it| timeouts.contains_key(&it.uid));
        cache.wake(Vec::from_iter(concerned.flat_map(Workload::pods).cloned()));
    }
    (cache.unplaced.timeouts, cache.unplaced.is_any_overdue) = (timeouts, is_any_overdue);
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
            tokio::time::sleep(SCHEDULERS_TURN).await;
            assert_eq!(unplaced.is_silent("", SCHEDULERS_TURN), expected);
        }
    }
}
