//! Keeps Kueue away from the flavors that cannot run a pod, through the Workload's node affinity.

mod doubts;
mod template;
mod volumes;

pub use self::template::can_exclude;
use super::{notice, prior::PriorDecisions, reason};
use crate::{
    model::{
        ADMISSION_GATE, ClusterQueue, Flavor, NodeLabels, Notice, Pod, ResourceGroup, Template,
        Toleration, Topology,
    },
    placement::{ClusterSnapshot, Infeasible, NodeEvaluator, Placement},
};

/// Kueue picks a flavor in each resource group, and every such combination has to be judged.
const MOST_COMBINATIONS: usize = 4096;

/// The flavors that Kueue has to choose from for one pod.
pub struct FlavorOptions<'a> {
    pod: &'a Pod,
    queue: &'a ClusterQueue,
    snapshot: ClusterSnapshot<'a>,
    admission_key: &'a str,
    /// Every flavor of the queue.
    pub all: Vec<&'a Flavor>,
    /// The flavors of each resource group that the pod draws on.
    groups: Vec<Vec<&'a Flavor>>,
    /// The flavors that an earlier release of the pod rules out.
    ruled_out: Vec<&'a Flavor>,
    /// Whether another's admission check may want to know what the pod will be once it is released.
    pub has_checks: bool,
    prior: PriorDecisions<'a>,
}

impl<'a> FlavorOptions<'a> {
    pub fn new(
        pod: &'a Pod,
        queue: &'a ClusterQueue,
        snapshot: ClusterSnapshot<'a>,
        prior: PriorDecisions<'a>,
    ) -> Result<Self, String> {
        let (cluster, demand) = (snapshot.cluster, queue.demand(&pod.template, 1));
        let flavors =
            |group: &ResourceGroup| group.flavor_names().map(|it| cluster.flavor(it)).collect();
        let groups: Vec<Vec<_>> =
            queue.groups_for(&demand).map(flavors).collect::<Result<_, _>>()?;
        let (admission_key, all) =
            (&snapshot.policy.admission_taint_key, cluster.flavors_of(queue)?);
        // For a job that would be a write of its own, which only an autoscaler is known to need.
        let is_curious = |check: &String| match pod.pod_set_size {
            Some(_) => cluster.is_provisioning_check(check),
            None => !cluster.is_image_check(check),
        };
        let has_checks = queue.admission_checks.iter().any(is_curious) && !prior.has_old_workload();
        // A pod that has lost its Workload still tolerates its old flavors. Charged to others, it
        // could run on quota that it does not hold.
        let is_old = |it: &&Flavor| pod.released_towards.contains(&it.name);
        let used_groups = groups.iter().filter(|group| group.iter().any(is_old));
        let ruled_out = used_groups.flatten().copied().filter(|it| !is_old(it)).collect();
        Ok(Self { pod, queue, snapshot, admission_key, all, groups, ruled_out, has_checks, prior })
    }

