//! The check against a small model of Kueue, through the same decoding and patches as on a cluster.

mod doubts;
mod world;

use serde_json::json;

use self::world::*;
use super::*;
use crate::{
    model::{check::CONTROLLER, fixtures::*, provisioning},
    placement::OnUnknown,
};

#[test]
fn a_job_that_can_run_anywhere_costs_one_write() {
    let mut world = World::new(&["amd64 arm64"]);
    assert_eq!(world.settle(), ["reserve spot", "Ready", "admit"]);
    assert_eq!(world.check()["podSetUpdates"], json!([]));
}

#[test]
fn a_pool_that_is_cordoned_fixed_or_empty_is_no_reason_to_steer() {
    let changes: [fn(&mut World); 3] = [
        |it| it.cluster.node_mut("s").cordoned = true,
        |it| it.cluster.flavor_mut("spot").is_fixed_pool = true,
        |it| drop(it.cluster.nodes.remove("s")),
    ];
    for change in changes {
        let mut world = World::new(&["amd64 arm64"]);
        change(&mut world);
        assert_eq!(world.settle(), ["reserve spot", "Ready", "admit"]);
    }
}

#[test]
fn a_waiting_job_is_steered_before_it_reserves_anything() {
    let mut world = World::new(&["arm64"]);
    let tolerations = world.template(0)["tolerations"].clone();
    assert_eq!(world.settle(), ["steer", "reserve regular", "Ready", "admit"]);
    assert_eq!(
        (&world.template(0)["tolerations"], &world.events[..]),
        (&tolerations, &["Steered".to_owned()][..])
    );
}

#[test]
fn a_job_that_kueue_was_first_to_see_is_retried_once() {
    let mut world = World::new(&["arm64"]).reserved();
    let steps =
        ["record", "Retry", "evict", "requeue", "steer", "reserve regular", "Ready", "admit"];
    assert_eq!(world.settle(), steps);
}

#[test]
fn a_missed_back_off_or_an_old_kueue_is_met_with_deactivation() {
    let steps = ["hold Steered", "evict", "requeue", "steer", "reserve regular", "Ready", "admit"];
    let mut old = World::new(&["arm64"]).reserved();
    old.cluster.kueue.is_old = true;
    assert_eq!(old.settle(), steps);

    let mut world = World::new(&["arm64"]).reserved();
    assert_eq!(world.tollgate_alone(), ["record", "Retry"]);
    assert_eq!(world.kueue_alone(), ["evict", "requeue", "reserve spot"]);
    let mut seen = world.settle();
    seen.retain(|it| it != "Pending");
    assert_eq!(seen, steps);
}

#[test]
fn each_pod_set_gets_its_own_flavor() {
    let mut world = World::new(&["arm64", "amd64", "amd64 arm64"]);
    assert_eq!(world.settle(), ["steer", "reserve regular spot spot", "Ready", "admit"]);
    assert!(world.template(2)["affinity"].is_null());
}

#[test]
fn a_job_that_no_flavor_suits_is_held_until_one_does() {
    for is_reserved in [false, true] {
        let mut world = World::new(&["amd64", "s390x"]);
        let mut steps = vec!["hold IncompatibleImage", "Pending"];
        if is_reserved {
            world = world.reserved();
            steps.splice(1..1, ["evict", "requeue"]);
        }
        assert_eq!(world.settle(), steps);
        assert!(world.message().starts_with("Pod set s1: No flavor can run the images"));
        assert_eq!(world.events, ["IncompatibleImage"]);

        world.cluster = world.cluster.node("z", "s390x", "tier=regular", "");
        assert_eq!(world.settle(), ["Pending", "steer", "reserve spot regular", "Ready", "admit"]);
        assert_eq!(world.selector(1), json!({"kubernetes.io/arch": "s390x"}));
    }
}

#[test]
fn a_pod_set_without_pods_holds_nothing_up() {
    let mut world = World::new(&["amd64 arm64", "s390x"]);
    world.object["spec"]["podSets"][1]["count"] = json!(0);
    assert_eq!(world.settle(), ["reserve spot spot", "Ready", "admit"]);
}

