mod volumes;

use proptest::prelude::*;

use super::*;
use crate::model::{NodeSelectorTerm, Operator};

#[test]
fn a_pod_that_runs_anywhere_is_submitted_as_it_is() {
    assert_eq!(PodCase::new().submitted(), template("cpu=1"));
    assert_eq!(PodCase::new().image("").submitted(), template("cpu=1"));
}

#[test]
fn tolerations_for_a_failing_node_are_submitted_only_if_kueue_could_use_them() {
    let default = "node.kubernetes.io/unreachable:NoExecute";
    let all = tolerations(&format!("own {default}"));
    let case = || PodCase::new().pod(|pod| pod.template.tolerations.clone_from(&all));
    assert_eq!(case().submitted().tolerations, tolerations("own"));

    let (mut tainted, mut topological) = (case(), case());
    tainted.cluster.flavor_mut("spot").node_taints = taints(default);
    topological.cluster.flavor_mut("spot").topology = Some("racks".into());
    assert_eq!(tainted.open_flavors(), "regular spot");
    assert_eq!(topological.submitted().tolerations, all);

    let mut of_an_earlier_release = pending();
    of_an_earlier_release.pod_sets[0].template.tolerations.clone_from(&all);
    assert!(!matches!(case().workload(of_an_earlier_release).action(), Some(Resteer(_))));
}

#[test]
fn kueue_is_left_only_the_flavors_that_can_run_the_image() {
    assert_eq!(PodCase::new().image("arm64").open_flavors(), "regular");
    let message = "No flavor can run the images. \
             Flavor spot: on node s, image \"app\" is built for linux/s390x, not linux/amd64. \
             Flavor regular: on node r, image \"app\" is built for linux/s390x, not linux/arm64";
    let notice = PodCase::new().image("s390x").notice();
    assert_eq!(notice, Notice::new(reason::INCOMPATIBLE_IMAGE, message));
}

#[test]
fn steering_narrows_each_of_the_pods_terms_and_names_every_key() {
    let cluster = cluster()
        .group("cpu=1", &[("a", "tier=spot"), ("b", "pool=arm")])
        .node("a", "amd64", "tier=spot x=1", "gate tier=spot")
        .node("b", "arm64", "pool=arm x=1", "gate pool=arm");
    let own = ["x", "y"].map(|key| requirement(key, Operator::Exists, ""));
    let term = |match_expressions| NodeSelectorTerm { match_expressions, match_fields: vec![] };
    let case = PodCase::of(cluster)
        .image("arm64")
        .pod(|pod| pod.template.terms = own.clone().map(|it| term(vec![it])).into());
    let ours =
        [requirement("pool", Operator::In, "arm"), requirement("tier", Operator::DoesNotExist, "")];
    assert_eq!(case.submitted().terms, own.map(|it| term([&[it][..], &ours].concat())));
}

