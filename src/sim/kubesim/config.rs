//! Reads every version of k8s-cluster-simulator's configuration.
//!
//! As in that program, field names ignore case, and a number or a boolean will do for a string.

use std::path::{Path, PathBuf};

use jiff::{Timestamp, fmt::temporal::Pieces, tz::Offset};
use serde_json::{Map, Value, json};

use super::Format;
use crate::{
    api::{self, files},
    model::Amounts,
    sim::{
        Error, Time,
        input::{Dialect, Fault, NodeManifest, Origin, SourceFile},
    },
};

const EXTENSIONS: [&str; 4] = ["json", "toml", "yaml", "yml"];
const USUAL_TICK: u32 = 10;
const UNUSED: [&str; 3] = ["loglevel", "apiport", "metricsport"];
/// The rest of an ObjectMeta, a NodeSpec and a NodeStatus, which make no difference.
const WHOLE_OBJECTS: [&str; 3] = ["metadata", "spec", "status"];

#[derive(Clone, PartialEq)]
pub enum Destination {
    Stdout,
    Stderr,
    File(PathBuf),
}

pub struct Config {
    pub path: PathBuf,
    pub nodes: Vec<NodeManifest>,
    pub start: (Timestamp, Offset),
    /// Between two records of metrics.
    pub period: Time,
    pub loggers: Vec<(Destination, Format)>,
    pub notes: Vec<String>,
}

/// A map whose fields are taken out by name.
struct ConfigSection {
    path: String,
    rest: Map<String, Value>,
}

/// A single value as text, which is empty for null.
fn scalar(path: &str, value: Value) -> Result<String, Fault> {
    match value {
        Value::Null => Ok(String::new()),
        Value::String(text) => Ok(text),
        Value::Array(_) | Value::Object(_) => Err(Fault::at(path, "expected a single value")),
        other => Ok(other.to_string()),
    }
}

impl ConfigSection {
    fn of(path: String, value: Value) -> Result<Self, Fault> {
        Ok(Self { rest: api::decode_at::<Option<_>>(&path, &value)?.unwrap_or_default(), path })
    }

    fn place(&self, name: &str) -> String {
        format!("{}.{name}", self.path).trim_start_matches('.').into()
    }

    fn take(&mut self, name: &str) -> Value {
        let key = self.rest.keys().find(|it| it.eq_ignore_ascii_case(name)).cloned();
        key.and_then(|it| self.rest.remove(&it)).unwrap_or_default()
    }

    fn part(&mut self, name: &str) -> Result<Self, Fault> {
        Self::of(self.place(name), self.take(name))
    }

    fn parts(&mut self, name: &str) -> Result<Vec<Self>, Fault> {
        let items: Option<Vec<Value>> = api::decode_at(&self.place(name), &self.take(name))?;
        let part = |(index, item)| Self::of(format!("{}[{index}]", self.place(name)), item);
        items.into_iter().flatten().enumerate().map(part).collect()
    }

    fn text(&mut self, name: &str) -> Result<String, Fault> {
        scalar(&self.place(name), self.take(name))
    }

    /// These keys keep their case.
    fn texts(&mut self, name: &str) -> Result<Value, Fault> {
        let Self { path, rest } = self.part(name)?;
        let entry = |(key, value)| scalar(&format!("{path}.{key}"), value).map(|it| (key, it));
        rest.into_iter().map(entry).collect()
    }

    /// `None` if it is absent or 0.
    fn seconds(&mut self, name: &str) -> Result<Option<u32>, Fault> {
        let text = self.text(name)?;
        let parsed = if text.is_empty() { Ok(0) } else { text.parse() };
        let seconds = parsed.map_err(|_| {
            Fault::at(&self.place(name), format!("{text:?} is not a whole number of seconds"))
        })?;
        Ok(Some(seconds).filter(|it| *it > 0))
    }

    fn unknown(&self) -> impl Iterator<Item = String> {
        let keys = self.rest.keys().filter(|it| !UNUSED.contains(&it.to_lowercase().as_str()));
        keys.map(|it| format!("ignoring the unknown field {}", self.place(it)))
    }
}

impl Config {
    /// The extension may be left out.
    pub fn read(name: &Path) -> Result<Self, Error> {
        let mut extended = EXTENSIONS.iter().map(|it| name.with_added_extension(it));
        let path = extended.find(|it| !name.is_file() && it.is_file()).unwrap_or(name.into());
        let source = SourceFile::read(&path)?;
        let root = match path.extension().and_then(|it| it.to_str()) {
            Some("hcl" | "properties" | "props" | "prop") => {
                Err("only YAML, JSON and TOML are read".into())
            }
            Some("toml") => toml::from_str(&source.text).map_err(|error| {
                let before = source.text.bytes().take(error.span().map_or(0, |it| it.start));
                let line = before.filter(|it| *it == b'\n').count() + 1;
                format!("{} at line {line}", error.message())
            }),
            _ => files::documents(&source.text).map(|it| it.into_iter().next().unwrap_or_default()),
        };
        let (root, origin) = (root.map_err(|it| source.error(it))?, Origin::whole(source));
        let mut config = Self::decode(root, path).map_err(|it| origin.error(it))?;
        config.notes.iter_mut().for_each(|it| *it = origin.note(it));
        Ok(config)
    }

