//! Namespaces that have a default queue.

use super::{Finding, Probes, Severity};
use crate::{
    diagnosis::{Fix, View, nearest, words::some},
    model::{
        default_queue::{DEFAULT_QUEUE_LABEL, named_by},
        namespaced,
    },
};

/// The namespaces whose default queue is in force.
pub fn namespaces<'a>(view: &'a View, probes: &Probes) -> Vec<&'a String> {
    let all = view.cluster.namespaces.iter();
    all.filter(|(name, labels)| probes.system.default_queue(name, labels).is_some())
        .map(|(name, _)| name)
        .collect()
}

pub fn faults(view: &View, probes: &Probes) -> Vec<Finding> {
    let labelled = view.cluster.namespaces.iter();
    let defaults = labelled.filter_map(|(name, labels)| Some((name, named_by(labels)?)));
    let findings = defaults.filter_map(|(namespace, queue)| fault(view, probes, namespace, queue));
    findings.chain(race_with_the_scheduler(view, probes)).collect()
}

fn fault(view: &View, probes: &Probes, namespace: &str, queue: &str) -> Option<Finding> {
    let label = |summary: &str, change: String| {
        let change = format!("{DEFAULT_QUEUE_LABEL}{change}");
        view.fix(summary, &["label", "namespace", namespace, &change, "--overwrite"])
    };
    if probes.system.contains(namespace) {
        let summary = format!(
            "The default queue of namespace {namespace} is ignored, as admission depends on the pods there"
        );
        return Some(Severity::Advice.of(summary, [label("Remove the label", "-".into())]));
    }
    if !view.cluster.local_queues.contains_key(&namespaced(namespace, queue)) {
        let summary = format!(
            "Namespace {namespace} has the default queue {queue:?} and no such LocalQueue, so its pods are held"
        );
        let own = view.cluster.local_queues.values().filter(|it| it.namespace == namespace);
        let own = Vec::from_iter(own.map(|it| it.name.as_str()));
        let fix = match nearest(queue, own.iter().copied()).or(own.first().copied()) {
            Some(other) => label(&format!("Create it, or use {other}"), format!("={other}")),
            None => Fix::new("Create that LocalQueue there, as in examples/queue.yaml"),
        };
        return Some(Severity::Fault.of(summary, [fix]));
    }
    probes.defaulting_namespaces.iter().any(|it| it == namespace).then(|| {
        let summary = format!(
            "In namespace {namespace}, Kueue's pod integration takes the pods that name no queue before they get the default queue {queue}"
        );
        Severity::Fault.of(summary, [super::kueue::stop_defaulting(view, probes, namespace)])
    })
}

/// Without the policy a pod is created unlabelled and ungated, so only taints hold it back.
fn race_with_the_scheduler(view: &View, probes: &Probes) -> Option<Finding> {
    let namespaces = namespaces(view, probes);
    let nodes = view.cluster.nodes.values();
    let open =
        Vec::from_iter(nodes.filter(|it| !it.cordoned && it.permanent_taints().count() == 0));
    if probes.has_default_queue_policy || namespaces.is_empty() || open.is_empty() {
        return None;
    }
    let summary = format!(
        "Node {} has no taint, so a pod of namespace {} can start there before it gets the default queue",
        some(open.iter().map(|it| &it.name)),
        some(namespaces)
    );
    let fix = match probes.gate_policy_component {
        Some(component) => {
            view.fix("Have such pods created with the gate", &["apply", "-k", component])
        }
        None => Fix::new("Have those pods select job nodes, or taint the other nodes"),
    };
    Some(Severity::Advice.of(summary, [fix]))
}
