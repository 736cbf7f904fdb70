//! `tollgate snapshot`. It takes the whole cluster, so these tests need it to themselves.

use super::*;

needs!(WholeCluster);

#[test]
fn a_snapshot_has_no_secret_and_the_simulator_goes_on_from_it_as_the_cluster_does() {
    let _controller = Controller::start(&[]);
    let lab = crate::cohorts::pair();
    let secretive =
        json!({"env": [{"name": "KEY", "value": "swordfish"}], "args": ["--key=swordfish"]});
    lab.create("Secret", "key", json!({"stringData": {"key": "swordfish"}}));
    lab.publish("spot", "0600");
    let own =
        lab.pod("own").priority(9).container(secretive).annotation("note", "swordfish").placed();
    let borrower = lab.pod("borrower").placed();
    lab.pod("waiting").queued();
    let (code, snapshot) = command("snapshot", &[]);
    assert!(
        code == 0 && snapshot.contains("NodeFeature") && !snapshot.contains("swordfish"),
        "{snapshot}"
    );

    let owner = lab.pod("owner").labels(json!({QUEUE_LABEL: "other"}));
    let arrival = json!({"metadata": {"namespace": lab.name, "annotations": {"tollgate.dev/submit-at": "1m"}}});
    let file = format!("{}/{}.yaml", env!("CARGO_TARGET_TMPDIR"), lab.name);
    std::fs::write(&file, format!("{snapshot}---\n{}", merged(owner.manifest(), arrival))).unwrap();
    let report: Value =
        serde_json::from_str(&command("simulate", &["-f", &file, "--run-for=1h", "-ojson"]).1)
            .unwrap();
    let ours = items(&report["pods"]).iter().filter(|it| it["namespace"] == lab.name);
    let history: Vec<_> = ours
        .map(|it| format!("{} {} {}", text(&it["name"]), it["startedAt"], text(&it["outcome"])))
        .collect();
    assert_eq!(
        history,
        [
            "own 0 Succeeded",
            "borrower 0 Preempted",
            "waiting 3600 Succeeded",
            "owner 660 Succeeded"
        ]
    );

    owner.create();
    borrower.terminating();
    assert!(own.is_untouched());
    assert_eq!(command("snapshot", &[&lab.as_tenant()]), (2, String::new()));
}

#[test]
fn a_queue_that_is_full_of_kueues_jobs_is_full_in_a_snapshot() {
    needs!(RealKueue);
    let _controller = Controller::start(&[]);
    let lab = Lab::new();
    let tolerations = [ADMISSION, "tier"].map(|key| json!({"key": key, "operator": "Exists"}));
    lab.flavor("spot", &[("tier", "spot")], json!({"tolerations": tolerations}));
    lab.node("spot", "amd64", "", &[("tier", "spot")]);
    lab.queue(&["spot"], json!({}));
    let secretive = json!({"env": [{"name": "KEY", "value": "swordfish"}]});
    let pod = lab.pod("job").cpu("500m").unlabelled().container(secretive);
    let template = pod.spec(json!({"terminationGracePeriodSeconds": 0})).object;
    let spec = json!({"suspend": true, "parallelism": 2, "completions": 4, "template": template});
    let labels = json!({"kueue.x-k8s.io/queue-name": "queue"});
    lab.create("Job", "job", json!({"metadata": {"labels": labels}, "spec": spec}));
    let is_bound = |it: &Value| it["spec"]["nodeName"].is_string();
    until("the Job's pods to have nodes", || {
        lab.all("Pod").list().into_iter().filter(is_bound).count() == 2
    });
    lab.pod("waiting").queued();

    let (code, snapshot) = command("snapshot", &[]);
    lab.all("Job").delete("job", DeleteParams::background());
    assert!(code == 0 && snapshot.contains("kind: Configuration"), "{snapshot}");
    assert!(!snapshot.contains("swordfish"), "{snapshot}");
    let file = format!("{}/{}.yaml", env!("CARGO_TARGET_TMPDIR"), lab.name);
    std::fs::write(&file, snapshot).unwrap();
    let output = command("simulate", &["-f", &file, "--run-for=1h", "-ojson"]).1;
    let report: Value = serde_json::from_str(&output).unwrap();
    let ours = items(&report["pods"]).iter().filter(|it| it["namespace"] == lab.name);
    let starts = Vec::from_iter(ours.map(|it| it["startedAt"].clone()));
    assert_eq!(starts, [0, 0, 7200, 3600, 3600]);
}
