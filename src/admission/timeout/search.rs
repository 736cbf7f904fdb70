//! The search for what a deletion would let run, with the quota as it would be afterwards.

use std::{
    collections::{BTreeSet, HashMap},
    slice::from_ref,
};

use jiff::Timestamp;

use super::{Beneficiary, TimeoutDecision, WorkloadPods};
use crate::{
    admission::{
        Resubmission, readiness, release::request_of, steering::combinations,
        submission::PendingPod,
    },
    compat::Image,
    model::{
        Admission, ClusterQueue, DEFAULT_SCHEDULER, Flavor, Labels, Pod, PodSet, StopPolicy,
        Workload, add_to, condition,
    },
    placement::{ClusterSnapshot, Enforcement, PodSetRequest, fits_now},
    quota::{Ledger, is_overdrawn},
};

/// Kueue's reasons for a Workload that `waitForPodsReady.blockAdmission` holds back.
const BLOCKED: [&str; 2] = ["Waiting", "WaitingForPodsReady"];

pub struct TimeoutSearch<'a> {
    snapshot: ClusterSnapshot<'a>,
    /// Whether Kueue admits nothing at all while any admitted pod is not ready.
    blocks_admission: bool,
    /// The stuck Workloads that have not been chosen as victims yet.
    pub blockers: Vec<&'a WorkloadPods<'a>>,
    /// Each ClusterQueue's usage, as it will be after the deletions decided so far.
    ledgers: HashMap<String, Ledger>,
}

