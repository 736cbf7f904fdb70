//! Leaves queues that have to wait out of a cohort's cycles, until something could help them.
//!
//! Kueue nominates the head of every queue in every cycle, so a long run of a cohort with a thousand
//! busy queues would take hours. A dormant queue is woken by a change of its own, by the end of one of
//! its victims, or by freed quota that could be enough for it. Of those that might get on by
//! preempting, one gets a turn whenever quota is freed. Within a minute of that, a round tries every
//! queue. So a queue's own order holds, but that between queues can differ from Kueue's.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound::{Excluded, Unbounded},
};

use jiff::{SignedDuration, Timestamp};

use super::{
    backlog::MOST_WOKEN,
    claims::{Claim, Claims},
    cohort::{Blocked, Cohort},
    cohort_quota::FlavorResource,
    pending::QueueEntry,
    request::WorkloadRequest,
};
use crate::model::{Quantity, ReclaimPolicy, ThresholdQueue};

/// While no more queues than this have pending Workloads, none is dormant.
pub const MOST_ALWAYS_AWAKE: usize = 64;
const BETWEEN_ROUNDS: SignedDuration = SignedDuration::from_secs(60);

/// Whether a queue takes part in its cohort's cycles.
#[derive(Default)]
pub enum Activity {
    /// It has no pending Workload.
    #[default]
    Idle,
    Awake,
    Dormant(Vec<Trigger>, Option<Claim>),
}

/// The order in which Kueue would get to the dormant queues, compared field by field.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rank {
    is_inadmissible: bool,
    borrows: bool,
    entry: QueueEntry,
    member: usize,
}

/// A cohort's node in the tree, and a resource. With none, the end of any Workload may help.
pub type Supply = Option<(usize, FlavorResource)>;

/// What wakes a dormant queue.
#[derive(Clone, Copy)]
pub enum Trigger {
    /// So much quota is free.
    Free(Supply, Rank, Quantity),
    /// This victim of its head has stopped, or another queue counts on its quota too.
    Victim(usize),
    /// Its head is the first of those that wait for others' preemptions to end.
    Unblocked(Rank),
    /// It is its turn to look for victims again.
    Turn,
}

/// The triggers of a cohort's dormant queues.
#[derive(Default)]
pub struct DormantQueues {
    pub is_enabled: bool,
    /// Whether any queue has ever been dormant.
    pub is_used: bool,
    pub count: usize,
    pub claims: Claims,
    thresholds: BTreeMap<Supply, ThresholdQueue<Rank>>,
    /// Each victim with its preemptor's queue.
    victims: BTreeSet<(usize, usize)>,
    blocked: BTreeSet<Rank>,
    taking_turns: BTreeSet<usize>,
    last_turn: usize,
    /// While freed quota is on offer: the queues that it has woken, by what they waited for.
    pub offers: Option<BTreeMap<Supply, Vec<usize>>>,
    /// Whether quota has been freed since the last round.
    pub is_round_due: bool,
    pub last_round: Timestamp,
}

impl DormantQueues {
    pub fn earliest_round(&self) -> Timestamp {
        self.last_round.checked_add(BETWEEN_ROUNDS).unwrap_or(Timestamp::MAX)
    }

    pub fn next_round(&self) -> Option<Timestamp> {
        (self.is_round_due && self.count > 0).then(|| self.earliest_round())
    }

    fn add(&mut self, member: usize, triggers: &[Trigger]) {
        (self.count, self.is_used) = (self.count + 1, true);
        for &trigger in triggers {
            match trigger {
                Trigger::Free(supply, rank, amount) => {
                    self.thresholds.entry(supply).or_default().lower(rank, amount);
                }
                Trigger::Victim(id) => _ = self.victims.insert((id, member)),
                Trigger::Unblocked(rank) => _ = self.blocked.insert(rank),
                Trigger::Turn => _ = self.taking_turns.insert(member),
            }
        }
    }

    fn remove(&mut self, member: usize, triggers: &[Trigger]) {
        self.count -= 1;
        for &trigger in triggers {
            match trigger {
                Trigger::Free(supply, rank, _) => {
                    self.thresholds.entry(supply).or_default().remove(rank);
                }
                Trigger::Victim(id) => _ = self.victims.remove(&(id, member)),
                Trigger::Unblocked(rank) => _ = self.blocked.remove(&rank),
                Trigger::Turn => _ = self.taking_turns.remove(&member),
            }
        }
    }
}

