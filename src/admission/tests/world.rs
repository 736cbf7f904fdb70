//! A small cluster whose reads can be stale and whose writes can come late, or never.
//!
//! Each write has the preconditions that the controller sends with it, and no others.

pub mod groups;

use std::collections::{BTreeMap, VecDeque};

use super::{effects::apply_step, *};
use crate::{
    model::{Admission, Phase, PodId, PreemptionPolicy},
    quota::{self, Ledger},
};

/// The one image that each name's pods have. The last runs nowhere.
pub const ARCHITECTURES: [&str; 5] = ["amd64", "amd64", "amd64", "amd64 arm64", "s390x"];

/// Pods are named by number, and those of groups come after the lone ones.
pub fn architectures(pod: &PodId) -> &'static str {
    ARCHITECTURES[pod.name.parse::<usize>().unwrap() % ARCHITECTURES.len()]
}

/// Objects by name.
type Table<T> = BTreeMap<String, Arc<T>>;

/// One request to the API server.
#[derive(Clone, Debug)]
enum Request {
    ReadPods,
    ReadWorkload,
    Revoke(Arc<Pod>, String),
    Save(Arc<Pod>, Resubmission),
    Step(Arc<Pod>, Box<PodStep>),
    Change(Box<WorkloadChange>),
    Resubmit,
    Decide(Arc<Workload>, quota::Decision),
}

/// Requests that are made one after another. Any number can be under way for one pod, as on
/// several replicas.
#[derive(Debug, Default)]
pub struct Task {
    /// Set for a lone pod.
    id: PodId,
    /// Whether the cache shows it in a group's Workload. That is not read afresh.
    has_slot: bool,
    seen: ReconcileInput,
    requests: VecDeque<Request>,
}

#[derive(Default)]
pub struct World {
    pub cluster: Cluster,
    pub pods: Table<Pod>,
    pub workloads: Table<Workload>,
    pub saved: BTreeMap<PodId, Pod>,
    pub tasks: Vec<Task>,
    /// The pods that Tollgate deleted, and those that it created again.
    pub evicted: Vec<Arc<Pod>>,
    pub resubmitted: Vec<PodId>,
    pod_history: Vec<Table<Pod>>,
    workload_history: Vec<Table<Workload>>,
    pub version: u64,
}

fn lone_member(pod: &Arc<Pod>, has_other_workload: bool, has_saved_copy: bool) -> Member {
    let images = Some(vec![Image::built_for(architectures(&pod.id))]);
    Member { pod: pod.clone(), images, has_other_workload, has_saved_copy }
}

fn as_of<T>(history: &[T], lag: usize) -> &T {
    &history[history.len().saturating_sub(1 + lag)]
}

impl World {
    pub fn new() -> Self {
        let mut cluster = two_tiers();
        cluster.queue_mut().preemption = PreemptionPolicy::LowerPriority;
        let (pod_history, workload_history) = (vec![Table::new()], vec![Table::new()]);
        Self { cluster, pod_history, workload_history, ..Self::default() }
    }

    /// A lone pod's Workload is named by its UID.
    pub fn workload_of(&self, pod: &Pod) -> Option<&Workload> {
        let own = self.workloads.get(&pod.id.uid);
        own.or_else(|| groups::group_members(&self.workloads, &pod.id)).map(Arc::as_ref)
    }

    pub fn put_pod(&mut self, name: &str, pod: Option<Pod>) {
        self.version += 1;
        self.pods.remove(name);
        let stamped = pod.map(|it| Arc::new(Pod { version: self.version, ..it }));
        self.pods.extend(stamped.map(|it| (name.into(), it)));
        self.pod_history.push(self.pods.clone());
    }

    pub fn put_workload(&mut self, name: &str, workload: Option<Workload>) {
        self.version += 1;
        self.workloads.remove(name);
        let stamped = workload.map(|it| Arc::new(Workload { version: self.version, ..it }));
        self.workloads.extend(stamped.map(|it| (name.into(), it)));
        self.workload_history.push(self.workloads.clone());
    }

    pub fn create(&mut self, name: &str, pod: Pod) {
        if !self.pods.contains_key(name) {
            let uid = format!("uid-{}", self.version);
            let id = PodId { namespace: "ns".into(), name: name.into(), uid };
            self.put_pod(name, Some(Pod { id, ..pod }));
        }
    }

    pub fn change(&mut self, pod: &Pod, change: impl FnOnce(&mut Pod)) {
        let mut changed = pod.clone();
        change(&mut changed);
        self.put_pod(&pod.id.name, Some(changed));
    }

    /// Only a running pod gets a grace period.
    pub fn delete(&mut self, pod: &Pod) {
        if pod.node.is_some() && pod.phase == Phase::Live {
            self.change(pod, |it| it.deletion_due = Some(at(9999)));
        } else {
            self.put_pod(&pod.id.name, None);
        }
    }

