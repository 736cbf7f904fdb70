//! Brings the checkpoint up to date, and keeps it so until the list takes over.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow::{Break, Continue},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context as _, Result, ensure};
use kube::ResourceExt;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::read;
use crate::{
    api::{feature_checkpoint::Checkpoint, kinds::Kind, node_feature::FeatureReader},
    client::Change,
    compat::{FeatureIndex, Features},
    controller::{Cache, Context, reflector::key, watch::feature_namespaces},
};

/// If a replay took longer, so much may have changed meanwhile that another follows.
const LONGEST_LAST_REPLAY: Duration = Duration::from_secs(5);
const DEADLINE: Duration = Duration::from_secs(30);
/// An object that comes or goes between a count and its replay makes the two differ.
const MOST_COUNTS: u32 = 3;

/// A NodeFeature's node and features.
type Content = (String, Features);

struct Restoration<'a> {
    context: &'a Context,
    namespaces: BTreeSet<String>,
    reader: FeatureReader,
    /// By namespace, the version of the last change that was replayed.
    last_changes: Mutex<BTreeMap<String, u64>>,
}

pub async fn restore(context: Arc<Context>) -> Result<()> {
    let namespaces = feature_namespaces(&context.settings);
    let (reader, last_changes) = Default::default();
    let restoration = Restoration { context: &context, namespaces, reader, last_changes };
    tokio::select! {
        Err(error) = restoration.run() => {
            tracing::info!(why = error.to_string(), "not using the checkpoint of NodeFeatures");
        }
        () = restoration.until_listed() => {}
    }
    drop(restoration);
    context.cache.update(Cache::drop_restored_features);
    std::future::pending().await
}

impl Restoration<'_> {
    /// Ends at once if there is no checkpoint. Otherwise it runs until it fails or is dropped.
    async fn run(&self) -> Result<()> {
        let Context { cache, kubernetes, .. } = self.context;
        let Some(found) = read(self.context).await?.map(|it| Checkpoint::decode(&it)) else {
            return Ok(());
        };
        let Checkpoint { namespaces, version, mut objects } = found?;
        ensure!(namespaces == self.namespaces, "it was made with another --nfd-namespace");
        let catching_up = timeout(DEADLINE, self.catch_up(version.get(), &mut objects));
        let version = catching_up.await.context("its changes take too long to replay")??;

        tracing::info!(objects = objects.len(), "using the checkpoint of NodeFeatures");
        let mut features = FeatureIndex::default();
        features.home.clone_from(&cache.read().features.home);
        objects.into_iter().for_each(|(key, content)| _ = features.set(&key, Some(content)));
        cache.update(|cache| {
            cache.restored_features = Some(features);
            cache.invalidate_verdicts();
        });
        let follow = |version, change: Option<_>| {
            if let Some((key, content)) = change.and_then(|it| self.decode(version, it)) {
                cache.update(|cache| cache.set_restored_feature(&key, content));
            }
            Continue(())
        };
        Ok(kubernetes.watch_from(Kind::NodeFeature, version, follow).await?)
    }

    /// Replays the changes after `from`, and returns the version that `objects` then has.
    ///
    /// A deletion gets no grace period here. Its time is unknown, and the period may be long over.
    async fn catch_up(
        &self,
        mut from: u64,
        objects: &mut BTreeMap<String, Content>,
    ) -> Result<u64> {
        let (kubernetes, mut mismatches) = (&self.context.kubernetes, 0);
        loop {
            let (started, mut count) = (Instant::now(), 0);
            for namespace in &self.namespaces {
                let census = kubernetes.census(Kind::NodeFeature, namespace).await?;
                ensure!(from <= census.version, "it is ahead of etcd, as after a restore");
                count += census.count;
            }
            let to = kubernetes.cached_version(Kind::NodeFeature).await?;
            let replay = |version, change: Option<_>| {
                // The count says nothing about later changes, so the next watch brings them again.
                match change.filter(|_| version <= to).and_then(|it| self.decode(version, it)) {
                    Some((key, Some(content))) => drop(objects.insert(key, content)),
                    Some((key, None)) => drop(objects.remove(&key)),
                    None => {}
                }
                if version >= to { Break(()) } else { Continue(()) }
            };
            if from < to {
                kubernetes.watch_from(Kind::NodeFeature, from, replay).await?;
                from = to;
            }
            if started.elapsed() > LONGEST_LAST_REPLAY {
                continue;
            }
            let own = objects.len();
            if own == count {
                return Ok(from);
            }
            mismatches += 1;
            ensure!(
                mismatches < MOST_COUNTS,
                "it comes to {own} objects, and the cluster has {count}"
            );
        }
    }

    /// `None` for another namespace. An object that cannot be read counts as gone.
    fn decode(&self, version: u64, change: Change) -> Option<(String, Option<Content>)> {
        let Change { object, is_deletion } = change;
        let namespace = self.namespaces.get(&object.namespace()?).or(self.namespaces.get(""))?;
        self.last_changes.lock().insert(namespace.clone(), version);
        Some((key(&object), if is_deletion { None } else { self.reader.read(&object).ok() }))
    }

    /// A list shows how things stood when it began, so it takes over only once its watch has
    /// passed the changes that were replayed meanwhile.
    async fn until_listed(&self) {
        let cache = &self.context.cache;
        cache.wait_for(|it| it.has_features).await;
        let last = self.last_changes.lock().clone();
        let has_passed = |cache: &Cache| {
            last.iter().all(|(namespace, it)| cache.feature_versions.get(namespace) >= Some(it))
        };
        cache.wait_for(has_passed).await;
    }
}
