//! Who gets which flavor, and when. Real Kueue and the embedded admitter must agree on all of it.

use crate::lab::*;

#[test]
fn flavors_fill_in_order_and_the_queues_status_shows_it() {
    let lab = Lab::two_tiers(json!({}));
    assert_eq!([lab.pod("a").create().node(), lab.pod("b").create().node()], ["spot", "regular"]);
    lab.pod("c").queued();
    for (kind, name) in [("ClusterQueue", lab.own("queue")), ("LocalQueue", "queue".into())] {
        until("the counts", || {
            let status = lab.all(kind).get(&name).unwrap()["status"].take();
            status["admittedWorkloads"] == 2 && status["pendingWorkloads"] == 1
        });
    }
    let usage = lab.queue_status()["status"]["flavorsUsage"].take();
    assert_eq!(
        items(&usage).iter().map(|it| text(&it["resources"][0]["total"])).collect::<Vec<_>>(),
        ["1", "1"]
    );
}

#[test]
fn a_node_selector_or_affinity_skips_a_flavor() {
    let lab = Lab::two_tiers(json!({}));
    let selector = json!({"nodeSelector": {"tier": lab.own("regular")}});
    let not_spot = json!([{
        "matchExpressions": [{"key": "tier", "operator": "NotIn", "values": [lab.own("spot")]}],
    }]);
    let affinity = json!({
        "affinity": {
            "nodeAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": not_spot},
            },
        },
    });
    for (name, spec) in [("selector", selector), ("affinity", affinity)] {
        assert_eq!(lab.pod(name).cpu("1m").spec(spec).create().node(), "regular");
    }
    let nowhere = lab.pod("nowhere").spec(json!({"nodeSelector": {"tier": "none"}})).create();
    nowhere.waits("NoMatchingFlavor", "flavor spot does not match");
    assert!(nowhere.workloads().is_empty());
}

#[test]
fn a_flavors_usual_taints_are_opened_and_another_needs_the_pods_toleration() {
    let lab = Lab::new();
    let taint =
        |key: &str, value: &str| json!({"key": key, "value": value, "effect": "NoSchedule"});
    lab.flavor(
        "fenced",
        &[("tier", "fenced")],
        json!({"nodeTaints": [taint("team", &lab.own("x"))]}),
    );
    lab.node("fenced", "amd64", "", &[("tier", "fenced"), ("team", "x")]);
    let spec = json!({
        "nodeTaints": [taint(ADMISSION, ""), taint("tier", &lab.own("open")), taint("disk", &lab.own("ssd"))],
        "tolerations": [{"key": "disk", "operator": "Exists", "effect": "NoSchedule"}],
    });
    lab.flavor("open", &[("tier", "open")], spec);
    lab.node("open", "amd64", "", &[("tier", "open"), ("disk", "ssd")]);
    lab.queue(&["fenced", "open"], json!({}));

    let plain = lab.pod("plain").create();
    assert_eq!(plain.node(), "open");
    assert_eq!(
        plain.tolerations(),
        ["tier=open:NoSchedule", "disk=ssd:NoSchedule", "disk:NoSchedule", "admission:NoSchedule"]
    );
    let member =
        lab.pod("member").spec(json!({"tolerations": [{"key": "team", "operator": "Exists"}]}));
    assert_eq!(member.create().node(), "fenced");
}

#[test]
fn a_pod_that_draws_on_two_resource_groups_tolerates_both_flavors() {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.flavor("a100", &[("gpu", "a100")], json!({}));
    lab.node("both", "amd64", "", &[("tier", "spot"), ("gpu", "a100")]);
    lab.queue(&[], json!({
        "resourceGroups": [lab.group("cpu", 4, &["spot"]), lab.group("example.com/gpu", 1, &["a100"])],
    }));
    let with_gpu =
        |name| lab.pod(name).container(json!({"resources": {"limits": {"example.com/gpu": 1}}}));

    let pod = with_gpu("gpu").placed();
    assert_eq!(
        pod.tolerations(),
        ["gpu=a100:NoSchedule", "tier=spot:NoSchedule", "admission:NoSchedule"]
    );
    with_gpu("second").create().waits("Pending", "example.com/gpu");
    assert_eq!(lab.pod("cpu").create().node(), "spot");
}

#[test]
fn a_namespace_must_match_the_queues_selector() {
    let lab = Lab::two_tiers(json!({"namespaceSelector": {"matchLabels": {"team": "a"}}}));
    let pod = lab.pod("a").create();
    pod.waits("Pending", "namespace");
    lab.all("Namespace").merge(&lab.name, json!({"metadata": {"labels": {"team": "a"}}}));
    assert_eq!(pod.node(), "spot");
}

#[test]
fn a_resource_that_the_queue_does_not_cover_keeps_the_pod_waiting() {
    let lab = Lab::spot();
    lab.pod("a")
        .container(json!({"resources": {"requests": {"memory": "1Gi"}}}))
        .create()
        .waits("Pending", "memory");
}

/// Half of the spot quota is taken, and a pod that wants all of it is first in line.
fn behind_a_large_pod<'a>(lab: &'a Lab, strategy: &str) -> (Pod<'a>, Pod<'a>) {
    lab.tier("spot", "amd64");
    lab.queue(&["spot"], json!({"queueingStrategy": strategy}));
    lab.pod("running").cpu("500m").placed();
    (lab.pod("large").queued(), lab.pod("small").cpu("500m").create())
}

#[test]
fn best_effort_lets_a_small_pod_pass_a_large_one() {
    let lab = Lab::new();
    let (large, small) = behind_a_large_pod(&lab, "BestEffortFIFO");
    assert_eq!(small.node(), "spot");
    assert!(!large.is_released());
}

#[test]
fn strict_fifo_does_not() {
    let lab = Lab::new();
    let (large, small) = behind_a_large_pod(&lab, "StrictFIFO");
    small.waits("Pending", "");
    large.remove();
    assert_eq!(small.node(), "spot");
}

#[test]
fn preemption_takes_only_the_lowest_that_it_needs() {
    let lab = Lab::spot();
    let [lowest, middle] = [("lowest", 1), ("middle", 2)]
        .map(|(name, it)| lab.pod(name).cpu("500m").priority(it).placed());
    let high = lab.pod("high").cpu("500m").priority(3).create();
    lowest.terminating();
    lowest.remove();
    high.node();
    let equal = lab.pod("equal").cpu("500m").priority(2).queued();
    assert!(middle.is_untouched() && equal.is_untouched());
}

#[test]
fn a_burst_is_admitted_up_to_the_quota_and_no_further() {
    let lab = Lab::spot();
    let pods: Vec<_> = (0..16).map(|n| lab.pod(&format!("p{n}")).cpu("100m").create()).collect();
    let released =
        || lab.all("Pod").list().iter().filter(|it| it["spec"]["nodeName"].is_string()).count();
    until("ten pods to be placed", || released() >= 10);
    throughout("ten pods are placed", || released() == 10);
    pods.iter().for_each(Pod::remove);
    until("the quota to be free", || {
        lab.queue_status()["status"]["admittedWorkloads"] == 0
            && lab.all("Workload").list().is_empty()
    });
}