impl Cohort {
    pub fn wake(&mut self, member: usize) {
        match std::mem::replace(&mut self.members[member].activity, Activity::Awake) {
            Activity::Awake => return,
            Activity::Dormant(triggers, claim) => {
                self.dormant.remove(member, &triggers);
                claim.iter().for_each(|it| self.dormant.claims.post(it, -1));
            }
            Activity::Idle => {}
        }
        self.awake.push(member);
    }

    pub(super) fn wake_preemptors_of(&mut self, victim: usize) {
        while let Some(&(_, member)) =
            self.dormant.victims.range((victim, 0)..(victim + 1, 0)).next()
        {
            self.wake(member);
        }
    }

    pub(super) fn wake_first_blocked(&mut self) -> Option<usize> {
        let member = self.dormant.blocked.first()?.member;
        self.wake(member);
        Some(member)
    }

    pub(super) fn wake_next_in_turn(&mut self) {
        let DormantQueues { taking_turns, last_turn, .. } = &self.dormant;
        let mut later = taking_turns.range((Excluded(*last_turn), Unbounded));
        if let Some(&member) = later.next().or(taking_turns.first()) {
            self.dormant.last_turn = member;
            self.wake(member);
        }
    }

    /// Wakes the first few that the free quota could be enough for, and returns whether there were any.
    pub(super) fn offer_free_quota(&mut self, to_inadmissible: bool) -> bool {
        for woken in 0..MOST_WOKEN {
            let Some((rank, supply)) = self.first_to_offer(to_inadmissible) else {
                return woken > 0;
            };
            self.dormant
                .offers
                .get_or_insert_default()
                .entry(supply)
                .or_default()
                .push(rank.member);
            self.wake(rank.member);
        }
        true
    }

    fn first_to_offer(&self, to_inadmissible: bool) -> Option<(Rank, Supply)> {
        let offers = self.dormant.offers.as_ref().filter(|_| self.dormant.count > 0)?;
        // If several that fit have been refused, that quota is being kept for an earlier head.
        let is_kept = |supply: &Supply| {
            let woken = offers.get(supply).into_iter().flatten().map(|&it| &self.members[it]);
            woken.filter(|it| it.blocked == Some(Blocked::Admission)).count() >= MOST_WOKEN
        };
        let firsts = self.dormant.thresholds.iter().filter_map(|(supply, queues)| {
            let free = supply.map(|(node, it)| self.unclaimed(node, it));
            Some((queues.first_within(free.unwrap_or_default())?, *supply))
        });
        firsts
            .filter(|it| !is_kept(&it.1))
            .min()
            .filter(|it| to_inadmissible || !it.0.is_inadmissible)
    }

    /// Once no cycle can do more, this drops the idle queues, and makes the others dormant if there
    /// are many. It never does so under fair sharing, where every share counts in every cycle.
    pub(super) fn settle(&mut self, requests: &[WorkloadRequest]) {
        let members = &mut self.members;
        self.awake.retain(|&it| {
            let own = &mut members[it];
            let is_idle = own.pending.class_count() == 0;
            if is_idle {
                (own.activity, own.backlog) = Default::default();
                own.partly_tried.clear();
            }
            !is_idle
        });
        let is_crowded = self.awake.len() + self.dormant.count > MOST_ALWAYS_AWAKE;
        if is_crowded && self.dormant.is_enabled && self.fair_sharing.is_none() {
            let (kept, awake): (_, Vec<_>) =
                self.awake.iter().partition(|&&it| self.members[it].may_set_quota_aside());
            self.awake = kept;
            let claims = Vec::from_iter(awake.iter().map(|&it| self.claim_free_quota(it)));
            for (member, claim) in awake.into_iter().zip(claims) {
                self.shelve_tried(member, requests);
                let triggers = self.triggers(member, requests);
                self.dormant.add(member, &triggers);
                self.members[member].activity = Activity::Dormant(triggers, claim);
            }
        }
        self.is_sifting |= self.dormant.count > 0;
        if !is_crowded && self.dormant.count > 0 {
            (0..self.members.len()).for_each(|it| _ = self.wake_if_dormant(it));
        }
    }

    /// Returns whether it was.
    pub(super) fn wake_if_dormant(&mut self, member: usize) -> bool {
        let is_dormant = matches!(self.members[member].activity, Activity::Dormant(..));
        if is_dormant {
            self.wake(member);
        }
        is_dormant
    }

