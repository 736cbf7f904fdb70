use super::*;
use crate::admission::reason::*;

const DELETING: EvictionSettings = EvictionSettings {
    on_bypass: BypassResponse::Delete,
    on_resize: BypassResponse::Delete,
    free_quota: FreeQuota::AfterGrace,
    placement_timeout: None,
};

/// `node` is `name` if a scheduler chose it, and `name!` if the pod did.
fn intruder(own: &str, node: &str) -> Scene {
    let mut scene = Scene::new().tolerating(own).pod(|pod| {
        pod.node = Some(node.trim_end_matches('!').to_owned()).filter(|it| !it.is_empty());
        pod.named_its_node = node.ends_with('!');
    });
    if node.starts_with("untainted") {
        scene.cluster = scene.cluster.node("untainted", "amd64", "", "");
    }
    scene
}

#[test]
fn each_way_round_is_reported_and_none_that_ends_on_an_untainted_node_is_punished() {
    for (own, node, reason, is_deleted) in [
        ("gate", "", OWN_TOLERATION, true),
        ("gate=vfio:", "", OWN_TOLERATION, true),
        (":", "", WILDCARD_TOLERATION, true),
        (":NoSchedule", "s", WILDCARD_TOLERATION, true),
        ("", "s!", NODE_NAME, true),
        (":", "untainted", WILDCARD_TOLERATION, false),
        ("", "untainted!", NODE_NAME, false),
        ("", "absent!", NODE_NAME, false),
        ("", "untainted", ON_UNTAINTED_NODE, false),
        // The node got its taint after the pod.
        ("", "s", ON_UNTAINTED_NODE, false),
    ] {
        let reported = intruder(own, node).flagged(reason);
        reported.submission();
        let step = Scene { rules: DELETING, ..reported }.pod_action();
        assert_eq!(matches!(step, Some(PodAction::Evict(_))), is_deleted, "{own} {node}");
    }
}

#[test]
fn tolerations_that_do_not_open_the_admission_taint_are_no_bypass() {
    for own in ["tier", ":NoExecute", "gate:NoExecute", "gate:PreferNoSchedule"] {
        Scene { rules: DELETING, ..intruder(own, "") }.submission();
    }
}

#[test]
fn an_untainted_node_in_reach_is_reported_only_for_a_pod_that_has_to_wait() {
    let mut scene = Scene { second: 1, rules: DELETING, ..Scene::new() };
    scene.cluster = scene.cluster.node("open", "amd64", "", "");
    scene.submission();
    scene = scene.workload(pending());
    assert_eq!(scene.step(), PodStep::Wait(Some(at(2))));
    scene = Scene { second: 2, ..scene }.flagged(UNTAINTED_NODE_IN_REACH);
    assert_eq!(scene.step(), PodStep::Wait(Some(at(5))));
    scene.cluster = two_tiers();
    assert_eq!(scene.step(), PodStep::Flag(None));
}

#[test]
fn a_pod_that_is_admitted_is_no_longer_flagged() {
    let scene = intruder(":", "s").flagged(WILDCARD_TOLERATION).workload(admitted());
    let scene = Scene { rules: DELETING, ..scene };
    scene.release();
    assert_eq!(scene.pod(|pod| pod.released_by = Some("w".into())).step(), PodStep::Flag(None));
}

#[test]
fn a_pod_that_lost_its_workload_gets_a_minute_from_the_new_ones_creation() {
    let lost = Scene { rules: DELETING, ..released() }.flagged(ADMISSION_LOST);
    let lost = Scene { second: 500, ..lost };
    let mut again = Workload { created: at(490), ..workload("new", "") };
    again.pod_sets[0].template = lost.submitted();
    let mut scene = lost.workload(again);
    let told = scene.notice();
    scene = scene.pod(|pod| pod.waiting = Some(told));
    assert_eq!(scene.step(), PodStep::Wait(Some(at(550))));
    assert_eq!(Scene { second: 550, ..scene }.eviction().notice.reason, BYPASSED);
}

#[test]
fn only_growth_beyond_the_charge_counts_as_a_resize() {
    let sized = |requests| released().requesting(requests).workload(admitted());
    assert!(sized("cpu=500m").is_idle());
    for grown in ["cpu=2", "cpu=1 memory=1Gi"] {
        let reported = sized(grown).flagged(RESIZED);
        let only_bypass = EvictionSettings { on_resize: BypassResponse::Report, ..DELETING };
        let reported = Scene { rules: only_bypass, ..reported };
        assert!(reported.is_idle());
        Scene { rules: DELETING, ..reported }.eviction();
    }
}

#[test]
fn a_pod_that_outlives_its_workload_while_stopping_is_reported_once() {
    let stopping = || released().pod(|pod| pod.deletion_due = Some(at(90)));
    assert!(stopping().flagged(QUOTA_FREED_EARLY).is_idle());
    let finished = admitted().with(FINISHED, true, "");
    assert!(stopping().workload(finished).is_idle());
}

#[test]
fn a_pod_that_is_not_ours_is_never_deleted() {
    let unlabelled = |scene: Scene| Scene { rules: DELETING, ..scene.pod(|pod| pod.queue = None) };
    assert!(unlabelled(intruder(":", "s")).is_idle());
    let lost = unlabelled(released()).flagged(ADMISSION_LOST);
    let misinformed = Scene { pod: lost.pod.clone(), ..Scene::new() }
        .pod(|pod| pod.admitted_notice = Some(Notice::new(QUEUE_LABEL_IGNORED, "")));
    assert_eq!(misinformed.reason(), RUNNING_WITHOUT_QUOTA);
    assert!(Scene { second: 9999, ..lost }.is_idle());
}

#[test]
fn a_copied_record_of_a_release_is_no_bypass_without_the_toleration() {
    let copied = |node| {
        Scene { rules: DELETING, ..intruder("", node) }
            .pod(|pod| pod.released_by = Some("old".into()))
    };
    copied("").submission();
    copied("s").flagged(ON_UNTAINTED_NODE).submission();
}

#[test]
fn a_pod_that_a_budget_shelters_is_flagged_only_if_its_quota_is_already_gone() {
    let blocked = |active| {
        let scene = released().pod(|pod| pod.waiting = Some(Notice::new(EVICTION_BLOCKED, "")));
        scene.workload(Workload { active, ..preempted() })
    };
    blocked(true).eviction();
    blocked(false).flagged(QUOTA_FREED_EARLY).eviction();
}
