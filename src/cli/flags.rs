//! Flags that several commands share.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use kube::config::{Config, KubeConfigOptions, Kubeconfig};
use serde::Serialize;

use super::output::{json, print};
use crate::{
    api::lease::LeaderSettings,
    client::{self, without_secrets},
    model::is_object_name,
    placement::OnUnknown,
    registry::{self, Access, HostPattern, Mirror, ProviderPaths},
};

const SYSTEM_NAMESPACE: &str = "tollgate-system";
/// How long a command waits for the API server's first answer.
const FIRST_ANSWER: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Output {
    Text,
    Json,
}

impl Output {
    pub fn print(self, answer: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        print(&if self == Self::Json { json(answer)? } else { text() })
    }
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

    /// The kubeconfig cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,

    /// The kubeconfig user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,

    /// A user or ServiceAccount to impersonate
    #[arg(long = "as", value_name = "USER")]
    impersonate: Option<String>,

    /// A group to impersonate
    #[arg(long, value_name = "GROUP", requires = "impersonate")]
    as_group: Vec<String>,

    /// Where NodeFeature objects are read, NFD's own namespace first [default: as the controller has it]
    #[arg(long, value_name = "NAME[,NAME]", value_parser = namespaces)]
    pub nfd_namespace: Option<String>,

    /// Where Kueue's ConfigMap kueue-manager-config is [default: as the controller has it]
    #[arg(long, value_name = "NAME", value_parser = namespace)]
    pub kueue_namespace: Option<String>,

    /// Where Tollgate keeps its Lease and reads compatibility specs
    #[arg(
        long,
        value_name = "NAME",
        env = "TOLLGATE_NAMESPACE",
        default_value = SYSTEM_NAMESPACE,
        value_parser = namespace,
    )]
    pub system_namespace: String,
}

impl ClusterFlags {
    pub async fn connect(&self) -> Result<kube::Client> {
        Ok(self.configure().await?.0)
    }

    /// Like [`ClusterFlags::connect`], but fails within seconds if the cluster is not there.
    pub async fn reach(&self) -> Result<kube::Client> {
        let (client, server) = self.configure().await?;
        let why = match tokio::time::timeout(FIRST_ANSWER, client.apiserver_version()).await {
            Ok(Ok(_)) => return Ok(client),
            Ok(Err(kube::Error::Api(status))) if status.code == 401 => {
                "it does not accept your credentials".into()
            }
            Ok(Err(kube::Error::Api(status))) => status.message,
            Ok(Err(error)) => root_cause(&error),
            Err(_) => format!("no answer in {FIRST_ANSWER:?}"),
        };
        anyhow::bail!("cannot reach the cluster at {server}: {}", first_line(&why))
    }

    /// The flags that a printed command needs to reach the same cluster.
    pub fn as_given(&self) -> Vec<String> {
        let file = self.kubeconfig.as_ref().map(|it| it.display().to_string());
        let flags = [
            ("kubeconfig", &file),
            ("context", &self.context),
            ("cluster", &self.cluster),
            ("user", &self.user),
        ];
        let given = flags.iter().filter_map(|(name, value)| Some((name, value.as_ref()?)));
        given.map(|(name, value)| format!("--{name}={value}")).collect()
    }

    /// The further flags that a printed `tollgate` command needs to find the same installation.
    pub fn installation(&self) -> Vec<String> {
        let system = Some(&self.system_namespace).filter(|it| *it != SYSTEM_NAMESPACE);
        let (nfd, kueue) = (self.nfd_namespace.as_ref(), self.kueue_namespace.as_ref());
        let flags = [("system", system), ("nfd", nfd), ("kueue", kueue)].into_iter();
        flags.filter_map(|(name, given)| Some(format!("--{name}-namespace={}", given?))).collect()
    }

    /// Also returns the server's address.
    async fn configure(&self) -> Result<(kube::Client, String)> {
        let (context, cluster, user) =
            (self.context.clone(), self.cluster.clone(), self.user.clone());
        let is_chosen = context.is_some() || cluster.is_some() || user.is_some();
        let options = KubeConfigOptions { context, cluster, user };
        let client = async {
            let mut config = match &self.kubeconfig {
                Some(file) => {
                    Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &options).await?
                }
                None if is_chosen => Config::from_kubeconfig(&options).await?,
                None => Config::infer().await?,
            };
            // kube's retries would outlast the Lease, and mistake a disruption budget for overload.
            config.default_retry = false;
            if self.impersonate.is_some() {
                config.auth_info.impersonate.clone_from(&self.impersonate);
                config.auth_info.impersonate_groups = Some(self.as_group.clone());
            }
            let url = &config.cluster_url;
            let port = url.port().map(|it| format!(":{it}")).unwrap_or_default();
            let server = format!("{}{port}", url.host().unwrap_or_default());
            anyhow::Ok((client::connect(config)?, server))
        };
        client
            .await
            .map_err(|it| anyhow::anyhow!(first_line(&without_secrets(it.as_ref()))))
            .context("cannot configure access to the cluster")
    }
}

