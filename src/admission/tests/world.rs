//! A small cluster whose reads can be stale and whose writes can come late, or never.
//!
//! Each write has the preconditions that the controller sends with it, and no others.

pub mod groups;

use std::collections::{BTreeMap, VecDeque};

use super::*;
use crate::{
    model::{Admission, Condition, Phase, PodId, PreemptionPolicy, condition},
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
    ReadPod,
    ReadWorkload,
    Revoke(String),
    Save(Resubmission),
    Perform(Box<Step>),
    Decide(Arc<Workload>, quota::Decision),
    Group(groups::Request),
}

/// A reconciliation under way. Any number can run for one pod, as on several replicas.
#[derive(Debug)]
pub struct Task {
    id: PodId,
    seen: PodState,
    requests: VecDeque<Request>,
}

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

fn as_of<T>(history: &[T], lag: usize) -> &T {
    &history[history.len().saturating_sub(1 + lag)]
}

impl World {
    pub fn new() -> Self {
        let mut cluster = two_tiers();
        cluster.queue_mut().preemption = PreemptionPolicy::LowerPriority;
        Self {
            cluster,
            pods: Table::new(),
            workloads: Table::new(),
            saved: BTreeMap::new(),
            tasks: vec![],
            evicted: vec![],
            resubmitted: vec![],
            pod_history: vec![Table::new()],
            workload_history: vec![Table::new()],
            version: 0,
        }
    }

    /// A lone pod's Workload is named by its UID.
    pub fn workload_of(&self, pod: &Pod) -> Option<&Workload> {
        let own = self.workloads.get(&pod.id.uid);
        own.or_else(|| groups::group_members(&self.workloads, &pod.id)).map(Arc::as_ref)
    }

