//! What a pod asks for with Kueue's labels and annotations, besides its queue, group and priority.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Labels;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodOptions {
    /// The longest that its Workload may stay admitted, in seconds.
    pub time_limit: Option<i32>,
    /// The controllers that must let it go before it is admitted.
    pub admission_gated_by: Option<String>,
    /// The name of a Workload that someone else creates for it.
    pub prebuilt_workload: Option<String>,
    /// Whether its group queues before all the members exist.
    pub fast_admission: bool,
    /// Whether its group never finishes, so that a member that succeeds is replaced too.
    pub serving: bool,
    /// What it says of whether its group may go on once every member has ended.
    pub retriable: Option<bool>,
    /// The name of its pod set.
    pub role: Option<String>,
    /// How many members of its group may be unready while the group counts as ready.
    pub most_not_ready: usize,
    /// Its position among the topology domains of its pod set.
    pub rank: Option<usize>,
    /// The annotations that its Workload gets too.
    pub workload_annotations: Labels,
    /// A value that Kueue's webhook would have refused, and that cannot safely be ignored.
    pub invalid: Option<String>,
    /// A sentence for each setting that has no effect here.
    pub ignored: Vec<String>,
}

/// How close together a pod set's pods must be: Kueue's `topologyRequest`. A level is the key of a
/// node label.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Topology {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preferred: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconstrained: Option<bool>,
    /// Pod sets of one such name share a domain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_set_group_name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_set_slice_required_topology: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod_set_slice_size: Option<i32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub podset_slice_required_topology_constraints: Vec<Value>,
}

impl Topology {
    /// Whether it asks for topology-aware scheduling, and so rules out other flavors.
    pub fn is_explicit(&self) -> bool {
        *self != Self { pod_set_group_name: self.pod_set_group_name.clone(), ..Self::default() }
    }

    /// What it asks for that simulations and forecasts leave out.
    pub fn unmodelled(&self) -> Option<String> {
        let Self { required, preferred, unconstrained, .. } = self.clone();
        let has_more = *self != Self { required, preferred, unconstrained, ..Self::default() };
        has_more.then(|| "a topology request with slices or a pod set group".into())
    }

    /// `None` if it asks for nothing.
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| self.into())
    }
}
