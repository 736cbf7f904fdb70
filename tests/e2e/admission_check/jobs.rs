//! Jobs on real Kueue.

use kube::api::Patch;

use super::*;

needs!(RealKueue);

/// Tollgate's writes in the lab's namespace that the API server took.
fn writes(lab: &Lab) -> Vec<String> {
    let log = std::fs::read_to_string(setting("AUDIT_LOG")).unwrap();
    let lines = log.lines().filter(|it| it.contains(&format!("/namespaces/{}/", lab.name)));
    let entries = lines.filter_map(|it| serde_json::from_str::<Value>(it).ok());
    let ours = entries.filter(|it| it["verb"] != "get" && it["responseStatus"]["code"] != 409);
    ours.map(|it| ["resource", "subresource"].map(|part| text(&it["objectRef"][part])).join("/"))
        .collect()
}

#[test]
fn a_job_that_passes_costs_one_write_and_a_held_one_nothing_more() {
    needs!(AuditLog);
    let lab = checked(json!({}));
    lab.await_queue(true);
    assert_eq!(Job::built_for(&lab, "portable", &["amd64", "arm64"]).node(), "spot");
    assert_eq!(writes(&lab), ["workloads/status"]);

    Job::built_for(&lab, "mainframe", &["s390x"]).is_held("s390x");
    let all = ["workloads/status", "events/", "workloads/", "workloads/status"];
    until("that to be logged", || writes(&lab).len() >= all.len());
    lab.node("third", "amd64", "", &[("tier", "spot")]);
    throughout("nothing more is written", || writes(&lab) == all);
}

#[test]
fn a_job_ends_up_in_the_flavor_that_runs_it_and_is_itself_unchanged() {
    let lab = checked(json!({}));
    lab.await_queue(true);
    let job = Job::built_for(&lab, "a", &["arm64"]);
    let first = job.workload();
    assert_eq!(job.node(), "regular");
    assert!(job.event("Steered").contains("may have flavor regular"));
    assert_eq!(job.workload()["metadata"]["uid"], first["metadata"]["uid"]);
    let stored = lab.all("Job").get("a").unwrap();
    assert!(stored["spec"]["template"]["spec"]["affinity"].is_null());
    assert!(!stored["metadata"]["managedFields"].to_string().contains("tollgate"));
}

#[test]
fn a_waiting_job_is_steered_and_preempts_only_where_it_can_run() {
    let lab = checked(json!({}));
    let low =
        [("x86", "amd64"), ("arm", "arm64")].map(|(name, it)| Job::built_for(&lab, name, &[it]));
    assert_eq!(low.each_ref().map(Job::node), ["spot", "regular"]);
    lab.change_queue(json!({"stopPolicy": "Hold"}));
    lab.await_queue(false);
    let high =
        Job::create(&lab, "high", lab.pod("high").priority(100).image(&image(&lab, &["arm64"])));
    high.workload_that("is steered", is_steered);
    lab.change_queue(json!({"stopPolicy": "None"}));

    assert_eq!(high.node(), "regular");
    assert!(condition(&high.workload(), "Evicted").is_null());
    assert!(condition(&low[0].workload(), "Evicted").is_null());
    // Its approval was for the quota that it has lost.
    low[1].workload_that("awaits a new answer", |it| low[1].check(it)["state"] == "Pending");
}

#[test]
fn a_job_that_cannot_run_blocks_nobody_and_runs_once_a_node_can() {
    let lab = checked(json!({"queueingStrategy": "StrictFIFO"}));
    let job = Job::built_for(&lab, "mainframe", &["s390x"]);
    job.is_held("linux/s390x");
    assert!(job.event("IncompatibleImage").starts_with("No flavor can run the images"));
    assert_eq!(Job::built_for(&lab, "next", &["amd64"]).node(), "spot");
    assert!(job.pods().is_empty());

    lab.node("z", "s390x", "", &[("tier", "regular")]);
    assert_eq!(job.node(), "z");
    assert_eq!(job.pods()[0]["spec"]["nodeSelector"][ARCHITECTURE], "s390x");
}

#[test]
fn a_selector_keeps_a_job_to_the_nodes_that_have_what_its_spec_needs() {
    needs!(Nfd);
    let lab = checked(json!({}));
    lab.node("driver", "amd64", "", &[("tier", "spot")]);
    lab.publish("spot", "nvme");
    lab.publish("driver", "vfio_pci");
    let job =
        Job::create(&lab, "a", lab.pod("a").image(&registry::push_needing(&lab.name, "vfio_pci")));
    job.is_held("no node selector tells the nodes that pass from the rest");

    lab.all("Node").merge(&lab.own("driver"), json!({"metadata": {"labels": {"vfio": "yes"}}}));
    assert_eq!(job.node(), "driver");
    assert_eq!(job.pods()[0]["spec"]["nodeSelector"]["vfio"], "yes");
}

