//! Workloads get quota and give it back.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use super::{
    SimulatedWorkload, World,
    assess::{pod_actions, timestamp},
};
use crate::{
    admission::{PodAction, reason},
    model::{Notice, eviction},
    quota::{AdmitterAction, FlavorAssignment},
    sim::Outcome,
};

/// How often a Workload is requeued for being preempted in the instant of its admission.
const MOST_REQUEUES: u8 = 8;

impl World {
    pub(super) fn run_admitter(&mut self) {
        let blocks = self.readiness().is_some_and(|it| it.blocks_admission);
        loop {
            let actions = if blocks {
                self.place();
                let has_unready = !self.unready.is_empty();
                if has_unready { vec![] } else { self.admitter.schedule_one(timestamp(self.now)) }
            } else {
                self.admitter.schedule(timestamp(self.now))
            };
            if actions.is_empty() {
                return;
            }
            let victim = |action: &AdmitterAction| match action {
                AdmitterAction::Preempt { victim, .. } => Some(*victim),
                AdmitterAction::Admit(..) => None,
            };
            let mut victims: HashSet<_> = actions.iter().filter_map(victim).collect();
            for action in actions {
                match action {
                    AdmitterAction::Admit(id, _) if victims.contains(&id) && self.requeue(id) => {
                        _ = victims.remove(&id)
                    }
                    AdmitterAction::Admit(id, flavors) => self.release(id, flavors),
                    AdmitterAction::Preempt { victim, by, .. } if victims.contains(&victim) => {
                        let preemptor = self.workloads.get(&by).map(|it| it.pods[0]);
                        self.evict(victim, eviction::PREEMPTED, preemptor);
                    }
                    AdmitterAction::Preempt { .. } => {}
                }
            }
        }
    }

    /// For a Workload that is evicted before its pods are released. False after too many times.
    pub(super) fn requeue(&mut self, id: usize) -> bool {
        let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.requeues < MOST_REQUEUES)
        else {
            return false;
        };
        workload.requeues += 1;
        self.return_to_queue(id);
        true
    }

    pub(super) fn return_to_queue(&mut self, id: usize) {
        self.workloads.entry(id).and_modify(|it| (it.admission, it.eviction) = (None, None));
        self.admitter.release(id);
        self.enqueue(id);
    }

    fn release(&mut self, id: usize, flavors: FlavorAssignment) {
        let is_kueues = self.is_kueues(id);
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let key = (workload.template, flavors);
        let known = self.cache.releases.get(&key).cloned();
        let admission = known
            .as_ref()
            .map_or_else(|| self.admitter.admission(&key.1).into(), |it| it.0.clone());
        workload.admission = Some(admission.clone());
        let placements = known.map(|it| it.1).unwrap_or_else(|| {
            let placements: Arc<[_]> = match is_kueues {
                true => self.kueues_placements(id, &admission).into(),
                false => self.new_placements(id).into_iter().map(|it| it.1).collect(),
            };
            self.cache.releases.insert(key, (admission.clone(), placements.clone()));
            placements
        });
        if placements.is_empty() {
            let (pods, why) =
                (self.workloads[&id].pods.clone(), "The assigned flavors cannot run the pod");
            self.set_notice(&pods, Notice::new(reason::NO_MATCHING_FLAVOR, why));
        }
        self.release_after_checks(id, &admission, placements);
    }

    /// The pods of a Workload that the core would release, in order, each with its placement.
    pub(super) fn new_placements(&mut self, id: usize) -> Vec<(usize, usize)> {
        let mut placements = Vec::new();
        for (pod, (_, action)) in pod_actions(self.assess(&self.input_of(id))) {
            let PodAction::Release(share, release) = action else { continue };
            placements.push((pod, self.interner.add_placement(self.shape(pod), &share, release)));
        }
        placements
    }

    pub(super) fn release_pods(&mut self, pods: impl IntoIterator<Item = (usize, usize)>) {
        for (pod, placement) in pods {
            (self.pods[pod].admitted, self.pods[pod].notice) = (Some(self.now), None);
            self.schedule_pod(pod, placement);
        }
    }

    pub(super) fn free_quota(&mut self, id: usize) {
        self.admitter.release(id);
        for &pod in self.workloads.get(&id).into_iter().flat_map(|it| &it.pods) {
            self.pods[pod].freed.get_or_insert(self.now);
        }
    }

    /// A pod that succeeds gives its quota back at once, and any other when the last has ended.
    pub(super) fn leave_workload(&mut self, pod: usize) {
        let Some(id) = self.pods[pod].workload else { return };
        let outcome = self.pods[pod].outcome;
        if outcome != Outcome::Succeeded {
            self.fill_vacant_slots(id);
        }
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        workload.live -= 1;
        if workload.live > 0 {
            let record = &mut self.pods[pod];
            let held =
                record.placement.and_then(|it| self.interner.placements[it].admission.as_ref());
            if let (Some(held), Outcome::Succeeded) = (held, outcome) {
                self.admitter.reclaim(id, &held.usage);
                record.freed = Some(self.now);
            }
            return;
        }
        self.free_quota(id);
        let finished = self.workloads.remove(&id);
        if let Some(SimulatedWorkload { pods, group: Some(group), .. }) = finished {
            self.end_run(group, &pods);
        }
    }

    pub(super) fn explain_queues(&mut self) {
        let is_blocked =
            self.readiness().is_some_and(|it| it.blocks_admission) && !self.unready.is_empty();
        let mut shared = HashMap::new();
        for (&id, workload) in &self.workloads {
            let why = match self.admitter.why(id) {
                Some(_) if is_blocked => "waiting for all admitted workloads to be ready".into(),
                Some(why) => why,
                None if workload.checking.is_some() => "waiting for its admission checks".into(),
                None => continue,
            };
            let new_notice = |why: &String| Arc::new(Notice::new(reason::PENDING, why));
            let notice = shared.entry(why).or_insert_with_key(new_notice);
            workload.pods.iter().for_each(|&it| self.pods[it].notice = Some(notice.clone()));
        }
    }
}
