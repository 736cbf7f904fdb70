mod case;
mod options;
mod outages;

use proptest::{collection::vec, prelude::*};

use self::case::{GroupCase, member};
use super::*;
use crate::model::{GroupId, Membership, Phase, PodSet};

fn sized(name: &str, total: usize, requests: &str) -> Member {
    member(name, total).with(|pod| pod.template = template(requests))
}

#[test]
fn nothing_is_submitted_until_all_are_there_nor_released_until_admitted() {
    let case = GroupCase::of([member("a", 3), member("b", 3)]);
    assert_eq!((&*case.states(), &case.workload), ("GroupIncomplete GroupIncomplete", &None));
    assert!(case.last_message().ends_with("2 of 3 pods are here"));
    let case = case.joined_by(sized("c", 3, "cpu=2"));
    assert_eq!((&*case.states(), case.counts()), ("Pending Pending Pending", vec![2, 1]));
    assert_eq!(case.admitted().states(), "released released released");
}

#[test]
fn identical_pods_share_a_pod_set_that_runs_all_their_images_if_a_flavor_can() {
    let open_flavors = |images: [&str; 2]| {
        let case = GroupCase::of([0, 1].map(|it| member(["a", "b"][it], 2).built_for(images[it])));
        let open = |set: &PodSet| case.cluster.open_flavors(&set.template);
        case.workload().pod_sets.iter().map(open).collect::<Vec<_>>()
    };
    assert_eq!(open_flavors(["amd64 arm64", "arm64"]), ["regular"]);
    assert_eq!(open_flavors(["amd64", "arm64"]), ["spot", "regular"]);
}

#[test]
fn one_members_image_holds_them_all_before_and_after_admission() {
    let case = GroupCase::of([member("a", 2).built_for("s390x"), member("b", 2)]);
    assert_eq!((&*case.states(), &case.workload), ("IncompatibleImage GroupMemberHeld", &None));
    assert!(case.last_message().starts_with("Pod a holds up the group"));

    let mut case = GroupCase::just_admitted();
    case.members[1].images = None;
    assert_eq!(case.settled().states(), "Pending Pending");

    let mut case = GroupCase::just_admitted();
    case.members[1] = member("b", 2).built_for("arm64");
    let case = case.settled();
    assert_eq!((&*case.states(), case.workload().holds_quota()), ("Pending Pending", false));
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
        let case = GroupCase::of([member("a", 2), second]);
        assert_eq!((&*case.states(), &case.workload), ("InvalidPodGroup InvalidPodGroup", &None));
        assert!(case.last_message().contains(cause), "{}", case.last_message());
    }
    assert_eq!(GroupCase::of([member("a", 2), total(Some(" 2\n"))]).counts(), [2]);
}

#[test]
fn a_latecomer_gains_nothing_and_harms_nobody() {
    for (total, state) in [(3, "SurplusGroupMember"), (4, "InvalidPodGroup")] {
        let case = GroupCase::running().joined_by(member("d", total));
        assert_eq!(case.states(), format!("released released released {state}"));
    }
    let case = GroupCase::running();
    let uid = case.workload().uid.clone();
    let case = case.joined_by(member("d", 3).with(|pod| pod.released_by = Some(uid)));
    assert_eq!(case.pods().last().unwrap().template.tolerations, []);
}

#[test]
fn a_success_gives_its_quota_back_and_a_failure_keeps_it_for_an_identical_pod() {
    let case = || GroupCase::running().after("a", Phase::Succeeded).after("b", Phase::Failed);
    assert_eq!(case().counts(), [2]);
    assert_eq!(case().without("a").counts(), [2]);
    let elsewhere = member("d", 3).with(|pod| pod.template.node_selector = labels("tier=regular"));
    for (late, state) in [
        (member("d", 3), "released"),
        (sized("d", 3, "cpu=2"), "SurplusGroupMember"),
        (elsewhere, "SurplusGroupMember"),
        (member("d", 3).built_for("arm64"), "IncompatibleImage"),
    ] {
        assert_eq!(case().joined_by(late).states(), format!("Succeeded Failed released {state}"));
    }
    let case = case().joined_by(member("d", 3)).joined_by(member("e", 3));
    assert!(case.states().ends_with("released SurplusGroupMember"));
    let case = case.without("e").after("c", Phase::Succeeded).after("d", Phase::Succeeded);
    assert_eq!(case.workload().condition("Finished").unwrap().reason, "Succeeded");
}

