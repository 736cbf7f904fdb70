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
    model::{OPT_IN_TAINTS_ANNOTATION, Pod, PodVolumes, REQUIRED_AFFINITY},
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

fn only(value: &Value, fields: &[&str]) -> Value {
    fields.iter().filter_map(|&it| Some((it, value.get(it)?.clone()))).collect()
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
        Kind::PriorityClass | Kind::WorkloadPriorityClass => {
            only(data, &["value", "globalDefault"])
        }
        _ => only(data, &["spec"]),
    };
    let mut metadata = json!({"name": object.name_any()});
    put(&mut metadata, "namespace", json!(object.namespace()));
    put(&mut metadata, "labels", json!(object.labels()));
    if kind == Kind::Pod {
        let mut annotations = object.annotations().clone();
        annotations
            .retain(|key, _| POD_ANNOTATIONS.contains(&key.as_str()) || is_kueues_annotation(key));
        put(&mut metadata, "annotations", json!(annotations));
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
        let containers = spec[field].as_array().into_iter().flatten();
        put(&mut kept, field, containers.map(|it| only(it, &CONTAINER_FIELDS)).collect());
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
