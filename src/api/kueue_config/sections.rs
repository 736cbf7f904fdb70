//! The sections of a Configuration that decide what Kueue admits, with Kueue 0.19's defaults.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    api::{OtherFields, decode_at, unsupported},
    model::{
        AdmissionFairSharing, DeviceMapping, Factor, FairSharing, KueueConfiguration,
        PreemptionStrategy, ResourceSettings, Transformation, WaitForPodsReady,
    },
};

/// The feature gates that change admission, each with the only value that is modelled.
const MODELLED_GATES: [(&str, bool); 22] = [
    ("ConfigurableResourceTransformations", true),
    ("FairSharingPreemptWithinNominal", true),
    ("FairSharingPrioritizeNonBorrowing", true),
    ("FlavorFungibility", true),
    ("FlavorFungibilityImplicitPreferenceDefault", false),
    ("FlavorFungibilityPreserveScanProgress", true),
    ("HierarchicalCohorts", true),
    ("LendingLimit", true),
    ("PrioritizePreemptorWorkloads", false),
    ("PriorityBoost", false),
    ("PrioritySortingWithinCohort", true),
    ("ReclaimablePods", true),
    ("RecomputeAssignmentUponPreemptionTargetsOverlap", false),
    ("SchedulerLibraryIntegration", false),
    ("SchedulerTimestampPreemptionBuffer", false),
    ("TASBalancedPlacement", false),
    ("TASHandleOverlappingFlavors", true),
    ("TASProfileLeastFreeCapacity", false),
    ("TASProfileMixed", true),
    ("TASProfileMostFreeCapacity", false),
    ("TASRespectNodeAffinityPreferred", false),
    ("TopologyAwareScheduling", true),
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resources {
    quota_check_strategy: Option<QuotaCheck>,
    exclude_resource_prefixes: Option<Vec<String>>,
    transformations: Option<Vec<Rule>>,
    device_class_mappings: Option<Vec<Mapping>>,
}

#[derive(Deserialize, PartialEq)]
enum QuotaCheck {
    BlockUndeclared,
    IgnoreUndeclared,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Rule {
    input: String,
    strategy: Option<Strategy>,
    multiply_by: Option<String>,
    outputs: Option<BTreeMap<String, Factor>>,
}

#[derive(Deserialize, PartialEq)]
enum Strategy {
    #[serde(alias = "")]
    Retain,
    Replace,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Mapping {
    name: String,
    device_class_names: Vec<String>,
    sources: Option<Vec<Value>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sharing {
    enable: Option<bool>,
    preemption_strategies: Option<Vec<PreemptionStrategy>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct UsageSharing {
    usage_half_life_time: Option<Duration>,
    usage_sampling_interval: Option<Duration>,
    resource_weights: Option<BTreeMap<String, f64>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodsReady {
    enable: Option<bool>,
    timeout: Option<Duration>,
    recovery_timeout: Option<Duration>,
    block_admission: Option<bool>,
    requeuing_strategy: Option<Requeuing>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Requeuing {
    timestamp: Option<RequeuingTimestamp>,
    backoff_limit_count: Option<u32>,
    backoff_base_seconds: Option<u32>,
    backoff_max_seconds: Option<u32>,
}

#[derive(Deserialize, PartialEq)]
enum RequeuingTimestamp {
    Creation,
    Eviction,
}

/// Go also takes a zero with no unit.
#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Duration(SignedDuration);

impl TryFrom<String> for Duration {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let parsed = if text == "0" { Ok(SignedDuration::ZERO) } else { text.parse() };
        let valid = parsed.ok().filter(|it| !it.is_negative());
        valid.map(Self).ok_or_else(|| format!("{text:?} is not a duration such as 90s or 1h30m"))
    }
}

fn nonzero(duration: Option<Duration>) -> Option<SignedDuration> {
    duration.map(|it| it.0).filter(|it| !it.is_zero())
}

/// Fills in the sections. One that is faulty is left at its default, and named in `faults`.
pub fn read(file: &Value, into: &mut KueueConfiguration) {
    let version = file["apiVersion"].as_str().and_then(|it| it.rsplit('/').next());
    // In v1beta1 a section needs `enable`. In v1beta2 it is enough to be there.
    let is_v1beta1 = version == Some("v1beta1");
    let is_enabled = |enable: Option<bool>| enable.unwrap_or(!is_v1beta1);

    into.manages_jobs_without_queue_name =
        section(file, "manageJobsWithoutQueueName", into).unwrap_or_default();
    into.resources = section(file, "resources", into).map(resources).unwrap_or_default();
    into.resources.ignores_undeclared &= into.is_enabled("QuotaCheckStrategy", true);

    let sharing = section::<Sharing>(file, "fairSharing", into).filter(|it| is_enabled(it.enable));
    into.fair_sharing = sharing.map(|it| match it.preemption_strategies {
        Some(listed) if !listed.is_empty() => FairSharing { preemption_strategies: listed },
        _ => FairSharing::default(),
    });

    into.admission_fair_sharing = section(file, "admissionFairSharing", into)
        .filter(|_| into.is_enabled("AdmissionFairSharing", true))
        .map(admission_fair_sharing);

    into.wait_for_pods_ready = match section::<PodsReady>(file, "waitForPodsReady", into) {
        _ if into.is_enabled("DisableWaitForPodsReady", false) => None,
        Some(written) => is_enabled(written.enable).then(|| pods_ready(written, is_v1beta1)),
        None => (version == Some("v1beta2")).then(WaitForPodsReady::default),
    };

    for (gate, modelled) in MODELLED_GATES {
        if into.is_enabled(gate, modelled) != modelled {
            into.unmodelled.push(format!("featureGates.{gate}={}", !modelled));
        }
    }
}

/// Fields that `T` does not have are named in `unmodelled`.
fn section<T: DeserializeOwned>(
    file: &Value,
    name: &str,
    notes: &mut KueueConfiguration,
) -> Option<T> {
    let value = &file[name];
    if let Err(error) = decode_at::<Option<T>>(name, value) {
        notes.faults.push(error.to_string());
        return None;
    }
    let mut others = OtherFields::new();
    let read = serde_ignored::deserialize(value, |path| {
        let field = path.to_string();
        others.insert(field.clone(), value[&field].clone());
    });
    notes.unmodelled.extend(unsupported(name, &others));
    read.ok()
}

fn resources(written: Resources) -> ResourceSettings {
    let transformation = |rule: Rule| {
        let transformation = Transformation {
            replaces: rule.strategy == Some(Strategy::Replace),
            multiply_by: rule.multiply_by,
            outputs: rule.outputs.unwrap_or_default(),
        };
        (rule.input, transformation)
    };
    let classes = |mapping: Mapping| {
        let has_sources = mapping.sources.is_some_and(|it| !it.is_empty());
        let target = DeviceMapping { resource: mapping.name, has_sources };
        mapping.device_class_names.into_iter().map(move |class| (class, target.clone()))
    };
    let (rules, mappings) = (written.transformations, written.device_class_mappings);
    ResourceSettings {
        ignores_undeclared: written.quota_check_strategy == Some(QuotaCheck::IgnoreUndeclared),
        excluded_prefixes: written.exclude_resource_prefixes.unwrap_or_default(),
        transformations: rules.into_iter().flatten().map(transformation).collect(),
        device_classes: mappings.into_iter().flatten().flat_map(classes).collect(),
    }
}

fn admission_fair_sharing(written: UsageSharing) -> AdmissionFairSharing {
    let default = AdmissionFairSharing::default();
    AdmissionFairSharing {
        usage_half_life: nonzero(written.usage_half_life_time).unwrap_or_default(),
        usage_sampling_interval: nonzero(written.usage_sampling_interval)
            .unwrap_or(default.usage_sampling_interval),
        resource_weights: written.resource_weights.unwrap_or_default(),
    }
}

fn pods_ready(written: PodsReady, is_v1beta1: bool) -> WaitForPodsReady {
    let default = WaitForPodsReady::default();
    let default_timeout = if is_v1beta1 { SignedDuration::from_mins(5) } else { default.timeout };
    let timeout = nonzero(written.timeout).unwrap_or(default_timeout);
    let requeuing = written.requeuing_strategy.unwrap_or_default();
    let seconds = |count: u32| SignedDuration::from_secs(count.into());
    WaitForPodsReady {
        timeout,
        recovery_timeout: nonzero(written.recovery_timeout.or(Some(Duration(timeout)))),
        blocks_admission: written.block_admission.unwrap_or(is_v1beta1),
        requeues_by_creation: requeuing.timestamp == Some(RequeuingTimestamp::Creation),
        backoff_limit: requeuing.backoff_limit_count,
        backoff_base: requeuing.backoff_base_seconds.map_or(default.backoff_base, seconds),
        backoff_max: requeuing.backoff_max_seconds.map_or(default.backoff_max, seconds),
    }
}
