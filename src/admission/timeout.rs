//! The placement timeout: which pods without a node stand in the way of work that could run.
//!
//! Time alone is no reason to delete a pod. While nodes are cordoned, out of stock or without a
//! scheduler, the next pod in line would only take its place, and be deleted in its turn.

use std::{cmp::Reverse, collections::HashMap};

use jiff::{SignedDuration, Timestamp};

use super::{Sequel, readiness, reason, steering::combinations, submission::Applicant};
use crate::{
    compat::Image,
    model::{
        Admission, ClusterQueue, Flavor, Notice, Parking, Pod, PodSet, ResourceGroup, StopPolicy,
        Workload, add_to, condition,
    },
    placement::{Demand, Means, Site, fits_now},
    quota::{Ledger, is_overdrawn},
};

/// How long Workloads step aside: enough to park them all, delete a pod and admit another.
const STEP_ASIDE: SignedDuration = SignedDuration::from_secs(30);
const PER_PARKING: SignedDuration = SignedDuration::from_millis(50);
/// Times in the API have whole seconds.
const ROUNDING: SignedDuration = SignedDuration::from_secs(1);

/// What becomes of one Workload.
#[derive(Clone, Debug, PartialEq)]
pub enum Timeout {
    /// Delete its pods.
    Delete(Gain),
    /// Park it for this long. It would take the freed quota, and could not use it either.
    StepAside(SignedDuration),
}

/// What a deletion lets run.
#[derive(Clone, Debug, PartialEq)]
pub enum Gain {
    /// A pending Workload.
    Work { namespace: String, name: String, description: String },
    /// The pod itself, created again, on this other flavor.
    Flavor(String),
}

impl Timeout {
    pub fn parking(&self, workload: &Workload, now: Timestamp) -> Option<Parking> {
        let Self::StepAside(wait) = self else { return None };
        let message = "No node could take the pod now, so it lets work pass that can run";
        let parking = Parking::new(workload, Notice::new(reason::NO_ROOM, message));
        Some(Parking { until: Some(now + *wait), ..parking })
    }
}

/// A Workload, with each of its live pods and their images. One of Kueue's own jobs has none.
pub struct Claimant<'a> {
    pub workload: &'a Workload,
    pub pods: Vec<(&'a Pod, Vec<Image>)>,
    /// Whether the pods' scheduler has shown no life since a node last changed or gained room.
    pub scheduler_is_silent: bool,
}

/// Deletions that together let one thing run. Workloads are named by UID.
#[derive(Debug, PartialEq)]
pub struct Clearance {
    pub gain: Gain,
    pub victims: Vec<String>,
    /// Those that have to step aside first.
    pub ahead: Vec<String>,
}

impl Clearance {
    /// What to do next, by Workload.
    pub fn timeouts(&self) -> impl Iterator<Item = (String, Timeout)> {
        let wait = STEP_ASIDE + PER_PARKING * self.ahead.len().try_into().unwrap_or(i32::MAX);
        let (workloads, timeout) = if self.ahead.is_empty() {
            (&self.victims, Timeout::Delete(self.gain.clone()))
        } else {
            (&self.ahead, Timeout::StepAside(wait))
        };
        workloads.iter().map(move |uid| (uid.clone(), timeout.clone()))
    }
}

/// Whether a Workload's time is up, if all its pods have had no node for `unplaced`.
pub fn is_overdue(
    workload: &Workload,
    unplaced: SignedDuration,
    timeout: Option<SignedDuration>,
) -> bool {
    timeout.is_some_and(|it| unplaced >= it) || readiness::timed_out(workload).is_some()
}

/// Whether an admitter would consider the Workload now.
pub fn is_in_line(workload: &Workload) -> bool {
    workload.admission.is_none()
        && workload.active
        && !workload.deleting
        && !workload.is(condition::FINISHED)
        && workload.condition(condition::REQUEUED).is_none_or(|it| it.holds())
}

