//! What would become of a pod that has not been created.

use std::sync::Arc;

use super::{
    ExplainInput, Explainer, Explanation, Flow, Next, QuotaRequest, Stage, Stop, answer::Victim,
    cause,
};
use crate::{
    admission::{Submission, gated_by, reason},
    diagnosis::{
        DataSource, Fix, Leader, View,
        words::{count, some},
    },
    model::{
        Amounts, ClusterQueue, DEFAULT_SCHEDULER, Flavor, GroupMembers, Pod, PodId, Template,
        Workload,
    },
    quota::{AdmissionForecast, Forecaster},
};

/// Also returns the Workload that the pod would have, for the pods that follow it.
pub fn forecast(view: &View, input: ExplainInput<'_>) -> (Explanation, Option<Workload>) {
    let (mut explainer, mut submitted) = (Explainer::new(view, input, true), None);
    let end = explainer.predict(&mut submitted);
    explainer.forecast.waits |= end.is_err();
    (explainer.conclude(end), submitted)
}

/// For a pod or job that the API server would not take.
pub fn refused(view: &View, kind: &str, id: &PodId, why: &str) -> Explanation {
    let stop = Stop::at(Stage::Pod, cause::REFUSED, "would be refused by the API server", why);
    Explanation::about(view, kind, id, vec![], Err(stop))
}

impl<'a> Explainer<'a> {
    fn predict(&mut self, submitted: &mut Option<Workload>) -> Flow<String> {
        let (pod, view) = (self.pod, self.view);
        if pod.queue.is_none() {
            self.unqueued()?;
            return self.predict_nodes(&pod.template, &[], &[]);
        }
        if self.is_unmanaged(None) {
            return self.predict_nodes(&pod.template, &[], &[]);
        }
        if let Some(node) = &pod.node {
            let summary = format!("It sets nodeName to {node}, which gets round its queue");
            let fix = Fix::new("Choose the node with a selector in place of nodeName")
                .writing("nodeSelector: {kubernetes.io/hostname: NODE}");
            return Err(self.on_node_without_admission(Stage::Pod, summary).fix(fix));
        }
        let (queue, workload) = match self.up_to_quota(None)? {
            (_, Next::Submit(Submission { admission_gated_by: Some(gates), .. }, _)) => {
                return Err(self.held(&gated_by(&gates), None));
            }
            (Some(queue), Next::Submit(..)) if view.cluster.dispatches(queue) => {
                let why =
                    "MultiKueue would send it to a worker cluster, whose quota and nodes decide";
                return unseen(Stage::Quota, why);
            }
            (_, Next::Other) if pod.prebuilt_workload().is_some() => {
                if let Some(notice) = self.prebuilt_fault() {
                    return Err(self.held(&notice, None));
                }
                return unseen(
                    Stage::Quota,
                    "It would wait for its prebuilt Workload to be admitted",
                );
            }
            (Some(queue), Next::Submit(new, members))
                if view.sees(&[DataSource::OtherWorkloads]) =>
            {
                (queue, &submitted.insert(self.workload_for(new, members)).clone())
            }
            (_, Next::Waits(notice)) => return Err(self.held(&notice, None)),
            (_, Next::Other) if self.has_evidence() => {
                self.pass(Stage::Group, "It would join a group that already has a Workload");
                return Ok("would take a place in its group".into());
            }
            _ => {
                let why = "Its flavor and its wait depend on what you cannot see";
                return unseen(Stage::Quota, why);
            }
        };
        let predicted = self.predict_admission(queue, workload)?;

        let admitted = workload.clone().admitted(predicted.admission, view.now);
        if predicted.fits_now {
            *submitted = Some(admitted.clone());
        }
        let release = match self.next(Some(&Arc::new(admitted))) {
            Next::Release(release) => release,
            Next::Waits(notice) => return Err(self.held(&notice, None)),
            _ => {
                let why = "Tollgate would judge the flavor again, and submit it anew";
                return unseen(Stage::Admission, why);
            }
        };
        let flavors = view.cluster.flavors_named(&release.flavors);
        self.forecast.flavors.clone_from(&release.flavors);
        if matches!(view.leader, Leader::Absent(_)) {
            return Err(self.awaits_controller().headed("would wait for Tollgate"));
        }
        self.no_other_checks(queue)?;
        let names = release.flavors.join(", ");
        self.pass(Stage::Admission, format!("It would be released to flavor {names}"));
        self.detail(release.warnings.iter().map(|it| it.message.clone()));
        self.predict_nodes(&release.applied_to(&pod.template), &flavors, &predicted.victims)
    }

    pub(super) fn predict_admission(
        &mut self,
        queue: &ClusterQueue,
        workload: &Workload,
    ) -> Flow<AdmissionForecast> {
        let view = self.view;
        let new = || Forecaster::new(view.rules(), &view.cluster, &self.unassigned());
        let earlier = view.forecaster.take();
        let mut forecaster = earlier
            .filter(|it| it.is_current(view.rules(), &view.workloads, workload))
            .unwrap_or_else(new);
        let answer = forecaster.submit(&view.workloads, workload);
        view.forecaster.replace(Some(forecaster));
        match answer {
            Ok(predicted) => {
                self.in_line = Some(workload.uid.clone());
                self.predict_quota(queue, workload, &predicted);
                Ok(predicted)
            }
            Err(why) => {
                let stop = self.short_of_quota(Some(queue), workload, Some(why));
                // Outside a cohort, only an unusual configuration would change a plain shortage.
                let is_plain =
                    queue.cohort.is_none() && self.quota.iter().any(QuotaRequest::is_short);
                let is_sure = is_plain || self.gaps(queue).is_empty();
                Err(if is_sure { stop } else { stop.headed("may or may not get quota").in_doubt() })
            }
        }
    }

