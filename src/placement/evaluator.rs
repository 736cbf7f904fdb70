//! Judges the nodes that releasing a pod towards some flavors would open to it.

use std::{
    cell::{LazyCell, OnceCell},
    sync::Arc,
};

use super::{
    ClusterSnapshot, Enforcement, ImageFilter, NodeAffinity, OnUnknown,
    constraints::PodConstraints, footprint, memo::Verdicts, node_selector::NodeSelection,
};
use crate::{
    compat::{Image, Verdict},
    model::{
        Amounts, Flavor, Labels, Node, NodeSelectorTerm, Pod, PodVolumes, Requirement, Template,
        Toleration,
    },
};

/// A node and its index in the cache of verdicts.
pub(super) type IndexedNode<'a> = (usize, &'a Node);

/// A safe way to release a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// Shared by all the pods that get this placement.
    pub tolerations: Arc<[Toleration]>,
    /// For a gated pod: what keeps it off the flavors' other nodes.
    pub node_affinity: NodeAffinity,
    /// For a gated pod: what keeps it off the unsuitable nodes that have yet to exist.
    pub label_rules: Arc<[Requirement]>,
    /// For a pod set: the same as a node selector, if one can say it.
    pub node_selection: Option<NodeSelection>,
    /// For a pod set that the selector leaves too little room: the same with the uncertain nodes.
    pub wider: Option<Arc<Self>>,
    /// Why the images are not known to run there, if they are not.
    pub why_unknown: Option<String>,
    /// A sign that they will not run on some node that the pod gets.
    pub doubt: Option<String>,
    /// Describes a node that cannot run the images, and that the pod can reach only because the
    /// node lacks its flavor's taint.
    pub failing_node: Option<String>,
    /// The flavors have nodes, but none that could take the pod as things stand.
    pub no_feasible_node: bool,
}

impl Placement {
    /// Whether the images are known to run on every node that the pod gets.
    pub fn is_compatible(&self) -> bool {
        self.why_unknown.is_none() && self.doubt.is_none()
    }

    /// All the affinity of a gated pod. See [`NodeAffinity::term`] for `seed`.
    pub fn term(&self, seed: &str) -> NodeSelectorTerm {
        let mut term = self.node_affinity.term(seed);
        term.match_expressions.extend(self.label_rules.iter().cloned());
        term
    }
}

/// Why there is no [`Placement`].
#[derive(Clone, Debug, PartialEq)]
pub enum Infeasible {
    Incompatible(String),
    Unknown(String),
    MixedClass(String),
    /// The node selector that a gated pod would get matches no node.
    Contradiction(String),
    /// The pool does not grow, and none of its nodes can take the pod.
    NoRoom(String),
    /// No node of a flavor can attach a volume of the pod, and no new one could.
    Volume(String),
}

impl Infeasible {
    pub fn why(&self) -> &str {
        let (Self::Incompatible(why)
        | Self::Unknown(why)
        | Self::MixedClass(why)
        | Self::NoRoom(why)
        | Self::Volume(why)
        | Self::Contradiction(why)) = self;
        why
    }
}

/// Evaluates the nodes for one pod. Its images are judged against each node at most once.
pub struct NodeEvaluator<'a> {
    pub(super) snapshot: ClusterSnapshot<'a>,
    pub(super) images: &'a [Image],
    pub(super) constraints: PodConstraints,
    pub volumes: PodVolumes,
    pub(super) enforcement: Enforcement,
    /// For a pod set: what each pod takes of a node, and how many there are.
    pub(super) pod_set: Option<(Amounts, i32)>,
    pub(super) filter: ImageFilter<'a>,
    verdicts: OnceCell<Verdicts>,
    pub(super) selected: OnceCell<Arc<[bool]>>,
    /// The numbers of the pod's kind in the memo, without the names of its images and with them.
    kinds: [OnceCell<u64>; 2],
}

impl<'a> NodeEvaluator<'a> {
    pub fn new(snapshot: ClusterSnapshot<'a>, template: &Template, images: &'a [Image]) -> Self {
        let constraints = PodConstraints::within(snapshot.cluster, template);
        Self::with_constraints(snapshot, constraints, || footprint(template), images)
    }

    pub(super) fn with_constraints(
        snapshot: ClusterSnapshot<'a>,
        mut constraints: PodConstraints,
        size: impl FnOnce() -> Amounts,
        images: &'a [Image],
    ) -> Self {
        if images.iter().any(Image::may_be_doubtful) {
            constraints.size = size();
        }
        Self {
            snapshot,
            images,
            constraints,
            volumes: PodVolumes::default(),
            enforcement: Enforcement::Tolerations,
            pod_set: None,
            filter: ImageFilter::incompatible(snapshot.checker(images)),
            verdicts: OnceCell::new(),
            selected: OnceCell::new(),
            kinds: Default::default(),
        }
    }

    pub fn by(self, enforcement: Enforcement) -> Self {
        Self { enforcement, kinds: Default::default(), selected: OnceCell::new(), ..self }
    }

    /// Takes the pod's volumes into account, and what will keep it off nodes.
    pub fn for_pod(self, pod: &Pod) -> Self {
        let (volumes, enforcement) =
            (self.snapshot.cluster.volumes.of(pod), self.snapshot.enforcement_for(pod));
        let pod_set = pod.pod_set_size.map(|count| (footprint(&pod.template), count));
        Self { constraints: self.constraints.mounting(&volumes), volumes, pod_set, ..self }
            .by(enforcement)
    }

