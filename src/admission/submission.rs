//! The Workload that a pod should have, or why it should have none.

use super::{prior::PriorDecisions, priority, reason, steering::FlavorOptions};
use crate::{
    compat::Image,
    model::{
        Flavor, GroupMembers, Notice, Pod, PodId, PodSet, Priority, Template, Workload, condition,
        is_object_name, provisioning,
    },
    placement::{ClusterSnapshot, NodeEvaluator, PodSetRequest},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Submission {
    pub queue: String,
    pub priority: Priority,
    pub time_limit: Option<i32>,
    pub admission_gated_by: Option<String>,
    pub pod_sets: Vec<PodSet>,
}

impl Submission {
    /// As it would read back once created, but for its name, UID and times.
    pub fn into_workload(self, pod: &PodId, group_members: Option<GroupMembers>) -> Workload {
        let group = group_members.as_ref().map(|it| ("Pod group".into(), it.group.name.clone()));
        let is_alone = group.is_none();
        Workload {
            namespace: pod.namespace.clone(),
            pod: is_alone.then(|| pod.clone()),
            owned: is_alone,
            marked: is_alone,
            owner: group.or(Some(("Pod".into(), pod.name.clone()))),
            group: group_members.map(Into::into),
            queue: self.queue,
            priority: self.priority,
            time_limit: self.time_limit,
            admission_gated_by: self.admission_gated_by,
            pod_sets: self.pod_sets.into(),
            evidence: Some("{}".into()),
            active: true,
            ..Workload::default()
        }
    }
}

/// A queued pod that has not been released, with all that is known about it.
pub struct PendingPod<'a> {
    pub pod: &'a Pod,
    pub queue: &'a str,
    pub snapshot: ClusterSnapshot<'a>,
    pub evaluator: NodeEvaluator<'a>,
    /// The error names the missing queue or flavor.
    pub options: Result<FlavorOptions<'a>, String>,
    pub images: &'a [Image],
    pub prior: PriorDecisions<'a>,
    /// Whether MultiKueue would run it on another cluster, whose nodes we do not know.
    pub is_remote: bool,
}

impl<'a> PendingPod<'a> {
    /// `queued` is the pod's Workload, if it has one, and its pod set in that.
    pub fn new(
        pod: &'a Pod,
        queue: &'a str,
        snapshot: ClusterSnapshot<'a>,
        images: &'a [Image],
        queued: Option<(&'a Workload, &'a PodSet)>,
    ) -> Self {
        let route = snapshot.cluster.route(&pod.id.namespace, queue);
        let is_remote = route.as_ref().is_ok_and(|(_, it)| snapshot.cluster.dispatches(it));
        let images = if is_remote { &[] } else { images };
        let prior = PriorDecisions::new(pod, snapshot, images, queued);
        let options = route.and_then(|(_, it)| FlavorOptions::new(pod, it, snapshot, prior));
        let evaluator = NodeEvaluator::new(snapshot, &pod.template, images).for_pod(pod);
        Self { pod, queue, snapshot, evaluator, options, images, prior, is_remote }
    }

    pub fn submission(&self) -> Result<Submission, Notice> {
        self.check()?;
        let topology = self.options.as_ref().ok().and_then(FlavorOptions::topology);
        Ok(Submission {
            queue: self.queue.into(),
            priority: priority::of(self.pod, self.snapshot.cluster)?,
            time_limit: self.time_limit(),
            admission_gated_by: self.admission_gated_by().cloned(),
            pod_sets: vec![PodSet {
                topology: topology.and_then(|it| self.snapshot.cluster.kueue.supported(it)),
                names_images: self.options.as_ref().is_ok_and(|it| it.has_checks),
                ..PodSet::single(self.steered_template()?)
            }],
        })
    }

    pub fn steered_template(&self) -> Result<Template, Notice> {
        self.template().map_err(|it| self.or_last_notice(it))
    }

    pub fn time_limit(&self) -> Option<i32> {
        self.pod.options().time_limit.filter(|_| self.snapshot.cluster.kueue.has_time_limits())
    }

