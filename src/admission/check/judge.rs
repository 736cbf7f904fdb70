//! Judges a Workload's pod sets, each as a pod of ours with the same spec would be.

use crate::{
    admission::{PendingPod, notice, reason},
    compat::{Image, Verdict, platform::ARCHITECTURE_LABEL},
    model::{
        Admission, Assignment, Flavor, Labels, Notice, PodSet, PodUpdate, Template,
        check::{Affinities, CheckedWorkload, Role},
    },
    placement::{ClusterSnapshot, Infeasible, NodeEvaluator, Placement, select_also},
};

/// Holds that have nothing to do with images. Kueue makes up its own mind about those.
const NOT_ABOUT_IMAGES: [&str; 4] = [
    reason::INVALID_QUEUE_NAME,
    reason::NO_MATCHING_FLAVOR,
    reason::QUEUE_NOT_READY,
    reason::REQUEST_TOO_LARGE,
];

pub struct Judge<'a> {
    job: &'a CheckedWorkload,
    /// Without those that have no pods left to start.
    sets: Vec<(&'a PodSet, PendingPod<'a>)>,
    snapshot: ClusterSnapshot<'a>,
}

/// The terms on which a job may start in the flavors that it was given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Approval {
    /// One for every pod set, as Kueue asks before 0.8, or else none.
    pub updates: Vec<PodUpdate>,
    pub message: String,
    pub warning: Option<Notice>,
    pub verdict: &'static str,
    /// Whether every image could be judged.
    pub is_certain: bool,
    pub doubt: Option<String>,
}

impl<'a> Judge<'a> {
    pub fn new(
        job: &'a CheckedWorkload,
        images: &'a [Vec<Image>],
        snapshot: ClusterSnapshot<'a>,
    ) -> Self {
        let workload = &job.workload;
        let all = workload.pod_sets.iter().zip(&job.pod_sets).zip(images);
        let sets = all.filter(|((set, _), _)| set.remaining() > 0).map(|((set, own), images)| {
            let queued = Some((workload, set));
            (set, PendingPod::new(&own.pod, &workload.queue, snapshot, images, queued))
        });
        Self { job, sets: sets.collect(), snapshot }
    }

    /// The affinity that leaves Kueue only flavors that can run each pod set, or why none can.
    pub fn steering(&self) -> Result<Affinities, Notice> {
        self.check_named_nodes()?;
        let mut all = Affinities::new();
        for (set, pending) in &self.sets {
            let own = &pending.pod.template;
            let steered = pending.check().and_then(|()| pending.steered_template());
            let terms = match steered {
                Ok(template) => template.terms,
                Err(it) if NOT_ABOUT_IMAGES.contains(&&*it.reason) => own.terms.clone(),
                Err(notice) => return Err(self.about(set, notice)),
            };
            all.insert(set.name.clone(), terms);
        }
        Ok(all)
    }

    /// A pod that names its node goes there, whatever its flavor, affinity and selector say.
    fn check_named_nodes(&self) -> Result<(), Notice> {
        for (set, pending) in &self.sets {
            let name = self.job.named_nodes.get(&set.name);
            let Some(node) = name.and_then(|it| self.snapshot.cluster.nodes.get(it)) else {
                continue;
            };
            let checker = self.snapshot.checker(pending.images);
            if checker.verdict(node) == Verdict::Incompatible {
                let message =
                    format!("The pods name node {}, and {}", node.name, checker.why(node));
                return Err(self.about(set, Notice::new(reason::INCOMPATIBLE_IMAGE, message)));
            }
        }
        Ok(())
    }

