//! The figures of one run, as text for the terminal and the page.

use std::collections::BTreeMap;

use super::{
    Seconds, importance, is_bytes,
    jobs::JobStats,
    node_usage::NodeUsage,
    summary::{QueueStats, SizeStats, Stuck, Summary},
};

pub const NOTHING: &str = "-";
const MOST_REASONS: usize = 10;
const WAITS: &str = "JOBS STARTED P50 P90 P99 MAX";

pub struct ReportTable {
    pub title: String,
    pub heading: Vec<String>,
    /// How many columns say what a row is about.
    pub keys: usize,
    pub rows: Vec<Vec<String>>,
    /// What a comparison shows for a row that one run lacks.
    pub absent: &'static str,
    /// Whether the page keeps it folded.
    pub is_detail: bool,
}

/// A duration in its two largest units.
pub fn span(Seconds(time): Seconds) -> String {
    match time / 1000 {
        ..10 => format!("{}s", time as f64 / 1000.0),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// Always in the resource's one unit, which [`with_unit`] names.
pub fn amount(resource: &str, value: f64) -> String {
    let value = if is_bytes(resource) { value / f64::from(1 << 30) } else { value };
    let precision = if value < 100.0 { 100.0 } else { 1.0 };
    ((value.max(0.0) * precision).round() / precision).abs().to_string()
}

pub fn with_unit(resource: &str) -> String {
    if is_bytes(resource) { format!("{resource} (GiB)") } else { resource.into() }
}

pub fn percent(fraction: f64) -> String {
    if fraction.is_finite() { format!("{:.0}%", fraction * 100.0) } else { NOTHING.into() }
}

pub fn queue_name(queue: Option<&String>) -> String {
    queue.cloned().unwrap_or("(no queue)".into())
}

impl Summary {
    /// `None` stands for a job that has not started.
    pub fn wait(&self, wait: Option<Seconds>) -> String {
        wait.map_or(if self.is_finished { "never" } else { "waiting" }.into(), span)
    }

    fn wait_cells(&self, jobs: &JobStats) -> impl Iterator<Item = String> {
        let waits = jobs.wait.map(|it| [it.p50, it.p90, it.p99, it.max].map(|it| self.wait(it)));
        let counts = [jobs.count, jobs.started].map(|it| it.to_string());
        counts.into_iter().chain(waits.unwrap_or([NOTHING; 4].map(String::from)))
    }
}

pub fn headline(summary: &Summary) -> String {
    let counts: Vec<_> =
        summary.outcomes.iter().map(|(outcome, count)| format!("{count} {outcome:?}")).collect();
    let counts = if counts.is_empty() { "no pod has arrived".into() } else { counts.join(", ") };
    let state = if summary.is_finished { "Finished" } else { "Stopped" };
    format!("{state} after {} of simulated time: {counts}.", span(summary.duration))
}

/// A sentence for each reason why pods have not run.
pub fn reasons(summary: &Summary) -> Vec<String> {
    let shown =
        summary.stuck.iter().take(MOST_REASONS).map(|Stuck { pods, first, reason, message }| {
            let others = if *pods > 1 { format!(" and {} more", pods - 1) } else { String::new() };
            format!("{first}{others}: {reason}: {message}")
        });
    let rest: usize = summary.stuck.iter().skip(MOST_REASONS).map(|it| it.pods).sum();
    let rest = (rest > 0).then(|| format!("{rest} more, for other reasons, which -o json gives"));
    shown.chain(rest).collect()
}

impl ReportTable {
    pub fn new(title: impl Into<String>, heading: &str, keys: usize) -> Self {
        let (title, heading) = (title.into(), heading.split(' ').map(String::from).collect());
        Self { title, heading, keys, rows: vec![], absent: NOTHING, is_detail: false }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().collect());
    }
}

/// Those that have any rows.
pub fn of(summary: &Summary) -> Vec<ReportTable> {
    let resource = &summary.resource;
    let title = "Waits of jobs, until all their pods have nodes";
    let mut waits = ReportTable::new(title, &format!("QUEUE PRIORITY {WAITS}"), 2);
    let title = "Preemptions, and the time that those pods had run";
    let mut losses =
        ReportTable { absent: "0", ..ReportTable::new(title, "QUEUE PRIORITY PREEMPTED TIME", 2) };
    for QueueStats { queue, priority, stats } in &summary.queues {
        let key = [queue_name(queue.as_ref()), priority.to_string()];
        if stats.jobs.count > 0 {
            waits.add(key.clone().into_iter().chain(summary.wait_cells(&stats.jobs)));
        }
        if stats.preempted > 0 {
            losses.add(
                key.into_iter().chain([stats.preempted.to_string(), span(stats.lost_seconds)]),
            );
        }
    }
    let title = format!("Waits by job size, in {}", with_unit(resource));
    let mut sizes = ReportTable::new(title, &format!("UP-TO {WAITS}"), 1);
    for SizeStats { up_to, jobs } in summary.sizes.iter().filter(|_| summary.sizes.len() > 1) {
        sizes.add([amount(resource, *up_to)].into_iter().chain(summary.wait_cells(jobs)));
    }

    let title = "Nodes in use, on average";
    let mut nodes =
        ReportTable::new(title, "RESOURCE ALLOCATABLE REQUESTED USED STRANDED-HOURS", 1);
    for NodeUsage { resource, allocatable, requested, used, stranded_hours } in &summary.nodes {
        let stranded = stranded_hours.map_or(NOTHING.into(), |it| amount(resource, it));
        let (total, used) =
            (amount(resource, allocatable.approximately()), used.map_or(NOTHING.into(), percent));
        nodes.add([with_unit(resource), total, percent(*requested), used, stranded]);
    }
    let mut all = vec![waits, sizes, losses];
    all.extend(by_team(summary).into_iter().chain([by_flavor(summary), nodes]));
    all.retain(|it| !it.rows.is_empty());
    all
}

/// One table for each resource that was used or lost, so that each column has one unit.
fn by_team(summary: &Summary) -> Vec<ReportTable> {
    let mut lost = BTreeMap::<_, f64>::new();
    for QueueStats { queue, stats, .. } in &summary.queues {
        for (resource, hours) in &stats.lost_hours {
            *lost.entry((queue.as_ref(), resource)).or_default() += hours;
        }
    }
    let used = summary.teams.iter().filter(|it| it.peak_used > 0.0).map(|it| &it.resource);
    let mut resources = Vec::from_iter(used);
    resources.sort_by_key(|it| importance(it));
    resources.dedup();
    let table = |resource: &String| {
        let title = format!(
            "{}: quota in use, and hours used, borrowed, lent and lost",
            with_unit(resource)
        );
        let mut table =
            ReportTable::new(title, "QUEUE QUOTA MEAN PEAK HOURS BORROWED LENT LOST", 1);
        for it in summary.teams.iter().filter(|it| it.resource == *resource) {
            let lost = lost.get(&(Some(&it.queue), resource)).copied().unwrap_or_default();
            let hours = [it.used_hours, it.borrowed_hours, it.lent_hours, lost];
            let all =
                [it.quota.approximately(), it.mean_used, it.peak_used].into_iter().chain(hours);
            table.add([it.queue.clone()].into_iter().chain(all.map(|it| amount(resource, it))));
        }
        ReportTable { is_detail: *resource != summary.resource, ..table }
    };
    resources.into_iter().map(table).collect()
}

/// Over all queues. It has no rows if there is only one flavor.
fn by_flavor(summary: &Summary) -> ReportTable {
    let (resource, mut sums) = (&summary.resource, BTreeMap::<_, (f64, f64)>::new());
    for usage in summary.quota.iter().filter(|it| it.resource == *resource) {
        let (quota, mean) = sums.entry(usage.flavor.clone().unwrap_or_default()).or_default();
        (*quota, *mean) = (*quota + usage.quota.approximately(), *mean + usage.mean_used);
    }
    sums.retain(|_, it| *it != (0.0, 0.0));
    let mut table = ReportTable::new(
        format!("{} by flavor", with_unit(resource)),
        "FLAVOR QUOTA MEAN SHARE",
        1,
    );
    for (flavor, &(quota, mean)) in sums.iter().filter(|_| sums.len() > 1) {
        table.add([
            flavor.clone(),
            amount(resource, quota),
            amount(resource, mean),
            percent(mean / quota),
        ]);
    }
    table
}
