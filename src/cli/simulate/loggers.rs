//! Writes metrics where a configuration of k8s-cluster-simulator asks for them.

use std::{fs::File, io::Write, path::Path};

use anyhow::{Context, Result, ensure};

use crate::{
    cli::{
        flags::Output,
        output::{one_line, print, print_stderr, printable_json},
    },
    sim::{
        Simulator,
        kubesim::{Config, Destination, Format},
    },
};

/// A pod that runs for years would otherwise fill the disk.
const MOST_RECORDS: usize = 100_000;

enum Sink {
    Stdout,
    Stderr,
    File(File),
}

pub struct Loggers<'a> {
    config: Option<&'a Config>,
    sinks: Vec<(Sink, Format)>,
}

impl<'a> Loggers<'a> {
    /// `check_path` refuses a file that must not be overwritten.
    pub fn open(
        config: Option<&'a Config>,
        output: Output,
        check_path: impl Fn(&Path) -> Result<()>,
    ) -> Result<Self> {
        let open = |(destination, format): &(Destination, Format)| {
            let sink = match destination {
                Destination::Stdout if output == Output::Text => Sink::Stdout,
                Destination::Stdout | Destination::Stderr => Sink::Stderr,
                Destination::File(path) => {
                    check_path(path)?;
                    let context = || format!("cannot write {}", path.display());
                    Sink::File(File::create(path).with_context(context)?)
                }
            };
            Ok((sink, *format))
        };
        let sinks = config.iter().flat_map(|it| &it.loggers).map(open).collect::<Result<_>>()?;
        Ok(Self { config, sinks })
    }

    pub fn is_quiet(&self) -> bool {
        self.sinks.iter().all(|it| matches!(it.0, Sink::File(_)))
    }

    pub fn has_json_on_stdout(&self) -> bool {
        self.sinks.iter().any(|it| matches!(it, (Sink::Stdout, Format::Json)))
    }

    /// Runs for as long as there are records to write. Returns whether that was cancelled.
    pub fn follow(&mut self, simulator: &mut Simulator, until: Option<u64>) -> Result<bool> {
        let Some(config) = self.config.filter(|_| !self.sinks.is_empty()) else { return Ok(false) };
        let records =
            std::iter::from_fn(|| config.next_record(simulator, until.unwrap_or(u64::MAX)));
        for (index, record) in records.enumerate() {
            ensure!(
                index < MOST_RECORDS,
                "the run needs over {MOST_RECORDS} records of metrics; raise metricsTick, or use --until"
            );
            for (sink, format) in &mut self.sinks {
                let clean = if *format == Format::Json { printable_json } else { one_line };
                let text: String =
                    record.lines(*format)?.iter().map(|it| clean(it) + "\n").collect();
                match sink {
                    Sink::Stdout => print(&text)?,
                    Sink::Stderr => print_stderr(&text),
                    Sink::File(file) => {
                        file.write_all(text.as_bytes()).context("cannot write metrics")?
                    }
                }
            }
        }
        Ok(simulator.is_cancelled)
    }
}