#[test]
fn a_selector_that_must_leave_nodes_out_says_so_and_has_to_leave_room() {
    for (count, expected) in [(4, "leaves out 1 of the nodes"), (5, "room for 4 of 5 pods")] {
        let mut world = World::new(&["arm64 s390x"]);
        world.cluster.nodes.remove("r");
        world.cluster.queue_mut().groups[0].flavors.pop();
        for (name, architecture) in [("a", "arm64"), ("b", "arm64"), ("z", "s390x")] {
            world.cluster = world.cluster.node(name, architecture, "tier=spot", "");
            world.cluster.node_mut(name).allocatable = amounts("cpu=2 pods=110");
        }
        world.object["spec"]["podSets"][0]["count"] = json!(count);
        world.settle();
        assert!(world.message().contains(expected), "{}", world.message());
        assert_eq!(
            (world.is_admitted(), &world.events[..]),
            (count == 4, &["MixedNodeClass".to_owned()][..])
        );
    }
}

#[test]
fn an_unknown_image_follows_the_policy() {
    let mut world = World::new(&[""]);
    assert_eq!(world.settle(), ["reserve spot", "Ready", "admit"]);
    assert_eq!(world.events, ["UnknownCompatibility"]);

    let mut world = World::new(&[""]);
    world.policy.on_unknown = OnUnknown::Hold;
    assert_eq!(world.settle(), ["hold UnknownCompatibility", "Pending"]);
    world.images = vec!["amd64 arm64"];
    assert_eq!(world.settle(), ["Pending", "restore", "reserve spot", "Ready", "admit"]);
}

#[test]
fn a_restart_in_a_registrys_outage_changes_nothing() {
    let mut held = World::new(&["s390x"]);
    held.settle();
    held.images = vec![""];
    assert_eq!(held.settle(), [""; 0]);

    let mut retried = World::new(&["arm64"]).reserved();
    retried.tollgate_alone();
    retried.images = vec![""];
    assert_eq!(retried.settle()[2..], ["steer", "reserve regular", "Ready", "admit"]);
}

#[test]
fn a_pool_that_vanished_before_a_restart_is_not_opened() {
    let mut world = World::new(&["s390x"]);
    world.settle();
    world.cluster.nodes.clear();
    world.cluster.gaps.unobserved = world.cluster.flavors.keys().cloned().collect();
    assert_eq!(world.settle(), [""; 0]);
}

#[test]
fn a_hold_outlasts_the_maintenance_of_its_queue() {
    let removals: [fn(&mut World); 2] =
        [|it| it.cluster.flavors.clear(), |it| it.cluster.cluster_queues.clear()];
    for remove in removals {
        let mut world = World::new(&["s390x"]);
        world.settle();
        remove(&mut world);
        assert_eq!(world.tollgate_alone(), [""; 0]);
    }
}

#[test]
fn a_pool_scaled_to_zero_is_judged_by_its_labels() {
    let mut world = World::new(&["arm64"]);
    world.cluster.nodes.clear();
    world.cluster.flavor_mut("spot").node_labels.extend(labels("kubernetes.io/arch=amd64"));
    assert_eq!(world.settle(), ["steer", "reserve regular", "Ready", "admit"]);
    assert_eq!(world.selector(0), json!({"kubernetes.io/arch": "arm64"}));
}

#[test]
fn removing_the_check_leaves_the_workload_as_it_was() {
    let own = json!({
        "podAffinity": {},
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [{"key": "tier", "operator": "Exists"}]}],
        }},
    });
    let mut world = World::new(&["arm64"]);
    world.object["spec"]["podSets"][0]["template"]["spec"]["affinity"] = own;
    let before = world.object.clone();
    assert_eq!(world.tollgate_alone(), ["steer"]);
    world.images = vec!["s390x"];
    assert_eq!(world.tollgate_alone(), ["hold IncompatibleImage", "Pending"]);
    world.cluster.admission_checks.clear();
    assert_eq!(world.tollgate_alone(), ["restore"]);
    assert_eq!(
        [&world.object["spec"], &world.object["metadata"]],
        [&before["spec"], &before["metadata"]]
    );
}

