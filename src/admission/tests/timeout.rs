//! A pod without a node is deleted only to let other work run.

use super::*;
use crate::{
    admission::timeout::{Beneficiary, WorkloadPods, timeout_decisions},
    model::{PodId, QueueingStrategy, StopPolicy},
};

pub fn for_work() -> Beneficiary {
    let [namespace, name, description] = ["ns", "next", "Pod ns/next"].map(String::from);
    Beneficiary::Work { namespace, name, description }
}

/// Flavor `spot` has 8 CPUs of quota, and one node with 7 of its 8 free.
struct TimeoutCase {
    cluster: Cluster,
    /// With no pod for one of Kueue's own jobs.
    entries: Vec<(Workload, Option<Pod>)>,
    scheduler_is_silent: bool,
}

impl TimeoutCase {
    fn new() -> Self {
        let mut cluster = cluster().group("cpu=8", &[("spot", "tier=spot")]);
        cluster = cluster.node("s", "amd64", "tier=spot", "gate tier=spot");
        cluster.fill("s", 8, "cpu=1");
        Self { cluster, entries: vec![], scheduler_is_silent: false }
    }

    fn waiting(mut self, name: &str, requests: &str) -> Self {
        let id = PodId { name: name.into(), uid: name.into(), ..pod("").id };
        let created = at(self.entries.len() as i64);
        let workload = Workload { pod: Some(id.clone()), created, ..workload(name, requests) };
        self.entries.push((workload, Some(Pod { id, ..pod(requests) })));
        self
    }

    /// Released, and refused by the scheduler since.
    fn unplaced(self, name: &str, requests: &str) -> Self {
        self.waiting(name, requests).workload(|it| it.admitted_to("spot")).pod(|pod| {
            (pod.released_by, pod.released_towards) = (Some(name.into()), vec!["spot".into()]);
            (pod.unschedulable, pod.refused_since_release) = (Some("no".into()), true);
            (pod.template.tolerations, pod.released_at) =
                (tolerations("gate tier=spot"), Some(at(10)));
        })
    }

    /// This and `workload` change the last entry.
    fn pod(mut self, change: impl FnOnce(&mut Pod)) -> Self {
        change(self.entries.last_mut().unwrap().1.as_mut().unwrap());
        self
    }

    fn workload(mut self, change: impl FnOnce(Workload) -> Workload) -> Self {
        let (workload, pod) = self.entries.pop().unwrap();
        self.entries.push((change(workload), pod));
        self
    }

    fn cluster(mut self, change: impl FnOnce(&mut Cluster)) -> Self {
        change(&mut self.cluster);
        self
    }

    /// Each decision as "victims for beneficiary, past those ahead".
    fn outcome(&self) -> String {
        let entries = self.entries.iter().map(|(workload, pod)| WorkloadPods {
            workload,
            pods: pod.iter().map(|it| (it, vec![Image::built_for("amd64")])).collect(),
            scheduler_is_silent: self.scheduler_is_silent,
        });
        let (overdue, waiting): (Vec<_>, Vec<_>) =
            entries.partition(|it| it.workload.holds_quota());
        let (workloads, pods) =
            (self.entries.iter().map(|it| &it.0), self.entries.iter().flat_map(|it| &it.1));
        let snapshot = ClusterSnapshot::of(&self.cluster);
        let found = timeout_decisions(snapshot, &overdue, &waiting, workloads, pods);
        let describe = found.iter().map(|decision| {
            let (Beneficiary::Work { name, .. }
            | Beneficiary::Flavor(name)
            | Beneficiary::Spare { spare: PodId { name, .. }, .. }) = &decision.beneficiary;
            let past = decision.ahead.iter().map(|it| format!(", past {it}"));
            format!("{} for {name}{}", decision.victims.join(" "), past.collect::<String>())
        });
        describe.collect::<Vec<_>>().join("; ")
    }
}

fn blocked() -> TimeoutCase {
    TimeoutCase::new().unplaced("large", "cpu=8")
}

/// The same, with a pod waiting that would fit on the node.
fn blocking_small() -> TimeoutCase {
    blocked().waiting("small", "cpu=1")
}

fn timed_out(workload: Workload) -> Workload {
    workload.with(EVICTED, true, "PodsReadyTimeout")
}

fn add_a_cpu_of_quota(cluster: &mut Cluster) {
    cluster.queue_mut().groups[0].flavors[0].nominal = amounts("cpu=9");
}

#[test]
fn a_pod_is_deleted_for_one_that_a_node_could_take_and_that_lacks_its_quota() {
    assert_eq!(blocked().outcome(), "");
    assert_eq!(blocked().waiting("same", "cpu=8").outcome(), "");
    assert_eq!(blocking_small().outcome(), "large for small");

    assert_eq!(blocking_small().cluster(add_a_cpu_of_quota).outcome(), "");
    let hold = |it: &mut Cluster| it.queue_mut().stop_policy = StopPolicy::Hold;
    assert_eq!(blocking_small().cluster(hold).outcome(), "");
    let memory = |it: &mut Cluster| it.node_mut("s").allocatable.extend(amounts("memory=9"));
    assert_eq!(blocked().waiting("uncovered", "cpu=1 memory=1").cluster(memory).outcome(), "");
}

#[test]
fn a_cordon_an_empty_pool_and_a_node_that_is_not_ready_delete_nobody() {
    for outage in [
        (|it| it.node_mut("s").cordoned = true) as fn(&mut Cluster),
        |it| it.nodes.clear(),
        |it| it.node_mut("s").taints.push(taint("node.kubernetes.io/not-ready")),
    ] {
        assert_eq!(blocking_small().cluster(outage).outcome(), "");
    }
}

