//! Whether each flavor's pool can grow, and whether its annotation says so.

use super::{Finding, Probes, Severity, flavors::in_use};
use crate::{diagnosis::View, model::Flavor};

const ANNOTATION: &str = "tollgate.dev/fixed-pool";
/// Karpenter labels its nodes. The Cluster Autoscaler leaves no mark on a node that is in use.
const KARPENTER: &str = "karpenter.sh/nodepool";

pub fn fixed_pools(view: &View, probes: &Probes) -> Vec<Finding> {
    in_use(view).into_iter().filter_map(|flavor| finding(view, probes, flavor)).collect()
}

fn finding(view: &View, probes: &Probes, flavor: &Flavor) -> Option<Finding> {
    let name = &flavor.name;
    let nodes: Vec<_> =
        view.cluster.nodes.values().filter(|it| flavor.includes(&it.labels)).collect();
    let is_autoscaled = nodes.iter().any(|it| it.labels.get(KARPENTER).is_some());
    let has_unplaced_pods = probes.pods.iter().any(|it| {
        it.lacks_node() && it.refused_since_release && it.released_towards.contains(name)
    });
    let annotate = |summary: &str, value: &str| {
        let pair = format!("{ANNOTATION}={value}");
        view.fix(summary, &["annotate", "resourceflavor", name, &pair, "--overwrite"])
    };
    // Kueue counts the room on a topology-aware flavor's nodes itself.
    let needs_annotation =
        !flavor.is_topology_aware() && !is_autoscaled && (nodes.len() > 1 || has_unplaced_pods);
    let (severity, summary) = match flavor.fixed_pool_annotation.as_deref().map(str::trim) {
        Some(_) if flavor.is_fixed_pool && (is_autoscaled || nodes.is_empty()) => {
            let sign =
                if is_autoscaled { "Karpenter manages its nodes" } else { "it has no nodes" };
            let summary = format!(
                "Flavor {name} is marked as a fixed pool, but {sign}. No autoscaler sees its pods' demand"
            );
            let fix = annotate("If it is meant to grow", "false");
            return Some(Severity::Advice.of(summary, [fix]));
        }
        Some(value) if !flavor.is_fixed_pool && !value.eq_ignore_ascii_case("false") => (
            Severity::Fault,
            format!("Flavor {name} has {ANNOTATION}={value:?}, which is neither true nor false"),
        ),
        None if needs_annotation => (
            Severity::Advice,
            format!(
                "Flavor {name} is taken to be a pool that can grow. A pod that fits no node's free room holds its quota, and is deleted when other work needs that"
            ),
        ),
        _ => return None,
    };
    let fixed = annotate("If no autoscaler adds nodes to it", "true");
    Some(severity.of(summary, [fixed, annotate("If one does", "false")]))
}