#[test]
fn a_group_runs_again_whole_after_a_success_and_only_in_part_after_a_failure() {
    let ended = |last| {
        let case = GroupCase::running().after("a", Phase::Succeeded).after("b", Phase::Succeeded);
        case.after("c", last)
    };
    assert!(!ended(Phase::Failed).workload().holds_quota());
    assert_eq!(ended(Phase::Failed).joined_by(member("d", 3)).counts(), [1]);
    let again = ended(Phase::Succeeded).without("a").joined_by(member("d", 3));
    assert!(again.last_message().ends_with("1 of 3 pods are here"));
    assert_eq!(again.joined_by(member("e", 3)).joined_by(member("f", 3)).counts(), [3]);
}

#[test]
fn the_successes_of_a_whole_run_never_shrink_a_later_one() {
    let succeed = |case: GroupCase, name| case.after(name, Phase::Succeeded);
    let case = ["a", "b"].into_iter().fold(GroupCase::running(), succeed).after("c", Phase::Failed);
    let case = succeed(case.joined_by(member("d", 3)).admitted(), "d").without("a");
    let case = ["e", "f", "g"].into_iter().fold(case, |it, name| it.joined_by(member(name, 3)));
    assert_eq!(case.counts(), [3]);
    assert!(case.without("e").last_message().ends_with("2 of 3 pods are here"));
}

#[test]
fn a_member_that_exits_cleanly_when_told_to_stop_has_not_succeeded() {
    let stopped = |mut case: GroupCase, name| {
        case.change(name, |pod| pod.interrupted = true);
        case.after(name, Phase::Succeeded)
    };
    let replaced = stopped(GroupCase::running(), "a").joined_by(member("d", 3));
    assert!(replaced.states().ends_with(" released"));

    let mut case = GroupCase::running().after("a", Phase::Succeeded);
    case.evict("Preempted");
    let case = stopped(stopped(case.settled(), "b"), "c").joined_by(member("d", 3));
    assert!(case.last_message().ends_with("1 of 2 pods are here"));
    assert_eq!(case.joined_by(member("e", 3)).counts(), [2]);
}

#[test]
fn a_count_without_a_name_gets_a_warning() {
    let nameless = Some(Membership { name: String::new(), total: Some("2".into()) });
    let release = PodCase::new().pod(|pod| pod.group = nameless).workload(admitted()).release();
    assert_eq!(release.warnings[0].reason, reason::INVALID_GROUP);
}

#[test]
fn an_eviction_takes_every_member_and_frees_the_quota_when_the_last_has_stopped() {
    let mut case = GroupCase::running();
    case.evict("Preempted");
    let case = case.settled().without("a").joined_by(member("d", 3)).without("b");
    assert_eq!(case.states(), "deleted GroupIncomplete");
    assert!(case.workload().holds_quota());
    assert!(!case.without("c").workload().holds_quota());
}

#[test]
fn a_group_that_was_never_released_is_requeued_whole() {
    let mut case = GroupCase::just_admitted();
    case.evict("Preempted");
    let change = case.plan().change.unwrap();
    assert_eq!((change.action, change.revocations.len()), (Requeue, 2));
    assert_eq!(case.settled().admitted().states(), "released released");
}

