//! The figures of a run.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use serde::Serialize;

use super::{Seconds, curve::Curve};
use crate::{
    model::{Amounts, FlavorQuota, Quantity, add_to},
    placement::footprint,
    sim::{
        Outcome, Time,
        record::PodRecord,
        world::{PodSource, World},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub duration: Seconds,
    #[serde(rename = "finished")]
    pub is_finished: bool,
    pub outcomes: BTreeMap<Outcome, usize>,
    pub total: PodStats,
    pub queues: Vec<QueueStats>,
    pub quota: Vec<QuotaUsage>,
    pub nodes: Vec<NodeUsage>,
    /// The pods that have not run, by reason, the most frequent first.
    pub stuck: Vec<Stuck>,
    /// How many pods wait, by queue.
    #[serde(skip)]
    pub depths: BTreeMap<Option<String>, Curve>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStats {
    pub pods: usize,
    pub started: usize,
    /// From creation to a node, of those that started.
    pub wait: Option<Waits>,
    pub preempted: usize,
    /// How long the preempted had run.
    pub lost_seconds: Seconds,
    pub lost_cpu_seconds: f64,
    #[serde(skip)]
    waits: Vec<Time>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Waits {
    pub p50: Seconds,
    pub p90: Seconds,
    pub p99: Seconds,
    pub max: Seconds,
}

#[derive(Serialize)]
pub struct QueueStats {
    /// The ClusterQueue or, if there is none, the name that the pods gave.
    pub queue: Option<String>,
    pub priority: i32,
    #[serde(flatten)]
    pub stats: PodStats,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaUsage {
    pub queue: String,
    pub flavor: String,
    pub resource: String,
    pub quota: Quantity,
    /// In units.
    pub mean_used: f64,
    #[serde(skip)]
    pub curve: Curve,
}

/// The fractions are means over time and over all nodes.
#[derive(Serialize)]
pub struct NodeUsage {
    pub resource: String,
    pub allocatable: Quantity,
    pub requested: f64,
    /// By the pods' simSpec, if any has one.
    pub used: Option<f64>,
}

#[derive(Serialize)]
pub struct Stuck {
    pub pods: usize,
    pub first: String,
    pub reason: String,
    pub message: String,
}

fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4
}

impl PodStats {
    fn add(&mut self, record: &PodRecord, cpu: f64, now: Time) {
        self.pods += 1;
        self.waits.extend(record.started.map(|it| it - record.submitted));
        if record.outcome == Outcome::Preempted {
            let lost = record.time_on_node(now).unwrap_or(0);
            self.preempted += 1;
            self.lost_seconds.0 += lost;
            self.lost_cpu_seconds += cpu * lost as f64 / 1000.0;
        }
    }

    /// Percentiles are by nearest rank.
    fn close(mut self) -> Self {
        let mut waits = std::mem::take(&mut self.waits);
        waits.sort_unstable();
        let at = |percent: usize| Seconds(waits[(waits.len() * percent).div_ceil(100) - 1]);
        self.started = waits.len();
        if !waits.is_empty() {
            self.wait = Some(Waits { p50: at(50), p90: at(90), p99: at(99), max: at(100) });
        }
        Self { lost_cpu_seconds: rounded(self.lost_cpu_seconds), ..self }
    }
}

impl Summary {
    pub(super) fn of(world: &World) -> Self {
        let (mut outcomes, mut total) = (BTreeMap::new(), PodStats::default());
        let (mut by_queue, mut depths) = (BTreeMap::<_, PodStats>::new(), BTreeMap::new());
        let mut facts = Vec::new();
        for PodSource { manifest, .. } in &world.sources {
            let pod = &manifest.pod;
            let target = |name| world.cluster().route(&pod.id.namespace, name).map(|it| &it.1.name);
            let queue = pod.queue.as_ref().map(|it| target(it).unwrap_or(it));
            let cpu = manifest.requests.get("cpu").map_or(0.0, |it| it.approximately());
            facts.push((queue, world.interner.priority(pod), cpu));
        }
        for record in &world.pods {
            let (queue, priority, cpu) = facts[record.source];
            *outcomes.entry(record.outcome).or_default() += 1;
            total.add(record, cpu, world.now);
            by_queue.entry((queue, Reverse(priority))).or_default().add(record, cpu, world.now);
            let depth = depths.entry(queue).or_insert_with(|| Curve::until(world.now));
            depth.add(record.submitted, record.started.or(record.ended), 1.0);
        }
        let queues = by_queue.into_iter().map(|((queue, priority), stats)| QueueStats {
            queue: queue.cloned(),
            priority: priority.0,
            stats: stats.close(),
        });
        Self {
            duration: Seconds(world.now),
            is_finished: !world.is_unfinished(),
            outcomes,
            total: total.close(),
            queues: queues.collect(),
            quota: quota_usage(world),
            nodes: node_usage(world),
            stuck: stuck(world),
            depths: depths.into_iter().map(|(queue, curve)| (queue.cloned(), curve)).collect(),
        }
    }
}

fn quota_usage(world: &World) -> Vec<QuotaUsage> {
    let (mut all, mut places) = (Vec::new(), HashMap::new());
    for (name, queue) in &world.cluster().cluster_queues {
        for FlavorQuota { flavor, nominal, .. } in queue.quotas() {
            for (resource, &quota) in nominal {
                places.insert([name, flavor, resource], all.len());
                let [queue, flavor, resource] = [name, flavor, resource].map(String::clone);
                let curve = Curve::until(world.now);
                all.push(QuotaUsage { queue, flavor, resource, quota, mean_used: 0.0, curve });
            }
        }
    }
    let mut charges = vec![vec![]; world.interner.placements.len()];
    for (placement, charges) in world.interner.placements.iter().zip(&mut charges) {
        let Some(admission) = &placement.admission else { continue };
        for (flavor, amounts) in &admission.usage {
            for (resource, amount) in amounts {
                let place = places.get(&[&admission.cluster_queue, flavor, resource]);
                charges.extend(place.map(|&it| (it, amount.approximately())));
            }
        }
    }
    for record in &world.pods {
        let Some((placement, admitted)) = record.placement.zip(record.admitted) else { continue };
        for &(place, amount) in &charges[placement] {
            all[place].curve.add(admitted, record.freed, amount);
        }
    }
    all.iter_mut().for_each(|it| it.mean_used = rounded(it.curve.mean()));
    all
}

fn node_usage(world: &World) -> Vec<NodeUsage> {
    // For each source: how long its pods were on nodes, and how long in each phase.
    let mut times: Vec<_> =
        world.sources.iter().map(|it| (0.0, vec![0.0; it.manifest.phases.len()])).collect();
    for record in &world.pods {
        let Some(mut left) = record.time_on_node(world.now) else { continue };
        let (whole, by_phase) = &mut times[record.source];
        *whole += left as f64;
        for (phase, sum) in world.sources[record.source].manifest.phases.iter().zip(by_phase) {
            let part = left.min(phase.length());
            (*sum, left) = (*sum + part as f64, left - part);
        }
    }
    let [mut requested, mut used] = [(); 2].map(|()| HashMap::<String, f64>::new());
    let add = |sums: &mut HashMap<String, f64>, amounts: &Amounts, time: f64| {
        for (resource, amount) in amounts {
            *sums.entry(resource.clone()).or_default() += amount.approximately() * time;
        }
    };
    for (PodSource { manifest, .. }, (whole, by_phase)) in world.sources.iter().zip(times) {
        add(&mut requested, &footprint(&manifest.pod.template), whole);
        for (phase, time) in manifest.phases.iter().zip(by_phase) {
            add(&mut used, &phase.resource_usage, time);
        }
    }
    let mut total = Amounts::new();
    world.cluster().nodes.values().for_each(|it| add_to(&mut total, &it.allocatable));
    let describe = |(resource, allocatable): (String, Quantity)| {
        let fraction =
            |sum: &f64| rounded(sum / allocatable.approximately() / world.now.max(1) as f64);
        let requested = requested.get(&resource).map_or(0.0, fraction);
        NodeUsage { allocatable, requested, used: used.get(&resource).map(fraction), resource }
    };
    total.into_iter().map(describe).collect()
}

fn stuck(world: &World) -> Vec<Stuck> {
    let mut by_notice = BTreeMap::new();
    for (index, record) in world.pods.iter().enumerate() {
        let Some(notice) = &record.notice else { continue };
        by_notice.entry((&notice.reason, &notice.message)).or_insert((0, index)).0 += 1;
    }
    let mut all = Vec::new();
    for ((reason, message), (pods, first)) in by_notice {
        let first = world.pod_id(first).to_string();
        all.push(Stuck { pods, first, reason: reason.clone(), message: message.clone() });
    }
    all.sort_by_key(|it| Reverse(it.pods));
    all
}
