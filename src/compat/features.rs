//! What NFD has found on each node.
//!
//! A node publishes some 50 KB, nearly all of it the same as other nodes'. Every string, device
//! and whole feature is therefore interned: stored once, and freed with its last user.

mod packed;

use std::{
    collections::{BTreeMap, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

use internment::ArcIntern;
use serde::{Deserialize, de::IgnoredAny};

pub use self::packed::PackedFeatures;
use super::rule::null_values_as_empty;

type Text = ArcIntern<String>;

/// The name of a feature or element. Its hash is stored, so that a look-up compares no text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "String")]
pub struct Name {
    text: Text,
    hash: u64,
}

impl serde::Serialize for Name {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl From<String> for Name {
    fn from(text: String) -> Self {
        Self {
            hash: BuildHasherDefault::<DefaultHasher>::new().hash_one(&text),
            text: Text::new(text),
        }
    }
}

impl Name {
    pub fn as_str(&self) -> &str {
        &self.text
    }
}

/// A read-only map, sorted by the hashes of its keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NameTable<V>(Box<[(Name, V)]>);

impl<V> NameTable<V> {
    pub fn get(&self, name: &Name) -> Option<&V> {
        // Hashes are spread evenly, so this guess is close. It touches less memory than bisecting.
        let mut start = ((u128::from(name.hash) * self.0.len() as u128) >> 64) as usize;
        while start > 0 && self.0[start - 1].0.hash >= name.hash {
            start -= 1;
        }
        let rest = &self.0[start..];
        rest.iter().take_while(|it| it.0.hash <= name.hash).find(|it| it.0 == *name).map(|it| &it.1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &V)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|(name, _)| name.as_str())
    }

    fn of<K: Into<Name>, T>(map: BTreeMap<K, T>, convert: impl Fn(T) -> V) -> Self {
        Self::sorted(map.into_iter().map(|(name, value)| (name.into(), convert(value))).collect())
    }

    fn sorted(mut entries: Box<[(Name, V)]>) -> Self {
        entries.sort_by_key(|it| it.0.hash);
        Self(entries)
    }
}

impl<V: Clone> NameTable<V> {
    fn merged(&self, later: &Self, combine: impl Fn(&V, &V) -> V) -> Self {
        let mut all: BTreeMap<_, _> = self.0.iter().cloned().collect();
        for (name, value) in &later.0 {
            let merged = all.get(name).map_or_else(|| value.clone(), |it| combine(it, value));
            all.insert(name.clone(), merged);
        }
        Self::of(all, |it| it)
    }
}

pub type Attributes = NameTable<Text>;

/// One feature, which can be of several types at once. `None` differs from having no elements.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Feature {
    pub flags: Option<NameTable<()>>,
    pub attributes: Option<Attributes>,
    pub instances: Option<Vec<ArcIntern<Attributes>>>,
}

impl Feature {
    /// Merges as NFD does: later attributes win, and flags and instances are added.
    fn merged(&self, later: &Self) -> Self {
        fn either<T: Clone>(a: &Option<T>, b: &Option<T>, both: impl Fn(&T, &T) -> T) -> Option<T> {
            a.as_ref().zip(b.as_ref()).map(|(a, b)| both(a, b)).or(a.clone()).or(b.clone())
        }
        let overwrite = |a: &Attributes, b: &Attributes| a.merged(b, |_, b| b.clone());
        Self {
            flags: either(&self.flags, &later.flags, |a, b| a.merged(b, |(), ()| ())),
            attributes: either(&self.attributes, &later.attributes, overwrite),
            instances: either(&self.instances, &later.instances, |a, b| [&a[..], b].concat()),
        }
    }
}

/// One node's features, by name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "Option<Published>")]
pub struct Features(NameTable<ArcIntern<Feature>>);

impl Features {
    pub fn get(&self, name: &Name) -> Option<&Feature> {
        self.0.get(name).map(|it| &**it)
    }

    pub fn merged(self, later: Self) -> Self {
        Self(self.0.merged(&later.0, |a, b| ArcIntern::new(a.merged(b))))
    }
}

/// The `spec.features` of a NodeFeature.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Published {
    #[serde(deserialize_with = "null_values_as_empty")]
    flags: BTreeMap<String, Elements<BTreeMap<String, IgnoredAny>>>,
    #[serde(deserialize_with = "null_values_as_empty")]
    attributes: BTreeMap<String, Elements<Values>>,
    #[serde(deserialize_with = "null_values_as_empty")]
    instances: BTreeMap<String, Elements<Vec<Option<Instance>>>>,
}

