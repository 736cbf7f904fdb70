//! The small domain types that every decision is made from. Nothing here does I/O.

mod admission;
mod charge;
pub mod check;
mod cluster;
mod cohort;
pub mod default_queue;
pub mod distribution;
mod dra;
pub mod gpu;
mod group;
mod kueue;
mod kueue_settings;
mod node;
mod node_labels;
mod occupancy;
mod pending_queue;
mod pod;
pub mod pod_inputs;
mod pod_options;
mod pod_sets;
pub mod provisioning;
mod quantity;
mod queue;
mod reports;
mod selector;
mod taint;
mod template;
mod threshold_queue;
mod timing;
pub mod unknown_values;
mod unmodelled;
mod version;
pub mod volume_affinity;
mod volumes;
pub mod webhook;
mod workload;

#[cfg(test)]
pub mod fixtures;

pub use admission::{Admission, Assignment, CohortRecord, Usage};
pub use charge::ChargeError;
pub use cluster::Cluster;
pub use cohort::{Cohort, Weight};
pub use dra::{DeviceClaim, DeviceRequest, Dra, GpuSlice};
pub use gpu::Gpu;
pub use group::{GroupId, GroupMembers, MemberSlot, Membership};
pub use kueue::{Kueue, KueueConfiguration, WorkloadSchema};
pub use kueue_settings::{
    AdmissionFairSharing, DeviceMapping, Factor, FairSharing, PreemptionStrategy, ResourceSettings,
    Transformation, WaitForPodsReady,
};
pub use node::{ContainerRuntime, Node};
pub use node_labels::NodeLabels;
pub use occupancy::{BoundPod, Occupancy, ReleasedPod, RoomOffer};
pub use pending_queue::PendingQueue;
pub use pod::{
    ADMISSION_GATE, AddedPlacement, Bypass, DEFAULT_SCHEDULER, Exemption, Notice, Phase, Pod,
    PodId, ResubmissionHistory,
};
pub use pod_options::{PodOptions, Topology};
pub use pod_sets::{PodSetInterner, PodSets};
pub use quantity::{Amounts, Quantity, add_to};
pub use queue::{
    ClusterQueue, Flavor, FlavorQuota, Fungibility, LocalQueue, OPT_IN_TAINTS_ANNOTATION,
    PreemptionPolicy, QueueingStrategy, ReclaimPolicy, ResourceGroup, StopPolicy, WhenCanBorrow,
    WhenCanPreempt,
};
pub use reports::{PodEvent, QueueReport};
pub use selector::{LabelSelector, Labels, NodeSelectorTerm, Operator, Requirement};
pub use taint::{Taint, Toleration, tolerated};
pub use template::{Container, REQUIRED_AFFINITY, Template};
pub use threshold_queue::ThresholdQueue;
pub use timing::{DeclaredTimes, JobTiming, PodTiming};
pub use version::{Version, VersionRange};
pub use volume_affinity::VolumeAffinity;
pub use volumes::{Claim, ClaimState, Known, PodClaim, PodVolumes, StorageClass, Volumes};
pub use workload::{
    AdmissionCheckState, Condition, Origin, Parking, PodSet, PodUpdate, Priority, PriorityClass,
    Workload, condition, eviction,
};

/// The key of a namespaced object in a map.
pub fn namespaced(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

/// A label value allows capitals, underscores and nothing at all; an object's name does not.
pub fn is_object_name(text: &str) -> bool {
    text.split('.').all(|part| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
    })
}

/// `a, b and 7 more`
pub fn first_few<T: AsRef<str>>(most: usize, names: impl IntoIterator<Item = T>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(most).map(|it| it.as_ref().to_owned()).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
