//! Pods that Tollgate does not queue, and pods that bypass the queue.

use std::sync::Arc;

use super::{Explainer, Flow, Stage, Stop, cause};
use crate::{
    admission::reason,
    diagnosis::{DataSource, Fix, nearest, words::some},
    model::{ADMISSION_GATE, Exemption, Node, Workload, condition, default_queue},
};

pub const QUEUE_LABEL: &str = "tollgate.dev/queue";
pub const WITHOUT_BYPASS: &str =
    "Create it again without nodeName, and without a toleration for the admission taint";

fn resembles_a_queue_label(key: &str) -> bool {
    let name = key.rsplit('/').next().unwrap_or(key);
    ["queue", "queue-name"].iter().any(|it| strsim::damerau_levenshtein(name, it) <= 1)
}

impl Explainer<'_> {
    /// Passes if the pod needs no admission.
    pub(super) fn unqueued(&mut self) -> Flow {
        match self.pod.exemption {
            Some(Exemption::Static) => Err(self.static_pod()),
            Some(by @ (Exemption::KueuePod | Exemption::KueueJob)) => Err(self.claimed(by)),
            Some(Exemption::DaemonSet) => {
                self.pass(Stage::Queue, "A DaemonSet's pods are never queued");
                Ok(())
            }
            None => self.unlabelled(),
        }
    }

    fn static_pod(&self) -> Box<Stop> {
        let node = self.pod.node.as_deref().unwrap_or_default();
        let summary = format!(
            "The kubelet of node {node} runs it from a file. No queue, scheduler or image check applies, and deleting it here does not stop it"
        );
        let advice =
            format!("To change or stop it, edit its manifest in the staticPodPath of node {node}");
        let headline = "is the mirror of a static pod";
        Stop::at(Stage::Pod, cause::STATIC_POD, headline, summary).fix(Fix::new(advice)).harmless()
    }

    fn claimed(&self, by: Exemption) -> Box<Stop> {
        let (pod, view, labels) = (self.pod, self.view, self.input.labels);
        let (headline, fix) = if by == Exemption::KueuePod {
            let queue = labels.get("kueue.x-k8s.io/queue-name").map_or("QUEUE", String::as_str);
            let fix = if labels.contains_key(QUEUE_LABEL) {
                view.run_doctor("Find out why Kueue takes pods that have Tollgate's label")
            } else {
                Fix::new("For Tollgate to queue it, create it with this label in place of Kueue's")
                    .setting(QUEUE_LABEL, queue)
            };
            ("is claimed by Kueue's own pod integration", fix)
        } else {
            let list = ["get", "workloads.kueue.x-k8s.io", "-n", &pod.id.namespace];
            ("belongs to a job that Kueue queues", view.fix("Look at that job's Workload", &list))
        };
        let theirs = view.workload_of(pod).and_then(|it| it.condition(condition::QUOTA_RESERVED));
        let details = [
            (!pod.scheduling_gates.is_empty())
                .then(|| format!("It has the gate {}", some(&pod.scheduling_gates))),
            theirs.map(|it| format!("Kueue says: {}", it.message)),
            pod.unschedulable.as_ref().map(|it| format!("The scheduler says: {it}")),
            pod.node.as_ref().map(|it| format!("It is on node {it}")),
        ];
        let checked = view.workload_of(pod).filter(|workload| {
            workload.checks.iter().any(|it| view.cluster.is_image_check(&it.name))
        });
        let (summary, fix) = match checked {
            Some(workload) => {
                let words =
                    ["explain", &format!("workload/{}", workload.name), "-n", &pod.id.namespace];
                let fix = Fix::new("Ask about its Workload").running(view.tollgate(&words));
                ("Tollgate only checks its images, as an admission check", fix)
            }
            None => ("Tollgate leaves it alone: it checks no image and adds no toleration", fix),
        };
        let stop = Stop::at(Stage::Queue, cause::CLAIMED_BY_KUEUE, headline, summary)
            .details(details.into_iter().flatten());
        if pod.node.is_some() {
            stop.harmless()
        } else if !self.is_draft && view.sees(&[DataSource::Workloads]) && view.is_stranded(pod) {
            let sign =
                "Kueue has made no Workload for it, so its pod integration may be half disabled";
            stop.details([sign.into()]).fix(view.run_doctor("Have an administrator check that"))
        } else {
            stop.fix(fix)
        }
    }

    fn unlabelled(&mut self) -> Flow {
        let (pod, view) = (self.pod, self.view);
        let key = &view.policy.admission_taint_key;
        let node = pod.node.as_ref().and_then(|it| view.cluster.nodes.get(it));
        let no_label =
            |why| Stop::at(Stage::Queue, cause::NO_QUEUE_LABEL, "has no queue label", why);
        let stop = if let Some(Node { name, .. }) = node.filter(|it| it.has_taint(key)) {
            let summary = format!(
                "It has no queue label, so no quota is charged for it, and node {name} is a job node"
            );
            self.on_node_without_admission(Stage::Queue, summary)
        } else if pod.is_gated() {
            no_label(format!("Only admission through a queue removes its gate {ADMISSION_GATE}"))
        } else if pod.node.is_none() && self.is_kept_out_by_admission() {
            no_label(format!("Only pods that a queue has admitted get past the taint {key}"))
        } else {
            self.warn(Stage::Queue, "It has no queue label, so it is not queued and uses no quota");
            let hint = format!("If it is meant for job nodes, it needs the label {QUEUE_LABEL}");
            self.detail(self.why_no_default());
            self.detail((pod.node.is_none() && !view.sees(&[DataSource::Nodes])).then_some(hint));
            return Ok(());
        };
        let queues = self.local_queues();
        let typo = self.input.labels.iter().find(|(key, _)| resembles_a_queue_label(key));
        let wanted = typo.and_then(|(_, value)| nearest(value, queues.iter().copied()));
        let details = [
            self.why_no_default(),
            typo.map(|(key, _)| format!("Its label {key} looks like a slip for {QUEUE_LABEL}")),
            (queues.len() > 1)
                .then(|| format!("Its namespace has the LocalQueues {}", some(&queues))),
        ];
        let queue = wanted.or(queues.first().copied()).unwrap_or("QUEUE");
        let fix = self.set_queue("Label it with a queue", queue);
        Err(stop.details(details.into_iter().flatten()).fix(fix))
    }

    pub(super) fn default_queue(&self) -> Option<&str> {
        default_queue::named_by(self.view.cluster.namespaces.get(&self.pod.id.namespace)?)
    }

    /// For a pod that has yet to be labelled, and is explained as it will be then.
    pub(super) fn mention_default_queue(&mut self) {
        let Some(queue) = self.default_queue() else { return };
        if self.pod.queue.as_deref() == Some(queue)
            && self.input.labels.get(QUEUE_LABEL).is_none_or(|own| own != queue)
            && !self.input.labels.contains_key("kueue.x-k8s.io/queue-name")
        {
            self.pass(Stage::Queue, format!("It gets its namespace's default queue, {queue}"));
        }
    }

    /// For a pod that stays without a queue.
    fn why_no_default(&self) -> Option<String> {
        if !self.view.cluster.namespaces.contains_key(&self.pod.id.namespace) {
            let doubt = "Whether its namespace has a default queue cannot be seen";
            return (!self.view.sees(&[DataSource::Namespaces])).then(|| doubt.into());
        }
        let those = match self.pod.node {
            Some(_) => "a pod that has a node before Tollgate sees it",
            None => {
                "the pods of Jobs and the like, which Kueue may charge, or of a system namespace"
            }
        };
        Some(format!(
            "Its namespace's default queue, {}, is not for {those}",
            self.default_queue()?
        ))
    }

    /// Suggests a queue label to a pod that has none, for when the nodes cannot be read.
    pub(super) fn perhaps_label(&self) -> Option<Fix> {
        let queue = self.local_queues().first().copied().filter(|_| self.pod.queue.is_none())?;
        Some(self.set_queue("If it is meant for job nodes, label it with a queue", queue))
    }

    pub(super) fn on_node_without_admission(&self, stage: Stage, summary: String) -> Box<Stop> {
        let is = if self.is_draft { "would be" } else { "is" };
        let headline = format!("{is} on a node without admission");
        Stop::at(stage, cause::BOUND_WITHOUT_ADMISSION, headline, summary)
    }

    pub(super) fn bound_without_admission(&self, workload: Option<&Arc<Workload>>) -> Box<Stop> {
        let (pod, node) = (self.pod, self.pod.node.as_deref().unwrap_or_default());
        let found = self.bypass(workload);
        let how = found.as_ref().map(|it| &it.reason).or(pod.bypass.as_ref().map(|it| &it.reason));
        let fix = match how.map(String::as_str) {
            Some(reason::ON_UNTAINTED_NODE) => {
                let untainted =
                    self.view.cluster.nodes.get(node).filter(|it| self.view.class_of(it).is_none());
                let taint = format!("{}:NoSchedule", self.view.policy.admission_taint_key);
                untainted.map(|it| {
                    Fix::new("If that is a job node, keep such pods off it")
                        .running(self.view.taint(&[it], &taint))
                })
            }
            Some(reason::ADMISSION_LOST) | None => None,
            Some(_) => Some(Fix::new(WITHOUT_BYPASS)),
        };
        let summary =
            found.map_or(format!("It is on node {node}, and holds no quota"), |it| it.message);
        let advice = "Leave it in line, to be charged when there is room; or delete it";
        self.on_node_without_admission(Stage::Admission, summary)
            .details(pod.waiting.iter().map(|it| it.message.clone()))
            .fix(self.on_pod(advice, "delete", &[]))
            .fixes(fix)
    }

    pub(super) fn mention_bypass(&mut self, workload: Option<&Arc<Workload>>) {
        if let Some(found) = self.bypass(workload) {
            self.warn(Stage::Pod, found.message);
        }
    }
}
