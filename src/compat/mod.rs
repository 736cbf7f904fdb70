//! Whether a node can run an image: platforms, and Node Feature Discovery (NFD) specs. No I/O.

mod evidence;
mod expression;
mod features;
mod go_regex;
mod group_rules;
mod image;
pub mod lint;
mod platform;
pub mod pod_images;
mod reference;
mod rule;
mod spec;
mod term;
mod vars_template;
mod verdict;

pub use evidence::Evidence;
pub use features::{FeatureIndex, Features};
pub use image::{
    Build, Image, ImagePatterns, Inspected, Inspection, NamedSpec, SpecBinding, SpecIndex,
};
pub use platform::Platform;
pub use reference::{Reference, spellings};
pub use rule::RuleReport;
pub use spec::Spec;
pub use term::MatchResult;
pub use verdict::{CheckResult, ImageChecker, Verdict};
