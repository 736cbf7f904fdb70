//! `tollgate doctor` judges the whole cluster, so these tests need it to themselves.

use super::*;
use crate::lab::answer::{Answer, apply};

needs!(WholeCluster);

pub fn finding<'a>(diagnosis: &'a Value, check: &str, severity: &str) -> Option<&'a Value> {
    let mut all = items(&diagnosis["findings"]).iter();
    all.find(|it| it["check"] == check && it["severity"] == severity)
}

/// Waits for such a finding, and returns its fixes.
#[track_caller]
pub fn finds(lab: &Lab, check: &str, severity: &str, parts: &[&str]) -> Value {
    let answer = lab.ask(&["doctor"], |it| finding(it, check, severity).is_some());
    answer.says(parts);
    assert!(severity != "Fault" || answer.code == 1);
    finding(answer.json(), check, severity).unwrap()["fixes"].clone()
}

#[track_caller]
fn healthy(lab: &Lab) -> Answer<'_> {
    let is_sound = |it: &Value| it["severity"] == "Ok" || it["severity"] == "Advice";
    let answer = lab.ask(&["doctor"], |it| items(&it["findings"]).iter().all(is_sound));
    assert_eq!(answer.code, 0);
    answer
}

#[test]
fn no_leader_is_a_fault_and_advice_alone_exits_0() {
    let lab = Lab::spot();
    finds(&lab, "Leader", "Fault", &["No replica of Tollgate leads"]);
    lab.pod("a").create();
    crate::explain::blocked(&lab, "a", "NoController").says(&["tollgate doctor"]);
    let _controller = Controller::start(&[]);
    let answer = healthy(&lab);
    answer.says(&["advice BypassPolicy", "Faults: 0."]);

    let answer = lab.ask(&["doctor", &lab.as_tenant()], |_| true);
    assert!(finding(answer.json(), "AdmissionTaint", "Unchecked").is_some());
    answer.says(&["Not seen, for lack of permission: nodes"]);
}

#[test]
fn the_printed_commands_mend_untainted_nodes_leaks_and_mixed_classes() {
    let lab = Lab::two_tiers(json!({}));
    let _controller = Controller::start(&[]);
    let taint =
        |key: &str, value: &str| json!({"key": key, "value": value, "effect": "NoSchedule"});

    lab.change_node("spot", json!({"taints": [taint("tier", &lab.own("spot"))]}));
    let command = format!("kubectl taint nodes spot {ADMISSION}:NoSchedule");
    apply(&finds(&lab, "AdmissionTaint", "Fault", &[&command]));
    healthy(&lab);

    lab.change_node("regular", json!({"taints": [taint(ADMISSION, "")]}));
    apply(&finds(&lab, "Leaks", "Fault", &["can land on node regular of flavor regular"]));
    healthy(&lab);

    lab.node("second", "amd64", "", &[("tier", "spot")]);
    lab.node("arm", "arm64", "", &[("tier", "spot")]);
    let parts = ["Node arm has the same taints as second, spot", "kubernetes.io/arch"];
    apply(&finds(&lab, "NodeClasses", "Fault", &parts));
    healthy(&lab);
}

#[test]
fn a_flavor_that_cannot_be_steered_and_a_queue_that_cannot_admit() {
    let lab = Lab::new();
    let _controller = Controller::start(&[]);
    lab.tier("spot", "amd64");
    lab.queue(&["any", "spot"], json!({}));
    finds(&lab, "Queues", "Fault", &["ClusterQueue queue admits nothing"]);
    lab.flavor("any", &[], json!({}));
    apply(&finds(&lab, "Steering", "Fault", &["cannot be kept from flavor any"]));
    finds(&lab, "Steering", "Ok", &[]);
}

