//! The command line, one file per command.

mod bind;
mod check;
mod choices;
mod completion;
mod crds;
mod doctor;
mod estimates;
mod explain;
mod flags;
mod leader;
mod lint;
mod observer;
mod output;
mod page;
mod queue;
mod repeat;
mod run;
mod simulate;
mod snapshot;
mod status;
mod usage;

use std::{ffi::OsString, path::Path, process::ExitCode};

use anyhow::{Context, Result};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tokio::runtime;

use crate::disk;

/// Queues bare pods through Kueue, and lets them run only where their images can
#[derive(Parser)]
#[command(name = "tollgate", version, max_term_width = 80)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Say why a pod is not running, or what would happen to one
    ///
    /// Exits 0 if the pod has a node or would get one, 1 if something blocks it, and 2 if that
    /// cannot be told.
    Explain(Box<explain::ExplainArgs>),
    /// List what waits, in the order in which it is expected to start
    Queue(Box<queue::QueueArgs>),
    /// Show the hours that each team has used, from Prometheus
    Usage(Box<usage::UsageArgs>),
    /// Show each queue's quota and pods
    Status(Box<status::StatusArgs>),
    /// Find faults in the set-up, and print the fix for each
    ///
    /// Exits 1 if there is a fault, 0 if there is at most advice, and 2 if nothing could be checked.
    Doctor(Box<doctor::DoctorArgs>),
    /// Play pods through queues and nodes on a virtual clock, with no cluster
    ///
    /// Exits 0 if every pod gets to run, 1 if some never can, and 2 if the input is faulty.
    Simulate(Box<simulate::SimulateArgs>),
    /// Print the cluster as input for simulate, without secrets or environment variables
    Snapshot(Box<snapshot::SnapshotArgs>),
    /// Run the controller
    Run(Box<run::RunArgs>),
    /// Show which nodes can run an image or match a spec
    ///
    /// Exits 0 if a node does, 1 if none does, and 2 if that cannot be told.
    Check(Box<check::CheckArgs>),
    /// Find mistakes in a compatibility spec, and places where NFD would read it differently
    ///
    /// Exits 0 if there are none, 1 if there are, and 2 if a file cannot be read.
    Lint(lint::LintArgs),
    /// Put a pod on a node without a scheduler, if nothing speaks against it
    ///
    /// Checks admission, taints, selectors, room and images. Exits 0 if the pod is bound, 1 if
    /// there are objections, and 2 if the cluster cannot be read or refuses the Binding.
    Bind(Box<bind::BindArgs>),
    /// Print the embedded admitter's CRDs, as in config/embedded/crds
    Crds,
    /// Print the completion script for a shell
    #[command(alias = "completions")]
    Completion(completion::CompletionArgs),
}

/// A command's answer, which is its exit code.
#[derive(Clone, Copy)]
enum Answer {
    Yes = 0,
    No = 1,
    CannotTell = 2,
}

/// Runs the `tollgate` command with this process's arguments.
pub fn main() -> ExitCode {
    let cli = parse(std::env::args_os().collect()).unwrap_or_else(|it| it.exit());
    let outcome = match cli.command {
        Command::Explain(args) => block_on(explain::run(*args)),
        Command::Queue(args) => block_on(queue::run(&args)),
        Command::Usage(args) => block_on(usage::run(&args)),
        Command::Status(args) => block_on(status::run(&args)),
        Command::Doctor(args) => block_on(doctor::run(&args)),
        Command::Simulate(args) => block_on(simulate::run(*args)),
        Command::Snapshot(args) => block_on(snapshot::run(&args)),
        Command::Completion(args) => completion::run(&args),
        Command::Run(args) => Ok(run::run(*args)),
        Command::Check(args) => check::run(*args),
        Command::Lint(args) => lint::run(&args),
        Command::Bind(args) => block_on(bind::run(*args)),
        Command::Crds => crds::run(),
    };
    let answer = outcome.unwrap_or_else(|error| {
        output::log_line("error", &format!("{error:#}"));
        Answer::CannotTell
    });
    ExitCode::from(answer as u8)
}

/// Whether this program was started as a plugin of kubectl.
fn is_plugin() -> bool {
    let program = std::env::args_os().next().unwrap_or_default();
    Path::new(&program).file_stem().is_some_and(|it| it == "kubectl-tollgate")
}

/// As in kubectl, flags may come before the command.
fn parse(words: Vec<OsString>) -> Result<Cli, clap::Error> {
    let command =
        Cli::command().bin_name(if is_plugin() { "kubectl tollgate" } else { "tollgate" });
    let read = |words| Cli::from_arg_matches(&command.clone().try_get_matches_from(words)?);
    let starts_with_flag = words.get(1).is_some_and(|it| it.as_encoded_bytes().starts_with(b"-"));
    let places = (2..words.len())
        .filter(|&it| starts_with_flag && command.find_subcommand(&words[it]).is_some());
    let reordered = places.map(|place| {
        let mut words = words.clone();
        words[1..=place].rotate_right(1);
        read(words)
    });
    reordered.min_by_key(Result::is_err).unwrap_or_else(|| read(words.clone()))
}

/// `-` is standard input.
fn read(path: &Path) -> Result<String> {
    read_at_most(path, disk::MOST_BYTES)
}

fn read_at_most(path: &Path, most: u64) -> Result<String> {
    disk::read(path, most).with_context(|| format!("cannot read {}", path.display()))
}

/// Uses worker threads, so that a busy command still notices Ctrl-C.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    block_in(runtime::Builder::new_multi_thread().worker_threads(2), work)
}

fn block_in<T>(threads: &mut runtime::Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = threads.enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name look-up that hangs must not delay the exit.
    runtime.shutdown_background();
    outcome
}
