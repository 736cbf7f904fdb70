//! A group is spared, and gives its quota back, as a whole.

use super::*;
use crate::{admission::timeout::replacement, model::RoomOffer};

#[test]
fn a_group_that_kueue_has_timed_out_runs_on_only_if_all_are_ready() {
    for (ready, expected) in
        [("a b c", "released released released"), ("a b", "deleted deleted deleted")]
    {
        let mut case = GroupCase::running();
        ready.split(' ').for_each(|name| case.change(name, |pod| pod.ready = true));
        case.evict("PodsReadyTimeout");
        let case = case.settled();
        assert_eq!(case.states(), expected);
        assert_eq!(case.workload().permits_running(), ready == "a b c");
    }
}

#[test]
fn in_a_fixed_pool_no_member_is_released_until_all_have_room() {
    let mut case = GroupCase::of([member("a", 2), member("b", 2)].map(|it| it.built_for("amd64")));
    case.cluster.flavor_mut("spot").is_fixed_pool = true;
    case.cluster.fill("s", 2, "cpu=1");
    case = case.admitted();
    assert_eq!((&*case.states(), case.workload().holds_quota()), ("NoRoom NoRoom", false));

    case.cluster.occupancy.set_bound_pod("s", None);
    let offer = RoomOffer::To(case.workload().uid.clone());
    case.cluster.occupancy.room_offers.insert("spot".into(), offer);
    assert_eq!(case.settled().admitted().states(), "released released");
}

#[test]
fn a_group_forms_only_when_its_members_have_backed_off() {
    let late = member("b", 2).with(|pod| pod.resubmission.back_off_seconds = 80);
    let case = GroupCase::of([member("a", 2), late]);
    assert_eq!((&*case.states(), &case.workload), ("Pending Pending", &None));
    assert!(case.plan().pods.iter().all(|it| it.1 == PodStep::Wait(Some(at(80)))));
}

#[test]
fn a_group_that_is_half_placed_is_not_spared() {
    let mut case = GroupCase::running();
    case.change("a", |pod| pod.node = None);
    case.evict("PodsReadyTimeout");
    assert_eq!(case.settled().states(), "deleted deleted deleted");
}

#[test]
fn members_that_are_drained_one_by_one_form_again_on_another_flavor() {
    let mut case = GroupCase::of([member("a", 2), member("b", 2)]).admitted();
    case.cluster.node_mut("s").cordoned = true;
    case = case.without("a").joined_by(member("a2", 2));
    assert_eq!(case.states(), "released SurplusGroupMember");
    case = case.without("b").joined_by(member("b2", 2));
    let template = &case.workload().pod_sets[0].template;
    assert!(case.cluster.flavors["spot"].mismatch(template).is_some());
    assert!(!case.workload().holds_quota());
}

/// Member `b` selects nodes that do not exist, and has been refused. Pod `spare` has no slot.
fn with_a_stuck_member() -> GroupCase {
    let picky = member("b", 2).with(|pod| pod.template.node_selector = labels("disk=none"));
    let mut case = GroupCase::of([member("a", 2), picky]).admitted().joined_by(member("spare", 2));
    case.cluster.node_mut("s").allocatable = amounts("cpu=2 pods=110");
    case.change("b", |pod| (pod.node, pod.unschedulable) = (None, Some("no".into())));
    case
}

fn timeout_for_a_spare(case: &GroupCase) -> Option<Timeout> {
    let snapshot = ClusterSnapshot::of(&case.cluster);
    let found = replacement(snapshot, &case.input(), |_| true, case.pods(), at(60));
    found.map(|it| Timeout::Delete(it.beneficiary))
}

#[test]
fn a_member_without_a_node_is_deleted_only_for_a_spare_that_could_run() {
    let harmless: [fn(&mut GroupCase); 6] = [
        |case| case.cluster.node_mut("s").cordoned = true,
        |case| case.change("b", |pod| pod.unschedulable = None),
        |case| case.change("b", |pod| pod.template.node_selector.clear()),
        |case| case.change("spare", |pod| pod.template = template("cpu=2")),
        |case| case.change("spare", |pod| pod.scheduler = "other".into()),
        |case| case.change("spare", |pod| pod.scheduling_gates = vec!["other".into()]),
    ];
    for (index, change) in harmless.into_iter().enumerate() {
        let mut case = with_a_stuck_member();
        change(&mut case);
        assert_eq!(timeout_for_a_spare(&case), None, "{index}");
    }

    let timed_out = || {
        let mut case = with_a_stuck_member();
        case.change("a", |pod| pod.node = None);
        case.timeout = timeout_for_a_spare(&case);
        case
    };
    assert_eq!(timed_out().settled().states(), "released deleted released");
    assert_eq!(timed_out().without("spare").states(), "released released");
}

#[test]
fn a_spare_costs_no_second_member_while_the_workload_cannot_be_written() {
    let mut case = with_a_stuck_member();
    case.members[0] = case.members[1].clone().with(|pod| pod.id = member("a", 2).pod.id.clone());
    assert!(timeout_for_a_spare(&case).is_some());
    case.members.remove(0);
    assert_eq!(timeout_for_a_spare(&case), None);
}
