//! The sections of Kueue's configuration that decide what it admits, and in which order.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de};

use super::Quantity;

/// The `resources` section.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceSettings {
    /// Whether `quotaCheckStrategy` lets a queue admit what it has no quota for.
    pub ignores_undeclared: bool,
    pub excluded_prefixes: Vec<String>,
    /// By input resource.
    pub transformations: BTreeMap<String, Transformation>,
    /// By DeviceClass.
    pub device_classes: BTreeMap<String, DeviceMapping>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Transformation {
    /// Whether the strategy is Replace, so that the input itself is not charged.
    pub replaces: bool,
    /// A resource whose request multiplies the input, if the pod has such a request.
    pub multiply_by: Option<String>,
    pub outputs: BTreeMap<String, Factor>,
}

/// An output for each unit of input. Unlike a [`Quantity`], it may be negative or very small.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Factor {
    /// A million times its magnitude, which keeps all nine decimals of a Kubernetes quantity.
    pub(super) millionfold: Quantity,
    pub(super) is_negative: bool,
}

impl<'de> Deserialize<'de> for Factor {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            number => number.to_string(),
        };
        let magnitude = text.strip_prefix(['-', '+']).unwrap_or(&text);
        magnitude.parse::<Quantity>().map_err(de::Error::custom)?;
        let suffix = magnitude.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number = &magnitude[..magnitude.len() - suffix.len()];
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let (moved, rest) = fraction.split_at(fraction.len().min(6));
        let millionfold = format!("{whole}{moved:0<6}.{rest}{suffix}").parse();
        Ok(Self {
            millionfold: millionfold.map_err(de::Error::custom)?,
            is_negative: text.starts_with('-'),
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeviceMapping {
    /// The resource that quotas name.
    pub resource: String,
    /// Whether a device is charged by its counters or capacity, and not as one unit.
    pub has_sources: bool,
}

/// Fair sharing between the ClusterQueues of a cohort.
#[derive(Clone, Debug, PartialEq)]
pub struct FairSharing {
    /// In the order in which they are tried. Never empty.
    pub preemption_strategies: Vec<PreemptionStrategy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum PreemptionStrategy {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

impl Default for FairSharing {
    fn default() -> Self {
        use PreemptionStrategy::*;
        Self { preemption_strategies: vec![LessThanOrEqualToFinalShare, LessThanInitialShare] }
    }
}

/// Fair sharing between the LocalQueues of a ClusterQueue whose `admissionScope` asks for it.
#[derive(Clone, Debug, PartialEq)]
pub struct AdmissionFairSharing {
    pub usage_half_life: SignedDuration,
    /// Never zero.
    pub usage_sampling_interval: SignedDuration,
    /// A resource that is absent weighs 1.
    pub resource_weights: BTreeMap<String, f64>,
}

impl Default for AdmissionFairSharing {
    fn default() -> Self {
        Self {
            usage_half_life: SignedDuration::ZERO,
            usage_sampling_interval: SignedDuration::from_mins(5),
            resource_weights: BTreeMap::new(),
        }
    }
}

/// Kueue evicts an admitted Workload whose pods do not all become ready in time.
#[derive(Clone, Debug, PartialEq)]
pub struct WaitForPodsReady {
    pub timeout: SignedDuration,
    /// For pods that were ready and no longer are. `None` waits for ever.
    pub recovery_timeout: Option<SignedDuration>,
    /// Whether nothing is admitted while any admitted Workload has pods that are not ready.
    pub blocks_admission: bool,
    /// Whether an evicted Workload keeps the place in line that its creation gave it.
    pub requeues_by_creation: bool,
    /// After this many requeues the Workload is deactivated.
    pub backoff_limit: Option<u32>,
    /// The first wait before a requeue. It doubles each time, up to `backoff_max`.
    pub backoff_base: SignedDuration,
    pub backoff_max: SignedDuration,
}

impl Default for WaitForPodsReady {
    fn default() -> Self {
        let timeout = SignedDuration::from_mins(30);
        Self {
            timeout,
            recovery_timeout: Some(timeout),
            blocks_admission: false,
            requeues_by_creation: false,
            backoff_limit: None,
            backoff_base: SignedDuration::from_mins(1),
            backoff_max: SignedDuration::from_hours(1),
        }
    }
}
