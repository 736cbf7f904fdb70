//! Reading pods, and deciding which of them Tollgate queues.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use kube::{ResourceExt, api::DynamicObject};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Decoded, controller, created, is_true, names, pod_options,
    pod_status::{PodCondition, PodStatus, was_deleted_before, was_deleted_unfinished},
    section, version,
};
use crate::{
    model::{
        BoundPod, Bypass, Exemption, Notice, Phase, Pod, PodId, REQUIRED_AFFINITY, is_object_name,
    },
    placement::footprint,
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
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

pub fn decode(object: &DynamicObject) -> Decoded<Pod> {
    let spec: PodSpec = section(object, "spec")?;
    let status: PodStatus = section(object, "status")?;
    let condition =
        |kind, state| status.conditions.iter().find(|it| it.r#type == kind && it.status == state);
    let (labels, annotations) = (object.labels(), object.annotations());
    let annotation = |key| annotations.get(key).map_or("", String::as_str);
    let notice = |it: &PodCondition| Notice::new(&it.reason, &it.message);
    let disruption = condition(names::DISRUPTION_CONDITION, "True");
    let announced = disruption.and(condition(names::TERMINATION_CONDITION, "True"));
    let refusal = condition("PodScheduled", "False").filter(|it| it.reason != "SchedulingGated");
    let scheduling = condition("PodScheduled", "True").or(refusal);
    let (exemption, queue) = (exemption(object), queue_label(object));
    let priority_class = labels.get(names::KUEUE_PRIORITY_CLASS_LABEL);
    let kueue = pod_options::decode(object);
    let is_prebuilt = kueue.options.iter().any(|it| it.prebuilt_workload.is_some());
    let pull_secrets = spec.image_pull_secrets.into_iter().map(|it| it.name);
    let flavors = annotation(names::FLAVORS_ANNOTATION).split_terminator(',');
    let mut pod = Pod {
        id: PodId {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            uid: object.uid().unwrap_or_default(),
        },
        version: version(&object.metadata),
        created: created(&object.metadata),
        owner: controller(object).or(object.owner_references().first()).map(|it| it.uid.clone()),
        left_alone: queue.is_some() && exemption.is_some(),
        queue: queue.filter(|_| exemption.is_none()).cloned(),
        has_only_kueues_label: has_only_kueues_label(object),
        exemption,
        group: kueue.group,
        priority: spec.priority,
        priority_class: spec.priority_class_name,
        workload_priority_class: priority_class.filter(|it| !it.is_empty()).cloned(),
        template: section(object, "spec")?,
        options: kueue.options,
        // A pod may name anything here, and the name goes into a URL.
        pull_secrets: pull_secrets.filter(|it| is_object_name(it)).collect(),
        claims: super::volume::claims_of(object),
        unchecked_images: match annotation(names::SKIP_CHECK_ANNOTATION) {
            all if is_true(all) => "*".into(),
            patterns => patterns.trim().into(),
        },
        pins_images: annotations.get(names::PIN_IMAGES_ANNOTATION).map(|it| is_true(it)),
        evidence: annotations.get(names::EVIDENCE_ANNOTATION).cloned(),
        node: spec.node_name,
        named_its_node: named_its_node(object),
        scheduling_gates: spec.scheduling_gates.into_iter().map(|it| it.name).collect(),
        scheduler: spec.scheduler_name,
        topology: kueue.topology,
        unschedulable: refusal.map(|it| it.message.clone()),
        refused_since_release: refusal.is_some_and(|refusal| {
            let earlier = annotations.get(names::EARLIER_REFUSAL_ANNOTATION);
            refusal.reason != "SchedulerError"
                && earlier.is_none_or(|own| *own != names::hash(&refusal.message))
        }),
        other_constraints: other_constraints(&object.data["spec"]),
        scheduled_at: scheduling.and_then(|it| it.last_transition_time),
        has_started: !matches!(status.phase.as_str(), "" | "Pending")
            || status.init_container_statuses.iter().any(|it| it.state.get("waiting").is_none()),
        is_disrupted: announced.is_none()
            && disruption
                .is_some_and(|it| status.is_cut_short_by(it) && !was_deleted_before(object, it)),
        phase: match status.phase.as_str() {
            "Succeeded" => Phase::Succeeded,
            "Failed" => Phase::Failed,
            _ => Phase::Live,
        },
        timing: super::timing::of_pod(object, &status),
        interrupted: disruption.is_some() || was_deleted_unfinished(object, &status),
        carried_over: is_true(annotation(names::CARRIED_OVER_ANNOTATION)),
        ready: condition("Ready", "True").is_some() || status.is_ready_but_for_successes(),
        deletion_due: object.metadata.deletion_timestamp.as_ref().map(|it| it.0),
        released_by: annotations.get(names::WORKLOAD_UID_ANNOTATION).cloned(),
        released_towards: flavors.map(String::from).collect(),
        released_at: annotation(names::RELEASED_AT_ANNOTATION).parse().ok(),
        names_its_workload: names_our_workload(object),
        added_placement: serde_json::from_str(annotation(names::NARROWING_ANNOTATION)).ok(),
        revocation: labels.get(names::REVOKED_LABEL).cloned(),
        waiting: condition(names::ADMITTED_CONDITION, "False").map(notice),
        admitted_notice: condition(names::ADMITTED_CONDITION, "True").map(notice),
        bypass: condition(names::BYPASS_CONDITION, "True").map(|found| Bypass {
            reason: found.reason.clone(),
            since: found.last_transition_time.unwrap_or_default(),
        }),
        marked_for_eviction: announced.map(|it| it.reason.clone()),
        resubmit: is_true(annotation(names::RESUBMIT_ANNOTATION)) && !is_prebuilt,
        fails_fast: is_true(annotation(names::FAIL_FAST_ANNOTATION)),
        resubmission: serde_json::from_str(annotation(names::RESUBMISSION_ANNOTATION))
            .unwrap_or_default(),
        queued_since: condition(names::PLACE_CONDITION, "True")
            .and_then(|it| it.last_transition_time),
        has_annotations: object.metadata.annotations.is_some(),
        pod_set_size: None,
    };
    // A gate cannot be put back, so any record of a release came with a copied manifest.
    if pod.is_gated() {
        (pod.released_by, pod.released_towards) = (None, vec![]);
    }
    Ok(pod)
}

/// Reads a pod that is bound and unfinished. Also returns the scheduler that bound it, if any did.
pub fn decode_bound(object: &DynamicObject) -> Decoded<(BoundPod, Option<String>)> {
    let spec = &object.data["spec"];
    let scheduler = spec["schedulerName"].as_str().filter(|_| !named_its_node(object));
    let is_queued = queue_label(object).is_some()
        || object.annotations().contains_key(names::KUEUE_WORKLOAD_ANNOTATION);
    let priority = i32::deserialize(&spec["priority"]).unwrap_or_default();
    let class = object.labels().get(names::KUEUE_PRIORITY_CLASS_LABEL);
    let bound = BoundPod {
        priority: is_queued.then(|| (priority, class.cloned())),
        node: spec["nodeName"].as_str().unwrap_or_default().into(),
        takes: footprint(&section(object, "spec")?),
        deletion_due: object.metadata.deletion_timestamp.as_ref().map(|it| it.0),
    };
    Ok((bound, scheduler.map(String::from)))
}

fn queue_label(object: &DynamicObject) -> Option<&String> {
    let labels = object.labels();
    labels.get(names::QUEUE_LABEL).or_else(|| labels.get(names::KUEUE_QUEUE_LABEL))
}

fn has_only_kueues_label(object: &DynamicObject) -> bool {
    let labels = object.labels();
    labels.contains_key(names::KUEUE_QUEUE_LABEL) && !labels.contains_key(names::QUEUE_LABEL)
}

/// Whether it was our release, and not Kueue, that wrote Kueue's annotation for the Workload.
fn names_our_workload(object: &DynamicObject) -> bool {
    let annotation = |key| object.annotations().get(key);
    let kueues = annotation(names::KUEUE_WORKLOAD_ANNOTATION);
    kueues.is_some() && kueues == annotation(names::WORKLOAD_ANNOTATION)
}

/// A hash of the scheduling constraints besides taints, selectors and requests, if there are any.
fn other_constraints(spec: &Value) -> Option<u64> {
    let list = |field: &str| spec[field].as_array().into_iter().flatten();
    let volumes = list("volumes").flat_map(|it| [&it["persistentVolumeClaim"], &it["ephemeral"]]);
    let containers = || list("containers").chain(list("initContainers"));
    let ports =
        containers().filter_map(|it| it["ports"].as_array()).flatten().map(|it| &it["hostPort"]);
    let affinities =
        ["podAffinity", "podAntiAffinity"].map(|it| &spec["affinity"][it][REQUIRED_AFFINITY]);
    let spread =
        list("topologySpreadConstraints").filter(|it| it["whenUnsatisfiable"] == "DoNotSchedule");
    let all = volumes.chain(ports).chain(affinities).chain(spread).chain(list("resourceClaims"));
    let found: Vec<_> = all.filter(|it| !it.is_null()).collect();
    (!found.is_empty()).then(|| BuildHasherDefault::<DefaultHasher>::new().hash_one(found))
}

/// A Binding leaves no trace in managed fields, and a creator that sets `nodeName` does. The
/// node's taints could not tell the two apart, since they may have come after the pod.
fn named_its_node(object: &DynamicObject) -> bool {
    let mut fields = object.managed_fields().iter().flat_map(|it| &it.fields_v1);
    fields.any(|it| it.0["f:spec"].get("f:nodeName").is_some())
}

fn exemption(object: &DynamicObject) -> Option<Exemption> {
    let (labels, annotations) = (object.labels(), object.annotations());
    let owner =
        controller(object).and_then(|it| Some((it.api_version.split_once('/')?.0, &*it.kind)));

    if annotations.contains_key("kubernetes.io/config.mirror") {
        return Some(Exemption::Static);
    } else if labels.get("kueue.x-k8s.io/managed").is_some_and(|it| it == "true") {
        return Some(Exemption::KueuePod);
    } else if owner == Some(("apps", "DaemonSet")) {
        return Some(Exemption::DaemonSet);
    }
    let names_kueues_workload =
        annotations.contains_key(names::KUEUE_WORKLOAD_ANNOTATION) && !names_our_workload(object);
    let is_marked = annotations.contains_key(names::KUEUE_PARENT_ANNOTATION)
        || (owner.is_some() && names_kueues_workload);
    // Older Kueue versions leave no mark on a job's pods, so we go by the owner's kind. Kueue never
    // sets our own label, so a pod that has it is still ours.
    let in_kueue_job = owner.is_some_and(|(group, kind)| match group {
        "batch" => kind == "Job",
        "kubeflow.org" => kind.ends_with("Job"),
        "ray.io" => kind == "RayCluster",
        "workload.codeflare.dev" => kind == "AppWrapper",
        _ => false,
    });
    (is_marked || (in_kueue_job && has_only_kueues_label(object))).then_some(Exemption::KueueJob)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{api::object, model::fixtures::*};

    fn decoded(metadata: &Value, status: &Value) -> Pod {
        decode(&object(json!({"metadata": metadata, "status": status}))).unwrap()
    }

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
            (
                ours,
                "kueue.x-k8s.io/workload=w tollgate.dev/workload=w",
                "batch/v1 Job",
                Some("ours"),
            ),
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
            assert_eq!(decoded(&metadata, &json!({})).queue.as_deref(), expected, "{metadata}");
        }
    }

    #[test]
    fn a_container_that_has_succeeded_does_not_make_the_pod_unready() {
        let exited = |code| json!({"state": {"terminated": {"exitCode": code}}});
        for (other, code, expected) in [(true, 0, true), (true, 1, false), (false, 0, false)] {
            let status = json!({"containerStatuses": [{"ready": other}, exited(code)]});
            assert_eq!(decoded(&json!({}), &status).ready, expected);
        }
    }

    #[test]
    fn a_pod_is_disrupted_only_if_kubernetes_removes_it_unfinished() {
        for (cause, phase, ended_at, is_ours, expected) in [
            ("DeletionByTaintManager", "Running", None, false, true),
            ("DeletionByPodGC", "Failed", None, false, true),
            ("EvictionByEvictionAPI", "Succeeded", Some(11), false, true),
            ("EvictionByEvictionAPI", "Succeeded", Some(9), false, false),
            ("EvictionByEvictionAPI", "Running", None, true, false),
            ("TerminationByKubelet", "Failed", Some(11), false, false),
        ] {
            let kinds =
                ["DisruptionTarget"].into_iter().chain(is_ours.then_some("TerminationTarget"));
            let condition = |kind| json!({"type": kind, "status": "True", "reason": cause, "lastTransitionTime": at(10)});
            let status = json!({
                "phase": phase,
                "conditions": kinds.map(condition).collect::<Value>(),
                "containerStatuses": [{"state": {"terminated": {"finishedAt": ended_at.map(at)}}}],
            });
            assert_eq!(decoded(&json!({}), &status).is_disrupted, expected, "{status}");
        }
    }

    #[test]
    fn a_pod_that_its_owner_deleted_first_is_not_disrupted() {
        for (deleted_at, expected) in [(5, false), (10, true)] {
            let metadata =
                json!({"deletionTimestamp": at(deleted_at + 30), "deletionGracePeriodSeconds": 30});
            let marked = json!({"type": "DisruptionTarget", "status": "True", "reason": "DeletionByPodGC", "lastTransitionTime": at(10)});
            assert_eq!(decoded(&metadata, &json!({"conditions": [marked]})).is_disrupted, expected);
        }
    }

    #[test]
    fn a_refusal_counts_only_if_it_came_after_the_release() {
        for (reason, message, expected) in [
            ("Unschedulable", "taints", false),
            ("Unschedulable", "cpu", true),
            ("SchedulerError", "cpu", false),
        ] {
            let annotations = json!({names::EARLIER_REFUSAL_ANNOTATION: names::hash("taints")});
            let refusal = json!({"type": "PodScheduled", "status": "False", "reason": reason, "message": message});
            let pod = json!({"metadata": {"annotations": annotations}, "status": {"conditions": [refusal]}});
            assert_eq!(decode(&object(pod)).unwrap().refused_since_release, expected);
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
            let pod = decoded(&metadata, &status);
            assert_eq!(pod.has_done_its_work(), expected, "{metadata} {status}");
        }
    }
}
