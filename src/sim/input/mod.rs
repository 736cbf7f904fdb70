//! From files to a cluster and its pods.

mod arrival;
mod distribution;
mod document;
mod load;
mod nodes;
mod origin;
mod pods;
mod settings;

use std::{fmt, path::Path, sync::Arc};

pub use self::{
    arrival::Arrival,
    distribution::{Distribution, LONGEST, duration},
    document::{Fault, SourceFile},
    load::{Catalog, Loaded, Setup, load},
    nodes::{Dialect, NodeManifest},
    origin::Origin,
    pods::{PodManifest, Port},
    settings::{Settings, Weights},
};
use crate::disk;

/// Manifests and a seed. An object replaces any earlier one of its kind and name.
#[derive(Clone, Default)]
pub struct Scenario {
    pub(crate) sources: Vec<Arc<SourceFile>>,
    /// From a configuration of k8s-cluster-simulator.
    pub(crate) nodes: Vec<NodeManifest>,
    pub(crate) seed: u64,
    pub(crate) allows_unsupported: bool,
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
