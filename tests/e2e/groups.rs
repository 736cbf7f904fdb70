//! Pod groups.

use crate::lab::{registry::push, *};

/// A member of group `g` that takes a quarter of a flavor's quota.
pub fn member<'a>(lab: &'a Lab, name: &str, total: usize) -> Draft<'a> {
    lab.pod(name).cpu("250m").in_group("g", total)
}

fn running<'a, const N: usize>(lab: &'a Lab, names: [&str; N]) -> [Pod<'a>; N] {
    let pods = names.map(|name| member(lab, name, N).create());
    pods.iter().for_each(|it| drop(it.node()));
    pods
}

fn counts(workload: &Value) -> Value {
    items(&workload["spec"]["podSets"]).iter().map(|it| it["count"].clone()).collect()
}

#[test]
fn a_group_queues_on_one_workload_and_starts_only_whole() {
    let lab = Lab::spot();
    let blocker = lab.pod("blocker").cpu("500m").placed();
    let [a, b] = ["a", "b"].map(|name| member(&lab, name, 3).create());
    a.waits("GroupIncomplete", "2 of 3 pods are here");
    assert_eq!(lab.all("Workload").list().len(), 1);

    let driver = member(&lab, "driver", 3).cpu("100m").queued();
    assert_eq!(counts(&driver.workload()), json!([2, 1]));
    assert!(!a.is_released() && !b.is_released());
    blocker.remove();
    let pods = [a, b, driver];
    for pod in &pods {
        assert_eq!(pod.node(), "spot");
        assert!(pod.get()["metadata"]["finalizers"].is_null());
        pod.report("Running", true);
    }
    pods[0].workload_that("is ready", |it| is(it, "PodsReady"));
    pods.iter().for_each(|it| it.report("Succeeded", false));
    until("the group to succeed", || {
        lab.all("Workload")
            .list()
            .iter()
            .any(|it| condition(it, "Finished")["reason"] == "Succeeded")
    });
    pods.iter().for_each(Pod::remove);
    until("the Workload to go", || lab.all("Workload").list().is_empty());
}

#[test]
fn a_member_that_succeeds_gives_its_quota_back() {
    let lab = Lab::spot();
    let [a, b, _c, _d] = running(&lab, ["a", "b", "c", "d"]);
    let next = lab.pod("next").cpu("250m").queued();
    a.report("Succeeded", false);
    next.node();
    assert_eq!(b.workload()["status"]["reclaimablePods"], json!([{"name": "shape-1", "count": 1}]));
    a.remove();
    member(&lab, "again", 4).create().waits("SurplusGroupMember", "total count of 4");
}

#[test]
fn a_large_group_remembers_successes_without_rewriting_its_members_and_outlives_its_owners() {
    let lab = Lab::spot();
    let create = |index: usize| member(&lab, &format!("m{index:02}"), 65).cpu("10m").create();
    let mut pods = Vec::from_iter((0..65).map(create));
    pods.iter().for_each(|it| drop(it.node()));
    // The owners are those with the lowest UIDs. The first of them succeeds twelfth.
    pods.sort_by_cached_key(|it| text(&it.get()["metadata"]["uid"]).to_owned());
    pods[..12].rotate_left(1);
    let workload = || lab.all("Workload").list().remove(0);
    for (count, pod) in (1..).zip(&pods[..11]) {
        pod.report("Succeeded", false);
        until("its quota to go back", || {
            workload()["status"]["reclaimablePods"][0]["count"] == count
        });
        pod.remove();
    }
    let metadata = workload()["metadata"].clone();
    assert!(
        text(&metadata["annotations"]["tollgate.dev/seats"])
            .contains(&format!("{}/", pods[10].name))
    );
    let owners = items(&metadata["ownerReferences"]);
    assert!(owners.len() <= 9 && owners.iter().any(|it| it["kind"] == "LocalQueue"), "{owners:?}");
    pods[11].report("Succeeded", false);
    until("a running member to own it", || {
        items(&workload()["metadata"]["ownerReferences"])
            .iter()
            .any(|it| it["name"] == pods[12].name)
    });
    create(65).waits("SurplusGroupMember", "");
    lab.all("Pod").delete("m65", kube::api::DeleteParams::default());

    pods[12..].iter().for_each(|it| it.report("Succeeded", false));
    until("the group to succeed", || condition(&workload(), "Finished")["reason"] == "Succeeded");
    pods[11..].iter().for_each(Pod::remove);
    until("the Workload to go", || lab.all("Workload").list().is_empty());
}

#[test]
fn a_member_that_fails_or_is_deleted_is_replaced_on_the_same_admission() {
    let lab = Lab::spot();
    let [a, b, c] = running(&lab, ["a", "b", "c"]);
    let workload = a.annotation("workload-uid");
    let spare = member(&lab, "spare", 3).create();
    spare.waits("SurplusGroupMember", "waits to replace a member that fails");
    a.report("Failed", false);
    spare.node();

    b.remove();
    let large = member(&lab, "large", 3).cpu("500m").create();
    large.waits("SurplusGroupMember", "its resources differ");
    let again = member(&lab, "b", 3).placed();
    for pod in [spare, again, c] {
        assert_eq!(pod.annotation("workload-uid"), workload);
    }
    assert!(!large.is_released());
}

