//! The jobs and pods that Kueue runs itself. It pins them to their flavors, and they have no
//! placement timeout.

use std::{cmp::Reverse, sync::Arc};

use super::{SimulatedWorkload, Wakeup, World, assess::timestamp, evictions::MOST_RETRIES};
use crate::{
    admission::reason,
    model::{Admission, Assignment, GroupId, Labels, Notice, PodSet, Priority, Workload, eviction},
    quota::{self, HeldQuota},
    sim::{Outcome, Time, interner::WorkloadTemplate, record::PodRecord},
};

impl World {
    pub(super) fn is_kueues(&self, id: usize) -> bool {
        self.workloads.get(&id).is_some_and(|it| self.manifest(it.pods[0]).is_kueues)
    }

    /// One pod set for the pods of each shape. `None` for a group that lacks members.
    pub(super) fn kueues_template(
        &mut self,
        pods: &[usize],
        group: Option<&GroupId>,
    ) -> Option<WorkloadTemplate> {
        let first = self.manifest(pods[0]);
        let total =
            group.map_or(pods.len(), |it| first.group_size as usize - self.groups[it].successes);
        if pods.len() < total {
            let why = format!("Its group has {} of its {total} pods", pods.len());
            self.set_notice(pods, Notice::new(reason::GROUP_INCOMPLETE, why));
            return None;
        }
        let (mut shapes, mut slots, mut pod_sets) =
            (vec![], Vec::<Vec<_>>::new(), Vec::<PodSet>::new());
        for (position, &pod) in pods[..total].iter().enumerate() {
            let (shape, manifest) = (self.shape(pod), self.manifest(pod));
            let set = shapes.iter().position(|it| *it == shape).unwrap_or_else(|| {
                let name =
                    manifest.job.as_ref().map_or(shapes.len().to_string(), |it| it.set.clone());
                let (template, topology) =
                    (manifest.pod.template.clone(), manifest.pod.topology.clone());
                pod_sets.push(PodSet { name, template, topology, ..PodSet::default() });
                slots.push(vec![]);
                shapes.push(shape);
                shapes.len() - 1
            });
            pod_sets[set].count += 1;
            slots[set].push(position);
        }
        let workload = Workload {
            namespace: first.pod.id.namespace.clone(),
            queue: first.pod.queue.clone().unwrap_or_default(),
            priority: Priority { value: first.priority, ..Priority::default() },
            active: true,
            pod_sets: pod_sets.into(),
            ..Workload::default()
        };
        Some(WorkloadTemplate { request: None, workload, slots })
    }

    /// The placement of each of an admitted Workload's pods.
    pub(super) fn kueues_placements(&mut self, id: usize, admission: &Admission) -> Vec<usize> {
        let own = &self.workloads[&id];
        let template = &self.interner.templates[own.template];
        let mut wanted = Vec::new();
        for (set, slots) in template.workload.pod_sets.iter().zip(&template.slots) {
            let found = admission.assignments.iter().find(|it| it.pod_set == set.name);
            let Assignment { count, mut usage, domains, .. } = found.cloned().unwrap_or_default();
            usage
                .values_mut()
                .flat_map(|it| it.values_mut())
                .for_each(|it| *it = it.part(1, count));
            let share = Admission {
                cluster_queue: admission.cluster_queue.clone(),
                usage,
                assignments: vec![],
            };
            let mut domains = domains
                .into_iter()
                .flat_map(|(labels, count)| (0..count).map(move |_| labels.clone()));
            for &position in slots {
                let domain: Labels = domains.next().unwrap_or_default();
                wanted.push((position, self.shape(own.pods[position]), share.clone(), domain));
            }
        }
        wanted.sort_by_key(|it| it.0);
        let place =
            |(_, shape, share, domain)| self.interner.pinned_placement(shape, share, domain);
        wanted.into_iter().map(place).collect()
    }

