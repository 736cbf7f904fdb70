//! Queues and their flavors.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{Finding, Probes, Severity};
use crate::{
    admission::can_exclude,
    diagnosis::{Fix, View, words::some},
    model::{Flavor, StopPolicy},
    placement::is_open_to,
};

/// Those that some queue hands out.
pub fn in_use(view: &View) -> Vec<&Flavor> {
    let quotas = view.cluster.cluster_queues.values().flat_map(|it| it.quotas());
    let names: BTreeSet<_> = quotas.map(|it| &it.flavor).collect();
    names.into_iter().flat_map(|it| view.cluster.flavor(it)).collect()
}

pub fn queues(view: &View, _: &Probes) -> Vec<Finding> {
    let (cluster, mut findings) = (&view.cluster, Vec::new());
    if cluster.cluster_queues.is_empty() {
        let fix = Fix::new("Start from the example").running(view.kubectl(&[
            "apply",
            "-f",
            "examples/queue.yaml",
        ]));
        findings.push(Severity::Advice.of("There is no ClusterQueue yet", [fix]));
    }
    for (name, queue) in &cluster.cluster_queues {
        let edit = Fix::new("Mend it").running(view.kubectl(&["edit", "clusterqueue", name]));
        if queue.stop_policy != StopPolicy::None {
            findings.push(Severity::Advice.of(
                format!("ClusterQueue {name} is stopped"),
                [view.resume(&["clusterqueue", name])],
            ));
        } else if let Some(why) = cluster.flavors_of(queue).err().or(view.inactive(name).cloned()) {
            findings.push(
                Severity::Fault.of(format!("ClusterQueue {name} admits nothing: {why}"), [edit]),
            );
        } else if queue.namespace_selector.is_none() {
            let summary = format!(
                "ClusterQueue {name} has no namespaceSelector, so it admits from no namespace"
            );
            findings.push(Severity::Fault.of(summary, [edit.writing("namespaceSelector: {}")]));
        }
    }
    for queue in cluster.local_queues.values() {
        if let Err(missing) = cluster.route(&queue.namespace, &queue.name) {
            let fix = Fix::new("Create that ClusterQueue, or delete the LocalQueue").running(
                view.kubectl(&["delete", "localqueue", &queue.name, "-n", &queue.namespace]),
            );
            findings.push(
                Severity::Fault.of(format!("In namespace {}, {missing}", queue.namespace), [fix]),
            );
        }
    }
    findings
}

/// A node without any taint is left to the check of the admission taint.
pub fn leaks(view: &View, probes: &Probes) -> Vec<Finding> {
    let (flavors, key, mut findings) = (in_use(view), &view.policy.admission_taint_key, Vec::new());
    for victim in flavors.iter().filter(|it| !it.node_labels.is_empty()) {
        // By the taint that would close them: the nodes, and the flavors that they are open to.
        let mut by_taint = BTreeMap::<_, (BTreeMap<_, _>, BTreeSet<_>)>::new();
        for node in view
            .cluster
            .nodes
            .values()
            .filter(|it| victim.includes(&it.labels) && it.has_taint(key))
        {
            for intruder in
                flavors.iter().filter(|it| !it.includes(&node.labels) && is_open_to(it, node, key))
            {
                let apart = victim
                    .node_labels
                    .iter()
                    .find(|(key, value)| intruder.node_labels.get(*key) != Some(value));
                let (nodes, intruders) = by_taint
                    .entry(apart.map(|(key, value)| format!("{key}={value}:NoSchedule")))
                    .or_default();
                nodes.insert(&node.name, node);
                intruders.insert(&intruder.name);
            }
        }
        for (taint, (nodes, intruders)) in by_taint {
            let summary = format!(
                "Pods that are charged to flavor {} can land on node {} of flavor {}",
                some(intruders),
                some(nodes.keys()),
                victim.name
            );
            let fix = match taint {
                Some(taint) => Fix::new("Taint the nodes with their flavor's label")
                    .running(view.taint(&Vec::from_iter(nodes.into_values()), &taint)),
                None => Fix::new(format!(
                    "Give flavor {} a label that the others lack, and its nodes that label as a taint",
                    victim.name
                )),
            };
            findings.push(probes.without_taints().of(summary, [fix]));
        }
    }
    findings
}

pub fn steering(view: &View, _: &Probes) -> Vec<Finding> {
    let mut stuck = BTreeMap::new();
    for queue in view.cluster.cluster_queues.values() {
        let all = view.cluster.flavors_of(queue).unwrap_or_default();
        for group in &queue.groups {
            let rivals: Vec<_> = all
                .iter()
                .filter(|it| group.flavors.iter().any(|quota| quota.flavor == it.name))
                .collect();
            for flavor in &rivals {
                let wanted = rivals
                    .iter()
                    .find(|it| it.name != flavor.name && !can_exclude(flavor, it, &all));
                stuck.extend(wanted.map(|it| (&flavor.name, (**flavor, **it, &queue.name))));
            }
        }
    }
    let report = |(flavor, wanted, queue): (&Flavor, &Flavor, &String)| {
        let summary = format!(
            "In ClusterQueue {queue}, Kueue cannot be kept from flavor {}, so a pod that only {} can run is held as CannotSteer",
            flavor.name, wanted.name
        );
        let key = wanted
            .node_labels
            .keys()
            .find(|it| !flavor.node_labels.contains_key(*it))
            .map_or("flavor", String::as_str);
        let patch = view.patch(
            &["resourceflavor", &flavor.name],
            json!({"spec": {"nodeLabels": {key: flavor.name}}}),
        );
        Severity::Fault.of(
            summary,
            [Fix::new(format!(
                "Give its nodes the label and taint {key}={}, and then",
                flavor.name
            ))
            .running(patch)],
        )
    };
    stuck.into_values().map(report).collect()
}
