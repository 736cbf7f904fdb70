//! Judges the nodes that releasing a pod towards some flavors would open to it.
//!
//! Tolerations permit but do not pin, so every node that they open counts. The value of a node's
//! admission taint is its class: the smallest set of nodes that tolerations can tell apart.

use std::{
    cell::OnceCell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    ClusterSnapshot, Enforcement, ImageFilter, NodeAffinity, OnUnknown, admission_tolerations,
    constraints::PodConstraints, flavor_tolerations, memo::PlacementKey,
};
use crate::{
    compat::{Image, Verdict},
    model::{Flavor, Node, Pod, PodVolumes, Taint, Template, Toleration, tolerated},
};

const MOST_NODES_NAMED: usize = 10;

/// A node and its index in the cache of verdicts.
pub(super) type IndexedNode<'a> = (usize, &'a Node);

/// A safe way to release a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    /// Shared by all the pods that get this placement.
    pub tolerations: Arc<[Toleration]>,
    /// For a gated pod: what keeps it off the flavors' other nodes.
    pub node_affinity: NodeAffinity,
    /// Why the images are not known to run there, if they are not.
    pub why_unknown: Option<String>,
    /// Describes a node that cannot run the images, and that the pod can reach only because the
    /// node lacks its flavor's taint.
    pub failing_node: Option<String>,
    /// The flavors have nodes, but none that could take the pod as things stand.
    pub no_feasible_node: bool,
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
    pub(super) filter: ImageFilter<'a>,
    verdicts: OnceCell<Vec<OnceCell<Verdict>>>,
}

/// A node that a release could open.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    node: &'a Node,
    verdict: Verdict,
    /// `None` if the admission taint does not keep the pod off it, so every class includes it.
    class: Option<&'a str>,
    in_flavor: bool,
}

impl Candidate<'_> {
    fn fails(&self) -> bool {
        self.verdict == Verdict::Incompatible
    }
}

impl<'a> NodeEvaluator<'a> {
    pub fn new(snapshot: ClusterSnapshot<'a>, template: &Template, images: &'a [Image]) -> Self {
        Self::with_constraints(snapshot, PodConstraints::within(snapshot.cluster, template), images)
    }

    pub(super) fn with_constraints(
        snapshot: ClusterSnapshot<'a>,
        constraints: PodConstraints,
        images: &'a [Image],
    ) -> Self {
        Self {
            snapshot,
            images,
            constraints,
            volumes: PodVolumes::default(),
            enforcement: Enforcement::Tolerations,
            filter: ImageFilter::incompatible(images, snapshot.features),
            verdicts: OnceCell::new(),
        }
    }

    pub fn by(self, enforcement: Enforcement) -> Self {
        Self { enforcement, ..self }
    }

    /// Takes the pod's volumes into account, and what will keep it off nodes.
    pub fn for_pod(self, pod: &Pod) -> Self {
        let (volumes, enforcement) =
            (self.snapshot.cluster.volumes.of(pod), self.snapshot.enforcement_for(pod));
        Self { constraints: self.constraints.mounting(&volumes), volumes, ..self }.by(enforcement)
    }

