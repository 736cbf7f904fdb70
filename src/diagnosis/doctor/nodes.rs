//! Job nodes: their taints, classes and features.

use std::collections::BTreeMap;

use super::{Finding, Probes, Severity, flavors::in_use};
use crate::{
    admission::reason,
    compat::{
        Image, Verdict,
        platform::{ARCHITECTURE_LABEL, OS_LABEL, WINDOWS_BUILD_LABEL},
    },
    diagnosis::{Fix, View, words::some},
    model::Node,
};

const NFD_KUSTOMIZATION: &str = "https://github.com/kubernetes-sigs/node-feature-discovery/deployment/overlays/default?ref=VERSION";

pub fn names(nodes: &[&Node]) -> String {
    some(nodes.iter().map(|it| &it.name))
}

/// A flavor without labels says nothing about which nodes are its own.
pub fn job_nodes(view: &View) -> Vec<&Node> {
    let mut flavors = in_use(view);
    flavors.retain(|it| !it.node_labels.is_empty());
    let is_for_jobs = |node: &&Node| {
        view.class_of(node).is_some() || flavors.iter().any(|it| it.includes(&node.labels))
    };
    view.cluster.nodes.values().filter(is_for_jobs).collect()
}

pub fn untainted(view: &View, probes: &Probes) -> Vec<Finding> {
    let (all, key) = (job_nodes(view), &view.policy.admission_taint_key);
    let taint = format!("{key}:NoSchedule");
    let bare: Vec<_> = all.iter().copied().filter(|it| !it.has_taint(key)).collect();
    if !bare.is_empty() {
        let names = names(&bare);
        let summary = format!(
            "Job node {names} lacks the taint {key}, so a pod without the gate can start there without admission"
        );
        let fix =
            Fix::new("Taint them, in their pool's template too").running(view.taint(&bare, &taint));
        vec![probes.without_taints(view).of(summary, [fix])]
    } else if all.is_empty() && !in_use(view).is_empty() {
        let summary = "No node has the admission taint, or the labels of a flavor";
        let advice = "Label and taint your job nodes, unless their pools are scaled to zero";
        vec![Severity::Advice.of(summary, [view.fix(advice, &["taint", "nodes", "NODE", &taint])])]
    } else {
        vec![]
    }
}

/// The job nodes that have the same taints, and that tolerations therefore cannot tell apart.
pub fn classes(view: &View) -> Vec<Vec<&Node>> {
    let mut classes = BTreeMap::<Vec<_>, Vec<&Node>>::new();
    for node in job_nodes(view).into_iter().filter(|it| view.class_of(it).is_some()) {
        let mut taints: Vec<_> = node.permanent_taints().map(ToString::to_string).collect();
        taints.sort();
        classes.entry(taints).or_default().push(node);
    }
    classes.into_values().collect()
}

/// The smallest and the largest set of nodes that are of one kind, if there are several kinds.
pub fn split<'a>(
    nodes: &[&'a Node],
    kind: &dyn Fn(&Node) -> Option<String>,
) -> Option<(Vec<&'a Node>, Vec<&'a Node>)> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for (kind, node) in nodes.iter().filter_map(|&it| Some((kind(it)?, it))) {
        kinds.entry(kind).or_default().push(node);
    }
    let mut kinds: Vec<_> = kinds.into_values().collect();
    kinds.sort_by_key(Vec::len);
    let many = kinds.pop()?;
    Some((kinds.into_iter().next()?, many))
}

pub fn mixed_classes(view: &View, probes: &Probes) -> Vec<Finding> {
    let mut findings = Vec::new();
    for nodes in &classes(view) {
        let Some((difference, few, many)) = first_difference(view, nodes) else { continue };
        let summary = format!(
            "Node {} has the same taints as {}, and differs in {difference}. A pod that only one side can run is held",
            names(&few),
            names(&many)
        );
        findings.push(probes.without_taints(view).of(summary, [view.split_class(&few)]));
    }
    // The specs that are attached to images show only in the pods that they hold.
    let held = probes.pods.iter().find(|it| {
        it.is_live() && it.waiting.iter().any(|it| it.reason == reason::MIXED_NODE_CLASS)
    });
    if let (Some(pod), true) = (held, findings.is_empty()) {
        let explain = view.tollgate(&["explain", &pod.id.name, "-n", &pod.id.namespace]);
        let summary =
            format!("Pod {} is held, as only some nodes of a class can run its images", pod.id);
        let fix = Fix::new("See which to split off").running(explain);
        findings.push(Severity::Fault.of(summary, [fix]));
    }
    findings
}

/// Returns what the nodes differ in, and the smallest and largest set that agree on it.
fn first_difference<'a>(
    view: &View,
    nodes: &[&'a Node],
) -> Option<(String, Vec<&'a Node>, Vec<&'a Node>)> {
    let split = |what: String, kind: &dyn Fn(&Node) -> Option<String>| {
        split(nodes, kind).map(|(few, many)| (what, few, many))
    };
    let by_label = |key: &str| split(key.into(), &|node| node.labels.get(key).cloned());
    let by_spec = view.specs.iter().filter_map(|binding| {
        let image = [Image { specs: vec![binding.spec.clone()], ..Image::default() }];
        let checker = view.snapshot().checker(&image);
        let known = |node: &Node| match checker.verdict(node) {
            Verdict::Unknown => None,
            verdict => Some(format!("{verdict:?}")),
        };
        split(format!("whether it matches {}", binding.spec.origin), &known)
    });
    let by_platform =
        [OS_LABEL, ARCHITECTURE_LABEL, WINDOWS_BUILD_LABEL].into_iter().filter_map(by_label);
    by_platform.chain(by_spec).next()
}

pub fn features(view: &View, _: &Probes) -> Vec<Finding> {
    let mut findings = Vec::new();
    for named in view.specs.iter().map(|it| &it.spec) {
        if let Err(why) = &named.spec {
            let fix = Fix::new("Find the mistake").running("tollgate lint FILE".into());
            let summary = format!("{} holds back the pods that it applies to: {why}", named.origin);
            findings.push(Severity::Fault.of(summary, [fix]));
        }
    }
    let silent: Vec<_> =
        job_nodes(view).into_iter().filter(|it| view.features.of(&it.name).is_none()).collect();
    if !view.has_nfd {
        let severity = if view.specs.is_empty() { Severity::Advice } else { Severity::Fault };
        let install = view.fix("Install it", &["apply", "-k", NFD_KUSTOMIZATION]);
        let summary = "Node Feature Discovery is not installed, so platforms are checked and compatibility specs are not";
        findings.push(severity.of(summary, [install]));
    } else if !silent.is_empty() {
        let taint = &view.policy.admission_taint_key;
        let fix = Fix::new("See that --nfd-namespace is right, and that nfd-worker tolerates the job nodes' taints").writing("tolerations: [{operator: Exists}]");
        let summary = format!(
            "Job node {} publishes no features, so no spec can be judged there. The taint {taint} may be keeping nfd-worker away",
            names(&silent)
        );
        findings.push(Severity::Advice.of(summary, [fix]));
    }
    findings
}
