//! Kueue's own configuration.

use kube::{ResourceExt, api::DynamicObject};
use serde::{Deserialize, de::Error};

use super::Decoded;
use crate::model::KueueConfiguration;

pub const CONFIG_MAP: &str = "kueue-manager-config";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Configuration {
    integrations: Integrations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Integrations {
    frameworks: Vec<String>,
}

pub fn decode(object: &DynamicObject) -> Decoded<KueueConfiguration> {
    let text = object.data["data"]["controller_manager_config.yaml"].as_str().unwrap_or("{}");
    let options = serde_saphyr::options! { with_snippet: false };
    let read: Configuration =
        serde_saphyr::from_str_with_options(text, options).map_err(Error::custom)?;
    Ok(KueueConfiguration {
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        frameworks: read.integrations.frameworks,
    })
}