#[test]
fn a_spec_that_kueue_writes_again_is_the_jobs_own() {
    let mut world = World::new(&["arm64"]);
    let spec = world.object["spec"].clone();
    world.tollgate_alone();
    world.object["spec"] = spec.clone();
    assert_eq!(world.tollgate_alone(), ["steer"]);
    (world.object["spec"], world.images) = (spec.clone(), vec!["amd64 arm64"]);
    assert_eq!((world.tollgate_alone(), &world.object["spec"]), (vec!["restore".into()], &spec));
}

#[test]
fn a_workload_that_someone_else_keeps_inactive_stays_so() {
    let mut stopped = World::new(&["arm64"]);
    stopped.object["spec"]["active"] = json!(false);
    assert_eq!(stopped.settle(), [""; 0]);

    let mut claimed = World::new(&["s390x"]);
    claimed.settle();
    (claimed.object["metadata"]["labels"], claimed.images) = (json!({}), vec!["amd64"]);
    assert_eq!(claimed.settle(), [""; 0]);
}

#[test]
fn what_is_not_ours_to_judge_passes_without_a_look_up() {
    let changes: [fn(&mut World); 3] = [
        |it| it.object["metadata"]["labels"]["tollgate.dev/pod-uid"] = json!("u"),
        |it| {
            it.object["metadata"]["annotations"]["kueue.x-k8s.io/workload-slice-replacement-for"] =
                json!("w")
        },
        |it| {
            it.cluster.admission_checks.insert("mk".into(), "kueue.x-k8s.io/multikueue".into());
            it.cluster.queue_mut().admission_checks.push("mk".into());
        },
    ];
    for change in changes {
        let mut world = World::new(&["s390x"]);
        change(&mut world);
        assert_eq!(
            (world.settle(), world.look_ups),
            (["reserve spot", "Ready", "admit"].map(String::from).into(), 0)
        );
    }
}

#[test]
fn a_job_that_ran_before_the_check_was_added_runs_on() {
    let mut world = World::new(&["s390x"]).reserved();
    world.set_condition(condition::ADMITTED, true, "");
    assert_eq!(world.settle(), ["Ready"]);
}

#[test]
fn a_flavor_outside_on_flavors_is_not_judged() {
    let mut world = World::new(&["s390x"]);
    world.cluster.queue_mut().checks_on_flavors.insert("images".into(), vec!["spot".into()]);
    assert_eq!(world.settle()[..2], ["steer", "reserve regular"]);
}

#[test]
fn an_annotation_on_the_workload_lifts_a_hold() {
    let mut world = World::new(&["s390x"]);
    world.settle();
    world.object["metadata"]["annotations"]["tollgate.dev/skip-image-check"] = json!("true");
    world.settle();
    assert!(world.is_admitted() && world.message().contains("exempt"));
}

#[test]
fn a_multikueue_copy_keeps_its_spec_and_is_tried_once_at_most() {
    for (image, steps) in [
        ("s390x", &["record", "Retry"][..]),
        ("arm64", &["reserve spot", "record", "Retry", "evict", "give back", "Retry"]),
    ] {
        let mut world = World::new(&[image]);
        world.object["metadata"]["labels"]["kueue.x-k8s.io/multikueue-origin"] = json!("m");
        world.object["metadata"]["ownerReferences"] = json!([]);
        let spec = world.object["spec"].clone();
        assert_eq!(world.settle(), steps);
        assert_eq!(world.object["spec"], spec);
    }
}

#[test]
fn only_the_variant_for_an_unsuitable_flavor_is_held() {
    for (flavor, steps) in [("spot", &["record", "Retry"][..]), ("regular", &[])] {
        let mut world = World::new(&["arm64"]);
        let metadata = &mut world.object["metadata"];
        metadata["ownerReferences"][0]["kind"] = json!("Workload");
        metadata["annotations"]["kueue.x-k8s.io/workload-allowed-resource-flavors"] = json!(flavor);
        assert_eq!(world.tollgate_alone(), steps);
    }
}

