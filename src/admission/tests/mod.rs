mod bypass;
mod cuda;
mod effects;
mod eviction;
mod fail_fast;
mod gaps;
mod gates;
mod groups;
mod interleavings;
mod lifecycle;
mod options;
mod parking;
mod prebuilt;
mod readiness;
mod resubmission;
mod steering;
mod timeout;
mod world;

use std::sync::Arc;

use super::{WorkloadAction::*, *};
use crate::{
    compat::Image,
    model::{
        BoundPod, Bypass, Cluster, Node, Notice, Parking, Pod, PodOptions, Template, Workload,
        condition::*, fixtures::*,
    },
    placement::ClusterSnapshot,
};

/// Flavor `spot` on an amd64 node, then `regular` on an arm64 node.
fn two_tiers() -> Cluster {
    cluster()
        .group("cpu=1", &[("spot", "tier=spot"), ("regular", "tier=regular")])
        .node("s", "amd64", "tier=spot", "gate tier=spot")
        .node("r", "arm64", "tier=regular", "gate tier=regular")
}

impl Cluster {
    /// Gives a node some CPUs, and a pod that is named after the node and requests `taken`.
    fn fill(&mut self, node: &str, cpus: u32, taken: &str) {
        self.node_mut(node).allocatable = amounts(&format!("cpu={cpus} pods=110"));
        let pod = BoundPod { node: node.into(), takes: amounts(taken), ..BoundPod::default() };
        self.occupancy.set_bound_pod(node, Some(pod));
    }

    /// Adds flavor `regular` to the first resource group.
    fn with_regular(self, quota: &str) -> Self {
        let mut cluster = self.group(quota, &[("regular", "tier=regular")]);
        let regular = cluster.queue_mut().groups.remove(1).flavors;
        cluster.queue_mut().groups[0].flavors.extend(regular);
        cluster
    }

    /// The flavors that Kueue could give a Workload with this template.
    fn open_flavors(&self, template: &Template) -> String {
        let open = self.flavors.values().filter(|it| it.mismatch(template).is_none());
        open.map(|it| it.name.as_str()).collect::<Vec<_>>().join(" ")
    }
}

impl Pod {
    fn options_mut(&mut self) -> &mut PodOptions {
        self.options.get_or_insert_default()
    }
}

fn preempted() -> Workload {
    admitted().with(EVICTED, true, "Preempted")
}

fn pending() -> Workload {
    workload("w", "cpu=1")
}

fn admitted() -> Workload {
    pending().admitted_to("spot")
}

/// Released by Workload `w` a second ago, and on the spot node.
fn released() -> PodCase {
    PodCase::new().pod(|pod| {
        (pod.released_by, pod.released_at) = (Some("w".into()), Some(at(59)));
        pod.node = Some("s".into());
        pod.template.tolerations = tolerations("gate");
    })
}

/// A pod with one image, a minute after its creation.
#[derive(Default)]
struct PodCase {
    cluster: Cluster,
    pod: Option<Pod>,
    workloads: Vec<Workload>,
    image: Option<Image>,
    second: i64,
    settings: EvictionSettings,
    /// The input, but for the pod and its Workloads.
    extras: ReconcileInput,
    has_saved_copy: bool,
}

impl PodCase {
    fn new() -> Self {
        Self::of(two_tiers())
    }

    fn of(cluster: Cluster) -> Self {
        Self { cluster, pod: Some(pod("cpu=1")), second: 60, ..Self::default() }
            .image("amd64 arm64")
    }

    fn tolerating(self, own: &str) -> Self {
        self.pod(|pod| pod.template.tolerations = tolerations(own))
    }

    fn requesting(self, requests: &str) -> Self {
        self.pod(|pod| pod.template = template(requests))
    }

    fn pod(mut self, change: impl FnOnce(&mut Pod)) -> Self {
        change(self.pod.as_mut().unwrap());
        self
    }

    fn image(self, architectures: &str) -> Self {
        Self { image: Some(Image::built_for(architectures)), ..self }
    }

