//! The pod's images, by flavor and node class.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Explainer, Stage, StepState, Stop, holds::gate_it};
use crate::{
    admission::reason,
    compat::{Image, ImageChecker, Verdict},
    diagnosis::{
        DataSource, Fix,
        words::{count, some},
    },
    model::{ClusterQueue, Node, Notice},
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
        let doubtful = self.nodes.iter().filter(|it| it.0 != Verdict::Compatible);
        doubtful.min_by_key(|it| Reverse(it.0)).map(|it| it.1)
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
        if good.is_empty() {
            self.warn(Stage::Images, "They cannot be judged, which is no obstacle");
            let node = classes.iter().flat_map(|it| it.with(Verdict::Unknown)).next();
            return self.detail(node.map(|it| self.why(it)));
        }
        self.pass(Stage::Images, format!("They run in flavor {}", some(good)));
        let doubtful = classes.iter().filter(|it| it.worst_node().is_some());
        self.detail(Vec::from_iter(doubtful.map(|it| self.describe(it))));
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
                    .running(view.tollgate(&["check", &image.name]))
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
            let checker = ImageChecker::new(std::slice::from_ref(*image));
            let nodes = classes.iter().flat_map(|class| &class.nodes);
            let on_nodes = nodes.map(|(_, node)| view.verdict(&checker, node));
            let by_labels =
                flavors.iter().map(|it| checker.verdict(&it.node_labels.clone().into(), None));
            let verdicts: Vec<_> = on_nodes.chain(by_labels).collect();
            let counts = [Verdict::Incompatible, Verdict::Unknown]
                .map(|wanted| verdicts.iter().filter(|it| **it == wanted).count());
            Reverse((image.invalid_spec().or(image.lost_spec()).is_some(), counts))
        };
        self.input.images.iter().min_by_key(blame)
    }

    fn classes(&self, queue: Option<&ClusterQueue>) -> Vec<Class<'a>> {
        let (view, checker) = (self.view, ImageChecker::new(self.input.images));
        let mut classes = Vec::new();
        for flavor in view.flavors_of(queue) {
            let mut by_name = BTreeMap::<_, Vec<_>>::new();
            for node in self.selected_nodes().filter(|it| flavor.includes(&it.labels)) {
                let name = view.class_of(node).unwrap_or_default();
                by_name.entry(name).or_default().push((view.verdict(&checker, node), node));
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
        let features = self.view.features.of(&node.name);
        let why = ImageChecker::new(self.input.images).why(&node.labels, features);
        format!("On {}, {why}", node.name)
    }
}
