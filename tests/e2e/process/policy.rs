//! The ValidatingAdmissionPolicy in config/components/bypass-policy.

use super::*;

needs!(Kubernetes(1, 30), WholeCluster);

const COMPONENT: &str = "config/components/bypass-policy";

/// In force until dropped.
pub struct Policy;

impl Policy {
    fn apply(lab: &Lab) -> Self {
        kubectl(&format!("apply -k {COMPONENT}")).unwrap();
        until("the policy to take effect", || !admits_a_wildcard(lab));
        Self
    }
}

impl Drop for Policy {
    fn drop(&mut self) {
        kubectl(&format!("delete -k {COMPONENT}")).unwrap();
        let lab = Lab::new();
        until("the policy to end", || admits_a_wildcard(&lab));
    }
}

fn admits_a_wildcard(lab: &Lab) -> bool {
    let probe = lab.pod("probe").labels(json!({})).tolerating_everything().object;
    lab.all("Pod").try_create("probe", probe).is_ok()
        && lab.all("Pod").delete("probe", DeleteParams::default().grace_period(0))
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: kube::Result<T>, why: &str) {
    let error = outcome.unwrap_err().to_string();
    assert!(error.contains("tollgate-bypass") && error.contains(why), "{error}");
}

#[test]
fn every_way_round_is_refused_on_create_in_pods_and_jobs_queued_or_not() {
    let lab = Lab::spot();
    let _policy = Policy::apply(&lab);
    let tolerating = |it: Value| json!({"tolerations": [it]});
    for (spec, why) in [
        (tolerating(json!({"operator": "Exists"})), "tolerate"),
        (tolerating(json!({"key": "", "operator": "Exists", "effect": "NoSchedule"})), "tolerate"),
        (tolerating(json!({"key": ADMISSION, "operator": "Exists"})), "tolerate"),
        (tolerating(json!({"key": ADMISSION, "value": "class"})), "tolerate"),
        (json!({"nodeName": lab.own("spot")}), "nodeName"),
    ] {
        let pod = || lab.pod("a").spec(spec.clone());
        let unqueued = || pod().labels(json!({"unqueued": "yes"}));
        let posing = unqueued().owned_by("apps/v1", "DaemonSet", "a", "a");
        for draft in [pod(), unqueued(), posing] {
            assert_refused(lab.all("Pod").try_create("a", draft.object), why);
        }
        let job = json!({"spec": {"template": unqueued().object}});
        assert_refused(lab.all("Job").try_create("a", job), why);
    }
}

#[test]
fn tollgate_can_release_and_resubmit_and_a_pods_owner_can_undo_none_of_it() {
    let lab = Lab::spot();
    let (_policy, _controller) = (Policy::apply(&lab), Controller::start(&[NO_LEASE]));
    let (low, high) = crate::resubmit::displaced(&lab);
    low.remove();
    let waiting = low.successor();
    high.node();
    high.change(json!({"metadata": {"labels": {"harmless": "yes"}}}));

    let mut tolerations = items(&waiting.get()["spec"]["tolerations"]).to_vec();
    tolerations.push(json!({"key": ADMISSION, "operator": "Exists"}));
    let pods = lab.all("Pod");
    assert_refused(
        pods.try_merge("low", json!({"spec": {"tolerations": tolerations}})),
        "tolerate",
    );
    assert_refused(pods.try_merge("high", json!({"metadata": {"labels": null}})), "a released pod");
    let later = json!({"tollgate.dev/released-at": "2099-01-01T00:00:00Z"});
    for annotations in [Value::Null, later] {
        let change = json!({"metadata": {"annotations": annotations}});
        assert_refused(pods.try_merge("high", change), "record of a release");
    }
    let copy = lab.pod("copy").annotation("tollgate.dev/workload-uid", "old").object;
    assert_refused(pods.try_create("copy", copy), "record of a release");
}

#[test]
fn ordinary_pods_daemon_sets_mirror_pods_and_system_pods_still_start() {
    let (lab, exempt) = (Lab::spot(), Lab::spot());
    let label = json!({"metadata": {"labels": {"tollgate.dev/bypass-policy": "exempt"}}});
    exempt.all("Namespace").merge(&exempt.name, label);
    let _policy = Policy::apply(&lab);
    assert!(admits_a_wildcard(&exempt));

    lab.untainted_node("ordinary");
    let unqueued = |name| lab.pod(name).labels(json!({}));
    let lingering = json!({"tolerations": [{"operator": "Exists", "effect": "NoExecute"}]});
    assert_eq!(unqueued("plain").spec(lingering).create().node(), "ordinary");
    let mirror = unqueued("mirror").annotation("kubernetes.io/config.mirror", "hash");
    mirror.spec(json!({"nodeName": lab.own("spot")})).tolerating_everything().create();
    lab.create(
        "DaemonSet",
        "agent",
        unqueued("agent").tolerating_everything().replicated(json!({})),
    );
    eventually("a daemon on each node", || Some(lab.pods()).filter(|it| it.len() == 4))
        .iter()
        .for_each(|it| drop(it.node()));

    let system = unqueued("system")
        .tolerating_everything()
        .spec(json!({"terminationGracePeriodSeconds": 0}));
    lab.create_in("kube-system", "Pod", &lab.name, system.object);
    until("the system pod to get a node", || {
        Objects::new("Pod", "kube-system", "").get(&lab.name).unwrap()["spec"]["nodeName"]
            .is_string()
    });
}

#[test]
fn only_tollgate_takes_the_gate_off_a_queued_pod() {
    let lab = Lab::spot();
    let _policy = Policy::apply(&lab);
    let pod = lab.pod("a").gated().create();
    let ungate = json!({"spec": {"schedulingGates": null}});
    assert_refused(lab.all("Pod").try_merge("a", ungate), "remove the gate");
    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(pod.node(), "spot");
}

#[test]
fn a_pod_cannot_drop_its_label_and_gate_where_a_default_queue_would_take_it_back() {
    let lab = Lab::spot();
    lab.default_queue(Some("queue"));
    let _policy = Policy::apply(&lab);
    let pod = lab.pod("a").gated().create();
    let escape = json!({"metadata": {"labels": null}, "spec": {"schedulingGates": null}});
    assert_refused(lab.all("Pod").try_merge("a", escape), "remove the gate");
    pod.change(json!({"metadata": {"labels": null}}));
    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(pod.node(), "spot");
}

#[test]
fn a_job_that_kueue_admits_gets_its_flavors_tolerations_and_runs() {
    needs!(RealKueue);
    let lab = Lab::spot();
    let tolerations = [ADMISSION, "tier"].map(|key| json!({"key": key, "operator": "Exists"}));
    lab.all("ResourceFlavor")
        .merge(&lab.own("spot"), json!({"spec": {"tolerations": tolerations}}));
    let _policy = Policy::apply(&lab);
    let labels = json!({"kueue.x-k8s.io/queue-name": "queue"});
    let template = lab.pod("job").labels(json!({})).object;
    lab.create(
        "Job",
        "job",
        json!({"metadata": {"labels": labels}, "spec": {"template": template}}),
    );
    assert_eq!(eventually("the Job's pod", || lab.pods().pop()).node(), "spot");
    lab.all("Job").delete("job", DeleteParams::background());
}
