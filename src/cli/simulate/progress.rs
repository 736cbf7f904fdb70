//! A progress bar on a terminal, and Ctrl-C.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::{task::JoinHandle, time::Instant};

use crate::sim::Handle;

/// A run that is over by then shows no bar.
const DELAY: Duration = Duration::from_secs(1);
const PERIOD: Duration = Duration::from_millis(200);

/// Dropping this removes the bar and stops listening for Ctrl-C.
pub struct Watcher(JoinHandle<()>, ProgressBar);

pub fn watch(runs: Vec<Handle>, shows_bar: bool) -> Watcher {
    let bar = if shows_bar { ProgressBar::no_length() } else { ProgressBar::hidden() };
    let style =
        ProgressStyle::with_template("[{bar:40}] {human_pos} of {human_len} pods have ended");
    bar.set_style(style.unwrap_or(ProgressStyle::default_bar()).progress_chars("#."));
    let own = bar.clone();
    let watch = async move {
        let mut ticks = tokio::time::interval_at(Instant::now() + DELAY, PERIOD);
        loop {
            tokio::select! {
                _ = tokio::signal::ctrl_c() => runs.iter().for_each(Handle::cancel),
                _ = ticks.tick() => {
                    let (ended, all) = runs.iter().map(Handle::progress).fold((0, 0), |a, b| (a.0 + b.0, a.1 + b.1));
                    own.set_length(all as u64);
                    own.set_position(ended as u64);
                }
            }
        }
    };
    Watcher(tokio::spawn(watch), bar)
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.0.abort();
        self.1.finish_and_clear();
    }
}
