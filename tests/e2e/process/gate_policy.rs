//! The MutatingAdmissionPolicy in config/components/gate-policy.

use super::*;

needs!(Kubernetes(1, 34), FeatureGate("MutatingAdmissionPolicy"), WholeCluster);

pub const COMPONENT: &str = "config/components/gate-policy";

/// In force until dropped.
pub struct Policy;

impl Drop for Policy {
    fn drop(&mut self) {
        kubectl(&format!("delete -k {COMPONENT}")).unwrap();
        let lab = Lab::new();
        until("the policy to end", || !gates(lab.pod("probe"), &lab).contains(&GATE.into()));
    }
}

/// The gates that such a pod is created with.
fn gates(draft: Draft<'_>, lab: &Lab) -> Vec<String> {
    let created = lab.all("Pod").try_create("probe", draft.object).unwrap();
    lab.all("Pod").delete("probe", DeleteParams::default().grace_period(0));
    items(&created["spec"]["schedulingGates"]).iter().map(|it| text(&it["name"]).into()).collect()
}

#[test]
fn queued_pods_get_the_gate_once_and_those_that_are_left_alone_lose_it_again() {
    let lab = crate::gates::untainted(&[("spot", "amd64")]);
    kubectl(&format!("apply -k {COMPONENT}")).unwrap();
    let (_policy, probe) = (Policy, || lab.pod("probe"));
    until("the policy to take effect", || gates(probe(), &lab) == [GATE]);
    for (draft, expected) in [
        (probe().gated(), &[GATE][..]),
        (probe().spec(json!({"schedulingGates": [{"name": "other"}]})), &["other", GATE]),
        (probe().labels(json!({})), &[]),
        (probe().spec(json!({"nodeName": lab.own("spot")})), &[]),
        (probe().owned_by("apps/v1", "DaemonSet", "a", "a"), &[]),
    ] {
        assert_eq!(gates(draft, &lab), expected);
    }

    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(lab.pod("queued").create().node(), "spot");
    let charged = lab.pod("charged").annotation("kueue.x-k8s.io/pod-suspending-parent", "job");
    let charged = charged.create();
    until("our gate to go", || {
        !charged.get()["spec"]["schedulingGates"].to_string().contains(GATE)
    });
    assert!(charged.workloads().is_empty());
}

#[test]
fn a_default_queues_pods_are_created_with_label_and_gate_by_the_controllers_rules() {
    // With its integration on, Kueue refuses a pod whose owner does not exist.
    needs!(NoPodIntegration);
    let lab = crate::gates::untainted(&[("spot", "amd64")]);
    lab.default_queue(Some("queue"));
    let parts = ["has no taint, so a pod of namespace ns can start there", COMPONENT];
    answer::apply(&super::doctor::finds(&lab, "DefaultQueues", "Advice", &parts));
    let (_policy, probe) = (Policy, || lab.pod("probe").unlabelled());
    until("the policy to take effect", || gates(probe(), &lab) == [GATE]);
    super::doctor::finds(&lab, "DefaultQueues", "Ok", &[]);
    for (draft, expected) in [
        (probe().gated(), &[GATE][..]),
        (probe().labels(json!({"a": "b"})).annotation("c", "d"), &[GATE]),
        (probe().spec(json!({"schedulingGates": [{"name": "other"}]})), &["other", GATE]),
        (probe().owned_by("v1", "Pod", "a", "a"), &[GATE]),
        (probe().owned_by("kubeflow.org/v1", "Notebook", "a", "a"), &[GATE]),
        (probe().spec(json!({"nodeName": lab.own("spot")})), &[]),
        (probe().annotation("kueue.x-k8s.io/workload", "w"), &[]),
        (probe().owned_by("apps/v1", "DaemonSet", "a", "a"), &[]),
        (probe().owned_by("batch/v1", "Job", "a", "a"), &[]),
        (probe().owned_by("kubeflow.org/v1", "PyTorchJob", "a", "a"), &[]),
        (probe().owned_by("ray.io/v1", "RayCluster", "a", "a"), &[]),
        (probe().owned_by("workload.codeflare.dev/v1beta2", "AppWrapper", "a", "a"), &[]),
    ] {
        assert_eq!(gates(draft, &lab), expected);
    }

    // The default goes before any controller has seen the pod, which must not stay gated.
    let pod = lab.pod("a").unlabelled().create();
    assert_eq!((pod.queue(), pod.annotation("defaulted-queue")), ("queue".into(), "queue".into()));
    lab.default_queue(None);
    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(pod.node(), "spot");
    assert!(is(&pod.workload(), "Admitted"));
}
