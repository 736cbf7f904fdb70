//! The kubelet's credential providers: plugins that turn our own identity into registry logins.

mod config;
mod plugin;
mod provider;

#[cfg(test)]
mod tests;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Context;
use futures::future::join_all;
use tokio::time::Instant;

use self::{
    plugin::Plugin,
    provider::{Need, Offer, Provider, Run},
};
use super::{Error, Keyring, credentials::Credential, mirror::Location};

const MOST_CREDENTIALS: usize = 5;

#[derive(Clone, Debug)]
pub struct ProviderPaths {
    /// A `CredentialProviderConfig`, or a folder of them.
    pub config: PathBuf,
    pub bin_dir: PathBuf,
}

pub struct Providers {
    all: Vec<Provider>,
    /// How long a look-up waits for a plugin that keeps failing. It is zero for a command.
    outage: Duration,
}

impl Providers {
    pub fn load(paths: Option<&ProviderPaths>, outage: Duration) -> anyhow::Result<Self> {
        let mut all = Vec::new();
        let Some(ProviderPaths { config, bin_dir }) = paths else {
            return Ok(Self { all, outage });
        };
        let context =
            || format!("cannot use --image-credential-provider-config {}", config.display());
        for provider in config::read(config).with_context(context)? {
            let (name, match_images) = (provider.name.clone(), provider.match_images.clone());
            // A command keeps no log, so its user sees what the plugin says, as with kubectl.
            let plugin = Arc::new(Plugin::new(provider, bin_dir, outage.is_zero())?);
            let run: Run = Box::new(move |image| {
                let plugin = plugin.clone();
                Box::pin(async move { plugin.run(&image).await })
            });
            all.push(Provider::new(name, &match_images, run));
        }
        Ok(Self { all, outage })
    }

    /// Reads with each credential that the providers have for `location`, and then with none. If
    /// all are refused, it asks for new ones: a token can be revoked before its cache time ends.
    pub async fn read<T, F: Future<Output = Result<T, Error>>>(
        &self,
        location: &Location,
        retries_outages: bool,
        read_as: impl Fn(Option<Credential>) -> F,
    ) -> Result<T, Error> {
        let providers: Vec<_> = self.all.iter().filter(|it| it.covers(location)).collect();
        if providers.is_empty() {
            return read_as(None).await;
        }
        let waits = retries_outages && !self.outage.is_zero();
        let (asked, mut need, mut failing_since) = (Instant::now(), Need::Any, None);
        let mut refusals: Vec<(Option<Credential>, Error)> = Vec::new();
        loop {
            let offers: Vec<_> =
                providers.iter().map(|it| it.offer(location, asked, need)).collect();
            let offers = join_all(offers).await;
            for credential in candidates(&offers, location) {
                if refusals.iter().all(|(tried, _)| *tried != credential) {
                    match read_as(credential.clone()).await {
                        Err(error) if error.is_refusal() => refusals.push((credential, error)),
                        outcome => return outcome,
                    }
                }
            }
            // What the registry said to a login tells more than what it said to a stranger.
            let latest = refusals.iter().max_by_key(|(credential, _)| credential.is_some());
            let refusal = latest.map_or(Error::InvalidReference, |(_, error)| error.clone());
            let offers = || providers.iter().map(|it| it.name.clone()).zip(&offers);
            let failed = offers().find_map(|(name, offer)| Some((name, offer.failure.clone()?)));
            let outdated = offers().find(|(_, offer)| !offer.is_newer_than(asked));
            match (failed, outdated) {
                (Some((name, failure)), _) => {
                    let since = *failing_since.get_or_insert(failure.ended.max(asked));
                    if need == Need::New || (waits && failure.ended >= since + self.outage) {
                        return Err(Error::Provider { name, cause: failure.cause });
                    }
                }
                _ if refusal.has_status(&[404]) => return Err(refusal),
                _ if need == Need::Any => {}
                // As an outage, this is waited out if no mirror has the image.
                (None, Some((name, _))) if !self.outage.is_zero() => {
                    let cause = "has yet to replace a login that was refused".into();
                    return Err(Error::Provider { name, cause });
                }
                (None, _) => return Err(refusal),
            }
            need = if waits { Need::NewAfterPause } else { Need::New };
        }
    }
}

/// In the kubelet's order: the most specific key first, and then the earlier provider.
fn candidates(offers: &[Offer], location: &Location) -> Vec<Option<Credential>> {
    let mut keyring = Keyring::default();
    for answer in offers.iter().filter_map(|it| it.answer.as_ref()) {
        keyring.extend(&answer.response.keyring);
    }
    let matching = keyring.matching(location).into_iter().take(MOST_CREDENTIALS);
    matching.cloned().map(Some).chain([None]).collect()
}
