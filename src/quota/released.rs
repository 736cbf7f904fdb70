//! The released pods, and which of them no Workload is charged for.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;

use crate::{
    admission::{FreeQuota, TERMINATION_MARGIN},
    model::{GroupMembers, Phase, Pod, PodId, Taint, Toleration, Workload},
};

/// A pod that runs, or is about to, and has lost its Workload.
pub struct Uncharged<'a> {
    pub pod: &'a Pod,
    /// How long it has been known to be without one.
    pub age: Duration,
}

#[derive(Default)]
pub struct ReleasedPods<'a> {
    /// The released pods that may be running, by UID.
    pods: HashMap<&'a str, &'a Pod>,
    pub uncharged: Vec<Uncharged<'a>>,
}

impl<'a> ReleasedPods<'a> {
    pub fn new(
        pods: impl IntoIterator<Item = &'a Pod>,
        workloads: &[&Workload],
        admission_key: &str,
        free_quota: FreeQuota,
        now: Timestamp,
    ) -> Self {
        let running = pods.into_iter().filter(|it| is_released(it, admission_key));
        let running = running.filter(|it| needs_quota(it, free_quota, now));
        let pods: HashMap<_, _> = running.map(|it| (it.id.uid.as_str(), it)).collect();
        let holders = workloads.iter().filter(|it| it.holds_quota());
        let charged: HashSet<_> = holders.flat_map(|it| pods_of(it)).map(|it| &it.uid).collect();
        // The quota of a stopping pod whose Workload is still there was given back on purpose.
        let present = LazyCell::new(|| workloads.iter().map(|it| &it.uid).collect::<HashSet<_>>());
        let is_exempt =
            |pod: &Pod| !pod.is_live() && pod.released_by.iter().any(|it| present.contains(it));
        let uncharged = pods.values().filter(|it| !charged.contains(&it.id.uid) && !is_exempt(it));
        let uncharged = uncharged.map(|&pod| Uncharged { pod, age: Duration::ZERO }).collect();
        Self { pods, uncharged }
    }

    /// When the first of the Workload's released pods was created.
    pub(super) fn oldest_pod_of(&self, workload: &Workload) -> Option<Timestamp> {
        pods_of(workload).filter_map(|it| self.pods.get(it.uid.as_str())).map(|it| it.created).min()
    }
}

/// The pods that a Workload stands for.
pub fn pods_of(workload: &Workload) -> impl Iterator<Item = &PodId> {
    workload.pod.iter().chain(workload.group_members().into_iter().flat_map(GroupMembers::holders))
}

/// A pod's owner can forge our record of a release, so this also requires the toleration.
fn is_released(pod: &Pod, admission_key: &str) -> bool {
    let opens = |toleration: &Toleration| {
        toleration.key == admission_key
            || toleration.tolerates(&Taint::no_schedule(admission_key, &toleration.value))
    };
    pod.released_by.is_some() && !pod.is_gated() && pod.template.tolerations.iter().any(opens)
}

/// Whether the pod would still hold quota if it had kept its Workload.
fn needs_quota(pod: &Pod, free_quota: FreeQuota, now: Timestamp) -> bool {
    let is_stopping = |due: Timestamp| match free_quota {
        _ if pod.node.is_none() => false,
        FreeQuota::OnStop => true,
        FreeQuota::OnDelete if pod.marked_for_eviction.is_some() => false,
        _ => now.duration_since(due) < TERMINATION_MARGIN,
    };
    pod.phase == Phase::Live && pod.deletion_due.is_none_or(is_stopping)
}
