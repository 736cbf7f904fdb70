//! A Kueue Workload, whichever API version it was read in.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Admission, Amounts, CohortRecord, DeclaredTimes, GroupMembers, Labels, MemberSlot, PodId,
    PodSets, Template, Toleration, Topology, namespaced, quantity::combine,
};

/// Kueue's condition types.
pub mod condition {
    pub const ACTIVE: &str = "Active";
    pub const ADMITTED: &str = "Admitted";
    pub const DEACTIVATION_TARGET: &str = "DeactivationTarget";
    pub const EVICTED: &str = "Evicted";
    pub const FINISHED: &str = "Finished";
    /// Our own. It names the slots of a large group whose pods have succeeded.
    pub const MEMBERS_SUCCEEDED: &str = "tollgate.dev/MembersSucceeded";
    pub const PODS_READY: &str = "PodsReady";
    pub const PREEMPTED: &str = "Preempted";
    pub const QUOTA_RESERVED: &str = "QuotaReserved";
    pub const REQUEUED: &str = "Requeued";
    pub const WAITING_FOR_REPLACEMENT: &str = "WaitingForReplacementPods";
}

/// Kueue's reasons for the Evicted condition.
pub mod eviction {
    pub const ADMISSION_CHECK: &str = "AdmissionCheck";
    pub const CLUSTER_QUEUE_STOPPED: &str = "ClusterQueueStopped";
    /// Also the prefix of reasons that name a cause.
    pub const DEACTIVATED: &str = "Deactivated";
    /// The prefix for a deactivation that is Kueue's own doing.
    pub const DEACTIVATED_BY_KUEUE: &str = "DeactivatedDueTo";
    /// What `DEACTIVATED` was called before Kueue 0.10.
    pub const INACTIVE_WORKLOAD: &str = "InactiveWorkload";
    pub const LOCAL_QUEUE_STOPPED: &str = "LocalQueueStopped";
    pub const PODS_READY_TIMEOUT: &str = "PodsReadyTimeout";
    pub const PREEMPTED: &str = "Preempted";
    /// Ends the reason of a deactivation for too many `PODS_READY_TIMEOUT`s.
    pub const REQUEUING_LIMIT: &str = "RequeuingLimitExceeded";
    pub const TIME_LIMIT: &str = "DeactivatedDueToMaximumExecutionTimeExceeded";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    #[serde(default)]
    pub reason: String,
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn new(kind: &str, holds: bool, reason: &str, message: &str, now: Timestamp) -> Self {
        Self {
            kind: kind.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message: message.into(),
            // The API keeps whole seconds.
            last_transition_time: Timestamp::from_second(now.as_second()).unwrap_or(now),
            observed_generation: None,
        }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum PriorityClass {
    #[default]
    None,
    Pod(String),
    Workload(String),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Priority {
    pub value: i32,
    pub class: PriorityClass,
}

impl Priority {
    pub fn workload_class(&self) -> Option<&String> {
        match &self.class {
            PriorityClass::Workload(name) => Some(name),
            PriorityClass::None | PriorityClass::Pod(_) => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSet {
    pub name: String,
    pub count: i32,
    /// How many of its pods have finished and given their quota back.
    pub reclaimed: i32,
    pub template: Template,
    pub topology: Option<Box<Topology>>,
    /// Whether the template is written with its images, which only admission checks need.
    pub names_images: bool,
}

impl PodSet {
    /// The pod set of a pod that queues alone.
    pub fn single(template: Template) -> Self {
        Self { name: "main".into(), count: 1, template, ..Self::default() }
    }

    pub fn remaining(&self) -> i32 {
        self.count.saturating_sub(self.reclaimed.max(0)).max(0)
    }
}

/// Why Tollgate has made a Workload inactive. It then holds no quota, and keeps its place in line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Parking {
    pub reason: String,
    pub message: String,
    /// The flavors that it had been given, and could not use.
    pub flavors: Vec<String>,
    /// The end of its back-off, if it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

/// What an admission check wants added to the pod.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodUpdate {
    /// The name of the pod set.
    pub name: String,
    pub labels: Labels,
    pub annotations: Labels,
    pub node_selector: Labels,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AdmissionCheckState {
    pub name: String,
    pub state: String,
    pub message: String,
    pub pod_set_updates: Vec<PodUpdate>,
}

/// Where a Workload comes from, which decides what Tollgate may do with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// A controller made it for its own pods.
    #[default]
    Submitted,
    /// It has no owner, so a pod may name it as its prebuilt Workload.
    Unclaimed,
    /// Tollgate has adopted it for such a pod. Its spec is still its maker's.
    Prebuilt,
    /// Kueue made it from another, to try one flavor in concurrent admission.
    Variant,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Workload {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub version: u64,
    pub created: Timestamp,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// The pod that controls it or, after an orphaning delete, the one that our marker names.
    pub pod: Option<PodId>,
    /// Whether `pod` is its controlling owner.
    pub owned: bool,
    /// The kind and name of its controlling owner, such as `Job` and `train`.
    pub owner: Option<(String, String)>,
    /// Whether it carries our marker for `pod`.
    pub marked: bool,
    pub origin: Origin,
    /// Whether MultiKueue has copied it here from a manager cluster.
    pub is_remote_copy: bool,
    /// Whether Kueue admits it through variants, which do not follow changes to its spec.
    pub has_variants: bool,
    /// Set if it is the Workload of a pod group.
    pub group: Option<Arc<GroupMembers>>,
    /// What registries have said about the images. `None` if an older Tollgate version made it.
    pub evidence: Option<String>,
    pub queue: String,
    pub priority: Priority,
    /// The longest that its pods asked to stay admitted, in seconds.
    pub time_limit: Option<i32>,
    /// A limit that an administrator, a policy or its maker has set in place of that.
    pub imposed_time_limit: Option<i32>,
    /// What the templates of its pod sets say about their run times.
    pub declared_times: DeclaredTimes,
    /// The controllers that must let it go before it is admitted.
    pub admission_gated_by: Option<String>,
    pub active: bool,
    /// Whether its CRD is too old to have `spec.active`.
    pub is_always_active: bool,
    pub parking: Option<Parking>,
    /// How often it has been parked with a back-off.
    pub back_offs: u32,
    pub pod_sets: PodSets,
    /// Whether its CRD is new enough to keep sidecar markers and pod-level resources.
    pub keeps_templates_whole: bool,
    pub admission: Option<Admission>,
    /// Written only by the embedded admitter.
    pub cohort: Option<CohortRecord>,
    pub checks: Vec<AdmissionCheckState>,
    /// The cluster that MultiKueue has chosen for it.
    pub worker_cluster: Option<String>,
    /// The failed nodes of its topology assignment, which Kueue has yet to replace.
    pub unhealthy_nodes: Vec<String>,
    pub conditions: Vec<Condition>,
    /// The end of its back-off. Kueue does not admit it again until it has cleared this.
    pub requeue_at: Option<Timestamp>,
    /// Kueue's other status fields, which a write under its field manager must repeat.
    pub other_status: serde_json::Map<String, serde_json::Value>,
    /// Fields that are set and that the embedded admitter lacks.
    pub unsupported: Vec<String>,
}

impl Workload {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|it| it.kind == kind)
    }

    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind).is_some_and(Condition::holds)
    }

    /// As an admitter would leave it, with no checks to wait for.
    pub fn admitted(self, admission: Admission, now: Timestamp) -> Self {
        let conditions = vec![Condition::new(condition::ADMITTED, true, "", "", now)];
        Self { admission: Some(admission), conditions, ..self }
    }

    /// A finished Workload has no members.
    pub fn group_members(&self) -> Option<&GroupMembers> {
        self.group.as_deref().filter(|_| !self.is(condition::FINISHED))
    }

    /// The pods of ours that it stands for.
    pub fn pods(&self) -> impl Iterator<Item = &PodId> {
        let own = self.pod.iter().filter(|_| self.marked);
        own.chain(self.group_members().into_iter().flat_map(GroupMembers::holders))
    }

    /// The pod set that stands for a pod of this Workload.
    pub fn pod_set_of(&self, pod: &PodId) -> Option<&PodSet> {
        let Some(group) = &self.group else { return self.pod_sets.first() };
        let is_own = |slot: &MemberSlot| matches!(slot, MemberSlot::Taken(holder) if holder == pod);
        self.pod_sets.get(group.slots.iter().position(|set| set.iter().any(is_own))?)
    }

    /// Stays set after a requeue, until the next admission.
    pub fn eviction(&self) -> Option<&Condition> {
        self.condition(condition::EVICTED).filter(|it| it.holds())
    }

    /// The UID of the Workload that displaced this one. Kueue gives it only in a message.
    pub fn preemptor_uid(&self) -> Option<&str> {
        let message = &self.eviction().filter(|it| it.reason == eviction::PREEMPTED)?.message;
        message.split_once("(UID: ")?.1.split([',', ')']).next()
    }

    /// Names its owner, such as a Job, for messages.
    pub fn description(&self) -> String {
        let (kind, name) =
            self.owner.as_ref().map_or(("Workload", &self.name), |(kind, name)| (kind, name));
        format!("{kind} {}/{name} (priority {})", self.namespace, self.priority.value)
    }

    /// What its admission checks want added to the pod.
    pub fn pod_updates(&self) -> impl Iterator<Item = &PodUpdate> {
        self.checks.iter().flat_map(|it| &it.pod_set_updates)
    }

    /// What all its unfinished pods ask for together.
    pub fn requests(&self) -> Amounts {
        let mut total = Amounts::new();
        for set in &self.pod_sets {
            combine(&mut total, &set.template.requests(), |sum, it| {
                sum + it.times(set.remaining())
            });
        }
        total
    }

    /// Whether it asks for just what a pod with this template does.
    pub fn is_sized_for(&self, pod: &Template) -> bool {
        matches!(&self.pod_sets[..], [only] if only.count == 1 && only.template.is_sized_for(pod))
            && (!self.keeps_templates_whole || self.requests() == pod.requests())
    }

    /// Whether it asks for at least as much of everything as a pod with this template does.
    pub fn covers(&self, pod: &Template) -> bool {
        let own = self.requests();
        pod.requests().iter().all(|(name, it)| *it <= own.get(name).copied().unwrap_or_default())
    }

    /// The flavors that it is charged to.
    pub fn flavors(&self) -> impl Iterator<Item = &String> {
        self.admission.iter().flat_map(|it| it.usage.keys())
    }

    /// True until its next admission, even if it has been made active again.
    pub fn was_deactivated(&self) -> bool {
        let reasons = [eviction::DEACTIVATED, eviction::INACTIVE_WORKLOAD];
        self.eviction().is_some_and(|it| reasons.iter().any(|prefix| it.reason.starts_with(prefix)))
    }

    pub fn is_parked(&self) -> bool {
        self.parking.is_some() && !self.active
    }

    pub fn holds_quota(&self) -> bool {
        self.admission.is_some() && !self.is(condition::FINISHED)
    }

    /// Its admission, unless it has finished.
    pub fn held_admission(&self) -> Option<&Admission> {
        self.admission.as_ref().filter(|_| self.holds_quota())
    }

    /// Whether it is active, not gated, and has yet to get quota.
    /// Its Requeued condition may still hold it back.
    pub fn wants_quota(&self) -> bool {
        self.admission.is_none()
            && self.active
            && self.admission_gated_by.is_none()
            && !self.deleting
            && !self.is(condition::FINISHED)
    }

    pub fn effective_time_limit(&self) -> Option<i32> {
        self.imposed_time_limit.or(self.time_limit)
    }

    /// When its time limit ends, if it is admitted and has one.
    pub fn deadline(&self) -> Option<Timestamp> {
        let limit = SignedDuration::from_secs(self.effective_time_limit()?.into());
        let admitted = self.condition(condition::ADMITTED).filter(|_| self.permits_running())?;
        admitted.last_transition_time.checked_add(limit).ok()
    }

    /// Whether its pods are Tollgate's to release, and not those of one of Kueue's own jobs.
    pub fn is_for_our_pods(&self) -> bool {
        self.marked || self.group.is_some()
    }

    /// The [`namespaced`] name of the batch Job that it stands for, if it does.
    pub fn job(&self) -> Option<String> {
        let (_, name) = self.owner.as_ref().filter(|it| it.0 == "Job")?;
        Some(namespaced(&self.namespace, name))
    }

    /// When the condition of this type became True, if it is.
    pub fn since(&self, kind: &str) -> Option<Timestamp> {
        self.condition(kind).filter(|it| it.holds()).map(|it| it.last_transition_time)
    }

    pub fn is_prebuilt(&self) -> bool {
        self.origin == Origin::Prebuilt
    }

    /// Admitted stays True through an eviction or deactivation, so it is never enough alone.
    pub fn permits_running(&self) -> bool {
        self.holds_quota()
            && self.is(condition::ADMITTED)
            && self.eviction().is_none()
            && self.active
            && !self.deleting
    }
}
