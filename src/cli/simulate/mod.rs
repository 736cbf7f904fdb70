//! `tollgate simulate`

mod loggers;
mod progress;
mod sweep;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use clap::{ArgGroup, Args};
use serde::Serialize;

use self::loggers::Loggers;
use super::{
    Answer,
    flags::Output,
    output::{note, print, print_json},
    page::{Page, Tone},
};
use crate::{
    api::names,
    sim::{
        Ending, Report, Scenario, Simulator,
        input::{Distribution, duration},
        kubesim::Config,
        report::{comparison, html, tables},
        sweep::{Sweep, Target},
    },
};

#[derive(Args)]
#[command(group(ArgGroup::new("input").args(["filename", "config"]).required(true).multiple(true)))]
pub struct SimulateArgs {
    /// Files or folders of manifests; - is standard input
    #[arg(short, long, value_name = "PATH", num_args = 1..)]
    filename: Vec<PathBuf>,

    /// A configuration of k8s-cluster-simulator, for nodes and metrics
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,

    /// Run again with these manifests added, each in place of any of its name, and show both runs
    #[arg(long, value_name = "PATH", num_args = 1..)]
    compare: Vec<PathBuf>,

    /// Find the least of a value that meets --target: node/NAME=4..64, or quota/QUEUE/FLAVOR/RESOURCE=0..64:8. Further ones keep pace with the first
    #[arg(
        long,
        value_name = "WHAT=FROM..TO[:STEP]",
        requires = "target",
        conflicts_with = "compare"
    )]
    sweep: Vec<Sweep>,

    /// How long jobs may wait, such as p90=10m; also p50, p99 and max
    #[arg(long, value_name = "PERCENTILE=DURATION", requires = "sweep")]
    target: Option<Target>,

    /// Apply the target only to the jobs of this ClusterQueue
    #[arg(long, value_name = "NAME", requires = "target")]
    target_queue: Option<String>,

    /// Ignore, with a note, the settings that are not simulated
    #[arg(long)]
    allow_unsupported: bool,

    /// Decides random arrivals and run times, and ties between nodes
    #[arg(long, value_name = "NUMBER", default_value_t = 0)]
    seed: u64,

    /// How long pods run that do not say, such as 10m, 1m..1h or ~10m [default: for ever]
    #[arg(long, value_name = "DURATION", value_parser = |it: &str| it.parse::<Distribution>().map(|_| it.to_owned()))]
    run_for: Option<String>,

    /// Stop at this simulated time [default: when nothing more would happen]
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    until: Option<u64>,

    /// Also write a page with charts
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,

    /// The form of the answer
    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

#[derive(Serialize)]
struct Comparison<'a> {
    base: &'a Report<'a>,
    compared: &'a Report<'a>,
    changes: &'a [String],
}

impl SimulateArgs {
    fn play(&self, simulator: &mut Simulator) -> Ending {
        match self.until {
            Some(time) => simulator.run_until(Duration::from_millis(time)),
            None => simulator.run(),
        }
    }

