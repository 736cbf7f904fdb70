//! Sorts a group's members into pod sets.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Member, Setting, spec::invalid};
use crate::{
    admission::{Submission, reason},
    compat::Image,
    model::{MemberSlot, Notice, Pod, PodId, PodSet, Template},
};

/// The most that every version of Kueue takes.
const MOST_POD_SETS: usize = 8;

/// Why a group cannot go on. By default, only because a look-up is under way.
#[derive(Default)]
pub struct WaitReasons {
    own: BTreeMap<PodId, Notice>,
    others: Option<Notice>,
}

impl WaitReasons {
    pub fn for_all(notice: Notice) -> Self {
        Self { own: BTreeMap::new(), others: Some(notice) }
    }

    /// `None` if no member has a fault.
    pub fn by(faults: impl Iterator<Item = (PodId, Notice)>) -> Option<Self> {
        let own: BTreeMap<_, _> = faults.collect();
        let (pod, fault) = own.first_key_value()?;
        // To wait for room is no fault of one member's.
        if own.values().all(|it| it.reason == reason::NO_ROOM) {
            return Some(Self::for_all(fault.clone()));
        }
        let message =
            format!("Pod {} holds up the group with {}: {}", pod.name, fault.reason, fault.message);
        Some(Self { others: Some(Notice::new(reason::GROUP_MEMBER_HELD, message)), own })
    }

    /// The first member's fault, or else what holds them all. `None` while look-ups are under way.
    pub fn cause(&self) -> Option<&Notice> {
        self.own.values().next().or(self.others.as_ref())
    }

    pub fn reason_for(&self, pod: &Pod) -> Option<Notice> {
        self.own.get(&pod.id).or(self.others.as_ref()).cloned()
    }
}

/// The Workload for these members, with the seats of each pod set.
pub fn arrange<'a>(
    setting: Setting<'a>,
    members: &[&'a Member],
    queue: &'a str,
) -> Result<(Submission, Vec<Vec<MemberSlot>>), WaitReasons> {
    let mut members = members.to_vec();
    members.sort_by_key(|it| (it.pod.created, &it.pod.id));
    let alone = |member: &&'a Member| Some(setting.pending_pod(member, queue)?.submission());
    let alone: Vec<_> =
        members.iter().map(alone).collect::<Option<_>>().ok_or_else(WaitReasons::default)?;
    let faults = members.iter().zip(&alone);
    if let Some(hold) = WaitReasons::by(
        faults.filter_map(|(it, own)| Some((it.pod.id.clone(), own.clone().err()?))),
    ) {
        return Err(hold);
    }
    let priorities = alone.into_iter().flatten().map(|it| it.priority);
    let priority = priorities.min_by_key(|it| Reverse(it.value)).unwrap_or_default();

    let mut sets = Vec::new();
    for like in partition(&members, |it| shape(setting, &it.pod)) {
        match pod_set(setting, &like, queue) {
            Ok(set) => sets.push((set, like)),
            // No one flavor runs all their images, but each of them has a flavor.
            Err(_) => {
                for same in partition(&like, |it| &it.images) {
                    sets.push((
                        pod_set(setting, &same, queue).map_err(WaitReasons::for_all)?,
                        same,
                    ));
                }
            }
        }
    }
    if sets.len() > MOST_POD_SETS {
        return Err(WaitReasons::for_all(invalid(format!(
            "The group's pods have over {MOST_POD_SETS} shapes, the most that a Workload can hold. Pods of one shape have the same resources and placement rules"
        ))));
    }
    let slots = |members: Vec<&Member>| {
        members.iter().map(|it| MemberSlot::Taken(it.pod.id.clone())).collect()
    };
    let (pod_sets, slots) = sets
        .into_iter()
        .zip(1..)
        .map(|((set, members), number)| {
            (PodSet { name: format!("shape-{number}"), ..set }, slots(members))
        })
        .unzip();
    Ok((Submission { queue: queue.into(), priority, pod_sets }, slots))
}

/// All that decides which quota a pod can use, except its images.
fn shape(setting: Setting<'_>, pod: &Pod) -> impl PartialEq + use<> {
    let mut template = pod.template.clone();
    for container in template.containers.iter_mut().chain(&mut template.init_containers) {
        container.name.clear();
        container.image.clear();
        container.image_pull_policy.clear();
    }
    if pod.node.is_some() {
        // A release may have given each member rules of its own.
        let Template { node_selector, terms, tolerations, .. } = &mut template;
        (*node_selector, *terms, *tolerations) = Default::default();
    }
    let enforcement = setting.snapshot.enforcement_for(pod);
    (template, enforcement, pod.topology.clone(), pod.released_towards.clone(), pod.node.is_some())
}

/// Steered towards the flavors that run the images of all of them.
fn pod_set(setting: Setting<'_>, members: &[&Member], queue: &str) -> Result<PodSet, Notice> {
    let mut images: Vec<Image> = Vec::new();
    for image in members.iter().flat_map(|it| it.images.iter().flatten()) {
        if !images.contains(image) {
            images.push(image.clone());
        }
    }
    let mut wanted = setting.pending_pod_with(&members[0].pod, queue, &images).submission()?;
    Ok(PodSet { count: members.len() as i32, ..wanted.pod_sets.remove(0) })
}

/// In order of first appearance.
fn partition<'a, K: PartialEq>(
    members: &[&'a Member],
    key: impl Fn(&'a Member) -> K,
) -> Vec<Vec<&'a Member>> {
    let mut parts: Vec<(K, Vec<_>)> = Vec::new();
    for &member in members {
        let key = key(member);
        match parts.iter_mut().find(|it| it.0 == key) {
            Some((_, part)) => part.push(member),
            None => parts.push((key, vec![member])),
        }
    }
    parts.into_iter().map(|it| it.1).collect()
}
