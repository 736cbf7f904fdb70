//! Reads NodeFeatures by the thousand.
//!
//! Most of each is the same text as in the next, above all the kernel's configuration. So each
//! feature is parsed on its own, and only if its text is new.

use std::collections::BTreeMap;

use moka::sync::Cache;
use serde::Deserialize;
use serde_json::{json, value::RawValue};

use super::{Decoded, compatibility::node_of, slim::RawObject};
use crate::{compat::Features, model::Labels};

/// Enough for some fifty kernels.
const MOST_BYTES_REMEMBERED: u64 = 3 << 20;

#[derive(Deserialize)]
struct Object<'a> {
    metadata: Metadata,
    #[serde(borrow)]
    spec: Option<Spec<'a>>,
}

#[derive(Deserialize)]
struct Metadata {
    labels: Option<Labels>,
}

type ByName<'a> = BTreeMap<String, &'a RawValue>;

#[derive(Deserialize)]
struct Spec<'a> {
    /// By type.
    #[serde(borrow)]
    features: Option<BTreeMap<String, Option<ByName<'a>>>>,
}

pub struct FeatureReader(Cache<Box<str>, Features>);

impl Default for FeatureReader {
    fn default() -> Self {
        let cache = Cache::<Box<str>, _>::builder().max_capacity(MOST_BYTES_REMEMBERED);
        Self(cache.weigher(|text, _| text.len().try_into().unwrap_or(u32::MAX)).build())
    }
}

impl FeatureReader {
    /// The name of the node, and its features.
    pub fn read(&self, object: &RawObject) -> Decoded<(String, Features)> {
        let Object { metadata, spec } = serde_json::from_str(object.text())?;
        let (node, mut all) = (node_of(&metadata.labels.unwrap_or_default())?, Features::default());
        for (kind, features) in spec.and_then(|it| it.features).unwrap_or_default() {
            for (name, elements) in features.unwrap_or_default() {
                let text = format!("{{{}:{{{}:{elements}}}}}", json!(kind), json!(name));
                all = all.merged(self.parse(text)?);
            }
        }
        Ok((node, all))
    }

    fn parse(&self, text: String) -> Decoded<Features> {
        if let Some(known) = self.0.get(text.as_str()) {
            return Ok(known);
        }
        let features: Features = serde_json::from_str(&text)?;
        self.0.insert(text.as_str().into(), features.clone());
        Ok(features)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::{compatibility::decode_node_feature, names::NFD_NODE_LABEL};

    #[test]
    fn it_reads_what_the_plain_decoder_does_whatever_it_has_seen() {
        let reader = FeatureReader::default();
        let model = |vendor| json!({"cpu.model": {"elements": {"vendor_id": vendor, "id": null}}});
        let flags = json!({"cpu.model": {"elements": {"a": {}}}, "odd \"name": null});
        let devices = json!({"pci.device": {"elements": [{"attributes": {"class": "06"}}, null]}});
        for (features, is_valid) in [
            (json!({"attributes": model("Intel"), "flags": flags, "instances": devices}), true),
            (json!({"attributes": model("AMD"), "flags": flags, "instances": null}), true),
            (json!({"flags": model("AMD")}), true),
            (json!(null), true),
            (json!({"attributes": devices}), false),
            (json!({"atributes": model("AMD")}), false),
        ] {
            let metadata = json!({"labels": {NFD_NODE_LABEL: "node"}});
            let text = json!({"metadata": metadata, "spec": {"features": features}}).to_string();
            let object: RawObject = serde_json::from_str(&text).unwrap();
            let expected = decode_node_feature(&object.parse().unwrap()).ok();
            assert_eq!(expected.is_some(), is_valid, "{text}");
            assert_eq!(reader.read(&object).ok(), expected, "{text}");
        }
    }
}
