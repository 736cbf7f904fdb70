//! What a node's labels and annotations say about its NVIDIA GPUs.

use super::{Labels, Version, VersionRange};

pub const DRIVER_BRANCH_LABELS: [&str; 2] =
    ["nvidia.com/cuda.driver-version.major", "nvidia.com/cuda.driver.major"];
pub const CAPABILITY_MAJOR_LABEL: &str = "nvidia.com/gpu.compute.major";
pub const FAMILY_LABEL: &str = "nvidia.com/gpu.family";
pub const GKE_CARD_LABEL: &str = "cloud.google.com/gke-accelerator";
pub const AWS_CARD_LABELS: [&str; 2] =
    ["karpenter.k8s.aws/instance-gpu-name", "eks.amazonaws.com/instance-gpu-name"];
pub const AZURE_CARD_LABEL: &str = "karpenter.azure.com/sku-gpu-name";

const CARD_LABELS: [&str; 6] = [
    "nvidia.com/gpu.product",
    GKE_CARD_LABEL,
    AWS_CARD_LABELS[0],
    AWS_CARD_LABELS[1],
    AZURE_CARD_LABEL,
    "k8s.amazonaws.com/accelerator",
];

/// Each driver branch, and the newest CUDA that it supports.
#[rustfmt::skip]
pub const DRIVER_BRANCHES: [(u32, (u32, u32)); 23] = [
    (450, (11, 0)), (455, (11, 1)), (460, (11, 2)), (465, (11, 3)), (470, (11, 4)),
    (495, (11, 5)), (510, (11, 6)), (515, (11, 7)), (520, (11, 8)), (525, (12, 0)),
    (530, (12, 1)), (535, (12, 2)), (545, (12, 3)), (550, (12, 4)), (555, (12, 5)),
    (560, (12, 6)), (565, (12, 7)), (570, (12, 8)), (575, (12, 9)), (580, (13, 0)),
    (590, (13, 1)), (595, (13, 2)), (610, (13, 3)),
];

/// Compute capabilities, and the cards and families that have them. `p4` alone is an EC2 family.
const CAPABILITIES: [(&str, &str); 13] = [
    ("3.7", "k80"),
    ("5.2", "m60"),
    ("6.0", "p100"),
    ("6.1", "tesla-p4 p40"),
    ("7.0", "v100 v100s volta"),
    ("7.5", "t4 t4g turing"),
    ("8.0", "a30 a100 a800"),
    ("8.6", "a10 a10g a16 a40"),
    ("8.9", "l4 l40 l40s ada-lovelace"),
    ("9.0", "h20 h100 h200 h800 gh200 hopper"),
    ("10.0", "b200 gb200"),
    ("10.3", "b300 gb300"),
    ("12.0", "rtx-pro"),
];

/// As far as it matters: consumer cards cannot load a CUDA that is newer than their driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Brand {
    #[default]
    Unstated,
    GeForce,
    Titan,
    Professional,
}

impl Brand {
    /// From the name of a product or of a brand.
    pub fn of(name: &str) -> Self {
        match name.to_lowercase() {
            name if name.contains("geforce") => Self::GeForce,
            name if name.contains("titan") => Self::Titan,
            _ => Self::Professional,
        }
    }

    pub fn is_consumer(self) -> bool {
        matches!(self, Self::GeForce | Self::Titan)
    }
}

/// One kind of GPU, with its driver. The default says nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gpu {
    pub driver: Option<VersionRange>,
    /// The newest CUDA that the driver supports.
    pub cuda: Option<VersionRange>,
    pub capability: Option<VersionRange>,
    pub brand: Brand,
}

impl Gpu {
    /// `None` if they say nothing about a GPU.
    pub fn of(labels: &Labels, annotations: &Labels) -> Option<Self> {
        let version = |map, prefix, parts| version_in(map, prefix, parts);
        let (new, old) = (["major", "minor", "revision"], ["major", "minor", "rev"]);
        let driver = version(labels, "nvidia.com/cuda.driver-version", &new[..])
            .or_else(|| version(labels, "nvidia.com/cuda.driver", &old))
            .or_else(|| version(annotations, "cloud.google.com/cuda.driver-version", &new));
        // Despite its name, this is the driver's CUDA version.
        let cuda = version(labels, "nvidia.com/cuda.runtime-version", &new[..2])
            .or_else(|| version(labels, "nvidia.com/cuda.runtime", &new[..2]));
        let mut cards = CARD_LABELS.iter().filter_map(|it| labels.get(*it));
        let brand = cards.clone().next().map(|it| Brand::of(it)).unwrap_or_default();
        let capability = version(labels, "nvidia.com/gpu.compute", &new[..2])
            .or_else(|| cards.find_map(|it| capability_of(it)))
            .or_else(|| capability_of(labels.get(FAMILY_LABEL)?));
        Some(Self { driver, cuda, capability, brand }.completed())
            .filter(|it| *it != Self::default())
    }

    /// Adds the CUDA version that follows from the driver's, if none is stated.
    pub fn completed(self) -> Self {
        Self { cuda: self.cuda.or(self.driver.map(cuda_of)), ..self }
    }
}

