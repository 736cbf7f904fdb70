//! Keeps the checkpoint recent enough for the API server to still have the changes since.

use std::{num::NonZeroU64, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use kube::ResourceExt;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::read;
use crate::{
    api::{
        feature_checkpoint::{Checkpoint, empty_config_map},
        kinds::Kind,
        names::FEATURE_CHECKPOINT,
    },
    controller::{Cache, Context, metrics::source, watch::feature_namespaces},
};

/// Fewer are listed in a second or two.
const FEWEST_OBJECTS: usize = 100;
const PERIOD: Duration = Duration::from_secs(120);
/// A version alone is worth a write now and then: an API server refuses those from before its start.
const PERIOD_WITHOUT_CHANGES: Duration = Duration::from_secs(1800);

/// The state of the cache at a write.
#[derive(Clone, Copy)]
struct Saved {
    generation: u64,
    version: Option<NonZeroU64>,
    time: Instant,
    /// A watch's version lags, so it may be from before changes that were just made.
    may_lag: bool,
}

impl Saved {
    /// What to note if a write is due, and is made.
    fn next(last: Option<Self>, cache: &Cache, time: Instant) -> Option<Self> {
        let (generation, version) = (cache.generation, version_of(cache));
        let has_changed = last.is_some_and(|it| it.generation != generation);
        let is_due = last.is_none_or(|last| {
            ((has_changed || last.may_lag) && last.version != version)
                || time >= last.time + PERIOD_WITHOUT_CHANGES
        });
        is_due.then_some(Self { generation, version, time, may_lag: has_changed })
    }
}

pub async fn keep_saved(context: Arc<Context>) -> Result<()> {
    let (cache, mut last) = (&context.cache, None);
    let namespaces = feature_namespaces(&context.settings);
    cache.wait_for(|it| namespaces.iter().all(|name| it.feature_versions.contains_key(name))).await;
    loop {
        let next = Saved::next(last, &cache.read(), Instant::now());
        let checkpoint = next.and_then(|_| checkpoint_of(&cache.read()));
        if let Some(checkpoint) = checkpoint.filter(|it| it.objects.len() >= FEWEST_OBJECTS) {
            match save(&context, checkpoint).await {
                Ok(()) => last = next,
                Err(error) => complain(&context, &error),
            }
        }
        sleep(PERIOD).await;
    }
}

/// That of the watch which is furthest behind. Replaying a change twice does no harm.
fn version_of(cache: &Cache) -> Option<NonZeroU64> {
    NonZeroU64::new(*cache.feature_versions.values().min()?)
}

fn checkpoint_of(cache: &Cache) -> Option<Checkpoint> {
    let live = cache.features.objects().filter(|it| !cache.gap_timers.is_deleted_feature(it.0));
    let objects = live.map(|(key, node, features)| (key.clone(), (node.clone(), features.clone())));
    let namespaces = cache.feature_versions.keys().cloned().collect();
    Some(Checkpoint { namespaces, version: version_of(cache)?, objects: objects.collect() })
}

async fn save(context: &Context, checkpoint: Checkpoint) -> Result<()> {
    let namespace = &context.settings.system_namespace;
    let object = context.kubernetes.object(Kind::ConfigMap, namespace, FEATURE_CHECKPOINT);
    let read_uid = async || anyhow::Ok(read(context).await?.and_then(|it| it.uid()));
    let uid = match read_uid().await? {
        Some(uid) => uid,
        None => {
            object.apply(empty_config_map()).await?;
            read_uid().await?.context("its ConfigMap was deleted at once")?
        }
    };
    object.apply(spawn_blocking(|| checkpoint.config_map(uid)).await??).await?;
    Ok(())
}

fn complain(context: &Context, error: &anyhow::Error) {
    const WARNING: &str = "cannot save the checkpoint of NodeFeatures, so a start may be slower";
    context.metrics.errors.count(source::FEATURE_CHECKPOINT);
    if context.is_new(WARNING) {
        tracing::warn!(error = error.to_string(), "{WARNING}");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::names::NFD_NODE_LABEL;

    #[test]
    fn a_change_is_saved_twice_so_that_the_version_is_a_later_one() {
        let (mut cache, start, mut last) = (Cache::default(), Instant::now(), None);
        let is_written = |&round: &u32| {
            cache.feature_versions.insert("nfd".into(), u64::from(round) + 1);
            cache.generation += u64::from(round == 3);
            let next = Saved::next(last, &cache, start + PERIOD * round);
            last = next.or(last);
            next.is_some()
        };
        assert_eq!(Vec::from_iter((0..30).filter(is_written)), [0, 3, 4, 19]);
    }

    #[test]
    fn features_that_are_only_remembered_are_not_saved() {
        let mut cache = Cache::default();
        cache.feature_versions.insert("nfd".into(), 7);
        for key in ["nfd/kept", "nfd/deleted"] {
            cache.see("NodeFeature", key, json!({"metadata": {"labels": {NFD_NODE_LABEL: key}}}));
        }
        cache.see("NodeFeature", "nfd/deleted", Value::Null);
        assert!(cache.features.of("nfd/deleted").is_some());
        assert_eq!(
            Vec::from_iter(checkpoint_of(&cache).unwrap().objects.into_keys()),
            ["nfd/kept"]
        );
    }
}
