//! Watches from a version that an earlier process has reached. kube-runtime's watcher always lists.

use std::{ops::ControlFlow, pin::pin};

use futures::StreamExt;
use kube::{
    Resource,
    api::{ListParams, WatchEvent, WatchParams},
};
use tokio::time::sleep;

use super::FIRST_RETRY;
use crate::{
    api::{self, kinds::Kind, slim::RawObject},
    client::{Cause, Error, Kubernetes},
};

/// The API server sends a bookmark two seconds before a watch ends.
const WATCH_SECONDS: u32 = 3;

/// How the objects of a kind stand.
#[derive(Clone, Copy)]
pub struct Present {
    /// As etcd has it.
    pub count: usize,
    /// That of the cache which serves watches.
    pub version: u64,
}

pub struct Change {
    pub object: RawObject,
    pub is_deletion: bool,
}

impl Kubernetes {
    /// Reads one object at most.
    pub async fn present(&self, kind: Kind, namespace: &str) -> Result<Present, Error> {
        let (all, api) =
            (self.object(kind, namespace, "*"), self.api::<RawObject>(kind, namespace));
        let list = async |params: ListParams| {
            all.fetch("list", || async { Ok(api.list(&params).await?) }).await
        };
        // Where etcd allows it, this also makes the API server bring its cache up to date.
        let first = list(ListParams::default().limit(1)).await?;
        // The version of that list may be etcd's, which no watch reaches while nothing changes.
        let cached = list(ListParams::default().fields("metadata.name=-").match_any()).await?;
        let others = first.metadata.remaining_item_count.unwrap_or_default();
        Ok(Present {
            count: first.items.len() + usize::try_from(others).unwrap_or_default(),
            version: number(cached.metadata.resource_version.as_deref()),
        })
    }

    /// Passes on each change after `version` with its own version, and those of bookmarks alone.
    /// Ends when `visit` says so, or at the first error.
    pub async fn watch_from(
        &self,
        (kind, namespace): (Kind, &str),
        mut version: u64,
        mut visit: impl FnMut(u64, Option<Change>) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let (all, api) =
            (self.object(kind, namespace, "*"), self.api::<RawObject>(kind, namespace));
        let params = WatchParams::default().timeout(WATCH_SECONDS);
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
            if all.call("watch", watch).await?.is_break() {
                return Ok(());
            }
            sleep(FIRST_RETRY).await;
        }
    }
}

/// A version that is no number is never reached.
fn number(version: Option<&str>) -> u64 {
    version.and_then(|it| it.parse().ok()).unwrap_or(u64::MAX)
}
