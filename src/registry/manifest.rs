//! The few fields of OCI and Docker manifests that name platforms.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::Error;
use crate::compat::Platform;

pub const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// More than any real image has. Each ends up in messages on pods.
const MOST_PLATFORMS: usize = 64;
const MOST_NAME_BYTES: usize = 32;

#[derive(Deserialize)]
struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Descriptor {
    media_type: String,
    digest: String,
    platform: Target,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Target {
    os: String,
    architecture: String,
}

impl Target {
    /// Attestations are listed like images, as `unknown/unknown`.
    fn platform(&self) -> Option<Platform> {
        let is_real =
            |name: &String| (1..=MOST_NAME_BYTES).contains(&name.len()) && name != "unknown";
        (is_real(&self.os) && is_real(&self.architecture))
            .then(|| Platform::new(&self.os, &self.architecture))
    }
}

#[derive(Debug, PartialEq)]
pub enum Content {
    Platforms(Vec<Platform>),
    /// A single image states its platform only in the config blob with this digest.
    SeeConfig(String),
}

pub fn read(manifest: &[u8]) -> Result<Content, Error> {
    match serde_json::from_slice(manifest) {
        Ok(Manifest { manifests: Some(entries), .. }) => listed(&entries).map(Content::Platforms),
        Ok(Manifest { config: Some(config), .. }) if is_digest(&config.digest) => {
            Ok(Content::SeeConfig(config.digest))
        }
        _ => Err(Error::BadAnswer("something that is not an image manifest")),
    }
}

fn listed(entries: &[Descriptor]) -> Result<Vec<Platform>, Error> {
    let is_index =
        |it: &Descriptor| it.media_type.contains(".index.") || it.media_type.contains(".list.");
    if entries.iter().any(|it| is_index(it) && it.platform.platform().is_none()) {
        return Err(Error::BadAnswer("a nested index"));
    }
    let platforms: BTreeSet<_> = entries.iter().filter_map(|it| it.platform.platform()).collect();
    match platforms.len() {
        0 => Err(Error::BadAnswer("an index that names no platform")),
        1..=MOST_PLATFORMS => Ok(platforms.into_iter().collect()),
        _ => Err(Error::BadAnswer("an index of over 64 platforms")),
    }
}

pub fn read_config(config: &[u8]) -> Result<Platform, Error> {
    let target = serde_json::from_slice::<Target>(config).ok();
    target.and_then(|it| it.platform()).ok_or(Error::BadAnswer("an image that names no platform"))
}

/// Digests go into URL paths.
pub fn is_digest(text: &str) -> bool {
    text.parse::<oci_spec::image::Digest>().is_ok()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn content(manifest: Value) -> Result<Content, Error> {
        read(manifest.to_string().as_bytes())
    }

    #[test]
    fn an_index_lists_its_real_platforms_once_each() {
        let entry =
            |os, architecture| json!({"platform": {"os": os, "architecture": architecture}});
        let entries = [
            entry("linux", "aarch64"),
            entry("linux", "arm64"),
            entry("unknown", "unknown"),
            json!({}),
        ];
        assert_eq!(
            content(json!({"manifests": entries})),
            Ok(Content::Platforms(vec![Platform::new("linux", "arm64")]))
        );
    }

    #[test]
    fn what_cannot_be_read_in_full_is_an_error_and_not_a_shorter_list() {
        let nested = json!({"mediaType": "application/vnd.oci.image.index.v1+json"});
        let amd64 = json!({"platform": {"os": "linux", "architecture": "amd64"}});
        for manifest in [
            json!({"manifests": [amd64, nested]}),
            json!({"manifests": []}),
            json!({"config": {"digest": "../../other"}}),
            json!({"schemaVersion": 1}),
        ] {
            assert!(content(manifest.clone()).is_err(), "{manifest}");
        }
    }
}
