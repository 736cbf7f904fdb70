//! Connects pods to what is known about their images.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::sync::mpsc;

use super::{Context, Settings, cache::Cache};
use crate::{
    api::{self, kinds::Kind},
    client::Kubernetes,
    compat::{self, Evidence, Image, ImagePatterns, Inspected, SpecBinding},
    model::{Pod, Workload},
    registry::{Client, ImageCache, Keyring},
};

const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
const MOST_SECRETS: usize = 16;
const MOST_PATTERN_BYTES: usize = 4096;
const UNDER_WAY: &str = "its look-up is under way";
const NOT_PULLED: &str = "with imagePullPolicy Never it does not come from a registry";

/// An image, and whose credentials it is read with. Only pods with the same share an answer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Request {
    image: String,
    /// Empty if there are no secrets, so that all namespaces share such answers.
    namespace: String,
    secrets: Vec<String>,
}

pub fn cache(
    client: Client,
    kubernetes: Kubernetes,
    life: Duration,
) -> (Arc<ImageCache<Request>>, mpsc::UnboundedReceiver<Request>) {
    let shared = Arc::new((client, kubernetes));
    ImageCache::new(
        life,
        Box::new(move |request| {
            let shared = shared.clone();
            Box::pin(async move { inspect(&shared.0, &shared.1, request).await })
        }),
    )
}

/// As for the kubelet, a secret that cannot be used matters only if the look-up then fails. If the
/// API server failed to give one, that failure says nothing about the image, so we start again.
async fn inspect(client: &Client, kubernetes: &Kubernetes, request: Request) -> Inspected {
    const SLOWEST_RETRY: Duration = Duration::from_secs(8);
    let mut retry = Duration::from_millis(500);
    loop {
        let (mut keyring, mut unusable, mut outage) = (Keyring::default(), String::new(), None);
        for name in &request.secrets {
            let added = match kubernetes
                .object(Kind::Secret, &request.namespace, name)
                .read(api::compatibility::decode_pull_secret)
                .await
            {
                Ok(Some(Some(config))) => keyring.add(&config),
                Ok(Some(None)) => Err("it is not of a Docker config type"),
                Ok(None) => Err("it does not exist"),
                Err(error) if error.code() == Some(403) => Err("Tollgate may not read Secrets"),
                Err(error) => {
                    outage = outage.or(error.is_transient().then(|| error.to_string()));
                    Err("the API server did not give it")
                }
            };
            unusable
                .extend(added.err().map(|why| format!("; pull secret {name} was not used: {why}")));
        }
        let found = client.inspect(&request.image, &keyring).await;
        let digest = found.as_ref().map(|it| &it.digest);
        tracing::debug!(image = request.image, ?digest, "looked up an image");
        let is_complete =
            found.as_ref().is_ok_and(|it| it.builds.iter().all(|build| build.artifact.is_ok()));
        let Some(error) = outage.filter(|_| !is_complete && client.waits_out_outages()) else {
            return found.map(Arc::new).map_err(|error| format!("{error}{unusable}"));
        };
        tracing::warn!(image = request.image, error, "cannot read a pull secret; retrying");
        tokio::time::sleep(retry).await;
        retry = SLOWEST_RETRY.min(retry * 2);
    }
}

/// The images that a pod's placement depends on, each with whether it comes from a registry.
fn checked<'a>(pod: &'a Pod, unchecked: &ImagePatterns) -> BTreeMap<&'a String, bool> {
    let own = Some(&pod.unchecked_images).filter(|it| it.len() <= MOST_PATTERN_BYTES);
    let own = own.map(|it| ImagePatterns::new(it)).unwrap_or_default();
    let is_skipped = |image| {
        [&own, unchecked].iter().any(|it| !it.is_empty() && it.cover(&compat::spellings(image)))
    };
    let containers = pod.template.all_containers().filter(|it| !is_skipped(&it.image));
    let mut images = BTreeMap::new();
    containers
        .for_each(|it| *images.entry(&it.image).or_default() |= it.image_pull_policy != "Never");
    images
}

fn request(pod: &Pod, image: &str) -> Request {
    let secrets: Vec<_> = pod.pull_secrets.iter().take(MOST_SECRETS).cloned().collect();
    let namespace = if secrets.is_empty() { String::new() } else { pod.id.namespace.clone() };
    Request { image: image.into(), namespace, secrets }
}

fn requests(pod: &Pod, settings: &Settings) -> impl Iterator<Item = Request> {
    checked(pod, &settings.unchecked_images).into_keys().map(|image| request(pod, image))
}

/// Like [`of`], but none for a pod whose queueing they can no longer affect, and `None`
/// also while a spec would be judged on features that have not been listed yet.
pub(super) fn if_needed(pod: &Pod, cache: &Cache, context: &Context) -> Option<Vec<Image>> {
    if !pod.seeks_node() {
        return Some(vec![]);
    }
    let can_be_judged = |it: &Image| cache.has_features || it.all_specs().next().is_none();
    let images = of(pod, cache, context).or_else(|| on_record(pod, cache, context));
    images.filter(|it| it.iter().all(can_be_judged))
}

/// `None` until every look-up has ended. Starts those that are missing, all at once.
pub(super) fn of(pod: &Pod, cache: &Cache, context: &Context) -> Option<Vec<Image>> {
    let images = looked_up(pod, cache, context, || None);
    let mut images = images.collect::<Vec<_>>().into_iter().collect::<Option<Vec<_>>>()?;
    restore(&mut images, pod, cache.workload_of(&pod.id).map(AsRef::as_ref));
    Some(images)
}

