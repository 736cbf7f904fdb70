//! Leader election. Expiry is measured on the local clock, so skew between nodes does not matter.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use anyhow::{Result, bail};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease as Record, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, Patch, PatchParams, PostParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tracing::warn;

use crate::{
    api::{
        lease::LeaderSettings,
        names::{LEASE as NAME, SETTINGS_ANNOTATION},
    },
    client::{LeaseGuard, retry_after, without_secrets},
};

const DURATION: Duration = Duration::from_secs(15);
/// A leader that has not renewed for this long stops, well before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const RENEW_PERIOD: Duration = Duration::from_secs(2);
const POLL_PERIOD: Duration = Duration::from_millis(500);
const RELEASE_DEADLINE: Duration = Duration::from_secs(1);
const REQUEST_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Lease {
    api: Api<Record>,
    identity: String,
    settings: String,
    pub lease_guard: LeaseGuard,
}

/// Counts from when the renewal was sent, since a rival's clock can start no sooner.
fn extend(guard: &LeaseGuard, sent: Instant) -> Instant {
    guard.extend_to(sent + RENEW_DEADLINE);
    sent + RENEW_DEADLINE
}

fn holder(record: &Record) -> &str {
    record.spec.as_ref().and_then(|it| it.holder_identity.as_deref()).unwrap_or_default()
}

impl Lease {
    pub fn new(client: Client, namespace: &str, settings: &LeaderSettings) -> Self {
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.into());
        let identity = format!("{host}_{:016x}", RandomState::new().hash_one(()));
        Self {
            api: Api::namespaced(client, namespace),
            identity,
            settings: json!(settings).to_string(),
            lease_guard: LeaseGuard::expired(),
        }
    }

    /// Returns the time by which the Lease has to be renewed, and when another last renewed it.
    pub async fn acquire(&self) -> (Instant, Option<Timestamp>) {
        tracing::info!(identity = self.identity, "waiting to lead");
        let (mut last_change, mut renewed) = ((None, Instant::now()), None);
        loop {
            let started = Instant::now();
            let attempt = async {
                let record = self.api.get_opt(NAME).await?;
                let version = record.as_ref().and_then(|it| it.metadata.resource_version.clone());
                if version != last_change.0 {
                    last_change = (version, Instant::now());
                }
                if let Some(theirs) = record.as_ref().filter(|it| holder(it) != self.identity) {
                    renewed = theirs.spec.as_ref().and_then(|it| Some(it.renew_time.as_ref()?.0));
                }
                let is_taken = |it: &Record| !["", self.identity.as_str()].contains(&holder(it));
                if record.as_ref().is_some_and(is_taken) && last_change.1.elapsed() < DURATION {
                    return Ok(false);
                }
                self.claim(record).await.map(|()| true)
            };
            match timeout(REQUEST_DEADLINE, attempt).await {
                Ok(Ok(true)) => {
                    tracing::info!("leading");
                    return (extend(&self.lease_guard, started), renewed);
                }
                Ok(Ok(false)) => {}
                Ok(Err(kube::Error::Api(status))) if status.code == 409 => {
                    tracing::debug!("lost a race for the Lease; retrying");
                }
                Ok(Err(error)) => {
                    warn!(error = without_secrets(&error), "cannot take the Lease; retrying");
                    sleep(retry_after(&error)).await;
                }
                Err(_) => warn!("taking the Lease timed out; retrying"),
            }
            tokio::time::sleep_until(started + POLL_PERIOD).await;
        }
    }

    /// Lets a standby take over at once. If this fails, the Lease simply expires.
    pub async fn release(&self) {
        let attempt = async {
            let ours = self.api.get_opt(NAME).await?.filter(|it| holder(it) == self.identity);
            let Some(record) = ours else { return Ok(()) };
            let (holder_identity, renew_time) =
                (Some(String::new()), Some(MicroTime(Timestamp::now())));
            let vacant = LeaseSpec { holder_identity, renew_time, ..LeaseSpec::default() };
            self.update(&record, vacant).await
        };
        if !matches!(timeout(RELEASE_DEADLINE, attempt).await, Ok(Ok(()))) {
            warn!("could not release the Lease");
        }
    }

    async fn claim(&self, record: Option<Record>) -> kube::Result<()> {
        let now = Some(MicroTime(Timestamp::now()));
        let is_renewal = record.as_ref().is_some_and(|it| holder(it) == self.identity);
        let spec = LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            acquire_time: now.clone().filter(|_| !is_renewal),
            renew_time: now,
            ..LeaseSpec::default()
        };
        if let Some(record) = record {
            return self.update(&record, spec).await;
        }
        let annotations = Some([(SETTINGS_ANNOTATION.into(), self.settings.clone())].into());
        let metadata = ObjectMeta { name: Some(NAME.into()), annotations, ..ObjectMeta::default() };
        let record = Record { metadata, spec: Some(spec) };
        self.api.create(&PostParams::default(), &record).await.map(drop)
    }

    async fn update(&self, seen: &Record, spec: LeaseSpec) -> kube::Result<()> {
        let metadata = json!({
            "resourceVersion": seen.metadata.resource_version,
            "annotations": {SETTINGS_ANNOTATION: self.settings},
        });
        let patch = json!({"metadata": metadata, "spec": spec});
        self.api.patch(NAME, &PatchParams::default(), &Patch::Merge(patch)).await.map(drop)
    }

    /// Returns false if another replica holds the Lease.
    async fn renew(&self) -> kube::Result<bool> {
        match self.api.get_opt(NAME).await? {
            Some(record) if holder(&record) != self.identity => Ok(false),
            record => self.claim(record).await.map(|()| true),
        }
    }

    /// Renews for as long as it can. Its error ends the process, and with it all writes.
    /// It ignores `Retry-After`, since a longer pause could cost the Lease.
    pub async fn keep(self, mut deadline: Instant) -> Result<()> {
        loop {
            sleep(RENEW_PERIOD).await;
            let started = Instant::now();
            match timeout_at(deadline.min(started + REQUEST_DEADLINE), self.renew()).await {
                Ok(Ok(true)) => deadline = extend(&self.lease_guard, started),
                Ok(Ok(false)) => bail!("another replica has taken the Lease"),
                _ if Instant::now() + RENEW_PERIOD >= deadline => {
                    bail!("could not renew the Lease in time")
                }
                Ok(Err(error)) => {
                    warn!(error = without_secrets(&error), "cannot renew the Lease; retrying")
                }
                Err(_) => warn!("renewing the Lease timed out; retrying"),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_right_to_write_ends_by_itself_well_before_the_lease() {
        let lease_guard = LeaseGuard::expired();
        assert!(!lease_guard.holds());
        extend(&lease_guard, Instant::now());
        sleep(Duration::from_secs(9)).await;
        assert!(lease_guard.holds());
        sleep(DURATION - Duration::from_secs(9 + 5)).await;
        assert!(!lease_guard.holds() && LeaseGuard::default().holds());
    }
}
