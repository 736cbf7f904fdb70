//! The pending and admitted Workloads of every queue. The caller numbers them in order of arrival.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use jiff::Timestamp;

use super::{
    cohort::{Cohort, QueueEntry, QueueOrder},
    decision::route,
    preemption::{ById, CandidateOrder, Holder},
    readiness,
    request::{FlavorAssignment, WorkloadRequest, needs},
};
use crate::model::{Admission, Cluster, ClusterQueue, PodSet, Usage, Workload};

#[derive(Clone, Debug, PartialEq)]
pub enum AdmitterAction {
    Admit(usize, FlavorAssignment),
    /// The victim keeps its quota until it is released.
    Preempt {
        victim: usize,
        by: usize,
        /// Whether the victim is in another ClusterQueue than the preemptor.
        reclaims: bool,
    },
}

/// A Workload that has quota already.
pub struct HeldQuota<'a> {
    pub admission: &'a Admission,
    pub priority: i32,
    pub created: Timestamp,
    pub reserved: Timestamp,
    pub is_evicted: bool,
}

/// Whose decisions an [`Admitter`] makes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rules {
    #[default]
    Embedded,
    /// With Kueue's configuration and Cohort objects. What [`Cluster::unmodelled`] lists is ignored.
    Kueue,
}

#[derive(Default)]
pub struct Admitter {
    rules: Rules,
    cohorts: Vec<Cohort>,
    /// For each ClusterQueue, the index of its cohort and its index within that.
    places: HashMap<String, (usize, usize)>,
    /// Each distinct request once. Identical Workloads share an index into this.
    requests: Vec<WorkloadRequest>,
    numbers: HashMap<WorkloadRequest, usize>,
    waiting: ById<QueueEntry>,
    /// The cohort of each holder.
    holding: ById<usize>,
    /// The cohorts that have changed since they were last scheduled.
    changed: BTreeSet<usize>,
}

impl Admitter {
    /// The embedded admitter.
    pub fn new(cluster: &Cluster) -> Self {
        Self::with_rules(Rules::Embedded, cluster)
    }

    pub fn like_kueue(cluster: &Cluster) -> Self {
        Self::with_rules(Rules::Kueue, cluster)
    }

