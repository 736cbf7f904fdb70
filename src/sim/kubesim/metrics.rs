//! One record of metrics, with k8s-cluster-simulator's field names.

use std::collections::BTreeMap;

use jiff::{SignedDuration, tz::Offset};
use serde::Serialize;

use super::Config;
use crate::{
    model::{Amounts, add_to},
    sim::{Ending, Outcome, Simulator, Time, world::World},
};

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct MetricsRecord {
    pub(super) clock: String,
    pub(super) nodes: BTreeMap<String, NodeMetrics>,
    pub(super) pods: BTreeMap<String, PodMetrics>,
    pub(super) queue: QueueMetrics,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct NodeMetrics {
    pub allocatable: Amounts,
    pub running_pods_num: usize,
    pub terminating_pods_num: usize,
    pub failed_pods_num: usize,
    pub total_resource_request: Amounts,
    pub total_resource_usage: Amounts,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct PodMetrics {
    pub resource_request: Amounts,
    pub resource_limit: Amounts,
    pub resource_usage: Amounts,
    pub bound_at: String,
    pub node: String,
    pub executed_seconds: Time,
    pub priority: i32,
    pub status: &'static str,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct QueueMetrics {
    pub pending_pods_num: usize,
}

impl Config {
    /// Runs on to the next record. `None` if the run ends or is cancelled first, or `limit` comes.
    pub fn next_record(&self, simulator: &mut Simulator, limit: Time) -> Option<MetricsRecord> {
        let due = (simulator.world.now / self.period + 1) * self.period;
        (due <= limit && simulator.advance(due) == Ending::Paused).then(|| {
            simulator.world.now = due;
            self.measure(&simulator.world)
        })
    }

    fn clock(&self, time: Time) -> String {
        let (start, offset) = self.start;
        let time = start.saturating_add(SignedDuration::from_millis(time as i64)).unwrap_or(start);
        match offset {
            Offset::UTC => format!("{time:.0}"),
            _ => format!("{:.0}", time.display_with_offset(offset)),
        }
    }

    fn measure(&self, world: &World) -> MetricsRecord {
        let mut nodes = BTreeMap::<_, NodeMetrics>::new();
        for (name, node) in &world.cluster().nodes {
            nodes.entry(name.clone()).or_default().allocatable = node.allocatable.clone();
        }
        let (mut pods, mut queue) = (BTreeMap::new(), QueueMetrics { pending_pods_num: 0 });
        for (index, record) in world.pods.iter().enumerate() {
            let manifest = world.manifest(index);
            queue.pending_pods_num += usize::from(record.outcome == Outcome::Pending);
            let name = match record.outcome {
                Outcome::OverCapacity => manifest.pod.node.as_ref(),
                _ => world.node_name(index).filter(|_| record.ended.is_none()),
            };
            let Some((name, node)) = name.and_then(|it| Some((it, nodes.get_mut(it)?))) else {
                continue;
            };
            // A pod that has been deleted stays as it was then.
            let executed = record.started.map(|it| record.evicted.unwrap_or(world.now) - it);
            let usage =
                executed.and_then(|it| manifest.usage_after(it)).cloned().unwrap_or_default();
            let (status, count) = match record.outcome {
                Outcome::OverCapacity => ("OverCapacity", &mut node.failed_pods_num),
                Outcome::Running => ("Ok", &mut node.running_pods_num),
                _ => ("Deleted", &mut node.terminating_pods_num),
            };
            *count += 1;
            if executed.is_some() {
                add_to(&mut node.total_resource_request, &manifest.requests);
                add_to(&mut node.total_resource_usage, &usage);
            }
            let mut limits = Amounts::new();
            let containers = &manifest.pod.template.containers;
            containers.iter().for_each(|it| add_to(&mut limits, &it.resources.limits));
            let metrics = PodMetrics {
                resource_request: manifest.requests.clone(),
                resource_limit: limits,
                resource_usage: usage,
                bound_at: self.clock(record.started.unwrap_or(record.submitted)),
                node: name.clone(),
                executed_seconds: executed.unwrap_or_default() / 1000,
                priority: manifest.pod.priority,
                status,
            };
            pods.insert(world.pod_id(index).to_string(), metrics);
        }
        MetricsRecord { clock: self.clock(world.now), nodes, pods, queue }
    }
}
