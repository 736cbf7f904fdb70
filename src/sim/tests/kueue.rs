//! Kueue's own jobs, and the settings that only Kueue has.

use super::*;

const QUEUE_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// Flavor `any` and queue `a`, with no admission taint on the nodes.
fn untainted(nodes: &[u32], cpu: u32, spec: Value) -> Vec<Value> {
    let nodes = nodes.iter().enumerate().map(|(index, cpu)| {
        let name = format!("n{index}");
        let labels = json!({"pool": "any", "rack": format!("r{}", index / 2), "kubernetes.io/hostname": name});
        merged(node(&name, *cpu), json!({"metadata": {"labels": labels}}))
    });
    let flavor = object("ResourceFlavor", "any", json!({"spec": {"nodeLabels": {"pool": "any"}}}));
    nodes.chain([flavor]).chain(queue("a", &["any"], cpu, spec)).collect()
}

fn configuration(sections: Value) -> Value {
    merged(
        json!({"apiVersion": "config.kueue.x-k8s.io/v1beta2", "kind": "Configuration"}),
        sections,
    )
}

impl PodBuilder {
    fn for_kueue(self, queue: &str) -> Self {
        self.with(json!({"metadata": {"labels": {QUEUE_LABEL: queue}}}))
    }

    /// A Job in queue `a` with this pod as its template.
    fn job(self, parallelism: u32, completions: u32) -> Self {
        let template = json!({"spec": self.0["spec"]});
        let spec =
            json!({"parallelism": parallelism, "completions": completions, "template": template});
        Self(json!({"kind": "Job", "metadata": self.0["metadata"], "spec": spec})).for_kueue("a")
    }

    fn in_template(self, key: &str, value: &str) -> Self {
        self.spec(json!({"template": {"metadata": {"annotations": {key: value}}}}))
    }
}

/// When each pod started, or `-`.
fn starts<const N: usize>(cluster: &[Value], pods: [PodBuilder; N]) -> String {
    let start = |it: PodReport| it.started_at.map_or("-".into(), |it| it.as_secs().to_string());
    Vec::from_iter(finished(&scenario(cluster, pods)).report().pods().map(start)).join(" ")
}

#[test]
fn a_job_gets_quota_for_all_its_pods_at_once_and_runs_its_completions_in_turn() {
    let cluster = untainted(&[8], 3, json!({}));
    assert_eq!(starts(&cluster, [pod("one", 1, 0, 10).job(2, 5)]), "0 0 10 10 20");
    let jobs = [pod("one", 1, 0, 10).job(2, 2), pod("two", 1, 0, 10).job(2, 2)];
    assert_eq!(starts(&cluster, jobs), "0 0 10 10");
}

#[test]
fn a_job_gives_back_the_quota_that_its_last_completions_do_not_need() {
    let jobs = [pod("long", 1, 0, 10).job(2, 3), pod("next", 1, 0, 10).job(1, 1)];
    let found = run(&untainted(&[8], 2, json!({})), jobs);
    assert!(found.iter().any(|it| it.starts_with("next") && it.contains(" 10-20 ")), "{found:?}");
}

#[test]
fn a_preempted_job_runs_again_and_counts_once() {
    let urgent = pod("urgent", 2, 5, 10).spec(json!({"priority": 9})).job(1, 1);
    let low = pod("low", 1, 0, 100).spec(json!({"terminationGracePeriodSeconds": 0})).job(2, 2);
    let total =
        &result(&scenario(&untainted(&[8], 2, json!({})), [low, urgent]))["summary"]["total"];
    assert_eq!((&total["pods"], &total["preempted"]), (&json!(5), &json!(2)));
    assert_eq!((&total["jobs"]["count"], &total["jobs"]["started"]), (&json!(2), &json!(2)));
    assert_eq!(total["lostHours"]["cpu"], 0.0028);
}

