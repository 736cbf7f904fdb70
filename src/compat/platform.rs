//! Operating systems and architectures.

use std::fmt;

use crate::model::NodeLabels;

/// Variants are left out because a node's labels never state one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Platform {
    os: String,
    architecture: String,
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
        Self { os: os.to_lowercase(), architecture }
    }

    /// Whether the node may run this platform. A label that the node lacks matches anything.
    pub fn suits(&self, host: NodePlatform<'_>) -> bool {
        let runs = |own| {
            own == self.architecture
                || matches!((own, &*self.architecture), ("amd64", "386") | ("arm64", "arm"))
        };
        host.os.is_none_or(|os| os == self.os) && host.architecture.is_none_or(runs)
    }

    pub fn is_native_to(&self, host: NodePlatform<'_>) -> bool {
        self.suits(host) && host.architecture == Some(&self.architecture)
    }
}

/// A node's platform, as far as its labels state it.
#[derive(Clone, Copy, Debug)]
pub struct NodePlatform<'a> {
    pub os: Option<&'a str>,
    pub architecture: Option<&'a str>,
}

impl<'a> NodePlatform<'a> {
    pub fn of(labels: &'a NodeLabels) -> Self {
        let label = |key| labels.get(key).map(String::as_str);
        Self { os: label("kubernetes.io/os"), architecture: label("kubernetes.io/arch") }
    }
}

impl fmt::Display for NodePlatform<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [os, architecture] =
            [self.os, self.architecture].map(|it| it.unwrap_or("*").escape_debug());
        write!(f, "{os}/{architecture}")
    }
}

/// A registry chooses this text, so it is escaped.
impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.os.escape_debug(), self.architecture.escape_debug())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::labels;

    #[test]
    fn a_node_runs_its_own_platform_under_any_alias_and_its_32_bit_sibling() {
        for (os, architecture, node, expected) in [
            ("linux", "amd64", "amd64", true),
            ("Linux", "x86_64", "amd64", true),
            ("linux", "aarch64", "arm64", true),
            ("linux", "386", "amd64", true),
            ("linux", "arm", "arm64", true),
            ("linux", "arm64", "arm", false),
            ("linux", "arm64", "amd64", false),
            ("windows", "amd64", "amd64", false),
        ] {
            let node = labels(&format!("kubernetes.io/os=linux kubernetes.io/arch={node}"));
            let suits =
                Platform::new(os, architecture).suits(NodePlatform::of(&node.clone().into()));
            assert_eq!(suits, expected, "{architecture} {node:?}");
        }
    }
}
