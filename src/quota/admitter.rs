//! The pending and admitted Workloads of every queue. The caller numbers them in order of arrival.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
};

use jiff::Timestamp;

use super::{
    ask::{Grant, WorkloadRequest},
    cohort::{Cohort, Ticket, Turn},
    preemption::{ById, Holder, Rank},
    readiness,
};
use crate::model::{Admission, Cluster, ClusterQueue, PodSet, Usage};

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    Admit(usize, Grant),
    /// The victim keeps its quota until it is released.
    Preempt {
        victim: usize,
        by: usize,
        /// Whether the victim is in another ClusterQueue than the preemptor.
        reclaims: bool,
    },
}

/// A Workload that has quota already.
pub struct Holding<'a> {
    pub admission: &'a Admission,
    pub priority: i32,
    pub created: Timestamp,
    pub reserved: Timestamp,
    pub is_evicted: bool,
}

pub struct Admitter {
    cohorts: Vec<Cohort>,
    /// For each ClusterQueue, the index of its cohort and its index within that.
    places: HashMap<String, (usize, usize)>,
    /// Each distinct request once. Identical Workloads share an index into this.
    asks: Vec<WorkloadRequest>,
    numbers: HashMap<WorkloadRequest, usize>,
    waiting: ById<Ticket>,
    /// The cohort of each holder.
    holding: ById<usize>,
    /// The cohorts that have changed since they were last scheduled.
    unsettled: BTreeSet<usize>,
}

