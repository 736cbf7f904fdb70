//! Presents simulated pods and Workloads to `admission::assess`, which makes every decision.

use std::{collections::BTreeMap, sync::Arc};

use jiff::{SignedDuration, Timestamp};

use super::World;
use crate::{
    admission::{Assessment, EvictionSettings, Member, PodAction, ReconcileInput, assess},
    model::{
        ADMISSION_GATE, Admission, Condition, GroupId, GroupMembers, MemberSlot, Phase, Pod, PodId,
        Workload, condition,
    },
    sim::{Outcome, Time, input::Settings, record::PodRecord},
};

pub fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time as i64).unwrap_or(Timestamp::MAX)
}

/// The inverse of [`World::pod_id`].
pub fn pod_index(pod: &PodId) -> Option<usize> {
    pod.uid.parse().ok()
}

/// The pods that the core has an action for, in order of arrival.
pub fn pod_actions(assessment: Assessment) -> BTreeMap<usize, (Arc<Pod>, PodAction)> {
    let pods = assessment.pods.into_iter();
    pods.filter_map(|it| Some((pod_index(&it.pod.id)?, (it.pod, it.action?)))).collect()
}

impl World {
    pub(super) fn assess(&self, input: &ReconcileInput) -> Assessment {
        let Settings { free_quota, placement_timeout, .. } = *self.settings();
        let placement_timeout = placement_timeout.map(|it| SignedDuration::from_millis(it as i64));
        let settings = EvictionSettings { free_quota, placement_timeout, ..Default::default() };
        assess(input, self.interner.snapshot(), &settings, timestamp(self.now))
    }

    /// For a lone pod, or the pods of a group, that have no Workload.
    pub(super) fn input_of_pods(&self, pods: &[usize], group: Option<&GroupId>) -> ReconcileInput {
        let mut members = self.members(pods.iter().copied(), group);
        let successes = group.and_then(|it| self.groups.get(it)).map_or(0, |it| it.successes);
        for index in 0..successes {
            let mut done =
                Pod { phase: Phase::Succeeded, carried_over: true, ..Pod::clone(&members[0].pod) };
            done.id.uid = format!("done-{index}");
            members.push(Member { pod: Arc::new(done), ..Member::default() });
        }
        ReconcileInput { group: group.cloned(), members, ..ReconcileInput::default() }
    }

    /// For a Workload, its live pods, and the spare pods of its group.
    pub(super) fn input_of(&self, id: usize) -> ReconcileInput {
        let own = &self.workloads[&id];
        let live = own.pods.iter().filter(|&&it| self.pods[it].ended.is_none());
        ReconcileInput {
            group: own.group.clone(),
            members: self.members(live.chain(self.spares(id)).copied(), own.group.as_ref()),
            workloads: vec![Arc::new(self.workload(id))],
            ..ReconcileInput::default()
        }
    }

    fn members(&self, pods: impl Iterator<Item = usize>, group: Option<&GroupId>) -> Vec<Member> {
        pods.zip(0..).map(|(pod, order)| self.member(pod, group, order)).collect()
    }

    /// The UID is the pod's index in [`World::pods`].
    pub fn pod_id(&self, pod: usize) -> PodId {
        let manifest = self.manifest(pod);
        let namespace = manifest.pod.id.namespace.clone();
        PodId { namespace, name: manifest.name(self.pods[pod].copy), uid: pod.to_string() }
    }

    fn member(&self, pod: usize, group: Option<&GroupId>, order: i64) -> Member {
        let (record, manifest) = (&self.pods[pod], self.manifest(pod));
        let (shape_index, inherited) = (self.shape(pod), self.resubmitted.get(&pod));
        let shape = &self.interner.shapes[shape_index];
        let is_constrained = !manifest.ports.is_empty() || !self.scheduler.filters.is_empty();
        let mut new = Pod {
            id: self.pod_id(pod),
            created: Timestamp::constant(order, 0),
            owner: manifest.pod.owner.clone(),
            resubmit: manifest.pod.resubmit,
            queued_since: inherited.and_then(|it| it.queued_since),
            node: self.node_name(pod).cloned(),
            has_started: record.started.is_some(),
            scheduled_at: record.started.map(timestamp),
            other_constraints: is_constrained.then_some(shape_index as u64),
            released_by: record.placement.and(record.workload).map(|it| it.to_string()),
            ..Pod::clone(&shape.pod)
        };
        // A pod is queued only once its back-off has ended.
        (new.resubmission.count, new.resubmission.back_off_seconds) =
            (inherited.map_or(0, |it| it.count), 0);
        if let Some((membership, group)) = new.group.as_mut().zip(group) {
            membership.name.clone_from(&group.name);
        }
        if let Some(placement) = record.placement.map(|it| &self.interner.placements[it]) {
            new.template.clone_from(&placement.template);
            (new.released_towards, new.added_placement) =
                (placement.flavors.clone(), placement.added_placement.clone());
            new.scheduling_gates.retain(|it| it != ADMISSION_GATE);
            new.refused_since_release = new.node.is_none();
            new.unschedulable =
                (new.node.is_none() && new.scheduling_gates.is_empty()).then(String::new);
        }
        Member { pod: Arc::new(new), images: Some(shape.images.clone()), ..Member::default() }
    }

    pub(super) fn member_slot(&self, pod: usize) -> MemberSlot {
        match self.pods[pod] {
            PodRecord { ended: None, .. } => MemberSlot::Taken(self.pod_id(pod)),
            PodRecord { outcome: Outcome::Succeeded, .. } => MemberSlot::Done,
            _ => MemberSlot::Vacant,
        }
    }

    fn workload(&self, id: usize) -> Workload {
        let own = &self.workloads[&id];
        let template = &self.interner.templates[own.template];
        let (uid, version, created) = (id.to_string(), id as u64, own.created);
        let mut workload = Workload { uid, version, created, ..template.workload.clone() };
        if let Some((group, usual)) = own.group.clone().zip(workload.group.take()) {
            let slot = |&position: &usize| self.member_slot(own.pods[position]);
            let slots: Vec<Vec<_>> =
                template.slots.iter().map(|set| set.iter().map(slot).collect()).collect();
            for (set, slots) in workload.pod_sets.iter_mut().zip(&slots) {
                set.reclaimed = slots.iter().filter(|it| **it == MemberSlot::Done).count() as i32;
            }
            workload.group =
                Some(Arc::new(GroupMembers { group, slots, total: usual.total, revision: 0 }));
        } else {
            workload.pod = Some(self.pod_id(own.pods[0]));
        }
        if let Some(held) = own.admission.as_deref().cloned() {
            let admission =
                Admission::new(held.cluster_queue, held.assignments, &workload.pod_sets);
            workload = workload.admitted(admission, timestamp(self.now));
        }
        let evicted = |cause| Condition::new(condition::EVICTED, true, cause, "", created);
        workload.conditions.extend(own.eviction.map(evicted));
        workload
    }

    /// Records why each pod that has no Workload is waiting.
    pub(super) fn record_notices(&mut self, assessment: Assessment) {
        for own in assessment.pods {
            let pod = pod_index(&own.pod.id).map(|it| &mut self.pods[it]);
            if let Some(pod) = pod.filter(|it| it.workload.is_none()) {
                pod.notice = own.notice.map(Arc::new);
            }
        }
    }
}
