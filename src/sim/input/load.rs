//! Puts a scenario's objects together.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
};

use kube::ResourceExt;

use super::{
    Distribution, Error, Fault, NodeManifest, Origin, PodManifest, Scenario, Settings, SourceFile,
    document::{ManifestObject, unknown_fields},
    nodes::MOST_NODES,
    pods::{MOST_PODS, form_groups, pod_notes},
};
use crate::{
    api::{self, files::Nodes, kinds::Kind, names},
    compat::{FeatureIndex, SpecIndex},
    model::{Cluster, Pod, unknown_values},
    quota,
    snapshot::{KindEntry, Scope, Stores},
};

const ANNOTATIONS: [&str; 6] = [
    names::PHASES_ANNOTATION,
    names::COPIES_ANNOTATION,
    names::SUBMIT_AT_ANNOTATION,
    names::SUBMIT_EVERY_ANNOTATION,
    names::RUN_FOR_ANNOTATION,
    names::RESUBMIT_ANNOTATION,
];

/// A scenario's cluster and settings, without its pods.
#[derive(Default)]
pub struct Setup {
    pub cluster: Cluster,
    pub nodes: Vec<NodeManifest>,
    pub features: FeatureIndex,
    pub specs: SpecIndex,
    pub settings: Settings,
}

/// What is needed to fill in a pod's defaults, as the API server would.
#[derive(Default)]
pub struct Catalog {
    priorities: BTreeMap<String, i32>,
    default_priority: i32,
    workload_priorities: BTreeMap<String, i32>,
    run_for: Option<Distribution>,
}

pub struct Loaded {
    pub setup: Setup,
    pub catalog: Catalog,
    pub pods: Vec<PodManifest>,
    pub notes: Vec<String>,
}

#[derive(Default)]
struct Loader {
    setup: Setup,
    catalog: Catalog,
    /// By their text: where each first applied, and how often.
    notes: BTreeMap<String, (Origin, usize)>,
}

pub fn load(scenario: &Scenario) -> Result<Loaded, Error> {
    let mut loader = Loader::default();
    let _ = scenario.allows_unsupported;
    loader.setup.nodes.clone_from(&scenario.nodes);
    loader.catalog.priorities.insert("system-cluster-critical".into(), 2_000_000_000);
    loader.catalog.priorities.insert("system-node-critical".into(), 2_000_001_000);
    let mut published = Nodes::default();
    let (pods, others): (Vec<_>, Vec<_>) =
        loader.gather(scenario, &mut published)?.into_iter().partition(|it| it.kind == "Pod");
    for object in &others {
        loader.add(object).map_err(|it| object.origin.error(it))?;
    }
    loader.add_nodes(&published.features)?;
    loader.catalog.workload_priorities.clone_from(&loader.setup.cluster.priority_classes);
    loader.catalog.run_for = loader.setup.settings.run_for;

    let pods = loader.add_pods(pods)?;
    let notes = loader.notes.into_iter().map(|(text, (origin, count))| match count {
        1 => origin.note(&text),
        _ => origin.note(&format!("{text} (and {} more like it)", count - 1)),
    });
    Ok(Loaded { setup: loader.setup, catalog: loader.catalog, pods, notes: notes.collect() })
}

/// Whether it is bound and names no queue, like a DaemonSet's pod in a snapshot.
fn is_background_pod(manifest: &PodManifest) -> bool {
    manifest.pod.node.is_some() && manifest.pod.queue.is_none()
}

impl Catalog {
    fn complete(&self, object: &ManifestObject) -> Result<PodManifest, Fault> {
        check_names(object)?;
        let mut manifest = PodManifest::decode(&object.body)?;
        manifest.arrivals.clone_from(&object.arrivals);
        manifest.arrivals.sort_by_key(|it| (it.submit_at, it.position));
        refuse_any(&unknown_values::in_template(&manifest.pod.template))?;
        let pod = Arc::make_mut(&mut manifest.pod);
        let own = (!object.body.data["spec"]["priority"].is_null()).then_some(pod.priority);
        pod.priority = match pod.priority_class.as_ref().filter(|it| !it.is_empty()) {
            None => own.unwrap_or(self.default_priority),
            Some(class) => self.priorities.get(class).copied().or(own).ok_or_else(|| {
                Fault::at("spec.priorityClassName", format!("there is no PriorityClass {class:?}"))
            })?,
        };
        let class = pod.workload_priority_class.as_ref().filter(|_| pod.queue.is_some());
        let value = class.and_then(|it| self.workload_priorities.get(it));
        manifest.priority = value.copied().unwrap_or(pod.priority);
        manifest.run_for =
            manifest.run_for.or(self.run_for.filter(|_| !is_background_pod(&manifest)));
        Ok(manifest)
    }

