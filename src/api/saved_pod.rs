//! A copy of a pod, kept in a PodTemplate until the pod is gone and can be created again.
//!
//! It lives in Tollgate's own namespace. Whoever can write it decides what Tollgate creates.

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde::de::Error;
use serde_json::{Value, json};

use super::{Decoded, names};
use crate::{
    admission::Resubmission,
    model::{ADMISSION_GATE, AddedPlacement, PodId, REQUIRED_AFFINITY},
};

/// Fields of a spec that only the scheduler, admission plugins or a subresource may set.
const ASSIGNED_FIELDS: [&str; 5] =
    ["nodeName", "priority", "preemptionPolicy", "overhead", "ephemeralContainers"];

/// Annotations of network plugins. They are listed because managed fields may have been cleared, or
/// may credit them to us if the pod was itself created from a copy.
const NETWORK_STATE: [&str; 7] = [
    "cni.projectcalico.org/containerID",
    "cni.projectcalico.org/podIP",
    "cni.projectcalico.org/podIPs",
    "k8s.ovn.org/pod-networks",
    "k8s.v1.cni.cncf.io/network-status",
    "k8s.v1.cni.cncf.io/networks-status",
    "vpc.amazonaws.com/pod-eni",
];

pub fn name_for(pod: &PodId) -> String {
    format!("resubmit-{}", pod.uid)
}

/// The PodTemplate for `pod`, which is as the API server gave it.
pub fn new(id: &PodId, pod: &DynamicObject, resubmission: &Resubmission) -> Value {
    let (mut labels, mut annotations) = (pod.labels().clone(), pod.annotations().clone());
    labels.retain(|key, _| !was_set_by_a_controller(pod, "f:labels", key));
    annotations.retain(|key, _| !was_set_by_a_controller(pod, "f:annotations", key));
    let ours = names::RELEASE_RECORD.into_iter().chain([
        names::REVOKED_LABEL,
        names::FORCED_ANNOTATION,
        names::POD_SET_LABEL,
        names::LOCAL_QUEUE_LABEL,
        names::CLUSTER_QUEUE_LABEL,
    ]);
    for key in ours.chain(resubmission.forgotten_keys.iter().map(String::as_str)) {
        labels.remove(key);
        annotations.remove(key);
    }
    annotations.insert(names::RESUBMITTED_ANNOTATION.into(), id.uid.clone());
    annotations
        .insert(names::RESUBMISSION_ANNOTATION.into(), json!(resubmission.history).to_string());
    annotations
        .extend(resubmission.evidence.clone().map(|it| (names::EVIDENCE_ANNOTATION.into(), it)));
    let place = resubmission.queued_since.map(|it| json!({names::QUEUED_SINCE_ANNOTATION: it}));

    let mut spec = pod.data["spec"].as_object().cloned().unwrap_or_default();
    spec.retain(|field, _| !ASSIGNED_FIELDS.contains(&field.as_str()));
    spec.values_mut().for_each(unmerge_label_keys);
    let mut spec = Value::from(spec);
    spec["tolerations"] = json!(resubmission.tolerations);
    if let Some(pinned) = pod.annotations().get(names::PINNED_ANNOTATION) {
        unpin(&mut spec, pinned);
    }
    if let Some(added) = &resubmission.added_placement {
        gate_again(&mut spec, added);
        if added.topology {
            annotations.remove(names::ANY_TOPOLOGY_ANNOTATION);
        }
    }
    json!({
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"name": name_for(id), "labels": {names::POD_UID_LABEL: id.uid}, "annotations": place},
        "template": {
            "metadata": {
                "namespace": id.namespace,
                "name": id.name,
                "labels": labels,
                "annotations": annotations,
            },
            "spec": spec,
        },
    })
}

