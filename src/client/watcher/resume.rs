//! Watches from a version that an earlier process has reached. kube-runtime's watcher always lists.

use std::{ops::ControlFlow, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Resource,
    api::{ListParams, ObjectList, WatchEvent, WatchParams},
};
use tokio::time::{Instant, sleep};

use super::FIRST_RETRY;
use crate::{
    api::{self, kinds::Kind, slim::RawObject},
    client::{Cause, Error, Kubernetes},
};

/// The API server sends a bookmark two seconds before a watch ends.
const WATCH_SECONDS: u32 = 3;
/// The caller acts on what it has meanwhile, so it must learn soon that this is no longer current.
const LONGEST_OUTAGE: Duration = Duration::from_secs(10);

/// What etcd has of a kind.
pub struct Census {
    pub count: usize,
    pub version: u64,
}

pub struct Change {
    pub object: RawObject,
    pub is_deletion: bool,
}

impl Kubernetes {
    /// Reads one object at most. Where etcd allows it, the API server's cache is up to date after this.
    pub async fn census(&self, kind: Kind, namespace: &str) -> Result<Census, Error> {
        let page = self.first_page(kind, namespace, ListParams::default().limit(1)).await?;
        let others = page.metadata.remaining_item_count.unwrap_or_default();
        Ok(Census {
            count: page.items.len() + usize::try_from(others).unwrap_or_default(),
            version: number(page.metadata.resource_version.as_deref()),
        })
    }

    /// The version that a watch can reach. That of etcd also counts the writes to other kinds.
    pub async fn cached_version(&self, kind: Kind) -> Result<u64, Error> {
        // No object has this name, and with a namespace too it takes no search.
        let nothing = ListParams::default().fields("metadata.name=-").match_any();
        let page = self.first_page(kind, "default", nothing).await?;
        Ok(number(page.metadata.resource_version.as_deref()))
    }

    async fn first_page(
        &self,
        kind: Kind,
        namespace: &str,
        params: ListParams,
    ) -> Result<ObjectList<RawObject>, Error> {
        let page = || async { Ok(self.api(kind, namespace).list(&params).await?) };
        self.object(kind, namespace, "*").fetch("list", page).await
    }

    /// Passes on each change after `version` with its own version, and those of bookmarks alone.
    /// Ends when `visit` says so, if the API server refuses, or if no watch works for a while.
    ///
    /// It watches all namespaces, since no bookmark tells of a past change in another.
    pub async fn watch_from(
        &self,
        kind: Kind,
        mut version: u64,
        mut visit: impl FnMut(u64, Option<Change>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let (all, api) = (self.object(kind, "", "*"), self.api::<RawObject>(kind, ""));
        let params = WatchParams::default().timeout(WATCH_SECONDS);
        let mut last_success = Instant::now();
        loop {
            let watch = async {
                let mut events = pin!(api.watch(&params, &version.to_string()).await?);
                while let Some(event) = events.next().await {
                    let of = |object: RawObject, is_deletion| {
                        (api::version(object.meta()), Some(Change { object, is_deletion }))
                    };
                    let change;
                    (version, change) = match event? {
                        WatchEvent::Added(it) | WatchEvent::Modified(it) => of(it, false),
                        WatchEvent::Deleted(it) => of(it, true),
                        WatchEvent::Bookmark(it) => {
                            (number(Some(&it.metadata.resource_version)), None)
                        }
                        WatchEvent::Error(status) => return Err(Cause::Refused(status)),
                    };
                    if visit(version, change).is_break() {
                        return Ok(ControlFlow::Break(()));
                    }
                }
                Ok(ControlFlow::Continue(()))
            };
            match all.call("watch", watch).await {
                Ok(ControlFlow::Break(())) => return Ok(()),
                Ok(ControlFlow::Continue(())) => last_success = Instant::now(),
                Err(error) if error.code().is_some() && !error.is_transient() => return Err(error),
                Err(error) if last_success.elapsed() >= LONGEST_OUTAGE => return Err(error),
                Err(error) => tracing::debug!(error = error.to_string(), "cannot watch; retrying"),
            }
            sleep(FIRST_RETRY).await;
        }
    }
}

/// A version that is no number is never reached.
fn number(version: Option<&str>) -> u64 {
    version.and_then(|it| it.parse().ok()).unwrap_or(u64::MAX)
}
