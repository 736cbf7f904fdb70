//! What an image's config says about the node that it needs.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;

use super::{cpu::CpuNeed, cuda};
use crate::model::{Labels, Version, pod_inputs::is_cuda_variable};

/// Real images have one or two requirements, a version and a list of kernels.
const MOST_CUDA_VARIABLES: usize = 16;
/// Variables that the builds of NGC's PyTorch image and of vLLM's image set.
const NGC_OR_VLLM: [&str; 2] =
    ["NVIDIA_PYTORCH_VERSION=", "VLLM_USAGE_SOURCE=production-docker-image"];

/// A build's config, as far as it is known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Config {
    /// No node has the build's platform.
    #[default]
    Unread,
    Read(Arc<ImageConfig>),
    /// The registry is down or busy, so asking again may help.
    Failed(String),
    /// The registry does not give it, or it is on a host that may not be contacted.
    Withheld(String),
    /// It is too large, or is no config.
    Malformed(String),
}

impl Config {
    pub fn read(&self) -> Option<&ImageConfig> {
        if let Self::Read(config) = self { Some(config) } else { None }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ImageConfig {
    pub(super) cuda_env: BTreeMap<String, String>,
    pub(super) cuda_in_history: Option<Version>,
    pub(super) is_ngc_or_vllm: bool,
    pub(super) cpu: Option<CpuNeed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    architecture: Option<String>,
    config: Option<Process>,
    history: Option<Vec<Step>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Process {
    env: Option<Vec<String>>,
    labels: Option<Labels>,
}

#[derive(Deserialize)]
struct Step {
    created_by: Option<String>,
}

impl ImageConfig {
    /// The error continues "its config", and quotes nothing of it.
    pub fn parse(json: &[u8]) -> Result<Self, &'static str> {
        let document: Document = serde_json::from_slice(json).map_err(|_| "is malformed")?;
        let Process { env, labels } = document.config.unwrap_or_default();
        let env = env.unwrap_or_default();
        let history = document.history.into_iter().flatten().filter_map(|it| it.created_by);
        let history = Vec::from_iter(history);

        let variables = env.iter().filter_map(|it| it.split_once('='));
        // One byte more than an expression may have is enough to refuse it later.
        let cut = |it: &str| it[..it.ceil_char_boundary(cuda::requirement::MOST_BYTES + 1)].into();
        let cuda_env = variables.clone().filter(|it| is_cuda_variable(it.0) && it.0.len() <= 256);
        let cuda_env = BTreeMap::from_iter(cuda_env.map(|(name, value)| (name.into(), cut(value))));
        if cuda_env.len() > MOST_CUDA_VARIABLES {
            return Err("has over 16 CUDA variables");
        }
        let architecture = document.architecture.unwrap_or_default();
        Ok(Self {
            cuda_env,
            cuda_in_history: history.iter().rev().find_map(|it| cuda_argument(it)).flatten(),
            is_ngc_or_vllm: env.iter().any(|it| NGC_OR_VLLM.iter().any(|own| it.starts_with(own)))
                && !changes_kernels(&history),
            cpu: CpuNeed::by_signs(&architecture, &labels.unwrap_or_default(), variables, &history),
        })
    }

    pub fn has_needs(&self) -> bool {
        *self != Self::default()
    }

    /// The bytes that it keeps of the config.
    pub fn size(&self) -> usize {
        self.cuda_env.iter().map(|(name, value)| name.len() + value.len()).sum()
    }

    pub(super) fn with_cpu(cpu: Option<CpuNeed>) -> Self {
        Self { cpu, ..Self::default() }
    }
}

/// Whether a derived image has replaced its base's list, which then describes only what it built.
fn changes_kernels(history: &[String]) -> bool {
    let steps = history.iter().filter(|it| instruction(it).starts_with("ENV "));
    let mut lists = steps.filter_map(|it| Some(it.split_once(" TORCH_CUDA_ARCH_LIST=")?.1));
    lists.next().is_some_and(|first| lists.any(|it| it != first))
}

/// Docker's older builder puts a prefix before it.
fn instruction(step: &str) -> &str {
    step.trim_start_matches("/bin/sh -c #(nop)").trim_start()
}

/// `Some(None)` if the step declares the argument with no version, as a build for CPUs does.
fn cuda_argument(step: &str) -> Option<Option<Version>> {
    let arguments = instruction(step).strip_prefix("ARG ")?;
    arguments.split(' ').find_map(|it| it.strip_prefix("CUDA_VERSION=")).map(cuda::parse_version)
}

#[cfg(test)]
impl ImageConfig {
    /// Of an amd64 image with these variables.
    pub fn with_env(env: &[&str]) -> Self {
        let json = serde_json::json!({"architecture": "amd64", "config": {"Env": env}});
        Self::parse(json.to_string().as_bytes()).unwrap()
    }
}
