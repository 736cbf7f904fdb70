//! A group's Workload, slot by slot.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    PodGroup,
    domains::{Domains, awaits_replacement_of},
    shapes,
    spec::GroupSpec,
};
use crate::{
    admission::{
        Assessor, Member, Release, Submission, WaitReasons, WorkloadAction, released::may_run_on,
    },
    model::{Admission, Assignment, GroupMembers, Labels, MemberSlot, Notice, PodSet, Workload},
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
    /// Whether the pod set's topology assignment has no healthy domain left for it.
    pub awaits_domain: bool,
}

impl<'a> AssignedMember<'a> {
    /// For a pod in no group.
    pub fn alone(member: &'a Member, workload: &Arc<Workload>) -> Self {
        Self { set: 0, index: 0, member, share: workload.clone(), awaits_domain: false }
    }
}

impl<'a> GroupWorkload<'a> {
    pub(super) fn new(group: PodGroup<'a>) -> Option<Self> {
        let (workload, assessor) = (group.workload()?, group.assessor);
        let record = workload.group_members()?;
        let mut this = Self { pods: group, assessor, workload, record, members: vec![] };
        let mut by_id: HashMap<_, _> = group.members().iter().map(|it| (&it.pod.id, it)).collect();
        for (set, slots) in record.slots.iter().enumerate() {
            let holder = |(index, slot): (usize, &MemberSlot)| match slot {
                MemberSlot::Taken(pod) => Some((index, by_id.remove(pod)?)),
                _ => None,
            };
            let holders = Vec::from_iter(slots.iter().enumerate().filter_map(holder));
            this.members.extend(this.assign_all(set, &holders));
        }
        Some(this)
    }

    /// `member` as it would be in this slot, beside the pod set's other members.
    pub fn assign(&self, set: usize, index: usize, member: &'a Member) -> AssignedMember<'a> {
        let others = self.members.iter().filter(|it| it.set == set && it.index != index);
        let mut pods = Vec::from_iter(others.map(|it| &*it.member.pod));
        pods.push(&member.pod);
        let domain = self.domains(set).map(|it| it.assign(&pods).pop().flatten());
        self.assigned(set, index, member, domain)
    }

    fn assign_all(&self, set: usize, holders: &[(usize, &'a Member)]) -> Vec<AssignedMember<'a>> {
        let pods = Vec::from_iter(holders.iter().map(|(_, it)| &*it.pod));
        let domains = self.domains(set).map(|it| it.assign(&pods));
        let assigned = |(at, &(index, member)): (usize, &_)| {
            self.assigned(set, index, member, domains.as_ref().map(|it| it[at]))
        };
        holders.iter().enumerate().map(assigned).collect()
    }

    /// `domain` is `None` if the pod set has no topology assignment.
    fn assigned(
        &self,
        set: usize,
        index: usize,
        member: &'a Member,
        domain: Option<Option<&Labels>>,
    ) -> AssignedMember<'a> {
        let share = share_of(self.workload, &self.workload.pod_sets[set], domain.flatten());
        let awaits_domain = domain == Some(None) && member.pod.is_gated();
        AssignedMember { set, index, member, share: Arc::new(share), awaits_domain }
    }

    fn domains(&self, set: usize) -> Option<Domains<'a>> {
        let Workload { pod_sets, admission, unhealthy_nodes, .. } = &**self.workload;
        let own = &pod_sets[set];
        let given = admission.as_ref()?.assignments.iter().find(|it| it.pod_set == own.name)?;
        // Of two pod sets that share a domain, the smaller is the leader and has the first ranks.
        let group = |it: &'a PodSet| it.topology.as_ref()?.pod_set_group_name.as_ref();
        let leaders = pod_sets.iter().enumerate().filter(|&(position, it)| {
            group(own).is_some()
                && group(it) == group(own)
                && (it.count, position) < (own.count, set)
        });
        let first_rank = leaders.map(|(position, _)| self.record.slots[position].len()).sum();
        (!given.domains.is_empty()).then_some(Domains {
            all: &given.domains,
            unhealthy_nodes,
            first_rank,
        })
    }

    /// Whether MultiKueue runs the members on another cluster.
    pub fn is_dispatched(&self) -> bool {
        self.assessor.snapshot.cluster.is_dispatched(self.workload)
    }

    pub fn spec(&self) -> GroupSpec<'a> {
        GroupSpec { queue: &self.workload.queue, total: self.record.total }
    }

    /// Whether any member has been released. From then on, the group is not judged as a whole.
    pub fn has_started(&self) -> bool {
        self.record
            .slots
            .iter()
            .flatten()
            .any(|it| matches!(it, MemberSlot::Vacant | MemberSlot::Done))
            || (self.is_dispatched() && self.workload.permits_running())
            || self.members.iter().any(|it| self.may_run(it))
    }

    pub fn may_run(&self, assigned: &AssignedMember<'_>) -> bool {
        may_run_on(&assigned.member.pod, &assigned.share, self.assessor.snapshot)
    }

    /// Whether the pod is what its slot was reserved for. In Kueue, a role stands for any size, but
    /// a pod that is larger than its slot would run on quota that it does not hold.
    pub fn suits(&self, AssignedMember { member, share, .. }: &AssignedMember<'_>) -> bool {
        let (template, options) = (&member.pod.template, member.pod.options());
        let may_be_smaller =
            options.fast_admission || options.role.as_ref() == Some(&share.pod_sets[0].name);
        let has_spec = |own: GroupSpec<'_>| {
            own.total == self.record.total
                && (own.queue == self.workload.queue || self.is_editable())
        };
        self.pods.is_candidate(member)
            && GroupSpec::of(&member.pod).is_ok_and(has_spec)
            && (share.is_sized_for(template) || (may_be_smaller && share.covers(template)))
    }

