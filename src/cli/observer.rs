//! Reads a cluster into a [`View`], for every command that needs one.
//!
//! Methods named `load` fail if they cannot read. The others go on with what the user may read,
//! and record the rest in the view.

mod volumes;

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::{ResourceExt, api::DynamicObject};

use super::{flags::ClusterFlags, output::note};
use crate::{
    admission::Member,
    api::{
        self, Decoded,
        kinds::{Kind, KueueVersion},
        lease::LeaderSettings,
        names, queue_status,
    },
    client::{Error, Kubernetes, Selector, discovery},
    compat::{Image, NodePlatforms, pod_images},
    diagnosis::{DataSource, ReadFailure, View},
    model::{BoundPod, Origin, Pod, namespaced},
    placement::footprint,
    registry::{self, lookup},
    snapshot::{KINDS, KindEntry, Listed, Scope, Stores},
};

type Decode<T> = fn(&DynamicObject) -> Decoded<T>;

pub struct Observer<'a> {
    pub kubernetes: Kubernetes,
    pub view: View,
    /// The user's namespace, which is listed instead if they may not list all namespaces.
    pub namespace: String,
    pub flags: &'a ClusterFlags,
    /// The leader's settings, overridden by flags. They are the defaults until the Lease is read.
    pub settings: LeaderSettings,
    images: HashMap<lookup::Key, Vec<Image>>,
}

impl<'a> Observer<'a> {
    pub async fn new(flags: &'a ClusterFlags, namespace: Option<String>) -> Result<Self> {
        let mut observer = Self::without_kueue(flags, namespace).await?;
        observer.find_kueue().await?;
        Ok(observer)
    }

    /// Call [`Self::find_kueue`] before reading any of Kueue's kinds.
    pub async fn without_kueue(flags: &'a ClusterFlags, namespace: Option<String>) -> Result<Self> {
        let (client, settings) = (flags.reach().await?, LeaderSettings::default());
        let mut view = View::new(settings.policy(), Timestamp::now());
        (view.cluster_flags, view.installation_flags) = (flags.as_given(), flags.installation());
        Ok(Self {
            namespace: namespace.unwrap_or_else(|| client.default_namespace().into()),
            kubernetes: Kubernetes::new(client, KueueVersion::V1beta2),
            view,
            flags,
            settings,
            images: HashMap::new(),
        })
    }

    pub async fn find_kueue(&mut self) -> Result<()> {
        let served = discovery::kueue_api(&self.kubernetes.client).await?.map(|it| it.version);
        self.view.has_queueing_api = served.is_some();
        self.kubernetes.kueue = served.unwrap_or(KueueVersion::V1beta2);
        self.view.cluster.kueue.is_old = served == Some(KueueVersion::V1beta1);
        Ok(())
    }

    /// On an error, records `source` as unseen and returns `None`.
    pub fn seen<T>(&mut self, source: DataSource, outcome: Result<T, Error>) -> Option<T> {
        let why = |error: Error| {
            if error.is_forbidden() {
                ReadFailure::Forbidden
            } else {
                ReadFailure::Other(error.why())
            }
        };
        outcome.map_err(|it| self.view.unseen.insert(source, why(it))).ok()
    }

    /// A cluster-scoped object. `None` if it does not exist or cannot be read.
    pub async fn get<T>(
        &mut self,
        source: DataSource,
        kind: Kind,
        name: &str,
        decode: Decode<T>,
    ) -> Option<T> {
        let outcome = self.kubernetes.object(kind, "", name).read(decode).await;
        self.seen(source, outcome).flatten()
    }

    /// `None` if the cluster lacks the kind. Like the controller, this goes on without an object
    /// that it cannot decode.
    pub async fn load_list<T>(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        decode: impl Fn(&DynamicObject) -> Decoded<T>,
    ) -> Result<Option<Vec<T>>, Error> {
        let mut all = Vec::new();
        let mut keep = |object: DynamicObject| match decode(&object) {
            Ok(value) => all.push(value),
            Err(error) => note(&format!("ignoring {}: {error}", object.name_any())),
        };
        for kind in kind.and_earlier() {
            match self.kubernetes.list(kind, namespace, selector, &mut keep).await {
                Err(error) if error.code() == Some(404) => {}
                outcome => return outcome.map(|()| Some(all)),
            }
        }
        Ok(None)
    }

    /// A kind that the cluster lacks has no objects.
    pub async fn list<T>(
        &mut self,
        source: DataSource,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        decode: Decode<T>,
    ) -> Vec<T> {
        let outcome = self.load_list(kind, namespace, selector, decode).await;
        self.seen(source, outcome).flatten().unwrap_or_default()
    }

