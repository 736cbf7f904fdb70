use serde_json::json;

use super::*;
use crate::api::object;

fn decoded(spec: Value) -> ClusterQueue {
    decode_cluster_queue(&object(json!({"metadata": {}, "spec": spec}))).unwrap()
}

#[test]
fn kueues_spelt_out_defaults_are_supported_and_its_other_features_are_named() {
    let defaults = json!({
        "flavorFungibility": {
            "whenCanBorrow": "MayStopSearch",
            "whenCanPreempt": "TryNextFlavor",
        },
        "preemption": {
            "reclaimWithinCohort": "Never",
            "borrowWithinCohort": {"policy": "Never"},
        },
    });
    assert_eq!(decoded(defaults).unsupported, Vec::<String>::new());
    let features = json!({
        "fairSharing": {"weight": 2},
        "flavorFungibility": {"whenCanPreempt": "Sometimes"},
        "admissionChecks": ["provision"],
    });
    let expected = [
        "spec.admissionChecks",
        "spec.fairSharing",
        r#"spec.flavorFungibility.whenCanPreempt to "Sometimes""#,
    ];
    assert_eq!(decoded(features).unsupported, expected);
}

#[test]
fn only_false_turns_opt_in_taints_off() {
    for (value, expected) in [("true", true), ("ture", true), ("", true), ("False", false)] {
        let metadata = json!({"annotations": {OPT_IN_TAINTS_ANNOTATION: value}});
        let flavor = decode_flavor(&object(json!({"metadata": metadata}))).unwrap();
        assert_eq!(flavor.has_opt_in_taints, Some(expected), "{value}");
    }
}

#[test]
fn cohorts_read_the_same_in_both_versions() {
    let queue = |cohort: &str, stop: &str| {
        let preemption = json!({
            "reclaimWithinCohort": "Any",
            "borrowWithinCohort": {"policy": "LowerPriority", "maxPriorityThreshold": 7},
        });
        let search = json!({"whenCanPreempt": stop});
        decoded(json!({cohort: "all", "flavorFungibility": search, "preemption": preemption}))
    };
    let new = queue("cohortName", "MayStopSearch");
    assert_eq!(new, queue("cohort", "Preempt"));
    assert_eq!(
        (new.cohort.as_deref(), new.reclaim, new.borrow_within_cohort),
        (Some("all"), ReclaimPolicy::Any, Some(7))
    );
    assert_eq!(new.fungibility.when_can_preempt, WhenCanPreempt::MayStopSearch);
    assert!(new.unsupported.is_empty());
}

#[test]
fn an_unknown_value_gets_the_cautious_reading_and_is_named() {
    let queue = decoded(json!({
        "queueingStrategy": "Lottery",
        "stopPolicy": "Pause",
        "preemption": {"withinClusterQueue": "Any"},
        "namespaceSelector": {"matchExpressions": [{"key": "team", "operator": "Like"}]},
    }));
    assert_eq!(
        (queue.strategy, queue.stop_policy, queue.preemption),
        (QueueingStrategy::StrictFifo, StopPolicy::Hold, PreemptionPolicy::Never)
    );
    let expected = [
        r#"spec.namespaceSelector.matchExpressions[].operator to "Like""#,
        r#"spec.preemption.withinClusterQueue to "Any""#,
        r#"spec.queueingStrategy to "Lottery""#,
        r#"spec.stopPolicy to "Pause""#,
    ];
    assert_eq!(queue.unsupported, expected);

    let with_spec = |spec| object(json!({"metadata": {}, "spec": spec}));
    let local = decode_local_queue(&with_spec(json!({"stopPolicy": "Pause"}))).unwrap();
    assert_eq!((local.stop_policy, &*local.unsupported[0]), (StopPolicy::Hold, expected[3]));
    let taints = json!({"nodeTaints": [{"key": "a", "effect": "NoAdmit"}]});
    let flavor = decode_flavor(&with_spec(taints)).unwrap();
    assert_eq!(flavor.unsupported, [r#"spec.nodeTaints[].effect to "NoAdmit""#]);
}

#[test]
fn only_fair_sharing_at_kueues_defaults_is_supported_and_all_of_it_is_modelled() {
    let with = |weight: Value, mode: &str| {
        decoded(
            json!({"fairSharing": {"weight": weight}, "admissionScope": {"admissionMode": mode}}),
        )
    };
    assert_eq!(with(json!("1000m"), "NoAdmissionFairSharing"), decoded(json!({})));
    for (written, weight) in [(json!(0), 0.0), (json!("0.25"), 0.25), (json!("5u"), 5e-6)] {
        let queue = with(written, "UsageBasedAdmissionFairSharing");
        assert_eq!((queue.weight.0, queue.orders_by_usage), (weight, true));
        assert_eq!(queue.unsupported, ["spec.admissionScope", "spec.fairSharing"]);
        assert!(queue.unmodelled().is_empty());
    }
    let unknown = with(json!(1), "Lottery").unmodelled();
    assert_eq!(unknown, [r#"spec.admissionScope.admissionMode to "Lottery""#]);
}

#[test]
fn a_cohort_has_a_parent_quota_and_a_weight() {
    let resources = [json!({"name": "cpu", "nominalQuota": 4, "lendingLimit": 9})];
    let flavors = [json!({"name": "spot", "resources": resources})];
    let spec = json!({
        "parentName": "all",
        "resourceGroups": [{"coveredResources": ["cpu"], "flavors": flavors}],
        "fairSharing": {"weight": "2"},
        "veto": true,
    });
    let cohort = decode_cohort(&object(json!({"metadata": {}, "spec": spec}))).unwrap();
    assert_eq!((cohort.parent.as_deref(), cohort.weight.0), (Some("all"), 2.0));
    assert_eq!(cohort.groups[0].flavors[0].lending_limit["cpu"], Quantity::units(9));
    assert_eq!(cohort.unmodelled(), ["spec.veto"]);
}
