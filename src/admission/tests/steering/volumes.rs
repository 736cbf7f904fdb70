use super::*;
use crate::model::{
    ADMISSION_GATE, Claim, ClaimState, GroupId, Membership, PodClaim, StorageClass, Volumes,
};

const ZONE: &str = "topology.kubernetes.io/zone";

/// Flavors `a` and `b`, each of one zone and with one node.
fn zones() -> Cluster {
    let [a, b] = ["a", "b"].map(|it| format!("{ZONE}={it}"));
    let cluster = cluster().group("cpu=9", &[("a", &a), ("b", &b)]);
    let on = |zone, host| format!("{zone} kubernetes.io/hostname={host}");
    cluster.node("a1", "amd64", &on(&a, "a1"), "gate").node("b1", "amd64", &on(&b, "b1"), "gate")
}

fn reader(cluster: Cluster) -> PodCase {
    PodCase::of(cluster).pod(|pod| *pod = pod.clone().mounting("data"))
}

fn in_zone(zone: &str) -> PodCase {
    reader(zones().volume("data", &format!("{ZONE}={zone}")))
}

#[test]
fn kueue_is_left_only_the_flavors_that_can_attach_the_volume() {
    for (needs, has_nodes, expected) in [
        ("", true, "a b"),
        ("topology.kubernetes.io/zone=b", true, "b"),
        ("topology.kubernetes.io/zone=b", false, "b"),
        ("topology.ebs.csi.aws.com/zone=b", false, "b"),
        ("kubernetes.io/hostname=b1", true, "b"),
        ("example.com/rack=7", true, "a b"),
    ] {
        for gates in [vec![], vec![ADMISSION_GATE.into()]] {
            let mut case = reader(zones().volume("data", needs));
            case.cluster.nodes.retain(|_, _| has_nodes);
            assert_eq!(case.pod(|pod| pod.scheduling_gates = gates).open_flavors(), expected);
        }
    }
}

#[test]
fn a_flavor_that_spans_zones_is_a_last_resort_where_it_has_no_node_unless_it_is_fixed() {
    let cluster = two_tiers().node("r", "arm64", "tier=regular zone=b", "gate tier=regular");
    assert_eq!(reader(cluster.clone().volume("data", "zone=b")).open_flavors(), "regular");
    let mut elsewhere = reader(cluster.volume("data", "zone=c"));
    assert_eq!(elsewhere.open_flavors(), "regular spot");
    elsewhere.cluster.flavor_mut("spot").is_fixed_pool = true;
    assert_eq!(elsewhere.open_flavors(), "regular");
}

#[test]
fn a_pod_that_no_flavor_suits_is_held_and_told_which_claim_is_why() {
    let notice = in_zone("c").notice();
    assert_eq!(notice.reason, reason::NO_MATCHING_FLAVOR);
    assert!(notice.message.ends_with(&format!("attach claim data, which needs {ZONE}=c")));

    let torn = reader(two_tiers().volume("data", "zone=a").volume("logs", "zone=b"));
    let notice = torn.pod(|pod| *pod = pod.clone().mounting("logs")).notice();
    assert!(notice.message.ends_with("claim logs, which needs zone=b"), "{notice:?}");
}

#[test]
fn images_are_judged_only_where_the_volume_can_be_attached() {
    let cluster = two_tiers().node("other", "arm64", "tier=spot zone=b", "gate tier=spot");
    assert_eq!(PodCase::of(cluster.clone()).image("arm64").open_flavors(), "regular");
    assert_eq!(reader(cluster.volume("data", "zone=b")).image("arm64").open_flavors(), "spot");
}

#[test]
fn a_claim_holds_its_pod_exactly_if_it_would_stop_the_scheduler() {
    let pending = |class: &str| Some(ClaimState::Pending(Some(class.into())));
    for (state, expected) in [
        (None, Err("does not exist")),
        (Some(ClaimState::Deleting), Err("is being deleted")),
        (Some(ClaimState::Bound("lost".into())), Err("lost, which does not exist")),
        (Some(ClaimState::Pending(None)), Err("is not bound yet")),
        (pending("absent"), Err("is not bound yet")),
        (pending("immediate"), Err("is not bound yet")),
        (pending("delayed"), Ok("a b")),
        (pending("delayed-in-b"), Ok("b")),
    ] {
        let mut case = reader(zones());
        let Volumes { claims, classes, .. } = &mut case.cluster.volumes;
        claims.set("ns/data", state.map(|state| Claim { state, owner: None }));
        for (name, only) in
            [("immediate", ""), ("delayed", ""), ("delayed-in-b", "topology.gke.io/zone=b")]
        {
            let (waits_for_consumer, allowed_topologies) =
                (name != "immediate", volume_affinity(only));
            classes.set(name, Some(StorageClass { waits_for_consumer, allowed_topologies }));
        }
        match expected {
            Ok(flavors) => assert_eq!(case.open_flavors(), flavors),
            Err(why) => {
                assert_eq!(case.reason(), reason::VOLUME_NOT_READY);
                assert!(case.notice().message.ends_with(why), "{why}");
            }
        }
    }
}

