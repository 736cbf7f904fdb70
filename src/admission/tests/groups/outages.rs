//! A group is spared, and gives its quota back, as a whole.

use super::*;
use crate::{admission::timeout::replacement, model::Turn};

#[test]
fn a_group_that_kueue_has_timed_out_runs_on_only_if_all_are_ready() {
    for (ready, expected) in
        [("a b c", "released released released"), ("a b", "deleted deleted deleted")]
    {
        let mut party = PodGroup::running();
        ready.split(' ').for_each(|name| party.change(name, |pod| pod.ready = true));
        party.evict("PodsReadyTimeout");
        let party = party.settled();
        assert_eq!(party.states(), expected);
        assert_eq!(party.workload().permits_running(), ready == "a b c");
    }
}

#[test]
fn in_a_fixed_pool_no_member_is_released_until_all_have_room() {
    let mut party = PodGroup::of([member("a", 2), member("b", 2)].map(|it| it.built_for("amd64")));
    party.cluster.flavor_mut("spot").is_fixed_pool = true;
    party.cluster.fill("s", 2, "cpu=1");
    party = party.admitted();
    assert_eq!((&*party.states(), party.workload().holds_quota()), ("NoRoom NoRoom", false));

    party.cluster.occupancy.set_bound_pod("s", None);
    party.cluster.occupancy.turns.insert("spot".into(), Turn::Of(party.workload().uid.clone()));
    assert_eq!(party.settled().admitted().states(), "released released");
}

#[test]
fn a_group_forms_only_when_its_members_have_backed_off() {
    let late = member("b", 2).with(|pod| pod.resubmission.back_off_seconds = 80);
    let party = PodGroup::of([member("a", 2), late]);
    assert_eq!((&*party.states(), &party.workload), ("Pending Pending", &None));
    assert!(party.plan().pods.iter().all(|it| it.1 == PodStep::Wait(Some(at(80)))));
}

#[test]
fn a_group_that_is_half_placed_is_not_spared() {
    let mut party = PodGroup::running();
    party.change("a", |pod| pod.node = None);
    party.evict("PodsReadyTimeout");
    assert_eq!(party.settled().states(), "deleted deleted deleted");
}

#[test]
fn members_that_are_drained_one_by_one_form_again_on_another_flavor() {
    let mut party = PodGroup::of([member("a", 2), member("b", 2)]).admitted();
    party.cluster.node_mut("s").cordoned = true;
    party = party.without("a").joined_by(member("a2", 2));
    assert_eq!(party.states(), "released SurplusGroupMember");
    party = party.without("b").joined_by(member("b2", 2));
    let template = &party.workload().pod_sets[0].template;
    assert!(party.cluster.flavors["spot"].mismatch(template).is_some());
    assert!(!party.workload().holds_quota());
}

/// Member `b` selects nodes that do not exist, and has been refused. Pod `spare` has no slot.
fn with_a_stuck_member() -> PodGroup {
    let picky = member("b", 2).with(|pod| pod.template.node_selector = labels("disk=none"));
    let mut party = PodGroup::of([member("a", 2), picky]).admitted().joined_by(member("spare", 2));
    party.cluster.node_mut("s").allocatable = amounts("cpu=2 pods=110");
    party.change("b", |pod| (pod.node, pod.unschedulable) = (None, Some("no".into())));
    party
}

fn timeout_for_a_spare(party: &PodGroup) -> Option<Timeout> {
    let snapshot = ClusterSnapshot::of(&party.cluster);
    let found = replacement(snapshot, &party.input(), |_| true, party.pods(), at(60));
    found.map(|it| Timeout::Delete(it.beneficiary))
}

#[test]
fn a_member_without_a_node_is_deleted_only_for_a_spare_that_could_run() {
    let harmless: [fn(&mut PodGroup); 6] = [
        |party| party.cluster.node_mut("s").cordoned = true,
        |party| party.change("b", |pod| pod.unschedulable = None),
        |party| party.change("b", |pod| pod.template.node_selector.clear()),
        |party| party.change("spare", |pod| pod.template = template("cpu=2")),
        |party| party.change("spare", |pod| pod.scheduler = "other".into()),
        |party| party.change("spare", |pod| pod.scheduling_gates = vec!["other".into()]),
    ];
    for (index, change) in harmless.into_iter().enumerate() {
        let mut party = with_a_stuck_member();
        change(&mut party);
        assert_eq!(timeout_for_a_spare(&party), None, "{index}");
    }

    let timed_out = || {
        let mut party = with_a_stuck_member();
        party.change("a", |pod| pod.node = None);
        party.timeout = timeout_for_a_spare(&party);
        party
    };
    assert_eq!(timed_out().settled().states(), "released deleted released");
    assert_eq!(timed_out().without("spare").states(), "released released");
}
