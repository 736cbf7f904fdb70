//! Kueue's labels, annotations and settings, on a lone pod.

use jiff::SignedDuration;

use super::*;
use crate::model::{
    ADMISSION_GATE, KueueConfiguration, LabelSelector, Priority, PriorityClass, WorkloadSchema,
};

impl PodCase {
    fn configured(mut self, change: impl FnOnce(&mut KueueConfiguration)) -> Self {
        change(self.cluster.kueue.configuration.get_or_insert_default());
        self
    }

    fn with_classes(mut self) -> Self {
        let classes = [("default", 5), ("low", 1), ("high", 9)];
        self.cluster.priority_classes = classes.map(|(name, value)| (name.into(), value)).into();
        self
    }

    #[track_caller]
    fn update(&self) -> Submission {
        let Some(Update(it)) = self.action() else { panic!("no update: {:?}", self.plan()) };
        it
    }
}

fn class(name: &str, value: i32) -> Priority {
    Priority { value, class: PriorityClass::Workload(name.into()) }
}

fn limited() -> PodCase {
    PodCase::new().pod(|pod| pod.options_mut().time_limit = Some(5))
}

#[test]
fn no_pod_is_released_without_its_time_limit() {
    assert_eq!(limited().submission().time_limit, Some(5));
    assert_eq!(limited().workload(pending()).update().time_limit, Some(5));
    assert!(limited().workload(admitted()).deletes_workload());
    assert!(limited().workload(Workload { time_limit: Some(5), ..admitted() }).releases());
}

#[test]
fn a_kueue_without_time_limits_is_not_sent_one_and_the_pod_is_warned() {
    let mut unread = limited();
    unread.cluster.kueue.is_old = true;
    assert!(unread.workload(admitted()).releases());

    let mut case = limited();
    case.cluster.kueue.schema = Some(WorkloadSchema::default());
    assert_eq!(case.submission().time_limit, None);
    let warning = ignored_settings_notice(case.pod.as_ref().unwrap(), &case.cluster.kueue).unwrap();
    assert!(warning.message.contains("no time limits"), "{warning:?}");
    assert!(case.workload(admitted()).releases());
}

#[test]
fn a_limit_that_comes_too_late_is_reported_unless_the_release_predates_limits() {
    let late = || released().pod(|pod| pod.options_mut().time_limit = Some(5)).workload(admitted());
    assert!(late().is_idle());
    assert_eq!(
        late().pod(|pod| pod.names_its_workload = true).reason(),
        reason::TIME_LIMIT_IGNORED
    );
}

#[test]
fn a_running_pod_cannot_shed_its_limit_with_the_record_of_its_release() {
    let case = released().pod(|pod| pod.released_by = None);
    assert!(case.workload(Workload { time_limit: Some(5), ..admitted() }).releases());
}

#[test]
fn an_invalid_setting_holds_a_new_pod_and_not_one_that_runs() {
    let invalid = |pod: &mut Pod| pod.options_mut().invalid = Some("why".into());
    assert_eq!(PodCase::new().pod(invalid).reason(), reason::INVALID_SETTING);
    let recharged = released().pod(invalid).flagged(reason::ADMISSION_LOST);
    assert_eq!(recharged.submission().queue, "lq");
}

#[test]
fn a_pending_workload_follows_its_pods_queue_and_class_and_keeps_its_place() {
    let moved = PodCase::new().pod(|pod| pod.queue = Some("other".into())).workload(pending());
    assert_eq!(moved.update().queue, "other");
    let raised =
        PodCase::new().with_classes().pod(|pod| pod.workload_priority_class = Some("high".into()));
    let raised = raised.workload(pending());
    assert_eq!(raised.update().priority, class("high", 9));
    assert!(raised.change_workload(|it| Workload { has_variants: true, ..it }).deletes_workload());
}

#[test]
fn a_running_pod_can_change_one_workload_class_for_another() {
    for (named, current, expected) in [
        (Some("high"), class("low", 1), Some(SetPriority(class("high", 9)))),
        (Some("low"), class("low", 7), None),
        (Some("missing"), class("low", 1), None),
        (None, class("low", 1), None),
        (Some("high"), Priority::default(), None),
    ] {
        let case = released()
            .with_classes()
            .pod(|pod| pod.workload_priority_class = named.map(String::from));
        assert_eq!(case.workload(Workload { priority: current, ..admitted() }).action(), expected);
    }
}

#[test]
fn the_default_class_applies_to_new_workloads_where_kueue_has_it_on() {
    let off = PodCase::new().with_classes();
    assert_eq!(off.submission().priority, Priority::default());
    let on = off.configured(|it| {
        _ = it.feature_gates.insert("WorkloadPriorityClassDefaulting".into(), true)
    });
    assert_eq!(on.submission().priority, class("default", 5));
    assert_eq!(on.workload(pending()).action(), None);
}

