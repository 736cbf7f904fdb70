//! NodeFeature objects, the ConfigMaps that hold compatibility specs, and pull secrets.

use std::sync::Arc;

use k8s_openapi::ByteString;
use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, de::Error};

use super::{Decoded, names, section};
use crate::{
    compat::{Features, ImagePatterns, NamedSpec, Spec, SpecBinding},
    model::Labels,
};

pub const IMAGES_KEY: &str = "images";
pub const SPEC_KEY: &str = "spec.yaml";

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct NodeFeatureSpec {
    pub features: Features,
}

/// The name of the node, and its features.
pub fn decode_node_feature(object: &DynamicObject) -> Decoded<(String, Features)> {
    Ok((node_of(object.labels())?, section::<NodeFeatureSpec>(object, "spec")?.features))
}

/// The node that a NodeFeature with these labels describes.
pub(super) fn node_of(labels: &Labels) -> Decoded<String> {
    let label = names::NFD_NODE_LABEL;
    labels.get(label).cloned().ok_or_else(|| Error::custom(format!("it lacks the label {label}")))
}

/// A bad spec still decodes, so that the pods it applies to can show what is wrong with it.
pub fn decode_spec(object: &DynamicObject) -> Decoded<SpecBinding> {
    let data: Labels = section(object, "data")?;
    let name = object.name_any();
    let origin = format!("ConfigMap {}/{name}", object.namespace().unwrap_or_default());
    let spec = spec_text(&data).and_then(|it| Spec::parse(it));
    let images = image_patterns(&data).map_err(Error::custom)?;
    Ok(SpecBinding { images, spec: Arc::new(NamedSpec { origin, config_map: Some(name), spec }) })
}

pub(super) fn spec_text(data: &Labels) -> Result<&String, String> {
    data.get(SPEC_KEY).ok_or(format!("it has no key {SPEC_KEY:?}"))
}

pub(super) fn image_patterns(data: &Labels) -> Result<ImagePatterns, String> {
    let patterns =
        data.get(IMAGES_KEY).map(|it| ImagePatterns::new(it)).filter(|it| !it.is_empty());
    patterns.ok_or(format!("it lists no image patterns under the key {IMAGES_KEY:?}"))
}

/// The Docker config in a Secret. Like the kubelet, this reads no other type of Secret.
pub fn decode_pull_secret(object: &DynamicObject) -> Decoded<Option<Vec<u8>>> {
    let key = match object.data["type"].as_str() {
        Some("kubernetes.io/dockerconfigjson") => ".dockerconfigjson",
        Some("kubernetes.io/dockercfg") => ".dockercfg",
        _ => return Ok(None),
    };
    Ok(ByteString::deserialize(&object.data["data"][key]).ok().map(|it| it.0))
}
