//! Kueue's ProvisioningRequest check, from its CRD to the autoscaler's answer.

use std::collections::BTreeMap;

use jiff::SignedDuration;

use super::{Finding, Probes, Severity};
use crate::{
    diagnosis::{Fix, View, view::KUEUE_GRACE, words::some},
    model::{
        ClusterQueue, Workload, condition,
        provisioning::{ProvisioningCheck, ProvisioningConfig, ProvisioningRequest},
    },
};

/// Cluster Autoscaler looks every 10 s, and takes a few requests each time.
const AUTOSCALER_GRACE: SignedDuration = SignedDuration::from_mins(5);
const CONFIG: &str = "provisioningrequestconfig";

pub fn findings(view: &View, probes: &Probes) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in &probes.provisioning.checks {
        let all = view.cluster.cluster_queues.values();
        let queues = Vec::from_iter(all.filter(|it| it.admission_checks.contains(&check.name)));
        if !queues.is_empty() {
            findings.extend(Check { view, probes, check, queues }.findings());
        }
    }
    let requests = probes.provisioning.requests.as_deref().unwrap_or_default();
    findings.extend(unanswered(view, requests));
    findings
}

/// One AdmissionCheck, and the queues that use it.
struct Check<'a> {
    view: &'a View,
    probes: &'a Probes,
    check: &'a ProvisioningCheck,
    queues: Vec<&'a ClusterQueue>,
}

impl<'a> Check<'a> {
    fn findings(&self) -> Vec<Finding> {
        match self.config() {
            Err(fault) => vec![fault],
            Ok((name, config)) => {
                let all = [self.unrequested(), self.unmanaged(name, config), self.unpinned(config)];
                all.into_iter().flatten().collect()
            }
        }
    }

    fn report(&self, severity: Severity, what: &str, fix: Fix) -> Finding {
        let (name, queues) = (&self.check.name, some(self.queues.iter().map(|it| &it.name)));
        severity.of(format!("AdmissionCheck {name} of ClusterQueue {queues} {what}"), [fix])
    }

    /// Its config, or why it can pass no pod at all.
    fn config(&self) -> Result<(&'a String, &'a ProvisioningConfig), Finding> {
        let Self { view, probes, check, .. } = *self;
        let fault =
            |why: &str, fix| self.report(Severity::Fault, &format!("passes no pod: {why}"), fix);
        if probes.provisioning.requests.is_none() {
            let why = "the cluster serves no ProvisioningRequests in a version that Kueue uses";
            let advice = "Install the CRD of a Cluster Autoscaler that has them, and then";
            return Err(fault(why, self.restart_kueue(advice)));
        }
        let edit = |summary| view.fix(summary, &["edit", "admissioncheck", &check.name]);
        let Some(name) = &check.config else {
            let yaml = "parameters: {apiGroup: kueue.x-k8s.io, kind: ProvisioningRequestConfig, name: NAME}";
            let why = "its parameters name no ProvisioningRequestConfig";
            return Err(fault(why, edit("Name one").writing(yaml)));
        };
        let Some(config) = probes.provisioning.configs.get(name) else {
            let why = format!("ProvisioningRequestConfig {name} does not exist");
            return Err(fault(&why, edit("Create that, or name another")));
        };
        match &check.active {
            Some(active) if !active.holds() => {
                Err(fault(&format!("it is inactive: {}", active.message), edit("Mend it")))
            }
            None if view.now > check.created + KUEUE_GRACE => {
                let advice = "Kueue looks for the CRD of ProvisioningRequests only as it starts";
                Err(fault("Kueue has not looked at it", self.restart_kueue(advice)))
            }
            _ => Ok((name, config)),
        }
    }

    fn restart_kueue(&self, summary: &str) -> Fix {
        let (namespace, labels) = (&self.probes.system.kueue, "control-plane=controller-manager");
        self.view.fix(summary, &["rollout", "restart", "deployment", "-n", namespace, "-l", labels])
    }

