//! Reading all objects of a kind, and their changes.

use futures::{TryStream, future::OptionFuture};
use kube::{
    api::{DynamicObject, ListParams, VersionMatch, WatchEvent, WatchParams},
    core::Request,
};
use tokio::{join, task::yield_now};

use super::{Error, Kubernetes};
use crate::api::{
    kinds::Kind,
    slim::{Page, Slim},
};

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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Freshness {
    Latest,
    /// From the API server's cache if it can, and so as far behind as a watch may be.
    Cached,
}

impl Freshness {
    /// Decisions allow for a late view of pods and Workloads. A verdict allows for nothing: a spec
    /// or a node's features that were missing would release a pod to a node that cannot run it.
    pub fn at_a_start(kind: Kind) -> Self {
        if matches!(kind, Kind::Pod | Kind::Workload) { Self::Cached } else { Self::Latest }
    }
}

fn first_page(freshness: Freshness, kind: Kind, selector: &Selector) -> ListParams {
    let mut params = ListParams::default().labels(&selector.labels).limit(kind.page_size());
    params.field_selector.clone_from(&selector.fields);
    match freshness {
        Freshness::Latest => params,
        // With the usual "0", the API server would ignore the limit and send one huge page.
        Freshness::Cached => params.at("1").matching(VersionMatch::NotOlderThan),
    }
}

impl Kubernetes {
    /// Visits every object, a page at a time, and returns the resource version of the list.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        visit: impl FnMut(DynamicObject),
    ) -> Result<String, Error> {
        self.list_as(Freshness::Latest, (kind, namespace, selector), visit).await
    }

    pub async fn list_as(
        &self,
        freshness: Freshness,
        (kind, namespace, selector): (Kind, &str, &Selector),
        mut visit: impl FnMut(DynamicObject),
    ) -> Result<String, Error> {
        let all = self.object(kind, namespace, "*");
        let params = first_page(freshness, kind, selector);
        let fetch = |continue_token| {
            let params = ListParams { continue_token, ..params.clone() };
            let url = all.api.resource_url();
            all.fetch("list", move || {
                let request = Request::new(url).list(&params).map_err(kube::Error::BuildRequest);
                async { Ok(self.client.request_text(request?).await?) }
            })
        };
        let mut text = fetch(None).await?;
        loop {
            let Page { metadata, items } =
                all.call("list", async { Ok(serde_json::from_str(&text)?) }).await?;
            let token = metadata.continue_.filter(|it| !it.is_empty());
            let next = OptionFuture::from(token.map(|it| fetch(Some(it))));
            let visits = all.call("list", async {
                for item in items.into_iter().flatten() {
                    visit(serde_json::from_str::<Slim>(item.get())?.0);
                    // So that the API server can work on the next page meanwhile.
                    yield_now().await;
                }
                Ok(())
            });
            let (next, visits) = join!(next, visits);
            visits?;
            match next {
                Some(next) => text = next?,
                None => return Ok(metadata.resource_version.unwrap_or_default()),
            }
        }
    }

    /// The changes after `version`, until the API server ends the watch after `seconds`.
    pub async fn watch(
        &self,
        (kind, namespace, selector): (Kind, &str, &Selector),
        version: &str,
        seconds: u32,
    ) -> kube::Result<impl TryStream<Item = kube::Result<WatchEvent<Slim>>> + use<>> {
        let mut params = WatchParams::default().labels(&selector.labels).timeout(seconds);
        params.field_selector.clone_from(&selector.fields);
        let request =
            Request::new(self.api(kind, namespace).resource_url()).watch(&params, version);
        self.client.request_events(request.map_err(kube::Error::BuildRequest)?).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_that_a_verdict_rests_on_is_listed_from_a_cache() {
        for kind in [Kind::Node, Kind::NodeFeature, Kind::ConfigMap, Kind::ResourceFlavor] {
            assert_eq!(Freshness::at_a_start(kind), Freshness::Latest, "{kind:?}");
        }
        assert_eq!(Freshness::at_a_start(Kind::Workload), Freshness::Cached);
    }

    #[test]
    fn a_cached_list_is_still_paged_and_only_its_first_page_names_a_version() {
        for (freshness, token, expected) in [
            (Freshness::Latest, None, "limit=250"),
            (
                Freshness::Cached,
                None,
                "limit=250&resourceVersion=1&resourceVersionMatch=NotOlderThan",
            ),
            (Freshness::Cached, Some("next"), "limit=250&continue=next"),
        ] {
            let mut params = first_page(freshness, Kind::Pod, &Selector::labels("a"));
            params.continue_token = token.map(String::from);
            let request = Request::new("/pods").list(&params).unwrap();
            assert_eq!(request.uri().to_string(), format!("/pods?&labelSelector=a&{expected}"));
        }
    }
}
