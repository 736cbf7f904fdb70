//! A group with a Workload that has let no member in yet. It goes all together, or not at all.

use std::slice::from_ref;

use jiff::Timestamp;

use super::{
    GroupStep, Plan, replacement,
    shapes::{self, WaitReasons},
    slots::{Place, Seated},
};
use crate::{
    admission::{
        Step, Submission,
        parking::{Shortage, shortage_of_room},
        reason, resubmission,
        submission::PendingPod,
        waiting,
    },
    model::{MemberSlot, Parking},
};

enum Next {
    /// Take the quota away, or the place in line.
    GiveUp(GroupStep),
    Change(GroupStep),
    /// One step for each place.
    Release(Vec<Step>),
    Hold(WaitReasons),
    /// The same, with another look at this time.
    HoldUntil(WaitReasons, Timestamp),
    Wait,
}

pub fn plan(seated: &Seated<'_>) -> Plan {
    let Seated { setting, places, workload, .. } = seated;
    let mut plan = Plan { members: setting.leftovers(), ..Plan::default() };
    plan.members.extend(replacement::fill(seated, &mut seated.group_members.slots.clone()));
    let live = || places.iter().filter(|it| it.member.pod.is_live());
    let tell = |place: &Place<'_>, hold: &WaitReasons| {
        setting.tell(place.member, Some(&place.view), hold.reason_for(&place.member.pod))
    };
    match next(seated) {
        Next::GiveUp(step) => {
            let pods = live().map(|it| it.member.pod.clone());
            plan.members =
                pods.clone().filter_map(|it| Some((it.clone(), waiting::farewell(&it)?))).collect();
            (plan.revocations, plan.step) = (pods.collect(), Some(step));
        }
        Next::Change(step) => plan.step = Some(step),
        Next::Release(steps) => {
            plan.members.extend(places.iter().map(|it| it.member.pod.clone()).zip(steps));
        }
        Next::Hold(hold) => plan.members.extend(live().map(|it| tell(it, &hold))),
        Next::HoldUntil(hold, time) => {
            let steps = live().map(|it| tell(it, &hold));
            plan.members.extend(steps.map(|(pod, step)| (pod, step.until(time))));
        }
        Next::Wait => plan.members.extend(live().map(|place| {
            let pending_pod = setting.pending_pod(place.member, &workload.queue);
            let report = pending_pod.map(|it| waiting::report(&it, workload, setting.now));
            setting.step(place.member, Some(&place.view), |_| report.unwrap_or(Step::Wait(None)))
        })),
    }
    plan
}

fn next(seated: &Seated<'_>) -> Next {
    let Seated { workload, places, .. } = seated;
    let is_evicted = workload.eviction().is_some() || seated.setting.group.overbooked;
    if workload.holds_quota() && is_evicted {
        return Next::GiveUp(GroupStep::Requeue);
    }
    if workload.deleting {
        return Next::Hold(WaitReasons::default());
    }
    if places.is_empty() {
        return withdraw("its pods are gone");
    }
    // An inactive Workload is never replaced, as that would undo an administrator's decision.
    if !workload.active && workload.parking.is_none() {
        return Next::Wait;
    }
    if places.len() < seated.group_members.holders().count()
        || !places.iter().all(|it| seated.suits(it))
    {
        return withdraw("the group has changed");
    }
    if pending_pods(seated).take(1).any(|it| it.cannot_be_provisioned(workload)) {
        return withdraw("its admission check needs the pods' images");
    }
    match (&workload.parking, &workload.admission) {
        (Some(_), _) if workload.active => return Next::Change(GroupStep::Resume(vec![])),
        // Kueue has yet to evict it.
        (Some(_), Some(_)) => return Next::Hold(WaitReasons::default()),
        (None, Some(_)) => return admitted(seated),
        (_, None) => {}
    }
    match (wanted(seated), &workload.parking) {
        (Ok((wanted, slots)), _)
            if slots != seated.group_members.slots
                || wanted.priority.workload_class() != workload.priority.workload_class() =>
        {
            withdraw("the group has changed")
        }
        (Ok((wanted, _)), Some(parking)) => match parking.backs_off_until(seated.setting.now) {
            Some(end) => Next::HoldUntil(WaitReasons::for_all(parking.notice()), end),
            None => Next::Change(GroupStep::Resume(wanted.pod_sets)),
        },
        (Err(hold), Some(_)) => Next::Hold(hold),
        (wanted, None) => pending(seated, wanted.map(|it| it.0)),
    }
}

