//! Calls to the API server, each with a deadline and an error that names it.

use std::time::Duration;

use kube::{
    Api, Client,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::Status,
};
use serde_json::Value;

use crate::api::{
    self, Decoded,
    kinds::{Kind, KueueVersion},
};

/// The client has no read timeout of its own, since watches need none.
const DEADLINE: Duration = Duration::from_secs(30);
const FIELD_MANAGER: &str = "tollgate";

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
    #[error(transparent)]
    Client(Box<kube::Error>),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("no answer in {DEADLINE:?}")]
    Timeout,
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

    /// Whether the object has changed or gone since we saw it, which is routine.
    pub fn is_stale(&self) -> bool {
        matches!(self.code(), Some(404 | 409))
    }
}

#[derive(Clone)]
pub struct Kubernetes {
    pub client: Client,
    pub kueue: KueueVersion,
}

impl Kubernetes {
    /// An empty namespace means all of them, or a kind that has none.
    pub fn api(&self, kind: Kind, namespace: &str) -> Api<DynamicObject> {
        let (client, resource) = (self.client.clone(), kind.resource(self.kueue));
        if namespace.is_empty() {
            Api::all_with(client, &resource)
        } else {
            Api::namespaced_with(client, namespace, &resource)
        }
    }

    /// Visits every object, a page at a time.
    pub async fn list(
        &self,
        kind: Kind,
        namespace: &str,
        selector: &str,
        mut visit: impl FnMut(DynamicObject),
    ) -> Result<(), Error> {
        let (all, mut params) =
            (self.object(kind, namespace, "*"), ListParams::default().labels(selector).limit(100));
        loop {
            let page = all.call("list", async { Ok(all.api.list(&params).await?) }).await?;
            page.items.into_iter().for_each(&mut visit);
            params.continue_token = page.metadata.continue_.filter(|it| !it.is_empty());
            if params.continue_token.is_none() {
                return Ok(());
            }
        }
    }

    pub fn object<'a>(&self, kind: Kind, namespace: &'a str, name: &'a str) -> Object<'a> {
        Object { api: self.api(kind, namespace), kind, namespace, name }
    }
}

/// One object. Writes return its new resource version.
pub struct Object<'a> {
    api: Api<DynamicObject>,
    kind: Kind,
    namespace: &'a str,
    name: &'a str,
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
        let params =
            PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
        self.write("create", async {
            Ok(self.api.create(&params, &serde_json::from_value(body)?).await?)
        })
        .await
    }

    pub async fn merge(&self, body: Value) -> Result<u64, Error> {
        self.write("patch", async {
            Ok(self.api.patch(self.name, &own(), &Patch::Merge(body)).await?)
        })
        .await
    }

    pub async fn json_patch(&self, operations: Vec<Value>) -> Result<u64, Error> {
        self.write("patch", async {
            Ok(self
                .api
                .patch(
                    self.name,
                    &own(),
                    &Patch::<()>::Json(serde_json::from_value::<json_patch::Patch>(
                        operations.into(),
                    )?),
                )
                .await?)
        })
        .await
    }

    pub async fn patch_status(&self, patch: Patch<Value>) -> Result<u64, Error> {
        self.status(&own(), patch).await
    }

    pub async fn apply_status(&self, manager: &str, body: Value) -> Result<u64, Error> {
        self.status(&PatchParams::apply(manager).force(), Patch::Apply(body)).await
    }

    /// Deletes it only if it still has this UID, with its own grace period.
    pub async fn delete(&self, uid: &str) -> Result<(), Error> {
        let params = DeleteParams::default()
            .preconditions(Preconditions { uid: Some(uid.into()), resource_version: None });
        self.call("delete", async { Ok(self.api.delete(self.name, &params).await.map(drop)?) })
            .await
    }

    async fn status(&self, params: &PatchParams, patch: Patch<Value>) -> Result<u64, Error> {
        self.write("update the status of", async {
            Ok(self.api.patch_status(self.name, params, &patch).await?)
        })
        .await
    }

    async fn write(
        &self,
        verb: &'static str,
        request: impl Future<Output = Result<DynamicObject, Cause>>,
    ) -> Result<u64, Error> {
        self.call(verb, request).await.map(|it| api::version(&it.metadata))
    }

    async fn call<T>(
        &self,
        verb: &'static str,
        request: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, Error> {
        let outcome = tokio::time::timeout(DEADLINE, request).await.unwrap_or(Err(Cause::Timeout));
        outcome.map_err(|cause| {
            let name = [self.namespace, self.name].join("/");
            Error { verb, object: format!("{:?} {}", self.kind, name.trim_matches('/')), cause }
        })
    }
}

fn own() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}
