use super::*;

/// It fits the quota of `spot(65)`, but not the node.
fn large(name: &str) -> PodBuilder {
    pod(name, 65, 0, 5).queued("a", 0)
}

#[test]
fn a_pod_without_a_node_goes_only_when_work_that_can_run_needs_its_quota() {
    assert_eq!(
        run(&spot(65), [large("a"), large("b")]),
        ["a Pending NotPlaced", "b Pending Pending"]
    );
    assert_eq!(
        run(&spot(65), [large("a"), large("b"), pod("small", 1, 2000, 5).queued("a", 0)]),
        ["a PlacementTimeout NotPlaced", "b Pending NotPlaced", "small 2000-2005 Succeeded spot"]
    );
}

#[test]
fn a_pod_that_asks_comes_back_on_a_flavor_that_has_room() {
    let mut cluster = tiers(&["empty", "spot"], 1, json!({}));
    cluster.retain(|it| it["kind"] != "Node" || it["metadata"]["name"] == "spot");
    let returning = pod("p", 1, 0, 5).queued("a", 0).annotated("resubmit", "true");
    assert_eq!(
        run(&cluster, [returning]),
        ["p PlacementTimeout NotPlaced", "p 905-910 Succeeded spot"]
    );
}

#[test]
fn a_spare_pod_replaces_a_member_that_has_had_no_node_for_too_long() {
    let member = |name, second| pod(name, 1, second, 7200).queued("a", 0).in_group(2);
    let picky = |it: PodBuilder| it.spec(json!({"nodeSelector": {"disk": "none"}}));
    let with = |spare| run(&spot(65), [member("a", 0), picky(member("b", 0)), spare]);
    let first = "a 0-7200 Succeeded spot";
    let timed_out = "b PlacementTimeout NotPlaced";
    assert_eq!(with(member("spare", 1200)), [first, timed_out, "spare 1200-8400 Succeeded spot"]);
    assert_eq!(with(member("spare", 10)), [first, timed_out, "spare 900-8100 Succeeded spot"]);
    assert_eq!(
        with(picky(member("spare", 1200))),
        [first, "b Pending NotPlaced", "spare Pending SurplusGroupMember"]
    );
}

#[test]
fn a_fixed_pool_is_named_as_left_out() {
    let mut cluster = spot(65);
    cluster[0]["metadata"]["annotations"] = json!({"tollgate.dev/fixed-pool": "true"});
    let notes = result(&scenario(&cluster, [large("a")]))["notes"].to_string();
    assert!(notes.contains("its fixed pool is not simulated"), "{notes}");
}
