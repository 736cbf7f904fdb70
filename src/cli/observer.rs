//! Builds a [`View`] from whatever the user may read, and notes the rest.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::{ResourceExt, api::DynamicObject};

use super::{
    flags::{ADMISSION_TAINT_KEY, ClusterFlags, ControllerFlags, NFD_NAMESPACE},
    reader::Reader,
};
use crate::{
    admission::group::Member,
    api::{
        self, Decoded,
        kinds::{Kind, KueueVersion},
        lease::{LeaderSettings, Tenure},
        names, queue_status,
    },
    client::{Error, Kubernetes, Selector, discovery},
    compat::{Image, ImagePatterns, pod_images},
    diagnosis::{Leader, Source, View, age},
    model::{Pod, Resident, namespaced},
    placement::{OnUnknown, Policy, footprint},
    registry::{
        self,
        lookup::{self, ImageRequest},
    },
};

/// A leader renews every 2 s, and gives up after 10.
const STALE_LEASE: SignedDuration = SignedDuration::from_secs(10);
const RENEWAL: Duration = Duration::from_millis(2500);

type Decode<T> = fn(&DynamicObject) -> Decoded<T>;

pub struct Observer<'a> {
    pub kubernetes: Kubernetes,
    pub view: View,
    /// The one to fall back on, where the user may not list across namespaces.
    pub namespace: String,
    flags: &'a ClusterFlags,
    settings: LeaderSettings,
    images: HashMap<Vec<(ImageRequest, bool)>, Vec<Image>>,
}

impl<'a> Observer<'a> {
    pub async fn new(flags: &'a ClusterFlags, namespace: Option<String>) -> Result<Self> {
        let client = flags.reach().await?;
        let served = discovery::served(&client).await?;
        let policy = Policy {
            admission_taint_key: ADMISSION_TAINT_KEY.into(),
            on_unknown: OnUnknown::Admit,
            scheduler: None,
        };
        let mut view = View::new(policy, Timestamp::now());
        (view.has_queueing_api, view.cluster_flags) = (served.is_some(), flags.as_given());
        view.installation_flags = flags.installation();
        Ok(Self {
            namespace: namespace.unwrap_or_else(|| client.default_namespace().into()),
            kubernetes: Kubernetes::new(client, served.unwrap_or(KueueVersion::V1beta2)),
            view,
            flags,
            settings: LeaderSettings::default(),
            images: HashMap::new(),
        })
    }

    /// `None` if the answer is an error, which is then noted against `source`.
    pub fn seen<T>(&mut self, source: Source, outcome: Result<T, Error>) -> Option<T> {
        let why =
            |error: Error| if error.is_forbidden() { "forbidden".into() } else { error.why() };
        outcome.map_err(|it| self.view.unseen.insert(source, why(it))).ok()
    }

    /// A kind that the cluster lacks has no objects.
    pub async fn list<T>(
        &mut self,
        source: Source,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        decode: Decode<T>,
    ) -> Vec<T> {
        match Reader(&self.kubernetes).list(kind, namespace, selector, decode).await {
            Err(error) if error.code() == Some(404) => vec![],
            outcome => self.seen(source, outcome).unwrap_or_default(),
        }
    }

    async fn list_all<T>(&mut self, source: Source, kind: Kind, decode: Decode<T>) -> Vec<T> {
        self.list(source, kind, "", &Selector::default(), decode).await
    }

    /// In every namespace, or failing that in the user's own.
    pub async fn list_widely<T>(
        &mut self,
        [own, others]: [Source; 2],
        kind: Kind,
        selector: &Selector,
        decode: Decode<T>,
    ) -> Vec<T> {
        let all = self.list(others, kind, "", selector, decode).await;
        if self.view.sees(&[others]) {
            all
        } else {
            self.list(own, kind, &self.namespace.clone(), selector, decode).await
        }
    }

    /// Who leads, and with what settings. `given` overrides those.
    pub async fn read_controller(&mut self, given: &ControllerFlags) {
        if let Some(mut tenure) = self.read_lease().await {
            self.view.leader = self.judge(tenure.as_ref()).await;
            if let Some(settings) = tenure.as_mut().and_then(|it| it.settings.take()) {
                self.view.is_embedded = Some(settings.embedded);
                self.view.placement_timeout = settings.placement_timeout.parse().ok();
                self.settings = settings;
            }
        }
        let (settings, policy) = (&mut self.settings, &mut self.view.policy);
        let published = Some(settings.admission_taint_key.clone()).filter(|it| !it.is_empty());
        policy.admission_taint_key =
            given.admission_taint_key.clone().or(published).unwrap_or(ADMISSION_TAINT_KEY.into());
        policy.on_unknown = given.on_unknown.unwrap_or(if settings.holds_unknown {
            OnUnknown::Hold
        } else {
            OnUnknown::Admit
        });
        policy.scheduler.clone_from(&settings.extender_scheduler_name);
        settings.skip_image_check.extend(given.skip_image_check.clone());
    }

