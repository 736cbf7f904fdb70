//! Platforms, and which of them a node's container runtime would pull.

use std::fmt;

use super::cpu::CpuLevel;
use crate::model::{Cluster, Flavor, NodeLabels};

pub const OS_LABEL: &str = "kubernetes.io/os";
pub const ARCHITECTURE_LABEL: &str = "kubernetes.io/arch";
pub const WINDOWS_BUILD_LABEL: &str = "node.kubernetes.io/windows-build";

/// The builds of Windows Server 2022 and 2025.
const WINDOWS_2022: u32 = 20348;
const WINDOWS_2025: u32 = 26100;

/// The default is that of a manifest that states none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Platform {
    os: String,
    architecture: String,
    /// Only a variant that needs more than the baseline CPU. No node says which `arm` it is.
    variant: Option<(String, CpuLevel)>,
    windows_build: Option<u32>,
}

/// How a platform relates to a node's. A runtime prefers the earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Native,
    /// 386 on amd64, or arm on arm64.
    ThirtyTwoBit,
    Unstated,
    /// For the node's architecture, with a variant above the baseline.
    Tuned(CpuLevel),
    OtherWindowsBuild,
    Wasm,
}

impl Platform {
    pub fn new(os: &str, architecture: &str) -> Self {
        let architecture = match architecture.to_lowercase().as_str() {
            "x86_64" | "x86-64" => "amd64".into(),
            "aarch64" => "arm64".into(),
            "armhf" | "armel" => "arm".into(),
            "i386" => "386".into(),
            other => other.into(),
        };
        Self { os: os.to_lowercase(), architecture, ..Self::default() }
    }

    /// With the `variant` and `os.version` of an index entry or a config.
    pub fn refined(self, variant: &str, os_version: &str) -> Self {
        let level =
            CpuLevel::of_variant(&self.architecture, variant).filter(|_| variant.len() <= 8);
        let windows_build = windows_build(os_version).filter(|_| self.os == "windows");
        Self { variant: level.map(|it| (variant.into(), it)), windows_build, ..self }
    }

    /// Reads what `Display` writes.
    pub fn parse(text: &str) -> Self {
        let (name, os_version) = text.split_once(':').unwrap_or((text, ""));
        let mut parts = name.split('/');
        let [os, architecture, variant] = [(); 3].map(|()| parts.next().unwrap_or_default());
        Self::new(os, architecture).refined(variant, os_version)
    }

    pub fn is_stated(&self) -> bool {
        !self.os.is_empty()
    }

    /// Whether some runtimes treat it differently in an index and as an image's only manifest.
    pub fn depends_on_listing(&self) -> bool {
        self.variant.is_some() || matches!(&*self.architecture, "386" | "arm")
    }

    pub fn may_be_doubtful(&self) -> bool {
        self.variant.is_some() || self.windows_build.is_some() || self.is_wasm()
    }

    fn is_wasm(&self) -> bool {
        self.architecture.starts_with("wasm")
    }

    pub fn level(&self) -> Option<CpuLevel> {
        self.variant.as_ref().map(|it| it.1)
    }

    /// `None` if the node cannot run it at all. A label that the node lacks matches anything.
    pub fn fit(&self, host: NodePlatform<'_>) -> Option<Fit> {
        if !self.is_stated() {
            return Some(Fit::Unstated);
        } else if self.is_wasm() {
            return Some(Fit::Wasm);
        } else if host.os.is_some_and(|os| os != self.os) {
            return None;
        }
        match (host.architecture.unwrap_or(&self.architecture), &*self.architecture) {
            ("amd64", "386") | ("arm64", "arm") => Some(Fit::ThirtyTwoBit),
            (own, built_for) if own != built_for => None,
            _ => Some(match host.windows_build.zip(self.windows_build) {
                Some((host, image)) if !windows_runs(host, image) => Fit::OtherWindowsBuild,
                _ => self.level().map_or(Fit::Native, Fit::Tuned),
            }),
        }
    }

    /// Of several that fit equally well, containerd takes the newest Windows build.
    pub fn windows_build(&self) -> Option<u32> {
        self.windows_build
    }
}

/// The third part of `10.0.17763.1234`.
fn windows_build(version: &str) -> Option<u32> {
    version.strip_prefix("10.0.")?.split('.').next()?.parse().ok()
}

/// Since 2022, a host runs images back to the long-term release before its own build.
fn windows_runs(host: u32, image: u32) -> bool {
    let oldest = match host {
        ..WINDOWS_2022 => host,
        WINDOWS_2022..=WINDOWS_2025 => WINDOWS_2022,
        _ => WINDOWS_2025,
    };
    (oldest..=host).contains(&image)
}

/// A node's platform, as far as its labels state it.
#[derive(Clone, Copy, Debug, Default)]
pub struct NodePlatform<'a> {
    pub os: Option<&'a str>,
    pub architecture: Option<&'a str>,
    pub windows_build: Option<u32>,
}

