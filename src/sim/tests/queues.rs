//! Quota, preemption and groups.

use proptest::prelude::*;

use super::*;
use crate::model::fixtures::seeded;

#[test]
fn pods_take_flavors_in_order_and_then_wait_by_priority() {
    let cluster = tiers(&["spot", "regular"], 1, json!({"preemption": null}));
    let pods = [("first", 0, 0), ("second", 1, 0), ("low", 2, 0), ("high", 3, 9)]
        .map(|(name, at, priority)| pod(name, 1, at, 60).queued("a", priority));
    let expected = [
        "first 0-60 Succeeded spot",
        "second 1-61 Succeeded regular",
        "low 61-121 Succeeded regular",
        "high 60-120 Succeeded spot",
    ];
    assert_eq!(run(&cluster, pods), expected);
}

#[test]
fn only_a_pod_that_tolerates_an_opt_in_taint_gets_its_flavor() {
    let taints = json!([{"key": "tier", "value": "spot", "effect": "NoSchedule"}]);
    let mut cluster = tiers(&["spot", "regular"], 2, json!({}));
    cluster[0]["metadata"]["annotations"] = json!({"tollgate.dev/opt-in-taints": "true"});
    cluster[0]["spec"]["nodeTaints"] = taints.clone();
    let pods =
        [pod("plain", 1, 0, 9), pod("opts-in", 1, 0, 9).spec(json!({"tolerations": taints}))];
    assert_eq!(
        run(&cluster, pods.map(|it| it.queued("a", 0))),
        ["plain 0-9 Succeeded regular", "opts-in 0-9 Succeeded spot"]
    );
}

#[test]
fn a_victim_keeps_its_quota_through_its_grace_period_by_default() {
    let pods = |seconds| {
        [pod("low", 1, 0, seconds).queued("a", 0), pod("high", 1, 100, 50).queued("a", 9)]
    };
    assert_eq!(
        run(&spot(1), pods(999)),
        ["low 0-130 Preempted spot", "high 130-180 Succeeded spot"]
    );
    assert_eq!(
        run(&spot(1), pods(110)),
        ["low 0-110 Preempted spot", "high 110-160 Succeeded spot"]
    );
    let hasty = [spot(1), vec![settings(json!({"freeQuota": "on-delete"}))]].concat();
    assert_eq!(run(&hasty, pods(999)), ["low 0-130 Preempted spot", "high 100-150 Succeeded spot"]);
}

#[test]
fn the_summary_has_waits_losses_and_use() {
    let low = pod("low", 2, 0, 100).queued("a", 0).annotated("resubmit", "true");
    let report = result(&scenario(&spot(4), [low, pod("high", 4, 20, 50).queued("a", 9)]));
    let (summary, pods) = (&report["summary"], &report["pods"]);
    assert_eq!(
        (&pods[0]["preemptedBy"], &pods[2]["attempt"], &pods[2]["startedAt"]),
        (&json!("default/high"), &json!(2), &json!(100))
    );
    assert_eq!(summary["outcomes"], json!({"Succeeded": 2, "Preempted": 1}));
    assert_eq!(
        summary["queues"][1],
        json!({
            "queue": "a", "priority": 0, "pods": 2, "started": 2,
            "wait": {"p50": 0, "p90": 50, "p99": 50, "max": 50},
            "preempted": 1, "lostSeconds": 50, "lostCpuSeconds": 100.0,
            "lostHours": {"cpu": 0.0278},
            "jobs": {"count": 1, "started": 1, "wait": {"p50": 0, "p90": 0, "p99": 0, "max": 0}},
        })
    );
    // 2 CPUs for 50 s and for 100 s, and 4 for 50 s, in 200 s.
    assert_eq!(
        (&summary["duration"], &summary["quota"][0]["meanUsed"]),
        (&json!(200), &json!(2.5))
    );
    assert_eq!(
        summary["nodes"][0],
        json!({"resource": "cpu", "allocatable": "64", "requested": 0.0391, "used": null})
    );
}

