//! One look-up, from an image's name to its builds and their artifacts.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use futures::future::join_all;
use moka::sync::Cache;
use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::Instant};

use super::{
    Access, Error, Keyring, Mirror, RequestCounts, builds,
    credentials::Credential,
    hosts::{Account, Limits, recently_used},
    mirror::{self, Location},
    providers::{ProviderPaths, Providers},
    referrers::Referrers,
    repository::{ClientState, Repository},
    transport::Transport,
};
use crate::compat::{Build, Inspection, NodePlatforms, Reference};

const LOOKUPS_PER_ACCOUNT: usize = 16;
const REQUESTS_PER_LOOKUP: usize = 4;
const MOST_CREDENTIALS: usize = 5;

#[derive(Clone, Debug)]
pub struct RegistrySettings {
    pub access: Access,
    pub mirrors: Vec<Mirror>,
    /// PEM files, trusted besides the system's roots.
    pub authorities: Vec<PathBuf>,
    /// A Docker config that serves every look-up.
    pub config: Option<PathBuf>,
    pub providers: Option<ProviderPaths>,
    /// How long to wait for the response to one request.
    pub timeout: Duration,
}

pub struct Client {
    settings: RegistrySettings,
    shared: ClientState,
    providers: Providers,
    /// Per registry and account, so that a slow or paused one delays only its own images.
    permits: Cache<Account, Arc<Semaphore>>,
    platforms: Mutex<NodePlatforms>,
}

impl Client {
    /// For the controller, where a failed look-up can release a pod. It waits out short outages.
    pub fn new(settings: RegistrySettings) -> anyhow::Result<Self> {
        Self::with_limits(Limits::for_controller(settings.timeout), settings)
    }

    /// For a command, whose user would rather hear of an outage at once.
    pub fn for_command(settings: RegistrySettings) -> anyhow::Result<Self> {
        Self::with_limits(Limits::for_command(settings.timeout), settings)
    }

    fn with_limits(limits: Limits, settings: RegistrySettings) -> anyhow::Result<Self> {
        let transport = Transport::new(settings.access.clone(), &settings.authorities, limits)?;
        let providers = Providers::load(settings.providers.as_ref(), limits.outage)?;
        let (shared, platforms) = (ClientState::new(transport), Mutex::default());
        let client = Self { settings, shared, providers, permits: recently_used(), platforms };
        client.common_keyring()?;
        Ok(client)
    }

    /// From now on, look-ups also fetch the configs of the builds that such nodes would pull.
    pub fn fetch_configs_for(&self, platforms: NodePlatforms) {
        *self.platforms.lock() = platforms;
    }

    pub fn waits_out_outages(&self) -> bool {
        !self.shared.transport.hosts.limits.outage.is_zero()
    }

    pub fn requests(&self) -> Arc<RequestCounts> {
        self.shared.transport.requests.clone()
    }

    /// Read each time, so that a mounted Secret can be rotated.
    fn common_keyring(&self) -> anyhow::Result<Keyring> {
        let mut keyring = Keyring::default();
        if let Some(path) = &self.settings.config {
            let added = std::fs::read(path)
                .map_err(anyhow::Error::from)
                .and_then(|it| keyring.add(&it).map_err(anyhow::Error::msg));
            added.with_context(|| format!("cannot read --registry-config {}", path.display()))?;
        }
        Ok(keyring)
    }

    /// `own` holds the pod's pull secrets. If every location fails, the error is the first's.
    pub async fn inspect(&self, image: &str, own: &Keyring) -> Result<Inspection, Error> {
        let reference = Reference::parse(image).ok_or(Error::InvalidReference)?;
        let name = reference.digest.or(reference.tag).unwrap_or("latest");
        let common =
            self.common_keyring().inspect_err(|it| tracing::warn!("{it:#}")).unwrap_or_default();
        let locations = mirror::locations(&reference, &self.settings.mirrors);
        let (keyrings, mut errors) = ([own, &common], Vec::new());
        // No outage is waited out while another place may have the image.
        let is_only = locations.len() == 1;
        for location in &locations {
            match self.inspect_at(location, name, keyrings, is_only).await {
                Ok(inspection) => return Ok(inspection),
                Err(error) => errors.push(error),
            }
        }
        if !is_only && self.waits_out_outages() {
            for (location, error) in locations.iter().zip(&mut errors) {
                if error.is_outage() {
                    match self.inspect_at(location, name, keyrings, true).await {
                        Ok(inspection) => return Ok(inspection),
                        Err(newer) => *error = newer,
                    }
                }
            }
        }
        Err(errors.into_iter().next().unwrap_or(Error::InvalidReference))
    }

    async fn inspect_at(
        &self,
        location: &Location,
        name: &str,
        keyrings: [&Keyring; 2],
        retries_outages: bool,
    ) -> Result<Inspection, Error> {
        let queued = Instant::now();
        let read_as = async |credential: Option<&Credential>| {
            let account = (location.registry.clone(), credential.cloned());
            let permits =
                self.permits.get_with(account, || Arc::new(Semaphore::new(LOOKUPS_PER_ACCOUNT)));
            let _permit = permits.acquire().await;
            let platforms = self.platforms.lock().clone();
            read(
                &Repository::new(&self.shared, location, credential, queued, retries_outages)?,
                name,
                &platforms,
            )
            .await
        };
        let matching = keyrings.map(|it| it.matching(location).into_iter().take(MOST_CREDENTIALS));
        for credential in matching.into_iter().flatten() {
            match read_as(Some(credential)).await {
                Err(error) if error.is_refusal() => {}
                outcome => return outcome,
            }
        }
        // A plugin may contact the registry itself, so it runs only for one that we may contact.
        let origin = Repository::new(&self.shared, location, None, queued, false)?.base;
        self.settings.access.permit(&origin)?;
        let read_as = &read_as;
        let read_as = |it: Option<Credential>| async move { read_as(it.as_ref()).await };
        self.providers.read(location, retries_outages, read_as).await
    }
}

async fn read(
    repository: &Repository<'_>,
    name: &str,
    platforms: &NodePlatforms,
) -> Result<Inspection, Error> {
    let digest = repository.resolve(name).await?;
    let manifests = builds::list(repository, &digest, platforms).await?;

    let referrers = Referrers::new(repository);
    let on_image = referrers.newest(&digest).await;
    let build = async |(build, own): &(Build, String)| {
        let artifact = match &on_image {
            Ok(shared) if *own != digest => {
                // Of two equally new, the platform's own is the more specific.
                let newest =
                    |own| shared.clone().into_iter().chain(own).max_by_key(|it| it.created);
                referrers.newest(own).await.map(newest)
            }
            only => only.clone(),
        };
        let artifact = artifact.map(|found| found.map(|it| it.spec)).map_err(|it| it.to_string());
        Build { artifact, ..build.clone() }
    };
    let mut builds = Vec::new();
    for some in manifests.chunks(REQUESTS_PER_LOOKUP) {
        let started: Vec<_> = some.iter().map(&build).collect();
        builds.extend(join_all(started).await);
    }
    Ok(Inspection { digest, builds })
}
