//! Calls to the API server, each with a deadline and an error that names it.

mod connection;
pub mod discovery;
mod error;
mod lease_guard;
mod overload;
mod watcher;

use std::time::Duration;

use kube::{
    Api, Client, Resource,
    api::{
        ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions,
        ValidationDirective as Validation,
    },
    core::{DynamicResourceScope, Request, request},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::error::Cause;
pub use self::{
    connection::connect,
    error::{Error, retry_after, without_secrets},
    lease_guard::LeaseGuard,
    watcher::{Change, Report, Selector},
};
use crate::{
    api::{
        self, Decoded,
        kinds::{Kind, KueueVersion},
        slim::Receipt,
    },
    model::{PodId, Workload},
};

/// The client has no read timeout of its own, since watches need none.
const DEADLINE: Duration = Duration::from_secs(30);
const MOST_READS: usize = 5;
const FIELD_MANAGER: &str = "tollgate";

type BuiltRequest = Result<http::Request<Vec<u8>>, request::Error>;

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
    fn api<K>(&self, kind: Kind, namespace: &str) -> Api<K>
    where
        K: Resource<DynamicType = ApiResource, Scope = DynamicResourceScope>,
    {
        let (client, resource) = (self.client.clone(), kind.resource(self.kueue));
        if namespace.is_empty() {
            Api::all_with(client, &resource)
        } else {
            Api::namespaced_with(client, namespace, &resource)
        }
    }

    pub fn object<'a>(&'a self, kind: Kind, namespace: &'a str, name: &'a str) -> ObjectApi<'a> {
        ObjectApi { kubernetes: self, kind, namespace, name }
    }

    pub fn pod<'a>(&'a self, id: &'a PodId) -> ObjectApi<'a> {
        self.object(Kind::Pod, &id.namespace, &id.name)
    }

    pub fn workload<'a>(&'a self, workload: &'a Workload) -> ObjectApi<'a> {
        self.object(Kind::Workload, &workload.namespace, &workload.name)
    }
}

/// One object. Writes return its new resource version.
pub struct ObjectApi<'a> {
    kubernetes: &'a Kubernetes,
    kind: Kind,
    namespace: &'a str,
    name: &'a str,
}

