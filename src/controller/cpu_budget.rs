//! Spaces out work that visits every pod or Workload.
//!
//! Each piece of work is followed by a pause in proportion to it. The work thus takes a small share
//! of a core, however large the cluster. After a quiet spell it starts at once.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const PAUSE_PER_WORK: u32 = 10;
/// Until a pause ends, decisions rest on outdated data.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct CpuBudget(Mutex<Instant>);

impl Default for CpuBudget {
    fn default() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl CpuBudget {
    /// Runs `work`, and lengthens the pause by a multiple of the time that it took.
    pub fn spend<T>(&self, work: impl FnOnce() -> T) -> T {
        let started = std::time::Instant::now();
        let result = work();
        self.charge(started.elapsed(), Instant::now());
        result
    }

    fn charge(&self, took: Duration, now: Instant) {
        let mut next = self.0.lock();
        *next = (now.max(*next) + took * PAUSE_PER_WORK).min(now + LONGEST_PAUSE);
    }

    pub fn available_at(&self) -> Instant {
        *self.0.lock()
    }

    pub fn is_available(&self) -> bool {
        self.available_at() <= Instant::now()
    }

    pub async fn wait(&self) {
        // A timer would round up to the next millisecond.
        if !self.is_available() {
            tokio::time::sleep_until(self.available_at()).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_add_up_to_a_limit_and_a_quiet_spell_earns_no_credit() {
        let budget = CpuBudget::default();
        let start = budget.available_at();
        let at = |millis| start + Duration::from_millis(millis);
        for (now, took, next) in
            [(0, 2, 20), (5, 3, 50), (900, 1, 910), (2000, 400, 6000), (2400, 400, 7400)]
        {
            budget.charge(Duration::from_millis(took), at(now));
            assert_eq!(budget.available_at(), at(next));
        }
    }
}
