//! `tollgate lint`

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use serde_json::json;

use super::{Answer, flags::Output, output::printable};
use crate::{
    api::files::{self, SpecText},
    compat::lint::{LintLevel, Problem, lint},
};

#[derive(Args)]
pub struct LintArgs {
    /// Specs, or manifests of ConfigMaps that hold them; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,

    #[arg(short, long, value_enum, default_value_t = Output::Text)]
    output: Output,
}

pub fn run(args: &LintArgs) -> Result<Answer> {
    let (mut lines, mut entries) = (String::new(), Vec::new());
    for path in &args.files {
        let (file, before) = (path.display().to_string(), entries.len());
        for SpecText { place, text, faults } in files::specs(&super::read(path)?) {
            let error = |message| Problem { severity: LintLevel::Error, message };
            let in_spec = text.map_or_else(|it| vec![error(it)], |it| lint(&it));
            let whole_place = place.as_ref().map_or(file.clone(), |it| format!("{file}, {it}"));
            for problem in faults.into_iter().map(error).chain(in_spec) {
                lines += &format!("{whole_place}: {problem}\n");
                entries.push(json!({
                    "file": file,
                    "place": place,
                    "severity": problem.severity,
                    "message": problem.message,
                }));
            }
        }
        if entries.len() == before {
            lines += &format!("{file}: no problems\n");
        }
    }
    args.output.print(&json!({"problems": entries}), || printable(&lines))?;
    Ok(if entries.is_empty() { Answer::Yes } else { Answer::No })
}
