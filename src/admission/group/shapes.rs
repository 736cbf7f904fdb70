//! Sorts a group's members into pod sets.

use std::cmp::Reverse;

use super::{PodGroup, spec::invalid};
use crate::{
    admission::{Member, Submission, notice::WaitReasons},
    compat::Image,
    model::{MemberSlot, Notice, Pod, PodSet, Template, is_object_name},
};

const SHAPE: &str = "shape-";

/// The Workload for these members, with the slots of each pod set. If they are fewer than `size`,
/// the rest are expected to be like the newest.
pub fn arrange<'a>(
    group: PodGroup<'a>,
    members: &[&'a Member],
    queue: &'a str,
    size: usize,
) -> Result<(Submission, Vec<Vec<MemberSlot>>), WaitReasons> {
    let mut members = members.to_vec();
    members.sort_by_key(|it| (it.pod.created, &it.pod.id));
    let alone = |member: &&'a Member| Some(group.pending_pod(member, queue)?.submission());
    let alone: Vec<_> =
        members.iter().map(alone).collect::<Option<_>>().ok_or_else(WaitReasons::default)?;
    let fault =
        |(it, own): (&&Member, &Result<_, _>)| Some((it.pod.id.clone(), own.clone().err()?));
    if let Some(reasons) = WaitReasons::by(members.iter().zip(&alone).filter_map(fault)) {
        return Err(reasons);
    }
    // The strictest of the members' terms apply to all.
    let alone = Vec::from_iter(alone.into_iter().flatten());
    let time_limit = alone.iter().filter_map(|it| it.time_limit).min();
    let admission_gated_by = alone.iter().find_map(|it| it.admission_gated_by.clone());
    let priorities = alone.into_iter().map(|it| it.priority);
    let priority = priorities.min_by_key(|it| Reverse(it.value)).unwrap_or_default();

    let mut sets = Vec::new();
    let volumes = |it| group.pending_pod(it, queue).map(|it| it.volume_shape());
    for identical in partition(&members, |it| (shape(group, &it.pod), volumes(it))) {
        match pod_set(group, &identical, queue) {
            Ok(set) => sets.push((set, identical)),
            // No one flavor runs all their images, but each of them has a flavor.
            Err(_) => {
                for same in partition(&identical, |it| &it.images) {
                    sets.push((pod_set(group, &same, queue).map_err(WaitReasons::for_all)?, same));
                }
            }
        }
    }
    let most = group.assessor.snapshot.cluster.kueue.most_pod_sets();
    if sets.len() > most {
        return Err(WaitReasons::for_all(invalid(format!(
            "The group's pods have over {most} shapes, the most that a Workload can hold. Pods of one shape have the same resources and placement rules"
        ))));
    }
    let (mut pod_sets, mut slots) = (Vec::<PodSet>::new(), Vec::new());
    let newest = members.last().map(|it| MemberSlot::Taken(it.pod.id.clone()));
    for ((set, own), number) in sets.into_iter().zip(1..) {
        let mut taken = Vec::from_iter(own.iter().map(|it| MemberSlot::Taken(it.pod.id.clone())));
        if taken.last() == newest.as_ref() {
            taken.resize(own.len() + size.saturating_sub(members.len()), MemberSlot::Open);
        }
        let is_free =
            |role: &String| can_name_a_pod_set(role) && pod_sets.iter().all(|it| it.name != *role);
        let role = own[0].pod.options().role.clone().filter(is_free);
        let name = role.unwrap_or_else(|| format!("{SHAPE}{number}"));
        pod_sets.push(PodSet { name, count: taken.len() as i32, ..set });
        slots.push(taken);
    }
    let queue = queue.into();
    Ok((Submission { queue, priority, time_limit, admission_gated_by, pod_sets }, slots))
}

fn can_name_a_pod_set(role: &str) -> bool {
    is_object_name(role) && role.len() <= 63 && !role.contains('.') && !role.starts_with(SHAPE)
}

/// All that decides which quota a pod can use, except its images.
fn shape(group: PodGroup<'_>, pod: &Pod) -> impl PartialEq + use<> {
    let mut template = pod.template.without_images();
    if pod.node.is_some() {
        // A release may have given each member rules of its own.
        let Template { node_selector, terms, tolerations, .. } = &mut template;
        (*node_selector, *terms, *tolerations) = Default::default();
    }
    let enforcement = group.assessor.snapshot.enforcement_for(pod);
    (
        template,
        enforcement,
        pod.options().role.clone(),
        pod.topology.clone(),
        pod.released_towards.clone(),
        pod.node.is_some(),
    )
}

/// A pod set that is steered towards the flavors that run the images of all `members`.
fn pod_set(group: PodGroup<'_>, members: &[&Member], queue: &str) -> Result<PodSet, Notice> {
    let mut images: Vec<Image> = Vec::new();
    for image in members.iter().flat_map(|it| it.images.iter().flatten()) {
        if !images.contains(image) {
            images.push(image.clone());
        }
    }
    let mut wanted = group.pending_pod_with(&members[0].pod, queue, &images).submission()?;
    Ok(wanted.pod_sets.remove(0))
}

/// Groups members by key, in order of first appearance.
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
