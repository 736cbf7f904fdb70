//! Look-ups against mocks on loopback, for answers that a real registry cannot be made to give.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    extract::Request,
    http::{
        HeaderMap, Method, StatusCode,
        header::{AUTHORIZATION, LINK, RETRY_AFTER, WWW_AUTHENTICATE},
    },
    response::{IntoResponse, Redirect, Response},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{manifest::digest_of, referrers::ARTIFACT_TYPE, *};
use crate::compat::Inspection;

type Override = Box<dyn Fn(&Request) -> Option<Response> + Send>;

/// Serves documents by the end of their path, and 404 otherwise.
#[derive(Clone)]
struct Mock {
    address: String,
    documents: Arc<Mutex<HashMap<String, String>>>,
    first: Arc<Mutex<Override>>,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let first: Override = Box::new(|_| None);
        let mock = Self {
            address,
            documents: Arc::default(),
            first: Arc::new(first.into()),
            requests: Arc::default(),
        };
        let served = mock.clone();
        let router =
            Router::new().fallback(move |request| std::future::ready(served.answer(&request)));
        tokio::spawn(axum::serve(listener, router).into_future());
        mock
    }

    /// With an amd64 and arm64 index as tag `1`. Returns its digest too.
    async fn with_image() -> (Self, String) {
        let mock = Self::start().await;
        let digest = mock.put("1", json!({
            "manifests": [entry("amd64"), entry("arm64"), entry("unknown"), {"digest": child("")}],
        }));
        (mock, digest)
    }

    fn answer(&self, request: &Request) -> Response {
        self.requests.lock().push(format!("{} {}", request.method(), request.uri().path()));
        let (kind, name) = request.uri().path().rsplit_once('/').unwrap();
        let name =
            if kind.ends_with("referrers") { format!("referrers of {name}") } else { name.into() };
        let stored = self.documents.lock().get(&name).cloned();
        let stored = stored.map(|it| {
            ([("docker-content-digest", digest_of(it.as_bytes(), ""))], it).into_response()
        });
        (self.first.lock())(request).or(stored).unwrap_or(StatusCode::NOT_FOUND.into_response())
    }

    fn intercept<R: IntoResponse>(&self, answer: impl Fn(&Request) -> Option<R> + Send + 'static) {
        *self.first.lock() = Box::new(move |request| answer(request).map(R::into_response));
    }

    /// Stores it under `name` and under its digest, which it returns.
    fn put(&self, name: &str, document: Value) -> String {
        let digest = digest_of(document.to_string().as_bytes(), "");
        self.documents
            .lock()
            .extend([name, &digest].map(|it| (it.to_owned(), document.to_string())));
        digest
    }

    /// Stores an artifact, and returns how an index would list it.
    fn artifact(&self, subject: &str, kind: &str, created: &str) -> Value {
        let layer = self.put("", json!({"compatibilities": [{"rules": [], "tag": created}]}));
        let digest = self.put(
            "",
            json!({
                "artifactType": kind,
                "subject": {"digest": subject},
                "layers": [{"digest": layer}],
            }),
        );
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
        client(&[self]).inspect(&self.image(), &Keyring::default()).await
    }

    fn image(&self) -> String {
        format!("{}/app:1", self.address)
    }

    fn keyring(&self, password: &str) -> Keyring {
        let mut keyring = Keyring::default();
        keyring
            .add(
                json!({&self.address: {"username": "u", "password": password}})
                    .to_string()
                    .as_bytes(),
            )
            .unwrap();
        keyring
    }

    fn status(&self, status: StatusCode) -> Error {
        Error::Status { host: self.address.clone(), status }
    }
}

fn child(architecture: &str) -> String {
    digest_of(architecture.as_bytes(), "")
}

fn entry(architecture: &str) -> Value {
    json!({
        "digest": child(architecture),
        "platform": {"os": "linux", "architecture": architecture},
    })
}

fn settings(listed: &str) -> Settings {
    Settings {
        access: Access::of(listed, listed),
        mirrors: vec![],
        authorities: vec![],
        config: None,
        timeout: Duration::from_secs(10),
    }
}

fn client(listed: &[&Mock]) -> Client {
    Client::new(settings(&listed.iter().map(|it| &*it.address).collect::<Vec<_>>().join(" ")))
        .unwrap()
}

fn origin(listed: &Value) -> String {
    format!("artifact {:.19}", listed["digest"].as_str().unwrap())
}

