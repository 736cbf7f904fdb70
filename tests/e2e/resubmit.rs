//! Preempted pods that ask to come back.

use crate::lab::*;

pub fn is_saved(pod: &Pod<'_>) -> bool {
    let copies = Objects::new("PodTemplate", "tollgate-system", "");
    copies.get(&format!("resubmit-{}", pod.uid)).is_some()
}

/// A pod that asks to return and is terminating, and its preemptor.
pub fn displaced(lab: &Lab) -> (Pod<'_>, Pod<'_>) {
    let own =
        json!({"tolerations": [{"key": "mine", "operator": "Exists", "effect": "NoSchedule"}]});
    let low =
        lab.pod("low").returning().spec(own).container(json!({"args": ["$(A) \"b\""]})).placed();
    let high = lab.pod("high").priority(100).create();
    low.terminating();
    assert!(is_saved(&low));
    (low, high)
}

#[test]
fn a_pod_comes_back_under_its_name_as_it_was_submitted_and_queues_again() {
    let lab = Lab::spot();
    let (low, high) = displaced(&lab);
    let before = low.get();
    low.remove();
    let again = low.successor();
    again.event("Normal Resubmitted");
    again.waits("Pending", "");
    assert_eq!(again.tolerations(), ["mine:NoSchedule"]);
    assert_eq!(again.get()["spec"]["containers"], before["spec"]["containers"]);
    assert_eq!(
        again.get()["metadata"]["annotations"],
        json!({"tollgate.dev/resubmit": "true", "tollgate.dev/resubmitted-from": low.uid})
    );
    until("the copy to go", || !is_saved(&low));

    high.remove();
    assert_eq!(again.node(), "spot");
    again.remove();
    throughout("a pod that its owner deleted stays away", || lab.pods().is_empty());
}

#[test]
fn removing_the_annotation_calls_it_off() {
    let lab = Lab::spot();
    let (low, _) = displaced(&lab);
    low.change(json!({"metadata": {"annotations": {"tollgate.dev/resubmit": null}}}));
    until("the copy to go", || !is_saved(&low));
    low.remove();
    throughout("it stays away", || lab.pods().len() == 1);
}

#[test]
fn a_pod_that_the_api_server_refuses_is_kept_and_tried_again() {
    let lab = Lab::spot();
    let (low, _) = displaced(&lab);
    lab.create("ResourceQuota", "none", json!({"spec": {"hard": {"pods": 0}}}));
    until("the quota to be in force", || {
        lab.all("ResourceQuota").get("none").unwrap()["status"]["used"].is_object()
    });
    low.remove();
    assert!(low.event("Warning NotResubmitted").contains("exceeded quota"));
    lab.all("ResourceQuota").delete("none", Default::default());
    low.successor();
}

mod since_1_31 {
    use super::*;

    #[test]
    fn selectors_that_the_api_server_filled_in_from_label_keys_are_not_filled_in_twice() {
        let lab = Lab::spot();
        let term = |keys: &str| json!({"topologyKey": "lab", "labelSelector": {"matchLabels": {"x": "y"}}, keys: [QUEUE_LABEL]});
        let spread = json!({"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway"});
        let spec = json!({
            "topologySpreadConstraints": [merged(term("matchLabelKeys"), spread)],
            "affinity": {"podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": [term("matchLabelKeys")],
                "preferredDuringSchedulingIgnoredDuringExecution": [
                    {"weight": 1, "podAffinityTerm": term("mismatchLabelKeys")},
                ],
            }},
        });
        let low = lab.pod("low").returning().spec(spec).placed();
        lab.pod("high").priority(100).create();
        let before = low.terminating();
        low.remove();
        let after = low.successor().get();
        for field in ["affinity", "topologySpreadConstraints"] {
            assert_eq!(after["spec"][field], before["spec"][field]);
        }
    }
}
