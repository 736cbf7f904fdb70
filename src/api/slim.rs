//! Objects as the API server sends them, read without their managed fields.
//!
//! Those are half of a small object's bytes and most of its allocations.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{
    FieldsV1, ManagedFieldsEntry, OwnerReference, Time,
};
use kube::{
    Resource,
    api::{ApiResource, DynamicObject, ObjectMeta, TypeMeta},
    core::DynamicResourceScope,
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, Visitor},
};
use serde_json::{Map, json, value::RawValue};

use super::names::RESUBMIT_ANNOTATION;

/// The name of [`RawObject::unlisted`], which no real object can have.
pub const UNLISTED: &str = "%";

/// An object that is left as text, so that only one of a page need be unpacked at a time.
///
/// In a watch event it can be read only if `type` comes first, as the API server always has it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
pub struct RawObject {
    /// Only the name, namespace and resource version.
    metadata: ObjectMeta,
    text: Box<RawValue>,
}

impl RawObject {
    /// Stands in a watch for all the objects that may not be listed.
    pub fn unlisted() -> serde_json::Result<Self> {
        serde_json::value::to_raw_value(&json!({"metadata": {"name": UNLISTED}}))?.try_into()
    }

    pub fn text(&self) -> &str {
        self.text.get()
    }

    /// Of the managed fields, it keeps only whether anyone has set `spec.nodeName` and, for a pod
    /// that may be created again, who has written which of its labels and annotations.
    pub fn parse(&self) -> serde_json::Result<DynamicObject> {
        self.text.deserialize_map(ObjectVisitor)
    }
}

impl TryFrom<Box<RawValue>> for RawObject {
    type Error = serde_json::Error;

    fn try_from(text: Box<RawValue>) -> Result<Self, Self::Error> {
        Ok(Self { metadata: serde_json::from_str::<Receipt>(text.get())?.into(), text })
    }
}

