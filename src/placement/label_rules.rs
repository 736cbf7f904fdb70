//! What a gated pod's images need, said in node labels.
//!
//! An autoscaler reads these rules to choose a node, and they close a node that joins later. Every
//! node has its platform's labels. The others come late or never, so their rules only name values
//! to avoid.

use std::collections::BTreeSet;

use super::NodeEvaluator;
use crate::{
    compat::{
        Verdict,
        platform::{ARCHITECTURE_LABEL, OS_LABEL, WINDOWS_BUILD_LABEL},
    },
    model::{
        Flavor, Labels, Node, Operator, Requirement,
        gpu::{
            AWS_CARD_LABELS, AZURE_CARD_LABEL, CAPABILITY_MAJOR_LABEL, DRIVER_BRANCH_LABELS,
            DRIVER_BRANCHES, FAMILY_LABEL, GKE_CARD_LABEL,
        },
    },
};

const SYSTEMS: [&str; 2] = ["linux", "windows"];
/// A fixed list, because an image's own text may be no valid label value.
const ARCHITECTURES: &str = "386 amd64 arm arm64 loong64 ppc64le riscv64 s390x";
const WINDOWS_BUILDS: &str = "10.0.17763 10.0.20348 10.0.25398 10.0.26100";
const CARDS: &str = "k80 m60 p100 v100 t4 t4g a10 a10g a100 l4 l40s h100 h200 b200 b300";
const GKE_CARDS: &str = "nvidia-tesla-k80 nvidia-tesla-p4 nvidia-tesla-p100 nvidia-tesla-v100 \
    nvidia-tesla-t4 nvidia-tesla-a100 nvidia-a100-80gb nvidia-l4 nvidia-h100-80gb \
    nvidia-h100-mega-80gb nvidia-h200-141gb nvidia-b200 nvidia-gb200";

/// Labels that name a GPU, their values, and the label prefixes that show the cloud in question.
const GPU_LABELS: [(&str, &str, &[&str]); 6] = [
    (CAPABILITY_MAJOR_LABEL, "3 5 6 7 8 9 10 12", &[]),
    (FAMILY_LABEL, "volta turing", &[]),
    (GKE_CARD_LABEL, GKE_CARDS, &["cloud.google.com/"]),
    (AWS_CARD_LABELS[0], CARDS, &["karpenter.k8s.aws/", "eks.amazonaws.com/", "topology.k8s.aws/"]),
    (AWS_CARD_LABELS[1], CARDS, &["eks.amazonaws.com/"]),
    (AZURE_CARD_LABEL, "V100 T4 A10 A100 H100 H200", &["kubernetes.azure.com/"]),
];

impl NodeEvaluator<'_> {
    /// Every one of the `good` nodes meets the rules. `worst` is the worst verdict that passes.
    pub(super) fn label_rules(
        &self,
        flavors: &[&Flavor],
        good: &[&Node],
        worst: Verdict,
    ) -> Vec<Requirement> {
        if self.images.iter().all(|it| it.builds().next().is_none()) {
            return vec![];
        }
        let mut labels = self.known_labels(flavors);
        let stated = BTreeSet::from_iter(labels.keys().cloned());
        let mut rules = self.platform_rules(&mut labels, good);

        let is_closed = |verdict| {
            verdict == Verdict::Incompatible
                || (verdict, worst) == (Verdict::Doubtful, Verdict::Compatible)
        };
        let mut avoid = |key: &str, values: &mut dyn Iterator<Item = String>| {
            let closed = values.filter(|it| is_closed(self.verdict_with(&labels, key, it)));
            let closed =
                closed.filter(|it| good.iter().all(|node| node.labels.get(key) != Some(it)));
            rules.push(Requirement::new(key, Operator::NotIn, closed));
        };
        let words = |text: &'static str| text.split_whitespace().map(String::from);
        if labels.get(OS_LABEL).is_some_and(|it| it == "windows") {
            avoid(WINDOWS_BUILD_LABEL, &mut words(WINDOWS_BUILDS));
        }
        if self.filter.checker.asks_for_gpu() {
            for key in DRIVER_BRANCH_LABELS {
                avoid(key, &mut DRIVER_BRANCHES.iter().map(|(branch, _)| branch.to_string()));
            }
            let shows = |prefix: &&str| self.nodes().any(|(_, it)| it.labels.has_prefix(prefix));
            for (key, values, signs) in GPU_LABELS {
                if signs.is_empty() || signs.iter().any(shows) {
                    avoid(key, &mut words(values));
                }
            }
        }
        let is_met =
            |rule: &Requirement| good.iter().all(|it| rule.accepts(it.labels.get(&rule.key)));
        rules.retain(|it| !it.values.is_empty() && !stated.contains(&it.key) && is_met(it));
        rules
    }

    /// One term cannot pair systems with architectures, so this settles on the system of the good
    /// nodes, or else on Linux if that will do, and adds it to `labels`.
    fn platform_rules(&self, labels: &mut Labels, good: &[&Node]) -> Vec<Requirement> {
        let architectures_for = |os: &str| {
            let mut labels = labels.clone();
            labels.insert(OS_LABEL.into(), os.into());
            let runs = move |it: &&str| {
                self.verdict_with(&labels, ARCHITECTURE_LABEL, it) != Verdict::Incompatible
            };
            ARCHITECTURES.split(' ').filter(runs)
        };
        let stated = good.iter().map(|it| it.labels.get(OS_LABEL)).chain([labels.get(OS_LABEL)]);
        let mut systems = BTreeSet::from_iter(stated.flatten().cloned());
        if systems.is_empty() {
            systems.extend(
                SYSTEMS
                    .into_iter()
                    .find(|it| architectures_for(it).next().is_some())
                    .map(String::from),
            );
        }
        let mut architectures =
            BTreeSet::from_iter(systems.iter().flat_map(|it| architectures_for(it)));
        if architectures.len() == ARCHITECTURES.split(' ').count() {
            architectures.clear();
        }
        labels.extend(
            systems.first().filter(|_| systems.len() == 1).map(|it| (OS_LABEL.into(), it.clone())),
        );
        vec![
            Requirement::new(OS_LABEL, Operator::In, systems),
            Requirement::new(ARCHITECTURE_LABEL, Operator::In, architectures),
        ]
    }

    /// For a node that has only `labels` and one more. A doubt counts even beside what is unknown.
    fn verdict_with(&self, labels: &Labels, key: &str, value: &str) -> Verdict {
        let mut labels = labels.clone();
        labels.insert(key.into(), value.into());
        let (node, checker) = (Node::labelled(labels), &self.filter.checker);
        match checker.verdict(&node) {
            Verdict::Unknown if checker.doubt(&node).is_some() => Verdict::Doubtful,
            verdict => verdict,
        }
    }
}
