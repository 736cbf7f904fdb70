//! The features of many nodes, in a form that can be stored and that states nothing twice.

use std::ptr;

use foldhash::{HashMap, HashSet};
use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::{Feature, Features, Name, NameTable, Text};

/// Ascending places in [`PackedFeatures::elements`], each as its distance from the one before.
/// Small numbers compress far better than the places would.
type Table = Vec<u32>;

#[derive(Serialize, Deserialize)]
pub struct PackedFeatures {
    /// Every name and value, in order. A flag's value is empty.
    elements: Vec<(String, String)>,
    features: Vec<PackedFeature>,
    /// For each NodeFeature, places in `features`.
    sets: Vec<Vec<usize>>,
}

/// A feature's name, flags, attributes and instances.
#[derive(Serialize, Deserialize)]
struct PackedFeature(String, Option<Table>, Option<Table>, Option<Vec<Table>>);

type Element<'a> = (&'a str, &'a str);

fn flags(table: &NameTable<()>) -> impl Iterator<Item = Element<'_>> {
    table.names().map(|name| (name, ""))
}

fn values(table: &NameTable<Text>) -> impl Iterator<Item = Element<'_>> {
    table.iter().map(|(name, value)| (name, value.as_str()))
}

fn elements(feature: &Feature) -> impl Iterator<Item = Element<'_>> {
    let instances = feature.instances.iter().flatten().map(|it| &**it);
    let tables = feature.attributes.iter().chain(instances);
    feature.flags.iter().flat_map(flags).chain(tables.flat_map(values))
}

impl PackedFeatures {
    pub fn of<'a>(all: impl Iterator<Item = &'a Features>) -> Self {
        let (mut distinct, mut numbers) = (Vec::new(), HashMap::default());
        let mut number = |(name, feature): (&'a str, &'a ArcIntern<Feature>)| {
            // Equal features share an address.
            *numbers.entry((name, ptr::from_ref::<Feature>(feature))).or_insert_with(|| {
                distinct.push((name, &**feature));
                distinct.len() - 1
            })
        };
        let sets = all.map(|features| features.0.iter().map(&mut number).collect()).collect();

        let mut sorted =
            Vec::from_iter(HashSet::from_iter(distinct.iter().flat_map(|it| elements(it.1))));
        sorted.sort_unstable();
        let places = HashMap::from_iter(sorted.iter().copied().zip(0..));
        let table = |elements: &mut dyn Iterator<Item = Element<'a>>| {
            let (mut table, mut last) = (Table::from_iter(elements.map(|it| places[&it])), 0);
            table.sort_unstable();
            table.iter_mut().for_each(|it| *it -= std::mem::replace(&mut last, *it));
            table
        };
        let pack = |(name, feature): (&str, &'a Feature)| {
            let instances = feature.instances.as_ref();
            PackedFeature(
                name.into(),
                feature.flags.as_ref().map(|it| table(&mut flags(it))),
                feature.attributes.as_ref().map(|it| table(&mut values(it))),
                instances.map(|all| all.iter().map(|it| table(&mut values(it))).collect()),
            )
        };
        Self {
            features: distinct.into_iter().map(pack).collect(),
            elements: sorted.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            sets,
        }
    }

    /// In the order in which they were packed. `None` if a place is out of range.
    pub fn unpack(self) -> Option<Vec<Features>> {
        let intern = |(name, value)| (Name::from(name), Text::new(value));
        let elements = Vec::from_iter(self.elements.into_iter().map(intern));
        let values = |table: Table| unpack_table(table, &elements, Text::clone);
        let instances = |all: Vec<Table>| -> Option<Vec<_>> {
            all.into_iter().map(|it| values(it).map(ArcIntern::new)).collect()
        };
        let mut features = Vec::new();
        for PackedFeature(name, flags, attributes, devices) in self.features {
            let feature = Feature {
                flags: if_present(flags, |it| unpack_table(it, &elements, |_| ()))?,
                attributes: if_present(attributes, values)?,
                instances: if_present(devices, instances)?,
            };
            features.push((Name::from(name), ArcIntern::new(feature)));
        }
        let set = |places: Vec<usize>| {
            let own = places.into_iter().map(|it| features.get(it).cloned());
            Some(Features(NameTable::sorted(own.collect::<Option<_>>()?)))
        };
        self.sets.into_iter().map(set).collect()
    }
}

/// The outer `None` is a failure.
fn if_present<P, T>(packed: Option<P>, unpack: impl Fn(P) -> Option<T>) -> Option<Option<T>> {
    packed.map_or(Some(None), |it| unpack(it).map(Some))
}

fn unpack_table<V>(
    table: Table,
    elements: &[(Name, Text)],
    value: fn(&Text) -> V,
) -> Option<NameTable<V>> {
    let (mut place, mut entries) = (0, Vec::with_capacity(table.len()));
    for distance in table {
        place += distance as usize;
        let (name, text) = elements.get(place)?;
        entries.push((name.clone(), value(text)));
    }
    Some(NameTable::sorted(entries.into()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn the_nodes_of_all_of_nfds_vectors_come_back_whole() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/nfd-vectors.jsonl");
        let of_case = |line| serde_json::from_str::<Value>(line).unwrap()["features"].take();
        let vectors = std::fs::read_to_string(path).unwrap();
        let empty = json!({"flags": {"none": null, "empty": {"elements": {}}}});
        let all = vectors.lines().map(of_case).chain([empty, json!(null)]);
        let all: Vec<Features> = all.map(|it| from_value(it).unwrap()).collect();
        let stored = json!(PackedFeatures::of(all.iter()));
        assert_eq!(from_value::<PackedFeatures>(stored).unwrap().unpack(), Some(all));
    }

    #[test]
    fn a_place_that_is_out_of_range_spoils_the_whole() {
        for (table, set, is_whole) in [([0, 1], 0, true), ([1, 1], 0, false), ([0, 1], 1, false)] {
            let (elements, features) = ([["a", ""], ["b", ""]], json!([["f", table, null, null]]));
            let stored = json!({"elements": elements, "features": features, "sets": [[set]]});
            assert_eq!(from_value::<PackedFeatures>(stored).unwrap().unpack().is_some(), is_whole);
        }
    }
}
