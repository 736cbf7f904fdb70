//! The chain of node filters, after kube-scheduler's Filter plugins.

use std::{
    iter::once_with,
    sync::{Arc, LazyLock},
};

use super::{ClusterSnapshot, NodeEvaluator, PodConstraints, Rejection, Shortlist};
use crate::{
    compat::{FeatureIndex, Image, Judge, Verdict},
    model::{Amounts, Cluster, Node, Quantity, Taint, Toleration, tolerated},
};

/// A pod that tolerates this taint can be scheduled to a cordoned node.
static CORDON: LazyLock<Taint> =
    LazyLock::new(|| Taint::no_schedule("node.kubernetes.io/unschedulable", ""));
static NOTHING: Amounts = Amounts::new();

/// Judges nodes for one pod. Selectors, taints and cordons always count; the rest is opt-in.
#[derive(Clone, Copy)]
pub struct NodeFilter<'a> {
    constraints: &'a PodConstraints,
    /// The tolerations that a release adds. Set if the question is where the pod could land later.
    release: Option<&'a [Toleration]>,
    requests: &'a Amounts,
    /// Knows which resources DRA provides.
    cluster: Option<&'a Cluster>,
    images: Option<&'a ImageFilter<'a>>,
}

impl<'a> NodeFilter<'a> {
    /// For where a scheduler could put the pod at this moment.
    pub fn new(constraints: &'a PodConstraints) -> Self {
        Self { constraints, release: None, requests: &NOTHING, cluster: None, images: None }
    }

    /// For where the pod could land at any time after its release. The taints for node conditions
    /// and the free room change while a pod waits, so neither rejects a node.
    pub(super) fn after_release(constraints: &'a PodConstraints, added: &'a [Toleration]) -> Self {
        Self { release: Some(added), ..Self::new(constraints) }
    }

    /// Also requires room for `requests`. With a `cluster`, DRA may provide what a node lacks.
    pub fn with_requests(self, requests: &'a Amounts, cluster: Option<&'a Cluster>) -> Self {
        Self { requests, cluster, ..self }
    }

    pub fn with_images(self, images: Option<&'a ImageFilter<'a>>) -> Self {
        Self { images, ..self }
    }

