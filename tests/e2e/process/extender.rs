//! The extender in the controller's own process, called as a scheduler would.

use std::net::TcpListener;

use super::*;
use crate::lab::registry::{http, push, push_needing};

needs!(Nfd, LocalProcess);

const FLAGS: [&str; 3] = [NO_LEASE, "--extender-addr=127.0.0.1:0", "--extender-scheduler-name=own"];

/// The lab's spot node if it passes, or else why it is refused.
fn filter(controller: &Controller, lab: &Lab, pod: &Pod<'_>) -> String {
    let node = lab.own("spot");
    let call = json!({"Pod": pod.get(), "NodeNames": [node]}).to_string();
    let url = format!("http://{}/filter", controller.address("--extender-addr"));
    let answer = block_on(async { http().post(url).body(call).send().await?.text().await });
    let answer: Value = serde_json::from_str(&answer.unwrap()).unwrap();
    let refusal = answer["FailedAndUnresolvableNodes"][node].as_str();
    lab.short(refusal.unwrap_or(text(&answer["NodeNames"][0])))
}

#[test]
fn a_registry_that_never_answers_holds_up_only_its_own_pods() {
    let (lab, silent) = (Lab::spot(), TcpListener::bind("127.0.0.1:0").unwrap());
    let address = silent.local_addr().unwrap();
    let allowed = ["allowed", "insecure"].map(|it| format!("--{it}-registry={address}"));
    let more = [&allowed[0], &allowed[1], "--registry-timeout=1h"];
    let controller = Controller::start(&[FLAGS, more].concat());
    let pod = |name, image: &str| {
        lab.pod(name).labels(json!({})).image(image).scheduled_by("own").create()
    };

    let slow = pod("slow", &format!("{address}/app:1"));
    assert!(filter(&controller, &lab, &slow).ends_with("have been looked up"));
    let quick = pod("quick", &push(&lab.name, &["amd64"]));
    filter(&controller, &lab, &quick);
    until("a retry to be asked for", || !quick.annotation("retried-at").is_empty());
    assert_eq!(filter(&controller, &lab, &quick), "spot");
    assert!(filter(&controller, &lab, &slow).ends_with("have been looked up"));
    controller.shows(r#"tollgate_filter_calls_total{outcome="passed"} 1"#);
}

#[test]
fn a_pod_that_an_earlier_process_refused_is_tried_again_and_other_schedulers_pods_pass() {
    let lab = Lab::spot();
    let image = push(&lab.name, &["s390x"]);
    let pod = |name| lab.pod(name).labels(json!({})).image(&image);
    let (ours, foreign) =
        (pod("ours").scheduled_by("own").create(), pod("foreign").scheduled_by("other").create());
    let refused = json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}});
    lab.all("Pod").patch_status("ours", kube::api::Patch::Merge(refused)).unwrap();

    let controller = Controller::start(&FLAGS);
    until("a retry to be asked for", || !ours.annotation("retried-at").is_empty());
    assert!(filter(&controller, &lab, &ours).contains("is built for linux/s390x"));
    assert_eq!(filter(&controller, &lab, &foreign), "spot");
}

#[test]
fn a_retry_is_asked_for_when_a_node_gains_the_feature_and_not_for_other_changes() {
    let lab = Lab::spot();
    lab.publish("spot", "nvme");
    let controller = Controller::start(&FLAGS);
    let image = push_needing(&lab.name, "rdma");
    let pod = lab.pod("a").labels(json!({})).image(&image).scheduled_by("own").create();
    filter(&controller, &lab, &pod);
    let first = eventually("the look-up", || {
        Some(pod.annotation("retried-at")).filter(|it| !it.is_empty())
    });
    assert!(filter(&controller, &lab, &pod).contains("rdma"));

    lab.publish("spot", "vfio");
    throughout("no retry is asked for", || pod.annotation("retried-at") == first);
    lab.publish("spot", "rdma");
    until("a retry to be asked for", || pod.annotation("retried-at") != first);
    assert_eq!(filter(&controller, &lab, &pod), "spot");
}