impl ObjectApi<'_> {
    pub async fn get(&self) -> Result<Option<DynamicObject>, Error> {
        self.fetch("read", || async { Ok(self.api().get_opt(self.name).await?) }).await
    }

    pub async fn read<T>(
        &self,
        decode: fn(&DynamicObject) -> Decoded<T>,
    ) -> Result<Option<T>, Error> {
        let object = self.get().await?;
        object.as_ref().map(decode).transpose().map_err(|it| self.error("read", it.into()))
    }

    pub async fn create(&self, body: Value) -> Result<u64, Error> {
        let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), dry_run: false };
        self.write("create", self.creation(&params, Validation::Ignore, body)).await
    }

    /// The object as the API server would create it. As with kubectl, unknown fields fail.
    pub async fn dry_run(&self, body: Value) -> Result<DynamicObject, Error> {
        let params = PostParams { field_manager: None, dry_run: true };
        let request = self.creation(&params, Validation::Strict, body);
        self.call("create", self.send(request)).await
    }

    pub async fn merge(&self, body: Value) -> Result<u64, Error> {
        self.patch(Patch::Merge(body)).await
    }

    /// Creates it if need be. Unlike a creation, RBAC can limit this to one name.
    pub async fn apply(&self, body: Value) -> Result<u64, Error> {
        let params = patch_params(FIELD_MANAGER).force();
        self.write("apply", self.request().patch(self.name, &params, &Patch::Apply(body))).await
    }

    pub async fn strategic_merge(&self, body: Value) -> Result<u64, Error> {
        self.patch(Patch::Strategic(body)).await
    }

    pub async fn json_patch(&self, operations: Vec<Value>) -> Result<u64, Error> {
        let patch = serde_json::from_value(operations.into());
        self.patch(Patch::Json(patch.map_err(|it| self.error("patch", it.into()))?)).await
    }

    pub async fn merge_status(&self, body: Value) -> Result<u64, Error> {
        self.patch_status(patch_params(FIELD_MANAGER), Patch::Merge(body)).await
    }

    /// For a built-in kind, whose conditions merge by type.
    pub async fn merge_conditions(&self, body: Value) -> Result<u64, Error> {
        self.patch_status(patch_params(FIELD_MANAGER), Patch::Strategic(body)).await
    }

    pub async fn apply_status(&self, manager: &str, body: Value) -> Result<u64, Error> {
        self.patch_status(patch_params(manager).force(), Patch::Apply(body)).await
    }

    /// Deletes it, with its own grace period, only if it still has this UID and any `version`.
    pub async fn delete(&self, uid: &str, version: Option<u64>) -> Result<(), Error> {
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: Some(uid.into()),
            resource_version: version.map(|it| it.to_string()),
        });
        let request = async { Ok(self.api().delete(self.name, &params).await?) };
        self.change("delete", request).await.map(drop)
    }

    /// Deletes whatever has the name.
    pub async fn delete_by_name(&self) -> Result<(), Error> {
        let request = async { Ok(self.api().delete(self.name, &DeleteParams::default()).await?) };
        self.change("delete", request).await.map(drop)
    }

    /// Deletes a pod with this UID, if its disruption budgets allow.
    pub async fn evict(&self, uid: &str, dry_run: bool) -> Result<(), Error> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": self.name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        });
        self.change("evict", self.post("eviction", eviction, dry_run)).await
    }

    pub async fn bind(&self, binding: Value) -> Result<(), Error> {
        self.change("bind", self.post("binding", binding, false)).await
    }

    async fn post(&self, subresource: &str, body: Value, dry_run: bool) -> Result<(), Cause> {
        let params = PostParams { dry_run, ..PostParams::default() };
        self.api().create_subresource::<_, Value>(subresource, self.name, &params, &body).await?;
        Ok(())
    }

    fn api(&self) -> Api<DynamicObject> {
        self.kubernetes.api(self.kind, self.namespace)
    }

    /// Writes use this, as `Api` would parse the whole object that each of them returns.
    fn request(&self) -> Request {
        Request::new(self.api().resource_url())
    }

    fn creation(&self, params: &PostParams, validation: Validation, body: Value) -> BuiltRequest {
        let body = serde_json::to_vec(&body).map_err(request::Error::SerializeBody)?;
        let mut request = self.request().create(params, body)?;
        // `PostParams` has no field for this.
        let uri = format!("{}&fieldValidation={}", request.uri(), validation.as_str());
        *request.uri_mut() =
            http::Uri::try_from(uri).map_err(|it| request::Error::BuildRequest(it.into()))?;
        Ok(request)
    }

    async fn patch(&self, patch: Patch<Value>) -> Result<u64, Error> {
        let request = self.request().patch(self.name, &patch_params(FIELD_MANAGER), &patch);
        self.write("patch", request).await
    }

    async fn patch_status(&self, params: PatchParams, patch: Patch<Value>) -> Result<u64, Error> {
        let request = self.request().patch_subresource("status", self.name, &params, &patch);
        self.write("update the status of", request).await
    }

    async fn write(&self, verb: &'static str, request: BuiltRequest) -> Result<u64, Error> {
        let receipt: Receipt = self.change(verb, self.send(request)).await?;
        Ok(api::version(&receipt.into()))
    }

    async fn send<T: DeserializeOwned>(&self, request: BuiltRequest) -> Result<T, Cause> {
        Ok(self.kubernetes.client.request(request.map_err(kube::Error::BuildRequest)?).await?)
    }

    /// A process that was paused may wake up here before it learns that the Lease has run out.
    async fn change<T>(
        &self,
        verb: &'static str,
        request: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Error> {
        if !self.kubernetes.lease_guard.holds() {
            return Err(self.error(verb, Cause::NotLeading));
        }
        self.call(verb, request).await
    }

    /// Repeats a read that got a 429, so that one refusal does not fail a long list or a command. A
    /// write is never repeated here: after the pause, its caller has to decide afresh.
    async fn fetch<T, F: Future<Output = Result<T, Cause>>>(
        &self,
        verb: &'static str,
        request: impl Fn() -> F,
    ) -> Result<T, Error> {
        for _ in 1..MOST_READS {
            match self.call(verb, request()).await {
                Err(error) if error.pause().is_some() => {
                    tracing::debug!(error = error.to_string(), "retrying");
                }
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
        let outcome = outcome.map_err(|cause| self.error(verb, cause));
        if let Some(pause) = outcome.as_ref().err().and_then(Error::pause) {
            tokio::time::sleep(pause).await;
        }
        outcome
    }

    fn error(&self, verb: &'static str, cause: Cause) -> Error {
        let name = [self.namespace, self.name].join("/");
        Error { verb, object: format!("{:?} {}", self.kind, name.trim_matches('/')), cause }
    }
}

/// Looking for unknown fields would cost the API server a second parse, for warnings that nobody
/// reads.
fn patch_params(manager: &str) -> PatchParams {
    PatchParams::apply(manager).validation_ignore()
}
