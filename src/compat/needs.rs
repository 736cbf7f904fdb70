//! What an image needs, in words, apart from any node.

use serde::Serialize;

use super::{Build, Config, CudaNeeds, Image, cpu::CpuLevel, usage::GpuUse};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct InferredNeed {
    pub need: String,
    /// Where the image or the pod says so.
    pub source: String,
    pub met_by: String,
}

#[derive(Debug, Serialize)]
pub struct PlatformNeeds {
    pub platform: String,
    pub needs: Vec<InferredNeed>,
    /// Why the config is not among the sources, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread: Option<String>,
}

impl InferredNeed {
    pub(super) fn new(need: impl Into<String>, source: &str, met_by: impl Into<String>) -> Self {
        Self { need: need.into(), source: source.into(), met_by: met_by.into() }
    }

    fn cpu(level: CpuLevel, source: &str) -> Self {
        Self::new(level.to_string(), source, format!("a CPU with {level}"))
    }
}

impl Image {
    /// CUDA needs are listed only if a container that uses the image asks for a GPU.
    pub fn needs(&self) -> Vec<PlatformNeeds> {
        let builds = self.builds().filter(|_| !self.usage.is_volume);
        builds.map(|it| needs_of(it, &self.usage.gpus)).collect()
    }
}

fn needs_of(build: &Build, gpus: &[GpuUse]) -> PlatformNeeds {
    let by_variant =
        build.platform.level().map(|it| InferredNeed::cpu(it, "the platform's variant"));
    let mut needs = Vec::from_iter(by_variant);
    if let Some(config) = build.config.read() {
        needs.extend(config.cpu.map(|it| InferredNeed::cpu(it.level, it.source)));
        let cuda = gpus.iter().filter_map(|it| CudaNeeds::of(config, it));
        needs.extend(cuda.flat_map(|it| it.listed()));
    }
    if let Ok(Some(artifact)) = &build.artifact {
        let met_by = "a node whose NodeFeatures match it";
        needs.push(InferredNeed::new("a compatibility spec", &artifact.origin, met_by));
    }
    let unread = match &build.config {
        Config::Read(_) => None,
        Config::Unread => Some("no node has this platform".into()),
        Config::Failed(why) | Config::Withheld(why) | Config::Malformed(why) => Some(why.clone()),
    };
    let platform =
        if build.platform.is_stated() { build.platform.to_string() } else { "unknown".into() };
    PlatformNeeds { platform, needs, unread }
}
