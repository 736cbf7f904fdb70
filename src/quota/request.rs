//! What a Workload requests of its queue, in a form that identical Workloads share.

use super::{
    Rules,
    cohort_quota::{CohortQuota, FlavorResourceQuantities},
    topology::TopologyRequest,
};
use crate::model::{Admission, Assignment, Cluster, ClusterQueue, Flavor, PodSet, Usage, Workload};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WorkloadRequest {
    pub cohort: usize,
    pub member: usize,
    /// The index of its LocalQueue, if its ClusterQueue tells them apart.
    pub local_queue: usize,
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
    /// For each flavor of the group: what it would take there, or why the flavor is ruled out.
    pub options: Vec<Result<FlavorOption, String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FlavorOption {
    pub quantities: FlavorResourceQuantities,
    pub topology: Option<Box<TopologyRequest>>,
}

/// The flavors that are assigned to a Workload.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FlavorAssignment {
    pub(super) request: usize,
    /// For each [`Need`], the index of the chosen flavor.
    pub(super) choices: Vec<usize>,
    /// A pod set, a domain of a topology, and how many of its pods go there.
    pub(super) domains: Vec<(usize, usize, i32)>,
}

/// The option that `choices` picks for each need.
pub fn chosen<'a>(
    needs: &'a [Need],
    choices: &[usize],
) -> impl Iterator<Item = (usize, &'a FlavorOption)> {
    let each = needs.iter().zip(choices);
    each.filter_map(|(need, &choice)| Some((need.set, need.options[choice].as_ref().ok()?)))
}

impl WorkloadRequest {
    pub fn admission(
        &self,
        assignment: &FlavorAssignment,
        queue: &ClusterQueue,
        quota: &CohortQuota,
    ) -> Admission {
        let empty = |(name, count): &(String, i32)| Assignment {
            pod_set: name.clone(),
            count: *count,
            ..Assignment::default()
        };
        let mut assignments: Vec<_> = self.sets.iter().map(empty).collect();
        for (set, option) in chosen(self.needs.as_deref().unwrap_or_default(), &assignment.choices)
        {
            for &(flavor_resource, amount) in &option.quantities {
                let (flavor, resource) = quota.name(flavor_resource).clone();
                assignments[set].usage.entry(flavor).or_default().insert(resource, amount);
            }
        }
        for &(set, leaf, count) in &assignment.domains {
            assignments[set].domains.push((quota.domains.labels(leaf).clone(), count));
        }
        Admission::new(queue.name.clone(), assignments, &[])
    }
}

/// A ClusterQueue, as it judges what Workloads request.
pub struct Offer<'a> {
    pub rules: Rules,
    pub cluster: &'a Cluster,
    pub queue: &'a ClusterQueue,
    pub quota: &'a CohortQuota,
}

impl Offer<'_> {
    pub fn needs(&self, workload: &Workload) -> Result<Vec<Need>, String> {
        let (Self { cluster, queue, .. }, mut needs) = (self, Vec::new());
        for (index, set) in workload.pod_sets.iter().enumerate() {
            let demand = self.rules.demand(cluster, queue, &workload.namespace, set);
            let demand = demand.map_err(|it| it.to_string())?;
            if let Some(resource) = demand.keys().find(|it| !queue.covers(it)) {
                return Err(format!("ClusterQueue {} has no quota for {resource}", queue.name));
            }
            for group in queue.groups_for(&demand) {
                let amounts = group.share_of(&demand);
                let is_of_nodes =
                    set.template.requests().keys().any(|it| group.covered.contains(it));
                let option = |name: &String| {
                    let flavor = cluster.flavor(name)?;
                    let topology = self.topology(flavor, (index, set), is_of_nodes)?;
                    flavor.mismatch(&set.template).map_or(Ok(()), Err)?;
                    let usage = Usage::from([(name.clone(), amounts.clone())]);
                    Ok(FlavorOption { quantities: self.quota.quantities(&usage), topology })
                };
                needs
                    .push(Need { set: index, options: group.flavor_names().map(option).collect() });
            }
        }
        Ok(needs)
    }

    /// What the pod set asks of the flavor's topology, or why the two do not go together.
    /// `is_of_nodes` is false for a resource group of credits and the like.
    fn topology(
        &self,
        flavor: &Flavor,
        (index, set): (usize, &PodSet),
        is_of_nodes: bool,
    ) -> Result<Option<Box<TopologyRequest>>, String> {
        let (Self { cluster, queue, .. }, name) = (self, &flavor.name);
        let is_asked = set.topology.as_ref().is_some_and(|it| it.is_explicit());
        if self.rules == Rules::Embedded || !flavor.is_topology_aware() {
            let is_refused = is_asked && is_of_nodes && self.rules == Rules::Kueue;
            return if is_refused {
                Err(format!("flavor {name} has no topology"))
            } else {
                Ok(None)
            };
        }
        let flavors = cluster.flavors_named(queue.quotas().map(|it| &it.flavor));
        if !is_asked && !flavors.iter().all(|it| it.is_topology_aware()) {
            return Err(format!("flavor {name} is only for pods that ask for a topology"));
        }
        let request = self.quota.domains.request(cluster, flavor, (index, set));
        let request = request.ok_or_else(|| format!("flavor {name} lacks the topology level"))?;
        // Kueue leaves the topology for later if an autoscaler has yet to add the nodes.
        let is_delayed = queue.checks_for([name]).any(|it| cluster.is_provisioning_check(it));
        Ok((!is_delayed && set.remaining() > 0).then(|| request.into()))
    }
}
