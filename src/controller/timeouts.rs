//! Carries out the placement timeout: finds the pods whose deletion would let other work run.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::{Instant, sleep};

use super::{
    Cache, Context, CpuBudget, Key, images, metrics::source, observe::ObservedObjects,
    unplaced::SCHEDULER_BACKOFF,
};
use crate::{
    admission::{
        Timeout,
        timeout::{
            Beneficiary, TimeoutDecision, WorkloadPods, is_in_line, is_overdue, replacement,
            timeout_decisions,
        },
    },
    api::{self, kinds::Kind},
    model::{Pod, Workload},
};

const TICK: Duration = Duration::from_secs(1);

/// The waiting Workloads for whose sake pods are deleted, by namespace and name.
///
/// One that is still waiting afterwards is held back by something that we do not see. It gets no
/// second deletion, or it could work its way through the whole backlog.
#[derive(Default)]
struct Beneficiaries {
    /// With the UIDs of the victims, of which some still hold quota.
    under_way: HashMap<(String, String), Vec<String>>,
    done: HashSet<(String, String)>,
}

impl Beneficiaries {
    fn note(&mut self, decision: &TimeoutDecision) {
        if let (Beneficiary::Work { namespace, name, .. }, []) =
            (&decision.beneficiary, &decision.ahead[..])
        {
            self.under_way.insert((namespace.clone(), name.clone()), decision.victims.clone());
        }
    }

    fn update(&mut self, cache: &Cache) {
        let is_waiting = |(namespace, name): &(String, String)| {
            cache.workload(namespace, name).is_some_and(|it| !it.holds_quota())
        };
        self.under_way.retain(|waiter, _| is_waiting(waiter));
        self.done.retain(is_waiting);
        let holds_quota =
            |uid: &String| cache.workloads().any(|it| it.uid == *uid && it.holds_quota());
        let cleared = self.under_way.extract_if(|_, victims| !victims.iter().any(holds_quota));
        self.done.extend(cleared.map(|(waiter, _)| waiter));
    }

    fn has_been_served(&self, workload: &Workload) -> bool {
        !self.done.is_empty()
            && self.done.contains(&(workload.namespace.clone(), workload.name.clone()))
    }
}

/// How long a pod must stay chosen before it is deleted.
fn min_wait(context: &Context) -> Duration {
    let timeout = context.settings.eviction.placement_timeout.map(|it| it.unsigned_abs());
    timeout.map_or(SCHEDULER_BACKOFF, |it| it.min(SCHEDULER_BACKOFF))
}

pub(super) async fn run(context: Arc<Context>) -> Result<()> {
    // Since when each victim has been chosen without a break.
    let mut chosen = HashMap::<String, Instant>::new();
    let (budget, mut found, mut decided_for) =
        (CpuBudget::default(), Vec::<TimeoutDecision>::new(), None);
    let mut beneficiaries = Beneficiaries::default();
    loop {
        sleep(TICK).await;
        budget.wait().await;
        let is_any_overdue = {
            let cache = context.cache.read();
            if cache.unplaced.pods().next().is_none() && !cache.unplaced.is_any_overdue {
                continue;
            }
            beneficiaries.update(&cache);
            let overdue = budget.spend(|| overdue(&context, &cache));
            let silent = overdue.0.iter().filter(|it| it.scheduler_is_silent).count();
            let state = (cache.generations(), overdue.0.len(), overdue.1.len(), silent);
            if decided_for.replace(state) != Some(state) {
                found = budget.spend(|| decide(&context, &cache, &overdue, &beneficiaries));
            }
            !overdue.0.is_empty() || !overdue.1.is_empty()
        };

        let (earlier, mut timeouts) = (std::mem::take(&mut chosen), HashMap::new());
        for decision in &found {
            if !is_still_waiting(&context, &decision.beneficiary).await {
                continue;
            }
            let since = |uid: &String| earlier.get(uid).copied().unwrap_or_else(Instant::now);
            chosen.extend(decision.victims.iter().map(|uid| (uid.clone(), since(uid))));
            if decision.victims.iter().all(|uid| since(uid).elapsed() >= min_wait(&context)) {
                timeouts.extend(decision.timeouts());
                beneficiaries.note(decision);
            }
        }
        context.cache.update(|cache| publish(cache, timeouts, is_any_overdue));
    }
}

fn is_late(context: &Context, cache: &Cache, workload: &Workload, pod: &Pod) -> bool {
    let unplaced = cache.unplaced.time_of(&pod.id).and_then(|it| it.try_into().ok());
    let timeout = context.settings.eviction.placement_timeout;
    pod.is_released_by(workload) && unplaced.is_some_and(|it| is_overdue(workload, it, timeout))
}