    fn write_page(&self, reports: &[Report<'_>]) -> Result<()> {
        let Some(path) = &self.report else { return Ok(()) };
        std::fs::write(path, html::page(reports))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Refuses to write to a file that the run reads.
fn check_output(path: &Path, scenario: &Scenario, simulator: &Simulator) -> Result<()> {
    let sources = scenario.sources.iter().map(|it| Path::new(&it.name));
    sources
        .chain(simulator.remarks.traces.iter().map(PathBuf::as_path))
        .try_for_each(|it| check_differs(path, it))
}

fn check_differs(output: &Path, input: &Path) -> Result<()> {
    let is_input =
        output.canonicalize().is_ok_and(|it| input.canonicalize().is_ok_and(|own| own == it));
    ensure!(!is_input, "{} is an input, and would be overwritten", output.display());
    Ok(())
}

fn scenarios(args: &SimulateArgs, config: Option<&Config>) -> Result<Vec<Scenario>> {
    let nodes = config.map(|it| it.nodes.clone()).unwrap_or_default();
    let empty =
        Scenario { nodes, allows_unsupported: args.allow_unsupported, ..Scenario::default() };
    let mut base = args.filename.iter().try_fold(empty, Scenario::with_path)?;
    if let Some(run_for) = &args.run_for {
        let settings = serde_json::json!({"apiVersion": names::SIMULATION_VERSION, "kind": "Simulation", "spec": {"runFor": run_for}});
        base = base.with_text("--run-for", &settings.to_string());
    }
    let base = base.with_seed(args.seed);
    let other = Scenario { compared_from: Some(base.sources.len()), ..base.clone() };
    let other = args.compare.iter().try_fold(other, Scenario::with_path)?;
    Ok([base].into_iter().chain((!args.compare.is_empty()).then_some(other)).collect())
}

pub async fn run(args: SimulateArgs) -> Result<Answer> {
    let config = args.config.as_deref().map(Config::read).transpose()?;
    let scenarios = scenarios(&args, config.as_ref())?;
    let spares_config =
        |path: &Path| config.iter().try_for_each(|it| check_differs(path, &it.path));
    args.report.as_deref().map(spares_config).transpose()?;
    if let Some(target) = args.target {
        return sweep::run(&args, &scenarios[0], target);
    }
    let mut simulators = scenarios.iter().map(Simulator::new).collect::<Result<Vec<_>, _>>()?;
    let check_path = |path: &Path| {
        spares_config(path)?;
        scenarios
            .iter()
            .zip(&simulators)
            .try_for_each(|(scenario, it)| check_output(path, scenario, it))
    };
    args.report.as_deref().map(check_path).transpose()?;
    let mut loggers = Loggers::open(config.as_ref(), args.output, check_path)?;
    drop(scenarios);
    config.iter().flat_map(|it| &it.notes).for_each(|it| note(it));

    let watcher =
        progress::watch(simulators.iter().map(Simulator::handle).collect(), loggers.is_quiet());
    let is_cancelled = loggers.follow(&mut simulators[0], args.until)?
        || simulators.iter_mut().any(|it| args.play(it) == Ending::Cancelled);
    drop(watcher);

    let changes = simulators.last().map(|it| it.remarks.changes.clone()).unwrap_or_default();
    let reports: Vec<_> = simulators.iter_mut().map(Simulator::report).collect();
    let notes = std::collections::BTreeSet::from_iter(reports.iter().flat_map(Report::notes));
    notes.into_iter().for_each(|it| note(it));
    match (args.output, &reports[..]) {
        (Output::Text, _) if loggers.has_json_on_stdout() => {
            super::output::print_stderr(&text(&reports))
        }
        (Output::Text, _) => print(&text(&reports))?,
        (Output::Json, [base, compared]) => {
            print_json(&Comparison { base, compared, changes: &changes })?
        }
        (Output::Json, _) => print_json(&reports[0])?,
    }
    args.write_page(&reports)?;
    ensure!(!is_cancelled, "the run was interrupted, and the figures go as far as it got");
    Ok(if reports.iter().any(Report::has_failures) { Answer::No } else { Answer::Yes })
}

fn text(reports: &[Report<'_>]) -> String {
    let mut page = Page::new();
    let (names, all) = match reports {
        [base, other] => {
            (["Base: ", "Compared: "], comparison::tables([&base.summary, &other.summary]))
        }
        _ => (["", ""], tables::of(&reports[0].summary)),
    };
    for (report, name) in reports.iter().zip(names) {
        page.row(&[(Tone::Strong, name)], Tone::Strong, &tables::headline(&report.summary));
    }
    if let [_, other] = reports {
        page.gap();
        page.paragraph(Tone::Strong, "What changed");
        other.changes().iter().for_each(|it| page.labelled(Tone::Plain, "  - ", it));
    }
    for table in all {
        page.gap();
        page.paragraph(Tone::Strong, &table.title);
        let plain = |row: Vec<String>| row.into_iter().map(|it| (Tone::Plain, it)).collect();
        page.table(
            2,
            &Vec::from_iter(table.heading.iter().map(String::as_str)),
            table.rows.into_iter().map(plain),
        );
    }
    for (report, name) in reports.iter().zip(names).filter(|it| !it.0.summary.stuck.is_empty()) {
        page.gap();
        let ran = if report.summary.is_finished { "never ran" } else { "have not run" };
        page.row(&[(Tone::Strong, name)], Tone::Bad, &format!("Pods that {ran}"));
        for reason in tables::reasons(&report.summary) {
            page.labelled(Tone::Plain, "  - ", &reason);
        }
    }
    page.into_text()
}