#[test]
fn an_ephemeral_claim_that_an_earlier_pod_of_the_name_has_left_does_not_steer() {
    let claims = vec![PodClaim { name: "data".into(), is_ephemeral: true }];
    let mut case = in_zone("b").pod(|pod| pod.claims = claims);
    let of = |uid: &str| Claim { state: ClaimState::Bound("data".into()), owner: Some(uid.into()) };
    case.cluster.volumes.claims.set("ns/data", Some(of("earlier")));
    assert_eq!(case.reason(), reason::VOLUME_NOT_READY);
    case.cluster.volumes.claims.set("ns/data", Some(of("pod-uid")));
    assert_eq!(case.open_flavors(), "b");
}

#[test]
fn a_claim_that_is_bound_later_resteers_or_undoes_the_admission() {
    assert!(matches!(in_zone("b").workload(pending()).action(), Some(Resteer(_))));
    assert!(in_zone("b").workload(pending().admitted_to("a")).deletes_workload());
    assert_eq!(in_zone("b").workload(pending().admitted_to("b")).release().flavors, ["b"]);
}

#[test]
fn volumes_that_cannot_be_read_hold_nothing_and_are_warned_of() {
    let case = reader(Cluster { volumes: Volumes::unread(), ..zones() });
    assert_eq!(case.open_flavors(), "a b");
    let release = case.workload(pending().admitted_to("a")).release();
    assert_eq!(release.shared_warnings[0].reason, "VolumesUnread");
}

#[test]
fn a_pod_that_may_be_running_is_charged_whatever_has_become_of_its_claim() {
    let case = released().pod(|pod| *pod = pod.clone().mounting("gone"));
    assert_eq!(case.flagged(reason::ADMISSION_LOST).open_flavors(), "spot");
}

#[test]
fn where_kueue_chooses_the_nodes_it_is_told_of_the_volume() {
    let mut case = reader(zones().volume("data", "kubernetes.io/hostname=b1"));
    case.cluster.flavors.values_mut().for_each(|it| it.topology = Some("racks".into()));
    let template = case.pod(|pod| pod.scheduling_gates = vec![ADMISSION_GATE.into()]).submitted();
    let rule = requirement("kubernetes.io/hostname", Operator::In, "b1");
    assert_eq!(template.terms[0].match_expressions[0], rule);
}

/// The count and open flavors of each pod set, for members that each have a volume.
fn pod_sets(mut cluster: Cluster, volumes: &[&str]) -> Vec<String> {
    let mut members = Vec::new();
    for (index, needs) in volumes.iter().enumerate() {
        let name = index.to_string();
        cluster = cluster.volume(&name, needs);
        let mut pod = pod("cpu=1").mounting(&name);
        (pod.id.name, pod.id.uid) = (name.clone(), name);
        pod.group = Some(Membership { name: "g".into(), total: Some(volumes.len().to_string()) });
        members.push(Member { pod: pod.into(), images: Some(vec![]), ..Member::default() });
    }
    let group = Some(GroupId { namespace: "ns".into(), name: "g".into() });
    let input = ReconcileInput { group, members, ..ReconcileInput::default() };
    let assessment = assess(&input, ClusterSnapshot::of(&cluster), &Default::default(), at(60));
    let Create(submission, _) = assessment.change.unwrap().action else { panic!("no Workload") };
    let sets = submission.pod_sets.iter();
    sets.map(|it| format!("{} in {}", it.count, cluster.open_flavors(&it.template))).collect()
}

#[test]
fn a_group_is_split_only_where_its_volumes_leave_it_different_flavors() {
    let [a, b] = ["a", "b"].map(|it| format!("{ZONE}={it}"));
    let on_b1 = "kubernetes.io/hostname=b1";
    assert_eq!(pod_sets(zones(), &[&a, &b, on_b1, ""]), ["1 in a", "2 in b", "1 in a b"]);
    let one_flavor = Cluster { nodes: zones().nodes, ..cluster().group("cpu=9", &[("all", "")]) };
    assert_eq!(pod_sets(one_flavor, &[&a, &b, on_b1, ""]), ["4 in all"]);
}