    /// Every reason why `node` cannot take the pod, if its other pods request `used`.
    ///
    /// The filters run lazily. Those that rule a node out for good come before the one for free
    /// room, so the first rejection is the one to report.
    pub fn rejections(
        self,
        node: &'a Node,
        used: &'a Amounts,
    ) -> impl Iterator<Item = Rejection<'a>> {
        let shortages = move || shortages(self.requests, node, used, self.cluster);
        self.selectors(node)
            .chain(self.taints(node))
            .chain(self.missing_resources(node))
            .chain(shortages().filter(Rejection::exceeds_allocatable))
            .chain(once_with(move || self.images?.rejection(node)).flatten())
            .chain(shortages().filter(|it| !it.exceeds_allocatable()))
    }

    /// The first reason why `node` could not take the pod even if it were empty.
    pub fn rejection(self, node: &'a Node) -> Option<Rejection<'a>> {
        self.rejections(node, &NOTHING).next()
    }

    pub fn accepts(self, node: &'a Node) -> bool {
        self.rejection(node).is_none()
    }

    /// Whether the node matches the pod's node selector and required node affinity.
    pub fn selects(self, node: &'a Node) -> bool {
        self.selectors(node).next().is_none()
    }

    fn selectors(self, node: &'a Node) -> impl Iterator<Item = Rejection<'a>> {
        let PodConstraints { node_selector, terms, .. } = self.constraints;
        let labels = node_selector.iter().filter_map(|(key, wanted)| {
            let found = node.labels.get(key);
            (found != Some(wanted)).then_some(Rejection::NodeSelector { key, wanted, found })
        });
        let affinity = once_with(|| {
            let matches = terms.iter().any(|term| term.matches_node(&node.name, &node.labels));
            (!terms.is_empty() && !matches).then_some(Rejection::NodeAffinity)
        });
        labels.chain(affinity.flatten())
    }

    fn taints(self, node: &'a Node) -> impl Iterator<Item = Rejection<'a>> {
        let is_tolerated = move |taint: &Taint| {
            tolerated(taint, self.release.unwrap_or_default()) || self.constraints.tolerates(taint)
        };
        // The cordon's taint follows `spec.unschedulable` with a delay. Either one rejects the pod.
        let counts = move |taint: &Taint| match self.release {
            Some(_) => taint.is_permanent(),
            None => taint.blocks_scheduling() && !(node.cordoned && *taint == *CORDON),
        };
        let cordon = (node.cordoned && !is_tolerated(&CORDON)).then_some(Rejection::Cordoned);
        let untolerated = node.taints.iter().filter(move |it| counts(it) && !is_tolerated(it));
        cordon.into_iter().chain(untolerated.map(Rejection::Taint))
    }

    /// A release decision does not look at the pod's size, only at which devices it needs.
    pub(super) fn missing_resources(self, node: &'a Node) -> impl Iterator<Item = Rejection<'a>> {
        let needed = self.release.map_or(&[][..], |_| &self.constraints.extended_resources);
        let missing = needed.iter().filter(|it| !node.allocatable.contains_key(*it));
        missing.map(|it| Rejection::MissingResource(it))
    }
}

/// The requests for which `node` has too little left. Like kube-scheduler, this leaves a resource
/// to DRA only on a node that does not advertise it.
pub(super) fn shortages<'a>(
    requests: &'a Amounts,
    node: &'a Node,
    used: &'a Amounts,
    cluster: Option<&'a Cluster>,
) -> impl Iterator<Item = Rejection<'a>> {
    requests.iter().filter_map(move |(resource, &requested)| {
        let allocatable = match node.allocatable.get(resource) {
            None if cluster.is_some_and(|it| it.is_dra_backed(resource)) => return None,
            amount => amount.copied().unwrap_or_default(),
        };
        let used = used.get(resource).copied().unwrap_or_default();
        (requested > Quantity::ZERO && used + requested > allocatable)
            .then_some(Rejection::Insufficient { resource, requested, used, allocatable })
    })
}

/// Rejects nodes for a pod's images. It belongs in a chain only where something enforces it.
pub struct ImageFilter<'a> {
    judge: Judge<'a>,
    features: &'a FeatureIndex,
    extender: Option<Arc<Shortlist>>,
}

impl<'a> ImageFilter<'a> {
    /// Rejects the nodes that are known to be unable to run the images.
    pub fn incompatible(images: &'a [Image], features: &'a FeatureIndex) -> Self {
        Self { judge: Judge::new(images), features, extender: None }
    }

    /// Rejects what the extender does, which can include nodes that it cannot judge.
    pub fn extender(
        snapshot: ClusterSnapshot<'a>,
        constraints: &PodConstraints,
        images: &'a [Image],
    ) -> Self {
        let evaluator = NodeEvaluator::with_constraints(snapshot, constraints.clone(), images);
        let extender = Some(evaluator.shortlist());
        Self { extender, ..Self::incompatible(images, snapshot.features) }
    }

    fn rejection(&'a self, node: &'a Node) -> Option<Rejection<'a>> {
        let is_rejected = match &self.extender {
            Some(extender) => extender.rating(&node.name).is_err(),
            None => self.is_incompatible(node),
        };
        is_rejected.then_some(Rejection::Images(self, node))
    }

    pub(super) fn is_incompatible(&self, node: &Node) -> bool {
        self.judge.verdict(&node.labels, self.features.of(&node.name)) == Verdict::Incompatible
    }

    pub(super) fn why(&self, node: &Node) -> String {
        self.judge.why(&node.labels, self.features.of(&node.name))
    }
}
