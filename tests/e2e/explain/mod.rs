//! `tollgate explain POD`: each cause, and wherever a fix is a command, that it works.

pub mod drafts;

use std::collections::BTreeSet;

use crate::lab::{answer::Answer, controller::*, registry::*, *};

needs!(Cli, Nfd);

#[track_caller]
fn explained<'a>(lab: &'a Lab, words: &[&str], cause: Option<&str>) -> Answer<'a> {
    let answer = lab.ask(&[&["explain"], words].concat(), |it| it["cause"].as_str() == cause);
    let prose =
        answer.printed.lines().filter(|it| !it.contains("kubectl ") && !it.contains("tollgate "));
    assert!(prose.clone().all(|it| it.chars().count() <= 80), "{}", answer.printed);
    answer
}

#[track_caller]
pub fn blocked<'a>(lab: &'a Lab, pod: &str, cause: &str) -> Answer<'a> {
    let answer = explained(lab, &[pod], Some(cause));
    assert_eq!((answer.code, text(&answer.json()["runs"])), (1, "No"));
    assert_eq!(items(&answer.json()["steps"]).last().unwrap()["state"], "Blocked");
    answer
}

#[test]
fn a_running_pod_has_its_path_told_in_a_stable_shape() {
    let lab = Lab::spot();
    lab.pod("a").placed().report("Running", true);
    let answer = explained(&lab, &["pod/a"], None);
    answer.says(&["Pod ns/a is running on node spot.", "to flavor spot"]);
    let keys: Vec<_> = answer.json().as_object().unwrap().keys().collect();
    let shape = "cause estimate fixes forecast kind name namespace quota runs steps summary unseen";
    assert_eq!(BTreeSet::from_iter(keys.iter().map(|it| it.as_str())), shape.split(' ').collect());
    assert_eq!(
        (answer.code, answer.at("/runs"), answer.at("/unseen")),
        (0, json!("Yes"), json!([]))
    );
    assert_eq!(command("explain", &["b", "-n", &lab.name]), (2, String::new()));
}

#[test]
fn no_queue_label() {
    let lab = Lab::spot();
    let pod = lab.pod("a").labels(json!({"tollgate.dev/qeue": "queue"})).create();
    blocked(&lab, "a", "NoQueueLabel").says(&["tollgate.dev/qeue looks like a slip"]).fix();
    assert_eq!(pod.node(), "spot");
}

#[test]
fn no_such_local_queue() {
    let lab = Lab::spot();
    lab.create("LocalQueue", "batch", json!({"spec": {"clusterQueue": "absent"}}));
    let pod = lab.pod("a").labels(json!({QUEUE_LABEL: "qeueu"})).create();
    blocked(&lab, "a", "NoSuchQueue").says(&["Did you mean queue?"]).fix();
    assert_eq!(pod.node(), "spot");
}

#[test]
fn a_stopped_queue_of_either_kind() {
    let lab = Lab::spot();
    lab.change_queue(json!({"stopPolicy": "Hold"}));
    lab.all("LocalQueue").merge("queue", json!({"spec": {"stopPolicy": "HoldAndDrain"}}));
    lab.await_queue(false);
    let pod = lab.pod("a").create();
    blocked(&lab, "a", "QueueStopped")
        .says(&["LocalQueue queue has stopPolicy: HoldAndDrain"])
        .fix();
    blocked(&lab, "a", "QueueStopped").says(&["ClusterQueue queue has stopPolicy: Hold"]).fix();
    assert_eq!(pod.node(), "spot");
}

#[test]
fn an_inactive_queue_and_one_that_does_not_select_the_namespace() {
    let lab = Lab::new();
    lab.queue(&["spot"], json!({"namespaceSelector": {"matchLabels": {"team": "other"}}}));
    lab.pod("a").create();
    blocked(&lab, "a", "QueueInactive").says(&["ResourceFlavor spot"]);
    lab.tier("spot", "amd64");
    blocked(&lab, "a", "NamespaceNotSelected").says(&["namespaceSelector: {}"]);
}

