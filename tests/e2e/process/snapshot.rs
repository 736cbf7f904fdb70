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
