//! Follows a pod from its queue to a node, and stops at the first step that blocks it.

mod answer;
mod assessment;
mod deletion;
mod ending;
mod forecast;
mod holds;
mod images;
mod job;
mod kueue;
mod line;
mod nodes;
mod queue;
mod quota;
mod unqueued;

use std::{collections::BTreeMap, sync::Arc};

use self::{
    answer::{Borrowing, Forecast, QuotaRequest, Stage, Step, Stop, cause},
    assessment::Next,
};
pub use self::{
    answer::{Explanation, Outlook, StepState},
    ending::gone,
    forecast::{forecast, refused},
    job::{JobInput, explain_job, forecast_job, job_without_workload},
    unqueued::QUEUE_LABEL,
};
use super::{DataSource, Fix, Leader, View};
use crate::{
    admission::{Member, reason},
    compat::Image,
    model::{ClusterQueue, Labels, Pod, PodEvent, Workload},
};

/// A pod, and the objects that were read to explain it.
#[derive(Clone, Copy)]
pub struct ExplainInput<'a> {
    pub pod: &'a Arc<Pod>,
    pub labels: &'a Labels,
    pub images: &'a [Image],
    /// The other pods of its group.
    pub siblings: &'a [Member],
    /// The pods on each node. They are needed only for a pod that awaits a scheduler.
    pub bound_pods: &'a BTreeMap<String, Vec<Pod>>,
    pub events: &'a [PodEvent],
}

/// Collects the steps of an explanation. Each either passes, or ends it with a [`Stop`].
struct Explainer<'a> {
    view: &'a View,
    input: ExplainInput<'a>,
    pod: &'a Pod,
    /// Set if `pod` only stands for the first pod set of this.
    job: Option<JobInput<'a>>,
    /// Whether the pod has yet to be created.
    is_draft: bool,
    steps: Vec<Step>,
    quota: Vec<QuotaRequest>,
    forecast: Forecast,
    /// The UID of its Workload, if that waits for quota or is a draft's.
    in_line: Option<String>,
}

type Flow<T = ()> = Result<T, Box<Stop>>;

pub fn explain(view: &View, input: ExplainInput<'_>) -> Explanation {
    let mut explainer = Explainer::new(view, input, false);
    let end = explainer.whole_path();
    explainer.conclude(end)
}

impl<'a> Explainer<'a> {
    fn new(view: &'a View, input: ExplainInput<'a>, is_draft: bool) -> Self {
        let (pod, forecast) = (input.pod, Forecast { waits: true, ..Forecast::default() });
        Self {
            view,
            input,
            pod,
            job: None,
            is_draft,
            steps: vec![],
            quota: vec![],
            forecast,
            in_line: None,
        }
    }

    /// If nothing blocks the pod, returns the headline, such as "has succeeded".
    fn whole_path(&mut self) -> Flow<String> {
        let (pod, workload) = (self.pod, self.view.workload_of(self.pod));
        if let Some(ending) = self.ending()? {
            return Ok(ending);
        }
        if pod.queue.is_none() && pod.released_by.is_none() {
            self.unqueued()?;
        } else if self.is_unmanaged(workload) {
            return self.placement();
        } else if let Some(it) =
            workload.filter(|it| it.permits_running() && self.view.cluster.is_dispatched(it))
        {
            return Ok(self.dispatched(it));
        } else if self.is_admitted(workload) {
            self.mention_ignored_settings();
            let flavors = pod.released_towards.join(", ");
            let queue =
                workload.map(|it| &it.queue).or(pod.queue.as_ref()).cloned().unwrap_or_default();
            self.pass(Stage::Admission, format!("Admitted in queue {queue}, to flavor {flavors}"));
            self.mention_terms(workload);
            self.mention_bypass(workload);
        } else if pod.node.is_some() {
            return Err(self.bound_without_admission(workload));
        } else {
            return Err(self.waiting(workload).err().unwrap_or_else(|| self.awaits_controller()));
        }
        self.placement().map_err(|stop| stop.details(self.coming_deletion()))
    }