    async fn read_lease(&mut self) -> Option<Option<Tenure>> {
        let lease = self.kubernetes.object(Kind::Lease, &self.flags.system_namespace, names::LEASE);
        let outcome = lease.read(api::lease::decode).await;
        self.seen(Source::Lease, outcome)
    }

    async fn judge(&mut self, tenure: Option<&Tenure>) -> Leader {
        let lease = format!("the Lease {}/{}", self.flags.system_namespace, names::LEASE);
        let Some(Tenure { holder_identity, renew_time, .. }) = tenure else {
            return Leader::Absent(format!("{lease} does not exist"));
        };
        if holder_identity.is_empty() {
            return Leader::Absent(format!("nobody holds {lease}"));
        }
        // Our clock may be the one that is wrong.
        if self.view.now > *renew_time + STALE_LEASE {
            tokio::time::sleep(RENEWAL).await;
            if self.read_lease().await.flatten().is_none_or(|it| it.renew_time == *renew_time) {
                return Leader::Absent(format!(
                    "{lease} was last renewed {} ago",
                    age(*renew_time, self.view.now)
                ));
            }
        }
        Leader::Present
    }

    pub async fn read_queues(&mut self) {
        let cluster_queue: Decode<_> =
            |it| Ok((api::queue::decode_cluster_queue(it)?, queue_status::report(it)));
        for (queue, report) in
            self.list_all(Source::ClusterQueues, Kind::ClusterQueue, cluster_queue).await
        {
            self.view.reports.insert(queue.name.clone(), report);
            self.view.cluster.cluster_queues.insert(queue.name.clone(), queue);
        }
        let local_queue: Decode<_> =
            |it| Ok((api::queue::decode_local_queue(it)?, queue_status::report(it)));
        let sources = [Source::LocalQueues, Source::OtherLocalQueues];
        for (queue, report) in
            self.list_widely(sources, Kind::LocalQueue, &Selector::default(), local_queue).await
        {
            let key = namespaced(&queue.namespace, &queue.name);
            self.view.reports.insert(key.clone(), report);
            self.view.cluster.local_queues.insert(key, queue);
        }
    }

    /// All that a pod is judged against, but for node features.
    pub async fn read_surroundings(&mut self) {
        self.read_queues().await;
        let flavors = self
            .list_all(Source::ResourceFlavors, Kind::ResourceFlavor, api::queue::decode_flavor)
            .await;
        self.view.cluster.flavors = flavors.into_iter().map(|it| (it.name.clone(), it)).collect();
        let class: Decode<_> = |it| Ok((it.name_any(), api::queue::decode_priority_class(it)?));
        self.view.cluster.priority_classes = self
            .list_all(Source::PriorityClasses, Kind::WorkloadPriorityClass, class)
            .await
            .into_iter()
            .collect();
        let sources = [Source::Workloads, Source::OtherWorkloads];
        let workloads = self
            .list_widely(sources, Kind::Workload, &Selector::default(), api::workload::decode)
            .await;
        self.view.workloads = workloads.into_iter().map(Arc::new).collect();
        let nodes = self.list_all(Source::Nodes, Kind::Node, api::node::decode).await;
        let grace = self.settings.node_data_grace.parse().unwrap_or(SignedDuration::ZERO);
        let young = nodes.iter().filter(|it| self.view.now.duration_since(it.created) < grace);
        self.view.cluster.gaps.joined = young.map(|it| it.name.clone()).collect();
        self.view.cluster.nodes = nodes.into_iter().map(|it| (it.name.clone(), it)).collect();

        let home = &self.flags.system_namespace;
        let specs = Reader(&self.kubernetes).specs(home).await;
        self.view.specs = self.seen(Source::Specs, specs).unwrap_or_default();
        let scheduler: Decode<_> = |it| {
            Ok((
                it.name_any(),
                it.labels().get(names::SCHEDULER_LABEL).cloned().unwrap_or_default(),
            ))
        };
        let schedulers = self
            .list(
                Source::Specs,
                Kind::ConfigMap,
                home,
                &Selector::labels(names::SCHEDULER_LABEL),
                scheduler,
            )
            .await;
        self.view.cluster.schedulers = schedulers.into_iter().collect();
    }

