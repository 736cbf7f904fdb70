//! What objects say about how long their pods run, or ran.

use jiff::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DeclaredTimes {
    /// `activeDeadlineSeconds`
    pub active_deadline_seconds: Option<u32>,
    /// From `tollgate.dev/run-for`. Of a range, it is the mean.
    pub run_for_seconds: Option<u32>,
}

impl DeclaredTimes {
    /// For pods that run side by side. One that declares nothing, such as a helper, is left out.
    pub fn longest(all: impl IntoIterator<Item = Self>) -> Self {
        all.into_iter().max_by_key(|it| it.seconds()).unwrap_or_default()
    }

    fn seconds(self) -> Option<u32> {
        self.active_deadline_seconds.into_iter().chain(self.run_for_seconds).min()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PodTiming {
    pub declared: DeclaredTimes,
    pub grace_seconds: u32,
    /// When its kubelet took it on.
    pub started: Option<Timestamp>,
    /// When its last container ended, if all have.
    pub finished: Option<Timestamp>,
}

/// What a batch Job says, and its Workload does not repeat.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobTiming {
    /// The deadline is for the whole Job, and the run time for each pod.
    pub declared: DeclaredTimes,
    /// How many pods run one after another: its completions over its parallelism.
    pub waves: u32,
    /// The UID of its controller, such as a CronJob.
    pub owner: Option<String>,
}