#[test]
fn borrowed_quota_is_taken_back() {
    let shared = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
    let mut cluster = tiers(&["spot"], 1, shared.clone());
    cluster.extend(queue("b", &["spot"], 1, shared));
    let pods = [
        pod("own", 1, 0, 99).queued("a", 9),
        pod("borrower", 1, 1, 99).queued("a", 9),
        pod("owner", 1, 10, 5).queued("b", 0),
    ];
    assert_eq!(
        run(&cluster, pods),
        ["own 0-99 Succeeded spot", "borrower 1-40 Preempted spot", "owner 40-45 Succeeded spot"]
    );
}

#[test]
fn a_group_starts_when_it_is_whole_and_a_finished_member_gives_quota_back() {
    let member = |name, at, seconds| pod(name, 1, at, seconds).queued("a", 0).in_group(2);
    let pods =
        [member("early", 0, 10), member("late", 5, 100), pod("next", 1, 6, 10).queued("a", 0)];
    assert_eq!(
        run(&spot(2), pods),
        ["early 5-15 Succeeded spot", "late 5-105 Succeeded spot", "next 15-25 Succeeded spot"]
    );
}

#[test]
fn a_group_is_evicted_whole_and_only_its_unfinished_members_run_again() {
    let member = |name, seconds| {
        pod(name, 1, 0, seconds).queued("a", 0).in_group(3).annotated("resubmit", "true")
    };
    let pods = [
        member("quick", 5),
        member("x", 100),
        member("y", 100),
        pod("high", 2, 10, 10).queued("a", 9),
    ];
    assert_eq!(
        run(&spot(3), pods),
        [
            "quick 0-5 Succeeded spot",
            "x 0-40 Preempted spot",
            "y 0-40 Preempted spot",
            "high 40-50 Succeeded spot",
            "x 50-150 Succeeded spot",
            "y 50-150 Succeeded spot",
        ]
    );
}

#[test]
fn copies_fill_one_group_after_another() {
    let stream = pod("p", 1, 0, 5)
        .queued("a", 0)
        .in_group(2)
        .annotated("copies", "5")
        .annotated("submit-every", "2s");
    assert_eq!(
        run(&spot(9), [stream]),
        [
            "p-0 0-5 Succeeded spot",
            "p-1 0-5 Succeeded spot",
            "p-2 2-7 Succeeded spot",
            "p-3 2-7 Succeeded spot",
            "p-4 Pending GroupIncomplete"
        ]
    );
}

#[test]
fn each_numbered_group_gets_its_share_of_every_role() {
    let role =
        |name, copies| pod(name, 1, 0, 5).queued("a", 0).in_group(3).annotated("copies", copies);
    let found = run(&spot(3), [role("lead", "2"), role("work", "4")]);
    let first: Vec<_> =
        found.iter().filter_map(|it| it.strip_suffix(" 0-5 Succeeded spot")).collect();
    assert_eq!(first, ["lead-0", "work-0", "work-1"]);
    assert!(found.iter().all(|it| it.contains("Succeeded")));
    let uneven = Simulator::new(&scenario(&spot(3), [role("lead", "1"), role("work", "5")]));
    assert!(uneven.err().unwrap().to_string().contains("6 pods, which do not divide"));
}