fn pending(seated: &Seated<'_>, wanted: Result<Submission, WaitReasons>) -> Next {
    let Seated { setting, workload, places, .. } = seated;
    if let Some(parking) =
        setting.group.timeout.as_ref().and_then(|it| it.parking(workload, setting.now))
    {
        return park(seated, parking);
    }
    match wanted {
        Ok(wanted) if !steers_like(seated, &wanted) => {
            return Next::Change(GroupStep::Resteer(wanted.pod_sets));
        }
        Err(hold) if !has_lost_a_spec(seated) => {
            return match hold.cause() {
                None => Next::Hold(hold),
                Some(notice) if notice.reason == reason::NO_ROOM && !workload.is_always_active => {
                    let pending_pods = Vec::from_iter(pending_pods(seated));
                    park(seated, Parking::for_room(workload, notice.clone(), pending_pods.iter()))
                }
                Some(_) => withdraw("the group is held"),
            };
        }
        _ => {}
    }
    let since = resubmission::place_in_line(workload, places.iter().map(|it| &*it.member.pod));
    since.map_or(Next::Wait, |it| Next::Change(GroupStep::Backdate(it)))
}

/// Of the members whose images have been looked up.
fn pending_pods<'a>(seated: &Seated<'a>) -> impl Iterator<Item = PendingPod<'a>> {
    seated
        .places
        .iter()
        .filter_map(|it| seated.setting.pending_pod(it.member, &seated.workload.queue))
}

fn has_lost_a_spec(seated: &Seated<'_>) -> bool {
    pending_pods(seated).any(|it| it.lost_spec().is_some())
}

fn park(seated: &Seated<'_>, parking: Parking) -> Next {
    if seated.workload.is_always_active {
        Next::Hold(WaitReasons::for_all(parking.notice()))
    } else {
        Next::GiveUp(GroupStep::Park(parking))
    }
}

fn admitted(seated: &Seated<'_>) -> Next {
    let Seated { workload, places, .. } = seated;
    let Some(outcomes) = places.iter().map(|it| seated.release(it)).collect::<Option<Vec<_>>>()
    else {
        return Next::Hold(WaitReasons::default());
    };
    let faults = places.iter().zip(&outcomes);
    let faults =
        faults.filter_map(|(it, own)| Some((it.member.pod.id.clone(), own.clone().err()?)));
    let now = seated.setting.now;
    match WaitReasons::by(faults).and_then(|hold| hold.cause().cloned()) {
        Some(notice) if has_lost_a_spec(seated) => park(seated, Parking::new(workload, notice)),
        // Submitting the same Workload again would only get the same answer.
        Some(notice) if would_recur(seated) => {
            park(seated, Parking::with_back_off(workload, notice, now))
        }
        Some(_) => withdraw("the assigned flavors cannot run every member"),
        None if !workload.permits_running() => Next::Wait,
        None if places.iter().any(|it| it.member.pod.revokes(workload)) => {
            Next::Change(seated.set_members(seated.group_members.slots.clone()))
        }
        None => {
            let pending_pods = Vec::from_iter(pending_pods(seated));
            let releases = Vec::from_iter(pending_pods.iter().zip(outcomes.iter().flatten()));
            match shortage_of_room(workload, &releases, now) {
                Some(Shortage::WaitUntil(time)) => Next::HoldUntil(WaitReasons::default(), time),
                Some(Shortage::Park(parking)) => park(seated, parking),
                None => {
                    let releases = places.iter().zip(outcomes.into_iter().flatten());
                    let step =
                        |(it, release): (&Place<'_>, _)| Step::Release(it.view.clone(), release);
                    Next::Release(releases.map(step).collect())
                }
            }
        }
    }
}

fn withdraw(why: &'static str) -> Next {
    Next::GiveUp(GroupStep::DeleteWorkload(why))
}

fn wanted(seated: &Seated<'_>) -> Result<(Submission, Vec<Vec<MemberSlot>>), WaitReasons> {
    let members: Vec<_> = seated.places.iter().map(|it| it.member).collect();
    shapes::arrange(seated.setting, &members, &seated.workload.queue)
}

/// For a `wanted` that has the same seats as the Workload.
fn steers_like(seated: &Seated<'_>, wanted: &Submission) -> bool {
    let is_alike = |place: &Place<'_>| {
        let pending_pod = seated.setting.pending_pod(place.member, &seated.workload.queue);
        pending_pod.is_some_and(|it| {
            it.steers_like(&place.view.pod_sets, from_ref(&wanted.pod_sets[place.set]))
                && it.is_still_offered(&place.view)
        })
    };
    seated.places.iter().filter(|it| it.index == 0).all(is_alike)
}

fn would_recur(seated: &Seated<'_>) -> bool {
    wanted(seated).is_ok_and(|(wanted, slots)| {
        slots == seated.group_members.slots && steers_like(seated, &wanted)
    })
}
