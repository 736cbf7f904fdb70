//! Prometheus metrics. Their names are public interface, and every label here has a fixed set of values.

use std::{
    sync::{Arc, OnceLock, Weak, atomic::AtomicU64},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, timeout},
};

use super::{Cache, shared_cache::SharedCache, usage::Scrape, usage_metrics};
use crate::{
    admission::{
        Release, reason,
        status::{is_ours, known, pod_state},
    },
    api::kinds::Kind,
    model::{AdmissionCheckState, Phase, Pod, check::state, condition},
    registry::RequestCounts,
};

/// Where an error arose.
pub mod source {
    pub const ADMISSION_CHECK: &str = "admission_check";
    pub const ADMITTER: &str = "admitter";
    pub const ESTIMATES: &str = "estimates";
    pub const EVENT: &str = "event";
    pub const EXTENDER: &str = "extender";
    pub const FEATURE_CHECKPOINT: &str = "feature_checkpoint";
    pub const FEATURE_GROUP: &str = "feature_group";
    pub const POD: &str = "pod";
    pub const USAGE: &str = "usage";
    pub const WATCH: &str = "watch";
}

type Labelled<M, const N: usize = 1> = Family<[(&'static str, &'static str); N], M>;

/// A counter with one label. Each value starts at zero, so that its first increase shows.
pub struct LabelledCounter {
    label: &'static str,
    values: &'static [&'static str],
    family: Labelled<Counter>,
}

impl LabelledCounter {
    fn new(label: &'static str, values: &'static [&'static str]) -> Self {
        let family = Labelled::<Counter>::default();
        values.iter().for_each(|&it| drop(family.get_or_create(&[(label, it)])));
        Self { label, values, family }
    }

    pub fn count(&self, value: &str) {
        self.family.get_or_create(&[(self.label, known(value, self.values))]).inc();
    }
}

pub struct Metrics {
    pub backlog: Gauge,
    pub bypasses: LabelledCounter,
    pub deferred_deletions: Counter,
    pub errors: LabelledCounter,
    pub evictions: LabelledCounter,
    pub filter_calls: LabelledCounter,
    pub leader: Gauge,
    pub preemptions: LabelledCounter,
    pub reconciles: Counter,
    pub resubmissions: Counter,
    /// Set once this replica counts usage.
    pub scrapes: OnceLock<mpsc::Sender<Scrape>>,
    pub verdicts: LabelledCounter,
    releases: Counter,
    doubtful_releases: Counter,
    time_to_release: Histogram,
    registry_requests: Arc<RequestCounts>,
    /// When each running watch last showed that it works.
    watches: Mutex<Vec<(Kind, Weak<Mutex<Instant>>)>>,
}

impl Metrics {
    pub fn new(registry_requests: Arc<RequestCounts>) -> Self {
        use source::*;
        Self {
            backlog: Gauge::default(),
            bypasses: LabelledCounter::new("reason", reason::BYPASSES),
            deferred_deletions: Counter::default(),
            errors: LabelledCounter::new(
                "source",
                &[
                    ADMISSION_CHECK,
                    ADMITTER,
                    ESTIMATES,
                    EVENT,
                    EXTENDER,
                    FEATURE_CHECKPOINT,
                    FEATURE_GROUP,
                    POD,
                    USAGE,
                    WATCH,
                ],
            ),
            evictions: LabelledCounter::new("reason", reason::EVICTIONS),
            filter_calls: LabelledCounter::new("outcome", &["passed", "refused"]),
            leader: Gauge::default(),
            preemptions: LabelledCounter::new("outcome", &["deleted", "requeued"]),
            reconciles: Counter::default(),
            resubmissions: Counter::default(),
            scrapes: OnceLock::new(),
            verdicts: LabelledCounter::new(
                "verdict",
                &["Compatible", "Incompatible", "Skipped", "Unknown"],
            ),
            releases: Counter::default(),
            doubtful_releases: Counter::default(),
            // From 1 s, as creation times have no finer grain, to 18 hours.
            time_to_release: Histogram::new(exponential_buckets(1.0, 2.0, 17)),
            registry_requests,
            watches: Mutex::default(),
        }
    }

    /// A function that resets a watch's age. The watch counts until every clone of it is dropped.
    pub fn watch_heartbeat(&self, kind: Kind) -> impl Fn() + Clone + Send + use<> {
        let last_beat = Arc::new(Mutex::new(Instant::now()));
        self.watches.lock().push((kind, Arc::downgrade(&last_beat)));
        move || *last_beat.lock() = Instant::now()
    }

    pub fn released(&self, pod: &Pod, release: &Release, now: Timestamp) {
        self.releases.inc();
        self.verdicts.count(release.verdict());
        self.doubtful_releases.inc_by(release.doubt.is_some().into());
        if pod.released_by.is_none() {
            self.time_to_release.observe(now.duration_since(pod.created).as_secs_f64().max(0.0));
        }
    }

    /// Brings the usage counters up to date. If the API server is slow, they catch up next time.
    pub async fn prepare_scrape(&self) {
        let (scrape, done) = oneshot::channel();
        if self.scrapes.get().is_some_and(|it| it.try_send(scrape).is_ok()) {
            _ = timeout(Duration::from_millis(500), done).await;
        }
    }

