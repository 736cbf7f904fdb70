//! A group of which a member has been released.

use super::{AssignedMember, GroupWorkload, replacement};
use crate::{
    admission::{
        Assessment, PodAction, PodAssessment, Termination, WorkloadAction, WorkloadChange, ending,
        readiness::{self, EvictionWaiver},
        reason, released,
    },
    model::{Condition, MemberSlot, Notice, condition},
};

pub fn assess(group: &GroupWorkload<'_>) -> Assessment {
    let GroupWorkload { workload, record, members, .. } = group;
    let (now, waiver) = (group.assessor.now, waiver(group));
    let is_ready = !record.slots.iter().flatten().any(|it| *it == MemberSlot::Vacant)
        && members.iter().all(|it| it.member.pod.ready);
    let for_readiness = readiness::action(workload, waiver, is_ready, "The group", now);
    if waiver == Some(EvictionWaiver::Replace) {
        let change = for_readiness.map(|it| it.on(Some(workload), []));
        return Assessment { change, ..Assessment::default() };
    }

    // Vacate every slot first, so that those of vanished pods stay vacant.
    let mut slots = record.slots.clone();
    for slot in slots.iter_mut().flatten().filter(|it| **it != MemberSlot::Done) {
        *slot = MemberSlot::Vacant;
    }
    let (mut pods, mut revocations, mut is_revoked) = (Vec::new(), Vec::new(), false);
    for assigned in members {
        let pod = &assigned.member.pod;
        let (slot, own) = assess_member(group, assigned, waiver);
        if slot == MemberSlot::Vacant && pod.is_live() {
            revocations.push(pod.clone());
        }
        slots[assigned.set][assigned.index] = slot;
        match own.action {
            Some(PodAction::Release(..)) if pod.revokes(workload) => is_revoked = true,
            _ => pods.push(own),
        }
    }
    pods.extend(replacement::fill(group, &mut slots));

    let action = if !slots.iter().flatten().any(|it| matches!(it, MemberSlot::Taken(_))) {
        Some(finish(group, &slots))
    } else if is_revoked || slots != record.slots {
        Some(group.set_members(slots))
    } else {
        reclaim(group).or(for_readiness)
    };
    let workload = Some((*workload).clone());
    let change = action.map(|action| WorkloadChange { workload, action, revocations });
    Assessment { pods, change, resubmit: false }
}

/// A group that lacks a member is not ready, whatever the others are.
fn waiver(group: &GroupWorkload<'_>) -> Option<EvictionWaiver> {
    let GroupWorkload { assessor, workload, record, members, .. } = group;
    let slots = record.slots.iter().flatten().filter(|it| **it != MemberSlot::Done);
    let pods = members.iter().map(|it| &*it.member.pod);
    let working: Vec<_> = pods.filter(|it| !it.has_done_its_work()).collect();
    let is_whole = slots.count() == members.len() && !working.is_empty();
    readiness::waiver(workload, &working, assessor.snapshot, assessor.now).filter(|_| is_whole)
}

/// What becomes of a slot, and of its pod.
fn assess_member(
    group: &GroupWorkload<'_>,
    assigned: &AssignedMember<'_>,
    waiver: Option<EvictionWaiver>,
) -> (MemberSlot, PodAssessment) {
    let AssignedMember { member, share, .. } = assigned;
    let (pod, state) = (&member.pod, group.assessor.pod(member, Some(share)));
    let (may_run, is_admitted) = (group.may_run(assigned), share.permits_running());
    let own = if !pod.is_live() {
        let own = state.idle();
        match ending::termination(&state, share) {
            Termination::HoldsQuota(deadline) => own.until(deadline),
            // Once the pod has no slot, nothing would discard its copy.
            _ if own.has_stale_copy => own,
            Termination::Stopped(_) if pod.has_done_its_work() => return (MemberSlot::Done, own),
            Termination::Stopped(_) => return (MemberSlot::Vacant, own),
            Termination::Overdue(_) => {
                let message =
                    "The pod has outlasted its grace period, so its place in the group is freed";
                let notice = Notice::new(reason::STUCK_TERMINATING, message);
                return (MemberSlot::Vacant, state.acting(PodAction::Announce(notice)));
            }
        }
    } else if pod.is_released_by(share) || (may_run && !is_admitted) {
        released::assess(&state, share, waiver)
    } else {
        let is_wanted = is_admitted && (may_run || group.suits(assigned));
        match is_wanted.then(|| group.release(assigned)) {
            Some(Some(Ok(release))) => state.acting(PodAction::Release(share.clone(), release)),
            // Its images are being looked up.
            Some(None) => state.idle(),
            _ if may_run => state.idle(),
            _ => return (MemberSlot::Vacant, state.leaving()),
        }
    };
    (MemberSlot::Taken(pod.id.clone()), own)
}

/// A vacant slot keeps its quota only while another member runs.
fn finish(group: &GroupWorkload<'_>, slots: &[Vec<MemberSlot>]) -> WorkloadAction {
    let all = slots.iter().flatten();
    let (done, total) = (all.clone().filter(|it| **it == MemberSlot::Done).count(), all.count());
    let reason = if done == total { "Succeeded" } else { "Failed" };
    let (message, now) =
        (format!("{done} of the group's {total} pods succeeded"), group.assessor.now);
    WorkloadAction::SetCondition(Condition::new(condition::FINISHED, true, reason, &message, now))
}

fn reclaim(GroupWorkload { workload, record, .. }: &GroupWorkload<'_>) -> Option<WorkloadAction> {
    let done =
        record.slots.iter().map(|set| set.iter().filter(|it| **it == MemberSlot::Done).count());
    // Kueue never lets a count fall.
    let sets = workload.pod_sets.iter();
    let counts: Vec<_> =
        sets.clone().zip(done).map(|(set, done)| set.reclaimed.max(done as i32)).collect();
    let has_changed = sets.zip(&counts).any(|(set, count)| set.reclaimed != *count);
    (has_changed && workload.holds_quota()).then_some(WorkloadAction::Reclaim(counts))
}