#[test]
fn missing_permissions_are_named() {
    let lab = Lab::spot();
    let _controller = Controller::start(&[]);
    let rules = kubectl("get clusterrole tollgate -o jsonpath={.rules}").unwrap();
    let grant = |rules: &str| {
        kubectl(&format!(r#"patch clusterrole tollgate -p {{"rules":{rules}}}"#)).unwrap()
    };
    grant(&rules.replace("pods/eviction", "pods/other"));
    finds(&lab, "RBAC", "Fault", &["tollgate-system/tollgate may not create pods/eviction"]);
    grant(&rules);
    healthy(&lab);
}

#[test]
fn an_absent_nfd_is_advice_until_a_spec_needs_it() {
    let lab = Lab::spot();
    let _controller = Controller::start(&[]);
    finds(&lab, "NFD", "Advice", &["publishes no features"]);
    kubectl("delete crd nodefeatures.nfd.k8s-sigs.io").unwrap();
    finds(&lab, "NFD", "Advice", &["Node Feature Discovery is not installed"]);
    let spec = json!({
        "metadata": {"labels": {"tollgate.dev/compatibility-spec": "true"}},
        "data": {"images": "none", "spec.yaml": registry::needing("nvme")},
    });
    lab.create_in("tollgate-system", "ConfigMap", &lab.name, spec);
    finds(&lab, "NFD", "Fault", &["Node Feature Discovery is not installed"]);
    kubectl("apply --server-side -f hack/sandbox/stand_in_nfd.yaml").unwrap();
    kubectl("wait --for=condition=Established crd/nodefeatures.nfd.k8s-sigs.io").unwrap();
}

#[test]
fn the_printed_command_installs_the_bypass_policy() {
    needs!(Kubernetes(1, 30));
    let lab = Lab::spot();
    apply(&finds(&lab, "BypassPolicy", "Advice", &["can get round the queue"]));
    let _policy = super::policy::Policy;
    finds(&lab, "BypassPolicy", "Ok", &[]);
}

#[test]
fn kueue_missing() {
    needs!(EmbeddedAdmitter);
    let lab = Lab::new();
    let crds = "config/embedded/crds/crds.yaml";
    let release = r#"--type=merge -p {"metadata":{"finalizers":null}}"#;
    for it in Objects::new("Workload", "", &KUEUE).list() {
        let [namespace, name] = ["namespace", "name"].map(|key| text(&it["metadata"][key]));
        kubectl(&format!("patch workloads.kueue.x-k8s.io {name} -n {namespace} {release}"));
    }
    kubectl(&format!("delete -f {crds}")).unwrap();
    finds(&lab, "Kueue", "Fault", &["Kueue is not installed", "kubectl apply -k config/embedded"]);
    assert_eq!(command("status", &[]).0, 2);
    kubectl(&format!("apply --server-side -f {crds}")).unwrap();
    kubectl(&format!("wait --for=condition=Established -f {crds}")).unwrap();
    finds(&lab, "Kueue", "Ok", &[]);
}

/// The pod is as Kueue's webhook leaves it, and no pod controller of Kueue's is running.
#[test]
fn a_half_disabled_pod_integration() {
    needs!(Kubernetes(1, 27), NoPodIntegration);
    let lab = Lab::spot();
    let labels = json!({"kueue.x-k8s.io/queue-name": "queue", "kueue.x-k8s.io/managed": "true"});
    let gates = json!({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]});
    lab.pod("a").labels(labels).spec(gates).create();
    finds(&lab, "PodIntegration", "Fault", &["half disabled", "its gate and no Workload: ns/a"]);
    crate::explain::blocked(&lab, "a", "ClaimedByKueue").says(&["half disabled"]);
}

#[test]
fn kueues_pod_integration_is_advice_until_it_takes_tollgates_pods() {
    needs!(PodIntegration);
    let lab = Lab::spot();
    finds(&lab, "PodIntegration", "Advice", &["takes the pods labelled kueue.x-k8s.io/queue-name"]);
    lab.create("LocalQueue", "default", json!({"spec": {"clusterQueue": lab.own("queue")}}));
    let parts = ["also takes the pods labelled tollgate.dev/queue", "delete localqueue default"];
    apply(&json!([finds(&lab, "PodIntegration", "Fault", &parts)[1]]));
    lab.ask(&["doctor"], |it| finding(it, "PodIntegration", "Fault").is_none());
}
