//! From files to a cluster and its pods.

mod arrival;
mod catalog;
mod changes;
mod document;
mod gather;
mod jobs;
mod load;
mod nodes;
mod notes;
mod origin;
mod overrides;
mod pod_notes;
mod pods;
mod settings;
mod trace;
mod work;

use std::{fmt, path::Path, sync::Arc};

pub use self::{
    arrival::Arrival,
    catalog::Catalog,
    document::{Fault, SourceFile},
    load::{Loaded, Remarks, Setup, load},
    nodes::{Dialect, NodeManifest},
    origin::Origin,
    overrides::Variable,
    pods::{PodManifest, Port},
    settings::{Settings, Weights},
};
pub use crate::model::distribution::{Distribution, LONGEST, duration};
use crate::{disk, model::Quantity};

/// A parser may quote all that it could not read, which can be a whole file.
const LONGEST_MESSAGE: usize = 400;

/// Manifests and a seed. An object replaces any earlier one of its kind and name.
#[derive(Clone, Default)]
pub struct Scenario {
    pub(crate) sources: Vec<Arc<SourceFile>>,
    /// From a configuration of k8s-cluster-simulator.
    pub(crate) nodes: Vec<NodeManifest>,
    pub(crate) seed: u64,
    pub(crate) allows_unsupported: bool,
    /// The first of the sources that a comparison has added.
    pub(crate) compared_from: Option<usize>,
    pub(crate) overrides: Vec<(Variable, Quantity)>,
}

impl Scenario {
    /// Adds a file, the manifests in and below a folder, or with `-` standard input.
    pub fn with_path(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        for file in disk::expand(path).map_err(|it| Error::in_file(path, it))? {
            self.sources.push(SourceFile::read(&file)?);
        }
        Ok(self)
    }

    /// Adds YAML or JSON manifests. `name` stands for them in errors.
    #[must_use]
    pub fn with_text(mut self, name: &str, text: &str) -> Self {
        self.sources.push(Arc::new(SourceFile { name: name.into(), text: text.into() }));
        self
    }

    /// The seed decides random arrivals and run times, and ties between nodes. It is 0 by default.
    #[must_use]
    pub fn with_seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Settings that are not simulated are then ignored, each with a note, and are no error.
    #[must_use]
    pub fn allow_unsupported(self) -> Self {
        Self { allows_unsupported: true, ..self }
    }
}

/// Input that cannot be read, is faulty, or needs something that is not simulated.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    pub(crate) fn in_file(path: &Path, cause: impl fmt::Display) -> Self {
        Self(format!("cannot read {}: {cause}", path.display()))
    }
}

/// Leaves out the middle of a long message, as the cause and the line can be at either end.
fn abridged(text: String) -> String {
    if text.len() <= LONGEST_MESSAGE {
        return text;
    }
    let [head, tail] = [LONGEST_MESSAGE / 2, text.len() - LONGEST_MESSAGE / 3];
    format!(
        "{} … {}",
        &text[..text.floor_char_boundary(head)],
        &text[text.floor_char_boundary(tail)..]
    )
}
