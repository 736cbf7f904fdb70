//! Kueue's labels, annotations and features, on a group.

use super::{
    super::prebuilt::{dispatched, with_multikueue},
    *,
};
use crate::model::{ADMISSION_GATE, MemberSlot, Origin, WorkloadSchema};

fn fast(name: &str, requests: &str) -> Member {
    sized(name, 3, requests).with(|pod| pod.options_mut().fast_admission = true)
}

fn pair(change: impl Fn(&mut PodOptions)) -> GroupCase {
    GroupCase::of(["a", "b"].map(|it| member(it, 2).with(|pod| change(pod.options_mut()))))
}

#[test]
fn a_fast_group_reserves_for_all_and_starts_with_its_first_pod() {
    let case = GroupCase::of([fast("driver", "cpu=2")]);
    assert_eq!(case.counts(), [3]);
    let uid = case.workload().uid.clone();
    let case = case.joined_by(fast("early", "cpu=2"));
    assert_eq!(case.states(), "Pending Pending");
    let case = case.admitted().joined_by(fast("large", "cpu=3"));
    assert!(case.last_message().contains("has quota for pods of 2 cpu"), "{}", case.last_message());
    let case = case.joined_by(fast("small", "cpu=1"));
    assert_eq!(case.states(), "released released SurplusGroupMember released");
    assert_eq!((&case.workload().uid, case.workload().is(WAITING_FOR_REPLACEMENT)), (&uid, false));
}

#[test]
fn a_fast_group_frees_its_quota_if_the_others_never_come() {
    let case =
        GroupCase::of([fast("driver", "cpu=1")]).admitted().after("driver", Phase::Succeeded);
    assert_eq!(case.workload().condition(FINISHED).unwrap().reason, "Succeeded");
}

#[test]
fn a_serving_group_keeps_its_quota_while_any_of_its_pods_exists() {
    let case = pair(|it| it.serving = true).admitted();
    let case = case.after("a", Phase::Succeeded).after("b", Phase::Failed);
    assert_eq!((case.counts(), case.workload().holds_quota()), (vec![2], true));
    let case = case.joined_by(member("c", 2));
    assert_eq!(case.states(), "Succeeded Failed released");
    assert!(
        !case.without("a").without("b").without("c").workload.is_some_and(|it| it.holds_quota())
    );
}

#[test]
fn a_group_whose_members_all_fail_keeps_its_quota_only_if_it_says_that_it_is_retriable() {
    for (retriable, expected) in [(None, false), (Some(false), false), (Some(true), true)] {
        let case = pair(|it| it.retriable = retriable).admitted();
        let mut case = case.after("a", Phase::Failed).after("b", Phase::Failed);
        assert_eq!(case.workload().holds_quota(), expected);
        case.evict("Preempted");
        assert!(!case.settled().workload().holds_quota());
    }
}

#[test]
fn one_unretriable_member_counts_even_if_it_ends_first() {
    let mut case = pair(|it| it.retriable = Some(true));
    case.change("a", |pod| pod.options_mut().retriable = Some(false));
    let case = case.admitted().after("a", Phase::Failed).after("b", Phase::Failed);
    assert!(!case.workload().holds_quota());
}

#[test]
fn a_groups_priority_follows_an_edit_and_not_the_end_of_its_highest_member() {
    let running = || {
        let mut case = GroupCase::of([]);
        case.cluster.priority_classes = [("low".into(), 1), ("high".into(), 9)].into();
        let of_class =
            |it: &str| member(it, 2).with(|pod| pod.workload_priority_class = Some(it.into()));
        case.joined_by(of_class("high")).joined_by(of_class("low")).admitted()
    };
    let ended = running().after("high", Phase::Succeeded);
    assert_eq!(ended.workload().priority.value, 9);
    assert_eq!(ended.without("high").workload().priority.value, 9);
    let mut edited = running();
    edited.change("high", |pod| pod.workload_priority_class = Some("low".into()));
    assert_eq!(edited.settled().workload().priority.value, 1);
}

#[test]
fn the_workload_says_while_a_member_needs_replacing() {
    let case = GroupCase::running().after("a", Phase::Failed);
    assert!(case.workload().is(WAITING_FOR_REPLACEMENT));
    assert!(!case.joined_by(member("d", 3)).workload().is(WAITING_FOR_REPLACEMENT));
}

#[test]
fn a_group_may_allow_some_of_its_members_to_be_unready() {
    for (allowed, expected) in [(0, false), (1, true), (2, false)] {
        let mut case = pair(|it| it.most_not_ready = allowed).admitted();
        case.change("a", |pod| pod.ready = true);
        assert_eq!(case.settled().workload().is(PODS_READY), expected, "{allowed}");
    }
}

#[test]
fn a_group_has_the_shortest_time_limit_of_its_members() {
    let mut case = pair(|it| it.time_limit = Some(9));
    let uid = case.workload().uid.clone();
    case.change("b", |pod| pod.options_mut().time_limit = Some(5));
    let case = case.settled().admitted();
    assert_eq!((&case.workload().uid, case.workload().time_limit), (&uid, Some(5)));
    assert_eq!(case.states(), "released released");
}

