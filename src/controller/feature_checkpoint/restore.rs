//! Brings the checkpoint up to date, and keeps it so until the list takes over.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::read;
use crate::{
    api::{feature_checkpoint::Checkpoint, kinds::Kind, node_feature::FeatureReader},
    client::Change,
    compat::{FeatureIndex, Features},
    controller::{Cache, Context, reflector::key},
};

/// If replaying took longer, so much may have changed meanwhile that it is done again.
const LONGEST_REPLAY: Duration = Duration::from_secs(5);

struct Restoration<'a> {
    context: &'a Context,
    reader: FeatureReader,
    /// By namespace, the version of the last change that was replayed.
    replayed: Mutex<BTreeMap<String, u64>>,
}

pub async fn restore(context: Arc<Context>) -> Result<()> {
    let (reader, replayed) = Default::default();
    let restoration = Restoration { context: &context, reader, replayed };
    tokio::select! {
        Err(error) = restoration.stand_in() => {
            tracing::info!(why = error.to_string(), "not using the checkpoint of NodeFeatures");
        }
        () = restoration.until_listed() => {}
    }
    drop(restoration);
    context.cache.update(|cache| {
        if cache.restored_features.take().is_some() {
            cache.invalidate_verdicts();
        }
    });
    std::future::pending().await
}

impl Restoration<'_> {
    /// Returns `Ok` only if there is no checkpoint.
    async fn stand_in(&self) -> Result<()> {
        let Context { cache, settings, .. } = self.context;
        let Some(config_map) = read(self.context).await? else { return Ok(()) };
        let mut checkpoint = Checkpoint::decode(&{ config_map })?;
        let is_whole = checkpoint.versions.keys().eq(&settings.nfd_namespaces());
        ensure!(is_whole, "it was made with another --nfd-namespace");
        self.catch_up(&mut checkpoint).await?;

        let (Checkpoint { versions, objects }, mut features) =
            (checkpoint, FeatureIndex::default());
        features.home.clone_from(&cache.read().features.home);
        tracing::info!(objects = objects.len(), "using the checkpoint of NodeFeatures");
        objects.into_iter().for_each(|(key, content)| _ = features.set(&key, Some(content)));
        cache.update(|cache| {
            cache.restored_features = Some(features);
            cache.invalidate_verdicts();
        });
        try_join_all(versions.iter().map(|(namespace, it)| self.follow(namespace, *it))).await?;
        Ok(())
    }

    async fn catch_up(&self, Checkpoint { versions, objects }: &mut Checkpoint) -> Result<()> {
        let kubernetes = &self.context.kubernetes;
        loop {
            let (started, mut count) = (Instant::now(), 0);
            for (namespace, version) in &mut *versions {
                let present = kubernetes.present(Kind::NodeFeature, namespace).await?;
                count += present.count;
                if *version >= present.version {
                    continue;
                }
                let replay = |reached, change: Option<_>| {
                    // The count says nothing about later changes, so they are left to `follow`.
                    if let Some(change) = change.filter(|_| reached <= present.version) {
                        match self.decode(namespace, reached, change) {
                            (key, Some(content)) => objects.insert(key, content),
                            (key, None) => objects.remove(&key),
                        };
                    }
                    match reached >= present.version {
                        true => ControlFlow::Break(()),
                        false => ControlFlow::Continue(()),
                    }
                };
                kubernetes.watch_from((Kind::NodeFeature, namespace), *version, replay).await?;
                *version = present.version;
            }
            if started.elapsed() <= LONGEST_REPLAY {
                let own = objects.len();
                ensure!(own == count, "it comes to {own} objects, and the cluster has {count}");
                return Ok(());
            }
        }
    }

    async fn follow(&self, namespace: &str, version: u64) -> Result<()> {
        let apply = |reached, change: Option<_>| {
            if let Some((key, content)) = change.map(|it| self.decode(namespace, reached, it)) {
                self.context.cache.update(|cache| {
                    if cache.restored_features.as_mut().is_some_and(|it| it.set(&key, content)) {
                        cache.invalidate_verdicts();
                    }
                });
            }
            ControlFlow::Continue(())
        };
        Ok(self
            .context
            .kubernetes
            .watch_from((Kind::NodeFeature, namespace), version, apply)
            .await?)
    }

    /// An object that cannot be read counts as gone. The list reports it.
    fn decode(
        &self,
        namespace: &str,
        version: u64,
        Change { object, is_deletion }: Change,
    ) -> (String, Option<(String, Features)>) {
        self.replayed.lock().insert(namespace.into(), version);
        (key(&object), if is_deletion { None } else { self.reader.read(&object).ok() })
    }

    /// A list shows how things stood when it began, so it takes over only once its watch has
    /// passed the changes that were replayed meanwhile.
    async fn until_listed(&self) {
        let cache = &self.context.cache;
        cache.wait_for(|it| it.has_features).await;
        let replayed = self.replayed.lock().clone();
        let has_passed = |cache: &Cache| {
            replayed.iter().all(|(namespace, it)| cache.feature_versions.get(namespace) >= Some(it))
        };
        cache.wait_for(has_passed).await;
    }
}