    pub fn put_pod(&mut self, name: &str, pod: Option<Pod>) {
        self.version += 1;
        self.pods.remove(name);
        self.pods
            .extend(pod.map(|it| (name.into(), Arc::new(Pod { version: self.version, ..it }))));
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
        let seen = PodState {
            timeout: None,
            seated: groups::group_members(all, &id).is_some(),
            pod: pod.cloned(),
            workloads: Vec::from_iter(workload.cloned()),
            preemptor: None,
            overbooked: workload.is_some_and(|it| self.is_overbooked(it, all)),
            saved: self.saved.contains_key(&id),
        };
        let step = self.decide(&id, &seen);
        let requests = if step.needs_confirmation() || seen.pod.is_none() {
            [Request::ReadPod, Request::ReadWorkload].into()
        } else {
            requests_for(step, &seen)
        };
        self.start(Task { id, seen, requests });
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
            self.start(Task { id: PodId::default(), seen: PodState::default(), requests });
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

    fn decide(&self, id: &PodId, state: &PodState) -> Step {
        let image = Image::built_for(architectures(id));
        let rules = Rules { on_bypass: Response::Delete, ..Rules::default() };
        next_step(state, ClusterSnapshot::of(&self.cluster), &rules, Some(&[image]), at(5))
    }

    /// `None` if the API server refuses.
    fn serve(&mut self, task: &mut Task, request: Request) -> Option<()> {
        let pod = self.pods.get(&task.id.name).filter(|it| it.id == task.id).cloned();
        match request {
            Request::ReadPod => task.seen.pod = pod,
            Request::ReadWorkload => {
                task.seen.workloads = Vec::from_iter(self.workloads.get(&task.id.uid).cloned());
                let step = self.decide(&task.id, &task.seen);
                if !matches!(step, Step::Release(..)) {
                    task.requests = requests_for(step, &task.seen);
                }
            }
            Request::Revoke(label) => {
                let unchanged = pod.filter(|it| task.seen.pod.as_ref() == Some(it))?;
                self.change(&unchanged, |it| it.revocation = Some(label));
            }
            Request::Save(resubmission) => {
                let Pod { queue, priority, mut template, .. } = (*pod?).clone();
                template.tolerations = resubmission.tolerations;
                let copy = Pod { queue, priority, template, resubmit: true, ..Pod::default() };
                self.saved.entry(task.id.clone()).or_insert(copy);
            }
            Request::Decide(workload, decision) => {
                let (admission, conditions) = decision.status(&workload, at(0));
                self.set_status(&workload, admission.cloned(), conditions)?;
            }
            Request::Group(request) => self.serve_group(task, request)?,
            Request::Perform(step) => self.perform(*step, task, pod)?,
        }
        Some(())
    }

    fn perform(&mut self, step: Step, task: &Task, pod: Option<Arc<Pod>>) -> Option<()> {
        let id = &task.id;
        match step {
            Step::Submit(Submission { queue, priority, pod_sets }) => {
                assert_ne!(id.name, "4", "a Workload for a pod that is known not to run");
                (!self.workloads.contains_key(&id.uid)).then_some(())?;
                let new = Workload {
                    uid: format!("workload-{}", self.version),
                    pod: Some(id.clone()),
                    pod_sets,
                    queue,
                    priority,
                    ..workload(&id.uid, "")
                };
                self.put_workload(&id.uid, Some(new));
            }
            Step::DeleteWorkload(workload, _) => {
                (self.workloads.get(&workload.name) == Some(&workload)).then_some(())?;
                self.put_workload(&workload.name, None);
            }
            Step::Requeue(workload) => {
                self.set_status(&workload, None, requeued_conditions(&workload, at(0)))?;
            }
            Step::SetCondition(workload, condition) => {
                let now =
                    self.workloads.get(&workload.name).filter(|it| it.uid == workload.uid)?.clone();
                self.set_status(&now, now.admission.clone(), vec![condition])?;
            }
            Step::Release(workload, release) => {
                let tested = |it: &Pod| {
                    (it.template.tolerations.clone(), it.revocation.clone(), it.released_by.clone())
                };
                let pod =
                    pod.filter(|it| task.seen.pod.as_deref().map(tested) == Some(tested(it)))?;
                self.change(&pod, |it| {
                    it.template.tolerations.extend(release.tolerations);
                    (it.released_by, it.released_towards) =
                        (Some(workload.uid.clone()), release.flavors);
                });
            }
            Step::Notify(notice) => self.change(&*pod?, |it| {
                (it.waiting, it.remark) =
                    if notice.is_remark() { (None, Some(notice)) } else { (Some(notice), None) };
            }),
            Step::Evict(_) => {
                let pod = pod?;
                let is_due = self.workload_of(&pod).is_some_and(|it| it.is(condition::EVICTED));
                // A member that has ended may have given up its seat by now.
                let is_due = is_due || (pod.group.is_some() && !pod.is_live());
                assert!(is_due && pod.released_by.is_some(), "deleted the wrong pod: {pod:?}");
                if pod.deletion_due.is_none() {
                    self.evicted.push(pod.clone());
                    self.delete(&pod);
                }
            }
            Step::Resubmit => {
                let copy = self.saved.remove(id)?;
                assert!(pod.is_none(), "resubmitted a pod that is still there");
                self.resubmitted.push(id.clone());
                self.create(&id.name, copy);
            }
            Step::CarryOver(counts) => self.change(&*pod?, |it| it.carried_over = counts),
            Step::Discard => drop(self.saved.remove(id)),
            // Only the cache ties a member that has shed its queue label to its group's Workload.
            Step::Flag(_) if pod.iter().any(|it| it.group.is_some() && it.queue.is_none()) => {}
            // Its precondition is the version that it was read at.
            Step::Flag(found) => assert!(pod != task.seen.pod, "accused an honest pod: {found:?}"),
            other => panic!("nothing in this world calls for {other:?}"),
        }
        Some(())
    }

    fn set_status(
        &mut self,
        seen: &Workload,
        admission: Option<Admission>,
        changed: Vec<Condition>,
    ) -> Option<()> {
        self.workloads.get(&seen.name).filter(|it| it.version == seen.version)?;
        let mut workload = Workload { admission, ..seen.clone() };
        workload.conditions.retain(|old| changed.iter().all(|new| new.kind != old.kind));
        workload.conditions.extend(changed);
        self.put_workload(&seen.name, Some(workload));
        Some(())
    }
}

fn requests_for(step: Step, seen: &PodState) -> VecDeque<Request> {
    let first = match &step {
        Step::Wait(_) => return VecDeque::new(),
        Step::DeleteWorkload(workload, _) | Step::Requeue(workload) => {
            seen.pod.as_ref().and_then(|it| it.revocation_of(workload)).map(Request::Revoke)
        }
        Step::Evict(eviction) => eviction.resubmission.clone().map(Request::Save),
        _ => None,
    };
    first.into_iter().chain([Request::Perform(Box::new(step))]).collect()
}
