//! Pods: which are ours, what we read of them, and the patches that we send.

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Decoded, created, names, section, version};
use crate::{
    admission::{Release, reason},
    model::{Condition, Labels, Notice, Phase, Pod, PodId, Toleration, Workload, is_object_name},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<String>,
    priority: i32,
    priority_class_name: Option<String>,
    image_pull_secrets: Vec<SecretRef>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SecretRef {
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
#[serde(default)]
struct PodCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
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
    Ok(Pod {
        id: PodId {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
        },
        version: version(&object.metadata),
        created: created(&object.metadata),
        queue: queue(object).cloned(),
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
        unchecked_images: annotation(names::SKIP_CHECK_ANNOTATION).trim().into(),
        node: spec.node_name,
        phase: match status.phase.as_str() {
            "Succeeded" => Phase::Succeeded,
            "Failed" => Phase::Failed,
            _ => Phase::Live,
        },
        ready: condition("Ready", "True").is_some() || status.is_ready_but_for_successes(),
        deletion_due: object.metadata.deletion_timestamp.as_ref().map(|it| it.0),
        released_by: object.annotations().get(names::WORKLOAD_UID_ANNOTATION).cloned(),
        released_towards: annotation(names::FLAVORS_ANNOTATION)
            .split_terminator(',')
            .map(String::from)
            .collect(),
        waiting: condition(names::ADMITTED_CONDITION, "False")
            .map(|it| Notice::new(&it.reason, &it.message)),
        marked_for_eviction: condition(names::TERMINATION_CONDITION, "True").is_some(),
        has_annotations: object.metadata.annotations.is_some(),
    })
}

/// The queue that a pod asks for, unless the pod is one to leave alone.
fn queue(object: &DynamicObject) -> Option<&String> {
    let (labels, annotations) = (object.labels(), object.annotations());
    let owner = object.owner_references().iter().find(|it| it.controller == Some(true));
    let owner = owner.and_then(|it| Some((it.api_version.split_once('/')?.0, it.kind.as_str())));

    let charged_by_kueue = labels.get("kueue.x-k8s.io/managed").is_some_and(|it| it == "true")
        || annotations.contains_key("kueue.x-k8s.io/pod-suspending-parent")
        || (owner.is_some() && annotations.contains_key("kueue.x-k8s.io/workload"));
    let tied_to_node = owner == Some(("apps", "DaemonSet"))
        || annotations.contains_key("kubernetes.io/config.mirror");
    if charged_by_kueue || tied_to_node {
        return None;
    }
    // Older Kueue versions leave no mark on a job's pods, so the owner has to tell. Our own label
    // cannot have come from such a job's queueing, and so always counts.
    let in_kueue_job = matches!(
        owner,
        Some(
            ("batch", "Job") | ("ray.io", "RayCluster") | ("workload.codeflare.dev", "AppWrapper")
        )
    ) || owner
        .is_some_and(|(group, kind)| group == "kubeflow.org" && kind.ends_with("Job"));
    labels
        .get(names::QUEUE_LABEL)
        .or(labels.get(names::KUEUE_QUEUE_LABEL).filter(|_| !in_kueue_job))
}

fn test(path: &str, value: Value) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

/// A JSON patch. It tests the tolerations, so that it cannot apply twice, and not the resource
/// version, which kube-scheduler changes at about the same moment.
pub fn tolerations_patch(pod: &Pod, added: &[Toleration]) -> Vec<Value> {
    let mut patch = vec![test("/metadata/uid", json!(pod.id.uid))];
    if pod.template.tolerations.is_empty() {
        patch.extend([test("/spec/tolerations", Value::Null), add("/spec/tolerations", json!([]))]);
    } else {
        patch.push(test("/spec/tolerations", json!(pod.template.tolerations)));
    }
    patch.extend(added.iter().map(|it| add("/spec/tolerations/-", json!(it))));
    patch
}

/// The same, also recording the outcome.
pub fn release_patch(pod: &Pod, workload: &Workload, release: &Release) -> Vec<Value> {
    let mut patch = tolerations_patch(pod, &release.tolerations);

    if !pod.has_annotations {
        patch.extend([
            test("/metadata/annotations", Value::Null),
            add("/metadata/annotations", json!({})),
        ]);
    }
    let mut annotations = release.annotations.clone();
    annotations.extend(record(workload, release));
    for (map, entries) in [("labels", &release.labels), ("annotations", &annotations)] {
        for (key, value) in entries {
            let key = key.replace('~', "~0").replace('/', "~1");
            patch.push(add(&format!("/metadata/{map}/{key}"), json!(value)));
        }
    }
    patch
}

fn record(workload: &Workload, release: &Release) -> Labels {
    let verdict = match release.doubt {
        Some(_) => "Unknown",
        None if release.unchecked => "Skipped",
        None => "Compatible",
    };
    let always = [
        (names::WORKLOAD_ANNOTATION, workload.name.clone()),
        (names::WORKLOAD_UID_ANNOTATION, workload.uid.clone()),
        (names::FLAVORS_ANNOTATION, release.flavors.join(",")),
        (names::VERDICT_ANNOTATION, verdict.into()),
    ];
    let doubt = release
        .doubt
        .as_ref()
        .map(|it| (names::VERDICT_REASON_ANNOTATION, Notice::new("", it).message));
    always.into_iter().chain(doubt).map(|(key, value)| (key.into(), value)).collect()
}

/// A strategic merge patch of the status.
pub fn notice_patch(pod: &Pod, notice: &Notice, now: Timestamp) -> Value {
    let admitted = notice.reason == reason::ADMITTED;
    let mut condition = json!(Condition::new(
        names::ADMITTED_CONDITION,
        admitted,
        &notice.reason,
        &notice.message,
        now
    ));
    if let (Some(fields), true) = (condition.as_object_mut(), pod.waiting.is_some() && !admitted) {
        fields.remove("lastTransitionTime");
    }
    json!({"metadata": {"uid": pod.id.uid}, "status": {"conditions": [condition]}})
}

/// A strategic merge patch of the status. It tells workflow engines that the pod did not fail.
pub fn eviction_patch(pod: &Pod, notice: &Notice, now: Timestamp) -> Value {
    let conditions = [names::DISRUPTION_CONDITION, names::TERMINATION_CONDITION]
        .map(|kind| Condition::new(kind, true, &notice.reason, &notice.message, now));
    json!({"metadata": {"uid": pod.id.uid}, "status": {"conditions": conditions}})
}

pub fn event(pod: &PodId, notice: &Notice, now: Timestamp) -> Value {
    let now = now.strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"generateName": format!("{}.", names::shortened(&pod.name, 50))},
        "involvedObject": {
            "apiVersion": "v1",
            "kind": "Pod",
            "namespace": pod.namespace,
            "name": pod.name,
            "uid": pod.uid,
        },
        "type": if notice.is_warning() { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": notice.message,
        "source": {"component": "tollgate"},
        "count": 1,
        "firstTimestamp": now,
        "lastTimestamp": now,
    })
}

#[cfg(test)]
mod tests {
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
}
