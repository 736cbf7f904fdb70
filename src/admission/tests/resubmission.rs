use jiff::SignedDuration;

use super::{timeout::for_work, *};
use crate::{admission::timeout::Beneficiary, model::Phase};

fn returning() -> PodCase {
    released().pod(|pod| pod.resubmit = true)
}

fn drained() -> Workload {
    admitted().with(EVICTED, true, "ClusterQueueStopped")
}

#[test]
fn an_ownerless_pod_that_asks_comes_back_from_all_but_a_deactivation() {
    for (asks, owner, cause, back_off) in [
        (true, None, "Preempted", Some(0)),
        (true, None, "ClusterQueueStopped", Some(5)),
        (true, None, "NodeFailures", Some(5)),
        (true, None, "AdmissionCheck", Some(5)),
        (true, None, "Deactivated", None),
        (true, None, "DeactivatedDueToMaximumExecutionTimeExceeded", None),
        (true, None, "InactiveWorkload", None),
        (false, None, "Preempted", None),
        (true, Some("o".into()), "Preempted", None),
    ] {
        let case = released().pod(|pod| (pod.resubmit, pod.owner) = (asks, owner));
        let resubmission =
            case.workload(admitted().with(EVICTED, true, cause)).eviction().resubmission;
        assert_eq!(resubmission.map(|it| it.history.back_off_seconds), back_off, "{asks} {cause}");
    }
    let unqueued = returning().pod(|pod| pod.queue = None);
    assert_eq!(unqueued.workload(preempted()).eviction().resubmission, None);
}

#[test]
fn the_back_off_doubles_up_to_an_hour_and_a_long_run_resets_it() {
    for (count, second, expected) in [(1, 60, 10), (3, 60, 40), (u32::MAX, 60, 3600), (9, 700, 5)] {
        let case = returning().workload(drained()).pod(|pod| {
            (pod.resubmission.count, pod.has_started, pod.scheduled_at) =
                (count, true, Some(at(59)));
        });
        let resubmission = PodCase { second, ..case }.eviction().resubmission.unwrap();
        assert_eq!(resubmission.history.back_off_seconds, expected, "{count} {second}");
    }
}

#[test]
fn a_pod_that_has_made_way_stays_out_for_a_timeout_and_one_that_moves_does_not() {
    for (beneficiary, expected) in
        [(for_work(), (900, "")), (Beneficiary::Flavor("regular".into()), (5, "spot"))]
    {
        let mut case = returning()
            .workload(admitted())
            .pod(|pod| (pod.node, pod.released_towards) = (None, vec!["spot".into()]));
        case.settings.placement_timeout = Some(SignedDuration::from_mins(15));
        case.extras.timeout = Some(Timeout::Delete(beneficiary));
        let next = case.eviction().resubmission.unwrap().history;
        assert_eq!((next.back_off_seconds, &*next.unplaced_in.concat()), expected);
    }
}

#[test]
fn a_new_pod_queues_after_its_back_off_and_avoids_a_flavor_until_that_grows() {
    let mut case = PodCase::new().pod(|pod| {
        (pod.resubmission.back_off_seconds, pod.resubmission.unplaced_in) =
            (80, vec!["spot".into()]);
    });
    let notice = case.notice();
    assert!(notice.message.contains("backing off until 1970-01-01T00:01:20Z"), "{notice:?}");
    case = case.pod(|pod| pod.waiting = Some(notice));
    assert_eq!(case.step(), PodStep::Wait(Some(at(80))));
    case.second = 80;
    assert_eq!(case.open_flavors(), "regular");
    case.cluster.node_mut("s").created = at(70);
    assert_eq!(case.open_flavors(), "regular spot");
}

#[test]
fn only_a_pod_that_never_ran_hands_on_its_place_in_line() {
    for (has_started, inherited, expected) in
        [(false, None, Some(at(7))), (false, Some(at(3)), Some(at(3))), (true, Some(at(3)), None)]
    {
        let case = returning().workload(Workload { created: at(7), ..drained() }).pod(|pod| {
            (pod.has_started, pod.queued_since) = (has_started, inherited);
        });
        assert_eq!(case.eviction().resubmission.unwrap().queued_since, expected);
    }
    let cluster = two_tiers();
    let forged = Pod { released_by: Some("made-up".into()), ..pod("") };
    let snapshot = ClusterSnapshot::of(&cluster);
    let resubmission = Resubmission::of_disrupted(&forged, snapshot, Some(&pending()), at(60));
    assert_eq!(resubmission.queued_since, None);

    let case = PodCase::new().pod(|pod| pod.queued_since = Some(at(3))).queued();
    let Some(Backdate(since)) = case.action() else { panic!("{:?}", case.plan()) };
    let evicted = backdated_condition(&case.workloads[0], since);
    assert_eq!(evicted.last_transition_time, at(3));
    let case = case.change_workload(|it| Workload { conditions: vec![evicted], ..it });
    assert_eq!(case.reason(), reason::PENDING);
}

#[test]
fn the_copy_of_a_pod_that_kubernetes_has_failed_is_kept_until_the_pod_is_deleted() {
    let mut case = returning().pod(|pod| (pod.phase, pod.is_disrupted) = (Phase::Failed, true));
    case.has_saved_copy = true;
    assert!(case.is_idle());
}

#[test]
fn a_resubmitted_pod_keeps_its_own_tolerations_and_none_that_admission_gave() {
    let mut case =
        returning().workload(preempted()).tolerating("mine gpu=yes tier=spot extra gate");
    let spot = case.cluster.flavor_mut("spot");
    (spot.node_taints, spot.tolerations) = (taints("gpu=yes tier=spot"), tolerations("extra"));
    assert_eq!(case.eviction().resubmission.unwrap().tolerations, tolerations("mine gpu=yes"));
}

#[test]
fn a_saved_copy_waits_for_its_pod_to_go_and_is_dropped_if_that_stays() {
    let saved = |change: fn(&mut Pod), workload| PodCase {
        has_saved_copy: true,
        ..returning().pod(change).workload(workload)
    };
    let stopping = saved(|pod| pod.deletion_due = Some(at(90)), preempted());
    assert!(matches!(stopping.step(), PodStep::Wait(_)));
    assert_eq!(stopping.pod(|pod| pod.resubmit = false).step(), PodStep::DiscardCopy);
    let Plan { pods, change, .. } = saved(|pod| pod.phase = Phase::Succeeded, preempted()).plan();
    assert_eq!(pods[0].1, PodStep::DiscardCopy);
    assert!(matches!(change.unwrap().action, WorkloadAction::SetCondition(_)));
    assert_eq!(saved(|_| {}, admitted()).step(), PodStep::DiscardCopy);
    let gone = PodCase { pod: None, workloads: vec![], ..saved(|_| {}, admitted()) };
    assert!(gone.plan().resubmit);
}
