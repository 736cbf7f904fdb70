//! Reading Kueue's queues, flavors and priority classes, in either API version.

mod sharing;

use std::collections::{BTreeMap, BTreeSet};

use kube::{ResourceExt, api::DynamicObject};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

pub use self::sharing::decode_cohort;
use super::{Decoded, OtherFields, decode_at, is_true, names, section, unsupported};
use crate::model::{
    self, ClusterQueue, Flavor, Fungibility, LabelSelector, Labels, LocalQueue,
    OPT_IN_TAINTS_ANNOTATION, PreemptionPolicy, Quantity, QueueingStrategy, ReclaimPolicy,
    StopPolicy, Taint, Toleration, WhenCanBorrow, WhenCanPreempt, unknown_values,
};

/// A kind of node that quota is counted for.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct FlavorSpec {
    /// The labels of these nodes. A released pod tolerates a taint of each key and value.
    node_labels: Labels,
    /// Only a Workload that tolerates these gets the flavor.
    node_taints: Vec<Taint>,
    /// Added to released pods.
    tolerations: Vec<Toleration>,
    #[serde(flatten)]
    other: OtherFields,
}

pub fn decode_flavor(object: &DynamicObject) -> Decoded<Flavor> {
    let spec: FlavorSpec = section(object, "spec")?;
    let fixed_pool = object.annotations().get(names::FIXED_POOL_ANNOTATION);
    let opt_in = object.annotations().get(OPT_IN_TAINTS_ANNOTATION);
    let lacking = [
        unsupported("spec", &spec.other),
        unknown_values::in_taints("spec.nodeTaints", &spec.node_taints),
        unknown_values::in_tolerations("spec.tolerations", &spec.tolerations),
    ];
    Ok(Flavor {
        name: object.name_any(),
        node_labels: spec.node_labels,
        node_taints: spec.node_taints,
        tolerations: spec.tolerations,
        // A misspelt value must not open the flavor to every pod.
        has_opt_in_taints: opt_in.map(|it| !it.trim().eq_ignore_ascii_case("false")),
        topology: spec.other.get("topologyName").and_then(Value::as_str).map(String::from),
        is_fixed_pool: fixed_pool.is_some_and(|it| is_true(it)),
        fixed_pool_annotation: fixed_pool.cloned(),
        unsupported: lacking.concat(),
    })
}

/// A pool of quota and the rules for sharing it.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClusterQueueSpec {
    /// Each group's resources are taken from one of its flavors, tried in order.
    resource_groups: Vec<ResourceGroupSpec>,
    /// The namespaces that may use the queue: all if empty, none if absent.
    namespace_selector: Option<LabelSelector>,
    /// Whether a Workload that does not fit blocks those behind it (StrictFIFO).
    #[schemars(with = "QueueingStrategy", extend("default" = "BestEffortFIFO"))]
    queueing_strategy: Option<String>,
    /// Hold admits nothing more; HoldAndDrain also evicts what is admitted.
    #[schemars(with = "StopPolicy")]
    stop_policy: Option<String>,
    preemption: Preemption,
    /// Queues of one cohort borrow the quota that the others do not use.
    cohort_name: Option<String>,
    /// What cohortName is called in v1beta1.
    cohort: Option<String>,
    flavor_fungibility: FlavorFungibility,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Preemption {
    /// Which admitted Workloads may be evicted for one that does not fit.
    #[schemars(with = "PreemptionPolicy")]
    within_cluster_queue: Option<String>,
    /// Whom it may evict from queues that borrow: Never, LowerPriority or Any.
    reclaim_within_cohort: Option<String>,
    borrow_within_cohort: Option<BorrowWithinCohort>,
    #[serde(flatten)]
    other: OtherFields,
}

