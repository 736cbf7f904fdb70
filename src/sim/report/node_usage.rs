//! How full the nodes were.

use std::collections::HashMap;

use serde::Serialize;

use super::{importance, is_accelerator, rounded, stranded};
use crate::{
    model::{Amounts, Quantity, add_to},
    placement::footprint,
    sim::world::{PodSource, World},
};

/// The fractions are means over time and over all nodes.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeUsage {
    pub resource: String,
    pub allocatable: Quantity,
    pub requested: f64,
    /// By the pods' simSpec, if any has one.
    pub used: Option<f64>,
    /// For GPUs and the like.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stranded_hours: Option<f64>,
}

pub fn of(world: &World) -> Vec<NodeUsage> {
    // For each source: how long its pods were on nodes, and how long in each phase.
    let mut times: Vec<_> =
        world.sources.iter().map(|it| (0.0, vec![0.0; it.manifest.phases.len()])).collect();
    for record in &world.pods {
        let Some(mut left) = record.time_on_node(world.now) else { continue };
        let (whole, by_phase) = &mut times[record.source];
        *whole += left as f64;
        for (phase, sum) in world.sources[record.source].manifest.phases.iter().zip(by_phase) {
            let part = left.min(phase.length());
            (*sum, left) = (*sum + part as f64, left - part);
        }
    }
    let [mut requested, mut used] = [(); 2].map(|()| HashMap::<String, f64>::new());
    let add = |sums: &mut HashMap<String, f64>, amounts: &Amounts, time: f64| {
        for (resource, amount) in amounts {
            *sums.entry(resource.clone()).or_default() += amount.approximately() * time;
        }
    };
    for (PodSource { manifest, .. }, (whole, by_phase)) in world.sources.iter().zip(times) {
        add(&mut requested, &footprint(&manifest.pod.template), whole);
        for (phase, time) in manifest.phases.iter().zip(by_phase) {
            add(&mut used, &phase.resource_usage, time);
        }
    }
    let mut total = Amounts::new();
    world.cluster().nodes.values().for_each(|it| add_to(&mut total, &it.allocatable));
    let describe = |(resource, allocatable): (String, Quantity)| {
        let fraction =
            |sum: &f64| rounded(sum / allocatable.approximately() / world.now.max(1) as f64);
        let requested = requested.get(&resource).map_or(0.0, fraction);
        let stranded_hours =
            is_accelerator(&resource).then(|| rounded(stranded::hours(world, &resource)));
        NodeUsage {
            allocatable,
            requested,
            used: used.get(&resource).map(fraction),
            resource,
            stranded_hours,
        }
    };
    let mut all = Vec::from_iter(total.into_iter().map(describe));
    all.sort_by(|a, b| importance(&a.resource).cmp(&importance(&b.resource)));
    all
}
