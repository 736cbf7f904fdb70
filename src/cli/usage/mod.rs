//! `tollgate usage`

mod prometheus;

use std::collections::HashMap;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, builder::PossibleValue};
use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use serde::Serialize;

use self::prometheus::{Prometheus, PrometheusFlags};
use super::{
    Answer,
    choices::choices,
    flags::namespace,
    output::{json, note, one_line, print},
    page::{Page, Tone, plain},
};
use crate::{
    accounting::{
        LOST, USED,
        report::{Dimension, IDENTITY, Row, Span, hours},
    },
    model::distribution::duration,
};

/// How far into the period its first sample may be, before it counts as cut short.
const SLACK: SignedDuration = SignedDuration::from_mins(10);

choices!(Dimension {
    Namespace = "namespace" => "The team",
    Queue = "queue" => "The name of the LocalQueue",
    ClusterQueue = "cluster-queue" => "The ClusterQueue",
    Flavor = "flavor" => "The ResourceFlavor",
});

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    #[value(alias = "table")]
    Text,
    Json,
    Csv,
}

#[derive(Args)]
pub struct UsageArgs {
    /// The start: a time ago such as 7d or 12h, a date in UTC, or a time such as 2026-12-01T08:00:00+01:00
    #[arg(long, value_name = "WHEN", default_value = "7d", value_parser = when)]
    since: Timestamp,

    /// The end, likewise [default: now]
    #[arg(long, value_name = "WHEN", value_parser = when)]
    until: Option<Timestamp>,

    /// What to add up by, with commas
    #[arg(long, value_enum, value_delimiter = ',', default_value = "namespace")]
    by: Vec<Dimension>,

    /// Only this namespace [default: all]
    #[arg(short, long, value_name = "NAME", value_parser = namespace)]
    namespace: Option<String>,

    /// Only the series with this label, as for one of many clusters
    #[arg(short = 'l', long, value_name = "LABEL=VALUE", value_parser = matcher)]
    selector: Vec<String>,

    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Format::Text)]
    output: Format,

    #[command(flatten)]
    prometheus: PrometheusFlags,
}

#[derive(Serialize)]
struct Report {
    since: Timestamp,
    until: Timestamp,
    rows: Vec<Row>,
    /// Why the hours may be too few.
    warnings: Vec<String>,
}

fn when(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || {
        Timestamp::now().checked_sub(SignedDuration::from_millis(duration(text).ok()? as i64)).ok()
    };
    let is_date = text.len() == "2026-12-01".len();
    let date = || {
        Some(
            text.parse::<Date>()
                .ok()
                .filter(|_| is_date)?
                .to_zoned(TimeZone::UTC)
                .ok()?
                .timestamp(),
        )
    };
    let time = text.parse().ok().or_else(date).or_else(ago);
    time.ok_or(
        "expected a time ago such as 7d, a date such as 2026-12-01, or a time with its offset",
    )
}

/// As PromQL. A JSON string is one of its strings too.
fn matcher(text: &str) -> Result<String, &'static str> {
    let is_name = |it: &str| {
        it.starts_with(|c: char| !c.is_ascii_digit())
            && it.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let (label, value) =
        text.split_once('=').filter(|it| is_name(it.0)).ok_or("expected LABEL=VALUE")?;
    Ok(format!("{label}={}", serde_json::Value::from(value)))
}

pub async fn run(args: &UsageArgs) -> Result<Answer> {
    let report = read(args).await?;
    report.warnings.iter().for_each(|it| note(it));
    print(&match args.output {
        Format::Text => text(&report, &args.by),
        Format::Json => json(&report)?,
        Format::Csv => csv(&report.rows, &args.by)?,
    })?;
    Ok(Answer::Yes)
}

async fn read(args: &UsageArgs) -> Result<Report> {
    let (since, until) = (args.since, args.until.unwrap_or(Timestamp::MAX).min(Timestamp::now()));
    let millis = until.duration_since(since).as_millis();
    ensure!(millis >= 1000, "--since must be before --until, and in the past");
    let (prometheus, selector) = (Prometheus::new(&args.prometheus)?, args.selector.join(","));
    let (mut warnings, mut spans) = (Vec::new(), Vec::new());
    for counter in [USED, LOST] {
        let range = format!("tollgate_{counter}_total{{{selector}}}[{millis}ms]");
        let query = |end: &str| format!("{end} by ({IDENTITY}) ({end}_over_time({range}))");
        let lowest = HashMap::<_, _>::from_iter(
            prometheus.query(&query("min"), until, &mut warnings).await?,
        );
        let highest = prometheus.query(&query("max"), until, &mut warnings).await?.into_iter();
        spans.push(Vec::from_iter(highest.map(|(labels, highest)| Span {
            lowest: lowest.get(&labels).copied().unwrap_or(highest),
            labels,
            highest,
        })));
    }

    // Only the counters have the labels that say whose use it is.
    let is_of_target =
        |it: &&str| !IDENTITY.split(", ").any(|own| it.split('=').next() == Some(own));
    let selector =
        Vec::from_iter(args.selector.iter().map(String::as_str).filter(is_of_target)).join(",");
    let mut is_scraped = async |time: Timestamp| {
        let millis = time.duration_since(since).as_millis();
        let query = format!("count(last_over_time(tollgate_leader{{{selector}}}[{millis}ms]))");
        anyhow::Ok(!prometheus.query(&query, time, &mut warnings).await?.is_empty())
    };
    if !is_scraped(until.min(since + SLACK)).await? {
        ensure!(
            is_scraped(until).await?,
            "this Prometheus has no metrics of Tollgate's for that time; it has to scrape the Service tollgate-metrics"
        );
        warnings.push("Prometheus has no metrics of Tollgate's for the start of the period, which may be before its retention or before Tollgate ran".into());
    }
    warnings.dedup();
    let rows = hours(&spans[0], &spans[1], since, &args.by, args.namespace.as_deref());
    Ok(Report { since, until, rows, warnings })
}

