//! The parts of an explanation.

use serde::Serialize;

use super::Flow;
use crate::{
    diagnosis::{Fix, Unseen, View, estimate::StartEstimate},
    model::{PodId, Quantity},
};

/// Besides these, a cause can be any reason that the controller gives for a wait or a deletion.
pub mod cause {
    pub const AWAITING_CONTROLLER: &str = "AwaitingController";
    pub const AWAITING_SCHEDULER: &str = "AwaitingScheduler";
    pub const BOUND_WITHOUT_ADMISSION: &str = "BoundWithoutAdmission";
    pub const CLAIMED_BY_KUEUE: &str = "ClaimedByKueue";
    pub const DELETED: &str = "Deleted";
    pub const EXCEEDS_QUOTA: &str = "ExceedsQuota";
    pub const FAILED: &str = "Failed";
    pub const FOREIGN_GATE: &str = "ForeignGate";
    pub const NAMESPACE_NOT_SELECTED: &str = "NamespaceNotSelected";
    pub const NO_CONTROLLER: &str = "NoController";
    pub const NO_NODE_FITS: &str = "NoNodeFits";
    pub const NO_QUEUE_LABEL: &str = "NoQueueLabel";
    pub const NO_SCHEDULER: &str = "NoScheduler";
    pub const NO_SUCH_QUEUE: &str = "NoSuchQueue";
    pub const QUEUE_INACTIVE: &str = "QueueInactive";
    pub const QUEUE_STOPPED: &str = "QueueStopped";
    pub const REFUSED: &str = "Refused";
    pub const STATIC_POD: &str = "StaticPod";
    pub const UNSEEN: &str = "Unseen";
    pub const WAITING_FOR_QUOTA: &str = "WaitingForQuota";
}

/// In the order of a pod's path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Stage {
    Pod,
    Queue,
    Group,
    Flavors,
    Images,
    Quota,
    Admission,
    Controller,
    Gates,
    Scheduler,
    Nodes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum StepState {
    Passed,
    Warning,
    Unknown,
    Blocked,
}

/// Whether the pod has a node without bypassing its queue, or would get one without waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Outlook {
    Yes,
    Unknown,
    No,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    pub step: Stage,
    pub state: StepState,
    pub summary: String,
    pub details: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct QuotaRequest {
    pub flavor: String,
    pub resource: String,
    pub asked: Quantity,
    pub used: Quantity,
    pub quota: Quantity,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cohort: Option<Borrowing>,
}

/// What a queue gets from its cohort, of one resource in one flavor.
#[derive(Clone, Debug, Serialize)]
pub struct Borrowing {
    pub name: String,
    pub borrowed: Quantity,
    /// What the queue could take now, without preempting. `None` if the Cohorts are unseen.
    pub available: Option<Quantity>,
    /// What it could take if nothing were in use.
    pub most: Option<Quantity>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Forecast {
    pub waits: bool,
    pub flavors: Vec<String>,
    pub nodes: Vec<String>,
    pub preempts: Vec<Victim>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Victim {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub priority: i32,
}

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub runs: Outlook,
    pub cause: Option<String>,
    pub summary: String,
    pub steps: Vec<Step>,
    pub fixes: Vec<Fix>,
    pub quota: Vec<QuotaRequest>,
    pub forecast: Option<Forecast>,
    /// The caller makes this, as one estimate serves all the explanations of a file.
    pub estimate: Option<StartEstimate>,
    /// The UID of the Workload that it is to be for.
    #[serde(skip)]
    pub in_line: Option<String>,
    pub unseen: Vec<Unseen>,
}

/// The step that keeps a pod from running, with its fixes.
pub struct Stop {
    step: Step,
    runs: Outlook,
    cause: String,
    /// Continues a sentence that starts with the pod's name.
    headline: String,
    fixes: Vec<Fix>,
}

impl Stop {
    pub fn at(
        step: Stage,
        cause: &str,
        headline: impl Into<String>,
        summary: impl Into<String>,
    ) -> Box<Self> {
        let step =
            Step { step, state: StepState::Blocked, summary: summary.into(), details: vec![] };
        let (cause, headline) = (cause.into(), headline.into());
        Box::new(Self { step, runs: Outlook::No, cause, headline, fixes: vec![] })
    }

    pub fn details(mut self: Box<Self>, details: impl IntoIterator<Item = String>) -> Box<Self> {
        self.step.details.extend(details);
        self
    }

    pub fn fix(self: Box<Self>, fix: Fix) -> Box<Self> {
        self.fixes([fix])
    }

    pub fn fixes(mut self: Box<Self>, fixes: impl IntoIterator<Item = Fix>) -> Box<Self> {
        self.fixes.extend(fixes);
        self
    }

    pub fn headed(mut self: Box<Self>, headline: &str) -> Box<Self> {
        self.headline = headline.into();
        self
    }

    /// Marks the outcome as unknown.
    pub fn in_doubt(mut self: Box<Self>) -> Box<Self> {
        (self.step.state, self.runs) = (StepState::Unknown, Outlook::Unknown);
        self
    }

    /// Makes this a warning, for a pod that runs without Tollgate.
    pub fn harmless(mut self: Box<Self>) -> Box<Self> {
        (self.step.state, self.runs) = (StepState::Warning, Outlook::Yes);
        self
    }
}

impl Explanation {
    pub(super) fn new(view: &View, pod: &PodId, steps: Vec<Step>, end: Flow<String>) -> Self {
        Self::about(view, "Pod", pod, steps, end)
    }

    pub(super) fn about(
        view: &View,
        kind: &str,
        id: &PodId,
        mut steps: Vec<Step>,
        end: Flow<String>,
    ) -> Self {
        let (runs, cause, headline, fixes) = match end {
            Ok(headline) => (Outlook::Yes, None, headline, vec![]),
            Err(stop) => {
                steps.push(stop.step);
                (stop.runs, Some(stop.cause), stop.headline, stop.fixes)
            }
        };
        Self {
            kind: kind.into(),
            namespace: id.namespace.clone(),
            name: id.name.clone(),
            runs,
            cause,
            summary: format!("{kind} {id} {headline}."),
            steps,
            fixes,
            quota: vec![],
            forecast: None,
            estimate: None,
            in_line: None,
            unseen: view.unseen_sources(),
        }
    }
}
