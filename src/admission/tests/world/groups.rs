//! Pod groups in that world, with the reads and writes of `controller::group`.

use super::{Request as AnyRequest, *};
use crate::{
    admission::group::{Group, GroupStep, Member, Plan, plan},
    model::{GroupId, Membership},
};

/// The pods that may name each group. The first has one too many, the second two shapes of pod,
/// and the last a pod that runs nowhere.
pub const GROUPS: [(&str, &[usize]); 3] = [("a", &[5, 6, 7]), ("b", &[10, 13]), ("c", &[11, 14])];
pub const GROUP_SIZE: usize = 2;

#[derive(Clone, Debug)]
pub(super) enum Request {
    ListPods(Group),
    /// The plan is made again only if the Workload is still the cached one.
    ReadWorkload(Group),
    Revoke(Arc<Pod>, String),
    Write(Option<Arc<Workload>>, Box<GroupStep>),
}

/// The Workload in which the pod has a seat.
pub(super) fn group_members<'a>(
    all: &'a Table<Workload>,
    pod: &PodId,
) -> Option<&'a Arc<Workload>> {
    all.values().find(|it| it.group_members().is_some_and(|it| it.holders().any(|it| it == pod)))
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
        let workload = all.get(name).cloned();
        let mut group = Group {
            id: GroupId { namespace: "ns".into(), name: name.into() },
            overbooked: workload.iter().any(|it| self.is_overbooked(it, all)),
            workload,
            ..Group::default()
        };
        group.members = self.members(&group, pod_lag);
        let plan = self.plan(&group);
        if plan.needs_confirmation() {
            self.start_for_group([Request::ListPods(group)]);
        } else {
            self.follow(plan, group);
        }
    }

    /// The newest task that is not about to release a pod.
    pub fn task_other_than_a_release(&self) -> Option<usize> {
        let releases = |request: &AnyRequest| matches!(request, AnyRequest::Perform(step) if matches!(**step, Step::Release(..)));
        self.tasks.iter().rposition(|it| !it.requests.iter().any(releases))
    }

    /// Those that the cache shows, and from a fresh read any other holder of a seat.
    fn members(&self, group: &Group, lag: usize) -> Vec<Member> {
        let cached = as_of(&self.pod_history, lag).values();
        let mut pods: BTreeMap<_, _> = cached
            .filter(|it| it.group_id().as_ref() == Some(&group.id))
            .map(|it| (&it.id, it))
            .collect();
        for id in
            group.workload.iter().flat_map(|it| it.group_members()).flat_map(|it| it.holders())
        {
            if let Some(fresh) = self.pods.get(&id.name).filter(|it| it.id == *id) {
                pods.entry(id).or_insert(fresh);
            }
        }
        let member = |pod: &Arc<Pod>| Member {
            pod: pod.clone(),
            images: Some(vec![Image::built_for(architectures(&pod.id))]),
            ..Member::default()
        };
        pods.into_values().map(member).collect()
    }

    fn plan(&self, group: &Group) -> Plan {
        let rules = Rules { on_bypass: Response::Delete, ..Rules::default() };
        plan(group, ClusterSnapshot::of(&self.cluster), &rules, at(5))
    }

    /// A member's write that fails or is late does not hold back the group's, but a revocation does.
    fn follow(&mut self, plan: Plan, Group { workload, .. }: Group) {
        if let Some(step) = plan.step {
            let revoke = |pod: Arc<Pod>| {
                pod.revocation_of(workload.as_ref()?).map(|label| Request::Revoke(pod, label))
            };
            let write = Request::Write(workload.clone(), Box::new(step));
            self.start_for_group(plan.revocations.into_iter().filter_map(revoke).chain([write]));
        }
        for (pod, step) in plan.members {
            let (id, seen) = (pod.id.clone(), PodState { pod: Some(pod), ..PodState::default() });
            self.start(Task { id, requests: requests_for(step, &seen), seen });
        }
    }

    fn start_for_group(&mut self, requests: impl IntoIterator<Item = Request>) {
        let requests = requests.into_iter().map(AnyRequest::Group).collect();
        self.start(Task { id: PodId::default(), seen: PodState::default(), requests });
    }

    pub(super) fn serve_group(&mut self, task: &mut Task, request: Request) -> Option<()> {
        match request {
            Request::ListPods(mut group) => {
                group.members = self.members(&group, 0);
                task.requests.push_back(AnyRequest::Group(Request::ReadWorkload(group)));
            }
            Request::ReadWorkload(group) => {
                (self.workloads.get(&group.id.name) == group.workload.as_ref()).then_some(())?;
                self.follow(self.plan(&group), group);
            }
            Request::Revoke(pod, label) => {
                (self.pods.get(&pod.id.name) == Some(&pod)).then_some(())?;
                self.change(&pod, |it| it.revocation = Some(label));
            }
            Request::Write(seen, step) => self.write_group(seen.as_deref(), *step)?,
        }
        Some(())
    }

    fn write_group(&mut self, seen: Option<&Workload>, step: GroupStep) -> Option<()> {
        if let GroupStep::Submit(submission, group_members) = step {
            let name = group_members.group.name.clone();
            let can_run = group_members.holders().all(|it| architectures(it) != "s390x");
            assert!(can_run, "a Workload for a pod that is known not to run");
            (!self.workloads.contains_key(&name)).then_some(())?;
            let first = group_members.holders().next()?.clone();
            let new = Workload {
                name: name.clone(),
                uid: format!("workload-{}", self.version),
                ..submission.into_workload(&first, Some(group_members))
            };
            self.put_workload(&name, Some(new));
            return Some(());
        }
        let seen = seen?;
        let mut new = Workload::clone(self.workloads.get(&seen.name)?);
        (new.version == seen.version).then_some(())?;
        match step {
            GroupStep::DeleteWorkload(_) => {
                self.put_workload(&seen.name, None);
                return Some(());
            }
            GroupStep::Requeue => {
                return self.set_status(seen, None, requeued_conditions(seen, at(0)));
            }
            GroupStep::SetCondition(condition) => {
                return self.set_status(seen, new.admission, vec![condition]);
            }
            GroupStep::SetMembers(group_members, _) => new.group = Some(Arc::new(group_members)),
            GroupStep::Resteer(sets) => new.pod_sets = sets,
            GroupStep::Reclaim(counts) => {
                new.pod_sets.iter_mut().zip(counts).for_each(|(set, count)| set.reclaimed = count);
                let reduced =
                    |it: Admission| Admission::new(it.cluster_queue, it.assignments, &new.pod_sets);
                new.admission = new.admission.map(reduced);
            }
            other => panic!("nothing in this world calls for {other:?}"),
        }
        self.put_workload(&seen.name, Some(new));
        Some(())
    }
}
