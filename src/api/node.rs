//! Nodes.

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;

use super::{Decoded, section};
use crate::model::{Amounts, Node, Quantity, Taint};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    allocatable: Amounts,
}

pub fn decode(object: &DynamicObject) -> Decoded<Node> {
    let spec: Spec = section(object, "spec")?;
    let mut allocatable = section::<Status>(object, "status")?.allocatable;
    allocatable.retain(|_, amount| *amount > Quantity::ZERO);
    Ok(Node {
        name: object.name_any(),
        labels: object.labels().clone().into(),
        taints: spec.taints,
        cordoned: spec.unschedulable,
        allocatable,
    })
}
