//! From a pod that needs no more admission to a node.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::SignedDuration;

use super::{Flow, Stage, Stop, Walk, cause};
use crate::{
    compat::{Judge, Verdict},
    diagnosis::{
        Fix, Source, age,
        words::{count, some},
    },
    model::{ADMISSION_GATE, DEFAULT_SCHEDULER, Flavor, Node, Pod, Template},
    placement::{Check, Enforcement, Objection, belongs, node_objections},
};

/// The default scheduler is taken to be busy, and not missing, for this long.
const SCHEDULERS_TURN: SignedDuration = SignedDuration::from_secs(10);

/// The nodes that a pod could have, and those that it could not by their first reason.
pub struct Tally<'a> {
    pub open: Vec<&'a Node>,
    closed: BTreeMap<String, (Check, Vec<&'a Node>)>,
}

impl Tally<'_> {
    /// The commonest first.
    pub fn reasons(&self) -> Vec<String> {
        let mut all: Vec<_> = self.closed.iter().map(|(gist, (_, nodes))| (gist, nodes)).collect();
        all.sort_by_key(|it| Reverse(it.1.len()));
        let describe = |(gist, nodes): (&String, &Vec<&Node>)| {
            format!(
                "{}: {gist} ({})",
                count(nodes.len(), "node"),
                some(nodes.iter().map(|it| &it.name))
            )
        };
        all.into_iter().map(describe).collect()
    }
}