/// `overdue` hold quota and `waiting` are in line, of all the `workloads` and queued `pods`.
pub fn clearances<'a>(
    site: Site<'_>,
    overdue: &[Claimant<'_>],
    waiting: &[Claimant<'_>],
    workloads: impl Iterator<Item = &'a Workload>,
    pods: impl Iterator<Item = &'a Pod>,
) -> Vec<Clearance> {
    let mut last_heard = HashMap::new();
    for pod in pods {
        let time = last_heard.entry(pod.scheduler.as_str()).or_default();
        *time = pod.scheduled_at.max(*time);
    }
    let mut blockers: Vec<_> =
        overdue.iter().filter(|it| is_stuck(site, it, &last_heard)).collect();
    // The last to have come has the least to lose.
    blockers.sort_by_key(|it| Reverse(place(it.workload)));
    let mut waiting = Vec::from_iter(waiting);
    waiting.sort_by_key(|it| place(it.workload));
    let mut round = Round { site, blockers, ledgers: HashMap::new() };
    let held = workloads.filter(|it| it.holds_quota()).flat_map(|it| &it.admission);
    held.for_each(|it| round.post(it, Ledger::charge));

    let mut found = Vec::new();
    for blocker in round.blockers.clone() {
        found.extend(round.move_to_another_flavor(blocker));
    }
    let mut passed_over = Vec::<(&Claimant<'_>, &ClusterQueue)>::new();
    for waiter in waiting {
        if round.blockers.is_empty() {
            break;
        }
        let Some(queue) = round.queue_of(waiter.workload) else { continue };
        let Some(wanted) = round.placeable(waiter, queue) else {
            passed_over.push((waiter, queue));
            continue;
        };
        let Some(victims) = round.make_way(waiter, queue, &wanted) else { continue };
        let is_rival = |(rival, own): &&(&Claimant<'_>, &ClusterQueue)| {
            shares_quota(own, queue) && !rival.pods.is_empty() && round.could_take(rival, &victims)
        };
        let ahead = passed_over.iter().filter(is_rival).map(|it| it.0.workload.uid.clone());
        let Workload { namespace, name, .. } = waiter.workload.clone();
        found.push(Clearance {
            gain: Gain::Work { namespace, name, description: waiter.workload.description() },
            victims: victims.iter().map(|it| it.uid.clone()).collect(),
            ahead: ahead.collect(),
        });
    }
    found
}

fn place(workload: &Workload) -> impl Ord + use<> {
    (Reverse(workload.priority.value), workload.created, workload.version)
}

fn shares_quota(one: &ClusterQueue, other: &ClusterQueue) -> bool {
    one.name == other.name || (one.cohort.is_some() && one.cohort == other.cohort)
}

/// Whether a scheduler has refused all the pods, and would again. One that we see room for is
/// only waiting for its scheduler, unless that is at work and the pod has constraints that we do
/// not follow.
fn is_stuck(
    site: Site<'_>,
    claimant: &Claimant<'_>,
    last_heard: &HashMap<&str, Option<Timestamp>>,
) -> bool {
    let is_refused = |(pod, images): &(&Pod, Vec<Image>)| {
        let demand = [Demand::new(site, &pod.template, site.means_for(pod), images)];
        // A scheduler writes nothing if it has nothing new to say. So its old refusal counts if it
        // has been at work since the release, or if no node is open to the pod anyway.
        let heard = last_heard.get(pod.scheduler.as_str()).copied().flatten();
        let is_current = pod.refused_since_release
            || heard
                .zip(pod.released_at)
                .is_some_and(|(heard, released)| heard.duration_since(released) > ROUNDING)
            || demand[0].open_nodes(site).next().is_none();
        pod.unschedulable.is_some()
            && is_current
            && ((pod.other_constraints.is_some() && !claimant.scheduler_is_silent)
                || !fits_now(site, &demand))
    };
    !claimant.pods.is_empty() && claimant.pods.iter().all(is_refused)
}

struct Round<'a> {
    site: Site<'a>,
    /// Those that have not been chosen yet.
    blockers: Vec<&'a Claimant<'a>>,
    /// As they will be after the clearances so far.
    ledgers: HashMap<String, Ledger>,
}

impl<'a> Round<'a> {
    /// `None` if the queue admits nothing.
    fn queue_of(&self, workload: &Workload) -> Option<&'a ClusterQueue> {
        let (local, queue) = self.site.cluster.route(&workload.namespace, &workload.queue).ok()?;
        let is_open = [local.stop_policy, queue.stop_policy] == [StopPolicy::None; 2];
        (is_open && queue.namespace_selector.is_some()).then_some(queue)
    }

    fn post(&mut self, admission: &Admission, how: fn(&mut Ledger, &Admission)) {
        how(self.ledgers.entry(admission.cluster_queue.clone()).or_default(), admission);
    }

    fn has_quota_for(&mut self, wanted: &Admission) -> bool {
        self.post(wanted, Ledger::charge);
        let fits = !is_overdrawn(self.site.cluster, wanted, |it| self.ledgers.get(it));
        self.post(wanted, Ledger::refund);
        fits
    }

    fn move_to_another_flavor(&mut self, blocker: &'a Claimant<'a>) -> Option<Clearance> {
        let (Claimant { workload, pods, .. }, site) = (blocker, self.site);
        let ([(pod, images)], None, Some(held)) = (&pods[..], &workload.group, &workload.admission)
        else {
            return None;
        };
        let (queue, own) = (self.queue_of(workload)?, workload.flavors());
        let own: Vec<_> = own.flat_map(|it| site.cluster.flavor(it)).collect();
        let mut copy =
            pod.would_return().then(|| Sequel::of(pod, site, &own, workload))?.applied_to(pod);
        copy.resubmission.unplaced_in = workload.flavors().cloned().collect();
        // Nodes that have joined its flavor so far have not helped.
        copy.created = Timestamp::MAX;
        // Whatever else refuses the pod here may well refuse it there.
        if fits_now(site, &[Demand::new(site, &pod.template, site.means_for(pod), images)]) {
            return None;
        }
        let applicant = Applicant::new(&copy, &workload.queue, site, images, None);
        let set = applicant.submission().ok()?.pod_sets.pop()?;
        let ways = applicant.choice.as_ref().ok()?.open_ways(&applicant.survey, &set.template);
        if ways.iter().any(|(flavors, _)| flavors.iter().all(|it| own.contains(it))) {
            return None;
        }
        self.post(held, Ledger::refund);
        for (flavors, demand) in ways {
            let wanted = charge(queue, &set, &flavors);
            if fits_now(site, &[demand]) && self.has_quota_for(&wanted) {
                self.post(&wanted, Ledger::charge);
                self.blockers.retain(|it| it.workload.uid != workload.uid);
                let gain = Gain::Flavor(Vec::from_iter(wanted.usage.into_keys()).join(" with "));
                return Some(Clearance {
                    gain,
                    victims: vec![workload.uid.clone()],
                    ahead: vec![],
                });
            }
        }
        self.post(held, Ledger::charge);
        None
    }

    /// The quota that the waiter would be charged, in flavors whose nodes could take it now.
    fn placeable(&self, waiter: &Claimant<'_>, queue: &'a ClusterQueue) -> Option<Admission> {
        let is_blocked = |flavor: &&Flavor| {
            self.blockers.iter().any(|it| it.workload.flavors().any(|it| *it == flavor.name))
        };
        let (mut wanted, mut demands) = (Admission::default(), Vec::new());
        for (index, set) in waiter.workload.pod_sets.iter().enumerate() {
            let mut ways = self.ways(waiter, index, queue);
            ways.sort_by_key(|(flavors, _)| !flavors.iter().any(is_blocked));
            let fits = |way: &(_, Demand)| fits_now(self.site, std::slice::from_ref(&way.1));
            let (flavors, demand) = ways.into_iter().find(fits)?;
            for (flavor, amounts) in charge(queue, set, &flavors).usage {
                add_to(wanted.usage.entry(flavor).or_default(), &amounts);
            }
            demands.push(demand);
        }
        wanted.cluster_queue.clone_from(&queue.name);
        (fits_now(self.site, &demands) && !self.shares_a_hidden_obstacle(waiter)).then_some(wanted)
    }

    fn ways(
        &self,
        Claimant { workload, pods, .. }: &Claimant<'_>,
        index: usize,
        queue: &'a ClusterQueue,
    ) -> Vec<(Vec<&'a Flavor>, Demand)> {
        let (site, set) = (self.site, &workload.pod_sets[index]);
        let is_of_set =
            |pod: &Pod| workload.pod_set_of(&pod.id).is_some_and(|it| it.name == set.name);
        let Some((pod, images)) = pods.iter().find(|it| is_of_set(it.0)) else {
            return ways_of_a_job(site, queue, set);
        };
        let applicant = Applicant::new(pod, &workload.queue, site, images, Some((workload, set)));
        let ways =
            applicant.choice.iter().flat_map(|it| it.open_ways(&applicant.survey, &set.template));
        let lasting = |flavor: &&Flavor| site.cluster.flavors.get(&flavor.name);
        ways.map(|(flavors, demand)| (flavors.iter().filter_map(lasting).collect(), demand))
            .collect()
    }

    /// Whether the waiter has the very constraints that keep a blocker off a node with room.
    fn shares_a_hidden_obstacle(&self, waiter: &Claimant<'_>) -> bool {
        let mut stuck = self.blockers.iter().flat_map(|it| &it.pods);
        stuck.any(|(pod, images)| {
            let demand = || Demand::new(self.site, &pod.template, self.site.means_for(pod), images);
            pod.other_constraints.is_some()
                && waiter.pods.iter().any(|it| it.0.other_constraints == pod.other_constraints)
                && fits_now(self.site, &[demand()])
        })
    }

    /// The fewest blockers whose quota is enough, if any is needed and all of them together are.
    fn make_way(
        &mut self,
        waiter: &Claimant<'_>,
        queue: &ClusterQueue,
        wanted: &Admission,
    ) -> Option<Vec<&'a Workload>> {
        let blockers = Vec::from_iter(self.blockers.iter().map(|it| it.workload));
        // Kueue admits a resource that the queue lacks only if its settings leave that out.
        let is_counted = |resource: &String| {
            queue.covers(resource) || blockers.iter().any(|it| it.requests().contains_key(resource))
        };
        if !waiter.workload.requests().keys().all(is_counted) {
            return None;
        }
        let mut victims = Vec::new();
        if self.has_quota_for(wanted) {
            // With `blockAdmission`, Kueue admits nothing at all until they are ready or gone.
            victims.extend(blockers.into_iter().filter(|it| readiness::timed_out(it).is_some()));
            victims
                .iter()
                .flat_map(|it| &it.admission)
                .for_each(|it| self.post(it, Ledger::refund));
        } else {
            let held = Vec::from_iter(
                blockers.iter().filter_map(|it| Some((*it, it.admission.as_ref()?))),
            );
            held.iter().for_each(|it| self.post(it.1, Ledger::refund));
            let is_enough = self.has_quota_for(wanted);
            for (blocker, admission) in held.into_iter().rev() {
                self.post(admission, Ledger::charge);
                if is_enough && !self.has_quota_for(wanted) {
                    self.post(admission, Ledger::refund);
                    victims.push(blocker);
                }
            }
        }
        if victims.is_empty() {
            return None;
        }
        self.post(wanted, Ledger::charge);
        // The nodes' room is not drawn down, so a flavor gets one clearance a round.
        self.blockers.retain(|it| {
            victims.iter().all(|victim| victim.uid != it.workload.uid)
                && !it.workload.flavors().any(|flavor| wanted.usage.contains_key(flavor))
        });
        Some(victims)
    }

    /// Whether Kueue could give the rival any of the victims' quota.
    fn could_take(&self, rival: &Claimant<'_>, victims: &[&Workload]) -> bool {
        let freed = victims.iter().flat_map(|it| it.flavors());
        let mut freed = freed.flat_map(|it| self.site.cluster.flavor(it));
        let sets = &rival.workload.pod_sets;
        !rival.workload.is_always_active
            && freed.any(|flavor| sets.iter().any(|it| flavor.objection_to(&it.template).is_none()))
    }
}

