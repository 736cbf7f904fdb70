//! A pod's images as the cache of registry look-ups knows them, and the renewal of that cache.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use futures::FutureExt;
use tokio::sync::mpsc;

use super::{Cache, Context, ControllerSettings, SharedCache, check};
use crate::{
    client::Kubernetes,
    compat::{
        Image, Inspected, Usage,
        pod_images::{NOT_PULLED, checked, named, restore},
    },
    model::Pod,
    registry::{
        Client, ImageCache, Use,
        lookup::{ImageRequest, inspect},
    },
};

const RENEWAL_PERIOD: Duration = Duration::from_secs(1);
/// An answer that has not changed wakes nobody, so its confirmation is polled for.
pub const CONFIRMATION_POLL: Duration = Duration::from_millis(100);

pub type Lookups = Arc<ImageCache<ImageRequest>>;
/// Yields each request whose answer has arrived or changed.
type Changes = mpsc::UnboundedReceiver<ImageRequest>;

pub fn cache(
    client: Client,
    kubernetes: Kubernetes,
    cache: Arc<SharedCache>,
    life: Duration,
) -> (Lookups, Changes) {
    let shared = Arc::new((client, kubernetes, cache));
    let look_up = move |request: ImageRequest| {
        let shared = shared.clone();
        let look_up = async move {
            let (client, kubernetes, cache) = &*shared;
            // A platform that appears meanwhile would otherwise wait for the next recheck.
            loop {
                let platforms = cache.read().platforms.clone();
                client.fetch_configs_for(platforms.clone());
                let found = inspect(client, kubernetes, request.clone()).await;
                if cache.read().platforms == platforms {
                    return found;
                }
            }
        };
        look_up.boxed()
    };
    ImageCache::new(life, Box::new(look_up))
}

fn requests(pod: &Pod, settings: &ControllerSettings) -> impl Iterator<Item = ImageRequest> {
    checked(pod, &settings.unchecked_images).into_keys().map(|image| ImageRequest::new(pod, image))
}

/// Like [`of`], but empty for a pod that needs no node. Also `None` while an image needs the
/// NodeFeatures, and they have been neither listed nor restored yet.
pub fn if_needed(pod: &Pod, cache: &Cache, context: &Context) -> Option<Vec<Image>> {
    if !pod.seeks_node() {
        return Some(vec![]);
    }
    let has_features = cache.has_features || cache.restored_features.is_some();
    let can_be_judged = |it: &Image| has_features || !it.needs_features();
    // A new leader has every image to look up again, and admitted pods would hold idle quota
    // meanwhile. A newer pod's record came with a copied manifest, and may be of any age.
    let trusts_records = cache.trust_records_up_to.is_some_and(|it| pod.created <= it);
    from_answers(answers(pod, context), pod, cache, trusts_records)
        .filter(|it| it.iter().all(can_be_judged))
}

/// `None` until every look-up has ended. Starts those that are missing, all at once.
pub fn of(pod: &Pod, cache: &Cache, context: &Context) -> Option<Vec<Image>> {
    from_answers(answers(pod, context), pod, cache, false)
}

/// An image's name and its registry's answer, which is `None` while the look-up is under way.
type ImageAnswer<'a> = (&'a String, Option<Inspected>);

fn answers<'a>(pod: &'a Pod, context: &Context) -> Vec<ImageAnswer<'a>> {
    let look_up = |name| context.images.get(ImageRequest::new(pod, name));
    let images = checked(pod, &context.settings.unchecked_images).into_iter();
    let answer =
        |name, is_pulled| if is_pulled { look_up(name) } else { Some(Err(NOT_PULLED.into())) };
    images.map(|(name, is_pulled)| (name, answer(name, is_pulled))).collect()
}

/// `None` if a look-up is under way, unless the pod's records are trusted and describe that image.
fn from_answers(
    answers: Vec<ImageAnswer<'_>>,
    pod: &Pod,
    cache: &Cache,
    trusts_records: bool,
) -> Option<Vec<Image>> {
    let pending = Vec::from_iter(answers.iter().filter(|it| it.1.is_none()).map(|it| it.0));
    if !pending.is_empty() && !trusts_records {
        return None;
    }
    let image = |(name, answer): ImageAnswer<'_>| {
        cache.specs.image(
            name,
            Usage::of(pod, name),
            answer.or_else(|| Some(Err("its look-up is under way".into()))),
        )
    };
    let mut images = Vec::from_iter(answers.into_iter().map(image));
    restore(&mut images, pod, cache.workload_of(&pod.id).map(AsRef::as_ref));
    let is_unknown = |it: &Image| it.lost_spec().is_none() && it.failure().is_some();
    (!images.iter().any(|it| pending.contains(&&it.name) && is_unknown(it))).then_some(images)
}

