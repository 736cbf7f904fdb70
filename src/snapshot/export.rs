//! Objects reduced to what the simulator reads. Only listed fields are kept, so no command, argument,
//! environment variable, volume or other annotation can get into a snapshot.

use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::{
    api::{
        compatibility::{IMAGES_KEY, SPEC_KEY},
        kinds::{Kind, KueueVersion},
        lease::LeaderSettings,
        names,
        pod_options::is_kueues_annotation,
    },
    model::{OPT_IN_TAINTS_ANNOTATION, Pod, PodVolumes, REQUIRED_AFFINITY, condition},
};

const FLAVOR_ANNOTATIONS: [&str; 2] = [names::FIXED_POOL_ANNOTATION, OPT_IN_TAINTS_ANNOTATION];
const POD_ANNOTATIONS: [&str; 8] = [
    names::NARROWING_ANNOTATION,
    names::FLAVORS_ANNOTATION,
    names::PHASES_ANNOTATION,
    names::RESUBMIT_ANNOTATION,
    names::RUN_FOR_ANNOTATION,
    names::SKIP_CHECK_ANNOTATION,
    // These show whether a pod is ours to queue.
    names::WORKLOAD_ANNOTATION,
    "kubernetes.io/config.mirror",
];
const POD_FIELDS: [&str; 14] = [
    "activeDeadlineSeconds",
    "hostNetwork",
    "nodeName",
    "nodeSelector",
    "overhead",
    "priority",
    "priorityClassName",
    "resourceClaims",
    "resources",
    "schedulerName",
    "schedulingGates",
    "terminationGracePeriodSeconds",
    "tolerations",
    "topologySpreadConstraints",
];
const CONTAINER_FIELDS: [&str; 5] = ["image", "name", "ports", "resources", "restartPolicy"];
const WORKLOAD_FIELDS: [&str; 7] = [
    "active",
    "maximumExecutionTimeSeconds",
    "priority",
    "priorityClassName",
    "priorityClassRef",
    "priorityClassSource",
    "queueName",
];
const CONFIGURATION_FIELDS: [&str; 8] = [
    "admissionFairSharing",
    "apiVersion",
    "fairSharing",
    "featureGates",
    "manageJobsWithoutQueueName",
    "managedJobsNamespaceSelector",
    "resources",
    "waitForPodsReady",
];

fn only(value: &Value, fields: &[&str]) -> Value {
    fields.iter().filter_map(|&it| Some((it, value.get(it)?.clone()))).collect()
}

fn each(list: &Value, reduce: impl Fn(&Value) -> Value) -> Value {
    list.as_array().into_iter().flatten().map(reduce).collect()
}

fn put(map: &mut Value, key: &str, value: Value) {
    if !(value.is_null() || value == "" || value == json!({}) || value == json!([])) {
        map[key] = value;
    }
}

pub fn reduced(kind: Kind, version: KueueVersion, object: &DynamicObject) -> Value {
    let (resource, data) = (kind.resource(version), &object.data);
    let mut kept = match kind {
        Kind::Namespace => json!({}),
        Kind::Node => json!({
            "spec": only(&data["spec"], &["taints", "unschedulable"]),
            "status": {"allocatable": data["status"].get("allocatable").unwrap_or(&json!({}))},
        }),
        Kind::NodeFeature => json!({"spec": only(&data["spec"], &["features"])}),
        Kind::ConfigMap => json!({"data": only(&data["data"], &[IMAGES_KEY, SPEC_KEY])}),
        Kind::Pod => json!({"spec": pod_spec(&data["spec"])}),
        Kind::Workload => workload(data),
        Kind::LocalQueue => {
            let mut kept = only(data, &["spec"]);
            put(&mut kept, "status", only(&data["status"], &["fairSharing"]));
            kept
        }
        Kind::AdmissionCheck => json!({"spec": only(&data["spec"], &["controllerName"])}),
        Kind::DeviceClass => json!({"spec": only(&data["spec"], &["extendedResourceName"])}),
        Kind::ResourceClaimTemplate => {
            json!({"spec": {"spec": {"devices": only(&data["spec"]["spec"]["devices"], &["requests"])}}})
        }
        Kind::PriorityClass | Kind::WorkloadPriorityClass => {
            only(data, &["value", "globalDefault"])
        }
        _ => only(data, &["spec"]),
    };
    let mut metadata = json!({"name": object.name_any()});
    put(&mut metadata, "namespace", json!(object.namespace()));
    put(&mut metadata, "labels", json!(object.labels()));
    if [Kind::Pod, Kind::Workload].contains(&kind) {
        put(&mut metadata, "annotations", pod_annotations(&json!(object.annotations())));
        put(&mut metadata, "ownerReferences", json!(object.owner_references()));
    }
    if kind == Kind::ResourceFlavor {
        let annotations = only(&json!(object.annotations()), &FLAVOR_ANNOTATIONS);
        put(&mut metadata, "annotations", annotations);
    }
    (kept["apiVersion"], kept["kind"], kept["metadata"]) =
        (json!(resource.api_version), json!(resource.kind), metadata);
    kept
}

