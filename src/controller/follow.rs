//! One list-and-watch loop.
//!
//! kube's own hides bookmarks and reconnections, so a quiet watch cannot be told from a dead one.

use std::{collections::HashSet, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use kube::{
    ResourceExt,
    api::{DynamicObject, WatchEvent, WatchParams},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Context,
    cache::Cache,
    kubernetes::{self, Selector, without_secrets},
    metrics::{Pulse, source},
};
use crate::{
    api::{Decoded, kinds::Kind},
    model::namespaced,
};

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Also how long a CRD that is installed later, such as NFD's, can go unnoticed.
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
/// The API server ends each watch after this long, which proves that the connection works.
const WATCH_SECONDS: u32 = 60;
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 10);

pub struct Source {
    pub kind: Kind,
    /// Empty for all.
    pub namespace: String,
    pub selector: Selector,
}

type Decode<T> = Box<dyn Fn(&DynamicObject) -> Decoded<T> + Send + Sync>;
/// Takes an object's key and its value, or `None` if it is gone.
type Store<T> = Box<dyn Fn(&mut Cache, &str, Option<T>) + Send + Sync>;

pub struct Follower<T> {
    context: Arc<Context>,
    source: Source,
    decode: Decode<T>,
    store: Store<T>,
    pulse: Pulse,
    present: HashSet<String>,
    /// Where to resume. `None` calls for a list.
    version: Option<String>,
}

struct Failure {
    code: Option<u16>,
    message: String,
}

impl From<kubernetes::Error> for Failure {
    fn from(error: kubernetes::Error) -> Self {
        Self { code: error.code(), message: error.to_string() }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            other => Self { code: None, message: without_secrets(&other) },
        }
    }
}

impl From<tokio::time::error::Elapsed> for Failure {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self { code: None, message: format!("nothing heard for {LONGEST_SILENCE:?}") }
    }
}

impl<T> Follower<T> {
    pub fn new(context: Arc<Context>, source: Source, decode: Decode<T>, store: Store<T>) -> Self {
        let pulse = context.metrics.watch(source.kind);
        Self { context, source, decode, store, pulse, present: HashSet::new(), version: None }
    }

    /// Drops `unfilled` once the first list is in the cache.
    pub async fn run(mut self, unfilled: mpsc::Sender<()>) -> Result<()> {
        let (kind, mut unfilled, mut retry) = (self.source.kind, Some(unfilled), FIRST_RETRY);
        loop {
            let started = Instant::now();
            let Err(failure) = self.list_and_watch(&mut unfilled).await else {
                retry = FIRST_RETRY;
                sleep_until(started + retry).await;
                continue;
            };
            // 504 is the answer to a version from the future, as after etcd is restored.
            if matches!(failure.code, Some(404 | 410 | 504)) {
                self.version = None;
            }
            match failure.code {
                Some(404) if kind.may_be_absent() => {
                    self.pulse.beat();
                    unfilled.take();
                }
                Some(410) => tracing::debug!(?kind, "the watch expired; listing again"),
                _ => {
                    self.context.metrics.errors.count(source::WATCH);
                    tracing::warn!(?kind, error = failure.message, "cannot watch; retrying");
                }
            }
            if started.elapsed() > SLOWEST_RETRY {
                retry = FIRST_RETRY;
            }
            sleep_until(started + retry).await;
            retry = SLOWEST_RETRY.min(retry * 2);
        }
    }

    async fn list_and_watch(
        &mut self,
        unfilled: &mut Option<mpsc::Sender<()>>,
    ) -> Result<(), Failure> {
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list().await?,
        };
        unfilled.take();
        let api = self.context.kubernetes.api(self.source.kind, &self.source.namespace);
        let Selector { labels, fields } = &self.source.selector;
        let mut params = WatchParams::default().labels(labels).timeout(WATCH_SECONDS);
        params.field_selector.clone_from(fields);
        let mut events = pin!(timeout(LONGEST_SILENCE, api.watch(&params, &version)).await??);
        while let Some(event) = timeout(LONGEST_SILENCE, events.try_next()).await?? {
            self.version = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                    self.deliver(key(&object), self.read(&object));
                    object.resource_version()
                }
                WatchEvent::Deleted(object) => {
                    self.deliver(key(&object), None);
                    object.resource_version()
                }
                WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            self.pulse.beat();
        }
        self.pulse.beat();
        Ok(())
    }

    /// The whole list goes in at once: half of one would show a state that never was.
    async fn list(&mut self) -> Result<String, Failure> {
        let (Source { kind, namespace, selector }, mut listed) = (&self.source, Vec::new());
        let keep = |object| listed.extend(self.read(&object).map(|it| (key(&object), it)));
        let version = self.context.kubernetes.list(*kind, namespace, selector, keep).await?;

        let present: HashSet<_> = listed.iter().map(|(key, _)| key.clone()).collect();
        self.context.cache.update(|cache| {
            self.present.difference(&present).for_each(|key| (self.store)(cache, key, None));
            listed.into_iter().for_each(|(key, value)| (self.store)(cache, &key, Some(value)));
        });
        (self.present, self.version) = (present, Some(version.clone()));
        self.pulse.beat();
        Ok(version)
    }

    fn deliver(&mut self, key: String, value: Option<T>) {
        let exists = value.is_some();
        self.context.cache.update(|cache| (self.store)(cache, &key, value));
        if exists {
            self.present.insert(key);
        } else {
            self.present.remove(&key);
        }
    }

    fn read(&self, object: &DynamicObject) -> Option<T> {
        let complain = |error: &serde_json::Error| {
            let (kind, name, error) = (self.source.kind, key(object), error.to_string());
            tracing::warn!(?kind, name, error, "ignoring an object that cannot be read");
        };
        (self.decode)(object).inspect_err(complain).ok()
    }
}

fn key(object: &DynamicObject) -> String {
    match object.namespace() {
        Some(namespace) => namespaced(&namespace, &object.name_any()),
        None => object.name_any(),
    }
}
