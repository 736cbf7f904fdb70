//! Assigns flavors to one Workload, as Kueue's flavor assigner does.

use std::{borrow::Cow, cmp::Reverse};

use super::{
    Rules,
    cohort_quota::{CohortQuota, FlavorResource, FlavorResourceQuantities},
    preemption::{Preemptor, Wanted},
    request::{Need, chosen},
    topology::{Occupants, TopologyAssignment},
};
use crate::model::{Fungibility, Quantity, WhenCanBorrow, WhenCanPreempt};

/// What it takes to get a resource, from worst to best.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum AssignmentMode {
    /// There is too little quota, and no Workload to preempt.
    NoCandidates,
    Preempt,
    Reclaim,
    #[default]
    Fit,
}

/// Flavors for a Workload, and the preemptions that it needs to get them.
#[derive(Default)]
pub struct AssignmentPlan {
    pub choices: Vec<usize>,
    pub total: FlavorResourceQuantities,
    /// The resources whose unused quota is too small, or whose nodes are too full.
    pub short: Vec<FlavorResource>,
    /// How far up the tree of cohorts it borrows.
    pub borrowing: usize,
    pub victims: Vec<usize>,
    pub topology: TopologyAssignment,
}

impl AssignmentPlan {
    pub fn fits_now(&self) -> bool {
        self.short.is_empty()
    }

    pub fn is_viable(&self) -> bool {
        self.fits_now() || !self.victims.is_empty()
    }

    fn amount(&self, flavor_resource: FlavorResource) -> Quantity {
        self.total.iter().find(|it| it.0 == flavor_resource).map_or(Quantity::ZERO, |it| it.1)
    }

    fn add(&mut self, choice: usize, quantities: &FlavorResourceQuantities, option: FlavorAttempt) {
        for &(flavor_resource, amount) in quantities {
            match self.total.iter_mut().find(|it| it.0 == flavor_resource) {
                Some(earlier) => earlier.1 = earlier.1 + amount,
                None => self.total.push((flavor_resource, amount)),
            }
        }
        self.choices.push(choice);
        self.short.extend(option.short);
        self.borrowing = self.borrowing.max(option.borrowing);
        self.victims = option.victims;
    }
}

/// The result of trying one flavor for a [`Need`].
#[derive(Default)]
struct FlavorAttempt {
    /// The mode of the resource that fares worst, and how far up it borrows.
    worst: (AssignmentMode, usize),
    short: Vec<FlavorResource>,
    borrowing: usize,
    /// The victims for the last resource in `short`, if it were the only one.
    victims: Vec<usize>,
}

/// Ranks a flavor when none has stopped the search. Higher is better.
fn preference((mode, level): (AssignmentMode, usize), policy: Fungibility) -> impl Ord + use<> {
    let first = policy.prefers_preemption.then_some(Reverse(level));
    (mode != AssignmentMode::NoCandidates, first, mode, Reverse(level))
}

fn stops_search((mode, level): (AssignmentMode, usize), policy: Fungibility) -> bool {
    let may_preempt = mode != AssignmentMode::NoCandidates
        && policy.when_can_preempt == WhenCanPreempt::MayStopSearch;
    (mode == AssignmentMode::Fit || may_preempt)
        && (level == 0 || policy.when_can_borrow == WhenCanBorrow::MayStopSearch)
}

/// One search for flavors.
pub struct FlavorAssigner<'a> {
    pub rules: Rules,
    pub preemptor: Preemptor<'a>,
    /// Changed while preemptions are simulated, and restored afterwards.
    pub quota: &'a mut CohortQuota,
    /// For each [`Need`], the flavor to start at. Afterwards it holds where this search stopped,
    /// because Kueue's next search resumes there if the plan is not carried out.
    pub next_flavors: Vec<usize>,
    /// Why flavors were skipped. Messages are costly, so they are built only if this is `Some`.
    pub reasons: Option<Vec<String>>,
}

