//! Parses the manifests that users give to commands.

use std::collections::BTreeSet;

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};

use super::{
    compatibility::{IMAGES_KEY, NodeFeatureSpec, SPEC_KEY, image_patterns, spec_text},
    names,
};
use crate::{
    compat::{FeatureIndex, Spec, null_as_empty},
    model::{Cluster, ContainerRuntime, Gpu, Labels, Node},
};

/// Typed all the way down, so that an unquoted `0600` or `8086` stays the text that it is.
#[derive(Default, Deserialize)]
#[serde(default)]
struct FileObject {
    kind: String,
    metadata: FileMetadata,
    spec: Option<NodeFeatureSpec>,
    #[serde(deserialize_with = "null_as_empty")]
    status: FileStatus,
    #[serde(deserialize_with = "null_as_empty")]
    data: Labels,
    #[serde(deserialize_with = "null_as_empty")]
    items: Vec<FileObject>,
    compatibilities: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct FileMetadata {
    name: String,
    namespace: String,
    #[serde(deserialize_with = "null_as_empty")]
    labels: Labels,
    #[serde(deserialize_with = "null_as_empty")]
    annotations: Labels,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FileStatus {
    #[serde(deserialize_with = "null_as_empty")]
    node_info: NodeInfo,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    container_runtime_version: String,
}

/// Parses each document of a YAML or JSON file.
pub fn documents<T: DeserializeOwned>(text: &str) -> Result<Vec<T>, String> {
    serde_saphyr::from_str_multiple_with_options(text, options(text)).map_err(message)
}

/// Like [`documents`], without keeping them. It goes on until `take` fails.
pub fn for_each_document<T: DeserializeOwned, E>(
    text: &str,
    mut take: impl FnMut(Result<T, String>) -> Result<(), E>,
) -> Result<(), E> {
    serde_saphyr::read_with_options(&mut text.as_bytes(), options(text))
        .try_for_each(|it| take(it.map_err(message)))
}

fn message(error: serde_saphyr::Error) -> String {
    error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
}

fn options(text: &str) -> serde_saphyr::Options {
    // The defaults stop at about a hundred nodes' features. These limits scale with the file, so
    // aliases still cannot blow it up.
    let most = 100_000 + 4 * text.len();
    let budget = serde_saphyr::budget! {
        max_reader_input_bytes: None,
        max_events: most,
        max_nodes: most,
        max_documents: most,
        max_aliases: most,
        max_merge_keys: most,
        enforce_alias_anchor_ratio: false,
        max_total_scalar_bytes: 16 * most,
    };
    // As in kubectl, a file mode of 0644 is 420.
    serde_saphyr::options! { with_snippet: false, legacy_octal_numbers: true, budget: budget }
}

/// Every object of a file, with Lists opened up.
fn objects(text: &str) -> Result<Vec<FileObject>, String> {
    let open = |it: FileObject| if it.kind.ends_with("List") { it.items } else { vec![it] };
    Ok(documents(text)?.into_iter().flat_map(open).collect())
}

/// Nodes, and their features.
#[derive(Default)]
pub struct Nodes {
    pub cluster: Cluster,
    pub features: FeatureIndex,
}

impl Nodes {
    /// Adds the NodeFeatures and Nodes in a file, and returns the other kinds that it holds.
    pub fn read(&mut self, text: &str) -> Result<BTreeSet<String>, String> {
        let (mut found, mut others) = (false, BTreeSet::new());
        for FileObject { kind, metadata, spec, status, .. } in objects(text)? {
            let FileMetadata { name, namespace, labels, annotations } = metadata;
            let node = labels.get(names::NFD_NODE_LABEL).unwrap_or(&name).clone();
            match kind.as_str() {
                "Node" | "NodeFeature" if node.is_empty() => {
                    return Err(format!("a {kind} has no name"));
                }
                "Node" => {
                    let runtime = status.node_info.container_runtime_version;
                    let node = Node {
                        name: name.clone(),
                        runtime: ContainerRuntime::of(&runtime),
                        gpu: Gpu::of(&labels, &annotations).map(Box::new),
                        labels: labels.into(),
                        ..Node::default()
                    };
                    self.cluster.nodes.insert(name, node);
                }
                "NodeFeature" => {
                    let features =
                        spec.ok_or_else(|| format!("NodeFeature {name:?} has no spec"))?.features;
                    let bare = Node { name: node.clone(), ..Node::default() };
                    self.cluster.nodes.entry(node.clone()).or_insert(bare);
                    self.features
                        .set(&format!("{name}\0{namespace}\0{node}"), Some((node, features)));
                }
                _ => {
                    others.insert(kind);
                    continue;
                }
            }
            found = true;
        }
        found.then_some(others).ok_or("it holds no object of kind NodeFeature or Node".into())
    }
}

/// A spec as it was found in a file.
pub struct SpecText {
    /// The ConfigMap and key that hold it. `None` if the file is the spec itself.
    pub place: Option<String>,
    pub text: Result<String, String>,
    /// What would keep the controller from using that ConfigMap.
    pub faults: Vec<String>,
}

/// The file itself or, if it holds ConfigMaps, the spec in each.
pub fn specs(text: &str) -> Vec<SpecText> {
    let all = if text.len() <= 4 * Spec::MOST_BYTES { objects(text) } else { Ok(vec![]) };
    let bare = |text| vec![SpecText { place: None, text, faults: vec![] }];
    let mut maps = match all {
        Ok(all) => all,
        Err(error) if text.contains("ConfigMap") => return bare(Err(error)),
        Err(_) => vec![],
    };
    maps.retain(|it| !it.kind.is_empty() && it.compatibilities.is_none());
    let Some(first_kind) = maps.first().map(|it| it.kind.clone()) else {
        return bare(Ok(text.into()));
    };
    maps.retain(|it| it.kind == "ConfigMap");
    if maps.is_empty() {
        let why = format!("it holds an object of kind {first_kind:?}, not a spec or a ConfigMap");
        return bare(Err(why));
    }
    maps.into_iter().map(spec_in_config_map).collect()
}

fn spec_in_config_map(FileObject { metadata, data, .. }: FileObject) -> SpecText {
    let mut faults = Vec::new();
    if !metadata.labels.contains_key(names::SPEC_LABEL) {
        faults.push(format!("it lacks the label {}", names::SPEC_LABEL));
    }
    let lines = data.get(IMAGES_KEY).into_iter().flat_map(|it| it.lines());
    if lines.filter_map(|it| it.split('#').next()).any(|it| it.contains("://")) {
        faults.push("an image pattern has a URL scheme, as no image does".into());
    }
    faults.extend(image_patterns(&data).err());
    let place = Some(format!("{SPEC_KEY} of ConfigMap {}", metadata.name.escape_debug()));
    SpecText { place, text: spec_text(&data).cloned(), faults }
}
