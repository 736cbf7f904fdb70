//! Losing knowledge changes nothing.

use super::*;
use crate::{
    compat::{Evidence, FeatureIndex},
    model::ADMISSION_GATE,
    placement::{Enforcement, Infeasible, NodeEvaluator},
};

const NEEDS_VFIO: &str = "version: v1alpha1
compatibilities:
- rules:
  - name: driver
    matchFeatures:
    - {feature: kernel.loadedmodule, matchExpressions: {vfio: {op: Exists}}}";

fn held() -> PodCase {
    let notice = PodCase::new().image("s390x").notice();
    PodCase::new().image("s390x").pod(|pod| pod.waiting = Some(notice))
}

fn without_a_record(case: PodCase) -> PodCase {
    case.change_workload(|it| Workload { evidence: None, ..it })
}

/// As after a restart, with the registry down.
fn with_its_spec_lost(mut case: PodCase) -> PodCase {
    let mut image = Image::built_for("");
    Evidence::of([&Image::built_for("amd64 arm64").with_artifact(NEEDS_VFIO)]).restore(&mut image);
    case.image = Some(image);
    case
}

#[test]
fn a_pod_without_a_record_stays_held_or_steered_while_the_registry_is_silent() {
    assert!(held().image("").is_idle());
    held().image("amd64").submission();

    let steered = || without_a_record(PodCase::new().image("arm64").queued());
    assert_eq!(steered().image("").reason(), reason::PENDING);
    assert!(matches!(steered().image("amd64 arm64").action(), Some(Resteer(_))));
}

#[test]
fn a_failed_look_up_of_an_image_that_the_record_lacks_is_merely_unknown() {
    held().pod(|pod| pod.evidence = Some("{}".into())).image("").submission();
}

#[test]
fn a_pod_without_a_record_is_not_released_blindly_to_mixed_nodes_after_an_upgrade() {
    let case = |is_just_started: bool, second_node| {
        let mut case = PodCase::new().image("").workload(admitted());
        case.cluster = case.cluster.node("t", second_node, "tier=spot", "gate=t tier=spot");
        case.cluster.gaps.unobserved.extend(is_just_started.then(|| "spot".into()));
        without_a_record(case)
    };
    assert_eq!(case(true, "arm64").parking().reason, reason::UNKNOWN_COMPATIBILITY);
    case(true, "amd64").release();
    case(false, "arm64").release();
}

#[test]
fn a_pod_whose_spec_is_lost_keeps_its_place_and_takes_no_quota() {
    assert!(with_its_spec_lost(held()).is_idle());
    assert_eq!(with_its_spec_lost(PodCase::new()).reason(), reason::UNKNOWN_COMPATIBILITY);
    assert_eq!(with_its_spec_lost(PodCase::new().queued()).reason(), reason::PENDING);
    assert_eq!(with_its_spec_lost(PodCase::new().workload(admitted())).parking().until, None);
}

#[test]
fn a_pool_is_judged_by_its_last_node_while_that_is_replaced() {
    for gates in [vec![], vec![ADMISSION_GATE.to_owned()]] {
        let case = |architectures| {
            let mut case =
                PodCase::new().image(architectures).pod(|pod| pod.scheduling_gates = gates.clone());
            case.cluster.gaps.departed = std::mem::take(&mut case.cluster.nodes);
            case
        };
        assert_eq!(case("s390x").reason(), reason::INCOMPATIBLE_IMAGE);
        assert_eq!(case("amd64").open_flavors(), "spot");
        assert_eq!(case("amd64").workload(admitted()).release().why_unknown, None);

        let mut at_zero = case("s390x");
        at_zero.cluster.gaps.departed.clear();
        assert_eq!(at_zero.open_flavors(), "regular spot");
    }
}

#[test]
fn a_held_pod_stays_held_if_its_pool_emptied_before_this_process_started() {
    let mut case = held();
    case.cluster.nodes.remove("s");
    case.cluster.gaps.unobserved.insert("spot".into());
    assert!(case.is_idle());
    let private = Image { name: "private".into(), ..Image::built_for("") };
    let pod = Pod { evidence: Some("{}".into()), ..case.pod.clone().unwrap() };
    let images = Some(vec![Image::built_for("s390x"), private]);
    let members = vec![Member { pod: pod.into(), images, ..Member::default() }];
    let input = ReconcileInput { members, ..ReconcileInput::default() };
    let assessment = assess(&input, ClusterSnapshot::of(&case.cluster), &case.settings, at(60));
    assert!(!plan(assessment, at(60)).has_writes());
    case.cluster.gaps.unobserved.clear();
    case.submission();
}

#[test]
fn a_node_of_a_new_class_opens_nothing_until_it_has_had_time_to_publish_features() {
    let mut cluster = two_tiers().node("new", "amd64", "tier=spot", "gate=new tier=spot");
    let mut features = FeatureIndex::default();
    features.set("s", Some(("s".into(), Default::default())));
    let images = [Image::built_for("amd64").with_spec(NEEDS_VFIO)];
    for is_young in [false, true] {
        cluster.gaps.joined.extend(is_young.then(|| "new".into()));
        for enforcement in [Enforcement::Tolerations, Enforcement::Gate, Enforcement::Extender] {
            let snapshot = ClusterSnapshot { features: &features, ..ClusterSnapshot::of(&cluster) };
            let evaluator =
                NodeEvaluator::new(snapshot, &template("cpu=1"), &images).by(enforcement);
            let outcome = evaluator.placement(&[&cluster.flavors["spot"]], &[]);
            let is_closed = matches!(outcome, Err(Infeasible::Incompatible(_)));
            assert_eq!(is_closed, is_young, "{outcome:?}");
        }
    }
}

#[test]
fn an_extended_resource_that_dra_provides_does_not_switch_the_check_off() {
    for resource in ["example.com/gpu", "deviceclass.resource.kubernetes.io/gpu"] {
        let mut case = PodCase::new().image("s390x").requesting(&format!("cpu=1 {resource}=1"));
        case.cluster.device_classes.insert("gpu".into(), "example.com/gpu".into());
        assert_eq!(case.reason(), reason::INCOMPATIBLE_IMAGE, "{resource}");
    }
}
