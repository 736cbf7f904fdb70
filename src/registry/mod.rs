//! Asks OCI registries what an image is built for, and what it needs of a node.

mod access;
mod builds;
mod cache;
mod client;
mod credentials;
mod exchange;
mod hosts;
pub mod lookup;
pub mod manifest;
pub mod mirror;
mod outage;
mod providers;
pub mod referrers;
mod repository;
pub mod throttle;
pub mod token;
mod transport;

#[cfg(test)]
mod tests;

pub use access::{Access, HostPattern};
pub use cache::{ImageCache, Use};
pub use client::{Client, RegistrySettings};
pub use credentials::Keyring;
pub use exchange::RequestCounts;
pub use mirror::Mirror;
pub use providers::ProviderPaths;
use reqwest::StatusCode;
pub use transport::http_client;

/// Why a look-up gave no answer. The text ends up on pods, so it never holds a registry's own words.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("its name is not a valid image reference")]
    InvalidReference,
    #[error("{0} is not listed in --allowed-registry")]
    NotAllowed(String),
    #[error("{0} is not HTTPS and is not listed in --insecure-registry")]
    NotEncrypted(String),
    #[error("{0} is a loopback or link-local address and is not listed")]
    LocalAddress(String),
    #[error("{host} could not be reached: {cause}")]
    Unreachable { host: String, cause: String },
    /// Its certificate, its protocol or its address rules it out, so waiting would not help.
    #[error("{host} could not be reached: {cause}")]
    Untrusted { host: String, cause: String },
    #[error("{host} answered {status}")]
    Status { host: String, status: StatusCode },
    #[error("{0} has asked for a pause in requests")]
    Paused(String),
    #[error("the registry did not answer in time")]
    Timeout,
    #[error("the registry sent {0}")]
    BadAnswer(&'static str),
    #[error("the credential provider {name} {cause}")]
    Provider { name: String, cause: String },
}

impl Error {
    /// Whether the host may just be down for a moment.
    fn is_outage(&self) -> bool {
        match self {
            Self::Unreachable { .. } | Self::Timeout | Self::Provider { .. } => true,
            // 501 and 505 say what a server cannot do.
            Self::Status { status, .. } => matches!(status.as_u16(), 408 | 500 | 502..=504 | 506..),
            _ => false,
        }
    }

    /// Whether other credentials might do. Some registries hide a private repository behind 404.
    fn is_refusal(&self) -> bool {
        self.has_status(&[401, 403, 404])
    }

    fn has_status(&self, codes: &[u16]) -> bool {
        matches!(self, Self::Status { status, .. } if codes.contains(&status.as_u16()))
    }
}
