//! Pods that differ only in name, arrival and run time share one manifest, and each has a row in it.

use super::Distribution;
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
    #[allow(dead_code)]
    pub fn new(name: &str, position: usize, submit_at: Time, run_for: Option<Time>) -> Self {
        let run_for = run_for.map(Distribution::Fixed);
        Self { name: name.into(), submit_at, run_for, position, annotations: [None, None] }
    }
}
