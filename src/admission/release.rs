//! What to add to a pod whose Workload has been admitted.

use std::collections::BTreeMap;

use super::{PendingPod, dispatched, notice, reason};
use crate::{
    compat::Image,
    model::{
        ADMISSION_GATE, AddedPlacement, Admission, Flavor, Labels, NodeSelectorTerm, Notice, Pod,
        Template, Toleration, Workload,
    },
    placement::{
        ClusterSnapshot, Enforcement, NodeEvaluator, Placement, PodSetRequest,
        admission_tolerations, belongs, flavor_tolerations, select_also,
    },
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Release {
    pub flavors: Vec<String>,
    /// Only those that the pod lacks.
    pub tolerations: Vec<Toleration>,
    /// Set if the pod has our gate.
    pub ungating: Option<Ungating>,
    /// Why the images are not known to run, if they are not.
    pub why_unknown: Option<String>,
    /// A sign that they will not run.
    pub doubt: Option<String>,
    /// The names that the images get, by those that they have. Empty unless they are to be pinned.
    pub pins: BTreeMap<String, String>,
    /// Whether every image is exempt from the check.
    pub unchecked: bool,
    /// Admission checks ask for these labels and annotations.
    pub labels: Labels,
    pub annotations: Labels,
    /// Whether the pod gets labels that name its queues.
    pub labels_queues: bool,
    /// Warnings about this pod.
    pub warnings: Vec<Notice>,
    /// Warnings about an image or a node, which are the same for many pods.
    pub shared_warnings: Vec<Notice>,
}

/// A gated pod's placement rules as they are to be, its own included.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ungating {
    pub node_selector: Labels,
    pub terms: Vec<NodeSelectorTerm>,
    pub added: AddedPlacement,
}

/// Tolerations for the node classes that have become known to run a pod since its release.
pub fn new_class_tolerations(
    pod: &Pod,
    snapshot: ClusterSnapshot<'_>,
    images: &[Image],
) -> Vec<Toleration> {
    if pod.added_placement.is_some() || snapshot.enforcement_for(pod) != Enforcement::Tolerations {
        return vec![];
    }
    let key = &snapshot.policy.admission_taint_key;
    let flavors = pod.released_towards.iter().map(|it| snapshot.cluster.flavor(it));
    let Ok(flavors) = flavors.collect::<Result<Vec<_>, _>>() else { return vec![] };
    // Check each class as if the pod tolerated none yet.
    let mut unreleased = pod.template.clone();
    unreleased.tolerations.retain(|it| it.key != *key);
    match NodeEvaluator::new(snapshot, &unreleased, images).for_pod(pod).placement(&flavors, &[]) {
        Ok(Placement { tolerations, why_unknown: None, doubt: None, .. })
            if !flavors.is_empty() =>
        {
            let mut added = pod.template.lacking(&tolerations);
            added.retain(|it| it.key == *key && !it.takes_any_value());
            added
        }
        _ => vec![],
    }
}

/// What the pod needs of a node if it has this template.
pub fn request_of(
    snapshot: ClusterSnapshot,
    pod: &Pod,
    template: &Template,
    images: &[Image],
) -> PodSetRequest {
    let volumes = snapshot.cluster.volumes.of(pod);
    // One member stands for its pod set, whose other members have local volumes elsewhere.
    let volumes = if pod.group.is_some() { volumes.zonal() } else { volumes };
    PodSetRequest::new(snapshot, template, snapshot.enforcement_for(pod), images).mounting(&volumes)
}

impl Release {
    pub fn applied_to(&self, template: &Template) -> Template {
        let mut template = template.clone();
        template.tolerations.extend(self.tolerations.clone());
        if let Some(ungating) = &self.ungating {
            (template.node_selector, template.terms) =
                (ungating.node_selector.clone(), ungating.terms.clone());
        }
        template
    }

    pub fn verdict(&self) -> &'static str {
        match self.why_unknown {
            Some(_) => "Unknown",
            None if self.unchecked => "Skipped",
            None => "Compatible",
        }
    }
}

