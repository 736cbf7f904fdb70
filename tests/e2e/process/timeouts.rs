//! The placement timeout.

use super::*;
use crate::explain::blocked;

fn too_large<'a>(lab: &'a Lab, name: &str) -> Pod<'a> {
    lab.pod(name).cpu("65").create()
}

#[test]
fn one_pod_is_deleted_for_work_that_can_run_and_explain_says_so_first() {
    let lab = Lab::new();
    lab.tier("spot", "amd64");
    lab.queue(&["spot"], json!({"resourceGroups": [lab.group("cpu", 65, &["spot"])]}));
    let patient = Controller::start(&["--placement-timeout=1h"]);
    let first = too_large(&lab, "first");
    until("its release", || first.is_released());
    let second = too_large(&lab, "second");
    second.waits("Pending", "");
    blocked(&lab, "first", "NoNodeFits").says(&["it will not be deleted"]);
    let small = lab.pod("small").queued();
    blocked(&lab, "first", "NoNodeFits")
        .says(&["will be deleted in 59m at the earliest, as Pod ns/small"]);
    patient.terminate();

    let _controller = Controller::start(&[NO_LEASE, "--placement-timeout=1s"]);
    assert_eq!(small.node(), "spot");
    assert!(first.event("Warning PlacementTimeout").contains("its quota is freed for Pod"));
    assert!(first.get().is_null() && second.is_untouched());
}

#[test]
fn in_a_stock_out_only_a_pod_that_comes_back_moves_to_another_flavor() {
    let labs = [Lab::new(), Lab::new()];
    for lab in &labs {
        lab.flavor("empty", &[("tier", "empty")], json!({}));
        lab.tier("spot", "amd64");
        lab.queue(&["empty", "spot"], json!({}));
    }
    let _controller = Controller::start(&[NO_LEASE, "--placement-timeout=1s"]);
    let (stays, moves) = (labs[0].pod("a").create(), labs[1].pod("a").returning().create());
    assert_eq!(moves.successor().node(), "spot");
    assert!(stays.is_released() && stays.is_untouched());
}

#[test]
fn a_spare_pod_replaces_a_member_that_no_node_takes() {
    let lab = Lab::spot();
    let member = |name| crate::groups::member(&lab, name, 2);
    let patient = Controller::start(&["--placement-timeout=1h"]);
    let placed = member("placed").create();
    let stuck = member("stuck").spec(json!({"nodeSelector": {"disk": "none"}})).create();
    assert_eq!(placed.node(), "spot");
    blocked(&lab, "stuck", "NoNodeFits").says(&["it will not be deleted"]);
    let spare = member("spare").create();
    spare.waits("SurplusGroupMember", "");
    blocked(&lab, "stuck", "NoNodeFits").says(&["as pod spare can take its place"]);
    patient.terminate();

    let _controller = Controller::start(&[NO_LEASE, "--placement-timeout=1s"]);
    assert_eq!(spare.node(), "spot");
    assert!(stuck.event("Warning PlacementTimeout").contains("pod spare takes its place"));
    assert!(stuck.get().is_null() && placed.is_untouched());
}
