//! Gets a request through to a host that may be busy, rate-limited or briefly down.
//!
//! Only a host's own delays count towards a request's limits. Time spent queued never does.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::Arc,
    time::{Duration, SystemTime},
};

use moka::{policy::EvictionPolicy, sync::Cache};
use parking_lot::Mutex;
use reqwest::{Method, StatusCode, header::AUTHORIZATION};
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout},
};

use super::{
    Error,
    access::authority,
    credentials::Credential,
    exchange::HttpResponse,
    outage::{Availability, HostHealth, PROBE_TIMEOUT},
    throttle::{LONGEST_PAUSE, Throttle, retry_after},
    transport::Request,
};

const REQUESTS_PER_HOST: usize = 64;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(2);
/// Ends a request that is always refused while others of its kind get through.
const MOST_REFUSALS: usize = 50;

#[derive(Clone, Copy)]
pub struct Limits {
    /// How long to wait for the response to one request.
    pub timeout: Duration,
    /// How long a host may fail before it counts as down. With zero, no failure is retried.
    pub outage: Duration,
    /// How long a host may pause an account without letting a request through.
    pub pause: Duration,
}

impl Limits {
    /// Long enough for a registry to restart, and for a rate limit that goes by the minute.
    pub fn for_controller(timeout: Duration) -> Self {
        Self { timeout, outage: Duration::from_secs(20), pause: Duration::from_secs(75) }
    }

    pub fn for_command(timeout: Duration) -> Self {
        Self { timeout, outage: Duration::ZERO, pause: timeout }
    }
}

/// Which failures a request is retried after.
#[derive(Clone, Copy, PartialEq)]
pub enum RetryOn {
    None,
    Pauses,
    PausesAndOutages,
}

/// A host can fail one kind of request and answer another, as when its storage is down and its
/// front still asks for a token.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct RequestKind {
    method: Method,
    endpoint: Option<&'static str>,
    is_authorized: bool,
}

impl RequestKind {
    fn of(request: &Request<'_>) -> Self {
        let folder = request.url.path().rsplit('/').nth(1);
        Self {
            method: request.method.clone(),
            endpoint: ["manifests", "blobs", "referrers"].into_iter().find(|it| folder == Some(it)),
            is_authorized: request.headers.contains_key(AUTHORIZATION),
        }
    }
}

/// Rate limits go by account, so one tenant's pause is not another's.
pub type Account = (String, Option<Credential>);

struct RegistryHost {
    connections: Semaphore,
    health: Mutex<HashMap<RequestKind, HostHealth>>,
}

impl RegistryHost {
    fn health<T>(&self, kind: &RequestKind, visit: impl FnOnce(&mut HostHealth) -> T) -> T {
        visit(self.health.lock().entry(kind.clone()).or_default())
    }
}

pub struct Hosts {
    pub limits: Limits,
    hosts: Cache<String, Arc<RegistryHost>>,
    throttles: Cache<Account, Arc<Throttle>>,
}

/// A map of bounded size, as tenants choose its keys.
pub fn recently_used<K, V>() -> Cache<K, V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    let cache = Cache::builder().max_capacity(1000).eviction_policy(EvictionPolicy::lru());
    cache.time_to_idle(LONGEST_PAUSE).build()
}

enum Attempt {
    /// A success or a failure that a retry would not change.
    Final(Result<HttpResponse, Error>),
    /// Holds the pause that the host asks for, if it names one.
    Throttled(Option<Duration>),
    Failed(Error),
}

impl From<Result<HttpResponse, Error>> for Attempt {
    fn from(result: Result<HttpResponse, Error>) -> Self {
        let answer = match result {
            Ok(answer) => answer,
            Err(error) if error.is_outage() => return Self::Failed(error),
            Err(error) => return Self::Final(Err(error)),
        };
        match (answer.status, retry_after(&answer.headers, SystemTime::now())) {
            (StatusCode::TOO_MANY_REQUESTS, asked)
            | (StatusCode::SERVICE_UNAVAILABLE, asked @ Some(_)) => Self::Throttled(asked),
            _ if answer.as_error().is_outage() => Self::Failed(answer.as_error()),
            _ => Self::Final(Ok(answer)),
        }
    }
}

