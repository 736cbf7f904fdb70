//! Kueue with ProvisioningRequests, and with the `resources` settings of hack/sandbox/kueue.py.

use kube::api::Patch;

use crate::lab::{registry::push, *};

needs!(Kubernetes(1, 34), RealKueue, V1beta2, KueueSettings);

#[test]
fn a_pod_passes_a_provisioning_request_that_describes_it_as_it_will_be_released() {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    let class = json!({"provisioningClassName": "check-capacity.autoscaling.x-k8s.io"});
    lab.create("ProvisioningRequestConfig", "capacity", json!({"spec": class}));
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": lab.own("capacity")});
    let check =
        json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    lab.create("AdmissionCheck", "capacity", json!({"spec": check}));
    let checks = json!({"admissionChecks": [{"name": lab.own("capacity")}]});
    lab.queue(&["spot"], json!({"admissionChecksStrategy": checks}));
    let pod =
        lab.pod("a").annotation("provreq.kueue.x-k8s.io/maxRunDurationSeconds", "600").create();

    let request =
        eventually("a ProvisioningRequest", || lab.all("ProvisioningRequest").list().pop());
    assert_eq!(request["spec"]["parameters"], json!({"maxRunDurationSeconds": "600"}));
    let template = text(&request["spec"]["podSets"][0]["podTemplateRef"]["name"]);
    let spec = lab.all("PodTemplate").get(template).unwrap()["template"]["spec"].take();
    assert_eq!(spec["containers"][0]["image"], pod.get()["spec"]["containers"][0]["image"]);
    for key in [ADMISSION, "tier"] {
        assert!(items(&spec["tolerations"]).iter().any(|it| it["key"] == key), "{spec}");
    }
    assert!(!pod.is_released());

    let provisioned = json!({"type": "Provisioned", "status": "True", "reason": "Provisioned", "message": "", "lastTransitionTime": jiff::Timestamp::now()});
    let patch = Patch::Merge(json!({"status": {"conditions": [provisioned]}}));
    lab.all("ProvisioningRequest").patch_status(text(&request["metadata"]["name"]), patch).unwrap();
    assert_eq!(pod.node(), "spot");
    let annotations = pod.get()["metadata"]["annotations"].take();
    assert_eq!(
        annotations["autoscaling.x-k8s.io/consume-provisioning-request"],
        request["metadata"]["name"]
    );
}

/// CPUs are of any flavor. `resource` is of an arm64 flavor first, and then of an amd64 one.
fn with_devices(resource: &str) -> Lab {
    let lab = Lab::new();
    lab.flavor("any", &[], json!({}));
    lab.tier("grace", "arm64");
    lab.tier("x86", "amd64");
    let groups = [lab.group("cpu", 16, &["any"]), lab.group(resource, 1, &["grace", "x86"])];
    lab.queue(&[], json!({"resourceGroups": groups}));
    lab
}

#[track_caller]
fn gets_x86(draft: Draft<'_>, lab: &Lab) {
    let pod = draft.gated().image(&push(&lab.name, &["amd64"])).create();
    until("its release", || pod.is_released());
    assert_eq!(pod.annotation("flavors"), "any,x86");
    assert!(condition(&pod.workload(), "Evicted").is_null());
}

#[test]
fn a_request_that_kueue_renames_gets_the_flavor_that_runs_the_image() {
    let lab = with_devices("example.com/credits");
    for node in ["grace", "x86"] {
        let status = json!({"status": {"allocatable": {"example.com/slice": 1}}});
        lab.all("Node").patch_status(&lab.own(node), Patch::Merge(status)).unwrap();
    }
    gets_x86(
        lab.pod("a").container(json!({"resources": {"limits": {"example.com/slice": 1}}})),
        &lab,
    );
}

#[test]
fn so_does_a_claim() {
    let lab = with_devices("example.com/device");
    lab.create_in("", "DeviceClass", "device.example.com", json!({"spec": {}}));
    let request = json!({"name": "one", "exactly": {"deviceClassName": "device.example.com"}});
    lab.create(
        "ResourceClaimTemplate",
        "one",
        json!({"spec": {"spec": {"devices": {"requests": [request]}}}}),
    );
    let claims = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "one"}]});
    gets_x86(
        lab.pod("a").spec(claims).container(json!({"resources": {"claims": [{"name": "gpu"}]}})),
        &lab,
    );
}

#[test]
fn explain_charges_a_request_as_kueue_renames_it() {
    needs!(Cli);
    let lab = with_devices("example.com/credits");
    let slices = |name, count: u32| {
        lab.pod(name).container(json!({"resources": {"limits": {"example.com/slice": count}}}))
    };
    slices("large", 2).queued();
    let answer = crate::explain::blocked(&lab, "large", "ExceedsQuota");
    answer.says(&["it asks for 2 example.com/credits, and the whole quota is 1"]);
}

#[test]
fn explain_and_status_count_the_quota_of_a_tree_of_cohorts() {
    needs!(Cli);
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.create(
        "Cohort",
        "all",
        json!({"spec": {"resourceGroups": [lab.group("cpu", 2, &["spot"])]}}),
    );
    lab.create("Cohort", "unit", json!({"spec": {"parentName": lab.own("all")}}));
    let none = [lab.group("cpu", 0, &["spot"])];
    lab.queue(&[], json!({"cohortName": lab.own("unit"), "resourceGroups": none}));
    let draft = lab.pod("first").cpu("2");
    let file = crate::explain::drafts::file(&lab, &[draft.manifest()]);
    lab.ask(&["explain", "-f", &file], |it| it["runs"] == "Yes");
    draft.placed();
    lab.pod("second").queued();

    let answer = crate::explain::blocked(&lab, "second", "WaitingForQuota");
    answer.says(&["2 in use (0 of the queue's own, 2 borrowed) and 0 free for it in cohort unit"]);
    let is_full =
        |cohort: &Value| cohort["name"] == lab.own("all") && cohort["resources"][0]["used"] == "2";
    let answer = lab.ask(&["status"], |it| items(&it["cohorts"]).iter().any(is_full));
    answer.says(&[
        "Cohort: unit",
        "Cohort unit: in all",
        "spot 1 cpu 2 0 2 0",
        "Next: Pod ns/second",
    ]);
}