type Values = BTreeMap<String, Option<String>>;

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Elements<T> {
    elements: Option<T>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Instance {
    attributes: Option<Values>,
}

impl From<Option<Published>> for Features {
    fn from(published: Option<Published>) -> Self {
        let Published { flags, attributes, instances } = published.unwrap_or_default();
        let mut all = BTreeMap::<String, Feature>::new();
        for (name, feature) in flags {
            all.entry(name).or_default().flags = feature.elements.map(|it| NameTable::of(it, drop));
        }
        let table = |values: Values| NameTable::of(values, |it| Text::new(it.unwrap_or_default()));
        for (name, feature) in attributes {
            all.entry(name).or_default().attributes = feature.elements.map(table);
        }
        let intern = |instance: Option<Instance>| {
            ArcIntern::new(table(instance.and_then(|it| it.attributes).unwrap_or_default()))
        };
        for (name, feature) in instances {
            all.entry(name).or_default().instances =
                feature.elements.map(|it| it.into_iter().map(intern).collect());
        }
        Self(NameTable::of(all, ArcIntern::new))
    }
}

/// The features of each node, merged over the NodeFeature objects that name it.
#[derive(Debug, Default)]
pub struct FeatureIndex {
    /// NFD's own namespace, if objects are keyed by namespace and name.
    pub home: Option<String>,
    node_of_object: HashMap<String, String>,
    objects_of_node: HashMap<String, BTreeMap<String, Features>>,
    merged: HashMap<String, Features>,
}

impl FeatureIndex {
    pub fn of(&self, node: &str) -> Option<&Features> {
        self.merged.get(node)
    }

    pub fn has_object(&self, key: &str) -> bool {
        self.node_of_object.contains_key(key)
    }

    /// The key of each NodeFeature, its node, and its own features.
    pub fn objects(&self) -> impl Iterator<Item = (&String, &String, &Features)> {
        let by_node = self.objects_of_node.iter();
        by_node.flat_map(|(node, objects)| objects.iter().map(move |(key, it)| (key, node, it)))
    }

    /// Records one NodeFeature's node and features, or removes it. Returns whether they changed.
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

    /// Merges the node's objects as NFD does: those of its own namespace first, and then by name.
    fn merge(&mut self, node: &str) {
        let order = |key: &str| {
            let (namespace, name) = key.split_once('/').unwrap_or(("", key));
            (self.home.as_ref().is_some_and(|it| it != namespace), name.to_owned())
        };
        let mut objects = Vec::from_iter(self.objects_of_node.get(node).into_iter().flatten());
        if objects.is_empty() {
            self.merged.remove(node);
            self.objects_of_node.remove(node);
            return;
        }
        // GPU Feature Discovery's object has only labels, and must not pass for the worker's.
        objects.retain(|(key, features)| !order(key).0 || **features != Features::default());
        objects.sort_by_cached_key(|(key, _)| order(key));
        match objects.into_iter().map(|it| it.1.clone()).reduce(Features::merged) {
            Some(merged) => drop(self.merged.insert(node.into(), merged)),
            None => drop(self.merged.remove(node)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn features(attribute: &str, modules: &[&str]) -> Features {
        let modules: BTreeMap<_, _> = modules.iter().map(|name| (name, json!({}))).collect();
        from_value(json!({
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

    #[test]
    fn other_namespaces_override_nfds_own_but_their_empty_objects_do_not_count() {
        let mut index = FeatureIndex { home: Some("nfd".into()), ..FeatureIndex::default() };
        index.set("gpu/labels", Some(("node".into(), Features::default())));
        assert_eq!(index.of("node"), None);
        for (key, vendor) in [("nfd/z", "worker"), ("a/b", "last"), ("b/a", "other")] {
            index.set(key, Some(("node".into(), features(vendor, &[]))));
        }
        assert_eq!(index.of("node"), Some(&features("last", &[])));
    }

    #[test]
    fn instances_are_appended() {
        let device = |vendors: &[&str]| -> Features {
            let all: Value =
                vendors.iter().map(|it| json!({"attributes": {"vendor": it}})).collect();
            from_value(json!({"instances": {"pci.device": {"elements": all}}})).unwrap()
        };
        assert_eq!(device(&["b"]).merged(device(&["a", "b"])), device(&["b", "a", "b"]));
    }

    #[test]
    fn what_two_nodes_have_in_common_is_stored_once() {
        let (a, b) = (features("Intel", &["xfs"]), features("Intel", &["nvme"]));
        let shared = |name: &str| {
            let name = Name::from(name.to_owned());
            std::ptr::eq(a.get(&name).unwrap(), b.get(&name).unwrap())
        };
        assert_eq!((shared("cpu.model"), shared("kernel.loadedmodule")), (true, false));
    }

    #[test]
    fn a_table_of_any_size_finds_its_own_names_and_no_others() {
        for size in [0, 1, 2, 500] {
            let table = NameTable::of((0..size).map(|n: u32| (n.to_string(), n)).collect(), |n| n);
            for n in 0..size + 20 {
                assert_eq!(table.get(&n.to_string().into()), (n < size).then_some(&n));
            }
        }
    }
}
