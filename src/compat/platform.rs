//! Operating systems and architectures.

use std::fmt;

use crate::model::Labels;

/// Variants are left out because a node's labels never state one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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

    /// Whether a node with these labels may run this platform. An absent label objects to nothing.
    pub fn suits(&self, labels: &Labels) -> bool {
        let (os, architecture) = stated_in(labels);
        let runs = |host: &String| {
            let pair = (host.as_str(), self.architecture.as_str());
            pair.0 == pair.1 || matches!(pair, ("amd64", "386") | ("arm64", "arm"))
        };
        os.is_none_or(|os| *os == self.os) && architecture.is_none_or(runs)
    }
}

/// The operating system and architecture that a node's labels state.
pub fn stated_in(labels: &Labels) -> (Option<&String>, Option<&String>) {
    (labels.get("kubernetes.io/os"), labels.get("kubernetes.io/arch"))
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
            assert_eq!(
                Platform::new(os, architecture).suits(&node),
                expected,
                "{architecture} {node:?}"
            );
        }
    }
}
