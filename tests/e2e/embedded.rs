//! What only the embedded admitter does.

use crate::lab::*;

needs!(EmbeddedAdmitter);

#[test]
fn a_feature_that_it_lacks_is_refused_by_name_on_the_queue_and_the_pod() {
    let lab = Lab::two_tiers(json!({"fairSharing": {"weight": 2}}));
    let pod = lab.pod("a").create();
    pod.waits("Pending", "spec.fairSharing");
    // The queue's status is written apart from its Workloads', and may come later.
    lab.await_queue(false);
    assert_eq!(condition(&lab.queue_status(), "Active")["reason"], "Unsupported");
    lab.change_queue(json!({"fairSharing": null}));
    assert_eq!(pod.node(), "spot");
}

#[test]
fn queues_written_as_v1beta1_admit_and_kubectl_shows_their_status() {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.create("ClusterQueue", "queue", json!({}));
    let spec = json!({"namespaceSelector": {}, "resourceGroups": [lab.group("cpu", 1, &["spot"])]});
    Objects::new("ClusterQueue", "", "v1beta1").merge(&lab.own("queue"), json!({"spec": spec}));
    let local = json!({"spec": {"clusterQueue": lab.own("queue")}});
    Objects::new("LocalQueue", &lab.name, "v1beta1").try_create("queue", local).unwrap();
    lab.pod("running").placed();
    lab.pod("waiting").queued();

    let row = |target: String| {
        let table = lab.short(&kubectl(&format!("get {target} --no-headers")).unwrap());
        table.split_whitespace().take(5).collect::<Vec<_>>().join(" ")
    };
    until("the ClusterQueue's row", || {
        row(format!("cq {}", lab.own("queue"))) == "queue BestEffortFIFO True 1 1"
    });
    until("the LocalQueue's row", || {
        row(format!("localqueues.v1beta1.kueue.x-k8s.io -n {}", lab.name)) == "queue queue True 1 1"
    });
}

#[test]
fn a_workload_that_cannot_be_read_or_served_stalls_no_other() {
    let lab = Lab::spot();
    let pod_set = |name, cpu| {
        json!({
            "name": name,
            "template": {"spec": {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}},
        })
    };
    for (name, pod_sets) in [
        ("nonsense", json!([pod_set("a", "lots")])),
        ("partial", json!([merged(pod_set("a", "1"), json!({"minCount": 1}))])),
    ] {
        lab.create(
            "Workload",
            name,
            json!({"spec": {"queueName": "queue", "priority": 9, "podSets": pod_sets}}),
        );
    }
    assert_eq!(lab.pod("good").create().node(), "spot");
    until("the refusal", || {
        text(&condition(&lab.all("Workload").get("partial").unwrap(), "QuotaReserved")["message"])
            .contains("minCount")
    });
}
