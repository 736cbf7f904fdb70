//! What NFD has found on each node.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;

use crate::model::Labels;

/// One feature's elements. `None` (null) disables the feature, unlike an empty collection.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Elements<T> {
    pub elements: Option<T>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Flag {}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Instance {
    pub attributes: Labels,
}

/// The `spec.features` of a NodeFeature, by feature name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Features {
    pub flags: BTreeMap<String, Elements<BTreeMap<String, Flag>>>,
    pub attributes: BTreeMap<String, Elements<Labels>>,
    pub instances: BTreeMap<String, Elements<Vec<Instance>>>,
}

fn extend<T>(all: &mut BTreeMap<String, Elements<T>>, more: &BTreeMap<String, Elements<T>>)
where
    T: Clone + Default + IntoIterator + Extend<T::Item>,
{
    for (feature, added) in more {
        let merged = &mut all.entry(feature.clone()).or_default().elements;
        if let Some(added) = &added.elements {
            merged.get_or_insert_default().extend(added.clone());
        }
    }
}

/// The features of each node, merged over the NodeFeature objects that name it.
#[derive(Debug, Default)]
pub struct FeatureIndex {
    node_of_object: HashMap<String, String>,
    objects_of_node: HashMap<String, BTreeMap<String, Features>>,
    /// Only for nodes with several objects; most have one.
    merged: HashMap<String, Features>,
}

impl FeatureIndex {
    pub fn of(&self, node: &str) -> Option<&Features> {
        self.merged.get(node).or_else(|| self.objects_of_node.get(node)?.values().next())
    }

    /// Records or removes one object, given as its node and features. Says whether anything changed.
    pub fn set(&mut self, object: &str, content: Option<(String, Features)>) -> bool {
        let old = self.node_of_object.remove(object).and_then(|node| {
            let features = self.objects_of_node.get_mut(&node)?.remove(object)?;
            self.merge(&node);
            Some((node, features))
        });
        let changed = old != content;
        if let Some((node, features)) = content {
            self.node_of_object.insert(object.into(), node.clone());
            self.objects_of_node.entry(node.clone()).or_default().insert(object.into(), features);
            self.merge(&node);
        }
        changed
    }

    /// In name order, as NFD does: attributes overwrite, flags unite, instances append.
    fn merge(&mut self, node: &str) {
        self.merged.remove(node);
        let Some(objects) = self.objects_of_node.get(node) else { return };
        if objects.is_empty() {
            self.objects_of_node.remove(node);
        } else if objects.len() > 1 {
            let merged = self.merged.entry(node.into()).or_default();
            for features in objects.values() {
                extend(&mut merged.flags, &features.flags);
                extend(&mut merged.attributes, &features.attributes);
                extend(&mut merged.instances, &features.instances);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn features(attribute: &str, modules: &[&str]) -> Features {
        let modules: BTreeMap<_, _> = modules.iter().map(|name| (name, json!({}))).collect();
        serde_json::from_value(json!({
            "flags": {"kernel.loadedmodule": {"elements": modules}},
            "attributes": {"cpu.model": {"elements": {"vendor_id": attribute}}},
        }))
        .unwrap()
    }

    #[test]
    fn a_nodes_objects_merge_in_name_order_and_come_apart_again() {
        let mut index = FeatureIndex::default();
        assert!(index.set("b", Some(("node".into(), features("Intel", &["xfs"])))));
        assert!(index.set("a", Some(("node".into(), features("AMD", &["nvme"])))));
        assert_eq!(index.of("node"), Some(&features("Intel", &["nvme", "xfs"])));
        assert!(!index.set("a", Some(("node".into(), features("AMD", &["nvme"])))));
        assert!(index.set("b", None));
        assert_eq!(index.of("node"), Some(&features("AMD", &["nvme"])));
        assert!(index.set("a", None));
        assert_eq!(index.of("node"), None);
    }
}
