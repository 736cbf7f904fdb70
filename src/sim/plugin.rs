//! What a scheduling plugin is, and what it is shown.

use super::{input::PodManifest, scheduler::HostState};
use crate::model::Amounts;

/// Says which nodes a pod may go to. A pod that finds none is tried again when any pod leaves a node.
pub trait Filter: Send {
    /// An error says why not. Give identical nodes the same text, as reports count nodes by it.
    fn filter(&mut self, pod: &PodInfo<'_>, node: &NodeInfo<'_>) -> Result<(), String>;
}

/// Any error of a [`Scorer`].
pub type ScoreError = Box<dyn std::error::Error + Send + Sync>;

/// Rates each node that has passed the filters.
pub trait Scorer: Send {
    /// Higher is better. The built-in scorers give 0 to 100, and an error counts as 0.
    fn score(&mut self, pod: &PodInfo<'_>, node: &NodeInfo<'_>) -> Result<i64, ScoreError>;
}

/// A pod that needs a node. Amounts are in units: cores, bytes or devices.
pub struct PodInfo<'a> {
    pub(super) manifest: &'a PodManifest,
    pub(super) copy: u32,
}

impl PodInfo<'_> {
    /// With its number, if it is one of several copies.
    pub fn name(&self) -> String {
        self.manifest.name(self.copy)
    }

    /// `default` if its manifest gives none.
    pub fn namespace(&self) -> &str {
        &self.manifest.pod.id.namespace
    }

    /// The value of its PriorityClass.
    pub fn priority(&self) -> i32 {
        self.manifest.pod.priority
    }

    /// As in its manifest.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.manifest.labels.get(key).map(String::as_str)
    }

    /// As in its manifest.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.manifest.annotation(self.copy, key)
    }

    /// By kube-scheduler's formula, which counts init containers and overhead.
    pub fn request(&self, resource: &str) -> f64 {
        units(&self.manifest.requests, resource)
    }
}

/// A node as it stands, without the pod in question. Amounts are as for [`PodInfo`].
pub struct NodeInfo<'a> {
    pub(super) host: &'a HostState,
    pub(super) resources: &'a [String],
}

impl NodeInfo<'_> {
    /// With its number, if it is one of several copies.
    pub fn name(&self) -> &str {
        &self.host.node.name
    }

    /// As in its manifest, and `kubernetes.io/hostname`.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.host.node.labels.get(key).map(String::as_str)
    }

    /// What it has for pods in all.
    pub fn allocatable(&self, resource: &str) -> f64 {
        units(&self.host.node.allocatable, resource)
    }

    /// What the pods on it request. `pods` gives their number.
    pub fn requested(&self, resource: &str) -> f64 {
        let index = self.resources.iter().position(|it| it == resource);
        index.map_or(0.0, |it| self.allocatable(resource) - self.host.free[it].approximately())
    }
}

fn units(amounts: &Amounts, resource: &str) -> f64 {
    amounts.get(resource).map_or(0.0, |it| it.approximately())
}
