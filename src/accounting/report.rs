//! From the samples of the counters to hours by team.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use crate::model::Labels;

/// What tells two series apart. Other labels only say who scraped them, so a replica that two jobs
/// scrape counts once. Prometheus renames our `namespace` if the target has such a label too.
pub const IDENTITY: &str =
    "exported_namespace, namespace, queue, cluster_queue, flavor, resource, since";

const GIB: f64 = (1 << 30) as f64;

/// The lowest and highest value of one counter's series in the period.
pub struct Span {
    pub labels: Labels,
    pub lowest: f64,
    pub highest: f64,
}

/// What the hours are added up by, besides the resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dimension {
    Namespace,
    Queue,
    ClusterQueue,
    Flavor,
}

impl Dimension {
    fn of(self, labels: &Labels) -> String {
        let value = match self {
            Self::Namespace => labels.get("exported_namespace").or(labels.get("namespace")),
            Self::Queue => labels.get("queue"),
            Self::ClusterQueue => labels.get("cluster_queue"),
            Self::Flavor => labels.get("flavor"),
        };
        value.cloned().unwrap_or_default()
    }
}

#[derive(Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_queue: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flavor: Option<String>,
    pub resource: String,
    /// What an hour is an hour of: `core`, `GiB` or `unit`.
    pub unit: &'static str,
    pub hours: f64,
    pub preempted_hours: f64,
}

impl Span {
    /// A series that began in the period began from zero, whether or not a scrape saw that.
    fn increase(&self, from: Timestamp) -> f64 {
        let since = self.labels.get("since").and_then(|it| it.parse::<Timestamp>().ok());
        if since >= Some(from) { self.highest } else { self.highest - self.lowest }
    }
}

fn unit(resource: &str) -> (&'static str, f64) {
    match resource {
        "cpu" => ("core", 1.0),
        "memory" | "ephemeral-storage" => ("GiB", GIB),
        _ if resource.starts_with("hugepages-") => ("GiB", GIB),
        _ => ("unit", 1.0),
    }
}

/// Sorted by name. What was not used in the period has no row.
pub fn hours(
    used: &[Span],
    lost: &[Span],
    from: Timestamp,
    by: &[Dimension],
    namespace: Option<&str>,
) -> Vec<Row> {
    use Dimension::{ClusterQueue, Flavor, Namespace, Queue};
    let mut sums = BTreeMap::<_, [f64; 2]>::new();
    for (index, spans) in [used, lost].into_iter().enumerate() {
        for span in
            spans.iter().filter(|it| namespace.is_none_or(|own| Namespace.of(&it.labels) == own))
        {
            let names = [Namespace, Queue, ClusterQueue, Flavor]
                .map(|it| by.contains(&it).then(|| it.of(&span.labels)));
            let resource = span.labels.get("resource").cloned().unwrap_or_default();
            sums.entry((names, resource)).or_default()[index] += span.increase(from);
        }
    }
    sums.retain(|_, seconds| *seconds != [0.0; 2]);
    let rows =
        sums.into_iter().map(|(([namespace, queue, cluster_queue, flavor], resource), seconds)| {
            let (unit, size) = unit(&resource);
            let [hours, preempted_hours] = seconds.map(|it| it / size / 3600.0);
            Row { namespace, queue, cluster_queue, flavor, resource, unit, hours, preempted_hours }
        });
    rows.collect()
}
