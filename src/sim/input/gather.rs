//! Reads the objects of all files. A later one replaces any earlier one of its kind and name.

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;

use super::{
    Arrival, Error, Origin, Scenario, SourceFile, changes, document::ManifestObject, jobs,
    notes::Notes,
};
use crate::{
    api::files::Nodes,
    snapshot::{KindEntry, Scope},
};

#[derive(Default)]
pub struct Gathered {
    /// In order. Pods that are alike are one object, with an [`Arrival`] for each.
    pub objects: Vec<ManifestObject>,
    /// What the NodeFeatures say.
    pub published: Nodes,
    /// How the files of a comparison differ from those before them.
    pub changes: Vec<String>,
}

#[derive(Default)]
struct Gatherer {
    found: Gathered,
    /// The position of each kind and name.
    positions: HashMap<Box<str>, usize>,
    /// By position: the index of the object that has it now.
    holders: Vec<usize>,
    /// The object that stands for all pods of this text, in the file at hand.
    shared: HashMap<String, usize>,
}

pub fn gather(scenario: &Scenario, notes: &mut Notes) -> Result<Gathered, Error> {
    let (mut gatherer, mut is_empty) = (Gatherer::default(), scenario.nodes.is_empty());
    for (index, source) in scenario.sources.iter().enumerate() {
        let is_compared = scenario.compared_from.is_some_and(|it| index >= it);
        is_empty &= !gatherer.read(source, is_compared, notes)?;
    }
    if let Some(source) = scenario.sources.first().filter(|_| is_empty) {
        return Err(source.error("it is empty"));
    }
    let Gatherer { mut found, holders, .. } = gatherer;
    let mut indices = 0..;
    found.objects.retain_mut(|object| {
        let (index, is_shared) = (indices.next(), !object.arrivals.is_empty());
        object.arrivals.retain(|it| Some(holders[it.position]) == index);
        if is_shared {
            !object.arrivals.is_empty()
        } else {
            Some(holders[object.position]) == index
        }
    });
    found.objects.sort_by_key(|it| it.position);
    Ok(found)
}

impl Gatherer {
    /// Returns whether the file has any object.
    fn read(
        &mut self,
        source: &Arc<SourceFile>,
        is_compared: bool,
        notes: &mut Notes,
    ) -> Result<bool, Error> {
        let (mut count, mut has_features) = (0, false);
        self.shared.clear();
        source.for_each_object(|object| {
            count += 1;
            has_features |= object.kind == "NodeFeature";
            if object.kind == "NodeFeature" { Ok(()) } else { self.add(object, is_compared, notes) }
        })?;
        if has_features {
            self.found.published.read(&source.text).map_err(|it| source.error(it))?;
        }
        if count == 0 {
            notes.add(&Origin::whole(source.clone()), "it is empty");
        }
        Ok(count > 0)
    }

    fn add(
        &mut self,
        mut object: ManifestObject,
        is_compared: bool,
        notes: &mut Notes,
    ) -> Result<(), Error> {
        let ManifestObject { origin, kind, body, unknown_fields, .. } = &object;
        for field in unknown_fields {
            notes.add(origin, format!("ignoring the unknown field metadata.{field}"));
        }
        let is_namespaced = kind == "Pod"
            || jobs::KINDS.contains(&kind.as_str())
            || KindEntry::named(kind).any(|it| it.scope != Scope::Cluster);
        let namespace = body.namespace().filter(|_| is_namespaced).unwrap_or_default();
        let mut position = self.holders.len();
        // Each Simulation changes only what it sets, so none replaces another.
        if kind != "Simulation" && !kind.is_empty() {
            let key = format!("{kind}/{namespace}/{}", body.name_any());
            position = *self.positions.entry(key.into()).or_insert(position);
        }
        let earlier = self.holders.get(position).map(|&it| &self.found.objects[it]);
        if earlier.is_some_and(|it| Arc::ptr_eq(&it.origin.source, &origin.source)) {
            return Err(origin.error_at("metadata.name", "the file has another of this name"));
        } else if earlier.is_some() && kind == "Pod" {
            notes.add(origin, "it replaces an earlier pod of its name");
        }
        if is_compared {
            self.found.changes.extend(changes::between(earlier, &object));
        }

        object.position = position;
        let mut index = self.found.objects.len();
        if let Some(arrival) = Arrival::take_from(&mut object) {
            let name = object.body.metadata.name.take();
            let text = serde_json::to_string(&object.body).unwrap_or_default();
            object.body.metadata.name = name;
            index = *self.shared.entry(text).or_insert(index);
            self.found.objects.get_mut(index).unwrap_or(&mut object).arrivals.push(arrival);
        }
        if index == self.found.objects.len() {
            self.found.objects.push(object);
        }
        self.holders.resize(self.holders.len().max(position + 1), index);
        self.holders[position] = index;
        Ok(())
    }
}
