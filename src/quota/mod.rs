//! The embedded admitter: which Workloads to admit, leave pending or evict. No I/O.
//!
//! It follows Kueue for the features that it has, and refuses a queue that uses any other.

mod assignment;
mod cycle;
mod forecast;
mod ledger;
mod readiness;
mod status;

pub use assignment::Offer;
pub use cycle::{Decision, decide};
pub use forecast::{forecast, holders, line};
pub use ledger::Ledger;
pub use status::{QueueStatus, cluster_queue_status, local_queue_status};

#[cfg(test)]
mod tests;
