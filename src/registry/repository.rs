//! Requests to one repository under one identity.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use moka::sync::Cache;
use parking_lot::Mutex;
use reqwest::{
    Method, Response, StatusCode,
    header::{ACCEPT, AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE},
};
use serde::Deserialize;
use tokio::time::{Instant, sleep_until, timeout_at};
use url::Url;

use super::{
    Error,
    access::authority,
    credentials::{Credential, sensitive},
    manifest::{self, Manifest},
    mirror::Location,
    transport::{self, Transport},
};

const CACHED_BYTES: u64 = 16 << 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// For a 429 that names no time.
const DEFAULT_PAUSE: Duration = Duration::from_secs(30);

/// What all look-ups have in common.
pub struct Shared {
    pub(super) transport: Transport,
    /// By URL, which holds the digest. It is used only after the registry has let the asker in.
    content: Cache<String, Arc<[u8]>>,
    /// Rate limits go by account, so one tenant's pause is not another's.
    pauses: Cache<(String, Option<Credential>), Instant>,
}

impl Shared {
    pub fn new(transport: Transport) -> Self {
        let weigh = |url: &String, content: &Arc<[u8]>| (url.len() + content.len()) as u32;
        let content = Cache::builder().max_capacity(CACHED_BYTES).weigher(weigh).build();
        Self {
            transport,
            content,
            pauses: Cache::builder().max_capacity(1000).time_to_live(LONGEST_PAUSE).build(),
        }
    }
}

pub struct Repository<'a> {
    shared: &'a Shared,
    location: &'a Location,
    credential: Option<&'a Credential>,
    deadline: Instant,
    pub base: Url,
    authorization: Mutex<Option<HeaderValue>>,
}

#[derive(Deserialize)]
struct TokenAnswer {
    token: Option<String>,
    access_token: Option<String>,
}

