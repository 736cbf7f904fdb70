//! Keeps Tollgate's pods out of Kueue's pod webhooks.

use serde_json::{Value, json};

use super::{Finding, Probes, Severity, default_queues, kueue::IMPLYING_PODS};
use crate::{
    diagnosis::{Fix, View, explain::QUEUE_LABEL, words::some},
    model::{Operator, Requirement, webhook::PodWebhook},
};

const CONDITION: &str = "tollgate.dev/not-queued";
const CONDITION_EXPRESSION: &str = r#"!has(object.metadata.labels) || !("tollgate.dev/queue" in object.metadata.labels) || (has(object.metadata.annotations) && "kueue.x-k8s.io/pod-suspending-parent" in object.metadata.annotations)"#;

fn lacks_our_label() -> Requirement {
    Requirement { key: QUEUE_LABEL.into(), operator: Operator::DoesNotExist, values: vec![] }
}

fn has_selector(webhook: &PodWebhook) -> bool {
    webhook.expressions.contains(&lacks_our_label())
}

fn skips_our_pods(webhook: &PodWebhook) -> bool {
    has_selector(webhook) || webhook.conditions.iter().any(|it| it == CONDITION)
}

pub fn findings(view: &View, probes: &Probes) -> Vec<Finding> {
    let advice = exclusion(view, probes).map(|fix| {
        let summary = format!(
            "Kueue's pod webhooks are called for the pods labelled {QUEUE_LABEL}. That slows them, ties their creation to Kueue's health, and lets a LocalQueue called default take them"
        );
        Severity::Advice.of(summary, [fix])
    });
    [advice, hidden_from_kueue(view, probes), idle(view, probes)].into_iter().flatten().collect()
}

/// The command that takes our pods out of the webhooks, unless they are out.
pub fn exclusion(view: &View, probes: &Probes) -> Option<Fix> {
    if probes.pod_webhooks.iter().all(skips_our_pods) {
        return None;
    }
    if !probes.pods_of_kueues_parents.is_empty() {
        return Some(by_condition(view, probes));
    }
    let summary =
        "Give them an object selector. docs/install.md says how to keep it when Kueue is upgraded";
    let lacking = probes.pod_webhooks.iter().filter(|it| !skips_our_pods(it));
    // A patch replaces the whole list, so it repeats what is there.
    Some(patch(view, summary, lacking, |webhook| {
        let expressions = [webhook.expressions.clone(), vec![lacks_our_label()]].concat();
        json!({"objectSelector": {"matchExpressions": expressions}})
    }))
}

/// A selector cannot make an exception for the pods whose parent Kueue has taken. This can.
fn by_condition(view: &View, probes: &Probes) -> Fix {
    let summary = "Skip only the pods whose parent Kueue has not taken, with a match condition (Kubernetes 1.28)";
    patch(view, summary, probes.pod_webhooks.iter(), |webhook| {
        let others = webhook.expressions.iter().filter(|it| **it != lacks_our_label());
        json!({
            "objectSelector": {"matchExpressions": Vec::from_iter(others)},
            "matchConditions": [{"name": CONDITION, "expression": CONDITION_EXPRESSION}],
        })
    })
}

/// Kueue counts on its pod webhook to gate the pods of a Deployment or StatefulSet that it has taken.
fn hidden_from_kueue(view: &View, probes: &Probes) -> Option<Finding> {
    probes.pod_webhooks.iter().find(|it| it.is_mutating && has_selector(it))?;
    let takes_parents = probes
        .kueue_configuration
        .as_ref()
        .is_none_or(|it| it.frameworks.iter().any(|it| IMPLYING_PODS.contains(&it.as_str())));
    let (severity, summary) = if !probes.pods_of_kueues_parents.is_empty() {
        let pods = some(&probes.pods_of_kueues_parents);
        (Severity::Fault, format!("Kueue has taken the parent of pod {pods}"))
    } else if takes_parents && !probes.defaulting_namespaces.is_empty() {
        let namespaces = some(&probes.defaulting_namespaces);
        (
            Severity::Advice,
            format!("Kueue takes the Deployments and StatefulSets of namespace {namespaces}"),
        )
    } else {
        return None;
    };
    let summary = format!(
        "{summary}. If such a pod has the label {QUEUE_LABEL}, the object selector keeps Kueue from gating it, so Kueue deletes it or nothing queues it"
    );
    Some(severity.of(summary, [by_condition(view, probes)]))
}

/// The selector does nothing for a pod that is created without our label.
fn idle(view: &View, probes: &Probes) -> Option<Finding> {
    let mut frameworks = probes.kueue_configuration.as_ref()?.frameworks.iter();
    let wants_pods = frameworks.any(|it| it == "pod" || IMPLYING_PODS.contains(&it.as_str()));
    let has_defaults =
        !probes.has_default_queue_policy && !default_queues::namespaces(view, probes).is_empty();
    let failing = Vec::from_iter(probes.pod_webhooks.iter().filter(|it| it.fails_closed));
    let matters = probes.queues_by_kueues_label || has_defaults;
    (matters && !wants_pods && !probes.claims_labelled_pods && !failing.is_empty()).then(|| {
        let summary = format!(
            "Kueue's pod integration is off, yet while Kueue is down its webhooks refuse the pods that Tollgate queues without {QUEUE_LABEL}"
        );
        let advice = "Ignore their failures, as Kueue's chart does. Undo this to turn the integration on";
        let fix = patch(view, advice, failing.into_iter(), |_| json!({"failurePolicy": "Ignore"}));
        Severity::Advice.of(summary, [fix])
    })
}

fn patch<'a>(
    view: &View,
    summary: &str,
    webhooks: impl Iterator<Item = &'a PodWebhook>,
    fields: impl Fn(&PodWebhook) -> Value,
) -> Fix {
    let command = |webhook: &PodWebhook| {
        let stage = if webhook.is_mutating { "mutating" } else { "validating" };
        let mut entry = fields(webhook);
        entry["name"] = json!(webhook.name);
        let target = [&format!("{stage}webhookconfiguration"), webhook.configuration.as_str()];
        view.strategic_patch(&target, json!({"webhooks": [entry]}))
    };
    Fix::new(summary).running(Vec::from_iter(webhooks.map(command)).join(" && "))
}
