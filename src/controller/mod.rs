//! The running controller: watches feed a cache, and the leader acts on what the core decides.

mod admitter;
mod bound_pods;
mod cache;
mod check;
mod cpu_budget;
mod default_queues;
mod discovery;
mod estimates;
mod evict;
mod evidence;
mod extender;
mod feature_checkpoint;
mod feature_groups;
mod gaps;
mod group_index;
mod images;
mod lease;
mod metrics;
mod observe;
mod pods;
mod priority;
mod queue_reports;
mod reconcile;
mod reflector;
mod resubmit;
mod room_offers;
mod server;
mod shared_cache;
mod timeouts;
mod unplaced;
mod usage;
mod usage_metrics;
mod watch;
mod work_queue;
mod workers;
mod workloads;

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::{
    signal::unix::{SignalKind, signal},
    task::JoinSet,
};

use self::{
    cache::{Cache, Key},
    cpu_budget::CpuBudget,
    evict::DeletionLimit,
    extender::Extender,
    lease::Lease,
    metrics::Metrics,
    server::Readiness,
    shared_cache::SharedCache,
    work_queue::{ReconcileResult, WorkItem},
};
use crate::{
    admission::EvictionSettings,
    api::{kinds::KueueVersion, lease::LeaderSettings},
    client::Kubernetes,
    compat::ImagePatterns,
    model::default_queue::SystemNamespaces,
    placement::{ClusterSnapshot, OnDoubt, OnUnknown, Policy},
    registry::{self, HostPattern},
};

/// Who decides which Workloads get quota.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdmitterKind {
    /// Kueue, installed in the cluster
    Kueue,
    /// Tollgate itself, for clusters with no Kueue
    Embedded,
    /// Nobody: queue no pods, and only serve --extender-addr
    None,
}

/// How a pod is removed when its Workload is evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictWith {
    /// Delete it, whatever its disruption budgets say
    Delete,
    /// Use the Eviction API, and wait while a disruption budget forbids it
    EvictionApi,
}

pub struct ControllerSettings {
    pub admitter: AdmitterKind,
    /// Whether it queues no pods, and only answers AdmissionChecks.
    pub admission_check_only: bool,
    pub policy: Policy,
    pub eviction: EvictionSettings,
    pub evict_with: EvictWith,
    pub registries: registry::RegistrySettings,
    /// How long an answer about an image is used before it is checked again.
    pub image_recheck: Duration,
    /// How long a gap in what is known about nodes is bridged.
    pub node_data_grace: Duration,
    pub unchecked_images: ImagePatterns,
    /// Holds the Lease and the compatibility specs.
    pub system_namespace: String,
    pub nfd_namespace: String,
    pub kueue_namespace: String,
    pub leader_elect: bool,
    /// Of each list, the first address that can be bound is used.
    pub health_addresses: Vec<SocketAddr>,
    pub metrics_addresses: Vec<SocketAddr>,
    pub extender_addresses: Option<Vec<SocketAddr>>,
    /// The name of the scheduler that calls the extender.
    pub scheduler_name: String,
    pub mirrors_specs: bool,
    pub publishes_estimates: bool,
    pub serves_usage: bool,
}

impl ControllerSettings {
    fn queues_pods(&self) -> bool {
        self.admitter != AdmitterKind::None && !self.admission_check_only
    }

    fn system_namespaces(&self) -> SystemNamespaces {
        SystemNamespaces {
            tollgate: self.system_namespace.clone(),
            kueue: self.kueue_namespace.clone(),
        }
    }

    fn published(&self) -> LeaderSettings {
        let hosts = |patterns: &[HostPattern]| patterns.iter().map(ToString::to_string).collect();
        LeaderSettings {
            embedded: self.admitter == AdmitterKind::Embedded,
            admission_check_only: self.admission_check_only,
            admission_taint_key: self.policy.admission_taint_key.clone(),
            holds_unknown: self.policy.on_unknown == OnUnknown::Hold,
            holds_doubtful: self.policy.on_doubt == OnDoubt::Hold,
            pins_images: self.policy.pins_images,
            skip_image_check: self.unchecked_images.as_written(),
            extender_scheduler_name: self.policy.scheduler.clone(),
            nfd_namespace: self.nfd_namespace.clone(),
            kueue_namespace: self.kueue_namespace.clone(),
            placement_timeout: format!("{:#}", self.eviction.placement_timeout.unwrap_or_default()),
            free_quota: self.eviction.free_quota.name().into(),
            node_data_grace: format!("{}s", self.node_data_grace.as_secs()),
            allowed_registries: hosts(&self.registries.access.allowed),
            insecure_registries: hosts(&self.registries.access.insecure),
        }
    }
}

type Tasks = JoinSet<Result<()>>;

/// What the controller's tasks share.
struct Context {
    settings: ControllerSettings,
    kubernetes: Kubernetes,
    cache: Arc<SharedCache>,
    images: images::Lookups,
    metrics: Arc<Metrics>,
    deletion_limit: DeletionLimit,
    /// Held from counting a fixed pool's room until the cache shows the release that takes it.
    room: tokio::sync::Mutex<()>,
    /// Limits the CPU time of resyncs, which reconcile every pod that is not settled.
    resync_budget: CpuBudget,
    /// Warnings that were given within an Event's lifetime, so that identical pods share one.
    recent_warnings: moka::sync::Cache<String, ()>,
}

impl Context {
    fn snapshot<'a>(&'a self, cache: &'a Cache) -> ClusterSnapshot<'a> {
        let (Cache { cluster, memo, .. }, features) = (cache, cache.features_in_use());
        ClusterSnapshot { cluster, features, policy: &self.settings.policy, memo }
    }

    fn is_new(&self, warning: &str) -> bool {
        self.recent_warnings.entry_by_ref(warning).or_default().is_fresh()
    }
}

