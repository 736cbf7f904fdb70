//! Judges the nodes that releasing a pod towards some flavors would open to it.
//!
//! Tolerations permit but do not pin, so every node that they open counts. The value of a node's
//! admission taint is its class: the smallest set of nodes that tolerations can tell apart.

use std::{cell::OnceCell, collections::BTreeSet};

use super::{OnUnknown, Site, admission_tolerations, flavor_tolerations, reach::Reach};
use crate::{
    compat::{self, Image, Verdict},
    model::{Flavor, Node, Template, Toleration, tolerated},
};

const MOST_NODES_NAMED: usize = 10;

/// A safe way to release a pod.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Passage {
    pub tolerations: Vec<Toleration>,
    /// Why the images are not known to run there, if they are not.
    pub doubt: Option<String>,
    /// A failing node that is open to the pod only because it lacks a taint of its own.
    pub leak: Option<String>,
    /// The flavors have nodes, but the pod's own rules exclude them all.
    pub out_of_reach: bool,
}

/// Why there is no [`Passage`]. The nearer to a solution, the later in the order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Incompatible(String),
    Unknown(String),
    MixedClass(String),
}

impl Obstacle {
    pub fn why(&self) -> &str {
        let (Self::Incompatible(why) | Self::Unknown(why) | Self::MixedClass(why)) = self;
        why
    }
}

/// One pod's view of the nodes. Each node is judged at most once.
pub struct Survey<'a> {
    site: Site<'a>,
    template: &'a Template,
    images: &'a [Image],
    reach: Reach<'a>,
    verdicts: Vec<OnceCell<Verdict>>,
}

/// A node that a release could open.
struct Candidate<'a> {
    node: &'a Node,
    verdict: &'a Verdict,
    /// `None` if the admission taint does not keep the pod off it, so every class includes it.
    class: Option<&'a str>,
    in_flavor: bool,
}

impl Candidate<'_> {
    fn failure(&self) -> Option<String> {
        let Verdict::Incompatible(why) = self.verdict else { return None };
        Some(format!("on node {}, {why}", self.node.name))
    }
}

impl<'a> Survey<'a> {
    pub fn new(site: Site<'a>, template: &'a Template, images: &'a [Image]) -> Self {
        let verdicts = vec![OnceCell::new(); site.cluster.nodes.len()];
        Self { site, template, images, reach: Reach::of(template), verdicts }
    }

    /// Whether no node at all could turn out to be a reason to hold or steer the pod.
    pub fn is_safe_anywhere(&self) -> bool {
        self.nodes().all(|(index, node)| match self.verdict(index, node) {
            Verdict::Compatible => true,
            Verdict::Unknown(_) => self.site.policy.on_unknown == OnUnknown::Admit,
            Verdict::Incompatible(_) => false,
        })
    }

    /// How to release the pod towards `flavors`, if it also gets the tolerations in `extra`.
    pub fn passage(&self, flavors: &[&Flavor], extra: &[Toleration]) -> Result<Passage, Obstacle> {
        let key = &self.site.policy.admission_taint_key;
        let mut tolerations = flavor_tolerations(flavors, key);
        tolerations.extend_from_slice(extra);
        let (candidates, leak) = self.candidates(flavors, &tolerations);
        let mut passage = Passage { tolerations, leak, ..Passage::default() };

        let mut classes = Vec::new();
        if candidates.iter().any(|it| it.in_flavor) {
            (classes, passage.doubt) = self.choose_classes(&candidates)?;
        } else if let Some(failure) = candidates.iter().find_map(Candidate::failure) {
            return Err(Obstacle::Incompatible(failure));
        } else {
            passage.doubt = Some(self.judge_by_labels(flavors)?);
            passage.out_of_reach = self.nodes().any(|(_, it)| !it.cordoned && belongs(it, flavors));
        }
        if let (Some(doubt), OnUnknown::Hold) = (&passage.doubt, self.site.policy.on_unknown) {
            return Err(Obstacle::Unknown(doubt.clone()));
        }

        let by_class = !classes.is_empty()
            && self.images.iter().any(Image::is_known_to_restrict)
            && self.class_names().any(|it| !it.is_empty());
        let opened = if by_class { classes.into_iter().map(Some).collect() } else { vec![None] };
        for class in opened {
            passage.tolerations.extend(admission_tolerations(flavors, key, class));
        }
        Ok(passage)
    }

    fn nodes(&self) -> impl Iterator<Item = (usize, &'a Node)> {
        self.site.cluster.nodes.values().enumerate()
    }

    fn verdict(&self, index: usize, node: &Node) -> &Verdict {
        self.verdicts[index].get_or_init(|| {
            compat::judge(self.images, &node.labels, self.site.features.of(&node.name))
        })
    }