/// Whom it may evict from queues that borrow, in order to borrow itself.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct BorrowWithinCohort {
    /// Never or LowerPriority.
    policy: Option<String>,
    /// The highest priority that may be evicted for that.
    max_priority_threshold: Option<i32>,
    #[serde(flatten)]
    other: OtherFields,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct FlavorFungibility {
    /// MayStopSearch, the default, or TryNextFlavor.
    when_can_borrow: Option<String>,
    /// MayStopSearch, or TryNextFlavor, the default.
    when_can_preempt: Option<String>,
    /// If both are TryNextFlavor: BorrowingOverPreemption, the default, or PreemptionOverBorrowing.
    preference: Option<String>,
    #[serde(flatten)]
    other: OtherFields,
}

/// The fields and values of a queue that the embedded admitter lacks.
struct UnsupportedSettings(BTreeSet<String>);

impl UnsupportedSettings {
    /// Looks an enum value up in `known`. An unknown one, as from a later Kueue, is recorded and
    /// gives the default, so that the queue stays readable.
    fn choice<T: Copy + Default>(
        &mut self,
        path: &str,
        word: &Option<String>,
        known: &[(&str, T)],
    ) -> T {
        self.known_choice(path, word, known).unwrap_or_default()
    }

    /// Like [`Self::choice`], but `None` for an unknown value.
    fn known_choice<T: Copy + Default>(
        &mut self,
        path: &str,
        word: &Option<String>,
        known: &[(&str, T)],
    ) -> Option<T> {
        let Some(word) = word.as_deref().filter(|it| !it.is_empty()) else {
            return Some(T::default());
        };
        let found = known.iter().find(|it| it.0 == word);
        if found.is_none() {
            self.0.insert(unknown_values::setting(&format!("spec.{path}"), word));
        }
        found.map(|it| it.1)
    }

    /// If it is unknown, no pod is deleted for work that may be stuck behind other work.
    fn strategy(&mut self, word: &Option<String>) -> QueueingStrategy {
        use QueueingStrategy::*;
        let known = [("BestEffortFIFO", BestEffortFifo), ("StrictFIFO", StrictFifo)];
        self.known_choice("queueingStrategy", word, &known).unwrap_or(StrictFifo)
    }

    /// If it is unknown, nothing is admitted and nothing evicted.
    fn stop_policy(&mut self, word: &Option<String>) -> StopPolicy {
        use StopPolicy::{Hold, HoldAndDrain};
        let known = [("None", StopPolicy::None), ("Hold", Hold), ("HoldAndDrain", HoldAndDrain)];
        self.known_choice("stopPolicy", word, &known).unwrap_or(Hold)
    }

    fn within_cluster_queue(&mut self, spec: &Preemption) -> PreemptionPolicy {
        use PreemptionPolicy::*;
        let known = [
            ("Never", Never),
            ("LowerPriority", LowerPriority),
            ("LowerOrNewerEqualPriority", LowerOrNewerEqualPriority),
        ];
        self.choice("preemption.withinClusterQueue", &spec.within_cluster_queue, &known)
    }

    fn fungibility(&mut self, spec: &FlavorFungibility) -> Fungibility {
        self.0.extend(unsupported("spec.flavorFungibility", &spec.other));
        let (stop, go_on) = (WhenCanBorrow::MayStopSearch, WhenCanBorrow::TryNextFlavor);
        let known = [("MayStopSearch", stop), ("Borrow", stop), ("TryNextFlavor", go_on)];
        let when_can_borrow =
            self.choice("flavorFungibility.whenCanBorrow", &spec.when_can_borrow, &known);

        let (stop, go_on) = (WhenCanPreempt::MayStopSearch, WhenCanPreempt::TryNextFlavor);
        let known = [("MayStopSearch", stop), ("Preempt", stop), ("TryNextFlavor", go_on)];
        let when_can_preempt =
            self.choice("flavorFungibility.whenCanPreempt", &spec.when_can_preempt, &known);

        let known = [("BorrowingOverPreemption", false), ("PreemptionOverBorrowing", true)];
        let prefers_preemption =
            self.choice("flavorFungibility.preference", &spec.preference, &known);
        Fungibility { when_can_borrow, when_can_preempt, prefers_preemption }
    }

