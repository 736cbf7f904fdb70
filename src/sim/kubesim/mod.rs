//! The files of pfnet-research/k8s-cluster-simulator: its configuration, its nodes and its metrics.

mod config;
mod formats;
mod metrics;

use serde_json::{Value, json};

pub use self::{
    config::{Config, Destination},
    formats::Format,
};
use super::input::{Dialect, Setup};

/// The type, status and reason of each.
const CONDITIONS: [[&str; 3]; 4] = [
    ["Ready", "True", "KubeletReady"],
    ["OutOfDisk", "False", "KubeletHasSufficientDisk"],
    ["MemoryPressure", "False", "KubeletHasSufficientMemory"],
    ["DiskPressure", "False", "KubeletHasNoDiskPressure"],
];

/// Every node, with the fields and conditions that k8s-cluster-simulator would give it.
pub(super) fn node_objects(setup: &Setup) -> impl Iterator<Item = Value> {
    setup.nodes.iter().flat_map(|manifest| {
        let last = match manifest.dialect {
            Dialect::Early => ["NetworkUnavailable", "False", "RouteCreated"],
            Dialect::Latest => ["PIDPressure", "False", "KubeletHasSufficientPID"],
        };
        let conditions = CONDITIONS.into_iter().chain([last]);
        let spell = |[kind, status, reason]: [&str; 3]| {
            json!({"type": kind, "status": status, "reason": reason})
        };
        let conditions: Value = conditions.map(spell).collect();
        manifest.nodes().map(move |node| {
            let (annotations, all) = (&manifest.annotations, &node.allocatable);
            let mut metadata =
                json!({"name": node.name, "labels": node.labels, "annotations": annotations});
            if let Some(namespace) = &manifest.namespace {
                metadata["namespace"] = json!(namespace);
            }
            json!({
                "apiVersion": "v1",
                "kind": "Node",
                "metadata": metadata,
                "spec": {"taints": node.taints, "unschedulable": node.cordoned},
                "status": {"capacity": all, "allocatable": all, "conditions": conditions},
            })
        })
    })
}