    /// Every pod that caches this far behind know of.
    pub fn known(&self, pod_lag: usize, workload_lag: usize) -> Vec<PodId> {
        let pods = as_of(&self.pod_history, pod_lag).values().map(|it| &it.id);
        let owners = as_of(&self.workload_history, workload_lag).values().flat_map(|it| &it.pod);
        let all: std::collections::BTreeSet<_> =
            pods.chain(owners).chain(self.saved.keys()).collect();
        all.into_iter().cloned().collect()
    }

    pub fn reconcile(&mut self, id: PodId, pod_lag: usize, workload_lag: usize) {
        let pod = as_of(&self.pod_history, pod_lag).get(&id.name).filter(|it| it.id == id);
        let all = as_of(&self.workload_history, workload_lag);
        let workload = all.get(&id.uid);
        let (is_saved, has_slot) =
            (self.saved.contains_key(&id), groups::group_members(all, &id).is_some());

        let seen = ReconcileInput {
            members: Vec::from_iter(pod.map(|it| lone_member(it, has_slot, is_saved))),
            workloads: Vec::from_iter(workload.cloned()),
            overbooked: workload.is_some_and(|it| self.is_overbooked(it, all)),
            has_left_a_copy: is_saved,
            ..ReconcileInput::default()
        };
        self.begin(Task { id, has_slot, seen, ..Task::default() });
    }

    fn begin(&mut self, task: Task) {
        let (plan, seen) = (self.plan(&task.seen), &task.seen);
        if plan.needs_confirmation() || (seen.group.is_none() && seen.members.is_empty()) {
            let requests = [Request::ReadPods, Request::ReadWorkload].into();
            self.start(Task { requests, ..task });
        } else {
            self.follow(plan, &task.id);
        }
    }

    /// A pod's write that fails or is late does not hold back the Workload's, but a revocation does.
    fn follow(&mut self, plan: Plan, id: &PodId) {
        let mut start = |requests| self.start(Task { id: id.clone(), requests, ..Task::default() });
        if let Some(change) = plan.change {
            let revoke = |pod: &Arc<Pod>| {
                Some(Request::Revoke(pod.clone(), pod.revocation_of(change.workload.as_ref()?)?))
            };
            let mut requests: VecDeque<_> = change.revocations.iter().filter_map(revoke).collect();
            requests.push_back(Request::Change(Box::new(change)));
            start(requests);
        }
        for (pod, step) in plan.pods.into_iter().filter(|it| it.1.is_write()) {
            let mut requests = VecDeque::new();
            if let PodStep::Act(PodAction::Evict(eviction)) = &step {
                requests
                    .extend(eviction.resubmission.clone().map(|it| Request::Save(pod.clone(), it)));
            }
            requests.push_back(Request::Step(pod, Box::new(step)));
            start(requests);
        }
        start(plan.resubmit.then_some(Request::Resubmit).into_iter().collect());
    }

    fn is_overbooked(&self, workload: &Workload, all: &Table<Workload>) -> bool {
        let ledger = Ledger::of(all.values().map(Arc::as_ref).filter(|it| it.holds_quota()));
        let overdrawn = |it: &Admission| quota::is_overdrawn(&self.cluster, it, |_| Some(&ledger));
        workload.holds_quota() && workload.admission.iter().any(overdrawn)
    }

    /// One cycle of an embedded admitter.
    pub fn admit(&mut self, lag: usize) {
        let seen = as_of(&self.workload_history, lag).clone();
        let seen: Vec<_> = seen.values().map(Arc::as_ref).collect();
        let cluster = self.cluster.clone();
        for (workload, decision) in quota::decide(&cluster, &seen) {
            let requests = [Request::Decide(Arc::new(workload.clone()), decision)].into();
            self.start(Task { requests, ..Task::default() });
        }
    }

    /// The request that is on its way may still arrive, and nothing follows it.
    pub fn crash(&mut self, task: usize) {
        self.tasks[task].requests.truncate(1);
    }

    pub fn advance(&mut self, task: usize) {
        let mut task = self.tasks.remove(task);
        let request = task.requests.pop_front().unwrap();
        if self.serve(&mut task, request).is_some() {
            self.start(task);
        }
    }

    fn start(&mut self, task: Task) {
        self.tasks.extend(Some(task).filter(|it| !it.requests.is_empty()));
    }

    fn plan(&self, input: &ReconcileInput) -> Plan {
        let settings =
            EvictionSettings { on_bypass: BypassResponse::Delete, ..EvictionSettings::default() };
        plan(assess(input, ClusterSnapshot::of(&self.cluster), &settings, at(5)), at(5))
    }

    fn current(&self, id: &PodId) -> Option<Arc<Pod>> {
        self.pods.get(&id.name).filter(|it| it.id == *id).cloned()
    }

