//! The assessment of a pod or a pod group, which the controller, `explain` and the simulator share.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use super::{
    Assessment, EvictionSettings, PodAction, PodAssessment, Timeout, bypass, eviction, group, lone,
    reason,
};
use crate::{
    compat::Image,
    model::{Cluster, Flavor, GroupId, Notice, Pod, Workload},
    placement::ClusterSnapshot,
};

/// A lone pod or a pod group, with its Workloads.
#[derive(Clone, Debug, Default)]
pub struct ReconcileInput {
    /// `None` for a lone pod.
    pub group: Option<GroupId>,
    /// The lone pod, or the pods that name the group or that its Workload names. A pod that a
    /// Workload names and that is not among these is gone.
    pub members: Vec<Member>,
    /// A group has one at most.
    pub workloads: Vec<Arc<Workload>>,
    /// The Workload that a member names as prebuilt, whoever it belongs to.
    pub prebuilt: Option<Arc<Workload>>,
    /// The Workload that preempted one of these.
    pub preemptor: Option<Arc<Workload>>,
    /// Whether two embedded admitters have given away the same quota, and one of these holds it.
    pub overbooked: bool,
    /// What the placement timeout has decided for the Workload, if anything.
    pub timeout: Option<Timeout>,
    /// Whether a lone pod that is gone has left a saved copy.
    pub has_left_a_copy: bool,
}

/// A pod, with what is known about it that is not written on it.
#[derive(Clone, Debug, Default)]
pub struct Member {
    pub pod: Arc<Pod>,
    /// `None` while registry look-ups are under way. Only a pod without a node needs them.
    pub images: Option<Vec<Image>>,
    /// Whether a Workload that is not in the input stands for the pod.
    pub has_other_workload: bool,
    /// Whether a copy of the pod is stored, to be created when the pod is gone.
    pub has_saved_copy: bool,
}

pub fn assess(
    input: &ReconcileInput,
    snapshot: ClusterSnapshot<'_>,
    settings: &EvictionSettings,
    now: Timestamp,
) -> Assessment {
    let managed = without_unmanaged_pods(input, snapshot.cluster);
    let input = managed.as_ref().unwrap_or(input);
    let assessor = Assessor { input, snapshot, settings, now };
    match &input.group {
        Some(id) => group::assess(assessor, id),
        None => lone::assess(assessor),
    }
}

/// Takes the queue from pods that Kueue is told to leave alone, unless they have a Workload already.
/// `None` if that changes nothing.
fn without_unmanaged_pods(input: &ReconcileInput, cluster: &Cluster) -> Option<ReconcileInput> {
    let is_unmanaged = |it: &Member| cluster.is_unmanaged(&it.pod) && !it.has_other_workload;
    if !input.workloads.is_empty() || !input.members.iter().any(is_unmanaged) {
        return None;
    }
    let mut input = input.clone();
    for member in input.members.iter_mut().filter(|it| is_unmanaged(it)) {
        let pod = Arc::make_mut(&mut member.pod);
        (pod.queue, pod.left_alone) = (None, true);
    }
    Some(input)
}

/// All that an assessment depends on.
#[derive(Clone, Copy)]
pub(super) struct Assessor<'a> {
    pub input: &'a ReconcileInput,
    pub snapshot: ClusterSnapshot<'a>,
    pub settings: &'a EvictionSettings,
    pub now: Timestamp,
}

impl<'a> Assessor<'a> {
    pub fn pod(self, member: &'a Member, workload: Option<&'a Arc<Workload>>) -> PodState<'a> {
        let Self { input, snapshot, settings, now } = self;
        PodState { input, snapshot, settings, now, member, pod: &member.pod, workload }
    }
}

/// All that the assessment of one pod depends on.
#[derive(Clone, Copy)]
pub(super) struct PodState<'a> {
    pub input: &'a ReconcileInput,
    pub snapshot: ClusterSnapshot<'a>,
    pub settings: &'a EvictionSettings,
    pub now: Timestamp,
    pub member: &'a Member,
    pub pod: &'a Pod,
    /// The pod's own Workload, or its share of its group's.
    pub workload: Option<&'a Arc<Workload>>,
}

impl<'a> PodState<'a> {
    /// The flavors of a released pod. The Workload names none if the pod requests nothing, and the
    /// pod's owner can remove our annotation, so both sources are used.
    pub fn flavors(&self) -> Vec<&'a Flavor> {
        let assigned = self.workload.into_iter().flat_map(|it| it.flavors());
        let names: BTreeSet<_> = assigned.chain(&self.pod.released_towards).collect();
        self.snapshot.cluster.flavors_named(names)
    }

    /// The pod needs no condition and no action.
    pub fn idle(&self) -> PodAssessment {
        self.conclude(None, None)
    }

    pub fn acting(&self, action: PodAction) -> PodAssessment {
        self.conclude(None, Some(action))
    }

    pub fn saying(&self, notice: Notice) -> PodAssessment {
        self.conclude(Some(notice), None)
    }

    /// The pod waits for admission, for the given reason if one is known yet.
    pub fn waiting(&self, why: Option<Notice>) -> PodAssessment {
        let notice = why.map(|why| match &self.pod.node {
            Some(node) => Notice::new(
                reason::RUNNING_WITHOUT_QUOTA,
                format!("The pod is on node {node} without admission. {}", why.message),
            ),
            None => why,
        });
        self.conclude(notice, None)
    }

    /// The pod is about to lose its Workload. If it has no queue label, no watch shows it after
    /// that, so this is the last chance to correct its condition.
    pub fn leaving(&self) -> PodAssessment {
        let notice = || Notice::new(reason::NOT_QUEUED, "The pod has left the queue");
        self.conclude(self.pod.queue.is_none().then(notice), None)
    }

    /// Adds the checks that apply to every pod.
    fn conclude(&self, notice: Option<Notice>, action: Option<PodAction>) -> PodAssessment {
        let is_evicted = matches!(action, Some(PodAction::Evict(_)));
        PodAssessment {
            pod: self.member.pod.clone(),
            bypass: bypass::find(self, is_evicted),
            has_stale_copy: self.member.has_saved_copy && eviction::is_called_off(self),
            notice,
            action,
            ..PodAssessment::default()
        }
    }
}
