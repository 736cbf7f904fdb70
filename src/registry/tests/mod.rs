//! Look-ups against mocks on loopback, for answers that a real registry cannot be made to give.

mod authentication;
#[cfg(unix)]
mod credential_providers;
mod images;
mod outages;
mod pull_secrets;
mod referrer_lists;
mod simulated_hosts;

use std::{collections::HashMap, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::Request,
    http::{
        Method, StatusCode,
        header::{AUTHORIZATION, LINK, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Redirect, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{manifest::digest_of, referrers::ARTIFACT_TYPE, *};
use crate::compat::{Build, Inspection};

type Override = Box<dyn Fn(&Request) -> Option<Response> + Send>;

/// Serves documents by the end of their path, and 404 otherwise.
#[derive(Clone, Default)]
struct Mock {
    address: String,
    documents: Arc<Mutex<HashMap<String, String>>>,
    first: Arc<Mutex<Option<Override>>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    async fn start() -> Self {
        Self::serve(tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap())
    }

    fn serve(listener: tokio::net::TcpListener) -> Self {
        let address = listener.local_addr().unwrap().to_string();
        let mock = Self { address, ..Self::default() };
        let served = mock.clone();
        let router =
            Router::new().fallback(move |request| std::future::ready(served.answer(&request)));
        tokio::spawn(axum::serve(listener, router).into_future());
        mock
    }

    /// With an amd64 and arm64 index as tag `1`. Returns its digest too.
    async fn with_image() -> (Self, String) {
        let mock = Self::start().await;
        let digest = mock.put(
            "1",
            json!({
                "manifests": [entry("amd64"), entry("arm64"), entry("unknown")],
            }),
        );
        (mock, digest)
    }

    fn answer(&self, request: &Request) -> Response {
        self.requests.lock().push(format!("{} {}", request.method(), request.uri().path()));
        let (kind, name) = request.uri().path().rsplit_once('/').unwrap();
        let name =
            if kind.ends_with("referrers") { format!("referrers of {name}") } else { name.into() };
        let stored = self.documents.lock().get(&name).cloned();
        let stored = stored.map(|text| {
            ([("docker-content-digest", digest_of(text.as_bytes(), ""))], text).into_response()
        });
        let intercepted = self.first.lock().as_ref().and_then(|it| it(request));
        intercepted.or(stored).unwrap_or(StatusCode::NOT_FOUND.into_response())
    }

    fn intercept<R: IntoResponse>(&self, answer: impl Fn(&Request) -> Option<R> + Send + 'static) {
        *self.first.lock() = Some(Box::new(move |it| answer(it).map(R::into_response)));
    }

    /// Stores it under `name` and under its digest, which it returns.
    fn put(&self, name: &str, document: Value) -> String {
        let text = document.to_string();
        let digest = digest_of(text.as_bytes(), "");
        self.documents.lock().extend([name, &digest].map(|it| (it.into(), text.clone())));
        digest
    }

    /// Stores an artifact, and returns how an index would list it.
    fn artifact(&self, subject: &str, kind: &str, created: &str) -> Value {
        let layer = self.put("", json!({"compatibilities": [{"rules": [], "tag": created}]}));
        let (subject, layer) = (json!({"digest": subject}), json!({"digest": layer}));
        let digest =
            self.put("", json!({"artifactType": kind, "subject": subject, "layers": [layer]}));
        json!({
            "digest": digest,
            "artifactType": ARTIFACT_TYPE,
            "annotations": {"org.opencontainers.image.created": created},
        })
    }

    fn count(&self, start: &str) -> usize {
        self.requests.lock().iter().filter(|it| it.starts_with(start)).count()
    }

    async fn inspect(&self) -> Result<Inspection, Error> {
        anonymous(&client(&[self]), &self.image()).await
    }

    fn image(&self) -> String {
        format!("{}/app:1", self.address)
    }

    fn keyring(&self, password: &str) -> Keyring {
        keyring(&[json!({&self.address: {"username": "u", "password": password}})])
    }

    fn status(&self, status: StatusCode) -> Error {
        Error::Status { host: self.address.clone(), status }
    }
}

fn keyring(configs: &[Value]) -> Keyring {
    let mut keyring = Keyring::default();
    configs.iter().for_each(|it| keyring.add(it.to_string().as_bytes()).unwrap());
    keyring
}

async fn anonymous(client: &Client, image: &str) -> Result<Inspection, Error> {
    client.inspect(image, &Keyring::default()).await
}

/// Answers the first `count` requests with `status`.
fn fail_at_first(mock: &Mock, count: usize, status: StatusCode) {
    let requests = mock.requests.clone();
    mock.intercept(move |_| (requests.lock().len() <= count).then_some(status));
}

fn child(architecture: &str) -> String {
    digest_of(architecture.as_bytes(), "")
}

fn entry(architecture: &str) -> Value {
    let platform = json!({"os": "linux", "architecture": architecture});
    json!({"digest": child(architecture), "platform": platform})
}

fn settings(listed: &str) -> RegistrySettings {
    RegistrySettings {
        access: Access::of(listed, listed),
        mirrors: vec![],
        authorities: vec![],
        config: None,
        providers: None,
        timeout: Duration::from_secs(10),
    }
}

/// It waits out no outage, so that a failure shows at once.
fn client(listed: &[&Mock]) -> Client {
    Client::for_command(settings_for(listed)).unwrap()
}

fn settings_for(listed: &[&Mock]) -> RegistrySettings {
    settings(&listed.iter().map(|it| &*it.address).collect::<Vec<_>>().join(" "))
}

fn origin(listed: &Value) -> String {
    format!("artifact {:.19}", listed["digest"].as_str().unwrap())
}

/// Each build's artifact, "none", or the failure.
fn artifacts(inspection: Result<Inspection, Error>) -> Vec<String> {
    let describe = |build: Build| match build.artifact {
        Ok(found) => found.map_or("none".into(), |it| it.origin.clone()),
        Err(why) => why,
    };
    inspection.unwrap().builds.into_iter().map(describe).collect()
}

/// `u:p`
const GOOD: &str = "Basic dTpw";

fn shows(request: &Request, authorization: &str) -> bool {
    request.headers().get(AUTHORIZATION).is_some_and(|it| it == authorization)
}

fn is_for_referrers(request: &Request) -> bool {
    request.uri().path().contains("/referrers/")
}
