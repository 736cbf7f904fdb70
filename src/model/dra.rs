//! What Dynamic Resource Allocation (DRA) says about NVIDIA GPUs: where they are, and who asks.

use std::collections::{BTreeMap, BTreeSet};

use super::{Gpu, gpu::is_gpu_class};

/// What an entry of a pod's `resourceClaims` names, by namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceClaim {
    Claim(String),
    Template(String),
}

#[derive(Clone, Debug, Default)]
pub struct Dra {
    node_of_slice: BTreeMap<String, String>,
    /// The kinds of GPU in each ResourceSlice, by node and then by slice.
    slices: BTreeMap<String, BTreeMap<String, Vec<Gpu>>>,
    /// The DeviceClasses that each request of a claim would take, one of which is enough.
    claims: BTreeMap<DeviceClaim, Vec<Vec<String>>>,
    /// Administrators' own DeviceClasses that select NVIDIA's driver.
    pub gpu_classes: BTreeSet<String>,
}

impl Dra {
    pub fn has_gpus(&self) -> bool {
        !self.slices.is_empty()
    }

    pub fn gpus_of(&self, node: &str) -> impl Iterator<Item = &Gpu> + use<'_> {
        self.slices.get(node).into_iter().flat_map(BTreeMap::values).flatten()
    }

    /// Records a ResourceSlice's node and GPUs, or removes it. Returns whether they changed.
    pub fn set_slice(&mut self, name: &str, content: Option<(String, Vec<Gpu>)>) -> bool {
        let content = content.filter(|(node, gpus)| !node.is_empty() && !gpus.is_empty());
        let old = self.node_of_slice.remove(name).and_then(|node| {
            let mut own = self.slices.remove(&node)?;
            let gpus = own.remove(name);
            self.slices.extend((!own.is_empty()).then(|| (node.clone(), own)));
            Some((node, gpus?))
        });
        let changed = old != content;
        if let Some((node, gpus)) = content {
            self.node_of_slice.insert(name.into(), node.clone());
            self.slices.entry(node).or_default().insert(name.into(), gpus);
        }
        changed
    }

    /// Returns whether the claim has begun to ask for a GPU. Nothing else can close a node.
    pub fn set_claim(&mut self, claim: DeviceClaim, requests: Option<Vec<Vec<String>>>) -> bool {
        let did = self.asks_for_gpu(&claim);
        self.claims.remove(&claim);
        self.claims.extend(requests.filter(|it| !it.is_empty()).map(|it| (claim.clone(), it)));
        self.asks_for_gpu(&claim) && !did
    }

    /// Whether only an NVIDIA GPU can satisfy the claim.
    pub fn asks_for_gpu(&self, claim: &DeviceClaim) -> bool {
        let is_gpu = |class: &String| is_gpu_class(class) || self.gpu_classes.contains(class);
        let mut requests = self.claims.get(claim).into_iter().flatten();
        requests.any(|classes| !classes.is_empty() && classes.iter().all(is_gpu))
    }
}