impl<'a> Walk<'a> {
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
        if pod.unschedulable.is_none() && (!is_default || view.now > since + SCHEDULERS_TURN) {
            let summary = format!(
                "No scheduler called {} has looked at it in {}",
                pod.scheduler,
                age(since, view.now)
            );
            return Err(Stop::at(
                Stage::Scheduler,
                cause::NO_SCHEDULER,
                "names a scheduler that nothing serves",
                summary,
            )
            .fixes(self.scheduler_fixes()));
        }
        let said = pod.unschedulable.iter().map(|it| format!("The scheduler says: {it}"));
        let headline = if pod.released_by.is_some() {
            "is admitted, but no node fits it"
        } else {
            "fits no node"
        };
        if !view.sees(&[Source::Nodes]) && pod.unschedulable.is_some() {
            return Err(Stop::at(
                Stage::Nodes,
                cause::NO_NODE_FITS,
                headline,
                said.collect::<String>(),
            )
            .fixes(self.perhaps_label()));
        }
        let flavors: Vec<_> =
            pod.released_towards.iter().flat_map(|it| view.cluster.flavor(it)).collect();
        let tally = self.tally(&pod.template, &flavors, |_| true);
        if tally.open.is_empty() && view.sees(&[Source::Nodes]) {
            return Err(self.no_node_fits(headline, &tally));
        }
        if pod.unschedulable.is_none() {
            return Err(Stop::at(
                Stage::Scheduler,
                cause::AWAITING_SCHEDULER,
                "is waiting for the scheduler",
                "It has only just become the scheduler's turn",
            ));
        }
        let summary = format!(
            "By taints, selectors and the pods that you can see, it fits {}. Volumes, ports and pod affinity may not",
            some(tally.open.iter().map(|it| &it.name))
        );
        Err(Stop::at(Stage::Nodes, cause::NO_NODE_FITS, headline, summary)
            .details(tally.reasons())
            .details(said))
    }

    pub(super) fn gates(&mut self) -> Flow {
        let foreign: Vec<_> =
            self.pod.scheduling_gates.iter().filter(|it| *it != ADMISSION_GATE).collect();
        let Some(gate) = foreign.first() else { return Ok(()) };
        if self.is_draft {
            let summary =
                format!("Whoever owns the gate {} has to remove it first", some(&foreign));
            return Err(Stop::at(
                Stage::Gates,
                cause::FOREIGN_GATE,
                "would wait for another controller's gate",
                summary,
            ));
        }
        let removal =
            serde_json::json!({"spec": {"schedulingGates": [{"$patch": "delete", "name": gate}]}});
        let summary = format!(
            "It has the scheduling gate {}, which is not Tollgate's to remove",
            some(&foreign)
        );
        let fix = Fix::new("Wait for the gate's controller, or remove the gate")
            .running(self.on_pod("patch", &["-p", &removal.to_string()]));
        Err(Stop::at(
            Stage::Gates,
            cause::FOREIGN_GATE,
            "is held by another controller's gate",
            summary,
        )
        .fix(fix))
    }

    fn scheduler_fixes(&self) -> Vec<Fix> {
        let (pod, view) = (self.pod, self.view);
        let tally = self.tally(&pod.template, &[], |_| true);
        let node = tally.open.first().map_or("NODE", |it| &it.name);
        let mut fixes = Vec::new();
        if pod.scheduler == "custom-scheduler" {
            fixes.push(
                Fix::new("Install Tollgate's second scheduler, from its repository")
                    .running("make deploy IMAGE=TOLLGATE_IMAGE".into()),
            );
        }
        if pod.scheduler != DEFAULT_SCHEDULER {
            fixes.push(
                Fix::new("Create the pod again, with").setting("schedulerName", DEFAULT_SCHEDULER),
            );
        }
        let bind = view.tollgate(&["bind", &pod.id.name, node, "-n", &pod.id.namespace]);
        fixes.push(Fix::new("Place it by hand").running(bind));
        fixes
    }

    pub(super) fn no_node_fits(&self, headline: &str, tally: &Tally<'_>) -> Box<Stop> {
        let of =
            |wanted| tally.closed.values().filter(move |it| it.0 == wanted).flat_map(|it| &it.1);
        let cordoned = of(Check::Taints).find(|it| it.cordoned);
        let uncordon = cordoned.map(|it| {
            Fix::new("Open a cordoned node").running(self.view.kubectl(&["uncordon", &it.name]))
        });
        let full = of(Check::Room).next().map(|it| {
            Fix::new("Add a node, or make room. This shows what fills one")
                .running(self.view.kubectl(&["describe", "node", &it.name]))
        });
        let rules =
            Fix::new("Add a node that suits the pod, or change its selectors and tolerations");
        let all = count(self.view.cluster.nodes.len(), "node");
        let fixes: Vec<_> = uncordon.into_iter().chain(full).collect();
        Stop::at(Stage::Nodes, cause::NO_NODE_FITS, headline, format!("0 of {all} can take it"))
            .details(tally.reasons())
            .fixes(if fixes.is_empty() { vec![rules] } else { fixes })
    }

    /// Only the residents that `stay` take room.
    pub(super) fn tally(
        &self,
        template: &Template,
        flavors: &[&Flavor],
        stay: impl Fn(&Pod) -> bool,
    ) -> Tally<'a> {
        let (view, judge) = (self.view, Judge::new(self.inquiry.images));
        let is_filtered = view.snapshot().enforcement_for(self.pod) == Enforcement::Extender;
        let template = &view.cluster.without_dra(template);
        let mut tally = Tally { open: vec![], closed: BTreeMap::new() };
        for node in view.cluster.nodes.values() {
            let residents =
                self.inquiry.residents.get(&node.name).into_iter().flatten().filter(|it| stay(it));
            let mut objections = node_objections(template, node, residents);
            if is_filtered
                && judge.verdict(&node.labels, view.features.of(&node.name))
                    == Verdict::Incompatible
            {
                objections.push(Check::Images.objects("cannot run the pod's images"));
            }
            // What keeps the pod from a node that was never meant for it is of no interest.
            objections.sort_by_key(|it| it.check != Check::Selectors);
            let first = match objections.into_iter().next() {
                Some(_) if !belongs(node, flavors) => {
                    Some(Check::Selectors.objects("not of the pod's flavor"))
                }
                first => first,
            };
            match first {
                Some(Objection { check, gist, .. }) => {
                    tally.closed.entry(gist).or_insert((check, vec![])).1.push(node)
                }
                None => tally.open.push(node),
            }
        }
        tally
    }

    pub(super) fn selects(&self, node: &Node) -> bool {
        node_objections(&self.pod.template, node, []).iter().all(|it| it.check != Check::Selectors)
    }

    /// Whether the pod has no node, but selects one that has the admission taint.
    pub(super) fn is_kept_out_by_admission(&self) -> bool {
        let mut nodes = self.view.cluster.nodes.values();
        self.tally(&self.pod.template, &[], |_| true).open.is_empty()
            && nodes.any(|it| self.view.class_of(it).is_some() && self.selects(it))
    }
}
