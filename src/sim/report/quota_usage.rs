//! What each queue used of its quota, borrowed and lent.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use super::{
    curve::{Curve, Integral, changes},
    rounded,
};
use crate::{
    model::{Cluster, FlavorQuota, Quantity},
    sim::{Time, world::World},
};

/// Amounts are in units, such as cores or bytes.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaUsage {
    pub queue: String,
    /// `None` for the sum over all flavors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flavor: Option<String>,
    pub resource: String,
    pub quota: Quantity,
    pub mean_used: f64,
    pub peak_used: f64,
    pub used_hours: f64,
    pub borrowed_hours: f64,
    pub lent_hours: f64,
    #[serde(skip)]
    pub curve: Curve,
}

/// One resource of one flavor in one tree of cohorts. What is borrowed there counts as lent by all
/// who have unused quota, in proportion to that.
#[derive(Default)]
struct Pool {
    borrowed: f64,
    idle: f64,
    /// The part of the idle quota that is lent.
    lent_part: Integral,
}

struct Account {
    usage: QuotaUsage,
    pool: Option<usize>,
    /// Its index in the sums over all flavors.
    sum: usize,
    lendable: f64,
    borrowed: Integral,
    /// The hours of its pool's `lent_part` that it has been credited for.
    credited: f64,
}

impl Account {
    fn idle(&self) -> f64 {
        (self.usage.quota.approximately() - self.usage.curve.level()).clamp(0.0, self.lendable)
    }

    fn step(&mut self, time: Time, change: f64, pools: &mut [Pool]) {
        let (idle, borrowed) = (self.idle(), self.borrowed.level);
        self.usage.curve.step(time, change);
        let Some(pool) = self.pool.map(|it| &mut pools[it]) else { return };
        let hours = pool.lent_part.hours(time);
        self.usage.lent_hours += idle * (hours - std::mem::replace(&mut self.credited, hours));
        self.borrowed
            .set(time, (self.usage.curve.level() - self.usage.quota.approximately()).max(0.0));
        pool.borrowed += self.borrowed.level - borrowed;
        pool.idle += self.idle() - idle;
        let part = if pool.idle > 1e-6 { (pool.borrowed / pool.idle).clamp(0.0, 1.0) } else { 0.0 };
        pool.lent_part.set(time, part);
    }
}

fn accounts(cluster: &Cluster, end: Time) -> (Vec<Account>, Vec<Pool>, Vec<QuotaUsage>) {
    let (mut accounts, mut pools, mut sums) = (Vec::new(), Vec::new(), Vec::new());
    let (mut pool_numbers, mut sum_numbers) = (HashMap::new(), BTreeMap::new());
    let mut lend = |key: (String, &String, &String), amount: f64| {
        let number =
            *pool_numbers.entry((key.0, key.1.clone(), key.2.clone())).or_insert(pools.len());
        pools.resize_with(pools.len().max(number + 1), Pool::default);
        pools[number].idle += amount;
        number
    };
    for (name, queue) in &cluster.cluster_queues {
        for FlavorQuota { flavor, nominal, lending_limit, .. } in queue.quotas() {
            for (resource, &quota) in nominal {
                let new = || QuotaUsage {
                    queue: name.clone(),
                    resource: resource.clone(),
                    curve: Curve::until(end),
                    ..Default::default()
                };
                let sum = *sum_numbers.entry((name, resource)).or_insert_with(|| {
                    sums.push(new());
                    sums.len() - 1
                });
                let lendable = lending_limit.get(resource).unwrap_or(&quota).approximately();
                let pool = cluster
                    .root_cohort(queue)
                    .map(|it| lend((it.into(), flavor, resource), lendable));
                let usage = QuotaUsage { flavor: Some(flavor.clone()), quota, ..new() };
                accounts.push(Account {
                    usage,
                    pool,
                    sum,
                    lendable,
                    borrowed: Integral::default(),
                    credited: 0.0,
                });
            }
        }
    }
    for (name, cohort) in &cluster.cohorts {
        let Some(root) = cluster.cohort_path(name).ok().and_then(|mut it| it.pop()) else {
            continue;
        };
        for FlavorQuota { flavor, nominal, .. } in cohort.groups.iter().flat_map(|it| &it.flavors) {
            nominal.iter().for_each(|(resource, it)| {
                _ = lend((root.into(), flavor, resource), it.approximately())
            });
        }
    }
    (accounts, pools, sums)
}

impl QuotaUsage {
    fn close(self) -> Self {
        Self {
            mean_used: rounded(self.curve.mean()),
            peak_used: rounded(self.curve.peak()),
            used_hours: rounded(self.curve.hours()),
            borrowed_hours: rounded(self.borrowed_hours),
            lent_hours: rounded(self.lent_hours),
            ..self
        }
    }
}

/// By queue, flavor and resource, and then by queue and resource.
pub fn of(world: &World) -> (Vec<QuotaUsage>, Vec<QuotaUsage>) {
    let (mut accounts, mut pools, mut sums) = accounts(world.cluster(), world.now);
    let keys = accounts
        .iter()
        .map(|Account { usage, .. }| (&usage.queue, usage.flavor.as_ref(), &usage.resource));
    let places = HashMap::<_, usize>::from_iter(keys.zip(0..));
    let mut charges = vec![vec![]; world.interner.placements.len()];
    for (placement, charges) in world.interner.placements.iter().zip(&mut charges) {
        let Some(admission) = &placement.admission else { continue };
        for (flavor, amounts) in &admission.usage {
            for (resource, amount) in amounts {
                let place = places.get(&(&admission.cluster_queue, Some(flavor), resource));
                charges.extend(place.map(|&it| (it, amount.approximately())));
            }
        }
    }
    for (time, placement, sign) in changes(world.quota_holds().map(|it| (it.0 as u32, it.1, it.2)))
    {
        for &(place, amount) in &charges[placement as usize] {
            accounts[place].step(time.min(world.now), sign * amount, &mut pools);
            sums[accounts[place].sum].curve.step(time, sign * amount);
        }
    }
    for account in &mut accounts {
        account.step(world.now, 0.0, &mut pools);
        let (own, sum) = (&mut account.usage, &mut sums[account.sum]);
        own.borrowed_hours = account.borrowed.hours(world.now);
        sum.quota = sum.quota + own.quota;
        sum.borrowed_hours += own.borrowed_hours;
        sum.lent_hours += own.lent_hours;
    }
    let by_flavor = accounts.into_iter().map(|it| it.usage.close()).collect();
    (by_flavor, sums.into_iter().map(QuotaUsage::close).collect())
}
