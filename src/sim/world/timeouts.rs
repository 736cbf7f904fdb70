//! The placement timeout. The controller's core chooses whom it deletes.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use jiff::SignedDuration;

use super::{Timer, World};
use crate::{
    admission::{
        Resubmission,
        group::Member,
        timeout::{Claimant, Clearance, Gain, clearances},
    },
    compat::Image,
    model::{ADMISSION_GATE, Admission, Pod, PodSet, Resident, Workload, add_to},
    sim::{Outcome, Time},
};

/// The controller, too, lets a choice stand for about this long before it acts.
const REVIEW_PERIOD: Time = 12_000;

/// A job as the controller would see it.
struct Seen {
    workload: Workload,
    pods: Vec<(Arc<Pod>, Vec<Image>)>,
}

impl Seen {
    fn claimant(&self) -> Claimant<'_> {
        let pods = self.pods.iter().map(|(pod, images)| (&**pod, images.clone()));
        Claimant { workload: &self.workload, pods: pods.collect(), scheduler_is_silent: false }
    }
}

impl World {
    /// A review looks at every job and node, so a busy cluster gets one a period.
    pub(super) fn time_out(&mut self) {
        let mut is_due = self.now >= self.next_review;
        while let Some((_, pod)) = self.next_deadline().filter(|it| it.0 == self.now) {
            self.deadlines.pop_front();
            self.overdue.insert(pod);
            is_due = true;
        }
        if self.overdue.is_empty() {
            return;
        }
        if !is_due {
            if !std::mem::replace(&mut self.is_review_set, true) {
                self.timers.push(Reverse((self.next_review, Timer::Review)));
            }
            return;
        }
        (self.next_review, self.is_review_set) = (self.now + REVIEW_PERIOD, false);
        while let Some(clearance) = self.review() {
            self.clear(&clearance);
            self.settle_quota();
            self.place();
        }
    }

    fn review(&mut self) -> Option<Clearance> {
        let jobs: BTreeSet<_> = self.overdue.iter().filter_map(|&it| self.pods[it].job).collect();
        let is_late = |job: &usize| self.live_members(*job).all(|it| self.overdue.contains(&it));
        let overdue: Vec<_> =
            jobs.into_iter().filter(is_late).map(|it| self.as_unplaced(it)).collect();
        // Identical Workloads fare alike, so the first of each kind speaks for the rest.
        let mut firsts = BTreeMap::new();
        for (&id, job) in self.jobs.iter().filter(|(id, _)| self.admitter.is_waiting(**id)) {
            let first = firsts.entry(job.bid).or_insert((job.created, id));
            *first = (job.created, id).min(*first);
        }
        let may_move = self.intake.setup.cluster.flavors.len() > 1
            && overdue.iter().flat_map(|it| &it.pods).any(|it| it.0.would_return());
        if overdue.is_empty() || (firsts.is_empty() && !may_move) {
            return None;
        }
        let waiting: Vec<_> =
            firsts.into_values().filter_map(|(_, id)| self.as_waiting(id)).collect();
        for (host, takes) in self.scheduler.loads() {
            let resident = Resident { node: host.into(), takes, ..Resident::default() };
            self.intake.setup.cluster.occupancy.set_resident(host, Some(resident));
        }
        let [overdue, waiting] =
            [&overdue, &waiting].map(|it| Vec::from_iter(it.iter().map(Seen::claimant)));
        let held = self.holdings();
        clearances(self.intake.snapshot(), &overdue, &waiting, held.iter(), [].into_iter())
            .into_iter()
            .next()
    }

    fn live_members(&self, job: usize) -> impl Iterator<Item = usize> {
        self.jobs[&job].members.iter().copied().filter(|&it| self.pods[it].ended.is_none())
    }

    /// One Workload for all the pods of each route.
    fn holdings(&self) -> Vec<Workload> {
        let mut counts = HashMap::<usize, i32>::new();
        for record in self.jobs.values().flat_map(|it| &it.members).map(|&it| &self.pods[it]) {
            if let (Some(route), None) = (record.route, record.freed) {
                *counts.entry(route).or_default() += 1;
            }
        }
        let holding = |(route, count): (usize, i32)| {
            let mut admission = self.intake.routes[route].admission.clone();
            let amounts = admission.iter_mut().flat_map(|it| it.usage.values_mut());
            amounts.flat_map(|it| it.values_mut()).for_each(|it| *it = it.times(count));
            Workload { admission, ..Workload::default() }
        };
        counts.into_iter().map(holding).collect()
    }