    fn class_names(&self) -> impl Iterator<Item = &'a str> {
        let key = &self.site.policy.admission_taint_key;
        let taints = self.nodes().flat_map(|(_, node)| node.fences());
        taints.filter(move |it| it.key == *key).map(|it| it.value.as_str())
    }

    /// The nodes that count, and the first failure among those that do not: one node that an
    /// administrator forgot to taint must not stop a cluster.
    fn candidates(
        &self,
        flavors: &[&Flavor],
        added: &[Toleration],
    ) -> (Vec<Candidate<'_>>, Option<String>) {
        let key = &self.site.policy.admission_taint_key;
        let widest = [added, &admission_tolerations(flavors, key, None)].concat();
        let (mut candidates, mut leak) = (Vec::new(), None);
        for (index, node) in self.nodes().filter(|(_, it)| self.reach.reachable(it, &widest)) {
            let class = node.fences().find(|it| {
                it.key == *key
                    && !tolerated(it, &self.template.tolerations)
                    && !tolerated(it, added)
            });
            let candidate = Candidate {
                node,
                verdict: self.verdict(index, node),
                class: class.map(|it| it.value.as_str()),
                in_flavor: node.fences().next().is_some() && belongs(node, flavors),
            };
            let has_own_taint = node.fences().any(|it| node.labels.get(&it.key) == Some(&it.value));
            if candidate.in_flavor || has_own_taint {
                candidates.push(candidate);
            } else if leak.is_none() {
                leak = candidate.failure();
            }
        }
        (candidates, leak)
    }

    /// The classes known to run the images or, failing that, those not known not to, with the doubt.
    fn choose_classes<'c>(
        &self,
        candidates: &[Candidate<'c>],
    ) -> Result<(Vec<&'c str>, Option<String>), Obstacle> {
        let in_flavor = candidates.iter().filter(|it| it.in_flavor);
        let names: BTreeSet<_> = in_flavor.map(|it| it.class.unwrap_or_default()).collect();
        let (mut compatible, mut unknown, mut doubt, mut obstacle) = (vec![], vec![], None, None);
        for name in names {
            let nodes: Vec<_> =
                candidates.iter().filter(|it| it.class.is_none_or(|class| class == name)).collect();
            let mut verdicts = nodes.iter().filter(|it| it.in_flavor).map(|it| it.verdict);
            if let Some(failure) = nodes.iter().find_map(|it| it.failure()) {
                obstacle = obstacle.max(Some(self.obstacle(&nodes, failure)));
            } else if verdicts.clone().any(|it| *it == Verdict::Compatible) {
                // A node that has not published its features yet takes its class's verdict.
                compatible.push(name);
            } else if let Some(Verdict::Unknown(why)) = verdicts.next() {
                unknown.push(name);
                doubt.get_or_insert_with(|| why.clone());
            }
        }
        match obstacle {
            _ if !compatible.is_empty() => Ok((compatible, None)),
            Some(obstacle) if unknown.is_empty() => Err(obstacle),
            _ => Ok((unknown, doubt)),
        }
    }

    /// Describes a class that has a failing node.
    fn obstacle(&self, class: &[&Candidate<'_>], failure: String) -> Obstacle {
        let needs_features = self.images.iter().any(|it| !it.specs.is_empty());
        let (failing, others): (Vec<&Candidate<'_>>, Vec<_>) =
            class.iter().partition(|it| matches!(it.verdict, Verdict::Incompatible(_)));
        let passing = others.iter().find(|it| {
            it.in_flavor && (!needs_features || self.site.features.of(&it.node.name).is_some())
        });
        let Some(passing) = passing else { return Obstacle::Incompatible(failure) };

        let taken: BTreeSet<_> = self.class_names().collect();
        let unused = (2..).map(|n| format!("class-{n}")).find(|it| !taken.contains(it.as_str()));
        let names: Vec<_> =
            failing.iter().take(MOST_NODES_NAMED).map(|it| it.node.name.as_str()).collect();
        Obstacle::MixedClass(format!(
            "node {} passes, but tolerations cannot tell it from {} that cannot run the images. \
             Split them with `kubectl taint nodes {} {}={}:NoSchedule --overwrite`: {failure}",
            passing.node.name,
            if failing.len() == 1 { "one".into() } else { failing.len().to_string() },
            names.join(" "),
            self.site.policy.admission_taint_key,
            unused.unwrap_or_default(),
        ))
    }

    /// With no node to look at, as in a pool scaled to zero, only labels can rule the images out.
    fn judge_by_labels(&self, flavors: &[&Flavor]) -> Result<String, Obstacle> {
        let mut labels = self.template.node_selector.clone();
        labels.extend(flavors.iter().flat_map(|it| it.node_labels.clone()));
        if let Verdict::Incompatible(why) = compat::judge(self.images, &labels, None) {
            return Err(Obstacle::Incompatible(why));
        }
        let names: Vec<_> = flavors.iter().map(|it| it.name.as_str()).collect();
        Ok(format!("the pod can reach no tainted node of flavor {} yet", names.join(" or ")))
    }
}

/// Flavors of different resource groups may name separate pools, so any one of them is enough.
/// One without labels says nothing about nodes, unless none of the others does either.
fn belongs(node: &Node, flavors: &[&Flavor]) -> bool {
    let mut labelled = flavors.iter().filter(|it| !it.node_labels.is_empty()).peekable();
    labelled.peek().is_none() || labelled.any(|it| it.includes(&node.labels))
}
