//! Follows a job that Kueue queues, from its queue through the image check to its admission.

use std::{collections::BTreeMap, sync::Arc};

use super::{ExplainInput, Explainer, Explanation, Flow, Stage, StepState, Stop, cause};
use crate::{
    admission::{
        check::{Judge, UNCHECKED_WITHOUT_REQUESTS, exemption},
        kueues_reason, reason,
    },
    compat::Image,
    diagnosis::{DataSource, Fix, Leader, View, words::some},
    model::{
        ChargeError, ClusterQueue, Flavor, Labels, Notice, Pod, PodId, PodSet, Workload,
        check::{Affinities, CONTROLLER, CheckedWorkload, state},
        condition,
    },
    placement::ClusterSnapshot,
    quota,
};

const KUEUES_LABEL: &str = "kueue.x-k8s.io/queue-name";
const SKIP_ANNOTATION: &str = "tollgate.dev/skip-image-check";

/// A job, and the objects that were read to explain it.
#[derive(Clone, Copy)]
pub struct JobInput<'a> {
    /// The object that the user asked about.
    pub kind: &'a str,
    pub id: &'a PodId,
    pub job: &'a CheckedWorkload,
    /// Those of each pod set.
    pub images: &'a [Vec<Image>],
    pub bound_pods: &'a BTreeMap<String, Vec<Pod>>,
}

pub fn explain_job(view: &View, input: JobInput<'_>) -> Explanation {
    with_explainer(view, input, false, |it| it.job_path(input))
}

/// Also returns the Workload that the job would have, for the jobs that follow it.
pub fn forecast_job(view: &View, input: JobInput<'_>) -> (Explanation, Option<Workload>) {
    let mut submitted = None;
    let explanation = with_explainer(view, input, true, |it| it.predict_job(input, &mut submitted));
    (explanation, submitted)
}

/// For a Job that has no Workload, and names this queue if any.
pub fn job_without_workload(view: &View, id: &PodId, queue: Option<&String>) -> Explanation {
    let stop = match queue {
        Some(queue) => {
            let why = format!("It names LocalQueue {queue}, and Kueue has made no Workload for it");
            Stop::at(Stage::Queue, cause::UNSEEN, "is not in its queue", why)
                .details([
                    "Kueue may be down, leave out its namespace, or have cleaned up after it"
                        .into(),
                ])
                .fix(view.run_doctor("Check the installation"))
                .in_doubt()
        }
        None => {
            let why = "Kueue does not queue it, so no admission check applies. Explain one of its pods instead";
            Stop::at(Stage::Queue, cause::NO_QUEUE_LABEL, "has no queue label", why)
                .fix(
                    Fix::new("To queue it, create it with the label")
                        .setting(KUEUES_LABEL, "QUEUE"),
                )
                .in_doubt()
        }
    };
    Explanation::about(view, "Job", id, vec![], Err(stop))
}