impl<'a> Repository<'a> {
    pub fn new(
        shared: &'a Shared,
        location: &'a Location,
        credential: Option<&'a Credential>,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let host = if location.registry == "docker.io" {
            "registry-1.docker.io"
        } else {
            &location.registry
        };
        let mut base = shared.transport.access.origin(host)?;
        base.set_path(&format!("/v2/{}/", location.repository));
        Ok(Self { shared, location, credential, deadline, base, authorization: Mutex::default() })
    }

    /// The digest of a tag. Given a digest, this proves that we may read it.
    /// Docker Hub counts each manifest GET as a pull, and a HEAD as nothing.
    pub async fn resolve(&self, tag_or_digest: &str) -> Result<String, Error> {
        let url = self.url("manifests", tag_or_digest)?;
        let (headers, _) = self.request(Method::HEAD, url.clone()).await?;
        let stated = headers.get("docker-content-digest").and_then(|it| it.to_str().ok());
        let is_digest = |it: &&str| it.parse::<oci_spec::image::Digest>().is_ok();
        if let Some(digest) = Some(tag_or_digest).into_iter().chain(stated).find(is_digest) {
            return Ok(digest.into());
        }
        let (_, content) = self.request(Method::GET, url).await?;
        let digest = manifest::digest_of(&content, "");
        self.shared.content.insert(self.url("manifests", &digest)?.into(), content.into());
        Ok(digest)
    }

    pub async fn manifest(&self, digest: &str) -> Result<Manifest, Error> {
        Manifest::read(&self.content("manifests", digest).await?)
    }

    pub async fn blob(&self, digest: &str) -> Result<Arc<[u8]>, Error> {
        self.content("blobs", digest).await
    }

    pub fn url(&self, kind: &str, name: &str) -> Result<Url, Error> {
        self.base.join(&format!("{kind}/{name}")).map_err(|_| Error::InvalidReference)
    }

    async fn content(&self, kind: &str, digest: &str) -> Result<Arc<[u8]>, Error> {
        let url = self.url(kind, digest)?;
        if let Some(known) = self.shared.content.get(url.as_str()) {
            return Ok(known);
        }
        let content: Arc<[u8]> = self.request(Method::GET, url.clone()).await?.1.into();
        if manifest::digest_of(&content, digest) != digest {
            return Err(Error::BadAnswer("content that does not match its digest"));
        }
        self.shared.content.insert(url.into(), content.clone());
        Ok(content)
    }

    /// Any status but success is an error. A pause is waited out once, if the deadline allows.
    pub async fn request(&self, method: Method, url: Url) -> Result<(HeaderMap, Vec<u8>), Error> {
        let account = (authority(&self.base).to_owned(), self.credential.cloned());
        let attempts = async {
            for _ in 0..2 {
                match self.shared.pauses.get(&account) {
                    Some(end) if end >= self.deadline => break,
                    Some(end) => sleep_until(end).await,
                    None => {}
                }
                let response = self.authorized(&method, &url).await?;
                match pause(response.status(), response.headers(), SystemTime::now()) {
                    Some(length) => {
                        self.shared.pauses.insert(account.clone(), Instant::now() + length)
                    }
                    None => {
                        return Ok((response.headers().clone(), transport::body(response).await?));
                    }
                }
            }
            Err(Error::Paused(account.0.clone()))
        };
        timeout_at(self.deadline, attempts).await.unwrap_or(Err(Error::Timeout))
    }

    /// Answers the registry's challenge if it makes one. Most want a token even for anonymous reads.
    async fn authorized(&self, method: &Method, url: &Url) -> Result<Response, Error> {
        let transport = &self.shared.transport;
        let send = || {
            let mut headers = authorizing(self.authorization.lock().clone());
            headers.insert(ACCEPT, HeaderValue::from_static(manifest::MEDIA_TYPES));
            transport.send(method.clone(), url.clone(), headers)
        };
        let response = send().await?;
        // A redirect's target must not get to say where credentials are sent.
        if response.status() != StatusCode::UNAUTHORIZED
            || response.url().origin() != self.base.origin()
        {
            return Ok(response);
        }
        let basic = self.credential.and_then(Credential::basic);
        let authorization = match token_url(response.headers(), &self.location.repository) {
            None if basic.is_none() => return Ok(response),
            None => basic,
            Some(realm) => {
                let answer = transport.send(Method::GET, realm, authorizing(basic)).await?;
                if !answer.status().is_success() {
                    return Ok(answer);
                }
                let answer =
                    serde_json::from_slice::<TokenAnswer>(&transport::body(answer).await?).ok();
                let token = answer.and_then(|it| it.token.or(it.access_token));
                Some(
                    token
                        .and_then(|it| sensitive(format!("Bearer {it}")))
                        .ok_or(Error::BadAnswer("no usable token"))?,
                )
            }
        };
        *self.authorization.lock() = authorization;
        send().await
    }
}

fn authorizing(value: Option<HeaderValue>) -> HeaderMap {
    value.into_iter().map(|it| (AUTHORIZATION, it)).collect()
}

/// Where to get a token, if the registry asks for one. Only pull access is ever requested.
pub fn token_url(headers: &HeaderMap, repository: &str) -> Option<Url> {
    let values = headers.get_all(WWW_AUTHENTICATE).iter().filter_map(|it| it.to_str().ok());
    let mut challenges = values.flat_map(|it| http_auth::parse_challenges(it).unwrap_or_default());
    let bearer = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer"))?;
    let parameter = |name| {
        bearer
            .params
            .iter()
            .find(|it| it.0.eq_ignore_ascii_case(name))
            .map(|it| it.1.to_unescaped())
    };
    let service = parameter("service").map(|it| ("service", it));
    Url::parse_with_params(
        &parameter("realm")?,
        service.into_iter().chain([("scope", format!("repository:{repository}:pull"))]),
    )
    .ok()
}

/// How long the registry wants to be left alone, if it does.
pub fn pause(status: StatusCode, headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let stated = headers.get(RETRY_AFTER).and_then(|it| it.to_str().ok()).and_then(|text| {
        let until =
            || Some(httpdate::parse_http_date(text).ok()?.duration_since(now).unwrap_or_default());
        text.parse().ok().map(Duration::from_secs).or_else(until)
    });
    match status {
        StatusCode::TOO_MANY_REQUESTS => stated.or(Some(DEFAULT_PAUSE)),
        StatusCode::SERVICE_UNAVAILABLE => stated,
        _ => None,
    }
    .map(|it| it.min(LONGEST_PAUSE))
}
