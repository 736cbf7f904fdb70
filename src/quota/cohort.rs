//! Kueue's scheduling cycle for one cohort. Each cycle considers the head of every ClusterQueue.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    AdmitterAction,
    cohort_quota::{CohortQuota, FlavorResourceQuantities},
    flavors::{AssignmentPlan, FlavorAssigner},
    preemption::{CandidateOrder, Holder, Holders, Preemptor},
    request::{FlavorAssignment, WorkloadRequest},
};
use crate::model::{ClusterQueue, PendingQueue, Quantity, QueueingStrategy, ReclaimPolicy};

/// A search for flavors resumes where the last one stopped, which could go on for ever.
const MOST_RESUMPTIONS: u8 = 8;

/// A pending Workload's place in its queue. The lowest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueOrder {
    pub priority: Reverse<i32>,
    pub created: Timestamp,
    pub id: usize,
}

/// A pending Workload: its place in the queue, and the index of its [`WorkloadRequest`].
pub type QueueEntry = (QueueOrder, usize);

/// One ClusterQueue of a cohort, with its pending Workloads.
#[derive(Default)]
pub struct CohortQueue {
    pub queue: ClusterQueue,
    pub pending: PendingQueue<QueueOrder>,
    /// A Workload that has preempted others. It heads a BestEffortFIFO queue until it is admitted.
    pub preemptor: Option<QueueEntry>,
    /// The head and its plan, if it was waiting for its victims in the last cycle.
    pub pending_preemption: Option<(QueueEntry, AssignmentPlan)>,
    /// That plan can be reused for as long as the cohort has this version.
    planned_in: Option<u64>,
    /// The head, the flavors at which its search resumes, and how often it has resumed.
    resumption: Option<(QueueEntry, Vec<usize>, u8)>,
    /// The requests that were found inadmissible by a search that skipped their first flavors.
    pub partly_tried: Vec<usize>,
}

impl CohortQueue {
    pub fn is_strict(&self) -> bool {
        self.queue.strategy == QueueingStrategy::StrictFifo
    }

    pub fn head(&self) -> Option<QueueEntry> {
        let goes_first = |it: &QueueEntry| !self.is_strict() && self.pending.is_awake(it.1);
        self.preemptor.filter(goes_first).or(self.pending.head())
    }
}

pub struct Cohort {
    pub quota: CohortQuota,
    pub members: Vec<CohortQueue>,
    holders: Holders,
    active: Vec<bool>,
    /// Whether quota has been freed since the cohort was last scheduled.
    pub has_freed_quota: bool,
    /// Incremented whenever a Workload gets or loses quota.
    version: u64,
}

/// The head of one queue in a cycle, and the flavors that were found for it.
struct Nomination {
    member: usize,
    entry: QueueEntry,
    plan: Option<AssignmentPlan>,
    /// Whether another search would try other flavors.
    resumes: bool,
    /// Whether this search skipped some flavors.
    is_partial: bool,
}

impl Cohort {
    pub fn new(queues: &[&ClusterQueue], is_active: impl Fn(&ClusterQueue) -> bool) -> Self {
        let member = |&it: &&ClusterQueue| CohortQueue { queue: it.clone(), ..Default::default() };
        let quota = CohortQuota::new(queues);
        Self {
            holders: Holders::new(queues.len(), quota.flavor_resource_count()),
            quota,
            members: queues.iter().map(member).collect(),
            active: queues.iter().map(|it| is_active(it)).collect(),
            has_freed_quota: false,
            version: 0,
        }
    }

    pub fn hold(&mut self, holder: Holder) {
        self.version += 1;
        self.quota.charge(holder.member, &holder.quantities);
        self.holders.add(holder);
    }

    pub fn take(&mut self, id: usize) -> Option<Holder> {
        let holder = self.holders.remove(id)?;
        self.version += 1;
        self.quota.refund(holder.member, &holder.quantities);
        Some(holder)
    }

    pub fn schedule(
        &mut self,
        requests: &[WorkloadRequest],
        now: Timestamp,
        actions: &mut Vec<AdmitterAction>,
    ) {
        self.members.iter_mut().for_each(|it| it.partly_tried.clear());
        if std::mem::take(&mut self.has_freed_quota) {
            // Kueue requeues inadmissible Workloads a second after quota is freed. It never sets
            // aside preemptors or the heads of StrictFIFO queues, so those go first.
            let strict = self.members.iter_mut().filter(|it| it.is_strict());
            strict.for_each(|it| it.pending.wake_fresh());
            while self.cycle(requests, now, actions) {}
            for member in &mut self.members {
                member.resumption = None;
                member.pending.wake_all();
            }
        }
        self.members.iter_mut().for_each(|it| it.pending.wake_fresh());
        while self.cycle(requests, now, actions) {}
        self.members.iter_mut().for_each(|it| it.resumption = None);
    }

