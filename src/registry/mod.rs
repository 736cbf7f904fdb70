//! Asks OCI registries which platforms an image is built for.

mod access;
mod cache;
mod client;
mod manifest;
mod transport;

pub use access::{Access, HostPattern};
pub use cache::ImageCache;
pub use client::Client;

use oci_spec::distribution::Reference;

/// Why a look-up gave no answer. The text ends up on pods, so it never holds a registry's own words.
#[derive(Debug, PartialEq, thiserror::Error)]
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
    #[error("{host} answered {status}")]
    Status { host: String, status: reqwest::StatusCode },
    #[error("the registry gave no answer within {0} s")]
    Timeout(u64),
    #[error("the registry sent {0}")]
    BadAnswer(&'static str),
}

/// The names under which an administrator might refer to an image: as the pod has it, and in full
/// and short form, each with and without its tag.
pub fn spellings(image: &str) -> Vec<String> {
    let mut all = vec![image.to_owned()];
    if let Ok(reference) = image.parse::<Reference>() {
        let full = format!("{}/{}", reference.registry(), reference.repository());
        let short = full.strip_prefix("docker.io/").map(|it| it.trim_start_matches("library/"));
        for name in [full.as_str()].into_iter().chain(short) {
            all.push(name.into());
            all.extend(reference.tag().map(|tag| format!("{name}:{tag}")));
            all.extend(reference.digest().map(|digest| format!("{name}@{digest}")));
        }
    }
    all
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_short_name_and_its_full_form_have_the_same_spellings() {
        let expected = [
            "docker.io/library/busybox",
            "docker.io/library/busybox:latest",
            "busybox",
            "busybox:latest",
        ];
        for image in ["busybox", "docker.io/library/busybox:latest"] {
            assert_eq!(super::spellings(image)[1..], expected);
        }
    }
}
