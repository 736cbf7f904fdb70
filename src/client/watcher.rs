//! Lists and watches, both through kube-runtime's watcher.

mod resume;
mod service;
#[cfg(test)]
mod tests;

use std::{mem, pin::pin, time::Duration};

use backon::ExponentialBuilder;
use futures::StreamExt;
use kube::{
    api::DynamicObject,
    runtime::{
        utils::ResetTimerBackoff,
        watcher::{self, Config, Event, ExponentialBackoff, watcher},
    },
};
use tokio::{
    join,
    sync::mpsc,
    task::yield_now,
    time::{Instant, sleep_until},
    try_join,
};

pub use self::resume::Change;
use super::{Cause, Error, Kubernetes, ObjectApi, error::pause};
use crate::api::{kinds::Kind, slim::RawObject};

const FIRST_RETRY: Duration = Duration::from_millis(200);
/// Also how long a CRD that is installed later, such as NFD's, can go unnoticed.
const SLOWEST_RETRY: Duration = Duration::from_secs(5);
/// The API server ends each watch after this long, which proves that the connection works.
const WATCH_SECONDS: u32 = 60;

/// What a watch passes on, in order.
#[expect(clippy::large_enum_variant, reason = "nearly every report is an event")]
pub enum Report {
    Event(Event<RawObject>),
    /// All events up to this version have been passed on. It comes about once a minute.
    Reached(u64),
    Failure(Error),
}

/// By default, everything.
#[derive(Default)]
pub struct Selector {
    pub labels: String,
    pub fields: Option<String>,
}

impl Selector {
    pub fn labels(labels: impl Into<String>) -> Self {
        Self { labels: labels.into(), fields: None }
    }

    pub fn fields(fields: String) -> Self {
        Self { labels: String::new(), fields: Some(fields) }
    }

    /// The pods that take up room on a node.
    pub fn bound_pods() -> Self {
        Self::fields("spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed".into())
    }

    fn config(&self, kind: Kind) -> Config {
        let config = Config { field_selector: self.fields.clone(), ..Config::default() };
        config.labels(&self.labels).page_size(kind.page_size()).timeout(WATCH_SECONDS)
    }
}

impl Kubernetes {
    /// Visits every object once, in its latest state.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        mut visit: impl FnMut(DynamicObject),
    ) -> Result<(), Error> {
        let all = self.object(kind, namespace, "*");
        let api = service::api(self, (kind, namespace), None, None, || {});
        let (sender, mut receiver) = page_buffer(kind);
        let fetch = async {
            let (mut events, sender) = (pin!(watcher(api, selector.config(kind))), sender);
            while let Some(event) = events.next().await {
                match event.map_err(|it| all.watcher_error("list", it))? {
                    Event::InitApply(object) => _ = sender.send(object).await,
                    Event::InitDone => break,
                    _ => {}
                }
            }
            Ok(())
        };
        let parse = async {
            while let Some(object) = receiver.recv().await {
                visit(object.parse().map_err(|it| all.error("list", it.into()))?);
                yield_now().await;
            }
            Ok(())
        };
        try_join!(fetch, parse).map(drop)
    }

    /// Lists and then watches for good, backing off after each error that it passes to `visit`.
    /// Calls `heartbeat` whenever a watch shows that it works, even if no object has changed.
    pub async fn watch(
        &self,
        (kind, namespace, selector): (Kind, &str, &Selector),
        heartbeat: impl Fn() + Clone + Send + 'static,
        mut visit: impl FnMut(Report),
    ) {
        let (all, config) = (self.object(kind, namespace, "*"), selector.config(kind));
        let (sender, mut receiver) = page_buffer(kind);
        let first_list = service::cached_list(kind, &config);
        let api =
            service::api(self, (kind, namespace), first_list, Some(sender.clone()), heartbeat);
        let fetch = async {
            let start = || watcher(api.clone(), config.clone()).boxed();
            let (mut events, mut backoff, mut resumed) = (start(), backoff(), Instant::now());
            let mut has_listed = false;
            while let Some(event) = events.next().await {
                let error = match event {
                    Ok(event) => {
                        has_listed |= matches!(event, Event::InitDone);
                        _ = sender.send(Report::Event(event)).await;
                        continue;
                    }
                    Err(error) => error,
                };
                // A call that was refused has waited for its Retry-After already.
                let asked = match &error {
                    watcher::Error::WatchError(status) => pause(status).unwrap_or_default(),
                    _ => Duration::ZERO,
                };
                let error = all.watcher_error("watch", error);
                let is_unlisted = kind.is_storage() && error.code() == Some(403);
                if is_unlisted {
                    for event in unlisted(mem::replace(&mut has_listed, true)) {
                        _ = sender.send(Report::Event(event)).await;
                    }
                }
                if is_unlisted || needs_relist(&error) {
                    events = start();
                }
                _ = sender.send(Report::Failure(error)).await;
                let delay = backoff.next().unwrap_or(SLOWEST_RETRY);
                resumed = (resumed + delay).max(Instant::now() + asked);
                sleep_until(resumed).await;
            }
        };
        let apply = async {
            while let Some(report) = receiver.recv().await {
                let is_listed = matches!(report, Report::Event(Event::InitApply(_)));
                visit(report);
                if is_listed {
                    yield_now().await;
                }
            }
        };
        join!(fetch, apply);
    }
}

