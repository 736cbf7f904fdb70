//! Workloads wait for quota, get it and give it back.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::{
    World,
    assess::{pod_actions, pod_index, timestamp},
};
use crate::{
    admission::{PodAction, Submission, WorkloadAction, reason},
    model::{
        Admission, Assignment, GroupId, GroupMembers, MemberSlot, Notice, PodSet, Priority,
        Workload, eviction,
    },
    quota::{self, AdmitterAction, FlavorAssignment, HeldQuota},
    sim::{
        Outcome,
        interner::{PodPlacement, WorkloadTemplate},
    },
};

/// How often a Workload goes back in line for being preempted in the instant of its admission.
const MOST_REQUEUES: u8 = 8;

#[derive(Default)]
pub struct SimulatedWorkload {
    /// A spare pod of a group takes the position of the one that it replaces.
    pub pods: Vec<usize>,
    pub group: Option<GroupId>,
    pub template: usize,
    pub created: Timestamp,
    pub admission: Option<Arc<Admission>>,
    /// Kueue's reason for the Evicted condition.
    pub eviction: Option<&'static str>,
    /// How many of its pods have yet to end.
    pub live: usize,
    requeues: u8,
}

type Placements = Arc<[usize]>;

/// The core's answers, which hold for all identical pods: nothing changes nodes or queues in a run.
#[derive(Default)]
pub struct AssessmentCache {
    /// By the shapes of the pods and the successes that their group has carried over.
    templates: HashMap<(Vec<usize>, usize), Result<usize, Arc<Notice>>>,
    /// By template and flavors: the admission, and the route of each pod if they are released.
    releases: HashMap<(usize, FlavorAssignment), (Arc<Admission>, Placements)>,
}

impl World {
    /// Returns how many of the pods, from the first, have got a Workload.
    pub(super) fn submit(&mut self, pods: &[usize], group: Option<&GroupId>) -> usize {
        let successes = group.map_or(0, |it| self.groups[it].successes);
        let key = (pods.iter().map(|&it| self.shape(it)).collect(), successes);
        let template = match self.cache.templates.get(&key).cloned() {
            Some(Ok(template)) => template,
            Some(Err(why)) => {
                self.pods[pods[0]].notice = Some(why);
                return 0;
            }
            None => {
                let Some(template) = self.new_template(pods, group) else {
                    // What holds a group back names its pods, so that is not shared.
                    let why = self.pods[pods[0]].notice.clone().filter(|_| group.is_none());
                    self.cache.templates.extend(why.map(|it| (key, Err(it))));
                    return 0;
                };
                self.cache.templates.insert(key, Ok(template));
                template
            }
        };
        let count = self.interner.templates[template].slots.iter().map(Vec::len).sum();
        let id = self.create_workload(&pods[..count], group, template);
        self.enqueue(id);
        count
    }

    /// `None` if the pods are held. They then have their reasons.
    fn new_template(&mut self, pods: &[usize], group: Option<&GroupId>) -> Option<usize> {
        let mut assessment = self.assess(&self.input_of_pods(pods, group));
        let action = assessment.change.take().map(|it| it.action);
        self.record_notices(assessment);
        let WorkloadAction::Create(submission, members) = action? else { return None };
        let workload = submission.into_workload(&self.pod_id(pods[0]), members);
        let (cluster, priority) = (&self.interner.setup.cluster, workload.priority.value);
        match quota::cluster_queue_for(cluster, &workload) {
            Ok(queue) => {
                let request =
                    self.admitter.intern_request(cluster, queue, priority, &workload.pod_sets);
                Some(self.add_template(pods, workload, Some(request)))
            }
            Err(why) => {
                self.set_notice(pods, Notice::new(reason::QUEUE_NOT_READY, why));
                None
            }
        }
    }

    fn set_notice(&mut self, pods: &[usize], notice: Notice) {
        let notice = Arc::new(notice);
        pods.iter().for_each(|&it| self.pods[it].notice = Some(notice.clone()));
    }

    fn add_template(
        &mut self,
        pods: &[usize],
        workload: Workload,
        request: Option<usize>,
    ) -> usize {
        let position = |slot: &MemberSlot| {
            let MemberSlot::Taken(holder) = slot else { return None };
            pods.binary_search(&pod_index(holder)?).ok()
        };
        let slots = workload.group.as_ref().map_or(vec![vec![0]], |members| {
            members.slots.iter().map(|set| set.iter().filter_map(position).collect()).collect()
        });
        self.interner.templates.push(WorkloadTemplate { request, workload, slots });
        self.interner.templates.len() - 1
    }

