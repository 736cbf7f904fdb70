//! Deleted pods that ask to come back.

use crate::lab::*;

pub fn is_saved(pod: &Pod<'_>) -> bool {
    let copies = Objects::new("PodTemplate", "tollgate-system", "");
    copies.get(&format!("resubmit-{}", pod.uid)).is_some()
}

/// A pod that asks to return and is terminating, and its preemptor.
pub fn displaced(lab: &Lab) -> (Pod<'_>, Pod<'_>) {
    let own =
        json!({"tolerations": [{"key": "mine", "operator": "Exists", "effect": "NoSchedule"}]});
    let low =
        lab.pod("low").returning().spec(own).container(json!({"args": ["$(A) \"b\""]})).placed();
    let high = lab.pod("high").priority(100).create();
    low.terminating();
    assert!(is_saved(&low));
    (low, high)
}

#[test]
fn a_pod_comes_back_under_its_name_as_it_was_submitted_and_queues_again() {
    let lab = Lab::spot();
    let (low, high) = displaced(&lab);
    let before = low.get();
    low.remove();
    let again = low.successor();
    again.event("Normal Resubmitted");
    again.waits("Pending", "");
    assert_eq!(again.tolerations(), ["mine:NoSchedule"]);
    assert_eq!(again.get()["spec"]["containers"], before["spec"]["containers"]);
    assert_eq!(again.annotation("resubmitted-from"), low.uid);
    for of_a_release in ["workload", "workload-uid", "flavors", "released-at", "image-verdict"] {
        assert_eq!(again.annotation(of_a_release), "");
    }
    until("the copy to go", || !is_saved(&low));

    high.remove();
    assert_eq!(again.node(), "spot");
    again.remove();
    throughout("a pod that its owner deleted stays away", || lab.pods().is_empty());
}

#[test]
fn removing_the_annotation_calls_it_off() {
    let lab = Lab::spot();
    let (low, _) = displaced(&lab);
    low.change(json!({"metadata": {"annotations": {"tollgate.dev/resubmit": null}}}));
    until("the copy to go", || !is_saved(&low));
    low.remove();
    throughout("it stays away", || lab.pods().len() == 1);
}

#[test]
fn a_pod_that_the_api_server_refuses_is_kept_and_tried_again() {
    let lab = Lab::spot();
    let (low, _) = displaced(&lab);
    lab.create("ResourceQuota", "none", json!({"spec": {"hard": {"pods": 0}}}));
    until("the quota to be in force", || {
        lab.all("ResourceQuota").get("none").unwrap()["status"]["used"].is_object()
    });
    low.remove();
    assert!(low.event("Warning NotResubmitted").contains("exceeded quota"));
    lab.all("ResourceQuota").delete("none", Default::default());
    low.successor();
}

#[test]
fn the_copy_leaves_out_what_other_controllers_wrote_on_the_old_pod() {
    let lab = Lab::spot();
    let low = lab.pod("low").returning().annotation("example.com/own", "kept").placed();
    let write = |manager, key: &str| {
        let metadata = json!({"labels": {key: "1"}, "annotations": {key: "1"}});
        lab.all("Pod").merge_as(manager, "low", json!({"metadata": metadata}));
    };
    write("network-plugin", "example.com/address");
    write("kubectl-annotate", "example.com/by-hand");
    write("kubectl-annotate", "k8s.ovn.org/pod-networks");
    lab.pod("high").priority(100).create();
    low.terminating();
    low.remove();
    let metadata = low.successor().get()["metadata"].take();
    let foreign = |map: &str| {
        let keys = metadata[map].as_object().unwrap().keys();
        Vec::from_iter(keys.filter(|it| !it.starts_with("tollgate.dev/")).map(String::as_str))
    };
    let mut annotations = foreign("annotations");
    annotations.sort_unstable();
    assert_eq!(annotations, ["example.com/by-hand", "example.com/own"]);
    assert_eq!(foreign("labels"), ["example.com/by-hand"]);
}

#[test]
fn after_a_drain_a_pod_that_never_ran_is_still_first_in_line() {
    let lab = Lab::spot();
    lab.change_node("spot", json!({"unschedulable": true}));
    let first = lab.pod("first").returning().create();
    until("its release", || first.is_released());
    // Times have whole seconds.
    first.workload_that("is admitted", |it| is(it, "Admitted"));
    std::thread::sleep(std::time::Duration::from_millis(1100));
    let second = lab.pod("second").queued();

    lab.change_queue(json!({"stopPolicy": "HoldAndDrain"}));
    let again = first.successor();
    let inherited: Value = serde_json::from_str(&again.annotation("resubmission")).unwrap();
    assert_eq!(inherited, json!({"count": 1, "backOffSeconds": 5}));
    again.workload_that("has its place", |it| is(it, "Evicted"));
    lab.change_node("spot", json!({"unschedulable": false}));
    lab.change_queue(json!({"stopPolicy": "None"}));
    assert_eq!(again.node(), "spot");
    assert!(!second.is_released());
}

#[test]
fn a_pod_comes_back_from_a_nodes_drain_even_if_it_is_gone_at_once() {
    needs!(Kubernetes(1, 26));
    let lab = Lab::spot();
    let pod = lab.pod("a").returning().spec(json!({"terminationGracePeriodSeconds": 0})).placed();
    pod.report("Running", true);
    lab.all("Pod").evict("a");
    assert_eq!(pod.successor().node(), "spot");
}

#[test]
fn a_pod_comes_back_when_its_node_is_gone() {
    needs!(Kubernetes(1, 26));
    let lab = Lab::spot();
    let pod = lab.pod("a").returning().placed();
    pod.report("Running", true);
    lab.node("new", "amd64", "", &[("tier", "spot")]);
    lab.all("Node").delete(&lab.own("spot"), Default::default());
    // Kubernetes collects a lost node's pods after 40 to 80 s.
    std::thread::sleep(std::time::Duration::from_secs(40));
    assert_eq!(pod.successor().node(), "new");
}

#[test]
fn selectors_that_the_api_server_filled_in_from_label_keys_are_not_filled_in_twice() {
    needs!(Kubernetes(1, 31));
    let lab = Lab::spot();
    let term = |keys: &str| json!({"topologyKey": "lab", "labelSelector": {"matchLabels": {"x": "y"}}, keys: [QUEUE_LABEL]});
    let spread = json!({"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"});
    let spec = json!({
        "topologySpreadConstraints": [merged(term("matchLabelKeys"), spread)],
        "affinity": {"podAntiAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": [term("matchLabelKeys")],
            "preferredDuringSchedulingIgnoredDuringExecution": [
                {"weight": 1, "podAffinityTerm": term("mismatchLabelKeys")},
            ],
        }},
    });
    let low = lab.pod("low").returning().spec(spec).placed();
    lab.pod("high").priority(100).create();
    let before = low.terminating();
    low.remove();
    let after = low.successor().get();
    for field in ["affinity", "topologySpreadConstraints"] {
        assert_eq!(after["spec"][field], before["spec"][field]);
    }
}
