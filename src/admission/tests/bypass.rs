use super::*;
use crate::admission::reason::*;

const DELETING: EvictionSettings = EvictionSettings {
    on_bypass: BypassResponse::Delete,
    on_resize: BypassResponse::Delete,
    free_quota: FreeQuota::AfterGrace,
    placement_timeout: None,
};

/// `node` is `name` if a scheduler chose it, and `name!` if the pod did.
fn bypassing(own: &str, node: &str) -> PodCase {
    let mut case = PodCase::new().tolerating(own).pod(|pod| {
        pod.node = Some(node.trim_end_matches('!').to_owned()).filter(|it| !it.is_empty());
        pod.named_its_node = node.ends_with('!');
    });
    if node.starts_with("untainted") {
        case.cluster = case.cluster.node("untainted", "amd64", "", "");
    }
    case
}

#[test]
fn each_bypass_is_reported_and_none_that_ends_on_an_untainted_node_is_punished() {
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
        let reported = bypassing(own, node).flagged(reason);
        reported.submission();
        let step = PodCase { settings: DELETING, ..reported }.pod_action();
        assert_eq!(matches!(step, Some(PodAction::Evict(_))), is_deleted, "{own} {node}");
    }
}

#[test]
fn tolerations_that_do_not_open_the_admission_taint_are_no_bypass() {
    for own in ["tier", ":NoExecute", "gate:NoExecute", "gate:PreferNoSchedule"] {
        PodCase { settings: DELETING, ..bypassing(own, "") }.submission();
    }
}

#[test]
fn an_untainted_node_in_reach_is_reported_only_for_a_pod_that_has_to_wait() {
    let mut case = PodCase { second: 1, settings: DELETING, ..PodCase::new() };
    case.cluster = case.cluster.node("open", "amd64", "", "");
    case.submission();
    case = case.workload(pending());
    assert_eq!(case.step(), PodStep::Wait(Some(at(2))));
    case = PodCase { second: 2, ..case }.flagged(UNTAINTED_NODE_IN_REACH);
    assert_eq!(case.step(), PodStep::Wait(Some(at(5))));
    case.cluster = two_tiers();
    assert_eq!(case.step(), PodStep::Flag(None));
}

#[test]
fn a_pod_that_is_admitted_is_no_longer_flagged() {
    let case = bypassing(":", "s").flagged(WILDCARD_TOLERATION).workload(admitted());
    let case = PodCase { settings: DELETING, ..case };
    case.release();
    assert_eq!(case.pod(|pod| pod.released_by = Some("w".into())).step(), PodStep::Flag(None));
}

#[test]
fn a_pod_that_lost_its_workload_gets_a_minute_from_the_new_ones_creation() {
    let lost = PodCase { settings: DELETING, ..released() }.flagged(ADMISSION_LOST);
    let lost = PodCase { second: 500, ..lost };
    let mut again = Workload { created: at(490), ..workload("new", "") };
    again.pod_sets[0].template = lost.submitted();
    let mut case = lost.workload(again);
    let notified = case.notice();
    case = case.pod(|pod| pod.waiting = Some(notified));
    assert_eq!(case.step(), PodStep::Wait(Some(at(550))));
    assert_eq!(PodCase { second: 550, ..case }.eviction().notice.reason, BYPASSED);
}

#[test]
fn only_growth_beyond_the_charge_counts_as_a_resize() {
    let sized = |requests| released().requesting(requests).workload(admitted());
    assert!(sized("cpu=500m").is_idle());
    for grown in ["cpu=2", "cpu=1 memory=1Gi"] {
        let reported = sized(grown).flagged(RESIZED);
        let only_bypass = EvictionSettings { on_resize: BypassResponse::Report, ..DELETING };
        let reported = PodCase { settings: only_bypass, ..reported };
        assert!(reported.is_idle());
        PodCase { settings: DELETING, ..reported }.eviction();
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
    let unlabelled =
        |case: PodCase| PodCase { settings: DELETING, ..case.pod(|pod| pod.queue = None) };
    assert!(unlabelled(bypassing(":", "s")).is_idle());
    let lost = unlabelled(released()).flagged(ADMISSION_LOST);
    let misinformed = PodCase { pod: lost.pod.clone(), ..PodCase::new() }
        .pod(|pod| pod.admitted_notice = Some(Notice::new(QUEUE_LABEL_IGNORED, "")));
    assert_eq!(misinformed.reason(), RUNNING_WITHOUT_QUOTA);
    assert!(PodCase { second: 9999, ..lost }.is_idle());
}

#[test]
fn a_copied_record_of_a_release_is_no_bypass_without_the_toleration() {
    let copied = |node| {
        PodCase { settings: DELETING, ..bypassing("", node) }
            .pod(|pod| pod.released_by = Some("old".into()))
    };
    copied("").submission();
    copied("s").flagged(ON_UNTAINTED_NODE).submission();
}

#[test]
fn a_pod_that_a_disruption_budget_protects_is_flagged_only_if_its_quota_is_gone() {
    let blocked = |active| {
        let case = released().pod(|pod| pod.waiting = Some(Notice::new(EVICTION_BLOCKED, "")));
        case.workload(Workload { active, ..preempted() })
    };
    blocked(true).eviction();
    blocked(false).flagged(QUOTA_FREED_EARLY).eviction();
}
