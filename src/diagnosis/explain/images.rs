//! The pod's images, by flavor and node class.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Explainer, Stage, StepState, Stop, holds::gate_it};
use crate::{
    admission::reason,
    compat::{Image, InferredNeed, Verdict},
    diagnosis::{
        DataSource, Fix,
        words::{count, some},
    },
    model::{ClusterQueue, Node, Notice},
    placement::Enforcement,
};

/// The nodes of one flavor that have one value of the admission taint.
struct Class<'a> {
    flavor: &'a str,
    name: &'a str,
    nodes: Vec<(Verdict, &'a Node)>,
}

impl<'a> Class<'a> {
    fn has(&self, verdict: Verdict) -> bool {
        self.nodes.iter().any(|it| it.0 == verdict)
    }
    fn worst_node(&self) -> Option<&'a Node> {
        let others = self.nodes.iter().filter(|it| it.0 != Verdict::Compatible);
        others.min_by_key(|it| Reverse(it.0)).map(|it| it.1)
    }

    fn with(&self, verdict: Verdict) -> Vec<&'a Node> {
        self.nodes.iter().filter(|it| it.0 == verdict).map(|it| it.1).collect()
    }
}

impl<'a> Explainer<'a> {
    pub(super) fn images_pass(&mut self, queue: Option<&'a ClusterQueue>) {
        use DataSource::{NodeFeatures, Nodes, ResourceFlavors, Specs};
        if !self.view.sees(&[Nodes, NodeFeatures, Specs, ResourceFlavors]) || queue.is_none() {
            let (state, summary) = match self.view.workload_of(self.pod) {
                Some(_) => (StepState::Passed, "Tollgate found a flavor that they may run in"),
                None => (StepState::Unknown, "They cannot be compared with the nodes"),
            };
            return self.add(Stage::Images, state, summary);
        }
        if self.input.images.is_empty() {
            return self.pass(Stage::Images, "They are exempt from the check");
        }
        let classes = self.classes(queue);
        let mut good: Vec<_> =
            classes.iter().filter(|it| it.has(Verdict::Compatible)).map(|it| it.flavor).collect();
        good.dedup();
        let others = classes.iter().filter(|it| it.worst_node().is_some());
        let mut details = Vec::from_iter(others.map(|it| self.describe(it)));
        let is_sure = |it: &Class<'_>| {
            it.has(Verdict::Compatible) && (self.is_per_node() || !it.has(Verdict::Doubtful))
        };
        if !classes.iter().any(is_sure) && classes.iter().any(|it| it.has(Verdict::Doubtful)) {
            self.warn(Stage::Images, "They may not run, which is no obstacle");
        } else if good.is_empty() {
            self.warn(Stage::Images, "They cannot be judged, which is no obstacle");
            let node = classes.iter().flat_map(|it| it.with(Verdict::Unknown)).next();
            details = Vec::from_iter(node.map(|it| self.why(it)));
        } else {
            self.pass(Stage::Images, format!("They run in flavor {}", some(good)));
        }
        self.detail(details.into_iter().chain(self.needs()));
    }

    fn is_per_node(&self) -> bool {
        self.view.snapshot().enforcement_for(self.pod) != Enforcement::Tolerations
    }

    /// What the images' configs say, once for all their platforms.
    fn needs(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for image in self.input.images {
            for InferredNeed { need, source, met_by } in
                image.needs().into_iter().flat_map(|it| it.needs)
            {
                let line =
                    format!("Image {:?} needs {need} (by {source}), met by {met_by}", image.name);
                if !lines.contains(&line) {
                    lines.push(line);
                }
            }
        }
        lines
    }

    pub(super) fn held_by_images(
        &self,
        queue: Option<&ClusterQueue>,
        notice: &Notice,
    ) -> Box<Stop> {
        let (view, classes) = (self.view, self.classes(queue));
        let has_failure = classes.iter().any(|it| it.has(Verdict::Incompatible));
        // The details then say all that the message does, and more.
        let summary = match notice.reason.as_str() {
            reason::INCOMPATIBLE_IMAGE if has_failure => "No flavor can run the images",
            reason::MIXED_NODE_CLASS if has_failure => "Only some nodes can run the images",
            _ => &notice.message,
        };
        let mut fixes = Vec::new();
        if notice.reason == reason::MIXED_NODE_CLASS {
            let is_mixed =
                |it: &&Class<'_>| it.has(Verdict::Compatible) && it.has(Verdict::Incompatible);
            let mixed = classes.iter().find(is_mixed);
            fixes.extend(mixed.map(|it| view.split_class(&it.with(Verdict::Incompatible))));
            fixes.push(gate_it("Create the pod with the gate, which chooses node by node"));
        } else {
            fixes.extend(self.worst_image(queue, &classes).map(|image| {
                Fix::new("Use an image that suits the nodes. This compares them rule by rule")
                    .running(match image.usage.gpus.is_empty() {
                        true => view.tollgate(&["check", &image.name]),
                        false => view.tollgate(&["check", "--gpu", &image.name]),
                    })
            }));
            let exempt = "If the images do run there, exempt the pod with an annotation";
            let key = "tollgate.dev/skip-image-check";
            fixes.push(self.set_metadata(exempt, "annotate", key, "true"));
        }
        Stop::at(Stage::Images, &notice.reason, "is held for its images", summary)
            .details(classes.iter().filter(|_| has_failure).map(|it| self.describe(it)))
            .fixes(fixes)
    }

    /// The image with a broken spec, or else the one that the most nodes reject.
    fn worst_image(
        &self,
        queue: Option<&ClusterQueue>,
        classes: &[Class<'_>],
    ) -> Option<&'a Image> {
        let view = self.view;
        // A flavor that has no nodes is judged by its labels.
        let flavors = view.flavors_of(queue);
        let blame = |image: &&Image| {
            let checker = view.snapshot().checker(std::slice::from_ref(*image));
            let nodes = classes.iter().flat_map(|class| &class.nodes);
            let on_nodes = nodes.map(|(_, node)| checker.verdict(node));
            let by_labels =
                flavors.iter().map(|it| checker.verdict(&Node::labelled(it.node_labels.clone())));
            let verdicts: Vec<_> = on_nodes.chain(by_labels).collect();
            let counts = [Verdict::Incompatible, Verdict::Unknown]
                .map(|wanted| verdicts.iter().filter(|it| **it == wanted).count());
            Reverse((image.invalid_spec().or(image.lost_spec()).is_some(), counts))
        };
        self.input.images.iter().min_by_key(blame)
    }

    fn classes(&self, queue: Option<&ClusterQueue>) -> Vec<Class<'a>> {
        let (view, checker) = (self.view, self.view.snapshot().checker(self.input.images));
        // Other nodes say nothing about the images, as the pod can never have them.
        let has_gpu = |node: &&Node| {
            !checker.asks_for_gpu() || (view.cluster.offers_gpus(node) && !checker.lacks_gpu(node))
        };
        let mut classes = Vec::new();
        for flavor in view.flavors_of(queue) {
            let mut by_name = BTreeMap::<_, Vec<_>>::new();
            for node in
                self.selected_nodes().filter(has_gpu).filter(|it| flavor.includes(&it.labels))
            {
                let name = view.class_of(node).unwrap_or_default();
                by_name.entry(name).or_default().push((checker.verdict(node), node));
            }
            let flavor = &flavor.name;
            classes.extend(by_name.into_iter().map(|(name, nodes)| Class { flavor, name, nodes }));
        }
        classes
    }

    fn describe(&self, class: &Class<'_>) -> String {
        let name =
            if class.name.is_empty() { String::new() } else { format!(", class {}", class.name) };
        let (good, all) = (class.with(Verdict::Compatible).len(), count(class.nodes.len(), "node"));
        let why = class.worst_node().map(|it| format!(". {}", self.why(it))).unwrap_or_default();
        format!("Flavor {}{name}: known to run on {good} of {all}{why}", class.flavor)
    }

    fn why(&self, node: &Node) -> String {
        let why = self.view.snapshot().checker(self.input.images).why(node);
        format!("On {}, {why}", node.name)
    }
}
