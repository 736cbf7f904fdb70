//! A group's Workload, seat by seat.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{GroupStep, Member, Setting, spec::GroupSpec};
use crate::{
    admission::{Release, step::may_run_on},
    model::{
        Admission, Assignment, Condition, GroupMembers, MemberSlot, Notice, Pod, PodSet, Workload,
        condition,
    },
};

/// A group with a Workload that is not finished.
pub struct Seated<'a> {
    pub setting: Setting<'a>,
    pub workload: &'a Workload,
    pub group_members: &'a GroupMembers,
    /// The seats whose pods exist.
    pub places: Vec<Place<'a>>,
}

/// A member in a seat.
pub struct Place<'a> {
    pub set: usize,
    pub index: usize,
    pub member: &'a Member,
    /// The Workload as it would be for this pod alone.
    pub view: Arc<Workload>,
}

impl<'a> Seated<'a> {
    pub fn new(setting: Setting<'a>) -> Option<Self> {
        let workload = setting.group.workload.as_deref()?;
        let mut seated =
            Self { setting, workload, group_members: workload.group_members()?, places: vec![] };
        let mut members: HashMap<_, _> =
            setting.group.members.iter().map(|it| (&it.pod.id, it)).collect();
        for (set, slots) in seated.group_members.slots.iter().enumerate() {
            for (index, slot) in slots.iter().enumerate() {
                if let MemberSlot::Taken(pod) = slot
                    && let Some(member) = members.remove(pod)
                {
                    seated.places.push(seated.place(set, index, member));
                }
            }
        }
        Some(seated)
    }

    pub fn place(&self, set: usize, index: usize, member: &'a Member) -> Place<'a> {
        let view = view(self.workload, &self.workload.pod_sets[set], index, &member.pod);
        Place { set, index, member, view: Arc::new(view) }
    }

    pub fn spec(&self) -> GroupSpec<'a> {
        GroupSpec { queue: &self.workload.queue, total: self.group_members.total }
    }

    /// Whether any member has been let in. From then on, the group is no longer judged as a whole.
    pub fn has_started(&self) -> bool {
        self.group_members.slots.iter().flatten().any(|it| !matches!(it, MemberSlot::Taken(_)))
            || self.places.iter().any(|it| self.may_run_on(it))
    }

    pub fn may_run_on(&self, place: &Place<'_>) -> bool {
        may_run_on(&place.member.pod, &place.view, self.setting.snapshot)
    }

    /// Whether the pod is still what its seat was reserved for.
    pub fn suits(&self, place: &Place<'_>) -> bool {
        let pod = &place.member.pod;
        self.setting.wants(place.member)
            && GroupSpec::of(pod) == Ok(self.spec())
            && place.view.is_sized_for(&pod.template)
    }

    /// `None` without an admission, and while look-ups are under way.
    pub fn release(&self, place: &Place<'a>) -> Option<Result<Release, Notice>> {
        let pending_pod = self.setting.pending_pod(place.member, &self.workload.queue)?;
        Some(pending_pod.release(&place.view, place.view.admission.as_ref()?))
    }

    /// The candidates that have no seat.
    pub fn outsiders(&self) -> Vec<&'a Member> {
        let holders: HashSet<_> = self.group_members.holders().collect();
        let mut candidates = self.setting.candidates();
        candidates.retain(|it| !holders.contains(&it.pod.id));
        candidates
    }

    /// Members that have succeeded stay owners, so that the record of their run lasts as they do.
    pub fn set_members(&self, slots: Vec<Vec<MemberSlot>>) -> GroupStep {
        let revision = self.group_members.revision.wrapping_add(1);
        let group_members = GroupMembers { slots, revision, ..self.group_members.clone() };
        let pods = self.setting.group.members.iter().map(|it| &it.pod);
        let done = pods.filter(|it| it.has_done_its_work() && it.is_released_by(self.workload));
        let mut owners: Vec<_> =
            done.map(|it| &it.id).chain(group_members.holders()).cloned().collect();
        owners.sort();
        owners.dedup();
        GroupStep::SetMembers(group_members, owners)
    }
}

fn view(whole: &Workload, set: &PodSet, index: usize, pod: &Pod) -> Workload {
    let own_share = |admission: &Admission| {
        let given = admission.assignments.iter().find(|it| it.pod_set == set.name)?;
        let domains = given.domain_of(index).map(|it| (it.clone(), 1)).into_iter().collect();
        let mut usage = given.usage.clone();
        let amounts = usage.values_mut().flat_map(|it| it.values_mut());
        amounts.for_each(|it| *it = it.part(1, given.count.max(1)));
        let own = Assignment { pod_set: set.name.clone(), count: 1, usage, domains };
        Some(Admission::new(admission.cluster_queue.clone(), vec![own], &[]))
    };
    let mut view = Workload {
        namespace: whole.namespace.clone(),
        name: whole.name.clone(),
        uid: whole.uid.clone(),
        queue: whole.queue.clone(),
        pod_sets: vec![PodSet { count: 1, reclaimed: 0, ..set.clone() }],
        admission: whole.admission.as_ref().and_then(own_share),
        checks: whole.checks.clone(),
        conditions: whole.conditions.clone(),
        version: whole.version,
        created: whole.created,
        deleting: whole.deleting,
        active: whole.active,
        keeps_templates_whole: whole.keeps_templates_whole,
        ..Workload::default()
    };
    view.checks.iter_mut().for_each(|it| it.pod_set_updates.retain(|it| it.name == set.name));
    // Readiness is reported for the whole group, so the member has none to report.
    view.conditions.retain(|it| it.kind != condition::PODS_READY);
    view.conditions.push(Condition::new(condition::PODS_READY, pod.ready, "", "", whole.created));
    view
}
