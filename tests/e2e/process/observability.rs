//! Metrics and logs.

use kube::api::Patch;

use super::*;

#[test]
fn metrics_follow_the_pods_and_include_all_that_the_alerts_and_the_dashboard_use() {
    let lab = Lab::spot();
    let controller = Controller::start(&[NO_LEASE]);
    let low = lab.pod("low").placed();
    lab.pod("held").image(&registry::push(&lab.name, &["s390x"])).create();
    lab.pod("named").cpu("2").spec(json!({"nodeName": lab.own("spot")})).create();
    lab.pod("high").priority(100).create();
    low.terminating();
    for line in [
        r#"pods{state="held",reason="IncompatibleImage"} 1"#,
        r#"pods{state="terminating",reason="Preempted"} 1"#,
        r#"pods{state="waiting",reason="Pending"} 1"#,
        r#"preemptions_total{outcome="deleted"} 1"#,
        r#"verdicts_total{verdict="Compatible"} 1"#,
        r#"verdicts_total{verdict="Incompatible"} 1"#,
        r#"errors_total{source="watch"} 0"#,
        r#"registry_requests_total{outcome="throttled"} 0"#,
        "time_to_release_seconds_count 1",
    ] {
        controller.shows(&format!("tollgate_{line}"));
    }

    let page = eventually("the usage counters", || {
        Some(controller.page("--metrics-addr", "metrics")).filter(|it| it.contains("since="))
    });
    let usage =
        ["resource_seconds_total{", "tollgate_queue_wait_seconds", "tollgate_nominal_quota"];
    let mut others = page.lines().filter(|line| !usage.iter().any(|it| line.contains(it)));
    assert!(!others.any(|it| it.contains(&lab.name)) && !page.contains("127.0.0.1"), "{page}");
    for file in ["alerts.yaml", "dashboard.json"] {
        let text = std::fs::read_to_string(format!("config/monitoring/{file}")).unwrap();
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        let names: Vec<_> = words.filter(|it| it.starts_with("tollgate_")).collect();
        assert!(names.len() > 5);
        for name in names {
            let is_served = page.lines().any(|it| it.split([' ', '{']).next() == Some(name));
            assert!(is_served, "{file} uses {name}");
        }
    }
}

#[test]
fn a_pod_that_sheds_its_label_and_its_workload_is_counted_for_as_long_as_it_runs() {
    let lab = Lab::spot();
    let controller = Controller::start(&[NO_LEASE]);
    let pod = lab.pod("a").placed();
    let workload = pod.workload_name();
    pod.change(json!({"metadata": {"labels": null}}));
    lab.all("Workload").delete(&workload, DeleteParams::default());
    let line = r#"tollgate_bypassing_pods{reason="AdmissionLost"} 1"#;
    controller.shows(line);
    throughout("it is counted", || controller.has_metric(line));
    pod.remove();
    until("it to be forgotten", || !controller.has_metric(line));
}

#[test]
fn json_logs_are_one_object_a_line_and_hold_no_token_or_environment() {
    let lab = Lab::spot();
    let controller = Controller::start(&[NO_LEASE, "--log-format=json", "--log-level=debug"]);
    let secret = json!({"env": [{"name": "PASSWORD", "value": "swordfish"}]});
    let low = lab.pod("low").returning().container(secret).placed();
    lab.pod("odd").cpu("1m").image("two\nlines\u{1b}[31m").priority(100).create();
    low.terminating();
    low.remove();
    low.successor().event("Normal Resubmitted");

    let log = controller.log.lock().clone();
    let lines: Vec<Value> = log.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
    let pod = format!("{}/low", lab.name);
    assert!(lines.iter().any(|it| it["message"] == "released" && it["pod"] == pod), "{log}");
    // Every ServiceAccount token is a JWT.
    assert!(!log.contains("eyJ") && !log.contains("swordfish"), "{log}");
}

#[test]
fn a_nodes_heartbeat_wakes_no_pod_and_a_new_label_does() {
    let lab = Lab::spot();
    let controller = Controller::start(&[NO_LEASE]);
    lab.pod("waiting").cpu("9").create().event("Normal Pending");
    let looks = || {
        let page = controller.page("--metrics-addr", "metrics");
        page.lines().find(|it| it.starts_with("tollgate_reconciles_total")).unwrap().to_owned()
    };
    let (nodes, name, mut year) = (lab.all("Node"), lab.own("spot"), 2030);
    // Tried again, as the count includes pods that earlier tests have left behind.
    let at_rest = eventually("a heartbeat after which no pod is looked at", || {
        year += 1;
        let (before, time) = (looks(), format!("{year}-01-01T00:00:00Z"));
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": time});
        let heartbeat = json!({"status": {"conditions": [ready]}});
        nodes.patch_status(&name, Patch::Merge(heartbeat)).unwrap();
        std::thread::sleep(std::time::Duration::from_secs(1));
        (looks() == before).then_some(before)
    });
    controller.shows("tollgate_backlog 0");
    nodes.merge(&name, json!({"metadata": {"labels": {"new": "label"}}}));
    until("the pod to be looked at", || looks() != at_rest);
}
