//! The pending and admitted Workloads of every queue. The caller numbers them in order of arrival.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use jiff::Timestamp;

use super::{
    Rules,
    cohort::Cohort,
    cycle::Pass,
    decision::route,
    holders::{ById, CandidateOrder, Holder},
    pending::{QueueEntry, QueueOrder},
    request::{FlavorAssignment, Offer, WorkloadRequest},
};
use crate::model::{
    Admission, Amounts, Cluster, ClusterQueue, PreemptionPolicy, ReclaimPolicy, Usage, Workload,
};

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
    pub workload: &'a Workload,
    pub admission: &'a Admission,
    pub created: Timestamp,
    pub reserved: Timestamp,
    pub is_evicted: bool,
}

#[derive(Default)]
pub struct Admitter {
    pub(super) rules: Rules,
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
    /// When each cohort that has dormant queues next tries them all.
    rounds: BTreeSet<(Timestamp, usize)>,
    /// The cohorts and members of the queues that keep their LocalQueues' past usage.
    with_past_usage: Vec<(usize, usize)>,
    /// A measure of the work that scheduling has taken so far.
    pub steps: u64,
}

impl Admitter {
    pub fn new(rules: Rules, cluster: &Cluster) -> Self {
        // Queues affect each other through their tree of cohorts, through the nodes of topologies,
        // and through Kueue's `blockAdmission`.
        let blocks = rules.configuration(cluster).is_some_and(|it| it.blocks_admission());
        let tree_of = |queue| cluster.root_cohort(queue).ok_or(&queue.name);
        let queues = cluster.cluster_queues.values();
        let linked = queues.clone().filter(|it| blocks || cluster.has_topology(it));
        let linked = BTreeSet::from_iter(linked.map(tree_of));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for queue in queues {
            let key = Some(tree_of(queue)).filter(|it| !linked.contains(it));
            groups.entry(key).or_default().push(queue);
        }
        let places = groups.values().enumerate().flat_map(|(cohort, queues)| {
            queues.iter().enumerate().map(move |(member, it)| (it.name.clone(), (cohort, member)))
        });
        let places = HashMap::from_iter(places);
        let cohorts = Vec::from_iter(groups.values().map(|it| Cohort::new(rules, cluster, it)));
        let mut with_past_usage = Vec::from_iter(places.values().copied());
        with_past_usage.retain(|it| !cohorts[it.0].members[it.1].pending.usages.is_empty());
        Self { rules, cohorts, places, with_past_usage, ..Self::default() }
    }

    /// For a long run, in which a cohort of very many busy queues may leave most out of its cycles.
    pub fn with_dormant_queues(mut self) -> Self {
        self.cohorts.iter_mut().for_each(|it| it.dormant.is_enabled = true);
        self
    }

    /// When to schedule again for the sake of dormant queues, even if nothing else happens.
    pub fn next_round(&self) -> Option<Timestamp> {
        self.rounds.first().map(|it| it.0)
    }

    /// Whether any queue has been dormant, so that the order between queues may have differed from Kueue's.
    pub fn has_had_dormant_queues(&self) -> bool {
        self.cohorts.iter().any(|it| it.dormant.is_used)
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
        let (cohort, member) = self.places[&queue.name];
        let Cohort { quota, members, .. } = &self.cohorts[cohort];
        let request = WorkloadRequest {
            cohort,
            member,
            local_queue: members[member].local_queue(&workload.namespace, &workload.queue),
            priority: workload.priority.value,
            sets: workload.pod_sets.iter().map(|it| (it.name.clone(), it.remaining())).collect(),
            needs: Offer { rules: self.rules, cluster, queue, quota }.needs(workload),
        };
        *self.numbers.entry(request).or_insert_with_key(|request| {
            self.requests.push(request.clone());
            self.requests.len() - 1
        })
    }

    pub fn enqueue(&mut self, id: usize, request: usize, created: Timestamp) {
        let WorkloadRequest { cohort, member, local_queue, priority, .. } = self.requests[request];
        let order = QueueOrder { priority: Reverse(priority), created, id };
        self.cohorts[cohort].members[member].pending.join((order, request), local_queue);
        self.cohorts[cohort].wake(member);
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
        own.pending.line_of(request).leave(request, order);
        self.cohorts[cohort].wake(member);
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
        own.pending.line_of(entry.1).wake(entry.1);
    }

    /// Has a pending Workload tried, even if an identical one was found inadmissible.
    pub(super) fn retry(&mut self, id: usize) {
        let Some(&(_, request)) = self.waiting.get(&id) else { return };
        let WorkloadRequest { cohort, member, .. } = self.requests[request];
        self.cohorts[cohort].members[member].pending.line_of(request).wake(request);
    }

    /// Records that quota may just have been freed in every cohort.
    pub fn note_freed_quota(&mut self) {
        self.cohorts.iter_mut().for_each(|it| it.has_freed_quota = true);
    }

    /// Requeues the Workloads that were found inadmissible by a search that skipped some flavors.
    pub fn reconsider(&mut self) {
        for (number, cohort) in self.cohorts.iter_mut().enumerate() {
            for member in cohort.members.iter_mut().filter(|it| !it.partly_tried.is_empty()) {
                member.partly_tried.iter().for_each(|&it| member.pending.line_of(it).wake(it));
                self.changed.insert(number);
            }
        }
    }

