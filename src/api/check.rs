//! Reading and writing Workloads and AdmissionChecks for the image check.

use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{
    Decoded, controller, kinds::KueueVersion, names, pod, section, workload,
    workload_writes::unless_changed,
};
use crate::{
    admission::check::CheckAnswer,
    model::{
        Condition, Origin, Pod, PodId, PodSet, REQUIRED_AFFINITY, Workload,
        check::{
            CONTROLLER, CheckEdits, CheckedWorkload, ObjectReference, PodSetPod, Role, state::RETRY,
        },
        condition, is_object_name,
    },
};

pub const FIELD_MANAGER: &str = "tollgate-image-check";
const VARIANT_FLAVORS_ANNOTATION: &str = "kueue.x-k8s.io/workload-allowed-resource-flavors";
const REPLACED_SLICE_ANNOTATION: &str = "kueue.x-k8s.io/workload-slice-replacement-for";

pub fn decode(object: &DynamicObject) -> Decoded<CheckedWorkload> {
    let mut workload = workload::decode(object)?;
    let record = object.annotations().get(names::CHECK_EDITS_ANNOTATION);
    let mut edits: CheckEdits =
        record.and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
    let label = object.labels().get(names::CHECK_LABEL);
    // Whoever takes the label from a held Workload means it to stay inactive.
    edits.hold.take_if(|_| label.is_none());
    let sets = &workload.pod_sets;
    edits
        .steered
        .retain(|name, it| sets.iter().any(|set| set.name == *name && set.template.terms == it.to));
    (workload.parking, workload.back_offs) = (edits.hold.clone(), edits.back_offs);
    // Without a record, it would be taken for the work of an older Tollgate.
    workload.evidence.get_or_insert_with(|| "{}".into());

    let role = role(object, &workload);
    let templates = object.data["spec"]["podSets"].as_array().into_iter().flatten();
    let judged = workload.pod_sets.iter().zip(templates).filter(|_| role != Role::OwnPods);
    let pod_set =
        |(set, raw): (_, &Value)| pod_of(object, &workload, &edits, set, &raw["template"]);
    let pod_sets = judged.map(pod_set).collect::<Decoded<_>>()?;

    let named_node = |set: &Value| {
        Some((set["name"].as_str()?.into(), set["template"]["spec"]["nodeName"].as_str()?.into()))
    };
    let sets = object.data["spec"]["podSets"].as_array().into_iter().flatten();

    let checks = object.data["status"]["admissionChecks"].as_array().into_iter().flatten();
    let retries = checks.filter_map(|check| {
        Some((check["name"].as_str()?.into(), check["retryCount"].as_u64().filter(|it| *it > 0)?))
    });
    let owners = controller(object).map_or(object.owner_references(), std::slice::from_ref);
    let owners = owners.iter().cloned().map(|it| ObjectReference {
        api_version: it.api_version,
        kind: it.kind,
        name: it.name,
        uid: it.uid,
    });
    Ok(CheckedWorkload {
        generation: object.metadata.generation.unwrap_or_default().unsigned_abs(),
        owners: owners.collect(),
        retries: retries.collect(),
        named_nodes: sets.filter_map(named_node).collect(),
        is_labelled: label.is_some(),
        workload,
        role,
        pod_sets,
        edits,
    })
}

fn role(object: &DynamicObject, workload: &Workload) -> Role {
    let has_label = |key| object.labels().contains_key(key);
    if has_label(names::POD_UID_LABEL) || has_label(names::GROUP_LABEL) {
        Role::OwnPods
    } else if object.annotations().contains_key(REPLACED_SLICE_ANNOTATION) {
        Role::Resize
    } else if workload.origin == Origin::Variant {
        let flavors = object.annotations().get(VARIANT_FLAVORS_ANNOTATION);
        Role::Variant(flavors.iter().flat_map(|it| it.split(',')).map(String::from).collect())
    } else if workload.is_remote_copy {
        Role::RemoteCopy
    } else {
        Role::Job
    }
}

/// Reads the template as a pod, and keeps what bears on its images.
fn pod_of(
    object: &DynamicObject,
    workload: &Workload,
    edits: &CheckEdits,
    set: &PodSet,
    template: &Value,
) -> Decoded<PodSetPod> {
    // Kueue copies no annotation of a bare pod to its pod set, and a Job's template cannot be edited.
    let mut annotations = template["metadata"]["annotations"].clone();
    if let Some(patterns) = object.annotations().get(names::SKIP_CHECK_ANNOTATION) {
        annotations[names::SKIP_CHECK_ANNOTATION] = json!(patterns);
    }
    let spec = &template["spec"];
    let manifest = json!({"metadata": {"annotations": annotations}, "spec": spec});
    let mut read = pod::decode(&serde_json::from_value(manifest)?)?;
    if let Some(steered) = edits.steered.get(&set.name) {
        read.template.terms.clone_from(&steered.from);
    }
    let accounts = ["serviceAccountName", "serviceAccount"].map(|it| spec[it].as_str());
    let account = accounts.into_iter().flatten().find(|it| !it.is_empty()).unwrap_or("default");
    let inherits = read.pull_secrets.is_empty() && is_object_name(account);
    let Workload { namespace, name, uid, .. } = workload;
    let pod = Pod {
        id: PodId { namespace: namespace.clone(), name: name.clone(), uid: uid.clone() },
        pod_set_size: Some(set.remaining()),
        created: workload.created,
        queue: Some(workload.queue.clone()),
        topology: set.topology.clone(),
        evidence: workload.evidence.clone(),
        waiting: edits.hold.as_ref().map(|it| it.notice()),
        // Kueue sees to these, or leaves them to the scheduler.
        options: None,
        claims: vec![],
        node: None,
        released_by: None,
        released_towards: vec![],
        resubmission: Default::default(),
        ..read
    };
    Ok(PodSetPod { pod, service_account: inherits.then(|| account.into()) })
}

