//! Why a pod is deleted, and whether it comes back.

use super::{Step, reason, step::Case};
use crate::{
    model::{Flavor, Narrowing, Notice, Phase, Pod, Toleration, Workload, eviction::PREEMPTED},
    placement::{Site, flavor_tolerations},
};

#[derive(Clone, Debug, PartialEq)]
pub struct Eviction {
    pub notice: Notice,
    /// Set if the pod is to be created again once it is gone.
    pub sequel: Option<Sequel>,
}

/// How to undo a release, so that the new pod has to queue like any other.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequel {
    pub tolerations: Vec<Toleration>,
    /// The keys of the labels and annotations that admission checks added.
    pub forgotten_keys: Vec<String>,
    /// Set if the pod came with our gate.
    pub narrowing: Option<Narrowing>,
}

impl Eviction {
    /// Whether the admitter called for it. Any other rests on the pod's state, which can change.
    pub fn is_ordered(&self) -> bool {
        [reason::PREEMPTED, reason::EVICTED].contains(&self.notice.reason.as_str())
    }
}

/// For a Workload that no longer permits its pod to run.
pub fn ordered(case: &Case<'_>, workload: &Workload) -> Eviction {
    let message = match workload.eviction() {
        Some(it) if it.reason == PREEMPTED => {
            let by = case.subject.preemptor.as_ref().map(|it| it.description());
            let by = by.map(|it| format!("Displaced by {it}. ")).unwrap_or_default();
            let pod = case.pod;
            // An owner would make a replacement too, and without a queue the new pod would never run.
            let returns = pod.asks_to_return && pod.owner.is_none() && pod.queue.is_some();
            return Eviction {
                notice: Notice::new(reason::PREEMPTED, by + &it.message),
                sequel: returns.then(|| Sequel::of(pod, case.site, &case.flavors(), workload)),
            };
        }
        Some(it) => format!("{}: {}", it.reason, it.message),
        None if !workload.active => "Deactivated: The workload is deactivated".into(),
        None => "The workload is no longer admitted".into(),
    };
    Eviction { notice: Notice::new(reason::EVICTED, message), sequel: None }
}

impl Sequel {
    /// `flavors` are those that `workload` has released the pod towards.
    pub fn of(pod: &Pod, site: Site<'_>, flavors: &[&Flavor], workload: &Workload) -> Self {
        let key = &site.policy.admission_taint_key;
        let mut granted = flavor_tolerations(flavors, key);
        granted.extend(workload.pod_updates().flat_map(|it| it.tolerations.clone()));

        // Without these the pod could not have got its flavor, so they were its own.
        let opts_in = |toleration: &Toleration| {
            flavors.iter().any(|flavor| {
                flavor
                    .node_taints
                    .iter()
                    .any(|it| flavor.is_reserved_by(it) && toleration.tolerates(it))
            })
        };
        let is_granted =
            |it: &Toleration| granted.iter().any(|ours| ours.covers(it)) && !opts_in(it);
        let mut tolerations = pod.template.tolerations.clone();
        tolerations.retain(|it| it.key != *key && !is_granted(it));
        let keys =
            workload.pod_updates().flat_map(|it| it.labels.keys().chain(it.annotations.keys()));
        Self {
            tolerations,
            forgotten_keys: keys.cloned().collect(),
            narrowing: pod.narrowing.clone(),
        }
    }
}

/// Whether a pod whose copy was saved is not going to be deleted after all, or wants no sequel.
pub fn is_called_off(case: &Case<'_>, step: &Step) -> bool {
    let pod = case.pod;
    let runs_on = pod.node.is_some() && case.workload.is_some_and(|it| it.permits_running());
    let stays = pod.deletion_due.is_none() && (pod.phase != Phase::Live || runs_on);
    (stays || !pod.asks_to_return) && !matches!(step, Step::Evict(_))
}
