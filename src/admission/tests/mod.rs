mod bypass;
mod eviction;
mod gaps;
mod gates;
mod groups;
mod interleavings;
mod lifecycle;
mod parking;
mod readiness;
mod resubmission;
mod steering;
mod timeout;
mod world;

use std::sync::Arc;

use super::*;
use crate::{
    compat::Image,
    model::{Bypass, Cluster, Notice, Parking, Pod, Template, Workload, fixtures::*},
    placement::ClusterSnapshot,
};

/// Flavor `spot` on an amd64 node, then `regular` on an arm64 node.
fn two_tiers() -> Cluster {
    cluster()
        .group("cpu=1", &[("spot", "tier=spot"), ("regular", "tier=regular")])
        .node("s", "amd64", "tier=spot", "gate tier=spot")
        .node("r", "arm64", "tier=regular", "gate tier=regular")
}

fn pending() -> Workload {
    workload("w", "cpu=1")
}

fn admitted() -> Workload {
    pending().admitted_to("spot")
}

/// Released by Workload `w` a second ago, and on the spot node.
fn released() -> Scene {
    Scene::new().pod(|pod| {
        (pod.released_by, pod.released_at) = (Some("w".into()), Some(at(59)));
        pod.node = Some("s".into());
        pod.template.tolerations = tolerations("gate");
    })
}

/// A pod with one image, a minute after its creation.
struct Scene {
    cluster: Cluster,
    pod: Option<Pod>,
    workloads: Vec<Workload>,
    image: Option<Image>,
    second: i64,
    rules: EvictionSettings,
    /// The input, but for the pod and its Workloads.
    extras: ReconcileInput,
    has_saved_copy: bool,
}

impl Scene {
    fn new() -> Self {
        let image = Some(Image::built_for("amd64 arm64"));
        Self {
            cluster: two_tiers(),
            pod: Some(pod("cpu=1")),
            workloads: vec![],
            image,
            second: 60,
            rules: EvictionSettings::default(),
            extras: ReconcileInput::default(),
            has_saved_copy: false,
        }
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
        assess(&input, ClusterSnapshot::of(&self.cluster), &self.rules, at(self.second))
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
    fn submission(&self) -> Submission {
        let Some(WorkloadAction::Create(submission, None)) = self.action() else {
            panic!("not submitted: {:?}", self.plan())
        };
        submission
    }

    #[track_caller]
    fn submitted(&self) -> Template {
        self.submission().pod_sets.remove(0).template
    }

    #[track_caller]
    fn release(&self) -> Release {
        let Some(PodAction::Release(_, release)) = self.pod_action() else {
            panic!("not released: {:?}", self.plan())
        };
        release
    }

    #[track_caller]
    fn notice(&self) -> Notice {
        let PodStep::Notify(notice) = self.step() else { panic!("no notice: {:?}", self.plan()) };
        notice
    }

    #[track_caller]
    fn parking(&self) -> Parking {
        let Some(WorkloadAction::Park(parking)) = self.action() else {
            panic!("not parked: {:?}", self.plan())
        };
        parking
    }

    /// The scene once its Workload has been submitted.
    #[track_caller]
    fn queued(self) -> Self {
        let pod_sets = self.submission().pod_sets;
        self.workload(Workload { pod_sets, ..pending() })
    }

    fn change_workload(mut self, change: impl FnOnce(Workload) -> Workload) -> Self {
        let changed = change(self.workloads.remove(0));
        self.workload(changed)
    }

    /// The flavors that Kueue could give a Workload with this template.
    fn open_flavors(&self, template: &Template) -> String {
        let open = self.cluster.flavors.values().filter(|it| it.mismatch(template).is_none());
        open.map(|it| it.name.as_str()).collect::<Vec<_>>().join(" ")
    }

    #[track_caller]
    fn eviction(&self) -> Eviction {
        let Some(PodAction::Evict(eviction)) = self.pod_action() else {
            panic!("not evicted: {:?}", self.plan())
        };
        eviction
    }

    /// The scene once its bypass has been reported.
    #[track_caller]
    fn flagged(self, expected: &str) -> Self {
        let PodStep::Flag(Some(found)) = self.step() else { panic!("no flag: {:?}", self.plan()) };
        assert_eq!(found.reason, expected);
        let since = at(self.second);
        self.pod(|pod| pod.bypass = Some(Bypass { reason: found.reason, since }))
    }
}
