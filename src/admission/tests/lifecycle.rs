use proptest::prelude::*;

use super::*;
use crate::model::{AdmissionCheckState, Phase, Priority, PriorityClass};

/// The type, status and reason of the condition that the step sets.
#[track_caller]
fn condition_set(case: &PodCase) -> String {
    let Some(SetCondition(it)) = case.action() else { panic!("{:?}", case.plan()) };
    format!("{}={} {}", it.kind, it.status, it.reason)
}

#[test]
fn nothing_is_submitted_before_the_images_are_inspected() {
    assert!(PodCase { image: None, ..PodCase::new() }.is_idle());
}

#[test]
fn a_workload_priority_class_beats_the_pods_priority_and_must_exist() {
    let mut case =
        PodCase::new().pod(|pod| (pod.priority, pod.priority_class) = (7, Some("seven".into())));
    let class = PriorityClass::Pod("seven".into());
    assert_eq!(case.submission().priority, Priority { value: 7, class });
    case = case.pod(|pod| pod.workload_priority_class = Some("nine".into()));
    assert_eq!(case.reason(), reason::PRIORITY_CLASS_NOT_FOUND);
    case.cluster.priority_classes.insert("nine".into(), 9);
    let class = PriorityClass::Workload("nine".into());
    assert_eq!(case.submission().priority, Priority { value: 9, class });
}

#[test]
fn what_kueue_cannot_take_is_refused_on_the_pod() {
    for name in ["My_Queue", "", "a..b", "a.-b"] {
        let notice = PodCase::new().pod(|pod| pod.queue = Some(name.into())).notice();
        assert_eq!(notice.reason, reason::INVALID_QUEUE_NAME, "{name}");
    }
    assert_eq!(PodCase::new().requesting("cpu=10E").reason(), reason::REQUEST_TOO_LARGE);
    let misspelt = Some(Image::built_for("amd64").with_spec("compatibility: []"));
    assert_eq!(PodCase { image: misspelt, ..PodCase::new() }.reason(), reason::INVALID_SPEC);
}

#[test]
fn a_missing_queue_holds_back_only_a_workload_that_might_need_steering() {
    let lost = || PodCase::new().pod(|pod| pod.queue = Some("other".into()));
    assert_eq!(lost().submission().queue, "other");
    let message = lost().image("amd64").notice().message;
    assert_eq!(message, "LocalQueue other does not exist in namespace ns");
}

#[test]
fn a_reason_is_written_once_and_not_during_a_short_wait() {
    let case = PodCase::new().workload(pending().with(QUOTA_RESERVED, false, "Pending"));
    let notice = case.notice();
    assert_eq!(notice, Notice::new(reason::PENDING, "Waiting in queue lq: as Kueue put it"));
    let young = PodCase { second: 1, ..case };
    assert_eq!(young.step(), PodStep::Wait(Some(at(2))));
    assert!(young.pod(|pod| pod.waiting = Some(notice)).is_idle());

    let silent = PodCase::new().workload(pending());
    assert_eq!(silent.notice().message, "Waiting in queue lq");
    assert_eq!(PodCase { second: 3, ..silent }.step(), PodStep::Wait(Some(at(5))));
}

#[test]
fn kueues_running_figures_are_left_out_so_that_the_reason_stays_the_same() {
    let mut workload = pending().with(QUOTA_RESERVED, false, "Pending");
    workload.conditions[0].message =
        "short of cpu in a, 500m more needed, short of cpu in b, 2 more needed. Pending".into();
    let message = PodCase::new().workload(workload).notice().message;
    assert_eq!(message, "Waiting in queue lq: short of cpu in a, short of cpu in b. Pending");
}

#[test]
fn a_pod_that_leaves_the_queue_gets_a_condition_before_its_workload_goes() {
    let left = |reason| {
        let waiting = Some(Notice::new(reason, ""));
        PodCase::new().pod(|pod| (pod.queue, pod.waiting) = (None, waiting)).workload(pending())
    };
    assert_eq!(left(reason::PENDING).reason(), reason::NOT_QUEUED);
    assert!(left(reason::NOT_QUEUED).deletes_workload());
}

