//! The figures of a run.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{
    Seconds,
    curve::{Curve, changes},
    importance, is_bytes,
    jobs::{self, JobStats, JobWait, percentile},
    node_usage::{self, NodeUsage},
    quota_usage::{self, QuotaUsage},
    rounded,
};
use crate::{
    model::{Amounts, Quantity},
    sim::{Outcome, Time, record::PodRecord, world::World},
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
    /// The resource that matters most, by which `sizes` go.
    pub resource: String,
    pub sizes: Vec<SizeStats>,
    pub quota: Vec<QuotaUsage>,
    /// `quota`, over all flavors.
    pub teams: Vec<QuotaUsage>,
    pub nodes: Vec<NodeUsage>,
    /// The pods that have not run, by reason, the most frequent first.
    pub stuck: Vec<Stuck>,
    /// How many pods wait, by queue.
    #[serde(skip)]
    pub depths: BTreeMap<Option<String>, Curve>,
    /// What pods request of `resource`: those on nodes, and those that wait.
    #[serde(skip)]
    pub demand: [Curve; 2],
    #[serde(skip)]
    jobs: Vec<JobWait>,
    /// The queue of each source of pods.
    #[serde(skip)]
    queue_names: Vec<Option<String>>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PodStats {
    pub jobs: JobStats,
    /// This and the next two count each attempt of each pod.
    pub pods: usize,
    pub started: usize,
    /// From creation to a node, of those that started.
    pub wait: Option<Waits>,
    pub preempted: usize,
    /// How long the preempted had run.
    pub lost_seconds: Seconds,
    pub lost_cpu_seconds: f64,
    /// What preempted and evicted pods had used of each resource.
    pub lost_hours: BTreeMap<String, f64>,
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
pub struct SizeStats {
    /// Zero or a power of two. These jobs request more than half of it.
    pub up_to: f64,
    pub jobs: JobStats,
}

#[derive(Serialize)]
pub struct Stuck {
    pub pods: usize,
    pub first: String,
    pub reason: String,
    pub message: String,
}

impl PodStats {
    fn add(&mut self, record: &PodRecord, requests: &Amounts, now: Time) {
        self.pods += 1;
        self.waits.extend(record.started.map(|it| it - record.submitted));
        let lost = record.time_on_node(now).unwrap_or(0);
        if record.outcome == Outcome::Preempted {
            let cpu = requests.get("cpu").map_or(0.0, |it| it.approximately());
            self.preempted += 1;
            self.lost_seconds.0 += lost;
            self.lost_cpu_seconds += cpu * lost as f64 / 1000.0;
        }
        if matches!(record.outcome, Outcome::Preempted | Outcome::Evicted) {
            for (resource, amount) in requests {
                *self.lost_hours.entry(resource.clone()).or_default() +=
                    amount.approximately() * lost as f64 / 3.6e6;
            }
        }
    }

    fn close(mut self, jobs: JobStats) -> Self {
        let mut waits = std::mem::take(&mut self.waits);
        waits.sort_unstable();
        let at = |percent| Seconds(percentile(&waits, percent));
        self.started = waits.len();
        if !waits.is_empty() {
            self.wait = Some(Waits { p50: at(50), p90: at(90), p99: at(99), max: at(100) });
        }
        self.lost_hours.values_mut().for_each(|it| *it = rounded(*it));
        Self { jobs, lost_cpu_seconds: rounded(self.lost_cpu_seconds), ..self }
    }
}

/// The ClusterQueue of each source or, if it has none, the name that its pods give.
fn queue_names(world: &World) -> Vec<Option<String>> {
    let pods = world.sources.iter().map(|it| &it.manifest.pod);
    pods.map(|pod| world.cluster().queue_of(pod).map(|it| &it.name).or(pod.queue.as_ref()).cloned())
        .collect()
}

/// GPUs, if any job requests some.
fn main_resource(world: &World) -> String {
    let manifests = world.sources.iter().map(|it| &it.manifest).filter(|it| !it.is_background());
    let requested = manifests.flat_map(|it| &it.requests).filter(|it| *it.1 > Quantity::ZERO);
    requested.map(|it| it.0).min_by_key(|it| importance(it)).map_or("cpu".into(), String::clone)
}

fn by_size(jobs: &[JobWait], resource: &str) -> Vec<SizeStats> {
    let unit = if is_bytes(resource) { f64::from(1 << 30) } else { 1.0 };
    let mut classes = BTreeMap::<u64, Vec<_>>::new();
    for job in jobs {
        let units = ((job.size / unit - 1e-6).ceil() as u64).min(1 << 62);
        classes
            .entry(if job.size > 0.0 { units.next_power_of_two() } else { 0 })
            .or_default()
            .push(job);
    }
    let class = |(units, jobs)| SizeStats { up_to: units as f64 * unit, jobs: JobStats::of(jobs) };
    classes.into_iter().map(class).collect()
}

/// See [`Summary::depths`] and [`Summary::demand`].
fn curves(
    world: &World,
    queues: &[Option<String>],
    resource: &str,
) -> (BTreeMap<Option<String>, Curve>, [Curve; 2]) {
    let (mut depths, mut demand) = (BTreeMap::new(), [0, 1].map(|_| Curve::until(world.now)));
    let requests = world.sources.iter().map(|it| it.manifest.requests.get(resource));
    let requests = Vec::from_iter(requests.map(|it| it.map_or(0.0, |it| it.approximately())));
    let on_nodes =
        world.pods.iter().filter_map(|it| Some((it.source as u32, it.started?, it.ended)));
    for (time, source, sign) in changes(on_nodes) {
        demand[0].step(time, sign * requests[source as usize]);
    }
    let waiting =
        world.pods.iter().map(|it| (it.source as u32, it.submitted, it.started.or(it.ended)));
    for (time, source, sign) in changes(waiting) {
        demand[1].step(time, sign * requests[source as usize]);
        depths
            .entry(&queues[source as usize])
            .or_insert_with(|| Curve::until(world.now))
            .step(time, sign);
    }
    (depths.into_iter().map(|(queue, curve)| (queue.clone(), curve)).collect(), demand)
}

impl Summary {
    pub(super) fn of(world: &World) -> Self {
        let (queue_names, resource) = (queue_names(world), main_resource(world));
        let key = |source: usize| {
            (&queue_names[source], Reverse(world.sources[source].manifest.priority))
        };
        let (mut outcomes, mut total) = (BTreeMap::new(), PodStats::default());
        let mut by_queue = BTreeMap::<_, (PodStats, Vec<_>)>::new();
        for record in &world.pods {
            let requests = &world.sources[record.source].manifest.requests;
            *outcomes.entry(record.outcome).or_default() += 1;
            total.add(record, requests, world.now);
            by_queue.entry(key(record.source)).or_default().0.add(record, requests, world.now);
        }
        let jobs = jobs::of(world, &resource);
        jobs.iter().for_each(|it| by_queue.entry(key(it.source)).or_default().1.push(it));
        let queues = by_queue.into_iter().map(|((queue, priority), (stats, jobs))| QueueStats {
            queue: queue.clone(),
            priority: priority.0,
            stats: stats.close(JobStats::of(jobs)),
        });
        let ((quota, teams), (depths, demand)) =
            (quota_usage::of(world), curves(world, &queue_names, &resource));
        Self {
            duration: Seconds(world.now),
            is_finished: !world.is_unfinished(),
            outcomes,
            total: total.close(JobStats::of(&jobs)),
            queues: queues.collect(),
            sizes: by_size(&jobs, &resource),
            resource,
            quota,
            teams,
            nodes: node_usage::of(world),
            stuck: stuck(world),
            depths,
            demand,
            jobs,
            queue_names,
        }
    }

    /// Those of one ClusterQueue, or all.
    pub fn jobs_of(&self, queue: Option<&str>) -> JobStats {
        let is_its =
            |job: &&JobWait| queue.is_none() || self.queue_names[job.source].as_deref() == queue;
        JobStats::of(self.jobs.iter().filter(is_its))
    }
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
