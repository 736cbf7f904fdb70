//! Kueue's scheduling cycle for one cohort. Each cycle considers the head of every ClusterQueue.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    AdmitterAction, Rules,
    claims::precedence,
    cohort::{Blocked, Cohort, CohortQueue},
    cohort_quota::{CohortQuota, FlavorResourceQuantities},
    fair_sharing::Contender,
    flavors::{AssignmentPlan, FlavorAssigner},
    pending::QueueEntry,
    request::WorkloadRequest,
};
use crate::model::{Quantity, ReclaimPolicy};

/// A search for flavors resumes where the last one stopped, which could go on for ever.
const MOST_RESUMPTIONS: u8 = 8;
/// Two preemptors can take turns at one victim, each starting its search afresh when it wins.
const MOST_FRUITLESS_CYCLES: u8 = 8 * MOST_RESUMPTIONS;

/// One call of the admitter.
pub struct Pass<'a> {
    pub requests: &'a [WorkloadRequest],
    pub now: Timestamp,
    /// Whether it ends with its first admission.
    pub admits_one: bool,
    pub actions: Vec<AdmitterAction>,
}

impl Pass<'_> {
    pub fn is_over(&self) -> bool {
        self.admits_one && matches!(self.actions.last(), Some(AdmitterAction::Admit(..)))
    }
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
    /// Whether its searches go round and round. Kueue then never gets to those behind it.
    is_endless: bool,
}

impl Cohort {
    pub fn schedule(&mut self, pass: &mut Pass<'_>) {
        self.dormant.is_round_due |= self.has_freed_quota && self.dormant.count > 0;
        self.schedule_awake(pass);
        if self.dormant.next_round().is_none_or(|it| pass.now < it) {
            return;
        }
        // One at a time, as the cost of a cycle grows with the number of queues in it.
        for member in 0..self.members.len() {
            if pass.is_over() {
                return;
            } else if self.wake_if_dormant(member) {
                self.has_freed_quota = true;
                self.schedule_awake(pass);
            }
        }
        (self.dormant.is_round_due, self.dormant.last_round) = (false, pass.now);
    }

    fn schedule_awake(&mut self, pass: &mut Pass<'_>) {
        let mut seen = pass.actions.len();
        self.for_each_awake(|it| it.partly_tried.clear());
        if std::mem::take(&mut self.has_freed_quota) {
            // Kueue requeues inadmissible Workloads a second after quota is freed. It never sets
            // aside preemptors or the heads of StrictFIFO queues, so those go first.
            self.for_each_awake(|it| {
                if it.is_strict() {
                    it.pending.wake_fresh();
                }
            });
            self.dormant.offers.get_or_insert_default();
            self.wake_next_in_turn();
            self.serve_heads(pass);
            self.requeue(pass.requests);
        }
        self.for_each_awake(|it| it.pending.wake_fresh());
        self.run_cycles(pass);
        // Kueue also requeues them as it updates a Cohort object, which a preemption leads to.
        let is_preemption = |it: &AdmitterAction| matches!(it, AdmitterAction::Preempt { .. });
        while self.has_cohort_objects && pass.actions[seen..].iter().any(is_preemption) {
            seen = pass.actions.len();
            self.requeue(pass.requests);
            self.run_cycles(pass);
        }
        self.for_each_awake(|it| it.resumption = None);
        if !pass.is_over() {
            // A head that stays, such as a preemptor, hides those behind it until it goes.
            self.is_sifting &= self.awake.iter().any(|&it| self.members[it].head().is_some());
            self.dormant.offers = None;
            self.settle(pass.requests);
        }
    }

    fn for_each_awake(&mut self, change: impl Fn(&mut CohortQueue)) {
        self.awake.iter().for_each(|&it| change(&mut self.members[it]));
    }

    /// The dormant heads that others had blocked are tried in order, until one is blocked again.
    fn serve_heads(&mut self, pass: &mut Pass<'_>) {
        loop {
            let woken = self.wake_first_blocked();
            while !pass.is_over() && (self.offer_free_quota(false) | self.cycle(pass)) {}
            if pass.is_over() || woken.is_none_or(|it| self.members[it].blocked.is_some()) {
                return;
            }
        }
    }

    fn run_cycles(&mut self, pass: &mut Pass<'_>) {
        while !pass.is_over() {
            let has_woken = self.offer_free_quota(true);
            if !(has_woken | self.sift(pass.requests) | self.cycle(pass)) {
                return;
            }
        }
    }