/// The headings of the columns that name a row.
fn headings(by: &[Dimension]) -> Vec<String> {
    let chosen = Dimension::value_variants().iter().filter(|it| by.contains(it));
    let names =
        chosen.filter_map(ValueEnum::to_possible_value).map(|it| it.get_name().replace('-', "_"));
    names.chain(["resource".into(), "unit".into()]).collect()
}

fn names(row: &Row) -> impl Iterator<Item = &str> {
    let chosen =
        [&row.namespace, &row.queue, &row.cluster_queue, &row.flavor].into_iter().flatten();
    chosen.map(String::as_str).chain([&*row.resource, row.unit])
}

fn text(report: &Report, by: &[Dimension]) -> String {
    let (mut page, period) =
        (Page::new(), format!("from {:.0} to {:.0}", report.since, report.until));
    if report.rows.is_empty() {
        page.paragraph(Tone::Plain, &format!("Nothing was used {period}."));
        return page.into_text();
    }
    let heading = Vec::from_iter(
        headings(by)
            .into_iter()
            .chain(["hours".into(), "preempted".into()])
            .map(|it| it.to_uppercase()),
    );
    let rows = report.rows.iter().map(|row| {
        let figure = |hours: f64| {
            plain(format!("{hours:.*}", if hours > 0.0 && hours < 1.0 { 3 } else { 1 }))
        };
        names(row).map(plain).chain([row.hours, row.preempted_hours].map(figure)).collect()
    });
    page.table(0, &Vec::from_iter(heading.iter().map(String::as_str)), rows);
    page.gap();
    page.paragraph(
        Tone::Faint,
        &format!("Quota held {period}. PREEMPTED is the hours of work that a preemption ended."),
    );
    page.into_text()
}

/// A spreadsheet runs a cell that starts like a formula, whether or not it is quoted. Some also
/// start a cell after each semicolon.
fn as_text(name: &str) -> String {
    let name = one_line(name).replace(';', r"\u{3b}");
    let is_plain = name.chars().next().is_none_or(|it| it.is_ascii_alphanumeric() || it == '_');
    if is_plain { name } else { format!("'{name}") }
}

fn csv(rows: &[Row], by: &[Dimension]) -> Result<String> {
    let mut writer = csv::Writer::from_writer(vec![]);
    writer
        .write_record(headings(by).into_iter().chain(["hours".into(), "preempted_hours".into()]))?;
    for row in rows {
        let figures = [row.hours, row.preempted_hours].map(|it| format!("{it:.6}"));
        writer.write_record(names(row).map(as_text).chain(figures))?;
    }
    Ok(String::from_utf8(writer.into_inner()?)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_becomes_a_formula() {
        for (name, cell) in [
            ("team-a", "team-a"),
            ("=1+1", "'=1+1"),
            ("-2", "'-2"),
            (" @SUM(A1)", "' @SUM(A1)"),
            ("\t+1", r"'\u{9}+1"),
            ("＝1", "'＝1"),
            ("a,=1", "\"a,=1\""),
            ("a;=1", "a\\u{3b}=1"),
        ] {
            let row = Row {
                queue: Some(name.into()),
                resource: "cpu".into(),
                unit: "core",
                hours: 1.5,
                ..Row::default()
            };
            let expected = format!(
                "queue,resource,unit,hours,preempted_hours\n{cell},cpu,core,1.500000,0.000000\n"
            );
            assert_eq!(csv(&[row], &[Dimension::Queue]).unwrap(), expected);
        }
    }

    #[test]
    fn a_selectors_value_stays_text_and_a_time_needs_its_offset() {
        assert_eq!(matcher(r#"cluster=a"} or up{b="#).unwrap(), r#"cluster="a\"} or up{b=""#);
        assert!(["a}=b", "1a=b", "=b"].iter().all(|it| matcher(it).is_err()));
        assert_eq!(when("2026-12-01"), when("2026-12-01T01:00:00+01:00"));
        assert!(when("2026-12-01T08:00").is_err() && when("7").is_err() && when("1w2d").is_ok());
    }
}
