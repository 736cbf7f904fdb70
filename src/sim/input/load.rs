//! Puts a scenario's objects together.

use std::{mem, path::PathBuf};

use kube::ResourceExt;

use super::{
    Catalog, Error, Fault, NodeManifest, Origin, PodManifest, Scenario, Settings,
    catalog::check_names,
    document::{ManifestObject, unknown_fields},
    gather::{Gathered, gather},
    jobs,
    nodes::MOST_NODES,
    notes::Notes,
    trace,
    work::WorkLoader,
};
use crate::{
    api::{self, kinds::Kind, kueue_config, names},
    compat::{FeatureIndex, SpecIndex},
    model::{Cluster, ClusterQueue, KueueConfiguration, Weight},
    quota,
    snapshot::{KindEntry, Stores},
};

/// A scenario's cluster and settings, without its pods.
#[derive(Default)]
pub struct Setup {
    pub cluster: Cluster,
    pub nodes: Vec<NodeManifest>,
    pub features: FeatureIndex,
    pub specs: SpecIndex,
    pub settings: Settings,
}

pub struct Loaded {
    pub setup: Setup,
    pub catalog: Catalog,
    pub pods: Vec<PodManifest>,
    pub remarks: Remarks,
}

/// What there is to say of the input.
#[derive(Default)]
pub struct Remarks {
    pub notes: Vec<String>,
    /// How the files of a comparison differ from those before them.
    pub changes: Vec<String>,
    pub traces: Vec<PathBuf>,
}

#[derive(Default)]
struct Loader {
    setup: Setup,
    catalog: Catalog,
    notes: Notes,
}

pub fn load(scenario: &Scenario) -> Result<Loaded, Error> {
    let mut loader = Loader::default();
    loader.catalog.priorities.insert("system-cluster-critical".into(), 2_000_000_000);
    loader.catalog.priorities.insert("system-node-critical".into(), 2_000_001_000);
    let Gathered { objects, published, changes } = gather(scenario, &mut loader.notes)?;
    let positions = objects
        .iter()
        .flat_map(|it| it.arrivals.last().map(|own| own.position).into_iter().chain([it.position]));
    let end = positions.max().map_or(0, |it| it + 1);
    let is_work = |it: &ManifestObject| it.kind == "Pod" || jobs::KINDS.contains(&it.kind.as_str());
    let (mut work, others): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_work);
    for object in &others {
        loader.add(object).map_err(|it| object.origin.error(it))?;
    }
    others.iter().for_each(|it| loader.review(it));
    let traced = trace::read(&loader.setup.settings.traces, end)?;
    work.extend(traced.work);
    loader.setup.nodes.splice(..0, scenario.nodes.iter().cloned().chain(traced.nodes));
    for (variable, value) in &scenario.overrides {
        variable.set(*value, &mut loader.setup)?;
    }
    loader.add_nodes(&published.features)?;

    let Loader { mut setup, mut catalog, mut notes } = loader;
    let (Setup { cluster, settings, .. }, allows_unsupported) =
        (&setup, scenario.allows_unsupported);
    let taint_key = &settings.policy.admission_taint_key;
    catalog.has_admission_taint = cluster.nodes.values().any(|it| it.has_taint(taint_key));
    catalog.workload_priorities.clone_from(&cluster.priority_classes);
    (catalog.run_for, catalog.allows_unsupported) = (settings.run_for, allows_unsupported);
    let pods = WorkLoader { cluster, catalog: &catalog, notes: &mut notes }.load(work)?;
    let traces = mem::take(&mut setup.settings.traces).into_iter().map(|it| it.file).collect();
    let remarks = Remarks { notes: notes.finish(allows_unsupported)?, changes, traces };
    for queue in setup.cluster.local_queues.values() {
        let labels = setup.cluster.namespaces.entry(queue.namespace.clone()).or_default();
        labels.insert("kubernetes.io/metadata.name".into(), queue.namespace.clone());
    }
    Ok(Loaded { setup, catalog, pods, remarks })
}

impl Loader {
    fn add(&mut self, object: &ManifestObject) -> Result<(), Fault> {
        let (body, kind, origin) = (&object.body, object.kind.as_str(), &object.origin);
        let entries = || KindEntry::named(kind).filter(|it| it.is_simulated);
        match (kind, entries().find(|it| it.selects(body)), entries().next()) {
            ("", ..) => return Err(Fault("this document has no kind".into())),
            ("Simulation", ..) => return self.setup.settings.apply(object),
            ("Configuration", ..) => {
                return self.configure(origin, kueue_config::decode_file(&body.data)?);
            }
            ("ConfigMap", ..) if body.data["data"][kueue_config::FILE].is_string() => {
                return self.configure(origin, kueue_config::decode(body)?);
            }
            (_, Some(entry), _) => self.store(entry, object)?,
            (_, None, Some(KindEntry { label, .. })) => {
                self.notes.add(origin, format!("ignoring it, as it lacks the label {label}"));
            }
            (_, None, None) if body.labels().contains_key(names::KUEUE_QUEUE_LABEL) => {
                self.notes.unsupported(origin, [format!("kind: {kind:?} as a job")]);
                return Ok(());
            }
            (_, None, None) => {
                self.notes.add(origin, format!("ignoring objects of kind {kind:?}"));
                return Ok(());
            }
        }
        check_names(object)
    }

