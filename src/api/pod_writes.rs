//! The bodies of our writes to pods, and of Events about them.

use jiff::Timestamp;
use serde_json::{Value, json};

use super::names;
use crate::{
    admission::{Eviction, Release, Ungating},
    compat::Evidence,
    model::{
        ADMISSION_GATE, Condition, Container, Labels, Notice, Pod, PodId, REQUIRED_AFFINITY,
        Template, Toleration, Workload,
    },
};

fn test(path: &str, value: Value) -> Value {
    json!({"op": "test", "path": path, "value": value})
}

fn add(path: &str, value: Value) -> Value {
    json!({"op": "add", "path": path, "value": value})
}

fn entry(map: &str, key: &str) -> String {
    format!("/metadata/{map}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// For each container, the field that lists it, its index there, and its image.
pub(super) fn images(template: &Template) -> impl Iterator<Item = (&str, usize, &String)> {
    [("containers", &template.containers), ("initContainers", &template.init_containers)]
        .into_iter()
        .flat_map(|(list, all)| all.iter().enumerate().map(move |(at, it)| (list, at, &it.image)))
}

pub(super) fn reference(pod: &PodId) -> Value {
    json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name, "uid": pod.uid})
}

fn in_seconds(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// A JSON patch. It tests what the decision rests on, and not the resource version, which
/// kube-scheduler changes at about the same moment. The tolerations keep it from applying twice.
pub fn tolerations(pod: &Pod, added: &[Toleration]) -> Vec<Value> {
    let mut patch = vec![
        test("/metadata/uid", json!(pod.id.uid)),
        test(&entry("labels", names::REVOKED_LABEL), json!(pod.revocation)),
    ];
    let template = &pod.template;
    for (list, index, image) in images(template) {
        patch.push(test(&format!("/spec/{list}/{index}/image"), json!(image)));
    }
    if template.tolerations.is_empty() {
        patch.extend([test("/spec/tolerations", Value::Null), add("/spec/tolerations", json!([]))]);
    } else {
        patch.push(test("/spec/tolerations", json!(template.tolerations)));
    }
    patch.extend(added.iter().map(|it| add("/spec/tolerations/-", json!(it))));
    patch
}

/// The patch of [`tolerations`], which also adds the release's labels and annotations.
pub fn release(pod: &Pod, workload: &Workload, release: &Release, now: Timestamp) -> Vec<Value> {
    let mut patch = tolerations(pod, &release.tolerations);
    for (list, index, image) in images(&pod.template) {
        let path = format!("/spec/{list}/{index}/image");
        patch.extend(release.pins.get(image).map(|it| add(&path, json!(it))));
    }
    if pod.has_annotations {
        let record = entry("annotations", names::WORKLOAD_UID_ANNOTATION);
        patch.push(test(&record, json!(pod.released_by)));
    } else {
        let all = "/metadata/annotations";
        patch.extend([test(all, Value::Null), add(all, json!({}))]);
    }
    let annotations = annotations(pod, workload, release, now);
    for (map, entries) in [("labels", labels(workload, release)), ("annotations", annotations)] {
        patch.extend(entries.iter().map(|(key, value)| add(&entry(map, key), json!(value))));
    }
    patch
}

/// A merge patch that releases a gated pod, or a strategic one if it pins images. No scheduler
/// writes to such a pod, so the patch can test the resource version and replace whole lists.
pub fn gated_release(
    pod: &Pod,
    workload: &Workload,
    release: &Release,
    ungating: &Ungating,
    now: Timestamp,
) -> Value {
    // Null removes what a copied manifest may have brought.
    let mut written = Value::from_iter(names::RELEASE_RECORD.map(|it| (it, Value::Null)));
    for (key, value) in annotations(pod, workload, release, now) {
        written[key] = json!(value);
    }
    written[names::NARROWING_ANNOTATION] = json!(ungating.added).to_string().into();
    if ungating.added.topology {
        written[names::ANY_TOPOLOGY_ANNOTATION] = json!("true");
    }
    let mut patch = gate_removal(pod);
    patch["metadata"]["annotations"] = written;
    patch["metadata"]["labels"] = json!(labels(workload, release));

    let spec = &mut patch["spec"];
    spec["tolerations"] = json!([&pod.template.tolerations[..], &release.tolerations].concat());
    spec["nodeSelector"] = json!(ungating.node_selector);
    if !ungating.terms.is_empty() {
        spec["affinity"]["nodeAffinity"][REQUIRED_AFFINITY]["nodeSelectorTerms"] =
            json!(ungating.terms);
    }
    if !release.pins.is_empty() {
        // A strategic patch merges gates and containers by their names.
        spec["schedulingGates"] = json!([{"name": ADMISSION_GATE, "$patch": "delete"}]);
        let Template { containers, init_containers, .. } = &pod.template;
        for (list, all) in [("containers", containers), ("initContainers", init_containers)] {
            let pinned = |it: &Container| json!({"name": it.name, "image": release.pins.get(&it.image).unwrap_or(&it.image)});
            if !all.is_empty() {
                spec[list] = all.iter().map(pinned).collect();
            }
        }
    }
    patch
}

/// A merge patch.
pub fn gate_removal(pod: &Pod) -> Value {
    let others = pod.scheduling_gates.iter().filter(|it| *it != ADMISSION_GATE);
    let others: Value = others.map(|name| json!({"name": name})).collect();
    json!({"metadata": guard(pod, true), "spec": {"schedulingGates": others}})
}

/// The release's own labels, and those that Kueue gives a pod as it starts.
fn labels(workload: &Workload, release: &Release) -> Labels {
    let cluster_queue = workload.admission.as_ref().map(|it| it.cluster_queue.as_str());
    let queues = [
        (names::LOCAL_QUEUE_LABEL, Some(workload.queue.as_str())),
        (names::CLUSTER_QUEUE_LABEL, cluster_queue),
    ];
    let all = queues.into_iter().filter(|_| release.labels_queues).chain([
        (names::POD_SET_LABEL, workload.pod_sets.first().map(|it| it.name.as_str())),
        (names::WORKER_POD_LABEL, workload.is_remote_copy.then_some("true")),
    ]);
    // An object's name can be longer than a label's value.
    let fits = |it: &&str| it.len() <= names::MOST_LABEL_VALUE_BYTES;
    let own = all.filter_map(|(key, value)| Some((key.into(), value.filter(fits)?.into())));
    own.chain(release.labels.clone()).collect()
}

/// The release's own annotations, and those that record it on the pod.
fn annotations(pod: &Pod, workload: &Workload, release: &Release, now: Timestamp) -> Labels {
    let always = [
        // Kueue finds a Workload's pods by this. Without it, a cordon looks like a failed node.
        (names::KUEUE_WORKLOAD_ANNOTATION, workload.name.clone()),
        (names::WORKLOAD_ANNOTATION, workload.name.clone()),
        (names::WORKLOAD_UID_ANNOTATION, workload.uid.clone()),
        (names::FLAVORS_ANNOTATION, release.flavors.join(",")),
        (names::VERDICT_ANNOTATION, release.verdict().into()),
        (names::RELEASED_AT_ANNOTATION, in_seconds(now)),
    ];
    let why_unknown = release.why_unknown.as_ref().map(|it| Notice::new("", it).message);
    let why_unknown = why_unknown.map(|it| (names::VERDICT_REASON_ANNOTATION, it));
    let refusal =
        pod.unschedulable.as_ref().map(|it| (names::EARLIER_REFUSAL_ANNOTATION, names::hash(it)));
    let doubt =
        release.doubt.as_ref().map(|it| (names::DOUBT_ANNOTATION, Notice::new("", it).message));
    let pinned = pod.template.all_containers().filter(|it| release.pins.contains_key(&it.image));
    let pinned = Vec::from_iter(pinned.map(|it| it.name.as_str())).join(",");
    let pinned = Some((names::PINNED_ANNOTATION, pinned)).filter(|it| !it.1.is_empty());
    let record =
        always.into_iter().chain([why_unknown, doubt, pinned, refusal].into_iter().flatten());
    release.annotations.clone().into_iter().chain(record.map(|it| (it.0.into(), it.1))).collect()
}

/// A merge patch.
pub fn revocation(pod: &Pod, label: &str) -> Value {
    let mut metadata = guard(pod, true);
    metadata["labels"] = json!({names::REVOKED_LABEL: label});
    json!({"metadata": metadata})
}

/// A merge patch.
pub fn carrying_over(pod: &Pod, counts: bool) -> Value {
    let annotations = json!({names::CARRIED_OVER_ANNOTATION: counts.then_some("true")});
    json!({"metadata": {"uid": pod.id.uid, "annotations": annotations}})
}

/// A merge patch. The scheduler retries a pod when the pod changes, but cannot know when an
/// extender would answer differently.
pub fn retry(pod: &PodId, now: Timestamp) -> Value {
    json!({"metadata": {"uid": pod.uid, "annotations": {names::RETRY_ANNOTATION: now}}})
}

/// The API server copies a Binding's annotations to the pod, so both are written at once.
pub fn binding(pod: &Pod, node: &str, overridden: Option<&Notice>) -> Value {
    let mut metadata = json!({"uid": pod.id.uid, "name": pod.id.name});
    if let Some(notice) = overridden {
        metadata["annotations"] = json!({names::FORCED_ANNOTATION: notice.message});
    }
    json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"kind": "Node", "name": node}})
}

