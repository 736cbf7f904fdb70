//! Choosing among node classes, for a pod that only tolerations keep off nodes.
//!
//! Tolerations permit but do not pin, so every node that they open counts. The value of a node's
//! admission taint is its class: the smallest set of nodes that tolerations can tell apart.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use super::{
    ClusterSnapshot, Infeasible, NodeEvaluator, Placement, admission_tolerations,
    evaluator::IndexedNode, flavor_tolerations,
};
use crate::{
    compat::{Image, Verdict},
    model::{Flavor, Node, Taint, Toleration, tolerated},
};

const MOST_NODES_NAMED: usize = 10;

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
    /// Opens the classes in which no node fails.
    pub(super) fn place_by_class(
        &self,
        flavors: &[&Flavor],
        extra: &[Toleration],
    ) -> Result<Placement, Infeasible> {
        let key = &self.snapshot.policy.admission_taint_key;
        let tolerations = [&flavor_tolerations(flavors, key), extra].concat();
        let widest = [&tolerations[..], &admission_tolerations(flavors, key, None)].concat();
        let can_reach = self.reach(&widest);
        let open = self.nodes().filter(|it| can_reach(it));
        let (mut candidates, failing_node) = self.candidates(flavors, &tolerations, open);
        let belongs = self.membership(flavors, false);
        let no_feasible_node =
            !candidates.iter().any(|it| it.in_flavor) && self.nodes().any(|it| belongs(&it));

        // If the pod can reach no node of the flavors, judge by those that are cordoned or tainted
        // for maintenance, or else by those that have just left.
        let closed = self.nodes().filter(|it| belongs(it) && !can_reach(it));
        for stand_ins in [&mut { closed } as &mut dyn Iterator<Item = _>, &mut self.departed()] {
            if !candidates.iter().any(|it| it.in_flavor && !self.awaits_features(it.node)) {
                let own = stand_ins.filter(|it| belongs(it) && self.selects(it));
                candidates.extend(self.candidates(flavors, &tolerations, own).0);
            }
        }
        let (classes, (why_unknown, doubt)) = if candidates.iter().any(|it| it.in_flavor) {
            let (classes, why_unknown) = self.choose_classes(&candidates)?;
            let is_open = |it: &&Candidate<'_>| it.class.is_none_or(|own| classes.contains(&own));
            let opened = candidates.iter().filter(|it| it.in_flavor).filter(is_open);
            let doubt = self.doubt(opened.map(|it| (it.verdict, it.node)));
            (classes, (why_unknown, doubt))
        } else if let Some(failing) = candidates.iter().find(|it| it.fails()) {
            return Err(Infeasible::Incompatible(self.failure(failing.node)));
        } else {
            (vec![], self.judge_by_labels(flavors)?)
        };

        let by_class = !classes.is_empty()
            && self.images.iter().any(Image::is_known_to_restrict)
            && self.snapshot.taint_groups().has_classes;
        let opened = if by_class { classes.into_iter().map(Some).collect() } else { vec![None] };
        let admission =
            opened.into_iter().flat_map(|class| admission_tolerations(flavors, key, class));
        let tolerations = tolerations.into_iter().chain(admission).collect();
        self.unless_held(Placement {
            tolerations,
            why_unknown,
            doubt,
            failing_node,
            no_feasible_node,
            ..Placement::default()
        })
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
        let belongs = self.membership(flavors, false);
        let taints_of = self.snapshot.taint_groups().cached(|node: &'a Node| {
            let class = node.permanent_taints().find(|taint| {
                taint.key == *key
                    && !self.constraints.may_tolerate(taint)
                    && !tolerated(taint, added)
            });
            (class.map(|it| it.value.as_str()), node.permanent_taints().next().is_some())
        });
        for indexed @ (_, node) in considered {
            let ((class, is_tainted), verdict) = (taints_of(&indexed), self.verdict(indexed));
            let candidate =
                Candidate { node, verdict, class, in_flavor: is_tainted && belongs(&indexed) };
            let mirrors_label = |it: &Taint| node.labels.get(&it.key) == Some(&it.value);
            if candidate.in_flavor || node.permanent_taints().any(mirrors_label) {
                candidates.push(candidate);
            } else if failing_node.is_none() && candidate.fails() {
                failing_node = Some(self.failure(node));
            }
        }
        (candidates, failing_node)
    }

    /// Returns the classes that are known to run the images, or else the doubtful ones. If there
    /// are none, it returns those that may run them, and why that is not known.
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
        let (mut compatible, mut doubtful) = (vec![], vec![]);
        let (mut unknown, mut failing) = (vec![], vec![]);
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
                Some(worst) if worst.verdict == Verdict::Doubtful => doubtful.push(name),
                Some(worst) => unknown.push((name, worst.node)),
            }
        }
        // If other classes fail, a new class must publish its features before it is opened.
        if !failing.is_empty() {
            unknown.retain(|(_, node)| !self.awaits_features(node));
        }
        let is_large_enough = |it: &Candidate<'_>| it.in_flavor && self.could_hold(it.node);
        let could_take_pod =
            |name: &&str| by_class[&Some(*name)].iter().chain(&in_every_class).any(is_large_enough);
        if !doubtful.is_empty() && !compatible.iter().any(could_take_pod) {
            compatible.extend(doubtful);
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
