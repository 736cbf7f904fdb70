//! A scorer that packs pods onto GPU nodes, so that whole nodes stay free for large pods.
//!
//! Run it with `cargo run --example gpu_packing`.

use tollgate::sim::{Error, NodeInfo, PodInfo, Scenario, ScoreError, Scorer, Simulator};

const GPU: &str = "nvidia.com/gpu";
const SCENARIO: &str = "
kind: Node
metadata: {name: gpu, annotations: {tollgate.dev/copies: 4}}
status: {allocatable: {cpu: 64, nvidia.com/gpu: 8}}
---
kind: Pod
metadata: {name: small, annotations: {tollgate.dev/copies: 8, tollgate.dev/run-for: 1h}}
spec: {containers: [{name: main, resources: {limits: {cpu: 4, nvidia.com/gpu: 1}}}]}
---
kind: Pod
metadata: {name: large, annotations: {tollgate.dev/submit-at: 5m, tollgate.dev/run-for: 1h}}
spec: {containers: [{name: main, resources: {limits: {cpu: 32, nvidia.com/gpu: 8}}}]}
";

struct PackGpus;

impl Scorer for PackGpus {
    fn score(&mut self, pod: &PodInfo<'_>, node: &NodeInfo<'_>) -> Result<i64, ScoreError> {
        if node.allocatable(GPU) == 0.0 {
            return Err("the node has no GPUs".into());
        }
        Ok((100.0 * (node.requested(GPU) + pod.request(GPU)) / node.allocatable(GPU)) as i64)
    }
}

fn main() -> Result<(), Error> {
    for (name, weight) in [("Spread", 0), ("Packed", 10)] {
        let mut simulator = Simulator::new(&Scenario::default().with_text("example", SCENARIO))?;
        simulator.register_scorer(weight, PackGpus);
        simulator.run();
        for pod in simulator.report().pods().filter(|it| it.name == "large") {
            let wait = pod.started_at.map(|it| (it - pod.submitted_at).as_secs() / 60);
            println!("{name}: the large pod waits {} minutes", wait.unwrap_or(u64::MAX));
        }
    }
    Ok(())
}