impl<'a> PendingPod<'a> {
    /// Checks the assigned flavors again: nodes and flavors may have changed since submission.
    pub fn release(&self, workload: &Workload, admission: &Admission) -> Result<Release, Notice> {
        self.check()?;
        let cluster = self.snapshot.cluster;
        if cluster.is_dispatched(workload) {
            return Err(dispatched::notice(workload));
        }

        let extra: Vec<_> = workload.pod_updates().flat_map(|it| it.tolerations.clone()).collect();
        let domain =
            admission.assignments.first().and_then(|it| it.domains.first()).map(|it| &it.0);
        let template = self.confined(workload, domain)?;
        let evaluator = NodeEvaluator::new(self.snapshot, &template, self.images).for_pod(self.pod);
        let (flavors, placement) = self.placement(&evaluator, admission, extra)?;

        let ungating = || self.ungating(&template, &flavors, &placement, domain.is_some());
        let mut release = Release {
            flavors: flavors.iter().map(|it| it.name.clone()).collect(),
            labels: workload.pod_updates().flat_map(|it| it.labels.clone()).collect(),
            annotations: workload.pod_updates().flat_map(|it| it.annotations.clone()).collect(),
            labels_queues: cluster.kueue.is_enabled("AssignQueueLabelsForPods", true),
            unchecked: self.images.is_empty(),
            tolerations: template.lacking(&placement.tolerations),
            ungating: self.pod.is_gated().then(ungating),
            ..Release::default()
        };

        if admission.usage.is_empty() {
            let message = format!(
                "The pod requests nothing that its queue counts, so it uses no quota. Released towards: {}",
                release.flavors.join(", ")
            );
            release.warnings.push(Notice::new(reason::NO_FLAVOR_ASSIGNED, message));
        }
        for (key, value) in workload.pod_updates().flat_map(|it| &it.node_selector) {
            if template.node_selector.get(key) != Some(value) {
                let message = format!(
                    "An admission check selects nodes with {key}={value}, but only a pod with the scheduling gate {ADMISSION_GATE} can be given that selector"
                );
                release.warnings.push(Notice::new(reason::NODE_SELECTOR_IGNORED, message));
            }
        }
        if self.pod.group.as_ref().is_some_and(|it| it.name.is_empty()) {
            let message =
                "The pod has a group's total count but no group name, so it was admitted alone";
            release.warnings.push(Notice::new(reason::INVALID_GROUP, message));
        }
        let key = &self.snapshot.policy.admission_taint_key;
        let waived = flavors.iter().filter_map(|it| it.waived_taint(&template, key));
        release.shared_warnings.extend(waived.map(|it| Notice::new(reason::TAINT_WAIVED, it)));
        release.shared_warnings.extend(self.unread_volumes());
        if let Some(failing_node) = placement.failing_node {
            let message =
                format!("A node without a taint of its own is open to the pod, and {failing_node}");
            release.shared_warnings.push(Notice::new(reason::UNTAINTED_NODE, message));
        }
        if let (Some(why), None) = (&placement.why_unknown, &self.pod.node) {
            let message = format!("Released without knowing that the images can run: {why}");
            release.shared_warnings.push(Notice::new(reason::UNKNOWN_COMPATIBILITY, message));
        }
        if let Some(doubt) = &placement.doubt {
            let message = format!("Released although the images may not run: {doubt}");
            release.warnings.push(Notice::new(reason::DOUBTFUL_COMPATIBILITY, message));
        }
        let (pins, not_pinned) = self.pins();
        release.warnings.extend(not_pinned);
        Ok(Release { why_unknown: placement.why_unknown, doubt: placement.doubt, pins, ..release })
    }

    /// What the pod needs of a node once it is released.
    pub fn request_after(&self, release: &Release) -> PodSetRequest {
        let template = release.applied_to(&self.pod.template);
        request_of(self.snapshot, self.pod, &template, self.images).within(&release.flavors)
    }