    /// Charges a Workload that already has quota.
    pub fn hold(&mut self, id: usize, holding: HeldQuota<'_>) {
        let HeldQuota { workload, admission, created, reserved, is_evicted } = holding;
        let Some(&(number, member)) = self.places.get(&admission.cluster_queue) else { return };
        let cohort = &mut self.cohorts[number];
        let order = QueueOrder { priority: Reverse(workload.priority.value), created, id };
        let room = admission.assignments.iter().filter_map(|assignment| {
            let set = workload.pod_sets.iter().find(|it| it.name == assignment.pod_set)?;
            Some(cohort.quota.domains.room_of(assignment, set))
        });
        cohort.hold(Holder {
            member,
            local_queue: cohort.members[member].local_queue(&workload.namespace, &workload.queue),
            quantities: cohort.quota.quantities(&admission.usage),
            room: room.flatten().collect(),
            order: CandidateOrder::new(order, reserved),
            is_leaving: is_evicted,
        });
        self.holding.insert(id, number);
    }

    /// Records quota that is still borrowed by a queue that has left `cohort`.
    pub(super) fn withhold(&mut self, cohort: &str, debt: &Usage) {
        for Cohort { quota, .. } in &mut self.cohorts {
            quota
                .tree
                .cohort(cohort)
                .into_iter()
                .for_each(|it| quota.charge(it, &quota.quantities(debt)));
        }
    }

    /// A pod without a topology assignment comes to a node, or with a `sign` of -1 leaves it.
    pub fn occupy(&mut self, node: &str, requests: &Amounts, sign: i32) {
        // The queues that have topologies are all in the first cohort.
        let Some(cohort) = self.cohorts.first_mut() else { return };
        if cohort.quota.domains.occupy(node, requests, sign) {
            cohort.version += 1;
            cohort.has_freed_quota |= sign < 0;
            self.changed.extend((sign < 0).then_some(0));
        }
    }

    /// Lets the past usage of LocalQueues decay, before anything else happens at this time.
    pub fn advance(&mut self, now: Timestamp) {
        for &(cohort, member) in &self.with_past_usage {
            let usages = &mut self.cohorts[cohort].members[member].pending.usages;
            usages.iter_mut().for_each(|it| it.advance(now));
        }
    }

    pub(super) fn has_room(&self, queue: &ClusterQueue, usage: &Usage) -> bool {
        let (cohort, member) = self.places[&queue.name];
        let quota = &self.cohorts[cohort].quota;
        quota.has_room(member, &quota.quantities(usage))
    }

    /// Records quota that is in use without a Workload, and so cannot be preempted.
    pub(super) fn reserve(&mut self, queue: &ClusterQueue, usage: &Usage) {
        let (cohort, member) = self.places[&queue.name];
        let Cohort { quota, holders, borrowers, .. } = &mut self.cohorts[cohort];
        quota.charge(member, &quota.quantities(usage));
        borrowers.update(member, holders, quota);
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
        let plan = cohort.search(member, order, None).plan(needs.as_ref().ok()?)?;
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

    /// From now on, no queue preempts.
    pub fn stop_preempting(&mut self) {
        for member in self.cohorts.iter_mut().flat_map(|it| &mut it.members) {
            let queue = &mut member.queue;
            (queue.preemption, queue.reclaim) = (PreemptionPolicy::Never, ReclaimPolicy::Never);
            queue.borrow_within_cohort = None;
        }
    }

    /// Admits and preempts until nothing more can be done.
    pub fn schedule(&mut self, now: Timestamp) -> Vec<AdmitterAction> {
        self.run(now, false)
    }

    /// Like [`Self::schedule`], but it stops at the first admission.
    pub fn schedule_one(&mut self, now: Timestamp) -> Vec<AdmitterAction> {
        self.run(now, true)
    }

    fn run(&mut self, now: Timestamp, admits_one: bool) -> Vec<AdmitterAction> {
        let mut pass = Pass { requests: &self.requests, now, admits_one, actions: vec![] };
        self.changed.extend(self.rounds.iter().take_while(|it| it.0 <= now).map(|it| it.1));
        while !pass.is_over()
            && let Some(cohort) = self.changed.pop_first()
        {
            let own = &mut self.cohorts[cohort];
            self.rounds.remove(&(own.dormant.earliest_round(), cohort));
            own.schedule(&mut pass);
            self.rounds.extend(own.dormant.next_round().map(|it| (it, cohort)));
            self.steps += std::mem::take(&mut own.quota.steps);
            self.changed.extend(pass.is_over().then_some(cohort));
        }
        let actions = pass.actions;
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
        request.admission(assignment, &cohort.members[request.member].queue, &cohort.quota)
    }

    /// For a preemptor: the admission that it will get, and the victims that must stop first.
    pub fn pending_preemption(&self, id: usize) -> Option<(Admission, &[usize])> {
        let &(order, request) = self.waiting.get(&id)?;
        let WorkloadRequest { cohort, member, .. } = self.requests[request];
        let own = &self.cohorts[cohort].members[member];
        let (_, plan) = own.pending_preemption.as_ref().filter(|it| it.0.0 == order)?;
        let (choices, domains) = (plan.choices.clone(), plan.topology.counts.clone());
        let assignment = FlavorAssignment { request, choices, domains };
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
        let mut search = cohort.search(request.member, entry.0, None);
        // The embedded rules name a shortage that Kueue's can overlook.
        (search.rules, search.reasons) = (Rules::Embedded, Some(vec![]));
        Some(match search.plan(needs) {
            Some(plan) if plan.is_viable() && is_head => "others are ahead in the cohort".into(),
            Some(plan) if plan.is_viable() => format!("others are ahead in ClusterQueue {name}"),
            _ => search.reasons.unwrap_or_default().join(", "),
        })
    }
}
