//! NodeFeature objects, and the ConfigMaps that hold compatibility specs.

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, de::Error};

use super::{Decoded, names, section};
use crate::{
    compat::{Features, Spec, SpecBinding},
    model::Labels,
};

const IMAGES_KEY: &str = "images";
const SPEC_KEY: &str = "spec.yaml";

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodeFeatureSpec {
    features: Features,
}

/// The name of the node, and its features.
pub fn decode_node_feature(object: &DynamicObject) -> Decoded<(String, Features)> {
    let label = names::NFD_NODE_LABEL;
    let node = object
        .labels()
        .get(label)
        .ok_or_else(|| Error::custom(format!("it lacks the label {label}")))?;
    Ok((node.clone(), section::<NodeFeatureSpec>(object, "spec")?.features))
}

/// A bad spec still decodes, so that the pods it applies to can be told what is wrong with it.
pub fn decode_spec(object: &DynamicObject) -> Decoded<SpecBinding> {
    let data: Labels = section(object, "data")?;
    let origin =
        format!("ConfigMap {}/{}", object.namespace().unwrap_or_default(), object.name_any());
    let spec = data
        .get(SPEC_KEY)
        .ok_or(format!("it has no key {SPEC_KEY:?}"))
        .and_then(|it| Spec::parse(it));
    let binding = SpecBinding::new(origin, data.get(IMAGES_KEY).map_or("", String::as_str), spec);
    if !binding.has_patterns() {
        return Err(Error::custom(format!(
            "it lists no image patterns under the key {IMAGES_KEY:?}"
        )));
    }
    Ok(binding)
}
