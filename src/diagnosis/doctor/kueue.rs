//! Checks that Kueue runs, and that its pod integration leaves Tollgate's pods alone.

use super::{Finding, Probes, Severity, webhooks};
use crate::{
    diagnosis::{DataSource, Fix, View, view::KUEUE_GRACE, words::some},
    model::{QueueReport, namespaced},
};

/// Each of these switches the pod webhook on, but not the pod controller.
pub const IMPLYING_PODS: [&str; 3] =
    ["deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset"];

pub fn admitter(view: &View, probes: &Probes) -> Vec<Finding> {
    let install = ["apply", "-k", "config/embedded"];
    let embedded = view.fix("Install Kueue, or use Tollgate's own admitter", &install);
    let kueues_pods =
        view.fix("Look at Kueue's controller", &["get", "pods", "-n", &probes.system.kueue]);
    let is_ignored =
        |it: &QueueReport| !it.has_active_condition && view.now > it.created + KUEUE_GRACE;
    let queues = view.cluster.cluster_queues.keys();
    let ignored: Vec<_> =
        queues.filter(|it| view.reports.get(*it).is_some_and(is_ignored)).collect();
    let (summary, fix) = if !view.has_queueing_api {
        ("Kueue is not installed, so no pod can be admitted".into(), embedded)
    } else if (probes.has_embedded_crds, view.is_embedded) == (Some(true), Some(false)) {
        ("The CRDs are the embedded admitter's, and Tollgate runs without it, so nothing admits pods".into(), embedded)
    } else if let Some(why) = &probes.webhook_failure {
        (
            format!(
                "Kueue's webhook does not answer, so no pod can be admitted, and none that it is called for can be created: {why}"
            ),
            kueues_pods,
        )
    } else if !ignored.is_empty() {
        let fix = if probes.has_embedded_crds == Some(true) { embedded } else { kueues_pods };
        (format!("No admitter has looked at ClusterQueue {}", some(ignored)), fix)
    } else {
        return vec![];
    };
    vec![Severity::Fault.of(summary, [fix])]
}

pub fn pod_integration(view: &View, probes: &Probes) -> Vec<Finding> {
    let configuration = probes.kueue_configuration.as_ref();
    let mut findings = Vec::new();
    if let Some(sign) = half_disabled(view, probes) {
        let summary = format!(
            "Kueue's pod integration is half disabled: it gates pods that have its label, and never queues them. {sign}"
        );
        let fix = edit_configuration(
            view,
            probes,
            "Take deployment, statefulset and LeaderWorkerSet out of integrations.frameworks too",
        );
        let removal = serde_json::json!({"metadata": {"finalizers": null}});
        let stranded =
            Fix::new("Then create each such pod again. To delete it, remove Kueue's finalizer")
                .running(view.patch(&["pod", "POD", "-n", "NAMESPACE"], removal));
        findings.push(Severity::Fault.of(summary, [fix, stranded]));
    } else if probes.claims_labelled_pods {
        let summary = "Kueue's pod integration takes the pods labelled kueue.x-k8s.io/queue-name. They get no image check, and no tolerations from Tollgate";
        let fix = Fix::new("Label the pods that Tollgate is to queue with")
            .setting("tollgate.dev/queue", "QUEUE");
        findings.push(Severity::Advice.of(summary, [fix]));
        if configuration.is_none() {
            let summary = "Kueue's ConfigMap was not found, so a half-disabled integration shows only once it strands a pod";
            findings.push(Severity::Advice.of(summary, []));
        }
    }
    for namespace in &probes.claiming_namespaces {
        let summary = format!(
            "In namespace {namespace}, Kueue's pod integration also takes the pods labelled tollgate.dev/queue"
        );
        let exclusion = webhooks::exclusion(view, probes)
            .map(|it| Fix { summary: "Keep those pods out of its webhooks".into(), ..it });
        let fixes = exclusion.into_iter().chain([stop_defaulting(view, probes, namespace)]);
        findings.push(Severity::Fault.of(summary, fixes));
    }
    findings
}

/// Keeps Kueue from taking the namespace's pods that lack its label.
pub fn stop_defaulting(view: &View, probes: &Probes, namespace: &str) -> Fix {
    if view.cluster.local_queues.contains_key(&namespaced(namespace, "default")) {
        let advice =
            "A LocalQueue called default does that. Create it under another name, and then";
        view.fix(advice, &["delete", "localqueue", "default", "-n", namespace])
    } else {
        edit_configuration(view, probes, "Turn manageJobsWithoutQueueName off")
    }
}

fn edit_configuration(view: &View, probes: &Probes, summary: &str) -> Fix {
    let found = probes.kueue_configuration.as_ref().map(|it| (it.name.as_str(), &it.namespace));
    let (name, namespace) = found.unwrap_or(("kueue-manager-config", &probes.system.kueue));
    let edit = ["edit", "configmap", name, "-n", namespace];
    view.fix(format!("{summary}, and restart Kueue"), &edit)
}

/// The evidence, if any, that Kueue's pod webhook runs without its pod controller.
fn half_disabled(view: &View, probes: &Probes) -> Option<String> {
    let stranded: Vec<_> =
        probes.pods.iter().filter(|it| view.is_stranded(it)).map(|it| it.id.to_string()).collect();
    if !stranded.is_empty() && view.sees(&[DataSource::Workloads, DataSource::OtherWorkloads]) {
        return Some(format!("These have its gate and no Workload: {}", some(stranded)));
    }
    let frameworks = &probes.kueue_configuration.as_ref()?.frameworks;
    let implying = frameworks.iter().find(|it| IMPLYING_PODS.contains(&it.as_str()))?;
    (probes.claims_labelled_pods && !frameworks.iter().any(|it| it == "pod"))
        .then(|| format!("Its frameworks have {implying} without pod"))
}
