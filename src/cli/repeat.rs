//! `--watch`, for the commands that show a state.

use std::{io::IsTerminal, time::Duration};

use anyhow::Result;
use tokio::time::Instant;

use super::{
    Answer,
    flags::Output,
    output::{note, try_print},
};

const PERIOD: Duration = Duration::from_secs(2);
/// Each refresh lists every queued pod and Workload, so the pause after it grows with the time that it took.
const PAUSE_FACTOR: u32 = 10;
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub struct Frame {
    pub text: String,
    pub json: String,
    /// Unless this changes, the frame is shown again only on a terminal.
    pub essence: String,
}

/// Shows one frame or, if it `watches`, every change until the reader has gone.
pub async fn show(
    watches: bool,
    output: Output,
    read: impl AsyncFn() -> Result<Frame>,
) -> Result<Answer> {
    let redraws = watches && output == Output::Text && std::io::stdout().is_terminal();
    let mut shown = None;
    loop {
        let started = Instant::now();
        match read().await {
            Ok(Frame { text, json, essence }) => {
                let next = match output {
                    Output::Text if redraws => format!("{CLEAR_SCREEN}{text}"),
                    _ if shown.as_ref() == Some(&essence) => String::new(),
                    Output::Text if shown.is_some() => format!("\n{text}"),
                    Output::Text => text,
                    Output::Json => json,
                };
                shown = Some(essence);
                if !try_print(&next)? || !watches {
                    return Ok(Answer::Yes);
                }
            }
            Err(error) if shown.is_none() => return Err(error),
            Err(error) => note(&format!("{error:#}")),
        }
        tokio::time::sleep(PERIOD.max(started.elapsed().min(PERIOD) * PAUSE_FACTOR)).await;
    }
}
