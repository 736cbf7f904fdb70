//! What an administrator chooses about the deleting of pods and the freeing of quota.

use jiff::SignedDuration;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BypassResponse {
    /// Set a condition, emit an Event and count it
    #[default]
    Report,
    /// Also delete the pod
    Delete,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FreeQuota {
    /// As soon as Tollgate has deleted the pod, while it is still stopping
    OnDelete,
    /// When the pod has stopped, or 10 s after its grace period at the latest
    #[default]
    AfterGrace,
    /// Only when the pod has stopped, however long that takes
    OnStop,
}

impl FreeQuota {
    pub const ALL: [Self; 3] = [Self::OnDelete, Self::AfterGrace, Self::OnStop];

    /// As flags, the Lease and scenario files spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::OnDelete => "on-delete",
            Self::AfterGrace => "after-grace",
            Self::OnStop => "on-stop",
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct EvictionSettings {
    pub on_bypass: BypassResponse,
    pub on_resize: BypassResponse,
    pub free_quota: FreeQuota,
    /// How long a released pod may go without a node. `None` is for ever.
    pub placement_timeout: Option<SignedDuration>,
}
