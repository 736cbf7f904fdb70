//! The controller's reasons for a wait, each with its fix.

use std::sync::Arc;

use serde_json::json;

use super::{Explainer, Stage, Stop};
use crate::{
    admission::reason,
    diagnosis::{DataSource, Fix, nearest},
    model::{ADMISSION_GATE, Flavor, Notice, Workload},
};

pub fn stage_of(notice: &Notice) -> Stage {
    match notice.reason.as_str() {
        reason::INVALID_QUEUE_NAME | reason::QUEUE_NOT_READY | reason::NOT_QUEUED => Stage::Queue,
        reason::INVALID_SETTING | reason::PRIORITY_CLASS_NOT_FOUND | reason::REQUEST_TOO_LARGE => {
            Stage::Pod
        }
        reason::GROUP_INCOMPLETE
        | reason::GROUP_MEMBER_HELD
        | reason::INVALID_GROUP
        | reason::SURPLUS_MEMBER => Stage::Group,
        reason::NO_MATCHING_FLAVOR | reason::CANNOT_STEER => Stage::Flavors,
        reason::INCOMPATIBLE_IMAGE
        | reason::MIXED_NODE_CLASS
        | reason::UNKNOWN_COMPATIBILITY
        | reason::INVALID_SPEC => Stage::Images,
        reason::PENDING => Stage::Quota,
        reason::NO_ROOM => Stage::Nodes,
        reason::WRITE_REFUSED => Stage::Controller,
        _ => Stage::Admission,
    }
}

pub fn gate_it(why: &str) -> Fix {
    Fix::new(why).writing(format!("schedulingGates: [{{name: {ADMISSION_GATE}}}]"))
}

impl Explainer<'_> {
    pub(super) fn held(&self, notice: &Notice, workload: Option<&Arc<Workload>>) -> Box<Stop> {
        let stage = stage_of(notice);
        let headline = match (stage, notice.reason.as_str()) {
            (_, reason::ADMISSION_CHECKS_PENDING) => "is waiting for an admission check",
            (_, reason::ADMISSION_GATED) => "is waiting for another controller",
            (_, reason::WORKLOAD_NOT_FOUND) => "is waiting for its prebuilt Workload",
            (_, reason::DEACTIVATED) => "has been deactivated",
            (_, reason::NO_ROOM) => "is waiting for room on a node",
            (Stage::Group, _) => "is held by its group",
            (Stage::Flavors, _) => "has no flavor to go to",
            _ => "is held",
        };
        Stop::at(stage, &notice.reason, headline, &notice.message)
            .fixes(self.fixes_for(notice, workload))
    }

    /// Whether a resource group leaves the pod only topology-aware flavors, which need the gate.
    fn needs_topology(&self) -> bool {
        let (view, pod) = (self.view, self.pod);
        let (Some(queue), true) =
            (view.cluster.queue_of(pod), view.sees(&[DataSource::ResourceFlavors]))
        else {
            return pod.topology.is_some();
        };
        let suits = |flavor: &&Flavor| {
            let template = pod.template.tolerating(&[flavor], &view.policy.admission_taint_key);
            !flavor.is_topology_aware()
                && pod.topology.is_none()
                && flavor.mismatch(&template).is_none()
        };
        let demand = queue.demand(&pod.template, 1);
        let used =
            queue.groups_for(&demand).map(|it| view.cluster.flavors_named(it.flavor_names()));
        let mut groups = Vec::from_iter(used);
        // A pod that is charged nothing may go to any flavor of the queue.
        groups.extend(groups.is_empty().then(|| view.flavors_of(Some(queue))));
        groups
            .iter()
            .any(|all| all.iter().any(|it| it.is_topology_aware()) && !all.iter().any(suits))
    }

    fn fixes_for(&self, notice: &Notice, workload: Option<&Arc<Workload>>) -> Vec<Fix> {
        let (view, pod, namespace) = (self.view, self.pod, self.pod.id.namespace.as_str());
        let group =
            pod.group.as_ref().map(|it| format!("kueue.x-k8s.io/pod-group-name={}", it.name));
        let members = ["get", "pods", "-n", namespace, "-l", &group.unwrap_or_default()];
        let fix = match (notice.reason.as_str(), workload) {
            (reason::ADMISSION_CHECKS_PENDING, Some(workload)) => {
                let unready = workload.checks.iter().filter(|it| it.state != "Ready");
                let describe = |name: &str| {
                    let summary = format!("See which controller has to answer {name}");
                    view.fix(summary, &["describe", "admissioncheck", name])
                };
                return unready.map(|it| describe(&it.name)).collect();
            }
            (reason::DEACTIVATED, Some(workload)) => {
                let target = ["workloads.kueue.x-k8s.io", &workload.name, "-n", namespace];
                let activate = view.patch(&target, json!({"spec": {"active": true}}));
                Fix::new("Activate it again").running(activate)
            }
            (reason::PRIORITY_CLASS_NOT_FOUND, _) => {
                let classes = view.cluster.priority_classes.keys().map(String::as_str);
                let key = "kueue.x-k8s.io/priority-class";
                match nearest(pod.workload_priority_class.as_deref().unwrap_or_default(), classes) {
                    Some(class) => self.set_metadata(&format!("Use {class}"), "label", key, class),
                    None => view.fix("Name one of these", &["get", "workloadpriorityclasses"]),
                }
            }
            (reason::WORKLOAD_FINISHED, _) if pod.prebuilt_workload().is_some() => {
                Fix::new("Create a Workload that matches the pod, and a pod that names it")
            }
            (reason::NO_ROOM, _) => {
                let advice = "Add a node that can hold it or, if one is large enough, wait";
                view.fix(format!("{advice}. This shows what fills them"), &["describe", "nodes"])
            }
            (reason::GROUP_INCOMPLETE, _) => {
                view.fix("Create the other members. These exist", &members)
            }
            (reason::INVALID_GROUP | reason::GROUP_MEMBER_HELD, _) => {
                view.fix("Mend or replace that member, among these", &members)
            }
            (reason::SURPLUS_MEMBER, _) if !self.is_draft => {
                self.on_pod("Delete it", "delete", &[])
            }
            (reason::NO_MATCHING_FLAVOR, _) if !pod.is_gated() && self.needs_topology() => {
                gate_it("Create it with the gate")
            }
            (reason::NO_MATCHING_FLAVOR, _) => {
                let advice =
                    "Make its node selector, affinity, tolerations and volumes suit one of these";
                view.fix(advice, &["get", "resourceflavors", "-o", "yaml"])
            }
            (reason::CANNOT_STEER | reason::WRITE_REFUSED | reason::QUEUE_NOT_READY, _) => {
                view.run_doctor("Have an administrator check the set-up")
            }
            _ => return vec![],
        };
        vec![fix]
    }
}
