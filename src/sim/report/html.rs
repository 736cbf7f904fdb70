//! One self-contained page. It has no script, and every name in it goes through [`escaped`].

use super::{
    Report, Seconds,
    curve::Curve,
    summary::{QueueStats, QuotaUsage, Summary},
    tables::{self, ReportTable, amount, queue_name, span},
};
use crate::sim::{Outcome, Time};

const MOST_CHARTS: usize = 120;
const MOST_TIMELINE_PODS: usize = 120;
const LONGEST_LABEL: usize = 26;
const ROW: f64 = 14.0;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

fn escaped(text: &str) -> String {
    let escape = |it: char| match it {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", it as u32),
        it => it.into(),
    };
    text.chars().map(escape).collect()
}

/// The page for one run, or for a base and a compared one.
pub fn page(runs: &[Report<'_>]) -> String {
    let (names, tables) = match runs {
        [base, other] => (["Base", "Compared"], tables::compared([&base.summary, &other.summary])),
        _ => (["", ""], runs.iter().flat_map(|it| tables::of(&it.summary)).collect()),
    };
    let section = |title: &str, key: &str, part: &dyn Fn(&Report<'_>) -> String| {
        let column = |(run, name)| format!("<div><h3>{name}</h3>{}</div>", part(run));
        let columns: String = runs.iter().zip(names).map(column).collect();
        format!("<h2>{title}</h2><p class=key>{key}</p><div class=runs>{columns}</div>\n")
    };
    let width = if runs.len() == 1 { 1100.0 } else { 540.0 };
    let body = [
        section("Outcome", "", &outcome),
        tables.iter().filter(|it| !it.rows.is_empty()).map(table).collect(),
        section(
            "Usage against quota",
            "The dashed line is the nominal quota. Anything above it is borrowed.",
            &|it| charts(it, runs, quota_series),
        ),
        section("Queue depth", "Pods that have been created and have no node.", &|run| {
            charts(run, runs, depth_series)
        }),
        section(
            "Waits",
            "From dark to light: the median, the 90th and 99th percentiles, and the longest.",
            &|it| waits(it, runs, width),
        ),
        section(
            "Timeline",
            "<span class=wait>■</span> waiting <span class=run>■</span> running <span class=lost>■</span> running, and then evicted",
            &|it| timeline(it, width),
        ),
    ];
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\n\
         <meta http-equiv=Content-Security-Policy content=\"{POLICY}\">\n<title>Tollgate simulation</title>\n\
         <style>{}</style>\n<h1>Tollgate simulation</h1>\n{}</html>\n",
        include_str!("page.css"),
        body.concat()
    )
}

fn outcome(run: &Report<'_>) -> String {
    let mut items = tables::reasons(&run.summary);
    items.extend(run.notes.iter().map(|it| format!("Note: {it}")));
    let items: String = items.iter().map(|it| format!("<li>{}</li>", escaped(it))).collect();
    let headline = tables::headline(&run.summary);
    format!("<p>{headline} The seed is {}.</p><ul>{items}</ul>", run.world.seed)
}

fn table(ReportTable { title, heading, rows, .. }: &ReportTable) -> String {
    let heading: String = heading.iter().map(|it| format!("<th>{it}")).collect();
    let cells =
        |row: &Vec<String>| row.iter().map(|it| format!("<td>{}", escaped(it))).collect::<String>();
    let rows: String = rows.iter().map(|it| format!("<tr>{}\n", cells(it))).collect();
    format!("<h2>{title}</h2><div class=scroll><table><tr>{heading}\n{rows}</table></div>\n")
}

struct Series<'a> {
    title: String,
    curve: &'a Curve,
    quota: Option<f64>,
    resource: &'a str,
}

fn quota_series(summary: &Summary) -> Vec<Series<'_>> {
    let series =
        summary.quota.iter().map(|QuotaUsage { queue, flavor, resource, quota, curve, .. }| {
            let title = format!("{queue}: {resource} in {flavor}");
            Series { title, curve, quota: Some(quota.approximately()), resource }
        });
    series.collect()
}

fn depth_series(summary: &Summary) -> Vec<Series<'_>> {
    let series = summary.depths.iter().map(|(queue, curve)| {
        let title = queue_name(queue.as_ref());
        Series { title, curve, quota: None, resource: "" }
    });
    series.collect()
}

/// Charts of one title have one scale in all `runs`.
fn charts(run: &Report, runs: &[Report], series: fn(&Summary) -> Vec<Series<'_>>) -> String {
    let own = series(&run.summary);
    let all = Vec::from_iter(runs.iter().flat_map(|it| series(&it.summary)));
    let rest = match own.len() {
        0 => "<p>There is nothing to show.</p>".into(),
        1..=MOST_CHARTS => String::new(),
        count => format!("<p>These are the first {MOST_CHARTS} of {count}.</p>"),
    };
    let draw = |series: &Series<'_>| {
        let namesakes = all.iter().filter(|it| it.title == series.title);
        let values = namesakes.flat_map(|it| it.curve.values().chain(it.quota));
        // The margin absorbs rounding in the sums.
        chart(series, (values.fold(1.0, f64::max) - 1e-6).ceil(), run.summary.duration)
    };
    let charts: String = own.iter().take(MOST_CHARTS).map(draw).collect();
    format!("<div class=charts>{charts}</div>{rest}")
}