    pub fn search(&mut self, member: usize, order: QueueOrder) -> FlavorAssigner<'_> {
        let preemptor = Preemptor {
            member,
            queue: &self.members[member].queue,
            priority: order.priority.0,
            created: order.created,
            holders: &self.holders,
            active: &self.active,
        };
        FlavorAssigner { preemptor, quota: &mut self.quota, next_flavors: vec![], reasons: None }
    }

    fn nominate(&mut self, member: usize, requests: &[WorkloadRequest]) -> Option<Nomination> {
        let own = &mut self.members[member];
        let (pending_preemption, entry) = (own.pending_preemption.take(), own.head()?);
        // A preemptor is nominated in every cycle until its victims stop, so its plan is reused.
        let is_current = own.planned_in == Some(self.version);
        let plan = pending_preemption.filter(|it| it.0 == entry && is_current).map(|it| it.1);
        if plan.is_some() {
            return Some(Nomination { member, entry, plan, resumes: false, is_partial: false });
        }
        let earlier = own.resumption.take().filter(|it| it.0 == entry);
        let (_, next_flavors, count) = earlier.unwrap_or((entry, vec![], 0));
        let is_partial = !next_flavors.is_empty();
        let mut search = FlavorAssigner { next_flavors, ..self.search(member, entry.0) };
        let plan = requests[entry.1].needs.as_ref().ok().and_then(|it| search.plan(it));
        let next_flavors = search.next_flavors;
        let resumes = count < MOST_RESUMPTIONS && next_flavors.iter().any(|it| *it > 0);
        self.members[member].planned_in = (!resumes && !is_partial).then_some(self.version);
        let next_flavors = if resumes { next_flavors } else { vec![] };
        self.members[member].resumption = Some((entry, next_flavors, count.saturating_add(1)));
        Some(Nomination { member, entry, plan, resumes, is_partial })
    }

    /// Returns whether another cycle could do more.
    fn cycle(
        &mut self,
        requests: &[WorkloadRequest],
        now: Timestamp,
        actions: &mut Vec<AdmitterAction>,
    ) -> bool {
        let mut nominations: Vec<_> =
            (0..self.members.len()).filter_map(|it| self.nominate(it, requests)).collect();
        nominations.sort_by_key(|nomination| {
            (nomination.plan.as_ref().is_some_and(|it| it.borrows), nomination.entry)
        });
        let is_contested = nominations.len() > 1
            && nominations.iter().flat_map(|it| &it.plan).any(AssignmentPlan::is_viable);
        // The quota once this cycle's victims have stopped and its preemptors are admitted.
        let mut projected = is_contested.then(|| self.quota.clone());
        let (mut preempted, mut goes_on, earlier_actions) = (Vec::new(), false, actions.len());
        for Nomination { member, entry, plan, resumes, is_partial } in nominations {
            match plan {
                Some(plan) if plan.is_viable() => {
                    let reserve = |it| self.try_reserve(it, member, &plan, &preempted);
                    if !projected.as_mut().is_none_or(reserve) {
                        goes_on |= resumes;
                    } else if plan.fits_now() {
                        actions.push(self.admit(member, entry, plan, now));
                    } else {
                        preempted.extend(&plan.victims);
                        self.preempt(member, entry, plan, actions);
                    }
                }
                unviable => {
                    if let (Some(plan), Some(projected)) = (unviable, &mut projected) {
                        projected.charge(member, &self.quota_to_reserve(member, &plan));
                    }
                    let own = &mut self.members[member];
                    if !resumes && !own.is_strict() {
                        own.pending.park(entry.1);
                        own.partly_tried.extend(is_partial.then_some(entry.1));
                    }
                    goes_on |= resumes || !own.is_strict();
                }
            }
        }
        goes_on || actions.len() > earlier_actions
    }

    /// Charges the plan to `projected` if it still works after the earlier ones of this cycle.
    /// Returns whether it does.
    fn try_reserve(
        &self,
        projected: &mut CohortQuota,
        member: usize,
        plan: &AssignmentPlan,
        preempted: &[usize],
    ) -> bool {
        // Unlike Kueue, we do not hand out quota that victims have yet to free.
        let overdraws = plan.fits_now() && !self.quota.has_room(member, &plan.total);
        if overdraws || plan.victims.iter().any(|it| preempted.contains(it)) {
            return false;
        }
        self.holders.refund(&plan.victims, projected);
        let has_room = projected.has_room(member, &plan.total);
        if has_room {
            projected.charge(member, &plan.total);
        } else {
            self.holders.charge(&plan.victims, projected);
        }
        has_room
    }

    /// The quota to keep from later Workloads in this cycle for one that has to wait, because it
    /// could not reclaim that quota from them.
    fn quota_to_reserve(&self, member: usize, plan: &AssignmentPlan) -> FlavorResourceQuantities {
        let reserved = |&(flavor_resource, amount): &(usize, Quantity)| {
            let account = self.quota.account(member, flavor_resource);
            let limit = if plan.borrows { account.ceiling } else { Some(account.nominal) };
            let capped = limit.map(|it| amount.min(it - account.used).max(Quantity::ZERO));
            (flavor_resource, capped.unwrap_or(amount))
        };
        let can_take_back = self.members[member].queue.reclaim == ReclaimPolicy::Any;
        plan.total.iter().filter(|_| !can_take_back).map(reserved).collect()
    }

    pub fn admit(
        &mut self,
        member: usize,
        entry: QueueEntry,
        plan: AssignmentPlan,
        now: Timestamp,
    ) -> AdmitterAction {
        let ((order, request), own) = (entry, &mut self.members[member]);
        own.pending.leave(request, order);
        own.preemptor.take_if(|it| *it == entry);
        let (id, order) = (order.id, CandidateOrder::new(order, now));
        self.hold(Holder { member, quantities: plan.total, order, is_leaving: false });
        AdmitterAction::Admit(id, FlavorAssignment { request, choices: plan.choices })
    }

    fn preempt(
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
