//! Kueue's admission rules: which Workloads to admit, leave pending or evict. No I/O.
//!
//! [`Admitter`] makes the decisions, by one of two sets of [`Rules`]. The embedded admitter follows
//! Kueue for the features that it has, and refuses a queue that uses any other. Simulations and
//! forecasts also follow Kueue's configuration, Cohorts and topologies. The simulator keeps one
//! admitter for a whole run, and [`decide_with`] builds one from the Workloads of a cluster.

mod admitter;
mod backlog;
mod balances;
mod borrowers;
mod claims;
mod cohort;
mod cohort_quota;
mod cycle;
mod decision;
mod departed;
mod dormant;
mod fair_sharing;
mod flavors;
mod forecast;
mod holders;
mod ledger;
mod order;
mod past_usage;
mod pending;
mod preemption;
mod readiness;
mod recharge;
mod released;
mod request;
mod rules;
mod status;
mod topology;
mod tree;

pub use admitter::{Admitter, AdmitterAction, HeldQuota};
pub use balances::{Balances, Holding};
#[cfg(test)]
pub use decision::decide;
pub use decision::{
    Decision, by_urgency, cluster_queue_for, decide_with, drain, holding, overtime, stop,
};
pub use departed::{cohort_record, outdated_records};
pub use dormant::MOST_ALWAYS_AWAKE;
pub use fair_sharing::Share;
pub use forecast::{
    AdmissionForecast, Forecaster, line_of, line_order, open_to_all, pending_workloads,
    usage_settings,
};
pub use ledger::{Ledger, is_overdrawn};
pub use order::{is_waiting_for_preempted, queue_order_timestamp, tie_break};
pub use readiness::{cohort_malformation, malformation};
pub use released::{ReleasedPods, pods_of};
pub use request::FlavorAssignment;
pub use rules::Rules;
pub use status::{QueueStatus, WorkloadsByQueue};

#[cfg(test)]
mod tests;
