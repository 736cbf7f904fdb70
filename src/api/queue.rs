//! Reading Kueue's queues, flavors and priority classes, in either API version.

use kube::{ResourceExt, api::DynamicObject};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{Decoded, OtherFields, section, unsupported};
use crate::model::{
    self, ClusterQueue, Flavor, LabelSelector, Labels, LocalQueue, PreemptionPolicy, Quantity,
    QueueingStrategy, StopPolicy, Taint, Toleration,
};

/// A kind of node that quota is counted for.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FlavorSpec {
    /// The labels of these nodes. A released pod tolerates a taint of each key and value.
    node_labels: Labels,
    /// Only a Workload that tolerates these gets the flavor.
    node_taints: Vec<Taint>,
    /// Added to released pods.
    tolerations: Vec<Toleration>,
    #[serde(flatten)]
    other: OtherFields,
}

pub fn decode_flavor(object: &DynamicObject) -> Decoded<Flavor> {
    let spec: FlavorSpec = section(object, "spec")?;
    Ok(Flavor {
        name: object.name_any(),
        node_labels: spec.node_labels,
        node_taints: spec.node_taints,
        tolerations: spec.tolerations,
        topology_aware: spec.other.contains_key("topologyName"),
        unsupported: unsupported("spec", &spec.other),
    })
}

/// A pool of quota and the rules for sharing it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClusterQueueSpec {
    /// Each group's resources are taken from one of its flavors, tried in order.
    resource_groups: Vec<ResourceGroup>,
    /// The namespaces that may use the queue: all if empty, none if absent.
    namespace_selector: Option<LabelSelector>,
    /// Whether a Workload that does not fit blocks those behind it (StrictFIFO).
    #[schemars(extend("default" = "BestEffortFIFO"))]
    queueing_strategy: QueueingStrategy,
    /// Hold admits nothing more; HoldAndDrain also evicts what is admitted.
    stop_policy: StopPolicy,
    preemption: Preemption,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Preemption {
    /// Which admitted Workloads may be evicted for one that does not fit.
    within_cluster_queue: PreemptionPolicy,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ResourceGroup {
    covered_resources: Vec<String>,
    flavors: Vec<FlavorQuota>,
}

#[derive(Deserialize, JsonSchema)]
struct FlavorQuota {
    name: String,
    resources: Vec<ResourceQuota>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ResourceQuota {
    name: String,
    nominal_quota: Quantity,
    #[serde(flatten)]
    other: OtherFields,
}

pub fn decode_cluster_queue(object: &DynamicObject) -> Decoded<ClusterQueue> {
    let spec: ClusterQueueSpec = section(object, "spec")?;
    let quotas =
        spec.resource_groups.iter().flat_map(|it| &it.flavors).flat_map(|it| &it.resources);
    let mut lacking =
        [unsupported("spec", &spec.other), unsupported("spec.preemption", &spec.preemption.other)]
            .concat();
    lacking.extend(
        quotas.flat_map(|it| unsupported("spec.resourceGroups[].flavors[].resources[]", &it.other)),
    );
    lacking.sort();
    lacking.dedup();

    let quota = |flavor: FlavorQuota| model::FlavorQuota {
        flavor: flavor.name,
        nominal: flavor.resources.into_iter().map(|it| (it.name, it.nominal_quota)).collect(),
    };
    let group = |group: ResourceGroup| model::ResourceGroup {
        covered: group.covered_resources,
        flavors: group.flavors.into_iter().map(quota).collect(),
    };
    Ok(ClusterQueue {
        name: object.name_any(),
        groups: spec.resource_groups.into_iter().map(group).collect(),
        namespace_selector: spec.namespace_selector,
        strategy: spec.queueing_strategy,
        stop_policy: spec.stop_policy,
        preemption: spec.preemption.within_cluster_queue,
        unsupported: lacking,
    })
}

/// A namespace's way into a ClusterQueue.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LocalQueueSpec {
    cluster_queue: String,
    /// Hold admits nothing more; HoldAndDrain also evicts what is admitted.
    stop_policy: StopPolicy,
    #[serde(flatten)]
    other: OtherFields,
}

pub fn decode_local_queue(object: &DynamicObject) -> Decoded<LocalQueue> {
    let spec: LocalQueueSpec = section(object, "spec")?;
    Ok(LocalQueue {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        cluster_queue: spec.cluster_queue,
        stop_policy: spec.stop_policy,
        unsupported: unsupported("spec", &spec.other),
    })
}

/// A priority for queueing that leaves a pod's own priority alone.
#[derive(Deserialize, JsonSchema)]
pub(super) struct PriorityClassBody {
    value: i32,
    #[serde(rename = "description")]
    _description: Option<String>,
}

pub fn decode_priority_class(object: &DynamicObject) -> Decoded<i32> {
    Ok(PriorityClassBody::deserialize(&object.data)?.value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::object;

    fn lacking(spec: serde_json::Value) -> Vec<String> {
        decode_cluster_queue(&object(json!({"metadata": {}, "spec": spec}))).unwrap().unsupported
    }

    #[test]
    fn kueues_spelt_out_defaults_are_supported_and_its_other_features_are_named() {
        let defaults = json!({
            "flavorFungibility": {
                "whenCanBorrow": "MayStopSearch",
                "whenCanPreempt": "TryNextFlavor",
            },
            "preemption": {
                "reclaimWithinCohort": "Never",
                "borrowWithinCohort": {"policy": "Never"},
            },
        });
        assert_eq!(lacking(defaults), Vec::<String>::new());
        let quota = json!({"name": "cpu", "nominalQuota": 1, "lendingLimit": 0});
        assert_eq!(
            lacking(json!({
                "cohortName": "all",
                "flavorFungibility": {"whenCanPreempt": "Preempt"},
                "preemption": {"reclaimWithinCohort": "Any"},
                "resourceGroups": [{
                    "coveredResources": ["cpu"],
                    "flavors": [{"name": "a", "resources": [quota]}],
                }],
            })),
            [
                "spec.cohortName",
                "spec.flavorFungibility",
                "spec.preemption.reclaimWithinCohort",
                "spec.resourceGroups[].flavors[].resources[].lendingLimit",
            ]
        );
    }
}
