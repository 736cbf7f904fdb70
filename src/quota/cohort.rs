//! Queues that compete for the same quota or nodes, with their pending and admitted Workloads.

use jiff::Timestamp;

use super::{
    AdmitterAction, Rules,
    backlog::Backlog,
    borrowers::Borrowers,
    cohort_quota::CohortQuota,
    dormant::{Activity, DormantQueues},
    flavors::{AssignmentPlan, FlavorAssigner},
    holders::{CandidateOrder, Holder, Holders},
    past_usage::PastUsage,
    pending::{PendingWorkloads, QueueEntry, QueueOrder},
    preemption::Preemptor,
    readiness,
    request::FlavorAssignment,
    topology::Domains,
};
use crate::model::{
    Cluster, ClusterQueue, FairSharing, QueueingStrategy, ReclaimPolicy, namespaced,
};

/// What a head was refused in a cycle, because an earlier head counted on the same quota.
#[derive(Clone, Copy, PartialEq)]
pub enum Blocked {
    Admission,
    Preemption,
}

/// One ClusterQueue of a cohort, with its pending Workloads.
pub struct CohortQueue {
    pub queue: ClusterQueue,
    pub is_active: bool,
    pub activity: Activity,
    pub pending: PendingWorkloads,
    pub backlog: Backlog,
    /// The keys of the LocalQueues that `pending` tells apart, sorted.
    local_queues: Vec<String>,
    /// A Workload that has preempted others. It heads a BestEffortFIFO queue until it is admitted.
    pub preemptor: Option<QueueEntry>,
    /// The head and its plan, if it was waiting for its victims in the last cycle.
    pub pending_preemption: Option<(QueueEntry, AssignmentPlan)>,
    /// In the last cycle.
    pub blocked: Option<Blocked>,
    /// The plan in `pending_preemption` can be reused for as long as the cohort has this version.
    pub planned_in: Option<u64>,
    /// The head, the flavors at which its search resumes, and how often it has resumed.
    pub resumption: Option<(QueueEntry, Vec<usize>, u8)>,
    /// The requests that were found inadmissible by a search that skipped their first flavors.
    pub partly_tried: Vec<usize>,
}

impl CohortQueue {
    fn new(rules: Rules, cluster: &Cluster, queue: &ClusterQueue) -> Self {
        let settings =
            rules.configuration(cluster).and_then(|it| it.admission_fair_sharing.as_ref());
        let (mut local_queues, mut usages) = (Vec::new(), Vec::new());
        if let Some(settings) = settings.filter(|_| queue.orders_by_usage) {
            let own = cluster.local_queues.iter().filter(|it| it.1.cluster_queue == queue.name);
            (local_queues, usages) =
                own.map(|(key, it)| (key.clone(), PastUsage::new(it, settings))).unzip();
        }
        Self {
            queue: queue.clone(),
            is_active: readiness::cluster_queue(rules, queue, cluster).is_ok(),
            activity: Activity::Idle,
            pending: PendingWorkloads::new(usages),
            backlog: Backlog::default(),
            local_queues,
            preemptor: None,
            pending_preemption: None,
            blocked: None,
            planned_in: None,
            resumption: None,
            partly_tried: vec![],
        }
    }

    pub fn is_strict(&self) -> bool {
        self.queue.strategy == QueueingStrategy::StrictFifo
    }

    /// Whether it has a head that stays, and that each cycle may keep free quota for.
    pub fn may_set_quota_aside(&self) -> bool {
        self.queue.reclaim != ReclaimPolicy::Any
            && self.head().is_some()
            && self.pending_preemption.is_none()
            && (self.is_strict() || self.blocked.is_none())
    }

    pub fn head(&self) -> Option<QueueEntry> {
        self.pending.head(self.preemptor.filter(|_| !self.is_strict()))
    }

    /// The index of a LocalQueue, which is 0 for all of them without admission fair sharing.
    pub fn local_queue(&self, namespace: &str, name: &str) -> usize {
        if self.local_queues.is_empty() {
            return 0;
        }
        self.local_queues.binary_search(&namespaced(namespace, name)).unwrap_or_default()
    }
}

/// One tree of cohorts, a queue that has none, or several of these that share nodes.
pub struct Cohort {
    pub rules: Rules,
    pub fair_sharing: Option<FairSharing>,
    pub has_cohort_objects: bool,
    /// Whether any of its queues has admission fair sharing.
    pub orders_by_usage: bool,
    pub quota: CohortQuota,
    pub members: Vec<CohortQueue>,
    /// The members that take part in its cycles.
    pub awake: Vec<usize>,
    pub dormant: DormantQueues,
    pub holders: Holders,
    pub borrowers: Borrowers,
    /// An earlier cycle's projection of `quota`, which is cheaper to update than to copy afresh.
    pub projected: Option<CohortQuota>,
    /// Whether quota has been freed since the cohort was last scheduled.
    pub has_freed_quota: bool,
    /// Whether its backlog is a long one, of which more may be worth a try.
    pub is_sifting: bool,
    /// How many cycles in a row have only resumed searches for flavors.
    pub fruitless_cycles: u8,
    /// Incremented whenever a Workload gets or loses quota.
    pub version: u64,
}

