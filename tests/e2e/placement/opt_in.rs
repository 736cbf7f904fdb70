//! A flavor's taint that repeats its label, as on the spot nodes of AKS.

use crate::lab::*;

/// Flavor `spot` lists its nodes' taint, and comes before `steady`.
fn spot_then_steady() -> (Lab, Value) {
    let lab = Lab::new();
    let taints = json!([{"key": "tier", "value": lab.own("spot"), "effect": "NoSchedule"}]);
    lab.flavor("spot", &[("tier", "spot")], json!({"nodeTaints": taints}));
    lab.node("spot", "amd64", "", &[("tier", "spot")]);
    lab.tier("steady", "amd64");
    lab.queue(&[], json!({"resourceGroups": [lab.group("cpu", 8, &["spot", "steady"])]}));
    (lab, taints)
}

#[test]
fn only_a_pod_that_tolerates_an_opt_in_taint_gets_its_flavor() {
    needs!(Kubernetes(1, 27), Cli);
    let (lab, taints) = spot_then_steady();
    let before = lab.pod("before").gated().create();
    assert_eq!(before.node(), "spot");
    assert!(before.event("Warning TaintWaived").contains("tollgate.dev/opt-in-taints=true"));

    let annotation = json!({"metadata": {"annotations": {"tollgate.dev/opt-in-taints": "true"}}});
    let selector = json!({"nodeSelector": {"tier": lab.own("spot")}});
    let insisting = lab.pod("insisting").cpu("9").spec(selector).queued();
    lab.all("ResourceFlavor").merge(&lab.own("spot"), annotation);
    insisting.waits("NoMatchingFlavor", "flavor spot has the untolerated taint tier=spot");
    lab.ask(&["explain", "insisting"], |it| it["cause"] == "NoMatchingFlavor");

    let opting_in = |name| lab.pod(name).spec(json!({"tolerations": taints}));
    for (draft, expected) in [
        (lab.pod("plain"), "steady"),
        (lab.pod("gated").gated(), "steady"),
        (opting_in("opts-in"), "spot"),
        (opting_in("gated-opts-in").gated(), "spot"),
    ] {
        assert_eq!(super::forecast(&lab, &draft, None).at("/forecast/flavors"), json!([expected]));
        let pod = draft.create();
        assert_eq!([pod.node(), pod.annotation("flavors")], [expected; 2]);
        assert!(condition(&pod.get(), "tollgate.dev/Bypass").is_null());
    }
    assert!(before.is_untouched());
}
