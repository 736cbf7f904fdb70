//! Flavors and queues.

use std::collections::BTreeMap;

use schemars::JsonSchema;

use super::{
    Admission, Amounts, LabelSelector, Labels, NodeLabels, NodeSelectorTerm, Quantity, Requirement,
    Taint, Template, Toleration, Weight, tolerated,
};

/// On a ResourceFlavor: a pod must tolerate its `nodeTaints` even if they repeat its labels.
pub const OPT_IN_TAINTS_ANNOTATION: &str = "tollgate.dev/opt-in-taints";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flavor {
    pub name: String,
    pub node_labels: Labels,
    pub node_taints: Vec<Taint>,
    pub tolerations: Vec<Toleration>,
    /// What [`OPT_IN_TAINTS_ANNOTATION`] says, if it is set.
    pub has_opt_in_taints: Option<bool>,
    /// The name of its Topology.
    pub topology: Option<String>,
    /// Whether an administrator has said that no autoscaler adds nodes to it.
    pub is_fixed_pool: bool,
    /// The annotation that says so or not, as written.
    pub fixed_pool_annotation: Option<String>,
    /// Fields that are set and that the embedded admitter lacks.
    pub unsupported: Vec<String>,
}

impl Flavor {
    pub fn is_topology_aware(&self) -> bool {
        self.topology.is_some()
    }

    /// Why Kueue would skip this flavor for a Workload with this template, if it would.
    ///
    /// Like Kueue 0.19, this looks only at the keys of the flavor's own labels and lets the
    /// flavor's tolerations cancel its taints. Older versions skip more, never less.
    pub fn mismatch(&self, template: &Template) -> Option<String> {
        let name = &self.name;
        if let Some(taint) = self.untolerated_taints(template).next() {
            return Some(format!("flavor {name} has the untolerated taint {taint}"));
        }
        let labels = &self.node_labels;
        let agrees = |(key, wanted)| labels.get(key).is_none_or(|value| value == wanted);
        let selected = template.node_selector.iter().all(agrees);
        let holds = |it: &Requirement| !labels.contains_key(&it.key) || it.matches(labels);
        let allows = |term: &NodeSelectorTerm| term.match_expressions.iter().all(holds);
        let affine = template.terms.is_empty() || template.terms.iter().any(allows);
        (!selected || !affine)
            .then(|| format!("flavor {name} does not match the node selector or affinity"))
    }

    fn untolerated_taints(&self, template: &Template) -> impl Iterator<Item = &Taint> {
        let is_tolerated =
            |it| tolerated(it, &template.tolerations) || tolerated(it, &self.tolerations);
        self.node_taints.iter().filter(move |it| it.blocks_scheduling() && !is_tolerated(it))
    }

    /// Whether this taint of the flavor is one that a pod must opt in to.
    pub fn is_reserved_by(&self, taint: &Taint) -> bool {
        let repeats_label = self.node_labels.get(&taint.key) == Some(&taint.value);
        (!repeats_label || self.has_opt_in_taints == Some(true))
            && !tolerated(taint, &self.tolerations)
    }

    /// Why the pod may not be released to an annotated flavor, whatever its Workload was given.
    pub fn missing_opt_in(&self, pod: &Template, admission_key: &str) -> Option<String> {
        let taint = self.untolerated_taints(pod).find(|it| it.key != admission_key);
        let taint = taint.filter(|_| self.has_opt_in_taints == Some(true))?;
        Some(format!("Flavor {} is only for pods that tolerate {taint}", self.name))
    }

    /// A warning if Kueue would keep the pod from this flavor and Tollgate does not. A flavor that
    /// has the annotation or lists the admission taint was written for Tollgate, and gets none.
    pub fn waived_taint(&self, pod: &Template, admission_key: &str) -> Option<String> {
        let is_deliberate = self.has_opt_in_taints.is_some()
            || self.node_taints.iter().any(|it| it.key == admission_key);
        if is_deliberate || self.untolerated_taints(pod).any(|it| self.is_reserved_by(it)) {
            return None;
        }
        let (name, taint) = (&self.name, self.untolerated_taints(pod).next()?);
        Some(format!(
            "Flavor {name} is open to pods that do not tolerate {taint}, as that repeats its label. \
             Annotate it with {OPT_IN_TAINTS_ANNOTATION}=true to keep them out as Kueue does, or with false to keep this"
        ))
    }

    pub fn includes(&self, node_labels: &NodeLabels) -> bool {
        self.node_labels.iter().all(|(key, value)| node_labels.get(key) == Some(value))
    }
}