#[test]
fn a_class_that_can_run_a_released_pod_is_opened_while_it_has_no_node() {
    let mut case = released().image("amd64").workload(admitted()).pod(|pod| {
        (pod.node, pod.released_towards) = (None, vec!["spot".into()]);
        pod.template.tolerations = tolerations("tier=spot gate=");
    });
    case.cluster = case.cluster.node("arm", "arm64", "tier=spot", "tier=spot gate=arm");
    assert!(matches!(case.step(), PodStep::Wait(_)));
    case.cluster = case.cluster.node("new", "amd64", "tier=spot", "tier=spot gate=new");
    assert_eq!(case.pod_action(), Some(PodAction::AddTolerations(tolerations("gate=new"))));
    assert!(case.pod(|pod| pod.node = Some("s".into())).is_idle());
}

#[test]
fn a_running_pod_is_not_touched_when_its_node_stops_matching() {
    assert!(released().image("s390x").workload(admitted()).is_idle());
}

#[test]
fn a_long_message_is_cut_between_characters() {
    let message = Notice::new("", "é".repeat(600)).message;
    assert_eq!(message, "é".repeat(510) + "...");
}

#[test]
fn release_adds_only_the_tolerations_that_the_pod_lacks() {
    for (own, added) in [
        ("", "tier=spot gate"),
        ("tier=regular gate:NoExecute", "tier=spot gate"),
        ("tier=spot:", "gate"),
        ("tier gate", ""),
    ] {
        let case = PodCase::new().tolerating(own).workload(admitted());
        assert_eq!(case.release().tolerations, tolerations(added), "{own}");
        assert_eq!(case.release().warnings.len() + case.release().shared_warnings.len(), 0);
    }
}

#[test]
fn admission_checks_are_waited_for_and_their_updates_applied() {
    let update = serde_json::json!({
        "annotations": {"ticket": "1"},
        "nodeSelector": {"zone": "a"},
        "tolerations": tolerations("provisioned"),
    });
    let check = AdmissionCheckState {
        name: "budget".into(),
        state: "Pending".into(),
        message: "asked".into(),
        pod_set_updates: vec![serde_json::from_value(update).unwrap()],
    };
    let checked = Workload { checks: vec![check], ..admitted() };
    let notice = PodCase::new().workload(checked.clone().with(ADMITTED, false, "")).notice();
    let expected = "Quota is reserved in queue lq, but admission check budget is Pending: asked";
    assert_eq!(notice.message, expected);
    let release = PodCase::new().workload(checked).release();
    assert_eq!(release.tolerations, tolerations("tier=spot provisioned gate"));
    assert_eq!(release.annotations, labels("ticket=1"));
    assert_eq!(release.warnings[0].reason, reason::NODE_SELECTOR_IGNORED);
}

#[test]
fn an_assessment_gives_its_reason_at_once_and_however_often_it_has_been_written() {
    let young = PodCase { second: 0, ..PodCase::new().image("s390x") };
    let notice = young.assessment().pods.remove(0).notice;
    assert_eq!(notice.as_ref().unwrap().reason, reason::INCOMPATIBLE_IMAGE);
    let notified = PodCase { second: 60, ..young }.pod(|pod| pod.waiting.clone_from(&notice));
    assert_eq!(notified.assessment().pods[0].notice, notice);
    assert!(notified.is_idle());

    let bound =
        PodCase::new().pod(|pod| pod.node = Some("s".into())).flagged(reason::ON_UNTAINTED_NODE);
    let Assessment { pods, change, .. } = bound.assessment();
    assert_eq!(pods[0].bypass.as_ref().unwrap().notice.reason, reason::ON_UNTAINTED_NODE);
    assert!(matches!(change.unwrap().action, Create(..)));
}

