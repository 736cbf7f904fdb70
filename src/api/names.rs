//! Labels, annotations and condition types. Ours are public interface and never change meaning.

/// The ConfigMap in which a namespace finds the estimates for its own Workloads.
pub const ESTIMATES: &str = "tollgate-estimates";
/// The ConfigMap that holds a recent copy of all NodeFeatures, for the next start.
pub const FEATURE_CHECKPOINT: &str = "tollgate-node-features";
/// The Lease whose `renewTime` says up to when usage has been reported to Prometheus.
pub const USAGE_LEASE: &str = "tollgate-usage";

pub const QUEUE_LABEL: &str = "tollgate.dev/queue";
/// Our marker on a Workload. Its value is the pod's UID.
pub const POD_UID_LABEL: &str = "tollgate.dev/pod-uid";
/// On a Workload, so that its pod can be found after an orphaning delete.
pub const POD_NAME_ANNOTATION: &str = "tollgate.dev/pod-name";
/// On a Workload that Tollgate has made inactive, and will make active again.
pub const PARKED_ANNOTATION: &str = "tollgate.dev/parked";
pub const BACK_OFFS_ANNOTATION: &str = "tollgate.dev/back-offs";
/// On a job's Workload that the admission check has changed: `steered` or `held`.
pub const CHECK_LABEL: &str = "tollgate.dev/image-check";
/// On such a Workload: what was changed, so that it can be changed back.
pub const CHECK_EDITS_ANNOTATION: &str = "tollgate.dev/image-check-edits";
/// On a ResourceFlavor to which no autoscaler adds nodes.
pub const FIXED_POOL_ANNOTATION: &str = "tollgate.dev/fixed-pool";
/// On a prebuilt Workload that Tollgate has adopted. It holds the UID, so that a copy is not adopted.
pub const ADOPTED_ANNOTATION: &str = "tollgate.dev/adopted";
/// On the Workload of a pod group: the group's name. A name too long for a label is an annotation too.
pub const GROUP_LABEL: &str = "tollgate.dev/pod-group";
/// On the Workload of a pod group: which pod has which slot.
pub const MEMBERS_ANNOTATION: &str = "tollgate.dev/seats";
/// On a member that succeeded in a run of its group that failed.
pub const CARRIED_OVER_ANNOTATION: &str = "tollgate.dev/carried-over";
/// On the Lease: the leader's flags that its verdicts depend on.
pub const SETTINGS_ANNOTATION: &str = "tollgate.dev/settings";
pub const SPEC_LABEL: &str = "tollgate.dev/compatibility-spec";
pub const SKIP_CHECK_ANNOTATION: &str = "tollgate.dev/skip-image-check";
pub const PIN_IMAGES_ANNOTATION: &str = "tollgate.dev/pin-images";
/// On a Workload and on a waiting pod: what registries have said about the images.
pub const EVIDENCE_ANNOTATION: &str = "tollgate.dev/image-platforms";
pub const EMBEDDED_CRD_LABEL: &str = "tollgate.dev/embedded";
pub const REVOKED_LABEL: &str = "tollgate.dev/revoked";
pub const FAIL_FAST_ANNOTATION: &str = "tollgate.dev/fail-fast";
pub const RESUBMIT_ANNOTATION: &str = "tollgate.dev/resubmit";
/// On the new pod. Its value is the UID of the pod that it follows.
pub const RESUBMITTED_ANNOTATION: &str = "tollgate.dev/resubmitted-from";
/// On the new pod: its back-off, and where the pods before it got no node.
pub const RESUBMISSION_ANNOTATION: &str = "tollgate.dev/resubmission";
/// On a saved copy: the queueing time that the new pod inherits.
pub const QUEUED_SINCE_ANNOTATION: &str = "tollgate.dev/queued-since";
/// On the ConfigMap of a scheduler that asks our extender. Its value is the scheduler's name.
pub const SCHEDULER_LABEL: &str = "tollgate.dev/scheduler-name";
/// Changed to make the second scheduler retry a pod.
pub const RETRY_ANNOTATION: &str = "tollgate.dev/retried-at";
/// On the NodeFeatureGroups that mirror specs. The annotation says where the spec comes from.
pub const MIRROR_LABEL: &str = "tollgate.dev/mirrored-spec";
pub const ORIGIN_ANNOTATION: &str = "tollgate.dev/spec-origin";
/// The objections that `tollgate bind --force` overrode.
pub const FORCED_ANNOTATION: &str = "tollgate.dev/forced-binding";

// The record of a release, on the pod.
pub const WORKLOAD_ANNOTATION: &str = "tollgate.dev/workload";
pub const WORKLOAD_UID_ANNOTATION: &str = "tollgate.dev/workload-uid";
pub const FLAVORS_ANNOTATION: &str = "tollgate.dev/flavors";
pub const VERDICT_ANNOTATION: &str = "tollgate.dev/image-verdict";
pub const VERDICT_REASON_ANNOTATION: &str = "tollgate.dev/image-verdict-reason";
pub const DOUBT_ANNOTATION: &str = "tollgate.dev/image-doubt";
/// The containers whose image the release pinned to a digest.
pub const PINNED_ANNOTATION: &str = "tollgate.dev/pinned-containers";
pub const RELEASED_AT_ANNOTATION: &str = "tollgate.dev/released-at";
pub const NARROWING_ANNOTATION: &str = "tollgate.dev/added-placement";
/// A hash of the scheduler's last refusal before the release, so that a later one is recognised.
pub const EARLIER_REFUSAL_ANNOTATION: &str = "tollgate.dev/earlier-refusal";
pub const RELEASE_RECORD: [&str; 11] = [
    DOUBT_ANNOTATION,
    PINNED_ANNOTATION,
    KUEUE_WORKLOAD_ANNOTATION,
    EARLIER_REFUSAL_ANNOTATION,
    NARROWING_ANNOTATION,
    WORKLOAD_ANNOTATION,
    WORKLOAD_UID_ANNOTATION,
    FLAVORS_ANNOTATION,
    VERDICT_ANNOTATION,
    VERDICT_REASON_ANNOTATION,
    RELEASED_AT_ANNOTATION,
];

