mod outages;
mod party;

use proptest::{collection::vec, prelude::*};

use self::party::{PodGroup, member};
use super::*;
use crate::model::{GroupId, Membership, Phase, PodSet};

fn sized(name: &str, total: usize, requests: &str) -> Member {
    member(name, total).with(|pod| pod.template = template(requests))
}

#[test]
fn nothing_is_submitted_until_all_are_there_nor_released_until_admitted() {
    let party = PodGroup::of([member("a", 3), member("b", 3)]);
    assert_eq!((&*party.states(), &party.workload), ("GroupIncomplete GroupIncomplete", &None));
    assert!(party.last_message().ends_with("2 of 3 pods are here"));
    let party = party.joined_by(sized("c", 3, "cpu=2"));
    assert_eq!((&*party.states(), party.counts()), ("Pending Pending Pending", vec![2, 1]));
    assert_eq!(party.admitted().states(), "released released released");
}

#[test]
fn like_pods_share_a_pod_set_that_runs_all_their_images_if_a_flavor_can() {
    let open_flavors = |images: [&str; 2]| {
        let party = PodGroup::of([0, 1].map(|it| member(["a", "b"][it], 2).built_for(images[it])));
        let open = |set: &PodSet| party.cluster.open_flavors(&set.template);
        party.workload().pod_sets.iter().map(open).collect::<Vec<_>>()
    };
    assert_eq!(open_flavors(["amd64 arm64", "arm64"]), ["regular"]);
    assert_eq!(open_flavors(["amd64", "arm64"]), ["spot", "regular"]);
}

#[test]
fn one_members_image_holds_them_all_before_and_after_admission() {
    let party = PodGroup::of([member("a", 2).built_for("s390x"), member("b", 2)]);
    assert_eq!((&*party.states(), &party.workload), ("IncompatibleImage GroupMemberHeld", &None));
    assert!(party.last_message().starts_with("Pod a holds up the group"));

    let mut party = PodGroup::just_admitted();
    party.members[1].images = None;
    assert_eq!(party.settled().states(), "Pending Pending");

    let mut party = PodGroup::just_admitted();
    party.members[1] = member("b", 2).built_for("arm64");
    let party = party.settled();
    assert_eq!((&*party.states(), party.workload().holds_quota()), ("Pending Pending", false));
}

#[test]
fn mistakes_in_a_group_are_named() {
    let total = |text: Option<&str>| {
        member("b", 2).with(|pod| pod.group.as_mut().unwrap().total = text.map(String::from))
    };
    let other_queue = member("b", 2).with(|pod| pod.queue = Some("other".into()));
    for (second, cause) in [
        (member("b", 3), "total-count: pod a has 2, and pod b has 3"),
        (total(None), "Pod b lacks the annotation"),
        (total(Some("two")), "gives \"two\""),
        (total(Some("0")), "from 1 to 1000"),
        (total(Some("1001")), "from 1 to 1000"),
        (other_queue, "pod a has lq, and pod b has other"),
    ] {
        let party = PodGroup::of([member("a", 2), second]);
        assert_eq!((&*party.states(), &party.workload), ("InvalidPodGroup InvalidPodGroup", &None));
        assert!(party.last_message().contains(cause), "{}", party.last_message());
    }
    assert_eq!(PodGroup::of([member("a", 2), total(Some(" 2\n"))]).counts(), [2]);
    let nine = PodGroup::of((1..=9).map(|it| sized(&format!("p{it}"), 9, &format!("cpu={it}m"))));
    assert!(nine.last_message().contains("over 8 shapes"));
}

#[test]
fn a_latecomer_gains_nothing_and_harms_nobody() {
    for (total, state) in [(3, "SurplusGroupMember"), (4, "InvalidPodGroup")] {
        let party = PodGroup::running().joined_by(member("d", total));
        assert_eq!(party.states(), format!("released released released {state}"));
    }
    let party = PodGroup::running();
    let uid = party.workload().uid.clone();
    let party = party.joined_by(member("d", 3).with(|pod| pod.released_by = Some(uid)));
    assert_eq!(party.pods().last().unwrap().template.tolerations, []);
}