    /// Lists all namespaces or, if that fails, the user's own.
    async fn list_widely<T>(
        &mut self,
        source: DataSource,
        kind: Kind,
        selector: &Selector,
        decode: Decode<T>,
    ) -> Vec<T> {
        let all = self.list(source.elsewhere(), kind, "", selector, decode).await;
        if self.view.sees(&[source.elsewhere()]) {
            all
        } else {
            self.list(source, kind, &self.namespace.clone(), selector, decode).await
        }
    }

    /// The namespaces in which the controller reads a kind. An empty name stands for all.
    pub fn namespaces_of(&self, entry: &KindEntry) -> Vec<String> {
        let LeaderSettings { nfd_namespace, kueue_namespace, .. } = &self.settings;
        entry.namespaces(&self.flags.system_namespace, nfd_namespace, kueue_namespace)
    }

    /// Puts the objects of a kind into the view. `labels` is a selector, and may be empty.
    pub async fn load(&mut self, kind: Kind, labels: &str) -> Result<(), Error> {
        for entry in KINDS.iter().filter(|it| it.kind == kind && it.object_name.is_empty()) {
            self.load_everywhere(entry, labels).await?;
        }
        Ok(())
    }

    async fn load_everywhere(&mut self, entry: &KindEntry, labels: &str) -> Result<(), Error> {
        for namespace in self.namespaces_of(entry) {
            self.load_entry(entry, &namespace, labels).await?;
        }
        Ok(())
    }

    async fn load_entry(
        &mut self,
        entry: &KindEntry,
        namespace: &str,
        labels: &str,
    ) -> Result<(), Error> {
        let labels = [entry.label, labels].join(",").trim_matches(',').into();
        let selector = Selector { labels, fields: entry.fields() };
        let decode = |object: &DynamicObject| {
            let report = entry.kind.is_queue().then(|| queue_status::report(object));
            Ok((entry.key(object), entry.decode(object)?, report))
        };
        let objects = self.load_list(entry.kind, namespace, &selector, decode).await?;
        if entry.kind == Kind::NodeFeature {
            self.view.has_nfd = objects.is_some();
        }
        self.view.forget_conclusions();
        let View { cluster, features, specs, reports, .. } = &mut self.view;
        for (key, update, report) in objects.into_iter().flatten() {
            entry.store(Stores { cluster, features, specs }, &key, Some(update));
            reports.extend(report.map(|it| (key, it)));
        }
        Ok(())
    }

    /// Puts those objects of a kind into the view that the user may read.
    pub async fn read(&mut self, kind: Kind) {
        for entry in KINDS.iter().filter(|it| it.kind == kind) {
            self.read_entry(entry).await;
        }
    }

    /// Reads Kueue's configuration, the schema of its Workloads and its admission checks.
    pub async fn read_kueue(&mut self) {
        let is_kueues =
            |it: &&KindEntry| matches!(it.listed, Listed::OnDemand(DataSource::KueueConfiguration));
        for entry in KINDS.iter().filter(is_kueues) {
            self.read_entry(entry).await;
        }
    }

    /// Reads all that Kueue decides by. The flavors and queues must have been read.
    pub async fn read_admission_rules(&mut self) {
        self.read_kueue().await;
        let cluster = &self.view.cluster;
        let is_embeddeds = cluster.kueue.schema.as_ref().is_some_and(|it| it.keeps_unknown_fields);
        if self.view.has_queueing_api
            && !is_embeddeds
            && self.view.is_embedded != Some(true)
            && cluster.kueue.configuration.is_none()
        {
            let missing = ReadFailure::Other(self.missing_configuration());
            self.view.unseen.entry(DataSource::KueueConfiguration).or_insert(missing);
        }
        let pending = self.view.workloads.iter().filter(|it| it.wants_quota());
        let has_devices =
            pending.flat_map(|it| &it.pod_sets).any(|it| !it.template.resource_claims.is_empty());
        for (kind, matters) in [
            (Kind::Cohort, cluster.cluster_queues.values().any(|it| it.cohort.is_some())),
            (Kind::Topology, cluster.flavors.values().any(|it| it.is_topology_aware())),
            (Kind::DeviceClass, has_devices),
            (Kind::ResourceClaimTemplate, has_devices),
        ] {
            if matters {
                self.read(kind).await;
            }
        }
    }

    pub fn missing_configuration(&self) -> String {
        let (namespace, name) = (&self.settings.kueue_namespace, api::kueue_config::CONFIG_MAP);
        format!("namespace {namespace} has no ConfigMap {name}; --kueue-namespace names another")
    }