    pub fn pods_of(&self, text: &str) -> Result<Vec<PodManifest>, Error> {
        let source =
            Arc::new(SourceFile { name: "the submitted manifest".into(), text: text.into() });
        let objects = source.objects()?;
        if let Some(other) = objects.iter().find(|it| it.kind != "Pod") {
            return Err(other.origin.error_at("kind", "only a Pod can be submitted"));
        } else if objects.is_empty() {
            return Err(source.error("it is empty"));
        }
        let complete =
            |it: &ManifestObject| self.complete(it).map_err(|fault| it.origin.error(fault));
        let mut all = objects.iter().map(complete).collect::<Result<Vec<_>, _>>()?;
        form_groups(&mut all).map_err(|(index, fault)| objects[index].origin.error(fault))?;
        all.retain(|it| it.pod.is_live());
        // These come after all the scenario's own.
        all.iter_mut().for_each(|it| it.position = usize::MAX);
        Ok(all)
    }
}

/// A misspelt annotation would silently change the result.
fn check_names(object: &ManifestObject) -> Result<(), Fault> {
    if object.body.name_any().is_empty() {
        return Err(Fault::at("metadata.name", "it is missing"));
    }
    for key in object.body.annotations().keys().filter(|it| !ANNOTATIONS.contains(&it.as_str())) {
        let distance =
            |it: &str| strsim::damerau_levenshtein(&key.to_lowercase(), &it.to_lowercase());
        if let Some(meant) = ANNOTATIONS.iter().find(|it| distance(it) <= 1 + it.len() / 20) {
            return Err(Fault::in_annotation(key, format!("did you mean {meant}?")));
        }
    }
    Ok(())
}

fn refuse_any(unsupported: &[String]) -> Result<(), Fault> {
    match unsupported.first() {
        None => Ok(()),
        Some(field) => Err(Fault::at(field, "the simulator does not support this")),
    }
}

impl Loader {
    fn note(&mut self, origin: &Origin, text: impl Into<String>) {
        self.notes.entry(text.into()).or_insert((origin.clone(), 0)).1 += 1;
    }

    fn add_pods(&mut self, objects: Vec<ManifestObject>) -> Result<Vec<PodManifest>, Error> {
        let (mut manifests, mut origins, mut count) = (Vec::new(), Vec::new(), 0);
        for object in objects {
            let origin = &object.origin;
            let mut manifest = self.catalog.complete(&object).map_err(|it| origin.error(it))?;
            manifest.position = manifests.len();
            if !manifest.pod.is_live() {
                self.note(origin, "ignoring it, as its status says that it has finished");
                continue;
            }
            count += manifest.count();
            if count > MOST_PODS as usize {
                return Err(origin.error(Fault(format!("this makes over {MOST_PODS} pods in all"))));
            }
            let mut notes = pod_notes(&object.body);
            if manifest.runs_for_ever() && !is_background_pod(&manifest) {
                let key = names::RUN_FOR_ANNOTATION;
                notes.push(format!("it runs for ever, as it has no simSpec or {key}"));
            }
            notes.extend(self.missing_flavor_note(&manifest.pod));
            notes.into_iter().for_each(|it| self.note(origin, it));
            manifests.push(manifest);
            origins.push(object.origin);
        }
        form_groups(&mut manifests).map_err(|(index, fault)| origins[index].error(fault))?;
        Ok(manifests)
    }

    /// A running pod can have a flavor that its queue lacks, as when a comparison renames one.
    fn missing_flavor_note(&self, pod: &Pod) -> Option<String> {
        let queue = self.setup.cluster.route(&pod.id.namespace, pod.queue.as_ref()?).ok();
        let is_offered = |name: &&String| {
            queue.iter().flat_map(|it| it.1.quotas()).any(|it| it.flavor == **name)
        };
        let lost = pod.released_towards.iter().find(|it| !is_offered(it))?;
        Some(format!("it is not charged for flavor {lost}, which its queue no longer has"))
    }

    /// All objects in order. One replaces any earlier one of its kind and name.
    fn gather(
        &mut self,
        scenario: &Scenario,
        published: &mut Nodes,
    ) -> Result<Vec<ManifestObject>, Error> {
        let (mut all, mut places) = (Vec::<ManifestObject>::new(), HashMap::new());
        let mut is_empty = scenario.nodes.is_empty();
        for source in &scenario.sources {
            let mut objects = source.objects()?;
            is_empty &= objects.is_empty();
            if objects.is_empty() {
                self.note(&Origin::whole(source.clone()), "it is empty");
            }
            if objects.extract_if(.., |it| it.kind == "NodeFeature").count() > 0 {
                published.read(&source.text).map_err(|it| source.error(it))?;
            }
            for object in objects {
                let ManifestObject { origin, kind, body, unknown_fields, .. } = &object;
                for field in unknown_fields {
                    self.note(origin, format!("ignoring the unknown field metadata.{field}"));
                }
                let is_namespaced =
                    kind == "Pod" || KindEntry::named(kind).any(|it| it.scope != Scope::Cluster);
                let key =
                    (kind.clone(), body.namespace().filter(|_| is_namespaced), body.name_any());
                let place = *places.entry(key).or_insert(all.len());
                // Each Simulation changes only what it sets, so none replaces another.
                let Some(earlier) = all.get_mut(place).filter(|_| kind != "Simulation") else {
                    all.push(object);
                    continue;
                };
                if Arc::ptr_eq(&earlier.origin.source, source) && !kind.is_empty() {
                    let cause = "the file has another of this name";
                    return Err(origin.error_at("metadata.name", cause));
                } else if kind == "Pod" {
                    self.note(origin, "it replaces an earlier pod of its name");
                }
                *earlier = object;
            }
        }
        match scenario.sources.first().filter(|_| is_empty) {
            Some(source) => Err(source.error("it is empty")),
            None => Ok(all),
        }
    }

