//! Nodes.

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;

use super::{Decoded, created, section};
use crate::model::{Amounts, ContainerRuntime, Gpu, Node, Quantity, Taint};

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
    let runtime = &object.data["status"]["nodeInfo"]["containerRuntimeVersion"];
    Ok(Node {
        name: object.name_any(),
        created: created(&object.metadata),
        labels: object.labels().clone().into(),
        taints: spec.taints,
        cordoned: spec.unschedulable,
        allocatable,
        runtime: ContainerRuntime::of(runtime.as_str().unwrap_or_default()),
        gpu: Gpu::of(object.labels(), object.annotations()).map(Box::new),
    })
}
