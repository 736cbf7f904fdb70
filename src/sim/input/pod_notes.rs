//! What a pod's manifest says that the simulator leaves out, or that Kubernetes would refuse.

use kube::{ResourceExt, api::DynamicObject};

use super::document::unknown_fields;
use crate::{
    api::{self, names},
    model::{Pod, PodOptions},
};

/// Notes on the fields that are not simulated, or that Kubernetes does not have.
pub fn pod_notes(object: &DynamicObject) -> Vec<String> {
    let spec = &object.data["spec"];
    let unmodelled = [
        "affinity/podAffinity",
        "affinity/podAntiAffinity",
        "topologySpreadConstraints",
        "resourceClaims",
        "activeDeadlineSeconds",
    ];
    let is_set = |path: &&str| spec.pointer(&format!("/{path}")).is_some();
    let note = |path: &str| format!("spec.{} is not simulated", path.replace('/', "."));
    let unknown = unknown_fields::<k8s_openapi::api::core::v1::PodSpec>(object);
    let mut volumes = spec["volumes"].as_array().into_iter().flatten();
    let has_claim =
        volumes.any(|it| it["persistentVolumeClaim"].is_object() || it["ephemeral"].is_object());
    let paths = unmodelled.into_iter().filter(is_set).chain(has_claim.then_some("volumes"));
    let pod = api::pod::decode(object).unwrap_or_default();
    let mistakes = misspelt_queue(object, &pod).into_iter().chain(parts_of_devices(&pod));
    paths.map(note).chain(unknown).chain(option_notes(pod.options())).chain(mistakes).collect()
}

fn misspelt_queue(object: &DynamicObject, pod: &Pod) -> Option<String> {
    let keys = object.labels().keys().filter(|_| pod.queue.is_none() && !pod.left_alone);
    let mut pairs =
        keys.flat_map(|key| [names::QUEUE_LABEL, names::KUEUE_QUEUE_LABEL].map(|it| (key, it)));
    let (key, meant) =
        pairs.find(|(key, it)| strsim::damerau_levenshtein(&key.to_lowercase(), it) <= 3)?;
    Some(format!("it is not queued, as its label {key} is not {meant}"))
}

fn parts_of_devices(pod: &Pod) -> impl Iterator<Item = String> {
    let parts = pod
        .template
        .requests()
        .into_iter()
        .filter(|it| it.0.contains('/') && it.1.millis() % 1000 != 0);
    parts.map(|(name, _)| {
        format!(
            "it requests a part of one {name}, which Kubernetes refuses. Here such pods share one"
        )
    })
}

fn option_notes(options: &PodOptions) -> Vec<String> {
    let unmodelled = [
        ("max-exec-time-seconds", options.time_limit.is_some()),
        ("admission-gated-by", options.admission_gated_by.is_some()),
        ("prebuilt-workload-name", options.prebuilt_workload.is_some()),
        ("pod-group-fast-admission", options.fast_admission),
        ("pod-group-serving", options.serving),
        ("retriable-in-group", options.retriable == Some(true)),
    ];
    let set = unmodelled.into_iter().filter(|(_, is_set)| *is_set);
    let notes = set.map(|(name, _)| format!("kueue.x-k8s.io/{name} is not simulated"));
    notes.chain(options.invalid.clone()).chain(options.ignored.clone()).collect()
}
