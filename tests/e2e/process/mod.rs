//! Flags, restarts and leadership. These tests run one at a time, each with controllers of its own.

mod default_queue;
mod doctor;
mod embedded;
mod extender;
mod failover;
mod feature_checkpoint;
mod feature_groups;
mod fixed_pools;
mod gate_policy;
mod groups;
mod kueue_setup;
mod leader_settings;
mod nfd;
mod observability;
mod policy;
mod registries;
mod settings;
mod snapshot;
mod timeouts;

use kube::api::DeleteParams;

use crate::{
    adoption,
    lab::{controller::*, *},
};

needs!(OwnController);

#[test]
fn a_restart_changes_nothing_and_catches_up_on_what_happened_meanwhile() {
    let lab = Lab::two_tiers(json!({}));
    let controller = Controller::start(&[NO_LEASE]);
    let [kept, orphaned] = ["kept", "orphaned"].map(|name| lab.pod(name).placed());
    let too_large = lab.pod("too-large").cpu("9").queued();
    too_large.event("Normal Pending");
    let before = [kept.get(), too_large.get()];
    drop(controller);

    lab.all("Pod").delete("orphaned", DeleteParams::orphan().grace_period(0));
    until("the pod to go", || orphaned.get().is_null());
    let new = lab.pod("new").create();
    let old = lab.pod("old").cpu("9").create();
    let inherited = adoption::go_workload(&lab, &old, &old.get()["spec"]);

    let _controller = Controller::start(&[NO_LEASE]);
    assert_eq!(new.node(), "regular");
    old.waits("Pending", "");
    assert_eq!(old.workload()["metadata"]["uid"], inherited["metadata"]["uid"]);
    assert_eq!(kept.get(), before[0]);
    assert_eq!(
        condition(&too_large.get(), "tollgate.dev/Admitted"),
        condition(&before[1], "tollgate.dev/Admitted")
    );
    assert_eq!((lab.all("Workload").list().len(), too_large.events().len()), (4, 1));
}

#[test]
fn with_tollgate_down_only_queued_pods_wait_and_any_pod_can_be_deleted() {
    let lab = Lab::spot();
    let controller = Controller::start(&[NO_LEASE]);
    let mut pods = vec![lab.pod("running").placed(), lab.pod("waiting").queued()];
    pods.push(lab.pod("held").labels(json!({QUEUE_LABEL: "No_Such"})).create());
    pods[2].waits("InvalidQueueName", "");
    drop(controller);

    pods.push(lab.pod("unseen").create());
    lab.untainted_node("ordinary");
    let ordinary = lab.pod("ordinary").labels(json!({})).create();
    assert_eq!(ordinary.node(), "ordinary");
    for pod in pods {
        pod.remove();
        assert!(pod.get().is_null());
    }
    until("the quota to be freed", || lab.all("Workload").list().is_empty());
}

#[test]
fn a_pod_held_for_its_image_stays_held_across_a_restart_without_the_registry() {
    let lab = Lab::spot();
    let controller = Controller::start(&[NO_LEASE]);
    let held = lab.pod("held").image(&registry::push(&lab.name, &["arm64"])).create();
    held.waits("IncompatibleImage", "");
    drop(controller);
    let _cut_off = Controller::without_the_registry();
    assert_eq!(lab.pod("new").cpu("1m").placed().annotation("image-verdict"), "Unknown");
    throughout("the pod is held", || held.workloads().is_empty());
}

#[test]
fn the_go_controllers_flags_work() {
    let lab = Lab::spot();
    let taints = json!([{"key": "example.com/gate", "effect": "NoSchedule"}]);
    lab.all("Node").merge(&lab.own("spot"), json!({"spec": {"taints": taints}}));
    let flags = [
        NO_LEASE,
        "--admission-taint-key=example.com/gate",
        "--kueue-config=/absent.yaml",
        "--zap-log-level=2",
    ];
    let controller = Controller::start(&flags);
    assert_eq!(
        lab.pod("a").placed().tolerations(),
        ["tier=spot:NoSchedule", "example.com/gate:NoSchedule"]
    );
    assert_eq!(controller.page("--health-addr", "healthz"), "ok\n");
}

#[test]
fn on_unknown_hold_keeps_a_pod_back_until_its_image_can_be_read() {
    let lab = Lab::spot();
    let _controller = Controller::start(&[NO_LEASE, "--on-unknown=hold", "--image-recheck=1s"]);
    let pod = lab.pod("a").image(&format!("{}/{}:1", registry::address(), lab.name)).create();
    pod.waits("UnknownCompatibility", "404");
    assert!(pod.workloads().is_empty());
    registry::push(&lab.name, &["amd64"]);
    assert_eq!(pod.node(), "spot");
}

#[test]
fn the_embedded_admitter_refuses_to_start_beside_kueue() {
    needs!(LocalProcess, RealKueue);
    let mut controller = Controller::spawn(&["--admitter=embedded"]);
    assert_eq!(controller.exit_code(), Some(2));
    until("the reason", || controller.log.lock().contains("Kueue's own CRDs are installed"));
}