    pub fn render(&self, cache: &SharedCache) -> Result<String, std::fmt::Error> {
        let mut page = Registry::with_prefix("tollgate");
        let (pods, bypassing) = (Labelled::<Gauge, 2>::default(), Labelled::<Gauge>::default());
        let cache = cache.read();
        // A standby sees the same pods, and a sum over replicas would count them twice.
        let is_counted = |pod: &&Arc<Pod>| {
            self.leader.get() == 1
                && is_ours(pod)
                && (pod.waiting.is_some() || !cache.cluster.is_unmanaged(pod))
        };
        for pod in cache.pods().chain(cache.unwatched_pods()).filter(is_counted) {
            let (state, reason) = pod_state(pod);
            pods.get_or_create(&[("state", state), ("reason", reason)]).inc();
            if let Some(bypass) = pod.bypass.as_ref().filter(|_| pod.phase == Phase::Live) {
                let reason = known(&bypass.reason, reason::BYPASSES);
                bypassing.get_or_create(&[("reason", reason)]).inc();
            }
        }
        register_check(&mut page, &cache);
        if self.scrapes.get().is_some() {
            usage_metrics::register(&mut page, &cache.runs.meter.totals, &cache.cluster);
        }
        page.register("pods", "Queued pods", pods);
        page.register("bypassing_pods", "Pods that use or could use unreserved quota", bypassing);

        for (name, help, counter) in [
            ("bypasses", "Ways round the queue that were found", &self.bypasses),
            ("errors", "Failed watches and writes, routine conflicts aside", &self.errors),
            ("evictions", "Pods that Tollgate deleted", &self.evictions),
            ("filter_calls", "Calls from the second scheduler", &self.filter_calls),
            ("preemptions", "Pods that gave their quota to a preemptor", &self.preemptions),
            ("verdicts", "Pods released or held, by the verdict on their images", &self.verdicts),
        ] {
            page.register(name, help, counter.family.clone());
        }
        for (name, help, counter) in [
            ("deferred_deletions", "Deletions put off to slow an owner", &self.deferred_deletions),
            (
                "doubtful_releases",
                "Pods released although their images may not run",
                &self.doubtful_releases,
            ),
            ("reconciles", "Looks at a pod or group", &self.reconciles),
            ("releases", "Pods released", &self.releases),
            ("resubmissions", "Pods created again", &self.resubmissions),
        ] {
            page.register(name, help, counter.clone());
        }
        let waits = self.time_to_release.clone();
        page.register("time_to_release_seconds", "From a pod's creation to its release", waits);
        page.register("registry_requests", "Requests to registries", self.registry_requests());
        page.register("watch_age_seconds", "Since a watch last showed life", self.watch_ages());
        page.register("backlog", "Pods and groups that wait for a worker", self.backlog.clone());
        page.register("leader", "Whether this replica is the one that acts", self.leader.clone());

        let mut text = String::new();
        text::encode(&mut text, &page).map(|()| text)
    }

    fn registry_requests(&self) -> Labelled<Counter> {
        let family = Labelled::<Counter>::default();
        for (&outcome, &count) in self.registry_requests.lock().iter() {
            family.get_or_create(&[("outcome", outcome)]).inc_by(count);
        }
        family
    }

    /// Of two watches on one kind, the one that has been silent for longer counts.
    fn watch_ages(&self) -> Family<[(&'static str, String); 1], Gauge<f64, AtomicU64>> {
        let family = Family::<_, Gauge<f64, AtomicU64>>::default();
        self.watches.lock().retain(|(kind, last_beat)| {
            let Some(last_beat) = last_beat.upgrade() else { return false };
            let age = family.get_or_create(&[("kind", format!("{kind:?}"))]);
            age.set(age.get().max(last_beat.lock().elapsed().as_secs_f64()));
            true
        });
        family
    }
}

/// A standby follows no job, so it reports none.
fn register_check(page: &mut Registry, cache: &Cache) {
    let (held, longest_wait, now) =
        (Labelled::<Gauge>::default(), Gauge::<i64>::default(), Timestamp::now());
    let is_unanswered = |it: &AdmissionCheckState| {
        it.state == state::PENDING && cache.cluster.is_image_check(&it.name)
    };
    for job in cache.check.all() {
        if let Some(hold) = &job.edits.hold {
            held.get_or_create(&[("reason", known(&hold.reason, reason::HELD))]).inc();
        }
        let workload = &job.workload;
        if let Some(reserved) = workload.condition(condition::QUOTA_RESERVED)
            && workload.holds_quota()
            && workload.eviction().is_none()
            && workload.checks.iter().any(is_unanswered)
        {
            let wait = now.as_second() - reserved.last_transition_time.as_second();
            longest_wait.set(wait.max(longest_wait.get()));
        }
    }
    page.register("check_held_workloads", "Jobs that the admission check keeps inactive", held);
    let help = "The longest that a job has now held quota without the admission check's answer";
    page.register("check_wait_seconds", help, longest_wait);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Notice, fixtures::pod};

    #[test]
    fn a_reason_that_tollgate_did_not_write_makes_no_new_series() {
        let mut cache = Cache::default();
        for reason in ["Pending", "IncompatibleImage", "Made\"Up", "MadeUpToo"] {
            let waiting = Some(Notice::new(reason, ""));
            cache.set_pod(0, reason, Some(Pod { waiting, ..pod("") }));
        }
        let (metrics, cache) = (Metrics::new(Arc::default()), SharedCache::new(cache));
        let pod_lines = || {
            let page = metrics.render(&cache).unwrap();
            let lines = page.lines().filter_map(|it| it.strip_prefix("tollgate_pods"));
            lines.map(String::from).collect::<std::collections::BTreeSet<_>>()
        };
        assert!(pod_lines().is_empty());
        metrics.leader.set(1);
        let expected = [
            r#"{state="held",reason="IncompatibleImage"} 1"#,
            r#"{state="held",reason="Other"} 2"#,
            r#"{state="waiting",reason="Pending"} 1"#,
        ];
        assert_eq!(Vec::from_iter(pod_lines()), expected);
    }
}