#[test]
fn a_success_gives_its_quota_back_and_a_failure_keeps_it_for_a_like_replacement() {
    let party = || PodGroup::running().after("a", Phase::Succeeded).after("b", Phase::Failed);
    assert_eq!(party().counts(), [2]);
    assert_eq!(party().without("a").counts(), [2]);
    let elsewhere = member("d", 3).with(|pod| pod.template.node_selector = labels("tier=regular"));
    for (late, state) in [
        (member("d", 3), "released"),
        (sized("d", 3, "cpu=2"), "SurplusGroupMember"),
        (elsewhere, "SurplusGroupMember"),
        (member("d", 3).built_for("arm64"), "IncompatibleImage"),
    ] {
        assert_eq!(party().joined_by(late).states(), format!("Succeeded Failed released {state}"));
    }
    let party = party().joined_by(member("d", 3)).joined_by(member("e", 3));
    assert!(party.states().ends_with("released SurplusGroupMember"));
    let party = party.without("e").after("c", Phase::Succeeded).after("d", Phase::Succeeded);
    assert_eq!(party.workload().condition("Finished").unwrap().reason, "Succeeded");
}

#[test]
fn a_group_runs_again_whole_after_a_success_and_only_in_part_after_a_failure() {
    let ended = |last| {
        let party = PodGroup::running().after("a", Phase::Succeeded).after("b", Phase::Succeeded);
        party.after("c", last)
    };
    assert!(!ended(Phase::Failed).workload().holds_quota());
    assert_eq!(ended(Phase::Failed).joined_by(member("d", 3)).counts(), [1]);
    let again = ended(Phase::Succeeded).without("a").joined_by(member("d", 3));
    assert!(again.last_message().ends_with("1 of 3 pods are here"));
    assert_eq!(again.joined_by(member("e", 3)).joined_by(member("f", 3)).counts(), [3]);
}

#[test]
fn the_successes_of_a_whole_run_never_shrink_a_later_one() {
    let succeed = |party: PodGroup, name| party.after(name, Phase::Succeeded);
    let party = ["a", "b"].into_iter().fold(PodGroup::running(), succeed).after("c", Phase::Failed);
    let party = succeed(party.joined_by(member("d", 3)).admitted(), "d").without("a");
    let party = ["e", "f", "g"].into_iter().fold(party, |it, name| it.joined_by(member(name, 3)));
    assert_eq!(party.counts(), [3]);
    assert!(party.without("e").last_message().ends_with("2 of 3 pods are here"));
}

#[test]
fn a_member_that_exits_cleanly_when_told_to_stop_has_not_succeeded() {
    let stopped = |mut party: PodGroup, name| {
        party.change(name, |pod| pod.interrupted = true);
        party.after(name, Phase::Succeeded)
    };
    let replaced = stopped(PodGroup::running(), "a").joined_by(member("d", 3));
    assert!(replaced.states().ends_with(" released"));

    let mut party = PodGroup::running().after("a", Phase::Succeeded);
    party.evict("Preempted");
    let party = stopped(stopped(party.settled(), "b"), "c").joined_by(member("d", 3));
    assert!(party.last_message().ends_with("1 of 2 pods are here"));
    assert_eq!(party.joined_by(member("e", 3)).counts(), [2]);
}

#[test]
fn a_count_without_a_name_gets_a_warning() {
    let nameless = Some(Membership { name: String::new(), total: Some("2".into()) });
    let release = Scene::new().pod(|pod| pod.group = nameless).workload(admitted()).release();
    assert_eq!(release.warnings[0].reason, reason::INVALID_GROUP);
}

#[test]
fn an_eviction_takes_every_member_and_frees_the_quota_when_the_last_has_stopped() {
    let mut party = PodGroup::running();
    party.evict("Preempted");
    let party = party.settled().without("a").joined_by(member("d", 3)).without("b");
    assert_eq!(party.states(), "deleted GroupIncomplete");
    assert!(party.workload().holds_quota());
    assert!(!party.without("c").workload().holds_quota());
}

#[test]
fn a_group_that_was_never_released_is_requeued_whole() {
    let mut party = PodGroup::just_admitted();
    party.evict("Preempted");
    let change = party.plan().change.unwrap();
    assert_eq!((change.action, change.revocations.len()), (Requeue, 2));
    assert_eq!(party.settled().admitted().states(), "released released");
}