    fn create_workload(
        &mut self,
        pods: &[usize],
        group: Option<&GroupId>,
        template: usize,
    ) -> usize {
        let id = self.workload_count;
        self.workload_count += 1;
        for &pod in pods {
            (self.pods[pod].workload, self.pods[pod].notice) = (Some(id), None);
        }
        if let Some(group) = group {
            self.groups.entry(group.clone()).or_default().workload = Some(id);
        }
        let since = pods.iter().map(|pod| self.resubmitted.get(pod)?.queued_since);
        let created = since.map(|it| it.unwrap_or(timestamp(self.now))).max().unwrap_or_default();
        let (live, pods, group) = (pods.len(), pods.to_vec(), group.cloned());
        let new = SimulatedWorkload { pods, group, template, created, live, ..Default::default() };
        self.workloads.insert(id, new);
        id
    }

    pub(super) fn enqueue(&mut self, id: usize) {
        let SimulatedWorkload { template, created, .. } = self.workloads[&id];
        if let Some(request) = self.interner.templates[template].request {
            self.admitter.enqueue(id, request, created);
        }
    }

    /// For pods that a snapshot shows as released. Each gets a pod set, charged to its flavors.
    pub(super) fn adopt(&mut self, pods: Vec<usize>) {
        let (mut cluster_queue, mut pod_sets, mut assignments) = (String::new(), vec![], vec![]);
        let mut releases = Vec::new();
        for (position, &pod) in pods.iter().enumerate() {
            let index = self.interner.unqueued_placement(self.shape(pod));
            releases.push((pod, index));
            let PodPlacement { template, admission, .. } = &self.interner.placements[index];
            let (pod_set, held) = (position.to_string(), admission.clone().unwrap_or_default());
            pod_sets.push(PodSet { name: pod_set.clone(), ..PodSet::single(template.clone()) });
            assignments.push(Assignment { pod_set, count: 1, usage: held.usage, domains: vec![] });
            cluster_queue = cluster_queue.max(held.cluster_queue);
        }
        let admission = Arc::new(Admission::new(cluster_queue, assignments, &[]));

        let (first, now) = (self.manifest(pods[0]), timestamp(self.now));
        let priorities = pods.iter().map(|&it| self.interner.priority(&self.manifest(it).pod));
        let value = priorities.max().unwrap_or_default();
        let queue = first.pod.queue.clone().unwrap_or_default();
        let submission =
            Submission { queue, priority: Priority { value, ..Priority::default() }, pod_sets };
        let (group, total) = (first.group(self.pods[pods[0]].copy), first.group_size as usize);
        let slots = pods.iter().map(|&it| vec![self.member_slot(it)]).collect();
        let members = group.clone().map(|group| GroupMembers { group, total, revision: 0, slots });
        let workload = submission.into_workload(&self.pod_id(pods[0]), members);
        let admitted = workload.clone().admitted(Admission::clone(&admission), now);
        let is_drained = quota::drain(self.cluster(), &admitted).is_some();

        let template = self.add_template(&pods, workload, None);
        let id = self.create_workload(&pods, group.as_ref(), template);
        if let Some(group) = group.and_then(|it| self.groups.get_mut(&it)) {
            // A snapshot leaves out the pods that have finished.
            group.successes = total.saturating_sub(pods.len());
        }
        let held_quota = HeldQuota {
            admission: &admission,
            priority: value,
            created: now,
            reserved: now,
            is_evicted: false,
        };
        self.admitter.hold(id, held_quota);
        self.workloads.entry(id).and_modify(|it| it.admission = Some(admission));
        self.release_pods(releases);
        if is_drained {
            self.evict(id, eviction::CLUSTER_QUEUE_STOPPED, None);
        }
    }