/// Labels for the start, middle and end of a time axis.
fn time_axis(left: f64, right: f64, y: f64, end: Seconds) -> String {
    let (below, middle) = (y + 14.0, left.midpoint(right));
    format!(
        "<path class=axis d=\"M{left} {y}H{right}\"/><text x={left} y={below}>0s</text>\
         <text class=middle x={middle} y={below}>{}</text><text class=end x={right} y={below}>{}</text>",
        span(Seconds(end.0 / 2)),
        span(end)
    )
}

fn chart(series: &Series<'_>, most: f64, end: Seconds) -> String {
    let &Series { ref title, curve, quota, resource } = series;
    let (left, right, top, bottom) = (52.0, 358.0, 10.0, 110.0);

    let y = |value: f64| bottom - value / most * (bottom - top);
    let step = (right - left) / curve.values().len() as f64;
    let outline: String = curve.values().map(|it| format!("V{:.1}h{step:.3}", y(it))).collect();
    let label = |value: f64| {
        let (x, y) = (left - 5.0, y(value) + 4.0);
        format!("<text class=end x={x} y={y:.1}>{}</text>", amount(resource, value))
    };
    let limit = quota.map(|quota| {
        let has_room = (top + ROW..bottom - ROW).contains(&y(quota));
        let own_label = if has_room { label(quota) } else { String::new() };
        format!("<path class=quota d=\"M{left} {:.1}H{right}\"/>{own_label}", y(quota))
    });
    let (title, class) = (escaped(title), if quota.is_some() { "run" } else { "wait" });
    format!(
        "<figure><figcaption>{title}</figcaption><svg viewBox=\"0 0 360 130\" role=img aria-label=\"{title}\">\
         <path class={class} opacity=.75 d=\"M{left} {bottom}{outline}V{bottom}z\"/>{}{}{}{}</svg></figure>\n",
        limit.unwrap_or_default(),
        label(most),
        label(0.0),
        time_axis(left, right, bottom, end)
    )
}

/// Attributes, and from when to when.
type Bar = (&'static str, Time, Time);

/// Each row is a label, a tool tip and bars.
fn bars(name: &str, rows: Vec<(String, String, Vec<Bar>)>, end: Time, width: f64) -> String {
    let (left, right, bottom) = (175.0, width - 2.0, rows.len() as f64 * ROW + 4.0);
    let x = |time: Time| left + time as f64 / end.max(1) as f64 * (right - left);
    let row = |(index, (label, tip, bars)): (usize, (String, String, Vec<Bar>))| {
        let y = index as f64 * ROW;
        let bar = |(style, from, to): Bar| {
            let (x, y, width) = (x(from), y + 2.0, (x(to) - x(from)).max(0.8));
            format!("<rect {style} x={x:.1} y={y} width={width:.1} height=\"10\"/>")
        };
        // Names differ most at the end, so the start is cut.
        let cut = label.chars().count().saturating_sub(LONGEST_LABEL);
        let label: String = "…".chars().take(cut.min(1)).chain(label.chars().skip(cut)).collect();
        let bars: String = bars.into_iter().map(bar).collect();
        let (tip, label, x, y) = (escaped(&tip), escaped(&label), left - 6.0, y + 11.0);
        format!("<g><title>{tip}</title><text class=end x={x} y={y}>{label}</text>{bars}</g>\n")
    };
    let rows: String = rows.into_iter().enumerate().map(row).collect();
    let (height, axis) = (bottom + 20.0, time_axis(left, right, bottom, Seconds(end)));
    format!("<svg viewBox=\"0 0 {width} {height}\" role=img aria-label={name}>{rows}{axis}</svg>")
}

fn waits(run: &Report<'_>, runs: &[Report<'_>], width: f64) -> String {
    let rows = run.summary.queues.iter().filter_map(|QueueStats { queue, priority, stats }| {
        let (wait, name) = (stats.wait?, format!("{} at {priority}", queue_name(queue.as_ref())));
        let marks = [wait.p50, wait.p90, wait.p99, wait.max];
        let tip = format!("{name}: {}", marks.map(span).join(", "));
        Some((name, tip, marks.map(|it| ("class=run opacity=.35", 0, it.0)).into()))
    });
    let longest = runs.iter().flat_map(|it| it.summary.total.wait).map(|it| it.max.0).max();
    bars("Waits", rows.take(MOST_CHARTS).collect(), longest.unwrap_or(0), width)
}

fn timeline(run: &Report<'_>, width: f64) -> String {
    let (records, now) = (&run.world.pods, run.world.now);
    let every = records.len().div_ceil(MOST_TIMELINE_PODS).max(1);
    let rows = records.iter().enumerate().step_by(every).map(|(index, record)| {
        let (pod, end) = (run.pod(index), record.ended.unwrap_or(now));
        let is_lost = matches!(record.outcome, Outcome::Preempted | Outcome::Evicted);
        let style = if is_lost { "class=lost" } else { "class=run" };
        let wait = Some(("class=wait", record.submitted, record.started.unwrap_or(end)))
            .filter(|it| it.1 < it.2 || record.started.is_none());
        let place = pod.node.map(|it| format!(" on {it}")).unwrap_or_default();
        let tip = format!("{}/{}: {:?}{place}", pod.namespace, pod.name, pod.outcome);
        (pod.name, tip, wait.into_iter().chain(record.started.map(|it| (style, it, end))).collect())
    });
    let sample = (every > 1)
        .then(|| format!("<p class=key>One pod in {every} is shown, in order of arrival.</p>"));
    sample.unwrap_or_default() + &bars("Timeline", rows.collect(), now, width)
}
