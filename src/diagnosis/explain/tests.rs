//! What is hard to set up on a cluster. tests/e2e/explain has each cause.

mod quota;

use proptest::prelude::*;

use super::*;
use crate::{
    diagnosis::ReadFailure,
    model::{
        ADMISSION_GATE, Cluster, Notice, Origin, PodOptions, PreemptionPolicy, QueueingStrategy,
        Topology, fixtures::*,
    },
    quota::{Decision, decide},
};

fn spot(quota: &str) -> Cluster {
    let cluster = cluster().group(quota, &[("spot", "tier=spot")]);
    let mut cluster = cluster.node("s", "amd64", "tier=spot", "gate tier=spot");
    cluster.node_mut("s").allocatable = amounts("cpu=64 pods=110");
    cluster
}

fn draft(requests: &str) -> Pod {
    Pod { scheduler: "default-scheduler".into(), ..pod(requests) }
}

fn with_input<T>(pod: Pod, ask: impl FnOnce(ExplainInput<'_>) -> T) -> T {
    ask(ExplainInput {
        pod: &Arc::new(pod),
        labels: &Labels::new(),
        images: &[Image::built_for("amd64")],
        siblings: &[],
        bound_pods: &BTreeMap::new(),
        events: &[],
    })
}

fn cause_of(view: &View, pod: Pod) -> String {
    with_input(pod, |it| explain(view, it)).cause.unwrap_or_default()
}

#[test]
fn a_pod_that_the_controller_has_yet_to_see_waits_for_it_or_for_a_leader() {
    let mut view = View::of(spot("cpu=1"));
    assert_eq!(cause_of(&view, pod("cpu=1")), cause::AWAITING_CONTROLLER);
    view.leader = Leader::Absent("no Lease".into());
    assert_eq!(cause_of(&view, pod("cpu=1")), cause::NO_CONTROLLER);
}

#[test]
fn a_forged_record_of_a_release_is_no_admission() {
    let forged = Pod { released_by: Some("w".into()), node: Some("s".into()), ..pod("cpu=1") };
    assert_eq!(cause_of(&View::of(spot("cpu=1")), forged), cause::BOUND_WITHOUT_ADMISSION);
}

#[test]
fn only_the_last_pod_of_a_name_counts_for_what_became_of_it() {
    let view = View::of(cluster());
    let event = |uid: &str, reason: &str, second| PodEvent {
        pod_uid: uid.into(),
        reason: reason.into(),
        time: at(second),
        ..PodEvent::default()
    };
    let summary = |events: &[PodEvent]| gone(&view, &pod("").id, events).map(|it| it.summary);
    let preempted = event("first", "Preempted", 10);
    assert_eq!(
        summary(&[preempted.clone(), event("first", "Killing", 11)]).unwrap(),
        "Pod ns/pod was preempted 50s ago, and is gone."
    );
    assert_eq!(summary(&[preempted, event("second", "Scheduled", 20)]), None);
}

#[test]
fn without_sight_of_the_nodes_a_missing_label_is_only_a_possibility() {
    let mut view = View::of(cluster());
    view.unseen.insert(DataSource::Nodes, ReadFailure::Forbidden);
    let reported = Some("1 Insufficient cpu, 2 node(s) had untolerated taint(s)".into());
    let unqueued = Pod { queue: None, unschedulable: reported, ..draft("cpu=1") };
    let answer = with_input(unqueued.clone(), |it| explain(&view, it));
    assert_eq!(answer.cause.unwrap(), cause::NO_NODE_FITS);
    assert!(answer.fixes[0].command.as_ref().unwrap().contains("tollgate.dev/queue=lq"));
    assert_eq!(with_input(unqueued, |it| forecast(&view, it)).0.runs, Outlook::Unknown);
}

#[test]
fn a_forecast_promises_nothing_that_rests_on_others() {
    type Change = fn(&mut View, &mut Pod);
    let cases: [(Change, Outlook, &str); 5] = [
        (|_, _| (), Outlook::Yes, ""),
        (|view, _| view.leader = Leader::Absent("no Lease".into()), Outlook::No, "NoController"),
        (|_, pod| pod.scheduling_gates.push("other".into()), Outlook::No, "ForeignGate"),
        (|_, pod| pod.scheduler = "other".into(), Outlook::Unknown, "Unseen"),
        (
            |view, _| view.cluster.queue_mut().admission_checks.push("provision".into()),
            Outlook::No,
            "AdmissionChecksPending",
        ),
    ];
    for (change, runs, cause) in cases {
        let (mut view, mut draft) = (View::of(spot("cpu=1")), draft("cpu=1"));
        change(&mut view, &mut draft);
        let answer = with_input(draft, |it| forecast(&view, it)).0;
        assert_eq!((answer.runs, &*answer.cause.unwrap_or_default()), (runs, cause));
        assert_eq!(answer.forecast.unwrap().waits, runs != Outlook::Yes);
    }
}

#[test]
fn the_image_to_check_is_the_one_that_fails_even_if_its_name_contains_anothers() {
    let view = View::of(spot("cpu=1"));
    let images = [("app", "amd64"), ("app-arm", "arm64")]
        .map(|(name, architecture)| Image { name: name.into(), ..Image::built_for(architecture) });
    let answer =
        with_input(pod("cpu=1"), |it| explain(&view, ExplainInput { images: &images, ..it }));
    assert!(answer.fixes[0].command.as_ref().unwrap().contains("check app-arm"));
}

#[test]
fn the_gate_is_the_fix_where_only_topology_aware_flavors_are_left() {
    for (is_gated, asks_for_topology, selected, expected) in [
        (false, true, "spot", true),
        (false, false, "racked", true),
        (true, true, "neither", false),
    ] {
        let flavors = [("spot", "tier=spot"), ("racked", "tier=racked")];
        let mut view = View::of(cluster().group("cpu=1", &flavors));
        view.cluster.flavor_mut("racked").topology = Some("racks".into());
        let mut pod = pod("cpu=1");
        pod.scheduling_gates.extend(is_gated.then(|| ADMISSION_GATE.into()));
        pod.topology = asks_for_topology
            .then(|| Topology { required: Some("rack".into()), ..Topology::default() }.into());
        pod.template.node_selector.insert("tier".into(), selected.into());
        let answer = with_input(pod, |it| explain(&view, it));
        assert_eq!(answer.cause.unwrap(), reason::NO_MATCHING_FLAVOR);
        assert_eq!(answer.fixes[0].summary == "Create it with the gate", expected, "{selected}");
    }
}

#[test]
fn a_fault_in_the_manifest_is_foreseen_with_or_without_sight_of_the_cluster() {
    type Change = fn(&mut PodOptions);
    let cases: [(Change, &str, &str); 4] = [
        (|it| it.invalid = Some("no number".into()), reason::INVALID_SETTING, "no number"),
        (|it| it.admission_gated_by = Some("a.b/c".into()), reason::ADMISSION_GATED, "a.b/c"),
        (|it| it.prebuilt_workload = Some("x".into()), reason::WORKLOAD_NOT_FOUND, "not exist"),
        (
            |it| it.prebuilt_workload = Some("large".into()),
            reason::WORKLOAD_FINISHED,
            "it asks for 2 cpu, and the pod for 1",
        ),
    ];
    for is_tenant in [false, true] {
        let mut view = View::of(spot("cpu=4"));
        view.unseen.extend(is_tenant.then_some((DataSource::Nodes, ReadFailure::Forbidden)));
        let (origin, large) = (Origin::Unclaimed, workload("large", "cpu=2"));
        view.workloads.push(Arc::new(Workload { origin, pod: None, marked: false, ..large }));
        for (change, cause, words) in cases {
            let mut draft = draft("cpu=1");
            change(draft.options.get_or_insert_default());
            let answer = with_input(draft, |it| forecast(&view, it)).0;
            assert_eq!(answer.cause.unwrap(), cause);
            assert!(answer.steps.last().unwrap().summary.contains(words), "{:?}", answer.steps);
        }
    }
}

#[test]
fn a_running_pod_is_told_of_its_time_limit_and_of_an_edit_that_came_too_late() {
    let mut view = View::of(spot("cpu=1"));
    let mut own = Workload { time_limit: Some(600), ..workload("w", "cpu=1") }.admitted_to("spot");
    let running = Pod {
        released_by: Some(own.uid.clone()),
        node: Some("s".into()),
        admitted_notice: Some(Notice::new(reason::TIME_LIMIT_IGNORED, "It stays")),
        ..pod("cpu=1")
    };
    own.pod = Some(running.id.clone());
    view.workloads.push(Arc::new(own));
    let steps = with_input(running, |it| explain(&view, it)).steps;
    assert_eq!(steps[0].details, ["It is deleted once it has been admitted for 600s"]);
    assert_eq!(steps[1].summary, "An edit has no effect. It stays");
}

#[test]
fn a_misspelt_default_queue_is_mended_on_the_namespace() {
    let mut view = View::of(spot("cpu=1"));
    view.cluster.namespaces.insert("ns".into(), labels("tollgate.dev/default-queue=ql"));
    let answer =
        with_input(Pod { queue: Some("ql".into()), ..pod("cpu=1") }, |it| explain(&view, it));
    let command = answer.fixes[0].command.as_ref().unwrap();
    assert!(command.contains("namespace ns tollgate.dev/default-queue=lq"), "{command}");
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_forecast_is_what_the_admitter_then_decides(
        others in prop::collection::vec((1..4, 0..3, any::<bool>()), 0..6),
        (cpu, priority) in (1..5, 0..4),
        is_strict: bool,
    ) {
        let mut view = View::of(spot("cpu=6"));
        view.cluster.queue_mut().preemption = PreemptionPolicy::LowerPriority;
        if is_strict {
            view.cluster.queue_mut().strategy = QueueingStrategy::StrictFifo;
        }
        for (index, (cpu, priority, holds)) in others.into_iter().enumerate() {
            let mut other = Workload { pod: None, ..workload(&format!("w{index}"), &format!("cpu={cpu}")) };
            other.priority.value = priority;
            view.workloads.push(Arc::new(if holds { other.admitted_to("spot") } else { other }));
        }
        let draft = Pod { priority, ..draft(&format!("cpu={cpu}")) };
        let (explanation, submitted) = with_input(draft, |it| forecast(&view, it));
        let submitted = Workload { admission: None, conditions: vec![], ..submitted.unwrap() };
        let predicted = explanation.forecast.unwrap();

        let decisions = decide(&view.cluster, &[view.all_workloads(), vec![&submitted]].concat());
        let is_admitted = decisions.iter().any(|it| it.0.uid == submitted.uid && matches!(it.1, Decision::Admit(_)));
        let is_its_victim = |it: &&(&Workload, Decision)| {
            matches!(&it.1, Decision::Evict { message, .. } if message.contains(&submitted.uid))
        };
        prop_assert_eq!(!predicted.waits, is_admitted);
        prop_assert_eq!(
            Vec::from_iter(predicted.preempts.iter().map(|it| &it.name)),
            Vec::from_iter(decisions.iter().filter(is_its_victim).map(|it| &it.0.name))
        );
    }
}
