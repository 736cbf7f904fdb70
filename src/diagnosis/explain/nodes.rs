//! The steps after admission: scheduling gates, the scheduler and node fit.

use std::sync::Arc;

use jiff::SignedDuration;
use serde_json::json;

use super::{Explainer, Flow, Stage, Stop, cause};
use crate::{
    admission::reason,
    diagnosis::{
        DataSource, Fix, age,
        words::{count, some},
    },
    model::{
        ADMISSION_GATE, Amounts, DEFAULT_SCHEDULER, Flavor, Node, Pod, PodVolumes, Template,
        Workload,
    },
    placement::{
        FilterKind, FilterResults, ImageFilter, NodeFilter, PodConstraints, belongs, footprint,
        requested_by,
    },
};

/// The default scheduler is taken to be busy, and not missing, for this long.
const SCHEDULER_GRACE: SignedDuration = SignedDuration::from_secs(10);

/// One line for each reason, the commonest first.
fn reasons(results: &FilterResults<'_>) -> Vec<String> {
    let describe = |(reason, nodes): (&str, &[&Node])| {
        let names = some(nodes.iter().map(|node| &node.name));
        format!("{}: {reason} ({names})", count(nodes.len(), "node"))
    };
    results.by_reason(None).into_iter().map(describe).collect()
}

impl<'a> Explainer<'a> {
    pub(super) fn placement(&mut self) -> Flow<String> {
        let (pod, view) = (self.pod, self.view);
        if let Some(node) = &pod.node {
            self.pass(Stage::Nodes, format!("It is on node {node}"));
            let state = if pod.ready { "is running" } else { "is not ready, but has its place" };
            return Ok(format!("{state} on node {node}"));
        }
        self.gates()?;
        let since = pod.released_at.unwrap_or(pod.created);
        let is_default = pod.scheduler == DEFAULT_SCHEDULER;
        if pod.unschedulable.is_none() && (!is_default || view.now > since + SCHEDULER_GRACE) {
            return Err(self.no_scheduler(&age(since, view.now)));
        }
        let reported = pod.unschedulable.iter().map(|it| format!("The scheduler says: {it}"));
        let headline = if pod.released_by.is_some() {
            "is admitted, but no node fits it"
        } else {
            "fits no node"
        };
        let no_fit =
            |summary: String| Stop::at(Stage::Nodes, cause::NO_NODE_FITS, headline, summary);
        if !view.sees(&[DataSource::Nodes]) && pod.unschedulable.is_some() {
            return Err(no_fit(reported.collect()).fixes(self.perhaps_label()));
        }
        let flavors = view.cluster.flavors_named(&pod.released_towards);
        let results = self.filter_nodes(&pod.template, &flavors, &[]);
        if results.feasible.is_empty() && view.sees(&[DataSource::Nodes]) {
            return Err(self.no_node_fits(headline, &results));
        }
        if pod.unschedulable.is_none() {
            let headline = "is waiting for the scheduler";
            let summary = "It has only just become the scheduler's turn";
            return Err(Stop::at(Stage::Scheduler, cause::AWAITING_SCHEDULER, headline, summary));
        }
        let summary = format!(
            "By taints, selectors and the pods that you can see, it fits {}. Volumes, ports and pod affinity may not",
            some(results.feasible.iter().map(|it| &it.name))
        );
        Err(no_fit(summary).details(reasons(&results)).details(reported))
    }

    /// What keeps every scheduler from trying the pod.
    pub(super) fn gates(&mut self) -> Flow {
        self.foreign_gates()?;
        self.claims(Stage::Nodes)?;
        if self.is_draft && self.volumes().is_incomplete {
            let why = "Its volumes may rule out flavors and nodes, and you cannot see them";
            return Err(Stop::at(Stage::Nodes, cause::UNSEEN, "may or may not run", why).in_doubt());
        }
        Ok(())
    }

    pub(super) fn volumes(&self) -> PodVolumes {
        self.view.cluster.volumes.of(self.pod)
    }

    /// Stops at a claim that is not ready. A draft's may well be created along with it.
    pub(super) fn claims(&self, stage: Stage) -> Flow {
        let Some(why) = self.volumes().not_ready else { return Ok(()) };
        let describe = ["describe", "pvc", "-n", &self.pod.id.namespace];
        let stop = Stop::at(stage, reason::VOLUME_NOT_READY, "is waiting for a volume", why)
            .fix(self.view.fix("Create the claim, or see what keeps it from use", &describe));
        Err(if self.is_draft { stop.headed("would wait for a volume").in_doubt() } else { stop })
    }

    fn foreign_gates(&self) -> Flow {
        let foreign: Vec<_> =
            self.pod.scheduling_gates.iter().filter(|it| *it != ADMISSION_GATE).collect();
        let Some(gate) = foreign.first() else { return Ok(()) };
        let stop = |headline, why| Stop::at(Stage::Gates, cause::FOREIGN_GATE, headline, why);
        let gates = some(&foreign);
        if self.is_draft {
            let why = format!("Whoever owns the gate {gates} has to remove it first");
            return Err(stop("would wait for another controller's gate", why));
        }
        let removal = json!({"spec": {"schedulingGates": [{"$patch": "delete", "name": gate}]}});
        let why = format!("It has the scheduling gate {gates}, which is not Tollgate's to remove");
        let advice = "Wait for the gate's controller, or remove the gate";
        let fix = self.on_pod(advice, "patch", &["-p", &removal.to_string()]);
        Err(stop("is held by another controller's gate", why).fix(fix))
    }

