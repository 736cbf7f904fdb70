//! Keeps one account's requests to one host within that host's rate limit.

use std::{
    collections::HashMap,
    time::{Duration, SystemTime},
};

use parking_lot::Mutex;
use reqwest::header::{HeaderMap, RETRY_AFTER};
use tokio::time::{Instant, sleep_until};

use super::hosts::RequestKind;

pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// For a 429 that names no time. The pause doubles for as long as nothing gets through.
const FIRST_GUESS: Duration = Duration::from_secs(1);
const LONGEST_GUESS: Duration = Duration::from_secs(8);
const SHORTEST_GAP: Duration = Duration::from_millis(50);
const LONGEST_GAP: Duration = Duration::from_secs(2);
/// A limit that has not been met for this long is forgotten.
const MEMORY: Duration = Duration::from_secs(60);

pub(super) struct Throttle {
    /// Fair, so that requests go in the order in which they came.
    queue: tokio::sync::Mutex<()>,
    state: Mutex<ThrottleState>,
}

struct ThrottleState {
    paused_until: Instant,
    /// Until then, requests fail instead of waiting.
    given_up_until: Instant,
    last_sent: Instant,
    /// The least time between two requests. Without it, each pause would end in a burst that causes
    /// the next pause.
    gap: Duration,
    /// The pauses since a request of each kind last got through. Docker Hub goes on answering HEAD
    /// when an account has used up its pulls, and that is no progress.
    stalled: HashMap<RequestKind, Duration>,
}

impl ThrottleState {
    fn new(now: Instant) -> Self {
        let (gap, stalled) = Default::default();
        Self { paused_until: now, given_up_until: now, last_sent: now, gap, stalled }
    }

    /// Fails with the time of the next turn if it is too early to send.
    fn take_turn(&mut self, now: Instant) -> Result<(), Instant> {
        if now > self.paused_until + MEMORY {
            *self = Self::new(now);
        }
        let next = self.paused_until.max(self.last_sent + self.gap);
        if now < next {
            return Err(next);
        }
        self.last_sent = now;
        Ok(())
    }
}

impl Throttle {
    pub fn new() -> Self {
        Self { queue: Default::default(), state: ThrottleState::new(Instant::now()).into() }
    }

    /// Whether a request may be sent at once.
    pub fn try_turn(&self) -> bool {
        self.state.lock().take_turn(Instant::now()).is_ok()
    }

    /// Waits until a request may be sent. False if the pause is too long to wait for.
    pub async fn turn(&self) -> bool {
        let _head_of_queue = self.queue.lock().await;
        loop {
            let next = {
                let (mut state, now) = (self.state.lock(), Instant::now());
                match state.take_turn(now) {
                    Ok(()) => return true,
                    Err(_) if now < state.given_up_until => return false,
                    Err(next) => next,
                }
            };
            sleep_until(next).await;
        }
    }

    pub fn accepted(&self, kind: &RequestKind) {
        let mut state = self.state.lock();
        state.stalled.remove(kind);
        state.gap =
            Some(state.gap * 19 / 20).filter(|it| *it > SHORTEST_GAP / 10).unwrap_or_default();
    }

    /// Pauses the account. Pauses count against `longest_wait`; time spent queued does not.
    pub fn refused(&self, kind: &RequestKind, asked: Option<Duration>, longest_wait: Duration) {
        let (state, now) = (&mut *self.state.lock(), Instant::now());
        let stalled = state.stalled.entry(kind.clone()).or_default();
        // Requests that were under way together are refused together, and that counts once.
        let length = if now < state.paused_until {
            asked.unwrap_or_default()
        } else {
            state.gap = (state.gap * 3 / 2).clamp(SHORTEST_GAP, LONGEST_GAP);
            asked.unwrap_or((*stalled).clamp(FIRST_GUESS, LONGEST_GUESS)).max(state.gap)
        };
        let end = state.paused_until.max(now + length);
        if length <= longest_wait {
            *stalled += end - state.paused_until.max(now);
        }
        if length.max(*stalled) > longest_wait {
            state.given_up_until = end;
        }
        state.paused_until = end;
    }
}

/// How long the host wants to be left alone, if it says.
pub fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until =
        || Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default());
    Some(text.parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST_PAUSE))
}
