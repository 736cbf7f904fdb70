//! What a command learns from the leader's Lease: who leads, and with which settings.

use std::time::Duration;

use anyhow::Result;
use jiff::SignedDuration;

use super::{flags::ControllerFlags, observer::Observer, output::note};
use crate::{
    api::{self, kinds::Kind, lease::LeaderLease, names},
    diagnosis::{DataSource, Leader, age},
    registry,
    snapshot::nfd_home,
};

/// A leader renews every 2 s, and gives up after 10.
const STALE_LEASE: SignedDuration = SignedDuration::from_secs(10);
const RENEWAL: Duration = Duration::from_millis(2500);

impl Observer<'_> {
    /// Takes the leader's settings, which `given` overrides. Prints a note if they cannot be read.
    pub async fn read_settings(&mut self, given: &ControllerFlags) {
        self.adopt_settings(given).await;
        if !self.view.sees(&[DataSource::Lease]) {
            note_defaults("Tollgate's Lease cannot be read");
        }
    }

    /// Takes the leader's settings, and finds out whether it is alive. The caller's answer must
    /// list what the view lacks, as an unreadable Lease gets no note.
    pub async fn read_controller(&mut self, given: &ControllerFlags) {
        if let Some(lease) = self.adopt_settings(given).await {
            self.view.leader = self.leader_state(lease.as_ref()).await;
        }
    }

    /// Returns what [`Self::read_lease`] does.
    async fn adopt_settings(&mut self, given: &ControllerFlags) -> Option<Option<LeaderLease>> {
        let lease = self.adopt_settings_quietly(given).await;
        if lease.is_some() && self.view.is_embedded.is_none() {
            let namespace = &self.flags.system_namespace;
            note_defaults(&format!("Tollgate has published nothing in namespace {namespace}"));
        }
        lease
    }

    /// For a command that reads again and again, and that needs few of the settings.
    pub async fn adopt_settings_quietly(
        &mut self,
        given: &ControllerFlags,
    ) -> Option<Option<LeaderLease>> {
        let mut lease = self.read_lease().await;
        let published = lease.iter_mut().flatten().find_map(|it| it.settings.take());
        self.view.is_embedded = published.as_ref().map(|it| it.embedded);
        self.settings = given.apply(self.flags, published.unwrap_or_default());
        self.view.placement_timeout = self.settings.placement_timeout.parse().ok();
        self.view.features.home = Some(nfd_home(&self.settings.nfd_namespace).into());
        self.view.policy = self.settings.policy();
        lease
    }

    /// `None` if it cannot be read, and `Some(None)` if it does not exist.
    async fn read_lease(&mut self) -> Option<Option<LeaderLease>> {
        let lease = self.kubernetes.object(Kind::Lease, &self.flags.system_namespace, names::LEASE);
        let outcome = lease.read(api::lease::decode).await;
        self.seen(DataSource::Lease, outcome)
    }

    async fn leader_state(&mut self, lease: Option<&LeaderLease>) -> Leader {
        let name = format!("the Lease {}/{}", self.flags.system_namespace, names::LEASE);
        let Some(LeaderLease { holder_identity, renew_time, .. }) = lease else {
            return Leader::Absent(format!("{name} does not exist"));
        };
        if holder_identity.is_empty() {
            return Leader::Absent(format!("nobody holds {name}"));
        }
        // Our clock may be wrong, so an old Lease counts as stale only if it is not renewed.
        if self.view.now > *renew_time + STALE_LEASE {
            tokio::time::sleep(RENEWAL).await;
            if self.read_lease().await.flatten().is_none_or(|it| it.renew_time == *renew_time) {
                let age = age(*renew_time, self.view.now);
                return Leader::Absent(format!("{name} was last renewed {age} ago"));
            }
        }
        Leader::Present
    }

    /// A client that contacts only the registries that the controller may, unless the user names others.
    pub fn registries(&mut self, mut own: registry::RegistrySettings) -> Result<registry::Client> {
        self.inherit_registries(&mut own);
        registry::Client::for_command(own)
    }

    pub fn inherit_registries(&mut self, own: &mut registry::RegistrySettings) {
        let (access, published) = (&mut own.access, &self.settings);
        access.inherit(&published.allowed_registries, &published.insecure_registries);
        let flags = [("allowed", &access.allowed), ("insecure", &access.insecure)].into_iter();
        let spelled = flags.flat_map(|(name, hosts)| {
            hosts.iter().map(move |it| format!("--{name}-registry={it}"))
        });
        self.view.registry_flags = spelled.collect();
    }
}

fn note_defaults(why: &str) {
    note(&format!("{why}, so its settings are taken to be the defaults"));
}