impl FlavorAssigner<'_> {
    /// Like Kueue, this serves the pod sets in order and never goes back on a choice.
    pub fn plan(&mut self, needs: &[Need]) -> Option<AssignmentPlan> {
        let (mut plan, starts) =
            (AssignmentPlan::default(), std::mem::take(&mut self.next_flavors));
        for (index, need) in needs.iter().enumerate() {
            let start = starts.get(index).copied().unwrap_or_default();
            if !self.choose(need, start, &mut plan) {
                self.next_flavors.truncate(needs.partition_point(|it| it.set < need.set));
                return None;
            }
        }
        self.complete(needs, plan)
    }

    /// Plans again with the same flavors.
    pub fn replan(&mut self, needs: &[Need], choices: &[usize]) -> Option<AssignmentPlan> {
        let mut plan = AssignmentPlan::default();
        for ((_, option), &choice) in chosen(needs, choices).zip(choices) {
            let attempt = self.try_flavor(&option.quantities, &plan)?;
            plan.add(choice, &option.quantities, attempt);
        }
        self.complete(needs, plan)
    }

    /// Finds the nodes and the victims, once the flavors are chosen.
    fn complete(&mut self, needs: &[Need], mut plan: AssignmentPlan) -> Option<AssignmentPlan> {
        let topology = chosen(needs, &plan.choices).filter_map(|it| it.1.topology.as_deref());
        let topology = Vec::from_iter(topology);
        if topology.is_sorted_by(|a, b| a.set < b.set) && plan.fits_now() {
            if let Some(found) = self.quota.domains.assign(&topology, Occupants::All) {
                return Some(AssignmentPlan { topology: found, ..plan });
            }
            self.note_reason(|_| "the topology has too little free room for its pods".into());
        }
        if !topology.is_empty() {
            let on_empty_nodes = self.quota.domains.assign(&topology, Occupants::Unassigned);
            // One pod set cannot follow two topologies.
            let Some(found) =
                on_empty_nodes.filter(|_| topology.is_sorted_by(|a, b| a.set < b.set))
            else {
                self.reasons.iter_mut().for_each(Vec::clear);
                self.note_reason(|_| "its pods would not fit the topology if it were empty".into());
                return None;
            };
            let placed = chosen(needs, &plan.choices)
                .filter(|it| topology.iter().any(|own| own.set == it.0));
            plan.short
                .extend(Vec::from_iter(placed.flat_map(|it| &it.1.quantities).map(|it| it.0)));
            plan.topology = found;
        }
        // With a single resource, choosing its flavor has already found the victims.
        if plan.total.len() > 1 || !topology.is_empty() {
            // Kueue chooses victims without regard to the quota for `pods`.
            let mut quantities = Cow::Borrowed(&plan.total[..]);
            let is_pods = |it: &(FlavorResource, Quantity)| self.quota.name(it.0).1 == "pods";
            if self.rules == Rules::Kueue && quantities.iter().any(is_pods) {
                quantities.to_mut().retain(|it| !is_pods(it));
            }
            let wanted =
                Wanted { quantities: &quantities, short: &plan.short, topology: &topology };
            plan.victims = self.preemptor.victims(self.quota, wanted);
        }
        if !plan.victims.is_empty() && !topology.is_empty() {
            let assign = |quota: &CohortQuota| quota.domains.assign(&topology, Occupants::All);
            plan.topology = self.preemptor.holders.without(&plan.victims, self.quota, assign)?;
        }
        Some(plan)
    }

    fn choose(&mut self, need: &Need, start: usize, plan: &mut AssignmentPlan) -> bool {
        let policy = self.preemptor.queue().fungibility;
        let earlier_reasons = self.reasons.as_ref().map_or(0, Vec::len);
        let rank = |attempt: &FlavorAttempt| preference(attempt.worst, policy);
        let (mut best, mut next_flavor) = (None, 0);
        for (index, option) in need.options.iter().enumerate().skip(start) {
            let option = option.as_ref().inspect_err(|why| self.note_reason(|_| (*why).clone()));
            let Ok(quantities) = option.map(|it| &it.quantities) else { continue };
            let Some(attempt) = self.try_flavor(quantities, plan) else { continue };
            let is_final = stops_search(attempt.worst, policy);
            if is_final || best.as_ref().is_none_or(|(_, _, best)| rank(&attempt) > rank(best)) {
                best = Some((index, quantities, attempt));
            }
            if is_final {
                next_flavor = (index + 1) % need.options.len();
                break;
            }
        }
        let Some((choice, quantities, attempt)) = best else { return false };
        if attempt.short.is_empty() {
            self.reasons.iter_mut().for_each(|it| it.truncate(earlier_reasons));
        }
        if next_flavor > 0 {
            self.next_flavors.resize(plan.choices.len(), 0);
            self.next_flavors.push(next_flavor);
        }
        plan.add(choice, quantities, attempt);
        true
    }

    /// `None` if not even preemption is worth trying.
    fn try_flavor(
        &mut self,
        quantities: &FlavorResourceQuantities,
        earlier: &AssignmentPlan,
    ) -> Option<FlavorAttempt> {
        let (member, queue) = (self.preemptor.member, self.preemptor.queue());
        let wanted = quantities.iter().map(|&(it, amount)| (it, amount + earlier.amount(it)));
        for (flavor_resource, amount) in wanted.clone() {
            let most = self.quota.potential_available(member, flavor_resource);
            if amount > most {
                self.note_reason(|quota| {
                    let (flavor, resource) = quota.name(flavor_resource);
                    format!("{amount} {resource} exceeds flavor {flavor}'s whole quota of {most}")
                });
                return None;
            }
        }
        let mut attempt = FlavorAttempt::default();
        let rank = |outcome: &_| preference(*outcome, queue.fungibility);
        for (flavor_resource, amount) in wanted {
            let result = if self.quota.fits(member, flavor_resource, amount) {
                (AssignmentMode::Fit, self.quota.borrowing_level(member, flavor_resource, amount))
            } else {
                if attempt.short.is_empty() {
                    // A usage figure would cause a write to every waiting pod at each change.
                    self.note_reason(|quota| {
                        let (flavor, resource) = quota.name(flavor_resource);
                        format!("insufficient unused quota for {resource} in flavor {flavor}")
                    });
                }
                let nominal = self.quota.account(member, flavor_resource).nominal;
                let lender = self.quota.lender(member, flavor_resource, amount);
                let is_owed = amount <= nominal || self.quota.tree.nodes[lender].parent.is_some();
                if !is_owed && !self.preemptor.may_preempt_to_borrow() {
                    return None;
                }
                attempt.short.push(flavor_resource);
                let (quantities, short) = (&[(flavor_resource, amount)], &[flavor_resource]);
                let alone = Wanted { quantities, short, topology: &[] };
                attempt.victims = self.preemptor.victims(self.quota, alone);
                self.by_preemption(flavor_resource, amount, &attempt.victims)
            };
            attempt.borrowing = attempt.borrowing.max(result.1);
            attempt.worst = std::cmp::min_by_key(attempt.worst, result, rank);
        }
        // Under PreemptionOverBorrowing, a resource that fits by borrowing can rank below one that
        // needs preemption. Kueue then takes the Workload to fit, and preempts nobody for it.
        if self.rules == Rules::Kueue && attempt.worst.0 == AssignmentMode::Fit {
            (attempt.short, attempt.victims) = (vec![], vec![]);
        }
        Some(attempt)
    }

    fn by_preemption(
        &mut self,
        flavor_resource: FlavorResource,
        amount: Quantity,
        victims: &[usize],
    ) -> (AssignmentMode, usize) {
        let Preemptor { member, holders, .. } = self.preemptor;
        let level_in = |quota: &CohortQuota| quota.borrowing_level(member, flavor_resource, amount);
        let level = holders.without(victims, self.quota, level_in);
        let mode = if victims.is_empty() {
            AssignmentMode::NoCandidates
        } else if victims.iter().any(|&it| holders.get(it).member == member) {
            AssignmentMode::Preempt
        } else {
            AssignmentMode::Reclaim
        };
        (mode, level)
    }

    fn note_reason(&mut self, words: impl FnOnce(&CohortQuota) -> String) {
        if let Some(reasons) = &mut self.reasons {
            reasons.push(words(self.quota));
        }
    }
}
