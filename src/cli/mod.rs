//! The command line, one file per command.

mod crds;
mod run;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    /// Print the embedded admitter's CRDs, as in config/embedded/crds
    Crds,
}

/// Runs the `tollgate` command with this process's arguments.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => run::run(*arguments),
        Command::Crds => crds::print(),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}
