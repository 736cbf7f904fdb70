//! `tollgate completion`

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::{Answer, Cli, output::print};

#[derive(Args)]
pub struct CompletionArgs {
    /// For example, run `source <(tollgate completion bash)`
    shell: Shell,
}

pub fn run(args: &CompletionArgs) -> Result<Answer> {
    // Given standard output itself, this would panic on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "tollgate", &mut script);
    print(&String::from_utf8(script)?).map(|()| Answer::Yes)
}