#[test]
fn only_a_refusal_by_a_scheduler_that_has_seen_the_release_counts() {
    let outcome = |change: fn(&mut Pod), heard| {
        let case = blocked().pod(change).waiting("small", "cpu=1");
        case.pod(|it| it.scheduled_at = Some(at(heard))).outcome()
    };
    assert_eq!(outcome(|it| it.unschedulable = None, 20), "");
    assert_eq!(outcome(|it| it.refused_since_release = false, 5), "");
    assert_eq!(outcome(|it| it.refused_since_release = false, 20), "large for small");
}

#[test]
fn a_pod_that_seems_to_fit_goes_only_for_a_constraint_that_the_next_does_not_share() {
    for (own, next, expected) in [
        (None, None, ""),
        (Some(1), Some(1), ""),
        (Some(1), Some(2), "a for b"),
        (Some(1), None, "a for b"),
    ] {
        let case = TimeoutCase::new().unplaced("a", "cpu=7").pod(|it| it.other_constraints = own);
        let case = case.waiting("b", "cpu=7").pod(|it| it.other_constraints = next);
        assert_eq!(case.outcome(), expected, "{own:?} {next:?}");
        assert_eq!(TimeoutCase { scheduler_is_silent: true, ..case }.outcome(), "");
    }
}

#[test]
fn no_more_pods_go_than_are_needed_and_the_latest_go_first() {
    let nowhere = |it: &mut Pod| it.template.node_selector = labels("no=where");
    let add = |case: TimeoutCase, name| case.unplaced(name, "cpu=2").pod(nowhere);
    let stuck = || ["a", "b", "c", "d"].into_iter().fold(TimeoutCase::new(), add);
    assert_eq!(stuck().waiting("one", "cpu=1").outcome(), "d for one");
    assert_eq!(stuck().waiting("three", "cpu=3").outcome(), "c d for three");
}

#[test]
fn pods_that_would_take_the_quota_in_vain_step_aside_first() {
    let case =
        blocked().waiting("second", "cpu=8").waiting("small", "cpu=1").waiting("last", "cpu=8");
    assert_eq!(case.outcome(), "large for small, past second");

    let mut case = PodCase::new().queued();
    case.extras.timeout = Some(Timeout::StepAside(jiff::SignedDuration::from_secs(30)));
    assert_eq!(case.parking().until, Some(at(90)));
}

#[test]
fn one_of_kueues_jobs_counts_if_its_pods_could_get_past_the_taints() {
    for (granted, expected) in [("", ""), ("gate tier=spot", "large for job")] {
        let mut case =
            blocked().cluster(|it| it.flavor_mut("spot").tolerations = tolerations(granted));
        case.entries.push((Workload { pod: None, ..workload("job", "cpu=1") }, None));
        assert_eq!(case.outcome(), expected);
    }
}

#[test]
fn a_pod_that_kueue_has_timed_out_goes_for_work_with_quota_only_if_it_blocks_all_admission() {
    for (why, expected) in [("Pending", ""), ("Waiting", "large for small")] {
        let case = blocked().workload(timed_out).waiting("small", "cpu=1");
        let case = case.workload(|it| it.with(QUOTA_RESERVED, false, why));

        assert_eq!(case.cluster(add_a_cpu_of_quota).outcome(), expected);
    }
}

#[test]
fn a_timed_out_pod_that_no_scheduler_looks_at_goes_for_one_that_would_be_looked_at() {
    for (scheduler, gates, expected) in
        [("", vec![], ""), ("typo", vec![], "a for b"), ("", vec!["other".into()], "a for b")]
    {
        let case = TimeoutCase::new().unplaced("a", "cpu=7").workload(timed_out).pod(|pod| {
            (pod.unschedulable, pod.scheduler) = (None, scheduler.into());
            pod.scheduling_gates = gates;
        });
        assert_eq!(case.waiting("b", "cpu=7").outcome(), expected, "{scheduler}");
    }
}

#[test]
fn nobody_is_deleted_for_a_pod_that_its_queue_would_not_admit() {
    let strict = |it: &mut Cluster| it.queue_mut().strategy = QueueingStrategy::StrictFifo;
    assert_eq!(blocking_small().cluster(strict).outcome(), "large for small");
    let behind_the_head = blocked().waiting("head", "cpu=9").waiting("small", "cpu=1");
    assert_eq!(behind_the_head.cluster(strict).outcome(), "");
    for (team, expected) in [("a", "large for small"), ("b", "")] {
        let selector =
            serde_json::from_value(serde_json::json!({"matchLabels": {"team": team}})).ok();
        let case = blocking_small().cluster(|it| it.queue_mut().namespace_selector = selector);
        assert_eq!(case.outcome(), expected);
    }
}

#[test]
fn in_a_stock_out_a_pod_that_would_come_back_moves_to_a_flavor_with_room_and_quota() {
    for (returns, architecture, quota, expected) in [
        (true, "amd64", "cpu=8", "large for regular"),
        (false, "amd64", "cpu=8", ""),
        (true, "arm64", "cpu=8", ""),
        (true, "amd64", "cpu=7", ""),
    ] {
        let mut case = blocked().pod(|it| it.resubmit = returns).cluster(|it| it.nodes.clear());
        case.cluster = case.cluster.with_regular(quota);
        case.cluster = case.cluster.node("r", architecture, "tier=regular", "gate tier=regular");
        case.cluster.node_mut("r").allocatable = amounts("cpu=8 pods=110");

        assert_eq!(case.outcome(), expected, "{returns} {architecture} {quota}");
    }
}
