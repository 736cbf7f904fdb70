//! The values of the usage metrics, with a bound on their number.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};

use super::Charge;

/// Further ones are added up under [`OTHER`].
const MOST_RESOURCE_SERIES: usize = 10_000;
const MOST_WAIT_SERIES: usize = 1000;
/// No object can have this name.
const OTHER: &str = "_other";
const IDLE_LIFE: SignedDuration = SignedDuration::from_hours(1);

/// In seconds, from 1 s to 3 days.
pub const WAIT_BUCKETS: [f64; 12] =
    [1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 1800.0, 3600.0, 10_800.0, 28_800.0, 86_400.0, 259_200.0];

#[derive(Debug)]
pub struct ResourceSeconds {
    /// When it began from zero. As a label, this makes a new series of every restart, so the
    /// increase over any time can be read exactly.
    pub since: Timestamp,
    pub used: f64,
    /// The part of all use whose work was lost to a preemption.
    pub lost: f64,
    active: Timestamp,
}

#[derive(Debug, Default)]
pub struct Waits {
    /// How many were up to each of [`WAIT_BUCKETS`] and over the one before, and how many over all.
    pub counts: [u64; WAIT_BUCKETS.len() + 1],
    pub sum: f64,
    active: Timestamp,
}

#[derive(Default)]
pub struct Totals {
    /// By namespace, LocalQueue, ClusterQueue, flavor and resource.
    pub resources: BTreeMap<[String; 5], ResourceSeconds>,
    /// By the first three of those.
    pub waits: BTreeMap<[String; 3], Waits>,
}

/// The key as it is, or with no tenant's names if there is no room for another.
fn within_bound<T, const N: usize>(
    all: &BTreeMap<[String; N], T>,
    most: usize,
    key: [&str; N],
) -> [String; N] {
    let mut key = key.map(String::from);
    if all.len() >= most && !all.contains_key(&key) {
        key[..2].fill(OTHER.into());
    }
    key
}

impl Totals {
    /// `from` and `to` enclose the seconds that are used.
    pub(super) fn add(
        &mut self,
        charge: &Charge,
        (from, to): (Timestamp, Timestamp),
        used: f64,
        lost: f64,
    ) {
        let Charge { namespace, queue, cluster_queue, usage } = charge;
        for (flavor, amounts) in usage {
            for (resource, amount) in amounts {
                let key = [namespace, queue, cluster_queue, flavor, resource].map(String::as_str);
                let new = ResourceSeconds { since: from, used: 0.0, lost: 0.0, active: to };
                let key = within_bound(&self.resources, MOST_RESOURCE_SERIES, key);
                let series = self.resources.entry(key).or_insert(new);
                series.used += amount.approximately() * used;
                series.lost += amount.approximately() * lost;
                series.active = series.active.max(to);
            }
        }
        self.waits_of(charge, to);
    }

    /// Makes the queue's histogram exist, so that its next increase shows.
    pub(super) fn waits_of(&mut self, charge: &Charge, now: Timestamp) -> &mut Waits {
        let key = [&charge.namespace, &charge.queue, &charge.cluster_queue].map(String::as_str);
        let waits = self.waits.entry(within_bound(&self.waits, MOST_WAIT_SERIES, key)).or_default();
        waits.active = waits.active.max(now);
        waits
    }

    /// Drops the series that had been idle for an hour when they were last scraped.
    pub fn expire(&mut self, scraped: Timestamp) {
        self.resources.retain(|_, it| scraped.duration_since(it.active) < IDLE_LIFE);
        self.waits.retain(|_, it| scraped.duration_since(it.active) < IDLE_LIFE);
    }
}

impl Waits {
    pub(super) fn observe(&mut self, seconds: f64) {
        self.counts[WAIT_BUCKETS.partition_point(|it| *it < seconds)] += 1;
        self.sum += seconds;
    }
}
