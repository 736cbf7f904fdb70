//! One self-contained page. It has no script, and every name in it goes through [`escaped`].

use std::iter::zip;

use super::{
    Report,
    charts::{Chart, timeline},
    comparison::{self, figures, verdict},
    summary::Summary,
    tables::{self, ReportTable, queue_name, with_unit},
};

const MOST_CHARTS: usize = 60;
/// More charts than this are folded away.
const MOST_OPEN_CHARTS: usize = 6;
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

pub(super) fn escaped(text: &str) -> String {
    let escape = |it: char| match it {
        '&' | '<' | '>' | '"' | '\'' => format!("&#{};", it as u32),
        it => it.into(),
    };
    text.chars().map(escape).collect()
}

fn list(items: impl IntoIterator<Item = String>) -> String {
    let items = String::from_iter(items.into_iter().map(|it| format!("<li>{}", escaped(&it))));
    if items.is_empty() { items } else { format!("<ul>{items}</ul>") }
}

fn folded(title: &str, body: &str) -> String {
    format!("<details><summary>{}</summary>{body}</details>\n", escaped(title))
}

/// One run, or a base and a compared one.
struct Runs<'a>(&'a [Report<'a>]);

pub fn page(runs: &[Report<'_>]) -> String {
    let (runs, first) = (Runs(runs), &runs[0]);
    let tables = match runs.0 {
        [base, other] => comparison::tables([&base.summary, &other.summary]).split_off(1),
        _ => tables::of(&first.summary),
    };
    let (waits, usage): (Vec<_>, Vec<_>) =
        tables.iter().partition(|it| it.title.starts_with("Waits"));
    let sections = [
        ("Waits", String::from_iter(waits.into_iter().map(table))),
        ("Pods that did not run", runs.each(|it| list(tables::reasons(&it.summary)))),
        ("Use and losses", String::from_iter(usage.into_iter().map(table))),
        ("Quota over time", runs.charts(quota_charts)),
        ("Pods waiting", runs.charts(depth_charts)),
        ("Timeline", folded("Pod by pod", &runs.each(timeline))),
        ("Notes on the input", runs.each(|it| list(it.notes.clone()))),
    ];
    let (mut contents, mut body) = (String::new(), String::new());
    for (number, (title, part)) in sections.iter().filter(|it| !it.1.is_empty()).enumerate() {
        contents += &format!("<a href=#s{number}>{title}</a> ");
        body += &format!("<h2 id=s{number}>{title}</h2>\n{part}");
    }
    let outcome = runs.each(|it| format!("<p>{}</p>", tables::headline(&it.summary)));
    format!(
        "<!doctype html>\n<html lang=en><meta charset=utf-8><meta name=viewport content=\"width=device-width\">\n\
         <meta http-equiv=Content-Security-Policy content=\"{POLICY}\">\n<title>Tollgate simulation</title>\n\
         <style>{}</style>\n<h1>Tollgate simulation</h1>\n{}{}<div class=main>{}</div>{outcome}<nav>{contents}</nav>\n{body}\
         <p class=key>Charts show the peak of each period. The seed is {}.</p></html>\n",
        include_str!("page.css"),
        runs.changes(),
        runs.cards(),
        runs.charts(cluster_chart),
        first.world.seed,
    )
}

impl Runs<'_> {
    /// In a column for each run.
    fn each(&self, part: impl Fn(&Report<'_>) -> String) -> String {
        match &Vec::from_iter(self.0.iter().map(part))[..] {
            [base, other] if !(base.is_empty() && other.is_empty()) => format!(
                "<div class=runs><div><h3>Base</h3>{base}</div><div><h3>Compared</h3>{other}</div></div>\n"
            ),
            parts => parts.concat(),
        }
    }

    fn changes(&self) -> String {
        let [_, other] = self.0 else { return String::new() };
        format!("<h3>What changed</h3>{}", list(other.changes()))
    }

    fn cards(&self) -> String {
        let [base, last] = [0, self.0.len() - 1]
            .map(|it| figures(&self.0[it].summary, &self.0[0].summary.resource));
        let card = |(before, after): (&comparison::Figure, &comparison::Figure)| {
            let verdict = verdict(before, after);
            let change = (before.text != after.text).then(|| {
                format!("<small class=\"{verdict}\">{verdict} (was {})</small>", before.text)
            });
            format!(
                "<div><dt>{}<dd>{}{}</div>",
                escaped(&after.name),
                after.text,
                change.unwrap_or_default()
            )
        };
        format!("<dl>{}</dl>\n", String::from_iter(zip(&base, &last).map(card)))
    }

    /// Charts of one title have one scale in all runs.
    fn charts(&self, charts_of: fn(&Summary) -> Vec<Chart<'_>>) -> String {
        let all = Vec::from_iter(self.0.iter().flat_map(|it| charts_of(&it.summary)));
        let drawn = self.each(|run| {
            let own = charts_of(&run.summary);
            let draw = |chart: &Chart<'_>| {
                let namesakes = all.iter().filter(|it| it.title == chart.title);
                chart.draw(namesakes.map(Chart::top).fold(0.0, f64::max), run.summary.duration)
            };
            let rest = (own.len() > MOST_CHARTS)
                .then(|| format!("<p>These are the first {MOST_CHARTS} of {}.</p>", own.len()));
            let charts = String::from_iter(own.iter().take(MOST_CHARTS).map(draw));
            if charts.is_empty() {
                charts
            } else {
                format!("<div class=charts>{charts}</div>{}", rest.unwrap_or_default())
            }
        });
        if all.len() > MOST_OPEN_CHARTS * self.0.len() {
            folded("Queue by queue", &drawn)
        } else {
            drawn
        }
    }
}

fn table(ReportTable { title, heading, rows, is_detail, .. }: &ReportTable) -> String {
    let heading: String = heading.iter().map(|it| format!("<th>{it}")).collect();
    let cell = |text: &String| format!("<td>{}", escaped(&text.replace(" -> ", " → ")));
    let rows: String =
        rows.iter().map(|it| format!("<tr>{}\n", String::from_iter(it.iter().map(cell)))).collect();
    let table = format!("<div class=scroll><table><tr>{heading}\n{rows}</table></div>\n");
    if *is_detail { folded(title, &table) } else { format!("<h3>{}</h3>{table}", escaped(title)) }
}

fn cluster_chart(summary: &Summary) -> Vec<Chart<'_>> {
    let (resource, [on_nodes, waiting]) = (&summary.resource, &summary.demand);
    let all = summary.nodes.iter().find(|it| it.resource == *resource);
    vec![Chart {
        title: format!("{} in the cluster", with_unit(resource)),
        resource,
        curves: vec![("run", "on nodes", on_nodes), ("wait", "waiting", waiting)],
        limit: all.map(|it| ("allocatable", it.allocatable.approximately())),
    }]
}

fn quota_charts(summary: &Summary) -> Vec<Chart<'_>> {
    let teams =
        summary.teams.iter().filter(|it| it.resource == summary.resource && it.peak_used > 0.0);
    let charts = teams.map(|it| Chart {
        title: format!("{}: {}", it.queue, with_unit(&it.resource)),
        resource: &it.resource,
        curves: vec![("run", "in use", &it.curve)],
        limit: Some(("nominal quota", it.quota.approximately())),
    });
    charts.collect()
}

fn depth_charts(summary: &Summary) -> Vec<Chart<'_>> {
    let charts = summary.depths.iter().filter(|it| it.1.peak() > 0.0).map(|(queue, curve)| Chart {
        title: queue_name(queue.as_ref()),
        resource: "pods",
        curves: vec![("wait", "pods without a node", curve)],
        limit: None,
    });
    charts.collect()
}