impl Admitter {
    pub fn new(cluster: &Cluster) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for queue in cluster.cluster_queues.values() {
            groups.entry(queue.cohort.as_ref().ok_or(&queue.name)).or_default().push(queue);
        }
        let places = groups.values().enumerate().flat_map(|(cohort, queues)| {
            queues.iter().enumerate().map(move |(member, it)| (it.name.clone(), (cohort, member)))
        });
        let is_active = |it: &ClusterQueue| readiness::cluster_queue(it, cluster).is_ok();
        Self {
            cohorts: groups.values().map(|it| Cohort::new(it, is_active)).collect(),
            places: places.collect(),
            asks: vec![],
            numbers: HashMap::new(),
            waiting: ById::default(),
            holding: ById::default(),
            unsettled: BTreeSet::new(),
        }
    }

    /// The index of what a Workload requests of `queue`, which must be one of the cluster's.
    pub fn ask(
        &mut self,
        cluster: &Cluster,
        queue: &ClusterQueue,
        priority: i32,
        sets: &[PodSet],
    ) -> usize {
        let place = self.places[&queue.name];
        let ask = WorkloadRequest::new(
            place,
            priority,
            sets,
            queue,
            cluster,
            &self.cohorts[place.0].pool,
        );
        *self.numbers.entry(ask).or_insert_with_key(|ask| {
            self.asks.push(ask.clone());
            self.asks.len() - 1
        })
    }

    pub fn enqueue(&mut self, id: usize, ask: usize, created: Timestamp) {
        let WorkloadRequest { cohort, member, priority, .. } = self.asks[ask];
        let turn = Turn { priority: Reverse(priority), created, id };
        self.cohorts[cohort].members[member].line.join(ask, turn);
        self.waiting.insert(id, (turn, ask));
        self.unsettled.insert(cohort);
    }

    /// Removes a pending Workload, unless others are being preempted for it. Returns whether it
    /// did.
    pub fn dequeue(&mut self, id: usize) -> bool {
        let Some(&(turn, ask)) = self.waiting.get(&id) else { return false };
        let WorkloadRequest { cohort, member, .. } = self.asks[ask];
        let own = &mut self.cohorts[cohort].members[member];
        if own.preemptor == Some((turn, ask)) {
            return false;
        }
        own.line.leave(ask, turn);
        self.waiting.remove(&id);
        self.unsettled.insert(cohort);
        true
    }

    pub fn is_waiting(&self, id: usize) -> bool {
        self.waiting.contains_key(&id)
    }

    /// Records that this pending Workload has had others preempted, which keeps it at the head.
    pub fn favour(&mut self, id: usize) {
        let Some(&ticket) = self.waiting.get(&id) else { return };
        let WorkloadRequest { cohort, member, .. } = self.asks[ticket.1];
        let own = &mut self.cohorts[cohort].members[member];
        own.preemptor = Some(own.preemptor.map_or(ticket, |it| it.min(ticket)));
        own.line.wake(ticket.1);
    }

    /// Records that quota may just have been freed in every cohort.
    pub fn relieve(&mut self) {
        self.cohorts.iter_mut().for_each(|it| it.is_relieved = true);
    }

    /// Requeues the Workloads that were found inadmissible by a search that skipped some flavors.
    pub fn reconsider(&mut self) {
        for (number, cohort) in self.cohorts.iter_mut().enumerate() {
            for member in cohort.members.iter_mut().filter(|it| !it.overlooked.is_empty()) {
                member.overlooked.iter().for_each(|&it| member.line.wake(it));
                self.unsettled.insert(number);
            }
        }
    }

    /// Charges a Workload that already has quota.
    pub fn hold(&mut self, id: usize, holding: Holding<'_>) {
        let Holding { admission, priority, created, reserved, is_evicted } = holding;
        let Some(&(number, member)) = self.places.get(&admission.cluster_queue) else { return };
        let cohort = &mut self.cohorts[number];
        let share = cohort.pool.share(&admission.usage);
        let rank = Rank {
            priority,
            reserved: Reverse(reserved),
            created: Reverse(created),
            id: Reverse(id),
        };
        cohort.hold(Holder { member, share, rank, is_leaving: is_evicted });
        self.holding.insert(id, number);
    }

    /// Records quota that is still borrowed by a queue that has left `cohort`.
    pub(super) fn withhold(&mut self, cohort: &str, debt: &Usage) {
        let is_named = |it: &&mut Cohort| it.members[0].queue.cohort.as_deref() == Some(cohort);
        self.cohorts.iter_mut().filter(is_named).for_each(|it| it.pool.withhold(debt));
    }

    pub(super) fn has_room(&self, queue: &ClusterQueue, usage: &Usage) -> bool {
        let (cohort, member) = self.places[&queue.name];
        let pool = &self.cohorts[cohort].pool;
        pool.has_room(member, &pool.share(usage))
    }

    /// Records quota that is in use without a Workload, and so cannot be preempted.
    pub(super) fn reserve(&mut self, queue: &ClusterQueue, usage: &Usage) {
        let (cohort, member) = self.places[&queue.name];
        let pool = &mut self.cohorts[cohort].pool;
        pool.charge(member, &pool.share(usage));
    }

    /// Admits a Workload ahead of the pending ones, if it fits without preemption.
    pub(super) fn admit_out_of_turn(
        &mut self,
        id: usize,
        ask: usize,
        created: Timestamp,
    ) -> Option<Ruling> {
        let WorkloadRequest { cohort: number, member, priority, ref needs, .. } = self.asks[ask];
        let (cohort, turn) =
            (&mut self.cohorts[number], Turn { priority: Reverse(priority), created, id });
        let plan = cohort.search(member, turn).plan(needs.as_ref().ok()?)?;
        plan.fits_now().then(|| {
            self.holding.insert(id, number);
            cohort.admit(member, (turn, ask), plan, Timestamp::MAX)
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
        for (slot, amount) in cohort.pool.share(part) {
            holder.share.iter_mut().filter(|it| it.0 == slot).for_each(|it| it.1 = it.1 - amount);
        }
        cohort.hold(holder);
    }

    fn take(&mut self, id: usize) -> Option<(&mut Cohort, Holder)> {
        let number = *self.holding.get(&id)?;
        let cohort = &mut self.cohorts[number];
        let holder = cohort.take(id)?;
        cohort.is_relieved = true;
        self.unsettled.insert(number);
        Some((cohort, holder))
    }

    /// Admits and preempts until nothing more can be done.
    pub fn settle(&mut self, now: Timestamp) -> Vec<Ruling> {
        let mut rulings = Vec::new();
        while let Some(cohort) = self.unsettled.pop_first() {
            self.cohorts[cohort].settle(&self.asks, now, &mut rulings);
        }
        for ruling in &rulings {
            if let Ruling::Admit(id, grant) = ruling {
                self.waiting.remove(id);
                self.holding.insert(*id, self.asks[grant.ask].cohort);
            }
        }
        rulings
    }

    pub fn admission(&self, grant: &Grant) -> Admission {
        let ask = &self.asks[grant.ask];
        let cohort = &self.cohorts[ask.cohort];
        ask.admission(&grant.choices, &cohort.members[ask.member].queue, &cohort.pool)
    }

    /// For a preemptor: the admission that it will get, and the victims that must stop first.
    pub fn promise(&self, id: usize) -> Option<(Admission, &[usize])> {
        let &(turn, ask) = self.waiting.get(&id)?;
        let WorkloadRequest { cohort, member, .. } = self.asks[ask];
        let (_, plan) =
            self.cohorts[cohort].members[member].promise.as_ref().filter(|it| it.0.0 == turn)?;
        Some((self.admission(&Grant { ask, choices: plan.choices.clone() }), &plan.victims))
    }

    /// Why a Workload is still waiting, if it is.
    pub fn why(&mut self, id: usize) -> Option<String> {
        let ticket = *self.waiting.get(&id)?;
        if self.promise(id).is_some() {
            return Some("waiting for preempted workloads to stop".into());
        }
        let ask = &self.asks[ticket.1];
        let cohort = &mut self.cohorts[ask.cohort];
        let own = &cohort.members[ask.member];
        let (name, is_head) = (own.queue.name.clone(), own.head().is_none_or(|it| it == ticket));
        if own.is_strict() && !is_head {
            return Some(format!("others are ahead in the StrictFIFO ClusterQueue {name}"));
        }
        let needs = match &ask.needs {
            Ok(needs) => needs,
            Err(why) => return Some(why.clone()),
        };
        let mut search = cohort.search(ask.member, ticket.0);
        search.objections = Some(vec![]);
        Some(match search.plan(needs) {
            Some(plan) if plan.is_viable() && is_head => "others are ahead in the cohort".into(),
            Some(plan) if plan.is_viable() => format!("others are ahead in ClusterQueue {name}"),
            _ => search.objections.unwrap_or_default().join(", "),
        })
    }
}