/// From `PREFIX.full`, or else from one key for each part.
fn version_in(map: &Labels, prefix: &str, parts: &[&str]) -> Option<VersionRange> {
    // Most nodes have no GPU, and every heartbeat comes through here.
    map.range::<str, _>((std::ops::Bound::Included(prefix), std::ops::Bound::Unbounded))
        .next()
        .filter(|(key, _)| key.starts_with(prefix))?;
    let get = |part: &&str| map.get(&format!("{prefix}.{part}")).filter(|it| !it.is_empty());
    let joined = Vec::from_iter(parts.iter().map_while(get).map(String::as_str)).join(".");
    // GPU Feature Discovery writes 0 where it could not find out.
    VersionRange::parse(get(&"full").unwrap_or(&joined)).filter(|it| it.lowest.major() > 0)
}

/// A branch that is not listed lies between its neighbours.
fn cuda_of(driver: VersionRange) -> VersionRange {
    let (branch, mut all) = (driver.lowest.major(), DRIVER_BRANCHES.iter());
    let cuda = |&(_, (major, minor)): &(u32, (u32, u32))| Version::new(major, minor);
    VersionRange {
        highest: all.clone().find(|it| it.0 >= branch).map_or(Version::HIGHEST, cuda),
        lowest: all.rfind(|it| it.0 <= branch).map(cuda).unwrap_or_default(),
    }
}

fn capability_of(name: &str) -> Option<VersionRange> {
    let words = format!("-{}-", name.to_lowercase().replace(['_', ' '], "-"));
    let is_named = |card: &str| words.contains(&format!("-{card}-"));
    VersionRange::parse(CAPABILITIES.iter().find(|it| it.1.split(' ').any(is_named))?.0)
}

/// Whether an extended resource is an NVIDIA GPU or a share of one. Administrators can rename
/// those, so it is NVIDIA's network devices that are told by their names.
pub fn is_gpu_resource(name: &str) -> bool {
    let is_network =
        |it: &str| ["hostdev", "mlnx", "nic", "rdma", "sriov"].iter().any(|word| it.contains(word));
    name.strip_prefix("nvidia.com/").is_some_and(|it| !is_network(it))
        || name.strip_prefix("deviceclass.resource.kubernetes.io/").is_some_and(is_gpu_class)
}

/// The DeviceClasses that NVIDIA's DRA driver installs for containers.
pub fn is_gpu_class(name: &str) -> bool {
    matches!(name, "gpu.nvidia.com" | "mig.nvidia.com")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::labels;

    /// The driver, its CUDA and the capability.
    fn facts(own_labels: &str, annotations: &str) -> String {
        let gpu = Gpu::of(&labels(own_labels), &labels(annotations)).unwrap_or_default();
        let show = |it: Option<VersionRange>| it.map_or("?".into(), |it| it.to_string());
        [gpu.driver, gpu.cuda, gpu.capability].map(show).join(", ")
    }

    #[test]
    fn both_of_gpu_feature_discoverys_spellings_give_the_same_facts() {
        for spelling in [
            "cuda.driver-version.full=535.104.05 cuda.runtime-version.full=12.2",
            "cuda.driver-version.major=535 cuda.driver-version.minor=104 cuda.driver-version.revision=05",
            "cuda.driver.major=535 cuda.driver.minor=104 cuda.driver.rev=05 cuda.runtime.major=12 cuda.runtime.minor=2",
        ] {
            let all = format!(" {spelling} gpu.compute.major=8 gpu.compute.minor=6");
            assert_eq!(facts(&all.replace(' ', " nvidia.com/"), ""), "535.104.05, 12.2, 8.6");
        }
    }

    #[test]
    fn clouds_and_flavors_give_some_of_the_facts() {
        let gke = "cloud.google.com/cuda.driver-version.full=550.90.07";
        for (own_labels, annotations, expected) in [
            ("cloud.google.com/gke-accelerator=nvidia-tesla-v100", gke, "550.90.07, 12.4, 7.0"),
            ("cloud.google.com/gke-accelerator=nvidia-h100-80gb", "", "?, ?, 9.0"),
            ("karpenter.k8s.aws/instance-gpu-name=a10g", "", "?, ?, 8.6"),
            ("karpenter.k8s.aws/instance-gpu-name=radeon-pro-v520", "", "?, ?, ?"),
            ("nvidia.com/gpu.product=NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", "", "?, ?, 8.0"),
            ("nvidia.com/gpu.product=NVIDIA-RTX-A4000", "", "?, ?, ?"),
            ("nvidia.com/gpu.family=volta nvidia.com/cuda.driver.major=470", "", "470, 11.4, 7.0"),
            (
                "nvidia.com/gpu.family=blackwell nvidia.com/cuda.driver.major=700",
                "",
                "700, 13.3 or newer, ?",
            ),
            ("nvidia.com/cuda.driver.major=440", "", "440, 11.0 at most, ?"),
            ("nvidia.com/cuda.driver.major=0 nvidia.com/cuda.runtime.major=unknown", "", "?, ?, ?"),
        ] {
            assert_eq!(facts(own_labels, annotations), expected, "{own_labels}");
        }
    }

    #[test]
    fn a_network_device_is_no_gpu() {
        let names =
            ["nvidia.com/gpu", "nvidia.com/mig-1g.5gb", "nvidia.com/hostdev", "amd.com/gpu"];
        assert_eq!(names.map(is_gpu_resource), [true, true, false, false]);
    }
}