#[test]
fn a_job_is_held_by_an_old_driver_and_only_warned_of_a_doubtful_one() {
    let lab = unqueued();
    let set_driver = |driver: &str| {
        let labels = json!({"nvidia.com/cuda.driver-version.full": driver, "nvidia.com/gpu.product": "NVIDIA-A100"});
        lab.all("Node").merge(&lab.own("spot"), json!({"metadata": {"labels": labels}}));
    };
    set_driver("470.82.01");
    let status = json!({"status": {"allocatable": {"nvidia.com/gpu": 8}}});
    lab.all("Node").patch_status(&lab.own("spot"), Patch::Merge(status)).unwrap();
    let groups = json!({"resourceGroups": [lab.group("nvidia.com/gpu", 1, &["spot"])]});
    lab.queue(&[], merged(with_checks(&lab, &["images"]), groups));

    let env = ["NVIDIA_REQUIRE_CUDA=cuda>=13.0 brand=nvidia,driver>=550,driver<551"];
    let config = json!({"os": "linux", "architecture": "amd64", "config": {"Env": env}});
    let pod = lab.pod("a").image(&registry::push_configs(&lab.name, &[config], true));
    let job = Job::create(
        &lab,
        "a",
        pod.container(json!({"resources": {"requests": null, "limits": {"nvidia.com/gpu": 1}}})),
    );
    job.is_held("driver 470.82.01");
    set_driver("550.54.15");
    assert_eq!(job.node(), "spot");
    assert!(job.event("DoubtfulCompatibility").contains("only if cuda-compat is loaded"));
}

#[test]
fn taking_the_check_from_the_queue_lets_a_held_job_go() {
    let lab = checked(json!({}));
    let job = Job::built_for(&lab, "a", &["s390x"]);
    job.is_held("s390x");
    lab.change_queue(json!({"admissionChecksStrategy": null}));
    assert_eq!(job.node(), "spot");
    assert!(!job.workload()["metadata"]["annotations"].to_string().contains("tollgate"));
}

#[test]
fn a_check_on_one_flavor_sends_a_job_on_to_the_other() {
    let lab = unqueued();
    let check = json!({"name": lab.own("images"), "onFlavors": [lab.own("spot")]});
    lab.queue(
        &["spot", "regular"],
        json!({"admissionChecksStrategy": {"admissionChecks": [check]}}),
    );
    lab.await_queue(true);
    assert_eq!(Job::built_for(&lab, "a", &["arm64"]).node(), "regular");
}

#[test]
fn a_provisioning_request_asks_for_nodes_that_can_run_the_job() {
    needs!(V1beta2, KueueSettings);
    let lab = unqueued();
    lab.node("graviton", "arm64", "", &[("tier", "spot")]);
    let class = json!({"provisioningClassName": "check-capacity.autoscaling.x-k8s.io"});
    lab.create("ProvisioningRequestConfig", "capacity", json!({"spec": class}));
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": lab.own("capacity")});
    let check =
        json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    lab.create("AdmissionCheck", "capacity", json!({"spec": check}));
    lab.queue(&["spot"], with_checks(&lab, &["images", "capacity"]));
    lab.await_queue(true);
    let job = Job::built_for(&lab, "a", &["arm64"]);
    job.workload_that("has passed", |it| job.check(it)["state"] == "Ready");

    let request = eventually("a request for arm64 nodes", || {
        let request = lab.all("ProvisioningRequest").list().pop()?;
        let template = lab
            .all("PodTemplate")
            .get(text(&request["spec"]["podSets"][0]["podTemplateRef"]["name"]))?;
        template["template"]["spec"]["affinity"].to_string().contains("arm64").then_some(request)
    });
    assert!(job.pods().is_empty());
    let provisioned = json!({"type": "Provisioned", "status": "True", "reason": "Provisioned", "message": "", "lastTransitionTime": jiff::Timestamp::now()});
    let patch = Patch::Merge(json!({"status": {"conditions": [provisioned]}}));
    lab.all("ProvisioningRequest").patch_status(text(&request["metadata"]["name"]), patch).unwrap();
    assert_eq!(job.node(), "graviton");
}

#[test]
fn kueue_chooses_among_the_suitable_nodes_of_a_topology() {
    needs!(Kubernetes(1, 27), V1beta2);
    let lab = unqueued();
    lab.create(
        "Topology",
        "hosts",
        json!({"spec": {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}}),
    );
    let spec = json!({"topologyName": lab.own("hosts"), "tolerations": tolerations()});
    lab.flavor("racked", &[("tier", "racked")], spec);
    for (name, architecture) in [("a", "amd64"), ("b", "arm64"), ("c", "amd64")] {
        lab.node(name, architecture, "", &[("tier", "racked")]);
        let labels = json!({"kubernetes.io/hostname": lab.own(name)});
        lab.all("Node").merge(&lab.own(name), json!({"metadata": {"labels": labels}}));
    }
    lab.queue(&["racked"], with_checks(&lab, &["images"]));
    lab.await_queue(true);
    assert_eq!(Job::built_for(&lab, "a", &["arm64"]).node(), "b");
}
