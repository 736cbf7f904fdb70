//! The Kueue that is installed: what its configuration says, and what its Workload CRD can hold.

use std::collections::{BTreeMap, BTreeSet};

use jiff::SignedDuration;
use serde::Deserialize;
use serde_json::json;

use super::{
    AdmissionFairSharing, FairSharing, LabelSelector, ResourceSettings, Topology, WaitForPodsReady,
};

/// The limit of the newest Kueue, for a CRD that states none or cannot be read.
const MOST_POD_SETS: usize = 18;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Kueue {
    /// This and the schema are `None` if they do not exist or cannot be read.
    pub configuration: Option<KueueConfiguration>,
    pub schema: Option<WorkloadSchema>,
    /// Whether it serves only v1beta1. Without its schema, it is then taken for the oldest Kueue.
    pub is_old: bool,
}

/// Kueue's ConfigMap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KueueConfiguration {
    pub namespace: String,
    pub name: String,
    /// The integrations that it enables.
    pub frameworks: Vec<String>,
    pub feature_gates: BTreeMap<String, bool>,
    /// The keys of a pod's labels and annotations that its Workload gets too.
    pub labels_to_copy: Vec<String>,
    pub annotations_to_copy: Vec<String>,
    /// The namespaces in which its own queue label counts.
    pub managed_namespaces: Option<LabelSelector>,
    /// How long a job stays once Kueue has deactivated its Workload.
    pub retention_after_deactivation: Option<SignedDuration>,
    pub manages_jobs_without_queue_name: bool,
    pub resources: ResourceSettings,
    /// Each of these three is `None` if it is off, whether by the section or by a feature gate.
    pub fair_sharing: Option<FairSharing>,
    pub admission_fair_sharing: Option<AdmissionFairSharing>,
    pub wait_for_pods_ready: Option<WaitForPodsReady>,
    /// The paths of settings that would change admission, and that Tollgate does not model.
    pub unmodelled: Vec<String>,
    /// What is wrong in the sections on admission, by path. Such a section has its default.
    pub faults: Vec<String>,
}

impl KueueConfiguration {
    pub fn blocks_admission(&self) -> bool {
        self.wait_for_pods_ready.as_ref().is_some_and(|it| it.blocks_admission)
    }

    /// `default` is what Kueue does if the gate is not named.
    pub fn is_enabled(&self, gate: &str, default: bool) -> bool {
        self.feature_gates.get(gate).copied().unwrap_or(default)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkloadSchema {
    pub most_pod_sets: Option<usize>,
    /// Whether it keeps fields that it does not define, as the embedded admitter's does.
    pub keeps_unknown_fields: bool,
    pub has_time_limit: bool,
    pub topology_request_fields: BTreeSet<String>,
    /// Kueue publishes no version, so this is inferred from the schema.
    pub is_0_20_or_later: bool,
}

impl Kueue {
    /// `default` is what Kueue does if its configuration does not name the gate.
    pub fn is_enabled(&self, gate: &str, default: bool) -> bool {
        self.configuration.as_ref().map_or(default, |it| it.is_enabled(gate, default))
    }

    pub fn resources(&self) -> Option<&ResourceSettings> {
        self.configuration.as_ref().map(|it| &it.resources)
    }

    pub fn managed_namespaces(&self) -> Option<&LabelSelector> {
        self.configuration.as_ref()?.managed_namespaces.as_ref()
    }

    pub fn most_pod_sets(&self) -> usize {
        self.schema.as_ref().and_then(|it| it.most_pod_sets).unwrap_or(MOST_POD_SETS)
    }

    pub fn has_time_limits(&self) -> bool {
        self.schema.as_ref().map_or(!self.is_old, |it| it.has_time_limit)
    }

    pub fn has_topology_field(&self, field: &str) -> bool {
        let has = |it: &WorkloadSchema| {
            it.keeps_unknown_fields || it.topology_request_fields.contains(field)
        };
        self.schema.as_ref().map_or(!self.is_old, has)
    }

    /// The part of a request that its CRD would keep.
    pub fn supported(&self, topology: &Topology) -> Option<Box<Topology>> {
        let mut request = json!(topology);
        request.as_object_mut()?.retain(|field, _| self.has_topology_field(field));
        Topology::deserialize(request).ok()?.boxed()
    }

    /// Whether a pod that names no WorkloadPriorityClass gets the one called `default`.
    pub fn defaults_priority_class(&self) -> bool {
        let is_recent = self.schema.as_ref().is_some_and(|it| it.is_0_20_or_later);
        self.is_enabled("WorkloadPriorityClassDefaulting", is_recent)
    }
}