    fn nominate_all(&mut self, requests: &[WorkloadRequest]) -> Vec<Nomination> {
        let (mut nominations, mut done) = (Vec::new(), 0);
        while let Some(&member) = self.awake.get(done) {
            done += 1;
            let Some(nomination) = self.nominate(member, requests) else { continue };
            // Two preemptors cannot both have one victim's quota, so they meet in the cycle.
            let victims = nomination.plan.iter().flat_map(|it| &it.victims);
            victims.for_each(|&it| self.wake_preemptors_of(it));
            nominations.push(nomination);
        }
        nominations
    }

    fn nominate(&mut self, member: usize, requests: &[WorkloadRequest]) -> Option<Nomination> {
        let own = &mut self.members[member];
        own.blocked = None;
        let (pending_preemption, entry) = (own.pending_preemption.take(), own.head()?);
        // A preemptor is nominated in every cycle until its victims stop, so its plan is reused.
        // In a long backlog, that goes for any plan that is still needed and still works.
        let is_current = |plan: &AssignmentPlan| {
            let is_enough = |quota: &CohortQuota| quota.has_room(member, &plan.total);
            own.planned_in == Some(self.version)
                || (self.is_sifting
                    && plan.topology.room.is_empty()
                    && plan.victims.iter().all(|&it| self.holders.is_leaving(it))
                    && !is_enough(&self.quota)
                    && self.holders.without(&plan.victims, &mut self.quota, is_enough))
        };
        let plan = pending_preemption.filter(|it| it.0 == entry).map(|it| it.1).filter(is_current);
        if plan.is_some() {
            return Some(Nomination {
                member,
                entry,
                plan,
                resumes: false,
                is_partial: false,
                is_endless: false,
            });
        }
        let earlier = own.resumption.take().filter(|it| it.0 == entry);
        let (_, next_flavors, count) = earlier.unwrap_or((entry, vec![], 0));
        let is_partial = !next_flavors.is_empty();
        let mut search = FlavorAssigner { next_flavors, ..self.search(member, entry.0, None) };
        let plan = requests[entry.1].needs.as_ref().ok().and_then(|it| search.plan(it));
        let next_flavors = search.next_flavors;
        let has_more = next_flavors.iter().any(|it| *it > 0);
        let resumes = has_more && count < MOST_RESUMPTIONS;
        let is_endless = has_more && !resumes && self.rules == Rules::Kueue;
        self.members[member].planned_in = (!resumes && !is_partial).then_some(self.version);
        let next_flavors = if resumes { next_flavors } else { vec![] };
        self.members[member].resumption = Some((entry, next_flavors, count.saturating_add(1)));
        Some(Nomination { member, entry, plan, resumes, is_partial, is_endless })
    }

    /// `nominations` are sorted for the order without fair sharing, the first of them last.
    fn next_nomination(
        &self,
        nominations: &mut Vec<Nomination>,
        projected: Option<&mut CohortQuota>,
    ) -> Option<Nomination> {
        let Some(projected) = projected.filter(|_| self.fair_sharing.is_some()) else {
            return nominations.pop();
        };
        let contenders = nominations.iter().map(|it| Contender {
            member: it.member,
            order: it.entry.0,
            quantities: it.plan.as_ref().map_or(&[], |plan| &plan.total),
        });
        let index = projected.next_in_turn(&Vec::from_iter(contenders))?;
        Some(nominations.swap_remove(index))
    }