    fn is_editable(&self) -> bool {
        !self.workload.holds_quota() && !self.workload.is_prebuilt()
    }

    /// Whether every pod that has a slot exists, and still suits it.
    pub fn is_unchanged(&self) -> bool {
        let limits = self.members.iter().filter_map(|it| it.member.pod.options().time_limit);
        let limit = limits.min().filter(|_| self.assessor.snapshot.cluster.kueue.has_time_limits());
        self.members.len() == self.record.holders().count()
            && self.members.iter().all(|it| self.suits(it))
            && (self.is_editable()
                || self.workload.is_prebuilt()
                || limit == self.workload.time_limit)
    }

    /// The queue that every member names. They disagree while they are relabelled one by one.
    pub fn agreed_queue(&self) -> Result<&'a str, Notice> {
        let Some(first) = self.members.first() else { return Ok(self.spec().queue) };
        Ok(GroupSpec::agreed(&first.member.pod, self.members.iter().map(|it| &*it.member.pod))?
            .queue)
    }

    /// What would be submitted now. `None` if it has other slots.
    pub fn wanted(&self) -> Result<Option<Submission>, WaitReasons> {
        let members: Vec<_> = self.members.iter().map(|it| it.member).collect();
        let queue = self.agreed_queue().map_err(WaitReasons::for_all)?;
        let size = self.record.slots.iter().flatten().count();
        let (wanted, slots) = shapes::arrange(self.pods, &members, queue, size)?;
        Ok((slots == self.record.slots).then_some(wanted))
    }

    /// `None` without an admission, while look-ups are under way, and until a domain has room.
    pub fn release(&self, assigned: &AssignedMember<'a>) -> Option<Result<Release, Notice>> {
        if assigned.awaits_domain {
            return self.workload.unhealthy_nodes.first().map(|it| Err(awaits_replacement_of(it)));
        }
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

fn share_of(whole: &Workload, set: &PodSet, domain: Option<&Labels>) -> Workload {
    let own_share = |admission: &Admission| {
        let given = admission.assignments.iter().find(|it| it.pod_set == set.name)?;
        let domains = domain.map(|it| (it.clone(), 1)).into_iter().collect();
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
        pod_sets: vec![PodSet { count: 1, reclaimed: 0, ..set.clone() }].into(),
        admission: whole.admission.as_ref().and_then(own_share),
        checks: whole.checks.clone(),
        origin: whole.origin,
        time_limit: whole.time_limit,
        is_remote_copy: whole.is_remote_copy,
        worker_cluster: whole.worker_cluster.clone(),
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
