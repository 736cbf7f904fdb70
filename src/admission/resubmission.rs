//! What a resubmitted pod inherits: its placement rules, a back-off and its place in the queue.

use jiff::{SignedDuration, Timestamp};

use super::{reason, timeout::Beneficiary};
use crate::{
    model::{
        ADMISSION_GATE, AddedPlacement, Flavor, NodeSelectorTerm, Notice, Pod, ResubmissionHistory,
        Toleration, Workload, condition, eviction,
    },
    placement::{ClusterSnapshot, flavor_tolerations},
};

const FIRST_BACK_OFF: SignedDuration = SignedDuration::from_secs(5);
const LONGEST_BACK_OFF: SignedDuration = SignedDuration::from_hours(1);
/// After a run of this length, earlier deletions do not lengthen the back-off.
const LONG_RUN: SignedDuration = SignedDuration::from_mins(10);

/// How to undo a release, so that the new pod has to queue like any other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Resubmission {
    pub tolerations: Vec<Toleration>,
    /// The keys of the labels and annotations that admission checks added.
    pub forgotten_keys: Vec<String>,
    /// Set if the pod came with our gate.
    pub added_placement: Option<AddedPlacement>,
    pub history: ResubmissionHistory,
    /// Set if the pod never ran.
    pub queued_since: Option<Timestamp>,
    /// The record of what registries have said about its images.
    pub evidence: Option<String>,
}

impl Resubmission {
    /// `flavors` are those that `workload` has released the pod towards.
    pub fn of(
        pod: &Pod,
        snapshot: ClusterSnapshot<'_>,
        flavors: &[&Flavor],
        workload: &Workload,
    ) -> Self {
        let key = &snapshot.policy.admission_taint_key;
        let mut granted = flavor_tolerations(flavors, key);
        granted.extend(workload.pod_updates().flat_map(|it| it.tolerations.clone()));

        // Without these the pod could not have got its flavor, so they were its own.
        let reserving = flavors
            .iter()
            .flat_map(|flavor| flavor.node_taints.iter().filter(|it| flavor.is_reserved_by(it)));
        let opts_in = |own: &Toleration| reserving.clone().any(|it| own.tolerates(it));
        let is_granted =
            |it: &Toleration| granted.iter().any(|ours| ours.covers(it)) && !opts_in(it);
        let mut tolerations = pod.template.tolerations.clone();
        tolerations.retain(|it| it.key != *key && !is_granted(it));
        let keys =
            workload.pod_updates().flat_map(|it| it.labels.keys().chain(it.annotations.keys()));
        Self {
            tolerations,
            forgotten_keys: keys.cloned().collect(),
            added_placement: pod.added_placement.clone(),
            history: ResubmissionHistory { back_off_seconds: 0, ..pod.resubmission.clone() },
            // A pod's owner can forge its release record, but not the Workload's creation time.
            queued_since: (!pod.has_started && pod.is_released_by(workload))
                .then(|| pod.queued_since.unwrap_or(workload.created)),
            evidence: pod.evidence.clone().or(workload.evidence.clone()),
        }
    }

    /// For a pod that Kubernetes has removed. Its Workload may be gone too.
    pub fn of_disrupted(
        pod: &Pod,
        snapshot: ClusterSnapshot<'_>,
        workload: Option<&Workload>,
        now: Timestamp,
    ) -> Self {
        let flavors = snapshot.cluster.flavors_named(&pod.released_towards);
        let resubmission =
            Self::of(pod, snapshot, &flavors, workload.unwrap_or(&Workload::default()));
        resubmission.backing_off(pod, SignedDuration::ZERO, now)
    }

    /// The wait doubles with each deletion in a row, and is never shorter than `least`.
    pub fn backing_off(mut self, pod: &Pod, least: SignedDuration, now: Timestamp) -> Self {
        let ran_long =
            pod.has_started && pod.scheduled_at.is_some_and(|it| now.duration_since(it) > LONG_RUN);
        let earlier = if ran_long { 0 } else { pod.resubmission.count };
        let doubled = FIRST_BACK_OFF.max(least).saturating_mul(1 << earlier.min(10));
        let wait = doubled.min(LONGEST_BACK_OFF).max(least);
        self.history.count = earlier.saturating_add(1);
        self.history.back_off_seconds = wait.as_secs().try_into().unwrap_or(u32::MAX);
        self
    }

    /// For a pod that the placement timeout deletes.
    pub fn after_timeout(
        mut self,
        pod: &Pod,
        beneficiary: &Beneficiary,
        timeout: SignedDuration,
        now: Timestamp,
    ) -> Self {
        let (unplaced_in, least_wait) = match beneficiary {
            // If it came back sooner, the pod could preempt the work that it was deleted for.
            Beneficiary::Work { .. } | Beneficiary::Spare { .. } => (vec![], timeout),
            Beneficiary::Flavor(_) => (pod.released_towards.clone(), SignedDuration::ZERO),
        };
        self.history.unplaced_in = unplaced_in;
        self.backing_off(pod, least_wait, now)
    }

    /// The pod as it would be once created again.
    pub fn applied_to(&self, pod: &Pod) -> Pod {
        let mut new = Pod {
            node: None,
            released_by: None,
            released_towards: vec![],
            added_placement: None,
            resubmission: self.history.clone(),
            ..pod.clone()
        };
        new.template.tolerations.clone_from(&self.tolerations);
        if let Some(added) = &self.added_placement {
            new.scheduling_gates.push(ADMISSION_GATE.into());
            new.template.node_selector.retain(|key, _| !added.node_selector.contains(key));
            for term in &mut new.template.terms {
                let (expressions, fields) = (&mut term.match_expressions, &mut term.match_fields);
                expressions.truncate(expressions.len().saturating_sub(added.match_expressions));
                fields.truncate(fields.len().saturating_sub(added.match_fields));
            }
            if new.template.terms.iter().all(|it| *it == NodeSelectorTerm::default()) {
                new.template.terms.clear();
            }
        }
        new
    }
}

/// The condition for a pod that must back off before it queues, and when the back-off ends.
pub fn back_off(pod: &Pod, now: Timestamp) -> Option<(Notice, Timestamp)> {
    let end = pod.back_off_end().filter(|end| now < *end)?;
    let message = format!("Created again after a deletion, and backing off until {end}");
    Some((Notice::new(reason::PENDING, message), end))
}

/// The time to backdate a pending Workload to, if its pods have inherited an earlier one.
pub fn place_in_line<'a>(
    workload: &Workload,
    pods: impl IntoIterator<Item = &'a Pod>,
) -> Option<Timestamp> {
    let times = pods.into_iter().map(|it| it.queued_since).collect::<Option<Vec<_>>>()?;
    // These evictions set the order already: Kueue's on purpose, and ours by backdating.
    let orders = [eviction::ADMISSION_CHECK, eviction::PODS_READY_TIMEOUT];
    let is_ordered = workload.eviction().is_some_and(|it| orders.contains(&it.reason.as_str()));
    let is_in_line = workload.condition(condition::REQUEUED).is_none_or(|it| it.holds());
    times.into_iter().max().filter(|_| is_in_line && !is_ordered)
}
