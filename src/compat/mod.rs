//! Whether a node can run an image: platforms, and Node Feature Discovery (NFD) specs. No I/O.

mod expression;
mod features;
mod platform;
mod rule;
mod spec;
mod verdict;

pub use features::{FeatureIndex, Features};
pub use platform::Platform;
pub use spec::{Spec, SpecBinding};
pub use verdict::{Image, Platforms, Verdict, judge};
