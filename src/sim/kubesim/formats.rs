//! Its three formats for metrics. The two for people round CPU up to cores, and call MiB "MB".

use std::collections::BTreeSet;

use serde::Deserialize;

use super::Metrics;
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
        let names: String =
            self.per_resource.iter().map(|&(name, width)| cell(name, width)).collect();
        let titles: String = resources
            .iter()
            .map(|&it| cell(if it == "memory" { "memory (MB)" } else { it }, names.len() - 1))
            .collect();
        let second = fixed(&mut self.heading[1].split('|')) + &names.repeat(resources.len());
        let rule = "-".repeat(second.len());
        let body = rows.map(|(cells, figures)| {
            let columns = resources.iter().flat_map(|resource| {
                figures
                    .iter()
                    .zip(self.per_resource)
                    .map(move |(it, (_, width))| cell(&whole(it, resource).to_string(), width))
            });
            fixed(&mut cells.iter().map(String::as_str)) + &columns.collect::<String>()
        });
        [fixed(&mut self.heading[0].split('|')) + &titles, second, rule]
            .into_iter()
            .chain(body)
            .chain([String::new()])
            .collect()
    }
}

impl Metrics {
    pub fn lines(&self, format: Format) -> serde_json::Result<Vec<String>> {
        Ok(match format {
            Format::Json => vec![serde_json::to_string(self)?],
            Format::HumanReadable => self.for_people(),
            Format::Table => self.table(),
        })
    }

    fn table(&self) -> Vec<String> {
        let resources = self.nodes.values().flat_map(|it| it.allocatable.keys());
        let resources = &resources.map(String::as_str).filter(|it| *it != "pods").collect();
        let nodes = self.nodes.iter().map(|(name, it)| {
            let counts = [
                it.running_pods_num,
                it.terminating_pods_num,
                it.failed_pods_num,
                whole(&it.allocatable, "pods") as usize,
            ];
            let cells = [name.clone()].into_iter().chain(counts.map(|it| it.to_string())).collect();
            (cells, [&it.total_resource_usage, &it.total_resource_request, &it.allocatable])
        });
        let pods = self.pods.iter().map(|(name, it)| {
            let cells = vec![
                name.clone(),
                it.status.into(),
                it.priority.to_string(),
                it.node.clone(),
                it.bound_at.clone(),
                it.executed_seconds.to_string(),
            ];
            (cells, [&it.resource_usage, &it.resource_request, &it.resource_limit])
        });
        let queue = vec![
            "      PendingPods ".into(),
            "-".repeat(18),
            format!("Queue {:<8} ", self.queue.pending_pods_num),
        ];
        let blank = vec![String::new()];
        [
            vec![self.clock.clone()],
            blank.clone(),
            NODES.lines(resources, nodes),
            PODS.lines(resources, pods),
            queue,
            blank.clone(),
            blank,
        ]
        .concat()
    }

    fn for_people(&self) -> Vec<String> {
        let triples = |names: &Amounts, figures: [&Amounts; 3]| {
            let triple = |name: &String| {
                let [a, b, c] = figures.map(|it| whole(it, name));
                format!(", {} {a}/{b}/{c}", if name == "memory" { "memMB" } else { name })
            };
            names.keys().filter(|it| *it != "pods").map(triple).collect::<String>()
        };
        let mut lines = vec![format!("Metrics {}", self.clock), "  Nodes".into()];
        lines.extend(self.nodes.iter().map(|(name, it)| {
            let pods = format!(
                "{}({})/{}",
                it.running_pods_num,
                it.terminating_pods_num,
                whole(&it.allocatable, "pods")
            );
            let resources = triples(
                &it.allocatable,
                [&it.total_resource_usage, &it.total_resource_request, &it.allocatable],
            );
            format!("    {name}: Pods {pods}{resources}, Failed {}", it.failed_pods_num)
        }));
        lines.push("  Pods".into());
        lines.extend(self.pods.iter().map(|(name, it)| {
            let resources = triples(
                &it.resource_request,
                [&it.resource_usage, &it.resource_request, &it.resource_limit],
            );
            let state = format!("status {}, elapsed {} s", it.status, it.executed_seconds);
            format!(
                "    {name}: prio {}, bound at {} on {}, {state}{resources}",
                it.priority, it.bound_at, it.node
            )
        }));
        lines.extend([
            "  Queue".into(),
            format!("    PendingPods {}", self.queue.pending_pods_num),
            String::new(),
        ]);
        lines
    }
}