    async fn read_entry(&mut self, entry: &KindEntry) {
        let (Listed::Always(source) | Listed::OnDemand(source)) = entry.listed else { return };
        let mut outcome = self.load_everywhere(entry, "").await;
        if entry.scope == Scope::AllNamespaces && outcome.is_err() {
            self.seen(source.elsewhere(), outcome);
            outcome = self.load_entry(entry, &self.namespace.clone(), "").await;
        }
        self.seen(source, outcome);
    }

    /// Reads the Workloads, and the kinds that the assessment of any pod needs.
    pub async fn read_cluster(&mut self) {
        for entry in KINDS.iter().filter(|it| matches!(it.listed, Listed::Always(_))) {
            self.read_entry(entry).await;
        }
        self.read_workloads().await;
        let View { cluster, now, .. } = &mut self.view;
        let grace = self.settings.node_data_grace.parse().unwrap_or(SignedDuration::ZERO);
        let young = cluster.nodes.values().filter(|it| now.duration_since(it.created) < grace);
        cluster.gaps.joined = young.map(|it| it.name.clone()).collect();
    }

    pub async fn read_workloads(&mut self) {
        let (all, decode) = (Selector::default(), api::workload::decode);
        let workloads = self.list_widely(DataSource::Workloads, Kind::Workload, &all, decode).await;
        let own = workloads.into_iter().filter(|it| it.origin != Origin::Variant);
        self.view.workloads = own.map(Arc::new).collect();
    }

    /// Reads the queued pods, and records what `bound_pods` take of nodes. No registry is asked.
    pub async fn read_competing_pods(&mut self, bound_pods: impl Iterator<Item = &Pod>) {
        for pod in bound_pods {
            let (node, takes) = (pod.node.clone().unwrap_or_default(), footprint(&pod.template));
            let bound = BoundPod { node, takes, deletion_due: pod.deletion_due, priority: None };
            let key = namespaced(&pod.id.namespace, &pod.id.name);
            self.view.cluster.occupancy.set_bound_pod(&key, Some(bound));
        }
        self.read(Kind::Namespace).await;
        let unchecked = self.settings.unchecked_images();
        for pod in self.labelled_pods().await {
            let images = Some(pod_images::as_recorded(&pod, &unchecked, &self.view.specs));
            self.view.queued.push(Member { pod: Arc::new(pod), images, ..Member::default() });
        }
        let mut images = self.view.queued.iter().flat_map(|it| it.images.iter().flatten());
        if images.any(|it| !it.specs.is_empty()) {
            self.read(Kind::NodeFeature).await;
        }
    }

    pub async fn read_namespace(&mut self, name: &str) {
        let decode: Decode<_> = |it| Ok(it.labels().clone());
        let labels = self.get(DataSource::Namespaces, Kind::Namespace, name, decode).await;
        self.view.cluster.namespaces.extend(labels.map(|it| (name.into(), it)));
    }

    pub async fn pods(&mut self, selector: Selector) -> Vec<Pod> {
        self.list_widely(DataSource::Pods, Kind::Pod, &selector, api::pod::decode).await
    }

    pub async fn labelled_pods(&mut self) -> Vec<Pod> {
        let mut pods = Vec::new();
        for selector in names::queue_selectors() {
            pods.extend(self.pods(Selector::labels(selector)).await);
        }
        pods
    }

    /// Reads what DRA says about GPUs, if any of the images may be given one.
    pub async fn read_gpus<'i>(&mut self, images: impl IntoIterator<Item = &'i Image>) {
        let uses = Vec::from_iter(images.into_iter().flat_map(|it| &it.usage.gpus));
        if uses.iter().any(|it| !it.claims.is_empty()) {
            for kind in [Kind::DeviceClass, Kind::ResourceClaim, Kind::ResourceClaimTemplate] {
                self.read(kind).await;
            }
        }
        if !uses.is_empty() {
            self.read(Kind::ResourceSlice).await;
        }
    }

    /// Also reads the pod's volumes, which decide the nodes that its images are compared with.
    pub async fn images_of(&mut self, pod: &Pod, client: &registry::Client) -> Vec<Image> {
        self.read_volumes(pod).await;
        let unchecked = self.settings.unchecked_images();
        let key = lookup::key(pod, &unchecked);
        let mut images = match self.images.get(&key) {
            Some(known) => known.clone(),
            None => {
                client.fetch_configs_for(NodePlatforms::of(&self.view.cluster));
                lookup::images_of(pod, &unchecked, &self.view.specs, client, &self.kubernetes).await
            }
        };
        self.images.insert(key, images.clone());
        pod_images::restore(&mut images, pod, self.view.workload_of(pod).map(AsRef::as_ref));
        images
    }
}
