//! Looks up a pod's images with its pull secrets, for the controller and the commands alike.

use std::{sync::Arc, time::Duration};

use super::{Client, Keyring, cache::is_complete};
use crate::{
    api::{self, kinds::Kind},
    client::Kubernetes,
    compat::{
        Image, ImagePatterns, Inspected, SpecIndex, Usage,
        pod_images::{NOT_PULLED, checked},
    },
    model::Pod,
};

const MOST_SECRETS: usize = 16;

/// An image and the pull secrets to read it with. Pods share an answer only if both are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageRequest {
    pub image: String,
    /// Empty if there are no secrets, so that all namespaces share such answers.
    namespace: String,
    secrets: Vec<String>,
}

impl ImageRequest {
    pub fn new(pod: &Pod, image: &str) -> Self {
        let secrets: Vec<_> = pod.pull_secrets.iter().take(MOST_SECRETS).cloned().collect();
        let namespace = if secrets.is_empty() { String::new() } else { pod.id.namespace.clone() };
        Self { image: image.into(), namespace, secrets }
    }
}

/// Looks up all of a pod's images at once, and waits for the answers.
pub async fn images_of(
    pod: &Pod,
    unchecked: &ImagePatterns,
    specs: &SpecIndex,
    client: &Client,
    kubernetes: &Kubernetes,
) -> Vec<Image> {
    let image = async |(name, is_pulled): (&String, bool)| {
        let inspected = if is_pulled {
            inspect(client, kubernetes, ImageRequest::new(pod, name)).await
        } else {
            Err(NOT_PULLED.into())
        };
        specs.image(name, Usage::of(pod, name), Some(inspected))
    };
    futures::future::join_all(checked(pod, unchecked).into_iter().map(image)).await
}

pub type Key = Vec<(ImageRequest, bool, Usage)>;

/// Pods with equal keys get the same answer from [`images_of`].
pub fn key(pod: &Pod, unchecked: &ImagePatterns) -> Key {
    let images = checked(pod, unchecked).into_iter();
    images
        .map(|(name, is_pulled)| (ImageRequest::new(pod, name), is_pulled, Usage::of(pod, name)))
        .collect()
}

/// As for the kubelet, a secret that cannot be used matters only if the look-up then fails. If the
/// API server failed to give one, that failure says nothing about the image, so we start again.
pub async fn inspect(client: &Client, kubernetes: &Kubernetes, request: ImageRequest) -> Inspected {
    const SLOWEST_RETRY: Duration = Duration::from_secs(8);
    let mut retry = Duration::from_millis(500);
    loop {
        let (mut keyring, mut unusable, mut outage) = (Keyring::default(), String::new(), None);
        for name in &request.secrets {
            let secret = kubernetes.object(Kind::Secret, &request.namespace, name);
            let added = match secret.read(api::compatibility::decode_pull_secret).await {
                Ok(Some(Some(config))) => keyring.add(&config),
                Ok(Some(None)) => Err("it is not of a Docker config type"),
                Ok(None) => Err("it does not exist"),
                Err(error) if error.code() == Some(403) => Err("Tollgate may not read Secrets"),
                Err(error) => {
                    outage = outage.or(error.is_transient().then(|| error.to_string()));
                    Err("the API server did not give it")
                }
            };
            unusable
                .extend(added.err().map(|why| format!("; pull secret {name} was not used: {why}")));
        }
        let found = client.inspect(&request.image, &keyring).await;
        let digest = found.as_ref().map(|it| &it.digest);
        tracing::debug!(image = request.image, ?digest, "looked up an image");
        let is_complete = found.as_ref().is_ok_and(is_complete);
        let Some(error) = outage.filter(|_| !is_complete && client.waits_out_outages()) else {
            return found.map(Arc::new).map_err(|error| format!("{error}{unusable}"));
        };
        tracing::warn!(image = request.image, error, "cannot read a pull secret; retrying");
        tokio::time::sleep(retry).await;
        retry = SLOWEST_RETRY.min(retry * 2);
    }
}
