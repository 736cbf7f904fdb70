//! Pods that differ only in name, arrival and run time share one manifest, and each has a row in it.

use kube::ResourceExt;

use super::{Distribution, document::ManifestObject, duration};
use crate::{api::names, sim::Time};

/// The annotations that may differ between the pods of one manifest.
pub const OWN_ANNOTATIONS: [&str; 2] = [names::SUBMIT_AT_ANNOTATION, names::RUN_FOR_ANNOTATION];

#[derive(Clone)]
pub struct Arrival {
    pub name: Box<str>,
    pub submit_at: Time,
    /// `None` if it is that of the manifest.
    pub run_for: Option<Distribution>,
    /// Its place in its file. Of those that arrive together, the lowest is first.
    pub position: usize,
    /// [`OWN_ANNOTATIONS`] as they were written, for plugins.
    pub(super) annotations: [Option<Box<str>>; 2],
}

impl Arrival {
    /// Takes a pod's own annotations off it, unless it is of a sort that shares no manifest.
    pub(super) fn take_from(pod: &mut ManifestObject) -> Option<Self> {
        let (name, annotations) = (pod.body.name_any(), pod.body.annotations());
        let special =
            [names::COPIES_ANNOTATION, names::PHASES_ANNOTATION, names::GROUP_TOTAL_ANNOTATION];
        if pod.kind != "Pod"
            || name.is_empty()
            || special.iter().any(|it| annotations.contains_key(*it))
        {
            return None;
        }
        // A faulty value stays where it is, and is reported with its line later.
        let [submit_at, run_for] = OWN_ANNOTATIONS.map(|it| annotations.get(it));
        let submit_at = submit_at.map_or(Ok(0), |it| duration(it)).ok()?;
        let run_for = run_for.map(|it| it.parse()).transpose().ok()?;
        let annotations =
            OWN_ANNOTATIONS.map(|it| pod.body.annotations_mut().remove(it).map(Into::into));
        Some(Self { name: name.into(), submit_at, run_for, position: pod.position, annotations })
    }

    pub fn new(name: &str, position: usize, submit_at: Time, run_for: Option<Time>) -> Self {
        let run_for = run_for.map(Distribution::Fixed);
        Self { name: name.into(), submit_at, run_for, position, annotations: [None, None] }
    }
}
