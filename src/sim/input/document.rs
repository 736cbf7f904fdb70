//! The objects of a file, and the line of anything in them.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use kube::core::{DynamicObject, ObjectMeta, ResourceExt};
use serde::{Deserialize, Deserializer, de};
use serde_json::{Value, json};
use serde_saphyr::Spanned;

use super::Error;
use crate::{
    api::{files, names},
    disk,
    model::Labels,
};

pub struct SourceFile {
    pub name: String,
    pub text: String,
}

/// Where an object starts.
#[derive(Clone)]
pub struct Origin {
    pub source: Arc<SourceFile>,
    /// The line and column. `None` for a file that is one object.
    start: Option<(u64, u64)>,
    /// Its kind and name.
    title: String,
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

pub struct ManifestObject {
    pub origin: Origin,
    pub api_version: String,
    pub kind: String,
    pub body: DynamicObject,
    /// Those of its metadata that Kubernetes does not have.
    pub stray_fields: Vec<String>,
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
        let text = disk::read(path, disk::MOST_BYTES).map_err(|it| Error::in_file(path, it))?;
        let name = if path == "-" { "standard input".into() } else { path.display().to_string() };
        Ok(Arc::new(Self { name, text }))
    }

    pub fn error(&self, cause: impl fmt::Display) -> Error {
        Error(format!("{}: {cause}", self.name))
    }

    /// With Lists opened up.
    pub(super) fn objects(self: &Arc<Self>) -> Result<Vec<ManifestObject>, Error> {
        let documents =
            files::documents::<Spanned<WrittenObject>>(&self.text).map_err(|it| self.error(it))?;
        let mut objects = Vec::new();
        documents.into_iter().for_each(|it| self.open(it, "", &mut objects));
        Ok(objects)
    }

    /// The items of a list such as PodList need not repeat their kind.
    fn open(
        self: &Arc<Self>,
        document: Spanned<WrittenObject>,
        implied: &str,
        all: &mut Vec<ManifestObject>,
    ) {
        let Spanned { value: document, referenced: start, .. } = document;
        if let Some(implied) = document.kind.strip_suffix("List") {
            return document.items.into_iter().flatten().for_each(|it| self.open(it, implied, all));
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
        let title = format!("{kind} {}", metadata.name.as_deref().unwrap_or_default());
        let origin = Origin {
            source: self.clone(),
            start: Some((line, column)),
            title: title.trim().into(),
        };
        let stray = own.other.into_keys().filter(|it| !OTHER_METADATA.contains(&it.as_str()));
        let (api_version, body) =
            (document.api_version, DynamicObject { types: None, metadata, data });
        all.push(ManifestObject { origin, api_version, kind, body, stray_fields: stray.collect() });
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

impl Origin {
    pub fn whole(source: Arc<SourceFile>) -> Self {
        Self { source, start: None, title: String::new() }
    }

    /// This reads the file again, to find the line of the field.
    pub fn error(&self, Fault(fault): Fault) -> Error {
        let documents = files::documents::<Spanned<KeyTree>>(&self.source.text).unwrap_or_default();
        let object = documents
            .iter()
            .find_map(|it| self.start.map_or(Some(it), |start| KeyTree::starting_at(it, start)));
        let line = object.map(|it| KeyTree::line_of(it, &fault)).or(self.start.map(|it| it.0));
        Error(self.located(line, &fault))
    }

    pub fn error_at(&self, path: &str, cause: &str) -> Error {
        self.error(Fault::at(path, cause))
    }

    pub fn note(&self, text: &str) -> String {
        self.located(self.start.map(|it| it.0), text)
    }

    fn located(&self, line: Option<u64>, text: &str) -> String {
        let line = line.map(|it| format!(", line {it}")).unwrap_or_default();
        let title = if self.title.is_empty() { String::new() } else { format!("{}: ", self.title) };
        format!("{}{line}: {title}{text}", self.source.name)
    }
}

/// The keys of a document, each with its line. An item's key is `[index]`.
#[derive(Default)]
struct KeyTree(Vec<(String, u64, Spanned<KeyTree>)>);

impl KeyTree {
    fn starting_at(tree: &Spanned<Self>, start: (u64, u64)) -> Option<&Spanned<Self>> {
        if (tree.referenced.line(), tree.referenced.column()) == start {
            return Some(tree);
        }
        tree.value.0.iter().find_map(|it| Self::starting_at(&it.2, start))
    }

    /// Of the deepest field that `path` starts with. Keys can hold dots, so they are tried in turn.
    fn line_of(mut tree: &Spanned<Self>, mut path: &str) -> u64 {
        let mut line = tree.referenced.line();
        loop {
            let leads = |key: &str| {
                let parts = path.split_at_checked(key.len());
                parts.is_some_and(|(head, rest)| {
                    head.eq_ignore_ascii_case(key) && rest.starts_with(['.', '[', ':'])
                })
            };
            let Some((key, own, child)) =
                tree.value.0.iter().filter(|it| leads(&it.0)).max_by_key(|it| it.0.len())
            else {
                return line;
            };
            (tree, line, path) = (child, *own, path[key.len()..].trim_start_matches('.'));
        }
    }
}

impl<'de> Deserialize<'de> for KeyTree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

macro_rules! leaves {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> de::Visitor<'de> for KeyTree {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any YAML")
    }

    leaves!(
        visit_unit(),
        visit_none(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Spanned<Self>>()? {
            self.0.push((format!("[{}]", self.0.len()), item.referenced.line(), item));
        }
        Ok(self)
    }

    fn visit_map<A: de::MapAccess<'de>>(mut self, mut fields: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = fields.next_entry::<Spanned<String>, _>()? {
            self.0.push((key.value, key.referenced.line(), value));
        }
        Ok(self)
    }
}
