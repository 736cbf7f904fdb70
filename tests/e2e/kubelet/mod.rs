//! Real containers, on the spot node of hack/kind-cluster.yaml. hack/sandbox/runnable.py has the images.

mod platforms;
mod upgrade;

use jiff::{SignedDuration, Timestamp};

use crate::lab::*;

needs!(Kubelets);

/// A flavor of the real spot node, and a queue with one CPU there.
fn on_real_node() -> Lab {
    let lab = Lab::new();
    lab.create("ResourceFlavor", "spot", json!({"spec": {"nodeLabels": {"tier": "spot"}}}));
    lab.queue(&["spot"], json!({}));
    lab
}

/// Leaves a queue room for this many pods of [`container`].
fn room_for(lab: &Lab, pods: usize) -> Value {
    let mut group = lab.group("cpu", 0, &["spot"]);
    group["flavors"][0]["resources"][0]["nominalQuota"] = json!(format!("{}m", pods * 10));
    json!({"resourceGroups": [group]})
}

/// A pod whose container runs for `seconds`, and does not exit for a SIGTERM.
fn container<'a>(lab: &'a Lab, name: &str, tag: &str, seconds: u32) -> Draft<'a> {
    lab.pod(name)
        .cpu("10m")
        .image(&format!("{}:{tag}", setting("RUNNABLE")))
        .container(json!({"args": [seconds.to_string()]}))
        .spec(json!({"nodeSelector": {"lab": null, "tier": "spot"}}))
}

/// Waits until its container is `running` or `terminated`, and returns the details.
#[track_caller]
fn reaches(pod: &Pod<'_>, state: &str) -> Value {
    eventually(&format!("the container of {} to be {state}", pod.name), || {
        pod.get()["status"]["containerStatuses"][0]["state"].get(state).cloned()
    })
}

fn time(value: &Value) -> Timestamp {
    text(value).parse().unwrap()
}

#[test]
fn a_preempted_container_gets_sigterm_and_its_grace_period_before_the_next_one_starts() {
    const GRACE: SignedDuration = SignedDuration::from_secs(10);
    let lab = on_real_node();
    lab.change_queue(room_for(&lab, 1));
    let grace = json!({"terminationGracePeriodSeconds": GRACE.as_secs()});
    let low = container(&lab, "low", "native", 3600).spec(grace).create();
    // So that its last status can be read.
    low.change(json!({"metadata": {"finalizers": ["example.com/keep"]}}));
    let log = format!("logs low -n {}", lab.name);
    reaches(&low, "running");
    until("it to listen for signals", || kubectl(&log).is_some_and(|it| it.contains("started")));

    let high = container(&lab, "high", "native", 3600).priority(100).create();
    let deleted = low.terminating()["metadata"].take();
    let killed = reaches(&low, "terminated");
    let started = reaches(&high, "running");
    low.event("Warning Preempted");
    low.change(json!({"metadata": {"finalizers": null}}));

    assert_eq!((text(&killed["message"]), &killed["exitCode"]), ("SIGTERM", &json!(137)));
    assert_eq!(deleted["deletionGracePeriodSeconds"], GRACE.as_secs());
    assert!(time(&killed["finishedAt"]) >= time(&deleted["deletionTimestamp"]), "{killed}");
    assert!(time(&started["startedAt"]) >= time(&killed["finishedAt"]), "{started} {killed}");
}
