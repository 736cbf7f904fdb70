//! What identical pods share is stored once, and referred to by its index.

use std::{collections::HashMap, sync::Arc};

use serde_json::json;

use super::input::{PodManifest, Setup};
use crate::{
    admission::Release,
    compat::{Image, pod_images::by_specs_alone},
    model::{AddedPlacement, Admission, Cluster, Labels, Pod, Template, Workload, namespaced},
    placement::{ClusterSnapshot, Memo, untainted_node},
};

/// All that admission and scheduling can see of a pod. Pods of one shape get the same answers.
pub struct PodShape {
    pub pod: Arc<Pod>,
    pub images: Vec<Image>,
    /// The first manifest that had this shape.
    pub manifest: Arc<PodManifest>,
}

/// A pod as the scheduler gets it, with what its release added and the quota that it holds.
pub struct PodPlacement {
    pub shape: usize,
    pub template: Template,
    /// Set if it holds quota.
    pub admission: Option<Admission>,
    pub flavors: Vec<String>,
    /// Set if a gate was removed.
    pub added_placement: Option<AddedPlacement>,
}

/// The Workload that any pods of the same shapes get, but for its name and members.
pub struct WorkloadTemplate {
    /// The admitter's index for its request. `None` if a snapshot shows it as admitted.
    pub request: Option<usize>,
    pub workload: Workload,
    /// For each slot of each pod set, the position of its pod among the Workload's pods.
    pub slots: Vec<Vec<usize>>,
}

#[derive(Default)]
pub struct Interner {
    pub setup: Setup,
    memo: Memo,
    pub shapes: Vec<PodShape>,
    pub placements: Vec<PodPlacement>,
    pub templates: Vec<WorkloadTemplate>,
    /// A warning about the first queued pod that would bypass the queue in a real cluster.
    pub note: Option<String>,
    shape_numbers: HashMap<String, usize>,
    unqueued_placements: HashMap<usize, usize>,
    /// By shape, flavors and topology domain.
    pinned_placements: HashMap<(usize, Vec<String>, Labels), usize>,
}

impl Interner {
    pub fn new(setup: Setup) -> Self {
        Self { setup, ..Self::default() }
    }

    pub fn snapshot(&self) -> ClusterSnapshot<'_> {
        let Setup { cluster, features, settings, .. } = &self.setup;
        ClusterSnapshot { cluster, features, policy: &settings.policy, memo: &self.memo }
    }

    pub fn shape_of(&mut self, pod: &Pod, manifest: &Arc<PodManifest>) -> usize {
        let setup = &self.setup;
        let mut images = by_specs_alone(pod, &setup.settings.unchecked_images, &setup.specs);
        images.retain(Image::is_known_to_restrict);
        let group = pod.group.as_ref().map(|it| (it.name.is_empty(), &it.total));
        let names = Vec::from_iter(images.iter().map(|it| &it.name));
        let key = json!([
            (&pod.id.namespace, &pod.queue, &pod.workload_priority_class, pod.priority, group),
            (&pod.template, &pod.topology, &manifest.ports, names, &pod.resubmission.unplaced_in),
            (&pod.scheduler, &pod.scheduling_gates, &pod.released_towards, pod.node.is_some()),
            (manifest.is_kueues, manifest.priority, manifest.job.as_ref().map(|it| &it.set)),
        ]);
        let is_exposed = pod.queue.is_some()
            && !manifest.is_kueues
            && pod.node.is_none()
            && pod.released_towards.is_empty()
            && !pod.is_gated();
        if let (None, true) = (&self.note, is_exposed) {
            self.note = untainted_node(self.snapshot(), &pod.template).map(|node| {
                format!(
                    "pod {} fits node {node}, which lacks the admission taint. In a cluster it would not wait for admission. Here it does, and can then land there whatever its flavor",
                    namespaced(&pod.id.namespace, &manifest.name(0))
                )
            });
        }
        *self.shape_numbers.entry(key.to_string()).or_insert_with(|| {
            let pod = Arc::new(Pod { node: None, released_towards: vec![], ..Pod::clone(pod) });
            self.shapes.push(PodShape { pod, images, manifest: manifest.clone() });
            self.shapes.len() - 1
        })
    }

    /// `share` is the pod's own Workload, or its share of its group's.
    pub fn add_placement(&mut self, shape: usize, share: &Workload, release: Release) -> usize {
        self.placements.push(PodPlacement {
            shape,
            template: release.applied_to(&self.shapes[shape].pod.template),
            admission: share.admission.clone(),
            flavors: release.flavors,
            added_placement: release.ungating.map(|it| it.added),
        });
        self.placements.len() - 1
    }

    /// For a pod that skips admission: it names no queue, or a snapshot shows it as released.
    pub fn unqueued_placement(&mut self, shape: usize) -> usize {
        let pod = &self.shapes[shape].manifest.pod;
        *self.unqueued_placements.entry(shape).or_insert_with(|| {
            self.placements.push(PodPlacement {
                shape,
                template: pod.template.clone(),
                admission: existing_admission(pod, &self.setup.cluster),
                flavors: pod.released_towards.clone(),
                added_placement: pod.added_placement.clone(),
            });
            self.placements.len() - 1
        })
    }

    /// For a pod that Kueue starts: with the labels and tolerations of its flavors, in `domain`.
    pub fn pinned_placement(&mut self, shape: usize, share: Admission, domain: Labels) -> usize {
        let key = (shape, share.usage.keys().cloned().collect(), domain);
        *self.pinned_placements.entry(key).or_insert_with_key(|(_, flavors, domain)| {
            let mut template = self.shapes[shape].pod.template.clone();
            for flavor in self.setup.cluster.flavors_named(flavors) {
                template.node_selector.extend(flavor.node_labels.clone());
                template.tolerations.extend(flavor.tolerations.iter().cloned());
            }
            template.node_selector.extend(domain.clone());
            let (admission, flavors) = (Some(share), flavors.clone());
            self.placements.push(PodPlacement {
                shape,
                template,
                admission,
                flavors,
                added_placement: None,
            });
            self.placements.len() - 1
        })
    }
}

/// The quota that a pod holds if a snapshot shows it as released.
fn existing_admission(pod: &Pod, cluster: &Cluster) -> Option<Admission> {
    let queue = cluster.queue_of(pod).filter(|_| !pod.released_towards.is_empty())?;
    let demand = cluster.demand(queue, &pod.id.namespace, &pod.template, 1);
    let demand = demand.unwrap_or_else(|_| queue.demand(&pod.template, 1));
    Some(queue.charge(&demand, |it| pod.released_towards.contains(it)))
}
