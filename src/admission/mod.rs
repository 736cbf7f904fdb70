//! The life of a pod: what to do next, given the pod, its Workloads and the cluster. No I/O.

mod notice;
mod release;
mod requeue;
mod steering;
mod step;
mod submission;

pub use notice::reason;
pub use release::Release;
pub use requeue::requeued_conditions;
pub use step::{Step, Subject, next_step};
pub use submission::Submission;

#[cfg(test)]
mod tests;