#[test]
fn a_pod_of_a_snapshot_comes_back_without_what_its_release_added() {
    let cluster = tiers(&["spot", "regular"], 1, json!({}));
    let on_spot = || json!({"nodeSelector": {"tier": "spot"}});
    let old =
        pod("old", 1, 0, 100).queued("a", 0).spec(on_spot()).spec(json!({"nodeName": "spot"}));
    let old = old
        .annotated("flavors", "spot")
        .annotated("resubmit", "true")
        .annotated("added-placement", r#"{"nodeSelector":["tier"]}"#);
    let found = run(&cluster, [old, pod("high", 1, 10, 999).queued("a", 9).spec(on_spot())]);
    assert_eq!(found[2], "old 40-140 Succeeded regular");
}

#[test]
fn the_spare_pods_of_a_running_group_wait_for_its_workload_to_finish() {
    let member = |name| pod(name, 1, 0, 100).queued("a", 0).in_group(1);
    let old = member("old").annotated("flavors", "spot").spec(json!({"nodeName": "spot"}));
    let found = run(&spot(2), [member("spare"), old]);
    assert_eq!(found, ["spare 100-200 Succeeded spot", "old 0-100 Succeeded spot"]);
}

#[test]
fn an_image_is_steered_to_the_flavor_that_runs_it_or_held() {
    let features = |node: &str, module: &str| {
        let flags = json!({"kernel.loadedmodule": {"elements": {module: {}}}});
        object("NodeFeature", node, json!({"spec": {"features": {"flags": flags}}}))
    };
    let needing = |module: &str| {
        let test = json!({"feature": "kernel.loadedmodule", "matchExpressions": {module: {"op": "Exists"}}});
        let spec =
            json!({"compatibilities": [{"rules": [{"name": "driver", "matchFeatures": [test]}]}]});
        let labels = json!({"tollgate.dev/compatibility-spec": "true"});
        let data = json!({"images": module, "spec.yaml": spec.to_string()});
        object("ConfigMap", module, json!({"metadata": {"labels": labels}, "data": data}))
    };
    let mut cluster = tiers(&["spot", "regular"], 9, json!({}));
    cluster[3]["metadata"]["annotations"] = json!({"tollgate.dev/copies": "1"});
    cluster.extend([
        features("spot", "nvme"),
        features("regular", "rdma"),
        needing("rdma"),
        needing("vfio"),
    ]);
    let using = |name, image: &str| pod(name, 1, 0, 5).container(json!({"image": image}));
    let on_spot =
        json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"tier": "spot"}});
    let pods = [
        using("steered", "rdma").queued("a", 0),
        using("gated", "rdma")
            .queued("a", 0)
            .spec(json!({"schedulingGates": [{"name": "tollgate.dev/admission"}]})),
        using("unqueued", "nvme-free").spec(on_spot.clone()),
        using("filtered", "rdma").spec(on_spot),
        using("held", "vfio").queued("a", 0),
    ];
    assert_eq!(
        run(&cluster, pods),
        [
            "steered 0-5 Succeeded regular-0",
            "gated 0-5 Succeeded regular-0",
            "unqueued 0-5 Succeeded spot",
            "filtered Pending NotPlaced",
            "held Pending IncompatibleImage"
        ]
    );
}

#[test]
fn a_pod_that_can_never_run_ends_the_run_with_its_reason() {
    let asking = |cpu| pod("p", cpu, 0, 5);
    let gated = json!({"schedulingGates": [{"name": "other"}]});
    for (builder, outcome, part) in [
        (asking(100).queued("a", 0), "Pending", "100 cpu exceeds flavor spot's whole quota of 99"),
        (asking(1).queued("b", 0), "Pending", "LocalQueue b does not exist"),
        (asking(1), "Pending", "0 of 1 nodes can take it. 1: the pod does not tolerate tier=spot"),
        (asking(65).queued("a", 0), "Pending", "too little cpu in all"),
        (asking(1).queued("a", 0).in_group(2), "Pending", "group group: 1 of 2"),
        (asking(1).spec(gated), "Pending", "gate other"),
        (asking(1).spec(json!({"nodeName": "gone"})), "Pending", "gone does not exist"),
        (asking(65).spec(json!({"nodeName": "spot"})), "OverCapacity", "no room"),
    ] {
        let mut simulator = finished(&scenario(&spot(99), [builder]));
        let report = simulator.report();
        let pod = json!(report.pods().next());
        assert!(report.has_failures() && pod["outcome"] == outcome, "{pod}");
        assert!(pod["message"].as_str().unwrap().contains(part), "{pod}");
    }
}

