//! What `doctor` says of Kueue's webhooks, Jobs and checks, and what its commands then do.

use super::{doctor::finds, *};
use crate::lab::answer::apply;

needs!(RealKueue, WholeCluster);

const KUEUES_LABEL: &str = "kueue.x-k8s.io/queue-name";

/// Gives Kueue's pod webhooks a short timeout and a selector of their own, until dropped.
struct Webhooks;

impl Webhooks {
    fn with_own_selector() -> Self {
        let selector = json!({"matchExpressions": [{"key": "own", "operator": "DoesNotExist"}]});
        Self::set(&json!({"timeoutSeconds": 3, "objectSelector": selector}));
        Self
    }

    fn set(fields: &Value) {
        for (stage, name) in [("mutating", "mpod.kb.io"), ("validating", "vpod.kb.io")] {
            let patch = json!({"webhooks": [merged(fields.clone(), json!({"name": name}))]});
            // A release puts `kueue-` before the name.
            let all = kubectl(&format!("get {stage}webhookconfigurations -o name")).unwrap();
            let target = all.lines().find(|it| it.ends_with("-webhook-configuration")).unwrap();
            kubectl(&format!("patch {target} -p {patch}")).unwrap();
        }
    }
}

impl Drop for Webhooks {
    fn drop(&mut self) {
        Self::set(&json!({
            "timeoutSeconds": 10,
            "failurePolicy": "Fail",
            "objectSelector": null,
            "matchConditions": null,
        }));
    }
}

/// Kueue answers nothing until this is dropped.
struct Outage;

impl Outage {
    fn begin() -> Self {
        Self::set("STOP", 0);
        Self
    }

    /// Signals a local Kueue, and scales a deployed one.
    fn set(signal_name: &str, replicas: usize) {
        if !deployed::is_used() {
            return signal(&setting("KUEUE_PID"), signal_name);
        }
        kubectl(&format!("scale deployment --all -n kueue-system --replicas={replicas}")).unwrap();
        let pods = || kubectl("get pods -n kueue-system -o name").unwrap().lines().count();
        let probe = "create deployment probe -n default --image=none --dry-run=server";
        until("Kueue to follow", || {
            pods() == replicas && (replicas == 0 || kubectl(probe).is_some())
        });
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        Self::set("CONT", 1);
    }
}

/// The labels that a pod with this one would be created with, unless it would be refused.
fn try_pod(lab: &Lab, label: &str) -> Option<String> {
    let flags = "--image=none --dry-run=server -o jsonpath={.metadata.labels}";
    kubectl(&format!("run probe -n {} --labels={label}=queue {flags}", lab.name))
}

fn job(lab: &Lab, name: &str) {
    let template = lab.pod(name).unlabelled().cpu("100m").object;
    let metadata = json!({"labels": {KUEUES_LABEL: "queue"}});
    lab.create("Job", name, json!({"metadata": metadata, "spec": {"template": template}}));
}

#[test]
fn with_the_advised_selector_our_pods_can_be_created_while_kueue_is_down() {
    needs!(OwnKueue);
    let (lab, _webhooks) = (Lab::spot(), Webhooks::with_own_selector());
    let fixes = finds(&lab, "KueueWebhooks", "Advice", &["are called for the pods labelled"]);
    let outage = Outage::begin();
    assert_eq!(try_pod(&lab, QUEUE_LABEL), None);
    apply(&fixes);
    until("the selector to take effect", || try_pod(&lab, QUEUE_LABEL).is_some());
    assert!(try_pod(&lab, "own").is_some() && try_pod(&lab, KUEUES_LABEL).is_none());
    let pod = lab.pod("a").create();
    drop(outage);
    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(pod.node(), "spot");
    finds(&lab, "KueueWebhooks", "Ok", &[]);
}

#[test]
fn with_the_integration_off_so_can_the_pods_of_a_default_queue_and_of_kueues_label() {
    needs!(OwnKueue, NoPodIntegration);
    let (lab, _webhooks) = (Lab::spot(), Webhooks::with_own_selector());
    lab.pod("a").labels(json!({KUEUES_LABEL: "queue"})).create();
    apply(&finds(&lab, "KueueWebhooks", "Advice", &["object selector"]));
    apply(&finds(&lab, "KueueWebhooks", "Advice", &["pod integration is off"]));
    finds(&lab, "KueueWebhooks", "Ok", &[]);
    let _outage = Outage::begin();
    assert!(try_pod(&lab, KUEUES_LABEL).is_some() && try_pod(&lab, "none").is_some());
}

#[test]
fn a_pod_that_cannot_be_given_the_default_queue_is_told_and_gets_it_later() {
    needs!(OwnKueue);
    let (lab, _webhooks) = (Lab::spot(), Webhooks::with_own_selector());
    let (_controller, pod) = (Controller::start(&[NO_LEASE]), lab.pod("a").unlabelled().create());
    let outage = Outage::begin();
    lab.default_queue(Some("queue"));
    pod.event("Warning WriteRefused: The pod's default queue is queue");
    drop(outage);
    assert_eq!(pod.node(), "spot");
}