    /// Set if a look-up has failed, and nothing else says anything about the images.
    pub fn why_nothing_is_known(&self) -> Option<&'a String> {
        let mut images = self.sets.iter().flat_map(|it| it.1.images);
        let knows_nothing = !images.clone().any(Image::is_known_to_restrict);
        images.find_map(Image::failure).filter(|_| knows_nothing)
    }

    /// The flavors that Kueue could give each pod set, if it had the `wanted` affinity.
    pub fn open_flavors(&self, wanted: &Affinities) -> Vec<(&'a PodSet, Vec<&'a Flavor>)> {
        let open = |(set, pending): &(&'a PodSet, PendingPod<'a>)| {
            let terms = wanted.get(&set.name).cloned().unwrap_or_default();
            let template = Template { terms, ..pending.pod.template.clone() };
            let mut flavors = Vec::new();
            for flavor in pending.options.iter().flat_map(|it| it.open_to(&template)).flatten() {
                flavors.extend((!flavors.contains(&flavor)).then_some(flavor));
            }
            (*set, flavors)
        };
        self.sets.iter().map(open).collect()
    }

    /// Kueue's own message will blame a node affinity that the job does not have.
    pub fn steering_notice(&self, wanted: &Affinities) -> Notice {
        let describe = |(set, flavors): (&PodSet, Vec<&Flavor>)| {
            let names = Vec::from_iter(flavors.iter().map(|it| it.name.as_str())).join(" or ");
            format!("pod set {} may have flavor {names}", set.name)
        };
        let sets = self.open_flavors(wanted).into_iter().filter(|it| !it.1.is_empty());
        let parts =
            ["The Workload's node affinity now keeps it to nodes that can run the images".into()];
        Notice::new(
            reason::STEERED,
            Vec::from_iter(parts.into_iter().chain(sets.map(describe))).join("; "),
        )
    }

    /// Why a Workload that cannot be steered must stay out of line. It may try once for a flavor
    /// that suits it. After that, Kueue must have no other to give.
    pub fn objection_without_steering(&self, has_tried: bool) -> Option<Notice> {
        self.sets.iter().find_map(|(set, pending)| {
            let mut open = pending.options.as_ref().ok()?.open_to(&set.template);
            if let Role::Variant(allowed) = &self.job.role {
                open.retain(|flavors| flavors.iter().any(|it| allowed.contains(&it.name)));
            }
            let objections =
                open.iter().filter_map(|it| self.place(pending, it, &[Labels::new()]).err());
            let objections = Vec::from_iter(objections);
            let is_hopeless = has_tried || objections.len() == open.len();
            objections.into_iter().next().filter(|_| is_hopeless).map(|it| self.about(set, it))
        })
    }

    /// Judges the flavors, and any topology domains, that Kueue has assigned.
    pub fn approval(&self, admission: &Admission) -> Result<Approval, Notice> {
        self.check_named_nodes()?;
        let mut placements = Vec::new();
        for (set, pending) in &self.sets {
            let assigned = admission.assignments.iter().find(|it| it.pod_set == set.name);
            let Some(assigned) = assigned.filter(|it| it.count > 0) else { continue };
            let flavors = self.snapshot.cluster.flavors_named(assigned.usage.keys());
            let placement = self.place(pending, &flavors, &self.confinements(assigned));
            placements.push((*set, placement.map_err(|it| self.about(set, it))?));
        }
        Ok(self.approve(&placements))
    }

    /// The selectors that the pods get from other checks, with that of each topology domain.
    fn confinements(&self, assigned: &Assignment) -> Vec<Labels> {
        let checks = self.job.workload.checks.iter();
        let others = checks.filter(|it| !self.snapshot.cluster.is_image_check(&it.name));
        let updates = others.flat_map(|it| &it.pod_set_updates);
        let own = updates.filter(|it| it.name == assigned.pod_set);
        let selector: Labels = own.flat_map(|it| it.node_selector.clone()).collect();
        if assigned.domains.is_empty() {
            return vec![selector];
        }
        let within = |domain: &Labels| selector.clone().into_iter().chain(domain.clone()).collect();
        assigned.domains.iter().map(|it| within(&it.0)).collect()
    }

    /// One placement that holds within each of the `confinements`.
    fn place(
        &self,
        pending: &PendingPod<'_>,
        flavors: &[&Flavor],
        confinements: &[Labels],
    ) -> Result<Placement, Notice> {
        let judge = || {
            pending.check()?;
            let mut whole = Placement::default();
            let outcome = confinements.iter().try_for_each(|selector| {
                let mut template = pending.pod.template.clone();
                select_also(&mut template.node_selector, selector)
                    .map_err(Infeasible::Contradiction)?;
                let evaluator = NodeEvaluator::new(self.snapshot, &template, pending.images);
                let part =
                    pending.prior.placement(&evaluator.for_pod(pending.pod), flavors, &[])?;
                self.add_to(&mut whole, part)
            });
            outcome.map(|()| whole).map_err(|it| notice::refused(flavors, &it))
        };
        match judge() {
            Err(notice) if NOT_ABOUT_IMAGES.contains(&&*notice.reason) => Ok(Placement::default()),
            outcome => outcome,
        }
    }

    fn add_to(&self, whole: &mut Placement, part: Placement) -> Result<(), Infeasible> {
        let mixed = |why: &str| Infeasible::MixedClass(why.into());
        let mut selection = match part.node_selection.clone() {
            None if part.node_affinity != Default::default() => {
                return Err(mixed("no node selector keeps the pods to the nodes that pass"));
            }
            selection => selection.unwrap_or_default(),
        };
        if !matches!(self.job.role, Role::Variant(_)) {
            // An autoscaler may add nodes of another architecture.
            let rules = part
                .label_rules
                .iter()
                .filter(|it| it.key == ARCHITECTURE_LABEL && it.values.len() == 1);
            selection.labels.extend(rules.map(|it| (it.key.clone(), it.values[0].clone())));
        } else if !selection.labels.is_empty() {
            return Err(mixed("concurrent admission passes no node selector on to the job"));
        }
        let mut merged = whole.node_selection.take().unwrap_or_default();
        select_also(&mut merged.labels, &selection.labels).map_err(|it| mixed(&it))?;
        merged.left_out += selection.left_out;
        whole.why_unknown = whole.why_unknown.take().or(part.why_unknown);
        whole.doubt = whole.doubt.take().or(part.doubt);
        whole.node_selection = Some(merged);
        Ok(())
    }

    fn approve(&self, placements: &[(&PodSet, Placement)]) -> Approval {
        let why_unknown = placements.iter().find_map(|it| it.1.why_unknown.as_ref());
        let is_exempt = self.sets.iter().all(|it| it.1.images.is_empty());
        let (verdict, mut message, mut warning) = match why_unknown {
            Some(why) => {
                let message = format!("Passed without knowing that the images can run: {why}");
                ("Unknown", message, Some(reason::UNKNOWN_COMPATIBILITY))
            }
            None if is_exempt => ("Skipped", "The images are exempt from the check".into(), None),
            None => ("Compatible", "The images can run".into(), None),
        };
        let doubt = placements.iter().find_map(|it| it.1.doubt.clone());
        if let Some(doubt) = &doubt {
            let doubtful = format!("Passed although the images may not run: {doubt}");
            message = why_unknown.map_or(doubtful.clone(), |_| format!("{message}. {doubtful}"));
            warning = Some(reason::DOUBTFUL_COMPATIBILITY);
        }
        let mut updates = Vec::new();
        for set in &self.job.workload.pod_sets {
            let placement = placements.iter().find(|it| it.0.name == set.name);
            let selection =
                placement.and_then(|it| it.1.node_selection.clone()).unwrap_or_default();
            if !selection.labels.is_empty() {
                let labels = selection.labels.iter().map(|(key, value)| format!("{key}={value}"));
                let labels = Vec::from_iter(labels).join(",");
                message += &format!(". Pod set {} is kept to nodes with {labels}", set.name);
            }
            if let left_out @ 1.. = selection.left_out {
                message += &format!(
                    ". That leaves out {left_out} of the nodes that pass, as no label is common to them all"
                );
                warning = warning.or(Some(reason::MIXED_NODE_CLASS));
            }
            let (name, node_selector) = (set.name.clone(), selection.labels);
            updates.push(PodUpdate { name, node_selector, ..PodUpdate::default() });
        }
        if updates.iter().all(|it| it.node_selector.is_empty()) {
            updates.clear();
        }
        let warning = warning.map(|reason| Notice::new(reason, &message));
        Approval { updates, message, warning, verdict, is_certain: why_unknown.is_none(), doubt }
    }

    /// Names the pod set, if there is more than one. A notice that is kept from earlier has it already.
    fn about(&self, set: &PodSet, notice: Notice) -> Notice {
        let is_kept = self.job.edits.hold.iter().any(|it| it.notice() == notice);
        if self.job.workload.pod_sets.len() == 1 || is_kept {
            return notice;
        }
        Notice::new(&notice.reason, format!("Pod set {}: {}", set.name, notice.message))
    }
}