#[test]
fn a_replacement_waits_for_its_own_gate_and_hears_that_its_limit_comes_too_late() {
    let spare = member("d", 3).with(|pod| {
        (pod.options_mut().admission_gated_by, pod.options_mut().time_limit) =
            (Some("a.example/b".into()), Some(5));
    });
    let mut case = GroupCase::running().without("c").joined_by(spare);
    assert_eq!(case.states(), "released released AdmissionGated");
    case.change("d", |pod| pod.options_mut().admission_gated_by = None);
    let notice = case.settled().pods().last().unwrap().admitted_notice.clone().unwrap();
    assert_eq!(notice.reason, reason::TIME_LIMIT_IGNORED);
}

#[test]
fn a_pending_group_keeps_its_workload_while_its_members_move_to_another_queue() {
    let mut case = pair(|_| {});
    let (uid, other) = (case.workload().uid.clone(), case.cluster.local_queues["ns/lq"].clone());
    case.cluster.local_queues.insert("ns/other".into(), other);
    case.change("a", |pod| pod.queue = Some("other".into()));
    let mut case = case.settled();
    assert_eq!(
        (&*case.states(), case.workload().active),
        ("InvalidPodGroup InvalidPodGroup", false)
    );
    case.change("b", |pod| pod.queue = Some("other".into()));
    let case = case.settled();
    let Workload { uid: kept, queue, active, .. } = case.workload();
    assert_eq!((kept, queue.as_str(), *active), (&uid, "other", true));
}

#[test]
fn the_installed_kueue_decides_how_many_shapes_a_group_may_have() {
    let nine = || (1..=9).map(|it| sized(&format!("p{it}"), 9, &format!("cpu={it}")));
    assert_eq!(GroupCase::of(nine()).counts().len(), 9);
    let mut case = GroupCase::of([]);
    case.cluster.kueue.schema =
        Some(WorkloadSchema { most_pod_sets: Some(8), ..Default::default() });
    case.members.extend(nine());
    assert!(case.settled().last_message().contains("over 8 shapes"));
}

#[test]
fn a_replacement_waits_for_a_failed_node_to_be_replaced_and_goes_to_the_new_one() {
    let on = |node: &str| (labels(&format!("kubernetes.io/hostname={node}")), 1);
    let gated = |name| member(name, 2).with(|pod| pod.scheduling_gates.push(ADMISSION_GATE.into()));
    let assign = |mut case: GroupCase, nodes: [&str; 2], unhealthy: &[&str]| {
        let mut workload = case.workload().clone();
        workload.admission.as_mut().unwrap().assignments[0].domains = nodes.map(on).into();
        workload.unhealthy_nodes = unhealthy.iter().map(ToString::to_string).collect();
        case.store(workload);
        case.settled()
    };
    let mut case = GroupCase::of(["a", "b"].map(gated));
    case.admit();
    let case = assign(assign(case, ["n0", "n1"], &[]), ["n0", "n1"], &["n0"]);
    let case = case.after("a", Phase::Failed).joined_by(gated("c"));
    assert!(case.last_message().ends_with("replace the failed node n0"));
    let case = assign(case, ["n1", "n2"], &[]);
    let nodes =
        Vec::from_iter(case.pods().map(|it| &it.template.node_selector["kubernetes.io/hostname"]));
    assert_eq!(nodes, ["n0", "n1", "n2"]);
}

#[test]
fn a_group_adopts_a_prebuilt_workload_that_has_a_place_for_each_member() {
    let set =
        |name: &str, requests| PodSet { name: name.into(), ..PodSet::single(template(requests)) };
    let seated = |requests| {
        let members = [sized("a", 2, "cpu=1"), sized("b", 2, requests)];
        let mut case = GroupCase::of(
            members.map(|it| it.with(|pod| pod.options_mut().prebuilt_workload = Some("g".into()))),
        );
        assert_eq!(case.states(), "WorkloadNotFound WorkloadNotFound");
        let pod_sets = vec![set("large", "cpu=2"), set("small", "cpu=1")].into();
        case.prebuilt =
            Some(Workload { origin: Origin::Unclaimed, pod: None, pod_sets, ..workload("g", "") });
        case.settled()
    };
    assert!(seated("cpu=3").last_message().ends_with("no place for a pod of the size of b"));
    let case = seated("cpu=2").admitted();
    assert_eq!(case.states(), "released released");
    assert_eq!(
        case.workload().group.as_ref().unwrap().slots[0],
        [MemberSlot::Taken(case.members[1].pod.id.clone())]
    );
}

#[test]
fn a_dispatched_group_stays_unreleased_while_its_members_end_elsewhere() {
    let mut case = GroupCase::of([]);
    case.cluster = with_multikueue(two_tiers());
    let mut case = case.joined_by(member("a", 2)).joined_by(member("b", 2));
    case.store(dispatched(case.workload().clone().admitted_to("spot")));
    let mut case = case.settled().after("a", Phase::Succeeded);
    assert!(case.workload().holds_quota() && case.pods().all(|it| it.released_by.is_none()));
    case.evict("Preempted");
    let mut case = case.settled();
    assert_eq!((&*case.states(), case.workload().wants_quota()), ("Succeeded Pending", true));

    case.store(case.workload().clone().with(FINISHED, true, "Failed"));
    assert_eq!(case.settled().states(), "Succeeded WorkloadFinished");
}
