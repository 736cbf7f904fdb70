//! The placement timeout. The controller's core chooses whom it deletes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    iter::empty,
};

use super::{
    Wakeup, World,
    assess::{pod_index, timestamp},
};
use crate::{
    admission::{
        ReconcileInput, Timeout,
        timeout::{TimeoutDecision, WorkloadPods, replacement, timeout_decisions},
    },
    model::{BoundPod, Pod, Workload},
    sim::Time,
};

/// The controller, too, waits about this long before it acts on a timeout decision.
const REVIEW_PERIOD: Time = 12_000;

fn workload_pods(input: &ReconcileInput) -> WorkloadPods<'_> {
    let workload = &input.workloads[0];
    let members = input.members.iter().filter(|it| workload.pod_set_of(&it.pod.id).is_some());
    WorkloadPods::of(workload, members)
}

impl World {
    /// A review is costly, so there is one per period unless another deadline passes.
    pub(super) fn time_out(&mut self) {
        let mut is_due = self.now >= self.next_review;
        while let Some((_, pod)) = self.next_deadline().filter(|it| it.0 == self.now) {
            self.deadlines.pop_front();
            self.overdue.insert(pod);
            is_due = true;
        }
        if self.overdue.is_empty() {
            return;
        }
        if !is_due {
            if !std::mem::replace(&mut self.is_review_set, true) {
                self.wakeups.push(Reverse((self.next_review, Wakeup::Review)));
            }
            return;
        }
        (self.next_review, self.is_review_set) = (self.now + REVIEW_PERIOD, false);
        while self.review().is_some_and(|it| self.carry_out(it)) {
            self.run_admitter();
            self.place();
        }
    }

    fn review(&mut self) -> Option<TimeoutDecision> {
        let ids = BTreeSet::from_iter(self.overdue.iter().filter_map(|&it| self.pods[it].workload));
        let is_late = |pod: &usize| self.pods[*pod].ended.is_some() || self.overdue.contains(pod);
        let overdue =
            Vec::from_iter(ids.iter().filter(|id| self.workloads[id].pods.iter().all(is_late)));
        // Identical Workloads get the same answer, so only the oldest of each template is checked.
        let mut firsts = BTreeMap::new();
        for (&id, workload) in self
            .workloads
            .iter()
            .filter(|it| self.admitter.is_waiting(*it.0) && !self.is_kueues(*it.0))
        {
            let first = firsts.entry(workload.template).or_insert((workload.created, id));
            *first = (workload.created, id).min(*first);
        }
        let may_move = self.cluster().flavors.len() > 1
            && self.overdue.iter().any(|&it| self.manifest(it).pod.would_return());
        let with_spares = ids.iter().filter(|&&id| !self.spares(id).is_empty());
        let with_spares = Vec::from_iter(with_spares.map(|&id| self.input_of(id)));
        if with_spares.is_empty() && (overdue.is_empty() || (firsts.is_empty() && !may_move)) {
            return None;
        }
        let overdue = Vec::from_iter(overdue.into_iter().map(|&id| self.input_of(id)));
        let waiting = Vec::from_iter(firsts.into_values().map(|(_, id)| self.input_of(id)));
        for (host, takes) in self.scheduler.loads() {
            let bound = BoundPod { node: host.into(), takes, ..BoundPod::default() };
            self.interner.setup.cluster.occupancy.set_bound_pod(host, Some(bound));
        }
        let [overdue, waiting] =
            [&overdue, &waiting].map(|it| Vec::from_iter(it.iter().map(workload_pods)));
        let (snapshot, held) = (self.interner.snapshot(), self.admitted_workloads());
        let found = timeout_decisions(snapshot, &overdue, &waiting, held.iter(), empty());
        let is_overdue =
            |it: &Pod| pod_index(&it.id).is_some_and(|pod| self.overdue.contains(&pod));
        let replace = |it| replacement(snapshot, it, is_overdue, empty(), timestamp(self.now));
        found.into_iter().next().or_else(|| with_spares.iter().find_map(replace))
    }

    /// The quota in use, as one Workload for all the pods of each placement.
    fn admitted_workloads(&self) -> Vec<Workload> {
        let mut counts = HashMap::<usize, i32>::new();
        for record in self.workloads.values().flat_map(|it| &it.pods).map(|&it| &self.pods[it]) {
            if let (Some(placement), None) = (record.placement, record.freed) {
                *counts.entry(placement).or_default() += 1;
            }
        }
        let held_quota = |(placement, count): (usize, i32)| {
            let mut admission = self.interner.placements[placement].admission.clone();
            let amounts = admission.iter_mut().flat_map(|it| it.usage.values_mut());
            amounts.flat_map(|it| it.values_mut()).for_each(|it| *it = it.times(count));
            Workload { admission, ..Workload::default() }
        };
        counts.into_iter().map(held_quota).collect()
    }

    /// Returns whether any pod was deleted.
    fn carry_out(&mut self, decision: TimeoutDecision) -> bool {
        let TimeoutDecision { beneficiary, victims, ahead } = decision;
        let ids = |uids: Vec<String>| uids.into_iter().filter_map(|it| it.parse::<usize>().ok());
        let templates = Vec::from_iter(ids(ahead).map(|id| self.workloads[&id].template));
        let dequeued = self.workloads.iter().filter(|(_, it)| templates.contains(&it.template));
        let mut dequeued = Vec::from_iter(dequeued.map(|(&id, _)| id));
        dequeued.sort_unstable();
        dequeued.retain(|&id| self.admitter.dequeue(id));
        self.unschedulable_notices.clear();
        let mut has_deleted = false;
        for id in ids(victims) {
            has_deleted |= self.delete_pods(id, Some(Timeout::Delete(beneficiary.clone())), None);
        }
        self.run_admitter();
        dequeued.into_iter().for_each(|id| self.enqueue(id));
        has_deleted
    }
}
