//! The life of a pod: what to do next, given the pod, its Workloads and the cluster. No I/O.

pub mod binding;
mod bypass;
mod ending;
mod eviction;
pub mod group;
mod history;
mod notice;
mod parking;
pub mod pod_state;
mod readiness;
pub mod reason;
mod release;
mod released;
mod requeue;
mod resubmission;
mod rules;
mod steering;
mod step;
mod submission;
pub mod timeout;
mod waiting;

pub use ending::TERMINATION_MARGIN;
pub use eviction::Eviction;
pub use history::predates_evidence;
pub use parking::{can_park, could_use_turn, may_want_turn};
pub use release::{Release, Ungating};
pub use requeue::{backdated_condition, reinstated_condition, requeued_conditions};
pub use resubmission::Resubmission;
pub use rules::{FreeQuota, Response, Rules};
pub use steering::can_exclude;
pub use step::{PodState, Step, next_step};
pub use submission::Submission;
pub use timeout::Timeout;

#[cfg(test)]
mod tests;
