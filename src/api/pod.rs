//! Reading pods, and telling which are ours.

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use serde_json::Value;

use super::{Decoded, created, names, section, version};
use crate::model::{
    Bypass, Exemption, Membership, Notice, Phase, Pod, PodId, Topology, is_object_name,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    priority: i32,
    priority_class_name: Option<String>,
    image_pull_secrets: Vec<Named>,
    scheduling_gates: Vec<Named>,
    scheduler_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Named {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<PodCondition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    ready: bool,
    state: Value,
}

impl Status {
    /// Otherwise Kueue would evict a healthy pod some time after one of its containers succeeded.
    fn is_ready_but_for_successes(&self) -> bool {
        let succeeded = |it: &ContainerStatus| it.state["terminated"]["exitCode"] == 0;
        self.container_statuses.iter().any(succeeded)
            && self.container_statuses.iter().all(|it| it.ready || succeeded(it))
    }
}

pub fn decode(object: &DynamicObject) -> Decoded<Pod> {
    let (spec, status): (Spec, Status) = (section(object, "spec")?, section(object, "status")?);
    let condition =
        |kind, state| status.conditions.iter().find(|it| it.r#type == kind && it.status == state);
    let annotation = |key| object.annotations().get(key).map_or("", String::as_str);
    let notice = |it: &PodCondition| Notice::new(&it.reason, &it.message);
    let owners = object.owner_references();
    let owner = owners.iter().find(|it| it.controller == Some(true)).or(owners.first());
    let announced = condition(names::TERMINATION_CONDITION, "True")
        .filter(|_| condition(names::DISRUPTION_CONDITION, "True").is_some());
    let exemption = exemption(object);
    let label = [names::QUEUE_LABEL, names::KUEUE_QUEUE_LABEL]
        .iter()
        .find_map(|it| object.labels().get(*it));
    let mut pod = Pod {
        id: PodId {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
        },
        version: version(&object.metadata),
        created: created(&object.metadata),
        owner: owner.map(|it| it.uid.clone()),
        left_alone: label.is_some() && exemption.is_some(),
        queue: label.filter(|_| exemption.is_none()).cloned(),
        exemption,
        group: membership(object),
        priority: spec.priority,
        priority_class: spec.priority_class_name,
        workload_priority_class: object
            .labels()
            .get(names::KUEUE_PRIORITY_CLASS_LABEL)
            .filter(|it| !it.is_empty())
            .cloned(),
        template: section(object, "spec")?,
        // A pod may name anything here, and the name goes into a URL.
        pull_secrets: spec
            .image_pull_secrets
            .into_iter()
            .map(|it| it.name)
            .filter(|it| is_object_name(it))
            .collect(),
        unchecked_images: match annotation(names::SKIP_CHECK_ANNOTATION) {
            all if is_true(all) => "*".into(),
            patterns => patterns.trim().into(),
        },
        node: spec.node_name,
        named_its_node: named_its_node(object),
        scheduling_gates: spec.scheduling_gates.into_iter().map(|it| it.name).collect(),
        scheduler: spec.scheduler_name,
        topology: topology(object),
        unschedulable: condition("PodScheduled", "False")
            .filter(|it| it.reason != "SchedulingGated")
            .map(|it| it.message.clone()),
        phase: match status.phase.as_str() {
            "Succeeded" => Phase::Succeeded,
            "Failed" => Phase::Failed,
            _ => Phase::Live,
        },
        interrupted: condition(names::DISRUPTION_CONDITION, "True").is_some()
            || was_deleted_unfinished(object, &status),
        carried_over: is_true(annotation(names::CARRIED_OVER_ANNOTATION)),
        ready: condition("Ready", "True").is_some() || status.is_ready_but_for_successes(),
        deletion_due: object.metadata.deletion_timestamp.as_ref().map(|it| it.0),
        released_by: object.annotations().get(names::WORKLOAD_UID_ANNOTATION).cloned(),
        released_towards: annotation(names::FLAVORS_ANNOTATION)
            .split_terminator(',')
            .map(String::from)
            .collect(),
        released_at: annotation(names::RELEASED_AT_ANNOTATION).parse().ok(),
        narrowing: serde_json::from_str(annotation(names::NARROWING_ANNOTATION)).ok(),
        revocation: object.labels().get(names::REVOKED_LABEL).cloned(),
        waiting: condition(names::ADMITTED_CONDITION, "False").map(notice),
        remark: condition(names::ADMITTED_CONDITION, "True").map(notice),
        bypass: condition(names::BYPASS_CONDITION, "True").map(|it| Bypass {
            reason: it.reason.clone(),
            since: it.last_transition_time.unwrap_or_default(),
        }),
        marked_for_eviction: announced.map(|it| it.reason.clone()),
        asks_to_return: is_true(annotation(names::RESUBMIT_ANNOTATION)),
        has_annotations: object.metadata.annotations.is_some(),
    };
    // A gate cannot be put back, so any record of a release came with a copied manifest.
    if pod.is_gated() {
        (pod.released_by, pod.released_towards) = (None, vec![]);
    }
    Ok(pod)
}

fn membership(object: &DynamicObject) -> Option<Membership> {
    let name = object.labels().get(names::KUEUE_GROUP_LABEL).cloned().unwrap_or_default();
    let total = object.annotations().get(names::GROUP_TOTAL_ANNOTATION).cloned();
    (!name.is_empty() || total.is_some()).then_some(Membership { name, total })
}

/// Times have whole seconds, and a pod can well stop within the second of its deletion.
fn was_deleted_unfinished(object: &DynamicObject, status: &Status) -> bool {
    let Some(due) = &object.metadata.deletion_timestamp else { return false };
    let grace = object.metadata.deletion_grace_period_seconds.unwrap_or_default();
    let end =
        |it: &ContainerStatus| Timestamp::deserialize(&it.state["terminated"]["finishedAt"]).ok();
    let ends: Option<Vec<_>> = status.container_statuses.iter().map(end).collect();
    let last = ends.into_iter().flatten().max();
    last.is_none_or(|it| it.as_second() >= due.0.as_second().saturating_sub(grace))
}

/// In Kueue's order of precedence.
fn topology(object: &DynamicObject) -> Option<Topology> {
    let annotation = |key| object.annotations().get(key).cloned();
    let any = annotation(names::ANY_TOPOLOGY_ANNOTATION).filter(|it| is_true(it));
    annotation(names::REQUIRED_TOPOLOGY_ANNOTATION)
        .map(Topology::Required)
        .or(annotation(names::PREFERRED_TOPOLOGY_ANNOTATION).map(Topology::Preferred))
        .or(any.map(|_| Topology::Unconstrained(true)))
}

fn is_true(annotation: &str) -> bool {
    annotation.trim().eq_ignore_ascii_case("true")
}

/// A Binding leaves no trace in managed fields, and a creator that sets `nodeName` does. The
/// node's taints could not tell the two apart, since they may have come after the pod.
fn named_its_node(object: &DynamicObject) -> bool {
    let mut fields = object.managed_fields().iter().flat_map(|it| &it.fields_v1);
    fields.any(|it| it.0["f:spec"].get("f:nodeName").is_some())
}

fn exemption(object: &DynamicObject) -> Option<Exemption> {
    let (labels, annotations) = (object.labels(), object.annotations());
    let owner = object.owner_references().iter().find(|it| it.controller == Some(true));
    let owner = owner.and_then(|it| Some((it.api_version.split_once('/')?.0, it.kind.as_str())));

    if annotations.contains_key("kubernetes.io/config.mirror") {
        return Some(Exemption::Static);
    } else if labels.get("kueue.x-k8s.io/managed").is_some_and(|it| it == "true") {
        return Some(Exemption::KueuePod);
    } else if owner == Some(("apps", "DaemonSet")) {
        return Some(Exemption::DaemonSet);
    }
    let is_marked = annotations.contains_key("kueue.x-k8s.io/pod-suspending-parent")
        || (owner.is_some() && annotations.contains_key("kueue.x-k8s.io/workload"));
    // Older Kueue versions leave no mark on a job's pods, so the owner has to tell. Our own label
    // cannot have come from such a job's queueing, and so always counts.
    let in_kueue_job = matches!(
        owner,
        Some(
            ("batch", "Job") | ("ray.io", "RayCluster") | ("workload.codeflare.dev", "AppWrapper")
        )
    ) || owner
        .is_some_and(|(group, kind)| group == "kubeflow.org" && kind.ends_with("Job"));
    let has_only_kueues_label =
        labels.contains_key(names::KUEUE_QUEUE_LABEL) && !labels.contains_key(names::QUEUE_LABEL);
    (is_marked || (in_kueue_job && has_only_kueues_label)).then_some(Exemption::KueueJob)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::object, model::fixtures::*};

    #[test]
    fn pods_that_kueue_charges_or_that_belong_to_a_node_are_left_alone() {
        let (ours, kueues) = ("tollgate.dev/queue=ours", "kueue.x-k8s.io/queue-name=kueues");
        for (pod_labels, annotations, owner, expected) in [
            (ours, "", "", Some("ours")),
            (kueues, "", "", Some("kueues")),
            (&format!("{ours} {kueues}"), "", "", Some("ours")),
            ("", "", "", None),
            (&format!("{ours} kueue.x-k8s.io/managed=true"), "", "", None),
            (kueues, "", "apps/v1 ReplicaSet", Some("kueues")),
            (kueues, "", "v1 Pod", Some("kueues")),
            (kueues, "", "argoproj.io/v1alpha1 Workflow", Some("kueues")),
            (kueues, "", "batch/v1 Job", None),
            (kueues, "", "kubeflow.org/v1 PyTorchJob", None),
            (kueues, "", "kubeflow.org/v1 Notebook", Some("kueues")),
            (ours, "", "batch/v1 Job", Some("ours")),
            (ours, "kueue.x-k8s.io/workload=w", "batch/v1 Job", None),
            (ours, "", "apps/v1 DaemonSet", None),
            (ours, "kubernetes.io/config.mirror=x", "v1 Node", None),
        ] {
            let owners = owner.split_once(' ').map(|(api_version, kind)| {
                [json!({
                    "apiVersion": api_version,
                    "kind": kind,
                    "name": "o",
                    "uid": "u",
                    "controller": true,
                })]
            });
            let metadata = json!({
                "labels": labels(pod_labels),
                "annotations": labels(annotations),
                "ownerReferences": owners,
            });
            let pod = decode(&object(json!({"metadata": metadata}))).unwrap();
            assert_eq!(pod.queue.as_deref(), expected, "{metadata}");
        }
    }

    #[test]
    fn a_container_that_has_succeeded_does_not_make_the_pod_unready() {
        let exited = |code| json!({"state": {"terminated": {"exitCode": code}}});
        for (other, code, expected) in [(true, 0, true), (true, 1, false), (false, 0, false)] {
            let status = json!({"containerStatuses": [{"ready": other}, exited(code)]});
            assert_eq!(
                decode(&object(json!({"metadata": {}, "status": status}))).unwrap().ready,
                expected
            );
        }
    }

    #[test]
    fn an_exit_after_the_deletion_began_is_no_success() {
        let disrupted = json!([{"type": "DisruptionTarget", "status": "True"}]);
        for (deleted_at, ended_at, conditions, expected) in [
            (None, 10, json!([]), true),
            (Some(11), 10, json!([]), true),
            (Some(10), 10, json!([]), false),
            (None, 10, disrupted, false),
        ] {
            let metadata = json!({"deletionTimestamp": deleted_at.map(|it| at(it + 30)), "deletionGracePeriodSeconds": 30});
            let container = json!({"state": {"terminated": {"finishedAt": at(ended_at)}}});
            let status = json!({"phase": "Succeeded", "containerStatuses": [container], "conditions": conditions});
            let pod = decode(&object(json!({"metadata": metadata, "status": status}))).unwrap();
            assert_eq!(pod.has_done_its_work(), expected, "{metadata} {status}");
        }
    }
}