/// A new image may start before the role that lets it read volumes. It must neither wait for that
/// nor take every claim for missing, so the list gets a stand-in, which the next real list removes.
fn unlisted(has_listed: bool) -> Vec<Event<RawObject>> {
    let Ok(stand_in) = RawObject::unlisted() else { return vec![] };
    if has_listed {
        vec![Event::Apply(stand_in)]
    } else {
        vec![Event::Init, Event::InitApply(stand_in), Event::InitDone]
    }
}

/// Holds a whole page, so that the watcher asks for the next while this one is parsed. Its reader
/// yields after each listed object, so that this request and the Lease are not starved.
fn page_buffer<T>(kind: Kind) -> (mpsc::Sender<T>, mpsc::Receiver<T>) {
    mpsc::channel(kind.page_size() as usize)
}

/// Not for `WatchStreamExt::backoff`, which resets it at the `Init` event before every list. A
/// list that keeps failing would then never slow down.
fn backoff() -> impl Iterator<Item = Duration> {
    let delays =
        ExponentialBuilder::new().with_min_delay(FIRST_RETRY).with_max_delay(SLOWEST_RETRY);
    ResetTimerBackoff::new(ExponentialBackoff::from(delays.without_max_times()), SLOWEST_RETRY * 2)
}

/// The watcher itself lists again only after a 410 inside a watch. It would keep asking for a
/// version that is refused, as with a 504 after etcd is restored, and skip an event it cannot read.
fn needs_relist(error: &Error) -> bool {
    matches!(error.code(), Some(404 | 410 | 504)) || matches!(error.cause, Cause::UnreadableEvent)
}

/// kube takes any JSON object that is not an event for a Status, which then has no code.
fn is_unreadable(error: &kube::Error) -> bool {
    matches!(error, kube::Error::SerdeError(_))
        || matches!(error, kube::Error::Api(it) if it.code == 0)
}

impl ObjectApi<'_> {
    fn watcher_error(&self, verb: &'static str, error: watcher::Error) -> Error {
        use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
        let cause = match error {
            WatchFailed(error) if is_unreadable(&error) => Cause::UnreadableEvent,
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
                match error {
                    // The errors of `service` come back in this wrapping.
                    kube::Error::Service(inner) => match inner.downcast() {
                        Ok(ours) => return *ours,
                        Err(other) => kube::Error::Service(other).into(),
                    },
                    other => other.into(),
                }
            }
            WatchError(status) => Cause::Refused(status),
            other => Cause::Watcher(Box::new(other)),
        };
        self.error(verb, cause)
    }
}
