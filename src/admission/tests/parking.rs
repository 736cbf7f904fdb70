//! Quota that a pod cannot use goes back, and the pod gets a flavor that suits it.

use super::{super::timeout::WorkloadPods, *};
use crate::model::{ADMISSION_GATE, PreemptionPolicy, ReleasedPod, RoomOffer};

/// Two nodes of 8 CPUs in the fixed pool `spot`, and a pod that needs a whole one.
fn fixed(taken: [&str; 2]) -> PodCase {
    let mut cluster = cluster().group("cpu=16", &[("spot", "tier=spot")]);
    for (name, taken) in ["a", "b"].into_iter().zip(taken) {
        cluster = cluster.node(name, "amd64", "tier=spot", "gate tier=spot");
        cluster.fill(name, 8, taken);
    }
    cluster.flavor_mut("spot").is_fixed_pool = true;
    PodCase::of(cluster).requesting("cpu=8")
}

impl PodCase {
    fn admitted_at(self, second: i64) -> Self {
        self.queued()
            .change_workload(|it| Workload { created: at(second), ..it }.admitted_to("spot"))
    }

    /// The same case, once its Workload has been parked, evicted and requeued.
    #[track_caller]
    fn parked(self) -> Self {
        let park = Park(self.parking());
        self.change_workload(|it| it.after(park).unwrap().after(Requeue).unwrap())
    }

    /// The same case, once the pool's room has been offered to the Workload if it can use that.
    fn offered_room(mut self) -> Self {
        let (workload, pool) = (&self.workloads[0], &self.cluster.flavors["spot"]);
        let pods = vec![(self.pod.as_ref().unwrap(), vec![self.image.clone().unwrap()])];
        let entry = WorkloadPods { workload, pods, scheduler_is_silent: false };
        if waits_for_room(workload, pool)
            && could_use_room(ClusterSnapshot::of(&self.cluster), &entry, pool, at(60))
        {
            self.cluster.occupancy.room_offers.insert("spot".into(), RoomOffer::To("w".into()));
        }
        self
    }

    #[track_caller]
    fn resumed_towards(&self) -> String {
        let Some(Resume(sets)) = self.action() else { panic!("not resumed: {:?}", self.plan()) };
        self.cluster.open_flavors(&sets[0].template)
    }
}

#[test]
fn in_a_fixed_pool_a_pod_gives_its_quota_back_until_one_node_has_room() {
    fixed(["cpu=1", ""]).admitted_at(0).release();
    assert_eq!(fixed(["cpu=1", "cpu=1"]).admitted_at(59).step(), PodStep::Wait(Some(at(62))));

    let mut case = fixed(["cpu=1", "cpu=1"]).admitted_at(0).parked().offered_room();
    assert_eq!(case.reason(), reason::NO_ROOM);
    case.cluster.occupancy.set_bound_pod("b", None);
    assert_eq!(case.reason(), reason::NO_ROOM);
    assert_eq!(case.offered_room().resumed_towards(), "spot");
}

#[test]
fn a_newcomer_takes_no_room_that_is_being_offered_to_those_that_wait() {
    for (offer, expected) in [
        (RoomOffer::Undecided, false),
        (RoomOffer::To("other".into()), false),
        (RoomOffer::To("w".into()), true),
        (RoomOffer::Anyone, true),
    ] {
        let mut case = fixed(["", ""]).admitted_at(59);
        case.cluster.occupancy.room_offers.insert("spot".into(), offer.clone());
        assert_eq!(case.releases(), expected, "{offer:?}");
    }
}

#[test]
fn nobody_is_preempted_for_a_pod_that_no_node_could_take_afterwards() {
    for (kept, priority, expected) in [("cpu=1", 0, true), ("", 0, false), ("cpu=1", 9, false)] {
        let mut case = fixed([kept, kept]).pod(|pod| pod.priority = 9).queued();
        case.workloads[0].priority.value = 9;
        case.cluster.queue_mut().preemption = PreemptionPolicy::LowerPriority;
        for node in ["a", "b"] {
            let (takes, priority) = (amounts("cpu=7"), Some((priority, None)));
            let queued = BoundPod { node: node.into(), takes, priority, deletion_due: None };
            case.cluster.occupancy.set_bound_pod(&format!("queued-{node}"), Some(queued));
        }
        let is_parked = matches!(case.action(), Some(Park(it)) if it.flavors == ["spot"]);
        assert_eq!(is_parked, expected, "{kept} {priority}");
    }
}

#[test]
fn nothing_is_parked_on_a_guess_or_under_a_pod_that_may_be_running() {
    let full = || fixed(["cpu=1", "cpu=1"]).admitted_at(0);
    let mut unlisted = full();
    unlisted.cluster.occupancy.forget();
    assert!(matches!(unlisted.step(), PodStep::Wait(Some(_))));
    full().tolerating("gate").release();
    full().change_workload(|it| Workload { is_always_active: true, ..it }).release();
}

#[test]
fn a_pool_that_can_grow_is_shown_its_demand() {
    let mut case = fixed(["cpu=1", "cpu=1"]).admitted_at(0);
    case.cluster.flavor_mut("spot").is_fixed_pool = false;
    case.release();
}

