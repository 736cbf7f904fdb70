//! Which nodes are open to a pod as it is, and what closes the others.

use std::collections::BTreeMap;

use super::{
    ClusterSnapshot, admission_tolerations, constraints::PodConstraints, evaluator::belongs,
    flavor_tolerations,
};
use crate::model::{Amounts, Flavor, Node, Template, tolerated};

const MOST_NAMES_PER_REASON: usize = 3;

/// A node that lacks the admission taint and would take the pod without any admission.
pub fn untainted_node(snapshot: ClusterSnapshot<'_>, template: &Template) -> Option<String> {
    let (constraints, key) =
        (PodConstraints::within(snapshot.cluster, template), &snapshot.policy.admission_taint_key);
    snapshot.memo.untainted_nodes.answer(constraints.clone(), || {
        let mut nodes = snapshot.cluster.nodes.values();
        nodes
            .find(|it| !it.has_taint(key) && constraints.can_reach(it, &[]))
            .map(|it| it.name.clone())
    })
}

/// Whether the tolerations that a release towards `flavor` adds are enough for `node`.
pub fn is_open_to(flavor: &Flavor, node: &Node, admission_key: &str) -> bool {
    let added = [
        flavor_tolerations(&[flavor], admission_key),
        admission_tolerations(&[flavor], admission_key, None),
    ]
    .concat();
    node.permanent_taints().all(|it| tolerated(it, &added))
}

/// Why each node of `flavors` has not taken the pod, with like nodes together, most of them first.
pub fn node_by_node(
    snapshot: ClusterSnapshot<'_>,
    template: &Template,
    flavors: &[&Flavor],
) -> Vec<String> {
    let (constraints, requests) =
        (PodConstraints::of(template), snapshot.cluster.without_dra(template).requests());
    let names = flavors.iter().map(|it| it.name.clone()).collect();
    let question = (constraints.clone(), requests.clone(), names);
    snapshot
        .memo
        .objections
        .answer(question, || objections(snapshot, &constraints, &requests, flavors))
}

fn objections(
    snapshot: ClusterSnapshot<'_>,
    constraints: &PodConstraints,
    requests: &Amounts,
    flavors: &[&Flavor],
) -> Vec<String> {
    let mut by_reason = BTreeMap::<String, Vec<&str>>::new();
    for node in snapshot.cluster.nodes.values().filter(|it| belongs(it, flavors)) {
        by_reason.entry(objection(node, constraints, requests)).or_default().push(&node.name);
    }
    let mut groups: Vec<_> = by_reason.into_iter().collect();
    groups.sort_by_key(|(_, names)| std::cmp::Reverse(names.len()));
    let describe = |(reason, names): (String, Vec<&str>)| {
        let (shown, more) = names.split_at(names.len().min(MOST_NAMES_PER_REASON));
        let more =
            if more.is_empty() { String::new() } else { format!(" and {} more", more.len()) };
        format!("{}{more}: {reason}", shown.join(", "))
    };
    groups.into_iter().map(describe).collect()
}

fn objection(node: &Node, constraints: &PodConstraints, requests: &Amounts) -> String {
    let has = |resource| node.allocatable.get(resource).copied().unwrap_or_default();
    if node.cordoned {
        "cordoned".into()
    } else if !constraints.matches(node) {
        "outside the pod's node selector or affinity".into()
    } else if let Some(taint) =
        node.taints.iter().find(|it| it.blocks_scheduling() && !constraints.tolerates(it))
    {
        format!("untolerated taint {taint}")
    } else if let Some((resource, wanted)) = requests.iter().find(|&(it, &wanted)| wanted > has(it))
    {
        format!("only {} {resource} in all, for a request of {wanted}", has(resource))
    } else {
        // Room depends on every pod in the cluster, which only the scheduler watches.
        "open to the pod".into()
    }
}