#[test]
fn preemption_takes_the_whole_group_and_those_that_ask_come_back_together() {
    let lab = Lab::spot();
    let pods = ["a", "b", "c"].map(|name| member(&lab, name, 3).returning().create());
    pods.iter().for_each(|it| drop(it.node()));
    let high = lab.pod("high").cpu("500m").priority(100).create();
    for pod in &pods {
        pod.terminating();
        assert!(pod.event("Warning Preempted").contains("/high (priority 100)"));
    }
    pods[..2].iter().for_each(Pod::remove);
    throughout("the last member keeps the quota", || !high.is_released());
    // As a kubelet reports a program that exits with 0 on SIGTERM.
    pods[2].report("Succeeded", false);
    high.node();
    pods[2].remove();

    let again = pods.each_ref().map(Pod::successor);
    again.iter().for_each(|it| drop(it.waits("Pending", "")));
    high.remove();
    again.iter().for_each(|it| drop(it.node()));
}

#[test]
fn after_a_failure_only_the_members_that_did_not_succeed_run_again() {
    let lab = Lab::spot();
    let [a, b] = running(&lab, ["a", "b"]);
    a.report("Succeeded", false);
    b.report("Failed", false);
    until("the success to be carried over", || a.annotation("carried-over") == "true");
    let again = member(&lab, "again", 2).placed();
    again.report("Succeeded", false);
    until("it to be spent", || a.annotation("carried-over").is_empty());
    member(&lab, "next", 2).create().waits("GroupIncomplete", "1 of 2");
}

#[test]
fn a_group_preempts_with_the_priority_of_its_highest_member() {
    let lab = Lab::spot();
    let low = lab.pod("low").placed();
    let pods = [member(&lab, "a", 2).create(), member(&lab, "b", 2).priority(50).create()];
    assert!(
        low.event("Warning Preempted").contains(&format!("Pod group {}/g (priority 50)", lab.name))
    );
    low.terminating();
    low.remove();
    pods.iter().for_each(|it| drop(it.node()));
}

#[test]
fn counts_that_disagree_hold_the_group_until_they_are_mended() {
    let lab = Lab::spot();
    let (a, b) = (member(&lab, "a", 2).create(), member(&lab, "b", 3).create());
    for pod in [&a, &b] {
        pod.waits("InvalidPodGroup", "pod a has 2, and pod b has 3");
    }
    b.change(json!({"metadata": {"annotations": {"kueue.x-k8s.io/pod-group-total-count": "2"}}}));
    assert_eq!([a.node(), b.node()], ["spot"; 2]);
}

#[test]
fn naming_another_workload_as_a_group_gains_nothing() {
    let lab = Lab::spot();
    let owner = lab.pod("owner").placed();
    let before = owner.workload();
    let guest = lab.pod("guest").in_group(&owner.workload_name(), 1).queued();
    throughout("the guest waits", || !guest.is_released());
    assert_eq!(
        owner.workload()["metadata"]["ownerReferences"],
        before["metadata"]["ownerReferences"]
    );
    guest.remove();
    until("only the guest's Workload to go", || lab.all("Workload").list().len() == 1);
    assert!(
        owner.is_untouched() && owner.workload()["metadata"]["uid"] == before["metadata"]["uid"]
    );
}

#[test]
fn a_member_that_sheds_its_labels_stays_charged_and_is_evicted_with_the_rest() {
    // Kueue's pod webhook would refuse the edit.
    needs!(NoPodIntegration);
    let lab = Lab::spot();
    let [a, b] = running(&lab, ["a", "b"]);
    let count = json!({"kueue.x-k8s.io/pod-group-total-count": null});
    a.change(json!({"metadata": {"labels": null, "annotations": count}}));
    member(&lab, "c", 2).create().waits("SurplusGroupMember", "");
    b.change_workload(json!({"active": false}));
    a.terminating();
    b.terminating();
}

#[test]
fn a_running_group_whose_workload_is_deleted_is_charged_again() {
    let lab = Lab::spot();
    let [a, b] = running(&lab, ["a", "b"]);
    let first = a.annotation("workload-uid");
    lab.all("Workload").delete(&a.workload_name(), Default::default());
    until("a new release", || [&a, &b].iter().all(|it| it.annotation("workload-uid") != first));
    assert_eq!(counts(&a.workload()), json!([2]));
    assert!(a.is_untouched() && b.is_untouched());
}

#[test]
fn every_members_images_count() {
    needs!(Registry);
    let lab = Lab::two_tiers(json!({}));
    let a = member(&lab, "a", 2).create();
    let odd = member(&lab, "odd", 2).image(&push(&lab.own("odd"), &["s390x"])).create();
    odd.waits("IncompatibleImage", "s390x");
    a.waits("GroupMemberHeld", "Pod odd holds up the group");
    assert!(lab.all("Workload").list().is_empty());

    odd.remove();
    let b = member(&lab, "b", 2).image(&push(&lab.name, &["arm64"])).create();
    assert_eq!([a.node(), b.node()], ["regular"; 2]);
}
