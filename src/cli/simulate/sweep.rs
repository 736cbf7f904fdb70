//! `tollgate simulate --sweep`

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::{SimulateArgs, progress};
use crate::{
    cli::{
        Answer,
        flags::Output,
        output::{note, print, print_json},
        page::{Page, Tone},
    },
    model::Quantity,
    sim::{
        Ending, Scenario, Simulator,
        report::{Seconds, jobs::JobStats},
        sweep::{self, Target},
    },
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Trial {
    values: BTreeMap<String, Quantity>,
    meets_target: bool,
    /// At the target's percentile.
    wait: Option<Seconds>,
    jobs: JobStats,
    #[serde(skip)]
    cells: Vec<String>,
}

#[derive(Serialize)]
struct Finding<'a> {
    least: Option<&'a BTreeMap<String, Quantity>>,
    trials: Vec<&'a Trial>,
    notes: &'a [String],
}

pub fn run(args: &SimulateArgs, base: &Scenario, target: Target) -> Result<Answer> {
    let (sweeps, mut trials, mut notes) = (&args.sweep, BTreeMap::new(), Vec::new());
    ensure!(sweeps[0].steps > 0, "the first --sweep has only one value, and the others go by it");
    let play = |step| -> Result<Simulator> {
        let mut simulator = Simulator::new(&sweep::scenario_at(base, sweeps, step))?;
        args.report.as_deref().map(|it| super::check_output(it, base, &simulator)).transpose()?;
        let _watcher = progress::watch(vec![simulator.handle()], true);
        ensure!(args.play(&mut simulator) != Ending::Cancelled, "the sweep was interrupted");
        Ok(simulator)
    };
    let least = sweep::least(sweeps[0].steps, |step| {
        let mut simulator = play(step)?;
        let report = simulator.report();
        let jobs = report.summary.jobs_of(args.target_queue.as_deref());
        let of_queue = args.target_queue.as_ref().map(|it| format!(" in ClusterQueue {it}"));
        ensure!(
            jobs.wait.is_some(),
            "no job waits{}, so no target applies",
            of_queue.unwrap_or_default()
        );
        let (values, wait) = (sweep::values(sweeps, step), target.measure(&jobs));
        let meets_target = target.is_met_by(&jobs);
        let mut cells = Vec::from_iter(values.iter().map(|it| it.1.to_string()));
        cells.extend([format!("{} of {}", jobs.started, jobs.count), report.summary.wait(wait)]);
        cells.push(if meets_target { "met" } else { "missed" }.into());
        let values = values.into_iter().map(|(name, it)| (name.to_string(), it)).collect();
        trials.insert(step, Trial { values, meets_target, wait, jobs, cells });
        notes = report.notes().to_vec();
        let cut_off = "the runs stop at --until, so jobs that come later are not counted";
        notes.extend((!report.summary.is_finished).then(|| cut_off.into()));
        Ok(meets_target)
    })?;

    notes.iter().for_each(|it| note(it));
    let found = least.map(|it| &trials[&it].values);
    match args.output {
        Output::Json => {
            print_json(&Finding { least: found, trials: trials.values().collect(), notes: &notes })?
        }
        Output::Text => print(&text(args, target, least, &trials))?,
    }
    if args.report.is_some() {
        args.write_page(&[play(least.unwrap_or(sweeps[0].steps))?.report()])?;
    }
    Ok(if least.is_some() { Answer::Yes } else { Answer::No })
}

fn text(
    args: &SimulateArgs,
    target: Target,
    least: Option<u32>,
    trials: &BTreeMap<u32, Trial>,
) -> String {
    let values = sweep::values(&args.sweep, least.unwrap_or(args.sweep[0].steps));
    let settings =
        Vec::from_iter(values.iter().map(|(name, it)| format!("{name}={it}"))).join(", ");
    let mut page = Page::new();
    match least {
        Some(_) => page.paragraph(Tone::Strong, &format!("The least that meets {target}: {settings}")),
        None => page.paragraph(Tone::Bad, &format!("Even {settings} does not meet {target}. Something else is short: run without --sweep to see what.")),
    }
    page.gap();
    let names = Vec::from_iter(values.iter().map(|it| it.0.to_string()));
    let heading =
        Vec::from_iter(names.iter().map(String::as_str).chain(["STARTED", "WAIT", "TARGET"]));
    let row = |trial: &Trial| trial.cells.iter().map(|it| (Tone::Plain, it.clone())).collect();
    page.table(2, &heading, trials.values().map(row));
    page.into_text()
}
