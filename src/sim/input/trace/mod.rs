//! Reads pods and nodes from CSV files.

mod columns;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use csv::{ReaderBuilder, StringRecord, Trim};
use serde::Deserialize;
use serde_json::{Value, json};

use self::columns::{Column, Columns};
use super::{
    Arrival, Error, Fault, LONGEST, NodeManifest, Origin, SourceFile, document::ManifestObject,
    nodes::MOST_NODES, pods::MOST_PODS,
};
use crate::{
    api::names,
    disk,
    model::{Amounts, Labels, Node, Quantity, REQUIRED_AFFINITY},
    sim::Time,
};

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
enum RowKind {
    #[default]
    Pod,
    Node,
}

/// An entry of a Simulation's `traces`.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trace {
    pub file: PathBuf,
    #[serde(default)]
    kind: RowKind,
    /// Whether a preempted pod is submitted again.
    #[serde(default)]
    resubmit: bool,
    columns: Columns,
}

/// What the rows of all traces stand for.
#[derive(Default)]
pub struct Traced {
    pub nodes: Vec<NodeManifest>,
    /// One Pod or Job for all the rows that differ only in name and times.
    pub work: Vec<ManifestObject>,
    node_names: HashSet<String>,
    rows: usize,
}

/// What rows must have in common to share a manifest.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Shape {
    namespace: Option<String>,
    priority: Option<i32>,
    count: Option<u32>,
    requests: Amounts,
    labels: Labels,
    node_selector: Labels,
    /// So that a note on running for ever names a row that does.
    ends: bool,
}

/// The first pod of all the traces arrives at the start. They take positions from `position` on.
pub fn read(traces: &[Trace], position: usize) -> Result<Traced, Error> {
    let mut traced = Traced { rows: position, ..Traced::default() };
    traces.iter().try_for_each(|it| traced.add(it))?;
    let times = traced.work.iter().flat_map(|it| &it.arrivals).map(|it| it.submit_at);
    let start = times.min().unwrap_or_default();
    for object in &mut traced.work {
        object.arrivals.iter_mut().for_each(|it| it.submit_at -= start);
        if object.arrivals.iter().any(|it| it.submit_at > LONGEST.as_millis() as Time) {
            let cause = "its arrivals span over 100 years. Check the unit of submitAt";
            return Err(object.origin.source.error(cause));
        }
    }
    Ok(traced)
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .trim(Trim::All)
        .flexible(true)
        .from_reader(text.as_bytes())
}

fn cells<T>(
    columns: &BTreeMap<String, Column>,
    read: impl Fn(&Column) -> Result<Option<T>, String>,
) -> Result<BTreeMap<String, T>, String> {
    let cell =
        |(key, column): (&String, _)| Some(read(column).transpose()?.map(|it| (key.clone(), it)));
    columns.iter().filter_map(cell).collect()
}

impl Traced {
    fn add(&mut self, trace: &Trace) -> Result<(), Error> {
        let path: &Path = &trace.file;
        let text = disk::read(path, disk::MOST_BYTES).map_err(|it| Error::in_file(path, it))?;
        let source = Arc::new(SourceFile { name: path.display().to_string(), text: String::new() });
        // Spreadsheets part cells by semicolons or tabs in some countries.
        let width =
            |&delimiter: &u8| reader(&text, delimiter).headers().map_or(0, StringRecord::len);
        let mut rows =
            reader(&text, [b'\t', b';', b','].into_iter().max_by_key(width).unwrap_or(b','));
        let mut columns = trace.columns.clone();
        let headings = rows.headers().map_err(|it| source.error(it))?;
        let width = headings.len();
        if width == 0 {
            return Err(source.error("it is empty"));
        }
        columns.locate(headings).map_err(|it| source.error(it))?;

        let (mut shapes, mut row, first) = (HashMap::new(), StringRecord::new(), self.rows);
        while rows.read_record(&mut row).map_err(|it| source.error(it))? {
            if row.iter().all(str::is_empty) {
                continue;
            }
            // As a spreadsheet numbers it, if the file has no empty lines.
            let origin =
                || Origin::row(source.clone(), row.position().map_or(0, |it| it.record() + 1));
            let added = match trace.kind {
                _ if row.len() != width => {
                    Err(format!("it has {} cells, and the first line has {width}", row.len()))
                }
                RowKind::Node => self.add_node(&columns, &row),
                RowKind::Pod => Shape::of(&columns, &row).and_then(|shape| {
                    let index = *shapes.entry(shape.clone()).or_insert(self.work.len());
                    if index == self.work.len() {
                        let manifest = shape.manifest(trace.resubmit);
                        self.work.push(
                            ManifestObject::of(origin(), manifest, self.rows).map_err(|it| it.0)?,
                        );
                    }
                    self.work[index].arrivals.push(arrival(&columns, &row, self.rows)?);
                    Ok(())
                }),
            };
            added.map_err(|it| origin().error(Fault(it)))?;
            self.rows += 1;
            if self.rows - first > MOST_PODS as usize || self.nodes.len() > MOST_NODES as usize {
                return Err(
                    source.error(format!("it has over {MOST_PODS} pods or {MOST_NODES} nodes"))
                );
            }
        }
        if self.rows == first { Err(source.error("it has no rows")) } else { Ok(()) }
    }