/// A new leader has every image to look up again, and a pod that is admitted meanwhile would sit
/// on its quota. `None` unless the pod's records answer for all the look-ups that are under way.
fn on_record(pod: &Pod, cache: &Cache, context: &Context) -> Option<Vec<Image>> {
    // A newer pod's record came with a copied manifest, and may be of any age.
    cache.records_stand_in_for.filter(|created| pod.created <= *created)?;
    let images = looked_up(pod, cache, context, || Some(Err(UNDER_WAY.into())));
    let mut images = images.collect::<Option<Vec<_>>>()?;
    restore(&mut images, pod, cache.workload_of(&pod.id).map(AsRef::as_ref));
    let is_open = |it: &Image| !it.spec_is_lost && it.failure().is_some_and(|why| why == UNDER_WAY);
    (!images.iter().any(is_open)).then_some(images)
}

/// `meanwhile` stands for a look-up that has not ended.
fn looked_up(
    pod: &Pod,
    cache: &Cache,
    context: &Context,
    meanwhile: fn() -> Option<Inspected>,
) -> impl Iterator<Item = Option<Image>> {
    checked(pod, &context.settings.unchecked_images).into_iter().map(move |(name, is_pulled)| {
        let inspected = if is_pulled {
            context.images.get(request(pod, name)).or_else(meanwhile)?
        } else {
            Err(NOT_PULLED.into())
        };
        Some(with_specs(name, Some(inspected), cache.specs.values()))
    })
}

/// Makes up for failed look-ups from the pod's own records. Its owner can write those, so they
/// never go into the cache that other pods share.
pub fn restore(images: &mut [Image], pod: &Pod, workload: Option<&Workload>) {
    if images.iter().any(|it| it.failure().is_some()) {
        let evidence = recorded(pod, workload);
        images.iter_mut().for_each(|it| evidence.restore(it));
    }
}

pub(super) fn recorded(pod: &Pod, workload: Option<&Workload>) -> Evidence {
    let records = [workload.and_then(|it| it.evidence.as_deref()), pod.evidence.as_deref()];
    Evidence::parse(records.into_iter().flatten())
}

/// The same for a command, which has no cache and can wait.
pub async fn look_up(
    pod: &Pod,
    unchecked: &ImagePatterns,
    specs: &[SpecBinding],
    client: &Client,
    kubernetes: &Kubernetes,
) -> Vec<Image> {
    let image = async |(name, is_pulled): (&String, bool)| {
        let inspected = if is_pulled {
            inspect(client, kubernetes, request(pod, name)).await
        } else {
            Err(NOT_PULLED.into())
        };
        with_specs(name, Some(inspected), specs.iter())
    };
    futures::future::join_all(checked(pod, unchecked).into_iter().map(image)).await
}

/// The same for the simulator, which asks no registry.
pub fn by_specs_alone(pod: &Pod, unchecked: &ImagePatterns, specs: &[SpecBinding]) -> Vec<Image> {
    checked(pod, unchecked).into_keys().map(|name| with_specs(name, None, specs.iter())).collect()
}

/// The same from the pod's record alone, for a command that must not look up every pod's images.
pub fn as_recorded(pod: &Pod, unchecked: &ImagePatterns, specs: &[SpecBinding]) -> Vec<Image> {
    let mut images = by_specs_alone(pod, unchecked, specs);
    images.iter_mut().for_each(|it| it.inspected = Some(Err("it was not looked up".into())));
    restore(&mut images, pod, None);
    images
}

/// Equal for pods whose images come to the same.
pub fn look_up_key(pod: &Pod, unchecked: &ImagePatterns) -> Vec<(Request, bool)> {
    checked(pod, unchecked)
        .into_iter()
        .map(|(name, is_pulled)| (request(pod, name), is_pulled))
        .collect()
}

fn with_specs<'a>(
    name: &str,
    inspected: Option<Inspected>,
    all: impl Iterator<Item = &'a SpecBinding>,
) -> Image {
    let spellings = LazyCell::new(|| compat::spellings(name));
    let specs = all.filter(|it| it.images.cover(&spellings)).map(|it| it.spec.clone());
    Image { name: name.into(), inspected, specs: specs.collect(), spec_is_lost: false }
}

/// Wakes the pods of each image whose answer changes, and keeps their answers fresh.
pub(super) async fn follow(
    context: Arc<Context>,
    mut changes: mpsc::UnboundedReceiver<Request>,
) -> Result<()> {
    let (settings, mut renewals) = (&context.settings, tokio::time::interval(RENEWAL_PERIOD));
    let mut batch = Vec::new();
    loop {
        tokio::select! {
            1.. = changes.recv_many(&mut batch, 1024) => {
                let changed = batch.drain(..).collect();
                context.cache.update(|cache| wake_users(cache, &changed, settings));
            }
            _ = renewals.tick() => {
                let cache = context.cache.read();
                let is_in_use = |pod: &Pod| pod.lacks_node() || (settings.mirrors_specs && pod.is_live());
                let pods = cache.pods().chain(cache.scheduled.values()).filter(|it| is_in_use(it));
                context.images.renew(|| pods.flat_map(|it| requests(it, settings)).collect());
            }
        }
    }
}

/// Oldest first, so that their Workloads join the queue in that order.
fn wake_users(cache: &mut Cache, changed: &HashSet<Request>, settings: &Settings) {
    cache.generation += 1;
    let is_user = |pod: &Pod| requests(pod, settings).any(|it| changed.contains(&it));
    let users = cache.pods().filter(|it| it.seeks_node() && is_user(it));
    let mut users: Vec<_> = users.cloned().collect();
    users.sort_by_key(|it| (it.created, it.version));
    cache.wake(users.iter().map(|it| it.id.clone()));
}
