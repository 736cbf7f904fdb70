//! Kueue's scheduling cycle for one cohort. Each cycle considers the head of every ClusterQueue.

use std::cmp::Reverse;

use jiff::Timestamp;

use super::{
    Ruling,
    ask::{Grant, WorkloadRequest},
    flavors::{Plan, Search},
    pool::{Pool, Share},
    preemption::{Holder, Holders, Preemptor, Rank},
};
use crate::model::{ClusterQueue, PendingQueue, Quantity, QueueingStrategy, ReclaimPolicy};

/// A search for flavors resumes where the last one stopped, and without a limit could do so for
/// ever.
const MOST_RESUMPTIONS: u8 = 8;

/// A pending Workload's place in its queue. The lowest is served first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    pub priority: Reverse<i32>,
    pub created: Timestamp,
    pub id: usize,
}

/// A pending Workload: its place in the queue, and the index of its [`WorkloadRequest`].
pub type Ticket = (Turn, usize);

/// One ClusterQueue of a cohort, with its pending Workloads.
pub struct Member {
    pub queue: ClusterQueue,
    pub line: PendingQueue<Turn>,
    /// A Workload that has preempted others. It heads a BestEffortFIFO queue until it is admitted.
    pub preemptor: Option<Ticket>,
    /// The head and its plan, if it was waiting for its victims in the last cycle.
    pub promise: Option<(Ticket, Plan)>,
    /// That plan can be reused for as long as the cohort has this version.
    promised_in: Option<u64>,
    /// The head, the flavors at which its search resumes, and how often it has resumed.
    resumption: Option<(Ticket, Vec<usize>, u8)>,
    /// The requests that were found inadmissible by a search that skipped their first flavors.
    pub overlooked: Vec<usize>,
}

impl Member {
    pub fn is_strict(&self) -> bool {
        self.queue.strategy == QueueingStrategy::StrictFifo
    }

    pub fn head(&self) -> Option<Ticket> {
        self.preemptor
            .filter(|it| !self.is_strict() && self.line.is_awake(it.1))
            .or(self.line.head())
    }
}

pub struct Cohort {
    pub pool: Pool,
    pub members: Vec<Member>,
    holders: Holders,
    active: Vec<bool>,
    /// Whether quota has been freed since the cohort was last scheduled.
    pub is_relieved: bool,
    /// Incremented whenever a Workload gets or loses quota.
    version: u64,
}

/// The head of one queue in a cycle, and the flavors that were found for it.
struct Nominee {
    member: usize,
    ticket: Ticket,
    plan: Option<Plan>,
    /// Whether another search would try other flavors.
    resumes: bool,
    /// Whether this search skipped some flavors.
    is_partial: bool,
}

impl Cohort {
    pub fn new(queues: &[&ClusterQueue], is_active: impl Fn(&ClusterQueue) -> bool) -> Self {
        let member = |&queue: &&ClusterQueue| Member {
            queue: queue.clone(),
            line: PendingQueue::default(),
            preemptor: None,
            promise: None,
            promised_in: None,
            resumption: None,
            overlooked: vec![],
        };
        let pool = Pool::new(queues);
        Self {
            holders: Holders::new(queues.len(), pool.slots()),
            pool,
            members: queues.iter().map(member).collect(),
            active: queues.iter().map(|it| is_active(it)).collect(),
            is_relieved: false,
            version: 0,
        }
    }

    pub fn hold(&mut self, holder: Holder) {
        self.version += 1;
        self.pool.charge(holder.member, &holder.share);
        self.holders.add(holder);
    }

    pub fn take(&mut self, id: usize) -> Option<Holder> {
        let holder = self.holders.remove(id)?;
        self.version += 1;
        self.pool.refund(holder.member, &holder.share);
        Some(holder)
    }

    pub fn settle(&mut self, asks: &[WorkloadRequest], now: Timestamp, rulings: &mut Vec<Ruling>) {
        self.members.iter_mut().for_each(|it| it.overlooked.clear());
        if std::mem::take(&mut self.is_relieved) {
            // Kueue requeues inadmissible Workloads a second after quota is freed. It never sets
            // aside preemptors or the heads of StrictFIFO queues, so those go first.
            self.members.iter_mut().filter(|it| it.is_strict()).for_each(|it| it.line.wake_fresh());
            while self.cycle(asks, now, rulings) {}
            self.members.iter_mut().for_each(|it| (it.resumption, _) = (None, it.line.wake_all()));
        }
        self.members.iter_mut().for_each(|it| it.line.wake_fresh());
        while self.cycle(asks, now, rulings) {}
        self.members.iter_mut().for_each(|it| it.resumption = None);
    }

