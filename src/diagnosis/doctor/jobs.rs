//! Kueue's own Jobs on nodes that are tainted for Tollgate.

use serde_json::json;

use super::{Finding, Probes, Severity, flavors::in_use};
use crate::{
    diagnosis::{Fix, View, words::some},
    model::{Flavor, Node, PodId, Taint, Toleration, Workload, condition, tolerated},
};

pub fn stranded(view: &View, probes: &Probes) -> Vec<Finding> {
    if view.is_embedded.or(probes.has_embedded_crds) == Some(true) {
        return vec![];
    }
    in_use(view).into_iter().filter_map(|flavor| finding(view, probes, flavor)).collect()
}

fn finding(view: &View, probes: &Probes, flavor: &Flavor) -> Option<Finding> {
    let (name, key) = (&flavor.name, &view.policy.admission_taint_key);
    let obstacles = obstacles(view, flavor, &flavor.tolerations)?;
    let is_stuck =
        |workload: &&Workload| is_kueues(workload, probes) && is_stuck(view, flavor, workload);
    let stuck = Vec::from_iter(view.all_workloads().into_iter().filter(is_stuck));

    let taints = some(obstacles.iter().map(ToString::to_string));
    let mut summary = format!(
        "Kueue's own Jobs cannot run in flavor {name}, as Kueue gives them no toleration for {taints}"
    );
    if !stuck.is_empty() {
        summary += &format!(". That strands {}", some(stuck.iter().map(|it| it.description())));
    }
    let mut tolerations = flavor.tolerations.clone();
    for taint in &obstacles {
        // Node classes give the admission taint several values.
        let tolerate = if taint.key == *key { Toleration::exists } else { Toleration::equal };
        if !tolerated(taint, &tolerations) {
            tolerations.push(tolerate(taint));
        }
    }
    let patch =
        view.patch(&["resourceflavor", name], json!({"spec": {"tolerations": tolerations}}));
    let fix =
        Fix::new("Have Kueue add those to the Jobs that it admits from now on").running(patch);
    let advice = "Then create those that hold quota again, as they keep the tolerations they have";
    let fixes =
        [fix].into_iter().chain(stuck.iter().any(|it| it.holds_quota()).then(|| Fix::new(advice)));
    Some(if stuck.is_empty() { Severity::Advice } else { Severity::Fault }.of(summary, fixes))
}

/// The taints of Tollgate's set-up that keep a Job with these tolerations out of the whole flavor,
/// if any do. Any other taint is for a Job to opt in to. So are the flavor's `nodeTaints`, unless
/// they were written for Tollgate.
fn obstacles<'a>(
    view: &'a View,
    flavor: &'a Flavor,
    tolerations: &[Toleration],
) -> Option<Vec<&'a Taint>> {
    let key = &view.policy.admission_taint_key;
    let lists_admission_taint = flavor.node_taints.iter().any(|it| it.key == *key);
    let has_opt_in_taints = flavor.has_opt_in_taints.unwrap_or(!lists_admission_taint);
    let is_obstacle = |taint: &&Taint| {
        let repeats_label = flavor.node_labels.get(&taint.key) == Some(&taint.value);
        let is_opt_in = has_opt_in_taints && flavor.node_taints.contains(taint);
        let is_ours = taint.key == *key || (repeats_label && !is_opt_in);
        is_ours && taint.blocks_scheduling() && !tolerated(taint, tolerations)
    };
    let of_node = |node: &'a Node| Vec::from_iter(node.taints.iter().filter(is_obstacle));
    let nodes = view.cluster.nodes.values().filter(|it| flavor.includes(&it.labels));
    let mut by_node = Vec::from_iter(nodes.map(of_node));
    if by_node.iter().any(Vec::is_empty) {
        by_node.clear();
    }
    let mut all = by_node.concat();
    all.extend(flavor.node_taints.iter().filter(is_obstacle));
    all.sort_by_key(|it| (&it.key, &it.value, &it.effect));
    all.dedup();
    (!all.is_empty()).then_some(all)
}

fn is_kueues(workload: &Workload, probes: &Probes) -> bool {
    let is_our_pod = |id: &PodId| probes.pods.iter().any(|it| it.queue.is_some() && it.id == *id);
    !workload.marked && workload.group.is_none() && !workload.pod.as_ref().is_some_and(is_our_pod)
}

/// Whether it holds quota in the flavor and cannot use it, or waits for a queue that has only
/// flavors which list the admission taint, and which Kueue therefore skips.
fn is_stuck(view: &View, flavor: &Flavor, workload: &Workload) -> bool {
    let key = &view.policy.admission_taint_key;
    let mut templates = workload.pod_sets.iter().map(|it| &it.template);
    if workload.holds_quota() {
        let assigned = view.cluster.flavors_named(workload.flavors());
        let added = assigned.iter().flat_map(|it| &it.tolerations);
        let added = added.chain(workload.pod_updates().flat_map(|it| &it.tolerations));
        let added = Vec::from_iter(added.cloned());
        let is_kept_out =
            |own: &[Toleration]| obstacles(view, flavor, &[own, &added].concat()).is_some();
        return assigned.contains(&flavor)
            && !workload.is(condition::PODS_READY)
            && templates.all(|it| is_kept_out(&it.tolerations));
    }
    let queue = view.cluster.route(&workload.namespace, &workload.queue).ok();
    let offered = view.flavors_of(queue.map(|it| it.1));
    let is_skipped = |flavor: &Flavor, own: &[Toleration]| {
        let mut listed = flavor.node_taints.iter().filter(|it| it.key == *key);
        listed.any(|it| !tolerated(it, own) && !tolerated(it, &flavor.tolerations))
    };
    workload.wants_quota()
        && offered.contains(&flavor)
        && templates.any(|own| offered.iter().all(|it| is_skipped(it, &own.tolerations)))
}
