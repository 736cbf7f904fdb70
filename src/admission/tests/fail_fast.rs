use super::*;

fn asking() -> PodCase {
    PodCase::new().pod(|pod| pod.fails_fast = true)
}

fn fails(case: &PodCase) -> bool {
    matches!(case.step(), PodStep::Fail(_)) && case.plan().needs_confirmation()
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
fn a_pod_that_has_been_in_line_outlasts_the_maintenance_of_its_queue() {
    for earlier in [reason::PENDING, reason::QUEUE_NOT_READY] {
        let mut case =
            asking().pod(|pod| pod.waiting = Some(Notice::new(earlier, ""))).workload(pending());
        case.cluster.local_queues.clear();
        assert_eq!(case.reason(), reason::QUEUE_NOT_READY);
    }
}
