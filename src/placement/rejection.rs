//! Why a filter rejects a node, and the rejections of many nodes grouped by reason.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{ClusterSnapshot, ImageFilter, NodeFilter, PodConstraints, belongs, footprint};
use crate::{
    compat::{Image, Verdict},
    model::{Amounts, Flavor, Node, Pod, Quantity, Taint, first_few},
};

const MOST_NAMES_PER_REASON: usize = 3;

/// One reason why a node cannot take a pod. Nothing is allocated until it is put into words.
#[derive(Clone, Copy)]
pub enum Rejection<'a> {
    NodeSelector { key: &'a str, wanted: &'a str, found: Option<&'a String> },
    NodeAffinity,
    VolumeAffinity,
    Taint(&'a Taint),
    Cordoned,
    MissingResource(&'a str),
    Insufficient { resource: &'a str, requested: Quantity, used: Quantity, allocatable: Quantity },
    Images(&'a ImageFilter<'a>, &'a Node),
}

/// The filter that a [`Rejection`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FilterKind {
    Selectors,
    Taints,
    Cordon,
    Resources,
    Images,
}

impl Rejection<'_> {
    pub fn kind(&self) -> FilterKind {
        match self {
            Self::NodeSelector { .. } | Self::NodeAffinity | Self::VolumeAffinity => {
                FilterKind::Selectors
            }
            Self::Taint(_) => FilterKind::Taints,
            Self::Cordoned => FilterKind::Cordon,
            Self::MissingResource(_) | Self::Insufficient { .. } => FilterKind::Resources,
            Self::Images(..) => FilterKind::Images,
        }
    }

    /// Whether the node would be too small even if it were empty.
    pub(super) fn exceeds_allocatable(&self) -> bool {
        matches!(self, Self::Insufficient { requested, allocatable, .. } if requested > allocatable)
    }

    /// Words that are the same for all nodes that fail in the same way.
    pub fn reason(&self) -> String {
        match *self {
            Self::NodeSelector { .. } | Self::NodeAffinity => {
                "outside the pod's node selector or affinity".into()
            }
            Self::VolumeAffinity => "the pod's volumes cannot be attached there".into(),
            Self::Taint(taint) => format!("the pod does not tolerate {taint}"),
            Self::Cordoned => "the node is cordoned".into(),
            Self::MissingResource(resource) => format!("the node has no {resource}"),
            Self::Insufficient { resource, requested, .. } => {
                let scope = if self.exceeds_allocatable() { "in all" } else { "free" };
                format!("too little {resource} {scope} for a request of {requested}")
            }
            Self::Images(filter, node) if filter.verdict(node) == Verdict::Incompatible => {
                "cannot run the pod's images".into()
            }
            Self::Images(filter, node) if filter.verdict(node) == Verdict::Doubtful => {
                "may not run the pod's images, and other nodes do".into()
            }
            Self::Images(..) => "not known to run the pod's images".into(),
        }
    }

    /// Like [`Self::reason`], with the details of this one node.
    pub fn message(&self) -> String {
        match *self {
            Self::NodeSelector { key, wanted, found } => {
                let found = found.map_or("lacks that label".into(), |it| format!("has {it}"));
                format!("the pod selects {key}={wanted}, and the node {found}")
            }
            Self::NodeAffinity => {
                "the node matches no term of the pod's required node affinity".into()
            }
            Self::Insufficient { resource, requested, used, allocatable } => format!(
                "{resource}: the pod needs {requested}, and {used} of the node's {allocatable} are taken"
            ),
            Self::Images(filter, node) => filter.why(node),
            Self::VolumeAffinity | Self::Taint(_) | Self::Cordoned | Self::MissingResource(_) => {
                self.reason()
            }
        }
    }
}

/// The nodes that could take a pod, and the others by reason, as in kube-scheduler's `FitError`.
#[derive(Default)]
pub struct FilterResults<'a> {
    pub feasible: Vec<&'a Node>,
    rejected: BTreeMap<String, (Option<FilterKind>, Vec<&'a Node>)>,
}

impl<'a> FilterResults<'a> {
    pub fn add(&mut self, node: &'a Node, rejection: Option<Rejection<'_>>) {
        let Some(rejection) = rejection else { return self.feasible.push(node) };
        let group = self.rejected.entry(rejection.reason());
        group.or_insert((Some(rejection.kind()), vec![])).1.push(node);
    }

    /// Adds a node that the caller rejects in its own words.
    pub fn reject(&mut self, node: &'a Node, reason: impl Into<String>) {
        self.rejected.entry(reason.into()).or_default().1.push(node);
    }

    pub fn first_rejected_by(&self, kind: FilterKind) -> Option<&'a Node> {
        self.rejected.values().find(|it| it.0 == Some(kind))?.1.first().copied()
    }

    /// Each reason with its nodes, the commonest first. Given a label, the feasible nodes too.
    pub fn by_reason(&self, feasible: Option<&'static str>) -> Vec<(&str, &[&'a Node])> {
        let rejected = self.rejected.iter().map(|(reason, (_, nodes))| (&**reason, &nodes[..]));
        let feasible = feasible.map(|label| (label, &self.feasible[..]));
        let mut groups: Vec<_> = rejected.chain(feasible).filter(|it| !it.1.is_empty()).collect();
        groups.sort_by_key(|&(reason, nodes)| (Reverse(nodes.len()), reason));
        groups
    }
}

/// Why the nodes of `flavors` have not taken a released pod: one line for each reason.
///
/// Free room is left out. It depends on every pod in the cluster, which only the scheduler watches.
pub fn unschedulable_reasons(
    snapshot: ClusterSnapshot<'_>,
    pod: &Pod,
    images: Option<&[Image]>,
    flavors: &[&Flavor],
) -> Vec<String> {
    let cluster = snapshot.cluster;
    let constraints =
        PodConstraints::within(cluster, &pod.template).mounting(&cluster.volumes.of(pod));
    let requests = footprint(&pod.template);
    let images = images.filter(|_| snapshot.uses_extender(pod));
    let names = flavors.iter().map(|it| it.name.clone()).collect();
    let key = (constraints.clone(), requests.clone(), images.map(<[_]>::to_vec), names);
    snapshot.memo.unschedulable_reasons.get_or_compute(key, || {
        let images = images.map(|it| ImageFilter::extender(snapshot, &constraints, &requests, it));
        let filter = NodeFilter::new(&constraints)
            .with_requests(&requests, Some(cluster))
            .with_images(images.as_ref());
        let mut results = FilterResults::default();
        for node in cluster.nodes.values().filter(|it| belongs(it, flavors)) {
            results.add(node, filter.rejection(node, &Amounts::new()));
        }
        results.by_reason(Some("open to the pod")).into_iter().map(name_nodes).collect()
    })
}

fn name_nodes((reason, nodes): (&str, &[&Node])) -> String {
    format!("{}: {reason}", first_few(MOST_NAMES_PER_REASON, nodes.iter().map(|it| &it.name)))
}