#[test]
fn a_job_set_waits_until_all_its_jobs_fit() {
    let replicated = |name: &str, replicas: u32| json!({"name": name, "replicas": replicas, "template": {"spec": pod("", 1, 0, 0).job(1, 1).0["spec"]}});
    let spec = json!({"replicatedJobs": [replicated("leader", 1), replicated("workers", 2)]});
    let set = PodBuilder(object("JobSet", "set", json!({"spec": spec})));
    let set = set.for_kueue("a").annotated("run-for", "10s").annotated("submit-at", "1s");
    let first = pod("first", 1, 0, 30).for_kueue("a");
    assert_eq!(starts(&untainted(&[8], 3, json!({})), [first, set]), "0 30 30 30");
}

/// A Workload that has quota for its two pods, and these conditions.
fn reserved(conditions: &[&str]) -> PodBuilder {
    let conditions =
        Value::from_iter(conditions.iter().map(|it| json!({"type": it, "status": "True"})));
    let set = json!({"name": "main", "count": 2, "template": {"spec": pod("", 1, 0, 0).0["spec"]}});
    let assigned =
        json!({"name": "main", "count": 2, "flavors": {"cpu": "any"}, "resourceUsage": {"cpu": 2}});
    let workload = PodBuilder(object(
        "Workload",
        "old",
        json!({
            "spec": {"queueName": "a", "podSets": [set]},
            "status": {
                "admission": {"clusterQueue": "a", "podSetAssignments": [assigned]},
                "conditions": conditions,
            },
        }),
    ));
    workload.annotated("run-for", "60s")
}

#[test]
fn a_workload_that_is_only_reserved_still_waits_for_its_checks() {
    let mut cluster = untainted(&[8], 2, json!({"admissionChecks": ["capacity"]}));
    cluster.push(settings(json!({"admissionCheckDelay": "2m"})));
    assert_eq!(starts(&cluster, [reserved(&["QuotaReserved"])]), "120 120");
    assert_eq!(starts(&cluster, [reserved(&["QuotaReserved", "Admitted"])]), "0 0");
}

