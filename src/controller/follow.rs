//! One list-and-watch loop.
//!
//! kube's own hides bookmarks and reconnections, so a quiet watch cannot be told from a dead one.

use std::{collections::HashMap, mem, pin::pin, sync::Arc, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use kube::{
    ResourceExt,
    api::{DynamicObject, WatchEvent},
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{
    Context,
    cache::Cache,
    metrics::{Pulse, source},
};
use crate::{
    api::{self, Decoded, kinds::Kind, slim::Slim},
    client::{self, Freshness, Selector, without_secrets},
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
    /// The resource version of each object that has been stored.
    present: HashMap<String, u64>,
    /// Where to resume. `None` calls for a list.
    version: Option<String>,
    /// Of the next list. Only the first attempt may lag: a later one could turn back time, and a
    /// cache's version can be too old to page through.
    freshness: Freshness,
}

struct Failure {
    code: Option<u16>,
    message: String,
    /// What an overloaded API server has asked for, if that has not been waited out yet.
    pause: Option<Duration>,
}

impl From<client::Error> for Failure {
    fn from(error: client::Error) -> Self {
        Self { code: error.code(), message: error.to_string(), pause: None }
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self {
                code: Some(status.code),
                pause: client::pause(&status),
                message: status.message,
            },
            other => Self { code: None, message: without_secrets(&other), pause: None },
        }
    }
}

impl From<tokio::time::error::Elapsed> for Failure {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self { code: None, message: format!("nothing heard for {LONGEST_SILENCE:?}"), pause: None }
    }
}

impl<T> Follower<T> {
    pub fn new(context: Arc<Context>, source: Source, decode: Decode<T>, store: Store<T>) -> Self {
        let pulse = context.metrics.watch(source.kind);
        let (present, freshness) = (HashMap::new(), Freshness::at_a_start(source.kind));
        Self { context, source, decode, store, pulse, present, version: None, freshness }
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
                Some(410) => tracing::debug!(?kind, "the version has expired; listing again"),
                code => {
                    // A new image may start before the role that it needs, and must not stop the queue.
                    if code == Some(403)
                        && matches!(
                            kind,
                            Kind::AdmissionCheck | Kind::DeviceClass | Kind::Namespace
                        )
                    {
                        unfilled.take();
                    }
                    self.context.metrics.errors.count(source::WATCH);
                    tracing::warn!(?kind, error = failure.message, "cannot watch; retrying");
                }
            }
            if started.elapsed() > SLOWEST_RETRY {
                retry = FIRST_RETRY;
            }
            let resumed = Instant::now() + failure.pause.unwrap_or_default();
            sleep_until(resumed.max(started + retry)).await;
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
        let (kubernetes, Source { kind, namespace, selector }) =
            (&self.context.kubernetes, &self.source);
        let watch = kubernetes.watch((*kind, namespace, selector), &version, WATCH_SECONDS);
        let mut events = pin!(timeout(LONGEST_SILENCE, watch).await??);
        while let Some(event) = timeout(LONGEST_SILENCE, events.try_next()).await?? {
            self.version = match event {
                WatchEvent::Added(Slim(object)) | WatchEvent::Modified(Slim(object)) => {
                    self.deliver(&object, self.read(&object));
                    object.metadata.resource_version
                }
                WatchEvent::Deleted(Slim(object)) => {
                    self.deliver(&object, None);
                    object.metadata.resource_version
                }
                WatchEvent::Bookmark(bookmark) => Some(bookmark.metadata.resource_version),
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            self.pulse.beat();
        }
        self.pulse.beat();
        Ok(())
    }

    /// The whole list goes in at once: half of one would show a state that never was. Only what
    /// has changed is held until then, so that a relist does not double the memory in use.
    async fn list(&mut self) -> Result<String, Failure> {
        let freshness = mem::replace(&mut self.freshness, Freshness::Latest);
        let Source { kind, namespace, selector } = &self.source;
        let (mut present, mut changed) = (HashMap::new(), Vec::new());
        let keep = |object: DynamicObject| {
            let (key, version) = (key(&object), api::version(&object.metadata));
            if self.present.get(&key) != Some(&version) {
                let Some(value) = self.read(&object) else { return };
                changed.push((key.clone(), Box::new(value)));
            }
            present.insert(key, version);
        };
        let source = (*kind, namespace.as_str(), selector);
        let version = self.context.kubernetes.list_as(freshness, source, keep).await?;

        self.context.cache.update(|cache| {
            let gone = self.present.keys().filter(|it| !present.contains_key(*it));
            gone.for_each(|key| (self.store)(cache, key, None));
            changed.into_iter().for_each(|(key, value)| (self.store)(cache, &key, Some(*value)));
        });
        (self.present, self.version) = (present, Some(version.clone()));
        self.pulse.beat();
        Ok(version)
    }

    fn deliver(&mut self, object: &DynamicObject, value: Option<T>) {
        let (key, exists) = (key(object), value.is_some());
        self.context.cache.update(|cache| (self.store)(cache, &key, value));
        if exists {
            self.present.insert(key, api::version(&object.metadata));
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
