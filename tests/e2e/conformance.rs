//! Our writes against the CRDs of one Kueue release, with no Kueue running: the tests admit by hand.

use crate::lab::*;

needs!(NoAdmitter);

fn set_status(lab: &Lab, pod: &Pod<'_>, conditions: &[(&str, &str)]) {
    let now = jiff::Timestamp::now();
    let holding = |(kind, reason): &(&str, &str)| {
        json!({
            "type": kind,
            "status": "True",
            "reason": reason,
            "message": "",
            "lastTransitionTime": now,
        })
    };
    let assignment = json!({
        "name": "main",
        "count": 1,
        "flavors": {"cpu": lab.own("spot")},
        "resourceUsage": {"cpu": "1"},
    });
    let status = json!({
        "admission": {"clusterQueue": lab.own("queue"), "podSetAssignments": [assignment]},
        "conditions": conditions.iter().map(holding).collect::<Value>(),
    });
    lab.all("Workload").apply_status(&pod.workload_name(), "kueue-admission", status);
}

#[test]
fn the_schema_takes_our_workload_and_keeps_what_kueue_needs_of_it() {
    let lab = Lab::two_tiers(json!({}));
    let twice = json!([{"name": "A"}, {"name": "A"}]);
    let own = json!([{"key": "mine", "operator": "Exists", "effect": "NoSchedule"}]);
    let pod = lab
        .pod("a")
        .spec(json!({"tolerations": own}))
        .priority(5)
        .image(&registry::push(&lab.name, &["arm64"]))
        .container(json!({"env": twice, "resources": {"limits": {"cpu": 2}}}))
        .init_container(json!({"restartPolicy": "Always"}))
        .create();
    let workload =
        pod.workload_that("is steered", |it| it["spec"].to_string().contains(&lab.own("regular")));
    let (spec, wanted) = (&workload["spec"], pod.get()["spec"].take());
    let class = if *KUEUE == "v1beta2" {
        &spec["priorityClassRef"]["name"]
    } else {
        &spec["priorityClassName"]
    };
    assert_eq!(
        [&spec["queueName"], &spec["priority"], class],
        [&json!("queue"), &json!(5), &wanted["priorityClassName"]]
    );
    let kept = &spec["podSets"][0]["template"]["spec"];
    for path in ["/containers/0/resources", "/initContainers/0/resources", "/nodeSelector"] {
        assert_eq!(kept.pointer(path), Some(wanted.pointer(path).unwrap()), "{path}");
    }
    assert_eq!(kept["tolerations"], own, "all but the two that every pod has for a failing node");
    throughout("what the schema pruned starts no loop", || pod.workload() == workload);
}

#[test]
fn the_schema_takes_every_status_that_we_write() {
    let lab = Lab::spot();
    let pod = lab.pod("a").create();
    set_status(&lab, &pod, &[("Admitted", "Admitted"), ("Evicted", "Preempted")]);
    let requeued = pod.workload_that("holds nothing", |it| it["status"]["admission"].is_null());
    assert!(is(&requeued, "Evicted") && is(&requeued, "Requeued") && !is(&requeued, "Admitted"));

    set_status(&lab, &pod, &[("Admitted", "Admitted")]);
    assert_eq!(pod.node(), "spot");
    pod.report("Running", true);
    pod.workload_that("is ready", |it| is(it, "PodsReady"));
    pod.report("Succeeded", false);
    let finished = pod.workload_that("is finished", |it| is(it, "Finished"));
    assert!(is(&finished, "Admitted") && is(&finished, "PodsReady"));
}
