//! When waiting work is expected to start, for administrators and for tenants.

use crate::{
    cohorts,
    lab::{controller::command, *},
};

const RUN_FOR: &str = "tollgate.dev/run-for";

/// Whether the estimate is this long a wait, less the time that the test has taken.
fn is_in(estimate: &Value, seconds: u64) -> bool {
    estimate["startsInSeconds"]
        .as_u64()
        .is_some_and(|it| (seconds - 120..seconds + 5).contains(&it))
}

/// The flag for a user who has only the role `view`, and only in this namespace.
fn as_viewer(lab: &Lab) -> String {
    let name = &lab.name;
    kubectl(&format!("create rolebinding viewer -n {name} --clusterrole=view --user={name}"))
        .unwrap();
    let question = format!("auth can-i list workloads.kueue.x-k8s.io -n {name} --as={name}");
    until("the role", || kubectl(&question).is_some());
    format!("--as={name}")
}

#[test]
fn queue_and_explain_give_each_start_and_what_it_rests_on() {
    let lab = Lab::spot();
    lab.pod("running").priority(9).spec(json!({"activeDeadlineSeconds": 3600})).placed();
    lab.pod("second").queued();
    lab.pod("first").priority(9).annotation(RUN_FOR, "2h").queued();
    lab.pod("lost")
        .labels(json!({"tollgate.dev/queue": "none"}))
        .create()
        .waits("QueueNotReady", "");

    let list = lab.ask(&["queue"], |it| items(&it["items"]).len() == 3);
    let row = |it: &Value| json!([it["name"], it["place"], it["reason"], it["estimate"]["basis"]]);
    let expected = [
        json!(["first", 1, "WaitingForQuota", ["ActiveDeadline"]]),
        json!(["second", 2, "WaitingForQuota", ["ActiveDeadline", "RunFor"]]),
        json!(["lost", null, "QueueNotReady", null]),
    ];
    assert_eq!(Vec::from_iter(items(&list.json()["items"]).iter().map(row)), expected);
    assert!(
        is_in(&list.at("/items/0/estimate"), 3600) && is_in(&list.at("/items/1/estimate"), 10_800)
    );
    list.says(&["PLACE NAME QUEUE PRIORITY SIZE WAITED STARTS REASON 1 first queue 9 cpu=1"]);

    let answer = lab.ask(&["explain", "second"], |it| is_in(&it["estimate"], 10_800));
    answer.says(&["number 2 in line", "tollgate.dev/run-for", "higher priority can put it off"]);

    // Nothing says how long `second` runs, so only a draft that goes ahead of it has a time.
    let file = format!("{}/{}.json", env!("CARGO_TARGET_TMPDIR"), lab.name);
    for (draft, place, has_time) in
        [(lab.pod("draft").priority(9), 2, true), (lab.pod("draft"), 3, false)]
    {
        std::fs::write(&file, draft.manifest().to_string()).unwrap();
        let estimate = lab.ask(&["explain", "-f", &file], |_| true).at("/estimate");
        assert_eq!((&estimate["place"], is_in(&estimate, 10_800)), (&json!(place), has_time));
    }
}

#[test]
fn a_tenant_gets_its_place_and_time_and_nothing_of_another_tenants_pods() {
    let (theirs, ours) = (Lab::spot(), Lab::new());
    ours.create("LocalQueue", "queue", json!({"spec": {"clusterQueue": theirs.own("queue")}}));
    theirs.pod("secret-a").priority(9).annotation(RUN_FOR, "1h").placed();
    let ahead = theirs.pod("secret-b").priority(9).annotation(RUN_FOR, "1h").queued();
    let (own, viewer) = (ours.pod("own").queued(), as_viewer(&ours));

    let list = ours.ask(&["queue", &viewer], |it| is_in(&it["items"][0]["estimate"], 7200));
    let answer = ours.ask(&["explain", "own", &viewer], |it| is_in(&it["estimate"], 7200));
    assert_eq!([list.at("/items/0/place"), answer.at("/estimate/place")], [2, 2]);
    let published = || ours.all("ConfigMap").get("tollgate-estimates");
    let shown = format!("{:?} {} {}", published(), list.json(), answer.json());
    let uid = text(&ahead.workload()["metadata"]["uid"])[..8].to_owned();
    assert!(!shown.contains("secret") && !shown.contains(&uid), "{shown}");
    assert_eq!(command("queue", &["-A", "-n", &ours.name, &viewer]).0, 2);

    ours.all("ConfigMap").delete("tollgate-estimates", kube::api::DeleteParams::default());
    until("the ConfigMap to come back", || published().is_some());
    own.remove();
    until("the ConfigMap to go", || published().is_none());
}

#[test]
fn the_leader_remembers_how_long_a_pod_took_that_has_been_deleted() {
    let lab = Lab::spot();
    let earlier = lab.pod("earlier").placed();
    let state = json!({"terminated": {"exitCode": 0, "finishedAt": jiff::Timestamp::now()}});
    let status = json!({
        "phase": "Succeeded",
        "startTime": jiff::Timestamp::now() - jiff::SignedDuration::from_hours(1),
        "containerStatuses": [{"name": "main", "image": "any", "ready": false, "state": state}],
    });
    lab.all("Pod")
        .patch_status("earlier", kube::api::Patch::Merge(json!({"status": status})))
        .unwrap();
    lab.pod("running").placed();
    lab.pod("next").queued();
    for is_deleted in [false, true] {
        let answer = lab.ask(&["explain", "next"], |it| is_in(&it["estimate"], 3600));
        assert_eq!(answer.at("/estimate/basis"), json!(["QueueHistory"]));
        assert_eq!(answer.at("/estimate/publishedAt").is_string(), is_deleted);
        if !is_deleted {
            earlier.remove();
        }
    }
}

#[test]
fn quota_that_a_cohort_is_going_to_lend_counts() {
    let lab = cohorts::pair();
    lab.pod("own").annotation(RUN_FOR, "5h").placed();
    lab.pod("lender")
        .labels(json!({"tollgate.dev/queue": "other"}))
        .annotation(RUN_FOR, "1h")
        .placed();
    lab.pod("next").queued();
    let viewer = as_viewer(&lab);
    for words in [&["explain", "next"][..], &["explain", "next", &viewer]] {
        lab.ask(words, |it| is_in(&it["estimate"], 3600));
    }
}

#[test]
fn kueues_own_jobs_are_estimated_from_their_deadlines_and_completions() {
    needs!(RealKueue);
    let lab = Lab::spot();
    let create = |name: &str, spec: Value| {
        let mut pod = lab.pod(name).unlabelled().tolerating_everything().manifest();
        pod["spec"]["restartPolicy"] = json!("Never");
        let metadata = json!({"labels": {"kueue.x-k8s.io/queue-name": "queue"}, "annotations": {RUN_FOR: "1h"}});
        let spec = merged(json!({"suspend": true, "template": {"spec": pod["spec"]}}), spec);
        lab.create("Job", name, json!({"metadata": metadata, "spec": spec}));
    };
    create("running", json!({"completions": 3, "activeDeadlineSeconds": 9000}));
    until("its admission", || lab.all("Workload").list().iter().any(|it| is(it, "Admitted")));
    create("next", json!({}));
    let viewer = as_viewer(&lab);
    lab.ask(&["queue"], |it| is_in(&it["items"][0]["estimate"], 9000)).says(&["1 job/next"]);
    lab.ask(&["explain", "job/next", &viewer], |it| is_in(&it["estimate"], 9000));
    for name in ["next", "running"] {
        lab.all("Job").delete(name, kube::api::DeleteParams::background());
    }
}