/// Strips the text that each layer of the client adds to an error.
fn root_cause(error: &kube::Error) -> String {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |it| it.source());
    match error {
        kube::Error::Service(_) | kube::Error::HyperError(_)
            if without_secrets(error) == error.to_string() =>
        {
            causes.last().map(ToString::to_string).unwrap_or_default()
        }
        _ => without_secrets(error),
    }
}

/// Below its first line, a syntax error quotes the kubeconfig, tokens and all.
fn first_line(text: &str) -> String {
    text.lines().next().unwrap_or_default().into()
}

#[derive(Args, Default)]
#[command(
    next_help_heading = "Settings of the controller, which by default are read from its Lease"
)]
pub struct ControllerFlags {
    /// The key of the taint that keeps pods off job nodes
    #[arg(long, value_name = "KEY", value_parser = taint_key)]
    pub admission_taint_key: Option<String>,

    /// What it does with a pod whose images cannot be judged
    #[arg(long, value_enum)]
    pub on_unknown: Option<OnUnknown>,

    /// Images that it does not check
    #[arg(long, value_name = "PATTERN")]
    pub skip_image_check: Vec<String>,
}

impl ControllerFlags {
    /// Patterns of images add to the leader's. Every other flag replaces the leader's value.
    pub fn apply(&self, cluster: &ClusterFlags, leader: LeaderSettings) -> LeaderSettings {
        let taint_key = self.admission_taint_key.clone();
        LeaderSettings {
            admission_taint_key: taint_key.unwrap_or(leader.admission_taint_key),
            holds_unknown: self.on_unknown.map_or(leader.holds_unknown, |it| it == OnUnknown::Hold),
            skip_image_check: [leader.skip_image_check, self.skip_image_check.clone()].concat(),
            nfd_namespace: cluster.nfd_namespace.clone().unwrap_or(leader.nfd_namespace),
            kueue_namespace: cluster.kueue_namespace.clone().unwrap_or(leader.kueue_namespace),
            ..leader
        }
    }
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

    /// A kubelet CredentialProviderConfig, or a folder of them, whose plugins serve every look-up
    #[arg(long, value_name = "PATH", requires = "image_credential_provider_bin_dir")]
    image_credential_provider_config: Option<PathBuf>,

    /// The folder that holds those plugins
    #[arg(long, value_name = "FOLDER", requires = "image_credential_provider_config")]
    image_credential_provider_bin_dir: Option<PathBuf>,

    /// How long a registry has to answer one request
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    registry_timeout: Duration,
}

impl From<RegistryFlags> for registry::RegistrySettings {
    fn from(flags: RegistryFlags) -> Self {
        let providers =
            flags.image_credential_provider_config.zip(flags.image_credential_provider_bin_dir);
        Self {
            access: Access { insecure: flags.insecure_registry, allowed: flags.allowed_registry },
            mirrors: flags.registry_mirror,
            authorities: flags.registry_ca,
            config: flags.registry_config,
            providers: providers.map(|(config, bin_dir)| ProviderPaths { config, bin_dir }),
            timeout: flags.registry_timeout,
        }
    }
}

pub fn namespace(text: &str) -> Result<String, &'static str> {
    (is_object_name(text) && !text.contains('.'))
        .then(|| text.into())
        .ok_or("expected lower-case letters, digits and '-'")
}

/// A list with commas. A name that is given twice would be watched twice.
fn namespaces(text: &str) -> Result<String, &'static str> {
    let mut names = Vec::new();
    for name in text.split(',').map(|it| namespace(it.trim())) {
        let name = name?;
        names.extend(Some(name).filter(|it| !names.contains(it)));
    }
    Ok(names.join(","))
}

/// As in kubectl, the kind may come first.
pub fn name_of(kind: &str, text: &str) -> Result<String, String> {
    let named = text.split_once('/').filter(|it| kind.starts_with(it.0.trim_end_matches('s')));
    let name = named.map_or(text, |it| it.1);
    is_object_name(name).then(|| name.into()).ok_or(format!("expected the name of a {kind}"))
}

pub fn taint_key(text: &str) -> Result<String, &'static str> {
    let (prefix, name) = text.split_once('/').unwrap_or(("none", text));
    let is_name = (1..=63).contains(&name.len())
        && name.trim_matches(['-', '_', '.']) == name
        && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b));
    (is_name && is_object_name(prefix))
        .then(|| text.into())
        .ok_or("expected a taint's key alone, such as example.com/admission")
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<jiff::SignedDuration>().ok().and_then(|it| it.try_into().ok());
    let in_range = parsed.filter(|it: &Duration| (1..=86_400).contains(&it.as_secs()));
    in_range.ok_or("expected a duration from 1s to 24h, such as 30s or 5m")
}