    /// Workloads for which Kueue has failed to create a request, as under a ResourceQuota.
    fn unrequested(&self) -> Option<Finding> {
        let requests = self.probes.provisioning.requests.as_ref()?;
        let pending = |workload: &'a Workload| {
            let state = workload.checks.iter().find(|it| it.name == self.check.name)?;
            let since = workload.condition(condition::QUOTA_RESERVED)?.last_transition_time;
            let is_overdue = state.state == "Pending"
                && workload.holds_quota()
                && workload.eviction().is_none()
                && self.view.now > since + KUEUE_GRACE
                && !requests.iter().any(|it| it.workload_uid == workload.uid);
            is_overdue.then_some((workload, &state.message))
        };
        let stuck = Vec::from_iter(self.view.all_workloads().into_iter().filter_map(pending));
        let (first, message) = stuck.first()?;
        let names = some(stuck.iter().map(|(it, _)| it.description()));
        let what = format!("has no ProvisioningRequest for {names}, which holds quota. {message}");
        let describe =
            ["describe", "workloads.kueue.x-k8s.io", &first.name, "-n", &first.namespace];
        let fix = self.view.fix("See Kueue's Events, or else its log", &describe);
        Some(self.report(Severity::Fault, what.trim_end_matches(['.', ' ']), fix))
    }

    fn unmanaged(&self, name: &str, config: &ProvisioningConfig) -> Option<Finding> {
        let resources = &config.managed_resources;
        let is_covered = |resource: &String| self.queues.iter().any(|it| it.covers(resource));
        (!resources.is_empty() && !resources.iter().any(is_covered)).then(|| {
            let what = format!(
                "provisions only for pods that ask for {}, which no such queue covers. Other pods pass at once",
                some(resources)
            );
            let fix = self.view.fix("Check its managedResources", &["edit", CONFIG, name]);
            self.report(Severity::Advice, &what, fix)
        })
    }

    /// Only a gated pod can take a node selector after its creation.
    fn unpinned(&self, config: &ProvisioningConfig) -> Option<Finding> {
        let Self { view, probes, .. } = *self;
        if config.selector_keys.is_empty() || probes.has_gate_policy {
            return None;
        }
        let ungated = probes.pods.iter().filter(|pod| {
            let uses_check = view.cluster.queue_of(pod).is_some_and(|it| self.queues.contains(&it));
            uses_check && pod.lacks_node() && !pod.is_gated() && pod.added_placement.is_none()
        });
        let ungated = Vec::from_iter(ungated.map(|it| it.id.to_string()));
        let what = format!(
            "selects the provisioned nodes by {}, which a pod without the gate cannot take",
            some(&config.selector_keys)
        );
        let fix = match probes.gate_policy_component {
            Some(component) => view.fix("Have every queued pod gated", &["apply", "-k", component]),
            None => Fix::new("Create the pods with the gate")
                .writing("schedulingGates: [{name: tollgate.dev/admission}]"),
        };
        Some(if ungated.is_empty() {
            self.report(Severity::Advice, &what, fix)
        } else {
            let what = format!("{what}. Pod {} may land on others", some(ungated));
            self.report(Severity::Fault, &what, fix)
        })
    }
}

/// An autoscaler ignores a request of a class that it does not know.
fn unanswered(view: &View, requests: &[ProvisioningRequest]) -> Vec<Finding> {
    let mut by_class = BTreeMap::<_, Vec<_>>::new();
    let is_awaited = |it: &ProvisioningRequest| {
        view.workloads.iter().any(|own| own.uid == it.workload_uid && own.holds_quota())
    };
    for request in requests {
        if !request.is_answered
            && view.now > request.created + AUTOSCALER_GRACE
            && is_awaited(request)
        {
            let name = format!("{}/{}", request.namespace, request.name);
            by_class.entry(&request.class).or_default().push(name);
        }
    }
    let report = |(class, names): (&String, Vec<String>)| {
        let summary = format!(
            "No autoscaler has answered ProvisioningRequest {}, of class {class}, in {AUTOSCALER_GRACE:#}",
            some(names)
        );
        let advice = "See that Cluster Autoscaler runs with --enable-provisioning-requests, and knows that class";
        Severity::Fault.of(summary, [Fix::new(advice)])
    };
    by_class.into_iter().map(report).collect()
}
