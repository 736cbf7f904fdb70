//! Whether a node can run an image: platforms, CUDA, CPU levels, and Node Feature Discovery (NFD)
//! specs. No I/O.

mod checker;
mod config;
mod cpu;
mod cuda;
mod evidence;
mod expression;
mod features;
mod go_regex;
mod group_rules;
mod image;
pub mod lint;
mod needs;
pub mod platform;
pub mod pod_images;
mod reference;
mod rule;
mod spec;
mod term;
mod usage;
mod vars_template;
mod verdict;

pub use checker::ImageChecker;
pub use config::{Config, ImageConfig};
use cuda::CudaNeeds;
pub use evidence::Evidence;
pub use features::{FeatureIndex, Features, PackedFeatures};
pub use image::{
    Build, Image, ImagePatterns, Inspected, Inspection, NamedSpec, SpecBinding, SpecIndex,
};
pub use needs::{InferredNeed, PlatformNeeds};
pub use platform::{NodePlatforms, Platform};
pub use reference::{Reference, spellings};
pub use rule::{RuleReport, null_as_empty};
pub use spec::Spec;
pub use term::MatchResult;
pub use usage::Usage;
pub use verdict::{CheckResult, Verdict};
