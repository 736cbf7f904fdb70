//! Pods that name a group whose Workload was made without them.

use std::sync::Arc;

use super::{
    Member,
    slots::{Place, Seated},
};
use crate::{
    admission::{Step, reason, resubmission},
    model::{MemberSlot, Notice, Pod},
    placement::{Demand, Room, room},
};

/// Why a pod gets no seat. `None` if that cannot be said yet.
type Refusal = Option<Notice>;

/// Gives vacant seats to those that can have them. Returns the steps of the others.
pub fn fill(seated: &Seated<'_>, slots: &mut [Vec<MemberSlot>]) -> Vec<(Arc<Pod>, Step)> {
    let mut steps = Vec::new();
    for member in seated.outsiders() {
        if let Some((notice, end)) = resubmission::back_off(&member.pod, seated.setting.now) {
            let (pod, step) = seated.setting.tell(member, None, Some(notice));
            steps.push((pod, step.until(end)));
            continue;
        }
        match find_seat(seated, slots, member) {
            Ok(place) => slots[place.set][place.index] = MemberSlot::Taken(member.pod.id.clone()),
            Err(why) => steps.push(seated.setting.tell(member, None, why)),
        }
    }
    steps
}

fn find_seat<'a>(
    seated: &Seated<'a>,
    slots: &[Vec<MemberSlot>],
    member: &'a Member,
) -> Result<Place<'a>, Refusal> {
    let (spec, group) = (seated.spec(), &seated.group_members.group.name);
    spec.accepted_by(&member.pod, "its Workload")?;
    if seated.has_started() && !seated.workload.permits_running() {
        let message = format!("Waiting for the evicted pods of group {group} to stop");
        return Err(Some(Notice::new(reason::GROUP_INCOMPLETE, message)));
    }
    let mut refusal = Some(spec.surplus(group));
    let mut is_about_size = true;
    for (set, slots) in slots.iter().enumerate() {
        let Some(index) = slots.iter().position(|it| *it == MemberSlot::Vacant) else { continue };
        let place = seated.place(set, index, member);
        if is_of_the_size(seated, &place) {
            match accept(seated, &place) {
                Ok(()) => return Ok(place),
                Err(why) => (refusal, is_about_size) = (why, false),
            }
        } else if is_about_size {
            refusal = Some(unfit(group, "its resources differ"));
        }
    }
    Err(refusal)
}

fn is_of_the_size(seated: &Seated<'_>, place: &Place<'_>) -> bool {
    let (own, reserved) = (&place.member.pod.template, &place.view.pod_sets[0].template);
    seated.suits(place)
        && (&own.overhead, &own.resource_claims) == (&reserved.overhead, &reserved.resource_claims)
}

/// Kueue chose the seat's flavors for another pod, so this one has to pass what Kueue would ask.
fn accept<'a>(seated: &Seated<'a>, place: &Place<'a>) -> Result<(), Refusal> {
    let (setting, group) = (seated.setting, &seated.group_members.group.name);
    if place.member.pod.node.is_some() {
        return Err(Some(unfit(group, "it already has a node")));
    }
    let pending_pod = setting.pending_pod(place.member, &seated.workload.queue).ok_or(None)?;
    let choice =
        pending_pod.choice.as_ref().map_err(|it| Notice::new(reason::QUEUE_NOT_READY, it))?;
    let assigned = place.view.admission.iter().flat_map(|it| it.usage.keys());
    let flavors: Vec<_> = assigned.flat_map(|it| setting.snapshot.cluster.flavor(it)).collect();
    if let Some(objection) = flavors.iter().find_map(|it| choice.objection(it)) {
        return Err(Some(unfit(group, &objection)));
    }
    let placement = pending_pod.evaluator.placement(&flavors, &[]);
    if placement.is_ok_and(|it| pending_pod.history.stays_closed(&flavors, &it)) {
        return Err(None);
    }
    let release = seated.release(place).ok_or(None)??;
    // A group moves to other flavors only as a whole, once none of its seats is taken.
    let alone = pending_pod.submission()?.pod_sets.remove(0).template;
    if let Some(flavor) = flavors.iter().find(|it| it.objection_to(&alone).is_some()) {
        return Err(Some(unfit(
            group,
            &format!("no node of flavor {} is open to it", flavor.name),
        )));
    }
    let (pod, snapshot) = (&place.member.pod, setting.snapshot);
    let demand = Demand::new(
        snapshot,
        &release.applied_to(&pod.template),
        snapshot.enforcement_for(pod),
        pending_pod.images,
    );
    if flavors.iter().any(|it| it.is_fixed_pool)
        && room(snapshot, &[demand.within(&release.flavors)]) != Room::Enough
    {
        return Err(Some(Notice::new(
            reason::NO_ROOM,
            format!("No node has room for it beside the rest of group {group}"),
        )));
    }
    Ok(())
}

fn unfit(group: &str, why: &str) -> Notice {
    let message = format!("The pod cannot replace the member that group {group} has lost: {why}");
    Notice::new(reason::SURPLUS_MEMBER, message)
}
