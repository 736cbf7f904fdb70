//! Queues and their flavors.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::{Finding, Probes, Severity};
use crate::{
    admission::can_exclude,
    diagnosis::{Fix, View, words::some},
    model::{Flavor, LocalQueue, StopPolicy},
    placement::is_open_to,
};

/// The flavors that some ClusterQueue offers.
pub fn in_use(view: &View) -> Vec<&Flavor> {
    let quotas = view.cluster.cluster_queues.values().flat_map(|it| it.quotas());
    view.cluster.flavors_named(BTreeSet::from_iter(quotas.map(|it| &it.flavor)))
}

pub fn queues(view: &View, _: &Probes) -> Vec<Finding> {
    let (cluster, mut findings) = (&view.cluster, Vec::new());
    if cluster.cluster_queues.is_empty() {
        let fix = view.fix("Start from the example", &["apply", "-f", "examples/queue.yaml"]);
        findings.push(Severity::Advice.of("There is no ClusterQueue yet", [fix]));
    }
    for (name, queue) in &cluster.cluster_queues {
        let edit = view.edit_queue("Mend it", name);
        if queue.stop_policy != StopPolicy::None {
            let resume = view.resume(&["clusterqueue", name]);
            findings.push(Severity::Advice.of(format!("ClusterQueue {name} is stopped"), [resume]));
        } else if let Some(why) = cluster.flavors_of(queue).err().or(view.inactive(name).cloned()) {
            let summary = format!("ClusterQueue {name} admits nothing: {why}");
            findings.push(Severity::Fault.of(summary, [edit]));
        } else if queue.namespace_selector.is_none() {
            let summary = format!(
                "ClusterQueue {name} has no namespaceSelector, so it admits from no namespace"
            );
            findings.push(Severity::Fault.of(summary, [edit.writing("namespaceSelector: {}")]));
        }
    }
    for LocalQueue { namespace, name, .. } in cluster.local_queues.values() {
        if let Err(missing) = cluster.route(namespace, name) {
            let delete = ["delete", "localqueue", name, "-n", namespace];
            let fix = view.fix("Create that ClusterQueue, or delete the LocalQueue", &delete);
            let summary = format!("In namespace {namespace}, {missing}");
            findings.push(Severity::Fault.of(summary, [fix]));
        }
    }
    findings
}

/// A node without any taint is left to the check of the admission taint.
pub fn leaks(view: &View, probes: &Probes) -> Vec<Finding> {
    let (flavors, key, mut findings) = (in_use(view), &view.policy.admission_taint_key, Vec::new());
    for exposed in flavors.iter().filter(|it| !it.node_labels.is_empty()) {
        // By the taint that would close them: the nodes, and the flavors that they are open to.
        let mut by_taint = BTreeMap::<_, (BTreeMap<_, _>, BTreeSet<_>)>::new();
        let tainted = view.cluster.nodes.values().filter(|it| it.has_taint(key));
        for node in tainted.filter(|it| exposed.includes(&it.labels)) {
            let others = flavors.iter().filter(|it| !it.includes(&node.labels));
            for other in others.filter(|it| is_open_to(it, node, key)) {
                let mut labels = exposed.node_labels.iter();
                let apart = labels.find(|it| other.node_labels.get(it.0) != Some(it.1));
                let taint = apart.map(|(key, value)| format!("{key}={value}:NoSchedule"));
                let (nodes, open_flavors) = by_taint.entry(taint).or_default();
                nodes.insert(&node.name, node);
                open_flavors.insert(&other.name);
            }
        }
        for (taint, (nodes, open_flavors)) in by_taint {
            let (name, open_flavors, reached) =
                (&exposed.name, some(open_flavors), some(nodes.keys()));
            let summary = format!(
                "Pods that are charged to flavor {open_flavors} can land on node {reached} of flavor {name}"
            );
            let fix = match taint {
                Some(taint) => Fix::new("Taint the nodes with their flavor's label")
                    .running(view.taint(&Vec::from_iter(nodes.into_values()), &taint)),
                None => Fix::new(format!(
                    "Give flavor {name} a label that the others lack, and its nodes that label as a taint"
                )),
            };
            findings.push(probes.without_taints(view).of(summary, [fix]));
        }
    }
    findings
}

pub fn steering(view: &View, _: &Probes) -> Vec<Finding> {
    let mut stuck = BTreeMap::new();
    for queue in view.cluster.cluster_queues.values() {
        let all = view.flavors_of(Some(queue));
        for group in &queue.groups {
            let mut offered = all.clone();
            offered.retain(|it| group.flavors.iter().any(|quota| quota.flavor == it.name));
            for &flavor in &offered {
                let mut others = offered.iter().filter(|it| it.name != flavor.name);
                let wanted = others.find(|it| !can_exclude(flavor, it, &all));
                stuck.extend(wanted.map(|&it| (&flavor.name, (flavor, it, &queue.name))));
            }
        }
    }
    let report = |(flavor, wanted, queue): (&Flavor, &Flavor, &String)| {
        let name = &flavor.name;
        let summary = format!(
            "In ClusterQueue {queue}, Kueue cannot be kept from flavor {name}, so a pod that only {} can run is held as CannotSteer",
            wanted.name
        );
        let lacking = wanted.node_labels.keys().find(|it| !flavor.node_labels.contains_key(*it));
        let key = lacking.map_or("flavor", String::as_str);
        let label = json!({"spec": {"nodeLabels": {key: name}}});
        let fix = Fix::new(format!("Give its nodes the label and taint {key}={name}, and then"));
        Severity::Fault.of(summary, [fix.running(view.patch(&["resourceflavor", name], label))])
    };
    stuck.into_values().map(report).collect()
}
