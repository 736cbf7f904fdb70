//! Instant queries of a Prometheus.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use jiff::Timestamp;
use serde::Deserialize;
use url::Url;

use crate::{cli::read, model::Labels, registry};

/// Prometheus gives up on a query after as long.
const DEADLINE: Duration = Duration::from_secs(120);

#[derive(Args)]
pub struct PrometheusFlags {
    /// The Prometheus that scrapes Tollgate, as in http://localhost:9090. It may have a user and password
    #[arg(
        long,
        visible_alias = "prometheus-url",
        value_name = "URL",
        env = "TOLLGATE_PROMETHEUS",
        hide_env_values = true
    )]
    prometheus: String,

    /// A file with a bearer token for it
    #[arg(long, value_name = "FILE")]
    prometheus_token_file: Option<PathBuf>,

    /// A PEM file with more authorities to trust
    #[arg(long, value_name = "FILE")]
    prometheus_ca: Option<PathBuf>,
}

pub struct Prometheus {
    client: reqwest::Client,
    url: Url,
    token: Option<String>,
}

#[derive(Deserialize)]
struct Reply {
    data: Option<Data>,
    #[serde(default)]
    error: String,
    #[serde(default)]
    warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Data {
    result: Vec<Sample>,
}

#[derive(Deserialize)]
struct Sample {
    metric: Labels,
    value: (f64, String),
}

impl Prometheus {
    pub fn new(flags: &PrometheusFlags) -> Result<Self> {
        // The text is not quoted, as it may hold a password.
        let url = Url::parse(&flags.prometheus)
            .ok()
            .filter(|it| ["http", "https"].contains(&it.scheme()));
        let mut url =
            url.context("--prometheus must be a URL that starts with http:// or https://")?;
        url.set_path(&format!("{}/api/v1/query", url.path().trim_end_matches('/')));
        let token = flags.prometheus_token_file.as_deref().map(read).transpose()?;
        let client = registry::http_client(flags.prometheus_ca.as_slice(), "--prometheus-ca")?;
        let client = client.timeout(DEADLINE).build()?;
        Ok(Self { client, url, token: token.map(|it| it.trim().into()) })
    }

    /// Warnings, such as of a store that did not answer, are added to `warnings`.
    pub async fn query(
        &self,
        query: &str,
        time: Timestamp,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<(Labels, f64)>> {
        let (mut url, origin) = (self.url.clone(), self.url.origin().ascii_serialization());
        url.query_pairs_mut()
            .append_pair("query", query)
            .append_pair("time", &format!("{time:.3}"));
        let mut request = self.client.get(url);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let unreachable = |it: reqwest::Error| {
            anyhow!(it.without_url()).context(format!("cannot ask Prometheus at {origin}"))
        };
        let response = request.send().await.map_err(unreachable)?;
        let (status, body) = (response.status(), response.bytes().await.map_err(unreachable)?);
        let Ok(Reply { data, error, warnings: more }) = serde_json::from_slice(&body) else {
            bail!("{origin} answered {status}, and not as Prometheus does");
        };
        let Some(Data { result }) = data else { bail!("{origin} answered {status}: {error}") };
        warnings.extend(more);
        result.into_iter().map(|it| Ok((it.metric, it.value.1.parse()?))).collect()
    }
}
