//! What a Workload requests of its queue, in a form that identical Workloads share.

use super::cohort_quota::{CohortQuota, FlavorResourceQuantities};
use crate::model::{Admission, Assignment, Cluster, ClusterQueue, PodSet, Usage};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkloadRequest {
    pub cohort: usize,
    pub member: usize,
    pub priority: i32,
    /// The name and count of each pod set.
    pub sets: Vec<(String, i32)>,
    /// The error says why no quota would ever do.
    pub needs: Result<Vec<Need>, String>,
}

/// What one pod set needs of one resource group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Need {
    pub set: usize,
    /// For each flavor of the group: the quota that it would use, or why the flavor is ruled out.
    pub options: Vec<Result<FlavorResourceQuantities, String>>,
}

/// The flavors that are assigned to a Workload.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FlavorAssignment {
    pub(super) request: usize,
    /// For each [`Need`], the index of the chosen flavor.
    pub(super) choices: Vec<usize>,
}

impl WorkloadRequest {
    pub fn admission(
        &self,
        choices: &[usize],
        queue: &ClusterQueue,
        quota: &CohortQuota,
    ) -> Admission {
        let empty = |(name, count): &(String, i32)| Assignment {
            pod_set: name.clone(),
            count: *count,
            ..Assignment::default()
        };
        let mut assignments: Vec<_> = self.sets.iter().map(empty).collect();
        for (need, &choice) in self.needs.iter().flatten().zip(choices) {
            for &(flavor_resource, amount) in need.options[choice].iter().flatten() {
                let (flavor, resource) = quota.name(flavor_resource).clone();
                assignments[need.set].usage.entry(flavor).or_default().insert(resource, amount);
            }
        }
        Admission::new(queue.name.clone(), assignments, &[])
    }
}

pub fn needs(
    sets: &[PodSet],
    queue: &ClusterQueue,
    cluster: &Cluster,
    quota: &CohortQuota,
) -> Result<Vec<Need>, String> {
    let mut needs = Vec::new();
    for (index, set) in sets.iter().enumerate() {
        let demand = queue.demand(&set.template, set.remaining());
        if let Some(resource) = demand.keys().find(|it| !queue.covers(it)) {
            return Err(format!("ClusterQueue {} has no quota for {resource}", queue.name));
        }
        for group in &queue.groups {
            let amounts = group.share_of(&demand);
            let option = |flavor: &String| match cluster.flavor(flavor)?.mismatch(&set.template) {
                Some(why) => Err(why),
                None => Ok(quota.quantities(&Usage::from([(flavor.clone(), amounts.clone())]))),
            };
            if !amounts.is_empty() {
                let options = group.flavors.iter().map(|it| option(&it.flavor)).collect();
                needs.push(Need { set: index, options });
            }
        }
    }
    Ok(needs)
}
