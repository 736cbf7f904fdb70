//! The life of a pod: what to do next, given the pod, its Workloads and the cluster. No I/O.

pub mod binding;
mod bypass;
mod ending;
mod eviction;
pub mod group;
mod notice;
pub mod reason;
mod release;
mod released;
mod requeue;
mod rules;
pub mod standing;
mod steering;
mod step;
mod submission;
mod waiting;

pub use eviction::{Eviction, Sequel};
pub use release::{Release, Ungating};
pub use requeue::requeued_conditions;
pub use rules::{FreeQuota, Response, Rules};
pub use steering::can_exclude;
pub use step::{Step, Subject, next_step};
pub use submission::Submission;

#[cfg(test)]
mod tests;
