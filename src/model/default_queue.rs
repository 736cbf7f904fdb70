//! A namespace's default queue, for the pods of launchers that cannot set labels.

use jiff::Timestamp;

use super::{Labels, PodId};

/// On a namespace. Its value names a LocalQueue there.
pub const DEFAULT_QUEUE_LABEL: &str = "tollgate.dev/default-queue";

/// The queue that a namespace's labels name. An empty value names none.
pub fn named_by(labels: &Labels) -> Option<&str> {
    labels.get(DEFAULT_QUEUE_LABEL).map(String::as_str).filter(|it| !it.is_empty())
}

/// The namespaces whose pods admission itself depends on. Queueing those could deadlock.
#[derive(Clone, Debug, Default)]
pub struct SystemNamespaces {
    pub tollgate: String,
    pub kueue: String,
}

impl SystemNamespaces {
    pub fn contains(&self, namespace: &str) -> bool {
        ["kube-system", &self.tollgate, &self.kueue].contains(&namespace)
    }

    /// The namespace's default queue, if it may have one.
    pub fn default_queue<'a>(&self, namespace: &str, labels: &'a Labels) -> Option<&'a str> {
        named_by(labels).filter(|_| !self.contains(namespace))
    }
}

/// What decides whether a pod gets the default queue.
#[derive(Clone, Debug, Default)]
pub struct Candidate {
    pub id: PodId,
    pub version: u64,
    pub created: Timestamp,
    /// The value of its queue label.
    pub queue: Option<String>,
    /// The default that it was last given.
    pub defaulted_to: Option<String>,
    /// Whether it belongs to a node, or Kueue may be charging for it.
    pub is_exempt: bool,
    pub lacks_node: bool,
    pub is_released: bool,
}

impl Candidate {
    /// Whether the pod is to be labelled with `default`. Until its release, a pod that got an
    /// earlier default follows the namespace, so that correcting a wrong name frees its pods.
    pub fn needs(&self, default: &str) -> bool {
        let has_old_default =
            |own: &String| own != default && self.queue == self.defaulted_to && !self.is_released;
        self.lacks_node && !self.is_exempt && self.queue.as_ref().is_none_or(has_old_default)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::labels;

    #[test]
    fn a_system_namespace_or_an_empty_value_has_no_default() {
        let system = SystemNamespaces { tollgate: "ours".into(), kueue: "kueues".into() };
        for (namespace, value, expected) in [
            ("ns", "lq", Some("lq")),
            ("ns", "", None),
            ("ours", "lq", None),
            ("kueues", "lq", None),
            ("kube-system", "lq", None),
        ] {
            let labels = labels(&format!("{DEFAULT_QUEUE_LABEL}={value}"));
            assert_eq!(system.default_queue(namespace, &labels), expected, "{namespace}");
        }
    }
}