impl Template {
    /// Also tolerates the admission taint and each taint of `flavors` that admission opens by
    /// itself. Any other taint stays what it is in Kueue: something that a pod must opt in to.
    pub fn tolerating(&self, flavors: &[&Flavor], admission_key: &str) -> Self {
        let mut template = self.clone();
        for flavor in flavors {
            for taint in &flavor.node_taints {
                let opened = taint.key == admission_key || !flavor.is_reserved_by(taint);
                if opened && !tolerated(taint, &template.tolerations) {
                    template.tolerations.push(Toleration::equal(taint));
                }
            }
        }
        template
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
pub enum QueueingStrategy {
    #[default]
    #[schemars(rename = "BestEffortFIFO")]
    BestEffortFifo,
    #[schemars(rename = "StrictFIFO")]
    StrictFifo,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
pub enum StopPolicy {
    #[default]
    None,
    Hold,
    HoldAndDrain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, JsonSchema)]
pub enum PreemptionPolicy {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct FlavorQuota {
    pub flavor: String,
    pub nominal: Amounts,
    /// A resource that is absent from these has no such limit.
    pub borrowing_limit: Amounts,
    pub lending_limit: Amounts,
}

/// Which Workloads of a cohort's other queues may be preempted while those queues borrow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ReclaimPolicy {
    #[default]
    Never,
    LowerPriority,
    Any,
}

/// What the search for a flavor does at one that fits only by borrowing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenCanBorrow {
    #[default]
    MayStopSearch,
    TryNextFlavor,
}

/// What it does at one that fits only by preempting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WhenCanPreempt {
    MayStopSearch,
    #[default]
    TryNextFlavor,
}

/// A ClusterQueue's `flavorFungibility`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Fungibility {
    pub when_can_borrow: WhenCanBorrow,
    pub when_can_preempt: WhenCanPreempt,
    /// Whether `preference` is PreemptionOverBorrowing. It applies if no flavor stops the search.
    pub prefers_preemption: bool,
}

/// Resources that share one choice of flavor.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ResourceGroup {
    pub covered: Vec<String>,
    /// In order of preference.
    pub flavors: Vec<FlavorQuota>,
}

impl ResourceGroup {
    pub fn flavor_names(&self) -> impl Iterator<Item = &String> {
        self.flavors.iter().map(|it| &it.flavor)
    }

    pub fn share_of(&self, demand: &Amounts) -> Amounts {
        let mut share = demand.clone();
        share.retain(|resource, _| self.covered.contains(resource));
        share
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterQueue {
    pub name: String,
    pub groups: Vec<ResourceGroup>,
    /// `None` admits from no namespace; an empty selector from all.
    pub namespace_selector: Option<LabelSelector>,
    pub strategy: QueueingStrategy,
    pub stop_policy: StopPolicy,
    pub preemption: PreemptionPolicy,
    pub cohort: Option<String>,
    pub reclaim: ReclaimPolicy,
    /// The highest priority that it may preempt in other queues while it borrows, if any.
    pub borrow_within_cohort: Option<i32>,
    pub fungibility: Fungibility,
    pub weight: Weight,
    /// Whether its `admissionScope` serves the LocalQueue that has used least first.
    pub orders_by_usage: bool,
    /// The names of its AdmissionChecks, whichever flavors they are for.
    pub admission_checks: Vec<String>,
    /// The flavors of each check that is only for some.
    pub checks_on_flavors: BTreeMap<String, Vec<String>>,
    /// Whether Kueue tries each flavor with a variant of the Workload.
    pub admits_concurrently: bool,
    /// Fields that are set and that the embedded admitter lacks.
    pub unsupported: Vec<String>,
}

impl ClusterQueue {
    pub fn quotas(&self) -> impl Iterator<Item = &FlavorQuota> {
        self.groups.iter().flat_map(|group| &group.flavors)
    }

    /// The AdmissionChecks that a Workload with these flavors has to pass.
    pub fn checks_for<'a>(
        &self,
        flavors: impl IntoIterator<Item = &'a String, IntoIter: Clone>,
    ) -> impl Iterator<Item = &String> {
        let flavors = flavors.into_iter();
        self.admission_checks.iter().filter(move |check| {
            let only = self.checks_on_flavors.get(*check);
            only.is_none_or(|only| flavors.clone().any(|it| only.contains(it)))
        })
    }

    pub fn covers(&self, resource: &str) -> bool {
        self.groups.iter().any(|group| group.covered.iter().any(|it| it == resource))
    }

    /// What this queue charges for `count` pods: their requests, and themselves if it covers `pods`.
    pub fn demand(&self, template: &Template, count: i32) -> Amounts {
        let mut demand = template.requests();
        if self.covers("pods") {
            demand.insert("pods".into(), Quantity::units(1));
        }
        demand.retain(|resource, amount| *amount > Quantity::ZERO || self.covers(resource));
        demand.values_mut().for_each(|amount| *amount = amount.times(count));
        demand
    }

    /// The resource groups that cover some of `demand`.
    pub fn groups_for(&self, demand: &Amounts) -> impl Iterator<Item = &ResourceGroup> {
        self.groups.iter().filter(|it| !it.share_of(demand).is_empty())
    }

    /// Charges `demand` to the first flavor of each resource group that `is_chosen`.
    pub fn charge(&self, demand: &Amounts, is_chosen: impl Fn(&String) -> bool) -> Admission {
        let share = |group: &ResourceGroup| {
            Some((group.flavor_names().find(|it| is_chosen(it))?.clone(), group.share_of(demand)))
        };
        let usage = self.groups.iter().filter_map(share).collect();
        Admission { cluster_queue: self.name.clone(), usage, assignments: vec![] }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LocalQueue {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub cluster_queue: String,
    pub stop_policy: StopPolicy,
    pub weight: Weight,
    /// Its decayed past usage, which Kueue records for admission fair sharing.
    pub consumed: Amounts,
    /// Fields that are set and that the embedded admitter lacks.
    pub unsupported: Vec<String>,
}
