//! The tower service between the watcher and the API server.
//!
//! On its own, the watcher gives a list no deadline, starts it afresh after one 429, and hides
//! bookmarks and reconnections, so that a quiet watch cannot be told from a dead one.

use std::{io, time::Duration};

use axum::body::Body;
use futures::{AsyncBufRead, AsyncBufReadExt, Stream, StreamExt, stream};
use kube::{
    Api, Client,
    api::{ListParams, VersionMatch},
    core::Request,
    runtime::watcher::Config,
};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until, timeout},
};

use super::{FIRST_RETRY, Report, WATCH_SECONDS};
use crate::{
    api::{kinds::Kind, slim::RawObject},
    client::{Error, Kubernetes},
};

/// A second before the watcher would reconnect without reporting anything.
const LONGEST_SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 4);

/// How to ask for a watch's very first page from the API server's cache, if the kind allows it.
///
/// Decisions tolerate a stale view of pods and Workloads. Verdicts do not: a missing spec or
/// NodeFeature would release a pod to a node that cannot run it. No later list comes from the
/// cache, as it could be older than what we have seen, or too old to page through.
pub fn cached_list(kind: Kind, config: &Config) -> Option<ListParams> {
    let params = ListParams {
        label_selector: config.label_selector.clone(),
        field_selector: config.field_selector.clone(),
        limit: config.page_size,
        ..ListParams::default()
    };
    // The watcher's own `ListSemantic::Any` uses "0", which cannot be combined with paging.
    matches!(kind, Kind::Pod | Kind::Workload)
        .then(|| params.at("1").matching(VersionMatch::NotOlderThan))
}

/// For one watcher, whose first request is replaced with `first_list` if there is one.
/// `reports` gets the version that each watch starts from.
pub fn api(
    kubernetes: &Kubernetes,
    (kind, namespace): (Kind, &str),
    mut first_list: Option<ListParams>,
    reports: Option<mpsc::Sender<Report>>,
    heartbeat: impl Fn() + Clone + Send + 'static,
) -> Api<RawObject> {
    let (inner, scope, mut next_watch) = (kubernetes.clone(), namespace.to_owned(), Instant::now());
    let service = tower::service_fn(move |request: http::Request<_>| {
        let is_watch = request.extensions().get() == Some(&"watch");
        let first =
            first_list.take().and_then(|it| Request::new(request.uri().path()).list(&it).ok());
        let request = first.unwrap_or_else(|| request.map(|_| vec![]));
        // The watcher reconnects at once, even to a server that ends every watch at once.
        let not_before = next_watch;
        if is_watch {
            next_watch = not_before.max(Instant::now()) + FIRST_RETRY;
        }
        let (kubernetes, namespace, heartbeat) = (inner.clone(), scope.clone(), heartbeat.clone());
        let reports = reports.clone();
        async move {
            let (all, client) = (kubernetes.object(kind, &namespace, "*"), &kubernetes.client);
            let body = if is_watch {
                if let Some((reports, version)) = reports.zip(version_in(request.uri())) {
                    _ = reports.send(Report::Reached(version)).await;
                }
                if Instant::now() < not_before {
                    tracing::debug!(?kind, "a watch ended at once; retrying");
                    sleep_until(not_before).await;
                }
                let start = async { Ok(client.request_stream(request).await?) };
                Body::from_stream(monitored(all.call("watch", start).await?, heartbeat))
            } else {
                let page = || async { Ok(client.request_text(request.clone()).await?) };
                Body::from(all.fetch("list", page).await?)
            };
            Ok::<_, Error>(http::Response::new(body))
        }
    });
    Kubernetes::new(Client::new(service, namespace), kubernetes.kueue).api(kind, namespace)
}

fn version_in(uri: &http::Uri) -> Option<u64> {
    let mut parameters = url::form_urlencoded::parse(uri.query()?.as_bytes());
    parameters.find(|(name, _)| name == "resourceVersion")?.1.parse().ok()
}

/// Passes on the lines of a watch, and fails if they stop. Calls `heartbeat` for each event and for
/// the watch's end, but not for an error or the end that follows one.
fn monitored(
    body: impl AsyncBufRead,
    heartbeat: impl Fn(),
) -> impl Stream<Item = io::Result<String>> {
    let start = (Box::pin(body.lines()), heartbeat, false);
    stream::try_unfold(start, |(mut lines, heartbeat, mut has_failed)| async move {
        let silent = |_| io::Error::other(format!("nothing heard for {LONGEST_SILENCE:?}"));
        let line = timeout(LONGEST_SILENCE, lines.next()).await.map_err(silent)?;
        if let Some(Ok(line)) = &line {
            // An event begins with its type: {"type":"ERROR",
            has_failed = line.split('"').nth(3) == Some("ERROR");
        }
        if !has_failed {
            heartbeat();
        }
        Ok(line.transpose()?.map(|it| (it + "\n", (lines, heartbeat, has_failed))))
    })
}
