//! Follows who holds what, and adds it to the totals up to a given time.
//!
//! Every replica follows the runs, and only the leader counts them. A new leader counts from where
//! its predecessor was last scraped, so that a failover neither loses time nor counts it twice.

use std::collections::{HashMap, hash_map::Entry};

use internment::ArcIntern;
use jiff::{SignedDuration, Timestamp};

use super::{Charge, Totals};

/// The time for which a pod or a job holds one amount of quota.
#[derive(Clone, Debug)]
pub struct Run {
    pub charge: ArcIntern<Charge>,
    pub queued: Timestamp,
    pub started: Timestamp,
    /// Up to here, it is in the totals or was counted by an earlier leader.
    counted: Timestamp,
    is_wait_counted: bool,
}

struct EndedRun {
    run: Run,
    ended: Timestamp,
    is_preempted: bool,
}

#[derive(Default)]
pub struct Meter {
    /// By UID.
    running: HashMap<Box<str>, Run>,
    /// Those whose end has yet to be counted.
    ended: Vec<EndedRun>,
    /// What happened before this was an earlier leader's to count.
    counts_from: Timestamp,
    pub totals: Totals,
}

/// Seconds that are used and lost, and the earliest time among the former.
type Sums = HashMap<ArcIntern<Charge>, (Timestamp, f64, f64)>;

pub(super) fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).max(SignedDuration::ZERO).as_secs_f64()
}

impl Meter {
    pub fn is_running(&self, uid: &str) -> bool {
        self.running.contains_key(uid)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.ended.is_empty()
    }

    /// Starts a run or, for one that is under way, changes its charge as of `now`.
    pub fn hold(
        &mut self,
        uid: &str,
        charge: Charge,
        (queued, started): (Timestamp, Timestamp),
        now: Timestamp,
    ) {
        let charge = ArcIntern::new(charge);
        match self.running.entry(uid.into()) {
            Entry::Vacant(new) => {
                new.insert(Run {
                    charge,
                    queued,
                    started,
                    counted: started,
                    is_wait_counted: false,
                });
            }
            Entry::Occupied(mut old) if old.get().charge != charge => {
                let counted = now.max(old.get().counted);
                let run = old.insert(Run { charge, counted, is_wait_counted: true, ..*old.get() });
                self.ended.push(EndedRun { run, ended: now, is_preempted: false });
            }
            Entry::Occupied(_) => {}
        }
    }

    pub fn end(&mut self, uid: &str, ended: Timestamp, is_preempted: bool) -> Option<Run> {
        let run = self.running.remove(uid)?;
        self.ended.push(EndedRun { run: run.clone(), ended, is_preempted });
        Some(run)
    }

    /// For a standby, which cannot keep every run that has ended.
    pub fn forget_before(&mut self, time: Timestamp) {
        self.ended.retain(|it| it.ended >= time);
    }

    /// For a new leader.
    pub fn count_from(&mut self, time: Timestamp) {
        self.forget_before(time);
        self.counts_from = time;
    }

    /// Adds all that has happened by `time` to the totals.
    pub fn count_until(&mut self, time: Timestamp) {
        let (Self { running, ended, counts_from, totals }, mut sums) = (self, Sums::new());
        let mut count = |run: &mut Run, until: Timestamp, lost: f64| {
            if run.started > time {
                return;
            }
            if !std::mem::replace(&mut run.is_wait_counted, true) && run.started >= *counts_from {
                totals.waits_of(&run.charge, time).observe(seconds(run.queued, run.started));
            }
            let from = run.counted.max(*counts_from);
            let sum = sums.entry(run.charge.clone()).or_insert((from, 0.0, 0.0));
            *sum = (sum.0.min(from), sum.1 + seconds(from, until), sum.2 + lost);
            run.counted = from.max(until);
        };
        running.values_mut().for_each(|run| count(run, time, 0.0));
        ended.retain_mut(|EndedRun { run, ended, is_preempted }| {
            let is_over = *ended <= time;
            let lost = if is_over && *is_preempted { seconds(run.started, *ended) } else { 0.0 };
            count(run, time.min(*ended), lost);
            !is_over
        });
        for (charge, (from, used, lost)) in sums {
            totals.add(&charge, (from, time), used, lost);
        }
    }
}
