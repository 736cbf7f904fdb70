//! Pods and groups wait for quota, get it and lose it.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use jiff::Timestamp;

use super::World;
use crate::{
    admission::{FreeQuota, reason},
    model::{Admission, GroupId, Notice, Workload, add_to},
    quota::{self, Grant, Holding, Ruling},
    sim::{Outcome, intake::PodGroup},
};

/// How often a job goes back in line for being preempted in the instant of its admission.
const MOST_REQUEUES: u8 = 8;

/// A Workload.
pub struct Job {
    pub members: Vec<usize>,
    pub group: Option<GroupId>,
    /// `None` for one that a snapshot shows as admitted.
    pub bid: Option<usize>,
    pub created: Timestamp,
    requeues: u8,
    /// How many members have yet to end.
    live: usize,
}

/// The pods that name one group and have no place in its Workload.
#[derive(Default)]
pub struct Gathering {
    waiting: Vec<usize>,
    has_job: bool,
    /// Members that succeeded in runs that did not.
    done: usize,
}

impl World {
    pub(super) fn timestamp(&self) -> Timestamp {
        Timestamp::from_millisecond(self.now as i64).unwrap_or(Timestamp::MAX)
    }

    fn party(&self, members: &[usize], group: Option<(&GroupId, Option<usize>)>) -> PodGroup {
        PodGroup {
            shapes: members.iter().map(|&it| self.shape(it)).collect(),
            group: group.map(|(id, size)| {
                (id.clone(), members.iter().map(|&it| self.name(it)).collect(), size)
            }),
        }
    }

    fn open_job(
        &mut self,
        members: Vec<usize>,
        group: Option<GroupId>,
        bid: Option<usize>,
    ) -> usize {
        let id = self.job_count;
        self.job_count += 1;
        members.iter().for_each(|&it| (self.pods[it].job, self.pods[it].notice) = (Some(id), None));
        let places = members.iter().map(|it| self.sequels.get(it).and_then(|it| it.queued_since));
        let created = places.map(|it| it.unwrap_or(self.timestamp())).max().unwrap_or_default();
        let job = Job { live: members.len(), members, group, bid, created, requeues: 0 };
        self.jobs.insert(id, job);
        id
    }

    /// False if they are held, which lasts for ever: nothing changes nodes or queues in a run.
    pub(super) fn submit(
        &mut self,
        members: Vec<usize>,
        group: Option<(&GroupId, Option<usize>)>,
    ) -> bool {
        let bid = self.intake.bid(&self.party(&members, group), &mut self.admitter);
        match &bid {
            Ok(bid) => {
                let id = self.open_job(members, group.map(|it| it.0.clone()), Some(*bid));
                self.admitter.enqueue(id, self.intake.ask(*bid), self.jobs[&id].created);
            }
            Err(why) => members.iter().for_each(|&it| self.pods[it].notice = Some(why.clone())),
        }
        bid.is_ok()
    }

    pub(super) fn gather(&mut self, group: GroupId, pod: usize) {
        self.gatherings.entry(group.clone()).or_default().waiting.push(pod);
        self.form(&group, false);
    }

    /// Submits the group if it is complete. With `regardless`, the core is asked in any case.
    fn form(&mut self, group: &GroupId, regardless: bool) {
        let Some(Gathering { waiting, has_job: false, done }) = self.gatherings.get(group) else {
            return;
        };
        let Some(&first) = waiting.first() else { return };
        let needed = (self.prototype(first).group_size as usize).saturating_sub(*done).max(1);
        if waiting.len() < needed && !regardless {
            return;
        }
        let members = waiting[..needed.min(waiting.len())].to_vec();
        let (count, size) = (members.len(), (*done > 0).then_some(needed));
        if let (true, Some(gathering)) =
            (self.submit(members, Some((group, size))), self.gatherings.get_mut(group))
        {
            gathering.waiting.drain(..count);
            gathering.has_job = true;
        }
    }

    /// Pods that hold quota from the start.
    pub(super) fn adopt(&mut self, members: Vec<usize>) {
        let routes: Vec<_> =
            members.iter().map(|&it| self.intake.direct_route(self.shape(it))).collect();
        let mut whole = Admission::default();
        for part in routes.iter().flat_map(|&it| &self.intake.routes[it].admission) {
            whole.cluster_queue.clone_from(&part.cluster_queue);
            part.usage.iter().for_each(|(flavor, it)| {
                add_to(whole.usage.entry(flavor.clone()).or_default(), it)
            });
        }
        let (first, now) = (self.prototype(members[0]).pod.clone(), self.timestamp());
        let priority = members
            .iter()
            .map(|&it| self.intake.priority(&self.prototype(it).pod))
            .max()
            .unwrap_or_default();
        let group = self.prototype(members[0]).group(self.pods[members[0]].copy);
        if let Some(id) = &group {
            let done =
                (self.prototype(members[0]).group_size as usize).saturating_sub(members.len());
            let gathering = self.gatherings.entry(id.clone()).or_default();
            (gathering.has_job, gathering.done) = (true, done);
        }
        let id = self.open_job(members.clone(), group, None);
        self.admitter.hold(
            id,
            Holding { admission: &whole, priority, created: now, reserved: now, is_evicted: false },
        );
        for (pod, route) in members.into_iter().zip(routes) {
            self.pods[pod].admitted = Some(self.now);
            self.send(pod, route);
        }
        let workload = Workload {
            namespace: first.id.namespace.clone(),
            queue: first.queue.clone().unwrap_or_default(),
            active: true,
            admission: Some(whole),
            ..Workload::default()
        };
        if quota::drain(&self.intake.setup.cluster, &workload).is_some() {
            self.evict(id, Outcome::Evicted, None);
        }
    }

