//! Whether a queue may admit at all.

use std::collections::BTreeSet;

use super::Rules;
use crate::model::{
    Cluster, ClusterQueue, Cohort, FlavorQuota, LocalQueue, ReclaimPolicy, ResourceGroup,
    StopPolicy, Workload, unknown_values,
};

/// The reason and message of a False Active condition.
#[derive(Clone, Debug, PartialEq)]
pub struct Inactive {
    pub reason: &'static str,
    pub message: String,
}

fn inactive<T>(reason: &'static str, message: String) -> Result<T, Inactive> {
    Err(Inactive { reason, message })
}

/// The embedded admitter refuses an object that sets an unsupported field. Ignoring the field would
/// admit against an administrator's stated wish.
fn supported(rules: Rules, kind: &str, name: &str, unsupported: &[String]) -> Result<(), Inactive> {
    if unsupported.is_empty() || rules == Rules::Kueue {
        return Ok(());
    }
    let fields = unsupported.join(", ");
    let why = format!("{kind} {name} sets {fields}, which the embedded admitter does not support");
    inactive("Unsupported", why)
}

pub fn cluster_queue(
    rules: Rules,
    queue: &ClusterQueue,
    cluster: &Cluster,
) -> Result<(), Inactive> {
    let name = &queue.name;
    supported(rules, "ClusterQueue", name, &queue.unsupported)?;
    if let Some(fault) = malformation(queue) {
        return inactive("Invalid", format!("ClusterQueue {name} {fault}"));
    }
    let because = |cause| format!("ClusterQueue {name} is inactive: {cause}");
    if let Some(Err(cycle)) = queue.cohort.as_ref().map(|it| cluster.cohort_path(it)) {
        return inactive("CohortCycle", because(cycle));
    }
    let flavors =
        cluster.flavors_of(queue).or_else(|it| inactive("FlavorNotFound", because(it)))?;
    flavors
        .iter()
        .try_for_each(|it| supported(rules, "ResourceFlavor", &it.name, &it.unsupported))?;
    let mut topologies = flavors.iter().filter_map(|it| it.topology.as_ref());
    if let Some(missing) = topologies.find(|it| !cluster.topologies.contains_key(*it)) {
        return inactive("TopologyNotFound", because(format!("Topology {missing} does not exist")));
    }
    match queue.stop_policy {
        StopPolicy::None => Ok(()),
        _ => inactive("Stopped", format!("ClusterQueue {name} is stopped")),
    }
}

pub fn local_queue(rules: Rules, queue: &LocalQueue, cluster: &Cluster) -> Result<(), Inactive> {
    supported(rules, "LocalQueue", &queue.name, &queue.unsupported)?;
    if queue.stop_policy != StopPolicy::None {
        return inactive("Stopped", format!("LocalQueue {} is stopped", queue.name));
    }
    let route = cluster.route(&queue.namespace, &queue.name);
    let (_, target) = route.or_else(|missing| inactive("ClusterQueueDoesNotExist", missing))?;
    cluster_queue(rules, target, cluster)
        .or_else(|it| inactive("ClusterQueueIsInactive", it.message))
}

pub fn workload(rules: Rules, workload: &Workload) -> Result<(), Inactive> {
    let values = workload.pod_sets.iter().flat_map(|it| unknown_values::in_template(&it.template));
    let mut lacking = workload.unsupported.clone();
    lacking.extend(values.map(|it| format!("spec.podSets[].template.{it}")));
    supported(rules, "Workload", &workload.name, &lacking)
}

/// What Kueue's webhook would have refused.
pub fn malformation(queue: &ClusterQueue) -> Option<String> {
    if queue.borrow_within_cohort.is_some() && queue.reclaim == ReclaimPolicy::Never {
        return Some("sets borrowWithinCohort without reclaimWithinCohort".into());
    }
    let exceeds = |quota: &FlavorQuota| {
        let FlavorQuota { flavor, nominal, lending_limit, .. } = quota;
        let (resource, _) = lending_limit.iter().find(|it| Some(it.1) > nominal.get(it.0))?;
        Some(format!("has a lendingLimit above its nominalQuota for {resource} in flavor {flavor}"))
    };
    malformed_groups(&queue.groups, queue.cohort.is_none().then_some("cohort"))
        .or_else(|| queue.quotas().find_map(exceeds))
}

/// What Kueue's webhook would have refused. A Cohort may lend more than its own quota.
pub fn cohort_malformation(cohort: &Cohort) -> Option<String> {
    malformed_groups(&cohort.groups, cohort.parent.is_none().then_some("parent"))
}

/// Limits need something to borrow from and lend to, and `lacks` names that if there is none.
fn malformed_groups(groups: &[ResourceGroup], lacks: Option<&str>) -> Option<String> {
    let (mut resources, mut flavors) = (BTreeSet::new(), BTreeSet::new());
    for group in groups {
        if let Some(resource) = group.covered.iter().find(|it| !resources.insert(*it)) {
            return Some(format!("covers {resource} twice"));
        }
        for FlavorQuota { flavor, nominal, borrowing_limit, lending_limit } in &group.flavors {
            if !flavors.insert(flavor) {
                return Some(format!("lists flavor {flavor} twice"));
            }
            if let Some(lacks) = lacks
                && !(borrowing_limit.is_empty() && lending_limit.is_empty())
            {
                return Some(format!("sets a borrowingLimit or lendingLimit, and has no {lacks}"));
            }
            if !nominal.keys().eq(BTreeSet::from_iter(&group.covered)) {
                return Some(format!(
                    "must give flavor {flavor} a quota for exactly its coveredResources"
                ));
            }
        }
    }
    None
}