/// The steps that a job shares with a pod go by its first pod set.
fn with_explainer(
    view: &View,
    input: JobInput<'_>,
    is_draft: bool,
    follow: impl FnOnce(&mut Explainer<'_>) -> Flow<String>,
) -> Explanation {
    let pod = Arc::new(input.job.pod_sets.first().map(|it| it.pod.clone()).unwrap_or_default());
    let as_pod = ExplainInput {
        pod: &pod,
        labels: &Labels::new(),
        images: input.images.first().map_or(&[], Vec::as_slice),
        siblings: &[],
        bound_pods: input.bound_pods,
        events: &[],
    };
    let mut explainer = Explainer { job: Some(input), ..Explainer::new(view, as_pod, is_draft) };
    let end = follow(&mut explainer);
    explainer.forecast.waits |= end.is_err();
    explainer.conclude(end)
}

impl Explainer<'_> {
    fn job_path(&mut self, input: JobInput<'_>) -> Flow<String> {
        let (job, workload) = (input.job, &input.job.workload);
        if let Some(end) = workload.condition(condition::FINISHED).filter(|it| it.holds()) {
            if ["Succeeded", "JobFinished"].contains(&end.reason.as_str()) {
                return Ok("has finished".into());
            }
            let why = format!("{}: {}", end.reason, end.message);
            return Err(Stop::at(
                Stage::Admission,
                cause::FAILED,
                "has ended without success",
                why,
            ));
        }
        if workload.permits_running() {
            let (queue, flavors) = (&workload.queue, some(workload.flavors()));
            if flavors.is_empty() && workload.checks.is_empty() {
                self.warn(Stage::Images, UNCHECKED_WITHOUT_REQUESTS);
            }
            let to = if flavors.is_empty() {
                "with no flavor".into()
            } else {
                format!("to flavor {flavors}")
            };
            self.pass(Stage::Admission, format!("Admitted in queue {queue}, {to}"));
            let answers = workload.checks.iter().filter(|it| !it.message.is_empty());
            self.detail(answers.map(|it| format!("Check {}: {}", it.name, it.message)));
            return Ok("is admitted".into());
        }
        let queue = self.queue()?;
        if let Some(stopped) =
            kueues_reason(workload).filter(|_| !workload.active && !job.is_held())
        {
            return Err(Stop::at(
                Stage::Admission,
                &stopped.reason,
                "is deactivated",
                stopped.message,
            ));
        }
        // The controller may see more, or reach a registry that we cannot.
        let retry = workload.checks.iter().find(|it| {
            it.state == state::RETRY
                && !workload.holds_quota()
                && self.view.cluster.is_image_check(&it.name)
        });
        let held = job.edits.hold.as_ref().filter(|_| job.is_held()).map(|it| it.notice());
        match held.or(retry.map(|it| Notice::new(reason::INCOMPATIBLE_IMAGE, &it.message))) {
            Some(notice) if notice.reason == reason::STEERED => return Err(self.awaits_check()),
            Some(notice) => return Err(self.job_held(input, &notice)),
            None => self.job_images(input, queue)?,
        };
        let is_unanswered = workload
            .checks
            .iter()
            .any(|it| it.state == state::PENDING && self.view.cluster.is_image_check(&it.name));
        let Notice { reason, message } = match kueues_reason(workload) {
            Some(notice) if notice.reason != reason::PENDING => notice,
            _ if workload.holds_quota() => {
                Notice::new(reason::PENDING, "Kueue has yet to act on it")
            }
            _ => return Err(self.short_of_quota(queue, workload, None)),
        };
        let headline = match reason.as_str() {
            reason::ADMISSION_CHECKS_PENDING if is_unanswered && workload.eviction().is_none() => {
                return Err(self.awaits_check().details([message]));
            }
            reason::ADMISSION_CHECKS_PENDING => "is waiting for an admission check",
            _ => "is waiting for admission",
        };
        Err(Stop::at(Stage::Admission, &reason, headline, message))
    }

    /// Returns the affinity that the check gives the pod sets. `None` if that cannot be told.
    fn job_images(
        &mut self,
        input: JobInput<'_>,
        queue: Option<&ClusterQueue>,
    ) -> Flow<Option<Affinities>> {
        let (view, cluster) = (self.view, &self.view.cluster);
        let is_known = |it: &&ClusterQueue| {
            it.admission_checks.iter().all(|check| cluster.admission_checks.contains_key(check))
        };
        let Some(queue) = queue.filter(is_known).filter(|_| self.has_evidence()) else {
            self.add(Stage::Images, StepState::Unknown, "They cannot be compared with the nodes");
            return Ok(None);
        };
        if cluster.image_checks_of(queue).next().is_none() && !cluster.dispatches(queue) {
            return self.unchecked_images(input, queue).map(|()| Some(Affinities::new()));
        }
        if let Some(why) = exemption(input.job, view.snapshot()) {
            self.warn(Stage::Images, why);
            return Ok(Some(Affinities::new()));
        }
        let demand = |set: &PodSet| -> Result<_, ChargeError> {
            cluster.demand(queue, &input.id.namespace, &set.template, 1)
        };
        let is_free = |set: &PodSet| demand(set).is_ok_and(|it| it.is_empty());
        // Kueue 0.8 still applies its checks to such a job.
        if input.job.workload.pod_sets.iter().all(is_free) && !cluster.kueue.is_old {
            self.warn(Stage::Images, UNCHECKED_WITHOUT_REQUESTS);
            self.detail(["That is unless a claim or a LimitRange gives it requests".into()]);
            return Ok(Some(Affinities::new()));
        }
        let judge = Judge::new(input.job, input.images, view.snapshot());
        let wanted = judge.steering().map_err(|it| self.job_held(input, &it))?;
        self.pass(Stage::Images, "The image check lets it queue");
        let describe = |(set, flavors): (&PodSet, Vec<&Flavor>)| {
            let names = some(flavors.iter().map(|it| &it.name));
            (!flavors.is_empty()).then(|| format!("Pod set {} may have flavor {names}", set.name))
        };
        self.detail(judge.open_flavors(&wanted).into_iter().filter_map(describe));
        let failures =
            input.images.iter().flatten().filter_map(|it| Some((&it.name, it.failure()?)));
        self.detail(failures.map(|(name, why)| format!("Image {name} cannot be judged: {why}")));
        Ok(Some(wanted))
    }

    /// Says what the check would, if the queue had it.
    fn unchecked_images(&mut self, input: JobInput<'_>, queue: &ClusterQueue) -> Flow {
        let (view, name) = (self.view, &queue.name);
        let mut cluster = view.cluster.clone();
        cluster.admission_checks.insert(String::new(), CONTROLLER.into());
        cluster
            .cluster_queues
            .entry(name.clone())
            .or_default()
            .admission_checks
            .push(String::new());
        let snapshot = ClusterSnapshot { cluster: &cluster, ..view.snapshot() };
        let judge = Judge::new(input.job, input.images, snapshot);
        let unchecked = format!("ClusterQueue {name} has no image check");
        match judge.steering() {
            Err(notice) if notice.is_about_images() => {
                let advice = "Add the check, as in examples/admission-check.yaml";
                let headline = "may be started where its images cannot run";
                Err(Stop::at(Stage::Images, &notice.reason, headline, notice.message)
                    .details([unchecked])
                    .fix(view.edit_queue(advice, name)))
            }
            _ => {
                self.warn(Stage::Images, unchecked);
                self.detail(judge.objection_without_steering(true).map(|it| it.message));
                Ok(())
            }
        }
    }

    fn job_held(&self, input: JobInput<'_>, notice: &Notice) -> Box<Stop> {
        let (view, workload) = (self.view, &input.job.workload);
        let mut images = input.images.iter().flatten();
        let compare = images.find(|it| notice.message.contains(&it.name)).map(|image| {
            Fix::new("Use an image that suits the nodes. This compares them rule by rule")
                .running(view.tollgate(&["check", &image.name]))
        });
        let exempt = if self.is_draft {
            Fix::new(
                "If the images do run there, exempt them with an annotation on the pod template",
            )
            .setting(SKIP_ANNOTATION, "true")
        } else {
            let (name, namespace) = (&workload.name, &workload.namespace);
            let annotation = format!("{SKIP_ANNOTATION}=true");
            let words =
                ["annotate", "workloads.kueue.x-k8s.io", name, "-n", namespace, &annotation];
            view.fix("If the images do run there, exempt them", &words)
        };
        let is = if self.is_draft { "would be" } else { "is" };
        let outlook = match view.leader {
            Leader::Absent(_) => "Tollgate is not running, so nothing will lift the hold",
            _ => "It goes on by itself once a node or an image changes",
        };
        Stop::at(
            Stage::Images,
            &notice.reason,
            format!("{is} held for its images"),
            &notice.message,
        )
        .details([outlook.into()])
        .fixes(compare)
        .fix(exempt)
        .fixes(self.requeue_elsewhere(input))
    }

    /// Kueue does not follow the queue label of a job whose Workload is inactive.
    fn requeue_elsewhere(&self, input: JobInput<'_>) -> Option<Fix> {
        // Kueue would take the loss of a pod's Workload as the end of the pod.
        input.job.owners.first().filter(|it| it.kind != "Pod" && !self.is_draft)?;
        let Workload { name, namespace, .. } = &input.job.workload;
        let summary = "To move it to another queue, change its queue label, and then have Kueue make a new Workload";
        Some(self.view.fix(summary, &["delete", "workloads.kueue.x-k8s.io", name, "-n", namespace]))
    }

    fn awaits_check(&self) -> Box<Stop> {
        if matches!(self.view.leader, Leader::Absent(_)) {
            return self.awaits_controller();
        }
        let why = "Tollgate has yet to answer the image check, which may wait for a registry";
        Stop::at(Stage::Controller, cause::AWAITING_CONTROLLER, "is waiting for Tollgate", why)
            .fix(self.view.run_doctor("Check the installation"))
    }

    fn predict_job(
        &mut self,
        input: JobInput<'_>,
        submitted: &mut Option<Workload>,
    ) -> Flow<String> {
        let (view, queue) = (self.view, self.queue()?);
        let wanted = self.job_images(input, queue)?;
        let unseen =
            |why: &str| Stop::at(Stage::Quota, cause::UNSEEN, "may or may not run", why).in_doubt();
        let sees_all = view.sees(&[DataSource::OtherWorkloads]);
        let Some((queue, wanted)) = queue.zip(wanted).filter(|_| sees_all) else {
            return Err(unseen("Its flavor and its wait depend on what you cannot see"));
        };
        if view.cluster.dispatches(queue) {
            return Err(unseen(
                "MultiKueue would send it to a worker cluster, whose quota and nodes decide",
            ));
        }
        // It is queued behind every Workload that exists.
        let workload =
            Workload { version: u64::MAX, created: view.now, ..input.job.workload.clone() };
        let workload = submitted.insert(workload);
        for set in workload.pod_sets.iter_mut() {
            set.template.terms = wanted.get(&set.name).unwrap_or(&set.template.terms).clone();
        }
        let predicted = self.predict_admission(queue, workload)?;
        if predicted.fits_now {
            *workload = workload.clone().admitted(predicted.admission.clone(), view.now);
        }
        let quota::AdmissionForecast { admission, victims, .. } = predicted;
        self.forecast.flavors = admission.usage.keys().cloned().collect();

        let mut template = self.pod.template.clone();
        let names = some(admission.usage.keys());
        if view.cluster.image_checks_of(queue).next().is_some() && !admission.usage.is_empty() {
            let judge = Judge::new(input.job, input.images, view.snapshot());
            let approval = judge.approval(&admission).map_err(|it| self.job_held(input, &it))?;
            if matches!(view.leader, Leader::Absent(_)) {
                return Err(self.awaits_controller().headed("would wait for Tollgate"));
            }
            self.pass(Stage::Admission, format!("It would pass the image check in flavor {names}"));
            self.detail([approval.message]);
            template
                .node_selector
                .extend(approval.updates.into_iter().take(1).flat_map(|it| it.node_selector));
        }
        self.no_other_checks(queue)?;
        let first = admission.assignments.first().map_or(&admission.usage, |it| &it.usage);
        let flavors = view.cluster.flavors_named(first.keys());
        for flavor in &flavors {
            template.node_selector.extend(flavor.node_labels.clone());
            template.tolerations.extend(flavor.tolerations.clone());
        }
        let headline = self.predict_nodes(&template, &flavors, &victims)?;
        let is_alone = matches!(&workload.pod_sets[..], [only] if only.count == 1);
        self.detail(
            (!is_alone).then(|| "That is for its first pod. The others are not placed here".into()),
        );
        Ok(headline)
    }

    /// The fix for a job that names the wrong queue.
    pub(super) fn set_job_queue(&self, input: JobInput<'_>, summary: &str, queue: &str) -> Fix {
        match input.job.owners.first().filter(|_| !self.is_draft) {
            Some(owner) => {
                let (kind, label) = (owner.kind.to_lowercase(), format!("{KUEUES_LABEL}={queue}"));
                let words =
                    ["label", &kind, &owner.name, "-n", &input.id.namespace, &label, "--overwrite"];
                self.view.fix(summary, &words)
            }
            None if input.kind == "Workload" => Fix::new(summary).setting("queueName", queue),
            None => Fix::new(summary).setting(KUEUES_LABEL, queue),
        }
    }
}