#[test]
fn an_admitted_workload_holds_its_quota_and_its_nodes_from_the_start() {
    let workload =
        reserved(&["QuotaReserved", "Admitted"]).annotated("nodes", r#"{"main": ["n1", "n1"]}"#);
    let found =
        run(&untainted(&[8, 2], 2, json!({})), [pod("new", 1, 0, 5).for_kueue("a"), workload]);
    assert_eq!(
        found.iter().filter(|it| it.ends_with(" 0-60 Succeeded n1")).count(),
        2,
        "{found:?}"
    );
    assert!(found.contains(&"new 60-65 Succeeded n0".into()), "{found:?}");
}

#[test]
fn kueues_pod_is_pinned_to_its_flavor_and_never_times_out() {
    let mut cluster = untainted(&[], 8, json!({}));
    cluster.push(node("of-no-flavor", 8));
    assert_eq!(starts(&cluster, [pod("pinned", 1, 0, 5).for_kueue("a")]), "-");

    let pods = [pod("first", 1, 0, 5000), pod("large", 2, 1, 5), pod("last", 2, 2, 5)];
    assert_eq!(
        starts(&untainted(&[2], 3, json!({})), pods.map(|it| it.for_kueue("a"))),
        "0 5000 5005"
    );
}

#[test]
fn a_job_that_never_starts_shows_in_the_waits() {
    let pods = [pod("fits", 1, 0, 5), pod("too-large", 9, 0, 5)].map(|it| it.for_kueue("a"));
    let summary = &result(&scenario(&untainted(&[16], 2, json!({})), pods))["summary"];
    let wait = json!({"p50": 0, "p90": null, "p99": null, "max": null});
    assert_eq!(summary["total"]["jobs"], json!({"count": 2, "started": 1, "wait": wait}));
}

#[test]
fn fair_sharing_evens_out_what_two_queues_borrow() {
    let running = |sections: Value| {
        let spec = json!({"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}});
        let mut cluster = untainted(&[64], 0, spec.clone());
        cluster.extend(queue("b", &["any"], 0, spec.clone()).into_iter().chain(queue(
            "slack",
            &["any"],
            8,
            spec,
        )));
        cluster.push(configuration(sections));
        let many =
            |name, second| pod(name, 1, second, 9000).for_kueue(name).annotated("copies", "8");
        let mut simulator =
            Simulator::new(&scenario(&cluster, [many("a", 0), many("b", 60)])).unwrap();
        simulator.run_until(Duration::from_secs(1000));
        let report = simulator.report();
        let runs =
            |it: &PodReport, name| it.outcome == Outcome::Running && it.name.starts_with(name);
        ['a', 'b'].map(|name| report.pods().filter(|it| runs(it, name)).count())
    };
    assert_eq!(running(json!({})), [8, 0]);
    assert_eq!(running(json!({"fairSharing": {}})), [4, 4]);
}

#[test]
fn an_excluded_resource_needs_no_quota() {
    let scratch = || {
        let requests = json!({"resources": {"requests": {"memory": "1Gi"}}});
        [pod("scratch", 1, 0, 5).for_kueue("a").container(requests)]
    };
    let mut cluster = untainted(&[8], 8, json!({}));
    assert_eq!(starts(&cluster, scratch()), "-");
    cluster.push(configuration(json!({"resources": {"excludeResourcePrefixes": ["memory"]}})));
    assert_eq!(starts(&cluster, scratch()), "0");
}

#[test]
fn an_admission_check_takes_the_time_that_the_scenario_sets() {
    let checks = json!({"admissionChecksStrategy": {"admissionChecks": [{"name": "capacity"}]}});
    let mut cluster = untainted(&[8], 1, checks);
    cluster.push(settings(json!({"admissionCheckDelay": "2m"})));
    let pods = [pod("one", 1, 0, 10), pod("two", 1, 0, 10)].map(|it| it.for_kueue("a"));
    assert_eq!(starts(&cluster, pods), "120 250");
}

#[test]
fn a_required_level_waits_for_one_domain_and_a_preferred_one_spreads() {
    let mut cluster = untainted(&[1, 1, 1, 1], 8, json!({}));
    let levels = json!([{"nodeLabel": "rack"}, {"nodeLabel": "kubernetes.io/hostname"}]);
    cluster.push(object("Topology", "racks", json!({"spec": {"levels": levels}})));
    cluster[4]["spec"]["topologyName"] = json!("racks");
    let job = |kind: &str| {
        pod("job", 1, 0, 10)
            .job(3, 3)
            .in_template(&format!("kueue.x-k8s.io/podset-{kind}-topology"), "rack")
    };
    assert_eq!(starts(&cluster, [job("required")]), "- - -");
    assert_eq!(starts(&cluster, [job("preferred")]), "0 0 0");
    assert_eq!(starts(&untainted(&[8], 8, json!({})), [job("preferred")]), "- - -");
}

#[test]
fn a_job_whose_pods_are_not_ready_in_time_gives_way() {
    let mut cluster = untainted(&[2], 4, json!({}));
    let requeuing = json!({"backoffLimitCount": 0});
    cluster.push(configuration(
        json!({"waitForPodsReady": {"timeout": "5m", "requeuingStrategy": requeuing}}),
    ));
    let stuck =
        pod("stuck", 1, 0, 9000).spec(json!({"terminationGracePeriodSeconds": 0})).job(3, 3);
    let found = run(&cluster, [stuck, pod("next", 2, 1, 10).for_kueue("a")]);
    assert!(found.contains(&"next 300-310 Succeeded n0".into()), "{found:?}");
}

#[test]
fn all_that_is_unsupported_is_named_at_once_unless_it_is_allowed() {
    let mut cluster = untainted(
        &[8],
        8,
        json!({"concurrentAdmissionPolicy": {"migration": {"mode": "TryPreferredFlavors"}}}),
    );
    cluster.push(configuration(json!({"featureGates": {"PriorityBoost": true}})));
    let mut scenario = scenario(&cluster, [pod("one", 1, 0, 5).for_kueue("a")]);
    let error = Simulator::new(&scenario).err().unwrap().to_string();
    scenario.allows_unsupported = true;
    let allowed = result(&scenario);
    for name in ["spec.concurrentAdmissionPolicy", "featureGates.PriorityBoost"] {
        assert!(error.contains(name), "{error}");
        assert!(allowed["notes"].to_string().contains(name), "{allowed}");
    }
    assert_eq!(allowed["pods"][0]["outcome"], "Succeeded");
}

#[test]
fn hours_borrowed_by_one_team_are_lent_by_the_other() {
    let mut cluster = untainted(&[8], 2, json!({"cohortName": "all"}));
    cluster.extend(queue("b", &["any"], 2, json!({"cohortName": "all"})));
    let found = result(&scenario(&cluster, [pod("large", 3, 0, 7200).for_kueue("a")]));
    let hours = |team: &Value| {
        ["usedHours", "borrowedHours", "lentHours"].map(|it| team[it].as_f64().unwrap())
    };
    assert_eq!(hours(&found["summary"]["teams"][0]), [6.0, 2.0, 0.0]);
    assert_eq!(hours(&found["summary"]["teams"][1]), [0.0, 0.0, 2.0]);
}

#[test]
fn scorers_that_weigh_gpus_strand_none() {
    let stranded = |spec: Value, cpu| {
        let gpus = json!({"status": {"allocatable": {"nvidia.com/gpu": 2}}});
        let cluster =
            [merged(node("a", 8), gpus.clone()), merged(node("b", 8), gpus), settings(spec)];
        let asking = |name, second, gpus: u32| {
            pod(name, if gpus > 1 { cpu } else { 1 }, second, 3600)
                .container(json!({"resources": {"limits": {"nvidia.com/gpu": gpus}}}))
        };
        let found = result(&scenario(
            &cluster,
            [asking("x", 0, 1), asking("y", 0, 1), asking("whole", 0, 2)],
        ));
        let nodes = found["summary"]["nodes"].as_array().unwrap();
        nodes.iter().find(|it| it["resource"] == "nvidia.com/gpu").unwrap()["strandedHours"]
            .as_f64()
    };
    assert_eq!(stranded(json!({}), 1), Some(2.0));
    assert_eq!(stranded(json!({}), 99), Some(0.0));
    let scorers = json!({"leastAllocated": 0, "balanced": 0, "mostAllocated": 1});
    assert_eq!(
        stranded(json!({"scorers": scorers, "scoredResources": {"nvidia.com/gpu": 1}}), 1),
        Some(0.0)
    );
}

#[test]
fn a_job_runs_only_what_its_status_leaves_to_do() {
    let cluster = untainted(&[8], 8, json!({}));
    let job = |status| [pod("job", 1, 0, 10).job(2, 4).with(json!({"status": status}))];
    assert_eq!(starts(&cluster, job(json!({"succeeded": 3}))), "0");
    assert_eq!(
        starts(&cluster, job(json!({"conditions": [{"type": "Complete", "status": "True"}]}))),
        ""
    );
}

#[test]
fn what_would_change_a_job_and_is_left_out_is_noted() {
    let job = || pod("job", 1, 0, 10).job(1, 1);
    let unqueued = json!({"metadata": {"labels": null}, "spec": {"suspend": true}});
    let none = || settings(json!({}));
    for (job, extra, note) in [
        (job().spec(json!({"paralelism": 4})), none(), "unknown field spec.paralelism"),
        (job().with(unqueued), none(), "suspended and in no queue"),
        (job(), settings(json!({"admissionCheckDelays": {"capp": "1m"}})), "AdmissionCheck capp"),
        (
            job(),
            configuration(json!({"integrations": {"frameworks": ["pod"]}})),
            "job integration off",
        ),
    ] {
        let cluster = [untainted(&[8], 8, json!({})), vec![extra]].concat();
        let notes = result(&scenario(&cluster, [job]))["notes"].to_string();
        assert!(notes.contains(note), "{notes}");
    }
}