#[test]
fn a_pod_of_a_snapshot_holds_the_quota_of_its_flavor_from_the_start() {
    let running = || {
        pod("old", 1, 0, 100)
            .queued("a", 0)
            .annotated("flavors", "spot")
            .spec(json!({"nodeName": "spot"}))
    };
    assert_eq!(
        run(&spot(1), [pod("new", 1, 0, 5).queued("a", 0), running()]),
        ["new 100-105 Succeeded spot", "old 0-100 Succeeded spot"]
    );
    let draining = tiers(&["spot"], 1, json!({"stopPolicy": "HoldAndDrain"}));
    assert_eq!(run(&draining, [running()]), ["old 0-30 Evicted spot"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, ..seeded() })]

    #[test]
    fn every_pod_gets_its_turn_and_the_cohort_is_never_over_its_quota(
        streams in prop::collection::vec((0..2_usize, 1..4_u32, 0..3, 1..3_u32, 0..20), 1..6),
        reclaim in "Never|LowerPriority|Any",
        strategy in "StrictFIFO|BestEffortFIFO",
        seed: u64,
    ) {
        let shared = json!({"cohortName": "all", "queueingStrategy": strategy, "preemption": {"reclaimWithinCohort": reclaim}});
        let mut cluster = [tier("spot"), queue("a", &["spot"], 4, shared.clone()), queue("b", &["spot"], 2, shared)].concat();
        for (index, &(queue, cpu, priority, together, grace)) in streams.iter().enumerate() {
            let builder = pod(&format!("{cpu}x{index}"), cpu, 0, 0).queued(["a", "b"][queue], priority).spec(json!({"terminationGracePeriodSeconds": grace}));
            let builder = builder.repeated("8", 20, "0s..60s").annotated("resubmit", "true");
            let name = json!({"metadata": {"labels": {"kueue.x-k8s.io/pod-group-name": format!("g{index}")}}});
            cluster.push(if together > 1 { builder.in_group(together).with(name) } else { builder }.0);
        }
        let mut simulator = finished(&scenario(&cluster, []).with_seed(seed));
        let pods: Vec<_> = simulator.report().pods().collect();
        prop_assert_eq!(pods.iter().filter(|it| it.outcome == Outcome::Succeeded).count(), 8 * streams.len());
        for time in pods.iter().map(|it| it.started_at) {
            let running = pods.iter().filter(|it| it.started_at.is_some() && it.started_at <= time && time < it.ended_at);
            prop_assert!(running.map(|it| it.name[..1].parse::<u32>().unwrap()).sum::<u32>() <= 6);
        }
    }
}

#[test]
fn preemptors_that_take_turns_at_a_victim_do_not_keep_the_cycles_going_for_ever() {
    let flavors = ["f0", "f1", "f2"];
    let quota =
        json!([{"name": "cpu", "nominalQuota": 16}, {"name": "memory", "nominalQuota": "64Gi"}]);
    let spec = json!({
        "cohortName": "all",
        "preemption": {"reclaimWithinCohort": "Any"},
        "resourceGroups": [{
            "coveredResources": ["cpu", "memory"],
            "flavors": flavors.map(|it| json!({"name": it, "resources": quota})),
        }],
    });
    let mut objects = Vec::from(flavors.map(|it| object("ResourceFlavor", it, json!({}))));
    let room = json!({"status": {"allocatable": {"cpu": 9999, "memory": "99Ti"}}});
    objects.push(merged(node("large", 0), room));
    objects.extend((0..10).flat_map(|it| queue(&format!("q{it}"), &[], 0, spec.clone())));
    let queues = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 2, 5, 8, 9];
    let cpus = [7, 8, 2, 6, 5, 3, 7, 6, 6, 4, 1, 3, 1, 5];
    let gibibytes = [13, 3, 24, 9, 20, 7, 8, 1, 16, 4, 8, 20, 22, 18];
    let minutes = [101, 106, 50, 24, 117, 101, 34, 19, 55, 17, 76, 31, 40, 28];
    objects.extend((0..queues.len()).map(|it| {
        let memory = json!({"resources": {"requests": {"memory": format!("{}Gi", gibibytes[it])}}});
        let own = pod(&format!("p{it}"), cpus[it], 0, 60 * minutes[it]).container(memory);
        own.queued(&format!("q{}", queues[it]), 0).annotated("copies", "10").0
    }));
    assert_eq!(
        result(&scenario(&objects, []))["summary"]["outcomes"],
        json!({"Succeeded": 131, "Preempted": 9})
    );
}