/// Runs until SIGTERM or SIGINT, or until it cannot go on safely.
pub async fn run(client: kube::Client, settings: ControllerSettings) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let lease = (settings.leader_elect && settings.admitter != AdmitterKind::None)
        .then(|| Lease::new(client.clone(), &settings.system_namespace, &settings.published()));
    let mut tasks = JoinSet::new();
    let outcome = tokio::select! {
        outcome = operate(client, settings, lease.as_ref(), &mut tasks) => outcome,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    // Writing stops before a successor can start.
    tasks.shutdown().await;
    if let Some(lease) = lease {
        lease.release().await;
    }
    outcome
}

async fn operate(
    client: kube::Client,
    settings: ControllerSettings,
    lease: Option<&Lease>,
    tasks: &mut Tasks,
) -> Result<()> {
    let registries = registry::Client::new(settings.registries.clone())?;
    let health = Arc::new(Readiness::waiting_for("the API server"));
    let metrics = Arc::new(Metrics::new(registries.requests()));
    let cache = Arc::new(SharedCache::new(Cache::new(&settings)));
    tasks.spawn(server::health(&settings.health_addresses, health.clone()).await?);
    tasks
        .spawn(server::metrics(&settings.metrics_addresses, metrics.clone(), cache.clone()).await?);

    let has_admitter = settings.admitter != AdmitterKind::None;
    let mut kueue = KueueVersion::V1beta2;
    if has_admitter {
        kueue = discovery::wait(&client, settings.admitter, &health).await?;
        tracing::info!(api = kueue.api_version(), admitter = ?settings.admitter, "found the queueing API");
        tasks.spawn(discovery::exit_on_change(client.clone(), settings.admitter, kueue));
    }
    let lease_guard = lease.map(|it| it.lease_guard.clone()).unwrap_or_default();
    let kubernetes = Kubernetes { client, kueue, lease_guard };
    let (images, image_changes) =
        images::cache(registries, kubernetes.clone(), cache.clone(), settings.image_recheck);
    cache.update(|it| it.cluster.kueue.is_old = kueue == KueueVersion::V1beta1);
    let context = Arc::new(Context {
        settings,
        kubernetes,
        cache,
        images,
        metrics,
        deletion_limit: DeletionLimit::default(),
        room: Default::default(),
        resync_budget: CpuBudget::default(),
        recent_warnings: moka::sync::Cache::builder()
            .max_capacity(10_000)
            .time_to_live(Duration::from_secs(3600))
            .build(),
    });

    health.wait_for("the first list of every watched kind".into());
    if has_admitter {
        tasks.spawn(feature_checkpoint::restore(context.clone()));
    }
    watch::start(&context, tasks, watch::all_but_features).await?;
    context.cache.update(Cache::note_start);
    tasks.spawn(gaps::expire(context.clone()));
    tasks.spawn(images::follow(context.clone(), image_changes));
    tasks.spawn(become_ready(context.clone(), health));

    if context.settings.queues_pods() {
        context.cache.update(Cache::start_following_runs);
        tasks.spawn(usage::forget(context.clone()));
    }

    let mut predecessor_seen = None;
    if let Some(lease) = lease {
        let (deadline, seen) = alongside(tasks, lease.acquire()).await?;
        predecessor_seen = seen;
        tasks.spawn(lease.clone().keep(deadline));
    }
    if has_admitter {
        context.metrics.leader.set(1);
        tasks.spawn(evidence::trust_after_delay(context.clone()));
        tasks.spawn(feature_checkpoint::keep_saved(context.clone()));
    }
    if context.settings.admitter == AdmitterKind::Kueue {
        tasks.spawn(check::run(context.clone()));
    }
    if context.settings.queues_pods() {
        tasks.spawn(workers::run(context.clone()));
        tasks.spawn(default_queues::follow(context.clone()));
        tasks.spawn(bound_pods::follow(context.clone()));
        tasks.spawn(room_offers::run(context.clone()));
        tasks.spawn(timeouts::run(context.clone()));
        tasks.spawn(usage::count(context.clone(), predecessor_seen));
        tasks.spawn(estimates::publish(context.clone()));
    }
    if context.settings.mirrors_specs {
        tasks.spawn(feature_groups::mirror(context.clone()));
    }

    if context.settings.admitter == AdmitterKind::Embedded {
        tasks.spawn(admitter::admit(context.clone()));
        tasks.spawn(queue_reports::report(context));
    }
    alongside(tasks, std::future::pending()).await
}

/// Node features are by far the longest list. It comes last, as only pods with a spec need it.
async fn become_ready(context: Arc<Context>, health: Arc<Readiness>) -> Result<()> {
    let mut tasks = JoinSet::new();
    health.wait_for("the first list of NodeFeatures".into());
    watch::start(&context, &mut tasks, watch::features).await?;
    context.cache.update(|cache| {
        cache.has_features = true;
        cache.invalidate_verdicts();
    });
    // Not earlier: the scheduler retries a refused connection, but trusts a wrong answer.
    if let Some(addresses) = &context.settings.extender_addresses {
        let extender = Extender::new(context.clone());
        tasks.spawn(server::extender(addresses, extender.clone().routes()).await?);
        tasks.spawn(extender.retry_refused());
    }
    health.set_ready();
    tracing::info!("ready");
    alongside(&mut tasks, std::future::pending()).await
}

/// Awaits `work` unless a task ends first. Every task is meant to run for good.
async fn alongside<T>(tasks: &mut Tasks, work: impl Future<Output = T>) -> Result<T> {
    tokio::select! {
        done = work => Ok(done),
        Some(ended) = tasks.join_next() => {
            ended??;
            anyhow::bail!("a background task ended early")
        }
    }
}