#[test]
fn a_release_that_was_cut_short_is_completed_or_undone() {
    let halfway = || {
        let mut party = PodGroup::just_admitted();
        let mut plan = party.plan();
        plan.pods.truncate(1);
        party.follow(plan);
        party
    };
    assert_eq!(halfway().states(), "released Pending");
    assert_eq!(halfway().settled().states(), "released released");
    let mut party = halfway();
    party.evict("Preempted");
    assert_eq!(party.settled().states(), "deleted GroupIncomplete");
}

#[test]
fn a_revoked_admission_releases_nobody_until_the_workload_has_moved_on() {
    let mut party = PodGroup::just_admitted();
    let label = party.members[1].pod.revocation_of(party.workload());
    party.change("b", |pod| pod.revocation = label);
    let plan = party.plan();
    assert!(plan.pods.iter().all(|it| !it.1.is_write()));
    assert!(matches!(plan.change.unwrap().action, SetMembers(..)));
    assert_eq!(party.settled().states(), "released released");
}

#[test]
fn members_that_run_are_charged_again_if_the_workload_is_deleted() {
    let party = PodGroup::running().without("a").joined_by(member("d", 3).built_for("s390x"));
    let mut party = party.joined_by(member("e", 4));
    party.workload = None;
    let party = party.settled().without("d");
    assert_eq!(party.counts(), [2]);
    let party = party.without("e");
    assert!(party.pods().all(|it| it.bypass.is_some()));
    assert!(party.admitted().pods().all(|it| it.bypass.is_none()));
}

#[test]
fn the_group_is_ready_while_every_member_that_has_not_succeeded_is() {
    let mut party = PodGroup::running().after("a", Phase::Succeeded);
    for (name, ready, expected) in [("b", true, false), ("c", true, true), ("b", false, false)] {
        party.change(name, |pod| pod.ready = ready);
        party = party.settled();
        assert_eq!(party.workload().is("PodsReady"), expected);
    }
}

#[test]
fn a_member_has_no_workload_of_its_own_unless_it_already_runs_on_one() {
    let join = |pod: &mut Pod| pod.group = member("", 2).pod.group.clone();
    assert!(Scene::new().pod(join).is_idle());
    assert!(Scene::new().pod(join).workload(admitted()).deletes_workload());

    assert_eq!(
        released().pod(join).workload(preempted()).eviction().notice.reason,
        reason::PREEMPTED
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

    /// Anything may happen between two writes, and a plan may be cut short at any of them.
    #[test]
    fn no_more_members_run_than_are_charged(events in vec((0..12, 0..8_usize), 0..60)) {
        let mut party = PodGroup::of([member("a", 2), member("b", 2)]);
        for (turn, (event, which)) in events.into_iter().enumerate() {
            let name = party.members.get(which % party.members.len().max(1)).map(|it| it.pod.id.name.clone());
            let unfinished = party.workload.as_ref().filter(|it| !it.is("Finished"));
            match (event, name, unfinished.map(Workload::holds_quota)) {
                (0, ..) => party.members.push(member(&format!("p{turn}"), 2)),
                (1, Some(name), _) => party.members.retain(|it| it.pod.id.name != name),
                (2, Some(name), _) => party.change(&name, |pod| {
                    if pod.phase == Phase::Live && pod.node.is_some() {
                        pod.phase = [Phase::Succeeded, Phase::Failed][turn % 2];
                    }
                }),
                (3 | 4, _, Some(false)) => party.admit(),
                (5, _, Some(true)) => party.evict("Preempted"),
                _ => {
                    let mut plan = party.plan();
                    if event == 6 {
                        plan.pods.truncate(which % 2);
                        plan.change = None;
                    }
                    party.follow(plan);
                }
            }
            let runs = |it: &&Pod| it.phase == Phase::Live && it.released_by.is_some();
            let charged = party.workload.iter().filter(|it| it.holds_quota()).flat_map(|it| &it.pod_sets);
            prop_assert!(party.pods().filter(runs).count() as i32 <= charged.map(PodSet::remaining).sum());
        }
        let party = party.settled();
        let is_used = party.pods().any(|it| it.phase == Phase::Live && it.released_by.is_some());
        prop_assert_eq!(party.workload.iter().any(Workload::holds_quota), is_used);
    }
}
