//! Node manifests.

use kube::{ResourceExt, api::DynamicObject};

use super::{Fault, document::annotation};
use crate::{
    api::{self, names},
    model::{Labels, Node, Quantity, Taint},
};

pub const MOST_NODES: u32 = 100_000;
/// The kubelet's default.
const USUAL_PODS: i64 = 110;
const HOSTNAME: &str = "kubernetes.io/hostname";

/// Which conditions a node reports. k8s-cluster-simulator changed them along with its files.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Dialect {
    Early,
    #[default]
    Latest,
}

/// A node or several identical ones, with the fields that only the JSON report needs.
#[derive(Clone, Default)]
pub struct NodeManifest {
    pub node: Node,
    pub copies: Option<u32>,
    pub namespace: Option<String>,
    pub annotations: Labels,
    pub dialect: Dialect,
}

/// The value of the annotation that multiplies an object.
pub fn copies(object: &DynamicObject, most: u32) -> Result<Option<u32>, Fault> {
    annotation(object, names::COPIES_ANNOTATION, |text| {
        let count = text.trim().parse().ok().filter(|it| *it <= most);
        count.ok_or_else(|| format!("{text:?} is not a whole number from 0 to {most}"))
    })
}

impl NodeManifest {
    pub fn decode(object: &DynamicObject) -> Result<Self, Fault> {
        let node = api::node::decode(object)?;
        for (index, Taint { effect, .. }) in node.taints.iter().enumerate() {
            if !["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect.as_str()) {
                let cause =
                    format!("{effect:?} is none of NoSchedule, PreferNoSchedule and NoExecute");
                return Err(Fault::at(&format!("spec.taints[{index}].effect"), cause));
            }
        }
        Ok(Self { node, annotations: object.annotations().clone(), ..Self::default() })
    }

    pub(super) fn of_manifest(object: &DynamicObject) -> Result<Self, Fault> {
        let (mut manifest, status) = (Self::decode(object)?, &object.data["status"]);
        let field = ["allocatable", "capacity"].into_iter().find(|it| !status[it].is_null());
        let field =
            field.ok_or_else(|| Fault::at("status", "it has neither allocatable nor capacity"))?;
        manifest.node.allocatable = api::decode_at(&format!("status.{field}"), &status[field])?;
        Ok(Self { copies: copies(object, MOST_NODES)?, ..manifest }.registered())
    }

    /// With what a kubelet would fill in.
    pub(super) fn registered(mut self) -> Self {
        let resources = &mut self.node.allocatable;
        resources.entry("pods".into()).or_insert(Quantity::units(USUAL_PODS));
        resources.retain(|_, it| *it > Quantity::ZERO);
        self
    }

    pub fn nodes(&self) -> impl Iterator<Item = Node> {
        (0..self.copies.unwrap_or(1)).map(|copy| {
            let (mut node, mut labels) = (self.node.clone(), self.node.labels.to_map());
            if self.copies.is_some() {
                node.name = format!("{}-{copy}", node.name);
                labels.remove(HOSTNAME);
            }
            labels.entry(HOSTNAME.into()).or_insert(node.name.clone());
            Node { labels: labels.into(), ..node }
        })
    }
}