    fn decode(root: Value, path: PathBuf) -> Result<Self, Fault> {
        let mut root = ConfigSection::of(String::new(), root)?;
        let tick = root.seconds("tick")?.unwrap_or(USUAL_TICK);
        // A record is written at the first tick at which more than metricsTick has passed.
        let ticks = Time::from(root.seconds("metricsTick")?.unwrap_or(tick) / tick) + 1;
        let mut config = Self {
            path,
            nodes: vec![],
            start: start(&root.text("startClock")?)?,
            period: ticks * Time::from(tick) * 1000,
            loggers: vec![],
            notes: vec![],
        };
        config.read_loggers(&mut root)?;
        let is_early =
            root.rest.iter().any(|(key, it)| key.eq_ignore_ascii_case("cluster") && it.is_object());
        let nodes =
            if is_early { root.part("cluster")?.parts("nodes")? } else { root.parts("cluster")? };
        if nodes.is_empty() {
            return Err(Fault::at("cluster", "it lists no nodes; Kubernetes manifests go with -f"));
        }
        nodes.into_iter().try_for_each(|it| config.read_node(it))?;
        config.notes.extend(root.unknown());
        Ok(config)
    }

    fn read_loggers(&mut self, root: &mut ConfigSection) -> Result<(), Fault> {
        let file = match root.take("metricsFile") {
            path @ Value::String(_) => json!({"path": path, "formatter": "JSON"}),
            other => other,
        };
        let mut console = root.part("metricsStdout")?;
        if !console.rest.is_empty() {
            console.rest.insert("dest".into(), json!("stdout"));
        }
        let older = [ConfigSection::of("metricsFile".into(), file)?, console];
        let older = older.into_iter().filter(|it| !it.rest.is_empty());
        for mut logger in root.parts("metricsLogger")?.into_iter().chain(older) {
            let place = [logger.text("dest")?, logger.text("path")?].concat();
            let destination = match place.to_lowercase().as_str() {
                "" => return Err(Fault::at(&logger.place("dest"), "it is missing")),
                "stdout" | "/dev/stdout" => Destination::Stdout,
                "stderr" | "/dev/stderr" => Destination::Stderr,
                _ => Destination::File(place.into()),
            };
            let formatter = json!(logger.text("formatter")?);
            self.loggers
                .push((destination, api::decode_at(&logger.place("formatter"), &formatter)?));
            self.notes.extend(logger.unknown());
        }
        Ok(())
    }

    fn read_node(&mut self, mut node: ConfigSection) -> Result<(), Fault> {
        let is_latest =
            node.rest.keys().any(|it| WHOLE_OBJECTS.contains(&it.to_lowercase().as_str()));
        let [mut metadata, mut spec, mut status] =
            [node.part("metadata")?, node.part("spec")?, node.part("status")?];
        let identity = if is_latest { &mut metadata } else { &mut node };
        let (name, namespace) = (identity.text("name")?, identity.text("namespace")?);
        if name.is_empty() {
            return Err(Fault::at(&identity.place("name"), "it is missing"));
        }
        let metadata = json!({
            "name": name,
            "labels": identity.texts("labels")?,
            "annotations": identity.texts("annotations")?,
        });
        let (holder, field) =
            if is_latest { (&mut status, "allocatable") } else { (&mut node, "capacity") };
        let resources: Amounts = api::decode_at(&holder.place(field), &holder.texts(field)?)?;
        if !resources.contains_key("pods") {
            self.notes.push(format!("node {name} has room for no pod, as it does not list pods"));
        }
        let taint = |mut taint: ConfigSection| {
            let field = |name| Ok((name, taint.text(name)?));
            ["key", "value", "effect"].into_iter().map(field).collect::<Result<Value, Fault>>()
        };
        let taints =
            if is_latest { &mut spec } else { &mut node }.parts("taints")?.into_iter().map(taint);
        let taints = taints.collect::<Result<Value, Fault>>()?;
        let is_cordoned =
            ["true", "1"].contains(&spec.text("unschedulable")?.to_lowercase().as_str());
        let manifest = json!({
            "metadata": metadata,
            "spec": {"taints": taints, "unschedulable": is_cordoned},
            "status": {"allocatable": resources},
        });
        let relocate = |Fault(it)| {
            Fault(node.place(if is_latest { &it } else { it.trim_start_matches("spec.") }))
        };
        let manifest =
            NodeManifest::decode(&serde_json::from_value(manifest)?).map_err(relocate)?;
        self.nodes.retain(|it| it.node.name != name);
        self.nodes.push(NodeManifest {
            namespace: Some(namespace).filter(|it| !it.is_empty()),
            dialect: if is_latest { Dialect::Latest } else { Dialect::Early },
            ..manifest
        });
        self.notes.extend(node.unknown());
        Ok(())
    }
}

/// The default is the Unix epoch, not the current time, so that output is reproducible.
fn start(text: &str) -> Result<(Timestamp, Offset), Fault> {
    if text.is_empty() {
        return Ok((Timestamp::UNIX_EPOCH, Offset::UTC));
    }
    let offset = Pieces::parse(text).ok().and_then(|it| it.to_numeric_offset());
    text.parse().ok().zip(offset).ok_or_else(|| {
        Fault::at("startClock", format!("{text:?} is not a time such as 2019-01-01T00:00:00+09:00"))
    })
}
