//! Reads once what the controller watches.

use anyhow::Result;
use kube::{ResourceExt, api::DynamicObject};

use super::flags::ClusterFlags;
use crate::{
    api::{self, Decoded, kinds::Kind, names},
    compat::{FeatureIndex, SpecBinding},
    controller::kubernetes::{Error, Kubernetes, Selector},
};

pub struct Reader<'a> {
    pub kubernetes: &'a Kubernetes,
    pub flags: &'a ClusterFlags,
}

impl Reader<'_> {
    /// Like the controller, this goes on without an object that it cannot read.
    pub async fn list<T>(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        decode: fn(&DynamicObject) -> Decoded<T>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        let keep = |object| all.extend(readable(&object, decode));
        self.kubernetes.list(kind, namespace, selector, keep).await?;
        Ok(all)
    }

    pub async fn features(&self, selector: &Selector) -> Result<FeatureIndex, Error> {
        let mut index = FeatureIndex::default();
        let add = |object: DynamicObject| {
            index.set(
                &object.name_any(),
                readable(&object, api::compatibility::decode_node_feature),
            );
        };
        match self
            .kubernetes
            .list(Kind::NodeFeature, &self.flags.nfd_namespace, selector, add)
            .await
        {
            Err(error) if error.code() == Some(404) => {
                eprintln!("note: Node Feature Discovery is not installed");
            }
            other => drop(other?),
        }
        Ok(index)
    }

    pub async fn specs(&self) -> Result<Vec<SpecBinding>, Error> {
        let (namespace, selector) =
            (&self.flags.system_namespace, Selector::labels(names::SPEC_LABEL));
        self.list(Kind::ConfigMap, namespace, &selector, api::compatibility::decode_spec).await
    }
}

fn readable<T>(object: &DynamicObject, decode: fn(&DynamicObject) -> Decoded<T>) -> Option<T> {
    let note = |error: &_| {
        eprintln!("note: {}", super::printable(&format!("ignoring {}: {error}", object.name_any())))
    };
    decode(object).inspect_err(note).ok()
}
