//! What Dynamic Resource Allocation (DRA) says about NVIDIA GPUs: where they are, and who asks.

use std::collections::{BTreeMap, BTreeSet};

use super::{Gpu, gpu::is_gpu_class};

/// What an entry of a pod's `resourceClaims` names, by namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceClaim {
    Claim(String),
    Template(String),
}

/// One request of a claim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceRequest {
    /// A device of any one of these will do.
    pub classes: Vec<String>,
    /// How many devices it takes, if that is fixed and any device of its class will do.
    pub count: Option<u32>,
    /// How many devices Kueue charges for, if it supports the request.
    pub exact_count: Option<u32>,
}

/// A ResourceSlice of NVIDIA's driver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GpuSlice {
    pub node: String,
    pub kinds: Vec<Gpu>,
    /// How many of its devices are whole GPUs, and not partitions.
    pub count: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Dra {
    node_of_slice: BTreeMap<String, String>,
    /// By node, and then by name.
    slices: BTreeMap<String, BTreeMap<String, GpuSlice>>,
    claims: BTreeMap<DeviceClaim, Vec<DeviceRequest>>,
    /// Administrators' own DeviceClasses that select NVIDIA's driver.
    pub gpu_classes: BTreeSet<String>,
}

impl Dra {
    pub fn has_gpus(&self) -> bool {
        !self.slices.is_empty()
    }

    pub fn slices_of(&self, node: &str) -> impl Iterator<Item = &GpuSlice> + use<'_> {
        self.slices.get(node).into_iter().flat_map(BTreeMap::values)
    }

    pub fn has_gpus_on(&self, node: &str) -> bool {
        self.slices.contains_key(node)
    }

    pub fn gpu_count(&self, node: &str) -> u32 {
        self.slices_of(node).map(|it| it.count).sum()
    }

    /// Records a slice or removes it. Returns whether that changed anything.
    pub fn set_slice(&mut self, name: &str, slice: Option<GpuSlice>) -> bool {
        let slice = slice.filter(|it| !it.node.is_empty() && !it.kinds.is_empty());
        let old = self.node_of_slice.remove(name).and_then(|node| {
            let mut own = self.slices.remove(&node)?;
            let old = own.remove(name);
            self.slices.extend((!own.is_empty()).then_some((node, own)));
            old
        });
        let changed = old != slice;
        if let Some(slice) = slice {
            self.node_of_slice.insert(name.into(), slice.node.clone());
            self.slices.entry(slice.node.clone()).or_default().insert(name.into(), slice);
        }
        changed
    }

    /// Returns whether it is new or different. A pod whose claim has gone cannot run anywhere, so a
    /// removal is not worth a reconcile.
    pub fn set_claim(&mut self, claim: DeviceClaim, requests: Option<Vec<DeviceRequest>>) -> bool {
        let old = self.claims.remove(&claim);
        let requests = requests.filter(|it| !it.is_empty());
        let changed = requests.is_some() && requests != old;
        self.claims.extend(requests.map(|it| (claim, it)));
        changed
    }

    pub fn knows(&self, claim: &DeviceClaim) -> bool {
        self.claims.contains_key(claim)
    }

    pub fn requests(&self, claim: &DeviceClaim) -> Option<&[DeviceRequest]> {
        self.claims.get(claim).map(Vec::as_slice)
    }

    /// The claim's requests that only an NVIDIA GPU can satisfy.
    pub fn gpu_requests(
        &self,
        claim: &DeviceClaim,
    ) -> impl Iterator<Item = &DeviceRequest> + use<'_> {
        let is_gpu = |class: &String| is_gpu_class(class) || self.gpu_classes.contains(class);
        let requests = self.claims.get(claim).into_iter().flatten();
        requests.filter(move |it| !it.classes.is_empty() && it.classes.iter().all(is_gpu))
    }
}

impl DeviceRequest {
    /// `None` if not every whole GPU would do, as for a class of partitions or of one model.
    pub fn whole_gpus(&self) -> Option<u32> {
        self.count.filter(|_| self.classes == ["gpu.nvidia.com"])
    }
}
