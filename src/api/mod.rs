//! Kubernetes, Kueue and NFD objects as they are on the wire, and their conversion to the model.
//!
//! Each object is decoded on its own, and only as far as needed, so that neither one bad object
//! nor a field from a later version can stop a watch.

pub mod check;
pub mod cohort_record;
pub mod compatibility;
pub mod crds;
pub mod default_queue;
pub mod dra;
pub mod estimates;
pub mod event;
pub mod extender;
pub mod feature_checkpoint;
pub mod feature_group;
pub mod files;
pub mod group;
pub mod kinds;
pub mod kueue_config;
pub mod lease;
pub mod manifests;
pub mod names;
pub mod node;
pub mod node_feature;
pub mod pod;
pub mod pod_options;
mod pod_status;
pub mod pod_writes;
pub mod provisioning;
pub mod queue;
pub mod queue_status;
pub mod saved_pod;
pub mod slim;
pub mod timing;
mod topology;
pub mod volume;
pub mod webhook;
pub mod workload;
pub mod workload_writes;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{
    ResourceExt,
    api::{DynamicObject, ObjectMeta},
};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

pub type Decoded<T> = Result<T, serde_json::Error>;

/// A top-level field such as `spec`, or its default if it is absent.
pub fn section<T: DeserializeOwned + Default>(object: &DynamicObject, field: &str) -> Decoded<T> {
    decode_at(field, &object.data[field]).map(Option::unwrap_or_default)
}

/// An error starts with the path of the faulty field, below `place`.
pub fn decode_at<T: DeserializeOwned>(place: &str, value: &Value) -> Decoded<T> {
    // Keeping track of the path costs time, so only a failure is read that way.
    T::deserialize(value).or_else(|_| {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let path = format!("{place}.{}", error.path()).replace(".[", "[");
            serde::de::Error::custom(format!("{}: {}", path.trim_matches('.'), error.inner()))
        })
    })
}

/// Resource versions of one kind are increasing integers on every API server that we support.
pub fn version(metadata: &ObjectMeta) -> u64 {
    metadata.resource_version.as_ref().and_then(|it| it.parse().ok()).unwrap_or_default()
}

fn controller(object: &DynamicObject) -> Option<&OwnerReference> {
    object.owner_references().iter().find(|it| it.controller == Some(true))
}

fn is_true(annotation: &str) -> bool {
    annotation.trim().eq_ignore_ascii_case("true")
}

fn created(metadata: &ObjectMeta) -> Timestamp {
    metadata.creation_timestamp.as_ref().map(|it| it.0).unwrap_or_default()
}

/// The fields of a Kueue object that Tollgate has no type for.
type OtherFields = Map<String, Value>;

/// The paths of the fields that would change what Kueue does. Empty values and "Never" are left
/// out, since exported manifests spell out such defaults.
pub fn unsupported(path: &str, fields: &OtherFields) -> Vec<String> {
    fn is_inert(value: &Value) -> bool {
        match value {
            Value::Null => true,
            Value::String(text) => matches!(text.as_str(), "" | "Never"),
            Value::Array(items) => items.is_empty(),
            Value::Object(fields) => fields.values().all(is_inert),
            _ => false,
        }
    }
    let set = fields.iter().filter(|(_, value)| !is_inert(value));
    set.map(|(name, _)| format!("{path}.{}", name.escape_debug())).collect()
}

#[cfg(test)]
pub(crate) fn object(value: Value) -> DynamicObject {
    serde_json::from_value(value).unwrap()
}