    pub async fn read_device_classes(&mut self) {
        let classes = Reader(&self.kubernetes).device_classes().await;
        self.view.cluster.device_classes =
            self.seen(Source::DeviceClasses, classes).unwrap_or_default();
    }

    /// The pods that compete for quota and, as `residents`, for nodes. No registry is asked.
    pub async fn read_rivals(&mut self, residents: impl Iterator<Item = &Pod>) {
        for pod in residents {
            let (key, node) =
                (namespaced(&pod.id.namespace, &pod.id.name), pod.node.clone().unwrap_or_default());
            let resident = Resident {
                node,
                takes: footprint(&pod.template),
                deletion_due: pod.deletion_due,
                priority: None,
            };
            self.view.cluster.occupancy.set_resident(&key, Some(resident));
        }
        let labels: Decode<_> = |it| Ok((it.name_any(), it.labels().clone()));
        let namespaces = self.list_all(Source::Namespaces, Kind::Namespace, labels).await;
        self.view.cluster.namespaces.extend(namespaces);
        let unchecked = ImagePatterns::new(&self.settings.skip_image_check.join(","));
        for pod in self.labelled_pods().await {
            let images = Some(pod_images::as_recorded(&pod, &unchecked, &self.view.specs));
            self.view.queued.push(Member { pod: Arc::new(pod), images, ..Member::default() });
        }
        let mut images = self.view.queued.iter().flat_map(|it| it.images.iter().flatten());
        if images.any(|it| !it.specs.is_empty()) {
            self.read_features().await;
        }
    }

    pub async fn read_namespace(&mut self, name: &str) {
        let labels = self
            .kubernetes
            .object(Kind::Namespace, "", name)
            .read(|it| Ok(it.labels().clone()))
            .await;
        let labels = self.seen(Source::Namespaces, labels).flatten();
        self.view.cluster.namespaces.extend(labels.map(|it| (name.into(), it)));
    }

    pub fn nfd_namespace(&self) -> &str {
        let is_default =
            self.flags.nfd_namespace == NFD_NAMESPACE && !self.settings.nfd_namespace.is_empty();
        if is_default { &self.settings.nfd_namespace } else { &self.flags.nfd_namespace }
    }

    /// The leader's, with what the flags override.
    pub fn settings(&self) -> LeaderSettings {
        let Policy { admission_taint_key, on_unknown, .. } = self.view.policy.clone();
        LeaderSettings {
            admission_taint_key,
            holds_unknown: on_unknown == OnUnknown::Hold,
            ..self.settings.clone()
        }
    }

    /// These can be most of what a cluster stores, so they are read only if a spec needs them.
    pub async fn read_features(&mut self) {
        let namespace = self.nfd_namespace();
        let outcome = Reader(&self.kubernetes).features(namespace, &Selector::default()).await;
        match self.seen(Source::NodeFeatures, outcome) {
            Some(Some(features)) => self.view.features = features,
            Some(None) => self.view.has_nfd = false,
            None => {}
        }
    }

    pub async fn labelled_pods(&mut self) -> Vec<Pod> {
        let mut pods = Vec::new();
        for selector in names::queue_selectors() {
            let sources = [Source::Pods, Source::OtherPods];
            pods.extend(
                self.list_widely(sources, Kind::Pod, &Selector::labels(selector), api::pod::decode)
                    .await,
            );
        }
        pods
    }

    /// It contacts only the registries that the controller may, unless the user names others.
    pub fn registries(&mut self, mut own: registry::Settings) -> Result<registry::Client> {
        let (access, published) = (&mut own.access, &self.settings);
        access.inherit(&published.allowed_registries, &published.insecure_registries);
        let flags = [("allowed", &access.allowed), ("insecure", &access.insecure)].into_iter();
        let spelt = flags.flat_map(|(name, hosts)| {
            hosts.iter().map(move |it| format!("--{name}-registry={it}"))
        });
        self.view.registry_flags = spelt.collect();
        registry::Client::for_command(own)
    }

    pub async fn images_of(&mut self, pod: &Pod, client: &registry::Client) -> Vec<Image> {
        let unchecked = ImagePatterns::new(&self.settings.skip_image_check.join(","));
        let key = lookup::key(pod, &unchecked);
        let mut images = match self.images.get(&key) {
            Some(known) => known.clone(),
            None => {
                lookup::images_of(pod, &unchecked, &self.view.specs, client, &self.kubernetes).await
            }
        };
        self.images.insert(key, images.clone());
        pod_images::restore(&mut images, pod, self.view.workload_of(pod).map(AsRef::as_ref));
        images
    }
}
