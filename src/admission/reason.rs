//! Every reason that Tollgate puts in a pod's conditions and Events. They are public interface.

/// Declares reasons and lists them, so that metrics can be labelled with these and no others.
macro_rules! reasons {
    ($(#[$doc:meta])* $list:ident: $($name:ident = $text:literal,)+) => {
        $(pub const $name: &str = $text;)+
        $(#[$doc])*
        pub const $list: &[&str] = &[$($name),+];
    };
}

reasons! {
    /// The pod waits, and nobody needs to act.
    QUEUED:
    PENDING = "Pending",
    ADMISSION_CHECKS_PENDING = "AdmissionChecksPending",
    ADMISSION_GATED = "AdmissionGated",
    GROUP_INCOMPLETE = "GroupIncomplete",
    NO_ROOM = "NoRoom",
}

reasons! {
    /// The pod waits until someone changes something.
    HELD:
    CANNOT_STEER = "CannotSteer",
    DEACTIVATED = "Deactivated",
    EVICTION_BLOCKED = "EvictionBlocked",
    GROUP_MEMBER_HELD = "GroupMemberHeld",
    INCOMPATIBLE_IMAGE = "IncompatibleImage",
    INVALID_GROUP = "InvalidPodGroup",
    INVALID_QUEUE_NAME = "InvalidQueueName",
    INVALID_SETTING = "InvalidSetting",
    INVALID_SPEC = "InvalidCompatibilitySpec",
    MIXED_NODE_CLASS = "MixedNodeClass",
    NOT_QUEUED = "NotQueued",
    NO_MATCHING_FLAVOR = "NoMatchingFlavor",
    PRIORITY_CLASS_NOT_FOUND = "PriorityClassNotFound",
    QUEUE_NOT_READY = "QueueNotReady",
    REQUEST_TOO_LARGE = "RequestTooLarge",
    RUNNING_WITHOUT_QUOTA = "RunningWithoutQuota",
    SURPLUS_MEMBER = "SurplusGroupMember",
    UNKNOWN_COMPATIBILITY = "UnknownCompatibility",
    VOLUME_NOT_READY = "VolumeNotReady",
    WORKLOAD_FINISHED = "WorkloadFinished",
    WORKLOAD_NOT_FOUND = "WorkloadNotFound",
    WRITE_REFUSED = "WriteRefused",
}

reasons! {
    /// The pod has its quota.
    AFTER_ADMISSION:
    ADMITTED = "Admitted",
    DISPATCHED = "Dispatched",
    NOT_PLACED = "NotPlaced",
    QUEUE_LABEL_IGNORED = "QueueLabelIgnored",
    TIME_LIMIT_IGNORED = "TimeLimitIgnored",
}

reasons! {
    /// Ways of using, or being able to use, quota that the pod does not hold.
    BYPASSES:
    ADMISSION_LOST = "AdmissionLost",
    NODE_NAME = "NodeName",
    ON_UNTAINTED_NODE = "OnUntaintedNode",
    OWN_TOLERATION = "OwnToleration",
    QUOTA_FREED_EARLY = "QuotaFreedEarly",
    RESIZED = "Resized",
    UNTAINTED_NODE_IN_REACH = "UntaintedNodeInReach",
    WILDCARD_TOLERATION = "WildcardToleration",
}

reasons! {
    /// Why Tollgate deletes a pod.
    EVICTIONS:
    BYPASSED = "Bypassed",
    EVICTED = "Evicted",
    PLACEMENT_TIMEOUT = "PlacementTimeout",
    PREEMPTED = "Preempted",
}

// Events only.
pub const DOUBTFUL_COMPATIBILITY: &str = "DoubtfulCompatibility";
pub const FORCED_BINDING: &str = "ForcedBinding";
pub const NODE_SELECTOR_IGNORED: &str = "NodeSelectorIgnored";
pub const NOT_PINNED: &str = "NotPinned";
pub const NOT_RESUBMITTED: &str = "NotResubmitted";
pub const NO_FLAVOR_ASSIGNED: &str = "NoFlavorAssigned";
pub const RESUBMITTED: &str = "Resubmitted";
pub const SETTING_IGNORED: &str = "SettingIgnored";
pub const STEERED: &str = "Steered";
pub const STUCK_TERMINATING: &str = "StuckTerminating";
pub const TAINT_WAIVED: &str = "TaintWaived";
pub const UNTAINTED_NODE: &str = "UntaintedNode";
pub const VOLUMES_UNREAD: &str = "VolumesUnread";