impl<'a> TimeoutSearch<'a> {
    pub fn new<'b>(
        snapshot: ClusterSnapshot<'a>,
        blockers: Vec<&'a WorkloadPods<'a>>,
        workloads: impl Iterator<Item = &'b Workload>,
    ) -> Self {
        let mut search =
            Self { snapshot, blocks_admission: false, blockers, ledgers: HashMap::new() };
        for workload in workloads {
            let reason = workload.condition(condition::QUOTA_RESERVED).map(|it| it.reason.as_str());
            search.blocks_admission |= reason.is_some_and(|it| BLOCKED.contains(&it));
            let held = workload.admission.iter().filter(|_| workload.holds_quota());
            held.for_each(|it| search.book(it, Ledger::charge));
        }
        search
    }

    /// `None` if the queue would not admit the Workload, whatever quota it had.
    pub fn queue_of(&self, workload: &Workload) -> Option<&'a ClusterQueue> {
        let (local, queue) =
            self.snapshot.cluster.route(&workload.namespace, &workload.queue).ok()?;
        let is_open = [local.stop_policy, queue.stop_policy] == [StopPolicy::None; 2];
        let labels = self.snapshot.cluster.namespaces.get(&workload.namespace);
        let is_selected =
            queue.namespace_selector.as_ref()?.matches(labels.unwrap_or(&Labels::new()));
        (is_open && is_selected).then_some(queue)
    }

    fn book(&mut self, admission: &Admission, how: fn(&mut Ledger, &Admission)) {
        how(self.ledgers.entry(admission.cluster_queue.clone()).or_default(), admission);
    }

    fn has_quota_for(&mut self, wanted: &Admission) -> bool {
        self.book(wanted, Ledger::charge);
        let fits = !is_overdrawn(self.snapshot.cluster, wanted, |it| self.ledgers.get(it));
        self.book(wanted, Ledger::refund);
        fits
    }

    pub fn move_to_another_flavor(
        &mut self,
        blocker: &'a WorkloadPods<'a>,
    ) -> Option<TimeoutDecision> {
        let WorkloadPods { workload, pods, .. } = blocker;
        let (queue, held) = (self.queue_of(workload)?, workload.admission.as_ref()?);
        // A group that has lost a member would not form again.
        let is_whole =
            pods.len() == workload.pod_sets.iter().map(|it| it.remaining() as usize).sum::<usize>();
        let can_move = |pod: &Pod| pod.would_return() && pod.unschedulable.is_some();
        if !is_whole || !pods.iter().all(|(pod, _)| can_move(pod)) {
            return None;
        }
        self.book(held, Ledger::refund);
        let mut taken = Vec::new();
        for set in workload.pod_sets.iter().filter(|it| it.remaining() > 0) {
            let elsewhere = |it| self.elsewhere(workload, queue, it, set.remaining());
            let Some(wanted) = blocker.first_of(set).and_then(elsewhere) else {
                taken.iter().for_each(|it| self.book(it, Ledger::refund));
                self.book(held, Ledger::charge);
                return None;
            };
            self.book(&wanted, Ledger::charge);
            taken.push(wanted);
        }
        self.blockers.retain(|it| it.workload.uid != workload.uid);
        let flavors: BTreeSet<_> = taken.into_iter().flat_map(|it| it.usage.into_keys()).collect();
        let beneficiary = Beneficiary::Flavor(Vec::from_iter(flavors).join(" with "));
        Some(TimeoutDecision { beneficiary, victims: vec![workload.uid.clone()], ahead: vec![] })
    }

    /// What `count` copies of the pod would be charged, in other flavors that have room and quota.
    fn elsewhere(
        &mut self,
        workload: &Workload,
        queue: &ClusterQueue,
        (pod, images): &(&Pod, Vec<Image>),
        count: i32,
    ) -> Option<Admission> {
        let snapshot = self.snapshot;
        // The pod seems to fit, so the cause is unknown and may apply to other flavors too.
        if fits_now(snapshot, &[request_of(snapshot, pod, &pod.template, images)]) {
            return None;
        }
        let own = snapshot.cluster.flavors_named(&pod.released_towards);
        let mut copy = Resubmission::of(pod, snapshot, &own, workload).applied_to(pod);
        copy.resubmission.unplaced_in.clone_from(&pod.released_towards);
        // Nodes that have joined its flavor so far have not helped.
        copy.created = Timestamp::MAX;
        let pending_pod = PendingPod::new(&copy, &workload.queue, snapshot, images, None);
        let set = PodSet { count, ..pending_pod.submission().ok()?.pod_sets.pop()? };
        let candidates = pending_pod.open_candidates(&set.template);
        if candidates.iter().any(|(flavors, _)| flavors.iter().all(|it| own.contains(it))) {
            return None;
        }
        let roomy =
            candidates.into_iter().filter(|it| fits_now(snapshot, &[it.1.clone().times(count)]));
        roomy.map(|(flavors, _)| charge(queue, &set, &flavors)).find(|it| self.has_quota_for(it))
    }

    /// The quota that the waiter would be charged, in flavors whose nodes could take it now.
    pub fn placeable(&self, waiter: &WorkloadPods, queue: &ClusterQueue) -> Option<Admission> {
        let snapshot = self.snapshot;
        let is_blocked = |flavor: &&Flavor| {
            self.blockers.iter().flat_map(|it| it.workload.flavors()).any(|it| *it == flavor.name)
        };
        let (mut wanted, mut demands) = (Admission::default(), Vec::new());
        for set in &waiter.workload.pod_sets {
            let mut candidates = match waiter.pending_pod(snapshot, set) {
                Some(pod) => pod.open_candidates(&set.template),
                None => candidates_for_job(snapshot, queue, set),
            };
            candidates.sort_by_key(|(flavors, _)| !flavors.iter().any(is_blocked));
            let (flavors, demand) =
                candidates.into_iter().find(|it| fits_now(snapshot, from_ref(&it.1)))?;
            for (flavor, amounts) in charge(queue, set, &flavors).usage {
                add_to(wanted.usage.entry(flavor).or_default(), &amounts);
            }
            demands.push(demand);
        }
        wanted.cluster_queue.clone_from(&queue.name);
        (fits_now(snapshot, &demands) && !self.shares_a_hidden_obstacle(waiter)).then_some(wanted)
    }

    /// Whether the waiter shares the scheduler, gates or constraints that hold a blocker back.
    fn shares_a_hidden_obstacle(&self, waiter: &WorkloadPods<'_>) -> bool {
        let mut stuck = self.blockers.iter().flat_map(|it| &it.pods);
        stuck.any(|(pod, images)| {
            if pod.unschedulable.is_none() {
                return would_be_ignored(waiter, pod);
            }
            pod.other_constraints.is_some()
                && waiter.pods.iter().any(|it| it.0.other_constraints == pod.other_constraints)
                && fits_now(self.snapshot, &[request_of(self.snapshot, pod, &pod.template, images)])
        })
    }

    /// The fewest blockers whose quota is enough, if any is needed and all of them together are.
    pub fn choose_victims(
        &mut self,
        waiter: &WorkloadPods<'_>,
        queue: &ClusterQueue,
        wanted: &Admission,
    ) -> Option<Vec<&'a Workload>> {
        let blockers = Vec::from_iter(self.blockers.iter().map(|it| it.workload));
        // Kueue admits a resource that the queue lacks only if its settings leave that out.
        let is_counted = |resource: &String| {
            queue.covers(resource) || blockers.iter().any(|it| it.requests().contains_key(resource))
        };
        if !waiter.workload.requests().keys().all(is_counted) {
            return None;
        }
        let mut victims = Vec::new();
        if self.has_quota_for(wanted) {
            let blocks_all =
                |it: &&Workload| self.blocks_admission && readiness::timed_out(it).is_some();
            victims.extend(blockers.into_iter().filter(blocks_all));
            let held = victims.iter().flat_map(|it| &it.admission);
            held.for_each(|it| self.book(it, Ledger::refund));
        } else {
            let held = blockers.iter().filter_map(|it| Some((*it, it.admission.as_ref()?)));
            held.clone().for_each(|it| self.book(it.1, Ledger::refund));
            let is_enough = self.has_quota_for(wanted);
            for (blocker, admission) in held.rev() {
                self.book(admission, Ledger::charge);
                if is_enough && !self.has_quota_for(wanted) {
                    self.book(admission, Ledger::refund);
                    victims.push(blocker);
                }
            }
        }
        if victims.is_empty() {
            return None;
        }
        self.book(wanted, Ledger::charge);
        // The search does not track the room that it gives away, so it serves each flavor once.
        self.blockers.retain(|WorkloadPods { workload, .. }| {
            victims.iter().all(|it| it.uid != workload.uid)
                && !workload.flavors().any(|it| wanted.usage.contains_key(it))
        });
        Some(victims)
    }

    /// Whether Kueue could give the rival any of the victims' quota.
    pub fn could_take(&self, rival: &WorkloadPods<'_>, victims: &[&Workload]) -> bool {
        let freed = victims.iter().flat_map(|it| it.flavors());
        let mut freed = freed.flat_map(|it| self.snapshot.cluster.flavor(it));
        let sets = &rival.workload.pod_sets;
        !rival.workload.is_always_active
            && freed.any(|flavor| sets.iter().any(|it| flavor.mismatch(&it.template).is_none()))
    }
}