    /// A pod's owner can write the record of a release, so it counts only if the Workload is unseen.
    fn is_admitted(&self, workload: Option<&Arc<Workload>>) -> bool {
        if self.view.sees(&[DataSource::Workloads]) {
            workload.is_some_and(|it| self.pod.is_released_by(it) && it.holds_quota())
        } else {
            self.pod.released_by.is_some() && self.pod.waiting.is_none()
        }
    }

    /// Returns `Ok` only if the pod waits for nothing but the controller.
    fn waiting(&mut self, workload: Option<&Arc<Workload>>) -> Flow {
        let (queue, next) = self.up_to_quota(workload)?;
        match (next, workload) {
            (Next::Waits(notice), _) if notice.reason != reason::PENDING => {
                Err(self.held(&notice, workload))
            }
            (_, Some(workload)) if !workload.holds_quota() && !workload.is_parked() => {
                Err(self.short_of_quota(queue, workload, None))
            }
            (Next::Waits(notice), None) => Err(self.waits_for_quota(notice.message)),
            _ => Ok(()),
        }
    }

    fn up_to_quota(
        &mut self,
        workload: Option<&Arc<Workload>>,
    ) -> Flow<(Option<&'a ClusterQueue>, Next)> {
        self.mention_default_queue();
        self.mention_ignored_settings();
        let queue = self.queue()?;
        self.mention_bypass(workload);
        let next = self.next(workload);
        if let Next::Waits(notice) = &next
            && holds::stage_of(notice) < Stage::Quota
        {
            return Err(match holds::stage_of(notice) {
                Stage::Images => self.held_by_images(queue, notice),
                _ => self.held(notice, None),
            });
        }
        self.images_pass(queue);
        Ok((queue, next))
    }

    fn awaits_controller(&self) -> Box<Stop> {
        let stop = |cause, why: &str| {
            let doctor = self.view.run_doctor("Check the installation");
            Stop::at(Stage::Controller, cause, "is waiting for Tollgate", why).fix(doctor)
        };
        if let Leader::Absent(why) = &self.view.leader {
            return stop(cause::NO_CONTROLLER, &format!("Tollgate is not running: {why}"));
        }
        let why =
            "Tollgate has yet to take the pod's next step, which normally takes under a second";
        stop(cause::AWAITING_CONTROLLER, why)
    }

    fn pass(&mut self, stage: Stage, summary: impl Into<String>) {
        self.add(stage, StepState::Passed, summary);
    }

    fn warn(&mut self, stage: Stage, summary: impl Into<String>) {
        self.add(stage, StepState::Warning, summary);
    }

    fn add(&mut self, step: Stage, state: StepState, summary: impl Into<String>) {
        self.steps.push(Step { step, state, summary: summary.into(), details: vec![] });
    }

    fn detail(&mut self, details: impl IntoIterator<Item = String>) {
        if let Some(step) = self.steps.last_mut() {
            step.details.extend(details);
        }
    }

    /// A fix that is a kubectl command about the pod itself.
    fn on_pod(&self, summary: &str, verb: &str, more: &[&str]) -> Fix {
        let id = &self.pod.id;
        self.view.fix(summary, &[&[verb, "pod", &id.name, "-n", &id.namespace], more].concat())
    }

    /// A command for a pod that exists, and a line of YAML for one that does not.
    fn set_metadata(&self, summary: &str, verb: &str, key: &str, value: &str) -> Fix {
        if self.is_draft {
            Fix::new(summary).setting(key, value)
        } else {
            self.on_pod(summary, verb, &[&format!("{key}={value}"), "--overwrite"])
        }
    }

    fn set_queue(&self, summary: &str, queue: &str) -> Fix {
        match self.job {
            Some(job) => self.set_job_queue(job, summary, queue),
            None => self.set_metadata(summary, "label", unqueued::QUEUE_LABEL, queue),
        }
    }

    fn conclude(self, end: Flow<String>) -> Explanation {
        let Self { view, pod, steps, quota, in_line, .. } = self;
        let forecast = self.is_draft.then_some(self.forecast);
        let (kind, id) = self.job.map_or(("Pod", &pod.id), |it| (it.kind, it.id));
        Explanation { quota, forecast, in_line, ..Explanation::about(view, kind, id, steps, end) }
    }
}

#[cfg(test)]
mod tests;
