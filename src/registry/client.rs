//! One anonymous look-up, from an image's name to its platforms.

use std::{sync::Arc, time::Duration};

use moka::sync::Cache;
use oci_spec::distribution::Reference;
use reqwest::{
    Method, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, WWW_AUTHENTICATE},
};
use serde::Deserialize;
use tokio::sync::Semaphore;
use url::Url;

use super::{
    Access, Error,
    manifest::{self, Content},
    transport::{self, Transport},
};
use crate::compat::Platform;

const DEADLINE: Duration = Duration::from_secs(10);
const LOOKUPS_PER_REGISTRY: usize = 8;

pub struct Client {
    transport: Transport,
    /// Keyed by repository as well as digest, so that no registry can speak for another.
    by_digest: Cache<String, Arc<[Platform]>>,
    /// Per registry, so that a slow one delays only its own images.
    turns: Cache<String, Arc<Semaphore>>,
}

impl Client {
    pub fn new(access: Access) -> reqwest::Result<Self> {
        Ok(Self {
            transport: Transport::new(access)?,
            by_digest: Cache::new(10_000),
            turns: Cache::new(1000),
        })
    }

    pub async fn platforms(&self, image: &str) -> Result<Arc<[Platform]>, Error> {
        let reference: Reference = image.parse().map_err(|_| Error::InvalidReference)?;
        let turns = self.turns.get_with_by_ref(reference.registry(), || {
            Arc::new(Semaphore::new(LOOKUPS_PER_REGISTRY))
        });
        let in_turn = async {
            let _turn = turns.acquire().await;
            self.look_up(&reference).await
        };
        tokio::time::timeout(DEADLINE, in_turn)
            .await
            .map_err(|_| Error::Timeout(DEADLINE.as_secs()))?
    }

    async fn look_up(&self, reference: &Reference) -> Result<Arc<[Platform]>, Error> {
        let mut repository = Repository::new(&self.transport, reference)?;
        let tag = reference.tag().unwrap_or("latest");
        // Docker Hub counts each manifest GET as a pull, and a HEAD as nothing.
        let digest = match reference.digest() {
            Some(digest) => Some(digest.to_owned()),
            None => repository.resolve(tag).await?,
        };
        let key = digest.as_ref().map(|digest| format!("{}{digest}", repository.base));
        if let Some(known) = key.as_ref().and_then(|it| self.by_digest.get(it)) {
            return Ok(known);
        }
        let found =
            repository.read(&format!("manifests/{}", digest.as_deref().unwrap_or(tag))).await?;
        let platforms: Arc<[_]> = match manifest::read(&found)? {
            Content::Platforms(platforms) => platforms.into(),
            Content::SeeConfig(blob) => {
                [manifest::read_config(&repository.read(&format!("blobs/{blob}")).await?)?].into()
            }
        };
        if let Some(key) = key {
            self.by_digest.insert(key, platforms.clone());
        }
        Ok(platforms)
    }
}

/// Requests to one repository, sharing a token once one has been asked for.
struct Repository<'a> {
    transport: &'a Transport,
    name: &'a str,
    base: Url,
    headers: HeaderMap,
}

#[derive(Deserialize)]
struct TokenAnswer {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Repository<'a> {
    fn new(transport: &'a Transport, reference: &'a Reference) -> Result<Self, Error> {
        let host = if reference.registry() == "docker.io" {
            "registry-1.docker.io"
        } else {
            reference.registry()
        };
        let mut base = transport.access.origin(host)?;
        base.set_path(&format!("/v2/{}/", reference.repository()));
        let headers =
            HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static(manifest::MEDIA_TYPES))]);
        Ok(Self { transport, name: reference.repository(), base, headers })
    }

    /// The tag's digest, if the registry gives one without a GET.
    async fn resolve(&mut self, tag: &str) -> Result<Option<String>, Error> {
        let response =
            transport::successful(self.send(Method::HEAD, &format!("manifests/{tag}")).await?)?;
        let digest =
            response.headers().get("docker-content-digest").and_then(|it| it.to_str().ok());
        Ok(digest.filter(|it| manifest::is_digest(it)).map(String::from))
    }

    async fn read(&mut self, path: &str) -> Result<Vec<u8>, Error> {
        transport::body(self.send(Method::GET, path).await?).await
    }

    async fn send(&mut self, method: Method, path: &str) -> Result<Response, Error> {
        let url = self.base.join(path).map_err(|_| Error::InvalidReference)?;
        let response =
            self.transport.send(method.clone(), url.clone(), self.headers.clone()).await?;
        let Some(token_url) = self.token_url(&response) else { return Ok(response) };

        let answer =
            transport::body(self.transport.send(Method::GET, token_url, HeaderMap::new()).await?)
                .await?;
        let token = serde_json::from_slice::<TokenAnswer>(&answer)
            .ok()
            .and_then(|it| it.token.or(it.access_token));
        let bearer = token.and_then(|it| HeaderValue::try_from(format!("Bearer {it}")).ok());
        self.headers.insert(AUTHORIZATION, bearer.ok_or(Error::BadAnswer("no usable token"))?);
        self.transport.send(method, url, self.headers.clone()).await
    }

    /// Most public registries want a token even for anonymous reads.
    fn token_url(&self, response: &Response) -> Option<Url> {
        let refused = response.status() == StatusCode::UNAUTHORIZED;
        let header = response.headers().get(WWW_AUTHENTICATE).filter(|_| refused)?;
        let challenges = http_auth::parse_challenges(header.to_str().ok()?).ok()?;
        let bearer = challenges.iter().find(|it| it.scheme.eq_ignore_ascii_case("bearer"))?;
        let parameter = |name| {
            bearer
                .params
                .iter()
                .find(|it| it.0.eq_ignore_ascii_case(name))
                .map(|it| it.1.to_unescaped())
        };
        let scope = ("scope", format!("repository:{}:pull", self.name));
        Url::parse_with_params(
            &parameter("realm")?,
            parameter("service").map(|it| ("service", it)).into_iter().chain([scope]),
        )
        .ok()
    }
}