    fn add(&mut self, object: &ManifestObject) -> Result<(), Fault> {
        let (body, kind) = (&object.body, object.kind.as_str());
        let entries = || KindEntry::named(kind).filter(|it| it.is_simulated);
        match (kind, entries().find(|it| it.selects(body)), entries().next()) {
            ("", ..) => return Err(Fault("this document has no kind".into())),
            ("Simulation", ..) => return self.setup.settings.apply(object),
            (_, Some(entry), _) => self.store(entry, object)?,
            (_, None, Some(KindEntry { label, .. })) => {
                self.note(&object.origin, format!("ignoring it, as it lacks the label {label}"));
            }
            (_, None, None) => {
                self.note(&object.origin, format!("ignoring objects of kind {kind:?}"));
                return Ok(());
            }
        }
        check_names(object)
    }

    /// Stores an object as the controller would, and refuses what cannot be simulated.
    fn store(&mut self, entry: &KindEntry, object: &ManifestObject) -> Result<(), Fault> {
        let (body, key) = (&object.body, entry.key(&object.body));
        let Setup { cluster, features, specs, nodes, .. } = &mut self.setup;
        // A manifest may stand for many nodes, which `add_nodes` makes.
        if entry.kind == Kind::Node {
            nodes.push(NodeManifest::of_manifest(body)?);
            let unknown = unknown_fields::<k8s_openapi::api::core::v1::NodeSpec>(body);
            unknown.into_iter().for_each(|it| self.note(&object.origin, it));
            return Ok(());
        }
        entry.store(Stores { cluster, features, specs }, &key, Some(entry.decode(body)?));
        match entry.kind {
            Kind::PriorityClass => {
                let value = api::queue::decode_priority_class(body)?;
                self.catalog.priorities.insert(key, value);
                if body.data["globalDefault"] == true {
                    self.catalog.default_priority = value;
                }
            }
            Kind::ResourceFlavor => {
                refuse_any(&cluster.flavors[&key].unsupported)?;
                if cluster.flavors.get_mut(&key).is_some_and(|it| mem::take(&mut it.is_fixed_pool))
                {
                    let text = "its fixed pool is not simulated: here, a pod that finds no room keeps its quota";
                    self.note(&object.origin, text);
                }
            }
            Kind::ClusterQueue => {
                let queue = &cluster.cluster_queues[&key];
                refuse_any(&queue.unsupported)?;
                if let Some(fault) = quota::malformation(queue) {
                    return Err(Fault::at("spec", format!("it {fault}")));
                }
            }
            Kind::LocalQueue => refuse_any(&cluster.local_queues[&key].unsupported)?,
            // One without a spec is no more than the name that its queues give.
            Kind::Cohort => refuse_any(&api::unsupported("spec", &api::section(body, "spec")?))?,
            Kind::ConfigMap => {
                if let Some(Err(why)) = specs.get(&key).map(|it| &it.spec.spec) {
                    return Err(Fault::at("data.spec.yaml", why));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Copies have the features of the node that they are made from, and then their own.
    fn add_nodes(&mut self, published: &FeatureIndex) -> Result<(), Error> {
        let Setup { cluster, nodes, features, .. } = &mut self.setup;
        let count: u64 = nodes.iter().map(|it| u64::from(it.copies.unwrap_or(1))).sum();
        if count > MOST_NODES.into() {
            return Err(Error(format!("there are over {MOST_NODES} nodes")));
        }

        // A manifest replaces a node of the same name from a configuration.
        let mut seen = std::collections::HashSet::new();
        nodes.reverse();
        nodes.retain(|it| seen.insert(it.node.name.clone()));
        nodes.reverse();
        for manifest in nodes {
            for node in manifest.nodes() {
                let name = node.name.clone();
                for (order, from) in [&manifest.node.name, &name].into_iter().enumerate() {
                    let found = published.of(from).map(|it| (name.clone(), it.clone()));
                    features.set(&format!("{order}{name}"), found);
                }
                if cluster.nodes.insert(name.clone(), node).is_some() {
                    return Err(Error(format!("node {name} is given twice, once as a copy")));
                }
            }
        }
        for queue in cluster.local_queues.values() {
            let labels = cluster.namespaces.entry(queue.namespace.clone()).or_default();
            labels.insert("kubernetes.io/metadata.name".into(), queue.namespace.clone());
        }
        Ok(())
    }
}
