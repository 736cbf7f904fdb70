//! Pods that name a group whose Workload was made without them.

use std::slice::from_ref;

use super::{AssignedMember, GroupWorkload, PodGroup, running};
use crate::{
    admission::{
        Member, PodAssessment, WorkloadAction, assess::Assessor, gated_by, reason, resubmission,
    },
    model::{ADMISSION_GATE, MemberSlot, Notice, Pod},
    placement::{PodSetRequest, Room, fits_now, room},
};

/// Gives vacant slots to the spare pods that can have them, and assesses the others.
pub fn fill(group: &GroupWorkload<'_>, slots: &mut [Vec<MemberSlot>]) -> Vec<PodAssessment> {
    let mut waiting = Vec::new();
    for spare in group.spares() {
        let (back_off, until) = resubmission::back_off(&spare.pod, group.assessor.now).unzip();
        match back_off.map_or_else(|| find_slot(group, slots, spare), |it| Err(Some(it))) {
            Ok(slot) => slots[slot.set][slot.index] = MemberSlot::Taken(spare.pod.id.clone()),
            Err(why) => waiting.push(group.pods.waiting(spare, why).until(until)),
        }
    }
    waiting
}

/// A member that `is_stuck`, and a spare pod that a node could take now if it had that one's slot.
pub fn stuck_member_and_spare<'a>(
    assessor: Assessor<'a>,
    is_stuck: impl Fn(&Member) -> bool,
) -> Option<(&'a Pod, &'a Pod)> {
    let group = &GroupWorkload::new(PodGroup { assessor, id: assessor.input.group.as_ref()? })?;
    let mut spares = group.spares();
    spares.retain(|Member { pod, .. }| {
        resubmission::back_off(pod, assessor.now).is_none()
            && pod.scheduling_gates.iter().all(|it| it == ADMISSION_GATE)
    });
    let mut stuck: Vec<_> =
        group.members.iter().filter(|it| !spares.is_empty() && is_stuck(it.member)).collect();
    // Until a slot that has changed hands is recorded, one spare would seem free for every member.
    let action = || running::assess(group).change.map(|it| it.action);
    if stuck.is_empty() || matches!(action(), Some(WorkloadAction::SetMembers(..))) {
        return None;
    }
    // The slots of one pod set are alike.
    stuck.dedup_by_key(|it| it.set);
    stuck.into_iter().find_map(|AssignedMember { set, index, member, .. }| {
        let could_run = |spare: &&&'a Member| {
            let assigned = group.assign(*set, *index, spare);
            // Only the member's scheduler is known to be at work.
            spare.pod.scheduler == member.pod.scheduler
                && is_of_the_size(group, &assigned)
                && accept(group, &assigned).is_ok_and(|it| fits_now(assessor.snapshot, &[it]))
        };
        Some((&*member.pod, &*spares.iter().find(could_run)?.pod))
    })
}

/// The error says why the pod gets no slot, or is `None` if that cannot be said yet.
fn find_slot<'a>(
    group: &GroupWorkload<'a>,
    slots: &[Vec<MemberSlot>],
    member: &'a Member,
) -> Result<AssignedMember<'a>, Option<Notice>> {
    let (spec, name) = (group.spec(), &group.record.group.name);
    spec.accepted_by(&member.pod, "its Workload")?;
    if group.has_started() && !group.workload.permits_running() && !group.is_dispatched() {
        let message = format!("Waiting for the evicted pods of group {name} to stop");
        return Err(Some(Notice::new(reason::GROUP_INCOMPLETE, message)));
    }
    if !group.has_started() && slots.iter().flatten().any(MemberSlot::is_free) {
        let message = format!("Waiting in queue {} with the rest of group {name}", spec.queue);
        return Err(Some(Notice::new(reason::PENDING, message)));
    }
    let mut refusal = Some(spec.surplus(name));
    let mut is_about_size = true;
    for (set, slots) in slots.iter().enumerate() {
        let Some(index) = slots.iter().position(MemberSlot::is_free) else { continue };
        let assigned = group.assign(set, index, member);
        if is_of_the_size(group, &assigned) {
            if group.is_dispatched() {
                return Ok(assigned);
            }
            match accept(group, &assigned) {
                Ok(_) => return Ok(assigned),
                Err(why) => (refusal, is_about_size) = (why, false),
            }
        } else if is_about_size {
            refusal = Some(match slots[index] {
                MemberSlot::Open => too_large(name, &assigned),
                _ => unfit(name, "its resources differ"),
            });
        }
    }
    Err(refusal)
}

fn is_of_the_size(group: &GroupWorkload<'_>, assigned: &AssignedMember<'_>) -> bool {
    let (own, reserved) = (&assigned.member.pod.template, &assigned.share.pod_sets[0].template);
    group.suits(assigned)
        && (&own.overhead, &own.resource_claims) == (&reserved.overhead, &reserved.resource_claims)
}

/// Kueue chose the slot's flavors for another pod, so this one has to pass what Kueue would ask.
/// Returns what the pod would then need of a node.
fn accept<'a>(
    group: &GroupWorkload<'a>,
    assigned: &AssignedMember<'a>,
) -> Result<PodSetRequest, Option<Notice>> {
    let (snapshot, name) = (group.assessor.snapshot, &group.record.group.name);
    if assigned.member.pod.node.is_some() {
        return Err(Some(unfit(name, "it already has a node")));
    }
    let pending_pod = group.pods.pending_pod(assigned.member, &group.workload.queue).ok_or(None)?;
    if let Some(gates) = pending_pod.admission_gated_by() {
        return Err(Some(gated_by(gates)));
    }
    let options =
        pending_pod.options.as_ref().map_err(|it| Notice::new(reason::QUEUE_NOT_READY, it))?;
    let flavors = snapshot.cluster.flavors_named(assigned.share.flavors());
    if let Some(objection) = flavors.iter().find_map(|it| options.objection(it)) {
        return Err(Some(unfit(name, &objection)));
    }
    let placement = pending_pod.evaluator.placement(&flavors, &[]);
    if placement.is_ok_and(|it| pending_pod.prior.stays_closed(&flavors, &it)) {
        return Err(None);
    }
    let release = group.release(assigned).ok_or(None)??;
    // A group moves to other flavors only as a whole, once none of its slots is taken.
    let alone = pending_pod.submission()?.pod_sets.remove(0).template;
    if let Some(flavor) = flavors.iter().find(|it| it.mismatch(&alone).is_some()) {
        return Err(Some(unfit(name, &format!("no node of flavor {} is open to it", flavor.name))));
    }
    let demand = pending_pod.request_after(&release);
    let is_fixed = flavors.iter().any(|it| it.is_fixed_pool);
    if is_fixed && room(snapshot, from_ref(&demand)) != Room::Enough {
        let message = format!("No node has room for it beside the rest of group {name}");
        return Err(Some(Notice::new(reason::NO_ROOM, message)));
    }
    Ok(demand)
}

fn too_large(name: &str, AssignedMember { share, .. }: &AssignedMember<'_>) -> Notice {
    let each =
        Vec::from_iter(share.requests().iter().map(|(resource, it)| format!("{it} {resource}")));
    let message = format!(
        "Group {name} queued before this pod existed, and has quota for pods of {}. Make its first pod as large as the largest",
        each.join(", ")
    );
    Notice::new(reason::SURPLUS_MEMBER, message)
}

fn unfit(name: &str, why: &str) -> Notice {
    let message = format!("The pod cannot take the free place in group {name}: {why}");
    Notice::new(reason::SURPLUS_MEMBER, message)
}