    fn candidate(
        &self,
        evaluator: &NodeEvaluator<'_>,
        flavors: Vec<&'a Flavor>,
    ) -> FlavorCandidate<'a> {
        FlavorCandidate { outcome: self.prior.placement(evaluator, &flavors, &[]), flavors }
    }

    /// The Workload template for a pod that has no node yet, or why it is held.
    pub fn steer_by_images(&self, evaluator: &NodeEvaluator<'_>) -> Result<Template, Notice> {
        if self.groups.is_empty() {
            self.without_assignment(evaluator, &[])?;
            return self.also_in_other_groups(evaluator, &[], &[], self.pod.template.clone());
        }
        let usable = self.groups.iter().map(|it| self.usable(it)).collect::<Result<Vec<_>, _>>()?;
        let combinations = combinations(usable.clone(), |_| true);
        if combinations.is_empty() {
            let message =
                format!("The queue offers over {MOST_COMBINATIONS} combinations of flavors");
            return Err(Notice::new(reason::CANNOT_STEER, message));
        }
        let candidates =
            Vec::from_iter(combinations.into_iter().map(|it| self.candidate(evaluator, it)));

        // A pod sent to nodes that its own rules exclude would hold quota without running. An
        // autoscaler may yet add a node, so that is allowed, but only as a last resort.
        // A job is steered for its images only.
        let is_job = self.pod.pod_set_size.is_some();
        let within_reach =
            widest_selection(&usable, &candidates, |it| is_job || !it.no_feasible_node);
        for allowed in self.beyond_doubt(&usable, &candidates).into_iter().chain(within_reach) {
            if let Ok(template) = self.template_for(&allowed, &candidates, &self.drawn_on()) {
                return self.also_in_other_groups(evaluator, &allowed, &candidates, template);
            }
        }
        let allowed =
            widest_selection(&usable, &candidates, |_| true).ok_or_else(|| blocked(&candidates))?;
        match self.template_for(&allowed, &candidates, &self.drawn_on()) {
            Ok(template) => self.also_in_other_groups(evaluator, &allowed, &candidates, template),
            Err(flavor) => Err(self.cannot_exclude(flavor, &candidates)),
        }
    }

    /// Kueue's `resources` settings can turn a claim or a request into a resource of any group, and
    /// we cannot read them. So the other groups' unsuitable flavors are excluded too. If affinity
    /// cannot express that, `plain` is used until Kueue is seen to choose such a flavor.
    fn also_in_other_groups(
        &self,
        evaluator: &NodeEvaluator<'_>,
        allowed: &[&'a Flavor],
        candidates: &[FlavorCandidate<'a>],
        plain: Template,
    ) -> Result<Template, Notice> {
        let drawn_on = self.drawn_on();
        let others: Vec<_> = self.all.iter().copied().filter(|it| !drawn_on.contains(it)).collect();
        // With a topology Kueue chooses nodes by the terms too, and more terms would open more.
        let is_exact = self.has_topology() && !drawn_on.is_empty();
        if others.is_empty() || is_exact || self.prior.has_old_workload() {
            return Ok(plain);
        }
        let mut bases: Vec<_> = candidates.iter().map(|candidate| &candidate.flavors[..]).collect();
        bases.retain(|base| base.iter().all(|it| allowed.contains(it)));
        bases.extend(candidates.is_empty().then_some(&[][..]));
        let (mut allowed, mut candidates) = (allowed.to_vec(), candidates.to_vec());
        for &flavor in others.iter().filter(|it| self.objection(it).is_none()) {
            let candidate = |base: &&[_]| self.candidate(evaluator, [base, &[flavor][..]].concat());
            let own: Vec<_> = bases.iter().map(candidate).collect();
            // Affinity for the sake of a flavor that the pod could never be on would be wasted.
            let is_harmless = |candidate: &FlavorCandidate<'_>| {
                matches!(candidate.outcome, Ok(_) | Err(Infeasible::Contradiction(_)))
            };
            allowed.extend(own.iter().all(is_harmless).then_some(flavor));
            candidates.extend(own);
        }
        if let Some(fewer) = self.without_outranked(&allowed, &others, &candidates)
            && let Ok(template) = self.template_for(&fewer, &candidates, &self.all)
        {
            return Ok(template);
        }
        let had =
            |flavor: &Flavor| self.prior.parking.iter().any(|it| it.flavors.contains(&flavor.name));
        match self.template_for(&allowed, &candidates, &self.all) {
            Ok(template) => Ok(template),
            Err(flavor) if had(flavor) => Err(self.cannot_exclude(flavor, &candidates)),
            Err(_) => Ok(plain),
        }
    }

    fn drawn_on(&self) -> Vec<&'a Flavor> {
        self.groups.concat()
    }

    fn cannot_exclude(&self, flavor: &Flavor, candidates: &[FlavorCandidate<'_>]) -> Notice {
        let mut own = candidates
            .iter()
            .filter(|candidate| candidate.flavors.iter().any(|it| it.name == flavor.name));
        let obstacle = own.find_map(|candidate| candidate.outcome.as_ref().err());
        if let Some(full @ Infeasible::NoRoom(_)) = obstacle {
            return notice::blocked([(&[flavor][..], full)]);
        }
        let cause = obstacle.map(|it| it.why().to_owned()).or_else(|| self.objection(flavor));
        let message = format!(
            "Kueue could choose flavor {}, and affinity cannot exclude it. \
             Give it a node label that sets it apart from the other flavors. It does not suit the pod: {}",
            flavor.name,
            cause.unwrap_or_default(),
        );
        Notice::new(reason::CANNOT_STEER, message)
    }

    /// The Workload template for a pod that already has a node: charge that node's flavors.
    pub fn steer_to_node(&self, node_labels: &NodeLabels) -> Template {
        let mut allowed = Vec::new();
        for group in &self.groups {
            let own: Vec<_> = group.iter().copied().filter(|it| it.includes(node_labels)).collect();
            allowed.extend(if own.is_empty() { group } else { &own });
        }
        let template = self.template_for(&allowed, &[], &self.drawn_on());
        template.unwrap_or_else(|_| self.pod.template.clone())
    }

    /// Kueue assigns no flavor to a pod that it charges nothing. Such a pod may go to as many of
    /// the queue's flavors as can run it.
    pub fn without_assignment(
        &self,
        evaluator: &NodeEvaluator<'_>,
        extra: &[Toleration],
    ) -> Result<(Vec<&'a Flavor>, Placement), Notice> {
        // Kueue gives such a job the labels of no flavor, so it could land on any node.
        if self.pod.pod_set_size.is_some() {
            let anywhere = self.prior.placement(evaluator, &[], extra);
            return anywhere.map(|it| (vec![], it)).map_err(|it| notice::refused(&[], &it));
        }
        let (mut chosen, mut refused) = (None::<(Vec<_>, Placement)>, Vec::new());
        let alone = |flavor: &'a Flavor| FlavorCandidate {
            outcome: self.prior.placement(evaluator, &[flavor], extra),
            flavors: vec![flavor],
        };
        let mut candidates = Vec::from_iter(self.usable(&self.all)?.into_iter().map(alone));
        if self.outranks_doubts(&candidates) {
            candidates.retain(|it| !it.has_doubt());
        }
        for alone in candidates {
            let flavor = alone.flavors[0];
            if alone.outcome.is_err() {
                refused.push(alone);
                continue;
            }
            // A node selector cannot say "or".
            if self.pod.is_gated() && chosen.is_some() {
                break;
            }
            let mut flavors = chosen.as_ref().map(|it| it.0.clone()).unwrap_or_default();
            flavors.push(flavor);
            chosen = evaluator.placement(&flavors, extra).ok().map(|it| (flavors, it)).or(chosen);
        }
        chosen.ok_or_else(|| blocked(&refused))
    }

    /// Whether a Workload made with `current` leaves Kueue the same choice as `wanted`.
    pub fn is_same(&self, current: &Template, wanted: &Template) -> bool {
        let open = |flavor: &Flavor, template| flavor.mismatch(template).is_none();
        let flavors = if self.prior.has_old_workload() { &self.drawn_on() } else { &self.all };
        flavors.iter().all(|it| open(it, current) == open(it, wanted))
            && wanted.tolerations.iter().all(|it| current.tolerations.contains(it))
            && (!self.has_topology() || current.terms == wanted.terms)
    }

    /// The topology to ask Kueue for. Where the queue has none, an ungated pod runs without it,
    /// unless it requires a level and has yet to be released.
    pub fn topology(&self) -> Option<&'a Topology> {
        let is_new = self.pod.released_by.is_none() && self.pod.node.is_none();
        let counts = |it: &&Topology| {
            self.is_gated() || self.has_topology() || (is_new && it.required.is_some())
        };
        self.pod.topology.as_deref().filter(counts)
    }

    /// Kueue gates the pods of a job by itself, where it has to.
    fn is_gated(&self) -> bool {
        self.pod.is_gated() || self.pod.pod_set_size.is_some()
    }

    /// The template with the taints that a release opens. Kueue opens none to a job.
    fn tolerating(&self, flavors: &[&Flavor]) -> Template {
        let opened = if self.pod.pod_set_size.is_some() { &[] } else { flavors };
        self.pod.template.tolerating(opened, self.admission_key)
    }

    fn has_topology(&self) -> bool {
        self.all.iter().any(|it| it.is_topology_aware())
    }

    /// Kueue gives topology-aware flavors only to those that ask, unless the queue has no others.
    fn is_passed_over(&self, flavor: &Flavor) -> bool {
        let asks = self.topology().is_some() || self.all.iter().all(|it| it.is_topology_aware());
        asks != flavor.is_topology_aware()
    }

    /// The combinations that Kueue could assign to a Workload with `template`.
    pub fn open_to(&self, template: &Template) -> Vec<Vec<&'a Flavor>> {
        let is_open = |it: &Flavor| it.mismatch(template).is_none() && !self.is_passed_over(it);
        combinations(self.groups.clone(), is_open)
    }

    /// The combinations that the pod may use and that include `pool`.
    pub fn including(&self, pool: &'a Flavor) -> Vec<Vec<&'a Flavor>> {
        let others = self.groups.iter().filter(|it| !it.contains(&pool)).cloned();
        let is_usable = |it: &Flavor| self.offers(&it.name) && self.objection(it).is_none();
        combinations(others.chain([vec![pool]]).collect(), is_usable)
    }

    pub fn offers(&self, flavor: &str) -> bool {
        self.all.iter().any(|it| it.name == flavor)
    }

    fn usable(&self, flavors: &[&'a Flavor]) -> Result<Vec<&'a Flavor>, Notice> {
        let usable: Vec<_> =
            flavors.iter().copied().filter(|it| self.objection(it).is_none()).collect();
        if !usable.is_empty() {
            return Ok(usable);
        }
        // In a StrictFIFO queue, a Workload that matches no flavor would block all behind it.
        let objections: Vec<_> = flavors.iter().filter_map(|it| self.objection(it)).collect();
        let detail = if flavors.is_empty() { "it has none".into() } else { objections.join("; ") };
        let message = format!("No flavor of the queue suits the pod: {detail}");
        Err(Notice::new(reason::NO_MATCHING_FLAVOR, message))
    }

    pub fn objection(&self, flavor: &Flavor) -> Option<String> {
        let name = &flavor.name;
        if self.ruled_out.contains(&flavor) {
            return Some(format!("the pod was released towards another flavor than {name}"));
        }
        if flavor.is_topology_aware() && !self.is_gated() {
            return Some(format!(
                "flavor {name} is topology-aware, which needs a pod created with the scheduling gate {ADMISSION_GATE}"
            ));
        }
        if self.is_passed_over(flavor) {
            return Some(if flavor.is_topology_aware() {
                format!("flavor {name} is only for pods that ask for a topology")
            } else {
                format!("the pod asks for a topology, and flavor {name} has none")
            });
        }
        flavor.mismatch(&self.tolerating(&[flavor]))
    }
}

/// One flavor from each resource group, and the outcome of releasing the pod to them.
#[derive(Clone)]
struct FlavorCandidate<'a> {
    flavors: Vec<&'a Flavor>,
    outcome: Result<Placement, Infeasible>,
}

fn blocked(candidates: &[FlavorCandidate<'_>]) -> Notice {
    let all = candidates.iter();
    notice::blocked(all.filter_map(|it| Some((&it.flavors[..], it.outcome.as_ref().err()?))))
}

/// Every way to pick one flavor that `is_open` from each group. Empty if there are too many.
pub fn combinations(
    mut groups: Vec<Vec<&Flavor>>,
    is_open: impl Fn(&Flavor) -> bool,
) -> Vec<Vec<&Flavor>> {
    groups.iter_mut().for_each(|group| group.retain(|it| is_open(it)));
    if groups.iter().map(Vec::len).fold(1, usize::saturating_mul) > MOST_COMBINATIONS {
        return vec![];
    }
    groups.iter().fold(vec![vec![]], |so_far, group| {
        let starts = so_far.iter();
        starts.flat_map(|start| group.iter().map(|&it| [start, &[it][..]].concat())).collect()
    })
}

/// Kueue chooses in each group on its own, so every combination of the allowed flavors must be
/// acceptable. This starts from the queue's preferred one and adds flavors while that holds.
fn widest_selection<'a>(
    groups: &[Vec<&'a Flavor>],
    candidates: &[FlavorCandidate<'a>],
    acceptable: impl Fn(&Placement) -> bool,
) -> Option<Vec<&'a Flavor>> {
    let (good, bad): (Vec<_>, Vec<_>) =
        candidates.iter().partition(|candidate| candidate.outcome.as_ref().is_ok_and(&acceptable));
    let mut allowed = good.first()?.flavors.clone();
    for &flavor in groups.iter().flatten() {
        let within = |it: &&Flavor| it.name == flavor.name || allowed.contains(it);
        if !allowed.contains(&flavor)
            && !bad.iter().any(|candidate| candidate.flavors.iter().all(within))
        {
            allowed.push(flavor);
        }
    }
    Some(allowed)
}
