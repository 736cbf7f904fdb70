//! The results of a run.

mod charts;
pub(crate) mod comparison;
mod curve;
pub(crate) mod html;
pub(crate) mod jobs;
mod node_usage;
mod quota_usage;
mod stranded;
pub(crate) mod summary;
pub(crate) mod tables;

use std::time::Duration;

use serde::{Serialize, Serializer, ser::SerializeMap};

use self::summary::Summary;
use super::{Outcome, Time, kubesim, world::World};
use crate::model::{PodId, gpu::is_gpu_resource};

const MOST_CHANGES: usize = 12;

/// A run so far. It serialises to what `tollgate simulate -o json` prints.
pub struct Report<'a> {
    world: &'a World,
    notes: Vec<String>,
    changes: &'a [String],
    is_cancelled: bool,
    pub(crate) summary: Summary,
}

/// One pod. If it is created again after a preemption, each attempt has its own. Times count from
/// the start.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PodReport {
    /// With its number, if it is one of several copies.
    pub name: String,
    /// `default` if its manifest gives none.
    pub namespace: String,
    /// From 1.
    pub attempt: u32,
    /// The LocalQueue that it names.
    pub queue: Option<String>,
    /// Its priority in that queue.
    pub priority: i32,
    /// Those that it was admitted to.
    pub flavors: Vec<String>,
    /// Where it ran.
    pub node: Option<String>,
    /// When it was created.
    #[serde(serialize_with = "seconds")]
    pub submitted_at: Duration,
    /// When it got quota.
    #[serde(serialize_with = "optional_seconds")]
    pub admitted_at: Option<Duration>,
    /// When it got a node.
    #[serde(serialize_with = "optional_seconds")]
    pub started_at: Option<Duration>,
    /// When it was gone, which for a preempted pod is after its grace period.
    #[serde(serialize_with = "optional_seconds")]
    pub ended_at: Option<Duration>,
    /// What has become of it.
    pub outcome: Outcome,
    /// The `namespace/name` of the pod, or a pod of the group, that displaced it.
    pub preempted_by: Option<String>,
    /// Why it has not run, as the reason that the controller would give.
    pub reason: Option<String>,
    /// The same in a sentence.
    pub message: Option<String>,
}

fn seconds<S: Serializer>(time: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    Seconds(time.as_millis() as Time).serialize(serializer)
}

fn optional_seconds<S: Serializer>(time: &Option<Duration>, to: S) -> Result<S::Ok, S::Error> {
    time.map(|it| Seconds(it.as_millis() as Time)).serialize(to)
}

fn rounded(value: f64) -> f64 {
    (value * 1e4).round() / 1e4 + 0.0
}

fn is_bytes(resource: &str) -> bool {
    resource == "memory" || resource.ends_with("storage") || resource.starts_with("hugepages-")
}

fn is_accelerator(resource: &str) -> bool {
    is_gpu_resource(resource)
        || ["gpu", "tpu", "neuron", "gaudi"].iter().any(|it| resource.contains(it))
}

/// The order in which resources are shown: GPUs and the like, CPUs, memory, and the rest.
fn importance(resource: &str) -> (bool, bool, bool, &str) {
    (!is_accelerator(resource), resource != "cpu", resource != "memory", resource)
}

/// Milliseconds, written as seconds.
#[derive(Clone, Copy, Default)]
pub(crate) struct Seconds(pub Time);

impl Serialize for Seconds {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 % 1000 {
            0 => serializer.serialize_u64(self.0 / 1000),
            _ => serializer.serialize_f64(self.0 as f64 / 1000.0),
        }
    }
}

impl<'a> Report<'a> {
    pub(super) fn new(
        world: &'a World,
        notes: Vec<String>,
        changes: &'a [String],
        is_cancelled: bool,
    ) -> Self {
        Self { world, notes, changes, is_cancelled, summary: Summary::of(world) }
    }

    /// In order of arrival.
    pub fn pods(&self) -> impl ExactSizeIterator<Item = PodReport> {
        (0..self.world.pods.len()).map(|it| self.pod(it))
    }

    /// About input that was ignored, or is simulated otherwise than a cluster would take it.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// How the input of a compared run differs from that of its base.
    pub(crate) fn changes(&self) -> Vec<String> {
        let mut shown = Vec::from_iter(self.changes.iter().take(MOST_CHANGES).cloned());
        let rest = self.changes.len() - shown.len();
        shown.extend((rest > 0).then(|| format!("{rest} more objects")));
        shown.extend(shown.is_empty().then(|| "Nothing".into()));
        shown
    }

    fn pod(&self, index: usize) -> PodReport {
        let world = self.world;
        let (record, pod) = (&world.pods[index], &world.manifest(index).pod);
        let PodId { name, namespace, .. } = world.pod_id(index);
        let placement = record.placement.map(|it| &world.interner.placements[it]);
        let time = |it: Option<Time>| it.map(Duration::from_millis);
        PodReport {
            name,
            namespace,
            attempt: record.retries + 1,
            queue: pod.queue.clone(),
            priority: world.manifest(index).priority,
            flavors: placement.map(|it| it.flavors.clone()).unwrap_or_default(),
            node: world.node_name(index).cloned(),
            submitted_at: Duration::from_millis(record.submitted),
            admitted_at: time(record.admitted),
            started_at: time(record.started),
            ended_at: time(record.ended),
            outcome: record.outcome,
            preempted_by: record.preemptor.map(|it| world.pod_id(it).to_string()),
            reason: record.notice.as_ref().map(|it| it.reason.clone()),
            message: record.notice.as_ref().map(|it| it.message.clone()),
        }
    }

    /// Whether some pod has not run and never would.
    pub(crate) fn has_failures(&self) -> bool {
        let has = |outcome| self.summary.outcomes.contains_key(&outcome);
        has(Outcome::PlacementTimeout)
            || has(Outcome::OverCapacity)
            || (self.summary.is_finished
                && (has(Outcome::Pending) || !self.summary.stuck.is_empty()))
    }
}

/// A list that is never held in memory whole.
struct Lazy<F>(F);

impl<F: Fn() -> I, I: Iterator<Item: Serialize>> Serialize for Lazy<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0())
    }
}

impl Serialize for Report<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("seed", &self.world.seed)?;
        fields.serialize_entry("cancelled", &self.is_cancelled)?;
        fields.serialize_entry("notes", &self.notes)?;
        fields.serialize_entry("summary", &self.summary)?;
        let setup = &self.world.interner.setup;
        fields.serialize_entry("nodes", &Lazy(|| kubesim::node_objects(setup)))?;
        fields.serialize_entry("pods", &Lazy(|| self.pods()))?;
        fields.end()
    }
}