#[test]
fn quota_used_asked_by_whom_and_the_place_in_line() {
    let lab = Lab::spot();
    lab.pod("holder").cpu("750m").priority(9).placed();
    lab.pod("a").cpu("500m").queued();
    lab.pod("ahead").priority(5).queued();
    let answer = blocked(&lab, "a", "WaitingForQuota");
    answer.says(&[
        "Number 2 of 2 in line",
        "asks for 500m cpu, with 750m of 1 in use: 750m by Pod ns/holder",
        "nominalQuota: 1250m",
    ]);
    assert_eq!(
        answer.at("/quota"),
        json!([{"flavor": "spot", "resource": "cpu", "asked": "500m", "used": "750m", "quota": "1"}])
    );
    lab.pod("large").cpu("2").queued();
    blocked(&lab, "large", "ExceedsQuota").says(&["asks for 2 cpu, and the whole quota is 1"]);
}

#[test]
fn an_image_by_flavor_and_node_class() {
    needs!(Registry);
    let lab = Lab::two_tiers(json!({}));
    lab.node("old", "amd64", "legacy", &[("tier", "spot")]);
    lab.publish("spot", "nvme");
    lab.publish("old", "floppy");
    let pod = lab.pod("a").image(&push_needing(&lab.name, "rdma")).create();
    pod.waits("IncompatibleImage", "");
    blocked(&lab, "a", "IncompatibleImage").says(&[
        "Flavor spot: known to run on 0 of 1 node. On spot,",
        "Flavor spot, class legacy: known to run on 0 of 1 node",
        "rdma",
        "Flavor regular: known to run on 0 of 1 node",
        "arm64",
    ]);
}

#[test]
fn a_mixed_class() {
    needs!(Registry);
    let lab = Lab::spot();
    lab.node("arm", "arm64", "", &[("tier", "spot")]);
    let pod = lab.pod("a").image(&push(&lab.name, &["arm64"])).create();
    blocked(&lab, "a", "MixedNodeClass").says(&["known to run on 1 of 2 nodes"]).fix();
    assert_eq!(pod.node(), "arm");
}

#[test]
fn an_incomplete_group() {
    let lab = Lab::spot();
    lab.pod("a").cpu("100m").in_group("g", 3).create();
    lab.pod("b").cpu("100m").in_group("g", 3).create();
    blocked(&lab, "a", "GroupIncomplete").says(&["2 of", "3"]).fix();
}

#[test]
fn a_scheduler_name_that_nothing_serves() {
    let lab = Lab::spot();
    let pod = lab.pod("a").scheduled_by("absent").create();
    blocked(&lab, "a", "NoScheduler")
        .says(&["No scheduler called absent", "tollgate bind a spot"])
        .fix();
    assert_eq!(pod.node(), "spot");
}

#[test]
fn admitted_but_no_node_fits() {
    let lab = Lab::spot();
    for name in ["full", "packed"] {
        lab.node(name, "amd64", "", &[("tier", "spot")]);
        let resident = lab.pod(name).labels(json!({})).cpu("64");
        resident.spec(json!({"nodeName": lab.own(name)})).create();
    }
    let taints = lab.all("Node").get(&lab.own("spot")).unwrap()["spec"]["taints"].take();
    lab.change_node("spot", json!({"unschedulable": true}));
    let pod = lab.pod("a").create();
    let answer = blocked(&lab, "a", "NoNodeFits");
    answer
        .says(&[
            "is admitted, but no node fits it",
            "2 nodes: too little cpu free for a request of 1 (full, packed)",
            "1 node: the node is cordoned (spot)",
        ])
        .fix();
    lab.change_node("spot", json!({"taints": taints}));
    assert_eq!(pod.node(), "spot");
}

#[test]
fn bound_without_admission() {
    let lab = Lab::spot();
    lab.pod("holder").placed();
    let on_spot = || json!({"nodeName": lab.own("spot")});
    lab.pod("queued").spec(on_spot()).create();
    blocked(&lab, "queued", "BoundWithoutAdmission").says(&["without nodeName"]);
    lab.pod("unqueued").labels(json!({})).spec(on_spot()).create();
    blocked(&lab, "unqueued", "BoundWithoutAdmission").says(&["no quota is charged"]);
}

#[test]
fn the_mirror_of_a_static_pod() {
    let lab = Lab::spot();
    let mirror = lab.pod("a").annotation("kubernetes.io/config.mirror", "hash");
    mirror.spec(json!({"nodeName": lab.own("spot")})).create();
    let answer = explained(&lab, &["a"], Some("StaticPod"));
    assert_eq!(answer.says(&["staticPodPath of node spot"]).code, 0);
}