    fn add_node(&mut self, columns: &Columns, row: &StringRecord) -> Result<(), String> {
        let name = columns.name.text(row)?.unwrap_or_else(|| format!("node-{}", self.nodes.len()));
        if !self.node_names.insert(name.clone()) {
            return Err(format!("an earlier row is called {name:?} too"));
        }
        let labels = cells(&columns.labels, |it| it.text(row))?;
        let allocatable = cells(&columns.resources, |it| it.quantity(row))?;
        let node = Node { name, allocatable, ..Node::labelled(labels) };
        let copies = columns.count.whole(row)?;
        self.nodes.push(NodeManifest { node, copies, ..NodeManifest::default() }.registered());
        Ok(())
    }
}

fn arrival(columns: &Columns, row: &StringRecord, position: usize) -> Result<Arrival, String> {
    let submit_at = match columns.submit_at.time(row)? {
        None if columns.submit_at.is_mapped() => return Err("its submitAt is empty".into()),
        time => time.unwrap_or_default(),
    };
    let start = columns.start_at.time(row)?.unwrap_or(submit_at);
    let until_end =
        columns.end_at.time(row)?.map(|it| it.checked_sub(start).ok_or("it ends before it starts"));
    let run_for = columns.run_for.time(row)?.or(until_end.transpose()?);
    if run_for.is_some_and(|it| it > LONGEST.as_millis() as Time) {
        return Err("it runs for over 100 years. Check the units of its times".into());
    }
    let name = columns.name.text(row)?;
    let name =
        name.unwrap_or_else(|| format!("row-{}", row.position().map_or(0, |it| it.record() + 1)));
    Ok(Arrival::new(&name, position, submit_at, run_for))
}

impl Shape {
    fn of(columns: &Columns, row: &StringRecord) -> Result<Self, String> {
        let mut labels = cells(&columns.labels, |it| it.text(row))?;
        labels.extend(columns.queue.text(row)?.map(|it| (names::KUEUE_QUEUE_LABEL.into(), it)));
        let mut requests = cells(&columns.resources, |it| it.quantity(row))?;
        requests.retain(|_, it| *it > Quantity::ZERO);
        Ok(Self {
            namespace: columns.namespace.text(row)?,
            priority: columns.priority.whole(row)?,
            count: columns.count.whole(row)?,
            node_selector: cells(&columns.node_selector, |it| it.text(row))?,
            ends: columns.run_for.text(row)?.or(columns.end_at.text(row)?).is_some(),
            requests,
            labels,
        })
    }

    /// A Job if the row has a count of pods, and otherwise a Pod.
    fn manifest(&self, resubmit: bool) -> Value {
        let container = json!({"name": "main", "resources": {"requests": self.requests}});
        let mut spec = json!({"containers": [container]});
        self.priority.into_iter().for_each(|it| spec["priority"] = it.into());
        if !self.node_selector.is_empty() {
            let rules = self.node_selector.iter().map(|(key, any)| {
                json!({"key": key, "operator": "In", "values": Vec::from_iter(any.split('|').map(str::trim))})
            });
            let terms = json!([{"matchExpressions": Vec::from_iter(rules)}]);
            spec["affinity"] =
                json!({"nodeAffinity": {REQUIRED_AFFINITY: {"nodeSelectorTerms": terms}}});
        }
        let namespace = self.namespace.as_deref().unwrap_or("default");
        let mut metadata = json!({"name": "row", "namespace": namespace, "labels": self.labels});
        if let Some(count) = self.count {
            let template = json!({"metadata": {"labels": self.labels}, "spec": spec});
            return json!({"kind": "Job", "metadata": metadata, "spec": {"parallelism": count, "template": template}});
        }
        metadata["annotations"] = json!({names::RESUBMIT_ANNOTATION: resubmit.to_string()});
        json!({"kind": "Pod", "metadata": metadata, "spec": spec})
    }
}