    fn reclaim(&mut self, spec: &Preemption) -> ReclaimPolicy {
        use ReclaimPolicy::*;
        self.0.extend(unsupported("spec.preemption", &spec.other));
        let known = [("Never", Never), ("LowerPriority", LowerPriority), ("Any", Any)];
        self.choice("preemption.reclaimWithinCohort", &spec.reclaim_within_cohort, &known)
    }

    fn resource_groups(&mut self, specs: Vec<ResourceGroupSpec>) -> Vec<model::ResourceGroup> {
        let flavors = specs.iter().flat_map(|it| &it.flavors);
        for quota in flavors.flat_map(|it| &it.resources) {
            self.0.extend(unsupported("spec.resourceGroups[].flavors[].resources[]", &quota.other));
        }
        let quota = |flavor: FlavorQuotaSpec| {
            let each = |field: fn(&ResourceQuota) -> Option<Quantity>| {
                flavor
                    .resources
                    .iter()
                    .filter_map(|it| Some((it.name.clone(), field(it)?)))
                    .collect()
            };
            model::FlavorQuota {
                nominal: each(|it| Some(it.nominal_quota)),
                borrowing_limit: each(|it| it.borrowing_limit),
                lending_limit: each(|it| it.lending_limit),
                flavor: flavor.name,
            }
        };
        let group = |group: ResourceGroupSpec| model::ResourceGroup {
            covered: group.covered_resources,
            flavors: group.flavors.into_iter().map(quota).collect(),
        };
        specs.into_iter().map(group).collect()
    }

