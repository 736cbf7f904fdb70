//! A group of which a member has been released.

use super::{AssignedMember, GroupWorkload, replacement};
use crate::{
    admission::{
        Assessment, Member, PodAction, PodAssessment, Termination, WorkloadAction, WorkloadChange,
        dispatched, ending, prebuilt, priority,
        readiness::{self, EvictionWaiver},
        reason, released,
    },
    model::{Condition, GroupMembers, MemberSlot, Notice, Phase, Workload, condition},
};

pub fn assess(group: &GroupWorkload<'_>) -> Assessment {
    let GroupWorkload { workload, record, members, .. } = group;
    let (now, waiver) = (group.assessor.now, waiver(group));
    let for_readiness = readiness::action(workload, waiver, is_ready(group), "The group", now);
    if waiver == Some(EvictionWaiver::Replace) {
        let change = for_readiness.map(|it| it.on(Some(workload), []));
        return Assessment { change, ..Assessment::default() };
    }

    // Vacate every slot first, so that those of vanished pods stay vacant.
    let mut slots = record.slots.clone();
    for slot in slots.iter_mut().flatten().filter(|it| matches!(it, MemberSlot::Taken(_))) {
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
    keep_last_holders(group, &mut slots);

    let action = if !slots.iter().flatten().any(|it| matches!(it, MemberSlot::Taken(_))) {
        Some(finish(group, &slots))
    } else if is_revoked || slots != record.slots {
        record_successes(group, &slots)
            .filter(|_| !is_revoked)
            .or_else(|| Some(group.set_members(slots)))
    } else if group.is_dispatched() && workload.holds_quota() && workload.eviction().is_some() {
        // No member has run here, so there is none to stop.
        Some(WorkloadAction::Requeue)
    } else {
        let for_members = || report_vacancies(group).or_else(|| change_priority(group));
        reclaim(group).or(for_readiness).or_else(for_members)
    };
    let workload = Some((*workload).clone());
    let change = action.map(|action| WorkloadChange { workload, action, revocations });
    Assessment { pods, change, resubmit: false }
}

/// A member that has ended still counts, and one that is gone may have been the highest.
fn change_priority(group: &GroupWorkload<'_>) -> Option<WorkloadAction> {
    let pods = || {
        group
            .pods
            .members()
            .iter()
            .map(|it| &*it.pod)
            .filter(|it| it.is_released_by(group.workload))
    };
    let used = group.record.slots.iter().flatten().filter(|it| **it != MemberSlot::Open);
    priority::change(group.workload, pods(), group.assessor.snapshot.cluster)
        .filter(|_| pods().count() >= used.count())
}

/// A slot without a pod counts as an unready member.
fn is_ready(GroupWorkload { record, members, .. }: &GroupWorkload<'_>) -> bool {
    let pods = || members.iter().map(|it| &it.member.pod);
    let empty = record.slots.iter().flatten().filter(|it| it.is_free()).count();
    let allowed =
        pods().map(|it| it.options().most_not_ready).min().filter(|it| *it < record.total);
    empty + pods().filter(|it| !it.ready).count() <= allowed.unwrap_or_default()
}

/// A serving or retriable group keeps its quota when no member runs. So that the quota cannot
/// outlive the pods, those that have ended keep their slots until they are replaced or deleted.
fn keep_last_holders(group: &GroupWorkload<'_>, slots: &mut [Vec<MemberSlot>]) {
    let options = || group.pods.members().iter().map(|it| it.pod.options());
    let is_retriable = options().filter_map(|it| it.retriable).min() == Some(true);
    if group.workload.permits_running() && (is_retriable || options().any(|it| it.serving)) {
        for AssignedMember { set, index, member: Member { pod, .. }, .. } in &group.members {
            let slot = &mut slots[*set][*index];
            if slot.is_free() && pod.phase != Phase::Live && pod.deletion_due.is_none() {
                *slot = MemberSlot::Taken(pod.id.clone());
            }
        }
    }
}

/// The condition by which Kueue's integration tells a group's owner to replace a pod.
fn report_vacancies(group: &GroupWorkload<'_>) -> Option<WorkloadAction> {
    let (kind, pods) =
        (condition::WAITING_FOR_REPLACEMENT, || group.members.iter().map(|it| &it.member.pod));
    let is_short = group.record.slots.iter().flatten().any(|it| *it == MemberSlot::Vacant)
        || pods().any(|it| it.phase == Phase::Failed);
    let (reason, message) = if is_short {
        ("PodsFailed", "A member has failed or gone, and can be replaced")
    } else {
        (condition::PODS_READY, "The group lacks no member")
    };
    // The Workload of a group that an older Tollgate released stays as it is.
    (is_short != group.workload.is(kind) && pods().any(|it| it.names_its_workload)).then(|| {
        WorkloadAction::SetCondition(Condition::new(
            kind,
            is_short,
            reason,
            message,
            group.assessor.now,
        ))
    })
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
            Termination::Stopped(_) if pod.has_done_its_work() && !pod.options().serving => {
                return (MemberSlot::Done, own);
            }
            Termination::Stopped(_) => return (MemberSlot::Vacant, own),
            Termination::Overdue(_) => {
                let message =
                    "The pod has outlasted its grace period, so its place in the group is freed";
                let notice = Notice::new(reason::STUCK_TERMINATING, message);
                return (MemberSlot::Vacant, state.acting(PodAction::Announce(notice)));
            }
        }
    } else if group.is_dispatched() {
        dispatched::assess(&state, share)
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
    let all = slots.iter().flatten().filter(|it| **it != MemberSlot::Open);
    let (done, total) = (all.clone().filter(|it| **it == MemberSlot::Done).count(), all.count());
    let reason = if done == total { "Succeeded" } else { "Failed" };
    let (message, now) =
        (format!("{done} of the group's {total} pods succeeded"), group.assessor.now);
    prebuilt::ending(
        group.workload,
        Condition::new(condition::FINISHED, true, reason, &message, now),
    )
}

