//! Choosing node by node, for a pod that has our gate or names the second scheduler.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use super::{
    Enforcement, Infeasible, NodeAffinity, NodeEvaluator, OnUnknown, Placement,
    admission_tolerations, evaluator::IndexedNode, flavor_tolerations,
};
use crate::{
    compat::Verdict,
    model::{Flavor, Labels, Node, Toleration},
};

/// A message costs far more than a verdict, and the scheduler's Event has room for only a few.
const MOST_NODES_EXPLAINED: usize = 50;

/// Decides which nodes pass: the Compatible ones, or else the Doubtful, or else the Unknown.
struct Threshold<'a> {
    worst: Verdict,
    /// Set if Unknown nodes pass: why the images are not known to run on them.
    why_unknown: Option<String>,
    /// A node that has published no features yet fails if its class is among these.
    failing_classes: BTreeSet<&'a str>,
    /// If any node fails, one that has just joined has to publish its features first.
    has_failures: bool,
}

/// The extender's answer about every node of the cluster, for one pod.
#[derive(Debug, PartialEq)]
pub struct NodeScores {
    /// By node name: the weight that the specs give it, or why it is refused.
    scores: HashMap<String, Result<i64, Arc<str>>>,
    /// Why a node that is not listed is refused.
    otherwise: String,
    /// Why the nodes that pass are not known to run the images, if they are not.
    pub why_unknown: Option<String>,
    /// A sign that the images will not run on one of them.
    pub doubt: Option<String>,
}

impl NodeScores {
    pub fn refusing_all(why: &str) -> Arc<Self> {
        Arc::new(Self {
            scores: HashMap::new(),
            otherwise: why.into(),
            why_unknown: None,
            doubt: None,
        })
    }

    pub fn score(&self, node: &str) -> Result<i64, &str> {
        match self.scores.get(node) {
            Some(score) => score.as_ref().copied().map_err(|it| &**it),
            None => Err(&self.otherwise),
        }
    }

    /// Whether the scheduler should try again: a node passes that did not in `earlier`, or the
    /// reason for refusing all nodes has changed.
    pub fn improves_on(&self, earlier: &Self) -> bool {
        let is_new =
            |(node, score): (&String, &Result<_, _>)| score.is_ok() && earlier.score(node).is_err();
        self.otherwise != earlier.otherwise || self.scores.iter().any(is_new)
    }
}

/// Adds `more` to a node selector, unless no node could then match it.
pub fn select_also(selector: &mut Labels, more: &Labels) -> Result<(), String> {
    for (key, value) in more {
        let present = selector.entry(key.clone()).or_insert_with(|| value.clone());
        if present != value {
            return Err(format!("no node can have both {key}={present} and {key}={value}"));
        }
    }
    Ok(())
}

impl<'a> NodeEvaluator<'a> {
    pub(super) fn place_by_node(
        &self,
        flavors: &[&Flavor],
        extra: &[Toleration],
    ) -> Result<Placement, Infeasible> {
        let key = &self.snapshot.policy.admission_taint_key;
        let is_gated = self.enforcement != Enforcement::Extender;
        let admission = admission_tolerations(flavors, key, None);
        let tolerations = match self.enforcement {
            Enforcement::NodeSelector => {
                flavors.iter().flat_map(|it| it.tolerations.clone()).collect()
            }
            _ => [&flavor_tolerations(flavors, key), extra, &admission].concat(),
        };
        if is_gated {
            let mut selector = self.constraints.node_selector.clone();
            let mut select = |it: &&Flavor| select_also(&mut selector, &it.node_labels);
            flavors.iter().try_for_each(&mut select).map_err(Infeasible::Contradiction)?;
        }
        let in_flavors = self.membership(flavors, is_gated);
        // The affinity also covers cordoned and tainted nodes, which may open while the pod waits.
        let is_selected = |it: &IndexedNode<'_>| in_flavors(it) && self.selects(it);
        let mut selected: Vec<_> = self.nodes().filter(is_selected).collect();
        let can_reach = self.reach(&tolerations);
        let open = Vec::from_iter(selected.iter().copied().filter(|it| can_reach(it)));

        let mut placement = Placement {
            tolerations: tolerations.as_slice().into(),
            no_feasible_node: open.is_empty() && self.nodes().any(|it| in_flavors(&it)),
            ..Placement::default()
        };
        let can_be_judged =
            |nodes: &[IndexedNode<'_>]| nodes.iter().any(|it| !self.awaits_features(it.1));
        if !can_be_judged(&selected) {
            selected.extend(self.departed().filter(is_selected));
        }
        let judged = if can_be_judged(&open) { &open } else { &selected };
        if judged.is_empty() {
            (placement.why_unknown, placement.doubt) = self.judge_by_labels(flavors)?;
            if is_gated {
                placement.label_rules = self.label_rules(flavors, &[], Verdict::Unknown).into();
            }
            return self.unless_held(placement);
        }
        let is_incompatible = |it: &IndexedNode<'a>| self.verdict(*it) == Verdict::Incompatible;
        let incompatible = || {
            let failing = judged.iter().copied().find(is_incompatible);
            Infeasible::Incompatible(failing.map(|it| self.failure(it.1)).unwrap_or_default())
        };
        // This is common when there are many images, and needs no threshold.
        if judged.iter().all(is_incompatible) {
            return Err(incompatible());
        }
        let threshold = self.threshold(judged);
        if !judged.iter().any(|&it| self.passes(it, &threshold)) {
            return Err(incompatible());
        }
        placement.doubt = self.doubt_among(judged, &threshold);
        if is_gated {
            let (mut good, mut bad) = (vec![], vec![]);
            for &indexed in &selected {
                let side = if self.passes(indexed, &threshold) { &mut good } else { &mut bad };
                side.push(indexed.1);
            }
            let rules = self.label_rules(flavors, &good, threshold.worst);
            if self.enforcement == Enforcement::NodeSelector {
                let is_uncertain = |it: &IndexedNode<'a>| match self.verdict(*it) {
                    Verdict::Unknown => self.may_pass(it.1, &threshold),
                    verdict => verdict == Verdict::Doubtful,
                };
                selected.retain(|it| !self.passes(*it, &threshold) && is_uncertain(it));
                (placement.label_rules, placement.why_unknown) =
                    (rules.into(), threshold.why_unknown);
                return self.place_by_selector(placement, flavors, (&good, &bad), selected);
            }
            // Kueue places a pod by topology from the affinity alone, and only on nodes that exist.
            if !flavors.iter().any(|it| it.is_topology_aware()) {
                bad.retain(|node| rules.iter().all(|it| it.accepts(node.labels.get(&it.key))));
            }
            placement.label_rules = rules.into();
            placement.node_affinity = NodeAffinity::between(&good, &bad);
            // The names of nodes that have left say nothing about the nodes that replace them.
            let has_left = |node: &&Node| !self.snapshot.cluster.nodes.contains_key(&node.name);
            if good.iter().all(has_left) && placement.node_affinity.names_nodes() {
                return Err(Infeasible::Incompatible(self.failure(bad[0])));
            }
        }
        self.unless_held(Placement { why_unknown: threshold.why_unknown, ..placement })
    }