    /// Whether the images and volumes suit every node, so that no flavor has to be ruled out.
    pub fn is_safe_anywhere(&self) -> bool {
        let is_safe = |indexed| match self.verdict(indexed) {
            Verdict::Compatible => true,
            Verdict::Unknown => self.snapshot.policy.on_unknown == OnUnknown::Admit,
            Verdict::Doubtful | Verdict::Incompatible => false,
        };
        let memo = &self.snapshot.memo.safe_anywhere;
        self.volumes.limits.is_empty()
            && memo.get_or_compute(self.anonymous_images(), || self.nodes().all(is_safe))
    }

    /// How to release the pod towards `flavors`, if it also gets the tolerations in `extra`.
    pub fn placement(
        &self,
        flavors: &[&Flavor],
        extra: &[Toleration],
    ) -> Result<Placement, Infeasible> {
        flavors.iter().try_for_each(|it| self.check_volumes(it))?;
        let memo = self.snapshot.memo;
        let memo_key = |has_names: bool| {
            let kind = self.kinds[usize::from(has_names)].get_or_init(|| {
                let images = if has_names { self.images.to_vec() } else { self.anonymous_images() };
                let constraints =
                    self.constraints.tolerating_only(&self.snapshot.taint_groups().taints);
                memo.number_of((self.enforcement, constraints, images))
            });
            (*kind, flavors.iter().map(|it| it.name.clone()).collect(), extra.to_vec())
        };
        let own = LazyCell::new(|| match self.enforcement {
            Enforcement::Tolerations => self.place_by_class(flavors, extra),
            _ => self.place_by_node(flavors, extra),
        });
        let is_plain =
            |it: &&Placement| it.is_compatible() && it.failing_node.is_none() && it.wider.is_none();
        let plain = || own.as_ref().ok().filter(is_plain).cloned();
        let by_name = || memo.placements.get_or_compute(memo_key(true), || (*own).clone());
        let shared = memo.anonymous_placements.get_or_compute(memo_key(false), plain);
        self.check_selection(flavors, shared.map_or_else(by_name, Ok)?)
    }

    fn anonymous_images(&self) -> Vec<Image> {
        self.images.iter().map(Image::anonymous).collect()
    }

    /// Applies `--on-unknown=hold`.
    pub(super) fn unless_held(&self, placement: Placement) -> Result<Placement, Infeasible> {
        match (&placement.why_unknown, self.snapshot.policy.on_unknown) {
            (Some(why), OnUnknown::Hold) => Err(Infeasible::Unknown(why.clone())),
            _ => Ok(placement),
        }
    }

    /// See [`PodConstraints::can_reach`]. A node that lacks the GPU of a claim is out of reach too.
    pub(super) fn can_reach(&self, node: &Node, added: &[Toleration]) -> bool {
        self.constraints.can_reach(node, added) && !self.filter.checker.lacks_gpu(node)
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = IndexedNode<'a>> + use<'a> {
        self.snapshot.cluster.nodes.values().enumerate()
    }

    /// The nodes that have just left the cluster.
    pub(super) fn departed(&self) -> impl Iterator<Item = IndexedNode<'a>> + use<'a> {
        (self.snapshot.cluster.nodes.len()..).zip(self.snapshot.cluster.gaps.departed.values())
    }

    pub(super) fn verdict(&self, (index, node): IndexedNode<'_>) -> Verdict {
        let verdicts = self.verdicts.get_or_init(|| {
            let unjudged = || self.snapshot.present_and_departed().map(|_| None.into()).collect();
            self.snapshot.memo.verdicts.get_or_compute(self.anonymous_images(), unjudged)
        });
        *verdicts[index].lock().get_or_insert_with(|| self.filter.verdict(node))
    }

    /// Whether the node has published all that the images are compared with.
    pub(super) fn is_judged(&self, node: &Node) -> bool {
        !self.filter.checker.awaits(node)
    }

    /// Whether the node has just joined, and cannot be judged until it publishes its features.
    pub(super) fn awaits_features(&self, node: &Node) -> bool {
        self.snapshot.cluster.gaps.joined.contains(&node.name) && !self.is_judged(node)
    }

    pub(super) fn failure(&self, node: &Node) -> String {
        format!("on node {}, {}", node.name, self.filter.why(node))
    }

    /// The labels that any node of the pod's will have.
    pub(super) fn known_labels(&self, flavors: &[&Flavor]) -> Labels {
        let mut labels = self.constraints.node_selector.clone();
        labels.extend(flavors.iter().flat_map(|it| it.node_labels.clone()));
        labels
    }

    /// With no node to look at, as in a pool scaled to zero, only labels can rule the images out.
    /// Returns why they are not known to run, and any doubt.
    pub(super) fn judge_by_labels(
        &self,
        flavors: &[&Flavor],
    ) -> Result<(Option<String>, Option<String>), Infeasible> {
        if self.images.is_empty() {
            return Ok((None, None));
        }
        let (future, checker) = (Node::labelled(self.known_labels(flavors)), &self.filter.checker);
        if checker.verdict(&future) == Verdict::Incompatible {
            return Err(Infeasible::Incompatible(checker.why(&future)));
        }
        let names = Vec::from_iter(flavors.iter().map(|it| it.name.as_str())).join(" or ");
        let node =
            if self.enforcement == Enforcement::Tolerations { "tainted node" } else { "node" };
        let why = format!(
            "flavor {names} has no {node} yet with the labels and devices that the pod asks for"
        );
        Ok((Some(why), checker.doubt(&future)))
    }
}

/// Whether the node is of any of these flavors. Flavors of different resource groups may name
/// separate pools, so one match is enough. Flavors without labels are ignored, unless none has any.
pub fn belongs(node: &Node, flavors: &[&Flavor]) -> bool {
    let mut labelled = flavors.iter().filter(|it| !it.node_labels.is_empty()).peekable();
    labelled.peek().is_none() || labelled.any(|it| it.includes(&node.labels))
}