    fn workload(mut self, workload: Workload) -> Self {
        self.workloads.push(workload);
        self
    }

    fn assessment(&self) -> Assessment {
        let member = |pod: &Pod| Member {
            pod: Arc::new(pod.clone()),
            images: self.image.clone().map(|it| vec![it]),
            has_other_workload: false,
            has_saved_copy: self.has_saved_copy,
        };
        let input = ReconcileInput {
            members: self.pod.iter().map(member).collect(),
            workloads: self.workloads.iter().cloned().map(Arc::new).collect(),
            has_left_a_copy: self.has_saved_copy && self.pod.is_none(),
            ..self.extras.clone()
        };
        assess(&input, ClusterSnapshot::of(&self.cluster), &self.settings, at(self.second))
    }

    fn plan(&self) -> Plan {
        plan(self.assessment(), at(self.second))
    }

    /// The pod's step, in a plan that leaves its Workload alone.
    #[track_caller]
    fn step(&self) -> PodStep {
        let mut plan = self.plan();
        assert_eq!((plan.change, plan.resubmit), (None, false));
        plan.pods.pop().map_or(PodStep::Wait(None), |it| it.1)
    }

    fn pod_action(&self) -> Option<PodAction> {
        let (_, PodStep::Act(action)) = self.plan().pods.pop()? else { return None };
        Some(action)
    }

    fn action(&self) -> Option<WorkloadAction> {
        self.plan().change.map(|it| it.action)
    }

    #[track_caller]
    fn is_idle(&self) -> bool {
        self.step() == PodStep::Wait(None)
    }

    fn releases(&self) -> bool {
        matches!(self.pod_action(), Some(PodAction::Release(..)))
    }

    fn deletes_workload(&self) -> bool {
        matches!(self.action(), Some(Delete(_)))
    }

    #[track_caller]
    fn reason(&self) -> String {
        self.notice().reason
    }

    #[track_caller]
    fn submission(&self) -> Submission {
        let Some(Create(submission, None)) = self.action() else { panic!("{:?}", self.plan()) };
        submission
    }

    #[track_caller]
    fn submitted(&self) -> Template {
        self.submission().pod_sets.remove(0).template
    }

    #[track_caller]
    fn release(&self) -> Release {
        let Some(PodAction::Release(_, it)) = self.pod_action() else {
            panic!("{:?}", self.plan())
        };
        it
    }

    #[track_caller]
    fn notice(&self) -> Notice {
        let PodStep::Notify(notice) = self.step() else { panic!("no notice: {:?}", self.plan()) };
        notice
    }

    #[track_caller]
    fn parking(&self) -> Parking {
        let Some(Park(parking)) = self.action() else { panic!("not parked: {:?}", self.plan()) };
        parking
    }

    /// The same case, once its Workload has been submitted.
    #[track_caller]
    fn queued(self) -> Self {
        let pod_sets = self.submission().pod_sets;
        self.workload(Workload { pod_sets: pod_sets.into(), ..pending() })
    }

    fn change_workload(mut self, change: impl FnOnce(Workload) -> Workload) -> Self {
        let changed = change(self.workloads.remove(0));
        self.workload(changed)
    }

    /// The flavors that Kueue could give the Workload that is submitted.
    #[track_caller]
    fn open_flavors(&self) -> String {
        self.cluster.open_flavors(&self.submitted())
    }

    #[track_caller]
    fn eviction(&self) -> Eviction {
        let Some(PodAction::Evict(it)) = self.pod_action() else { panic!("{:?}", self.plan()) };
        it
    }

    /// The same case, once its bypass has been reported.
    #[track_caller]
    fn flagged(self, expected: &str) -> Self {
        let PodStep::Flag(Some(found)) = self.step() else { panic!("no flag: {:?}", self.plan()) };
        assert_eq!(found.reason, expected);
        let since = at(self.second);
        self.pod(|pod| pod.bypass = Some(Bypass { reason: found.reason, since }))
    }
}
