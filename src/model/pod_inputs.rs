//! The few parts of a pod's spec that change what its images need of a node. No Workload gets them.

use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// Whether a variable says what a container needs of an NVIDIA GPU.
pub fn is_cuda_variable(name: &str) -> bool {
    let is_requirement =
        name.starts_with("NVIDIA_REQUIRE_") && !name.starts_with("NVIDIA_REQUIRE_JETPACK");
    is_requirement
        || matches!(name, "NVIDIA_DISABLE_REQUIRE" | "CUDA_VERSION")
        || matches!(name, "TORCH_CUDA_ARCH_LIST" | "CUDA_ARCH_LIST" | "CUDAARCHS")
}

/// A container's CUDA variables, in order. A value is `None` if it comes from somewhere else.
pub type CudaEnv = Vec<(String, Option<String>)>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ImageVolume {
    pub reference: String,
    pub is_pulled: bool,
}

/// Only the fields that are read below, so that the rest is never copied.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    name: Value,
    value: Value,
    value_from: Option<serde::de::IgnoredAny>,
    prefix: Value,
    image: Value,
    windows_options: Value,
}

fn entries<'de, D: Deserializer<'de>>(list: D) -> Result<impl Iterator<Item = Entry>, D::Error> {
    Ok(Option::<Vec<Entry>>::deserialize(list)?.into_iter().flatten())
}

pub(super) fn cuda_env<'de, D: Deserializer<'de>>(env: D) -> Result<CudaEnv, D::Error> {
    let variable = |entry: Entry| {
        let name = entry.name.as_str().filter(|it| is_cuda_variable(it))?;
        let value = entry.value.as_str().unwrap_or_default();
        let is_literal = entry.value_from.is_none() && !value.contains("$(");
        Some((name.into(), is_literal.then(|| value.into())))
    };
    Ok(entries(env)?.filter_map(variable).collect())
}

/// Whether `envFrom` could set `NVIDIA_DISABLE_REQUIRE`.
pub(super) fn may_set_cuda_env<'de, D: Deserializer<'de>>(env_from: D) -> Result<bool, D::Error> {
    let could = |it: Entry| "NVIDIA_DISABLE_REQUIRE".starts_with(it.prefix.as_str().unwrap_or(""));
    Ok(entries(env_from)?.any(could))
}

pub(super) fn image_volumes<'de, D: Deserializer<'de>>(
    volumes: D,
) -> Result<Vec<ImageVolume>, D::Error> {
    let volume = |Entry { image, .. }| {
        let reference = image["reference"].as_str()?.into();
        Some(ImageVolume { reference, is_pulled: image["pullPolicy"] != "Never" })
    };
    Ok(entries(volumes)?.filter_map(volume).collect())
}

pub(super) fn is_host_process<'de, D: Deserializer<'de>>(context: D) -> Result<bool, D::Error> {
    let context = Option::<Entry>::deserialize(context)?;
    Ok(context.is_some_and(|it| it.windows_options["hostProcess"] == true))
}
