//! The figures of one run, or of two side by side, in words. The terminal and the page show the same.

use super::{
    Seconds,
    summary::{Summary, Tally, Waits},
};

const NOTHING: &str = "-";
const LOSSES: &str = "Preemptions, and the work lost";
const MOST_REASONS: usize = 10;
/// There is no room for these beside a second run.
const DETAILS: [&str; 4] = ["PODS", "P90", "MAX", "LOST"];

pub struct Table {
    pub title: &'static str,
    pub heading: Vec<&'static str>,
    /// How many columns say what a row is about.
    keys: usize,
    pub rows: Vec<Vec<String>>,
}

/// In its two largest units.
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
    format!(
        "{}{}",
        (scaled * 100.0).round() / 100.0,
        ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"][power]
    )
}

fn percent(fraction: f64) -> String {
    if fraction.is_finite() { format!("{:.0}%", fraction * 100.0) } else { NOTHING.into() }
}

pub fn queue_name(queue: Option<&String>) -> String {
    queue.cloned().unwrap_or("(no queue)".into())
}

fn wait(tally: &Tally, which: fn(Waits) -> Seconds) -> String {
    tally.wait.map_or(NOTHING.into(), |it| span(which(it)))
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
    let shown = summary.stuck.iter().take(MOST_REASONS).map(|it| {
        let others = if it.pods > 1 { format!(" and {} more", it.pods - 1) } else { String::new() };
        format!("{}{others}: {}: {}", it.first, it.reason, it.message)
    });
    let rest: usize = summary.stuck.iter().skip(MOST_REASONS).map(|it| it.pods).sum();
    shown
        .chain((rest > 0).then(|| format!("{rest} more, for other reasons, which -o json gives")))
        .collect()
}

pub fn of(summary: &Summary) -> Vec<Table> {
    let table = |title, heading: &'static str, keys, rows| Table {
        title,
        heading: heading.split(' ').collect(),
        keys,
        rows,
    };
    let waits = summary.queues.iter().map(|it| {
        let tally = &it.tally;
        vec![
            queue_name(it.queue.as_ref()),
            it.priority.to_string(),
            tally.pods.to_string(),
            tally.started.to_string(),
            wait(tally, |it| it.p50),
            wait(tally, |it| it.p90),
            wait(tally, |it| it.p99),
            wait(tally, |it| it.max),
        ]
    });
    let losses = summary.queues.iter().filter(|it| it.tally.preempted > 0).map(|it| {
        let tally = &it.tally;
        let cpu_hours = format!("{:.2}", tally.lost_cpu_seconds / 3600.0);
        vec![
            queue_name(it.queue.as_ref()),
            it.priority.to_string(),
            tally.preempted.to_string(),
            span(tally.lost_seconds),
            cpu_hours,
        ]
    });
    let quota = summary.quota.iter().map(|it| {
        let share = percent(it.mean_used / it.quota.approximately());
        vec![
            it.queue.clone(),
            it.flavor.clone(),
            it.resource.clone(),
            it.quota.to_string(),
            amount(&it.resource, it.mean_used),
            share,
        ]
    });
    let nodes = summary.nodes.iter().map(|it| {
        let total = amount(&it.resource, it.allocatable.approximately());
        vec![
            it.resource.clone(),
            total,
            percent(it.requested),
            it.used.map_or(NOTHING.into(), percent),
        ]
    });
    vec![
        table(
            "Waits, from creation to a node",
            "QUEUE PRIORITY PODS STARTED P50 P90 P99 MAX",
            2,
            waits.collect(),
        ),
        table(LOSSES, "QUEUE PRIORITY PREEMPTED LOST CPU-HOURS", 2, losses.collect()),
        table(
            "Quota in use, on average",
            "QUEUE FLAVOR RESOURCE QUOTA USED SHARE",
            3,
            quota.collect(),
        ),
        table(
            "Nodes in use, on average",
            "RESOURCE ALLOCATABLE REQUESTED USED",
            1,
            nodes.collect(),
        ),
    ]
}

/// A cell that differs reads `base -> compared`.
pub fn compared(runs: [&Summary; 2]) -> Vec<Table> {
    type Figure = fn(&Summary) -> String;
    let figures: [(_, Figure); 8] = [
        ("Simulated time", |it| span(it.duration)),
        ("Pods started", |it| it.total.started.to_string()),
        ("Pods not started", |it| (it.total.pods - it.total.started).to_string()),
        ("Median wait", |it| wait(&it.total, |it| it.p50)),
        ("90th percentile", |it| wait(&it.total, |it| it.p90)),
        ("99th percentile", |it| wait(&it.total, |it| it.p99)),
        ("Preemptions", |it| it.total.preempted.to_string()),
        ("CPU-hours lost", |it| format!("{:.2}", it.total.lost_cpu_seconds / 3600.0)),
    ];
    let rows =
        figures.map(|(name, figure)| vec![name.into(), figure(runs[0]), figure(runs[1])]).into();
    let overall = Table { title: "Overall", heading: vec!["", "BASE", "COMPARED"], keys: 1, rows };
    let [base, other] = runs.map(of);
    [overall]
        .into_iter()
        .chain(base.into_iter().zip(other).map(|(a, b)| side_by_side(a, &b)))
        .collect()
}

fn side_by_side(base: Table, other: &Table) -> Table {
    let (keys, absent) = (base.keys, if base.title == LOSSES { "0" } else { NOTHING });
    let columns: Vec<_> =
        (0..base.heading.len()).filter(|&it| !DETAILS.contains(&base.heading[it])).collect();
    let find = |table: &Table, row: &[String]| {
        table.rows.iter().find(|it| it[..keys] == row[..keys]).cloned()
    };
    let all = base.rows.iter().chain(other.rows.iter().filter(|it| find(&base, it).is_none()));
    let merge = |row: &Vec<String>| {
        let sides = [&base, other].map(|it| find(it, row));
        let cell = |&column: &usize| match sides
            .each_ref()
            .map(|it| it.as_ref().map_or(absent, |it| &it[column]))
        {
            [before, after] if column >= keys && before != after => format!("{before} -> {after}"),
            _ => row[column].clone(),
        };
        columns.iter().map(cell).collect()
    };
    Table {
        heading: columns.iter().map(|&it| base.heading[it]).collect(),
        rows: all.map(merge).collect(),
        ..base
    }
}
