//! Tollgate's own parts.

use super::{Finding, Probes, Severity};
use crate::diagnosis::{Fix, Leader, View};

pub fn leader(view: &View, probes: &Probes) -> Vec<Finding> {
    let Leader::Absent(why) = &view.leader else { return vec![] };
    let logs = view.kubectl(&["logs", "deployment/tollgate", "-n", &probes.system_namespace]);
    let fixes =
        [
            Fix::new("See what it is waiting for").running(logs),
            Fix::new("If it is not installed, from Tollgate's repository")
                .running(view.kubectl(&["apply", "-k", view.kustomization(probes)])),
        ];
    vec![Severity::Fault.of(format!("No replica of Tollgate leads, so no pod is released: {why}. One run with --leader-elect=false would not show"), fixes)]
}

pub fn bypass_policy(view: &View, probes: &Probes) -> Vec<Finding> {
    let risk = "A tenant can get round the queue with a toleration or nodeName";
    match probes.has_bypass_policy {
        Some(true) => vec![],
        Some(false) => {
            let apply = view.kubectl(&["apply", "-k", "config/components/bypass-policy"]);
            vec![
                Severity::Advice.of(
                    risk,
                    [Fix::new("Have that refused. docs/security.md says what to exempt first")
                        .running(apply)],
                ),
            ]
        }
        None => {
            let fix = Fix::new("Run Tollgate with --on-bypass=delete");
            vec![
                Severity::Advice.of(
                    format!("{risk}, and the policy against that needs Kubernetes 1.30"),
                    [fix],
                ),
            ]
        }
    }
}

impl View {
    pub(super) fn kustomization(&self, probes: &Probes) -> &'static str {
        let is_embedded = probes.has_embedded_crds == Some(true) || !self.has_queueing_api;
        if is_embedded { "config/embedded" } else { "config" }
    }
}