#[test]
fn a_pod_that_another_controller_gates_queues_and_is_never_released() {
    let gates = || Some("a.example/b".to_owned());
    let case = || PodCase::new().pod(|pod| pod.options_mut().admission_gated_by = gates());
    let gated = |workload| Workload { admission_gated_by: gates(), ..workload };
    assert_eq!(case().submission().admission_gated_by, gates());
    assert_eq!(case().workload(gated(pending())).reason(), reason::ADMISSION_GATED);
    assert_eq!(PodCase::new().workload(gated(pending())).update().admission_gated_by, None);

    let parking = case().workload(gated(admitted())).parking();
    let parked = Workload { parking: Some(parking), active: false, ..gated(pending()) };
    assert_eq!(case().workload(parked).reason(), reason::ADMISSION_GATED);
}

#[test]
fn kueues_label_does_not_count_outside_its_namespaces_unless_the_pod_is_queued_already() {
    let case = |is_kueues_label| {
        let selector = LabelSelector { match_labels: labels("team=b"), ..LabelSelector::default() };
        PodCase::new().configured(|it| it.managed_namespaces = Some(selector)).pod(|pod| {
            pod.has_only_kueues_label = is_kueues_label;
            pod.scheduling_gates.push(ADMISSION_GATE.into());
        })
    };
    assert_eq!(case(true).pod_action(), Some(PodAction::Ungate));
    assert!(case(true).workload(admitted()).releases());
    assert_eq!(case(false).submission().queue, "lq");
}

#[test]
fn kueues_gate_for_a_fast_release_frees_a_victims_quota_at_once() {
    for is_on in [false, true] {
        let gate = "FastQuotaReleaseInPodIntegration".into();
        let case =
            released().configured(|it| _ = it.feature_gates.insert(gate, is_on)).pod(|pod| {
                (pod.deletion_due, pod.marked_for_eviction) =
                    (Some(at(90)), Some("Preempted".into()));
            });
        assert_eq!(case.workload(preempted()).action().is_some(), is_on);
    }
}

#[test]
fn only_a_pod_that_kueue_itself_deactivated_is_deleted_after_the_retention_period() {
    for (cause, seconds, is_deleted) in [
        ("DeactivatedDueToAdmissionCheck", Some(60), true),
        ("DeactivatedDueToAdmissionCheck", Some(61), false),
        ("DeactivatedDueToAdmissionCheck", None, false),
        ("Deactivated", Some(1), false),
    ] {
        let retention = seconds.map(SignedDuration::from_secs);
        let case = PodCase::new().configured(|it| it.retention_after_deactivation = retention);
        let inactive = Workload { active: false, ..pending() }.with(EVICTED, true, cause);
        assert_eq!(
            matches!(case.workload(inactive).pod_action(), Some(PodAction::Evict(_))),
            is_deleted
        );
    }
}

#[test]
fn a_gate_that_is_added_later_parks_the_workload_so_that_it_keeps_its_place() {
    let gated = |gates: &str| {
        PodCase::new().pod(|it| it.options_mut().admission_gated_by = Some(gates.into()))
    };
    let with = |gates: &str| Workload { admission_gated_by: Some(gates.into()), ..pending() };
    let more = gated("a.example/b, a.example/c").workload(with("a.example/b"));
    assert!(matches!(more.action(), Some(Park(_))));
    let fewer = gated("a.example/c").workload(with("a.example/b, a.example/c")).update();
    assert_eq!(fewer.admission_gated_by.unwrap(), "a.example/c");

    let parking = gated("a.example/b").workload(pending()).parking();
    let parked = || Workload { parking: Some(parking.clone()), active: false, ..pending() };
    assert_eq!(gated("a.example/b").workload(parked()).reason(), reason::ADMISSION_GATED);
    assert!(matches!(PodCase::new().workload(parked()).action(), Some(Resume(_))));
}

#[test]
fn a_limit_that_someone_else_gave_the_workload_is_left_alone() {
    let capped = |workload| Workload { imposed_time_limit: Some(5), ..workload };
    assert_eq!(PodCase::new().workload(capped(pending())).action(), None);
    assert!(PodCase::new().workload(capped(admitted())).releases());
    assert!(
        released().pod(|pod| pod.names_its_workload = true).workload(capped(admitted())).is_idle()
    );
}

#[test]
fn a_setting_that_would_have_held_the_pod_is_reported_if_it_comes_too_late() {
    let case = released().pod(|pod| {
        pod.options_mut().invalid = Some("why".into());
        pod.options_mut().admission_gated_by = Some("a.example/b".into());
    });
    let warning = ignored_settings_notice(case.pod.as_ref().unwrap(), &case.cluster.kueue).unwrap();
    assert_eq!(warning.message, "why. An admission gate does not stop a released pod");
}
