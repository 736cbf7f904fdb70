//! Answers for a pod's images from the controller's cache of look-ups, and keeps that fresh.

use std::{collections::HashSet, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::mpsc;

use super::{Context, ControllerSettings, cache::Cache};
use crate::{
    client::Kubernetes,
    compat::{
        Image, Inspected,
        pod_images::{NOT_PULLED, checked, restore},
    },
    model::Pod,
    registry::{
        Client, ImageCache,
        lookup::{ImageRequest, inspect},
    },
};

const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
const UNDER_WAY: &str = "its look-up is under way";

pub fn cache(
    client: Client,
    kubernetes: Kubernetes,
    life: Duration,
) -> (Arc<ImageCache<ImageRequest>>, mpsc::UnboundedReceiver<ImageRequest>) {
    let shared = Arc::new((client, kubernetes));
    ImageCache::new(
        life,
        Box::new(move |request| {
            let shared = shared.clone();
            Box::pin(async move { inspect(&shared.0, &shared.1, request).await })
        }),
    )
}

fn requests(pod: &Pod, settings: &ControllerSettings) -> impl Iterator<Item = ImageRequest> {
    checked(pod, &settings.unchecked_images).into_keys().map(|image| ImageRequest::new(pod, image))
}

/// Like [`of`], but none for a pod whose queueing they can no longer affect, and `None`
/// also while a spec would be judged on features that have not been listed yet.
pub fn if_needed(pod: &Pod, cache: &Cache, context: &Context) -> Option<Vec<Image>> {
    if !pod.seeks_node() {
        return Some(vec![]);
    }
    let can_be_judged = |it: &Image| cache.has_features || it.all_specs().next().is_none();
    let images = of(pod, cache, context).or_else(|| on_record(pod, cache, context));
    images.filter(|it| it.iter().all(can_be_judged))
}

/// `None` until every look-up has ended. Starts those that are missing, all at once.
pub fn of(pod: &Pod, cache: &Cache, context: &Context) -> Option<Vec<Image>> {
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
            context.images.get(ImageRequest::new(pod, name)).or_else(meanwhile)?
        } else {
            Err(NOT_PULLED.into())
        };
        Some(cache.specs.image(name, Some(inspected)))
    })
}

/// Wakes the pods of each image whose answer changes, and keeps their answers fresh.
pub async fn follow(
    context: Arc<Context>,
    mut changes: mpsc::UnboundedReceiver<ImageRequest>,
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
fn wake_users(cache: &mut Cache, changed: &HashSet<ImageRequest>, settings: &ControllerSettings) {
    cache.generation += 1;
    let is_user = |pod: &Pod| requests(pod, settings).any(|it| changed.contains(&it));
    let users = cache.pods().filter(|it| it.seeks_node() && is_user(it));
    let mut users: Vec<_> = users.cloned().collect();
    users.sort_by_key(|it| (it.created, it.version));
    cache.wake(users.iter().map(|it| it.id.clone()));
}