/// What a pod set is charged in these flavors.
fn charge(queue: &ClusterQueue, set: &PodSet, flavors: &[&Flavor]) -> Admission {
    let demand = queue.demand(&set.template, set.remaining());
    let share = |group: &ResourceGroup| {
        let quota =
            group.flavors.iter().find(|it| flavors.iter().any(|own| own.name == it.flavor))?;
        Some((quota.flavor.clone(), group.share_of(&demand)))
    };
    let usage = queue.groups.iter().filter_map(share).collect();
    Admission { cluster_queue: queue.name.clone(), usage, assignments: vec![] }
}

/// The flavors that Kueue could give one of its own jobs, whose pods it pins to them.
fn ways_of_a_job<'a>(
    site: Site<'a>,
    queue: &ClusterQueue,
    set: &PodSet,
) -> Vec<(Vec<&'a Flavor>, Demand)> {
    let demand = queue.demand(&set.template, 1);
    let drawn_on = queue.groups.iter().filter(|it| !it.share_of(&demand).is_empty());
    let open = |group: &ResourceGroup| -> Vec<&'a Flavor> {
        let flavors = group.flavors.iter().flat_map(|it| site.cluster.flavor(&it.flavor));
        flavors.filter(|it| it.objection_to(&set.template).is_none()).collect()
    };
    let way = |flavors: Vec<&'a Flavor>| {
        let mut started = set.template.clone();
        started.node_selector.extend(flavors.iter().flat_map(|it| it.node_labels.clone()));
        started.tolerations.extend(flavors.iter().flat_map(|it| it.tolerations.clone()));
        (flavors, Demand::new(site, &started, Means::Tolerations, &[]).times(set.remaining()))
    };
    combinations(&Vec::from_iter(drawn_on.map(open))).into_iter().map(way).collect()
}
