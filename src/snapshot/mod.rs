//! Turns objects of any kind, and the leader's settings, into the parts of a
//! [`ClusterSnapshot`](crate::placement::ClusterSnapshot). No I/O.
//!
//! The controller's watches, the commands' lists and the simulator's files all go through the
//! table in `kinds.rs`. Pods and Workloads are not in it: they are what a snapshot is asked about.

pub mod export;
pub mod jobs;
mod kinds;

use std::collections::BTreeMap;

use kube::{ResourceExt, api::DynamicObject};

pub use self::kinds::KINDS;
use crate::{
    api::{Decoded, kinds::Kind, lease::LeaderSettings},
    compat::{FeatureIndex, ImagePatterns, SpecIndex},
    diagnosis::DataSource,
    model::{Cluster, namespaced},
    placement::{OnDoubt, OnUnknown, Policy},
};

/// Where decoded objects go.
pub struct Stores<'a> {
    pub cluster: &'a mut Cluster,
    pub features: &'a mut FeatureIndex,
    pub specs: &'a mut SpecIndex,
}

/// A decoded object, which stores itself under a key and returns whether that changed anything.
/// Decoding is a step of its own so that it needs no lock, and a failed list stores nothing.
pub type DecodedObject = Box<dyn FnOnce(Stores<'_>, &str) -> bool + Send + Sync>;

/// One row of [`KINDS`].
pub struct KindEntry {
    pub kind: Kind,
    pub scope: Scope,
    /// Only objects with this label count. Empty for all.
    pub label: &'static str,
    /// Only the object of this name counts. Empty for all.
    pub object_name: &'static str,
    /// A field selector. Empty for all.
    pub field: &'static str,
    pub watched: Watched,
    pub listed: Listed,
    /// Whether `tollgate snapshot` prints it and the simulator reads it.
    pub is_simulated: bool,
    name: String,
    decode: Decoder,
    remove: Remover,
}

type Decoder = Box<dyn Fn(&DynamicObject) -> Decoded<DecodedObject> + Send + Sync>;
type Remover = Box<dyn Fn(Stores<'_>, &str) -> bool + Send + Sync>;

/// Where the objects of a kind are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    Cluster,
    AllNamespaces,
    SystemNamespace,
    NfdNamespace,
    KueueNamespace,
}

/// When the controller watches a kind.
#[derive(Clone, Copy, PartialEq)]
pub enum Watched {
    Never,
    Always,
    /// Unless it only serves the scheduler extender.
    WithAdmitter,
    /// Unless it only serves the extender or the admission check.
    WhenQueueing,
    /// Always, but pods are queued without waiting for its first list.
    Last,
}

/// When `explain` and `doctor` list a kind, and what they call it if they may not.
#[derive(Clone, Copy)]
pub enum Listed {
    Never,
    Always(DataSource),
    /// Only if the answer depends on it.
    OnDemand(DataSource),
}

impl KindEntry {
    /// A cluster-scoped kind that queueing needs and the simulator reads. `store` is given `None`
    /// for an object that is gone, and returns whether anything changed.
    fn new<T: Send + Sync + 'static>(
        kind: Kind,
        decode: fn(&DynamicObject) -> Decoded<T>,
        store: impl Fn(Stores<'_>, &str, Option<T>) -> bool + Copy + Send + Sync + 'static,
    ) -> Self {
        Self {
            kind,
            scope: Scope::Cluster,
            label: "",
            object_name: "",
            field: "",
            watched: Watched::WhenQueueing,
            listed: Listed::Never,
            is_simulated: true,
            name: format!("{kind:?}"),
            decode: Box::new(move |object| {
                let value = decode(object)?;
                Ok(Box::new(move |stores, key| store(stores, key, Some(value))))
            }),
            remove: Box::new(move |stores, key| store(stores, key, None)),
        }
    }

    /// The rows for the `kind` field of a manifest.
    pub fn named(kind: &str) -> impl Iterator<Item = &'static Self> {
        KINDS.iter().filter(move |it| it.name == kind)
    }

    pub fn selects(&self, object: &DynamicObject) -> bool {
        self.label.is_empty() || object.labels().contains_key(self.label)
    }

    /// The field selector to list with.
    pub fn fields(&self) -> Option<String> {
        match (self.object_name, self.field) {
            ("", "") => None,
            ("", field) => Some(field.into()),
            (name, _) => Some(format!("metadata.name={name}")),
        }
    }

    /// The namespaces to list in. An empty name stands for all. `nfd` is a list, with commas.
    pub fn namespaces(&self, system: &str, nfd: &str, kueue: &str) -> Vec<String> {
        let names = match self.scope {
            Scope::Cluster | Scope::AllNamespaces => "",
            Scope::SystemNamespace => system,
            Scope::NfdNamespace => nfd,
            Scope::KueueNamespace => kueue,
        };
        names.split(',').map(String::from).collect()
    }

    pub fn key(&self, object: &DynamicObject) -> String {
        match object.namespace().filter(|_| self.scope != Scope::Cluster) {
            Some(namespace) => namespaced(&namespace, &object.name_any()),
            None => object.name_any(),
        }
    }

    pub fn decode(&self, object: &DynamicObject) -> Decoded<DecodedObject> {
        (self.decode)(object)
    }

    /// Stores an object or, with `None`, removes it. Returns whether anything changed.
    pub fn store(&self, stores: Stores<'_>, key: &str, update: Option<DecodedObject>) -> bool {
        match update {
            Some(update) => update(stores, key),
            None => (self.remove)(stores, key),
        }
    }
}

/// NFD's own namespace, which comes first in `--nfd-namespace`.
pub fn nfd_home(namespaces: &str) -> &str {
    namespaces.split(',').next().unwrap_or_default()
}

/// Sets a value, and returns whether that changed it.
fn replace<T: PartialEq>(place: &mut T, value: T) -> bool {
    std::mem::replace(place, value) != *place
}

/// Records or removes a value, and returns whether that changed anything.
pub fn put<T: PartialEq>(map: &mut BTreeMap<String, T>, key: &str, value: Option<T>) -> bool {
    let old = match value {
        Some(value) => map.insert(key.into(), value),
        None => map.remove(key),
    };
    old.as_ref() != map.get(key)
}

impl LeaderSettings {
    pub fn policy(&self) -> Policy {
        Policy {
            admission_taint_key: self.admission_taint_key.clone(),
            on_unknown: if self.holds_unknown { OnUnknown::Hold } else { OnUnknown::Admit },
            on_doubt: if self.holds_doubtful { OnDoubt::Hold } else { OnDoubt::Admit },
            pins_images: self.pins_images,
            scheduler: self.extender_scheduler_name.clone(),
        }
    }

    pub fn unchecked_images(&self) -> ImagePatterns {
        ImagePatterns::new(&self.skip_image_check.join(","))
    }
}
