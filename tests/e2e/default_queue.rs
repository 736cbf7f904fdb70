//! The namespace label `tollgate.dev/default-queue`.

use crate::lab::*;

#[test]
fn pods_that_name_no_queue_share_the_default_and_cannot_leave_it() {
    let lab = Lab::spot();
    lab.named_queue("other", &["spot"], json!({}));
    let early = lab.pod("early").unlabelled().create();
    lab.default_queue(Some("queue"));
    assert_eq!((early.node(), early.queue()), ("spot".into(), "queue".into()));
    let own = lab.pod("own").labels(json!({QUEUE_LABEL: "other"})).placed();
    assert_eq!(own.workload()["spec"]["queueName"], "other");

    let late = lab.pod("late").unlabelled().queued();
    late.change(json!({"metadata": {"labels": null}}));
    until("the label to come back", || late.queue() == "queue");
    early.remove();
    assert_eq!(late.node(), "spot");
}

#[test]
fn waiting_pods_follow_a_change_of_default_and_keep_their_queue_when_it_goes() {
    let lab = Lab::spot();
    lab.default_queue(Some("No_Such"));
    let first = lab.pod("first").unlabelled().create();
    first.waits("InvalidQueueName", "");
    lab.default_queue(Some("queue"));
    assert_eq!(first.node(), "spot");

    let second = lab.pod("second").unlabelled().queued();
    lab.default_queue(Some("missing"));
    second.waits("QueueNotReady", "missing");
    assert_eq!(first.queue(), "queue");

    lab.default_queue(None);
    lab.named_queue("missing", &["spot"], json!({}));
    assert_eq!(second.node(), "spot");
    let third = lab.pod("third").unlabelled().create();
    throughout("a new pod is not queued", || third.queue().is_empty());
}

#[test]
fn pods_that_have_a_node_or_that_kueue_may_charge_are_not_touched() {
    let lab = Lab::spot();
    lab.default_queue(Some("queue"));
    lab.pod("bound").unlabelled().spec(json!({"nodeName": lab.own("spot")})).create();
    lab.pod("marked").unlabelled().annotation("kueue.x-k8s.io/workload", "w").create();
    let template = lab.pod("job").unlabelled().object;
    lab.create("Job", "job", json!({"spec": {"template": template}}));
    let spared = eventually("the Job's pod", || Some(lab.pods()).filter(|it| it.len() == 3));
    lab.pod("last").unlabelled().placed();
    assert!(spared.iter().all(|it| it.queue().is_empty() && it.workloads().is_empty()));
    lab.all("Job").delete("job", kube::api::DeleteParams::background());
}

#[test]
fn no_other_namespaces_unlabelled_pods_are_fetched() {
    needs!(AuditLog);
    let (lab, other) = (Lab::spot(), Lab::spot());
    let bystander = other.pod("a").unlabelled().create();
    lab.default_queue(Some("queue"));
    lab.pod("a").unlabelled().placed();
    assert_eq!(bystander.queue(), "");

    let log = std::fs::read_to_string(setting("AUDIT_LOG")).unwrap();
    let entries = log.lines().filter_map(|it| serde_json::from_str::<Value>(it).ok());
    let unlabelled =
        entries.filter(|it| text(&it["requestURI"]).contains("labelSelector=%21kueue"));
    let namespaces = Vec::from_iter(unlabelled.map(|it| it["objectRef"]["namespace"].clone()));
    assert!(namespaces.contains(&json!(lab.name)));
    assert!(!namespaces.contains(&json!(other.name)) && !namespaces.contains(&Value::Null));
}
