//! Seats a group's members in the pod sets of a prebuilt Workload.

use std::sync::Arc;

use super::{
    PodGroup,
    spec::{GroupSpec, invalid},
};
use crate::{
    admission::{Member, prebuilt},
    model::{MemberSlot, Notice, PodSet, Template, Workload},
};

/// The Workload called `name`, and its slots. It has to have `needed` of them.
pub fn seat<'a>(
    group: PodGroup<'a>,
    name: &str,
    spec: GroupSpec<'_>,
    members: &[&Member],
    needed: usize,
) -> Result<(&'a Arc<Workload>, Vec<Vec<MemberSlot>>), Notice> {
    let workload = prebuilt::adoptable(group.assessor.input, name)?;
    let fault = |what: String| Err(invalid(format!("The group's prebuilt Workload {name} {what}")));
    let count = |set: &PodSet| usize::try_from(set.count).unwrap_or_default();
    let total: usize = workload.pod_sets.iter().map(count).sum();
    if name != group.id.name && !workload.is_remote_copy {
        return fault("must have the name of the group".into());
    } else if workload.queue != spec.queue {
        return fault(format!(
            "is in queue {}, and its pods are in {}",
            workload.queue, spec.queue
        ));
    } else if total != needed {
        return fault(format!("is for {total} pods, and the group has {needed}"));
    }
    let mut slots =
        Vec::from_iter(workload.pod_sets.iter().map(|it| vec![MemberSlot::Open; count(it)]));
    for Member { pod, .. } in members {
        let mut sets = Vec::from_iter(workload.pod_sets.iter().zip(&mut slots));
        sets.retain(|(set, _)| set.template.is_sized_for(&pod.template));
        // Sets of one size differ in their role, or else in their placement rules or images.
        let images = |it: &Template| Vec::from_iter(it.all_containers().map(|it| it.image.clone()));
        sets.sort_by_key(|(set, _)| {
            let (own, its) = (&pod.template, &set.template);
            (
                pod.options().role.as_ref() != Some(&set.name),
                (&own.node_selector, &own.terms, &pod.topology)
                    != (&its.node_selector, &its.terms, &set.topology),
                images(own) != images(its),
            )
        });
        match sets.into_iter().flat_map(|it| it.1).find(|it| it.is_free()) {
            Some(slot) => *slot = MemberSlot::Taken(pod.id.clone()),
            None => return fault(format!("has no place for a pod of the size of {}", pod.id.name)),
        }
    }
    Ok((workload, slots))
}
