//! k8s-cluster-simulator's metrics formats. The text ones round CPU up, and call MiB "MB".

use std::collections::BTreeSet;

use serde::Deserialize;

use super::metrics::{MetricsRecord, NodeMetrics, PodMetrics};
use crate::model::Amounts;

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Format {
    #[serde(rename = "JSON")]
    Json,
    HumanReadable,
    Table,
}

/// A block of a table: two lines of heading, and the width of each column.
struct Layout {
    heading: [&'static str; 2],
    widths: &'static [usize],
    /// The three columns that each resource has.
    per_resource: [(&'static str, usize); 3],
}

const NODES: Layout = Layout {
    heading: ["Node|Pods|Termi-|Failed|Capa-", "||nating||city"],
    widths: &[16, 6, 6, 6, 6],
    per_resource: [("Usage", 8), ("Request", 8), ("Allocatable", 11)],
};
const PODS: Layout = Layout {
    heading: ["Pod|Status|Priority|Node|BoundAt|Executed", "|||||Seconds"],
    widths: &[20, 12, 8, 8, 25, 8],
    per_resource: [("Usage", 8), ("Request", 8), ("Limit", 8)],
};

fn whole(amounts: &Amounts, resource: &str) -> u128 {
    let units = amounts.get(resource).map_or(0.0, |it| it.approximately().ceil()) as u128;
    if resource == "memory" { units >> 20 } else { units }
}

impl Layout {
    fn lines<'a>(
        &self,
        resources: &BTreeSet<&str>,
        rows: impl Iterator<Item = (Vec<String>, [&'a Amounts; 3])>,
    ) -> Vec<String> {
        let cell = |text: &str, width: usize| format!("{text:<width$} ");
        let fixed = |cells: &mut dyn Iterator<Item = &str>| {
            cells.zip(self.widths).map(|(it, &width)| cell(it, width)).collect::<String>()
        };
        let names = self.per_resource.map(|(name, width)| cell(name, width)).concat();
        let title = |it| cell(if it == "memory" { "memory (MB)" } else { it }, names.len() - 1);
        let titles: String = resources.iter().copied().map(title).collect();
        let first = fixed(&mut self.heading[0].split('|')) + &titles;
        let second = fixed(&mut self.heading[1].split('|')) + &names.repeat(resources.len());
        let rule = "-".repeat(second.len());
        let body = rows.map(|(cells, figures)| {
            let mut line = fixed(&mut cells.iter().map(String::as_str));
            for resource in resources {
                for (amounts, (_, width)) in figures.iter().zip(self.per_resource) {
                    line += &cell(&whole(amounts, resource).to_string(), width);
                }
            }
            line
        });
        [first, second, rule].into_iter().chain(body).chain([String::new()]).collect()
    }
}

impl MetricsRecord {
    pub fn lines(&self, format: Format) -> serde_json::Result<Vec<String>> {
        Ok(match format {
            Format::Json => vec![serde_json::to_string(self)?],
            Format::HumanReadable => self.human_readable(),
            Format::Table => self.table(),
        })
    }

    fn table(&self) -> Vec<String> {
        let resources = self.nodes.values().flat_map(|it| it.allocatable.keys());
        let resources = &resources.map(String::as_str).filter(|it| *it != "pods").collect();
        let nodes = self.nodes.iter().map(|(name, node)| {
            let counts = node.pod_counts().map(|it| it.to_string());
            ([name.clone()].into_iter().chain(counts).collect(), node.figures())
        });
        let pods = self.pods.iter().map(|(name, pod)| {
            let PodMetrics { status, priority, node, bound_at, executed_seconds, .. } = pod;
            let cells: [&dyn ToString; _] =
                [name, status, priority, node, bound_at, executed_seconds];
            (cells.map(ToString::to_string).into(), pod.figures())
        });
        let mut lines = vec![self.clock.clone(), String::new()];
        lines.extend(NODES.lines(resources, nodes));
        lines.extend(PODS.lines(resources, pods));
        let queue = format!("Queue {:<8} ", self.queue.pending_pods_num);
        lines.extend(["      PendingPods ", &"-".repeat(18), &queue, "", ""].map(String::from));
        lines
    }

    fn human_readable(&self) -> Vec<String> {
        let triples = |names: &Amounts, figures: [&Amounts; 3]| {
            let triple = |name: &String| {
                let [a, b, c] = figures.map(|it| whole(it, name));
                format!(", {} {a}/{b}/{c}", if name == "memory" { "memMB" } else { name })
            };
            names.keys().filter(|it| *it != "pods").map(triple).collect::<String>()
        };
        let mut lines = vec![format!("Metrics {}", self.clock), "  Nodes".into()];
        for (name, node) in &self.nodes {
            let [running, terminating, failed, capacity] = node.pod_counts();
            let pods = format!("{running}({terminating})/{capacity}");
            let resources = triples(&node.allocatable, node.figures());
            lines.push(format!("    {name}: Pods {pods}{resources}, Failed {failed}"));
        }
        lines.push("  Pods".into());
        for (name, pod) in &self.pods {
            let binding = format!("bound at {} on {}", pod.bound_at, pod.node);
            let state = format!("status {}, elapsed {} s", pod.status, pod.executed_seconds);
            let resources = triples(&pod.resource_request, pod.figures());
            lines.push(format!("    {name}: prio {}, {binding}, {state}{resources}", pod.priority));
        }
        let queue = format!("    PendingPods {}", self.queue.pending_pods_num);
        lines.extend(["  Queue".into(), queue, String::new()]);
        lines
    }
}

impl NodeMetrics {
    /// Running, terminating, failed, and how many the node has room for.
    fn pod_counts(&self) -> [usize; 4] {
        let capacity = whole(&self.allocatable, "pods") as usize;
        [self.running_pods_num, self.terminating_pods_num, self.failed_pods_num, capacity]
    }

    fn figures(&self) -> [&Amounts; 3] {
        [&self.total_resource_usage, &self.total_resource_request, &self.allocatable]
    }
}

impl PodMetrics {
    fn figures(&self) -> [&Amounts; 3] {
        [&self.resource_usage, &self.resource_request, &self.resource_limit]
    }
}