/// The spot flavor has an arm64 node too, and another check keeps the job waiting.
fn beside(controller: &str) -> World {
    let mut world = World::new(&["amd64"]);
    world.cluster = world.cluster.node("a", "arm64", "tier=spot new=yes", "");
    world.cluster.queue_mut().groups[0].flavors.pop();
    world.add_check("other", controller);
    world.reserved()
}

#[test]
fn an_autoscaler_is_told_which_nodes_to_add() {
    let mut world = beside(provisioning::CONTROLLER);
    assert_eq!(
        world.settle(),
        ["record", "Retry", "evict", "requeue", "steer", "reserve spot", "Ready"]
    );
    assert!(world.template(0)["affinity"].to_string().contains("amd64"));
}

#[test]
fn an_approval_follows_the_nodes_while_another_check_waits_but_outlasts_an_outage() {
    let mut world = beside("example.com/other");
    assert_eq!(world.settle(), ["Ready"]);
    for on_unknown in OnUnknown::ALL {
        (world.images, world.policy.on_unknown) = (vec![""], on_unknown);
        assert_eq!(world.settle(), [""; 0]);
    }
    world.images = vec!["amd64 arm64"];
    assert_eq!(world.settle(), ["Pending", "Ready"]);
    assert_eq!(world.check()["podSetUpdates"], json!([]));
}

#[test]
fn another_checks_choice_of_unsuitable_nodes_is_met_with_a_growing_back_off() {
    let mut world = beside("example.com/other");
    let mut waits = Vec::new();
    for _ in 0..3 {
        let update = json!([{"name": "s0", "nodeSelector": {"new": "yes"}}]);
        world.object["status"]["admissionChecks"][1]["podSetUpdates"] = update;
        world.settle();
        if let CheckStep::Wait(Some(until)) = world.step() {
            waits.push(until.as_second() - world.now.as_second());
            world.now = until;
        }
    }
    assert_eq!(waits, [10, 20, 40]);
}

#[test]
fn two_checks_of_ours_get_one_answer() {
    let mut world = World::new(&["amd64 arm64"]);
    world.add_check("again", CONTROLLER);
    assert_eq!(world.settle(), ["reserve spot", "Ready", "admit"]);
}

#[test]
fn an_approval_that_an_old_kueue_keeps_through_an_eviction_is_taken_back() {
    let mut world = World::new(&["amd64 arm64"]);
    world.settle();
    world.set_condition(condition::EVICTED, true, eviction::PREEMPTED);
    assert_eq!(world.tollgate_alone(), ["Pending"]);
}

#[test]
fn a_hold_that_someone_else_has_lifted_is_forgotten_so_that_their_next_stop_stands() {
    let mut world = World::new(&["s390x"]);
    world.settle();
    world.cluster = world.cluster.node("z", "s390x", "tier=spot", "");
    world.object["spec"]["active"] = json!(true);
    world.kueue_alone();
    world.settle();
    assert!(world.is_admitted());
    world.object["spec"]["active"] = json!(false);
    world.settle();
    assert_eq!(world.object["spec"]["active"], false);
}

#[test]
fn an_evicted_job_that_had_a_selector_waits_out_a_registrys_outage() {
    let mut world = World::new(&["amd64"]).reserved();
    assert_eq!(world.settle(), ["Ready", "admit"]);
    world.images = vec![""];
    world.set_condition(condition::ADMITTED, false, "");
    world.set_condition(condition::EVICTED, true, eviction::PREEMPTED);
    let steps =
        ["Pending", "requeue", "reserve spot", "hold UnknownCompatibility", "evict", "requeue"];
    assert_eq!(world.settle(), steps);

    world.images = vec!["amd64"];
    world.settle();
    assert_eq!(
        (world.is_admitted(), world.selector(0)),
        (true, json!({"kubernetes.io/arch": "amd64"}))
    );
}

#[test]
fn a_pod_set_that_names_its_node_is_judged_there() {
    for (node, expected) in [("s", true), ("r", false)] {
        let mut world = World::new(&["amd64"]);
        world.object["spec"]["podSets"][0]["template"]["spec"]["nodeName"] = json!(node);
        world.settle();
        assert_eq!(world.is_admitted(), expected, "{}", world.message());
    }
}