    fn no_scheduler(&self, waited: &str) -> Box<Stop> {
        let (pod, view) = (self.pod, self.view);
        let results = self.filter_nodes(&pod.template, &[], &[]);
        let node = results.feasible.first().map_or("NODE", |it| &it.name);
        let install = Fix::new("Install Tollgate's second scheduler, from its repository")
            .running("make deploy IMAGE=TOLLGATE_IMAGE".into());
        let rename =
            Fix::new("Create the pod again, with").setting("schedulerName", DEFAULT_SCHEDULER);
        let bind = view.tollgate(&["bind", &pod.id.name, node, "-n", &pod.id.namespace]);
        let headline = "names a scheduler that nothing serves";
        let summary = format!("No scheduler called {} has looked at it in {waited}", pod.scheduler);
        Stop::at(Stage::Scheduler, cause::NO_SCHEDULER, headline, summary)
            .fixes((pod.scheduler == "custom-scheduler").then_some(install))
            .fixes((pod.scheduler != DEFAULT_SCHEDULER).then_some(rename))
            .fix(Fix::new("Place it by hand").running(bind))
    }

    pub(super) fn no_node_fits(&self, headline: &str, results: &FilterResults<'_>) -> Box<Stop> {
        let cordoned = results.first_rejected_by(FilterKind::Cordon);
        let uncordon =
            cordoned.map(|it| self.view.fix("Open a cordoned node", &["uncordon", &it.name]));
        let full = results.first_rejected_by(FilterKind::Resources).map(|node| {
            let advice = "Add a node, or make room. This shows what fills one";
            self.view.fix(advice, &["describe", "node", &node.name])
        });
        let add_node =
            Fix::new("Add a node that suits the pod, or change its selectors and tolerations");
        let all = count(self.view.cluster.nodes.len(), "node");
        let fixes: Vec<_> = uncordon.into_iter().chain(full).collect();
        Stop::at(Stage::Nodes, cause::NO_NODE_FITS, headline, format!("0 of {all} can take it"))
            .details(reasons(results))
            .fixes(if fixes.is_empty() { vec![add_node] } else { fixes })
    }

    /// Only the bound pods for which `stay` is true count against a node's resources.
    pub(super) fn filter_nodes(
        &self,
        template: &Template,
        flavors: &[&Flavor],
        victims: &[Arc<Workload>],
    ) -> FilterResults<'a> {
        let (view, snapshot, images) = (self.view, self.view.snapshot(), self.input.images);
        let constraints = PodConstraints::within(&view.cluster, template).mounting(&self.volumes());
        let requests = footprint(template);
        let images = snapshot.uses_extender(self.pod).then(|| {
            // The extender may well be able to judge a node that this command cannot.
            let knows_as_much = view.sees(&[DataSource::NodeFeatures, DataSource::Specs])
                && images.iter().all(|image| image.failure().is_none());
            if knows_as_much {
                ImageFilter::extender(snapshot, &constraints, &requests, images)
            } else {
                ImageFilter::incompatible(snapshot.checker(images))
            }
        });
        let filter = NodeFilter::new(&constraints)
            .with_requests(&requests, Some(&view.cluster))
            .with_images(images.as_ref());
        let mut results = FilterResults::default();
        let requested = || {
            let stays = |pod: &&Pod| !victims.iter().any(|it| pod.is_released_by(it));
            let by_node = self.input.bound_pods.iter();
            by_node
                .map(|(node, pods)| (node.clone(), requested_by(pods.iter().filter(stays))))
                .collect()
        };
        let is_usual = victims.is_empty() && !self.input.bound_pods.is_empty();
        let requested = if is_usual { view.requested.get_or_init(requested) } else { &requested() };
        for node in view.cluster.nodes.values() {
            match filter.rejection(node, requested.get(&node.name).unwrap_or(&Amounts::new())) {
                // What keeps the pod from a node that was never meant for it is of no interest.
                Some(_) if !belongs(node, flavors) => {
                    results.reject(node, "not of the pod's flavor")
                }
                rejection => results.add(node, rejection),
            }
        }
        results
    }

    /// The nodes that match the pod's node selector and required node affinity.
    pub(super) fn selected_nodes(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        let constraints = PodConstraints::of(&self.pod.template).mounting(&self.volumes());
        self.view.cluster.nodes.values().filter(move |it| NodeFilter::new(&constraints).selects(it))
    }

    /// Whether the pod has no node, but selects one that has the admission taint.
    pub(super) fn is_kept_out_by_admission(&self) -> bool {
        self.filter_nodes(&self.pod.template, &[], &[]).feasible.is_empty()
            && self.selected_nodes().any(|it| self.view.class_of(it).is_some())
    }
}