/// Whether a label or annotation was written by anyone but the pod's creator or a person with
/// kubectl. Such a thing describes the old pod, as an address does.
fn was_set_by_a_controller(pod: &DynamicObject, map: &str, key: &str) -> bool {
    let is_for_queueing = ["tollgate.dev/", "kueue.x-k8s.io/"].iter().any(|it| key.starts_with(it));
    let (field, managers) = (format!("f:{key}"), pod.managed_fields().iter());
    let managers = managers.filter_map(|it| Some((it, &it.fields_v1.as_ref()?.0)));
    let mut writers =
        managers.filter(|(_, fields)| fields["f:metadata"][map].get(&field).is_some()).peekable();
    // What has no writer came from a webhook at creation, as did any sidecar that goes with it.
    let is_foreign = writers.peek().is_some()
        && !writers.any(|(entry, fields)| {
            fields["f:spec"].get("f:containers").is_some()
                || entry.manager.as_ref().is_some_and(|it| it.starts_with("kubectl"))
        });
    NETWORK_STATE.contains(&key) || (is_foreign && !is_for_queueing)
}

/// The queueing time that the new pod inherits.
pub fn queued_since(saved: &DynamicObject) -> Option<Timestamp> {
    saved.annotations().get(names::QUEUED_SINCE_ANNOTATION)?.parse().ok()
}

/// Gives these containers their tags back, so that the new pod is judged as it was submitted.
fn unpin(spec: &mut Value, containers: &str) {
    for list in ["containers", "initContainers"] {
        for container in spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
            let is_pinned = containers.split(',').any(|it| container["name"] == it);
            let parts = container["image"].as_str().and_then(|it| it.split_once('@'));
            if let Some((tagged, _)) = parts.filter(|_| is_pinned) {
                container["image"] = json!(tagged);
            }
        }
    }
}

/// Puts our scheduling gate back, and removes the placement rules that the release added.
fn gate_again(spec: &mut Value, added: &AddedPlacement) {
    let mut gates = spec["schedulingGates"].as_array().cloned().unwrap_or_default();
    gates.push(json!({"name": ADMISSION_GATE}));
    spec["schedulingGates"] = gates.into();
    if let Some(Value::Object(selector)) = spec.get_mut("nodeSelector") {
        selector.retain(|key, _| !added.node_selector.contains(key));
    }
    let Some(Value::Object(affinity)) = spec.pointer_mut("/affinity/nodeAffinity") else { return };
    let terms =
        affinity.get_mut(REQUIRED_AFFINITY).and_then(|it| it["nodeSelectorTerms"].as_array_mut());
    let mut has_own_rules = false;
    for term in terms.into_iter().flatten() {
        for (list, count) in
            [("matchExpressions", added.match_expressions), ("matchFields", added.match_fields)]
        {
            if let Some(Value::Array(rules)) = term.get_mut(list) {
                rules.truncate(rules.len().saturating_sub(count));
                has_own_rules |= !rules.is_empty();
            }
        }
    }
    if !has_own_rules {
        affinity.remove(REQUIRED_AFFINITY);
    }
}

/// On creation, the API server adds each of a term's label keys to the term's selector. It refuses
/// a pod that has them in both places already.
fn unmerge_label_keys(part: &mut Value) {
    for (field, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
        let keys = part.get(field).and_then(Value::as_array).cloned().unwrap_or_default();
        if let Some(Value::Array(selector)) = part.pointer_mut("/labelSelector/matchExpressions") {
            for key in keys {
                let merged = |it: &Value| it["key"] == key && it["operator"] == operator;
                if let Some(index) = selector.iter().rposition(merged) {
                    selector.remove(index);
                }
            }
        }
    }
    match part {
        Value::Array(items) => items.iter_mut().for_each(unmerge_label_keys),
        Value::Object(fields) => fields.values_mut().for_each(unmerge_label_keys),
        _ => {}
    }
}

/// The pod that it is a copy of.
pub fn decode_id(saved: &DynamicObject) -> Decoded<PodId> {
    let field = |name: &str| saved.data["template"]["metadata"][name].as_str().map(String::from);
    let id = || {
        let uid = saved.labels().get(names::POD_UID_LABEL)?.clone();
        Some(PodId { namespace: field("namespace")?, name: field("name")?, uid })
    };
    id().filter(|it| name_for(it) == saved.name_any())
        .ok_or_else(|| Error::custom("it is not a pod that Tollgate saved"))
}

pub fn pod_from(saved: &DynamicObject) -> Value {
    let (metadata, spec) = (&saved.data["template"]["metadata"], &saved.data["template"]["spec"]);
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
}
