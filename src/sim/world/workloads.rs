//! Creates Workloads: for pods that wait, and for pods that a snapshot shows as released.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;

use super::{
    World,
    assess::{pod_index, timestamp},
    readiness::Checking,
};
use crate::{
    admission::{Submission, WorkloadAction, reason},
    model::{
        Admission, Assignment, GroupId, GroupMembers, MemberSlot, Notice, PodSet, Priority,
        Workload, eviction,
    },
    quota::{self, FlavorAssignment, HeldQuota},
    sim::interner::{PodPlacement, WorkloadTemplate},
};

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
    pub requeues: u8,
    /// How often its pods have not become ready in time.
    pub back_offs: u32,
    pub checking: Option<Box<Checking>>,
}

pub type Placements = Arc<[usize]>;

/// The core's answers, which hold for all identical pods: nothing changes nodes or queues in a run.
#[derive(Default)]
pub struct AssessmentCache {
    /// By the shapes of the pods and the successes that their group has carried over.
    templates: HashMap<(Vec<usize>, usize), Result<usize, Arc<Notice>>>,
    /// By template and flavors: the admission, and each pod's placement if they are released.
    pub releases: HashMap<(usize, FlavorAssignment), (Arc<Admission>, Placements)>,
}

fn template_of(pods: &[usize], workload: Workload) -> WorkloadTemplate {
    let position = |slot: &MemberSlot| {
        let MemberSlot::Taken(holder) = slot else { return None };
        pods.binary_search(&pod_index(holder)?).ok()
    };
    let slots = workload.group.as_ref().map_or(vec![vec![0]], |members| {
        members.slots.iter().map(|set| set.iter().filter_map(position).collect()).collect()
    });
    WorkloadTemplate { request: None, workload, slots }
}

impl World {
    /// Returns how many of the pods, from the first, have got a Workload.
    pub(super) fn submit(&mut self, pods: &[usize], group: Option<&GroupId>) -> usize {
        let Some(template) = self.template_for(pods, group) else { return 0 };
        let count = self.interner.templates[template].slots.iter().map(Vec::len).sum();
        let id = self.add_workload(&pods[..count], group, template);
        self.enqueue(id);
        count
    }

    /// `None` if the pods get no Workload. Their notices then say why.
    pub(super) fn template_for(
        &mut self,
        pods: &[usize],
        group: Option<&GroupId>,
    ) -> Option<usize> {
        let successes = group.map_or(0, |it| self.groups[it].successes);
        let key = (pods.iter().map(|&it| self.shape(it)).collect(), successes);
        match self.cache.templates.get(&key).cloned() {
            Some(Ok(template)) => return Some(template),
            Some(Err(why)) => {
                pods.iter().for_each(|&it| self.pods[it].notice = Some(why.clone()));
                return None;
            }
            None => {}
        }
        let template = self.new_template(pods, group);
        // A group's notice names its pods, so it is not cached.
        let why = || self.pods[pods[0]].notice.clone().filter(|_| group.is_none());
        self.cache
            .templates
            .extend(template.map(Ok).or_else(|| why().map(Err)).map(|it| (key, it)));
        template
    }

    fn new_template(&mut self, pods: &[usize], group: Option<&GroupId>) -> Option<usize> {
        let mut template = match self.manifest(pods[0]).is_kueues {
            true => self.kueues_template(pods, group)?,
            false => self.tollgates_template(pods, group)?,
        };
        match self.admitter.request_for(&self.interner.setup.cluster, &template.workload) {
            Ok(request) => template.request = Some(request),
            Err(why) => {
                self.set_notice(pods, Notice::new(reason::QUEUE_NOT_READY, why));
                return None;
            }
        }
        self.interner.templates.push(template);
        Some(self.interner.templates.len() - 1)
    }

    fn tollgates_template(
        &mut self,
        pods: &[usize],
        group: Option<&GroupId>,
    ) -> Option<WorkloadTemplate> {
        let mut assessment = self.assess(&self.input_of_pods(pods, group));
        let action = assessment.change.take().map(|it| it.action);
        self.record_notices(assessment);
        let WorkloadAction::Create(submission, members) = action? else { return None };
        Some(template_of(pods, submission.into_workload(&self.pod_id(pods[0]), members)))
    }

    pub(super) fn set_notice(&mut self, pods: &[usize], notice: Notice) {
        let notice = Arc::new(notice);
        pods.iter().for_each(|&it| self.pods[it].notice = Some(notice.clone()));
    }

    pub(super) fn add_workload(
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
        let shared = Arc::new(Admission::new(cluster_queue, assignments, &[]));

        let (first, now) = (self.manifest(pods[0]), timestamp(self.now));
        let priorities = pods.iter().map(|&it| self.manifest(it).priority);
        let value = priorities.max().unwrap_or_default();
        let queue = first.pod.queue.clone().unwrap_or_default();
        let priority = Priority { value, ..Priority::default() };
        let submission = Submission { queue, priority, pod_sets, ..Submission::default() };
        let (group, total) = (first.group(self.pods[pods[0]].copy), first.group_size as usize);
        let slots = pods.iter().map(|&it| vec![self.member_slot(it)]).collect();
        let members = group.clone().map(|group| GroupMembers { group, total, revision: 0, slots });
        let workload = submission.into_workload(&self.pod_id(pods[0]), members);
        let admitted = workload.clone().admitted(Admission::clone(&shared), now);
        let is_drained = quota::stop(self.cluster(), &admitted).is_some();

        self.interner.templates.push(template_of(&pods, workload));
        let id = self.add_workload(&pods, group.as_ref(), self.interner.templates.len() - 1);
        if let Some(group) = group.and_then(|it| self.groups.get_mut(&it)) {
            // A snapshot leaves out the pods that have finished.
            group.successes = total.saturating_sub(pods.len());
        }
        let (workload, admission, created, reserved) = (&admitted, &*shared, now, now);
        let held = HeldQuota { workload, admission, created, reserved, is_evicted: false };
        self.admitter.hold(id, held);
        self.workloads.entry(id).and_modify(|it| it.admission = Some(shared));
        self.release_pods(releases);
        if is_drained {
            self.evict(id, eviction::CLUSTER_QUEUE_STOPPED, None);
        }
    }
}
