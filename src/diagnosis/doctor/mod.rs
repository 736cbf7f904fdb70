//! Faults in the set-up, each with its fix.

mod admission_check;
mod default_queues;
mod flavors;
mod gpus;
mod installation;
mod jobs;
mod kueue;
mod nodes;
mod permissions;
mod pools;
mod provisioning;
mod webhooks;

use serde::Serialize;

pub use self::permissions::{Installation, Permission, needed_permissions};
use super::{DataSource, Fix, Unseen, View};
use crate::model::{
    KueueConfiguration, Pod, Workload, default_queue::SystemNamespaces, provisioning::Provisioning,
    webhook::PodWebhook,
};

/// What only the doctor asks the cluster.
#[derive(Debug, Default)]
pub struct Probes {
    /// Every pod that has a queue label.
    pub pods: Vec<Pod>,
    /// Whether Tollgate queues any of them by Kueue's label.
    pub queues_by_kueues_label: bool,
    /// Those with our label whose Deployment, StatefulSet or the like Kueue has taken.
    pub pods_of_kueues_parents: Vec<String>,
    /// Whether the CRDs are those of the embedded admitter.
    pub has_embedded_crds: Option<bool>,
    /// Whether Kueue's webhook takes a new pod that has Kueue's label.
    pub claims_labelled_pods: bool,
    /// The namespaces in which it takes one that has ours.
    pub claiming_namespaces: Vec<String>,
    /// The namespaces in which it takes one that has neither.
    pub defaulting_namespaces: Vec<String>,
    pub pod_webhooks: Vec<PodWebhook>,
    /// Why no pod can be created, if a webhook of Kueue's is the cause.
    pub webhook_failure: Option<String>,
    pub kueue_configuration: Option<KueueConfiguration>,
    pub service_account: String,
    pub system: SystemNamespaces,
    pub denied: Vec<Permission>,
    /// `None` if the cluster has no such kind of policy.
    pub has_bypass_policy: Option<bool>,
    pub has_gate_policy: bool,
    /// The part of the gate policy that labels and gates the pods of a default queue.
    pub has_default_queue_policy: bool,
    /// The folder with the gate policy in a version that the cluster serves, if it serves any.
    pub gate_policy_component: Option<&'static str>,
    pub provisioning: Provisioning,
    pub is_admission_check_only: bool,
    /// Our AdmissionChecks that are not Active.
    pub inactive_checks: Vec<String>,
    /// The Workloads that the image check keeps inactive.
    pub held_jobs: Vec<Workload>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Severity {
    Fault,
    Advice,
    Unchecked,
    Ok,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub severity: Severity,
    pub summary: String,
    pub fixes: Vec<Fix>,
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub findings: Vec<Finding>,
    pub unseen: Vec<Unseen>,
}

impl Diagnosis {
    pub fn count(&self, severity: Severity) -> usize {
        self.findings.iter().filter(|it| it.severity == severity).count()
    }
}

impl Severity {
    fn of(self, summary: impl Into<String>, fixes: impl IntoIterator<Item = Fix>) -> Finding {
        let (summary, fixes) = (summary.into(), Vec::from_iter(fixes));
        Finding { check: "", severity: self, summary, fixes }
    }
}

struct CheckEntry {
    name: &'static str,
    needs: &'static [DataSource],
    run: fn(&View, &Probes) -> Vec<Finding>,
    /// The summary if the check finds nothing.
    all_clear: &'static str,
}

const FLAVORS: &[DataSource] = &[DataSource::ClusterQueues, DataSource::ResourceFlavors];
const NODES: &[DataSource] =
    &[DataSource::Nodes, DataSource::ClusterQueues, DataSource::ResourceFlavors];

const CHECKS: &[CheckEntry] = &[
    CheckEntry {
        name: "Kueue",
        needs: &[DataSource::ClusterQueues],
        run: kueue::admitter,
        all_clear: "The queueing API is served, and something admits",
    },
    CheckEntry {
        name: "PodIntegration",
        needs: &[DataSource::DryRun, DataSource::Pods],
        run: kueue::pod_integration,
        all_clear: "Kueue claims no bare pods",
    },
    CheckEntry {
        name: "KueueWebhooks",
        needs: &[DataSource::Webhooks],
        run: webhooks::findings,
        all_clear: "No pod webhook of Kueue's is called for Tollgate's pods",
    },
    CheckEntry {
        name: "Leader",
        needs: &[DataSource::Lease],
        run: installation::leader,
        all_clear: "A replica of Tollgate leads",
    },
    CheckEntry {
        name: "RBAC",
        needs: &[DataSource::Permissions],
        run: permissions::missing,
        all_clear: "Tollgate has the permissions that it needs",
    },
    CheckEntry {
        name: "Queues",
        needs: FLAVORS,
        run: flavors::queues,
        all_clear: "Every queue can admit",
    },
    CheckEntry {
        name: "DefaultQueues",
        needs: &[DataSource::Namespaces, DataSource::LocalQueues, DataSource::OtherLocalQueues],
        run: default_queues::faults,
        all_clear: "No namespace has a default queue that cannot work",
    },
    CheckEntry {
        name: "Provisioning",
        needs: &[DataSource::ClusterQueues, DataSource::Provisioning],
        run: provisioning::findings,
        all_clear: "No ProvisioningRequest check is broken",
    },
    CheckEntry {
        name: "AdmissionCheck",
        needs: &[DataSource::ClusterQueues, DataSource::ResourceFlavors, DataSource::Provisioning],
        run: admission_check::findings,
        all_clear: "No image check for Kueue's jobs is broken",
    },
    CheckEntry {
        name: "AdmissionTaint",
        needs: NODES,
        run: nodes::untainted,
        all_clear: "No job node lacks the admission taint",
    },
    CheckEntry {
        name: "Leaks",
        needs: NODES,
        run: flavors::leaks,
        all_clear: "No flavor opens another's nodes",
    },
    CheckEntry {
        name: "KueueJobs",
        needs: NODES,
        run: jobs::stranded,
        all_clear: "The taints keep no Job of Kueue's from its flavor",
    },
    CheckEntry {
        name: "Steering",
        needs: FLAVORS,
        run: flavors::steering,
        all_clear: "Kueue can be kept from each flavor",
    },
    CheckEntry {
        name: "FixedPools",
        needs: NODES,
        run: pools::fixed_pools,
        all_clear: "No flavor needs to say whether its pool can grow",
    },
    CheckEntry {
        name: "NodeClasses",
        needs: NODES,
        run: nodes::mixed_classes,
        all_clear: "The nodes of each class are alike",
    },
    CheckEntry {
        name: "NFD",
        needs: &[DataSource::NodeFeatures, DataSource::Specs, DataSource::Nodes],
        run: nodes::features,
        all_clear: "Every job node publishes its features",
    },
    CheckEntry {
        name: "GPUs",
        needs: NODES,
        run: gpus::drivers,
        all_clear: "No GPU node hides its driver, or differs in it from its class",
    },
    CheckEntry {
        name: "BypassPolicy",
        needs: &[DataSource::Policies],
        run: installation::bypass_policy,
        all_clear: "Pods that would get round the queue are refused",
    },
];

/// The checks that still apply if Tollgate queues no pods.
const WITHOUT_PODS: [&str; 9] = [
    "Kueue",
    "Leader",
    "RBAC",
    "Queues",
    "Provisioning",
    "AdmissionCheck",
    "Steering",
    "NFD",
    "GPUs",
];

pub fn examine(view: &View, probes: &Probes) -> Diagnosis {
    let mut findings = Vec::new();
    let applies =
        |it: &&CheckEntry| !probes.is_admission_check_only || WITHOUT_PODS.contains(&it.name);
    for check in CHECKS.iter().filter(applies) {
        let unseen = check.needs.iter().filter(|it| view.unseen.contains_key(it));
        let hidden: Vec<_> = unseen.map(|it| it.description()).collect();
        let mut found = if hidden.is_empty() {
            (check.run)(view, probes)
        } else {
            vec![Severity::Unchecked.of(format!("This needs {}", hidden.join(", ")), [])]
        };
        if found.is_empty() {
            found.push(Severity::Ok.of(check.all_clear, []));
        }
        findings.extend(found.into_iter().map(|it| Finding { check: check.name, ..it }));
    }
    Diagnosis { findings, unseen: view.unseen_sources() }
}

impl Probes {
    /// How serious a missing taint is. Gated pods need no taints, and nor do Kueue's jobs.
    fn without_taints(&self, view: &View) -> Severity {
        let mut queued = self.pods.iter().filter(|it| it.queue.is_some()).peekable();
        let cluster = &view.cluster;
        let checks_jobs =
            cluster.cluster_queues.values().any(|it| cluster.image_checks_of(it).next().is_some());
        let are_all_gated = (queued.peek().is_some() || checks_jobs)
            && queued.all(|it| it.is_gated() || it.added_placement.is_some());
        if self.has_gate_policy || are_all_gated { Severity::Advice } else { Severity::Fault }
    }
}

#[cfg(test)]
mod tests;