/// The Workloads whose pods are all overdue, and the groups with an overdue and a spare pod.
fn overdue<'a>(context: &Context, cache: &'a Cache) -> (Vec<WorkloadPods<'a>>, Vec<Key>) {
    let workloads = cache.unplaced.pods().filter_map(|pod| cache.workload_of(pod));
    let workloads: HashMap<_, _> = workloads.map(|it| (&it.uid, it)).collect();
    let (mut whole, mut with_spares) = (Vec::new(), Vec::new());
    for workload in workloads.into_values().filter(|it| it.holds_quota()) {
        let is_late = |pod| is_late(context, cache, workload, pod);
        // A group keeps its quota while any member has a node, so deleting the others frees none.
        if cache.pods_of(workload).all(is_late) {
            whole.extend(with_images(context, cache, workload));
        }
        let is_spare = |id| cache.pod(id).is_some_and(|it| it.awaits_release());
        if let Some(members) = &workload.group
            && cache.pods_of(workload).any(is_late)
            && cache.group_index.labelled(&members.group).any(is_spare)
        {
            with_spares.push(Key::Group(members.group.clone()));
        }
    }
    (whole, with_spares)
}

/// `None` until all the images can be judged: more nodes may yet be opened to the pods.
pub(super) fn with_images<'a>(
    context: &Context,
    cache: &'a Cache,
    workload: &'a Workload,
) -> Option<WorkloadPods<'a>> {
    let member = |id| {
        let pod = &**cache.pod(id)?;
        Some((pod, images::if_needed(pod, cache, context)?))
    };
    let pods: Vec<_> = workload.pods().map(member).collect::<Option<_>>()?;
    let scheduler_is_silent =
        pods.iter().any(|(pod, _)| cache.unplaced.is_silent(&pod.scheduler, min_wait(context)));
    Some(WorkloadPods { workload, pods, scheduler_is_silent })
}

fn decide(
    context: &Context,
    cache: &Cache,
    (overdue, with_spares): &(Vec<WorkloadPods<'_>>, Vec<Key>),
    beneficiaries: &Beneficiaries,
) -> Vec<TimeoutDecision> {
    if cache.cluster.occupancy.is_unknown {
        return vec![];
    }
    let (snapshot, pods) = (context.snapshot(cache), || cache.pods().map(AsRef::as_ref));
    let replacement_in = |group| {
        let input = ObservedObjects::cached(cache, group).input(context, cache);
        let is_late = |pod: &Pod| input.workloads.iter().any(|it| is_late(context, cache, it, pod));
        replacement(snapshot, &input, is_late, pods(), Timestamp::now())
    };
    let mut found: Vec<_> = with_spares.iter().filter_map(replacement_in).collect();
    if !overdue.is_empty() {
        let in_line =
            cache.workloads().filter(|it| is_in_line(it) && !beneficiaries.has_been_served(it));
        let waiting: Vec<_> = in_line.filter_map(|it| with_images(context, cache, it)).collect();
        found.extend(timeout_decisions(snapshot, overdue, &waiting, cache.workloads(), pods()));
    }
    found
}

/// Reads from the API server, so that a stalled watch cannot cause a deletion.
async fn is_still_waiting(context: &Context, beneficiary: &Beneficiary) -> bool {
    let Beneficiary::Work { namespace, name, .. } = beneficiary else { return true };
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
    let refused = cache.unplaced.pods().filter(|it| cache.unplaced.is_refused(it));
    for pod in Vec::from_iter(refused.filter_map(|it| cache.pod(it)).cloned()) {
        cache.note_incoming(&pod);
    }
    if timeouts != cache.unplaced.timeouts {
        let concerned = cache.workloads().filter(|it| timeouts.contains_key(&it.uid));
        cache.wake_pods(Vec::from_iter(concerned.flat_map(Workload::pods).cloned()));
    }
    (cache.unplaced.timeouts, cache.unplaced.is_any_overdue) = (timeouts, is_any_overdue);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::workload;

    #[test]
    fn a_workload_that_one_deletion_did_not_get_admitted_gets_no_second() {
        let (mut cache, mut beneficiaries) = (Cache::default(), Beneficiaries::default());
        let waiter = workload("waiter", "cpu=1");
        cache.set_workload("ns/waiter", Some(waiter.clone()));
        let (namespace, name) = (waiter.namespace.clone(), waiter.name.clone());
        let beneficiary = Beneficiary::Work { namespace, name, description: String::new() };
        let victims = vec!["victim".into()];
        beneficiaries.note(&TimeoutDecision { beneficiary, victims, ahead: vec![] });
        for (key, value, expected) in [
            ("ns/victim", Some(workload("victim", "cpu=1").admitted_to("spot")), false),
            ("ns/victim", None, true),
            ("ns/waiter", Some(waiter.clone().admitted_to("spot")), false),
        ] {
            cache.set_workload(key, value);
            beneficiaries.update(&cache);
            assert_eq!(beneficiaries.has_been_served(&waiter), expected);
        }
    }
}