    fn borrow_within_cohort(&mut self, preemption: &Preemption) -> Option<i32> {
        let spec = preemption.borrow_within_cohort.as_ref()?;
        self.0.extend(unsupported("spec.preemption.borrowWithinCohort", &spec.other));
        let known = [("Never", false), ("LowerPriority", true)];
        self.choice("preemption.borrowWithinCohort.policy", &spec.policy, &known)
            .then(|| spec.max_priority_threshold.unwrap_or(i32::MAX))
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ResourceGroupSpec {
    covered_resources: Vec<String>,
    flavors: Vec<FlavorQuotaSpec>,
}

#[derive(Deserialize, JsonSchema)]
struct FlavorQuotaSpec {
    name: String,
    resources: Vec<ResourceQuota>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ResourceQuota {
    name: String,
    nominal_quota: Quantity,
    /// The most that the queue may use beyond its nominal quota.
    #[serde(default)]
    #[schemars(with = "Quantity")]
    borrowing_limit: Option<Quantity>,
    /// The most of its nominal quota that other queues may use.
    #[serde(default)]
    #[schemars(with = "Quantity")]
    lending_limit: Option<Quantity>,
    #[serde(flatten)]
    other: OtherFields,
}

pub fn decode_cluster_queue(object: &DynamicObject) -> Decoded<ClusterQueue> {
    let mut spec: ClusterQueueSpec = section(object, "spec")?;
    let mut lacking = UnsupportedSettings(BTreeSet::new());
    let weight = lacking.weight(&mut spec.other)?;
    let orders_by_usage = lacking.orders_by_usage(&mut spec.other)?;
    lacking.0.extend(unsupported("spec", &spec.other));
    let rules = spec.namespace_selector.iter().flat_map(|it| &it.match_expressions);
    let path = "spec.namespaceSelector.matchExpressions";
    lacking.0.extend(unknown_values::in_requirements(path, rules));

    Ok(ClusterQueue {
        name: object.name_any(),
        groups: lacking.resource_groups(spec.resource_groups),
        namespace_selector: spec.namespace_selector,
        strategy: lacking.strategy(&spec.queueing_strategy),
        stop_policy: lacking.stop_policy(&spec.stop_policy),
        preemption: lacking.within_cluster_queue(&spec.preemption),
        cohort: [spec.cohort_name, spec.cohort].into_iter().flatten().find(|it| !it.is_empty()),
        reclaim: lacking.reclaim(&spec.preemption),
        borrow_within_cohort: lacking.borrow_within_cohort(&spec.preemption),
        fungibility: lacking.fungibility(&spec.flavor_fungibility),
        weight,
        orders_by_usage,
        admission_checks: admission_checks(&object.data["spec"]),
        checks_on_flavors: checks_on_flavors(&object.data["spec"]),
        admits_concurrently: object.data["spec"]["concurrentAdmissionPolicy"].is_object(),
        unsupported: lacking.0.into_iter().collect(),
    })
}

/// v1beta1 also has a plain list of names.
fn admission_checks(spec: &Value) -> Vec<String> {
    let lists = [&spec["admissionChecks"], &spec["admissionChecksStrategy"]["admissionChecks"]];
    let entries = lists.into_iter().filter_map(Value::as_array).flatten();
    entries.filter_map(|it| it.as_str().or(it["name"].as_str())).map(String::from).collect()
}

fn checks_on_flavors(spec: &Value) -> BTreeMap<String, Vec<String>> {
    let rules = spec["admissionChecksStrategy"]["admissionChecks"].as_array().into_iter().flatten();
    let limit = |rule: &Value| {
        let flavors = Vec::deserialize(&rule["onFlavors"]).ok().filter(|it| !it.is_empty())?;
        Some((rule["name"].as_str()?.into(), flavors))
    };
    rules.filter_map(limit).collect()
}

/// The node labels of a Topology's levels, from the highest to the lowest.
pub fn decode_topology(object: &DynamicObject) -> Decoded<Vec<String>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Level {
        node_label: String,
    }
    let levels: Vec<Level> = decode_at("spec.levels", &object.data["spec"]["levels"])?;
    Ok(levels.into_iter().map(|it| it.node_label).collect())
}

/// The controller that answers for an AdmissionCheck.
pub fn decode_admission_check(object: &DynamicObject) -> Decoded<String> {
    Ok(object.data["spec"]["controllerName"].as_str().unwrap_or_default().into())
}

/// A namespace's way into a ClusterQueue.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct LocalQueueSpec {
    cluster_queue: String,
    /// Hold admits nothing more; HoldAndDrain also evicts what is admitted.
    #[schemars(with = "StopPolicy")]
    stop_policy: Option<String>,
    #[serde(flatten)]
    other: OtherFields,
}

pub fn decode_local_queue(object: &DynamicObject) -> Decoded<LocalQueue> {
    let mut spec: LocalQueueSpec = section(object, "spec")?;
    let mut lacking = UnsupportedSettings(BTreeSet::new());
    let weight = lacking.weight(&mut spec.other)?;
    lacking.0.extend(unsupported("spec", &spec.other));
    Ok(LocalQueue {
        uid: object.uid().unwrap_or_default(),
        namespace: object.namespace().unwrap_or_default(),
        name: object.name_any(),
        cluster_queue: spec.cluster_queue,
        weight,
        consumed: sharing::consumed(object),
        stop_policy: lacking.stop_policy(&spec.stop_policy),
        unsupported: lacking.0.into_iter().collect(),
    })
}

/// A priority for queueing that leaves a pod's own priority alone.
#[derive(Deserialize, JsonSchema)]
pub(super) struct PriorityClassBody {
    value: i32,
    #[serde(rename = "description")]
    _description: Option<String>,
}

pub fn decode_priority_class(object: &DynamicObject) -> Decoded<i32> {
    Ok(decode_at::<PriorityClassBody>("", &object.data)?.value)
}

#[cfg(test)]
mod tests;