impl Cohort {
    pub fn new(rules: Rules, cluster: &Cluster, queues: &[&ClusterQueue]) -> Self {
        let mut quota = CohortQuota::new(cluster, queues);
        let has_topology =
            rules == Rules::Kueue && queues.iter().any(|it| cluster.has_topology(it));
        if has_topology {
            quota.domains = Domains::new(cluster);
        }
        Self {
            rules,
            fair_sharing: rules.configuration(cluster).and_then(|it| it.fair_sharing.clone()),
            has_cohort_objects: queues
                .iter()
                .flat_map(|it| &it.cohort)
                .any(|it| cluster.cohorts.contains_key(it)),
            orders_by_usage: queues.iter().any(|it| it.orders_by_usage),
            holders: Holders::new(queues.len(), quota.flavor_resource_count()),
            quota,
            members: queues.iter().map(|it| CohortQueue::new(rules, cluster, it)).collect(),
            awake: vec![],
            dormant: DormantQueues::default(),
            borrowers: Borrowers::new(queues.len(), has_topology),
            projected: None,
            has_freed_quota: false,
            is_sifting: false,
            fruitless_cycles: 0,
            version: 0,
        }
    }

    pub fn hold(&mut self, holder: Holder) {
        holder.charge(&mut self.quota);
        self.note_change(&holder, 1.0);
        let member = holder.member;
        self.holders.add(holder);
        self.borrowers.update(member, &self.holders, &self.quota);
    }

    pub fn take(&mut self, id: usize) -> Option<Holder> {
        let holder = self.holders.remove(id)?;
        holder.refund(&mut self.quota);
        self.note_change(&holder, -1.0);
        self.borrowers.update(holder.member, &self.holders, &self.quota);
        self.wake_preemptors_of(id);
        Some(holder)
    }

    fn note_change(&mut self, holder: &Holder, sign: f64) {
        self.version += 1;
        self.wake_if_dormant(holder.member);
        if let Some(usage) = self.members[holder.member].pending.usages.get_mut(holder.local_queue)
        {
            usage.hold(holder.quantities.iter().map(|it| (&self.quota.name(it.0).1, it.1)), sign);
        }
    }

    /// On `projected`, or else on the cohort's own quota.
    pub fn search<'a>(
        &'a mut self,
        member: usize,
        order: QueueOrder,
        projected: Option<&'a mut CohortQuota>,
    ) -> FlavorAssigner<'a> {
        let preemptor = Preemptor {
            member,
            priority: order.priority.0,
            created: order.created,
            holders: &self.holders,
            borrowers: &self.borrowers,
            members: &self.members,
            fair_sharing: self.fair_sharing.as_ref(),
        };
        let quota = projected.unwrap_or(&mut self.quota);
        FlavorAssigner { rules: self.rules, preemptor, quota, next_flavors: vec![], reasons: None }
    }

    pub fn admit(
        &mut self,
        member: usize,
        entry: QueueEntry,
        plan: AssignmentPlan,
        now: Timestamp,
    ) -> AdmitterAction {
        let ((order, request), own) = (entry, &mut self.members[member]);
        let AssignmentPlan { choices, total: quantities, topology, .. } = plan;
        own.pending.line_of(request).leave(request, order);
        own.preemptor.take_if(|it| *it == entry);
        let (id, local_queue) = (order.id, own.pending.local_queue_of(request));
        let (order, room) = (CandidateOrder::new(order, now), topology.room);
        self.hold(Holder { member, local_queue, quantities, room, order, is_leaving: false });
        if let Some(usage) = self.members[member].pending.usages.get_mut(local_queue) {
            let held = self.holders.get(id).quantities.iter();
            usage.note_admission(held.map(|it| (&self.quota.name(it.0).1, it.1)));
        }
        AdmitterAction::Admit(id, FlavorAssignment { request, choices, domains: topology.counts })
    }

    pub fn preempt(
        &mut self,
        member: usize,
        entry: QueueEntry,
        plan: AssignmentPlan,
        actions: &mut Vec<AdmitterAction>,
    ) {
        for &victim in &plan.victims {
            if self.holders.get(victim).is_leaving {
                continue;
            }
            let Some(holder) = self.take(victim) else { continue };
            let reclaims = holder.member != member;
            actions.push(AdmitterAction::Preempt { victim, by: entry.0.id, reclaims });
            self.hold(Holder { is_leaving: true, ..holder });
        }
        let own = &mut self.members[member];
        (own.preemptor, own.pending_preemption, own.resumption) =
            (Some(entry), Some((entry, plan)), None);
    }
}
