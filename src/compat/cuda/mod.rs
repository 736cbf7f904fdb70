//! What a container needs of an NVIDIA GPU, by its image's config and its own variables.

mod judge;
mod kernels;
pub mod requirement;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use self::judge::Finding;
use self::{kernels::Kernels, requirement::Requirement};
use super::{ImageConfig, InferredNeed, usage::GpuUse};
use crate::model::{Gpu, Version, gpu::DRIVER_BRANCHES};

const REQUIRE_CUDA: &str = "NVIDIA_REQUIRE_CUDA";
const CUDA_VERSION: &str = "CUDA_VERSION";
/// What Go's `ParseBool` takes for true.
const TRUE: [&str; 6] = ["1", "t", "T", "TRUE", "true", "True"];

/// A value, with words for where it came from and what was written there.
#[derive(Debug)]
struct Stated<T> {
    value: T,
    source: String,
    text: String,
}

#[derive(Debug, Default)]
pub struct CudaNeeds {
    version: Option<Stated<Version>>,
    /// Whether only the image's history gives the version.
    is_hinted: bool,
    requirements: Vec<Stated<Requirement>>,
    kernels: Option<Stated<Kernels>>,
    /// The variables only steer builds. NGC's and vLLM's are known to match what is installed.
    are_kernels_certain: bool,
    /// Whether the pod takes variables from elsewhere, which could override any of this.
    may_be_overridden: bool,
}

/// A container's final CUDA variables, each with whether the pod set it.
struct Environment<'a>(BTreeMap<&'a str, (&'a str, bool)>);

impl Environment<'_> {
    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|it| it.0).filter(|it| !it.is_empty())
    }

    fn is_the_pods(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|it| it.1)
    }

    fn read<T>(&self, name: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Stated<T>> {
        let (text, owner) =
            (self.text(name)?, if self.is_the_pods(name) { "pod" } else { "image" });
        let source = format!("the {owner}'s {:.64}", name.escape_debug().to_string());
        Some(Stated { value: parse(text)?, source, text: shortened(text) })
    }
}

/// An image's author chooses this text, and it ends up in Events.
fn shortened(text: &str) -> String {
    let start = format!("{text:.60}");
    format!("{}{}", start.escape_debug(), if start.len() < text.len() { "..." } else { "" })
}

/// NGC writes `13.0.1.012`. Some images hold a wheel's tag such as `121` here, which is no version.
pub(super) fn parse_version(text: &str) -> Option<Version> {
    let number = text.trim_start_matches('v').split(['-', '+']).next()?;
    Version::parse(number).map(Version::without_patch).filter(|it| (1..50).contains(&it.major()))
}

impl CudaNeeds {
    /// `None` if the image shows no sign of CUDA, or the container is exempt.
    pub fn of(config: &ImageConfig, container: &GpuUse) -> Option<Self> {
        let own = config.cuda_env.iter().map(|(name, value)| (&**name, (&**value, false)));
        let pods = container.env.iter().filter_map(|it| Some((&*it.0, (it.1.as_deref()?, true))));
        let env = Environment(own.chain(pods).collect());
        if env.text("NVIDIA_DISABLE_REQUIRE").is_some_and(|it| TRUE.contains(&it)) {
            return None;
        }
        let parse = |text: &str| Some(Requirement::parse(text));
        let names = env.0.keys().filter(|it| it.starts_with("NVIDIA_REQUIRE_"));
        let mut requirements = Vec::from_iter(names.clone().filter_map(|it| env.read(it, parse)));
        // NVIDIA's toolkit makes a requirement of an image that has only a version.
        if env.text(REQUIRE_CUDA).is_none() {
            requirements.extend(env.read(CUDA_VERSION, |text| match parse_version(text) {
                Some(version) => parse(&format!("cuda>={version}")),
                None => parse(&text.replace([' ', ','], "_")),
            }));
        }

        // NGC's images require `cuda>=9.0` whatever they hold, so the highest version counts. But
        // a pod that lowers the requirement means it.
        let least_cuda = |name: &str| env.read(name, |it| Requirement::parse(it).least_cuda());
        let lowered = least_cuda(REQUIRE_CUDA).filter(|_| env.is_the_pods(REQUIRE_CUDA));
        let all =
            names.filter_map(|it| least_cuda(it)).chain(env.read(CUDA_VERSION, parse_version));
        let version = lowered.or_else(|| all.max_by_key(|it| it.value));
        let source = || "ARG CUDA_VERSION in the image's history".into();
        let hint = config.cuda_in_history.map(|value| Stated {
            value,
            source: source(),
            text: String::new(),
        });

        let list = kernels::VARIABLES.into_iter().find(|it| env.text(it).is_some());
        let needs = Self {
            is_hinted: version.is_none(),
            version: version.or(hint),
            requirements,
            kernels: list.and_then(|it| env.read(it, Kernels::parse)),
            are_kernels_certain: config.is_ngc_or_vllm
                && list.is_some_and(|it| it == kernels::VARIABLES[0] && !env.is_the_pods(it)),
            may_be_overridden: container.has_hidden_env
                || container.env.iter().any(|it| it.1.is_none()),
        };
        let is_empty =
            needs.version.is_none() && needs.requirements.is_empty() && needs.kernels.is_none();
        (!is_empty).then_some(needs)
    }

    /// The needs in words, for when there is no node to compare them with.
    pub fn listed(&self) -> Vec<InferredNeed> {
        let version = self.version.iter().map(|Stated { value, source, .. }| {
            let card = least_capability(*value)
                .map(|it| format!(", and compute capability {it} or higher"));
            let met_by = driver_for(Version::new(value.major(), 0)) + &card.unwrap_or_default();
            InferredNeed::new(format!("CUDA {value}"), source, met_by)
        });
        // A requirement that was made of a version would only repeat it.
        let repeats = |it: &&Stated<Requirement>| {
            it.source.ends_with(CUDA_VERSION) && it.value.least_cuda().is_some()
        };
        let explicit = self.requirements.iter().filter(|it| !repeats(it));
        let requirements = explicit.map(|it| {
            let met_by = match it.value.may_hold(&Gpu::default()) {
                Ok(_) => "a GPU and a driver for which it holds".into(),
                Err(why) => format!("nothing that can be told, as {why}"),
            };
            InferredNeed::new(&it.text, &it.source, met_by)
        });
        let kernels = self.kernels.iter().map(|it| {
            let need = format!("compute capability {}", it.text);
            InferredNeed::new(need, &it.source, "a GPU with one of those, or a later minor version")
        });
        version.chain(requirements).chain(kernels).collect()
    }
}

/// CUDA 12 dropped Kepler. CUDA 13 dropped Maxwell, Pascal and Volta, which its driver still serves.
fn least_capability(cuda: Version) -> Option<Version> {
    match cuda.major() {
        ..12 => None,
        12 => Some(Version::new(5, 0)),
        _ => Some(Version::new(7, 5)),
    }
}

fn driver_for(cuda: Version) -> String {
    match DRIVER_BRANCHES.iter().find(|(_, it)| Version::new(it.0, it.1) >= cuda) {
        Some((branch, _)) => format!("driver {branch} or newer"),
        None => format!("a driver for CUDA {cuda}"),
    }
}