/// Each build's artifact, "none", or the failure.
fn artifacts(inspection: Result<Inspection, Error>) -> Vec<String> {
    let builds = inspection.unwrap().builds.into_iter();
    builds
        .map(|it| {
            it.artifact
                .map_or_else(|why| why, |it| it.map_or("none".into(), |it| it.origin.clone()))
        })
        .collect()
}

/// `u:p`
const GOOD: &str = "Basic dTpw";

fn shows(request: &Request, authorization: &str) -> bool {
    request.headers().get(AUTHORIZATION).is_some_and(|it| it == authorization)
}

#[test]
fn a_short_name_and_its_full_form_have_the_same_spellings() {
    let expected = [
        "docker.io/library/busybox",
        "docker.io/library/busybox:latest",
        "library/busybox",
        "library/busybox:latest",
        "busybox",
        "busybox:latest",
        "docker.io/busybox",
        "docker.io/busybox:latest",
    ];
    for image in ["busybox", "docker.io/library/busybox:latest"] {
        assert_eq!(spellings(image)[1..], expected);
    }
}

#[tokio::test]
async fn attestations_are_skipped_nested_indexes_followed_and_a_digest_beats_a_tag() {
    let (mock, inner) = Mock::with_image().await;
    let nested = json!({"digest": inner, "mediaType": "application/vnd.oci.image.index.v1+json"});
    let outer = mock.put("", json!({"manifests": [entry("aarch64"), entry("s390x"), nested]}));
    let found =
        client(&[&mock]).inspect(&format!("{}@{outer}", mock.image()), &Keyring::default()).await;
    assert_eq!(found.unwrap().platforms(), "linux/amd64, linux/arm64, linux/s390x");
}

#[tokio::test]
async fn a_second_look_up_gets_no_manifest_again() {
    let (mock, _) = Mock::with_image().await;
    let client = client(&[&mock]);
    for _ in 0..2 {
        assert_eq!(
            artifacts(client.inspect(&mock.image(), &Keyring::default()).await),
            ["none", "none"]
        );
    }
    assert_eq!(
        (mock.count("HEAD /v2/app/manifests/1"), mock.count("GET /v2/app/manifests")),
        (2, 1)
    );
}

#[tokio::test]
async fn the_newest_verified_artifact_wins_across_pages_and_between_index_and_platform() {
    let (mock, index) = Mock::with_image().await;
    let newest = mock.artifact(&index, ARTIFACT_TYPE, "2024-01-01T23:00:00-05:00");
    let first_page = json!({"manifests": [
        mock.artifact(&index, ARTIFACT_TYPE, "2024-01-02T01:00:00Z"),
        mock.artifact(&index, ARTIFACT_TYPE, "yesterday"),
        mock.artifact(&child("other"), ARTIFACT_TYPE, "2030-01-01T00:00:00Z"),
        mock.artifact(&index, "application/spdx+json", "2031-01-01T00:00:00Z"),
    ]});
    mock.put("more", json!({"manifests": [newest]}));
    let path = format!("/v2/app/referrers/{index}");
    mock.intercept(move |it| {
        (it.uri().path() == path)
            .then(|| ([(LINK, "</v2/app/more>; rel=\"next\"")], first_page.to_string()))
    });
    let own = [("amd64", "2020-01-01T00:00:00Z"), ("arm64", "2025-01-01T00:00:00Z")].map(
        |(architecture, created)| {
            let listed = mock.artifact(&child(architecture), ARTIFACT_TYPE, created);
            mock.put(
                &format!("referrers of {}", child(architecture)),
                json!({"manifests": [listed]}),
            );
            listed
        },
    );
    assert_eq!(artifacts(mock.inspect().await), [origin(&newest), origin(&own[1])]);
}

#[tokio::test]
async fn a_fallback_tag_may_be_careless_or_be_the_image_itself() {
    let (mock, index) = Mock::with_image().await;
    let tag = index.replace(':', "-");
    mock.put(&tag, json!({"manifests": [entry("amd64"), entry("arm64")]}));
    assert_eq!(artifacts(mock.inspect().await), ["none", "none"]);

    let untyped = json!({"digest": mock.artifact(&index, ARTIFACT_TYPE, "")["digest"]});
    mock.put(
        &tag,
        json!({
            "manifests": [untyped, {"digest": child("deleted"), "artifactType": ARTIFACT_TYPE}],
        }),
    );
    assert_eq!(artifacts(mock.inspect().await), [origin(&untyped), origin(&untyped)]);
}