/// The names of a ServiceAccount's pull secrets.
pub fn decode_pull_secrets(account: &DynamicObject) -> Decoded<Vec<String>> {
    let secrets = account.data["imagePullSecrets"].as_array().into_iter().flatten();
    let names = secrets.filter_map(|it| it["name"].as_str()).filter(|it| is_object_name(it));
    Ok(names.map(String::from).collect())
}

/// A server-side apply for [`FIELD_MANAGER`] that gives one answer for all of `checks`.
pub fn answer<'a>(
    kueue: KueueVersion,
    workload: &Workload,
    checks: impl Iterator<Item = &'a String>,
    answer: &CheckAnswer,
    now: Timestamp,
) -> Value {
    let updates = answer.updates.iter();
    let updates: Value =
        updates.map(|it| json!({"name": it.name, "nodeSelector": it.node_selector})).collect();
    let state = |name| {
        let mut state = json!({
            "name": name,
            "state": answer.state,
            "message": answer.message,
            "lastTransitionTime": Timestamp::from_second(now.as_second()).unwrap_or(now),
            // Kueue's own applies repeat every field, so one that we left out would stay.
            "podSetUpdates": updates,
        });
        if kueue != KueueVersion::V1beta1 && answer.state == RETRY {
            state["requeueAfterSeconds"] = json!(answer.requeue_after_seconds);
        }
        state
    };
    let body = json!({
        "apiVersion": kueue.api_version(),
        "kind": "Workload",
        "metadata": {"name": workload.name, "uid": workload.uid},
        "status": {"admissionChecks": checks.map(state).collect::<Value>()},
    });
    unless_changed(workload, body)
}

/// A merge patch that makes `edits`, but for [`pod_sets`]. Without `evidence`, that is removed
/// along with the last edit.
pub fn edit(job: &CheckedWorkload, edits: &CheckEdits, evidence: Option<String>) -> Value {
    let label = match edits.hold {
        Some(_) => Some("held"),
        None => (!edits.steered.is_empty()).then_some("steered"),
    };
    let record = (*edits != CheckEdits::default()).then(|| json!(edits).to_string());
    let annotations =
        json!({names::CHECK_EDITS_ANNOTATION: record, names::EVIDENCE_ANNOTATION: evidence});
    let mut body =
        json!({"metadata": {"labels": {names::CHECK_LABEL: label}, "annotations": annotations}});
    if let Some(all) = body["metadata"]["annotations"].as_object_mut().filter(|_| label.is_some()) {
        all.retain(|key, value| key != names::EVIDENCE_ANNOTATION || !value.is_null());
    }
    if edits.hold.is_some() || job.edits.hold.is_some() {
        body["spec"]["active"] = json!(edits.hold.is_none());
    }
    unless_changed(&job.workload, body)
}

/// The pod sets of the `stored` Workload, with the affinity that `edits` give them.
pub fn pod_sets(job: &CheckedWorkload, edits: &CheckEdits, stored: &DynamicObject) -> Value {
    let mut sets = stored.data["spec"]["podSets"].clone();
    for (raw, set) in sets.as_array_mut().into_iter().flatten().zip(&job.workload.pod_sets) {
        let wanted = edits.steered.get(&set.name).map(|it| &it.to);
        let Some(terms) = wanted.or(job.edits.steered.get(&set.name).map(|it| &it.from)) else {
            continue;
        };
        let affinity = &mut raw["template"]["spec"]["affinity"]["nodeAffinity"];
        affinity[REQUIRED_AFFINITY] = json!({"nodeSelectorTerms": terms});
        if let Some(parts) = affinity.as_object_mut().filter(|_| terms.is_empty()) {
            parts.remove(REQUIRED_AFFINITY);
        }
    }
    sets
}

/// The Active condition that an AdmissionCheck needs, if it is ours and lacks it.
pub fn decode_missing_condition(check: &DynamicObject) -> Decoded<Option<Condition>> {
    let spec = &check.data["spec"];
    let mut message = "Tollgate answers this check".to_owned();
    if spec["parameters"].is_object() {
        message += ". It ignores spec.parameters, and follows its own flags";
    }
    let wanted = Condition {
        observed_generation: check.metadata.generation,
        ..Condition::new(condition::ACTIVE, true, "Active", &message, Timestamp::UNIX_EPOCH)
    };
    let status: Value = section(check, "status")?;
    let has_it = status["conditions"].as_array().into_iter().flatten().any(|it| {
        it["type"] == condition::ACTIVE
            && it["status"] == "True"
            && (it["message"] == message || !spec["parameters"].is_object())
    });
    Ok((spec["controllerName"] == CONTROLLER && !has_it).then_some(wanted))
}

/// A server-side apply for [`FIELD_MANAGER`].
pub fn activation(kueue: KueueVersion, name: &str, active: Condition, now: Timestamp) -> Value {
    json!({
        "apiVersion": kueue.api_version(),
        "kind": "AdmissionCheck",
        "metadata": {"name": name},
        "status": {"conditions": [Condition { last_transition_time: now, ..active }]},
    })
}
