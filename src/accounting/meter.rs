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
    /// Each time that its charge has grown: the charge until then, and the time.
    smaller: Vec<(ArcIntern<Charge>, Timestamp)>,
}

impl Run {
    /// For how long it has held each charge. What it has given back was for pods that finished.
    fn unfinished_work(&self, ended: Timestamp) -> impl Iterator<Item = (ArcIntern<Charge>, f64)> {
        let parts = self.smaller.iter().cloned().chain([(self.charge.clone(), ended)]);
        parts.scan(self.started, |from, (charge, until)| {
            Some((charge, seconds(std::mem::replace(from, until), until)))
        })
    }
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
                    smaller: vec![],
                });
            }
            Entry::Occupied(mut old) if old.get().charge != charge => {
                let run = old.get_mut();
                self.ended.push(EndedRun { run: run.clone(), ended: now, is_preempted: false });
                run.smaller.extend(charge.exceeds(&run.charge).then(|| (run.charge.clone(), now)));
                (run.charge, run.counted, run.is_wait_counted) =
                    (charge, now.max(run.counted), true);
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
        let mut count = |run: &mut Run, until: Timestamp, is_lost: bool| {
            if run.started > time {
                return;
            }
            if !std::mem::replace(&mut run.is_wait_counted, true) && run.started >= *counts_from {
                totals.waits_of(&run.charge, time).observe(seconds(run.queued, run.started));
            }
            let from = run.counted.max(*counts_from);
            let sum = sums.entry(run.charge.clone()).or_insert((from, 0.0, 0.0));
            (sum.0, sum.1) = (sum.0.min(from), sum.1 + seconds(from, until));
            for (charge, lost) in run.unfinished_work(until).take_while(|_| is_lost) {
                sums.entry(charge).or_insert((from, 0.0, 0.0)).2 += lost;
            }
            run.counted = from.max(until);
        };
        running.values_mut().for_each(|run| count(run, time, false));
        ended.retain_mut(|EndedRun { run, ended, is_preempted }| {
            let is_over = *ended <= time;
            count(run, time.min(*ended), is_over && *is_preempted);
            !is_over
        });
        for (charge, (from, used, lost)) in sums {
            totals.add(&charge, (from, time), used, lost);
        }
    }
}
