use proptest::prelude::*;

use super::*;
use crate::model::{NodeSelectorTerm, Operator, Template};

fn open_flavors(cluster: &Cluster, template: &Template) -> String {
    let open = cluster.flavors.values().filter(|it| it.mismatch(template).is_none());
    open.map(|it| it.name.as_str()).collect::<Vec<_>>().join(" ")
}

fn left_to_kueue(scene: &Scene) -> String {
    open_flavors(&scene.cluster, &scene.submitted())
}

fn in_cluster(cluster: Cluster) -> Scene {
    Scene { cluster, ..Scene::new() }
}

#[test]
fn a_pod_that_runs_anywhere_is_submitted_as_it_is() {
    assert_eq!(Scene::new().submitted(), template("cpu=1"));
    assert_eq!(Scene::new().image("").submitted(), template("cpu=1"));
}

#[test]
fn tolerations_for_a_failing_node_are_submitted_only_if_kueue_could_use_them() {
    let default = "node.kubernetes.io/unreachable:NoExecute";
    let all = tolerations(&format!("own {default}"));
    let scene = || Scene::new().pod(|pod| pod.template.tolerations.clone_from(&all));
    assert_eq!(scene().submitted().tolerations, tolerations("own"));

    let (mut tainted, mut topological) = (scene(), scene());
    tainted.cluster.flavor_mut("spot").node_taints = taints(default);
    topological.cluster.flavor_mut("spot").topology_aware = true;
    assert_eq!(left_to_kueue(&tainted), "regular spot");
    assert_eq!(topological.submitted().tolerations, all);

    let mut of_an_earlier_release = workload("w", "");
    of_an_earlier_release.pod_sets[0].template =
        Template { tolerations: all.clone(), ..template("cpu=1") };
    assert!(!matches!(
        scene().workload(of_an_earlier_release).action(),
        Some(WorkloadAction::Resteer(_))
    ));
}

#[test]
fn kueue_is_left_only_the_flavors_that_can_run_the_image() {
    assert_eq!(left_to_kueue(&Scene::new().image("arm64")), "regular");
    assert_eq!(
        Scene::new().image("s390x").notice(),
        Notice::new(
            reason::INCOMPATIBLE_IMAGE,
            "No flavor can run the images. \
             Flavor spot: on node s, image \"app\" is built for linux/s390x, not linux/amd64. \
             Flavor regular: on node r, image \"app\" is built for linux/s390x, not linux/arm64"
        )
    );
}

#[test]
fn steering_narrows_each_of_the_pods_terms_and_names_every_key() {
    let cluster = cluster()
        .group("cpu=1", &[("a", "tier=spot"), ("b", "pool=arm")])
        .node("a", "amd64", "tier=spot x=1", "gate tier=spot")
        .node("b", "arm64", "pool=arm x=1", "gate pool=arm");
    let own = ["x", "y"].map(|key| requirement(key, Operator::Exists, ""));
    let term = |match_expressions| NodeSelectorTerm { match_expressions, match_fields: vec![] };
    let scene = in_cluster(cluster)
        .image("arm64")
        .pod(|pod| pod.template.terms = own.clone().map(|it| term(vec![it])).into());
    let ours =
        [requirement("pool", Operator::In, "arm"), requirement("tier", Operator::DoesNotExist, "")];
    assert_eq!(scene.submitted().terms, own.map(|it| term([&[it][..], &ours].concat())));
}

#[test]
fn a_flavor_that_affinity_cannot_exclude_holds_the_pod() {
    let cluster = cluster()
        .group("cpu=1", &[("plain", ""), ("arm", "pool=arm")])
        .node("p", "amd64", "", "gate")
        .node("a", "arm64", "pool=arm", "gate pool=arm");
    let notice = in_cluster(cluster.clone()).image("arm64").notice();
    assert_eq!(notice.reason, reason::CANNOT_STEER);
    assert!(
        notice.message.contains("flavor plain") && notice.message.contains("linux/arm64"),
        "{notice:?}"
    );
    assert_eq!(left_to_kueue(&in_cluster(cluster).image("amd64")), "plain");
}

#[test]
fn a_flavors_own_taints_are_opened_and_any_other_needs_the_pods_toleration() {
    let mut scene = Scene::new();
    scene.cluster.flavor_mut("spot").node_taints = taints("gate tier=spot");
    scene.cluster.flavor_mut("regular").node_taints = taints("reserved");
    assert_eq!(left_to_kueue(&scene), "spot");
    let scene = scene.pod(|pod| pod.template.node_selector = labels("tier=regular"));
    assert_eq!(scene.notice().reason, reason::NO_MATCHING_FLAVOR);
    assert_eq!(
        left_to_kueue(&scene.pod(|pod| pod.template.tolerations = tolerations("reserved"))),
        "regular"
    );
}