#[test]
fn eviction_deletes_a_released_pod_and_requeues_a_waiting_one() {
    let notice = Notice::new(reason::PREEMPTED, "as Kueue put it");
    let eviction = Eviction { notice, resubmission: None };
    let released_by_go = PodCase::new().tolerating("gate:");
    for case in [released(), released_by_go] {
        assert_eq!(case.workload(preempted()).eviction(), eviction);
    }
    let on_untainted_node = PodCase::new().pod(|pod| pod.node = Some("other".into()));
    for case in [PodCase::new(), on_untainted_node] {
        assert_eq!(case.workload(preempted()).action(), Some(Requeue));
    }
}

#[test]
fn a_requeued_workload_is_parked_only_if_kueue_will_resume_it() {
    for (reason, backing_off, requeued) in [
        ("Preempted", false, true),
        ("SomethingNew", false, true),
        ("DeactivatedDueToAdmissionCheck", false, true),
        ("AdmissionCheck", false, true),
        ("AdmissionCheck", true, false),
        ("Deactivated", false, false),
        ("ClusterQueueStopped", false, false),
    ] {
        let requeue_at = backing_off.then(|| at(60));
        let workload = Workload { requeue_at, ..admitted().with(EVICTED, true, reason) };
        let after = Workload { conditions: requeued_conditions(&workload, at(0)), ..workload };
        let states = [REQUEUED, ADMITTED, QUOTA_RESERVED].map(|it| after.is(it));
        assert_eq!(states, [requeued, false, false], "{reason}");
    }
}

#[test]
fn readiness_and_the_outcome_are_copied_to_the_workload() {
    let ready = || released().pod(|pod| pod.ready = true);
    assert!(released().workload(admitted()).is_idle());
    assert_eq!(condition_set(&ready().workload(admitted())), "PodsReady=True Started");
    assert!(ready().workload(admitted().with(PODS_READY, true, "")).is_idle());
    let unready = released().workload(admitted().with(PODS_READY, true, ""));
    assert_eq!(condition_set(&unready), "PodsReady=False WaitForRecovery");
    let done = released().pod(|pod| pod.phase = Phase::Succeeded);
    assert_eq!(condition_set(&done.workload(preempted())), "Finished=True Succeeded");
}

#[test]
fn a_terminating_pod_keeps_its_quota_until_its_grace_period_and_a_margin_are_over() {
    let terminating = released().pod(|pod| pod.deletion_due = Some(at(55))).workload(admitted());
    assert_eq!(terminating.step(), PodStep::Wait(Some(at(65))));
    let stale = PodCase { pod: terminating.pod.clone(), ..PodCase::new() }.workload(pending());
    assert_eq!(stale.step(), PodStep::Wait(Some(at(65))));
    let overdue = PodCase { second: 65, ..terminating };
    let Some(PodAction::Announce(notice)) = overdue.pod_action() else { panic!("no Event") };
    assert_eq!(notice.reason, reason::STUCK_TERMINATING);
    assert_eq!(condition_set(&overdue), "Finished=True Failed");
    let never_started = PodCase { second: 0, ..overdue }.pod(|pod| pod.node = None);
    assert_eq!(condition_set(&never_started), "Finished=True Failed");
}

#[test]
fn only_our_own_workloads_are_deleted_after_their_pod() {
    let deletes =
        |workload| PodCase { pod: None, ..PodCase::new() }.workload(workload).deletes_workload();
    let finished = || admitted().with(FINISHED, true, "");
    assert!(deletes(admitted()));
    assert!(deletes(Workload { owned: false, ..finished() }));
    assert!(!deletes(finished()));
    assert!(!deletes(Workload { marked: false, ..admitted() }));
}

#[test]
fn an_unmarked_workload_is_adopted_unless_the_pod_is_kueues() {
    let case = PodCase::new().workload(Workload { marked: false, ..admitted() });
    assert!(matches!(case.action(), Some(Adopt)));
    assert!(case.pod(|pod| pod.queue = None).is_idle());
}

