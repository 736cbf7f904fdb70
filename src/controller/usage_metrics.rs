//! The metrics that name namespaces and queues. Only the leader has them.

use std::{fmt, sync::atomic::AtomicU64};

use prometheus_client::{
    encoding::{EncodeMetric, MetricEncoder, NoLabelSet},
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{
    accounting::{LOST, Totals, USED, WAIT_BUCKETS},
    model::Cluster,
};

type Labels = Vec<(&'static str, String)>;

/// The library writes a value as it is, and a Workload's queue name can be any text.
fn labels(names: &[&'static str], values: &[impl AsRef<str>]) -> Labels {
    let escaped = |it: &str| it.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    names.iter().copied().zip(values.iter().map(|it| escaped(it.as_ref()))).collect()
}

/// The library's own histogram cannot be given its counts.
#[derive(Debug)]
struct WaitHistograms(Vec<(Labels, f64, Buckets)>);

/// Each upper bound, with its count.
type Buckets = Vec<(f64, u64)>;

impl EncodeMetric for WaitHistograms {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        self.0.iter().try_for_each(|(labels, sum, buckets)| {
            let count = buckets.iter().map(|it| it.1).sum();
            encoder
                .encode_family(labels)?
                .encode_histogram::<NoLabelSet>(*sum, count, buckets, None)
        })
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}

pub fn register(page: &mut Registry, totals: &Totals, cluster: &Cluster) {
    const NAMES: [&str; 5] = ["namespace", "queue", "cluster_queue", "flavor", "resource"];
    let [used, lost] = [(); 2].map(|()| Family::<Labels, Counter<f64, AtomicU64>>::default());
    for (key, series) in &totals.resources {
        let mut labels = labels(&NAMES, key);
        labels.push(("since", format!("{:.3}", series.since)));
        used.get_or_create(&labels).inc_by(series.used);
        lost.get_or_create(&labels).inc_by(series.lost);
    }
    page.register(USED, "Quota held, times the seconds for which it was", used);
    page.register(LOST, "The part of that which ended in a preemption", lost);

    let waits = totals.waits.iter().map(|(key, waits)| {
        let bounds = WAIT_BUCKETS.into_iter().chain([f64::MAX]);
        (labels(&NAMES, key), waits.sum, bounds.zip(waits.counts).collect())
    });
    let help = "From the creation of a pod or job to its start";
    page.register("queue_wait_seconds", help, WaitHistograms(waits.collect()));

    let quotas = Family::<Labels, Gauge<f64, AtomicU64>>::default();
    for queue in cluster.cluster_queues.values() {
        for quota in queue.quotas() {
            for (resource, amount) in &quota.nominal {
                let labels = labels(&NAMES[2..], &[&queue.name, &quota.flavor, resource]);
                quotas.get_or_create(&labels).set(amount.approximately());
            }
        }
    }
    page.register("nominal_quota", "Of each ClusterQueue", quotas);
}