    /// A pod that runs already has to be charged, whatever it says.
    pub fn admission_gated_by(&self) -> Option<&'a String> {
        self.pod.options().admission_gated_by.as_ref().filter(|_| self.pod.released_by.is_none())
    }

    /// Faults that no flavor could make up for.
    pub fn check(&self) -> Result<(), Notice> {
        if let (Some(why), None) = (&self.pod.options().invalid, &self.pod.released_by) {
            return Err(Notice::new(reason::INVALID_SETTING, why));
        }
        if !is_object_name(self.queue) {
            let message = format!(
                "{:?} cannot name a LocalQueue: use lower-case letters, digits, '-' and '.' in the queue label",
                self.queue
            );
            return Err(Notice::new(reason::INVALID_QUEUE_NAME, message));
        }
        for (resource, amount) in self.pod.template.requests() {
            if !amount.is_countable_as(&resource) {
                let message = format!("The request for {resource} is more than Kueue can count");
                return Err(Notice::new(reason::REQUEST_TOO_LARGE, message));
            }
        }
        self.check_claims()?;
        if let Some(invalid) = self.images.iter().find_map(Image::invalid_spec) {
            return Err(Notice::new(reason::INVALID_SPEC, invalid));
        }
        self.lost_spec().map_or(Ok(()), |it| Err(self.or_last_notice(it)))
    }

    /// Set while an image is known to have a compatibility spec that cannot be read.
    pub fn lost_spec(&self) -> Option<Notice> {
        let why = self.images.iter().find_map(Image::lost_spec)?;
        Some(Notice::new(reason::UNKNOWN_COMPATIBILITY, why))
    }

    /// A held pod keeps its last condition while the images cannot be checked again.
    fn or_last_notice(&self, notice: Notice) -> Notice {
        let is_unknown =
            self.lost_spec().is_some() || notice.is_about_images() && self.has_unknown_verdict();
        let last = self.pod.waiting.clone().filter(|_| self.prior.is_held_for_images());
        last.filter(|_| is_unknown).unwrap_or(notice)
    }

    fn has_unknown_verdict(&self) -> bool {
        let is_unknown = |flavor: &&Flavor| {
            let placement = self.evaluator.placement(&[flavor], &[]);
            placement.is_ok_and(|it| self.prior.stays_closed(&[flavor], &it))
        };
        self.options.as_ref().is_ok_and(|it| it.all.iter().any(is_unknown))
    }

    /// Whether `workload` waits, or would, for a ProvisioningRequest that Kueue cannot make of it.
    pub fn cannot_be_provisioned(&self, workload: &Workload) -> bool {
        let cluster = self.snapshot.cluster;
        let provisions = |check: &String| {
            cluster.admission_checks.get(check).is_some_and(|it| it == provisioning::CONTROLLER)
        };
        let queue = cluster.route(&workload.namespace, self.queue);
        self.options.is_ok()
            && !workload.is(condition::ADMITTED)
            && workload.pod_sets.iter().any(|it| !it.names_images)
            && queue.is_ok_and(|(_, it)| it.admission_checks.iter().any(provisions))
    }

    pub fn steers_like(&self, current: &[PodSet], wanted: &[PodSet]) -> bool {
        let Ok(options) = &self.options else { return true };
        let mut pairs = current.iter().zip(wanted);
        pairs.all(|(now, wanted)| {
            now.topology == wanted.topology
                && (now.names_images || !wanted.names_images)
                && options.is_same(&now.template, &wanted.template)
        })
    }

    /// Whether the queue still has every flavor that `workload` was given.
    pub fn is_still_offered(&self, workload: &Workload) -> bool {
        self.options.iter().all(|options| workload.flavors().all(|it| options.offers(it)))
    }

    /// Each combination of flavors that Kueue could assign for `template` and that suits the pod.
    pub fn open_candidates(&self, template: &Template) -> Vec<(Vec<&'a Flavor>, PodSetRequest)> {
        self.requests_in(self.options.iter().flat_map(|it| it.open_to(template))).collect()
    }

    /// What the pod would need of a node in each combination that includes a fixed pool.
    pub fn demands_in(&self, pool: &'a Flavor) -> Vec<PodSetRequest> {
        let combinations = self.options.iter().flat_map(|it| it.including(pool));
        self.requests_in(combinations).map(|(_, request)| request).collect()
    }

    fn requests_in(
        &self,
        combinations: impl Iterator<Item = Vec<&'a Flavor>>,
    ) -> impl Iterator<Item = (Vec<&'a Flavor>, PodSetRequest)> {
        combinations.filter_map(|flavors| {
            let placement = self.evaluator.placement(&flavors, &[]).ok()?;
            let request = self.prior.demand(&flavors, &placement);
            Some((flavors, request))
        })
    }

    fn template(&self) -> Result<Template, Notice> {
        let node = self.pod.node.as_ref().map(|name| self.snapshot.cluster.nodes.get(name));
        match (&self.options, node) {
            _ if self.is_remote => Ok(self.pod.template.clone()),
            (Ok(options), None) => options.steer_by_images(&self.evaluator),
            (Ok(options), Some(Some(node))) => Ok(options.steer_to_node(&node.labels)),
            // Once the queue appeared, Kueue would admit and preempt before we could steer.
            (Err(missing), None)
                if !self.evaluator.is_safe_anywhere()
                    || (self.pod.is_gated() && self.pod.topology.is_some()) =>
            {
                Err(Notice::new(reason::QUEUE_NOT_READY, missing))
            }
            _ => Ok(self.pod.template.clone()),
        }
    }
}
