//! The command line, one file per command.

mod bind;
mod check;
mod crds;
mod flags;
mod lint;
mod reader;
mod run;

use std::{
    fs::File,
    io::{ErrorKind, Read, Write},
    path::Path,
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};

/// Room for the features of some 5,000 nodes.
const MOST_FILE_BYTES: u64 = 512 << 20;

/// Queues bare pods through Kueue, and lets them run only where their images can
#[derive(Parser)]
#[command(name = "tollgate", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the controller
    Run(Box<run::Arguments>),
    /// Show which nodes can run an image or match a spec
    ///
    /// Exits 0 if a node does, 1 if none does, and 2 if that cannot be told.
    Check(Box<check::Arguments>),
    /// Find mistakes in a compatibility spec, and places where NFD would read it differently
    ///
    /// Exits 0 if there are none, 1 if there are, and 2 if a file cannot be read.
    Lint(lint::Arguments),
    /// Put a pod on a node without a scheduler, if nothing speaks against it
    ///
    /// Checks admission, taints, selectors, room and images. Exits 0 if the pod is bound, 1 if
    /// there are objections, and 2 if the cluster cannot be read or refuses the Binding.
    Bind(Box<bind::Arguments>),
    /// Print the embedded admitter's CRDs, as in config/embedded/crds
    Crds,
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
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => Ok(run::run(*arguments)),
        Command::Check(arguments) => check::run(*arguments),
        Command::Lint(arguments) => lint::run(&arguments),
        Command::Bind(arguments) => block_on(bind::run(*arguments)),
        Command::Crds => crds::print().map(|()| Answer::Yes),
    };
    let answer = outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", printable(&format!("{error:#}")));
        Answer::CannotTell
    });
    ExitCode::from(answer as u8)
}

/// Files, registries and cluster objects supply text, and none of it may control the terminal.
fn printable(text: &str) -> String {
    let safe = |it: char| {
        if it.is_control() && it != '\n' { it.escape_unicode().to_string() } else { it.into() }
    };
    text.chars().map(safe).collect()
}

/// A reader that has had enough, such as `head`, is not an error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// `-` is standard input.
fn read(path: &Path) -> Result<String> {
    let read = || {
        let file = File::open(if path == "-" { Path::new("/dev/stdin") } else { path })?;
        let mut text = String::new();
        if file.metadata()?.len() <= MOST_FILE_BYTES
            && file.take(MOST_FILE_BYTES + 1).read_to_string(&mut text)? as u64 <= MOST_FILE_BYTES
        {
            return Ok(text);
        }
        bail!("it is over {} MiB", MOST_FILE_BYTES >> 20)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The API server is the bottleneck, so more threads would only cost memory on a large node.
fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let outcome = runtime.block_on(work);
    // A name look-up that hangs must not delay the exit.
    runtime.shutdown_background();
    outcome
}
