//! Calls to the API server, each with a deadline and an error that names it.

use std::time::Duration;

use futures::TryStream;
use http::Method;
use kube::{
    Api, Client,
    api::{
        DeleteParams, DynamicObject, ListParams, PostParams, Preconditions, WatchEvent, WatchParams,
    },
    client::AuthError,
    core::{Request, Status},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::lease::Mandate;
use crate::api::{
    Decoded,
    kinds::{Kind, KueueVersion},
    slim::{Page, Receipt, Slim},
};

/// The client has no read timeout of its own, since watches need none.
const DEADLINE: Duration = Duration::from_secs(30);
const FIELD_MANAGER: &str = "tollgate";
const LONGEST_PAUSE_SECONDS: u32 = 10;
const UPDATE_STATUS: &str = "update the status of";

const APPLY_PATCH: &str = "application/apply-patch+yaml";
const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {object}: {cause}")]
pub struct Error {
    verb: &'static str,
    object: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{}", .0.message)]
    Refused(Box<Status>),
    #[error("{}", without_secrets(.0))]
    Client(Box<kube::Error>),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("no answer in {DEADLINE:?}")]
    Timeout,
    #[error("this replica no longer holds the Lease")]
    NotLeading,
}

/// kube's own text would quote all that a failed credential plugin has printed.
pub fn without_secrets(error: &(dyn std::error::Error + 'static)) -> String {
    let mut causes = std::iter::successors(Some(error), |it| it.source());
    match causes.find_map(|it| it.downcast_ref::<AuthError>()) {
        Some(AuthError::AuthExecRun { cmd, out }) => {
            format!("the credential plugin {cmd} failed with {}", out.status)
        }
        _ => error.to_string(),
    }
}

impl From<kube::Error> for Cause {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Refused(status),
            other => Self::Client(Box::new(other)),
        }
    }
}

impl Error {
    /// The HTTP status, if the API server answered.
    pub fn code(&self) -> Option<u16> {
        let Cause::Refused(status) = &self.cause else { return None };
        Some(status.code)
    }

    /// Like [`Error::is_stale`], but also for a JSON patch, whose failed test is a bare 422.
    pub fn may_be_a_lost_race(&self) -> bool {
        self.is_stale() || self.code() == Some(422)
    }

    /// Whether the API server has judged the request itself, and would do so again.
    pub fn is_refusal(&self) -> bool {
        matches!(self.code(), Some(400 | 403 | 413 | 422))
    }

    /// The API server's explanation, if it gave this as the cause.
    pub fn caused_by(&self, reason: &str) -> Option<&str> {
        let Cause::Refused(status) = &self.cause else { return None };
        let cause = status.details.as_ref()?.causes.iter().find(|it| it.reason == reason)?;
        Some(&cause.message)
    }

    /// Whether RBAC said no, as opposed to a policy or a quota.
    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
            && self.why().contains(&format!("cannot {} resource", self.verb.replace("read", "get")))
    }

    /// Without the name of the call.
    pub fn why(&self) -> String {
        self.cause.to_string()
    }

    pub fn is_duplicate(&self) -> bool {
        matches!(&self.cause, Cause::Refused(status) if status.is_already_exists())
    }

    /// For a failed creation, whose 404 can mean nothing else.
    pub fn is_namespace_gone(&self) -> bool {
        self.code() == Some(404) || self.caused_by("NamespaceTerminating").is_some()
    }

    /// How long an overloaded API server has asked us to wait.
    fn pause(&self) -> Option<Duration> {
        let Cause::Refused(status) = &self.cause else { return None };
        let details =
            status.details.as_ref().filter(|it| status.code == 429 && it.causes.is_empty())?;
        Some(Duration::from_secs(details.retry_after_seconds.min(LONGEST_PAUSE_SECONDS).into()))
    }

    /// Whether the object has changed or gone since we saw it, which is routine.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }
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
}

#[derive(Clone)]
pub struct Kubernetes {
    pub client: Client,
    pub kueue: KueueVersion,
    pub mandate: Mandate,
}

impl Kubernetes {
    pub fn new(client: Client, kueue: KueueVersion) -> Self {
        Self { client, kueue, mandate: Mandate::default() }
    }