    pub(super) fn settle_quota(&mut self) {
        loop {
            let rulings = self.admitter.settle(self.timestamp());
            if rulings.is_empty() {
                return;
            }
            let victim = |it: &Ruling| {
                if let Ruling::Preempt { victim, .. } = it { Some(*victim) } else { None }
            };
            let mut victims: HashSet<_> = rulings.iter().filter_map(victim).collect();
            for ruling in rulings {
                match ruling {
                    Ruling::Admit(id, _) if victims.contains(&id) && self.requeue(id) => {
                        _ = victims.remove(&id)
                    }
                    Ruling::Admit(id, grant) => self.release(id, grant),
                    Ruling::Preempt { victim, by, .. } if victims.contains(&victim) => {
                        self.evict(
                            victim,
                            Outcome::Preempted,
                            self.jobs.get(&by).map(|it| it.members[0]),
                        );
                    }
                    Ruling::Preempt { .. } => {}
                }
            }
        }
    }

    /// The controller does not delete a pod that it has yet to release.
    fn requeue(&mut self, id: usize) -> bool {
        let Some(Job { bid: Some(bid), created, requeues: requeues @ ..MOST_REQUEUES, .. }) =
            self.jobs.get_mut(&id)
        else {
            return false;
        };
        *requeues += 1;
        self.admitter.release(id);
        self.admitter.enqueue(id, self.intake.ask(*bid), *created);
        true
    }

    fn release(&mut self, id: usize, grant: Grant) {
        let Some(Job { bid: Some(bid), members, .. }) = self.jobs.get(&id) else { return };
        let routes = self.intake.release(*bid, grant, &self.admitter);
        for (index, pod) in members.clone().into_iter().enumerate() {
            self.pods[pod].admitted = Some(self.now);
            match &routes {
                Ok(routes) => self.send(pod, routes[index]),
                Err(why) => self.pods[pod].notice = Some(why.clone()),
            }
        }
    }

    fn evict(&mut self, id: usize, outcome: Outcome, preemptor: Option<usize>) {
        let members = self.jobs.get(&id).map(|it| it.members.clone()).unwrap_or_default();
        if self.intake.setup.settings.free_quota == FreeQuota::OnDelete {
            self.free(id, &members);
        }
        for pod in members {
            let (gone, record) = (self.now + self.prototype(pod).grace, &mut self.pods[pod]);
            if record.ended.is_some() {
                continue;
            }
            (record.evicted, record.outcome, record.preemptor, record.notice) =
                (Some(self.now), outcome, preemptor, None);
            if record.node.is_none() || gone == self.now {
                self.end(pod, outcome);
            } else if record.stops.is_none_or(|it| gone < it) {
                record.stops = Some(gone);
                self.stops.push(Reverse((gone, pod)));
            }
        }
    }

    fn free(&mut self, id: usize, members: &[usize]) {
        self.admitter.release(id);
        members.iter().for_each(|&it| _ = self.pods[it].freed.get_or_insert(self.now));
    }

    /// A member that succeeds gives its quota back at once, and any other when the last has ended.
    pub(super) fn leave_job(&mut self, pod: usize) {
        let record = &mut self.pods[pod];
        let Some((id, job)) = record.job.and_then(|id| Some((id, self.jobs.get_mut(&id)?))) else {
            return;
        };
        job.live -= 1;
        if job.live > 0 {
            let held = record.route.and_then(|it| self.intake.routes[it].admission.as_ref());
            if let (Some(held), Outcome::Succeeded) = (held, record.outcome) {
                self.admitter.reclaim(id, &held.usage);
                record.freed = Some(self.now);
            }
            return;
        }
        let Some(Job { members, group, .. }) = self.jobs.remove(&id) else { return };
        self.free(id, &members);
        let Some((group, gathering)) = group.and_then(|it| self.gatherings.remove_entry(&it))
        else {
            return;
        };
        let successes =
            members.iter().filter(|&&it| self.pods[it].outcome == Outcome::Succeeded).count();
        let done = if successes == members.len() { 0 } else { gathering.done + successes };
        if done > 0 || !gathering.waiting.is_empty() {
            self.gatherings.insert(group.clone(), Gathering { has_job: false, done, ..gathering });
            self.form(&group, false);
        }
    }

    pub(super) fn explain_queues(&mut self) {
        for group in Vec::from_iter(self.gatherings.keys().cloned()) {
            let surplus = Arc::new(Notice::new(
                reason::SURPLUS_MEMBER,
                format!("Group {group} has no free place"),
            ));
            self.gatherings[&group]
                .waiting
                .iter()
                .for_each(|&it| self.pods[it].notice = Some(surplus.clone()));
            self.form(&group, true);
        }
        let mut shared = HashMap::new();
        for (&id, job) in &self.jobs {
            let Some(why) = self.admitter.why(id) else { continue };
            let notice = shared
                .entry(why)
                .or_insert_with_key(|it| Arc::new(Notice::new(reason::PENDING, it)));
            job.members.iter().for_each(|&it| self.pods[it].notice = Some(notice.clone()));
        }
    }
}
