mod backlog;
mod cohorts;
mod fidelity;
mod recharging;
mod requeueing;

use proptest::prelude::*;

use super::{ledger::Ledger, *};
use crate::model::{
    Admission, Cluster, ClusterQueue, LabelSelector, LocalQueue, Notice, PreemptionPolicy,
    QueueingStrategy, StopPolicy, Workload, condition::*, fixtures::*,
};

/// One flavor, `spot`, with preemption of lower priorities.
fn spot(quota: &str) -> Cluster {
    let mut cluster = cluster().group(quota, &[("spot", "tier=spot")]);
    cluster.queue_mut().preemption = PreemptionPolicy::LowerPriority;
    cluster
}

/// Adds a ClusterQueue, and a LocalQueue of the same name that points at it.
fn add_queue(cluster: &mut Cluster, queue: ClusterQueue) {
    let (name, cluster_queue) = (queue.name.clone(), queue.name.clone());
    let local = LocalQueue { namespace: "ns".into(), name, cluster_queue, ..LocalQueue::default() };
    cluster.local_queues.insert(format!("ns/{}", queue.name), local);
    cluster.cluster_queues.insert(queue.name.clone(), queue);
}

fn waiting(name: &str, requests: &str, priority: i32, created: i64) -> Workload {
    let mut workload = Workload { created: at(created), ..workload(name, requests) };
    workload.priority.value = priority;
    workload
}

fn holding(name: &str, requests: &str, priority: i32, created: i64) -> Workload {
    waiting(name, requests, priority, created).admitted_to("spot")
}

type Change<T> = fn(&mut T);
type ByName = Vec<(String, Decision)>;

fn by_name(decided: Vec<(&Workload, Decision)>) -> ByName {
    decided.into_iter().map(|(it, decision)| (it.name.clone(), decision)).collect()
}

fn decisions(cluster: &Cluster, workloads: &[Workload]) -> ByName {
    by_name(decide(cluster, &Vec::from_iter(workloads)))
}

/// Writes each pass's decisions until there are none, and returns them all.
fn run_to_rest(cluster: &Cluster, workloads: &mut [Workload], second: i64) -> ByName {
    let mut all = Vec::new();
    for _ in 0..20 {
        let decided = decisions(cluster, workloads);
        if decided.is_empty() {
            return all;
        }
        for (name, decision) in &decided {
            let workload = workloads.iter_mut().find(|it| it.name == *name).unwrap();
            let (admission, conditions) = decision.status(workload, at(second));
            workload.admission = admission.cloned();
            workload.set_conditions(conditions);
        }
        all.extend(decided);
    }
    panic!("no rest: {all:?}")
}

/// Admissions as `name>flavors` and evictions as `name!reason`.
fn outcome(cluster: &Cluster, workloads: &[Workload]) -> String {
    in_short(decisions(cluster, workloads))
}