fn pod_annotations(all: &Value) -> Value {
    let mut kept = all.as_object().cloned().unwrap_or_default();
    kept.retain(|key, _| POD_ANNOTATIONS.contains(&key.as_str()) || is_kueues_annotation(key));
    kept.into()
}

fn workload(data: &Value) -> Value {
    let pod_set = |set: &Value| {
        let (mut kept, template) =
            (only(set, &["count", "minCount", "name", "topologyRequest"]), &set["template"]);
        let mut metadata = only(&template["metadata"], &["labels"]);
        put(&mut metadata, "annotations", pod_annotations(&template["metadata"]["annotations"]));
        kept["template"] = json!({"spec": pod_spec(&template["spec"])});
        put(&mut kept["template"], "metadata", metadata);
        kept
    };
    let mut kept = json!({"spec": only(&data["spec"], &WORKLOAD_FIELDS)});
    kept["spec"]["podSets"] = each(&data["spec"]["podSets"], pod_set);
    let holds = |kind: &str| {
        let mut conditions = data["status"]["conditions"].as_array().into_iter().flatten();
        conditions.find(|it| it["type"] == kind && it["status"] == "True")
    };
    let mut status = only(&data["status"], &["reclaimablePods"]);
    // One that is evicted is about to queue again.
    if holds(condition::QUOTA_RESERVED).is_some() && holds(condition::EVICTED).is_none() {
        let conditions =
            [condition::QUOTA_RESERVED, condition::ADMITTED].into_iter().filter_map(holds);
        status["admission"] = data["status"]["admission"].clone();
        status["conditions"] = conditions
            .map(|it| only(it, &["lastTransitionTime", "reason", "status", "type"]))
            .collect();
    }
    put(&mut kept, "status", status);
    kept
}

/// The sections of Kueue's configuration that decide what it admits.
pub fn configuration(file: &Value) -> Value {
    let mut kept = only(file, &CONFIGURATION_FIELDS);
    put(&mut kept, "integrations", only(&file["integrations"], &["frameworks"]));
    kept["kind"] = json!("Configuration");
    kept
}

/// A snapshot names no volume, so where they can be attached joins the pod's own node affinity.
pub fn add_volume_affinity(reduced: &mut Value, pod: &Pod, volumes: &PodVolumes) {
    if !volumes.limits.is_empty() {
        reduced["spec"]["affinity"]["nodeAffinity"][REQUIRED_AFFINITY]["nodeSelectorTerms"] =
            json!(volumes.narrow(&pod.template.terms));
    }
}

/// A released pod stays charged to the queue that admitted it, whatever its label says now.
pub fn keep_queue(reduced: &mut Value, pod: &Pod, admitted_in: &str) {
    if pod.queue.as_deref() != Some(admitted_in) {
        reduced["metadata"]["labels"][names::QUEUE_LABEL] = json!(admitted_in);
    }
}

fn pod_spec(spec: &Value) -> Value {
    let mut kept = only(spec, &POD_FIELDS);
    for field in ["containers", "initContainers"] {
        put(&mut kept, field, each(&spec[field], |it| only(it, &CONTAINER_FIELDS)));
    }
    let mut affinity = only(&spec["affinity"], &["podAffinity", "podAntiAffinity"]);
    let required = only(&spec["affinity"]["nodeAffinity"], &[REQUIRED_AFFINITY]);
    put(&mut affinity, "nodeAffinity", required);
    put(&mut kept, "affinity", affinity);
    kept
}

/// The leader's settings, and the version of the format.
pub fn settings(leader: &LeaderSettings) -> Value {
    let mut spec = json!({"onUnknown": leader.policy().on_unknown.name()});
    put(&mut spec, "admissionTaintKey", json!(leader.admission_taint_key));
    put(&mut spec, "placementTimeout", json!(leader.placement_timeout));
    put(&mut spec, "freeQuota", json!(leader.free_quota));
    put(&mut spec, "skipImageCheck", json!(leader.skip_image_check));
    json!({"apiVersion": names::SIMULATION_VERSION, "kind": "Simulation", "spec": spec})
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::pod;

    #[test]
    fn a_relabelled_pod_is_exported_in_the_queue_that_admitted_it() {
        for (admitted_in, expected) in [("lq", None), ("first", Some("first"))] {
            let mut reduced = json!({});
            keep_queue(&mut reduced, &pod("cpu=1"), admitted_in);
            assert_eq!(reduced["metadata"]["labels"][names::QUEUE_LABEL].as_str(), expected);
        }
    }
}
