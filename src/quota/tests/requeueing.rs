//! Workloads that have had quota, and have given it back.

use super::*;
use crate::model::Condition;

fn evicted(mut workload: Workload, reason: &str, second: i64) -> Workload {
    workload.conditions.push(Condition::new(EVICTED, true, reason, "", at(second)));
    workload
}

#[test]
fn a_workload_parked_for_a_reason_that_kueue_does_not_know_is_left_alone_until_it_is_requeued() {
    let mut cluster = spot("cpu=2");
    cluster.queue_mut().strategy = QueueingStrategy::StrictFifo;
    for (requests, once_requeued) in
        [("cpu=1", "parked>spot"), ("cpu=2", "held!Preempted"), ("cpu=3", "")]
    {
        let all = |is_requeued| {
            let parked = waiting("parked", requests, 9, 1).with(REQUEUED, is_requeued, "NoRoom");
            [holding("held", "cpu=1", 0, 0), parked, waiting("next", "cpu=1", 0, 2)]
        };
        let decided = decisions(&cluster, &all(false));
        assert!(matches!(&decided[..], [(it, Decision::Admit(_))] if it == "next"), "{decided:?}");
        assert_eq!(outcome(&cluster, &all(true)), once_requeued, "{requests}");
    }
}

#[test]
fn a_workload_parked_for_a_reason_of_kueues_is_resumed() {
    for reason in ["Deactivated", "ClusterQueueStopped", "LocalQueueStopped", "PodsReadyTimeout"] {
        let parked = workload("w", "cpu=1").with(REQUEUED, false, reason);
        assert_eq!(outcome(&spot("cpu=1"), &[parked]), "w>spot", "{reason}");
    }
}

#[test]
fn a_workload_that_could_not_use_its_quota_queues_from_its_eviction() {
    let cluster = spot("cpu=3");
    for (reason, expected) in [
        ("PodsReadyTimeout", ["before", "evicted", "after"]),
        ("AdmissionCheck", ["before", "evicted", "after"]),
        ("Preempted", ["evicted", "before", "after"]),
    ] {
        let all = [
            evicted(waiting("evicted", "cpu=1", 0, 1), reason, 5),
            waiting("before", "cpu=1", 0, 4),
            waiting("after", "cpu=1", 0, 6),
        ];
        assert_eq!(outcome(&cluster, &all), expected.map(|it| format!("{it}>spot")).join(" "));
        let shown = pending_workloads(
            Rules::Embedded,
            &cluster,
            &cluster.cluster_queues["cq"],
            &all.each_ref(),
        );
        assert_eq!(Vec::from_iter(shown.iter().map(|it| &it.name)), expected);
    }
}

#[test]
fn it_does_not_preempt_the_equal_that_took_its_place() {
    let mut cluster = spot("cpu=1");
    cluster.queue_mut().preemption = PreemptionPolicy::LowerOrNewerEqualPriority;
    let timed_out = evicted(waiting("old", "cpu=1", 0, 1), "PodsReadyTimeout", 5);
    assert_eq!(outcome(&cluster, &[timed_out, holding("new", "cpu=1", 0, 4)]), "");
}
