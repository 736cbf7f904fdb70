//! A group of which a member has been let in.

use super::{
    GroupStep, Plan, replacement,
    slots::{Place, Seated},
};
use crate::{
    admission::{
        Step, eviction,
        readiness::{self, Reprieve, pods_ready},
        reason, released,
        step::{ReconcileInput, live},
        waiting,
    },
    model::{Condition, MemberSlot, Notice, condition},
};

pub fn plan(seated: &Seated<'_>) -> Plan {
    let mut plan = Plan { members: seated.setting.leftovers(), ..Plan::default() };
    let reprieve = reprieve(seated);
    if reprieve == Some(Reprieve::Recharge) {
        return Plan { step: Some(GroupStep::DeleteWorkload(readiness::RECHARGE)), ..plan };
    }
    let mut slots = seated.group_members.slots.clone();
    // Only the seats of pods that exist are filled in again.
    slots
        .iter_mut()
        .flatten()
        .filter(|it| **it != MemberSlot::Done)
        .for_each(|it| *it = MemberSlot::Vacant);
    let mut is_revoked = false;
    for place in &seated.places {
        let pod = &place.member.pod;
        let (slot, step) = advance(seated, place, reprieve);
        if slot == MemberSlot::Vacant && pod.is_live() {
            plan.revocations.push(pod.clone());
        }
        slots[place.set][place.index] = slot;
        match step {
            Some(Step::Release(..)) if pod.revokes(seated.workload) => is_revoked = true,
            step => plan.members.extend(step.map(|it| (pod.clone(), it))),
        }
    }
    plan.members.extend(replacement::fill(seated, &mut slots));

    plan.step = if !slots.iter().flatten().any(|it| matches!(it, MemberSlot::Taken(_))) {
        Some(finish(seated, &slots))
    } else if is_revoked || slots != seated.group_members.slots {
        Some(seated.set_members(slots))
    } else {
        let reinstate = (reprieve == Some(Reprieve::Reinstate)).then_some(GroupStep::Reinstate);
        reclaim(seated).or_else(|| report_readiness(seated)).or(reinstate)
    };
    plan
}

/// A group that lacks a member is not ready, whatever the others are.
fn reprieve(seated: &Seated<'_>) -> Option<Reprieve> {
    let slots = seated.group_members.slots.iter().flatten().filter(|it| **it != MemberSlot::Done);
    let pods = seated.places.iter().map(|it| &*it.member.pod);
    let working: Vec<_> = pods.filter(|it| !it.has_done_its_work()).collect();
    let is_whole = slots.count() == seated.places.len() && !working.is_empty();
    readiness::reprieve(seated.workload, &working, seated.setting.snapshot, seated.setting.now)
        .filter(|_| is_whole)
}

/// What becomes of a seat, and of its pod.
fn advance(
    seated: &Seated<'_>,
    place: &Place<'_>,
    reprieve: Option<Reprieve>,
) -> (MemberSlot, Option<Step>) {
    let (pod, view) = (&place.member.pod, &place.view);
    let (may_run_on, may_run) = (seated.may_run_on(place), view.permits_running());
    let own = if !pod.is_live() || pod.is_released_by(view) || (may_run_on && !may_run) {
        None
    } else {
        match (may_run && (may_run_on || seated.suits(place))).then(|| seated.release(place)) {
            Some(Some(Ok(release))) => Some(Step::Release(view.clone(), release)),
            Some(None) => Some(Step::Wait(None)),
            _ if may_run_on => Some(Step::Wait(None)),
            _ => return (MemberSlot::Vacant, waiting::farewell(pod)),
        }
    };
    // Only the whole group can be spared an eviction.
    let shared = |input: &ReconcileInput<'_>| match reprieve {
        Some(Reprieve::Wait(Some(end))) => released::step(input, view).until(end),
        Some(_) => released::step(input, view),
        None if may_run_on && !may_run && (!view.deleting || view.eviction().is_some()) => {
            Step::Evict(eviction::ordered(input, view))
        }
        None => live(input),
    };
    match seated
        .setting
        .step(place.member, Some(view), |input| own.unwrap_or_else(|| shared(input)))
        .1
    {
        // The view leaves only Finished to be mirrored.
        Step::SetCondition(..) if pod.has_done_its_work() => (MemberSlot::Done, None),
        Step::SetCondition(..) => (MemberSlot::Vacant, None),
        Step::Abandon(..) => {
            let message =
                "The pod has outlasted its grace period, so its place in the group is freed";
            (
                MemberSlot::Vacant,
                Some(Step::Announce(Notice::new(reason::STUCK_TERMINATING, message))),
            )
        }
        step => (MemberSlot::Taken(pod.id.clone()), Some(step)),
    }
}

/// A vacant seat keeps its quota only while another member runs.
fn finish(seated: &Seated<'_>, slots: &[Vec<MemberSlot>]) -> GroupStep {
    let all = slots.iter().flatten();
    let (done, total) = (all.clone().filter(|it| **it == MemberSlot::Done).count(), all.count());
    let reason = if done == total { "Succeeded" } else { "Failed" };
    let message = format!("{done} of the group's {total} pods succeeded");
    GroupStep::SetCondition(Condition::new(
        condition::FINISHED,
        true,
        reason,
        &message,
        seated.setting.now,
    ))
}

fn reclaim(seated: &Seated<'_>) -> Option<GroupStep> {
    let sets = &seated.workload.pod_sets;
    let done = seated
        .group_members
        .slots
        .iter()
        .map(|it| it.iter().filter(|it| **it == MemberSlot::Done).count());
    // Kueue never lets a count fall.
    let counts: Vec<_> =
        sets.iter().zip(done).map(|(set, done)| set.reclaimed.max(done as i32)).collect();
    let is_news = sets.iter().zip(&counts).any(|(set, count)| set.reclaimed != *count);
    (is_news && seated.workload.holds_quota()).then_some(GroupStep::Reclaim(counts))
}

fn report_readiness(seated: &Seated<'_>) -> Option<GroupStep> {
    let is_ready = !seated.group_members.slots.iter().flatten().any(|it| *it == MemberSlot::Vacant)
        && seated.places.iter().all(|it| it.member.pod.ready);
    pods_ready(seated.workload, is_ready, "The group", seated.setting.now)
        .map(GroupStep::SetCondition)
}
