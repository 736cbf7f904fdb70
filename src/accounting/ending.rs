//! What is logged of a pod or a job as it ends.

use internment::ArcIntern;
use jiff::Timestamp;

use super::{Charge, Run, meter::seconds};
use crate::{
    admission::{reason, status::known},
    model::{Amounts, Phase, Pod, Workload, add_to, condition, eviction, namespaced},
};

pub struct Ending {
    pub is_pod: bool,
    pub name: String,
    pub uid: String,
    pub time: Timestamp,
    pub outcome: &'static str,
    /// For a pod that never had quota, its requests stand under a flavor with no name.
    pub charge: ArcIntern<Charge>,
    pub wait_seconds: f64,
    pub run_seconds: f64,
}

fn rounded(from: Timestamp, to: Timestamp) -> f64 {
    (seconds(from, to) * 10.0).round() / 10.0
}

impl Ending {
    /// `run` is `None` if it was never released.
    pub fn of_pod(pod: &Pod, run: Option<Run>, time: Timestamp) -> Self {
        let outcome = match (&pod.marked_for_eviction, pod.phase) {
            (Some(cause), _) => known(cause, reason::EVICTIONS),
            _ if pod.is_disrupted => "Disrupted",
            (_, Phase::Succeeded) if !pod.interrupted => "Succeeded",
            (_, Phase::Failed) if !pod.interrupted || pod.deletion_due.is_none() => "Failed",
            _ => "Deleted",
        };
        let waiting = || {
            let (namespace, queue) =
                (pod.id.namespace.clone(), pod.queue.clone().unwrap_or_default());
            let usage = [(String::new(), pod.template.requests())].into();
            (
                ArcIntern::new(Charge { namespace, queue, usage, ..Charge::default() }),
                pod.created,
                time,
            )
        };
        let (charge, queued, started) =
            run.map_or_else(waiting, |it| (it.charge, it.queued, it.started));
        Self {
            is_pod: true,
            name: pod.id.to_string(),
            uid: pod.id.uid.clone(),
            time,
            outcome,
            charge,
            wait_seconds: rounded(queued, started),
            run_seconds: rounded(started, time),
        }
    }

    pub fn of_job(workload: &Workload, run: Run, time: Timestamp) -> Self {
        let finished = workload.condition(condition::FINISHED).filter(|it| it.holds());
        let outcome = match (finished, workload.eviction()) {
            (Some(it), _) if ["Succeeded", "JobFinished"].contains(&&*it.reason) => "Succeeded",
            (Some(_), _) => "Failed",
            (None, Some(it)) if it.reason == eviction::PREEMPTED => reason::PREEMPTED,
            (None, Some(_)) => reason::EVICTED,
            (None, None) => "Deleted",
        };
        Self {
            is_pod: false,
            name: namespaced(&workload.namespace, &workload.name),
            uid: workload.uid.clone(),
            time,
            outcome,
            wait_seconds: rounded(run.queued, run.started),
            run_seconds: rounded(run.started, time),
            charge: run.charge,
        }
    }

    /// `a,b`
    pub fn flavors(&self) -> String {
        Vec::from_iter(self.charge.usage.keys().map(String::as_str)).join(",")
    }

    /// `cpu=2,memory=4Gi`
    pub fn resources(&self) -> String {
        let mut total = Amounts::new();
        self.charge.usage.values().for_each(|it| add_to(&mut total, it));
        Vec::from_iter(total.iter().map(|(name, amount)| format!("{name}={amount}"))).join(",")
    }
}
