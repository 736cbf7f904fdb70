//! A pod's life when nothing evicts it.

use crate::lab::*;

#[test]
fn a_pod_is_admitted_released_and_mirrored_until_it_succeeds() {
    let lab = Lab::spot();
    let pod = lab.pod("a").container(json!({"env": [{"name": "SECRET", "value": "x"}]})).create();
    assert_eq!(pod.node(), "spot");
    assert_eq!(pod.tolerations(), ["tier=spot:NoSchedule", "admission:NoSchedule"]);

    let workload = pod.workload();
    assert!(is(&workload, "Admitted"));
    assert_eq!(workload["metadata"]["labels"]["tollgate.dev/pod-uid"], pod.uid);
    assert_eq!(
        [pod.annotation("workload"), pod.annotation("flavors")],
        [&pod.workload_name(), "spot"]
    );
    assert!(!workload["spec"].to_string().contains("SECRET"));
    assert_eq!(pod.get()["metadata"]["finalizers"], Value::Null);

    pod.report("Running", true);
    pod.workload_that("is ready", |it| is(it, "PodsReady"));
    pod.report("Running", false);
    pod.workload_that("awaits recovery", |it| {
        condition(it, "PodsReady")["reason"] == "WaitForRecovery"
    });
    pod.report("Succeeded", false);
    let finished = pod.workload_that("is finished", |it| is(it, "Finished"));
    assert_eq!(condition(&finished, "Finished")["reason"], "Succeeded");
    pod.remove();
    until("the Workload to go", || lab.all("Workload").list().is_empty());
}

#[test]
fn a_waiting_pod_gives_the_admitters_reason_once_and_runs_when_quota_is_freed() {
    let lab = Lab::spot();
    let first = lab.pod("first").placed();
    let second = lab.pod("second").create();
    let message = second.waits("Pending", "insufficient unused quota for cpu in flavor spot");
    // If the admitter is slow, an Event without a reason comes first.
    let expected = format!("Normal Pending: {message}");
    assert_eq!(second.event(&expected), expected);
    let events = second.events();
    let described = kubectl(&format!("describe pod second -n {}", lab.name)).unwrap();
    assert!(described.contains("insufficient unused quota"), "{described}");

    second.change(json!({"metadata": {"annotations": {"poke": "1"}}}));
    assert_eq!(events.iter().filter(|it| **it == expected).count(), 1);
    throughout("there is no further Event", || second.events().len() == events.len());
    first.report("Failed", false);
    assert_eq!(second.node(), "spot");
    until("the condition to turn", || is(&second.get(), "tollgate.dev/Admitted"));
}

#[test]
fn a_pod_may_come_before_its_queue() {
    let lab = Lab::new();
    let pod = lab.pod("early").create();
    pod.waits("QueueNotReady", "LocalQueue queue");
    lab.tier("spot", "amd64");
    lab.queue(&["spot"], json!({}));
    assert_eq!(pod.node(), "spot");
}

#[test]
fn priority_comes_from_a_workload_priority_class_before_the_pods_own() {
    let lab = Lab::spot();
    let class_name = |workload: &Value| {
        let spec = &workload["spec"];
        lab.short(
            spec["priorityClassRef"]["name"].as_str().unwrap_or(text(&spec["priorityClassName"])),
        )
    };
    let plain = lab.pod("plain").cpu("1m").priority(7).placed().workload();
    assert_eq!((&plain["spec"]["priority"], class_name(&plain)), (&json!(7), "plain".into()));

    let labels = json!({QUEUE_LABEL: "queue", "kueue.x-k8s.io/priority-class": lab.own("urgent")});
    let pod = lab.pod("both").cpu("1m").priority(8).labels(labels).create();
    pod.waits("PriorityClassNotFound", "urgent");
    lab.create("WorkloadPriorityClass", "urgent", json!({"value": 99}));
    pod.node();
    assert_eq!(
        (&pod.workload()["spec"]["priority"], class_name(&pod.workload())),
        (&json!(99), "urgent".into())
    );
}

#[test]
fn kueues_queue_label_works_too_unless_kueue_has_marked_the_pod() {
    needs!(NoPodIntegration);
    let lab = Lab::spot();
    let label = "kueue.x-k8s.io/queue-name";
    let marked = lab
        .pod("marked")
        .labels(json!({label: "queue", "kueue.x-k8s.io/managed": "true"}))
        .create();
    assert_eq!(lab.pod("plain").labels(json!({label: "queue"})).create().node(), "spot");
    throughout("the marked pod is left alone", || {
        marked.workloads().is_empty() && marked.events().is_empty()
    });
}