    pub fn search(&mut self, member: usize, turn: Turn) -> Search<'_> {
        let preemptor = Preemptor {
            member,
            queue: &self.members[member].queue,
            priority: turn.priority.0,
            created: turn.created,
            holders: &self.holders,
            active: &self.active,
        };
        Search { preemptor, pool: &mut self.pool, bookmarks: vec![], objections: None }
    }

    fn nominate(&mut self, member: usize, asks: &[WorkloadRequest]) -> Option<Nominee> {
        let own = &mut self.members[member];
        let (promise, ticket) = (own.promise.take(), own.head()?);
        // A preemptor is nominated in every cycle until its victims stop, so its plan is reused.
        if let Some((_, plan)) =
            promise.filter(|it| it.0 == ticket && own.promised_in == Some(self.version))
        {
            return Some(Nominee {
                member,
                ticket,
                plan: Some(plan),
                resumes: false,
                is_partial: false,
            });
        }
        let earlier = own.resumption.take().filter(|it| it.0 == ticket);
        let (_, bookmarks, count) = earlier.unwrap_or((ticket, vec![], 0));
        let is_partial = !bookmarks.is_empty();
        let mut search = Search { bookmarks, ..self.search(member, ticket.0) };
        let plan = asks[ticket.1].needs.as_ref().ok().and_then(|it| search.plan(it));
        let bookmarks = search.bookmarks;
        let resumes = count < MOST_RESUMPTIONS && bookmarks.iter().any(|it| *it > 0);
        self.members[member].promised_in = (!resumes && !is_partial).then_some(self.version);
        let bookmarks = if resumes { bookmarks } else { vec![] };
        self.members[member].resumption = Some((ticket, bookmarks, count.saturating_add(1)));
        Some(Nominee { member, ticket, plan, resumes, is_partial })
    }

    /// Returns whether another cycle could do more.
    fn cycle(
        &mut self,
        asks: &[WorkloadRequest],
        now: Timestamp,
        rulings: &mut Vec<Ruling>,
    ) -> bool {
        let mut nominees: Vec<_> =
            (0..self.members.len()).filter_map(|it| self.nominate(it, asks)).collect();
        nominees.sort_by_key(|it| (it.plan.as_ref().is_some_and(|it| it.borrows), it.ticket));
        let is_contested =
            nominees.len() > 1 && nominees.iter().flat_map(|it| &it.plan).any(Plan::is_viable);
        // The quota as it will be once this cycle's victims have stopped and its preemptors are
        // admitted.
        let mut projected = is_contested.then(|| self.pool.clone());
        let (mut doomed, mut goes_on, ruled) = (Vec::new(), false, rulings.len());
        for Nominee { member, ticket, plan, resumes, is_partial } in nominees {
            match plan {
                Some(plan) if plan.is_viable() => {
                    let is_booked =
                        projected.as_mut().is_none_or(|it| self.book(it, member, &plan, &doomed));
                    if !is_booked {
                        goes_on |= resumes;
                    } else if plan.fits_now() {
                        rulings.push(self.admit(member, ticket, plan, now));
                    } else {
                        doomed.extend(&plan.victims);
                        self.preempt(member, ticket, plan, rulings);
                    }
                }
                hopeless => {
                    if let (Some(plan), Some(projected)) = (hopeless, &mut projected) {
                        projected.charge(member, &self.claim(member, &plan));
                    }
                    let own = &mut self.members[member];
                    if !resumes && !own.is_strict() {
                        own.line.park(ticket.1);
                        own.overlooked.extend(is_partial.then_some(ticket.1));
                    }
                    goes_on |= resumes || !own.is_strict();
                }
            }
        }
        goes_on || rulings.len() > ruled
    }

    /// Charges the plan to `projected` if it still works after the earlier ones of this cycle.
    /// Returns whether it does.
    fn book(&self, projected: &mut Pool, member: usize, plan: &Plan, doomed: &[usize]) -> bool {
        // Unlike Kueue, we do not hand out quota that victims have yet to free.
        let overdraws = plan.fits_now() && !self.pool.has_room(member, &plan.total);
        if overdraws || plan.victims.iter().any(|it| doomed.contains(it)) {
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
    fn claim(&self, member: usize, plan: &Plan) -> Share {
        let claim = |&(slot, amount): &(usize, Quantity)| {
            let account = self.pool.account(member, slot);
            let limit = if plan.borrows { account.ceiling } else { Some(account.nominal) };
            (slot, limit.map_or(amount, |it| amount.min(it - account.used).max(Quantity::ZERO)))
        };
        let can_take_back = self.members[member].queue.reclaim == ReclaimPolicy::Any;
        plan.total.iter().filter(|_| !can_take_back).map(claim).collect()
    }

    pub fn admit(&mut self, member: usize, ticket: Ticket, plan: Plan, now: Timestamp) -> Ruling {
        let ((turn, ask), own) = (ticket, &mut self.members[member]);
        own.line.leave(ask, turn);
        own.preemptor.take_if(|it| *it == ticket);
        let rank = Rank {
            priority: turn.priority.0,
            reserved: Reverse(now),
            created: Reverse(turn.created),
            id: Reverse(turn.id),
        };
        self.hold(Holder { member, share: plan.total, rank, is_leaving: false });
        Ruling::Admit(turn.id, Grant { ask, choices: plan.choices })
    }

    fn preempt(&mut self, member: usize, ticket: Ticket, plan: Plan, rulings: &mut Vec<Ruling>) {
        for &victim in &plan.victims {
            if self.holders.get(victim).is_leaving {
                continue;
            }
            let Some(holder) = self.take(victim) else { continue };
            rulings.push(Ruling::Preempt {
                victim,
                by: ticket.0.id,
                reclaims: holder.member != member,
            });
            self.hold(Holder { is_leaving: true, ..holder });
        }
        let own = &mut self.members[member];
        (own.preemptor, own.promise, own.resumption) = (Some(ticket), Some((ticket, plan)), None);
    }
}
