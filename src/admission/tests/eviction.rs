use jiff::SignedDuration;

use super::*;
use crate::model::{Phase, Priority, condition::*};

fn preempted() -> Workload {
    admitted().with(EVICTED, true, "Preempted")
}

#[test]
fn the_preemptor_is_found_in_either_kueues_words_and_named() {
    let mut victim = preempted();
    for message in ["a workload (UID: u) due to", "a workload (UID: u, JobUID: UNKNOWN) due to"] {
        victim.conditions.last_mut().unwrap().message = message.into();
        assert_eq!(victim.preemptor_uid(), Some("u"));
    }
    let mut scene = released().workload(preempted());
    scene.extras.preemptor = Some(Arc::new(Workload {
        owner: Some(("Job".into(), "train".into())),
        priority: Priority { value: 9, ..Priority::default() },
        ..pending()
    }));
    let expected = "Displaced by Job ns/train (priority 9). as Kueue put it";
    assert_eq!(scene.eviction().notice.message, expected);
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
        let scene = released().workload(preempted()).pod(|pod| {
            pod.deletion_due = Some(at(90));
            pod.marked_for_eviction = is_ours.then(|| reason::PREEMPTED.into());
        });
        let step =
            Scene { second, rules: Rules { free_quota, ..Rules::default() }, ..scene }.step();
        assert_eq!(!matches!(step, Step::Rest(_)), expected, "{free_quota:?} {is_ours} {second}");
    }
}

#[test]
fn a_pod_without_a_node_is_reported_and_then_deleted_counting_from_its_release() {
    let mut scene = released().workload(admitted()).pod(|pod| {
        (pod.node, pod.released_towards) = (None, vec!["spot".into()]);
        pod.unschedulable = Some("0/2 nodes are available".into());
    });
    scene.cluster.nodes.get_mut("s").unwrap().cordoned = true;
    scene.rules.placement_timeout = Some(SignedDuration::from_mins(1));
    assert_eq!(scene.step(), Step::Rest(Some(at(69))));

    scene.second = 69;
    let why = "s: cordoned. The scheduler says: 0/2 nodes are available";
    let report = Notice::new(reason::NOT_PLACED, format!("Admitted, but on no node. {why}"));
    assert_eq!(scene.notice(), report);
    scene = scene.pod(|pod| pod.remark = Some(report));
    assert_eq!(scene.step(), Step::Rest(Some(at(119))));

    scene.second = 119;
    let expected = format!("On no node after 1m, so its quota is freed. {why}");
    assert_eq!(scene.eviction().notice.message, expected);
    let postponed =
        Scene { pod: scene.pod.clone(), rules: scene.rules, ..Scene::new() }.workload(admitted());
    let postponed =
        postponed.pod(|pod| (pod.released_at, pod.asks_to_return) = (Some(at(9999)), true));
    assert_eq!(postponed.eviction().sequel, None);
    scene.rules.placement_timeout = None;
    assert_eq!(scene.step(), Step::Rest(None));
    assert_eq!(scene.pod(|pod| pod.node = Some("s".into())).notice().reason, reason::ADMITTED);
}

#[test]
fn only_an_ownerless_pod_that_asks_comes_back_and_only_from_preemption() {
    for (asks, owner, cause, expected) in [
        (true, None, "Preempted", true),
        (false, None, "Preempted", false),
        (true, Some("o".into()), "Preempted", false),
        (true, None, "Deactivated", false),
    ] {
        let scene = released().pod(|pod| (pod.asks_to_return, pod.owner) = (asks, owner));
        let sequel = scene.workload(admitted().with(EVICTED, true, cause)).eviction().sequel;
        assert_eq!(sequel.is_some(), expected, "{asks} {cause}");
    }
    let unqueued = released().pod(|pod| (pod.asks_to_return, pod.queue) = (true, None));
    assert_eq!(unqueued.workload(preempted()).eviction().sequel, None);
}

#[test]
fn a_sequel_keeps_the_pods_own_tolerations_and_none_that_admission_gave() {
    let mut scene = released().workload(preempted()).pod(|pod| {
        pod.asks_to_return = true;
        pod.template.tolerations = tolerations("mine gpu=yes tier=spot extra gate");
    });
    let spot = scene.cluster.flavor_mut("spot");
    (spot.node_taints, spot.tolerations) = (taints("gpu=yes tier=spot"), tolerations("extra"));
    assert_eq!(scene.eviction().sequel.unwrap().tolerations, tolerations("mine gpu=yes"));
}

#[test]
fn a_saved_copy_waits_for_its_pod_to_go_and_is_dropped_if_that_stays() {
    let saved = |change: fn(&mut Pod), workload| {
        let mut scene = released().pod(|pod| pod.asks_to_return = true).pod(change);
        scene.extras.saved = true;
        scene.workload(workload)
    };
    let stopping = saved(|pod| pod.deletion_due = Some(at(90)), preempted());
    assert!(matches!(stopping.step(), Step::Rest(_)));
    assert_eq!(stopping.pod(|pod| pod.asks_to_return = false).step(), Step::Discard);
    assert_eq!(saved(|pod| pod.phase = Phase::Succeeded, preempted()).step(), Step::Discard);
    assert_eq!(saved(|_| {}, admitted()).step(), Step::Discard);
    let gone = Scene { pod: None, workloads: vec![], ..saved(|_| {}, admitted()) };
    assert_eq!(gone.step(), Step::Resubmit);
}
