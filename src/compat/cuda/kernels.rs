//! The compute capabilities that an image's kernels were compiled for.

use crate::model::{Version, VersionRange};

/// In the order of preference. PyTorch's also says whether there is PTX.
pub const VARIABLES: [&str; 3] = ["TORCH_CUDA_ARCH_LIST", "CUDA_ARCH_LIST", "CUDAARCHS"];
const MOST_BYTES: usize = 256;

#[derive(Debug)]
struct Target {
    capability: Version,
    /// With the suffix `a`, which runs on that capability alone.
    is_exact: bool,
    has_ptx: bool,
}

#[derive(Debug)]
pub struct Kernels(Vec<Target>);

impl Kernels {
    /// `None` if the list is empty, or has a name such as `All` or `Ampere`.
    pub fn parse(list: &str) -> Option<Self> {
        let entries = list.trim_matches(['"', '\'']).split([' ', ';']).filter(|it| !it.is_empty());
        let targets: Vec<_> = entries.map(Target::parse).collect::<Option<_>>()?;
        (!targets.is_empty() && list.len() <= MOST_BYTES).then_some(Self(targets))
    }

    /// Compiled code runs on later minor versions of its capability.
    pub fn has_code_for(&self, gpu: VersionRange) -> bool {
        self.0.iter().any(|&Target { capability, is_exact, .. }| {
            let first = if is_exact { gpu.lowest } else { Version::new(gpu.lowest.major(), 0) };
            (first..=gpu.highest).contains(&capability)
        })
    }

    /// The driver compiles PTX for any later GPU.
    pub fn has_ptx_for(&self, gpu: VersionRange) -> bool {
        self.0.iter().any(|it| it.has_ptx && !it.is_exact && it.capability <= gpu.highest)
    }
}

impl Target {
    /// PyTorch writes `8.6+PTX`. CMake writes `86`, which has PTX unless it ends in `-real`.
    fn parse(entry: &str) -> Option<Self> {
        let (name, suffix) = entry.split_at(entry.find(['+', '-']).unwrap_or(entry.len()));
        let number = name.trim_end_matches(['a', 'f']);
        let (capability, has_ptx) = match number.parse::<u32>() {
            Ok(digits) => (Version::new(digits / 10, digits % 10), suffix != "-real"),
            Err(_) => (Version::parse(number)?, suffix == "+PTX"),
        };
        Some(Self { capability, is_exact: name.ends_with('a'), has_ptx })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_covers_later_minors_and_ptx_covers_later_majors() {
        for (list, gpu, expected) in [
            ("7.5 8.0 8.6 9.0", "8.9", Some(true)),
            ("8.6;9.0", "8.0", Some(false)),
            ("8.0 9.0", "10.0", Some(false)),
            ("8.0 9.0+PTX", "10.0", Some(true)),
            ("8.0+PTX", "7.5", Some(false)),
            ("10.0a", "10.3", Some(false)),
            ("10.0f", "10.3", Some(true)),
            ("9.0a+PTX", "10.0", Some(false)),
            ("120;120a", "12.1", Some(true)),
            ("80", "9.0", Some(true)),
            ("80-real", "9.0", Some(false)),
            ("7.5", "7", Some(true)),
            ("8.0 Hopper", "9.0", None),
            ("", "9.0", None),
        ] {
            let gpu = VersionRange::parse(gpu).unwrap();
            let runs = Kernels::parse(list).map(|it| it.has_code_for(gpu) || it.has_ptx_for(gpu));
            assert_eq!(runs, expected, "{list} on {gpu}");
        }
    }
}