impl Resource for RawObject {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::kind(resource)
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::group(resource)
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::version(resource)
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        DynamicObject::plural(resource)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// The name and version of an object, which is all that we need of the response to a write.
#[derive(Deserialize)]
pub struct Receipt {
    metadata: Versioned,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Versioned {
    name: Option<String>,
    namespace: Option<String>,
    resource_version: Option<String>,
}

impl From<Receipt> for ObjectMeta {
    fn from(receipt: Receipt) -> Self {
        let Versioned { name, namespace, resource_version } = receipt.metadata;
        Self { name, namespace, resource_version, ..Self::default() }
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SlimMetadata {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    uid: Option<String>,
    resource_version: Option<String>,
    generation: Option<i64>,
    creation_timestamp: Option<Time>,
    deletion_timestamp: Option<Time>,
    deletion_grace_period_seconds: Option<i64>,
    labels: Option<BTreeMap<String, String>>,
    annotations: Option<BTreeMap<String, String>>,
    owner_references: Option<Vec<OwnerReference>>,
    finalizers: Option<Vec<String>>,
    managed_fields: Option<Vec<Manager>>,
}

#[derive(Deserialize)]
struct Manager {
    manager: Option<String>,
    #[serde(rename = "fieldsV1", default)]
    fields: ManagedFields,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct ManagedFields {
    #[serde(rename = "f:metadata")]
    metadata: MetadataFields,
    #[serde(rename = "f:spec")]
    spec: SpecFields,
}

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
struct MetadataFields {
    #[serde(rename = "f:labels")]
    labels: BTreeMap<String, Present>,
    #[serde(rename = "f:annotations")]
    annotations: BTreeMap<String, Present>,
}

#[derive(Default, Deserialize, Serialize)]
struct SpecFields {
    #[serde(rename = "f:nodeName", skip_serializing_if = "Option::is_none")]
    node_name: Option<Present>,
    #[serde(rename = "f:containers", skip_serializing_if = "Option::is_none")]
    containers: Option<Present>,
}

/// A field, without whatever lies below it.
#[derive(Deserialize, Serialize)]
struct Present {}

impl From<SlimMetadata> for ObjectMeta {
    fn from(slim: SlimMetadata) -> Self {
        let may_be_copied = slim.annotations.iter().any(|it| it.contains_key(RESUBMIT_ANNOTATION));
        let managers = slim.managed_fields.into_iter().flatten();
        let managers = managers.filter(|it| may_be_copied || it.fields.spec.node_name.is_some());
        let entry = |Manager { manager, fields }| {
            let fields_v1 = Some(FieldsV1(json!(fields)));
            ManagedFieldsEntry { manager, fields_v1, ..ManagedFieldsEntry::default() }
        };
        let managed_fields = Some(Vec::from_iter(managers.map(entry))).filter(|it| !it.is_empty());
        Self {
            name: slim.name,
            generate_name: slim.generate_name,
            namespace: slim.namespace,
            uid: slim.uid,
            resource_version: slim.resource_version,
            generation: slim.generation,
            creation_timestamp: slim.creation_timestamp,
            deletion_timestamp: slim.deletion_timestamp,
            deletion_grace_period_seconds: slim.deletion_grace_period_seconds,
            labels: slim.labels,
            annotations: slim.annotations,
            owner_references: slim.owner_references,
            finalizers: slim.finalizers,
            managed_fields,
            self_link: None,
        }
    }
}

/// Written by hand, since `#[serde(flatten)]` would build every value twice.
struct ObjectVisitor;

impl<'de> Visitor<'de> for ObjectVisitor {
    type Value = DynamicObject;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a Kubernetes object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut sections: A) -> Result<Self::Value, A::Error> {
        let (mut api_version, mut kind) = (None, None);
        let (mut metadata, mut data) = (SlimMetadata::default(), Map::new());
        while let Some(key) = sections.next_key::<String>()? {
            match key.as_str() {
                "apiVersion" => api_version = sections.next_value()?,
                "kind" => kind = sections.next_value()?,
                "metadata" => metadata = sections.next_value()?,
                _ => drop(data.insert(key, sections.next_value()?)),
            }
        }
        let types = api_version.zip(kind).map(|(api_version, kind)| TypeMeta { api_version, kind });
        Ok(DynamicObject { types, metadata: metadata.into(), data: data.into() })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::api::{object, pod};

    fn slim(value: &Value) -> DynamicObject {
        serde_json::from_str::<RawObject>(&value.to_string()).unwrap().parse().unwrap()
    }

    #[test]
    fn nothing_is_lost_but_the_managed_fields() {
        let mut whole = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": "a-1",
                "generateName": "a-",
                "namespace": "ns",
                "uid": "u",
                "resourceVersion": "7",
                "generation": 2,
                "creationTimestamp": "2026-01-01T00:00:00Z",
                "deletionTimestamp": "2026-01-02T00:00:00Z",
                "deletionGracePeriodSeconds": 30,
                "labels": {"a": "b"},
                "annotations": {"c": "\"d\""},
                "ownerReferences": [{"apiVersion": "v1", "kind": "Pod", "name": "o", "uid": "p"}],
                "finalizers": ["f"],
            },
            "spec": {"priority": 1},
            "fromALaterVersion": [null],
        });
        let expected = object(whole.clone());
        whole["metadata"]["managedFields"] = json!([{"fieldsV1": {"f:spec": {".": {}}}}, {}]);
        assert_eq!(slim(&whole), expected);
    }

    #[test]
    fn a_pod_still_shows_whether_its_creator_named_its_node() {
        for (field, expected) in [("f:nodeName", true), ("f:nodeSelector", false)] {
            let managers = json!([{"fieldsV1": {}}, {"fieldsV1": {"f:spec": {field: {}}}}]);
            let object = slim(&json!({"metadata": {"managedFields": managers}}));
            assert_eq!(pod::decode(&object).unwrap().named_its_node, expected);
        }
    }
}
