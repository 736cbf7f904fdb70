//! Checks of Tollgate's leader and admission policy.

use super::{Finding, Probes, Severity};
use crate::diagnosis::{Fix, Leader, View};

pub fn leader(view: &View, probes: &Probes) -> Vec<Finding> {
    let Leader::Absent(why) = &view.leader else { return vec![] };
    let logs = ["logs", "deployment/tollgate", "-n", &probes.system.tollgate];
    let fixes = [
        view.fix("See what it is waiting for", &logs),
        install(view, probes, "If it is not installed, from Tollgate's repository"),
    ];
    let summary = format!(
        "No replica of Tollgate leads, so no pod is released, and no job passes the image check: {why}. One run with --leader-elect=false would not show"
    );
    vec![Severity::Fault.of(summary, fixes)]
}

pub fn bypass_policy(view: &View, probes: &Probes) -> Vec<Finding> {
    let risk = "A tenant can get round the queue with a toleration or nodeName";
    let (summary, fix) = match probes.has_bypass_policy {
        Some(true) => return vec![],
        Some(false) => {
            let advice = "Have that refused. docs/security.md says what to exempt first";
            (risk.into(), view.fix(advice, &["apply", "-k", "config/components/bypass-policy"]))
        }
        None => (
            format!("{risk}, and the policy against that needs Kubernetes 1.30"),
            Fix::new("Run Tollgate with --on-bypass=delete"),
        ),
    };
    vec![Severity::Advice.of(summary, [fix])]
}

/// Applies the kustomization that suits the cluster.
pub fn install(view: &View, probes: &Probes, summary: &str) -> Fix {
    let is_embedded = probes.has_embedded_crds == Some(true) || !view.has_queueing_api;
    let folder = match is_embedded {
        _ if probes.is_admission_check_only => "config/admission-check",
        true => "config/embedded",
        false => "config",
    };
    view.fix(summary, &["apply", "-k", folder])
}