    /// Judges every node by the images alone, since the scheduler applies the pod's other
    /// constraints. Those only decide which nodes set the threshold.
    pub fn node_scores(&self) -> Arc<NodeScores> {
        if let Some(why) = self.images.iter().find_map(|it| it.invalid_spec().or(it.lost_spec())) {
            return NodeScores::refusing_all(&why);
        }
        let memo_key = (self.constraints.clone(), self.images.to_vec());
        self.snapshot.memo.node_scores.get_or_compute(memo_key, || Arc::new(self.score_all()))
    }

    fn score_all(&self) -> NodeScores {
        let (open, closed): (Vec<_>, Vec<_>) =
            self.nodes().partition(|(_, it)| self.can_reach(it, &[]));
        let threshold = self.threshold(&open);
        let is_held =
            threshold.why_unknown.is_some() && self.snapshot.policy.on_unknown == OnUnknown::Hold;
        let (plain, mut explained) = (Arc::<str>::from("node(s) cannot run the pod's images"), 0);
        let rate = |(index, node): IndexedNode<'a>| {
            let score = if self.passes((index, node), &threshold) && !is_held {
                Ok(self.filter.checker.weight(node))
            } else if explained < MOST_NODES_EXPLAINED {
                explained += 1;
                Err(self.filter.why(node).into())
            } else {
                Err(plain.clone())
            };
            (node.name.clone(), score)
        };
        let scores = open.iter().chain(&closed).copied().map(rate).collect();
        let otherwise = "node(s) are not yet known to Tollgate".into();
        let doubt = self.doubt_among(&open, &threshold);
        NodeScores { scores, otherwise, why_unknown: threshold.why_unknown, doubt }
    }

    fn doubt_among(&self, nodes: &[IndexedNode<'a>], threshold: &Threshold<'_>) -> Option<String> {
        let passing = nodes.iter().filter(|&&it| self.passes(it, threshold));
        self.doubt(passing.map(|&it| (self.verdict(it), it.1)))
    }

    fn threshold(&self, nodes: &[IndexedNode<'a>]) -> Threshold<'a> {
        let with =
            |wanted| nodes.iter().filter(move |&&it| self.verdict(it) == wanted).map(|it| it.1);
        let has_failures = with(Verdict::Incompatible).next().is_some();
        let (worst, failing_classes) = (Verdict::Compatible, BTreeSet::new());
        let mut threshold = Threshold { worst, why_unknown: None, failing_classes, has_failures };
        if with(Verdict::Doubtful).next().is_some()
            && !with(Verdict::Compatible).any(|it| self.could_hold(it))
        {
            threshold.worst = Verdict::Doubtful;
        } else if with(Verdict::Compatible).next().is_none() {
            threshold.worst = Verdict::Unknown;
            // The wrong platform says nothing about a neighbour's features.
            let failing =
                with(Verdict::Incompatible).filter(|it| !self.filter.checker.rejects_platform(it));
            threshold.failing_classes = failing.map(|it| self.class_of(it)).collect();
            let passing = with(Verdict::Unknown).find(|it| self.may_pass(it, &threshold));
            threshold.why_unknown = passing.map(|it| self.filter.why(it));
        }
        threshold
    }

    fn passes(&self, (index, node): IndexedNode<'a>, threshold: &Threshold<'_>) -> bool {
        match self.verdict((index, node)) {
            Verdict::Compatible => true,
            Verdict::Doubtful => threshold.worst == Verdict::Doubtful,
            Verdict::Unknown => threshold.why_unknown.is_some() && self.may_pass(node, threshold),
            Verdict::Incompatible => false,
        }
    }

    fn may_pass(&self, node: &'a Node, threshold: &Threshold<'_>) -> bool {
        if self.awaits_features(node) {
            return !threshold.has_failures;
        }
        self.is_judged(node) || !threshold.failing_classes.contains(self.class_of(node))
    }

    fn class_of(&self, node: &'a Node) -> &'a str {
        node.taint_value(&self.snapshot.policy.admission_taint_key).unwrap_or_default()
    }
}
