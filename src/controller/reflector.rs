//! Keeps one store of the cache in step with the events of one watch.

use std::{collections::HashMap, mem, sync::Arc};

use anyhow::Result;
use kube::{Resource, ResourceExt, runtime::watcher::Event};
use tokio::sync::mpsc;

use super::{Cache, Context, SharedCache, metrics::source};
use crate::{
    api::{self, Decoded, kinds::Kind, slim::RawObject},
    client::{Report, Selector},
    model::namespaced,
};

type DecodeFn<T> = Box<dyn Fn(&RawObject) -> Decoded<T> + Send + Sync>;
/// Takes an object's key and its value, or `None` if it is gone.
type StoreFn<T> = Box<dyn Fn(&mut Cache, &str, Option<T>) + Send + Sync>;
/// Takes the watch's namespace, and the version up to which the store has every change.
type ProgressFn = fn(&mut Cache, &str, u64);

/// kube-runtime's reflector would keep whole objects, and a second copy of them during a relist.
pub struct Reflector<T> {
    kind: Kind,
    decode: DecodeFn<T>,
    store: StoreFn<T>,
    on_progress: Option<ProgressFn>,
    /// The resource version of each object in the store.
    stored: HashMap<String, u64>,
    /// The same for the list that is under way.
    listed: HashMap<String, u64>,
    /// The listed objects that differ from the store.
    changed: Vec<(String, Box<T>)>,
}

impl<T> Reflector<T> {
    pub fn new(kind: Kind, decode: DecodeFn<T>, store: StoreFn<T>) -> Self {
        let (stored, listed, changed) = Default::default();
        Self { kind, decode, store, on_progress: None, stored, listed, changed }
    }

    pub fn on_progress(self, note: ProgressFn) -> Self {
        Self { on_progress: Some(note), ..self }
    }

    /// Drops `unsynced` once the first list is in the cache, or is not worth waiting for.
    pub async fn run(
        mut self,
        context: Arc<Context>,
        namespace: String,
        selector: Selector,
        unsynced: mpsc::Sender<()>,
    ) -> Result<()> {
        let (kind, mut unsynced) = (self.kind, Some(unsynced));
        let heartbeat = context.metrics.watch_heartbeat(kind);
        let visit = |report| match report {
            Report::Event(event) => {
                let is_synced = matches!(event, Event::InitDone);
                self.apply(event, &context.cache);
                if is_synced {
                    heartbeat();
                    unsynced.take();
                }
            }
            Report::Reached(version) => {
                if let Some(note) = self.on_progress {
                    context.cache.update(|cache| note(cache, &namespace, version));
                }
            }
            Report::Failure(error) if error.code() == Some(410) => {
                tracing::debug!(?kind, "the version has expired; listing again");
            }
            Report::Failure(error) if error.code() == Some(404) && kind.may_be_absent() => {
                heartbeat();
                unsynced.take();
            }
            Report::Failure(error) => {
                unsynced
                    .take_if(|_| error.code() == Some(403) && may_be_forbidden(kind, &selector));
                context.metrics.errors.count(source::WATCH);
                tracing::warn!(?kind, error = error.to_string(), "cannot watch; retrying");
            }
        };
        context.kubernetes.watch((kind, &namespace, &selector), heartbeat.clone(), visit).await;
        Ok(())
    }

    /// A list goes into the store all at once, as half of one would show a state that never was.
    fn apply(&mut self, event: Event<RawObject>, cache: &SharedCache) {
        match event {
            Event::Apply(object) => self.set(&object, self.read(&object), cache),
            Event::Delete(object) => self.set(&object, None, cache),
            Event::Init => (self.listed, self.changed) = Default::default(),
            Event::InitApply(object) => {
                let (key, version) = (key(&object), api::version(object.meta()));
                if self.stored.get(&key) != Some(&version) {
                    let Some(value) = self.read(&object) else { return };
                    self.changed.push((key.clone(), Box::new(value)));
                }
                self.listed.insert(key, version);
            }
            Event::InitDone => cache.update(|cache| {
                let before = mem::replace(&mut self.stored, mem::take(&mut self.listed));
                for gone in before.keys().filter(|it| !self.stored.contains_key(*it)) {
                    (self.store)(cache, gone, None);
                }
                for (key, value) in mem::take(&mut self.changed) {
                    (self.store)(cache, &key, Some(*value));
                }
            }),
        }
    }

    fn set(&mut self, object: &RawObject, value: Option<T>, cache: &SharedCache) {
        let (key, exists) = (key(object), value.is_some());
        cache.update(|cache| (self.store)(cache, &key, value));
        if exists {
            self.stored.insert(key, api::version(object.meta()));
        } else {
            self.stored.remove(&key);
        }
    }

    fn read(&self, object: &RawObject) -> Option<T> {
        let complain = |error: &serde_json::Error| {
            let (kind, name, error) = (self.kind, key(object), error.to_string());
            tracing::warn!(?kind, name, error, "ignoring an object that cannot be read");
        };
        (self.decode)(object).inspect_err(complain).ok()
    }
}

/// A new image may start before the role that lets it read these, and must not stop the queue.
fn may_be_forbidden(kind: Kind, selector: &Selector) -> bool {
    let is_about_kueue = matches!(kind, Kind::ConfigMap | Kind::CustomResourceDefinition)
        && selector.fields.is_some();
    is_about_kueue
        || kind.is_dra()
        || matches!(kind, Kind::AdmissionCheck | Kind::Job | Kind::Namespace)
}

pub fn key(object: &RawObject) -> String {
    match &object.meta().namespace {
        Some(namespace) => namespaced(namespace, &object.name_any()),
        None => object.name_any(),
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use serde_json::{Value, json};

    use super::*;

    fn object(name: &str, version: &str, value: Value) -> RawObject {
        let object = json!({"metadata": {"name": name, "resourceVersion": version}, "v": value});
        serde_json::from_str(&object.to_string()).unwrap()
    }

    #[test]
    fn a_relist_stores_only_what_differs_and_only_once_it_is_complete() {
        let (cache, writes) = (SharedCache::new(Cache::default()), Arc::new(Mutex::new(vec![])));
        let log = writes.clone();
        let mut reflector = Reflector::<u8>::new(
            Kind::Node,
            Box::new(|it| serde_json::from_value(it.parse()?.data["v"].clone())),
            Box::new(move |_, key, value| log.lock().push(format!("{key} {value:?}"))),
        );
        let mut apply = |event| {
            reflector.apply(event, &cache);
            let mut writes = mem::take(&mut *writes.lock());
            writes.sort();
            writes
        };
        for name in ["same", "changed", "gone", "unreadable"] {
            let writes = apply(Event::Apply(object(name, "1", json!(1))));
            assert_eq!(writes, [format!("{name} Some(1)")]);
        }
        for event in [
            Event::Init,
            Event::InitApply(object("of-a-failed-list", "2", json!(2))),
            Event::Init,
            Event::InitApply(object("same", "1", json!(1))),
            Event::InitApply(object("changed", "2", json!(2))),
            Event::InitApply(object("unreadable", "2", json!("text"))),
        ] {
            assert!(apply(event).is_empty());
        }
        assert_eq!(apply(Event::InitDone), ["changed Some(2)", "gone None", "unreadable None"]);
    }
}
