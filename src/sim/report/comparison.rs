//! The few figures that sum a run up, and two runs side by side.

use std::iter::{once, zip};

use super::{
    Seconds,
    summary::Summary,
    tables::{self, NOTHING, ReportTable, amount, percent, span, with_unit},
};

/// There is no room for these beside a second run.
const DETAILS: [&str; 7] = ["JOBS", "P90", "MAX", "TIME", "PEAK", "BORROWED", "LENT"];

pub struct Figure {
    pub name: String,
    pub text: String,
    /// Lower is better. `None` if neither is.
    cost: Option<f64>,
}

/// About `resource`, so that two runs have the same figures.
pub fn figures(summary: &Summary, resource: &str) -> Vec<Figure> {
    let figure = |name: &str, text: String, cost| Figure { name: name.into(), text, cost };
    let (total, jobs) = (&summary.total, &summary.total.jobs);
    let wait = |name, wait: Option<Option<Seconds>>| {
        let cost = wait.map(|it| it.map_or(f64::INFINITY, |it| it.0 as f64));
        figure(name, wait.map_or(NOTHING.into(), |it| summary.wait(it)), cost)
    };
    let (unit, nodes) =
        (with_unit(resource), summary.nodes.iter().find(|it| it.resource == resource));
    let hours =
        |what, it: f64| figure(&format!("{unit} hours {what}"), amount(resource, it), Some(it));
    let left = jobs.count - jobs.started;
    let mut all = vec![
        figure("Jobs started", format!("{} of {}", jobs.started, jobs.count), Some(left as f64)),
        wait("Median wait", jobs.wait.map(|it| it.p50)),
        wait("90th percentile", jobs.wait.map(|it| it.p90)),
        wait("99th percentile", jobs.wait.map(|it| it.p99)),
        figure("Pods preempted", total.preempted.to_string(), Some(total.preempted as f64)),
        hours("lost", total.lost_hours.get(resource).copied().unwrap_or_default()),
        figure(
            &format!("{resource} in use"),
            nodes.map_or(NOTHING.into(), |it| percent(it.requested)),
            None,
        ),
    ];
    all.extend(nodes.and_then(|it| it.stranded_hours).map(|it| hours("stranded", it)));
    all
}

/// Empty if the two read the same, or neither is better.
pub fn verdict(before: &Figure, after: &Figure) -> &'static str {
    match before.cost.zip(after.cost).filter(|_| before.text != after.text) {
        Some((before, after)) if after < before => "better",
        Some((before, after)) if after > before => "worse",
        _ => "",
    }
}

/// The first table is of the figures. In the others, a cell that differs reads `base -> compared`.
pub fn tables([base, other]: [&Summary; 2]) -> Vec<ReportTable> {
    let mut overall = ReportTable::new("Overall", " BASE COMPARED ", 1);
    overall.add([
        "Simulated time".into(),
        span(base.duration),
        span(other.duration),
        String::new(),
    ]);
    for (before, after) in zip(figures(base, &base.resource), figures(other, &base.resource)) {
        let verdict = verdict(&before, &after).into();
        overall.add([before.name, before.text, after.text, verdict]);
    }
    let [base, other] = [base, other].map(tables::of);
    let added = other.iter().filter(|it| base.iter().all(|own| own.title != it.title));
    let merged = base.iter().chain(added).map(|table| {
        side_by_side(
            table,
            [&base, &other].map(|all| all.iter().find(|it| it.title == table.title)),
        )
    });
    once(overall).chain(merged).collect()
}

fn side_by_side(form: &ReportTable, sides: [Option<&ReportTable>; 2]) -> ReportTable {
    let (keys, heading) = (form.keys, &form.heading);
    let columns =
        Vec::from_iter((0..heading.len()).filter(|&it| !DETAILS.contains(&&*heading[it])));
    let rows = |side: usize| sides[side].iter().flat_map(|it| &it.rows);
    let find = |side, row: &[String]| rows(side).find(|it| it[..keys] == row[..keys]);
    let merge = |row: &Vec<String>| {
        let found = [0, 1].map(|side| find(side, row));
        let cell = |&column: &usize| match found.map(|it| it.map_or(form.absent, |it| &it[column]))
        {
            [before, after] if column >= keys && before != after => format!("{before} -> {after}"),
            _ => row[column].clone(),
        };
        columns.iter().map(cell).collect()
    };
    ReportTable {
        title: form
            .title
            .replace(", borrowed, lent and", " and")
            .replace(", and the time that those pods had run", ""),
        heading: columns.iter().map(|&it| heading[it].clone()).collect(),
        rows: rows(0).chain(rows(1).filter(|it| find(0, it).is_none())).map(merge).collect(),
        ..*form
    }
}
