mod lifecycle;
mod steering;

use std::sync::Arc;

use super::*;
use crate::{
    compat::Image,
    model::{Cluster, Notice, Pod, Workload, fixtures::*},
    placement::Site,
};

/// Flavor `spot` on an amd64 node, then `regular` on an arm64 node.
fn two_tiers() -> Cluster {
    cluster()
        .group("cpu=1", &[("spot", "tier=spot"), ("regular", "tier=regular")])
        .node("s", "amd64", "tier=spot", "gate tier=spot")
        .node("r", "arm64", "tier=regular", "gate tier=regular")
}

/// A pod with one image, a minute after its creation.
struct Scene {
    cluster: Cluster,
    pod: Option<Pod>,
    workloads: Vec<Workload>,
    image: Option<Image>,
    second: i64,
}

impl Scene {
    fn new() -> Self {
        let image = Some(Image::built_for("amd64 arm64"));
        Self { cluster: two_tiers(), pod: Some(pod("cpu=1")), workloads: vec![], image, second: 60 }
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

    fn step(&self) -> Step {
        let subject = Subject {
            pod: self.pod.clone().map(Arc::new),
            workloads: self.workloads.iter().cloned().map(Arc::new).collect(),
        };
        let images = self.image.as_ref().map(std::slice::from_ref);
        next_step(&subject, Site::of(&self.cluster), images, at(self.second))
    }

    #[track_caller]
    fn submission(&self) -> Submission {
        let Step::Submit(submission) = self.step() else {
            panic!("not submitted: {:?}", self.step())
        };
        submission
    }

    #[track_caller]
    fn release(&self) -> Release {
        let Step::Release(_, release) = self.step() else {
            panic!("not released: {:?}", self.step())
        };
        release
    }

    #[track_caller]
    fn notice(&self) -> Notice {
        let Step::Notify(notice) = self.step() else { panic!("no notice: {:?}", self.step()) };
        notice
    }
}