/// Whether the waiter would be ignored as `ignored` is, as when their scheduler is down.
fn would_be_ignored(waiter: &WorkloadPods<'_>, ignored: &Pod) -> bool {
    let mut pods = waiter.pods.iter().map(|(pod, _)| pod);
    match &ignored.scheduling_gates[..] {
        [] if waiter.pods.is_empty() => ignored.scheduler == DEFAULT_SCHEDULER,
        [] => pods.any(|it| it.scheduler == ignored.scheduler),
        gates => pods.any(|pod| pod.scheduling_gates.iter().any(|it| gates.contains(it))),
    }
}

/// What a pod set is charged in these flavors.
fn charge(queue: &ClusterQueue, set: &PodSet, flavors: &[&Flavor]) -> Admission {
    let demand = queue.demand(&set.template, set.remaining());
    queue.charge(&demand, |name| flavors.iter().any(|it| it.name == *name))
}

/// The flavors that Kueue could give one of its own jobs, whose pods it pins to them.
fn candidates_for_job<'a>(
    snapshot: ClusterSnapshot<'a>,
    queue: &ClusterQueue,
    set: &PodSet,
) -> Vec<(Vec<&'a Flavor>, PodSetRequest)> {
    let demand = queue.demand(&set.template, 1);
    let groups =
        queue.groups_for(&demand).map(|it| snapshot.cluster.flavors_named(it.flavor_names()));
    let candidate = |flavors: Vec<&'a Flavor>| {
        let mut started = set.template.clone();
        started.node_selector.extend(flavors.iter().flat_map(|it| it.node_labels.clone()));
        started.tolerations.extend(flavors.iter().flat_map(|it| it.tolerations.clone()));
        let request = PodSetRequest::new(snapshot, &started, Enforcement::Tolerations, &[]);
        (flavors, request.times(set.remaining()))
    };
    let is_open = |it: &Flavor| it.mismatch(&set.template).is_none();
    combinations(groups.collect(), is_open).into_iter().map(candidate).collect()
}
