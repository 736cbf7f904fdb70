//! Assigns flavors to one Workload, as Kueue's flavor assigner does.

use super::{
    ask::Need,
    pool::{FlavorResource, Pool, Share},
    preemption::Preemptor,
};
use crate::model::{Fungibility, Quantity, WhenCanBorrow, WhenCanPreempt};

/// What it takes to get a resource, from worst to best.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    /// There is too little quota, and no Workload to preempt.
    Wait,
    PreemptOwn,
    Reclaim,
    Fit,
}

/// Flavors for a Workload, and the preemptions that it needs to get them.
#[derive(Default)]
pub struct Plan {
    pub choices: Vec<usize>,
    pub total: Share,
    /// The resources whose unused quota is too small.
    pub short: Vec<FlavorResource>,
    pub borrows: bool,
    pub victims: Vec<usize>,
}

impl Plan {
    pub fn fits_now(&self) -> bool {
        self.short.is_empty()
    }

    pub fn is_viable(&self) -> bool {
        self.fits_now() || !self.victims.is_empty()
    }

    fn amount(&self, slot: FlavorResource) -> Quantity {
        self.total.iter().find(|it| it.0 == slot).map_or(Quantity::ZERO, |it| it.1)
    }

    fn add(&mut self, choice: usize, share: &Share, option: Prospect) {
        for &(slot, amount) in share {
            match self.total.iter_mut().find(|it| it.0 == slot) {
                Some(earlier) => earlier.1 = earlier.1 + amount,
                None => self.total.push((slot, amount)),
            }
        }
        self.choices.push(choice);
        self.short.extend(option.short);
        self.borrows |= option.borrows;
        self.victims = option.victims;
    }
}

/// The result of trying one flavor for a [`Need`].
struct Prospect {
    /// The mode of the resource that fares worst, and whether it borrows.
    worst: (Way, bool),
    short: Vec<FlavorResource>,
    borrows: bool,
    /// The victims for the last resource in `short`, if it were the only one.
    victims: Vec<usize>,
}

/// Ranks a flavor when none has stopped the search. Higher is better.
fn merit((way, borrows): (Way, bool), rules: Fungibility) -> impl Ord + use<> {
    (way != Way::Wait, rules.prefers_preemption && !borrows, way, !borrows)
}

fn ends_the_search((way, borrows): (Way, bool), rules: Fungibility) -> bool {
    let may_preempt = way != Way::Wait && rules.when_can_preempt == WhenCanPreempt::MayStopSearch;
    (way == Way::Fit || may_preempt)
        && (!borrows || rules.when_can_borrow == WhenCanBorrow::MayStopSearch)
}

/// One search for flavors.
pub struct Search<'a> {
    pub preemptor: Preemptor<'a>,
    /// Changed while preemptions are simulated, and restored afterwards.
    pub pool: &'a mut Pool,
    /// For each [`Need`], the flavor to start at. Afterwards it holds where this search stopped,
    /// because Kueue's next search resumes there if the plan is not carried out.
    pub bookmarks: Vec<usize>,
    /// Why flavors were skipped. Messages are costly, so they are built only if this is `Some`.
    pub objections: Option<Vec<String>>,
}