    /// An empty namespace means all of them, or a kind that has none.
    fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        let (client, resource) = (self.client.clone(), kind.resource(self.kueue));
        if namespace.is_empty() {
            Api::all_with(client, &resource)
        } else {
            Api::namespaced_with(client, namespace, &resource)
        }
    }

    /// Visits every object, a page at a time, and returns the resource version of the list.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &Selector,
        mut visit: impl FnMut(DynamicObject),
    ) -> Result<String, Error> {
        let all = self.object(kind, namespace, "*");
        let mut params = ListParams::default().labels(&selector.labels).limit(kind.page_size());
        params.field_selector.clone_from(&selector.fields);
        loop {
            let page = all.call("list", async {
                let request = Request::new(all.api.resource_url()).list(&params);
                let request = request.map_err(kube::Error::BuildRequest)?;
                let text = self.client.request_text(request).await?;
                let page: Page<'_> = serde_json::from_str(&text)?;
                for item in page.items.into_iter().flatten() {
                    visit(serde_json::from_str::<Slim>(item.get())?.0);
                }
                Ok(page.metadata)
            });
            let page = page.await?;
            params.continue_token = page.continue_.filter(|it| !it.is_empty());
            if params.continue_token.is_none() {
                return Ok(page.resource_version.unwrap_or_default());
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

    pub fn object<'a>(&self, kind: Kind, namespace: &'a str, name: &'a str) -> Object<'a> {
        Object {
            api: self.api(kind, namespace),
            kind,
            namespace,
            name,
            mandate: self.mandate.clone(),
        }
    }
}

/// One object. Writes return its new resource version.
pub struct Object<'a> {
    api: Api<DynamicObject>,
    kind: Kind,
    namespace: &'a str,
    name: &'a str,
    mandate: Mandate,
}

impl Object<'_> {
    pub async fn read<T>(
        &self,
        decode: fn(&DynamicObject) -> Decoded<T>,
    ) -> Result<Option<T>, Error> {
        self.call("read", async {
            Ok(self.api.get_opt(self.name).await?.as_ref().map(decode).transpose()?)
        })
        .await
    }

    pub async fn create(&self, body: Value) -> Result<u64, Error> {
        let target = format!("?fieldManager={FIELD_MANAGER}");
        self.write("create", (Method::POST, target), "application/json", body).await
    }

    /// What the API server makes of a new object. It stores nothing, and as for kubectl refuses a
    /// field that it does not know.
    pub async fn rehearse(&self, body: Value) -> Result<DynamicObject, Error> {
        let url = format!("{}?dryRun=All&fieldValidation=Strict", self.api.resource_url());
        self.call("create", self.send(Method::POST, url, "application/json", body)).await
    }

    pub async fn merge(&self, body: Value) -> Result<u64, Error> {
        self.write("patch", self.patching("", FIELD_MANAGER), MERGE_PATCH, body).await
    }

    pub async fn json_patch(&self, operations: Vec<Value>) -> Result<u64, Error> {
        self.write("patch", self.patching("", FIELD_MANAGER), JSON_PATCH, operations.into()).await
    }

    pub async fn merge_status(&self, body: Value) -> Result<u64, Error> {
        self.write(UPDATE_STATUS, self.patching("/status", FIELD_MANAGER), MERGE_PATCH, body).await
    }

    /// For a built-in kind, whose conditions merge by type.
    pub async fn merge_conditions(&self, body: Value) -> Result<u64, Error> {
        let request = self.patching("/status", FIELD_MANAGER);
        self.write(UPDATE_STATUS, request, STRATEGIC_PATCH, body).await
    }

    pub async fn apply_status(&self, manager: &str, body: Value) -> Result<u64, Error> {
        let (method, target) = self.patching("/status", manager);
        self.write(UPDATE_STATUS, (method, target + "&force=true"), APPLY_PATCH, body).await
    }

    /// Deletes it, with its own grace period, only if it still has this UID and any `version`.
    pub async fn delete(&self, uid: &str, version: Option<u64>) -> Result<(), Error> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(uid.into()),
            resource_version: version.map(|it| it.to_string()),
        });
        self.change("delete", async { Ok(self.api.delete(self.name, &params).await.map(drop)?) })
            .await
    }

    /// The same for a pod, if its disruption budgets allow.
    pub async fn evict(&self, uid: &str, dry_run: bool) -> Result<(), Error> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        self.post("evict", "eviction", eviction, dry_run).await
    }

    pub async fn bind(&self, binding: Value) -> Result<(), Error> {
        self.post("bind", "binding", binding, false).await
    }

    async fn post(
        &self,
        verb: &'static str,
        subresource: &str,
        body: Value,
        dry_run: bool,
    ) -> Result<(), Error> {
        let params = PostParams { dry_run, ..PostParams::default() };
        let request =
            self.api.create_subresource::<_, Value>(subresource, self.name, &params, &body);
        self.change(verb, async { Ok(request.await.map(drop)?) }).await
    }

    fn patching(&self, subresource: &str, manager: &str) -> (Method, String) {
        (Method::PATCH, format!("/{}{subresource}?fieldManager={manager}", self.name))
    }

    /// Looking for unknown fields would cost the API server a second parse, for warnings that
    /// nobody reads.
    async fn write(
        &self,
        verb: &'static str,
        (method, target): (Method, String),
        content_type: &str,
        body: Value,
    ) -> Result<u64, Error> {
        let url = format!("{}{target}&fieldValidation=Ignore", self.api.resource_url());
        let receipt = self.send::<Receipt>(method, url, content_type, body);
        self.change(verb, receipt).await.map(Receipt::version)
    }

    async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        url: String,
        content_type: &str,
        body: Value,
    ) -> Result<T, Cause> {
        let request = http::Request::builder().method(method).uri(url);
        let request = request.header("content-type", content_type).body(serde_json::to_vec(&body)?);
        let client = self.api.clone().into_client();
        Ok(client.request(request.map_err(kube::Error::HttpError)?).await?)
    }

    /// A process that was paused may wake up here before it learns that the Lease has run out.
    async fn change<T>(
        &self,
        verb: &'static str,
        request: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Error> {
        self.call(verb, async {
            if self.mandate.holds() { request.await } else { Err(Cause::NotLeading) }
        })
        .await
    }

    async fn call<T>(
        &self,
        verb: &'static str,
        request: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Error> {
        let outcome = tokio::time::timeout(DEADLINE, request).await.unwrap_or(Err(Cause::Timeout));
        let outcome = outcome.map_err(|cause| {
            let name = [self.namespace, self.name].join("/");
            Error { verb, object: format!("{:?} {}", self.kind, name.trim_matches('/')), cause }
        });
        if let Some(pause) = outcome.as_ref().err().and_then(Error::pause) {
            tokio::time::sleep(pause).await;
        }
        outcome
    }
}
