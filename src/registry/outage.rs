//! Distinguishes a host that is briefly down from one that stays down.

use std::time::Duration;

use tokio::time::Instant;

use super::Error;

/// How long a request waits for a host that is known to be down.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Failures further apart than this belong to different outages.
const MEMORY: Duration = Duration::from_secs(60);

/// The recent results of one kind of request to one host.
#[derive(Default)]
pub struct HostHealth {
    answered: Option<Instant>,
    outage: Option<Outage>,
}

/// A run of failures with no answer among them.
struct Outage {
    since: Instant,
    last_failure: Instant,
    error: Error,
}

#[derive(Debug, PartialEq)]
pub enum Availability {
    /// It is up, or has not been failing for long.
    Usable,
    /// It is down, but may have come back: one short try will tell.
    NeedsProbe,
    /// It has only just failed the look-ups that were ahead of this one.
    Down(Error),
}

impl HostHealth {
    pub fn answered(&mut self, now: Instant) {
        *self = Self { answered: Some(now), outage: None };
    }

    pub fn failed(&mut self, sent: Instant, now: Instant, error: Error) {
        let start = self.answered.map_or(sent, |answered| answered.max(sent));
        let since = self.outage_at(sent).map_or(start, |it| it.since);
        self.outage = Some(Outage { since, last_failure: now, error });
    }

    /// For a look-up that was queued at `queued`. It fails unsent only if the host has failed since
    /// then. That way a host that has come back fails no new look-up, and a few broken images do
    /// not fail all the others.
    pub fn availability(&self, queued: Instant, now: Instant, grace: Duration) -> Availability {
        let Some(outage) = self.outage_at(now).filter(|it| it.last_failure >= it.since + grace)
        else {
            return Availability::Usable;
        };
        let was_probed = outage.last_failure >= queued.max(outage.since + grace) + PROBE_TIMEOUT;
        if was_probed && now < outage.last_failure + PROBE_TIMEOUT {
            Availability::Down(outage.error.clone())
        } else {
            Availability::NeedsProbe
        }
    }

    fn outage_at(&self, time: Instant) -> Option<&Outage> {
        self.outage.as_ref().filter(|it| time < it.last_failure + MEMORY)
    }
}
