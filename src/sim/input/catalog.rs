//! Fills in a pod's defaults, as the API server would, and decides who runs it.

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;

use super::{
    Distribution, Error, Fault, PodManifest, SourceFile, document::ManifestObject, notes::Notes,
    pods::form_groups,
};
use crate::{api::names, model::unknown_values};

const ANNOTATIONS: [&str; 6] = [
    names::PHASES_ANNOTATION,
    names::COPIES_ANNOTATION,
    names::SUBMIT_AT_ANNOTATION,
    names::SUBMIT_EVERY_ANNOTATION,
    names::RUN_FOR_ANNOTATION,
    names::RESUBMIT_ANNOTATION,
];

#[derive(Default)]
pub struct Catalog {
    pub(super) priorities: BTreeMap<String, i32>,
    pub(super) default_priority: i32,
    pub(super) workload_priorities: BTreeMap<String, i32>,
    pub(super) run_for: Option<Distribution>,
    /// Without it on any node, a pod that has only Kueue's label is Kueue's to run.
    pub(super) has_admission_taint: bool,
    pub(super) allows_unsupported: bool,
}

impl Catalog {
    pub(super) fn complete(
        &self,
        object: &mut ManifestObject,
        notes: &mut Notes,
    ) -> Result<PodManifest, Fault> {
        check_names(object)?;
        let mut manifest = PodManifest::decode(&object.body)?;
        (manifest.arrivals, manifest.position) =
            (std::mem::take(&mut object.arrivals), object.position);
        manifest.arrivals.sort_by_key(|it| (it.submit_at, it.position));
        manifest.arrivals.shrink_to_fit();
        notes.unsupported(&object.origin, unknown_values::in_template(&manifest.pod.template));
        notes.unsupported(
            &object.origin,
            manifest.pod.topology.iter().flat_map(|it| it.unmodelled()),
        );
        let pod = Arc::make_mut(&mut manifest.pod);
        let own = (!object.body.data["spec"]["priority"].is_null()).then_some(pod.priority);
        pod.priority = match pod.priority_class.as_ref().filter(|it| !it.is_empty()) {
            None => own.unwrap_or(self.default_priority),
            Some(class) => self.priorities.get(class).copied().or(own).ok_or_else(|| {
                Fault::at("spec.priorityClassName", format!("there is no PriorityClass {class:?}"))
            })?,
        };
        let class = pod.workload_priority_class.as_ref().filter(|_| pod.queue.is_some());
        let value = class.and_then(|it| self.workload_priorities.get(it));
        manifest.priority = value.copied().unwrap_or(pod.priority);
        let is_tollgates =
            self.has_admission_taint || pod.is_gated() || !pod.released_towards.is_empty();
        manifest.is_kueues = pod.queue.is_some() && pod.has_only_kueues_label && !is_tollgates;
        manifest.run_for = manifest.run_for.or(self.run_for.filter(|_| !manifest.is_background()));
        Ok(manifest)
    }

    pub fn pods_of(&self, text: &str) -> Result<Vec<PodManifest>, Error> {
        let source =
            Arc::new(SourceFile { name: "the submitted manifest".into(), text: text.into() });
        let (mut all, mut origins, mut notes) = (Vec::new(), Vec::new(), Notes::default());
        source.for_each_object(|mut object| {
            if object.kind != "Pod" {
                return Err(object.origin.error_at("kind", "only a Pod can be submitted"));
            }
            // These come after all the scenario's own.
            object.position = usize::MAX;
            all.push(self.complete(&mut object, &mut notes).map_err(|it| object.origin.error(it))?);
            origins.push(object.origin);
            Ok(())
        })?;
        if all.is_empty() {
            return Err(source.error("it is empty"));
        }
        notes.finish(self.allows_unsupported)?;
        form_groups(&mut all).map_err(|(index, fault)| origins[index].error(fault))?;
        all.retain(|it| it.pod.is_live());
        Ok(all)
    }
}

/// A misspelt annotation would silently change the result.
pub fn check_names(object: &ManifestObject) -> Result<(), Fault> {
    if object.body.name_any().is_empty() {
        return Err(Fault::at("metadata.name", "it is missing"));
    }
    for key in object.body.annotations().keys().filter(|it| !ANNOTATIONS.contains(&it.as_str())) {
        let distance =
            |it: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &it.to_lowercase());
        if let Some(meant) = ANNOTATIONS.iter().find(|it| distance(it) <= 1 + it.len() / 20) {
            return Err(Fault::in_annotation(key, format!("did you mean {meant}?")));
        }
    }
    Ok(())
}
