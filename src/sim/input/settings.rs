//! The object of kind Simulation: the controller's flags, the scheduler's weights, and traces.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;

use super::{Distribution, Fault, document::ManifestObject, duration, trace::Trace};
use crate::{
    admission::FreeQuota,
    api::{self, names},
    compat::ImagePatterns,
    placement::{OnUnknown, Policy},
    sim::Time,
};

const MOST_WEIGHT: u32 = 1000;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Weights {
    pub least_allocated: u32,
    pub most_allocated: u32,
    pub balanced: u32,
}

#[derive(Clone)]
pub struct Settings {
    pub weights: Weights,
    /// How much each resource counts for in the scores by allocation.
    pub scored_resources: BTreeMap<String, u32>,
    pub(super) traces: Vec<Trace>,
    /// For pods that do not say.
    pub run_for: Option<Distribution>,
    pub placement_timeout: Option<Time>,
    pub free_quota: FreeQuota,
    pub policy: Policy,
    pub unchecked_images: ImagePatterns,
    check_delay: Option<Time>,
    /// By the name of the AdmissionCheck.
    pub check_delays: BTreeMap<String, Time>,
}

/// The defaults of kube-scheduler, and of `tollgate run` with its second scheduler.
impl Default for Settings {
    fn default() -> Self {
        Self {
            weights: Weights { least_allocated: 1, most_allocated: 0, balanced: 1 },
            scored_resources: [("cpu".into(), 1), ("memory".into(), 1)].into(),
            traces: vec![],
            run_for: None,
            placement_timeout: Some(15 * 60_000),
            free_quota: FreeQuota::default(),
            policy: Policy {
                admission_taint_key: names::ADMISSION_TAINT_KEY.into(),
                on_unknown: OnUnknown::Admit,
                scheduler: Some("custom-scheduler".into()),
                ..Policy::default()
            },
            unchecked_images: ImagePatterns::default(),
            check_delay: None,
            check_delays: BTreeMap::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
#[serde(expecting = "struct Spec")]
struct SimulationSpec {
    scorers: Option<Weights>,
    scored_resources: Option<BTreeMap<String, u32>>,
    traces: Option<Vec<Trace>>,
    run_for: Option<String>,
    placement_timeout: Option<String>,
    free_quota: Option<String>,
    on_unknown: Option<String>,
    admission_taint_key: Option<String>,
    skip_image_check: Option<Vec<String>>,
    admission_check_delay: Option<String>,
    admission_check_delays: BTreeMap<String, String>,
}

fn choice<T: Copy>(
    path: &str,
    word: &str,
    all: &[T],
    name: fn(T) -> &'static str,
) -> Result<T, Fault> {
    all.iter().copied().find(|it| name(*it).eq_ignore_ascii_case(word)).ok_or_else(|| {
        let known: Vec<_> = all.iter().copied().map(name).collect();
        Fault::at(path, format!("{word:?} is none of {}", known.join(", ")))
    })
}

impl Settings {
    /// How long after quota is reserved this AdmissionCheck passes, if the scenario says.
    pub fn admission_check_delay(&self, check: &str) -> Option<Time> {
        self.check_delays.get(check).copied().or(self.check_delay)
    }

    /// Changes only what the object sets.
    pub(super) fn apply(&mut self, object: &ManifestObject) -> Result<(), Fault> {
        if object.api_version != names::SIMULATION_VERSION {
            let cause = format!("this release reads {}", names::SIMULATION_VERSION);
            return Err(Fault::at("apiVersion", cause));
        }
        let spec: SimulationSpec = api::section(&object.body, "spec")?;
        if let Some(weights @ Weights { least_allocated, most_allocated, balanced }) = spec.scorers
        {
            if least_allocated.max(most_allocated).max(balanced) > MOST_WEIGHT {
                return Err(Fault::at("spec.scorers", format!("a weight is over {MOST_WEIGHT}")));
            }
            self.weights = weights;
        }
        if let Some(weights) = spec.scored_resources {
            if !(1..=MOST_WEIGHT).contains(weights.values().max().unwrap_or(&0)) {
                let cause = format!("the largest weight must be from 1 to {MOST_WEIGHT}");
                return Err(Fault::at("spec.scoredResources", cause));
            }
            self.scored_resources = weights;
        }
        if let Some(mut traces) = spec.traces {
            let folder = Path::new(&object.origin.source.name).parent().unwrap_or(Path::new(""));
            traces.iter_mut().for_each(|it| it.file = folder.join(&it.file));
            self.traces = traces;
        }
        if let Some(text) = spec.run_for {
            self.run_for = Some(text.parse().map_err(|it| Fault::at("spec.runFor", it))?);
        }
        if let Some(text) = spec.placement_timeout {
            let timeout = duration(&text).map_err(|it| Fault::at("spec.placementTimeout", it))?;
            self.placement_timeout = Some(timeout).filter(|it| *it > 0);
        }
        if let Some(word) = spec.free_quota {
            self.free_quota = choice("spec.freeQuota", &word, &FreeQuota::ALL, FreeQuota::name)?;
        }
        if let Some(word) = spec.on_unknown {
            self.policy.on_unknown =
                choice("spec.onUnknown", &word, &OnUnknown::ALL, OnUnknown::name)?;
        }
        if let Some(key) = spec.admission_taint_key {
            self.policy.admission_taint_key = key;
        }
        if let Some(patterns) = spec.skip_image_check {
            self.unchecked_images = ImagePatterns::new(&patterns.join(","));
        }
        if let Some(text) = spec.admission_check_delay {
            let delay = duration(&text).map_err(|it| Fault::at("spec.admissionCheckDelay", it))?;
            self.check_delay = Some(delay);
        }
        for (check, text) in spec.admission_check_delays {
            let fault = |cause| Fault::at(&format!("spec.admissionCheckDelays.{check}"), cause);
            self.check_delays.insert(check.clone(), duration(&text).map_err(fault)?);
        }
        Ok(())
    }
}
