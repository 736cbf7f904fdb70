//! A group's Workload, slot by slot.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{PodGroup, shapes, spec::GroupSpec};
use crate::{
    admission::{
        Assessor, Member, Release, Submission, WaitReasons, WorkloadAction, released::may_run_on,
    },
    model::{Admission, Assignment, GroupMembers, MemberSlot, Notice, PodSet, Workload},
};

/// A group with a Workload that is not finished.
pub struct GroupWorkload<'a> {
    pub(super) pods: PodGroup<'a>,
    pub assessor: Assessor<'a>,
    pub workload: &'a Arc<Workload>,
    /// The slots, as the Workload records them.
    pub record: &'a GroupMembers,
    /// The pods that exist, of those that have a slot.
    pub members: Vec<AssignedMember<'a>>,
}

/// A pod, and the `index`th slot of pod set number `set`.
pub struct AssignedMember<'a> {
    pub set: usize,
    pub index: usize,
    pub member: &'a Member,
    /// The Workload as it would be for this pod alone.
    pub share: Arc<Workload>,
}

impl<'a> GroupWorkload<'a> {
    pub(super) fn new(group: PodGroup<'a>) -> Option<Self> {
        let (workload, assessor) = (group.workload()?, group.assessor);
        let record = workload.group_members()?;
        let mut this = Self { pods: group, assessor, workload, record, members: vec![] };
        let mut by_id: HashMap<_, _> = group.members().iter().map(|it| (&it.pod.id, it)).collect();
        for (set, slots) in this.record.slots.iter().enumerate() {
            for (index, slot) in slots.iter().enumerate() {
                if let MemberSlot::Taken(pod) = slot
                    && let Some(member) = by_id.remove(pod)
                {
                    this.members.push(this.assign(set, index, member));
                }
            }
        }
        Some(this)
    }

    pub fn assign(&self, set: usize, index: usize, member: &'a Member) -> AssignedMember<'a> {
        let share = Arc::new(share_of(self.workload, &self.workload.pod_sets[set], index));
        AssignedMember { set, index, member, share }
    }

    pub fn spec(&self) -> GroupSpec<'a> {
        GroupSpec { queue: &self.workload.queue, total: self.record.total }
    }

    /// Whether any member has been released. From then on, the group is not judged as a whole.
    pub fn has_started(&self) -> bool {
        self.record.slots.iter().flatten().any(|it| !matches!(it, MemberSlot::Taken(_)))
            || self.members.iter().any(|it| self.may_run(it))
    }

    pub fn may_run(&self, assigned: &AssignedMember<'_>) -> bool {
        may_run_on(&assigned.member.pod, &assigned.share, self.assessor.snapshot)
    }

    /// Whether the pod is what its slot was reserved for.
    pub fn suits(&self, AssignedMember { member, share, .. }: &AssignedMember<'_>) -> bool {
        self.pods.is_candidate(member)
            && GroupSpec::of(&member.pod) == Ok(self.spec())
            && share.is_sized_for(&member.pod.template)
    }

    /// Whether every pod that has a slot exists, and still suits it.
    pub fn is_unchanged(&self) -> bool {
        self.members.len() == self.record.holders().count()
            && self.members.iter().all(|it| self.suits(it))
    }

    /// What would be submitted now. `None` if it has other slots or another priority class.
    pub fn wanted(&self) -> Result<Option<Submission>, WaitReasons> {
        let members: Vec<_> = self.members.iter().map(|it| it.member).collect();
        let (wanted, slots) = shapes::arrange(self.pods, &members, &self.workload.queue)?;
        let is_same = slots == self.record.slots
            && (self.workload.holds_quota()
                || wanted.priority.workload_class() == self.workload.priority.workload_class());
        Ok(is_same.then_some(wanted))
    }

    /// `None` without an admission, and while look-ups are under way.
    pub fn release(&self, assigned: &AssignedMember<'a>) -> Option<Result<Release, Notice>> {
        let pending_pod = self.pods.pending_pod(assigned.member, &self.workload.queue)?;
        Some(pending_pod.release(&assigned.share, assigned.share.admission.as_ref()?))
    }

    /// The candidates that have no slot.
    pub fn spares(&self) -> Vec<&'a Member> {
        let holders: HashSet<_> = self.record.holders().collect();
        let mut candidates = self.pods.candidates();
        candidates.retain(|it| !holders.contains(&it.pod.id));
        candidates
    }

    /// Members that have succeeded stay owners, so that the Workload lasts as long as they do.
    pub fn set_members(&self, slots: Vec<Vec<MemberSlot>>) -> WorkloadAction {
        let revision = self.record.revision.wrapping_add(1);
        let record = GroupMembers { slots, revision, ..self.record.clone() };
        let pods = self.pods.members().iter().map(|it| &it.pod);
        let done = pods.filter(|it| it.has_done_its_work() && it.is_released_by(self.workload));
        let mut owners: Vec<_> = done.map(|it| &it.id).chain(record.holders()).cloned().collect();
        owners.sort();
        owners.dedup();
        WorkloadAction::SetMembers(record, owners)
    }
}

fn share_of(whole: &Workload, set: &PodSet, index: usize) -> Workload {
    let own_share = |admission: &Admission| {
        let given = admission.assignments.iter().find(|it| it.pod_set == set.name)?;
        let domains = given.domain_of(index).map(|it| (it.clone(), 1)).into_iter().collect();
        let mut usage = given.usage.clone();
        let amounts = usage.values_mut().flat_map(|it| it.values_mut());
        amounts.for_each(|it| *it = it.part(1, given.count.max(1)));
        let own = Assignment { pod_set: set.name.clone(), count: 1, usage, domains };
        Some(Admission::new(admission.cluster_queue.clone(), vec![own], &[]))
    };
    let mut share = Workload {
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
    for check in &mut share.checks {
        check.pod_set_updates.retain(|it| it.name == set.name);
    }
    share
}
