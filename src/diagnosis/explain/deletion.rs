//! Whether a released pod that has no node is going to be deleted.

use std::{collections::HashMap, sync::Arc};

use jiff::SignedDuration;

use super::Explainer;
use crate::{
    admission::timeout::{
        Beneficiary, WorkloadPods, is_in_line, is_overdue, replacement, timeout_decisions,
    },
    diagnosis::{DataSource::*, age},
    model::{Pod, Workload},
};

impl Explainer<'_> {
    /// `None` for a pod that holds no quota.
    pub(super) fn coming_deletion(&self) -> Option<String> {
        let (pod, view) = (self.pod, self.view);
        let (since, workload) = (pod.released_at?, view.workload_of(pod)?);
        let timeout = view.placement_timeout.filter(|it| !it.is_zero());
        let when = if is_overdue(workload, view.now.duration_since(since), timeout) {
            "within moments".into()
        } else if let Some(due) = timeout.and_then(|it| since.checked_add(it).ok()) {
            format!("in {} at the earliest", age(view.now, due))
        } else if view.placement_timeout == Some(SignedDuration::ZERO) {
            return Some("It keeps its quota, as the placement timeout is off".into());
        } else {
            "after the placement timeout".into()
        };
        let others = [OtherLocalQueues, OtherWorkloads, OtherPods];
        if !view.sees(&[Namespaces, Nodes, ResourceFlavors, ClusterQueues]) || !view.sees(&others) {
            return Some(format!(
                "It is deleted {when} if other work needs its quota, which you cannot see"
            ));
        }
        Some(match self.gain_from_deleting(workload) {
            Some(Beneficiary::Work { description, .. }) => {
                format!("It will be deleted {when}, as {description} needs its quota")
            }
            Some(Beneficiary::Spare { spare, .. }) => {
                format!("It will be deleted {when}, as pod {} can take its place", spare.name)
            }
            Some(Beneficiary::Flavor(other)) => {
                format!("It will be deleted {when}, and created again for flavor {other}")
            }
            None => "As things stand it will not be deleted, since that would let nothing else run"
                .into(),
        })
    }

    /// Who would gain, if every released pod without a node had passed the placement timeout.
    fn gain_from_deleting(&self, own: &Arc<Workload>) -> Option<Beneficiary> {
        let view = self.view;
        let members: HashMap<_, _> = view.queued.iter().map(|it| (&it.pod.id, it)).collect();
        let workload_pods = view.workloads.iter().map(|workload| {
            WorkloadPods::of(workload, workload.pods().filter_map(|it| members.get(it).copied()))
        });
        let (waiting, mut unplaced): (Vec<_>, Vec<_>) =
            workload_pods.partition(|it| is_in_line(it.workload));
        unplaced.retain(|WorkloadPods { workload, pods, .. }| {
            workload.holds_quota()
                && pods.iter().all(|(pod, _)| pod.lacks_node() && pod.is_released_by(workload))
        });
        let (workloads, pods) =
            (view.workloads.iter().map(Arc::as_ref), view.queued.iter().map(|it| &*it.pod));
        let found =
            timeout_decisions(view.snapshot(), &unplaced, &waiting, workloads, pods.clone());
        let (input, is_own) = (self.reconcile_input(Some(own)), |it: &Pod| it.id == self.pod.id);
        let for_a_spare = || replacement(view.snapshot(), &input, is_own, pods, view.now);
        let of_own = found.into_iter().find(|it| it.victims.contains(&own.uid));
        of_own.or_else(for_a_spare).map(|it| it.beneficiary)
    }
}