#[tokio::test]
async fn a_refused_referrers_call_is_a_failure_that_keeps_the_platforms() {
    for (part, status) in
        [("referrers", StatusCode::FORBIDDEN), ("sha256-", StatusCode::INTERNAL_SERVER_ERROR)]
    {
        let (mock, _) = Mock::with_image().await;
        mock.intercept(move |it| it.uri().path().contains(part).then_some(status));
        assert_eq!(
            artifacts(mock.inspect().await),
            [mock.status(status).to_string(), mock.status(status).to_string()]
        );
    }
}

#[tokio::test]
async fn what_one_tenant_fetched_is_not_served_to_another_even_by_digest() {
    let (mock, digest) = Mock::with_image().await;
    mock.intercept(|it| {
        (!shows(it, GOOD))
            .then_some((StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Basic realm=\"r\"")]))
    });
    let (client, pinned) = (client(&[&mock]), format!("{}@{digest}", mock.image()));
    assert!(client.inspect(&pinned, &mock.keyring("p")).await.is_ok());
    for other in [Keyring::default(), mock.keyring("wrong")] {
        assert_eq!(
            client.inspect(&pinned, &other).await,
            Err(mock.status(StatusCode::UNAUTHORIZED))
        );
    }
}

#[tokio::test]
async fn realms_and_redirects_must_be_listed_and_a_redirect_gets_no_credentials() {
    let ((storage, _), realm, registry) =
        (Mock::with_image().await, Mock::start().await, Mock::start().await);
    storage.intercept(|it| {
        it.headers().contains_key(AUTHORIZATION).then_some(StatusCode::BAD_REQUEST)
    });
    let asks_to_pull =
        |it: &Request| it.uri().query() == Some("service=s&scope=repository%3Aapp%3Apull");
    realm.intercept(move |it| (shows(it, GOOD) && asks_to_pull(it)).then_some(r#"{"token": "t"}"#));
    let challenge = format!(
        "Bearer realm=\"http://{}\",service=\"s\",scope=\"repository:app:push\"",
        realm.address
    );
    let refusal = (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge)]);
    let (target, refuse) = (storage.address.clone(), refusal.clone());
    registry.intercept(move |it| {
        Some(if shows(it, "Bearer t") {
            Ok(Redirect::temporary(&format!("http://{target}{}", it.uri())))
        } else {
            Err(refuse.clone())
        })
    });
    let with = async |listed: &[&Mock]| {
        client(listed).inspect(&registry.image(), &registry.keyring("p")).await
    };

    assert_eq!(artifacts(with(&[&registry, &realm, &storage]).await), ["none", "none"]);
    assert_eq!(with(&[&registry, &storage]).await, Err(Error::NotAllowed(realm.address.clone())));
    assert_eq!(with(&[&registry, &realm]).await, Err(Error::NotAllowed(storage.address.clone())));

    let bystander = Mock::start().await;
    let lure = format!("Bearer realm=\"http://{}\"", bystander.address);
    storage.intercept(move |_| Some((refusal.0, [(WWW_AUTHENTICATE, lure.clone())])));
    assert!(with(&[&registry, &realm, &storage, &bystander]).await.is_err());
    assert_eq!(bystander.count(""), 0);
}

#[tokio::test]
async fn a_short_pause_is_waited_out_and_during_a_long_one_that_account_sends_nothing() {
    let (mock, _) = Mock::with_image().await;
    let requests = mock.requests.clone();
    mock.intercept(move |_| {
        (requests.lock().len() == 1)
            .then_some((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "0")]))
    });
    assert!(mock.inspect().await.is_ok());

    mock.intercept(|_| Some((StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "600")])));
    let (client, before) = (client(&[&mock]), mock.count(""));
    for _ in 0..3 {
        assert_eq!(
            client.inspect(&mock.image(), &Keyring::default()).await,
            Err(Error::Paused(mock.address.clone()))
        );
    }
    assert_eq!(mock.count(""), before + 1);
    mock.intercept(|_| None::<()>);
    assert!(client.inspect(&mock.image(), &mock.keyring("p")).await.is_ok());
}

#[test]
fn a_pause_is_given_in_seconds_or_as_a_date_and_is_capped() {
    for (status, header, expected) in [
        (429, "7", Some(7)),
        (429, "Thu, 01 Jan 1970 00:02:00 GMT", Some(120)),
        (429, "soon", Some(30)),
        (429, "18446744073709551615", Some(3600)),
        (503, "7", Some(7)),
        (503, "", None),
        (200, "7", None),
    ] {
        let headers = HeaderMap::from_iter([(RETRY_AFTER, header.parse().unwrap())]);
        let found = repository::pause(
            StatusCode::from_u16(status).unwrap(),
            &headers,
            SystemTime::UNIX_EPOCH,
        );
        assert_eq!(found, expected.map(Duration::from_secs), "{status} {header}");
    }
}

