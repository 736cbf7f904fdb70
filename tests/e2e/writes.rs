//! What a pod costs the API server, counted in its audit log.

use crate::lab::*;

needs!(AuditLog);

/// Tollgate's writes in the lab's namespace, failed ones too, without the embedded admitter's and
/// the namespace's estimates.
fn writes(lab: &Lab) -> Vec<String> {
    let log = std::fs::read_to_string(setting("AUDIT_LOG")).unwrap();
    let lines = log.lines().filter(|it| it.contains(&lab.name));
    // The last line may be only half written.
    let entries = lines.filter_map(|it| serde_json::from_str::<Value>(it).ok());
    let ours = entries.filter(|it| {
        it["verb"] != "get"
            && !text(&it["objectRef"]["resource"]).ends_with("queues")
            && it["objectRef"]["name"] != "tollgate-estimates"
            && !text(&it["requestURI"]).contains("fieldManager=kueue-admission")
    });
    let describe = |it: Value| {
        let target = &it["objectRef"];
        format!(
            "{} {} {}",
            text(&it["verb"]),
            text(&target["resource"]),
            text(&target["subresource"])
        )
        .trim()
        .into()
    };
    ours.map(describe).collect()
}

#[test]
fn a_pod_admitted_at_once_costs_two_writes_and_four_over_its_life() {
    let lab = Lab::spot();
    lab.await_queue(true);
    let pod = lab.pod("a").placed();
    throughout("there are two writes", || writes(&lab) == ["create workloads", "patch pods"]);

    pod.report("Running", true);
    pod.workload_that("is ready", |it| is(it, "PodsReady"));
    pod.report("Succeeded", false);
    pod.workload_that("is finished", |it| is(it, "Finished"));
    pod.remove();
    throughout("there are four writes", || writes(&lab)[2..] == ["patch workloads status"; 2]);
}

#[test]
fn a_waiting_pod_costs_nothing_while_its_reason_stays_the_same() {
    let lab = Lab::spot();
    lab.await_queue(true);
    let [small, _] = ["small", "other"].map(|name| lab.pod(name).cpu("100m").placed());
    lab.pod("waiting").create().event("Normal Pending");
    let before = eventually("the Event to be logged", || {
        Some(writes(&lab)).filter(|it| it.contains(&"create events".into()))
    });
    assert_eq!(before[4..], ["create workloads", "patch pods status", "create events"]);
    lab.node("another", "amd64", "", &[("tier", "spot")]);
    small.report("Succeeded", false);
    small.workload_that("is finished", |it| is(it, "Finished"));
    let expected = [before, vec!["patch workloads status".into()]].concat();
    until("that to be logged", || writes(&lab).len() >= expected.len());
    throughout("nothing more is written", || writes(&lab) == expected);
}

#[test]
fn the_estimates_of_a_line_at_rest_are_written_once() {
    let lab = Lab::spot();
    lab.await_queue(true);
    lab.pod("running").annotation("tollgate.dev/run-for", "1h").placed();
    lab.pod("waiting").queued();
    let version = || {
        Some(lab.all("ConfigMap").get("tollgate-estimates")?["metadata"]["resourceVersion"].clone())
    };
    let first = eventually("the estimates", version);
    // Two more rounds.
    std::thread::sleep(std::time::Duration::from_secs(11));
    assert_eq!(version(), Some(first));
}

#[test]
fn only_labelled_pods_are_fetched_and_every_list_is_paged() {
    let log = std::fs::read_to_string(setting("AUDIT_LOG")).unwrap();
    let controllers = log.lines().filter(|it| !it.contains(":tollgate-scheduler"));
    let entries = controllers.filter_map(|it| serde_json::from_str::<Value>(it).ok());
    let (mut lists, mut of_pods) = (0, 0);
    for entry in entries.filter(|it| it["verb"] == "list" || it["verb"] == "watch") {
        let address = text(&entry["requestURI"]);
        lists += usize::from(entry["verb"] == "list");
        assert!(entry["verb"] == "watch" || address.contains("limit="), "{address}");
        if entry["objectRef"]["resource"] == "pods" {
            of_pods += 1;
            let is_narrow = address.contains("queue") || address.contains("pod-group-name");
            assert!(address.contains("labelSelector=") && is_narrow, "{address}");
        }
    }
    assert!(lists > 0 && of_pods > 0);
}
