//! Puts a scenario's objects together.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
};

use kube::ResourceExt;

use super::{
    Error, Fault, Machine, Origin, Prototype, Scenario, Settings, Source, Spread,
    document::{Object, unknown_fields},
    nodes::MOST_NODES,
    pods::{MOST_PODS, doubts, form_groups},
};
use crate::{
    api::{self, files, kinds::Kind, names},
    compat::{FeatureIndex, SpecIndex},
    model::{Cluster, Pod},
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

/// Everything but the pods.
#[derive(Default)]
pub struct Setup {
    pub cluster: Cluster,
    pub machines: Vec<Machine>,
    pub features: FeatureIndex,
    pub specs: SpecIndex,
    pub settings: Settings,
}

/// What it takes to complete a pod, as the API server would.
pub struct Catalog {
    priorities: BTreeMap<String, i32>,
    default_priority: i32,
    run_for: Option<Spread>,
}

pub struct Loaded {
    pub setup: Setup,
    pub catalog: Catalog,
    pub pods: Vec<Prototype>,
    pub notes: Vec<String>,
}

struct Loader {
    setup: Setup,
    catalog: Catalog,
    /// By their text: where each first applied, and how often.
    notes: BTreeMap<String, (Origin, usize)>,
}

pub fn load(scenario: &Scenario) -> Result<Loaded, Error> {
    let system = [
        ("system-cluster-critical".into(), 2_000_000_000),
        ("system-node-critical".into(), 2_000_001_000),
    ];
    let mut loader = Loader {
        setup: Setup { machines: scenario.machines.clone(), ..Setup::default() },
        catalog: Catalog { priorities: system.into(), default_priority: 0, run_for: None },
        notes: BTreeMap::new(),
    };
    let mut published = files::Nodes::default();
    let (pods, others): (Vec<_>, Vec<_>) =
        loader.gather(scenario, &mut published)?.into_iter().partition(|it| it.kind == "Pod");
    for object in &others {
        loader.add(object).map_err(|it| object.origin.error(it))?;
    }
    loader.add_nodes(&published.features)?;
    loader.catalog.run_for = loader.setup.settings.run_for;

    let prototypes = loader.add_pods(pods)?;
    let notes = loader.notes.into_iter().map(|(text, (origin, count))| match count {
        1 => origin.note(&text),
        _ => origin.note(&format!("{text} (and {} more like it)", count - 1)),
    });
    Ok(Loaded {
        setup: loader.setup,
        catalog: loader.catalog,
        pods: prototypes,
        notes: notes.collect(),
    })
}

/// Such as a DaemonSet's pod in a snapshot.
fn is_fixture(prototype: &Prototype) -> bool {
    prototype.pod.node.is_some() && prototype.pod.queue.is_none()
}

impl Catalog {
    fn complete(&self, object: &Object) -> Result<Prototype, Error> {
        let complete = || {
            check_names(object)?;
            let mut prototype = Prototype::decode(&object.body)?;
            let pod = Arc::make_mut(&mut prototype.pod);
            let own = (!object.body.data["spec"]["priority"].is_null()).then_some(pod.priority);
            pod.priority = match pod.priority_class.as_ref().filter(|it| !it.is_empty()) {
                None => own.unwrap_or(self.default_priority),
                Some(class) => self.priorities.get(class).copied().or(own).ok_or_else(|| {
                    Fault::at(
                        "spec.priorityClassName",
                        format!("there is no PriorityClass {class:?}"),
                    )
                })?,
            };
            prototype.run_for =
                prototype.run_for.or(self.run_for.filter(|_| !is_fixture(&prototype)));
            Ok(prototype)
        };
        complete().map_err(|it| object.origin.error(it))
    }

    pub fn pods_of(&self, manifest: &str) -> Result<Vec<Prototype>, Error> {
        let source =
            Arc::new(Source { name: "the submitted manifest".into(), text: manifest.into() });
        let objects = source.objects()?;
        match objects.iter().find(|it| it.kind != "Pod") {
            Some(other) => {
                Err(other.origin.error(Fault::at("kind", "only a Pod can be submitted")))
            }
            None if objects.is_empty() => Err(source.error("it is empty")),
            None => {
                let mut all =
                    objects.iter().map(|it| self.complete(it)).collect::<Result<Vec<_>, _>>()?;
                form_groups(&mut all)
                    .map_err(|(index, fault)| objects[index].origin.error(fault))?;
                all.retain(|it| it.pod.is_live());
                Ok(all)
            }
        }
    }
}

/// A misspelt annotation would silently change the result.
fn check_names(object: &Object) -> Result<(), Fault> {
    if object.body.name_any().is_empty() {
        return Err(Fault::at("metadata.name", "it is missing"));
    }
    for key in object.body.annotations().keys().filter(|it| !ANNOTATIONS.contains(&it.as_str())) {
        let is_near = |it: &&&str| {
            strsim::damerau_levenshtein(&key.to_lowercase(), &it.to_lowercase())
                <= 1 + it.len() / 20
        };
        if let Some(meant) = ANNOTATIONS.iter().find(is_near) {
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
    fn note(&mut self, origin: &Origin, text: String) {
        self.notes.entry(text).or_insert((origin.clone(), 0)).1 += 1;
    }

    fn add_pods(&mut self, objects: Vec<Object>) -> Result<Vec<Prototype>, Error> {
        let (mut prototypes, mut origins, mut count) = (Vec::new(), Vec::new(), 0);
        for object in objects {
            let prototype = self.catalog.complete(&object)?;
            if !prototype.pod.is_live() {
                self.note(
                    &object.origin,
                    "ignoring it, as its status says that it has finished".into(),
                );
                continue;
            }
            count += prototype.count();
            if count > MOST_PODS as usize {
                return Err(object
                    .origin
                    .error(Fault(format!("this makes over {MOST_PODS} pods in all"))));
            }
            let is_endless = prototype.run_for.is_none() && !is_fixture(&prototype);
            let endless = is_endless.then(|| {
                format!("it runs for ever, as it has no simSpec or {}", names::RUN_FOR_ANNOTATION)
            });
            let notes = doubts(&object.body)
                .into_iter()
                .chain(endless)
                .chain(self.uncharged(&prototype.pod));
            notes.for_each(|it| self.note(&object.origin, it));
            prototypes.push(prototype);
            origins.push(object.origin);
        }
        form_groups(&mut prototypes).map_err(|(index, fault)| origins[index].error(fault))?;
        Ok(prototypes)
    }

    /// As when a comparison renames the flavor that a running pod has.
    fn uncharged(&self, pod: &Pod) -> Option<String> {
        let queue = self.setup.cluster.route(&pod.id.namespace, pod.queue.as_ref()?).ok();
        let is_offered = |name: &&String| {
            queue.iter().flat_map(|it| it.1.quotas()).any(|it| it.flavor == **name)
        };
        let lost = pod.released_towards.iter().find(|it| !is_offered(it))?;
        Some(format!("it is not charged for flavor {lost}, which its queue no longer has"))
    }

    /// In order, each in the place of any earlier one of its name.
    fn gather(
        &mut self,
        scenario: &Scenario,
        published: &mut files::Nodes,
    ) -> Result<Vec<Object>, Error> {
        let (mut all, mut places) = (Vec::<Object>::new(), HashMap::new());
        let mut is_empty = scenario.machines.is_empty();
        for source in &scenario.sources {
            let mut objects = source.objects()?;
            is_empty &= objects.is_empty();
            if objects.is_empty() {
                self.note(&Origin::whole(source.clone()), "it is empty".into());
            }
            if objects.extract_if(.., |it| it.kind == "NodeFeature").count() > 0 {
                published.read(&source.text).map_err(|it| source.error(it))?;
            }
            for object in objects {
                for field in &object.stray_fields {
                    self.note(
                        &object.origin,
                        format!("ignoring the unknown field metadata.{field}"),
                    );
                }
                let is_namespaced = object.kind == "Pod"
                    || KindEntry::named(&object.kind).any(|it| it.scope != Scope::Cluster);
                let namespace = object.body.namespace().filter(|_| is_namespaced);
                let key = (object.kind.clone(), namespace, object.body.name_any());
                let place = if object.kind == "Simulation" {
                    all.len()
                } else {
                    *places.entry(key).or_insert(all.len())
                };
                match all.get_mut(place) {
                    None => all.push(object),
                    Some(earlier)
                        if Arc::ptr_eq(&earlier.origin.source, source)
                            && !object.kind.is_empty() =>
                    {
                        return Err(object.origin.error(Fault::at(
                            "metadata.name",
                            "the file has another of this name",
                        )));
                    }
                    Some(earlier) => {
                        if object.kind == "Pod" {
                            self.note(
                                &object.origin,
                                "it replaces an earlier pod of its name".into(),
                            );
                        }
                        *earlier = object;
                    }
                }
            }
        }
        match scenario.sources.first().filter(|_| is_empty) {
            Some(source) => Err(source.error("it is empty")),
            None => Ok(all),
        }
    }

    fn add(&mut self, object: &Object) -> Result<(), Fault> {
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
    fn store(&mut self, entry: &KindEntry, object: &Object) -> Result<(), Fault> {
        let (body, key) = (&object.body, entry.key(&object.body));
        let Setup { cluster, features, specs, machines, .. } = &mut self.setup;
        // A manifest may stand for many nodes, which `add_nodes` makes.
        if entry.kind == Kind::Node {
            machines.push(Machine::of_manifest(body)?);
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
                    self.note(&object.origin, text.into());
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
        let Setup { cluster, machines, features, .. } = &mut self.setup;
        if machines.iter().map(|it| u64::from(it.copies.unwrap_or(1))).sum::<u64>()
            > MOST_NODES.into()
        {
            return Err(Error(format!("there are over {MOST_NODES} nodes")));
        }

        // A manifest replaces a node of the same name from a configuration.
        let mut seen = std::collections::HashSet::new();
        machines.reverse();
        machines.retain(|it| seen.insert(it.node.name.clone()));
        machines.reverse();
        for machine in machines {
            for node in machine.nodes() {
                let name = node.name.clone();
                for (order, from) in [&machine.node.name, &name].into_iter().enumerate() {
                    features.set(
                        &format!("{order}{name}"),
                        published.of(from).map(|it| (name.clone(), it.clone())),
                    );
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
