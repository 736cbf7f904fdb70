//! Stops the writes of a process that may have lost the Lease.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Until when this process may write. Without leader election there is no limit.
#[derive(Clone, Default)]
pub struct LeaseGuard(Option<Arc<Mutex<Instant>>>);

impl LeaseGuard {
    pub fn expired() -> Self {
        Self(Some(Arc::new(Mutex::new(Instant::now()))))
    }

    pub fn holds(&self) -> bool {
        self.0.as_ref().is_none_or(|end| Instant::now() < *end.lock())
    }

    pub fn extend_to(&self, deadline: Instant) {
        self.0.iter().for_each(|end| *end.lock() = deadline);
    }
}
