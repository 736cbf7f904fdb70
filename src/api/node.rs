//! Nodes.

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;

use super::{Decoded, created, section};
use crate::model::{Amounts, Node, Quantity, Taint};

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeSpec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeStatus {
    allocatable: Amounts,
}

pub fn decode(object: &DynamicObject) -> Decoded<Node> {
    let spec: NodeSpec = section(object, "spec")?;
    let mut allocatable = section::<NodeStatus>(object, "status")?.allocatable;
    allocatable.retain(|_, amount| *amount > Quantity::ZERO);
    Ok(Node {
        name: object.name_any(),
        created: created(&object.metadata),
        labels: object.labels().clone().into(),
        taints: spec.taints,
        cordoned: spec.unschedulable,
        allocatable,
    })
}

/// The extended resource that a DeviceClass provides, or nothing.
pub fn decode_device_class(object: &DynamicObject) -> Decoded<String> {
    Ok(object.data["spec"]["extendedResourceName"].as_str().unwrap_or_default().into())
}
