//! One HTTP request and its answer, with no redirect followed and nothing retried.

use std::{collections::BTreeMap, io, iter::successors, sync::Arc};

use parking_lot::Mutex;
use reqwest::{
    RequestBuilder, Response, StatusCode,
    header::{HeaderMap, LOCATION},
};
use url::Url;

use super::{Error, access::authority};

/// The distribution spec's limit for a manifest.
const MOST_BODY_BYTES: usize = 4 << 20;
pub const TOO_LARGE: Error = Error::BadAnswer("a document of over 4 MiB");

/// How many requests have had each outcome. Tenants choose the hosts, so those are not counted.
pub type RequestCounts = Mutex<BTreeMap<&'static str, u64>>;

/// Each starts at zero, so that its first increase shows.
pub const OUTCOMES: [&str; 6] =
    ["error", "no_answer", "not_found", "ok", "throttled", "unauthorized"];

pub struct HttpResponse {
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// Empty unless the status is a success.
    pub body: Vec<u8>,
}

impl HttpResponse {
    pub fn successful(self) -> Result<Self, Error> {
        if self.status.is_success() { Ok(self) } else { Err(self.as_error()) }
    }

    pub fn as_error(&self) -> Error {
        Error::Status { host: authority(&self.url).into(), status: self.status }
    }

    pub fn location(&self) -> Option<Url> {
        self.url.join(self.headers.get(LOCATION)?.to_str().ok()?).ok()
    }

    /// Where it points, if it is a 303 to another origin.
    pub fn see_other_host(&self) -> Option<Url> {
        let is_elsewhere = |target: &Url| target.origin() != self.url.origin();
        self.location().filter(|it| self.status == StatusCode::SEE_OTHER && is_elsewhere(it))
    }
}

/// Counts when it is dropped, so that a request cut short by a deadline counts too.
struct CountedRequest {
    requests: Arc<RequestCounts>,
    outcome: &'static str,
}

impl Drop for CountedRequest {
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

pub async fn exchange(
    request: RequestBuilder,
    url: Url,
    requests: Arc<RequestCounts>,
) -> Result<HttpResponse, Error> {
    let mut counted = CountedRequest { requests, outcome: "no_answer" };
    let response = request.send().await.map_err(|it| failure(&url, &it))?;
    let (status, headers) = (response.status(), response.headers().clone());
    counted.outcome = outcome(status);
    drop(counted);
    let body = if status.is_success() { body(response).await? } else { vec![] };
    Ok(HttpResponse { url, status, headers, body })
}

async fn body(mut response: Response) -> Result<Vec<u8>, Error> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|it| failure(response.url(), &it))? {
        if body.len() + chunk.len() > MOST_BODY_BYTES {
            return Err(TOO_LARGE);
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Gives the root cause only: the outer errors repeat the URL, which may hold a signature.
fn failure(url: &Url, error: &(dyn std::error::Error + 'static)) -> Error {
    // The `source` of an I/O error skips the error that it wraps.
    let causes = successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(outer) => outer.get_ref().map(|inner| inner as _),
        None => error.source(),
    });
    let root = causes.last().unwrap_or(error);
    let (host, mut cause) = (authority(url).into(), root.to_string());
    if cause.contains("InvalidContentType") {
        cause = "it does not speak TLS; for plain HTTP, list it in --insecure-registry".into();
    }
    if root.is::<rustls::Error>() || root.is::<Error>() {
        Error::Untrusted { host, cause }
    } else {
        Error::Unreachable { host, cause }
    }
}
