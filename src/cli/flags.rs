//! Flags that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};

use crate::{
    controller::kubernetes::without_secrets,
    model::is_object_name,
    registry::{self, Access, HostPattern, Mirror},
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

#[derive(Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config, then the pod's ServiceAccount]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context
    #[arg(long, value_name = "NAME")]
    context: Option<String>,

    /// Where Node Feature Discovery publishes NodeFeature objects
    #[arg(
        long,
        value_name = "NAME",
        default_value = "node-feature-discovery",
        value_parser = namespace,
    )]
    pub nfd_namespace: String,

    /// Where Tollgate keeps its Lease and reads compatibility specs
    #[arg(
        long,
        value_name = "NAME",
        env = "TOLLGATE_NAMESPACE",
        default_value = "tollgate-system",
        value_parser = namespace,
    )]
    pub system_namespace: String,
}

impl ClusterFlags {
    pub async fn connect(&self) -> Result<kube::Client> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        let client = async {
            let mut config = match &self.kubeconfig {
                Some(file) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
                }
                None if options.context.is_some() => Config::from_kubeconfig(&options).await?,
                None => Config::infer().await?,
            };
            // Its retries would go on past the Lease, and take a disruption budget for overload.
            config.default_retry = false;
            anyhow::Ok(config.try_into()?)
        };
        client
            .await
            .map_err(|it| anyhow::anyhow!(first_line(&without_secrets(it.as_ref()))))
            .context("cannot configure access to the cluster")
    }
}

/// Below its first line, a syntax error quotes the kubeconfig, tokens and all.
fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().into()
}

#[derive(Args)]
#[command(next_help_heading = "Registries")]
pub struct RegistryFlags {
    /// Contact only these registries, token servers and redirect targets [default: any]
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    allowed_registry: Vec<HostPattern>,

    /// Speak plain HTTP to these registries
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',')]
    insecure_registry: Vec<HostPattern>,

    /// Ask this mirror before a registry, as in docker.io=mirror.example.com/hub
    #[arg(long, value_name = "REGISTRY=MIRROR", value_delimiter = ',')]
    registry_mirror: Vec<Mirror>,

    /// Trust the certificates in this PEM file too
    #[arg(long, value_name = "FILE")]
    registry_ca: Vec<PathBuf>,

    /// A Docker config.json whose credentials serve every look-up
    #[arg(long, value_name = "FILE")]
    registry_config: Option<PathBuf>,

    /// How long one image's look-up may take
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    registry_timeout: Duration,
}

impl From<RegistryFlags> for registry::Settings {
    fn from(flags: RegistryFlags) -> Self {
        Self {
            access: Access { insecure: flags.insecure_registry, allowed: flags.allowed_registry },
            mirrors: flags.registry_mirror,
            authorities: flags.registry_ca,
            config: flags.registry_config,
            timeout: flags.registry_timeout,
        }
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    (is_object_name(text) && !text.contains('.'))
        .then(|| text.into())
        .ok_or("expected lower-case letters, digits and '-'")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed =
        text.parse::<jiff::SignedDuration>().ok().and_then(|it| Duration::try_from(it).ok());
    parsed
        .filter(|it| (1..=86_400).contains(&it.as_secs()))
        .ok_or("expected a duration from 1s to 24h, such as 30s or 5m")
}