    /// The pod's template. If it is gated, also with the selectors of admission checks and topology.
    fn confined(&self, workload: &Workload, domain: Option<&Labels>) -> Result<Template, Notice> {
        let mut template = self.pod.template.clone();
        let selectors = workload.pod_updates().map(|it| &it.node_selector).chain(domain);
        for more in selectors.filter(|_| self.pod.is_gated()) {
            select_also(&mut template.node_selector, more).map_err(|why| {
                let message = format!("Its admission contradicts the pod's node selector: {why}");
                Notice::new(reason::NO_MATCHING_FLAVOR, message)
            })?;
        }
        Ok(template)
    }

    fn ungating(
        &self,
        confined: &Template,
        flavors: &[&Flavor],
        placement: &Placement,
        by_topology: bool,
    ) -> Ungating {
        let (pod, mut node_selector) = (self.pod, confined.node_selector.clone());
        node_selector.extend(flavors.iter().flat_map(|it| it.node_labels.clone()));
        let node_affinity = placement.term(&pod.id.uid);
        let new_keys =
            node_selector.keys().filter(|it| !pod.template.node_selector.contains_key(*it));
        let added = AddedPlacement {
            node_selector: new_keys.cloned().collect(),
            match_expressions: node_affinity.match_expressions.len(),
            match_fields: node_affinity.match_fields.len(),
            // Unless it is marked, Kueue would count the pod against its node a second time.
            topology: by_topology && pod.topology.is_none(),
        };
        Ungating { node_selector, terms: confined.terms_and(&node_affinity), added }
    }

    /// Whether a failed look-up, just after an upgrade, hides which node architectures fit.
    pub fn would_forget_platforms(&self, flavors: &[&Flavor]) -> bool {
        let cluster = self.snapshot.cluster;
        let nodes = cluster.nodes.values().filter(|it| belongs(it, flavors));
        let mut architectures = nodes.map(|it| it.labels.get("kubernetes.io/arch"));
        self.prior.predates_evidence
            && !cluster.gaps.unobserved.is_empty()
            && self.images.iter().any(|it| matches!(it.inspected, Some(Err(_))))
            && architectures.next().is_some_and(|first| architectures.any(|it| it != first))
    }

    fn placement(
        &self,
        evaluator: &NodeEvaluator<'_>,
        admission: &Admission,
        extra: Vec<Toleration>,
    ) -> Result<(Vec<&'a Flavor>, Placement), Notice> {
        let not_ready = |missing: &String| Notice::new(reason::QUEUE_NOT_READY, missing);
        let assigned = admission.usage.keys().map(|name| self.snapshot.cluster.flavor(name));
        let flavors = assigned.collect::<Result<Vec<_>, _>>().map_err(|it| not_ready(&it))?;
        let key = &self.snapshot.policy.admission_taint_key;
        if self.pod.node.is_some() {
            let admission = admission_tolerations(&flavors, key, None);
            let tolerations = [flavor_tolerations(&flavors, key), extra, admission].concat().into();
            let why_unknown = Some("the pod had a node before it was admitted".into());
            return Ok((flavors, Placement { tolerations, why_unknown, ..Placement::default() }));
        }
        if flavors.is_empty() {
            return self.options.as_ref().map_err(not_ready)?.without_assignment(evaluator, &extra);
        }
        if let Some(flavor) =
            flavors.iter().find(|it| it.is_topology_aware() && !self.pod.is_gated())
        {
            let message = format!(
                "Kueue assigned the topology-aware flavor {}, which needs the scheduling gate {ADMISSION_GATE}",
                flavor.name
            );
            return Err(Notice::new(reason::NO_MATCHING_FLAVOR, message));
        }
        if let Some(why) = flavors.iter().find_map(|it| it.missing_opt_in(&self.pod.template, key))
        {
            return Err(Notice::new(reason::NO_MATCHING_FLAVOR, why));
        }
        if self.would_forget_platforms(&flavors) {
            let message = "Waiting for the registry, as the flavor's nodes differ in architecture";
            return Err(Notice::new(reason::UNKNOWN_COMPATIBILITY, message));
        }
        match evaluator.placement(&flavors, &extra) {
            Ok(placement) => Ok((flavors, placement)),
            Err(obstacle) => Err(notice::blocked([(&flavors[..], &obstacle)])),
        }
    }
}