#[test]
fn preempted_and_gone() {
    let lab = Lab::spot();
    let victim = lab.pod("victim").placed();
    lab.pod("urgent").priority(9).create();
    victim.terminating();
    blocked(&lab, "victim", "Preempted").says(&["and is stopping"]);
    victim.remove();
    blocked(&lab, "victim", "Preempted").says(&[
        "and is gone",
        "Pod ns/urgent",
        "tollgate.dev/resubmit: \"true\"",
    ]);
}

#[test]
fn a_tenant_gets_the_same_causes_and_is_told_what_was_not_seen() {
    needs!(Registry);
    let lab = Lab::spot();
    let tenant = lab.as_tenant();
    lab.pod("holder").placed();
    lab.pod("short").queued();
    lab.pod("lost").labels(json!({QUEUE_LABEL: "qeue"})).create();
    lab.pod("arm").image(&push(&lab.name, &["arm64"])).create();
    for (pod, cause, part) in [
        ("holder", None, "on node spot"),
        ("short", Some("WaitingForQuota"), "quota is held by Pod ns/holder"),
        ("lost", Some("NoSuchQueue"), "Did you mean queue?"),
        ("arm", Some("IncompatibleImage"), "amd64"),
    ] {
        let answer = explained(&lab, &[pod, &tenant], cause);
        answer.says(&[part, "Not seen, for lack of permission: nodes,", "ClusterQueues"]);
        assert_eq!(answer.at("/unseen/0"), json!({"what": "Nodes", "why": "forbidden"}));
    }
}

#[test]
fn text_from_the_cluster_reaches_neither_the_terminal_nor_the_shell() {
    needs!(Registry);
    let lab = Lab::spot();
    let event = json!({
        "involvedObject": {"kind": "Pod", "namespace": lab.name, "name": "gone", "uid": "1"},
        "reason": "Preempted",
        "message": "by \u{1b}[2J\u{9b}31m nobody",
        "lastTimestamp": jiff::Timestamp::now(),
    });
    lab.create("Event", "forged", event);
    let answer = blocked(&lab, "gone", "Preempted");
    assert!(answer.says(&["[2J"]).printed.chars().all(|it| it == '\n' || !it.is_control()));

    let image = format!("{}/a:1;$(false)'`", address());
    let file = drafts::file(&lab, &[lab.pod("a").image(&image).manifest()]);
    let answer = explained(&lab, &["-f", &file, "--on-unknown=hold"], Some("UnknownCompatibility"));
    let line = text(&answer.json()["fixes"][0]["command"]);
    let registries = ["allowed", "insecure"].map(|it| format!("--{it}-registry={}", address()));
    assert_eq!(
        shlex::split(line).unwrap(),
        ["tollgate", "check", &image, &registries[0], &registries[1]]
    );
}

#[test]
fn the_registries_that_may_be_contacted_are_those_of_the_leader() {
    needs!(Registry);
    let lab = Lab::spot();
    let draft = lab.pod("a").image(&push(&lab.name, &["s390x"]));
    let file = drafts::file(&lab, &[draft.manifest()]);
    let mut bare = std::process::Command::new(program());
    let output = bare.args(["-n", &lab.name, "explain", "-f", &file, "-ojson"]).output().unwrap();
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(answer["cause"], "IncompatibleImage", "{answer}");
}

#[test]
fn a_foreign_gate() {
    needs!(Kubernetes(1, 27));
    let lab = Lab::spot();
    let gates = json!([{"name": GATE}, {"name": "example.com/approval"}]);
    let pod = lab.pod("a").spec(json!({"schedulingGates": gates})).create();
    blocked(&lab, "a", "ForeignGate").says(&["example.com/approval"]).fix();
    assert_eq!(pod.node(), "spot");
}

#[test]
fn an_admission_check() {
    needs!(RealKueue);
    let lab = crate::kueue::checked();
    lab.pod("a").create();
    blocked(&lab, "a", "AdmissionChecksPending").says(&["check is Pending"]).fix();
}

#[test]
fn claimed_by_kueue() {
    needs!(RealKueue, PodIntegration);
    let lab = Lab::spot();
    lab.pod("a").labels(json!({"kueue.x-k8s.io/queue-name": "queue"})).create();
    blocked(&lab, "a", "ClaimedByKueue").says(&["tollgate.dev/queue: queue"]);
}
