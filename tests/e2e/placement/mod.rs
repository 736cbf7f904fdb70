//! What limits a pod's flavors and nodes, and pods that have quota and no node.

mod opt_in;
mod volumes;

use crate::lab::{answer::Answer, *};

/// What `explain -f` says of the pod, once it gives this cause.
#[track_caller]
fn forecast<'a>(lab: &'a Lab, draft: &Draft<'_>, cause: Option<&str>) -> Answer<'a> {
    lab.ask(&["explain", "-f", &file(lab, draft)], |it| it["cause"] == json!(cause))
}

fn file(lab: &Lab, draft: &Draft<'_>) -> String {
    let path = format!("{}/{}.json", env!("CARGO_TARGET_TMPDIR"), lab.name);
    std::fs::write(&path, draft.manifest().to_string()).unwrap();
    path
}

#[test]
fn a_pod_that_no_node_takes_is_told_why_node_by_node_until_one_does() {
    let lab = Lab::spot();
    lab.node("full", "amd64", "", &[("tier", "spot")]);
    let filler = lab.pod("filler").labels(json!({})).cpu("64");
    let filler = filler.spec(json!({"nodeName": lab.own("full")})).create();
    lab.change_node("spot", json!({"unschedulable": true}));

    let pod = lab.pod("a").create();
    let report = pod.event("Warning NotPlaced");
    for part in ["spot: the node is cordoned", "full: open to the pod", "1 Insufficient cpu"] {
        assert!(report.contains(part), "{report}");
    }
    filler.remove();
    assert_eq!(pod.node(), "full");
    until("the report to end", || {
        condition(&pod.get(), "tollgate.dev/Admitted")["reason"] == "Admitted"
    });
}

#[test]
fn another_controllers_scheduling_gate_is_named_and_left_in_place() {
    needs!(Kubernetes(1, 27));
    let lab = Lab::spot();
    let gates = json!([{"name": "example.com/hold"}]);
    let pod = lab.pod("a").spec(json!({"schedulingGates": gates})).create();
    assert!(pod.event("Warning NotPlaced").ends_with("scheduling gate example.com/hold"));
    assert_eq!(pod.get()["spec"]["schedulingGates"], gates);
    pod.change(json!({"spec": {"schedulingGates": null}}));
    assert_eq!(pod.node(), "spot");
}
