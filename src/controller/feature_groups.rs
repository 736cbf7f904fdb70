//! Keeps a NodeFeatureGroup for each spec that a pod uses. No decision reads them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use tokio::time::sleep;

use super::{Cache, Context, images, metrics::source};
use crate::{
    api::{feature_group::FeatureGroup, kinds::Kind},
    client::Error,
    compat::NamedSpec,
    snapshot::nfd_home,
};

/// The shortest time between passes, each of which visits every pod.
const PERIOD: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_secs(15);
/// Tenants can attach specs to images, and NFD judges every group on every node.
const MOST_GROUPS: usize = 100;

/// Each spec, with the first by name of the images that it applies to.
type InUse = HashMap<Arc<NamedSpec>, String>;

pub async fn mirror(context: Arc<Context>) -> Result<()> {
    let mut updates = context.cache.updates();
    loop {
        if catch_up(&context).await {
            sleep(PERIOD).await;
            updates.changed().await?;
        } else {
            sleep(RETRY).await;
        }
    }
}

/// Creates and deletes groups. Returns whether every write succeeded.
async fn catch_up(context: &Context) -> bool {
    let ((specs, is_complete), existing) = {
        let cache = context.cache.read();
        (in_use(&cache, context), cache.feature_groups.clone())
    };
    let mut wanted = BTreeMap::new();
    for (spec, image) in specs {
        match FeatureGroup::new(&spec, &image) {
            Ok(group) => drop(wanted.insert(group.name, group.body)),
            Err(why) => warn_once(context, format!("cannot mirror {}: {why}", spec.origin)),
        }
    }
    let (namespace, mut is_done) = (nfd_home(&context.settings.nfd_namespace), true);
    let object = |name| context.kubernetes.object(Kind::NodeFeatureGroup, namespace, name);
    // While a look-up is under way, a group may yet turn out to be in use.
    for (name, uid) in
        existing.iter().filter(|(name, _)| is_complete && !wanted.contains_key(*name))
    {
        let error = object(name).delete(uid, None).await.err();
        is_done &= went_through(context, error, Error::is_stale);
    }
    let missing = wanted.iter().filter(|(name, _)| !existing.contains_key(*name));
    for (index, (name, body)) in missing.enumerate().collect::<Vec<_>>() {
        if existing.len() + index >= MOST_GROUPS {
            let detail = format!("over {MOST_GROUPS} specs are in use, so not all are mirrored");
            warn_once(context, detail);
            break;
        }
        let error = object(name).create(body.clone()).await.err();
        is_done &= went_through(context, error, Error::is_duplicate);
    }
    is_done
}

/// Also returns whether every image has been looked up.
fn in_use(cache: &Cache, context: &Context) -> (InUse, bool) {
    let (mut specs, mut is_complete) = (InUse::new(), true);
    for pod in cache.pods().chain(cache.scheduled.values()).filter(|it| it.is_live()) {
        let images = images::of(pod, cache, context);
        is_complete &= images.is_some();
        for image in images.iter().flatten() {
            for spec in image.all_specs() {
                let first = specs.entry(spec.clone()).or_insert_with(|| image.name.clone());
                if image.name < *first {
                    first.clone_from(&image.name);
                }
            }
        }
    }
    (specs, is_complete)
}

fn went_through(context: &Context, error: Option<Error>, is_race: fn(&Error) -> bool) -> bool {
    let Some(error) = error else { return true };
    if is_race(&error) {
        tracing::debug!(error = error.to_string(), "lost a race");
        return true;
    }
    context.metrics.errors.count(source::FEATURE_GROUP);
    let is_absent = error.code() == Some(404);
    let hint = if is_absent { ". Is Node Feature Discovery 0.16 or later installed?" } else { "" };
    warn_once(context, format!("{error}{hint}"));
    false
}

fn warn_once(context: &Context, detail: String) {
    if context.is_new(&detail) {
        tracing::warn!(detail, "the NodeFeatureGroups are incomplete");
    }
}
