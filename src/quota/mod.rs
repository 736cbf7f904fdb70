//! The embedded admitter: which Workloads to admit, leave pending or evict. No I/O.
//!
//! It follows Kueue for the features that it has, and refuses a queue that uses any other.
//! [`Admitter`] makes the decisions. The simulator keeps one for a whole run, and [`decide_with`] builds
//! one from the Workloads of a cluster.

#![allow(dead_code, unused_imports)]

mod admitter;
mod cohort;
mod cohort_quota;
mod decision;
mod departed;
mod flavors;
mod forecast;
mod ledger;
mod order;
mod preemption;
mod readiness;
mod recharge;
mod released;
mod request;
mod status;

pub use admitter::{Admitter, AdmitterAction, HeldQuota, Rules};
#[cfg(test)]
pub use decision::decide;
pub use decision::{Decision, by_urgency, cluster_queue_for, decide_with, drain, overtime};
pub use departed::{cohort_record, outdated_records};
pub use forecast::{AdmissionForecast, forecast, holders, pending_workloads};
pub use ledger::{Ledger, is_overdrawn};
pub use order::is_waiting_for_preempted;
pub use readiness::{cohort_malformation, malformation};
pub use released::{ReleasedPods, pods_of};
pub use request::FlavorAssignment;
pub use status::{QueueStatus, WorkloadsByQueue};

#[cfg(test)]
mod tests;