    fn with_rules(rules: Rules, cluster: &Cluster) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for queue in cluster.cluster_queues.values() {
            groups.entry(queue.cohort.as_ref().ok_or(&queue.name)).or_default().push(queue);
        }
        let places = groups.values().enumerate().flat_map(|(cohort, queues)| {
            queues.iter().enumerate().map(move |(member, it)| (it.name.clone(), (cohort, member)))
        });
        let is_active = |it: &ClusterQueue| readiness::cluster_queue(rules, it, cluster).is_ok();
        Self {
            rules,
            cohorts: groups.values().map(|it| Cohort::new(it, is_active)).collect(),
            places: places.collect(),
            ..Self::default()
        }
    }

    /// The index of what a Workload requests of `queue`, which must be one of the cluster's.
    pub fn intern_request(
        &mut self,
        cluster: &Cluster,
        queue: &ClusterQueue,
        priority: i32,
        sets: &[PodSet],
    ) -> usize {
        let (cohort, member) = self.places[&queue.name];
        let needs = needs(sets, queue, cluster, &self.cohorts[cohort].quota);
        let sets = sets.iter().map(|it| (it.name.clone(), it.remaining())).collect();
        let request = WorkloadRequest { cohort, member, priority, sets, needs };
        *self.numbers.entry(request).or_insert_with_key(|request| {
            self.requests.push(request.clone());
            self.requests.len() - 1
        })
    }

    /// The index of what a Workload requests, or why no ClusterQueue may admit it.
    pub fn request_for(&mut self, cluster: &Cluster, workload: &Workload) -> Result<usize, String> {
        let queue = route(self.rules, cluster, workload)?;
        Ok(self.request_of(cluster, queue, workload))
    }

    pub(super) fn request_of(
        &mut self,
        cluster: &Cluster,
        queue: &ClusterQueue,
        workload: &Workload,
    ) -> usize {
        self.intern_request(cluster, queue, workload.priority.value, &workload.pod_sets)
    }

    pub fn enqueue(&mut self, id: usize, request: usize, created: Timestamp) {
        let WorkloadRequest { cohort, member, priority, .. } = self.requests[request];
        let order = QueueOrder { priority: Reverse(priority), created, id };
        self.cohorts[cohort].members[member].pending.join(request, order);
        self.waiting.insert(id, (order, request));
        self.changed.insert(cohort);
    }

    /// Removes a pending Workload and returns true, unless others are being preempted for it.
    pub fn dequeue(&mut self, id: usize) -> bool {
        let Some(&(order, request)) = self.waiting.get(&id) else { return false };
        let WorkloadRequest { cohort, member, .. } = self.requests[request];
        let own = &mut self.cohorts[cohort].members[member];
        if own.preemptor == Some((order, request)) {
            return false;
        }
        own.pending.leave(request, order);
        self.waiting.remove(&id);
        self.changed.insert(cohort);
        true
    }

    pub fn is_waiting(&self, id: usize) -> bool {
        self.waiting.contains_key(&id)
    }

    /// Records that this pending Workload has had others preempted, which keeps it at the head.
    pub fn mark_preemptor(&mut self, id: usize) {
        let Some(&entry) = self.waiting.get(&id) else { return };
        let WorkloadRequest { cohort, member, .. } = self.requests[entry.1];
        let own = &mut self.cohorts[cohort].members[member];
        own.preemptor = Some(own.preemptor.map_or(entry, |it| it.min(entry)));
        own.pending.wake(entry.1);
    }

    /// Records that quota may just have been freed in every cohort.
    pub fn note_freed_quota(&mut self) {
        self.cohorts.iter_mut().for_each(|it| it.has_freed_quota = true);
    }

    /// Requeues the Workloads that were found inadmissible by a search that skipped some flavors.
    pub fn reconsider(&mut self) {
        for (number, cohort) in self.cohorts.iter_mut().enumerate() {
            for member in cohort.members.iter_mut().filter(|it| !it.partly_tried.is_empty()) {
                member.partly_tried.iter().for_each(|&it| member.pending.wake(it));
                self.changed.insert(number);
            }
        }
    }

    /// Charges a Workload that already has quota.
    pub fn hold(&mut self, id: usize, holding: HeldQuota<'_>) {
        let HeldQuota { admission, priority, created, reserved, is_evicted } = holding;
        let Some(&(number, member)) = self.places.get(&admission.cluster_queue) else { return };
        let cohort = &mut self.cohorts[number];
        let quantities = cohort.quota.quantities(&admission.usage);
        let order = QueueOrder { priority: Reverse(priority), created, id };
        let order = CandidateOrder::new(order, reserved);
        cohort.hold(Holder { member, quantities, order, is_leaving: is_evicted });
        self.holding.insert(id, number);
    }

    /// Records quota that is still borrowed by a queue that has left `cohort`.
    pub(super) fn withhold(&mut self, cohort: &str, debt: &Usage) {
        let is_named = |it: &&mut Cohort| it.members[0].queue.cohort.as_deref() == Some(cohort);
        self.cohorts.iter_mut().filter(is_named).for_each(|it| it.quota.withhold(debt));
    }

    pub(super) fn has_room(&self, queue: &ClusterQueue, usage: &Usage) -> bool {
        let (cohort, member) = self.places[&queue.name];
        let quota = &self.cohorts[cohort].quota;
        quota.has_room(member, &quota.quantities(usage))
    }

    /// Records quota that is in use without a Workload, and so cannot be preempted.
    pub(super) fn reserve(&mut self, queue: &ClusterQueue, usage: &Usage) {
        let (cohort, member) = self.places[&queue.name];
        let quota = &mut self.cohorts[cohort].quota;
        quota.charge(member, &quota.quantities(usage));
    }

    /// Admits a Workload ahead of the pending ones, if it fits without preemption.
    pub(super) fn admit_out_of_turn(
        &mut self,
        id: usize,
        request: usize,
        created: Timestamp,
    ) -> Option<AdmitterAction> {
        let WorkloadRequest { cohort: number, member, priority, .. } = self.requests[request];
        let order = QueueOrder { priority: Reverse(priority), created, id };
        let (cohort, needs) = (&mut self.cohorts[number], &self.requests[request].needs);
        let plan = cohort.search(member, order).plan(needs.as_ref().ok()?)?;
        plan.fits_now().then(|| {
            self.holding.insert(id, number);
            cohort.admit(member, (order, request), plan, Timestamp::MAX)
        })
    }

    /// Frees all of a Workload's quota.
    pub fn release(&mut self, id: usize) {
        self.take(id);
        self.holding.remove(&id);
    }

    /// Frees the quota of one of a Workload's pods.
    pub fn reclaim(&mut self, id: usize, part: &Usage) {
        let Some((cohort, mut holder)) = self.take(id) else { return };
        for (flavor_resource, amount) in cohort.quota.quantities(part) {
            let held = holder.quantities.iter_mut().filter(|it| it.0 == flavor_resource);
            held.for_each(|it| it.1 = it.1 - amount);
        }
        cohort.hold(holder);
    }

    fn take(&mut self, id: usize) -> Option<(&mut Cohort, Holder)> {
        let number = *self.holding.get(&id)?;
        let cohort = &mut self.cohorts[number];
        let holder = cohort.take(id)?;
        cohort.has_freed_quota = true;
        self.changed.insert(number);
        Some((cohort, holder))
    }

    /// Admits and preempts until nothing more can be done.
    pub fn schedule(&mut self, now: Timestamp) -> Vec<AdmitterAction> {
        let mut actions = Vec::new();
        while let Some(cohort) = self.changed.pop_first() {
            self.cohorts[cohort].schedule(&self.requests, now, &mut actions);
        }
        for action in &actions {
            if let AdmitterAction::Admit(id, assignment) = action {
                self.waiting.remove(id);
                self.holding.insert(*id, self.requests[assignment.request].cohort);
            }
        }
        actions
    }

    pub fn admission(&self, assignment: &FlavorAssignment) -> Admission {
        let request = &self.requests[assignment.request];
        let cohort = &self.cohorts[request.cohort];
        request.admission(&assignment.choices, &cohort.members[request.member].queue, &cohort.quota)
    }

    /// For a preemptor: the admission that it will get, and the victims that must stop first.
    pub fn pending_preemption(&self, id: usize) -> Option<(Admission, &[usize])> {
        let &(order, request) = self.waiting.get(&id)?;
        let WorkloadRequest { cohort, member, .. } = self.requests[request];
        let own = &self.cohorts[cohort].members[member];
        let (_, plan) = own.pending_preemption.as_ref().filter(|it| it.0.0 == order)?;
        let assignment = FlavorAssignment { request, choices: plan.choices.clone() };
        Some((self.admission(&assignment), &plan.victims))
    }

    /// Why a Workload is still waiting, if it is.
    pub fn why(&mut self, id: usize) -> Option<String> {
        let entry = *self.waiting.get(&id)?;
        if self.pending_preemption(id).is_some() {
            return Some("waiting for preempted workloads to stop".into());
        }
        let request = &self.requests[entry.1];
        let cohort = &mut self.cohorts[request.cohort];
        let own = &cohort.members[request.member];
        let (name, is_head) = (own.queue.name.clone(), own.head().is_none_or(|it| it == entry));
        if own.is_strict() && !is_head {
            return Some(format!("others are ahead in the StrictFIFO ClusterQueue {name}"));
        }
        let needs = match &request.needs {
            Ok(needs) => needs,
            Err(why) => return Some(why.clone()),
        };
        let mut search = cohort.search(request.member, entry.0);
        search.reasons = Some(vec![]);
        Some(match search.plan(needs) {
            Some(plan) if plan.is_viable() && is_head => "others are ahead in the cohort".into(),
            Some(plan) if plan.is_viable() => format!("others are ahead in ClusterQueue {name}"),
            _ => search.reasons.unwrap_or_default().join(", "),
        })
    }
}
