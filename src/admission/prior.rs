//! What earlier decisions about a pod mean for the flavors that it may get now.

use std::slice::from_ref;

use super::{reason, release::request_of};
use crate::{
    compat::{Image, ImageChecker},
    model::{
        Flavor, Parking, Pod, PodSet, PreemptionPolicy, ReclaimPolicy, RoomOffer, Template,
        Toleration, Workload,
    },
    placement::{
        ClusterSnapshot, Infeasible, NodeEvaluator, Placement, PodSetRequest, fits_empty_nodes,
        would_preempt_in_vain,
    },
};

/// Whether the pod was checked by a Tollgate version that did not record registries' answers.
pub fn predates_evidence(pod: &Pod, workload: Option<&Workload>) -> bool {
    let is_held = || pod.waiting.as_ref().is_some_and(|it| it.is_about_images());
    pod.evidence.is_none() && workload.map_or_else(is_held, |it| it.evidence.is_none())
}

#[derive(Clone, Copy)]
pub struct PriorDecisions<'a> {
    pod: &'a Pod,
    snapshot: ClusterSnapshot<'a>,
    images: &'a [Image],
    /// The pod's set in its Workload, if it has one.
    pod_set: Option<&'a PodSet>,
    workload: Option<&'a Workload>,
    pub parking: Option<&'a Parking>,
    pub predates_evidence: bool,
}

impl<'a> PriorDecisions<'a> {
    pub fn new(
        pod: &'a Pod,
        snapshot: ClusterSnapshot<'a>,
        images: &'a [Image],
        queued: Option<(&'a Workload, &'a PodSet)>,
    ) -> Self {
        let (workload, pod_set) = queued.unzip();
        let parking = workload.and_then(|it| it.parking.as_ref());
        let predates_evidence = predates_evidence(pod, workload);
        Self { pod, snapshot, images, pod_set, workload, parking, predates_evidence }
    }

    /// Like [`NodeEvaluator::placement`], but missing knowledge never reopens an excluded flavor.
    pub fn placement(
        &self,
        evaluator: &NodeEvaluator<'_>,
        flavors: &[&Flavor],
        extra: &[Toleration],
    ) -> Result<Placement, Infeasible> {
        let (cluster, is_job) = (self.snapshot.cluster, self.pod.pod_set_size.is_some());
        if is_job
            && cluster.queue_of(self.pod).is_some_and(|it| !cluster.checks_images_in(it, flavors))
        {
            return Ok(Placement::default());
        }
        let mut placement = evaluator.placement(flavors, extra)?;
        if self.stays_closed(flavors, &placement) {
            let why_unknown =
                placement.why_unknown.as_deref().unwrap_or("no node states its driver");
            let why = format!("it was ruled out earlier, and cannot be judged now: {why_unknown}");
            return Err(Infeasible::Incompatible(why));
        }
        if !is_job && flavors.iter().any(|it| it.is_fixed_pool) {
            self.check_room(flavors, &placement)?;
        }
        placement.no_feasible_node |= flavors.iter().any(|it| self.has_failed_to_place(it));
        Ok(placement)
    }

