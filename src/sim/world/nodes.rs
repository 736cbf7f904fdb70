//! Pods wait for nodes, get them and leave them.

use std::{cmp::Reverse, sync::Arc};

use super::{PodSource, World};
use crate::{
    admission::reason,
    model::Notice,
    placement::footprint,
    sim::{Outcome, PodInfo, record::PodRecord},
};

fn not_placed(message: String) -> Arc<Notice> {
    Arc::new(Notice::new(reason::NOT_PLACED, message))
}

/// For a pod in the scheduling queue, which always has a placement.
fn scheduling_input<'a>(record: &PodRecord, sources: &'a [PodSource]) -> (usize, PodInfo<'a>) {
    let info = PodInfo { manifest: &sources[record.source].manifest, copy: record.copy };
    (record.placement.unwrap_or_default(), info)
}

impl World {
    fn queue_key(&self, pod: usize) -> (Reverse<i32>, usize) {
        (Reverse(self.manifest(pod).pod.priority), pod)
    }

    /// Queues the pod for the scheduler, or binds it to the node that it names.
    pub(super) fn schedule_pod(&mut self, pod: usize, placement: usize) {
        self.pods[pod].placement = Some(placement);
        let named = self.manifest(pod).pod.node.clone().filter(|_| self.pods[pod].retries == 0);
        if let Some(node) = named {
            return self.bind_to_named_node(pod, placement, &node);
        }
        // A plugin's filter may treat any two pods differently, so each is then its own class.
        let class = if self.scheduler.filters.is_empty() { placement } else { usize::MAX - pod };
        let (key, first) = (self.queue_key(pod), self.unplaced.entry(class));
        self.unplaced.join(class, key);
        if first.is_some_and(|it| key < it.0) {
            // A class that is parked has moved up.
            self.scheduler.park((key, placement));
        }
        self.unplaced_classes.insert(pod, class);
        let timeout = self.pods[pod].workload.and(self.settings().placement_timeout);
        let timeout = timeout.filter(|_| !self.manifest(pod).is_kueues);
        self.deadlines.extend(timeout.map(|it| (self.now + it, pod)));
    }

    fn bind_to_named_node(&mut self, pod: usize, placement: usize, node: &str) {
        let why = |text| Some(not_placed(text));
        match self.scheduler.by_name.get(node).copied() {
            None => self.pods[pod].notice = why(format!("Its node {node} does not exist")),
            Some(host) if self.bind(pod, placement, host) => {}
            Some(_) => {
                self.pods[pod].notice = why(format!("Its node {node} has no room for it"));
                self.end(pod, Outcome::OverCapacity);
            }
        }
    }

    pub(super) fn bind(&mut self, pod: usize, placement: usize, host: usize) -> bool {
        let is_bound = self.scheduler.bind(placement, host, &self.interner);
        if is_bound {
            let record = &mut self.pods[pod];
            (record.node, record.started, record.outcome) =
                (Some(host), Some(self.now), Outcome::Running);
            (record.stops, record.notice) = (record.run_for.map(|it| self.now + it), None);
            self.stops.extend(record.stops.map(|it| Reverse((it, pod))));
            if !self.cluster().topologies.is_empty() && !self.has_topology_assignment(pod) {
                self.unassigned.insert(pod);
                self.tell_admitter(placement, host, 1);
            }
        }
        is_bound
    }

    fn has_topology_assignment(&self, pod: usize) -> bool {
        let workload = self.pods[pod].workload.and_then(|it| self.workloads.get(&it));
        let admission = workload.and_then(|it| it.admission.as_ref());
        admission.is_some_and(|it| it.assignments.iter().any(|set| !set.domains.is_empty()))
    }

    fn tell_admitter(&mut self, placement: usize, host: usize, sign: i32) {
        let requests = footprint(&self.interner.placements[placement].template);
        self.admitter.occupy(&self.scheduler.hosts[host].node.name, &requests, sign);
    }

    pub(super) fn place(&mut self) {
        let has_plugins = !self.scheduler.filters.is_empty();
        if std::mem::take(&mut self.has_new_room) && has_plugins {
            self.unplaced.wake_all();
        }
        self.unplaced.wake_fresh();
        self.scheduler.shelve_parked();
        loop {
            while let Some(class) = self.scheduler.unpark(self.unplaced.head()) {
                self.unplaced.wake(class);
            }
            let Some(entry @ ((_, pod), class)) = self.unplaced.head() else { break };
            let (placement, info) = scheduling_input(&self.pods[pod], &self.sources);
            if let Some(host) = self.scheduler.choose(placement, &info, &self.interner) {
                self.leave_node_or_queue(pod);
                self.bind(pod, placement, host);
            } else {
                self.unplaced.park(class);
                if !has_plugins {
                    self.scheduler.park(entry);
                }
            }
        }
        self.note_readiness();
    }

    pub(super) fn leave_node_or_queue(&mut self, pod: usize) {
        if let Some((placement, host)) = self.pods[pod].placement.zip(self.pods[pod].node) {
            self.scheduler.vacate(placement, host);
            self.has_new_room = true;
            if self.unassigned.remove(&pod) {
                self.tell_admitter(placement, host, -1);
            }
        } else if let Some(class) = self.unplaced_classes.remove(&pod) {
            self.unplaced.leave(class, self.queue_key(pod));
            self.overdue.remove(&pod);
        }
    }

    /// This checks every node, so identical pods share the answer for the first.
    pub(super) fn unschedulable_notice(&mut self, pod: usize) -> Arc<Notice> {
        let (placement, info) = scheduling_input(&self.pods[pod], &self.sources);
        let why = || not_placed(self.scheduler.why_not(placement, &info, &self.interner));
        self.unschedulable_notices.entry(self.unplaced_classes[&pod]).or_insert_with(why).clone()
    }
}