/// Metadata that makes a patch fail on another pod of the same name and, if `exact`, on a pod that
/// has changed.
fn guard(pod: &Pod, exact: bool) -> Value {
    if exact {
        json!({"uid": pod.id.uid, "resourceVersion": pod.version.to_string()})
    } else {
        json!({"uid": pod.id.uid})
    }
}

/// An empty patch, for [`with_evidence`] to add to.
pub fn nothing(pod: &Pod) -> Value {
    json!({"metadata": guard(pod, false)})
}

/// A patch of a pod's status may set annotations too.
pub fn with_evidence(mut patch: Value, evidence: Option<Evidence>) -> Value {
    if let Some(evidence) = evidence {
        patch["metadata"]["annotations"][names::EVIDENCE_ANNOTATION] = evidence.to_string().into();
    }
    patch
}

/// A strategic merge patch of the status, as are the next five.
pub fn notice(pod: &Pod, notice: &Notice, now: Timestamp) -> Value {
    let admitted = notice.is_for_admitted_pod();
    let kind = names::ADMITTED_CONDITION;
    let mut condition = json!(Condition::new(kind, admitted, &notice.reason, &notice.message, now));
    let same_status = if admitted { &pod.admitted_notice } else { &pod.waiting };
    if let (Some(fields), Some(_)) = (condition.as_object_mut(), same_status) {
        fields.remove("lastTransitionTime");
    }
    json!({"metadata": guard(pod, false), "status": {"conditions": [condition]}})
}

