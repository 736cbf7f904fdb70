//! Ways round the queue, which by default are only reported.

use crate::lab::*;

#[test]
fn a_pod_that_opens_the_taint_or_names_its_node_is_flagged_and_stays_in_line() {
    let lab = Lab::spot();
    let own =
        json!([{"key": ADMISSION, "operator": "Exists"}, {"key": "tier", "operator": "Exists"}]);
    for (name, spec, reason) in [
        ("own", json!({"tolerations": own}), "OwnToleration"),
        ("wildcard", json!({"tolerations": [{"operator": "Exists"}]}), "WildcardToleration"),
        ("named", json!({"nodeName": lab.own("spot")}), "NodeName"),
    ] {
        let pod = lab.pod(name).cpu("2").spec(spec).placed();
        pod.is_flagged(reason);
        assert!(pod.is_untouched() && !is(&pod.workload(), "Admitted"));
    }
}

#[test]
fn a_toleration_added_while_waiting_is_flagged_until_the_pod_is_admitted() {
    let lab = Lab::spot();
    let (first, pod) = (lab.pod("first").placed(), lab.pod("impatient").queued());
    let mut tolerations = items(&pod.get()["spec"]["tolerations"]).to_vec();
    tolerations.push(json!({"operator": "Exists"}));
    pod.change(json!({"spec": {"tolerations": tolerations}}));
    pod.is_flagged("WildcardToleration");
    first.remove();
    until("the flag to go", || condition(&pod.get(), "tollgate.dev/Bypass")["status"] == "False");
    assert_eq!(pod.workload()["metadata"]["uid"], pod.annotation("workload-uid"));
}

#[test]
fn an_untainted_node_is_reported_both_before_and_after_it_takes_a_waiting_pod() {
    let lab = Lab::spot();
    lab.untainted_node("forgotten");
    let too_large_for_it = lab.pod("large").cpu("100").create();
    assert!(too_large_for_it.is_flagged("UntaintedNodeInReach").contains("Node forgotten lacks"));
    assert!(lab.pod("small").cpu("2").placed().is_flagged("OnUntaintedNode").contains("forgotten"));

    lab.change_node("forgotten", json!({"taints": [{"key": ADMISSION, "effect": "NoSchedule"}]}));
    until("the flag to go", || !is(&too_large_for_it.get(), "tollgate.dev/Bypass"));
}
