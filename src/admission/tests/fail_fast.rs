use super::*;

fn asking() -> PodCase {
    PodCase::new().pod(|pod| pod.fails_fast = true)
}

fn fails(case: &PodCase) -> bool {
    matches!(case.step(), PodStep::Fail(_)) && case.plan().needs_confirmation()
}

fn refused_with(message: &str) -> Workload {
    let mut workload = pending().with(QUOTA_RESERVED, false, "Inadmissible");
    workload.conditions[0].message = message.into();
    workload
}

#[test]
fn only_a_pod_that_asks_and_can_never_run_is_failed() {
    assert!(fails(&asking().image("s390x")));
    assert!(!fails(&PodCase::new().image("s390x")));
    assert!(!fails(&asking().workload(pending())));
    assert!(!fails(&PodCase { image: None, ..asking() }));
}

#[test]
fn a_missing_queue_has_a_moment_to_appear() {
    let mut case = asking().workload(pending());
    case.cluster.local_queues.clear();
    assert!(fails(&case));
    case.second = 4;
    assert_eq!(case.step(), PodStep::Wait(Some(at(5))));
}

#[test]
fn a_failed_pod_is_not_said_to_be_waiting() {
    let message = "LocalQueue lq doesn't exist";
    let mut case = asking().workload(refused_with(message));
    case.cluster.local_queues.clear();
    assert_eq!(case.step(), PodStep::Fail(Notice::new(reason::QUEUE_NOT_READY, message)));
}

#[test]
fn kueues_word_on_a_queue_that_has_since_appeared_fails_nothing() {
    let case = asking().workload(refused_with("LocalQueue lq doesn't exist"));
    assert_eq!(case.reason(), reason::PENDING);
}

#[test]
fn a_new_pod_outlasts_the_maintenance_of_what_is_behind_its_queue() {
    let removals: [fn(&mut Cluster); 2] = [|it| it.cluster_queues.clear(), |it| it.flavors.clear()];
    for remove in removals {
        let cases = [
            asking().image("amd64"),
            asking().workload(pending()),
            asking().workload(refused_with("ClusterQueue cq is inactive")),
        ];
        for mut case in cases {
            remove(&mut case.cluster);
            assert_eq!(case.reason(), reason::QUEUE_NOT_READY);
        }
    }
    let stopped = asking().workload(refused_with("LocalQueue lq is inactive"));
    assert_eq!(stopped.reason(), reason::PENDING);

    let mut emptied = asking();
    emptied.cluster.queue_mut().groups[0].flavors.clear();
    assert_eq!(emptied.reason(), reason::NO_MATCHING_FLAVOR);
}

#[test]
fn a_pod_that_has_been_in_line_outlasts_the_maintenance_of_its_queue() {
    for earlier in [reason::PENDING, reason::QUEUE_NOT_READY] {
        let mut case =
            asking().pod(|pod| pod.waiting = Some(Notice::new(earlier, ""))).workload(pending());
        case.cluster.local_queues.clear();
        assert_eq!(case.reason(), reason::QUEUE_NOT_READY);
    }
}
