//! Released pods that have lost their Workloads.

use std::{sync::Arc, time::Duration};

use super::*;
use crate::{
    admission::FreeQuota,
    model::{GroupMembers, MemberSlot, Phase, Pod},
};

const JUST_NOW: Duration = Duration::ZERO;
const LONG_AGO: Duration = Duration::from_secs(60);

fn with_node(quota: &str) -> Cluster {
    spot(quota).node("s", "amd64", "tier=spot", "gate")
}

fn running(name: &str, requests: &str) -> Pod {
    let mut pod = pod(requests);
    (pod.id.name, pod.id.uid) = (name.into(), name.into());
    (pod.released_by, pod.released_towards) = (Some("gone".into()), vec!["spot".into()]);
    pod.template.tolerations = tolerations("gate");
    Pod { node: Some("s".into()), ..pod }
}

/// The pod's new Workload, which is newer than any that waits.
fn replacement(pod: &Pod) -> Workload {
    let mut workload = waiting(&pod.id.name, "", 0, 50);
    workload.pod_sets[0].template = pod.template.clone();
    Workload { pod: Some(pod.id.clone()), ..workload }
}

fn outcome(cluster: &Cluster, pods: &[Pod], workloads: &[Workload], age: Duration) -> String {
    let workloads = Vec::from_iter(workloads);
    let mut released = ReleasedPods::new(pods, &workloads, GATE, FreeQuota::AfterGrace, at(100));
    released.uncharged.iter_mut().for_each(|it| it.age = age);
    in_short(by_name(decide_with(cluster, &workloads, &released)))
}

#[test]
fn running_pods_get_their_quota_back_first_in_whatever_order_their_workloads_go_and_come() {
    let (cluster, pods) = (with_node("cpu=3"), ["a", "b"].map(|it| running(it, "cpu=1")));
    let stages =
        |pod: &Pod| [Some(replacement(pod).admitted_to("spot")), None, Some(replacement(pod))];
    for (a, b) in stages(&pods[0]).iter().flat_map(|a| stages(&pods[1]).map(|b| (a.clone(), b))) {
        let own = Vec::from_iter(a.into_iter().chain(b));
        let pending = own.iter().filter(|it| !it.holds_quota());
        let expected =
            pending.map(|it| format!("{}>spot ", it.name)).collect::<String>() + "x>spot";
        let queued = ["x", "y"].map(|it| workload(it, "cpu=1"));
        for age in [JUST_NOW, LONG_AGO] {
            assert_eq!(outcome(&cluster, &pods, &[&queued[..], &own].concat(), age), expected);
        }
    }
}

#[test]
fn a_group_is_charged_once_for_all_its_members() {
    let (cluster, pods) = (with_node("cpu=3"), ["a", "b"].map(|it| running(it, "cpu=1")));
    let slots = vec![pods.iter().map(|it| MemberSlot::Taken(it.id.clone())).collect()];
    let group_members = Some(Arc::new(GroupMembers { slots, ..GroupMembers::default() }));
    let mut group =
        Workload { pod: None, group: group_members, ..waiting("group", "cpu=1", 0, 50) };
    group.pod_sets[0].count = 2;
    for (group, expected) in
        [(group.clone(), "group>spot x>spot"), (group.admitted_to("spot"), "x>spot")]
    {
        let all = [workload("x", "cpu=1"), workload("y", "cpu=1"), group];
        assert_eq!(outcome(&cluster, &pods, &all, JUST_NOW), expected);
    }
}

#[test]
fn a_pod_is_counted_while_it_runs_and_for_a_minute_if_that_is_in_doubt() {
    let cases: [(&str, Change<Pod>, [bool; 2]); 10] = [
        ("running", |_| {}, [true, true]),
        ("stopping", |it| it.deletion_due = Some(at(95)), [true, true]),
        ("stuck", |it| it.deletion_due = Some(at(90)), [false, false]),
        ("finished", |it| it.phase = Phase::Succeeded, [false, false]),
        ("on no node", |it| it.node = None, [true, false]),
        ("on a node that does not exist", |it| it.node = Some("none".into()), [true, false]),
        ("too large", |it| *it = running("a", "cpu=9"), [true, false]),
        (
            "too large and on no node",
            |it| *it = Pod { node: None, ..running("a", "cpu=9") },
            [false, false],
        ),
        ("annotated only", |it| it.template.tolerations.clear(), [false, false]),
        ("never released", |it| it.released_by = None, [false, false]),
    ];
    for (what, change, expected) in cases {
        let mut pods = [running("a", "cpu=1")];
        change(&mut pods[0]);
        let is_counted =
            |age| outcome(&with_node("cpu=1"), &pods, &[workload("x", "cpu=1")], age).is_empty();
        assert_eq!([JUST_NOW, LONG_AGO].map(is_counted), expected, "{what}");
    }
}

#[test]
fn a_stopping_pod_whose_workload_was_finished_on_purpose_is_not_counted() {
    let pod = Pod { deletion_due: Some(at(200)), ..running("a", "cpu=1") };
    let finished = holding("gone", "cpu=1", 0, 0).with(FINISHED, true, "");
    let all = [finished, workload("x", "cpu=1")];
    assert_eq!(outcome(&with_node("cpu=1"), &[pod], &all, JUST_NOW), "x>spot");
}

#[test]
fn a_pod_that_no_longer_fits_preempts_nobody_and_keeps_no_other_from_being_charged() {
    let pods = [running("a", "cpu=3"), running("b", "cpu=1")];
    let [a, b] = pods.each_ref().map(replacement);
    let all = [holding("h", "cpu=1", 0, 0), a, b, workload("x", "cpu=1")];
    let cluster = with_node("cpu=3");
    assert_eq!(outcome(&cluster, &pods, &all, JUST_NOW), "b>spot");
    assert_eq!(outcome(&cluster, &pods, &all, LONG_AGO), "b>spot x>spot");
}

#[test]
fn a_pod_counts_in_the_flavor_of_its_node_whatever_its_annotation_says() {
    let cluster = cluster()
        .group("cpu=1", &[("spot", "tier=spot"), ("regular", "tier=regular")])
        .node("s", "amd64", "tier=spot", "gate");
    let pod = Pod { released_towards: vec!["regular".into()], ..running("a", "cpu=1") };
    assert_eq!(outcome(&cluster, &[pod], &[workload("x", "cpu=1")], JUST_NOW), "x>regular");
}

#[test]
fn a_new_workload_does_not_make_a_running_pod_newer_than_those_that_wait() {
    let mut cluster = with_node("cpu=1");
    cluster.queue_mut().preemption = PreemptionPolicy::LowerOrNewerEqualPriority;
    let pod = running("a", "cpu=1");
    let all = [replacement(&pod).admitted_to("spot"), waiting("x", "cpu=1", 0, 10)];
    assert_eq!(outcome(&cluster, &[pod], &all, JUST_NOW), "");
}