#[test]
fn a_flavor_whose_nodes_the_pod_excludes_is_a_last_resort() {
    let selecting =
        |selector| Scene::new().pod(|pod| pod.template.node_selector = labels(selector));
    assert_eq!(left_to_kueue(&selecting("kubernetes.io/arch=arm64")), "regular");
    assert_eq!(left_to_kueue(&selecting("pool=not-yet")), "regular spot");
}

#[test]
fn a_flavor_under_maintenance_is_a_last_resort_and_still_rules_images_out() {
    let cordon = |node: &mut crate::model::Node| node.cordoned = true;
    for close in [cordon, |node: &mut crate::model::Node| node.taints.push(taint("maintenance"))] {
        let mut scene = Scene::new();
        close(scene.cluster.nodes.get_mut("s").unwrap());
        assert_eq!(left_to_kueue(&scene), "regular");
        let scene = scene.image("amd64");
        assert_eq!(left_to_kueue(&scene), "spot");
        assert_eq!(scene.image("s390x").notice().reason, reason::INCOMPATIBLE_IMAGE);
    }
}

#[test]
fn a_released_pod_that_lost_its_workload_is_charged_to_the_flavor_that_it_tolerates() {
    assert_eq!(
        left_to_kueue(&Scene::new().pod(|pod| pod.released_towards = vec!["regular".into()])),
        "regular"
    );
}

#[test]
fn too_many_combinations_are_refused() {
    let names: Vec<_> = (0..65).map(|n| n.to_string()).collect();
    let flavors: Vec<_> = names.iter().map(|it| (it.as_str(), "")).collect();
    let scene = in_cluster(cluster().group("cpu=1", &flavors).group("memory=1", &flavors));
    let notice = scene.pod(|pod| pod.template = template("cpu=1 memory=1")).notice();
    assert_eq!(notice.message, "The queue offers over 4096 combinations of flavors");
}

#[test]
fn a_pod_without_requests_goes_to_every_flavor_that_can_run_it_with_a_warning() {
    let idle = |image| Scene::new().image(image).pod(|pod| pod.template = template(""));
    let release = idle("amd64 arm64").workload(workload("w", "").admitted_to("")).release();
    assert_eq!(release.tolerations, tolerations("tier=spot tier=regular gate"));
    assert_eq!(release.warnings[0].reason, reason::NO_FLAVOR_ASSIGNED);
    assert_eq!(
        idle("arm64").workload(workload("w", "").admitted_to("")).release().flavors,
        ["regular"]
    );
    assert_eq!(idle("s390x").notice().reason, reason::INCOMPATIBLE_IMAGE);
}

#[test]
fn a_change_of_verdict_resteers_a_pending_workload_and_withdraws_an_admitted_one() {
    let unsteered = || workload("w", "cpu=1");
    assert!(matches!(
        Scene::new().image("arm64").workload(unsteered()).action(),
        Some(WorkloadAction::Resteer(_))
    ));
    assert!(matches!(
        Scene::new().image("s390x").workload(unsteered()).action(),
        Some(WorkloadAction::Delete(_))
    ));
    assert!(matches!(
        Scene::new().image("arm64").workload(unsteered().admitted_to("spot")).action(),
        Some(WorkloadAction::Delete(_))
    ));
}

#[test]
fn steering_that_kueue_ignored_gives_the_quota_back() {
    let scene = Scene::new().image("arm64");
    let mut steered = workload("w", "");
    steered.pod_sets[0].template = scene.submitted();
    assert_eq!(
        scene.workload(steered.admitted_to("spot")).parking().reason,
        reason::INCOMPATIBLE_IMAGE
    );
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
            cluster = cluster.node(
                &marks,
                if runs { "amd64" } else { "arm64" },
                &marks,
                &format!("gate {marks}"),
            );
        }
        let scene = || {
            in_cluster(cluster.clone())
                .image("amd64")
                .pod(|pod| pod.template = template("cpu=1 memory=1"))
        };
        prop_assert_eq!(matches!(scene().action(), Some(WorkloadAction::Create(..))), runs.contains(&true));
        if let Some(WorkloadAction::Create(submission, _)) = scene().action() {
            let open = open_flavors(&cluster, &submission.pod_sets[0].template);
            let picks: Vec<_> = pairs
                .zip(runs)
                .filter(|((tier, disk), _)| open.contains(tier) && open.contains(disk))
                .collect();
            prop_assert!(!picks.is_empty());
            for ((tier, disk), runs) in picks {
                prop_assert!(runs);
                let admitted =
                    workload("w", "cpu=1 memory=1").admitted_to(&format!("{tier} {disk}"));
                prop_assert_eq!(scene().workload(admitted).release().tolerations.len(), 3);
            }
        }
    }
}
