//! A group that has no Workload, or only that of an earlier run.

use super::{
    GroupStep, Member, Plan, Setting,
    shapes::{self, Hold},
    terms::Terms,
};
use crate::{
    admission::{reason, waiting::was_held_on_lost_evidence},
    model::{Notice, Phase, Seating, condition},
};

/// In a larger group, a running count would rewrite every member for each one that arrives.
const MOST_MEMBERS_COUNTED_ALOUD: usize = 32;

pub fn plan(setting: Setting<'_>) -> Plan {
    let (group, mut candidates) = (setting.group, setting.candidates());
    candidates.sort_by_key(|it| !has_lost_its_workload(it));
    let mut plan = Plan { members: setting.leftovers(), ..Plan::default() };
    let earlier_run = group.workload.as_ref();
    let make_way = |why| earlier_run.filter(|it| !it.deleting).map(|_| GroupStep::Withdraw(why));
    let Some(first) = candidates.first() else {
        return Plan {
            step: make_way("its pods are gone").filter(|_| group.members.is_empty()),
            ..plan
        };
    };

    let source = format!("pod {}", first.pod.id.name);
    let agreed = Terms::of(&first.pod).and_then(|terms| {
        candidates.iter().try_for_each(|it| terms.accepted_by(&it.pod, &source)).map(|()| terms)
    });
    let terms = match agreed {
        Ok(terms) => terms,
        Err(notice) => {
            plan.members
                .extend(candidates.iter().map(|it| setting.tell(it, None, Some(notice.clone()))));
            return plan;
        }
    };

    let needed = needed(setting, &candidates, terms);
    let (chosen, surplus) = candidates.split_at(needed.min(candidates.len()));
    let is_surplus =
        |member: &&Member| setting.tell(member, None, Some(terms.surplus(&group.id.name)));
    plan.members.extend(surplus.iter().map(is_surplus));

    let mut applicants = chosen.iter().filter_map(|it| setting.applicant(it, terms.queue));
    let hold = match shapes::arrange(setting, chosen, terms.queue) {
        _ if applicants.any(|it| was_held_on_lost_evidence(&it)) => Hold::default(),
        Ok((submission, seats)) if chosen.len() == needed => {
            let seating =
                Seating { group: group.id.clone(), total: terms.total, revision: 0, seats };
            plan.step = match earlier_run {
                Some(_) => make_way("it is finished, and the group has formed again"),
                None => Some(GroupStep::Submit(submission, seating)),
            };
            Hold::default()
        }
        Ok(_) => Hold::for_all(incomplete(&group.id.name, chosen.len(), needed)),
        Err(hold) => hold,
    };
    plan.members.extend(chosen.iter().map(|it| setting.tell(it, None, hold.reason_for(&it.pod))));
    plan
}

fn has_lost_its_workload(member: &Member) -> bool {
    member.pod.node.is_some() && member.pod.released_by.is_some()
}

/// How many members the next Workload is for.
fn needed(setting: Setting<'_>, candidates: &[&Member], terms: Terms<'_>) -> usize {
    if candidates.len() >= terms.total {
        return terms.total;
    }
    // What runs must be charged, however few of the group are left.
    if candidates.iter().any(|it| has_lost_its_workload(it)) {
        return candidates.len();
    }
    let group = setting.group;
    let ending = group.workload.as_ref().and_then(|it| it.condition(condition::FINISHED));
    if ending.is_some_and(|it| it.reason == "Succeeded") {
        return terms.total;
    }
    // Members that succeeded before the group failed or was evicted need not run again.
    let pods = group.members.iter().map(|it| &it.pod);
    let succeeded = pods.filter(|it| it.phase == Phase::Succeeded && Terms::of(it) == Ok(terms));
    terms.total - succeeded.count() % terms.total
}

fn incomplete(group: &str, present: usize, needed: usize) -> Notice {
    let message = if needed <= MOST_MEMBERS_COUNTED_ALOUD {
        format!("Waiting for the rest of group {group}: {present} of {needed} pods are here")
    } else {
        format!("Waiting for the rest of group {group}, which needs {needed} pods")
    };
    Notice::new(reason::GROUP_INCOMPLETE, message)
}