#[test]
fn with_it_a_local_queue_called_default_takes_our_pods_no_more() {
    needs!(PodIntegration);
    let (lab, _webhooks) = (Lab::spot(), Webhooks::with_own_selector());
    let _controller = Controller::start(&[NO_LEASE]);
    let is_taken = |label| try_pod(&lab, label).unwrap().contains("managed");
    lab.create("LocalQueue", "default", json!({"spec": {"clusterQueue": lab.own("queue")}}));
    until("Kueue to take our pods", || is_taken(QUEUE_LABEL));
    apply(&finds(&lab, "PodIntegration", "Fault", &["Keep those pods out of its webhooks"]));
    until("the selector to take effect", || !is_taken(QUEUE_LABEL));
    assert!(lab.pod("a").placed().is_released() && is_taken(KUEUES_LABEL));

    // Kueue still takes a Deployment there, and has to gate its pods.
    finds(&lab, "KueueWebhooks", "Advice", &["takes the Deployments", "match condition"]);
    let hidden =
        lab.pod("b").annotation("kueue.x-k8s.io/pod-suspending-parent", "statefulset").create();
    let fixes = finds(&lab, "KueueWebhooks", "Fault", &["Kueue has taken the parent of pod ns/b"]);
    hidden.remove();
    apply(&fixes);
    finds(&lab, "KueueWebhooks", "Ok", &[]);
    lab.create("Deployment", "web", lab.pod("web").replicated(json!({})));
    let web = eventually("its pod", || lab.pods().into_iter().find(|it| it.name != "a"));
    assert!(web.workload()["metadata"]["labels"]["tollgate.dev/pod-uid"].is_null());
    assert!(web.is_untouched() && !is_taken(QUEUE_LABEL));

    lab.default_queue(Some("queue"));
    finds(&lab, "DefaultQueues", "Fault", &["takes the pods that name no queue"]);
    lab.default_queue(None);
    lab.all("Deployment").delete("web", DeleteParams::background());
    lab.all("LocalQueue").delete("default", DeleteParams::default());
}

#[test]
fn with_the_gate_policy_too_a_default_queue_wins_over_that_local_queue() {
    needs!(PodIntegration, FeatureGate("MutatingAdmissionPolicy"));
    let (lab, _webhooks) = (Lab::spot(), Webhooks::with_own_selector());
    let _controller = Controller::start(&[NO_LEASE]);
    let is_taken = || try_pod(&lab, "none").unwrap().contains("managed");
    lab.default_queue(Some("queue"));
    lab.create("LocalQueue", "default", json!({"spec": {"clusterQueue": lab.own("queue")}}));
    until("Kueue to take unlabelled pods", is_taken);
    apply(&finds(&lab, "KueueWebhooks", "Advice", &["object selector"]));
    kubectl(&format!("apply -k {}", gate_policy::COMPONENT)).unwrap();
    let _policy = gate_policy::Policy;
    until("both to take effect", || !is_taken());
    assert!(lab.pod("a").unlabelled().placed().is_released());
    lab.all("LocalQueue").delete("default", DeleteParams::default());
}

#[test]
fn a_job_that_the_taints_strand_is_a_fault_and_the_next_one_runs_after_the_fix() {
    let lab = Lab::spot();
    finds(&lab, "KueueJobs", "Advice", &["cannot run in flavor spot"]);
    job(&lab, "stranded");
    apply(&finds(&lab, "KueueJobs", "Fault", &["That strands Job ns/stranded"]));
    finds(&lab, "KueueJobs", "Ok", &[]);
    job(&lab, "next");
    let next = || lab.pods().into_iter().find(|it| it.name.starts_with("next"));
    assert_eq!(eventually("the Job's pod", next).node(), "spot");
    for name in ["stranded", "next"] {
        lab.all("Job").delete(name, DeleteParams::background());
    }
}

/// A queue with a provisioning check, whose config does not exist.
fn with_provisioning() -> Lab {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    let parameters = json!({"apiGroup": "kueue.x-k8s.io", "kind": "ProvisioningRequestConfig", "name": lab.own("config")});
    let spec =
        json!({"controllerName": "kueue.x-k8s.io/provisioning-request", "parameters": parameters});
    lab.create("AdmissionCheck", "capacity", json!({"spec": spec}));
    let checks = json!({"admissionChecks": [{"name": lab.own("capacity")}]});
    lab.queue(&["spot"], json!({"admissionChecksStrategy": checks}));
    lab
}

#[test]
fn a_provisioning_check_is_followed_from_its_config_to_its_request() {
    needs!(KueueSettings);
    let lab = with_provisioning();
    finds(&lab, "Provisioning", "Fault", &["ProvisioningRequestConfig config does not exist"]);
    let selector = json!([{"key": "pool", "valueFromProvisioningClassDetail": "Pool"}]);
    let spec =
        json!({"provisioningClassName": "class", "podSetUpdates": {"nodeSelector": selector}});
    lab.create("ProvisioningRequestConfig", "config", json!({"spec": spec}));
    finds(&lab, "Provisioning", "Advice", &["selects the provisioned nodes by pool"]);

    lab.create("ResourceQuota", "none", json!({"spec": {"hard": {"count/podtemplates": 0}}}));
    let _controller = Controller::start(&[NO_LEASE]);
    lab.pod("a").gated().create();
    finds(
        &lab,
        "Provisioning",
        "Fault",
        &["has no ProvisioningRequest for Pod ns/a", "quota: none"],
    );
}
