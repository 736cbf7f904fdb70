//! `tollgate bind`, for pods whose scheduler does not exist.

use crate::lab::{controller::command, registry::push_needing, *};

needs!(Cli, Nfd);

fn stranded<'a>(lab: &'a Lab, name: &str) -> Draft<'a> {
    lab.pod(name).scheduled_by("absent")
}

fn bind(lab: &Lab, pod: &str, node: &str, flags: &[&str]) -> (i32, String) {
    let (code, output) =
        command("bind", &[&[pod, &lab.own(node), "-n", &lab.name], flags].concat());
    (code, lab.short(&output))
}

fn checks(lab: &Lab, pod: &str, node: &str) -> Vec<String> {
    let report: Value =
        serde_json::from_str(&bind(lab, pod, node, &["--dry-run", "-ojson"]).1).unwrap();
    items(&report["objections"]).iter().map(|it| text(&it["check"]).into()).collect()
}

fn has_node(pod: &Pod<'_>) -> bool {
    pod.get()["spec"]["nodeName"].is_string()
}

#[test]
fn an_admitted_pod_is_bound_to_a_node_of_its_flavor_and_a_dry_run_only_reports() {
    let lab = Lab::two_tiers(json!({}));
    let pod = stranded(&lab, "a").create();
    until("the release", || pod.is_released());
    assert_eq!(checks(&lab, "a", "regular"), ["Admission", "Taints"]);
    let line = |verb| format!("Pod {}/a {verb} bound to node spot.\n", lab.name);
    assert_eq!(bind(&lab, "a", "spot", &["--dry-run"]), (0, line("would be")));
    assert!(!has_node(&pod));
    assert_eq!(bind(&lab, "pod/a", "spot", &["--force"]), (0, line("is")));
    assert_eq!((pod.node(), pod.annotation("forced-binding")), ("spot".into(), String::new()));

    let (code, output) = bind(&lab, "a", "regular", &["--force"]);
    assert!(code == 1 && output.contains("already on node spot"), "{output}");
}

#[test]
fn every_objection_is_listed_and_forcing_records_them() {
    needs!(Registry);
    let lab = Lab::spot();
    lab.publish("spot", "nvme");
    lab.pod("resident")
        .labels(json!({}))
        .cpu("64")
        .spec(json!({"nodeName": lab.own("spot")}))
        .create();
    let draft = stranded(&lab, "a").cpu("9").image(&push_needing(&lab.name, "rdma"));
    let pod = draft.spec(json!({"nodeSelector": {"disk": "ssd"}})).create();
    assert_eq!(
        checks(&lab, "a", "spot"),
        ["Admission", "Taints", "Taints", "Selectors", "Room", "Images"]
    );
    let (code, output) = bind(&lab, "a", "spot", &[]);
    assert_eq!(code, 1);
    for part in ["tier=spot:NoSchedule", "disk=ssd", "64 of the node's 64", "rdma", "--force"] {
        assert!(output.contains(part), "{output}");
    }
    assert_eq!(bind(&lab, "a", "spot", &["--force", "--dry-run"]).0, 0);
    assert!(!has_node(&pod));

    assert_eq!(bind(&lab, "a", "spot", &["--force"]).0, 0);
    assert_eq!(pod.node(), "spot");
    assert!(pod.annotation("forced-binding").contains("has not been admitted"));
    assert!(pod.event("Warning ForcedBinding").contains("disk=ssd"));
}

#[test]
fn a_copied_record_of_a_release_is_no_admission_and_a_seat_in_a_group_is() {
    let lab = Lab::spot();
    let member = stranded(&lab, "member").in_group("g", 1).create();
    until("the release", || member.is_released());
    let mut copy = stranded(&lab, "copy").tolerating_everything();
    copy.object["metadata"]["annotations"] = member.get()["metadata"]["annotations"].take();
    copy.in_group("g", 1).create();
    assert_eq!(checks(&lab, "copy", "spot"), ["Admission"]);
    assert_eq!(bind(&lab, "member", "spot", &[]).0, 0);
}

#[test]
fn an_unqueued_pod_needs_no_admission_and_an_unknown_image_only_warns() {
    needs!(Registry);
    let lab = Lab::new();
    lab.untainted_node("plain");
    let absent = format!("{}/{}:absent", registry::address(), lab.name);
    stranded(&lab, "a").labels(json!({})).image(&absent).create();
    assert_eq!(bind(&lab, "a", "plain", &["--on-unknown=hold"]).0, 1);
    assert_eq!([bind(&lab, "a", "absent", &[]).0, bind(&lab, "absent", "plain", &[]).0], [2, 2]);
    lab.change_node("plain", json!({"unschedulable": true}));
    assert_eq!(checks(&lab, "a", "plain"), ["Taints"]);
    lab.change_node("plain", json!({"unschedulable": false}));
    let (code, output) = bind(&lab, "a", "plain", &[]);
    assert!(code == 0 && output.contains("Warning"), "{output}");
}

#[test]
fn a_gate_cannot_be_forced() {
    needs!(Kubernetes(1, 27));
    let lab = Lab::spot();
    let pod = stranded(&lab, "a").gated().cpu("9").queued();
    let (code, output) = bind(&lab, "a", "spot", &["--force"]);
    assert!(code == 1 && output.contains(GATE) && !has_node(&pod), "{output}");
}