/// Answers that the real registry of the end-to-end suite cannot be made to give.
#[cfg(test)]
mod tests {
    use axum::{
        Router,
        extract::Request,
        response::{IntoResponse, Redirect},
    };

    use super::*;

    const INDEX: &str =
        r#"{"manifests": [{"platform": {"os": "linux", "architecture": "arm64"}}]}"#;

    /// Serves on loopback and returns its address.
    async fn serve<R: IntoResponse>(
        answer: impl Fn(Request) -> R + Clone + Send + Sync + 'static,
    ) -> String {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let router = Router::new()
            .fallback(move |request| std::future::ready(answer(request).into_response()));
        tokio::spawn(axum::serve(listener, router).into_future());
        address
    }

    async fn look_up(listed: &str, registry: &str) -> Result<Arc<[Platform]>, Error> {
        Client::new(Access::of(listed, listed))
            .unwrap()
            .platforms(&format!("{registry}/team/app:1"))
            .await
    }

    #[tokio::test]
    async fn a_token_is_fetched_from_a_listed_realm_and_does_not_follow_a_redirect() {
        let storage =
            serve(|request| if request.headers().contains_key(AUTHORIZATION) { "" } else { INDEX })
                .await;
        let realm = serve(|request| match request.uri().query() {
            Some("service=s&scope=repository%3Ateam%2Fapp%3Apull") => r#"{"token": "t"}"#,
            _ => "",
        })
        .await;
        let (challenge, target) =
            (format!("Bearer realm=\"http://{realm}\",service=\"s\""), format!("http://{storage}"));
        let registry = serve(move |request| match request.headers().get(AUTHORIZATION) {
            Some(token) if token == "Bearer t" => Redirect::temporary(&target).into_response(),
            _ => {
                (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, challenge.clone())]).into_response()
            }
        })
        .await;

        let found = look_up(&format!("{registry} {realm} {storage}"), &registry).await;
        assert_eq!(found, Ok([Platform::new("linux", "arm64")].into()));
        assert_eq!(
            look_up(&format!("{registry} {storage}"), &registry).await,
            Err(Error::NotAllowed(realm.clone()))
        );
        assert_eq!(
            look_up(&format!("{registry} {realm}"), &registry).await,
            Err(Error::NotAllowed(storage))
        );
    }

    #[tokio::test]
    async fn endless_answers_are_cut_short() {
        let circular = serve(|_| Redirect::temporary("/again")).await;
        assert_eq!(
            look_up(&circular, &circular).await,
            Err(Error::BadAnswer("too many redirects"))
        );
        let huge = serve(|_| " ".repeat((4 << 20) + 1)).await;
        assert_eq!(look_up(&huge, &huge).await, Err(Error::BadAnswer("a document of over 4 MiB")));
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_registry_times_out() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let silent = listener.local_addr().unwrap().to_string();
        assert_eq!(look_up(&silent, &silent).await, Err(Error::Timeout(10)));
    }

    #[tokio::test]
    async fn an_unlisted_name_for_loopback_is_not_connected_to() {
        let by_name = serve(|_| INDEX).await.replace("127.0.0.1", "localhost");
        assert!(look_up(&by_name, &by_name).await.is_ok());
        let error = look_up("", &by_name).await.unwrap_err().to_string();
        assert!(
            error.ends_with("localhost is a loopback or link-local address and is not listed"),
            "{error}"
        );
    }
}