    fn claim_free_quota(&mut self, member: usize) -> Option<Claim> {
        let preemption = self.members[member].pending_preemption.as_ref()?;
        let claim = Claim::of(member, preemption, &self.holders, &mut self.quota)?;
        self.dormant.claims.post(&claim, 1);
        Some(claim)
    }

    /// What a node could take without the quota that dormant preemptors count on.
    fn unclaimed(&self, node: usize, flavor_resource: FlavorResource) -> Quantity {
        let claimed =
            self.quota.tree.path(node).map(|it| self.dormant.claims.total(it, flavor_resource));
        claimed.fold(self.quota.available(node, flavor_resource), |free, it| free - it)
    }

    fn triggers(&self, member: usize, requests: &[WorkloadRequest]) -> Vec<Trigger> {
        let (own, mut triggers) = (&self.members[member], Vec::new());
        let rank = |entry, is_inadmissible| Rank { is_inadmissible, borrows: false, entry, member };
        if let Some(head) = own.head() {
            // Those behind it get no try before it goes.
            let (rank, request) = (rank(head, false), &requests[head.1]);
            if let Some((_, plan)) = &own.pending_preemption {
                triggers.extend(plan.victims.iter().map(|&it| Trigger::Victim(it)));
                triggers.extend(self.until_it_fits(rank, request));
            } else if let Some(awaited) = self.awaited(request) {
                let amounts = awaited.into_iter().filter_map(|(it, amount)| Some((it?, amount)));
                triggers.extend(amounts.flat_map(|it| self.until_within_reach(rank, it)));
            } else {
                triggers.extend(own.blocked.map(|_| Trigger::Unblocked(rank)));
                triggers.extend(self.until_it_fits(rank, request).chain([Trigger::Turn]));
            }
            return triggers;
        }
        for (awaited, entries) in own.backlog.by_resource() {
            if let Some((flavor_resource, (entry, amount))) = awaited.zip(entries.lowest()) {
                triggers
                    .extend(self.until_within_reach(rank(entry, true), (flavor_resource, amount)));
            } else {
                triggers.push(Trigger::Turn);
                entries.for_each(&mut |entry| {
                    triggers.extend(self.until_it_fits(rank(entry, true), &requests[entry.1]));
                });
            }
        }
        triggers
    }

    /// For a Workload that lacks an amount even with all that it may preempt.
    fn until_within_reach(
        &self,
        rank: Rank,
        (flavor_resource, amount): (FlavorResource, Quantity),
    ) -> impl Iterator<Item = Trigger> {
        let (member, priority) = (rank.member, rank.entry.0.priority.0);
        // What the cohorts above it could reclaim changes with other queues' Workloads.
        let may_reclaim_more = self.members[member].queue.reclaim != ReclaimPolicy::Never
            && self.quota.tree.path(member).count() > 2;
        let takes_turns =
            may_reclaim_more || amount <= self.reach(member, priority, flavor_resource);
        let rest = amount - self.preemptible(member, priority, flavor_resource);
        self.until_free(rank, flavor_resource, rest)
            .into_iter()
            .chain(takes_turns.then_some(Trigger::Turn))
    }

    fn until_it_fits(
        &self,
        rank: Rank,
        request: &WorkloadRequest,
    ) -> impl Iterator<Item = Trigger> {
        let free = |it| self.unclaimed(rank.member, it).max(Quantity::ZERO);
        let lacking = request.lacking(free).unwrap_or(vec![(None, Quantity::ZERO)]);
        lacking.into_iter().filter_map(move |(flavor_resource, amount)| match flavor_resource {
            Some(it) => self.until_free(rank, it, amount),
            None => Some(Trigger::Free(None, rank, Quantity::ZERO)),
        })
    }

    /// `None` if only the end of one of the queue's own Workloads could make `amount` available.
    fn until_free(
        &self,
        rank: Rank,
        flavor_resource: FlavorResource,
        amount: Quantity,
    ) -> Option<Trigger> {
        let parent = self.quota.tree.nodes[rank.member].parent?;
        let account = self.quota.account(rank.member, flavor_resource);
        let rank = Rank { borrows: account.is_exceeded_by(amount), ..rank };
        let (supply, shared) =
            (Some((parent, flavor_resource)), amount - account.unused_guarantee());
        let is_within_limit = account.ceiling.is_none_or(|it| account.used + amount <= it);
        is_within_limit.then_some(Trigger::Free(supply, rank, shared))
    }
}
