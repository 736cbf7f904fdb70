//! HTTP requests that obey [`Access`] at every hop, and read only so much.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use reqwest::{
    Certificate, Method, Response, StatusCode,
    dns::{Addrs, Name, Resolve, Resolving},
    header::{AUTHORIZATION, HeaderMap, LOCATION},
    redirect,
};
use url::Url;

use super::{
    Access, Error,
    access::{Trust, authority, is_local},
};

const MOST_REDIRECTS: usize = 5;
/// The distribution spec's limit for a manifest.
const MOST_BODY_BYTES: usize = 4 << 20;

pub struct Transport {
    pub access: Access,
    pub requests: Arc<Requests>,
    for_listed: reqwest::Client,
    for_unlisted: reqwest::Client,
}

/// How many requests have had each outcome. Tenants choose the hosts, so those are not counted.
pub type Requests = Mutex<BTreeMap<&'static str, u64>>;

/// Each starts at zero, so that its first increase shows.
const OUTCOMES: [&str; 6] = ["error", "no_answer", "not_found", "ok", "throttled", "unauthorized"];

/// Counts when it is dropped, so that a request cut short by a deadline counts too.
struct Call<'a> {
    requests: &'a Requests,
    outcome: &'static str,
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        *self.requests.lock().entry(self.outcome).or_default() += 1;
    }
}

fn outcome(status: StatusCode) -> &'static str {
    match status.as_u16() {
        ..=399 => "ok",
        401 | 403 => "unauthorized",
        404 => "not_found",
        429 => "throttled",
        _ => "error",
    }
}

/// Filters at connection time, so that a name cannot resolve one way for a check and another for use.
struct NothingLocal;

impl Resolve for NothingLocal {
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
    /// Proxies come from the usual environment variables.
    pub fn new(access: Access, authorities: &[PathBuf]) -> anyhow::Result<Self> {
        // An error means only that a provider is installed already.
        #[allow(deprecated, reason = "kube uses ring too, and one TLS stack is enough")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut roots = Vec::new();
        for path in authorities {
            roots.extend(
                certificates(path)
                    .with_context(|| format!("cannot read --registry-ca {}", path.display()))?,
            );
        }
        let builder = || {
            reqwest::Client::builder()
                .user_agent(concat!("tollgate/", env!("CARGO_PKG_VERSION")))
                .redirect(redirect::Policy::none())
                .tls_certs_merge(roots.clone())
        };
        let for_unlisted = builder()
            .dns_resolver(Arc::new(NothingLocal))
            .build()
            .context("cannot set up TLS for registries")?;
        Ok(Self {
            access,
            requests: Arc::new(Mutex::new(OUTCOMES.map(|it| (it, 0)).into())),
            for_listed: builder().build()?,
            for_unlisted,
        })
    }

    /// Follows redirects. Credentials never follow one to another origin.
    pub async fn send(
        &self,
        method: Method,
        mut url: Url,
        mut headers: HeaderMap,
    ) -> Result<Response, Error> {
        for _ in 0..=MOST_REDIRECTS {
            let client = match self.access.permit(&url)? {
                Trust::Listed => &self.for_listed,
                Trust::Unlisted => &self.for_unlisted,
            };
            let request = client.request(method.clone(), url.clone()).headers(headers.clone());
            let mut call = Call { requests: &self.requests, outcome: "no_answer" };
            let response = request.send().await.map_err(|it| unreachable(&url, &it))?;
            call.outcome = outcome(response.status());
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let target =
                response.headers().get(LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
            let target = target.ok_or(Error::BadAnswer("a redirect to nowhere"))?;
            if target.origin() != url.origin() {
                headers.remove(AUTHORIZATION);
            }
            url = target;
        }
        Err(Error::BadAnswer("too many redirects"))
    }
}

fn certificates(path: &PathBuf) -> anyhow::Result<Vec<Certificate>> {
    let found = Certificate::from_pem_bundle(&std::fs::read(path)?)?;
    ensure!(!found.is_empty(), "it holds no PEM certificate");
    Ok(found)
}

/// Gives the root cause only: the outer errors repeat the URL, which may hold a signature.
fn unreachable(url: &Url, error: &(dyn std::error::Error + 'static)) -> Error {
    let root = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
    let mut cause = root.to_string();
    if cause.contains("InvalidContentType") {
        cause = "it does not speak TLS; for plain HTTP, list it in --insecure-registry".into();
    }
    Error::Unreachable { host: authority(url).into(), cause }
}

fn successful(response: Response) -> Result<Response, Error> {
    match response.status() {
        status if status.is_success() => Ok(response),
        status => Err(Error::Status { host: authority(response.url()).into(), status }),
    }
}

pub async fn body(response: Response) -> Result<Vec<u8>, Error> {
    let mut response = successful(response)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|it| unreachable(response.url(), &it))? {
        if body.len() + chunk.len() > MOST_BODY_BYTES {
            return Err(Error::BadAnswer("a document of over 4 MiB"));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