    /// Returns whether another cycle could do more.
    fn cycle(&mut self, pass: &mut Pass<'_>) -> bool {
        let mut nominations = self.nominate_all(pass.requests);
        nominations.sort_by_key(|nomination| {
            Reverse((precedence(nomination.plan.as_ref(), nomination.entry), nomination.entry))
        });
        let is_contested = (nominations.len() > 1 || !self.dormant.claims.is_empty())
            && nominations.iter().flat_map(|it| &it.plan).any(AssignmentPlan::is_viable);
        // The quota with all that this cycle has admitted or set aside. Victims still hold theirs.
        let mut projected = is_contested.then(|| {
            let mut projected = self.projected.take().unwrap_or_else(|| self.quota.clone());
            self.quota.copy_to(&mut projected);
            projected
        });
        let (mut preempted, mut goes_on, earlier_actions) = (Vec::new(), false, pass.actions.len());
        let (mut claimed_up_to, mut has_parked) = (None, false);
        while !pass.is_over()
            && let Some(next) = self.next_nomination(&mut nominations, projected.as_mut())
        {
            let Nomination { member, entry, mut plan, resumes, is_partial, is_endless } = next;
            if let Some(projected) = &mut projected {
                let own = precedence(plan.as_ref(), entry);
                self.dormant.claims.charge(projected, claimed_up_to.replace(own), own);
            }
            if let (Some(projected), Ok(needs)) = (&mut projected, &pass.requests[entry.1].needs)
                && let Some(stale) = plan.take_if(|it| {
                    !it.topology.room.is_empty()
                        && self.has_lost_nodes(projected, member, it, &preempted)
                })
            {
                plan = self.search(member, entry.0, Some(projected)).replan(needs, &stale.choices);
                self.members[member].planned_in = None;
            }
            match plan {
                Some(plan) if plan.is_viable() => {
                    // Unlike Kueue, we do not hand out quota that others' victims have yet to free.
                    let has_room = |quota: &CohortQuota| quota.has_room(member, &plan.total);
                    let overdraws = !self.holders.without(&plan.victims, &mut self.quota, has_room);
                    let reserve = |it| self.try_reserve(it, member, &plan, &mut preempted);
                    if overdraws || !projected.as_mut().is_none_or(reserve) {
                        let step =
                            if plan.fits_now() { Blocked::Admission } else { Blocked::Preemption };
                        self.members[member].blocked = Some(step);
                        goes_on |= resumes;
                    } else if plan.fits_now() {
                        pass.actions.push(self.admit(member, entry, plan, pass.now));
                    } else {
                        self.preempt(member, entry, plan, &mut pass.actions);
                    }
                }
                unviable => {
                    if let (Some(plan), Some(projected)) = (unviable, &mut projected) {
                        self.set_aside(projected, member, &plan);
                    }
                    let own = &mut self.members[member];
                    let stays = own.is_strict() || is_endless;
                    if !resumes && !stays {
                        own.pending.line_of(entry.1).park(entry.1);
                        own.backlog.tried.push(entry);
                        has_parked = true;
                        own.partly_tried.extend(is_partial.then_some(entry.1));
                    }
                    goes_on |= resumes;
                }
            }
        }
        self.projected = projected.or(self.projected.take());
        let is_fruitful = has_parked || pass.actions.len() > earlier_actions;
        let resumes = !is_fruitful && goes_on && self.fruitless_cycles < MOST_FRUITLESS_CYCLES;
        self.fruitless_cycles = if resumes { self.fruitless_cycles + 1 } else { 0 };
        is_fruitful || resumes
    }

    /// Whether the plan still has its quota, and whether its nodes, once all victims have stopped.
    fn still_fits(
        &self,
        projected: &mut CohortQuota,
        member: usize,
        plan: &AssignmentPlan,
        preempted: &[usize],
    ) -> (bool, bool) {
        let new = plan.victims.iter().filter(|it| !preempted.contains(it));
        let victims = Vec::from_iter(preempted.iter().chain(new).copied());
        self.holders.without(&victims, projected, |quota| {
            (quota.has_room(member, &plan.total), quota.domains.has_room(&plan.topology.room))
        })
    }

    /// Whether an earlier Workload of this cycle has taken the plan's nodes, and not its quota.
    fn has_lost_nodes(
        &self,
        projected: &mut CohortQuota,
        member: usize,
        plan: &AssignmentPlan,
        preempted: &[usize],
    ) -> bool {
        self.still_fits(projected, member, plan, preempted) == (true, false)
    }

    /// Charges the plan to `projected` if it still works after the earlier ones of this cycle.
    /// Returns whether it does.
    fn try_reserve(
        &self,
        projected: &mut CohortQuota,
        member: usize,
        plan: &AssignmentPlan,
        preempted: &mut Vec<usize>,
    ) -> bool {
        let works = !plan.victims.iter().any(|it| preempted.contains(it))
            && self.still_fits(projected, member, plan, preempted) == (true, true);
        if works {
            projected.charge(member, &plan.total);
            projected.domains.charge(&plan.topology.room);
            preempted.extend(&plan.victims);
        }
        works
    }

    /// Keeps quota from later Workloads in this cycle for one that has to wait, unless it could
    /// reclaim that quota from them.
    fn set_aside(&self, projected: &mut CohortQuota, member: usize, plan: &AssignmentPlan) {
        if self.members[member].queue.reclaim == ReclaimPolicy::Any {
            return;
        }
        let reserved = |&(flavor_resource, amount): &(usize, Quantity)| {
            let account = projected.account(member, flavor_resource);
            let limit = if plan.borrowing > 0 { account.ceiling } else { Some(account.nominal) };
            let capped = limit.map(|it| amount.min(it - account.used).max(Quantity::ZERO));
            (flavor_resource, capped.unwrap_or(amount))
        };
        let quantities: FlavorResourceQuantities = plan.total.iter().map(reserved).collect();
        projected.charge(member, &quantities);
        projected.domains.charge(&plan.topology.room);
    }
}
