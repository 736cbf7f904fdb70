//! Calls to the API server, each with a deadline and an error that names it.

pub mod discovery;
mod error;
mod lease_guard;
mod lists;
mod overload;

use std::time::Duration;

use http::Method;
use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, PostParams, Preconditions},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::error::Cause;
pub use self::{
    error::{Error, pause, without_secrets},
    lease_guard::LeaseGuard,
    lists::{Freshness, Selector},
    overload::connect,
};
use crate::api::{
    Decoded,
    kinds::{Kind, KueueVersion},
    slim::Receipt,
};

/// The client has no read timeout of its own, since watches need none.
const DEADLINE: Duration = Duration::from_secs(30);
const MOST_READS: usize = 5;
const FIELD_MANAGER: &str = "tollgate";
const UPDATE_STATUS: &str = "update the status of";

const APPLY_PATCH: &str = "application/apply-patch+yaml";
const JSON_PATCH: &str = "application/json-patch+json";
const MERGE_PATCH: &str = "application/merge-patch+json";
const STRATEGIC_PATCH: &str = "application/strategic-merge-patch+json";

#[derive(Clone)]
pub struct Kubernetes {
    pub client: Client,
    pub kueue: KueueVersion,
    pub lease_guard: LeaseGuard,
}

impl Kubernetes {
    pub fn new(client: Client, kueue: KueueVersion) -> Self {
        Self { client, kueue, lease_guard: LeaseGuard::default() }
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

    pub fn object<'a>(&self, kind: Kind, namespace: &'a str, name: &'a str) -> Object<'a> {
        Object {
            api: self.api(kind, namespace),
            kind,
            namespace,
            name,
            lease_guard: self.lease_guard.clone(),
        }
    }
}

/// One object. Writes return its new resource version.
pub struct Object<'a> {
    api: Api<DynamicObject>,
    kind: Kind,
    namespace: &'a str,
    name: &'a str,
    lease_guard: LeaseGuard,
}

impl Object<'_> {
    pub async fn read<T>(
        &self,
        decode: fn(&DynamicObject) -> Decoded<T>,
    ) -> Result<Option<T>, Error> {
        self.fetch("read", || async {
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
            if self.lease_guard.holds() { request.await } else { Err(Cause::NotLeading) }
        })
        .await
    }

    /// Repeats a read that was turned away, so that one 429 does not undo a long list or a command.
    /// A write is never repeated here: after the pause, its caller has to decide afresh.
    async fn fetch<T, F: Future<Output = Result<T, Cause>>>(
        &self,
        verb: &'static str,
        request: impl Fn() -> F,
    ) -> Result<T, Error> {
        for _ in 1..MOST_READS {
            match self.call(verb, request()).await {
                Err(error) if error.pause().is_some() => {}
                outcome => return outcome,
            }
        }
        self.call(verb, request()).await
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