    fn configure(
        &mut self,
        origin: &Origin,
        configuration: KueueConfiguration,
    ) -> Result<(), Fault> {
        if let Some(fault) = configuration.faults.first() {
            return Err(Fault(fault.clone()));
        }
        self.notes.unsupported(origin, configuration.unmodelled.clone());
        self.setup.cluster.kueue.configuration = Some(configuration);
        Ok(())
    }

    /// Stores an object as the controller would.
    fn store(&mut self, entry: &KindEntry, object: &ManifestObject) -> Result<(), Fault> {
        let (body, key, origin) = (&object.body, entry.key(&object.body), &object.origin);
        let Setup { cluster, features, specs, nodes, .. } = &mut self.setup;
        // A manifest may stand for many nodes, which `add_nodes` makes.
        if entry.kind == Kind::Node {
            nodes.push(NodeManifest::of_manifest(body)?);
            let unknown = unknown_fields::<k8s_openapi::api::core::v1::NodeSpec>(body);
            unknown.into_iter().for_each(|it| self.notes.add(origin, it));
            return Ok(());
        }
        entry.store(Stores { cluster, features, specs }, &key, Some(entry.decode(body)?));
        let refuse = |fault: Option<String>| {
            fault.map_or(Ok(()), |it| Err(Fault::at("spec", format!("it {it}"))))
        };
        match entry.kind {
            Kind::Namespace => {
                let labels = cluster.namespaces.entry(key.clone()).or_default();
                labels.insert("kubernetes.io/metadata.name".into(), key);
            }
            Kind::PriorityClass => {
                let value = api::queue::decode_priority_class(body)?;
                self.catalog.priorities.insert(key, value);
                if body.data["globalDefault"] == true {
                    self.catalog.default_priority = value;
                }
            }
            Kind::ResourceFlavor => {
                self.notes.unsupported(origin, cluster.flavors[&key].unmodelled());
                if cluster.flavors.get_mut(&key).is_some_and(|it| mem::take(&mut it.is_fixed_pool))
                {
                    let text = "its fixed pool is not simulated: here, a pod that finds no room keeps its quota";
                    self.notes.add(origin, text);
                }
            }
            Kind::ClusterQueue => {
                refuse(quota::malformation(&cluster.cluster_queues[&key]))?;
                self.notes.unsupported(origin, cluster.cluster_queues[&key].unmodelled());
            }
            Kind::LocalQueue => {
                self.notes.unsupported(origin, cluster.local_queues[&key].unmodelled())
            }
            Kind::Cohort => {
                refuse(quota::cohort_malformation(&cluster.cohorts[&key]))?;
                self.notes.unsupported(origin, cluster.cohorts[&key].unmodelled());
            }
            Kind::ConfigMap => {
                if let Some(Err(why)) = specs.get(&key).map(|it| &it.spec.spec) {
                    return Err(Fault::at("data.spec.yaml", why));
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// Notes the settings of a queue or cohort that depend on other objects.
    fn review(&mut self, object: &ManifestObject) {
        let (Setup { cluster, settings, .. }, origin) = (&self.setup, &object.origin);
        let (name, kueue) = (object.body.name_any(), cluster.kueue.configuration.as_ref());
        let none = ClusterQueue::default();
        let (queue, weight) = match object.kind.as_str() {
            "ClusterQueue" => {
                (&cluster.cluster_queues[&name], cluster.cluster_queues[&name].weight)
            }
            "Simulation" => {
                let named = object.body.data["spec"]["admissionCheckDelays"].as_object();
                let is_used = |name: &&String| {
                    cluster.cluster_queues.values().any(|it| it.admission_checks.contains(name))
                };
                for check in named.into_iter().flat_map(|it| it.keys()).filter(|it| !is_used(it)) {
                    self.notes
                        .add(origin, format!("no ClusterQueue has the AdmissionCheck {check}"));
                }
                return;
            }
            "Cohort" => (&none, cluster.cohorts[&name].weight),
            _ => return,
        };
        for (is_idle, field, section) in [
            (
                weight != Weight::default() && kueue.is_none_or(|it| it.fair_sharing.is_none()),
                "fairSharing",
                "fairSharing",
            ),
            (
                queue.orders_by_usage && kueue.is_none_or(|it| it.admission_fair_sharing.is_none()),
                "admissionScope",
                "admissionFairSharing",
            ),
        ] {
            if is_idle {
                self.notes.add(origin, format!("spec.{field} has no effect without a Configuration of Kueue's that has {section}"));
            }
        }
        if cluster.dispatches(queue) {
            return self.notes.unsupported(origin, ["spec.admissionChecks with MultiKueue".into()]);
        }
        let checks = queue.admission_checks.iter().filter(|it| !cluster.is_image_check(it));
        for check in checks.filter(|it| settings.admission_check_delay(it).is_none()) {
            self.notes.add(origin, format!("AdmissionCheck {check} passes at once, as no Simulation sets admissionCheckDelay"));
        }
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
        Ok(())
    }
}
