//! Reads once what the controller watches.

use std::collections::BTreeMap;

use anyhow::Result;
use kube::{ResourceExt, api::DynamicObject};

use super::output::tell;
use crate::{
    api::{self, Decoded, kinds::Kind, names},
    client::{Error, Kubernetes, Selector},
    compat::{FeatureIndex, SpecIndex},
};

#[derive(Clone, Copy)]
pub struct Reader<'a>(pub &'a Kubernetes);

impl Reader<'_> {
    /// Like the controller, this goes on without an object that it cannot read.
    pub async fn list<T>(
        self,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        decode: fn(&DynamicObject) -> Decoded<T>,
    ) -> Result<Vec<T>, Error> {
        let mut all = Vec::new();
        let keep = |object| all.extend(readable(&object, decode));
        self.0.list(kind, namespace, selector, keep).await?;
        Ok(all)
    }

    /// `None` if Node Feature Discovery is not installed.
    pub async fn features(
        self,
        namespace: &str,
        selector: &Selector,
    ) -> Result<Option<FeatureIndex>, Error> {
        let mut index = FeatureIndex::default();
        let add = |object: DynamicObject| {
            index.set(
                &object.name_any(),
                readable(&object, api::compatibility::decode_node_feature),
            );
        };
        match self.0.list(Kind::NodeFeature, namespace, selector, add).await {
            Err(error) if error.code() == Some(404) => Ok(None),
            outcome => outcome.map(|_| Some(index)),
        }
    }

    pub async fn specs(self, namespace: &str) -> Result<SpecIndex, Error> {
        let selector = Selector::labels(names::SPEC_LABEL);
        let mut index = SpecIndex::default();
        for binding in self
            .list(Kind::ConfigMap, namespace, &selector, api::compatibility::decode_spec)
            .await?
        {
            index.set(&binding.spec.origin.clone(), Some(binding));
        }
        Ok(index)
    }

    /// By name, the extended resource that each provides. A cluster without DRA has none.
    pub async fn device_classes(&self) -> Result<BTreeMap<String, String>, Error> {
        let decode = |it: &DynamicObject| Ok((it.name_any(), api::node::decode_device_class(it)?));
        match self.list(Kind::DeviceClass, "", &Selector::default(), decode).await {
            Err(error) if error.code() == Some(404) => Ok(BTreeMap::new()),
            classes => classes.map(BTreeMap::from_iter),
        }
    }
}

fn readable<T>(object: &DynamicObject, decode: fn(&DynamicObject) -> Decoded<T>) -> Option<T> {
    let note = |error: &_| tell("note", &format!("ignoring {}: {error}", object.name_any()));
    decode(object).inspect_err(note).ok()
}