#[test]
fn a_release_that_was_cut_short_is_completed_or_undone() {
    let halfway = || {
        let mut case = GroupCase::just_admitted();
        let mut plan = case.plan();
        plan.pods.truncate(1);
        case.follow(plan);
        case
    };
    assert_eq!(halfway().states(), "released Pending");
    assert_eq!(halfway().settled().states(), "released released");
    let mut case = halfway();
    case.evict("Preempted");
    assert_eq!(case.settled().states(), "deleted GroupIncomplete");
}

#[test]
fn a_revoked_admission_releases_nobody_until_the_workload_has_moved_on() {
    let mut case = GroupCase::just_admitted();
    let label = case.members[1].pod.revocation_of(case.workload());
    case.change("b", |pod| pod.revocation = label);
    let plan = case.plan();
    assert!(plan.pods.iter().all(|it| !it.1.is_write()));
    assert!(matches!(plan.change.unwrap().action, SetMembers(..)));
    assert_eq!(case.settled().states(), "released released");
}

#[test]
fn members_that_run_are_charged_again_if_the_workload_is_deleted() {
    let case = GroupCase::running().without("a").joined_by(member("d", 3).built_for("s390x"));
    let mut case = case.joined_by(member("e", 4));
    case.workload = None;
    let case = case.settled().without("d");
    assert_eq!(case.counts(), [2]);
    let case = case.without("e");
    assert!(case.pods().all(|it| it.bypass.is_some()));
    assert!(case.admitted().pods().all(|it| it.bypass.is_none()));
}

#[test]
fn the_group_is_ready_while_every_member_that_has_not_succeeded_is() {
    let mut case = GroupCase::running().after("a", Phase::Succeeded);
    for (name, ready, expected) in [("b", true, false), ("c", true, true), ("b", false, false)] {
        case.change(name, |pod| pod.ready = ready);
        case = case.settled();
        assert_eq!(case.workload().is("PodsReady"), expected);
    }
}

#[test]
fn a_member_has_no_workload_of_its_own_unless_it_already_runs_on_one() {
    let join = |pod: &mut Pod| pod.group = member("", 2).pod.group.clone();
    assert!(PodCase::new().pod(join).is_idle());
    assert!(PodCase::new().pod(join).workload(admitted()).deletes_workload());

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
        let mut case = GroupCase::of([member("a", 2), member("b", 2)]);
        for (turn, (event, which)) in events.into_iter().enumerate() {
            let name = case.members.get(which % case.members.len().max(1)).map(|it| it.pod.id.name.clone());
            let unfinished = case.workload.as_ref().filter(|it| !it.is("Finished"));
            match (event, name, unfinished.map(Workload::holds_quota)) {
                (0, ..) => case.members.push(member(&format!("p{turn}"), 2)),
                (1, Some(name), _) => case.members.retain(|it| it.pod.id.name != name),
                (2, Some(name), _) => case.change(&name, |pod| {
                    if pod.phase == Phase::Live && pod.node.is_some() {
                        pod.phase = [Phase::Succeeded, Phase::Failed][turn % 2];
                    }
                }),
                (3 | 4, _, Some(false)) => case.admit(),
                (5, _, Some(true)) => case.evict("Preempted"),
                _ => {
                    let mut plan = case.plan();
                    if event == 6 {
                        plan.pods.truncate(which % 2);
                        plan.change = None;
                    }
                    case.follow(plan);
                }
            }
            let runs = |it: &&Pod| it.phase == Phase::Live && it.released_by.is_some();
            let charged = case.workload.iter().filter(|it| it.holds_quota()).flat_map(|it| &it.pod_sets);
            prop_assert!(case.pods().filter(runs).count() as i32 <= charged.map(PodSet::remaining).sum());
        }
        let case = case.settled();
        let is_used = case.pods().any(|it| it.phase == Phase::Live && it.released_by.is_some());
        prop_assert_eq!(case.workload.iter().any(Workload::holds_quota), is_used);
    }
}
