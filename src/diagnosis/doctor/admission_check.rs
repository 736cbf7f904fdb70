//! The image check as an AdmissionCheck: that it exists, is used, and is answered.

use jiff::SignedDuration;
use serde_json::json;

use super::{Finding, Probes, Severity};
use crate::{
    diagnosis::{Fix, Leader, View, words::some},
    model::{
        ClusterQueue, Workload,
        check::{CONTROLLER, state},
        condition,
    },
};

/// Longer than a look-up takes in a registry that does not answer.
const ANSWER_GRACE: SignedDuration = SignedDuration::from_mins(2);

pub fn findings(view: &View, probes: &Probes) -> Vec<Finding> {
    let cluster = &view.cluster;
    let mut findings = Vec::new();
    for (name, controller) in &cluster.admission_checks {
        if controller == CONTROLLER {
            findings.extend(of_check(view, probes, name));
        } else if controller.starts_with("tollgate") {
            let summary = format!(
                "AdmissionCheck {name} names the controller {controller}, which nothing answers"
            );
            let fix =
                Fix::new("Create it again, with").writing(format!("controllerName: {CONTROLLER}"));
            findings.push(Severity::Fault.of(summary, [fix]));
        }
    }
    if probes.is_admission_check_only && !cluster.has_image_check() {
        let summary = "Tollgate only answers AdmissionChecks, and none names it";
        let fix = view.fix("Create one", &["apply", "-f", "examples/admission-check.yaml"]);
        findings.push(Severity::Fault.of(summary, [fix]));
    }
    findings.extend(cluster.cluster_queues.values().filter_map(|it| gap_in(view, it)));
    findings.extend(unanswered(view, probes));
    findings.extend(abandoned(view, probes));
    findings
}

fn of_check(view: &View, probes: &Probes, name: &String) -> Option<Finding> {
    let queues = view.cluster.cluster_queues.values();
    let users = some(queues.filter(|it| it.admission_checks.contains(name)).map(|it| &it.name));
    if probes.inactive_checks.contains(name) {
        let summary =
            format!("AdmissionCheck {name} is not Active, so a queue that has it admits nothing");
        Some(Severity::Fault.of(summary, [logs(view, probes)]))
    } else if users.is_empty() {
        let yaml = format!("admissionChecksStrategy: {{admissionChecks: [{{name: {name}}}]}}");
        let fix = view.edit_queue("Add it to the spec of each queue", "QUEUE").writing(yaml);
        Some(Severity::Advice.of(format!("No ClusterQueue has AdmissionCheck {name}"), [fix]))
    } else {
        None
    }
}

/// What the check cannot do in a queue that has it.
fn gap_in(view: &View, queue: &ClusterQueue) -> Option<Finding> {
    let (cluster, name) = (&view.cluster, &queue.name);
    cluster.image_checks_of(queue).next()?;
    let mut unchecked = view.flavors_of(Some(queue));
    unchecked.retain(|it| !cluster.checks_images_in(queue, &[it]));
    let (summary, fix) = if cluster.dispatches(queue) {
        let summary = format!(
            "ClusterQueue {name} sends its jobs to other clusters, so they pass the image check unseen"
        );
        (summary, Fix::new("Install Tollgate and the check on each worker cluster"))
    } else if !unchecked.is_empty() {
        let flavors = some(unchecked.iter().map(|it| &it.name));
        let summary = format!(
            "ClusterQueue {name} does not check images in flavor {flavors}, so jobs that suit no other are sent there"
        );
        (summary, view.edit_queue("Unless that is meant, remove the check's onFlavors", name))
    } else {
        return None;
    };
    Some(Severity::Advice.of(summary, [fix]))
}

fn unanswered(view: &View, probes: &Probes) -> Option<Finding> {
    let waits = |workload: &&Workload| {
        let reserved =
            workload.condition(condition::QUOTA_RESERVED).filter(|_| workload.holds_quota());
        let mut pending = workload.checks.iter().filter(|it| it.state == state::PENDING);
        reserved.is_some_and(|it| view.now.duration_since(it.last_transition_time) > ANSWER_GRACE)
            && workload.eviction().is_none()
            && pending.any(|it| view.cluster.is_image_check(&it.name))
    };
    let waiting = some(view.all_workloads().into_iter().filter(waits).map(Workload::description));
    let summary = format!(
        "These hold quota, and have had no answer to the image check for minutes: {waiting}"
    );
    (!waiting.is_empty()).then(|| Severity::Fault.of(summary, [logs(view, probes)]))
}

/// Only a running Tollgate lifts its holds.
fn abandoned(view: &View, probes: &Probes) -> Option<Finding> {
    let first = probes.held_jobs.first().filter(|_| matches!(view.leader, Leader::Absent(_)))?;
    let held = some(probes.held_jobs.iter().map(Workload::description));
    let summary = format!(
        "The image check has made these inactive, and Tollgate is not running to lift that: {held}"
    );
    let target = ["workloads.kueue.x-k8s.io", &first.name, "-n", &first.namespace];
    let fix = Fix::new(
        "If Tollgate is not coming back, remove the check from the queue, and activate each",
    )
    .running(view.patch(&target, json!({"spec": {"active": true}})));
    Some(Severity::Fault.of(summary, [fix]))
}

fn logs(view: &View, probes: &Probes) -> Fix {
    view.fix(
        "See what Tollgate says",
        &["logs", "deployment/tollgate", "-n", &probes.system.tollgate],
    )
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{AdmissionCheckState, fixtures::*};

    #[test]
    fn each_fault_in_the_set_up_is_found_alone() {
        type Change = fn(&mut View, &mut Probes);
        let cases: [(Change, _); 8] = [
            (|_, _| {}, None),
            (|_, it| it.inactive_checks.push("images".into()), Some("is not Active")),
            (|it, _| it.cluster.queue_mut().admission_checks.clear(), Some("No ClusterQueue has")),
            (
                |it, _| it.cluster.admission_checks = labels("images=tollgate.dev/images"),
                Some("nothing answers"),
            ),
            (
                |view, probes| {
                    (view.cluster.admission_checks, probes.is_admission_check_only) =
                        (labels(""), true)
                },
                Some("none names it"),
            ),
            (
                |it, _| {
                    it.cluster.queue_mut().checks_on_flavors =
                        [("images".into(), vec!["a".into()])].into()
                },
                Some("in flavor b,"),
            ),
            (|it, _| it.now = at(600), Some("no answer")),
            (
                |view, probes| {
                    (view.leader, probes.held_jobs) =
                        (Leader::Absent(String::new()), vec![workload("w", "")])
                },
                Some("is not running"),
            ),
        ];
        for (change, expected) in cases {
            let mut view = View::of(cluster().group("cpu=1", &[("a", "tier=a"), ("b", "tier=b")]));
            view.cluster.admission_checks.insert("images".into(), CONTROLLER.into());
            view.cluster.queue_mut().admission_checks.push("images".into());
            let check = AdmissionCheckState {
                name: "images".into(),
                state: state::PENDING.into(),
                ..Default::default()
            };
            view.workloads.push(Arc::new(Workload {
                checks: vec![check],
                ..workload("w", "cpu=1").admitted_to("a")
            }));
            let mut probes = Probes::default();
            change(&mut view, &mut probes);
            let found = findings(&view, &probes);
            assert_eq!(found.len(), expected.iter().len(), "{found:?}");
            assert!(
                found.iter().zip(expected).all(|(it, part)| it.summary.contains(part)),
                "{found:?}"
            );
        }
    }
}