    fn as_released(&self, pod: usize) -> Pod {
        let route = &self.intake.routes[self.pods[pod].route.unwrap_or_default()];
        let (own, prototype) = (&self.intake.shapes[route.shape].pod, self.prototype(pod));
        let mut gates = own.scheduling_gates.clone();
        gates.retain(|it| it != ADMISSION_GATE);
        let is_constrained = !prototype.ports.is_empty() || !self.scheduler.filters.is_empty();
        Pod {
            template: route.template.clone(),
            released_towards: route.flavors.clone(),
            narrowing: route.narrowing.clone(),
            unschedulable: gates.is_empty().then(String::new),
            scheduling_gates: gates,
            refused_since_release: true,
            other_constraints: is_constrained.then_some(route.shape as u64),
            resubmit: prototype.pod.resubmit,
            owner: prototype.pod.owner.clone(),
            ..Pod::clone(own)
        }
    }

    fn as_unplaced(&self, id: usize) -> Seen {
        let (job, mut pods, mut held) = (&self.jobs[&id], Vec::new(), Admission::default());
        for pod in self.live_members(id) {
            let route = &self.intake.routes[self.pods[pod].route.unwrap_or_default()];
            for part in route.admission.iter() {
                held.cluster_queue.clone_from(&part.cluster_queue);
                part.usage.iter().for_each(|(flavor, it)| {
                    add_to(held.usage.entry(flavor.clone()).or_default(), it)
                });
            }
            pods.push((
                Arc::new(self.as_released(pod)),
                self.intake.shapes[route.shape].images.clone(),
            ));
        }
        let first = &self.prototype(job.members[0]).pod;
        let mut workload = Workload {
            uid: id.to_string(),
            namespace: first.id.namespace.clone(),
            queue: first.queue.clone().unwrap_or_default(),
            created: job.created,
            version: id as u64,
            group: job.group.as_ref().map(|_| Arc::default()),
            pod_sets: pods.iter().map(|it| PodSet::single(it.0.template.clone())).collect(),
            admission: Some(held),
            ..Workload::default()
        };
        workload.priority.value = self.intake.priority(first);
        Seen { workload, pods }
    }

    fn as_waiting(&self, id: usize) -> Option<Seen> {
        let job = &self.jobs[&id];
        let bid = &self.intake.bids[job.bid?];
        let member = |(shape, member): &(usize, Member)| {
            let other_constraints = Some(*shape as u64);
            (
                Arc::new(Pod { other_constraints, ..Pod::clone(&member.pod) }),
                self.intake.shapes[*shape].images.clone(),
            )
        };
        let (uid, version, created) = (id.to_string(), id as u64, job.created);
        let workload = Workload { uid, version, created, ..bid.workload.clone() };
        Some(Seen { workload, pods: bid.members.iter().map(member).collect() })
    }

    fn clear(&mut self, clearance: &Clearance) {
        let numbers =
            |uids: &[String]| Vec::from_iter(uids.iter().filter_map(|it| it.parse::<usize>().ok()));
        let ahead = Vec::from_iter(numbers(&clearance.ahead).iter().map(|id| self.jobs[id].bid));
        let mut aside =
            Vec::from_iter(self.jobs.iter().filter(|it| ahead.contains(&it.1.bid)).map(|it| *it.0));
        aside.sort_unstable();
        aside.retain(|&id| self.admitter.dequeue(id));
        for id in numbers(&clearance.victims) {
            for pod in Vec::from_iter(self.live_members(id)) {
                self.pods[pod].notice = Some(self.obstacle(pod));
                self.end_for(pod, Outcome::PlacementTimeout, Some(&clearance.gain));
            }
        }
        self.settle_quota();
        for id in aside {
            let job = &self.jobs[&id];
            job.bid
                .into_iter()
                .for_each(|bid| self.admitter.enqueue(id, self.intake.ask(bid), job.created));
        }
    }

    /// The back-off of the pod that follows this one and, if that avoids a flavor, its shape.
    pub(super) fn resubmission(
        &mut self,
        pod: usize,
        gain: Option<&Gain>,
    ) -> (Time, Option<usize>) {
        let mut released = self.as_released(pod);
        released.resubmission.count = self.pods[pod].retries;
        let (snapshot, timeout) =
            (self.intake.snapshot(), self.intake.setup.settings.placement_timeout);
        let flavors: Vec<_> =
            released.released_towards.iter().flat_map(|it| snapshot.cluster.flavor(it)).collect();
        let timeout = SignedDuration::from_millis(timeout.unwrap_or_default() as i64);
        let resubmission = Resubmission::of(&released, snapshot, &flavors, &Workload::default());
        let resubmission = match gain {
            Some(gain) => resubmission.after_timeout(&released, gain, timeout, self.timestamp()),
            None => resubmission.backing_off(&released, SignedDuration::ZERO, self.timestamp()),
        };
        let prototype = self.streams[self.pods[pod].prototype].prototype.clone();
        let moved = matches!(gain, Some(Gain::Flavor(_)))
            .then(|| self.intake.shape_of(&resubmission.applied_to(&released), &prototype));
        (Time::from(resubmission.history.back_off_seconds) * 1000, moved)
    }
}
