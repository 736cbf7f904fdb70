//! A what-if simulator for queues and schedulers.
//!
//! It runs the controller's own admission, compatibility, quota and placement code on a virtual
//! clock that jumps from event to event. The same input and seed give the same result.
//!
//! ```
//! use tollgate::sim::{Outcome, Scenario, Simulator};
//!
//! let node = "{kind: Node, metadata: {name: small}, status: {allocatable: {cpu: 2}}}";
//! let mut simulator = Simulator::new(&Scenario::default().with_text("nodes", node))?;
//! simulator.submit_pod(
//!     "kind: Pod
//! metadata: {name: first, annotations: {tollgate.dev/run-for: 90s}}
//! spec: {containers: [{name: main, image: app}]}",
//! )?;
//! simulator.run();
//! let report = simulator.report();
//! let pod = report.pods().next().unwrap();
//! assert_eq!((pod.outcome, pod.ended_at.unwrap().as_secs()), (Outcome::Succeeded, 90));
//! # Ok::<(), tollgate::sim::Error>(())
//! ```

pub(crate) mod input;
mod interner;
pub(crate) mod kubesim;
mod plugin;
mod record;
pub(crate) mod report;
mod scheduler;
pub(crate) mod sweep;
mod world;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;

use self::{
    input::{Catalog, PodManifest, Remarks},
    world::World,
};
pub use self::{
    input::{Error, Scenario},
    plugin::{Filter, NodeInfo, PodInfo, ScoreError, Scorer},
    record::Outcome,
    report::{PodReport, Report},
};

/// Milliseconds from the start.
type Time = u64;

/// One run of a [`Scenario`].
pub struct Simulator {
    world: World,
    handle: Handle,
    pub(crate) remarks: Remarks,
    pub(crate) is_cancelled: bool,
}

/// Why a run has returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// Nothing more would ever happen.
    Finished,
    /// The given time has come.
    Paused,
    /// By [`Handle::cancel`].
    Cancelled,
}

/// Reaches a [`Simulator`] while it runs, from a plugin or from another thread.
#[derive(Clone)]
pub struct Handle(Arc<HandleState>);

#[derive(Default)]
struct HandleState {
    catalog: Catalog,
    inbox: Mutex<Vec<PodManifest>>,
    is_cancelled: AtomicBool,
    unfinished: AtomicUsize,
    total: AtomicUsize,
}

impl Simulator {
    /// Reads the scenario. An error names the file, the line and the cause.
    pub fn new(scenario: &Scenario) -> Result<Self, Error> {
        let input::Loaded { setup, catalog, pods, remarks } = input::load(scenario)?;
        let handle = Handle(Arc::new(HandleState { catalog, ..HandleState::default() }));
        handle.submit(pods);
        Ok(Self { world: World::new(setup, scenario.seed), handle, remarks, is_cancelled: false })
    }

    /// Adds a filter, which runs after the built-in ones and those registered before it.
    pub fn register_filter(&mut self, filter: impl Filter + 'static) {
        self.world.scheduler.filters.push(Box::new(filter));
    }

    /// Adds a scorer. A node's score is the weighted sum over these and the scenario's built-in ones.
    pub fn register_scorer(&mut self, weight: u32, scorer: impl Scorer + 'static) {
        self.world.scheduler.scorers.push((weight, Box::new(scorer)));
    }

    /// See [`Handle::submit_pod`].
    pub fn submit_pod(&self, manifest: &str) -> Result<(), Error> {
        self.handle.submit_pod(manifest)
    }

    /// A way to submit pods to this simulator, follow it or cancel it while it runs.
    pub fn handle(&self) -> Handle {
        self.handle.clone()
    }

    /// Runs until nothing more would happen, or it is cancelled. It can be called again.
    pub fn run(&mut self) -> Ending {
        self.advance(Time::MAX)
    }

    /// Like [`Simulator::run`], but it does only what is due by `time`, and leaves the clock there.
    pub fn run_until(&mut self, time: Duration) -> Ending {
        let limit = time.min(input::LONGEST).as_millis() as Time;
        let ending = self.advance(limit);
        if ending != Ending::Cancelled {
            self.world.now = self.world.now.max(limit);
        }
        ending
    }

    /// Leaves the clock at the last event.
    fn advance(&mut self, limit: Time) -> Ending {
        let shared = &self.handle.0;
        loop {
            self.is_cancelled = shared.is_cancelled.swap(false, Relaxed);
            if self.is_cancelled {
                return Ending::Cancelled;
            }
            let submitted = std::mem::take(&mut *shared.inbox.lock());
            submitted.into_iter().for_each(|it| self.world.add_source(it));
            shared.unfinished.store(self.world.unfinished, Relaxed);
            match self.world.next_time() {
                None => return Ending::Finished,
                Some(time) if time > limit => return Ending::Paused,
                Some(time) => self.world.step(time),
            }
        }
    }

    /// The time on the virtual clock.
    pub fn now(&self) -> Duration {
        Duration::from_millis(self.world.now)
    }

    /// What has happened so far.
    pub fn report(&mut self) -> Report<'_> {
        self.world.explain_waits();
        let notes = self.remarks.notes.iter().chain(&self.world.interner.note).cloned();
        let crowded = self.world.admitter.has_had_dormant_queues().then(|| {
            format!(
                "over {} ClusterQueues of one cohort had pending Workloads at once. Not all were \
                then tried in every cycle, so Kueue's order between them and its number of \
                preemptions may differ",
                crate::quota::MOST_ALWAYS_AWAKE
            )
        });
        let notes = notes.chain(crowded).collect();
        Report::new(&self.world, notes, &self.remarks.changes, self.is_cancelled)
    }
}

impl Handle {
    /// Adds the Pods of a YAML or JSON manifest. Each arrives at the virtual time that the run has
    /// reached, or at its `tollgate.dev/submit-at` if that is later.
    pub fn submit_pod(&self, manifest: &str) -> Result<(), Error> {
        self.0.catalog.pods_of(manifest).map(|pods| self.submit(pods))
    }

    fn submit(&self, pods: Vec<PodManifest>) {
        let count = pods.iter().map(PodManifest::count).sum();
        self.0.unfinished.fetch_add(count, Relaxed);
        self.0.total.fetch_add(count, Relaxed);
        self.0.inbox.lock().extend(pods);
    }

    /// Makes the current run return before its next event or, if there is none, the next run.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    /// How many of the submitted pods have ended, and how many there are.
    pub fn progress(&self) -> (usize, usize) {
        let (unfinished, total) = (self.0.unfinished.load(Relaxed), self.0.total.load(Relaxed));
        (total.saturating_sub(unfinished), total)
    }
}

#[cfg(test)]
mod tests;
