//! A node, reduced to what rarely changes, so that a heartbeat compares equal.

use jiff::Timestamp;

use super::{Amounts, Gpu, Labels, NodeLabels, Taint, gpu::is_gpu_resource};

/// Runtimes differ in which entry of an image's index they pull.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContainerRuntime {
    Containerd,
    CriO,
    #[default]
    Other,
}

impl ContainerRuntime {
    /// From a node's `containerRuntimeVersion`, such as `containerd://2.1.4`.
    pub fn of(version: &str) -> Self {
        match version.split("://").next() {
            Some("containerd") => Self::Containerd,
            Some("cri-o") => Self::CriO,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    pub name: String,
    pub created: Timestamp,
    pub labels: NodeLabels,
    pub taints: Vec<Taint>,
    pub cordoned: bool,
    /// Without the resources of which it has none.
    pub allocatable: Amounts,
    pub runtime: ContainerRuntime,
    pub gpu: Option<Box<Gpu>>,
}

impl Node {
    /// A node that has yet to exist, of which only these labels are known.
    pub fn labelled(labels: Labels) -> Self {
        let gpu = Gpu::of(&labels, &Labels::new()).map(Box::new);
        Self { labels: labels.into(), gpu, ..Self::default() }
    }

    pub fn states_driver(&self) -> bool {
        self.gpu.as_ref().is_some_and(|it| it.cuda.is_some())
    }

    pub fn advertises_gpus(&self) -> bool {
        self.allocatable.keys().any(|it| is_gpu_resource(it))
    }

    pub fn permanent_taints(&self) -> impl Iterator<Item = &Taint> {
        self.taints.iter().filter(|taint| taint.is_permanent())
    }

    pub fn taint_value(&self, key: &str) -> Option<&str> {
        self.permanent_taints().find(|it| it.key == key).map(|it| it.value.as_str())
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taint_value(key).is_some()
    }
}