#[tokio::test]
async fn the_baseline_variant_comes_first_wherever_the_index_lists_it() {
    let mock = Mock::start().await;
    let mut tuned = entry("amd64");
    (tuned["digest"], tuned["platform"]["variant"]) = (json!(child("v3")), json!("v3"));
    mock.put("1", json!({"manifests": [tuned, entry("amd64")]}));
    let listed = [mock.artifact(&child("v3"), ARTIFACT_TYPE, "2026-01-01T00:00:00Z")];
    mock.put(&child("v3").replace(':', "-"), json!({"manifests": listed}));
    let builds = mock.inspect().await.unwrap().builds;
    assert_eq!(Vec::from_iter(builds.iter().map(|it| it.artifact == Ok(None))), [true, false]);
}

#[tokio::test]
async fn a_mirror_is_asked_first_and_the_origin_if_it_fails() {
    let ((origin, _), mirror) = (Mock::with_image().await, Mock::start().await);
    let mirrors = vec![format!("{}={}/cache", origin.address, mirror.address).parse().unwrap()];
    let client = Client::new(Settings {
        mirrors,
        ..settings(&format!("{} {}", origin.address, mirror.address))
    })
    .unwrap();
    let platforms =
        async || client.inspect(&origin.image(), &Keyring::default()).await.unwrap().platforms();
    assert_eq!(platforms().await, "linux/amd64, linux/arm64");
    mirror.put("1", json!({"manifests": [entry("amd64")]}));
    assert_eq!(platforms().await, "linux/amd64");
    assert_eq!(mirror.count("HEAD /v2/cache/app/manifests/1"), 2);
}

#[tokio::test]
async fn endless_and_false_answers_are_cut_short() {
    let (mock, _) = Mock::with_image().await;
    let refused = async |why| assert_eq!(mock.inspect().await, Err(Error::BadAnswer(why)));
    mock.intercept(|_| Some(Redirect::temporary("/again")));
    refused("too many redirects").await;
    mock.intercept(|it| (it.method() == Method::GET).then(|| " ".repeat((4 << 20) + 1)));
    refused("a document of over 4 MiB").await;
    mock.intercept(|it| (it.method() == Method::GET).then_some("{}"));
    refused("content that does not match its digest").await;

    for (link, why) in [
        ("<?again>; rel=next", "too many referrers"),
        ("<https://other.invalid/>; rel=next", "a link to another host"),
    ] {
        mock.intercept(move |it| {
            it.uri().path().contains("referrers").then_some(([(LINK, link)], "{}"))
        });
        assert_eq!(artifacts(mock.inspect().await)[0], Error::BadAnswer(why).to_string());
    }

    let deep = (0..9).fold(json!({"manifests": [entry("amd64")]}), |inner, _| {
        json!({
            "manifests": [{
                "digest": mock.put("", inner),
                "mediaType": "application/vnd.oci.image.index.v1+json",
            }],
        })
    });
    for (image, why) in [
        (deep, "over 8 nested indexes"),
        (json!({"manifests": vec![entry("amd64"); 65]}), "an index of over 64 platforms"),
        (json!({"manifests": [entry("unknown")]}), "an image that names no platform"),
        (json!({"config": {"digest": "../../other"}}), "something that is not a manifest"),
    ] {
        mock.put("1", image);
        refused(why).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_registry_times_out() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap().to_string();
    let found = Client::new(settings(&silent))
        .unwrap()
        .inspect(&format!("{silent}/app"), &Keyring::default())
        .await;
    assert_eq!(found, Err(Error::Timeout));
}

#[tokio::test]
async fn an_unlisted_name_for_loopback_is_not_connected_to() {
    let (mock, _) = Mock::with_image().await;
    let by_name = mock.address.replace("127.0.0.1", "localhost");
    let with = async |listed| {
        Client::new(settings(listed))
            .unwrap()
            .inspect(&format!("{by_name}/app:1"), &Keyring::default())
            .await
    };
    let error = with("").await.unwrap_err().to_string();
    assert!(
        error.ends_with("localhost is a loopback or link-local address and is not listed"),
        "{error}"
    );
    assert!(with(&by_name).await.is_ok());
}
