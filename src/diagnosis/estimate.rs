//! An estimate as `explain` and `queue` give it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::Timestamp;
use serde::Serialize;

use super::{DataSource, View, age, span};
use crate::{
    admission::FreeQuota,
    estimate::{self, Basis, Caveat, Estimate, Estimates, Grounds, History, Input, Work},
    model::{JobTiming, Pod, condition},
};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StartEstimate {
    /// `None` for a draft that would not wait.
    pub place: Option<usize>,
    pub starts_in_seconds: Option<u64>,
    pub starts_at: Option<Timestamp>,
    pub basis: BTreeSet<Basis>,
    pub caveats: BTreeSet<Caveat>,
    /// Set if it is the leader's estimate, and not one that was made just now.
    pub published_at: Option<Timestamp>,
    pub summary: String,
}

impl View {
    /// Whether everything that competes for quota can be seen.
    pub fn can_estimate(&self) -> bool {
        use DataSource::{ClusterQueues, OtherLocalQueues, OtherWorkloads, ResourceFlavors};
        self.sees(&[OtherWorkloads, OtherLocalQueues, ClusterQueues, ResourceFlavors])
    }

    /// `pods` are the queued ones, finished or not. `jobs` are by their namespaced names.
    pub fn estimates(
        &self,
        pods: &[Arc<Pod>],
        jobs: &BTreeMap<String, JobTiming>,
        free_quota: FreeQuota,
    ) -> Estimates {
        let by_id = HashMap::<_, _>::from_iter(pods.iter().map(|it| (&it.id, it)));
        let (mut history, mut finished, mut work) =
            (History::default(), HashMap::new(), Vec::new());
        for workload in &self.workloads {
            let job = workload.job().and_then(|it| jobs.get(&it));
            history.add_job(workload, job);
            finished.extend(workload.since(condition::FINISHED).map(|it| (&workload.uid, it)));
            let pods = workload.pods().filter_map(|it| by_id.get(it).copied()).cloned().collect();
            work.push(Work { workload: workload.clone(), pods, job: job.cloned() });
        }
        for pod in pods {
            history.add_pod(pod, pod.released_by.as_ref().and_then(|it| finished.get(it)).copied());
        }
        let is_unread = !self.sees(&[DataSource::Cohorts, DataSource::Topologies]);
        estimate::estimate(Input {
            rules: self.rules(),
            cluster: estimate::quota_of(&self.cluster),
            lacks_settings: self.lacks_configuration() || is_unread,
            work,
            history: history.into(),
            free_quota,
            now: self.now,
        })
    }
}

pub fn lacks_run_times(estimate: &Estimate) -> bool {
    estimate.grounds.caveats.contains(&Caveat::UnknownRunTimes)
}

impl StartEstimate {
    pub fn at_once(now: Timestamp) -> Self {
        let grounds = Grounds { basis: [Basis::FreeQuota].into(), ..Grounds::default() };
        let estimate = Estimate { place: 0, start: Some(now), grounds };
        let summary = "It would get its quota at once.".into();
        Self { place: None, summary, ..Self::new(estimate, None, now) }
    }

    /// The leader also remembers the pods that have been deleted, so it may know more run times.
    pub fn best(
        own: Option<Estimate>,
        published: Option<(Estimate, Timestamp)>,
        now: Timestamp,
    ) -> Option<Self> {
        let knowledge = |it: &Estimate| (!lacks_run_times(it), it.start.is_some());
        match (own, published) {
            (Some(own), Some((theirs, at)))
                if lacks_run_times(&own) && knowledge(&theirs) > knowledge(&own) =>
            {
                Some(Self::new(Estimate { place: own.place, ..theirs }, Some(at), now))
            }
            (Some(own), _) => Some(Self::new(own, None, now)),
            (None, published) => published.map(|(it, at)| Self::new(it, Some(at), now)),
        }
    }

    fn new(
        Estimate { place, start, grounds }: Estimate,
        published_at: Option<Timestamp>,
        now: Timestamp,
    ) -> Self {
        let seconds = start.map(|it| it.duration_since(now).as_secs_f64().round().max(0.0) as u64);
        let mut sentences = vec![format!("It is number {place} in line")];
        sentences.extend(words(seconds, &grounds));
        sentences.extend(
            published_at.map(|it| format!("Tollgate worked this out {} ago", age(it, now))),
        );
        Self {
            place: Some(place),
            starts_in_seconds: seconds,
            starts_at: start.map(|it| it.max(now).round(jiff::Unit::Second).unwrap_or(it)),
            basis: grounds.basis,
            caveats: grounds.caveats,
            published_at,
            summary: sentences.join(". ") + ".",
        }
    }
}

const LATER_ARRIVALS: &str = "Later arrivals of higher priority can put it off";

fn words(seconds: Option<u64>, grounds: &Grounds) -> Vec<String> {
    let Some(seconds) = seconds else {
        return vec![
            match grounds.caveats.contains(&Caveat::UnknownRunTimes) {
                true => {
                    "No time can be given, as work that has the quota, or gets it first, has no known run time"
                }
                false => "No time can be given: as its queue stands, it would never get quota",
            }
            .into(),
        ];
    };
    let when =
        if seconds == 0 { "any moment".into() } else { format!("in about {}", span(seconds)) };
    let basis = Vec::from_iter(grounds.basis.iter().map(|it| basis_words(*it))).join(", ");
    let sentences = [
        format!("It is expected to get its quota {when}, going by {basis}"),
        LATER_ARRIVALS.into(),
    ];
    sentences.into_iter().chain(grounds.caveats.iter().map(|it| caveat_words(*it).into())).collect()
}

pub fn basis_words(basis: Basis) -> &'static str {
    match basis {
        Basis::FreeQuota => "the quota that is free",
        Basis::MaxExecTime => "max-exec-time-seconds",
        Basis::ActiveDeadline => "activeDeadlineSeconds",
        Basis::RunFor => "tollgate.dev/run-for",
        Basis::OwnerHistory => "earlier runs of the same owner",
        Basis::QueueHistory => "earlier runs in the same queue",
        Basis::GracePeriod => "the grace period of pods that have to stop",
        Basis::BackOff => "Kueue's back-off",
    }
}

pub fn caveat_words(caveat: Caveat) -> &'static str {
    match caveat {
        Caveat::UnknownRunTimes => "Work with no known run time is taken never to end",
        Caveat::Overruns => "Some work has run for longer than expected already",
        Caveat::AdmissionChecks => "The time that admission checks take is left out",
        Caveat::NodeRoom => "Its nodes may have less room than there is quota",
        Caveat::Settings => "Some of Kueue's settings are left out",
        Caveat::FarAhead => "Preemptions that are far ahead are left out",
    }
}