impl Hosts {
    pub fn new(limits: Limits) -> Self {
        Self { limits, hosts: recently_used(), throttles: recently_used() }
    }

    /// Calls `exchange` until the host has answered, or is not worth waiting for.
    pub async fn send<F>(
        &self,
        request: &Request<'_>,
        exchange: impl Fn() -> F,
    ) -> Result<HttpResponse, Error>
    where
        F: Future<Output = Result<HttpResponse, Error>> + Send + 'static,
    {
        let (name, kind, limits) = (authority(&request.url), RequestKind::of(request), self.limits);
        let host = self.hosts.get_with_by_ref(name, || {
            let connections = Semaphore::new(REQUESTS_PER_HOST);
            Arc::new(RegistryHost { connections, health: Mutex::default() })
        });
        let account = (name.to_owned(), request.credential.cloned());
        let throttle = self.throttles.get_with(account, || Arc::new(Throttle::new()));
        let needs_probe = || {
            let now = Instant::now();
            match host.health(&kind, |it| it.availability(request.queued, now, limits.outage)) {
                Availability::Down(error) => Err(error),
                availability => Ok(availability == Availability::NeedsProbe),
            }
        };
        let retries = request.retry_on == RetryOn::PausesAndOutages && !limits.outage.is_zero();

        let (mut refusals, mut failing_since, mut retry) = (0, None, FIRST_RETRY);
        while refusals < MOST_REFUSALS {
            needs_probe()?;
            let has_turn = match request.retry_on {
                RetryOn::None => throttle.try_turn(),
                _ => throttle.turn().await,
            };
            if !has_turn {
                break;
            }
            let connection = host.connections.acquire().await;
            let (is_probe, sent) = (needs_probe()?, Instant::now());
            let outcome = self.attempt(&host, &kind, is_probe, exchange()).await;
            drop(connection);
            match outcome {
                Attempt::Final(result) => {
                    throttle.accepted(&kind);
                    return result;
                }
                Attempt::Throttled(asked) => {
                    throttle.refused(&kind, asked, limits.pause);
                    (refusals, failing_since) = (refusals + 1, None);
                }
                Attempt::Failed(error) => {
                    // One image can be broken on a host that answers for all others.
                    let is_broken = sent >= *failing_since.get_or_insert(sent) + limits.outage;
                    if is_probe || is_broken || !retries {
                        return Err(error);
                    }
                    sleep(retry).await;
                    retry = SLOWEST_RETRY.min(retry * 2);
                }
            }
        }
        Err(Error::Paused(name.into()))
    }

    /// Sends once, and records what that says of the host's health.
    async fn attempt(
        &self,
        host: &Arc<RegistryHost>,
        kind: &RequestKind,
        needs_probe: bool,
        exchange: impl Future<Output = Result<HttpResponse, Error>> + Send + 'static,
    ) -> Attempt {
        let (sent, limit) = (Instant::now(), self.limits.timeout);
        let mut outcome = Box::pin({
            let (host, kind) = (host.clone(), kind.clone());
            async move {
                let outcome = timeout(limit, exchange).await.unwrap_or(Err(Error::Timeout)).into();
                if !matches!(outcome, Attempt::Failed(_)) {
                    host.health(&kind, |it| it.answered(Instant::now()));
                }
                outcome
            }
        });
        let outcome = if needs_probe {
            timeout(PROBE_TIMEOUT, &mut outcome).await.unwrap_or_else(|_| {
                // The request goes on, or a host that came back slow would stay down for ever.
                tokio::spawn(outcome);
                Attempt::Failed(Error::Timeout)
            })
        } else {
            outcome.await
        };
        if let Attempt::Failed(error) = &outcome {
            host.health(kind, |it| it.failed(sent, Instant::now(), error.clone()));
        }
        outcome
    }
}