    /// Whether the images and volumes suit every node, so that no flavor has to be ruled out.
    pub fn is_safe_anywhere(&self) -> bool {
        let is_safe = |indexed| match self.verdict(indexed) {
            Verdict::Compatible => true,
            Verdict::Unknown => self.snapshot.policy.on_unknown == OnUnknown::Admit,
            Verdict::Incompatible => false,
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
        let memo_key = |images| PlacementKey {
            enforcement: self.enforcement,
            constraints: self.constraints.clone(),
            images,
            flavors: flavors.iter().map(|it| it.name.clone()).collect(),
            extra: extra.to_vec(),
        };
        let place = || match self.enforcement {
            Enforcement::Tolerations => self.place_by_class(flavors, extra),
            Enforcement::Gate | Enforcement::Extender => self.place_by_node(flavors, extra),
        };
        let memo = self.snapshot.memo;
        let by_name = || memo.placements.get_or_compute(memo_key(self.images.to_vec()), place);
        let plain =
            || by_name().ok().filter(|it| it.why_unknown.is_none() && it.failing_node.is_none());
        let shared =
            memo.anonymous_placements.get_or_compute(memo_key(self.anonymous_images()), plain);
        shared.map_or_else(by_name, Ok)
    }

    fn anonymous_images(&self) -> Vec<Image> {
        self.images.iter().map(Image::anonymous).collect()
    }

    /// For a pod that only tolerations keep off nodes. It opens the classes in which no node fails.
    fn place_by_class(
        &self,
        flavors: &[&Flavor],
        extra: &[Toleration],
    ) -> Result<Placement, Infeasible> {
        let key = &self.snapshot.policy.admission_taint_key;
        let tolerations = [&flavor_tolerations(flavors, key), extra].concat();
        let widest = [&tolerations[..], &admission_tolerations(flavors, key, None)].concat();
        let open = self.nodes().filter(|(_, it)| self.constraints.can_reach(it, &widest));
        let (mut candidates, failing_node) = self.candidates(flavors, &tolerations, open);
        let no_feasible_node = !candidates.iter().any(|it| it.in_flavor)
            && self.nodes().any(|(_, it)| belongs(it, flavors));

        // If the pod can reach no node of the flavors, judge by those that are cordoned or tainted
        // for maintenance, or else by those that have just left.
        let closed = self.nodes().filter(|(_, it)| !self.constraints.can_reach(it, &widest));
        for stand_ins in [&mut { closed } as &mut dyn Iterator<Item = _>, &mut self.departed()] {
            if !candidates.iter().any(|it| it.in_flavor && !self.awaits_features(it.node)) {
                let own = stand_ins
                    .filter(|(_, it)| belongs(it, flavors) && self.constraints.selects(it));
                candidates.extend(self.candidates(flavors, &tolerations, own).0);
            }
        }
        let (classes, why_unknown) = if candidates.iter().any(|it| it.in_flavor) {
            self.choose_classes(&candidates)?
        } else if let Some(failing) = candidates.iter().find(|it| it.fails()) {
            return Err(Infeasible::Incompatible(self.failure(failing.node)));
        } else {
            (vec![], self.judge_by_labels(flavors)?)
        };

        let by_class = !classes.is_empty()
            && self.images.iter().any(Image::is_known_to_restrict)
            && class_names(self.snapshot).any(|it| !it.is_empty());
        let opened = if by_class { classes.into_iter().map(Some).collect() } else { vec![None] };
        let admission =
            opened.into_iter().flat_map(|class| admission_tolerations(flavors, key, class));
        let tolerations = tolerations.into_iter().chain(admission).collect();
        let node_affinity = NodeAffinity::None;
        self.unless_held(Placement {
            tolerations,
            node_affinity,
            why_unknown,
            failing_node,
            no_feasible_node,
        })
    }

    /// Applies `--on-unknown=hold`.
    pub(super) fn unless_held(&self, placement: Placement) -> Result<Placement, Infeasible> {
        match (&placement.why_unknown, self.snapshot.policy.on_unknown) {
            (Some(why), OnUnknown::Hold) => Err(Infeasible::Unknown(why.clone())),
            _ => Ok(placement),
        }
    }

    pub(super) fn nodes(&self) -> impl Iterator<Item = IndexedNode<'a>> + use<'a> {
        self.snapshot.cluster.nodes.values().enumerate()
    }

    /// The nodes that have just left the cluster.
    pub(super) fn departed(&self) -> impl Iterator<Item = IndexedNode<'a>> + use<'a> {
        (self.snapshot.cluster.nodes.len()..).zip(self.snapshot.cluster.gaps.departed.values())
    }

    pub(super) fn verdict(&self, (index, node): IndexedNode<'_>) -> Verdict {
        let count = self.snapshot.cluster.nodes.len() + self.snapshot.cluster.gaps.departed.len();
        let verdicts = self.verdicts.get_or_init(|| vec![OnceCell::new(); count]);
        *verdicts[index].get_or_init(|| self.filter.verdict(node))
    }

    /// Whether the node has published its features, or the images need none.
    pub(super) fn is_judged(&self, node: &Node) -> bool {
        self.snapshot.features.of(&node.name).is_some()
            || !self.filter.checker.needs_features(&node.labels)
    }

    /// Whether the node has just joined, and cannot be judged until it publishes its features.
    pub(super) fn awaits_features(&self, node: &Node) -> bool {
        self.snapshot.cluster.gaps.joined.contains(&node.name) && !self.is_judged(node)
    }

    pub(super) fn failure(&self, node: &Node) -> String {
        format!("on node {}, {}", node.name, self.filter.why(node))
    }

    /// Returns those of the `considered` nodes that count, and the first failure among the others.
    /// A node without its flavor's taint does not count, because one node that an administrator
    /// forgot to taint must not stop a cluster.
    fn candidates(
        &self,
        flavors: &[&Flavor],
        added: &[Toleration],
        considered: impl Iterator<Item = IndexedNode<'a>>,
    ) -> (Vec<Candidate<'a>>, Option<String>) {
        let key = &self.snapshot.policy.admission_taint_key;
        let (mut candidates, mut failing_node) = (Vec::new(), None);
        for (index, node) in considered {
            let class = node.permanent_taints().find(|taint| {
                taint.key == *key
                    && !self.constraints.may_tolerate(taint)
                    && !tolerated(taint, added)
            });
            let candidate = Candidate {
                node,
                verdict: self.verdict((index, node)),
                class: class.map(|it| it.value.as_str()),
                in_flavor: node.permanent_taints().next().is_some() && belongs(node, flavors),
            };
            let mirrors_label = |it: &Taint| node.labels.get(&it.key) == Some(&it.value);
            if candidate.in_flavor || node.permanent_taints().any(mirrors_label) {
                candidates.push(candidate);
            } else if failing_node.is_none() && candidate.fails() {
                failing_node = Some(self.failure(node));
            }
        }
        (candidates, failing_node)
    }

    /// Returns the classes that are known to run the images. If there are none, it returns those
    /// that may run them, and why that is not known.
    fn choose_classes(
        &self,
        candidates: &[Candidate<'a>],
    ) -> Result<(Vec<&'a str>, Option<String>), Infeasible> {
        let mut by_class = BTreeMap::<_, Vec<_>>::new();
        candidates.iter().for_each(|&it| by_class.entry(it.class).or_default().push(it));
        let in_every_class = by_class.remove(&None).unwrap_or_default();
        if in_every_class.iter().any(|it| it.in_flavor) {
            by_class.entry(Some("")).or_default();
        }
        let (mut compatible, mut unknown, mut failing) = (vec![], vec![], vec![]);
        for (name, own) in &by_class {
            let (name, nodes) = (name.unwrap_or_default(), || own.iter().chain(&in_every_class));
            // A node that has not published its features yet takes its class's verdict.
            let counts =
                |it: &Candidate<'_>| it.verdict != Verdict::Unknown || self.is_judged(it.node);
            let in_flavor = nodes().filter(|it| it.in_flavor);
            match in_flavor.min_by_key(|it| (!counts(it), Reverse(it.verdict))) {
                None => {}
                Some(_) if nodes().any(Candidate::fails) => failing.push(nodes()),
                Some(worst) if worst.verdict == Verdict::Compatible => compatible.push(name),
                Some(worst) => unknown.push((name, worst.node)),
            }
        }
        // If other classes fail, a new class must publish its features before it is opened.
        if !failing.is_empty() {
            unknown.retain(|(_, node)| !self.awaits_features(node));
        }
        if !compatible.is_empty() {
            return Ok((compatible, None));
        }
        if let Some((_, node)) = unknown.first() {
            return Ok((unknown.iter().map(|it| it.0).collect(), Some(self.filter.why(node))));
        }
        if let Some(why) = failing.iter().find_map(|class| self.mixed(class.clone())) {
            return Err(Infeasible::MixedClass(why));
        }
        let first = failing.into_iter().flatten().find(|it| it.fails());
        Err(Infeasible::Incompatible(first.map(|it| self.failure(it.node)).unwrap_or_default()))
    }

    /// Describes a class that has a failing node, if it has a passing one too.
    fn mixed<'c>(&self, class: impl Iterator<Item = &'c Candidate<'c>> + Clone) -> Option<String> {
        let passing =
            class.clone().find(|it| it.in_flavor && !it.fails() && self.is_judged(it.node))?;
        let failing: Vec<_> = class.filter(|it| it.fails()).map(|it| it.node).collect();

        let unused = unused_class(self.snapshot);
        let names: Vec<_> =
            failing.iter().take(MOST_NODES_NAMED).map(|it| it.name.as_str()).collect();
        Some(format!(
            "node {} passes, but tolerations cannot tell it from {} that cannot run the images. \
             Split them with `kubectl taint nodes {} {}={unused}:NoSchedule --overwrite`: {}",
            passing.node.name,
            if failing.len() == 1 { "one".into() } else { failing.len().to_string() },
            names.join(" "),
            self.snapshot.policy.admission_taint_key,
            self.failure(failing.first()?),
        ))
    }

    /// With no node to look at, as in a pool scaled to zero, only labels can rule the images out.
    pub(super) fn judge_by_labels(
        &self,
        flavors: &[&Flavor],
    ) -> Result<Option<String>, Infeasible> {
        if self.images.is_empty() {
            return Ok(None);
        }
        let mut labels = self.constraints.node_selector.clone();
        labels.extend(flavors.iter().flat_map(|it| it.node_labels.clone()));
        let (labels, checker) = (labels.into(), &self.filter.checker);
        if checker.verdict(&labels, None) == Verdict::Incompatible {
            return Err(Infeasible::Incompatible(checker.why(&labels, None)));
        }
        let names = Vec::from_iter(flavors.iter().map(|it| it.name.as_str())).join(" or ");
        let node =
            if self.enforcement == Enforcement::Tolerations { "tainted node" } else { "node" };
        Ok(Some(format!(
            "flavor {names} has no {node} yet with the labels and devices that the pod asks for"
        )))
    }
}

fn class_names(snapshot: ClusterSnapshot<'_>) -> impl Iterator<Item = &str> {
    let taints = snapshot.cluster.nodes.values().flat_map(Node::permanent_taints);
    let key = &snapshot.policy.admission_taint_key;
    taints.filter(move |it| it.key == *key).map(|it| it.value.as_str())
}

/// A name for a new class of nodes.
pub fn unused_class(snapshot: ClusterSnapshot<'_>) -> String {
    let taken: BTreeSet<_> = class_names(snapshot).collect();
    (2..).map(|n| format!("class-{n}")).find(|it| !taken.contains(it.as_str())).unwrap_or_default()
}

/// Whether the node is of any of these flavors. Flavors of different resource groups may name
/// separate pools, so one match is enough. Flavors without labels are ignored, unless none has any.
pub fn belongs(node: &Node, flavors: &[&Flavor]) -> bool {
    let mut labelled = flavors.iter().filter(|it| !it.node_labels.is_empty()).peekable();
    labelled.peek().is_none() || labelled.any(|it| it.includes(&node.labels))
}