    /// What each pod takes of its node, unless a topology assignment accounts for that.
    fn unassigned(&self) -> Vec<(&'a str, Amounts)> {
        let is_assigned = |pod: &Pod| {
            let flavors = self.view.cluster.flavors_named(&pod.released_towards);
            pod.topology.is_some() || flavors.iter().any(|it| it.is_topology_aware())
        };
        let by_node =
            self.input.bound_pods.iter().filter(|_| !self.view.cluster.topologies.is_empty());
        let pods = by_node.flat_map(|(node, pods)| pods.iter().map(move |it| (node.as_str(), it)));
        pods.filter(|it| !is_assigned(it.1))
            .map(|(node, pod)| (node, pod.template.requests()))
            .collect()
    }

    pub(super) fn no_other_checks(&self, queue: &ClusterQueue) -> Flow {
        if queue.admission_checks.iter().all(|it| self.view.cluster.is_image_check(it)) {
            return Ok(());
        }
        let name = &queue.name;
        let why =
            format!("ClusterQueue {name} has admission checks, whose answers cannot be foreseen");
        let headline = "would wait for an admission check";
        Err(Stop::at(Stage::Admission, reason::ADMISSION_CHECKS_PENDING, headline, why))
    }

    fn workload_for(&self, submission: Submission, members: Option<GroupMembers>) -> Workload {
        let id = &self.pod.id;
        Workload {
            uid: match self.pod.group_id() {
                Some(group) => format!("draft-{group}"),
                None => format!("draft-{}", id.uid),
            },
            // It is queued behind every Workload that exists.
            version: u64::MAX,
            created: self.view.now,
            ..submission.into_workload(id, members)
        }
    }

    fn predict_quota(
        &mut self,
        queue: &ClusterQueue,
        workload: &Workload,
        predicted: &AdmissionForecast,
    ) {
        let balances = self.view.balances(queue);
        self.quota = self.uses(queue, workload, &balances);
        let victim = |it: &Arc<Workload>| {
            let (kind, name) = it.owner.clone().unwrap_or(("Workload".into(), it.name.clone()));
            Victim { namespace: it.namespace.clone(), kind, name, priority: it.priority.value }
        };
        self.forecast.preempts = predicted.victims.iter().map(victim).collect();
        self.forecast.waits = !predicted.fits_now;
        if predicted.fits_now {
            self.pass(Stage::Quota, "There is room now");
            let given =
                self.quota.iter().filter(|it| predicted.admission.usage.contains_key(&it.flavor));
            self.detail(Vec::from_iter(given.map(QuotaRequest::describe)));
        } else {
            self.warn(Stage::Quota, "It would preempt these, and wait for them to stop");
            self.detail(predicted.victims.iter().map(|it| it.description()));
        }
        self.detail(self.drains(queue, &balances));
        let gaps = self.gaps(queue);
        if !gaps.is_empty() {
            self.warn(Stage::Quota, "Kueue may decide otherwise");
            self.detail(gaps);
        }
    }

    pub(super) fn predict_nodes(
        &mut self,
        template: &Template,
        flavors: &[&Flavor],
        victims: &[Arc<Workload>],
    ) -> Flow<String> {
        let (pod, view) = (self.pod, self.view);
        self.gates()?;

        if !view.sees(&[DataSource::Nodes]) {
            return unseen(Stage::Nodes, "Whether a node has room depends on what you cannot see");
        }
        let results = self.filter_nodes(template, flavors, victims);
        let mut names: Vec<_> = results.feasible.iter().map(|it| it.name.clone()).collect();
        names.retain(|it| pod.node.as_ref().is_none_or(|node| node == it));
        if names.is_empty() {
            let outcome = if self.job.is_some() {
                "It would hold its quota while its pods wait"
            } else if flavors.iter().any(|it| it.is_fixed_pool) {
                "It would give its quota back, and wait for room"
            } else {
                "It would hold its quota, and be deleted after the placement timeout if other work needed that"
            };
            let outcome = pod.queue.as_ref().map(|_| outcome.into());
            return Err(self.no_node_fits("would fit no node", &results).details(outcome));
        }
        let summary = format!("It fits {}: {}", count(names.len(), "node"), some(&names));
        self.pass(Stage::Nodes, summary);
        self.forecast.nodes = names;
        self.forecast.waits &= pod.queue.is_some();
        if pod.scheduler != DEFAULT_SCHEDULER && !view.snapshot().uses_extender(pod) {
            let summary =
                format!("Whether a scheduler called {} is running cannot be seen", pod.scheduler);
            return unseen(Stage::Scheduler, &summary);
        }
        let preempted = some(victims.iter().map(|it| it.description()));
        Ok(match victims {
            [] => "would run".into(),
            _ => format!("would run, after preempting {preempted}"),
        })
    }
}

fn unseen(stage: Stage, why: &str) -> Flow<String> {
    Err(Stop::at(stage, cause::UNSEEN, "may or may not run", why).in_doubt())
}
