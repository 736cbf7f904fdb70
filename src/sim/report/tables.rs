//! The figures of one run, or of two side by side, as text for the terminal and the page.

use std::iter::{once, zip};

use super::{
    Seconds,
    summary::{NodeUsage, PodStats, QueueStats, QuotaUsage, Stuck, Summary},
};

const NOTHING: &str = "-";
const LOSSES: &str = "Preemptions, and the work lost";
const MOST_REASONS: usize = 10;
/// There is no room for these beside a second run.
const DETAILS: [&str; 4] = ["PODS", "P90", "MAX", "LOST"];

pub struct ReportTable {
    pub title: &'static str,
    pub heading: Vec<&'static str>,
    /// How many columns say what a row is about.
    keys: usize,
    pub rows: Vec<Vec<String>>,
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

pub fn amount(resource: &str, value: f64) -> String {
    let is_bytes =
        resource == "memory" || resource.ends_with("storage") || resource.starts_with("hugepages-");
    let power = if is_bytes { (value.max(1.0).log2() as usize / 10).min(6) } else { 0 };
    let scaled = value / 1024_f64.powi(power as i32);
    let suffix = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power];
    format!("{}{suffix}", (scaled * 100.0).round() / 100.0)
}

fn percent(fraction: f64) -> String {
    if fraction.is_finite() { format!("{:.0}%", fraction * 100.0) } else { NOTHING.into() }
}

pub fn queue_name(queue: Option<&String>) -> String {
    queue.cloned().unwrap_or("(no queue)".into())
}

fn percentiles(stats: &PodStats) -> [String; 4] {
    stats
        .wait
        .map_or([NOTHING; 4].map(String::from), |it| [it.p50, it.p90, it.p99, it.max].map(span))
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
    fn new(title: &'static str, heading: &'static str, keys: usize) -> Self {
        Self { title, heading: heading.split(' ').collect(), keys, rows: vec![] }
    }

    fn add(&mut self, cells: &[&dyn ToString]) {
        self.rows.push(cells.iter().map(|it| it.to_string()).collect());
    }
}

fn cpu_hours_lost(stats: &PodStats) -> String {
    format!("{:.2}", stats.lost_cpu_seconds / 3600.0)
}

pub fn of(summary: &Summary) -> Vec<ReportTable> {
    let heading = "QUEUE PRIORITY PODS STARTED P50 P90 P99 MAX";
    let mut waits = ReportTable::new("Waits, from creation to a node", heading, 2);
    let mut losses = ReportTable::new(LOSSES, "QUEUE PRIORITY PREEMPTED LOST CPU-HOURS", 2);
    for QueueStats { queue, priority, stats } in &summary.queues {
        let (queue, [p50, p90, p99, max]) = (queue_name(queue.as_ref()), percentiles(stats));
        waits.add(&[&queue, priority, &stats.pods, &stats.started, &p50, &p90, &p99, &max]);
        if stats.preempted > 0 {
            let lost = span(stats.lost_seconds);
            losses.add(&[&queue, priority, &stats.preempted, &lost, &cpu_hours_lost(stats)]);
        }
    }
    let heading = "QUEUE FLAVOR RESOURCE QUOTA USED SHARE";
    let mut quotas = ReportTable::new("Quota in use, on average", heading, 3);
    for QuotaUsage { queue, flavor, resource, quota, mean_used, .. } in &summary.quota {
        let share = percent(mean_used / quota.approximately());
        quotas.add(&[queue, flavor, resource, quota, &amount(resource, *mean_used), &share]);
    }
    let mut nodes =
        ReportTable::new("Nodes in use, on average", "RESOURCE ALLOCATABLE REQUESTED USED", 1);
    for NodeUsage { resource, allocatable, requested, used } in &summary.nodes {
        let total = amount(resource, allocatable.approximately());
        nodes.add(&[resource, &total, &percent(*requested), &used.map_or(NOTHING.into(), percent)]);
    }
    vec![waits, losses, quotas, nodes]
}

/// A cell that differs reads `base -> compared`.
pub fn compared(runs: [&Summary; 2]) -> Vec<ReportTable> {
    let [base, other] = runs.map(|&Summary { duration, ref total, .. }| {
        let [p50, p90, p99, _] = percentiles(total);
        [
            ("Simulated time", span(duration)),
            ("Pods started", total.started.to_string()),
            ("Pods not started", (total.pods - total.started).to_string()),
            ("Median wait", p50),
            ("90th percentile", p90),
            ("99th percentile", p99),
            ("Preemptions", total.preempted.to_string()),
            ("CPU-hours lost", cpu_hours_lost(total)),
        ]
    });
    let mut overall = ReportTable::new("Overall", " BASE COMPARED", 1);
    zip(base, other)
        .for_each(|((name, before), (_, after))| overall.add(&[&name, &before, &after]));
    let merged = zip(of(runs[0]), of(runs[1])).map(|(base, other)| side_by_side(base, &other));
    once(overall).chain(merged).collect()
}

fn side_by_side(base: ReportTable, other: &ReportTable) -> ReportTable {
    let (keys, absent) = (base.keys, if base.title == LOSSES { "0" } else { NOTHING });
    let columns: Vec<_> =
        (0..base.heading.len()).filter(|&it| !DETAILS.contains(&base.heading[it])).collect();
    let find = |table: &ReportTable, row: &[String]| {
        table.rows.iter().find(|it| it[..keys] == row[..keys]).cloned()
    };
    let all = base.rows.iter().chain(other.rows.iter().filter(|it| find(&base, it).is_none()));
    let merge = |row: &Vec<String>| {
        let sides = [&base, other].map(|it| find(it, row));
        let text =
            |side: usize, column: usize| sides[side].as_ref().map_or(absent, |it| &it[column]);
        let cell = |&column: &usize| match (text(0, column), text(1, column)) {
            (before, after) if column >= keys && before != after => format!("{before} -> {after}"),
            _ => row[column].clone(),
        };
        columns.iter().map(cell).collect()
    };
    let heading = columns.iter().map(|&it| base.heading[it]).collect();
    ReportTable { heading, rows: all.map(merge).collect(), ..base }
}