#[test]
fn a_pod_without_room_moves_to_another_flavor_and_stays_away_while_there_is_none() {
    let mut case = fixed(["cpu=1", "cpu=1"]);
    case.cluster = case.cluster.with_regular("cpu=8");
    let case = case.admitted_at(0).parked();
    let Some(Resume(pod_sets)) = case.action() else { panic!("{:?}", case.plan()) };
    assert_eq!(case.cluster.open_flavors(&pod_sets[0].template), "regular");

    let mut case = case.change_workload(|it| Workload {
        pod_sets: pod_sets.into(),
        parking: None,
        active: true,
        ..it
    });
    assert_eq!(case.reason(), reason::PENDING);
    case.cluster.occupancy.set_bound_pod("a", None);
    assert!(matches!(case.offered_room().action(), Some(Resteer(_))));
}

#[test]
fn room_is_not_given_twice_and_a_preemptor_waits_for_its_victims() {
    let incoming = || Some(ReleasedPod { flavors: vec!["spot".into()], takes: amounts("cpu=1") });
    for (taken, expected) in [(["", "cpu=1"], false), (["", ""], true)] {
        let mut case = fixed(taken).admitted_at(59);
        case.cluster.occupancy.set_incoming("earlier", incoming());
        assert_eq!(case.releases(), expected, "{taken:?}");
    }
    let mut case = fixed(["cpu=1", "cpu=1"]).admitted_at(0);
    let (takes, deletion_due) = (amounts("cpu=1"), Some(at(300)));
    let victim = BoundPod { node: "a".into(), takes, deletion_due, priority: None };
    case.cluster.occupancy.set_bound_pod("a", Some(victim));
    assert_eq!(case.step(), PodStep::Wait(Some(at(315))));
}

#[test]
fn no_quota_is_sought_in_a_fixed_pool_that_is_cordoned_or_too_small() {
    let too_large = fixed(["", ""]).requesting("cpu=9");
    assert_eq!(too_large.reason(), reason::NO_ROOM);

    let mut case = fixed(["cpu=8", "cpu=8"]).queued();
    case.cluster.nodes.values_mut().for_each(|it| it.cordoned = true);
    case = case.parked();
    case.cluster.nodes.values_mut().for_each(|it| it.cordoned = false);
    assert_eq!(case.resumed_towards(), "spot");
}

#[test]
fn an_administrators_change_to_spec_active_is_not_undone() {
    let parked = || fixed(["cpu=1", "cpu=1"]).admitted_at(0).parked();
    let activated = parked().change_workload(|it| Workload { active: true, ..it });
    assert!(matches!(activated.action(), Some(Resume(sets)) if sets.is_empty()));
    let mut deactivated = parked().change_workload(|it| Workload { parking: None, ..it });
    deactivated.cluster.occupancy.set_bound_pod("a", None);
    assert_eq!(deactivated.reason(), reason::DEACTIVATED);
}

/// The pod's requests draw only on `any`. Kueue turns its claim into a GPU.
fn with_a_claim() -> PodCase {
    let cluster = cluster()
        .group("cpu=16", &[("any", "")])
        .group("gpu=1", &[("grace", "tier=grace"), ("x86", "tier=x86")])
        .node("g", "arm64", "tier=grace", "gate tier=grace")
        .node("x", "amd64", "tier=x86", "gate tier=x86");
    PodCase::of(cluster).image("amd64")
}

#[test]
fn flavors_are_steered_in_the_groups_that_only_kueues_settings_lead_to() {
    for requests in ["cpu=1", "renamed=1"] {
        let case = with_a_claim().requesting(requests);
        let case = case.pod(|pod| pod.scheduling_gates = vec![ADMISSION_GATE.into()]);
        assert_eq!(case.open_flavors(), "any x86", "{requests}");
    }
}

#[test]
fn a_back_off_doubles_and_ends() {
    let ignored = |back_offs| {
        let case = PodCase::new().image("arm64").queued();
        case.change_workload(|it| Workload { back_offs, ..it }.admitted_to("spot"))
    };
    let ends = [0, 2, 99].map(|it| ignored(it).parking().until);
    assert_eq!(ends, [70, 100, 660].map(|it| Some(at(it))));
    let mut case = ignored(0).parked();
    assert_eq!(case.reason(), reason::INCOMPATIBLE_IMAGE);
    case.second = 70;
    assert_eq!(case.resumed_towards(), "regular");
}

#[test]
fn a_queue_with_a_check_gets_images_and_tolerations_and_any_other_a_slim_workload() {
    let slim = PodCase::new().submission().pod_sets.remove(0);
    assert_eq!((slim.names_images, slim.template.tolerations), (false, vec![]));

    let checked = |controller: &str, mut case: PodCase| {
        case.cluster.queue_mut().admission_checks = vec!["c".into()];
        case.cluster.admission_checks.insert("c".into(), controller.into());
        case
    };
    let whole = checked("other", PodCase::new().image("amd64")).submission().pod_sets.remove(0);
    assert!(whole.names_images);
    assert_eq!(whole.template.tolerations, tolerations("tier=spot gate"));

    let mut broken = checked("kueue.x-k8s.io/provisioning-request", PodCase::new());
    broken.cluster.flavors.remove("regular");
    assert_eq!(broken.queued().reason(), reason::QUEUE_NOT_READY);

    let old = || PodCase::new().workload(Workload { evidence: None, ..pending() });
    assert_eq!(checked("other", old()).reason(), reason::PENDING);
    assert!(checked("kueue.x-k8s.io/provisioning-request", old()).deletes_workload());
}