    /// For a job that a snapshot shows as admitted. Its pods stay on their nodes.
    pub(super) fn adopt_job(&mut self, pods: &[usize], admission: Arc<Admission>) {
        let Some(template) = self.kueues_template(pods, None) else { return };
        let (id, now) = (self.workload_count, timestamp(self.now));
        let workload = template.workload.clone().admitted(Admission::clone(&admission), now);
        let held = HeldQuota {
            workload: &workload,
            admission: &admission,
            created: now,
            reserved: now,
            is_evicted: false,
        };
        self.admitter.hold(id, held);
        self.interner.templates.push(template);
        self.add_workload(pods, None, self.interner.templates.len() - 1);
        self.workloads.entry(id).and_modify(|it| it.admission = Some(admission.clone()));
        let placements = self.kueues_placements(id, &admission);
        let awaits_checks = self.manifest(pods[0]).job.as_ref().is_some_and(|it| it.awaits_checks);
        if awaits_checks && self.check_delay(&admission) > 0 {
            return self.release_after_checks(id, &admission, placements.into());
        }
        for (&pod, placement) in pods.iter().zip(placements) {
            let (manifest, copy) = (self.manifest(pod), self.pods[pod].copy);
            let node = manifest.job.as_ref().and_then(|it| it.nodes.get(copy as usize));
            let host = node.and_then(|it| self.scheduler.by_name.get(it)).copied();
            (self.pods[pod].admitted, self.pods[pod].placement) = (Some(self.now), Some(placement));
            if !host.is_some_and(|it| self.bind(pod, placement, it)) {
                self.schedule_pod(pod, placement);
            }
        }
        self.await_readiness(id);
        if quota::stop(self.cluster(), &workload).is_some() {
            self.evict(id, eviction::CLUSTER_QUEUE_STOPPED, None);
        }
    }

    /// A job's pod has succeeded. If the job needs more completions, another pod takes its place.
    pub(super) fn start_next_completion(&mut self, old: usize) {
        let (manifest, PodRecord { source, copy, job, run_for, .. }) =
            (self.manifest(old), &self.pods[old]);
        let next = copy + manifest.parallelism();
        if next / manifest.pods_per_arrival() != copy / manifest.pods_per_arrival() {
            return;
        }
        let (new, is_kueues, (source, job, run_for)) =
            (self.pods.len(), manifest.is_kueues, (*source, *job, *run_for));
        let record = PodRecord { source, copy: next, job, run_for, ..PodRecord::default() };
        self.pods.push(PodRecord { submitted: self.now, first_attempt: new, ..record });
        let held = self.pods[old].workload.zip(self.pods[old].placement).filter(|_| is_kueues);
        let Some((id, placement)) = held else { return self.queue(new) };
        let slots = self.workloads.get_mut(&id).into_iter().flat_map(|it| &mut it.pods);
        slots.filter(|it| **it == old).take(1).for_each(|it| *it = new);
        (self.pods[old].workload, self.pods[old].freed) = (None, Some(self.now));
        self.pods[new].workload = Some(id);
        self.release_pods([(new, placement)]);
    }

    /// Bare pods are deleted, and keep their quota until they stop. A job is suspended, which frees
    /// its quota at once, and goes back into its queue after `back_off`. With none, it stays out.
    pub(super) fn evict_kueues(
        &mut self,
        id: usize,
        outcome: Outcome,
        preemptor: Option<usize>,
        back_off: Option<Time>,
    ) -> Vec<usize> {
        let mut live = self.workloads[&id].pods.clone();
        live.retain(|&it| self.pods[it].ended.is_none());
        let (manifest, retries) = (self.manifest(live[0]), self.pods[live[0]].retries);
        let returns = manifest.pod.resubmit && retries < MOST_RETRIES;
        if manifest.job.is_none() || !returns {
            for &pod in &live {
                self.replace_after_deletion(pod, returns && back_off.is_some());
                self.delete(pod, outcome, preemptor);
            }
            return live;
        }
        self.free_quota(id);
        let Some(SimulatedWorkload { created, back_offs, .. }) = self.workloads.remove(&id) else {
            return live;
        };
        let again = Vec::from_iter(live.iter().map(|&it| self.create_again(it)));
        self.unfinished += again.len();
        for pod in live {
            self.pods[pod].workload = None;
            self.delete(pod, outcome, preemptor);
        }
        if let Some(back_off) = back_off
            && let Some(template) = self.template_for(&again, None)
        {
            let new = self.add_workload(&again, None, template);
            self.workloads
                .entry(new)
                .and_modify(|it| (it.created, it.back_offs) = (created, back_offs));
            match back_off {
                0 => self.enqueue(new),
                _ => self.wakeups.push(Reverse((self.now + back_off, Wakeup::Requeue(new)))),
            }
        }
        again
    }
}
