//! A pod's life when nothing evicts it.

use kube::api::DeleteParams;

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
    assert_eq!(second.event("Normal Pending"), format!("Normal Pending: {message}"));
    let described = kubectl(&format!("describe pod second -n {}", lab.name)).unwrap();
    assert!(described.contains("insufficient unused quota"), "{described}");

    second.change(json!({"metadata": {"annotations": {"poke": "1"}}}));
    throughout("there is one Event", || second.events().len() == 1);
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
fn no_workload_outlives_its_pod_even_after_an_orphaning_delete() {
    let lab = Lab::spot();
    let (running, waiting) = (lab.pod("running").placed(), lab.pod("waiting").create());
    waiting.workload();
    waiting.remove();
    until("one Workload to be left", || lab.all("Workload").list().len() == 1);

    // The garbage collector strips the owner and leaves the rest to us.
    lab.all("Pod").delete("running", DeleteParams::orphan());
    until("the owner to be stripped", || running.workloads().is_empty());
    throughout("a terminating pod keeps its quota", || {
        lab.all("Workload").list().iter().any(|it| !is(it, "Finished"))
    });
    running.remove();
    until("the orphan to go", || lab.all("Workload").list().is_empty());
    lab.pod("next").placed();
}

#[test]
fn removing_the_label_dequeues_a_waiting_pod_and_frees_no_running_one() {
    let lab = Lab::spot();
    let (running, waiting) = (lab.pod("running").placed(), lab.pod("waiting").create());
    waiting.workload();
    for pod in [&running, &waiting] {
        pod.change(json!({"metadata": {"labels": null}}));
    }
    until("the waiting pod's Workload to go", || waiting.workloads().is_empty());
    throughout("the running pod is charged", || {
        running.workloads().iter().any(|it| is(it, "Admitted"))
    });
    running.report("Succeeded", false);
    running.workload_that("is finished", |it| is(it, "Finished"));
}

#[test]
fn a_running_pod_whose_workload_is_deleted_is_charged_again_and_not_killed() {
    let lab = Lab::spot();
    let pod = lab.pod("running").placed();
    lab.change_queue(json!({"stopPolicy": "Hold"}));
    lab.await_queue(false);
    lab.all("Workload").delete(&pod.workload_name(), DeleteParams::default());
    pod.waits("RunningWithoutQuota", "on node spot");
    lab.change_queue(json!({"stopPolicy": "None"}));
    let again = pod.workload_that("is admitted", |it| is(it, "Admitted"));
    until("the new admission to be recorded", || {
        again["metadata"]["uid"] == pod.annotation("workload-uid")
    });
    assert!(pod.is_untouched());
}

#[test]
fn a_replica_sets_pods_each_get_a_workload_and_a_daemon_sets_none() {
    let lab = Lab::spot();
    for (kind, name, extra) in
        [("DaemonSet", "daemon", json!({})), ("ReplicaSet", "replica", json!({"replicas": 2}))]
    {
        let labels = json!({QUEUE_LABEL: "queue", "app": name});
        let tolerations =
            if kind == "DaemonSet" { json!([{"operator": "Exists"}]) } else { Value::Null };
        let template = lab
            .pod(name)
            .cpu("500m")
            .labels(labels.clone())
            .spec(json!({"restartPolicy": "Always", "tolerations": tolerations}));
        let spec = json!({"selector": {"matchLabels": labels}, "template": template.object});
        lab.create(kind, name, json!({"spec": merged(spec, extra)}));
    }
    let pods = eventually("three pods", || Some(lab.all("Pod").list()).filter(|it| it.len() == 3));
    let pods: Vec<_> = pods.iter().map(|it| Pod::of(&lab, it)).collect();
    pods.iter().for_each(|it| assert_eq!(it.node(), "spot"));
    assert_eq!(pods.iter().map(|it| it.workloads().len()).collect::<Vec<_>>(), [0, 1, 1]);
    lab.all("DaemonSet").delete("daemon", DeleteParams::orphan());
    lab.all("ReplicaSet").delete("replica", DeleteParams::orphan());
}

/// Where Kueue's own pod integration does not claim its label.
mod unclaimed {
    use super::*;

    #[test]
    fn kueues_queue_label_works_too_unless_kueue_has_marked_the_pod() {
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
}