/// Wakes the pods of each image whose answer changes, and keeps their answers fresh.
pub async fn follow(context: Arc<Context>, mut changes: Changes) -> Result<()> {
    let (settings, mut renewals) = (&context.settings, tokio::time::interval(RENEWAL_PERIOD));
    let (mut batch, mut platforms) = (Vec::new(), context.cache.read().platforms.clone());
    loop {
        tokio::select! {
            1.. = changes.recv_many(&mut batch, 1024) => {
                let changed = batch.drain(..).collect();
                context.cache.update(|cache| wake_users(cache, &changed, settings));
            }
            _ = renewals.tick() => {
                let cache = context.cache.read();
                if cache.platforms != platforms {
                    platforms.clone_from(&cache.platforms);
                    context.images.expire_all();
                }
                context.images.renew(|| in_use(&context, &cache));
            }
        }
    }
}

fn in_use(context: &Context, cache: &Cache) -> HashMap<ImageRequest, Use> {
    let of_pod = |pod: &Pod| match &pod.waiting {
        _ if !pod.lacks_node() => {
            (context.settings.mirrors_specs && pod.is_live()).then_some(Use::Waiting)
        }
        _ if !pod.awaits_release() => Some(Use::Scheduling),
        Some(notice) if notice.is_warning() => Some(Use::Held),
        _ => Some(Use::Waiting),
    };
    let pods =
        cache.pods().chain(cache.scheduled.values()).filter_map(|it| Some((&**it, of_pod(it)?)));
    let mut uses = HashMap::new();
    for (pod, own) in pods.chain(check::waiting_pods(context, cache)) {
        for request in requests(pod, &context.settings) {
            uses.entry(request).and_modify(|it| *it = own.min(*it)).or_insert(own);
        }
    }
    uses
}

/// Whether what is known of the pods' images is recent enough to act on. If not, it soon will be.
pub fn confirm<'a>(context: &Context, pods: impl IntoIterator<Item = &'a Pod>) -> bool {
    let all = pods
        .into_iter()
        .filter(|it| it.lacks_node())
        .flat_map(|it| requests(it, &context.settings));
    all.filter(|it| !context.images.confirm(it)).count() == 0
}

/// Oldest first, so that their Workloads join the queue in that order.
fn wake_users(cache: &mut Cache, changed: &HashSet<ImageRequest>, settings: &ControllerSettings) {
    cache.generation += 1;
    // Every new image comes here, and a name rules most pods out at a fraction of the cost.
    let names = foldhash::HashSet::from_iter(changed.iter().map(|it| &it.image));
    let is_user = |pod: &Pod| {
        named(pod).any(|it| names.contains(it.0))
            && requests(pod, settings).any(|it| changed.contains(&it))
    };
    cache.check.wake_if(is_user);
    let users = cache.pods().filter(|it| it.seeks_node() && is_user(it));
    let mut users: Vec<_> = users.cloned().collect();
    users.sort_by_key(|it| (it.created, it.version));
    cache.wake_pods(users.iter().map(|it| it.id.clone()));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::fixtures::pod;

    #[test]
    fn only_a_trusted_record_stands_in_for_a_look_up_that_is_under_way() {
        let (name, failed) = ("app".to_owned(), Some(Err("its look-up is under way".to_owned())));
        for (answer, record, trusts_records, expected) in [
            (None, r#"{"app":["linux/arm64"]}"#, true, true),
            (None, r#"{"app":["linux/arm64"]}"#, false, false),
            (None, r#"{"app":["linux/arm64+spec"]}"#, true, true),
            (None, r#"{"app":["linux/arm64+unknown"]}"#, true, false),
            (None, "{}", true, false),
            (failed, "{}", true, true),
        ] {
            let pod = Pod { evidence: Some(record.into()), ..pod("") };
            let images =
                from_answers(vec![(&name, answer)], &pod, &Cache::default(), trusts_records);
            assert_eq!(images.is_some(), expected, "{record}");
        }
    }
}
