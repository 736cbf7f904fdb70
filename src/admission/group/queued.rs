//! A group with a Workload that has let no member in yet. It goes all together, or not at all.

use std::slice::from_ref;

use super::{
    GroupStep, Plan, replacement,
    seats::{Place, Seated},
    shapes::{self, Hold},
};
use crate::{
    admission::{Step, Submission, waiting},
    model::Seat,
};

enum Next {
    /// Take the quota away, or the place in line.
    GiveUp(GroupStep),
    Change(GroupStep),
    /// One step for each place.
    Release(Vec<Step>),
    Hold(Hold),
    Wait,
}

pub fn plan(seated: &Seated<'_>) -> Plan {
    let Seated { setting, places, workload, .. } = seated;
    let mut plan = Plan { members: setting.leftovers(), ..Plan::default() };
    plan.members.extend(replacement::fill(seated, &mut seated.seating.seats.clone()));
    let live = || places.iter().filter(|it| it.member.pod.is_live());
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
        Next::Hold(hold) => plan
            .members
            .extend(live().map(|it| {
                setting.tell(it.member, Some(&it.view), hold.reason_for(&it.member.pod))
            })),
        Next::Wait => plan.members.extend(live().map(|place| {
            let applicant = setting.applicant(place.member, &workload.queue);
            let report = applicant.map(|it| waiting::report(&it, workload, setting.now));
            setting.step(place.member, Some(&place.view), |_| report.unwrap_or(Step::Rest(None)))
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
        return Next::Hold(Hold::default());
    }
    if places.is_empty() {
        return withdraw("its pods are gone");
    }
    // An inactive Workload is never replaced, as that would undo an administrator's decision.
    if !workload.active {
        return Next::Wait;
    }
    if places.len() < seated.seating.holders().count() || !places.iter().all(|it| seated.suits(it))
    {
        return withdraw("the group has changed");
    }
    if workload.admission.is_some() {
        return admitted(seated);
    }
    match wanted(seated) {
        Err(hold) if hold.is_final() => withdraw("the group is held"),
        Err(looking_up) => Next::Hold(looking_up),
        Ok((wanted, seats))
            if seats != seated.seating.seats
                || wanted.priority.workload_class() != workload.priority.workload_class() =>
        {
            withdraw("the group has changed")
        }
        Ok((wanted, _)) if steers_like(seated, &wanted) => Next::Wait,
        Ok((wanted, _)) => Next::Change(GroupStep::Resteer(wanted.pod_sets)),
    }
}

fn admitted(seated: &Seated<'_>) -> Next {
    let Seated { workload, places, .. } = seated;
    let Some(outcomes) = places.iter().map(|it| seated.release(it)).collect::<Option<Vec<_>>>()
    else {
        return Next::Hold(Hold::default());
    };
    let faults = places.iter().zip(&outcomes);
    let faults =
        faults.filter_map(|(it, own)| Some((it.member.pod.id.clone(), own.clone().err()?)));
    match Hold::by(faults) {
        // Submitting the same Workload again would only get the same answer, for ever.
        Some(hold) if would_recur(seated) => Next::Hold(hold),
        Some(_) => withdraw("the assigned flavors cannot run every member"),
        None if !workload.permits_running() => Next::Wait,
        None if places.iter().any(|it| it.member.pod.revokes(workload)) => {
            Next::Change(seated.reseat(seated.seating.seats.clone()))
        }
        None => {
            let releases = places.iter().zip(outcomes.into_iter().flatten());
            Next::Release(
                releases.map(|(it, release)| Step::Release(it.view.clone(), release)).collect(),
            )
        }
    }
}

fn withdraw(why: &'static str) -> Next {
    Next::GiveUp(GroupStep::Withdraw(why))
}

fn wanted(seated: &Seated<'_>) -> Result<(Submission, Vec<Vec<Seat>>), Hold> {
    let members: Vec<_> = seated.places.iter().map(|it| it.member).collect();
    shapes::arrange(seated.setting, &members, &seated.workload.queue)
}

/// For a `wanted` that has the same seats as the Workload.
fn steers_like(seated: &Seated<'_>, wanted: &Submission) -> bool {
    let is_alike = |place: &Place<'_>| {
        let applicant = seated.setting.applicant(place.member, &seated.workload.queue);
        applicant.is_some_and(|it| {
            it.steers_like(&place.view.pod_sets, from_ref(&wanted.pod_sets[place.set]))
                && it.is_still_offered(&place.view)
        })
    };
    seated.places.iter().filter(|it| it.index == 0).all(is_alike)
}

fn would_recur(seated: &Seated<'_>) -> bool {
    wanted(seated)
        .is_ok_and(|(wanted, seats)| seats == seated.seating.seats && steers_like(seated, &wanted))
}
