//! HTTP requests that obey [`Access`] at every hop.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use reqwest::{
    Certificate, Method,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{AUTHORIZATION, HeaderMap},
    redirect,
};
use tokio::time::Instant;
use url::Url;

use super::{
    Access, Error,
    access::{Trust, is_local},
    credentials::Credential,
    exchange::{HttpResponse, OUTCOMES, RequestCounts, exchange},
    hosts::{Hosts, Limits, RetryOn},
};

const MOST_REDIRECTS: usize = 5;

pub struct Transport {
    pub access: Access,
    pub requests: Arc<RequestCounts>,
    pub hosts: Hosts,
    for_listed: reqwest::Client,
    for_unlisted: reqwest::Client,
}

#[derive(Clone)]
pub struct Request<'a> {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    /// A body, which holds a secret.
    pub form: Option<String>,
    /// Whose rate limit it counts against.
    pub credential: Option<&'a Credential>,
    /// When its look-up joined the queue.
    pub queued: Instant,
    pub retry_on: RetryOn,
    /// Whether a 303 to another host is the answer, and is not followed.
    pub stops_at_see_other: bool,
}

impl Request<'_> {
    pub fn get(url: Url, queued: Instant) -> Self {
        Self {
            method: Method::GET,
            url,
            headers: HeaderMap::new(),
            form: None,
            credential: None,
            queued,
            retry_on: RetryOn::PausesAndOutages,
            stops_at_see_other: false,
        }
    }
}

/// Filters at connection time, so that a name cannot resolve one way for a check and another for use.
struct NonLocalResolver;

impl Resolve for NonLocalResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let remote: Vec<_> = found.filter(|it| !is_local(it.ip())).collect();
            if remote.is_empty() {
                return Err(Error::LocalAddress(name.as_str().into()).into());
            }
            Ok(Box::new(remote.into_iter()) as Addrs)
        })
    }
}

impl Transport {
    pub fn new(access: Access, authorities: &[PathBuf], limits: Limits) -> anyhow::Result<Self> {
        let builder = || {
            http_client(authorities, "--registry-ca")
                .map(|it| it.redirect(redirect::Policy::none()))
        };
        let for_unlisted = builder()?.dns_resolver(Arc::new(NonLocalResolver)).build();
        Ok(Self {
            access,
            requests: Arc::new(Mutex::new(OUTCOMES.map(|it| (it, 0)).into())),
            hosts: Hosts::new(limits),
            for_unlisted: for_unlisted.context("cannot set up TLS for registries")?,
            for_listed: builder()?.build()?,
        })
    }

    /// Follows redirects. Credentials never follow one to another origin.
    pub async fn send(&self, mut request: Request<'_>) -> Result<HttpResponse, Error> {
        for _ in 0..=MOST_REDIRECTS {
            let client = match self.access.permit(&request.url)? {
                Trust::Listed => &self.for_listed,
                Trust::Unlisted => &self.for_unlisted,
            };
            let once = || {
                let mut builder = client.request(request.method.clone(), request.url.clone());
                if let Some(form) = &request.form {
                    builder = builder.body(form.clone());
                }
                let builder = builder.headers(request.headers.clone());
                exchange(builder, request.url.clone(), self.requests.clone())
            };
            let answer = self.hosts.send(&request, once).await?;
            if !answer.status.is_redirection()
                || (request.stops_at_see_other && answer.see_other_host().is_some())
            {
                return Ok(answer);
            }
            let target = answer.location().ok_or(Error::BadAnswer("a redirect to nowhere"))?;
            if target.origin() != request.url.origin() {
                request.headers.remove(AUTHORIZATION);
                (request.form, request.credential) = (None, None);
            }
            request.url = target;
        }
        Err(Error::BadAnswer("too many redirects"))
    }
}

/// Proxies come from the usual environment variables. `flag` is what named the authorities.
pub fn http_client(authorities: &[PathBuf], flag: &str) -> anyhow::Result<reqwest::ClientBuilder> {
    // An error means only that a provider is installed already.
    #[allow(deprecated, reason = "kube uses ring too, and one TLS stack is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut roots = Vec::new();
    for path in authorities {
        let context = || format!("cannot read {flag} {}", path.display());
        roots.extend(certificates(path).with_context(context)?);
    }
    let agent = concat!("tollgate/", env!("CARGO_PKG_VERSION"));
    Ok(reqwest::Client::builder().user_agent(agent).tls_certs_merge(roots))
}

fn certificates(path: &PathBuf) -> anyhow::Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
    ensure!(!found.is_empty(), "it holds no PEM certificate");
    Ok(found)
}
