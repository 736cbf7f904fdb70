//! Requests to one repository under one identity.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use moka::sync::Cache;
use parking_lot::Mutex;
use reqwest::{
    Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, HeaderValue},
};
use tokio::time::Instant;
use url::Url;

use super::{
    Error,
    builds::Described,
    credentials::Credential,
    exchange::HttpResponse,
    hosts::{RetryOn, recently_used},
    manifest::{self, Manifest},
    mirror::Location,
    token,
    transport::{Request, Transport},
};
use crate::compat::ImageConfig;

const CACHED_BYTES: u64 = 16 << 20;
/// Of a config, only its CUDA variables take room.
const CACHED_CONFIG_BYTES: u64 = 8 << 20;
/// A token may last only a minute. If it is refused after this long, it may have expired while the
/// request was queued.
const FRESH_TOKEN: Duration = Duration::from_secs(30);
const MOST_TOKENS: usize = 3;

/// What all look-ups have in common.
pub struct ClientState {
    pub transport: Transport,
    /// Keyed by URL, which holds the digest. Read only once the registry has authorised the caller.
    content: Cache<String, Arc<[u8]>>,
    /// By the URL of their manifest. The same rule holds for reading them.
    pub configs: Cache<Url, Described>,
    /// The repositories whose referrers API has listed an artifact, by URL.
    pub with_referrers_api: Cache<Url, ()>,
}

impl ClientState {
    pub fn new(transport: Transport) -> Self {
        let weigh = |url: &String, content: &Arc<[u8]>| (url.len() + content.len()) as u32;
        let content = Cache::builder().max_capacity(CACHED_BYTES).weigher(weigh).build();
        let weigh = |url: &Url, (_, config): &Described| {
            (512 + url.as_str().len() + config.read().map_or(0, ImageConfig::size)) as u32
        };
        let configs = Cache::builder().max_capacity(CACHED_CONFIG_BYTES).weigher(weigh).build();
        Self { transport, content, configs, with_referrers_api: recently_used() }
    }
}

pub struct Repository<'a> {
    pub shared: &'a ClientState,
    location: &'a Location,
    credential: Option<&'a Credential>,
    queued: Instant,
    /// Whether an outage is waited out. Once the image has been found here, it always is.
    retries_outages: AtomicBool,
    pub base: Url,
    authorization: Mutex<Option<HeaderValue>>,
}

impl<'a> Repository<'a> {
    pub fn new(
        shared: &'a ClientState,
        location: &'a Location,
        credential: Option<&'a Credential>,
        queued: Instant,
        retries_outages: bool,
    ) -> Result<Self, Error> {
        let host = match location.registry.as_str() {
            "docker.io" => "registry-1.docker.io",
            other => other,
        };
        let mut base = shared.transport.access.origin(host)?;
        base.set_path(&format!("/v2/{}/", location.repository));
        let (retries_outages, authorization) = (retries_outages.into(), Mutex::default());
        Ok(Self { shared, location, credential, queued, retries_outages, base, authorization })
    }

    /// The digest of a tag. Given a digest, this proves that we may read it.
    /// Docker Hub counts each manifest GET as a pull, and a HEAD as nothing.
    pub async fn resolve(&self, tag_or_digest: &str) -> Result<String, Error> {
        let url = self.url("manifests", tag_or_digest)?;
        let head = Request { method: Method::HEAD, ..self.request(url.clone()) };
        let headers = self.authorized(head).await?.successful()?.headers;
        self.retries_outages.store(true, Relaxed);
        let stated = headers.get("docker-content-digest").and_then(|it| it.to_str().ok());
        let is_digest = |it: &&str| it.parse::<oci_spec::image::Digest>().is_ok();
        if let Some(digest) = Some(tag_or_digest).into_iter().chain(stated).find(is_digest) {
            return Ok(digest.into());
        }
        let content = self.get(url).await?.body;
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
        let content = self.uncached(kind, digest).await?;
        self.shared.content.insert(url.into(), content.clone());
        Ok(content)
    }

    pub async fn uncached(&self, kind: &str, digest: &str) -> Result<Arc<[u8]>, Error> {
        let content = self.get(self.url(kind, digest)?).await?.body;
        if manifest::digest_of(&content, digest) != digest {
            return Err(Error::BadAnswer("content that does not match its digest"));
        }
        Ok(content.into())
    }

    /// Any status but success is an error.
    pub async fn get(&self, url: Url) -> Result<HttpResponse, Error> {
        self.authorized(self.request(url)).await?.successful()
    }

    /// Like [`Self::get`], but `None` if a 303 leads to another host that fails at the first try.
    pub async fn get_unless_redirect_fails(&self, url: Url) -> Result<Option<HttpResponse>, Error> {
        let request = Request { stops_at_see_other: true, ..self.request(url) };
        let answer = self.authorized(request).await?;
        let Some(target) = answer.see_other_host() else { return answer.successful().map(Some) };
        let request = Request { retry_on: RetryOn::None, ..Request::get(target, self.queued) };
        Ok(self.shared.transport.send(request).await.and_then(HttpResponse::successful).ok())
    }

    fn request(&self, url: Url) -> Request<'a> {
        let retries_outages = self.retries_outages.load(Relaxed);
        let retry_on = if retries_outages { RetryOn::PausesAndOutages } else { RetryOn::Pauses };
        Request { credential: self.credential, retry_on, ..Request::get(url, self.queued) }
    }

    /// Answers the registry's challenge if it makes one. Most want a token even for anonymous reads.
    async fn authorized(&self, request: Request<'_>) -> Result<HttpResponse, Error> {
        let transport = &self.shared.transport;
        let send = || {
            let mut request = request.clone();
            request.headers.insert(ACCEPT, HeaderValue::from_static(manifest::MEDIA_TYPES));
            request.headers.extend(self.authorization.lock().clone().map(|it| (AUTHORIZATION, it)));
            transport.send(request)
        };
        let mut answer = send().await?;
        for _ in 0..MOST_TOKENS {
            // A redirect's target must not get to say where credentials are sent.
            if answer.status != StatusCode::UNAUTHORIZED
                || answer.url.origin() != self.base.origin()
            {
                break;
            }
            let authorization = match token::url(&answer.headers, &self.location.repository) {
                Some(realm) => Some(token::fetch(transport, self.request(realm)).await?),
                None => self.credential.and_then(Credential::basic),
            };
            if authorization.is_none() {
                break;
            }
            *self.authorization.lock() = authorization;
            let granted = Instant::now();
            answer = send().await?;
            if granted.elapsed() < FRESH_TOKEN {
                break;
            }
        }
        Ok(answer)
    }
}
