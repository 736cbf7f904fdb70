//! Prometheus metrics. Their names are public interface.

use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};

#[derive(Default)]
pub struct Metrics {
    pub releases: Counter,
    pub evictions: Counter,
    pub errors: Counter,
    pub leader: Gauge,
}

impl Metrics {
    pub fn render(&self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("tollgate");
        registry.register("releases", "Pods released", self.releases.clone());
        registry.register(
            "evictions",
            "Pods deleted because their Workload was evicted",
            self.evictions.clone(),
        );
        registry.register(
            "errors",
            "Failed watches and writes, routine conflicts aside",
            self.errors.clone(),
        );
        registry.register(
            "leader",
            "Whether this replica is the one that acts",
            self.leader.clone(),
        );
        let mut page = String::new();
        text::encode(&mut page, &registry).map(|()| page)
    }
}