impl Search<'_> {
    /// Like Kueue, this serves the pod sets in order and never goes back on a choice.
    pub fn plan(&mut self, needs: &[Need]) -> Option<Plan> {
        let (mut plan, starts) = (Plan::default(), std::mem::take(&mut self.bookmarks));
        for (index, need) in needs.iter().enumerate() {
            let start = starts.get(index).copied().unwrap_or_default();
            if !self.choose(need, start, &mut plan) {
                self.bookmarks.truncate(needs.partition_point(|it| it.set < need.set));
                return None;
            }
        }
        if !plan.fits_now() {
            // With a single resource, choosing its flavor has already found the victims.
            if plan.total.len() > 1 {
                plan.victims = self.preemptor.victims(self.pool, &plan.total, &plan.short);
            }
        }
        Some(plan)
    }

    fn choose(&mut self, need: &Need, start: usize, plan: &mut Plan) -> bool {
        let rules = self.preemptor.queue.fungibility;
        let said = self.objections.as_ref().map_or(0, Vec::len);
        let (mut best, mut bookmark) = (None::<(usize, &Share, Prospect)>, 0);
        for (index, option) in need.options.iter().enumerate().skip(start) {
            let Ok(share) = option.as_ref().inspect_err(|it| self.object(|_| (*it).clone())) else {
                continue;
            };
            let Some(prospect) = self.prospect(share, plan) else { continue };
            let is_final = ends_the_search(prospect.worst, rules);
            if is_final
                || best
                    .as_ref()
                    .is_none_or(|it| merit(prospect.worst, rules) > merit(it.2.worst, rules))
            {
                best = Some((index, share, prospect));
            }
            if is_final {
                bookmark = (index + 1) % need.options.len();
                break;
            }
        }
        let Some((choice, share, prospect)) = best else { return false };
        if prospect.short.is_empty() {
            self.objections.iter_mut().for_each(|it| it.truncate(said));
        }
        if bookmark > 0 {
            self.bookmarks.resize(plan.choices.len(), 0);
            self.bookmarks.push(bookmark);
        }
        plan.add(choice, share, prospect);
        true
    }

    /// `None` if not even preemption is worth trying.
    fn prospect(&mut self, share: &Share, earlier: &Plan) -> Option<Prospect> {
        let Preemptor { member, queue, .. } = self.preemptor;
        let wanted = share.iter().map(|&(slot, amount)| (slot, amount + earlier.amount(slot)));
        if let Some((slot, amount)) = wanted.clone().find(|it| it.1 > self.pool.most(member, it.0))
        {
            self.object(|pool| {
                let ((flavor, resource), most) = (pool.name(slot), pool.most(member, slot));
                format!("{amount} {resource} exceeds flavor {flavor}'s whole quota of {most}")
            });
            return None;
        }
        let mut prospect =
            Prospect { worst: (Way::Fit, false), short: vec![], borrows: false, victims: vec![] };
        for (slot, amount) in wanted {
            let outlook = if amount <= self.pool.available(member, slot) {
                (Way::Fit, self.pool.would_borrow(member, slot, amount))
            } else {
                if prospect.short.is_empty() {
                    // A figure for current usage would cause a write to every waiting pod at each
                    // change.
                    self.object(|pool| {
                        let (flavor, resource) = pool.name(slot);
                        format!("insufficient unused quota for {resource} in flavor {flavor}")
                    });
                }
                if amount > self.pool.account(member, slot).nominal
                    && queue.borrow_within_cohort.is_none()
                {
                    return None;
                }
                prospect.short.push(slot);
                prospect.victims = self.preemptor.victims(self.pool, &[(slot, amount)], &[slot]);
                self.by_preemption(slot, amount, &prospect.victims)
            };
            prospect.borrows |= outlook.1;
            prospect.worst =
                std::cmp::min_by_key(prospect.worst, outlook, |it| merit(*it, queue.fungibility));
        }
        Some(prospect)
    }

    fn by_preemption(
        &mut self,
        slot: FlavorResource,
        amount: Quantity,
        victims: &[usize],
    ) -> (Way, bool) {
        let Preemptor { member, holders, .. } = self.preemptor;
        holders.refund(victims, self.pool);
        let borrows = self.pool.would_borrow(member, slot, amount);
        holders.charge(victims, self.pool);
        let way = if victims.is_empty() {
            Way::Wait
        } else if victims.iter().any(|&it| holders.get(it).member == member) {
            Way::PreemptOwn
        } else {
            Way::Reclaim
        };
        (way, borrows)
    }

    fn object(&mut self, words: impl FnOnce(&Pool) -> String) {
        if let Some(objections) = &mut self.objections {
            objections.push(words(self.pool));
        }
    }
}