    pub(super) fn run_admitter(&mut self) {
        loop {
            let actions = self.admitter.schedule(timestamp(self.now));
            if actions.is_empty() {
                return;
            }
            let victim = |action: &AdmitterAction| match action {
                AdmitterAction::Preempt { victim, .. } => Some(*victim),
                AdmitterAction::Admit(..) => None,
            };
            let mut victims: HashSet<_> = actions.iter().filter_map(victim).collect();
            for action in actions {
                match action {
                    AdmitterAction::Admit(id, _) if victims.contains(&id) && self.requeue(id) => {
                        _ = victims.remove(&id)
                    }
                    AdmitterAction::Admit(id, flavors) => self.release(id, flavors),
                    AdmitterAction::Preempt { victim, by, .. } if victims.contains(&victim) => {
                        let preemptor = self.workloads.get(&by).map(|it| it.pods[0]);
                        self.evict(victim, eviction::PREEMPTED, preemptor);
                    }
                    AdmitterAction::Preempt { .. } => {}
                }
            }
        }
    }

    /// For a Workload that is evicted before its pods are released. False if that keeps happening.
    pub(super) fn requeue(&mut self, id: usize) -> bool {
        let Some(workload) = self.workloads.get_mut(&id).filter(|it| it.requeues < MOST_REQUEUES)
        else {
            return false;
        };
        (workload.admission, workload.eviction) = (None, None);
        workload.requeues += 1;
        self.admitter.release(id);
        self.enqueue(id);
        true
    }

    fn release(&mut self, id: usize, flavors: FlavorAssignment) {
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        let (key, pods) = ((workload.template, flavors), workload.pods.clone());
        let placements = if let Some((admission, placements)) = self.cache.releases.get(&key) {
            workload.admission = Some(admission.clone());
            placements.clone()
        } else {
            let admission = Arc::new(self.admitter.admission(&key.1));
            workload.admission = Some(admission.clone());
            let placements: Arc<[_]> = self.new_placements(id).into_iter().map(|it| it.1).collect();
            self.cache.releases.insert(key, (admission, placements.clone()));
            placements
        };
        if placements.is_empty() {
            let why = "The assigned flavors cannot run the pod";
            self.set_notice(&pods, Notice::new(reason::NO_MATCHING_FLAVOR, why));
        }
        self.release_pods(pods.into_iter().zip(placements.iter().copied()));
    }

    /// The pods of a Workload that the core would release now, in order, each with its route.
    pub(super) fn new_placements(&mut self, id: usize) -> Vec<(usize, usize)> {
        let mut placements = Vec::new();
        for (pod, (_, action)) in pod_actions(self.assess(&self.input_of(id))) {
            let PodAction::Release(share, release) = action else { continue };
            placements.push((pod, self.interner.add_placement(self.shape(pod), &share, release)));
        }
        placements
    }

    pub(super) fn release_pods(&mut self, pods: impl IntoIterator<Item = (usize, usize)>) {
        for (pod, placement) in pods {
            self.pods[pod].admitted = Some(self.now);
            self.schedule_pod(pod, placement);
        }
    }

    pub(super) fn free_quota(&mut self, id: usize) {
        self.admitter.release(id);
        for &pod in self.workloads.get(&id).into_iter().flat_map(|it| &it.pods) {
            self.pods[pod].freed.get_or_insert(self.now);
        }
    }

    /// A pod that succeeds gives its quota back at once, and any other when the last has ended.
    pub(super) fn leave_workload(&mut self, pod: usize) {
        let Some(id) = self.pods[pod].workload else { return };
        let outcome = self.pods[pod].outcome;
        if outcome != Outcome::Succeeded {
            self.fill_vacant_slots(id);
        }
        let Some(workload) = self.workloads.get_mut(&id) else { return };
        workload.live -= 1;
        if workload.live > 0 {
            let record = &mut self.pods[pod];
            let held =
                record.placement.and_then(|it| self.interner.placements[it].admission.as_ref());
            if let (Some(held), Outcome::Succeeded) = (held, outcome) {
                self.admitter.reclaim(id, &held.usage);
                record.freed = Some(self.now);
            }
            return;
        }
        self.free_quota(id);
        let finished = self.workloads.remove(&id);
        if let Some(SimulatedWorkload { pods, group: Some(group), .. }) = finished {
            self.end_run(group, &pods);
        }
    }

    pub(super) fn explain_queues(&mut self) {
        let mut shared = HashMap::new();
        for (&id, workload) in &self.workloads {
            let Some(why) = self.admitter.why(id) else { continue };
            let new_notice = |why: &String| Arc::new(Notice::new(reason::PENDING, why));
            let notice = shared.entry(why).or_insert_with_key(new_notice);
            workload.pods.iter().for_each(|&it| self.pods[it].notice = Some(notice.clone()));
        }
    }
}