/// Launchers show a failed pod's own reason and message, and seldom its conditions.
pub fn failure(pod: &Pod, why: &Notice, now: Timestamp) -> Value {
    let mut patch = notice(pod, why, now);
    patch["metadata"] = guard(pod, true);
    let status = &mut patch["status"];
    (status["phase"], status["reason"], status["message"]) =
        (json!("Failed"), json!(why.reason), json!(why.message));
    patch
}

pub fn bypass(pod: &Pod, found: Option<&Notice>, now: Timestamp) -> Value {
    let kind = names::BYPASS_CONDITION;
    let condition = match found {
        Some(it) => Condition::new(kind, true, &it.reason, &it.message, now),
        None => Condition::new(kind, false, "Ended", "The pod uses no quota but its own", now),
    };
    json!({"metadata": guard(pod, true), "status": {"conditions": [condition]}})
}

/// The message stays, as it says why the pod's copy has no node.
pub fn shown_as_gated(pod: &Pod) -> Value {
    let condition = json!({"type": "PodScheduled", "reason": "SchedulingGated"});
    json!({"metadata": guard(pod, true), "status": {"conditions": [condition]}})
}

pub fn place_in_line(pod: &PodId, since: Timestamp) -> Value {
    let message = "The pod before it was deleted before it ran";
    let condition = Condition::new(names::PLACE_CONDITION, true, "Resubmitted", message, since);
    json!({"metadata": {"uid": pod.uid}, "status": {"conditions": [condition]}})
}

/// These conditions show workflow engines that the pod was evicted and did not fail.
pub fn eviction(pod: &Pod, eviction: &Eviction, now: Timestamp) -> Value {
    let Notice { reason, message } = &eviction.notice;
    let conditions = [names::DISRUPTION_CONDITION, names::TERMINATION_CONDITION]
        .map(|kind| Condition::new(kind, true, reason, message, now));
    json!({"metadata": guard(pod, !eviction.is_ordered()), "status": {"conditions": conditions}})
}

/// Its name follows from the arguments, so that sending it again adds no second Event.
pub fn event(pod: &PodId, notice: &Notice, occasion: u64, now: Timestamp) -> Value {
    let hash = names::hash(&format!("{} {} {occasion}", pod.uid, notice.reason));
    let mut involved = reference(pod);
    involved["namespace"] = json!(pod.namespace);
    json!({
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": format!("{}.{hash}", names::shortened(&pod.name, 50))},
        "involvedObject": involved,
        "type": if notice.is_warning() { "Warning" } else { "Normal" },
        "reason": notice.reason,
        "message": notice.message,
        "source": {"component": "tollgate"},
        "count": 1,
        "firstTimestamp": in_seconds(now),
        "lastTimestamp": in_seconds(now),
    })
}