impl<'a> NodePlatform<'a> {
    pub fn of(labels: &'a NodeLabels) -> Self {
        let label = |key| labels.get(key).map(String::as_str);
        let os = label(OS_LABEL);
        let version = if os == Some("linux") { None } else { label(WINDOWS_BUILD_LABEL) };
        let windows_build = version.and_then(windows_build);
        Self { os, architecture: label(ARCHITECTURE_LABEL), windows_build }
    }
}

impl fmt::Display for NodePlatform<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [os, architecture] =
            [self.os, self.architecture].map(|it| it.unwrap_or("*").escape_debug());
        write!(f, "{os}/{architecture}")?;
        self.windows_build.iter().try_for_each(|it| write!(f, ":10.0.{it}"))
    }
}

/// A registry chooses this text, so it is escaped.
impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os.escape_debug(), self.architecture.escape_debug())?;
        self.variant.iter().try_for_each(|it| write!(f, "/{}", it.0))?;
        self.windows_build.iter().try_for_each(|it| write!(f, ":10.0.{it}"))
    }
}

/// The platforms of a cluster's nodes, which decide whose configs are worth fetching.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodePlatforms(Vec<(Option<String>, Option<String>, Option<u32>)>);

impl NodePlatforms {
    /// Matches every platform.
    pub fn all() -> Self {
        Self(vec![(None, None, None)])
    }

    pub fn of(cluster: &Cluster) -> Self {
        let mut platforms = Self::default();
        platforms.extend(cluster.nodes.values().map(|it| &it.labels));
        platforms.add_flavors(cluster.flavors.values());
        platforms
    }

    pub fn add_flavors<'a>(&mut self, flavors: impl IntoIterator<Item = &'a Flavor>) {
        flavors.into_iter().for_each(|it| self.extend([&it.node_labels.clone().into()]));
    }

    /// Labels that name no architecture add nothing.
    pub fn extend<'a>(&mut self, all: impl IntoIterator<Item = &'a NodeLabels>) {
        for host in all.into_iter().map(NodePlatform::of).filter(|it| it.architecture.is_some()) {
            let NodePlatform { os, architecture, windows_build } = host;
            let entry =
                (Some(os.unwrap_or("linux").into()), architecture.map(Into::into), windows_build);
            if !self.0.contains(&entry) {
                self.0.push(entry);
            }
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = NodePlatform<'_>> {
        self.0.iter().map(|(os, architecture, windows_build)| NodePlatform {
            os: os.as_deref(),
            architecture: architecture.as_deref(),
            windows_build: *windows_build,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fit(image: &str, node: &str) -> Option<Fit> {
        let Platform { os, architecture, windows_build, .. } = &Platform::parse(node);
        let windows_build = *windows_build;
        let host = NodePlatform { os: Some(os), architecture: Some(architecture), windows_build };
        Platform::parse(image).fit(host)
    }

    #[test]
    fn a_platform_fits_under_any_alias_and_as_its_variant_says() {
        for (image, node, expected) in [
            ("Linux/x86_64/v1", "linux/amd64", Some(Fit::Native)),
            ("linux/aarch64/v8", "linux/arm64", Some(Fit::Native)),
            ("linux/arm64/v8.0", "linux/arm64", Some(Fit::Native)),
            ("linux/arm64/v9", "linux/arm64", Some(Fit::Tuned(CpuLevel::Arm9))),
            ("linux/amd64/v3", "linux/amd64", Some(Fit::Tuned(CpuLevel::X86V3))),
            ("linux/386", "linux/amd64", Some(Fit::ThirtyTwoBit)),
            ("linux/arm/v7", "linux/arm64", Some(Fit::ThirtyTwoBit)),
            ("wasip1/wasm", "linux/arm64", Some(Fit::Wasm)),
            ("linux/arm64", "linux/arm", None),
            ("linux/arm64", "linux/amd64", None),
            ("windows/amd64", "linux/amd64", None),
        ] {
            assert_eq!(fit(image, node), expected, "{image} on {node}");
        }
    }

    #[test]
    fn windows_runs_its_own_build_and_since_2022_some_older_ones() {
        for (image, node, expected) in [
            ("10.0.17763.6414", 17763, true),
            ("10.0.17763.6414", 20348, false),
            ("10.0.20348.1", 17763, false),
            ("10.0.20348.1", 26100, true),
            ("10.0.26100.1", 20348, false),
            ("10.0.20348.1", 26200, false),
            ("", 17763, true),
        ] {
            let found =
                fit(&format!("windows/amd64:{image}"), &format!("windows/amd64:10.0.{node}"));
            assert_eq!(found == Some(Fit::Native), expected, "{image} on {node}");
        }
    }

    #[test]
    fn a_platform_reads_back_as_it_was_written() {
        for text in ["linux/amd64", "linux/arm64/v8.2", "windows/amd64:10.0.17763", "/"] {
            assert_eq!(Platform::parse(text).to_string(), text);
        }
    }
}
