//! What each write does to a pod or a Workload, once the API server has accepted it.

use super::*;
use crate::model::Admission;

pub fn apply_step(pod: &mut Pod, step: PodStep) {
    match step {
        PodStep::Wait(_) | PodStep::Act(PodAction::Announce(_)) => {}
        PodStep::Notify(notice) if notice.is_for_admitted_pod() => {
            (pod.admitted_notice, pod.waiting) = (Some(notice), None)
        }
        PodStep::Notify(notice) => (pod.waiting, pod.admitted_notice) = (Some(notice), None),
        PodStep::Flag(it) => pod.bypass = it.map(|it| Bypass { reason: it.reason, since: at(60) }),
        PodStep::Act(PodAction::CarryOver(counts)) => pod.carried_over = counts,
        PodStep::Act(PodAction::Evict(_)) => pod.deletion_due = Some(at(90)),
        PodStep::Act(PodAction::Release(workload, release)) => {
            (pod.released_by, pod.released_towards) = (Some(workload.uid.clone()), release.flavors);
            pod.names_its_workload = true;
            pod.template.tolerations.extend(release.tolerations);
            if let Some(ungating) = release.ungating {
                pod.template.node_selector = ungating.node_selector;
                pod.scheduling_gates.clear();
            }
        }
        other => panic!("no test calls for {other:?}"),
    }
}

impl Workload {
    /// `None` if the action deletes it.
    pub(super) fn after(mut self, action: WorkloadAction) -> Option<Self> {
        match action {
            Delete(_) => return None,
            SetMembers(members, _) => self.group = Some(Arc::new(members)),
            Resteer(sets) => self.pod_sets = sets.into(),
            Resume(sets) => (self.pod_sets, self.parking, self.active) = (sets.into(), None, true),
            Update(new) => {
                (self.queue, self.priority, self.pod_sets) =
                    (new.queue, new.priority, new.pod_sets.into());
                (self.time_limit, self.admission_gated_by) =
                    (new.time_limit, new.admission_gated_by);
            }
            SetPriority(priority) => self.priority = priority,
            SetCondition(condition) | Abandon(condition) => self.set_conditions(vec![condition]),
            Reinstate => self.set_conditions(vec![reinstated_condition(at(0))]),
            Requeue => {
                self.admission = None;
                self.set_conditions(requeued_conditions(&self, at(0)));
            }
            Park(parking) => {
                (self.parking, self.active) = (Some(parking), false);
                self = self.with(EVICTED, true, "Deactivated");
            }
            RecordSuccesses(counts, members) => {
                self.group = Some(Arc::new(members));
                return self.after(Reclaim(counts));
            }
            Reclaim(counts) => {
                self.pod_sets.iter_mut().zip(counts).for_each(|(set, count)| set.reclaimed = count);
                let Admission { cluster_queue, assignments, .. } = self.admission.unwrap();
                self.admission = Some(Admission::new(cluster_queue, assignments, &self.pod_sets));
            }
            other => panic!("no test calls for {other:?}"),
        }
        Some(self)
    }
}
