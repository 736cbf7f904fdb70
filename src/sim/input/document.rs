//! Reads the objects of a file.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use kube::core::{DynamicObject, ObjectMeta, ResourceExt};
use serde::{Deserialize, de};
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::{Arrival, Error, Origin, abridged};
use crate::{
    api::{files, names},
    disk,
    model::Labels,
};

pub struct SourceFile {
    pub name: String,
    pub text: String,
}

/// A cause, after the path of the faulty field and a colon if that is known.
pub struct Fault(pub String);

impl Fault {
    pub fn at(path: &str, cause: impl fmt::Display) -> Self {
        Self(format!("{path}: {cause}"))
    }

    pub fn in_annotation(key: &str, cause: impl fmt::Display) -> Self {
        Self::at(&format!("metadata.annotations.{key}"), cause)
    }
}

/// The value of an annotation, if the object has it.
pub fn annotation<T>(
    object: &DynamicObject,
    key: &str,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, Fault> {
    let text = object.annotations().get(key);
    text.map(|it| parse(it).map_err(|why| Fault::in_annotation(key, why))).transpose()
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

/// Labels and the like are typed, so that an unquoted `1.10` stays the text that it is.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", expecting = "a Kubernetes object")]
struct WrittenObject {
    api_version: String,
    kind: String,
    metadata: Option<WrittenMetadata>,
    spec: Value,
    status: Value,
    data: Option<Labels>,
    value: Value,
    global_default: Value,
    items: Option<Vec<Spanned<WrittenObject>>>,
    // The sections of Kueue's Configuration.
    admission_fair_sharing: Value,
    fair_sharing: Value,
    feature_gates: Value,
    integrations: Value,
    manage_jobs_without_queue_name: Value,
    managed_jobs_namespace_selector: Value,
    resources: Value,
    wait_for_pods_ready: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WrittenMetadata {
    name: Option<String>,
    generate_name: Option<String>,
    namespace: Option<String>,
    labels: Option<BTreeMap<String, Option<String>>>,
    annotations: Option<BTreeMap<String, Option<String>>>,
    owner_references: Option<Vec<k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference>>,
    #[serde(flatten)]
    other: BTreeMap<String, de::IgnoredAny>,
}

#[derive(Clone)]
pub struct ManifestObject {
    pub origin: Origin,
    pub api_version: String,
    pub kind: String,
    pub body: DynamicObject,
    /// The fields of its metadata that Kubernetes does not have.
    pub unknown_fields: Vec<String>,
    /// Set if it stands for several objects that are otherwise the same.
    pub arrivals: Vec<Arrival>,
    /// Its place among the objects of the scenario.
    pub position: usize,
}

impl ManifestObject {
    /// The manifest needs a kind, a name and a namespace.
    pub fn of(origin: Origin, manifest: Value, position: usize) -> Result<Self, Fault> {
        let (kind, api_version) =
            (manifest["kind"].as_str().unwrap_or_default().into(), String::new());
        let body = serde_json::from_value(manifest)?;
        Ok(Self {
            origin,
            api_version,
            kind,
            body,
            unknown_fields: vec![],
            arrivals: vec![],
            position,
        })
    }
}

/// What the API server writes.
const OTHER_METADATA: [&str; 9] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The fields of its spec that `Spec` does not have, each in a note.
pub fn unknown_fields<Spec: de::DeserializeOwned>(object: &DynamicObject) -> Vec<String> {
    let mut found = Vec::new();
    let note = |path: serde_ignored::Path<'_>| {
        let path = path.to_string().replace("?.", "");
        found.push(format!("ignoring the unknown field spec.{path}"));
    };
    // Faults in the fields that matter are found when those are decoded.
    let _: Result<Spec, _> = serde_ignored::deserialize(&object.data["spec"], note);
    found
}

impl SourceFile {
    pub fn read(path: &Path) -> Result<Arc<Self>, Error> {
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("csv")) {
            let cause = "a CSV file is no manifest. Name it under `traces` in a Simulation";
            return Err(Error::in_file(path, cause));
        }
        let text = disk::read(path, disk::MOST_BYTES).map_err(|it| Error::in_file(path, it))?;
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        Ok(Arc::new(Self { name, text }))
    }

    pub fn error(&self, cause: impl fmt::Display) -> Error {
        Error(format!("{}: {}", self.name, abridged(cause.to_string())))
    }

    /// Lists are replaced by their items. Only one document is in memory at a time.
    pub(super) fn for_each_object(
        self: &Arc<Self>,
        mut take: impl FnMut(ManifestObject) -> Result<(), Error>,
    ) -> Result<(), Error> {
        files::for_each_document(&self.text, |document| {
            self.open(document.map_err(|it| self.error(it))?, "", &mut take)
        })
    }

    /// The items of a list such as PodList need not repeat their kind.
    fn open(
        self: &Arc<Self>,
        document: Spanned<WrittenObject>,
        implied: &str,
        take: &mut dyn FnMut(ManifestObject) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let Spanned { value: document, referenced: start, .. } = document;
        if let Some(implied) = document.kind.strip_suffix("List") {
            return document
                .items
                .into_iter()
                .flatten()
                .try_for_each(|it| self.open(it, implied, take));
        }
        let (line, column) = (start.line(), start.column());
        let kind = if document.kind.is_empty() { implied.into() } else { document.kind };
        let own = document.metadata.unwrap_or_default();
        let texts = |all: Option<BTreeMap<_, Option<_>>>| {
            Some(all?.into_iter().map(|(key, value)| (key, value.unwrap_or_default())).collect())
        };
        let generated =
            own.generate_name.map(|it| it + &names::hash(&format!("{line}:{column}"))[..5]);
        let metadata = ObjectMeta {
            name: own.name.or(generated),
            namespace: own.namespace.filter(|it| !it.is_empty()).or(Some("default".into())),
            labels: texts(own.labels),
            annotations: texts(own.annotations),
            owner_references: own.owner_references,
            ..ObjectMeta::default()
        };
        let mut data = json!({"data": document.data});
        (data["spec"], data["status"]) =
            (without_nulls(document.spec), without_nulls(document.status));
        (data["value"], data["globalDefault"]) = (document.value, document.global_default);
        if kind == "Configuration" {
            data = json!({
                "apiVersion": document.api_version,
                "admissionFairSharing": document.admission_fair_sharing,
                "fairSharing": document.fair_sharing,
                "featureGates": document.feature_gates,
                "integrations": document.integrations,
                "manageJobsWithoutQueueName": document.manage_jobs_without_queue_name,
                "managedJobsNamespaceSelector": document.managed_jobs_namespace_selector,
                "resources": document.resources,
                "waitForPodsReady": document.wait_for_pods_ready,
            });
        }
        let title = format!("{kind} {}", metadata.name.as_deref().unwrap_or_default());
        let origin = Origin {
            source: self.clone(),
            start: Some((line, column)),
            title: title.trim().into(),
        };
        let is_unknown = |key: &String| !OTHER_METADATA.contains(&key.as_str());
        let unknown_fields = own.other.into_keys().filter(is_unknown).collect();
        let (api_version, body) =
            (document.api_version, DynamicObject { types: None, metadata, data });
        let (arrivals, position) = (vec![], 0);
        take(ManifestObject { origin, api_version, kind, body, unknown_fields, arrivals, position })
    }
}

/// For Kubernetes, a field with nothing after it is absent.
fn without_nulls(mut value: Value) -> Value {
    match &mut value {
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            fields.values_mut().for_each(|it| *it = without_nulls(it.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|it| *it = without_nulls(it.take())),
        _ => {}
    }
    value
}