    pub fn checker(&self) -> ImageChecker<'a> {
        self.snapshot.checker(self.images)
    }

    /// Whether an earlier verdict excluded these flavors, and they cannot be checked now.
    pub fn stays_closed(&self, flavors: &[&Flavor], placement: &Placement) -> bool {
        self.may_have_lost_knowledge(flavors)
            && (self.is_held_for_images() || flavors.iter().any(|it| self.excludes(it)))
            && (placement.why_unknown.is_some() || self.checker().skips_drivers())
    }

    /// A failed look-up loses knowledge only if there is no record to restore it from. A restart
    /// loses it only for images that are known to restrict the nodes.
    fn may_have_lost_knowledge(&self, flavors: &[&Flavor]) -> bool {
        let is_unobserved =
            |flavor: &&Flavor| self.snapshot.cluster.gaps.unobserved.contains(&flavor.name);
        (self.predates_evidence && self.images.iter().any(|it| it.failure().is_some()))
            || (flavors.iter().any(is_unobserved)
                && self.images.iter().any(Image::is_known_to_restrict))
    }

    /// The condition does not count once the pod has an active Workload: it is then out of date.
    pub fn is_held_for_images(&self) -> bool {
        (self.pod_set.is_none() || self.parking.is_some())
            && self.pod.waiting.as_ref().is_some_and(|it| it.is_about_images())
    }

    /// Whether an older Tollgate version made the Workload. An upgrade must not rewrite it.
    pub fn has_old_workload(&self) -> bool {
        self.predates_evidence && self.pod_set.is_some()
    }

    fn excludes(&self, flavor: &Flavor) -> bool {
        self.pod_set.is_some_and(|it| flavor.mismatch(&it.template).is_some())
    }

    /// A full pool stays open while Kueue could make room in it by preempting. Once that has
    /// failed, the Workload waits until room becomes free and is offered to it.
    fn check_room(&self, flavors: &[&Flavor], placement: &Placement) -> Result<(), Infeasible> {
        let demand = self.demand(flavors, placement);
        let offer = self.workload.map(|it| RoomOffer::To(it.uid.clone()));
        let room_offers = &self.snapshot.cluster.occupancy.room_offers;
        let has_offer =
            offer.is_some() && flavors.iter().any(|it| room_offers.get(&it.name) == offer.as_ref());
        let why = if !fits_empty_nodes(self.snapshot, from_ref(&demand)) {
            "its pool is fixed, and no node that is open to the pod is large enough"
        } else if !has_offer
            && (flavors.iter().any(|it| self.waits_for_room_in(it))
                || self.would_preempt_in_vain(&demand))
        {
            "its pool is fixed, and too little is free on any one node"
        } else {
            return Ok(());
        };
        Err(Infeasible::NoRoom(why.into()))
    }

    /// Whether the Workload is kept from a fixed pool until room there is offered to it.
    pub fn waits_for_room_in(&self, flavor: &Flavor) -> bool {
        let parking = self.parking.filter(|it| it.reason == reason::NO_ROOM);
        flavor.is_fixed_pool
            && (self.excludes(flavor)
                || parking.is_some_and(|it| it.flavors.contains(&flavor.name)))
    }

    pub fn would_preempt_in_vain(&self, demand: &PodSetRequest) -> bool {
        let (pod, cluster) = (self.pod, self.snapshot.cluster);
        let preempts = cluster.queue_of(pod).is_some_and(|it| {
            it.preemption != PreemptionPolicy::Never || it.reclaim != ReclaimPolicy::Never
        });
        let class =
            pod.workload_priority_class.as_ref().and_then(|it| cluster.priority_classes.get(it));
        let priority = self.workload.map(|it| it.priority.value).or(class.copied());
        let priority = priority.unwrap_or(pod.priority);
        preempts && would_preempt_in_vain(self.snapshot, from_ref(demand), priority)
    }

    /// What the pod's set would need of the nodes, once released with `placement`.
    pub fn demand(&self, flavors: &[&Flavor], placement: &Placement) -> PodSetRequest {
        let own = &self.pod.template;
        let terms = own.terms_and(&placement.term(&self.pod.id.uid));
        let mut released = Template { terms, ..own.clone() };
        released.tolerations.extend(placement.tolerations.iter().cloned());
        if self.pod.is_gated() {
            released.node_selector.extend(flavors.iter().flat_map(|it| it.node_labels.clone()));
        }
        request_of(self.snapshot, self.pod, &released, self.images)
            .within(flavors.iter().map(|it| &it.name))
            .times(self.pod_set.map_or(1, PodSet::remaining))
    }

    /// The template and count of each of the Workload's pod sets, or of the pod if it has none.
    pub fn pod_sets(&self) -> Vec<(&'a Template, i32)> {
        match self.workload {
            Some(workload) => {
                workload.pod_sets.iter().map(|it| (&it.template, it.remaining())).collect()
            }
            None => vec![(&self.pod.template, 1)],
        }
    }

    /// Whether an earlier copy of the pod got no node in a flavor that has not grown since.
    fn has_failed_to_place(&self, flavor: &Flavor) -> bool {
        let mut nodes = self.snapshot.cluster.nodes.values();
        self.pod.resubmission.unplaced_in.contains(&flavor.name)
            && !nodes.any(|it| it.created > self.pod.created && flavor.includes(&it.labels))
    }
}
