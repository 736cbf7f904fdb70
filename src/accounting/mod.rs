//! Who has used what: the counters that the controller keeps, and the hours read back from them.
//! No I/O.

mod charge;
mod ending;
mod meter;
pub mod report;
mod totals;

pub use charge::Charge;
pub use ending::Ending;
pub use meter::{Meter, Run};
pub use totals::{Totals, WAIT_BUCKETS};

/// The names of the counters, between `tollgate_` and `_total`.
pub const USED: &str = "resource_seconds";
pub const LOST: &str = "preempted_resource_seconds";

#[cfg(test)]
mod tests;
