//! Borrowing, lending and reclaiming. `fidelity` has these in combination.

use super::*;
use crate::model::ReclaimPolicy;

/// `cq` and `other`, each with two CPUs.
fn pair() -> Cluster {
    let mut cluster = spot("cpu=2");
    cluster.queue_mut().cohort = Some("all".into());
    let other = ClusterQueue { name: "other".into(), ..cluster.queue_mut().clone() };
    add_queue(&mut cluster, other);
    cluster
}

fn elsewhere(mut workload: Workload) -> Workload {
    workload.admission.iter_mut().for_each(|it| it.cluster_queue = "other".into());
    Workload { queue: "other".into(), ..workload }
}

#[test]
fn either_limit_bounds_borrowing() {
    let mut cluster = pair();
    assert_eq!(outcome(&cluster, &[workload("w", "cpu=4")]), "w>spot");
    other(&mut cluster).groups[0].flavors[0].lending_limit = amounts("cpu=1");
    let why = explanation(&cluster, workload("w", "cpu=4"));
    assert_eq!(why, "4 cpu exceeds flavor spot's whole quota of 3");
    cluster.queue_mut().groups[0].flavors[0].borrowing_limit = amounts("cpu=500m");
    assert!(explanation(&cluster, workload("w", "cpu=3")).ends_with("2500m"));
}

#[test]
fn the_policies_decide_who_may_be_preempted_in_another_queue() {
    let held = [holding("old", "cpu=1", 5, 0), holding("new", "cpu=3", 5, 1)].map(elsewhere);
    for (reclaim, to_borrow, requests, priority, expected) in [
        (ReclaimPolicy::Never, None, "cpu=2", 9, ""),
        (ReclaimPolicy::LowerPriority, None, "cpu=2", 5, ""),
        (ReclaimPolicy::LowerPriority, None, "cpu=2", 9, "new!Preempted"),
        (ReclaimPolicy::Any, None, "cpu=2", 0, "new!Preempted"),
        (ReclaimPolicy::Any, None, "cpu=3", 9, ""),
        (ReclaimPolicy::Any, Some(5), "cpu=3", 9, "new!Preempted"),
        (ReclaimPolicy::Any, Some(4), "cpu=3", 9, ""),
        (ReclaimPolicy::Any, Some(5), "cpu=4", 9, ""),
    ] {
        let mut cluster = pair();
        (cluster.queue_mut().reclaim, cluster.queue_mut().borrow_within_cohort) =
            (reclaim, to_borrow);
        let all = [&held[..], &[waiting("w", requests, priority, 2)]].concat();
        let found = outcome(&cluster, &all);
        assert_eq!(found, expected, "{reclaim:?} {to_borrow:?} {requests} {priority}");
    }
}

#[test]
fn a_flavor_kept_for_another_queues_head_is_tried_again_once_that_is_inadmissible() {
    let mut cluster = pair();
    let mut empty = cluster.queue_mut().groups[0].flavors[0].clone();
    (empty.flavor, empty.nominal) = ("empty".into(), amounts("cpu=0"));
    cluster.queue_mut().groups[0].flavors.push(empty);
    cluster.flavors.insert("empty".into(), Default::default());
    let all = [
        holding("held", "cpu=3", 9, 0),
        elsewhere(waiting("head", "cpu=2", 5, 1)),
        waiting("small", "cpu=1", 0, 2),
    ];
    assert_eq!(outcome(&cluster, &all), "small>spot");
}

#[test]
fn quota_that_two_admitters_have_both_lent_is_overdrawn() {
    let (cluster, own) = (pair(), holding("own", "cpu=3", 0, 0));
    for (theirs, expected) in [("cpu=1", false), ("cpu=2", true)] {
        let [ours, theirs] = [&own, &holding("theirs", theirs, 0, 0)].map(|it| Ledger::of([it]));
        let ledger = |name: &str| Some(if name == "cq" { &ours } else { &theirs });
        assert_eq!(is_overdrawn(&cluster, own.admission.as_ref().unwrap(), ledger), expected);
    }
}

#[test]
fn what_kueues_webhook_would_refuse_makes_the_queue_inactive() {
    let cases: [(Change<ClusterQueue>, &str); 3] = [
        (|it| it.borrow_within_cohort = Some(0), "without reclaimWithinCohort"),
        (|it| it.groups[0].flavors[0].lending_limit = amounts("cpu=3"), "lendingLimit above"),
        (
            |it| (it.cohort, it.groups[0].flavors[0].borrowing_limit) = (None, amounts("cpu=1")),
            "has no cohort",
        ),
    ];
    for (change, expected) in cases {
        let mut cluster = pair();
        change(cluster.queue_mut());
        assert!(explanation(&cluster, workload("w", "cpu=1")).contains(expected));
    }
}

/// A holder of `other`, with the record that its admission in `cluster` leaves.
fn recorded(cluster: &Cluster, name: &str, requests: &str) -> Workload {
    let workload = elsewhere(holding(name, requests, 0, 0));
    Workload { cohort: cohort_record(cluster, workload.admission.as_ref().unwrap()), ..workload }
}

fn other(cluster: &mut Cluster) -> &mut ClusterQueue {
    cluster.cluster_queues.get_mut("other").unwrap()
}

#[test]
fn what_a_queue_has_borrowed_stays_counted_however_it_leaves_its_cohort() {
    let departures: [Change<Cluster>; 3] = [
        |it| drop(it.cluster_queues.remove("other")),
        |it| other(it).cohort = None,
        |it| other(it).cohort = Some("another".into()),
    ];
    for depart in departures {
        for (second, expected) in [("cpu=1", "a>spot b>spot"), ("cpu=2", "a>spot"), ("cpu=3", "")] {
            let mut cluster = pair();
            let held = [recorded(&cluster, "x", "cpu=1"), recorded(&cluster, "y", second)];
            depart(&mut cluster);
            let queued = ["a", "b", "c"].map(|it| workload(it, "cpu=1"));
            assert_eq!(outcome(&cluster, &[&held[..], &queued].concat()), expected, "{second}");
        }
    }
}

#[test]
fn a_cohort_record_follows_its_queue_unless_it_stands_for_a_debt() {
    fn move_both(cluster: &mut Cluster) {
        cluster.cluster_queues.values_mut().for_each(|it| it.cohort = Some("b".into()));
    }
    let cases: [(Change<Cluster>, &str, bool); 6] = [
        (|_| {}, "cpu=3", false),
        (|it| other(it).groups[0].flavors[0].nominal = amounts("cpu=1"), "cpu=3", true),
        (|it| other(it).cohort = None, "cpu=2", true),
        (|it| other(it).cohort = None, "cpu=3", false),
        (move_both, "cpu=3", true),
        (|it| drop(it.cluster_queues.remove("other")), "cpu=2", false),
    ];
    for (index, (change, requests, is_outdated)) in cases.into_iter().enumerate() {
        let mut cluster = pair();
        let holder = recorded(&cluster, "x", requests);
        change(&mut cluster);
        assert_eq!(!outdated_records(&cluster, &[&holder]).is_empty(), is_outdated, "case {index}");
    }
    let unrecorded = holding("old", "cpu=1", 0, 0);
    assert_eq!(outdated_records(&pair(), &[&unrecorded]).len(), 1);
    assert!(outdated_records(&spot("cpu=1"), &[&unrecorded]).is_empty());
}