/// If all that has changed in a large group is that members have succeeded. Its list of members is
/// rewritten for the first and then after each sixteenth of them, so that it shrinks. It is also
/// rewritten when its first owner succeeds, so that it is never left with only its LocalQueue.
fn record_successes(
    group: &GroupWorkload<'_>,
    slots: &[Vec<MemberSlot>],
) -> Option<WorkloadAction> {
    let GroupWorkload { workload, record, .. } = *group;
    let mut changes =
        record.slots.iter().flatten().zip(slots.iter().flatten()).filter(|(old, new)| old != new);
    if !record.is_large()
        || !workload.permits_running()
        || changes.any(|it| *it.1 != MemberSlot::Done)
    {
        return None;
    }
    let members = GroupMembers { slots: slots.to_vec(), ..record.clone() };
    let batch = |it: &GroupMembers| it.done().count().div_ceil(record.total / 16);
    (batch(&members) == batch(record)
        && members.few_owners().first() == record.few_owners().first())
    .then(|| WorkloadAction::RecordSuccesses(reclaimable(workload, slots), members))
}

fn reclaimable(workload: &Workload, slots: &[Vec<MemberSlot>]) -> Vec<i32> {
    let done = slots.iter().map(|set| set.iter().filter(|it| **it == MemberSlot::Done).count());
    // Kueue never lets a count fall.
    workload.pod_sets.iter().zip(done).map(|(set, done)| set.reclaimed.max(done as i32)).collect()
}

fn reclaim(GroupWorkload { workload, record, .. }: &GroupWorkload<'_>) -> Option<WorkloadAction> {
    let counts = reclaimable(workload, &record.slots);
    let has_changed =
        workload.pod_sets.iter().zip(&counts).any(|(set, count)| set.reclaimed != *count);
    (has_changed && workload.holds_quota()).then_some(WorkloadAction::Reclaim(counts))
}
