//! [`assess`] says what is true of a pod or a pod group, and [`plan`] turns that into writes.

mod assess;
mod assessment;
pub mod binding;
mod bypass;
pub mod check;
mod dispatched;
mod ending;
mod eviction;
mod fail_fast;
pub mod group;
mod ignored;
mod lone;
mod notice;
mod parking;
mod pinning;
mod plan;
pub mod prebuilt;
mod prior;
mod priority;
mod queued;
mod readiness;
pub mod reason;
mod release;
mod released;
mod requeue;
mod resubmission;
mod settings;
pub mod status;
mod steering;
mod submission;
pub mod timeout;

pub use assess::{Member, ReconcileInput, assess};
pub use assessment::{Assessment, PodAction, PodAssessment, WorkloadAction, WorkloadChange};
pub use bypass::BypassFinding;
pub use ending::TERMINATION_MARGIN;
pub use eviction::Eviction;
pub use ignored::{ignored_settings, ignored_settings_notice};
pub use notice::{gated_by, kueues_reason};
pub use parking::{can_park, could_use_room, waits_for_room};
pub use plan::{Plan, PodStep, plan};
pub use prior::predates_evidence;
pub use release::{Release, Ungating};
pub use requeue::{backdated_condition, reinstated_condition, requeued_conditions};
pub use resubmission::Resubmission;
pub use settings::{BypassResponse, EvictionSettings, FreeQuota};
pub use steering::can_exclude;
pub use submission::Submission;
pub use timeout::Timeout;

use self::{
    assess::{Assessor, PodState},
    ending::Termination,
    notice::WaitReasons,
    submission::PendingPod,
};

#[cfg(test)]
mod tests;
