//! The checks that `tollgate bind` makes before it puts a pod on a node.

use serde::Serialize;

use crate::{
    compat::{Image, Verdict},
    model::{ADMISSION_GATE, Node, Pod, Workload},
    placement::{
        ClusterSnapshot, FilterKind, NodeFilter, OnUnknown, PodConstraints, footprint, requested_by,
    },
};

/// What an objection is about. The names are public interface, in `tollgate bind -o json`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum BindCheck {
    /// The API server would refuse the Binding, so it cannot be forced.
    Pod,
    Admission,
    Taints,
    Selectors,
    Room,
    Images,
}

/// One entry of `objections` in `tollgate bind -o json`.
#[derive(Debug, Serialize)]
pub struct Objection {
    pub check: BindCheck,
    pub message: String,
}

pub struct BindRequest<'a> {
    pub pod: &'a Pod,
    pub images: &'a [Image],
    /// The Workload that the pod's record of its release names, or why that cannot be read.
    pub workload: Result<Option<&'a Workload>, &'a str>,
    pub snapshot: ClusterSnapshot<'a>,
    pub node: &'a Node,
    /// The other pods on the node.
    pub other_pods: &'a [Pod],
}

#[derive(Debug, Default)]
pub struct BindObjections {
    pub objections: Vec<Objection>,
    /// One for each image whose compatibility with the node is doubtful or unknown.
    pub warnings: Vec<String>,
}

impl BindObjections {
    pub fn can_be_forced(&self) -> bool {
        self.objections.iter().all(|it| it.check != BindCheck::Pod)
    }
}

impl BindRequest<'_> {
    pub fn assess(&self) -> BindObjections {
        let mut objections = Vec::new();
        let mut object = |check, message| objections.push(Objection { check, message });
        self.state().into_iter().for_each(|it| object(BindCheck::Pod, it));
        self.admission().into_iter().for_each(|it| object(BindCheck::Admission, it));

        let template = &self.pod.template;
        let (constraints, requests) = (PodConstraints::of(template), footprint(template));
        let filter =
            NodeFilter::new(&constraints).with_requests(&requests, Some(self.snapshot.cluster));
        for rejection in filter.rejections(self.node, &requested_by(self.other_pods)) {
            let check = match rejection.kind() {
                FilterKind::Selectors => BindCheck::Selectors,
                FilterKind::Taints | FilterKind::Cordon => BindCheck::Taints,
                FilterKind::Resources => BindCheck::Room,
                FilterKind::Images => BindCheck::Images,
            };
            object(check, rejection.message());
        }

        // Each image is reported on its own, and one that cannot be judged may be only a warning.
        let mut warnings = Vec::new();
        for image in self.images {
            let checker = self.snapshot.checker(std::slice::from_ref(image));
            let why = checker.why(self.node);
            let may_be_unknown = self.snapshot.policy.on_unknown == OnUnknown::Admit
                && image.invalid_spec().is_none();
            match checker.verdict(self.node) {
                Verdict::Compatible => {}
                Verdict::Doubtful => warnings.push(why),
                Verdict::Unknown if may_be_unknown => {
                    warnings.extend([why].into_iter().chain(checker.doubt(self.node)));
                }
                _ => object(BindCheck::Images, why),
            }
        }
        objections.sort_by_key(|it| it.check);
        BindObjections { objections, warnings }
    }

    fn state(&self) -> Vec<String> {
        let pod = self.pod;
        let mut faults =
            Vec::from_iter(pod.node.iter().map(|it| format!("the pod is already on node {it}")));
        if !pod.is_live() {
            faults.push("the pod has finished or is being deleted".into());
        }
        for gate in &pod.scheduling_gates {
            let until = if gate == ADMISSION_GATE { ", until it is admitted" } else { "" };
            faults.push(format!("the pod has the scheduling gate {gate}{until}"));
        }
        faults
    }

    /// The pod's owner can write the record of a release, so the Workload has to confirm it.
    fn admission(&self) -> Vec<String> {
        let pod = self.pod;
        if pod.queue.is_none() && pod.released_by.is_none() {
            return vec![];
        }
        let is_for_the_pod = |workload: &&Workload| {
            let has_slot =
                workload.group.iter().flat_map(|it| it.holders()).any(|it| *it == pod.id);
            pod.is_released_by(workload)
                && (has_slot || (workload.marked && workload.pod.as_ref() == Some(&pod.id)))
        };
        let workload = match self.workload.map(|it| it.filter(is_for_the_pod)) {
            Ok(Some(workload)) if workload.permits_running() => workload,
            Ok(Some(it)) => return vec![format!("Workload {} is no longer admitted", it.name)],
            Ok(None) => {
                let why = pod.waiting.iter().map(|it| format!(" ({}: {})", it.reason, it.message));
                let why = String::from_iter(why);
                return vec![format!("the pod has not been admitted and released{why}")];
            }
            Err(why) => return vec![format!("the pod's admission cannot be confirmed: {why}")],
        };
        let mut flavors = self.snapshot.cluster.flavors_named(workload.flavors());
        // A group's Workload also has the flavors of the other members.
        flavors.retain(|it| workload.group.is_none() || pod.released_towards.contains(&it.name));
        let foreign =
            flavors.iter().filter(|it| !it.includes(&self.node.labels)).map(|it| &it.name);
        let objection =
            |name| format!("the pod is charged to flavor {name}, and the node is not of it");
        foreign.map(objection).collect()
    }
}