#[test]
fn an_unknown_operator_is_submitted_as_it_is_and_hides_no_node_from_the_image_check() {
    let rule = requirement("tier", Operator::Unknown("Like".into()), "s*");
    let term = NodeSelectorTerm { match_expressions: vec![rule.clone()], match_fields: vec![] };
    let case = PodCase::new().image("arm64").pod(|pod| pod.template.terms = vec![term]);
    assert_eq!(case.open_flavors(), "regular");
    assert_eq!(case.submitted().terms[0].match_expressions[0], rule);

    let queued = case.queued();
    let refusal = crate::quota::cluster_queue_for(&queued.cluster, &queued.workloads[0]);
    assert!(refusal.unwrap_err().contains(r#"operator to "Like", which the embedded admitter"#));
}

#[test]
fn a_flavor_that_affinity_cannot_exclude_holds_the_pod() {
    let cluster = cluster()
        .group("cpu=1", &[("plain", ""), ("arm", "pool=arm")])
        .node("p", "amd64", "", "gate")
        .node("a", "arm64", "pool=arm", "gate pool=arm");
    let notice = PodCase::of(cluster.clone()).image("arm64").notice();
    assert_eq!(notice.reason, reason::CANNOT_STEER);
    assert!(
        ["flavor plain", "linux/arm64"].iter().all(|it| notice.message.contains(it)),
        "{notice:?}"
    );
    assert_eq!(PodCase::of(cluster).image("amd64").open_flavors(), "plain");
}

#[test]
fn a_flavors_own_taints_are_opened_and_any_other_needs_the_pods_toleration() {
    let mut case = PodCase::new();
    case.cluster.flavor_mut("spot").node_taints = taints("gate tier=spot");
    case.cluster.flavor_mut("regular").node_taints = taints("reserved");
    assert_eq!(case.open_flavors(), "spot");
    let case = case.pod(|pod| pod.template.node_selector = labels("tier=regular"));
    assert_eq!(case.reason(), reason::NO_MATCHING_FLAVOR);
    assert_eq!(case.tolerating("reserved").open_flavors(), "regular");
}

/// Flavor `spot` lists these taints, and has this annotation.
fn with_spot_taints(listed: &str, has_opt_in_taints: Option<bool>) -> PodCase {
    let mut case = PodCase::new();
    let spot = case.cluster.flavor_mut("spot");
    (spot.node_taints, spot.has_opt_in_taints) = (taints(listed), has_opt_in_taints);
    case
}

fn opt_in_spot() -> PodCase {
    with_spot_taints("gate tier=spot", Some(true))
}

#[test]
fn an_opt_in_taint_needs_the_pods_toleration_although_it_repeats_a_label() {
    assert_eq!(opt_in_spot().open_flavors(), "regular");
    assert_eq!(opt_in_spot().tolerating("tier=spot").open_flavors(), "regular spot");
    let selecting = opt_in_spot().pod(|pod| pod.template.node_selector = labels("tier=spot"));
    assert!(selecting.notice().message.contains("untolerated taint tier=spot:NoSchedule"));
    let idle = opt_in_spot().requesting("").workload(workload("w", "").admitted_to(""));
    assert_eq!(idle.release().flavors, ["regular"]);
}

#[test]
fn a_taint_that_becomes_opt_in_takes_the_flavor_from_pods_that_are_not_released_yet() {
    let mut case = with_spot_taints("tier=spot", None).queued();
    case.cluster.flavor_mut("spot").has_opt_in_taints = Some(true);
    assert!(matches!(case.action(), Some(Resteer(_))));
    assert!(case.change_workload(|it| it.admitted_to("spot")).deletes_workload());
}

#[test]
fn opting_in_is_a_bypass_only_where_the_admission_taint_is_missing() {
    let case = || opt_in_spot().tolerating("tier=spot").queued();
    assert_eq!(case().assessment().pods[0].bypass, None);
    let mut unguarded = case();
    unguarded.cluster.node_mut("s").taints = taints("tier=spot");
    let found = unguarded.assessment().pods.remove(0).bypass.unwrap();
    assert_eq!((&*found.notice.reason, found.penalty), (reason::UNTAINTED_NODE_IN_REACH, None));
}

#[test]
fn a_waived_taint_is_warned_of_unless_the_flavor_was_written_for_tollgate() {
    for (listed, annotation, own, expected) in [
        ("tier=spot", None, "", 1),
        ("tier=spot", None, "tier=spot", 0),
        ("tier=spot", Some(false), "", 0),
        ("tier=spot gate", None, "", 0),
        ("", None, "", 0),
    ] {
        let case = with_spot_taints(listed, annotation).tolerating(own).workload(admitted());
        assert_eq!(case.release().shared_warnings.len(), expected, "{listed} {annotation:?} {own}");
    }
}

#[test]
fn a_flavor_whose_nodes_the_pod_excludes_is_a_last_resort() {
    let selecting =
        |selector| PodCase::new().pod(|pod| pod.template.node_selector = labels(selector));
    assert_eq!(selecting("kubernetes.io/arch=arm64").open_flavors(), "regular");
    assert_eq!(selecting("pool=not-yet").open_flavors(), "regular spot");
}

#[test]
fn a_flavor_under_maintenance_is_a_last_resort_and_still_rules_images_out() {
    let cordon = |node: &mut Node| node.cordoned = true;
    for close in [cordon, |node: &mut Node| node.taints.push(taint("maintenance"))] {
        let mut case = PodCase::new();
        close(case.cluster.node_mut("s"));
        assert_eq!(case.open_flavors(), "regular");
        let case = case.image("amd64");
        assert_eq!(case.open_flavors(), "spot");
        assert_eq!(case.image("s390x").reason(), reason::INCOMPATIBLE_IMAGE);
    }
}

#[test]
fn a_released_pod_that_lost_its_workload_is_charged_to_the_flavor_that_it_tolerates() {
    let case = PodCase::new().pod(|pod| pod.released_towards = vec!["regular".into()]);
    assert_eq!(case.open_flavors(), "regular");
}

#[test]
fn too_many_combinations_are_refused() {
    let names: Vec<_> = (0..65).map(|n| n.to_string()).collect();
    let flavors: Vec<_> = names.iter().map(|it| (it.as_str(), "")).collect();
    let case = PodCase::of(cluster().group("cpu=1", &flavors).group("memory=1", &flavors));
    let notice = case.requesting("cpu=1 memory=1").notice();
    assert_eq!(notice.message, "The queue offers over 4096 combinations of flavors");
}

#[test]
fn a_pod_without_requests_goes_to_every_flavor_that_can_run_it_with_a_warning() {
    let idle = |image| PodCase::new().image(image).requesting("");
    let released = |image| idle(image).workload(workload("w", "").admitted_to("")).release();
    let release = released("amd64 arm64");
    assert_eq!(release.tolerations, tolerations("tier=spot tier=regular gate"));
    assert_eq!(release.warnings[0].reason, reason::NO_FLAVOR_ASSIGNED);
    assert_eq!(released("arm64").flavors, ["regular"]);
    assert_eq!(idle("s390x").reason(), reason::INCOMPATIBLE_IMAGE);
}

#[test]
fn a_change_of_verdict_resteers_a_pending_workload_and_deletes_an_admitted_one() {
    assert!(matches!(PodCase::new().image("arm64").workload(pending()).action(), Some(Resteer(_))));
    assert!(PodCase::new().image("s390x").workload(pending()).deletes_workload());
    assert!(PodCase::new().image("arm64").workload(admitted()).deletes_workload());
}

#[test]
fn steering_that_kueue_ignored_gives_the_quota_back() {
    let case = PodCase::new().image("arm64").queued().change_workload(|it| it.admitted_to("spot"));
    assert_eq!(case.parking().reason, reason::INCOMPATIBLE_IMAGE);
}

proptest! {
    #![proptest_config(seeded())]

    /// Two resource groups over a grid of nodes, some of which cannot run the image.
    #[test]
    fn whatever_kueue_picks_after_steering_can_be_released(runs in prop::array::uniform6(any::<bool>())) {
        let (tiers, disks) = (["spot", "regular"], ["ssd", "hdd", "nvme"]);
        let mut cluster = cluster()
            .group("cpu=1", &[("spot", "tier=spot"), ("regular", "tier=regular")])
            .group("memory=1", &[("ssd", "disk=ssd"), ("hdd", "disk=hdd"), ("nvme", "disk=nvme")]);
        let pairs = tiers.into_iter().flat_map(|tier| disks.map(|disk| (tier, disk)));
        for ((tier, disk), runs) in pairs.clone().zip(runs) {
            let marks = format!("tier={tier} disk={disk}");
            let architecture = if runs { "amd64" } else { "arm64" };
            cluster = cluster.node(&marks, architecture, &marks, &format!("gate {marks}"));
        }
        let case = || PodCase::of(cluster.clone()).image("amd64").requesting("cpu=1 memory=1");
        prop_assert_eq!(matches!(case().action(), Some(Create(..))), runs.contains(&true));
        if let Some(Create(submission, _)) = case().action() {
            let open = cluster.open_flavors( &submission.pod_sets[0].template);
            let picks: Vec<_> = pairs
                .zip(runs)
                .filter(|((tier, disk), _)| open.contains(tier) && open.contains(disk))
                .collect();
            prop_assert!(!picks.is_empty());
            for ((tier, disk), runs) in picks {
                prop_assert!(runs);
                let admitted =
                    workload("w", "cpu=1 memory=1").admitted_to(&format!("{tier} {disk}"));
                prop_assert_eq!(case().workload(admitted).release().tolerations.len(), 3);
            }
        }
    }
}
