//! The few fields of OCI and Docker manifests that Tollgate reads.

use ring::digest::{SHA256, SHA512, digest};
use serde::Deserialize;

use super::Error;
use crate::{compat::Platform, model::Labels};

pub const MEDIA_TYPES: &str = "application/vnd.oci.image.index.v1+json, \
    application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, \
    application/vnd.docker.distribution.manifest.v2+json";

/// Platform names end up in messages on pods.
const MOST_NAME_BYTES: usize = 32;

/// An image manifest, an artifact or an index.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    manifests: Option<Vec<Descriptor>>,
    pub config: Option<Descriptor>,
    pub layers: Option<Vec<Descriptor>>,
    pub subject: Option<Descriptor>,
    pub artifact_type: Option<String>,
    pub annotations: Option<Labels>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    /// Checked when read, as it goes into URL paths.
    pub digest: oci_spec::image::Digest,
    pub artifact_type: Option<String>,
    pub annotations: Option<Labels>,
    platform: Option<Target>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Target {
    os: String,
    architecture: String,
    variant: Option<String>,
    #[serde(rename = "os.version")]
    os_version: Option<String>,
}

impl Target {
    /// Attestations are listed like images, as `unknown/unknown`.
    fn platform(&self) -> Option<Platform> {
        let is_real =
            |name: &String| (1..=MOST_NAME_BYTES).contains(&name.len()) && name != "unknown";
        let [variant, os_version] =
            [&self.variant, &self.os_version].map(|it| it.as_deref().unwrap_or_default());
        (is_real(&self.os) && is_real(&self.architecture))
            .then(|| Platform::new(&self.os, &self.architecture).refined(variant, os_version))
    }
}

impl Manifest {
    pub fn read(bytes: &[u8]) -> Result<Self, Error> {
        serde_json::from_slice(bytes)
            .map_err(|_| Error::BadAnswer("something that is not a manifest"))
    }

    /// Empty unless the manifest is an index.
    pub fn entries(&self) -> &[Descriptor] {
        self.manifests.as_deref().unwrap_or_default()
    }
}

impl Descriptor {
    pub fn platform(&self) -> Option<Platform> {
        self.platform.as_ref()?.platform()
    }

    /// Whether it leaves its platform to its config. An attestation's is stated, as unknown.
    pub fn omits_platform(&self) -> bool {
        self.platform.is_none()
    }

    pub fn is_index(&self) -> bool {
        self.media_type.contains(".index.") || self.media_type.contains(".list.")
    }
}

/// A single image states its platform only in its config blob.
pub fn platform_in_config(config: &[u8]) -> Option<Platform> {
    serde_json::from_slice::<Target>(config).ok()?.platform()
}

/// Uses the algorithm of the digest `like`, or else SHA-256.
pub fn digest_of(content: &[u8], like: &str) -> String {
    let (name, algorithm) =
        if like.starts_with("sha512:") { ("sha512", &SHA512) } else { ("sha256", &SHA256) };
    let digest = digest(algorithm, content);
    format!("{name}:{}", String::from_iter(digest.as_ref().iter().map(|it| format!("{it:02x}"))))
}
