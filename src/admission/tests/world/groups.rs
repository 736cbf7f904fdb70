//! Pod groups in the test cluster.

use super::*;
use crate::model::{GroupId, Membership};

/// The pods that may name each group. The first has one too many, the second two shapes of pod,
/// and the last a pod that runs nowhere.
pub const GROUPS: [(&str, &[usize]); 3] = [("a", &[5, 6, 7]), ("b", &[10, 13]), ("c", &[11, 14])];
pub const GROUP_SIZE: usize = 2;

/// The Workload in which the pod has a slot.
pub(super) fn group_members<'a>(
    all: &'a Table<Workload>,
    pod: &PodId,
) -> Option<&'a Arc<Workload>> {
    all.values().find(|workload| workload.group.is_some() && workload.pods().any(|it| it == pod))
}

impl World {
    /// With room for one group in each flavor.
    pub fn for_groups() -> Self {
        let mut world = Self::new();
        for quota in &mut world.cluster.queue_mut().groups[0].flavors {
            quota.nominal = amounts(&format!("cpu={GROUP_SIZE}"));
        }
        world
    }

    pub fn create_member(&mut self, group: &str, name: usize, priority: i32) {
        let group = Some(Membership { name: group.into(), total: Some(GROUP_SIZE.to_string()) });
        self.create(&name.to_string(), Pod { group, priority, ..pod("cpu=1") });
    }

    /// A group's Workload has the group's name.
    pub fn reconcile_group(&mut self, name: &str, pod_lag: usize, workload_lag: usize) {
        let all = as_of(&self.workload_history, workload_lag);
        let mut seen = ReconcileInput {
            group: Some(GroupId { namespace: "ns".into(), name: name.into() }),
            workloads: Vec::from_iter(all.get(name).cloned()),
            overbooked: all.get(name).is_some_and(|it| self.is_overbooked(it, all)),
            ..ReconcileInput::default()
        };
        seen.members = self.members(&seen, pod_lag);
        self.begin(Task { seen, ..Task::default() });
    }

    /// The newest task that is not about to release a pod.
    pub fn task_other_than_a_release(&self) -> Option<usize> {
        let releases = |request: &Request| {
            let Request::Step(_, step) = request else { return false };
            matches!(**step, PodStep::Act(PodAction::Release(..)))
        };
        self.tasks.iter().rposition(|it| !it.requests.iter().any(releases))
    }

    /// Those that the cache shows, and from a fresh read any other that has a slot.
    pub(super) fn members(&self, input: &ReconcileInput, lag: usize) -> Vec<Member> {
        let cached =
            as_of(&self.pod_history, lag).values().filter(|it| it.group_id() == input.group);
        let mut pods: BTreeMap<_, _> = cached.map(|it| (&it.id, it.clone())).collect();
        for id in input.workloads.iter().flat_map(|it| it.pods()) {
            if let Some(fresh) = self.current(id) {
                pods.entry(id).or_insert(fresh);
            }
        }
        pods.values().map(|it| lone_member(it, false, false)).collect()
    }
}
