//! The chain of node filters, after kube-scheduler's Filter plugins.

use std::{
    ops::ControlFlow::{self, Break, Continue},
    sync::{Arc, LazyLock},
};

use super::{ClusterSnapshot, NodeEvaluator, NodeScores, PodConstraints, Rejection};
use crate::{
    compat::{Image, ImageChecker, Verdict},
    model::{Amounts, Cluster, Node, Quantity, Taint, Toleration, tolerated},
};

/// A pod that tolerates this taint can be scheduled to a cordoned node.
pub(super) static CORDON: LazyLock<Taint> =
    LazyLock::new(|| Taint::no_schedule("node.kubernetes.io/unschedulable", ""));
static NOTHING: Amounts = Amounts::new();

type FilterFlow<'a> = ControlFlow<Rejection<'a>>;
/// Takes each rejection, and says whether the chain goes on.
type Reject<'r, 'a> = &'r mut dyn FnMut(Rejection<'a>) -> FilterFlow<'a>;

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

    /// The first reason why `node` cannot take the pod, if its other pods request `used`.
    pub fn rejection(self, node: &'a Node, used: &'a Amounts) -> Option<Rejection<'a>> {
        self.run(node, used, &mut Break).break_value()
    }

    /// Like [`Self::rejection`], but every reason.
    pub fn rejections(self, node: &'a Node, used: &'a Amounts) -> Vec<Rejection<'a>> {
        let mut all = Vec::new();
        let _ = self.run(node, used, &mut |rejection| {
            all.push(rejection);
            Continue(())
        });
        all
    }

    /// Whether `node` could take the pod if it were empty.
    pub fn accepts(self, node: &'a Node) -> bool {
        self.rejection(node, &NOTHING).is_none()
    }

    /// Whether the pod's selectors allow `node`. After a release, it must have the pod's devices too.
    pub fn selects(self, node: &'a Node) -> bool {
        self.selectors(node, &mut Break).is_continue()
            && self.devices(node, &mut Break).is_continue()
    }

    /// Whether neither a taint nor a cordon keeps the pod off `node`.
    pub(super) fn tolerates(self, node: &'a Node) -> bool {
        self.taints(node, &mut Break).is_continue()
    }

    /// The chain. Filters that rule a node out for good come before the one for free room, so the
    /// first rejection is the one to report.
    fn run(self, node: &'a Node, used: &'a Amounts, reject: Reject<'_, 'a>) -> FilterFlow<'a> {
        self.selectors(node, reject)?;
        self.taints(node, reject)?;
        self.devices(node, reject)?;
        let shortages = || shortages(self.requests, node, used, self.cluster);
        shortages().filter(Rejection::exceeds_allocatable).try_for_each(&mut *reject)?;
        if let Some(images) = self.images.filter(|it| it.rejects(node)) {
            reject(Rejection::Images(images, node))?;
        }
        shortages().filter(|it| !it.exceeds_allocatable()).try_for_each(reject)
    }

    fn selectors(self, node: &'a Node, reject: Reject<'_, 'a>) -> FilterFlow<'a> {
        let PodConstraints { node_selector, terms, volumes, .. } = self.constraints;
        for (key, wanted) in node_selector {
            let found = node.labels.get(key);
            if found != Some(wanted) {
                reject(Rejection::NodeSelector { key, wanted, found })?;
            }
        }
        if !terms.is_empty() && !terms.iter().any(|it| it.matches_node(&node.name, &node.labels)) {
            reject(Rejection::NodeAffinity)?;
        }
        if !volumes.iter().all(|it| it.allows(node)) {
            reject(Rejection::VolumeAffinity)?;
        }
        Continue(())
    }

    fn taints(self, node: &'a Node, reject: Reject<'_, 'a>) -> FilterFlow<'a> {
        let is_tolerated = |taint| match self.release {
            Some(added) => tolerated(taint, added) || self.constraints.may_tolerate(taint),
            None => self.constraints.tolerates(taint),
        };
        if node.cordoned && !is_tolerated(&CORDON) {
            reject(Rejection::Cordoned)?;
        }
        for taint in &node.taints {
            let counts = match self.release {
                Some(_) => taint.is_permanent(),
                // A cordon's taint comes and goes a little after the cordon. Report only one of them.
                None => taint.blocks_scheduling() && !(node.cordoned && *taint == *CORDON),
            };
            if counts && !is_tolerated(taint) {
                reject(Rejection::Taint(taint))?;
            }
        }
        Continue(())
    }

    /// A release decision ignores the pod's size, and asks only which extended resources it needs.
    fn devices(self, node: &'a Node, reject: Reject<'_, 'a>) -> FilterFlow<'a> {
        let needed = self.constraints.extended_resources.iter().filter(|_| self.release.is_some());
        let mut missing = needed.filter(|it| !node.allocatable.contains_key(*it));
        missing.try_for_each(|it| reject(Rejection::MissingResource(it)))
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
    pub(super) checker: ImageChecker<'a>,
    extender: Option<Arc<NodeScores>>,
}

impl<'a> ImageFilter<'a> {
    /// Rejects the nodes that are known to be unable to run the images.
    pub fn incompatible(checker: ImageChecker<'a>) -> Self {
        Self { checker, extender: None }
    }

    /// Rejects what the extender does, which can include nodes that it cannot judge.
    pub fn extender(
        snapshot: ClusterSnapshot<'a>,
        constraints: &PodConstraints,
        size: &Amounts,
        images: &'a [Image],
    ) -> Self {
        let evaluator =
            NodeEvaluator::with_constraints(snapshot, constraints.clone(), || size.clone(), images);
        Self { extender: Some(evaluator.node_scores()), ..evaluator.filter }
    }

    fn rejects(&self, node: &Node) -> bool {
        match &self.extender {
            Some(extender) => extender.score(&node.name).is_err(),
            None => self.verdict(node) == Verdict::Incompatible,
        }
    }

    pub(super) fn verdict(&self, node: &Node) -> Verdict {
        self.checker.verdict(node)
    }

    pub(super) fn why(&self, node: &Node) -> String {
        self.checker.why(node)
    }
}