#[test]
fn of_two_workloads_the_one_without_quota_goes() {
    let change =
        PodCase::new().workload(workload("a", "cpu=1")).workload(admitted()).plan().change.unwrap();
    assert!(matches!(change.action, Delete(_)));
    assert_eq!(change.workload.unwrap().name, "a");
}

#[test]
fn a_workload_that_does_not_stand_for_the_pod_is_replaced_unless_deactivated() {
    let too_small = || workload("w", "cpu=1m").admitted_to("spot");
    let misqueued = Workload { queue: "old".into(), ..admitted() };
    for stale in [too_small(), misqueued, Workload { owned: false, ..admitted() }] {
        assert!(PodCase::new().workload(stale).deletes_workload());
    }
    let inactive = Workload { active: false, ..too_small() };
    assert_eq!(PodCase::new().workload(inactive).reason(), reason::DEACTIVATED);
}

#[test]
fn a_running_pod_that_lost_its_workload_is_charged_again_for_its_own_node() {
    let lost = || released().flagged(reason::ADMISSION_LOST);
    assert_eq!(lost().pod(|pod| pod.node = Some("r".into())).open_flavors(), "regular");

    let mut replacement = workload("new", "");
    replacement.pod_sets[0].template = lost().submitted();
    assert_eq!(lost().workload(replacement).reason(), reason::RUNNING_WITHOUT_QUOTA);
}

#[test]
fn a_forged_workload_cannot_hide_a_sidecar_or_overhead_where_the_crd_would_keep_it() {
    let case = |keeps_templates_whole| {
        let case = PodCase::new().pod(|pod| pod.template.overhead = amounts("cpu=50"));
        case.workload(Workload { keeps_templates_whole, ..admitted() })
    };
    assert!(case(true).deletes_workload());
    case(false).release();
}

#[test]
fn a_revoked_admission_releases_nothing_and_a_later_one_does() {
    let case = |label: &str| {
        let case = PodCase::new().pod(|pod| pod.revocation = Some(label.into()));
        case.workload(Workload { version: 7, ..admitted() })
    };
    assert!(case("pod-uid.7").deletes_workload());
    for harmless in ["pod-uid.6", "copied-from-elsewhere.9", "pod-uid.x", ""] {
        case(harmless).release();
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn in_any_state_release_needs_admission_and_deletion_needs_release(
        [reserved, is_admitted, evicted, finished, inactive, deleting, unmarked, disowned, was_released, bound, leaving]
            in prop::array::uniform11(prop::bool::weighted(0.3)),
    ) {
        let (reserved, is_admitted) = (!reserved, !is_admitted);
        let workload = Workload {
            active: !inactive,
            deleting,
            marked: !unmarked,
            owned: !disowned,
            ..if reserved { admitted() } else { pending() }
        };
        let workload = workload.with(ADMITTED, is_admitted, "").with(EVICTED, evicted, "");
        let case = PodCase::new().workload(workload.with(FINISHED, finished, "")).pod(|pod| {
            pod.released_by = was_released.then(|| "w".into());
            pod.node = bound.then(|| "s".into());
            pod.deletion_due = leaving.then(|| at(90));
        });
        let in_good_standing = reserved && is_admitted && !evicted && !inactive;
        let is_live = !(finished || unmarked || leaving);
        let in_play = is_live && !deleting;
        prop_assert_eq!(case.releases(), in_play && in_good_standing && !disowned && !was_released);
        prop_assert_eq!(
            matches!(case.pod_action(), Some(PodAction::Evict(_))),
            is_live && was_released && (evicted || !(deleting || in_good_standing))
        );
        prop_assert_eq!(
            case.action() == Some(Requeue),
            is_live && !was_released && reserved && evicted && (is_admitted || !bound)
        );
    }
}
