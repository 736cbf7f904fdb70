use jiff::SignedDuration;

use super::*;
use crate::model::Priority;

#[test]
fn the_preemptor_is_found_in_either_kueues_words_and_named() {
    let mut victim = preempted();
    for message in ["a workload (UID: u) due to", "a workload (UID: u, JobUID: UNKNOWN) due to"] {
        victim.conditions.last_mut().unwrap().message = message.into();
        assert_eq!(victim.preemptor_uid(), Some("u"));
    }
    let mut case = released().workload(preempted());
    case.extras.preemptor = Some(Arc::new(Workload {
        owner: Some(("Job".into(), "train".into())),
        priority: Priority { value: 9, ..Priority::default() },
        ..pending()
    }));
    let expected = "Displaced by Job ns/train (priority 9). as Kueue put it";
    assert_eq!(case.eviction().notice.message, expected);
}

#[test]
fn quota_is_freed_when_the_setting_says() {
    for (free_quota, is_ours, second, expected) in [
        (FreeQuota::OnDelete, true, 60, true),
        (FreeQuota::OnDelete, false, 60, false),
        (FreeQuota::OnDelete, false, 100, true),
        (FreeQuota::AfterGrace, true, 99, false),
        (FreeQuota::AfterGrace, true, 100, true),
        (FreeQuota::OnStop, true, 9999, false),
    ] {
        let mut case = released().workload(preempted()).pod(|pod| {
            pod.deletion_due = Some(at(90));
            pod.marked_for_eviction = is_ours.then(|| reason::PREEMPTED.into());
        });
        (case.second, case.settings.free_quota) = (second, free_quota);
        assert_eq!(case.plan().change.is_some(), expected, "{free_quota:?} {is_ours} {second}");
    }
}

#[test]
fn a_pod_without_a_node_is_reported_and_is_not_deleted_for_time_alone() {
    let mut case = released().workload(admitted()).pod(|pod| {
        (pod.node, pod.released_towards) = (None, vec!["spot".into()]);
        pod.unschedulable = Some("0/2 nodes are available".into());
    });
    case.cluster.node_mut("s").cordoned = true;
    case.settings.placement_timeout = Some(SignedDuration::from_mins(1));
    assert_eq!(case.step(), PodStep::Wait(Some(at(69))));

    case.second = 69;
    let why = "s: the node is cordoned. The scheduler says: 0/2 nodes are available";
    let report = Notice::new(reason::NOT_PLACED, format!("Admitted, but on no node. {why}"));
    assert_eq!(case.notice(), report);
    case = case.pod(|pod| pod.admitted_notice = Some(report));
    case.second = 86_400;
    assert!(case.is_idle());

    case.extras.timeout = Some(Timeout::Delete(super::timeout::for_work()));
    let expected = format!("On no node for too long, so its quota is freed for Pod ns/next. {why}");
    assert_eq!(case.eviction().notice.message, expected);
    assert_eq!(case.pod(|pod| pod.node = Some("s".into())).reason(), reason::ADMITTED);
}