pub const ADMITTED_CONDITION: &str = "tollgate.dev/Admitted";
pub const BYPASS_CONDITION: &str = "tollgate.dev/Bypass";
/// Its transition time is when the pod was first queued. Tenants cannot write conditions.
pub const PLACE_CONDITION: &str = "tollgate.dev/KeepsPlaceInLine";
pub const DISRUPTION_CONDITION: &str = "DisruptionTarget";
/// Kueue's own integration sets this before it deletes a pod.
pub const TERMINATION_CONDITION: &str = "TerminationTarget";

pub const ADMISSION_TAINT_KEY: &str = "kueue.x-k8s.io/kueue-admission";
pub const KUEUE_QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";
pub const KUEUE_PRIORITY_CLASS_LABEL: &str = "kueue.x-k8s.io/priority-class";
pub const KUEUE_GROUP_LABEL: &str = "kueue.x-k8s.io/pod-group-name";
pub const GROUP_TOTAL_ANNOTATION: &str = "kueue.x-k8s.io/pod-group-total-count";
pub const ANY_TOPOLOGY_ANNOTATION: &str = "kueue.x-k8s.io/podset-unconstrained-topology";
/// On a Workload: the limit that its pods asked for, so that someone else's is not undone.
pub const TIME_LIMIT_ANNOTATION: &str = "tollgate.dev/time-limit";
pub const GATED_BY_ANNOTATION: &str = "kueue.x-k8s.io/admission-gated-by";
pub const KUEUE_WORKLOAD_ANNOTATION: &str = "kueue.x-k8s.io/workload";
/// On a pod whose Deployment, StatefulSet or the like Kueue has taken.
pub const KUEUE_PARENT_ANNOTATION: &str = "kueue.x-k8s.io/pod-suspending-parent";
// What Kueue labels a pod with as it starts.
pub const POD_SET_LABEL: &str = "kueue.x-k8s.io/podset";
pub const LOCAL_QUEUE_LABEL: &str = "kueue.x-k8s.io/local-queue-name";
pub const CLUSTER_QUEUE_LABEL: &str = "kueue.x-k8s.io/cluster-queue-name";
pub const WORKER_POD_LABEL: &str = "kueue.x-k8s.io/multikueue-worker-workload-pod";
/// On the copies that MultiKueue makes on a worker cluster.
pub const MULTIKUEUE_ORIGIN_LABEL: &str = "kueue.x-k8s.io/multikueue-origin";
pub const KUEUE_FINALIZER: &str = "kueue.x-k8s.io/resource-in-use";

// For the simulator.
pub const SIMULATION_VERSION: &str = "tollgate.dev/v1alpha1";
pub const PHASES_ANNOTATION: &str = "simSpec";
pub const COPIES_ANNOTATION: &str = "tollgate.dev/copies";
pub const SUBMIT_AT_ANNOTATION: &str = "tollgate.dev/submit-at";
pub const SUBMIT_EVERY_ANNOTATION: &str = "tollgate.dev/submit-every";
/// On a Workload, as JSON by pod set: the nodes of its pods, and how many have yet to succeed.
pub const NODES_ANNOTATION: &str = "tollgate.dev/nodes";
pub const COMPLETIONS_ANNOTATION: &str = "tollgate.dev/completions";
pub const RUN_FOR_ANNOTATION: &str = "tollgate.dev/run-for";

pub const LEASE: &str = "tollgate";
pub const KUEUE_NAMESPACE: &str = "kueue-system";
pub const NFD_NODE_LABEL: &str = "nfd.node.kubernetes.io/node-name";
pub const NFD_NAMESPACE: &str = "node-feature-discovery";

/// Selectors cannot say "or", so each queue label needs a list or a watch.
pub fn queue_selectors() -> [String; 2] {
    [QUEUE_LABEL.into(), format!("{KUEUE_QUEUE_LABEL},!{QUEUE_LABEL}")]
}

pub const MOST_LABEL_VALUE_BYTES: usize = 63;

/// The start of an object's name, still ending in a letter or digit.
pub fn shortened(name: &str, most: usize) -> &str {
    name[..name.floor_char_boundary(most)].trim_end_matches(['.', '-'])
}

/// The start of any text, in the characters that every kind of name allows.
pub fn slug(text: &str, most: usize) -> String {
    let plain = |it: char| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '-' };
    text.chars().take(most).map(plain).collect()
}

/// Ten hexadecimal digits that stand for `text` in a name.
pub fn hash(text: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
    digest.as_ref()[..5].iter().map(|byte| format!("{byte:02x}")).collect()
}
