//! Pods gather in groups, and spare pods replace members.

use super::{World, assess::pod_index};
use crate::{
    admission::{WorkloadAction, reason},
    model::{GroupId, MemberSlot, Notice},
    sim::Outcome,
};

#[derive(Default)]
pub struct GroupState {
    /// The pods that name the group and have no slot in its Workload, oldest first.
    pub waiting: Vec<usize>,
    pub workload: Option<usize>,
    /// How many members succeeded under earlier Workloads of the group that did not complete.
    pub successes: usize,
}

impl World {
    pub(super) fn join_group(&mut self, id: GroupId, pod: usize) {
        let group = self.groups.entry(id.clone()).or_default();
        group.waiting.insert(group.waiting.partition_point(|&it| it < pod), pod);
        match group.workload {
            Some(workload) => self.fill_vacant_slots(workload),
            None => self.form(&id),
        }
    }

    /// Creates the group's Workload. The core is asked only once there are enough pods.
    fn form(&mut self, id: &GroupId) {
        let GroupState { waiting, successes, .. } = &self.groups[id];
        let total = waiting.first().map(|&it| self.manifest(it).group_size as usize);
        if total.is_some_and(|total| waiting.len() + successes >= total) {
            let count = self.submit(&waiting.clone(), Some(id));
            self.groups.entry(id.clone()).and_modify(|group| drop(group.waiting.drain(..count)));
        }
    }

    /// The pods of a Workload's group that have no slot in it.
    pub(super) fn spares(&self, id: usize) -> &[usize] {
        let group = self.workloads[&id].group.as_ref().and_then(|it| self.groups.get(it));
        group.map_or(&[], |it| &it.waiting)
    }

    pub(super) fn fill_vacant_slots(&mut self, id: usize) {
        let Some(workload) = self.workloads.get(&id) else { return };
        let (Some(group), None) = (workload.group.clone(), workload.eviction) else { return };
        let has_failed = |&pod: &usize| self.pods[pod].has_failed();
        if self.spares(id).is_empty() || !workload.pods.iter().any(has_failed) {
            return;
        }
        let action = self.assess(&self.input_of(id)).change.map(|it| it.action);
        let Some(WorkloadAction::SetMembers(members, _)) = action else { return };
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let positions = self.interner.templates[workload.template].slots.iter().flatten();
        for (slot, &position) in members.slots.iter().flatten().zip(positions) {
            if let MemberSlot::Taken(holder) = slot
                && let Some(spare) = pod_index(holder).filter(|&it| it != workload.pods[position])
            {
                let replaced = std::mem::replace(&mut workload.pods[position], spare);
                self.pods[replaced].freed = Some(self.now);
                (self.pods[spare].workload, self.pods[spare].notice) = (Some(id), None);
                workload.live += 1;
            }
        }
        let waiting = &mut self.groups.entry(group).or_default().waiting;
        waiting.retain(|&it| self.pods[it].workload.is_none());
        let spares = self.new_placements(id);
        self.release_pods(spares);
    }

    /// `pods` are those of the group's Workload, which has finished.
    pub(super) fn end_run(&mut self, id: GroupId, pods: &[usize]) {
        let Some(GroupState { waiting, successes, .. }) = self.groups.remove(&id) else { return };
        let succeeded =
            pods.iter().filter(|&&it| self.pods[it].outcome == Outcome::Succeeded).count();
        let successes = if succeeded == pods.len() { 0 } else { successes + succeeded };
        if successes > 0 || !waiting.is_empty() {
            self.groups.insert(id.clone(), GroupState { waiting, successes, workload: None });
            self.form(&id);
        }
    }

    pub(super) fn explain_groups(&mut self) {
        for id in Vec::from_iter(self.groups.keys().cloned()) {
            match &self.groups[&id] {
                GroupState { waiting, .. } if waiting.is_empty() => {}
                GroupState { workload: Some(workload), waiting, .. }
                    if self.is_kueues(*workload) =>
                {
                    let why = Notice::new(reason::SURPLUS_MEMBER, "Its group has enough pods");
                    self.set_notice(&waiting.clone(), why);
                }
                GroupState { workload: Some(workload), .. } => {
                    self.record_notices(self.assess(&self.input_of(*workload)));
                }
                GroupState { waiting, .. } => _ = self.submit(&waiting.clone(), Some(&id)),
            }
        }
    }
}
