//! Flavors whose pools do not grow. Only for these does Tollgate watch pods that are not queued.

use super::*;

/// Nodes `a` and `b` of 64 CPUs in the fixed pool `spot`, each with a pod that is not queued.
fn fragmented(flavors: &[&str]) -> Lab {
    let lab = Lab::new();
    lab.flavor("spot", &[("tier", "spot")], json!({}));
    let annotations = json!({"tollgate.dev/fixed-pool": "true"});
    lab.all("ResourceFlavor")
        .merge(&lab.own("spot"), json!({"metadata": {"annotations": annotations}}));
    for name in ["a", "b"] {
        lab.node(name, "amd64", "", &[("tier", "spot")]);
        lab.pod(name).labels(json!({})).spec(json!({"nodeName": lab.own(name)})).create();
    }
    lab.tier("regular", "amd64");
    lab.queue(flavors, json!({"resourceGroups": [lab.group("cpu", 128, flavors)]}));
    lab
}

#[test]
fn room_goes_to_one_pod_at_a_time_and_the_others_keep_their_workloads() {
    let lab = fragmented(&["spot"]);
    let _controller = Controller::start(&[NO_LEASE]);
    let large = ["first", "second"].map(|name| lab.pod(name).cpu("64").create());
    large.iter().for_each(|pod| drop(pod.waits("NoRoom", "too little is free on any one node")));
    let workloads = large.each_ref().map(|it| it.workload()["metadata"]["uid"].clone());
    crate::explain::blocked(&lab, "first", "NoRoom").says(&["is waiting for room on a node"]);
    lab.pod("small").placed().remove();

    lab.pods().iter().find(|it| it.name == "a").unwrap().remove();
    let winner = eventually("a release", || large.iter().position(Pod::is_released));
    assert_eq!(large[winner].node(), "a");
    let other = &large[1 - winner];
    throughout("the other is not released", || !other.is_released());
    large[winner].remove();
    assert_eq!(other.node(), "a");
    assert_eq!(other.workload()["metadata"]["uid"], workloads[1 - winner]);
}

#[test]
fn room_goes_by_priority_and_the_pods_that_still_wait_are_not_written_to() {
    let lab = fragmented(&["spot"]);
    lab.change_queue(json!({"resourceGroups": [lab.group("cpu", 640, &["spot"])]}));
    let _controller = Controller::start(&[NO_LEASE]);
    let low = ["low-1", "low-2", "low-3", "low-4"].map(|name| lab.pod(name).cpu("64").create());
    let high = lab.pod("high").cpu("64").priority(100).create();
    low.iter().chain([&high]).for_each(|pod| drop(pod.waits("NoRoom", "too little is free")));
    let generations = || low.each_ref().map(|it| it.workload()["metadata"]["generation"].clone());
    let before = generations();

    lab.pods().iter().find(|it| it.name == "a").unwrap().remove();
    assert_eq!(high.node(), "a");
    throughout("the others stay parked", || generations() == before);
}

#[test]
fn a_pod_without_room_takes_the_next_flavor() {
    let lab = fragmented(&["spot", "regular"]);
    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(lab.pod("large").cpu("64").placed().node(), "regular");
}

#[test]
fn a_group_waits_until_all_its_members_have_room() {
    let lab = fragmented(&["spot"]);
    let _controller = Controller::start(&[NO_LEASE]);
    let members = ["x", "y", "z"].map(|name| lab.pod(name).cpu("32").in_group("g", 3).create());
    members.iter().for_each(|pod| drop(pod.waits("NoRoom", "")));
    lab.pods().iter().find(|it| it.name == "a").unwrap().remove();
    members.iter().for_each(|pod| drop(pod.node()));
}