fn in_short(decisions: ByName) -> String {
    let changes = decisions.into_iter().filter_map(|(name, decision)| match decision {
        Decision::Admit(it) => {
            Some(format!("{name}>{}", Vec::from_iter(it.usage.into_keys()).join("+")))
        }
        Decision::Evict { reason, .. } => Some(format!("{name}!{reason}")),
        Decision::Explain(_) => None,
    });
    changes.collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn explanation(cluster: &Cluster, workload: Workload) -> String {
    match &decisions(cluster, &[workload])[..] {
        [(_, Decision::Explain(why))] => why.message.clone(),
        other => panic!("not pending: {other:?}"),
    }
}

#[test]
fn the_queue_is_ordered_by_priority_then_age_and_flavors_fill_in_order() {
    let cluster = cluster().group("cpu=1", &[("first", ""), ("second", "")]);
    let one_cpu = |name, priority, created| waiting(name, "cpu=1", priority, created);
    let queued = [one_cpu("new", 0, 2), one_cpu("old", 0, 1), one_cpu("high", 1, 3)];
    assert_eq!(outcome(&cluster, &queued), "high>first old>second");
}

#[test]
fn each_resource_group_that_is_drawn_on_gets_a_flavor() {
    let cluster = spot("cpu=9").group("gpu=1", &[("a100", "")]);
    let queued = [
        workload("both", "cpu=1 gpu=1"),
        workload("late", "cpu=1 gpu=1"),
        workload("cpu", "cpu=1 fpga=0"),
        workload("none", ""),
    ];
    assert_eq!(outcome(&cluster, &queued), "both>a100+spot cpu>spot none>");
}

#[test]
fn a_queue_that_covers_pods_counts_them() {
    assert_eq!(outcome(&spot("pods=1"), &[workload("a", ""), workload("b", "")]), "a>spot");
}

#[test]
fn only_best_effort_lets_a_small_workload_pass_a_large_one() {
    let mut cluster = spot("cpu=2");
    let all = [
        holding("held", "cpu=1", 0, 0),
        waiting("large", "cpu=2", 0, 1),
        waiting("small", "cpu=1", 0, 2),
    ];
    assert_eq!(outcome(&cluster, &all), "small>spot");
    cluster.queue_mut().strategy = QueueingStrategy::StrictFifo;
    assert_eq!(outcome(&cluster, &all), "");
}

#[test]
fn preemption_takes_the_fewest_of_the_lowest_and_newest() {
    let held = [
        holding("old", "cpu=1", 0, 1),
        holding("new", "cpu=1", 0, 2),
        holding("mid", "cpu=2", 5, 3),
    ];
    for (requests, priority, expected) in [
        ("cpu=1", 9, "new!Preempted"),
        ("cpu=2", 9, "old!Preempted new!Preempted"),
        ("cpu=3", 9, "mid!Preempted new!Preempted"),
        ("cpu=3", 5, ""),
        ("cpu=1", 0, ""),
        ("cpu=5", 9, ""),
    ] {
        let all = [&held[..], &[waiting("w", requests, priority, 0)]].concat();
        assert_eq!(outcome(&spot("cpu=4"), &all), expected, "{requests} at {priority}");
    }
}

#[test]
fn the_victim_among_equals_does_not_depend_on_the_order_of_arrival() {
    for names in [["a", "b"], ["b", "a"]] {
        let [first, second] = names.map(|it| holding(it, "cpu=1", 0, 0));
        let all = [first, second, waiting("w", "cpu=1", 9, 1)];
        assert_eq!(outcome(&spot("cpu=2"), &all), "a!Preempted");
    }
}

#[test]
fn the_policy_decides_who_may_be_preempted() {
    let mut cluster = spot("cpu=1");
    let against = |cluster: &Cluster, priority, created| {
        outcome(cluster, &[holding("h", "cpu=1", 0, 5), waiting("w", "cpu=1", priority, created)])
    };
    cluster.queue_mut().preemption = PreemptionPolicy::Never;
    assert_eq!(against(&cluster, 9, 0), "");
    cluster.queue_mut().preemption = PreemptionPolicy::LowerOrNewerEqualPriority;
    assert_eq!([4, 6].map(|created| against(&cluster, 0, created)), ["h!Preempted", ""]);
}

#[test]
fn a_flavor_with_room_beats_preempting_in_an_earlier_one() {
    let mut cluster = cluster().group("cpu=1", &[("spot", ""), ("regular", "")]);
    cluster.queue_mut().preemption = PreemptionPolicy::LowerPriority;
    let all = [holding("h", "cpu=1", 0, 0), waiting("w", "cpu=1", 9, 0)];
    assert_eq!(outcome(&cluster, &all), "w>regular");
}

#[test]
fn a_preemptor_waits_for_its_victim_and_nobody_takes_its_room() {
    let leaving = holding("leaving", "cpu=1", 1, 0).with(EVICTED, true, "Preempted");
    let all = [
        leaving,
        holding("other", "cpu=1", 0, 0),
        waiting("high", "cpu=2", 9, 1),
        waiting("low", "cpu=1", 0, 1),
    ];
    assert_eq!(outcome(&spot("cpu=3"), &all), "");
}

#[test]
fn a_preemptor_whose_victim_has_gone_is_known_by_its_reason_whatever_the_message() {
    for (reason, admitted) in [("WaitingForPreemptedWorkloads", "w>spot"), ("Pending", "old>spot")]
    {
        let preemptor = waiting("w", "cpu=1", 9, 2).with(QUOTA_RESERVED, false, reason);
        assert_eq!(outcome(&spot("cpu=1"), &[preemptor, waiting("old", "cpu=1", 9, 1)]), admitted);
    }
}

#[test]
fn a_preemptor_is_written_to_once_and_not_again_after_an_upgrade() {
    let cluster = spot("cpu=1");
    let mut all = [waiting("w", "cpu=1", 9, 1), holding("h", "cpu=1", 0, 0)];
    assert_eq!(run_to_rest(&cluster, &mut all, 2).len(), 2);
    assert_eq!(all[1].preemptor_uid(), Some(&*all[0].uid));
    let stored = &mut all[0].conditions[0];
    assert_eq!(stored.reason, "WaitingForPreemptedWorkloads");

    // As an older release stored it.
    stored.reason = "Pending".into();
    stored.message = "waiting for preempted workloads to stop".into();
    assert_eq!(decisions(&cluster, &all), []);
}

#[test]
fn a_queue_has_one_preemptor_at_a_time() {
    let all = [
        holding("a", "cpu=1", 0, 1),
        holding("b", "cpu=1", 0, 2),
        waiting("x", "cpu=1", 9, 3),
        waiting("y", "cpu=1", 9, 4),
    ];
    assert_eq!(outcome(&spot("cpu=2"), &all), "b!Preempted");
}

#[test]
fn stopping_holds_and_draining_evicts_too() {
    let all = [holding("h", "cpu=1", 0, 0), workload("w", "cpu=1")];
    let mut cluster = spot("cpu=2");
    cluster.queue_mut().stop_policy = StopPolicy::Hold;
    assert_eq!(outcome(&cluster, &all), "");
    cluster.queue_mut().stop_policy = StopPolicy::HoldAndDrain;
    assert_eq!(outcome(&cluster, &all), "h!ClusterQueueStopped");

    let mut cluster = spot("cpu=2");
    let deactivated = all.clone().map(|it| Workload { active: false, ..it });
    assert_eq!(outcome(&cluster, &deactivated), "h!Deactivated");
    cluster.local_queues.get_mut("ns/lq").unwrap().stop_policy = StopPolicy::HoldAndDrain;
    assert_eq!(outcome(&cluster, &all), "h!LocalQueueStopped");
}

#[test]
fn a_pending_workloads_condition_says_why() {
    fn team_b() -> LabelSelector {
        LabelSelector { match_labels: labels("team=b"), ..LabelSelector::default() }
    }
    let cases: [(Change<Cluster>, &str); 9] = [
        (|it| it.local_queues.clear(), "LocalQueue lq does not exist"),
        (|it| it.cluster_queues.clear(), "ClusterQueue cq, which"),
        (|it| it.flavors.clear(), "ResourceFlavor spot does not exist"),
        (|it| it.queue_mut().unsupported.push("spec.fairSharing".into()), "sets spec.fairSharing"),
        (|it| it.queue_mut().namespace_selector = None, "has no namespaceSelector"),
        (|it| it.queue_mut().namespace_selector = Some(team_b()), "namespace ns does not match"),
        (
            |it| it.queue_mut().groups[0].covered.push("memory".into()),
            "exactly its coveredResources",
        ),
        (
            |it| it.flavor_mut("spot").node_taints = taints("reserved"),
            "untolerated taint reserved:NoSchedule",
        ),
        (|it| *it = spot("memory=1"), "no quota for cpu"),
    ];
    for (change, expected) in cases {
        let mut cluster = spot("cpu=1");
        change(&mut cluster);
        let why = explanation(&cluster, workload("w", "cpu=1"));
        assert!(why.contains(expected), "{why}");
    }
}

#[test]
fn status_counts_what_is_neither_finished_nor_inactive() {
    let cluster = spot("cpu=4");
    let all = [
        holding("h", "cpu=1500m", 0, 0),
        holding("done", "cpu=1", 0, 0).with(FINISHED, true, ""),
        workload("w", "cpu=9"),
        Workload { active: false, ..workload("off", "cpu=1") },
    ];
    let by_queue = WorkloadsByQueue::new(&cluster, &all);
    let status = by_queue.of_cluster_queue(&cluster.cluster_queues["cq"]);
    assert_eq!((status.active, status.pending, status.admitted), (true, 1, 1));
    assert_eq!(status.usage, [("spot".into(), amounts("cpu=1500m"))]);
    assert_eq!(by_queue.of_local_queue(&cluster.local_queues["ns/lq"]), status);
}

#[test]
fn many_admissions_in_one_queue_delay_neither_an_eviction_nor_another_queue() {
    let admit = |queue: &str| Decision::Admit(Admission::new(queue.into(), vec![], &[]));
    let evict = Decision::Evict { reason: "", message: String::new(), preemption: None };
    let explain = Decision::Explain(Notice::new("", ""));
    let decisions = [explain, admit("long"), admit("long"), admit("long"), admit("short"), evict];
    let workloads = ["pending", "a", "b", "c", "other", "victim"].map(|it| workload(it, ""));
    let ordered = by_urgency(workloads.iter().zip(decisions).collect());
    let names: Vec<_> = ordered.iter().map(|it| it.0.name.as_str()).collect();
    assert_eq!(names, ["victim", "a", "other", "b", "c", "pending"]);
}

proptest! {
    #![proptest_config(seeded())]

    /// Workloads arrive one by one, and evicted ones stop a cycle late.
    #[test]
    fn quota_is_never_exceeded_and_cycles_come_to_rest(
        arrivals in prop::collection::vec((1..4, 0..3, 0..4), 1..10),
        strict: bool,
    ) {
        let mut cluster = spot("cpu=4").group("gpu=3", &[("a", ""), ("b", "")]);
        cluster.queue_mut().strategy =
            if strict { QueueingStrategy::StrictFifo } else { QueueingStrategy::BestEffortFifo };
        let mut all: Vec<Workload> = Vec::new();
        for round in 0..40 {
            if let Some(&(cpu, gpu, priority)) = arrivals.get(round) {
                let requests = format!("cpu={cpu} gpu={gpu}");
                all.push(waiting(&round.to_string(), &requests, priority, round as i64));
            }
            let decided = decisions(&cluster, &all);
            prop_assert!(round < 39 || decided.is_empty());
            all.retain(|it| it.eviction().is_none());
            let highest_waiting =
                all.iter().filter(|it| !it.holds_quota()).map(|it| it.priority.value).max();
            for (name, decision) in decided {
                let workload = all.iter_mut().find(|it| it.name == name).unwrap();
                if matches!(decision, Decision::Evict { .. }) {
                    prop_assert!(Some(workload.priority.value) < highest_waiting);
                }
                let (admission, conditions) = decision.status(workload, at(round as i64));
                (workload.admission, workload.conditions) = (admission.cloned(), conditions);
            }
            let ledger = Ledger::of(&all);
            for (flavor, resource, most) in
                [("spot", "cpu", "4"), ("a", "gpu", "3"), ("b", "gpu", "3")]
            {
                prop_assert!(ledger.used(flavor, resource) <= quantity(most));
            }
        }
    }
}
