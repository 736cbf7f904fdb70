//! `tollgate simulate`

mod loggers;
mod progress;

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
        report::{html, tables},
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
}

fn scenarios(args: &SimulateArgs, config: Option<&Config>) -> Result<Vec<Scenario>> {
    let nodes = config.map(|it| it.nodes.clone()).unwrap_or_default();
    let empty = Scenario { nodes, ..Scenario::default() };
    let mut base = args.filename.iter().try_fold(empty, Scenario::with_path)?;
    if let Some(run_for) = &args.run_for {
        let settings = serde_json::json!({"apiVersion": names::SIMULATION_VERSION, "kind": "Simulation", "spec": {"runFor": run_for}});
        base = base.with_text("--run-for", &settings.to_string());
    }
    let base = base.with_seed(args.seed);
    let other = args.compare.iter().try_fold(base.clone(), Scenario::with_path)?;
    Ok([base].into_iter().chain((!args.compare.is_empty()).then_some(other)).collect())
}

pub async fn run(args: SimulateArgs) -> Result<Answer> {
    let config = args.config.as_deref().map(Config::read).transpose()?;
    let scenarios = scenarios(&args, config.as_ref())?;
    let mut simulators = scenarios.iter().map(Simulator::new).collect::<Result<Vec<_>, _>>()?;

    let sources = scenarios.iter().flat_map(|it| &it.sources).map(|it| Path::new(&it.name));
    let inputs: Vec<_> =
        sources.chain(config.iter().map(|it| &*it.path)).flat_map(Path::canonicalize).collect();
    drop(scenarios);
    let check_path = |path: &Path| {
        let is_input = path.canonicalize().is_ok_and(|it| inputs.contains(&it));
        ensure!(!is_input, "{} is an input, and would be overwritten", path.display());
        Ok(())
    };
    args.report.as_deref().map(check_path).transpose()?;
    let mut loggers = Loggers::open(config.as_ref(), args.output, check_path)?;
    config.iter().flat_map(|it| &it.notes).for_each(|it| note(it));

    let watcher =
        progress::watch(simulators.iter().map(Simulator::handle).collect(), loggers.is_quiet());
    let run = |simulator: &mut Simulator| match args.until {
        Some(time) => simulator.run_until(Duration::from_millis(time)),
        None => simulator.run(),
    };
    let is_cancelled = loggers.follow(&mut simulators[0], args.until)?
        || simulators.iter_mut().any(|it| run(it) == Ending::Cancelled);
    drop(watcher);

    let reports: Vec<_> = simulators.iter_mut().map(Simulator::report).collect();
    let notes = std::collections::BTreeSet::from_iter(reports.iter().flat_map(Report::notes));
    notes.into_iter().for_each(|it| note(it));
    match (args.output, &reports[..]) {
        (Output::Text, _) if loggers.has_json_on_stdout() => {
            super::output::print_stderr(&text(&reports))
        }
        (Output::Text, _) => print(&text(&reports))?,
        (Output::Json, [base, compared]) => print_json(&Comparison { base, compared })?,
        (Output::Json, _) => print_json(&reports[0])?,
    }
    if let Some(path) = &args.report {
        std::fs::write(path, html::page(&reports))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    ensure!(!is_cancelled, "the run was interrupted, and the figures go as far as it got");
    Ok(if reports.iter().any(Report::has_failures) { Answer::No } else { Answer::Yes })
}

fn text(reports: &[Report<'_>]) -> String {
    let mut page = Page::new();
    let (names, all) = match reports {
        [base, other] => {
            (["Base: ", "Compared: "], tables::compared([&base.summary, &other.summary]))
        }
        _ => (["", ""], tables::of(&reports[0].summary)),
    };
    for (report, name) in reports.iter().zip(names) {
        page.row(&[(Tone::Strong, name)], Tone::Strong, &tables::headline(&report.summary));
    }
    for table in all.into_iter().filter(|it| !it.rows.is_empty()) {
        page.gap();
        page.paragraph(Tone::Strong, table.title);
        let plain = |row: Vec<String>| row.into_iter().map(|it| (Tone::Plain, it)).collect();
        page.table(2, &table.heading, table.rows.into_iter().map(plain));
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
