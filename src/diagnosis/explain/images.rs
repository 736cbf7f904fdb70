//! The pod's images, by flavor and node class.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Stage, State, Stop, Walk, holds::gate_it};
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
    fn with(&self, verdict: Verdict) -> Vec<&'a Node> {
        self.nodes.iter().filter(|it| it.0 == verdict).map(|it| it.1).collect()
    }
}

impl<'a> Walk<'a> {
    pub(super) fn images_pass(&mut self, queue: Option<&'a ClusterQueue>) {
        if !self.view.sees(&[
            DataSource::Nodes,
            DataSource::NodeFeatures,
            DataSource::Specs,
            DataSource::ResourceFlavors,
        ]) || queue.is_none()
        {
            return match self.view.workload_of(self.pod) {
                Some(_) => self.pass(Stage::Images, "Tollgate found a flavor that they may run in"),
                None => self.add(
                    Stage::Images,
                    State::Unknown,
                    "They cannot be compared with the nodes",
                ),
            };
        }
        if self.inquiry.images.is_empty() {
            return self.pass(Stage::Images, "They are exempt from the check");
        }
        let classes = self.classes(queue);
        let mut good: Vec<_> = classes
            .iter()
            .filter(|it| !it.with(Verdict::Compatible).is_empty())
            .map(|it| it.flavor)
            .collect();
        good.dedup();
        if good.is_empty() {
            self.add(Stage::Images, State::Warning, "They cannot be judged, which is no obstacle");
            let node = classes.iter().flat_map(|it| it.with(Verdict::Unknown)).next();
            return self.detail(node.map(|it| self.why(it)).into_iter().collect());
        }
        self.pass(Stage::Images, format!("They run in flavor {}", some(good)));
        let doubtful =
            classes.iter().filter(|it| it.nodes.iter().any(|it| it.0 != Verdict::Compatible));
        self.detail(doubtful.map(|it| self.describe(it)).collect());
    }

    pub(super) fn held_by_images(
        &self,
        queue: Option<&ClusterQueue>,
        notice: &Notice,
    ) -> Box<Stop> {
        let (view, classes) = (self.view, self.classes(queue));
        let has_failure = classes.iter().any(|it| !it.with(Verdict::Incompatible).is_empty());
        // The details then say all that the message does, and more.
        let summary = match notice.reason.as_str() {
            reason::INCOMPATIBLE_IMAGE if has_failure => "No flavor can run the images",
            reason::MIXED_NODE_CLASS if has_failure => "Only some nodes can run the images",
            _ => &notice.message,
        };
        let mut fixes = Vec::new();
        if notice.reason == reason::MIXED_NODE_CLASS {
            let mixed = classes.iter().filter(|it| !it.with(Verdict::Compatible).is_empty());
            let failing: Vec<_> = mixed
                .map(|it| it.with(Verdict::Incompatible))
                .find(|it| !it.is_empty())
                .unwrap_or_default();
            fixes.extend((!failing.is_empty()).then(|| view.split_class(&failing)));
            fixes.push(gate_it("Create the pod with the gate, which chooses node by node"));
        } else {
            fixes.extend(self.worst_image(queue, &classes).map(|image| {
                Fix::new("Use an image that suits the nodes. This compares them rule by rule")
                    .running(view.tollgate(&["check", &image.name]))
            }));
            let exempt = Fix::new("If the images do run there, exempt the pod with an annotation");
            fixes.push(self.set_metadata(
                exempt,
                "annotate",
                "tollgate.dev/skip-image-check",
                "true",
            ));
        }
        Stop::at(Stage::Images, &notice.reason, "is held for its images", summary)
            .details(classes.iter().filter(|_| has_failure).map(|it| self.describe(it)))
            .fixes(fixes)
    }

    /// The image that is most to blame for a hold.
    fn worst_image(
        &self,
        queue: Option<&ClusterQueue>,
        classes: &[Class<'_>],
    ) -> Option<&'a Image> {
        let view = self.view;
        // A flavor that has no nodes is judged by its labels.
        let flavors = queue.and_then(|it| view.cluster.flavors_of(it).ok()).unwrap_or_default();
        let blame = |image: &&Image| {
            let judge = ImageChecker::new(std::slice::from_ref(*image));
            let nodes = classes.iter().flat_map(|class| &class.nodes);
            let verdicts: Vec<_> = nodes
                .map(|(_, node)| judge.verdict(&node.labels, view.features.of(&node.name)))
                .chain(flavors.iter().map(|it| judge.verdict(&it.node_labels.clone().into(), None)))
                .collect();
            let counts = [Verdict::Incompatible, Verdict::Unknown]
                .map(|wanted| verdicts.iter().filter(|it| **it == wanted).count());
            Reverse((image.invalid_spec().or(image.lost_spec()).is_some(), counts))
        };
        self.inquiry.images.iter().min_by_key(blame)
    }

    fn classes<'q>(&self, queue: Option<&'q ClusterQueue>) -> Vec<Class<'q>>
    where
        'a: 'q,
    {
        let (view, judge) = (self.view, ImageChecker::new(self.inquiry.images));
        let flavors = queue.and_then(|it| view.cluster.flavors_of(it).ok()).unwrap_or_default();
        let mut classes = Vec::new();
        for flavor in flavors {
            let mut by_name = BTreeMap::<_, Vec<_>>::new();
            for node in self.selected_nodes().filter(|it| flavor.includes(&it.labels)) {
                let verdict = judge.verdict(&node.labels, view.features.of(&node.name));
                by_name
                    .entry(view.class_of(node).unwrap_or_default())
                    .or_default()
                    .push((verdict, node));
            }
            classes.extend(by_name.into_iter().map(|(name, nodes)| Class {
                flavor: &flavor.name,
                name,
                nodes,
            }));
        }
        classes
    }

    fn describe(&self, class: &Class<'_>) -> String {
        let name =
            if class.name.is_empty() { String::new() } else { format!(", class {}", class.name) };
        let (good, all) = (class.with(Verdict::Compatible).len(), count(class.nodes.len(), "node"));
        let worst = class
            .nodes
            .iter()
            .filter(|it| it.0 != Verdict::Compatible)
            .min_by_key(|it| Reverse(it.0));
        let why = worst.map(|(_, node)| format!(". {}", self.why(node)));
        format!(
            "Flavor {}{name}: known to run on {good} of {all}{}",
            class.flavor,
            why.unwrap_or_default()
        )
    }

    fn why(&self, node: &Node) -> String {
        let features = self.view.features.of(&node.name);
        format!(
            "On {}, {}",
            node.name,
            ImageChecker::new(self.inquiry.images).why(&node.labels, features)
        )
    }
}
