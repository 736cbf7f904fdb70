//! The NodeFeatureGroup that mirrors a spec.

use serde_json::{Value, json};

use super::names;
use crate::compat::{NamedSpec, Spec};

/// Its name follows from its rules, so it is replaced and never edited.
pub struct FeatureGroup {
    pub name: String,
    pub body: Value,
}

impl FeatureGroup {
    /// `image` is one that the spec applies to.
    pub fn new(named: &NamedSpec, image: &str) -> Result<Self, String> {
        let rules = json!(named.spec.as_ref()?.group_rules()?);
        let text = rules.to_string();
        if text.len() > Spec::MOST_BYTES {
            return Err(format!("its rules would take over {} KiB", Spec::MOST_BYTES >> 10));
        }
        let (source, origin) = match named.config_map.as_deref() {
            Some(name) => (name, named.origin.clone()),
            None => (image, format!("{} of image {image}", named.origin)),
        };
        let last_part = source.rsplit('/').next().and_then(|it| it.split([':', '@']).next());
        let slug = names::slug(last_part.unwrap_or_default(), 40);
        let name = format!("tollgate-{slug}-{}", names::hash(&text));
        let body = json!({
            "apiVersion": "nfd.k8s-sigs.io/v1alpha1",
            "kind": "NodeFeatureGroup",
            "metadata": {
                "name": name,
                "labels": {names::MIRROR_LABEL: "true"},
                "annotations": {names::ORIGIN_ANNOTATION: origin},
            },
            "spec": {"featureGroupRules": rules},
        });
        Ok(Self { name, body })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_named_after_the_config_map_or_else_the_image_whatever_the_origin_says() {
        for (origin, config_map, start) in
            [("a map", Some("gpu"), "tollgate-gpu-"), ("ConfigMap ns/gpu", None, "tollgate-app-")]
        {
            let rule = "{name: r, matchFeatures: [{feature: pci.device}]}";
            let spec = Spec::parse(&format!("compatibilities: [rules: [{rule}]]"));
            let named =
                NamedSpec { origin: origin.into(), config_map: config_map.map(Into::into), spec };
            let group = FeatureGroup::new(&named, "r.example/app:1").unwrap();
            assert!(group.name.starts_with(start), "{}", group.name);
        }
    }
}