    /// `None` if the API server refuses.
    fn serve(&mut self, task: &mut Task, request: Request) -> Option<()> {
        let Task { id, has_slot, seen, .. } = task;
        match (request, &seen.group) {
            (Request::ReadPods, Some(_)) => seen.members = self.members(seen, 0),
            (Request::ReadPods, None) => {
                let fresh = |it| lone_member(&it, *has_slot, seen.has_left_a_copy);
                seen.members = Vec::from_iter(self.current(id).map(fresh));
            }
            (Request::ReadWorkload, Some(group)) => {
                (self.workloads.get(&group.name) == seen.workloads.first()).then_some(())?;
                self.follow(self.plan(seen), id);
            }
            (Request::ReadWorkload, None) => {
                seen.workloads = Vec::from_iter(self.workloads.get(&id.uid).cloned());
                let mut plan = self.plan(seen);
                plan.pods.retain(|it| !matches!(it.1, PodStep::Act(PodAction::Release(..))));
                self.follow(plan, id);
            }
            (Request::Revoke(pod, label), _) => {
                self.current(&pod.id).filter(|it| *it == pod)?;
                self.change(&pod, |it| it.revocation = Some(label));
            }
            (Request::Save(pod, resubmission), _) => {
                let Pod { queue, priority, mut template, .. } = (*self.current(&pod.id)?).clone();
                template.tolerations = resubmission.tolerations;
                let copy = Pod { queue, priority, template, resubmit: true, ..Pod::default() };
                self.saved.entry(pod.id.clone()).or_insert(copy);
            }
            (Request::Resubmit, _) => {
                let copy = self.saved.remove(id)?;
                assert!(self.current(id).is_none(), "resubmitted a pod that is still there");
                self.resubmitted.push(id.clone());
                self.create(&id.name, copy);
            }
            (Request::Decide(workload, decision), _) => {
                let (admission, conditions) = decision.status(&workload, at(0));
                self.workloads.get(&workload.name).filter(|it| it.version == workload.version)?;
                let mut new = Workload { admission: admission.cloned(), ..(*workload).clone() };
                new.set_conditions(conditions);
                self.put_workload(&workload.name, Some(new));
            }
            (Request::Step(pod, step), _) => self.write_pod(&pod, *step)?,
            (Request::Change(change), _) => self.write_workload(id, *change)?,
        }
        Some(())
    }

    fn write_pod(&mut self, seen: &Pod, step: PodStep) -> Option<()> {
        if step == PodStep::DiscardCopy {
            return self.saved.remove(&seen.id).map(drop);
        }
        let pod = self.current(&seen.id)?;
        match step {
            PodStep::Act(PodAction::Release(..)) => {
                let tested = |Pod { template, revocation, released_by, .. }: &Pod| {
                    (template.tolerations.clone(), revocation.clone(), released_by.clone())
                };
                (tested(seen) == tested(&pod)).then_some(())?;
                self.change(&pod, |it| apply_step(it, step));
            }
            PodStep::Notify(_) | PodStep::Act(PodAction::CarryOver(_)) => {
                self.change(&pod, |it| apply_step(it, step))
            }
            PodStep::Act(PodAction::Evict(_)) => {
                let is_due = self.workload_of(&pod).is_some_and(|it| it.is(EVICTED));
                // A member that has ended may have given up its slot by now.
                let is_due = is_due || (pod.group.is_some() && !pod.is_live());
                assert!(is_due && pod.released_by.is_some(), "deleted the wrong pod: {pod:?}");
                if pod.deletion_due.is_none() {
                    self.evicted.push(pod.clone());
                    self.delete(&pod);
                }
            }

            // Only the cache ties a member that has shed its queue label to its group's Workload.
            PodStep::Flag(_) if pod.group.is_some() && pod.queue.is_none() => {}
            // Its precondition is the version that it was read at.
            PodStep::Flag(found) => assert!(*pod != *seen, "accused an honest pod: {found:?}"),
            other => panic!("nothing in this world calls for {other:?}"),
        }
        Some(())
    }

    fn write_workload(&mut self, id: &PodId, change: WorkloadChange) -> Option<()> {
        let WorkloadChange { workload, action, .. } = change;
        if let Create(submission, members) = action {
            let pods = members.as_ref().map_or(vec![id], |it| it.holders().collect());
            let can_run = pods.iter().all(|it| architectures(it) != "s390x");
            assert!(can_run, "a Workload for a pod that is known not to run");
            let name = members.as_ref().map_or(&id.uid, |it| &it.group.name).clone();
            (!self.workloads.contains_key(&name)).then_some(())?;
            let new = submission.into_workload(pods[0], members.clone());
            let uid = format!("workload-{}", self.version);
            self.put_workload(&name, Some(Workload { name: name.clone(), uid, ..new }));
            return Some(());
        }
        let seen = workload?;
        let current = self.workloads.get(&seen.name).filter(|it| it.uid == seen.uid)?;
        let is_unguarded = seen.group.is_none() && matches!(action, SetCondition(_));
        (is_unguarded || current.version == seen.version).then_some(())?;
        let is_expected =
            matches!(action, Delete(_) | Requeue | SetCondition(_) | SetMembers(..) | Reclaim(_))
                || (matches!(action, Resteer(_)) && seen.group.is_some());
        assert!(is_expected, "nothing in this world calls for {action:?}");
        self.put_workload(&seen.name, Workload::clone(current).after(action));
        Some(())
    }
}
