//! Valid pods that break a naive translation to Workloads, and invalid ones beside them.

use crate::lab::*;

#[test]
fn the_longest_names_work_wherever_they_are_cut() {
    let lab = Lab::spot();
    let long = |cut: &str, end: &str| format!("{}{cut}{}{end}", "a".repeat(47), "b".repeat(204));
    for name in [long(".", "1"), long(".", "2"), long("-", "1")] {
        assert!(lab.pod(&name).cpu("1m").placed().workload_name().len() <= 63);
    }
    lab.pod(&long(".", "3")).create().event("Normal Pending");
}

#[test]
fn a_name_reused_at_once_is_a_new_pod_with_its_own_workload() {
    let lab = Lab::spot();
    let mut pod = lab.pod("same").placed();
    for _ in 0..3 {
        pod.remove();
        pod = lab.pod("same").placed();
        assert_eq!(pod.workload()["metadata"]["uid"], pod.annotation("workload-uid"));
    }
    until("one Workload to be left", || lab.all("Workload").list().len() == 1);
    assert!(pod.is_untouched());
}

#[test]
fn duplicates_that_the_workload_crd_would_refuse_do_no_harm() {
    let lab = Lab::spot();
    let twice = |it: Value| json!([it, it]);
    let pod = lab
        .pod("a")
        .container(json!({
            "env": twice(json!({"name": "A"})),
            "ports": twice(json!({"containerPort": 80})),
        }))
        .spec(json!({
            "imagePullSecrets": twice(json!({"name": "s"})),
            "hostAliases": twice(json!({"ip": "192.0.2.1"})),
        }));
    assert_eq!(pod.create().node(), "spot");
}

#[test]
fn limits_alone_are_charged() {
    let lab = Lab::spot();
    let pod = lab
        .pod("a")
        .container(json!({"resources": {"requests": null, "limits": {"cpu": "700m"}}}))
        .placed();
    assert_eq!(charged_cpu(&pod), "700m");
}

#[test]
fn a_limit_ranges_low_default_does_not_strand_a_pod_that_set_its_own_limit() {
    let lab = Lab::spot();
    lab.create(
        "LimitRange",
        "low",
        json!({"spec": {"limits": [{"type": "Container", "default": {"cpu": "100m"}}]}}),
    );
    assert_eq!(
        charged_cpu(&lab.pod("a").container(json!({"resources": {"limits": {"cpu": 1}}})).placed()),
        "1"
    );
}

#[test]
fn the_largest_init_container_is_charged() {
    let lab = Lab::spot();
    assert_eq!(charged_cpu(&lab.pod("a").init_container(json!({})).cpu("100m").placed()), "1");
}

#[test]
fn a_pod_without_requests_is_released_towards_every_flavor_with_a_warning() {
    let lab = Lab::two_tiers(json!({}));
    let pod = lab.pod("idle").container(json!({"resources": null})).placed();
    assert_eq!(
        pod.tolerations(),
        ["tier=spot:NoSchedule", "tier=regular:NoSchedule", "admission:NoSchedule"]
    );
    pod.event("Warning NoFlavorAssigned");
}

#[test]
fn existing_tolerations_for_the_same_keys_are_kept_and_not_repeated() {
    let lab = Lab::spot();
    let with = |name, tolerations| {
        lab.pod(name).cpu("1m").spec(json!({"tolerations": tolerations})).placed().tolerations()
    };
    let others = json!([
        {"key": "tier", "value": "other", "effect": "NoSchedule"},
        {"key": ADMISSION, "operator": "Exists", "effect": "NoExecute"},
    ]);
    assert_eq!(
        with("others", others),
        [
            "tier=other:NoSchedule",
            "admission:NoExecute",
            "tier=spot:NoSchedule",
            "admission:NoSchedule"
        ]
    );
    assert_eq!(
        with("same", json!([{"key": "tier", "value": lab.own("spot")}])),
        ["tier=spot:", "admission:NoSchedule"]
    );
}

#[test]
fn what_kueue_cannot_accept_is_explained_on_the_pod_and_stalls_no_other() {
    let lab = Lab::spot();
    let refused = [
        (
            lab.pod("capitals").labels(json!({QUEUE_LABEL: "My_Queue"})).create(),
            "InvalidQueueName",
            "\"My_Queue\"",
        ),
        (lab.pod("empty").labels(json!({QUEUE_LABEL: ""})).create(), "InvalidQueueName", "\"\""),
        (lab.pod("huge").cpu("10E").create(), "RequestTooLarge", "cpu"),
    ];
    assert_eq!(lab.pod("good").create().node(), "spot");
    for (pod, reason, part) in &refused {
        pod.waits(reason, part);
        pod.event(&format!("Warning {reason}"));
        assert!(pod.workloads().is_empty());
    }
    refused[0].0.change(json!({"metadata": {"labels": {QUEUE_LABEL: "queue"}}}));
    refused[0].0.waits("Pending", "");
}

#[test]
fn a_workload_that_the_api_server_refuses_is_explained_and_retried() {
    let lab = Lab::spot();
    let count = "count/workloads.kueue.x-k8s.io";
    lab.create("ResourceQuota", "none", json!({"spec": {"hard": {count: 0}}}));
    until("the quota to be in force", || {
        lab.all("ResourceQuota").get("none").unwrap()["status"]["used"][count] == "0"
    });
    let pod = lab.pod("a").create();
    pod.waits("WriteRefused", "exceeded quota");
    lab.all("ResourceQuota").delete("none", Default::default());
    assert_eq!(pod.node(), "spot");
}

fn charged_cpu(pod: &Pod<'_>) -> Value {
    pod.workload()["status"]["admission"]["podSetAssignments"][0]["resourceUsage"]["cpu"].take()
}

#[test]
fn a_sidecar_is_charged_beside_the_main_container() {
    needs!(Kubernetes(1, 29));
    let lab = Lab::spot();
    let pod = lab.pod("a").cpu("300m").init_container(json!({"restartPolicy": "Always"})).placed();
    assert_eq!(charged_cpu(&pod), "600m");
}

#[test]
fn pod_level_resources_are_charged() {
    needs!(Kubernetes(1, 34), V1beta2);
    let lab = Lab::spot();
    let resources = json!({"resources": {"requests": {"cpu": "800m"}}});
    assert_eq!(charged_cpu(&lab.pod("a").cpu("100m").spec(resources).placed()), "800m");
}
