//! The quota that a pod or a job holds, and who it is charged to.

use crate::model::{Assignment, Pod, Quantity, Usage, Workload};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Charge {
    pub namespace: String,
    pub queue: String,
    pub cluster_queue: String,
    pub usage: Usage,
}

impl Charge {
    pub fn of_job(workload: &Workload) -> Option<Self> {
        Self::new(workload, workload.admission.as_ref()?.usage.clone())
    }

    /// One pod's share of its pod set.
    pub fn of_pod(pod: &Pod, workload: &Workload) -> Option<Self> {
        let assignments = &workload.admission.as_ref()?.assignments;
        let share = |set: &Assignment| {
            let mut usage = set.usage.clone();
            usage
                .values_mut()
                .flat_map(|it| it.values_mut())
                .for_each(|it| *it = it.part(1, set.count));
            usage
        };
        // A member that has succeeded has left its slot, so its pod set is found by its size.
        let by_size =
            || workload.pod_sets.iter().find(|it| it.template.is_sized_for(&pod.template));
        let set = workload.pod_set_of(&pod.id).or_else(by_size)?;
        Self::new(workload, share(assignments.iter().find(|it| it.pod_set == set.name)?))
    }

    /// Whether it has more of anything.
    pub fn exceeds(&self, other: &Self) -> bool {
        self.usage.iter().any(|(flavor, amounts)| {
            let theirs = other.usage.get(flavor);
            amounts.iter().any(|(name, own)| Some(own) > theirs.and_then(|it| it.get(name)))
        })
    }

    fn new(workload: &Workload, mut usage: Usage) -> Option<Self> {
        usage.values_mut().for_each(|it| it.retain(|_, amount| *amount > Quantity::ZERO));
        Some(Self {
            namespace: workload.namespace.clone(),
            queue: workload.queue.clone(),
            cluster_queue: workload.admission.as_ref()?.cluster_queue.clone(),
            usage,
        })
    }
}
