//! A group that has no Workload, or only that of an earlier run.

use super::{
    Group, GroupStep, Member, Plan, Setting,
    shapes::{self, WaitReasons},
    spec::GroupSpec,
};
use crate::{
    admission::{Step, reason, resubmission},
    model::{GroupMembers, Notice, Phase, Pod, condition},
};

/// In a larger group, a running count would rewrite every member for each one that arrives.
const MOST_MEMBERS_COUNTED_ALOUD: usize = 32;

pub fn plan(setting: Setting<'_>) -> Plan {
    let (group, mut candidates) = (setting.group, setting.candidates());
    let mut plan = Plan { members: setting.leftovers(), ..Plan::default() };
    let records =
        group.members.iter().filter(|it| it.pod.carried_over != counts_again(group, &it.pod));
    let records: Vec<_> =
        records.map(|it| (it.pod.clone(), Step::CarryOver(!it.pod.carried_over))).collect();
    // The earlier run's Workload may go only once its pods remember it.
    if !records.is_empty() {
        return Plan { members: records, ..Plan::default() };
    }
    // What runs must be charged, however few of the group are left and whoever else has come.
    let is_running =
        candidates.iter().any(|it| it.pod.node.is_some() && it.pod.released_by.is_some());
    let latecomers: Vec<_> =
        candidates.extract_if(.., |it| is_running && it.pod.released_by.is_none()).collect();
    plan.members.extend(latecomers.iter().map(|it| setting.tell(it, None, None)));

    let earlier_run = group.workload.as_ref();
    let make_way =
        |why| earlier_run.filter(|it| !it.deleting).map(|_| GroupStep::DeleteWorkload(why));
    let Some(first) = candidates.first() else {
        return Plan {
            step: make_way("its pods are gone").filter(|_| group.members.is_empty()),
            ..plan
        };
    };

    let source = format!("pod {}", first.pod.id.name);
    let agreed = GroupSpec::of(&first.pod).and_then(|spec| {
        candidates.iter().try_for_each(|it| spec.accepted_by(&it.pod, &source)).map(|()| spec)
    });
    let spec = match agreed {
        Ok(spec) => spec,
        Err(notice) => {
            plan.members
                .extend(candidates.iter().map(|it| setting.tell(it, None, Some(notice.clone()))));
            return plan;
        }
    };

    let needed = if is_running { candidates.len() } else { still_to_run(group, spec) };
    let (chosen, surplus) = candidates.split_at(needed.min(candidates.len()));
    let is_surplus =
        |member: &&Member| setting.tell(member, None, Some(spec.surplus(&group.id.name)));
    plan.members.extend(surplus.iter().map(is_surplus));

    let back_offs = chosen.iter().filter_map(|it| resubmission::back_off(&it.pod, setting.now));
    if let Some((notice, end)) = back_offs.max_by_key(|(_, end)| *end) {
        let steps = chosen.iter().map(|it| setting.tell(it, None, Some(notice.clone())));
        plan.members.extend(steps.map(|(pod, step)| (pod, step.until(end))));
        return plan;
    }
    let hold = match shapes::arrange(setting, chosen, spec.queue) {
        Ok((submission, slots)) if chosen.len() == needed => {
            let group_members =
                GroupMembers { group: group.id.clone(), total: spec.total, revision: 0, slots };
            plan.step = match earlier_run {
                Some(_) => make_way("it is finished, and the group has formed again"),
                None => Some(GroupStep::Submit(submission, group_members)),
            };
            WaitReasons::default()
        }
        Ok(_) => WaitReasons::for_all(incomplete(&group.id.name, chosen.len(), needed)),
        Err(hold) => hold,
    };
    plan.members.extend(chosen.iter().map(|it| setting.tell(it, None, hold.reason_for(&it.pod))));
    plan
}

/// A success is carried over from a run that failed, until a run succeeds.
fn counts_again(group: &Group, pod: &Pod) -> bool {
    let Some(earlier_run) = &group.workload else { return pod.carried_over };
    let has_succeeded =
        earlier_run.condition(condition::FINISHED).is_some_and(|it| it.reason == "Succeeded");
    !has_succeeded
        && (pod.carried_over || (pod.has_done_its_work() && pod.is_released_by(earlier_run)))
}

fn still_to_run(group: &Group, spec: GroupSpec<'_>) -> usize {
    let pods = group.members.iter().map(|it| &it.pod);
    let done = pods.filter(|it| {
        it.carried_over && it.phase == Phase::Succeeded && GroupSpec::of(it) == Ok(spec)
    });
    spec.total.saturating_sub(done.count()).max(1)
}

fn incomplete(group: &str, present: usize, needed: usize) -> Notice {
    let message = if needed <= MOST_MEMBERS_COUNTED_ALOUD {
        format!("Waiting for the rest of group {group}: {present} of {needed} pods are here")
    } else {
        format!("Waiting for the rest of group {group}, which needs {needed} pods")
    };
    Notice::new(reason::GROUP_INCOMPLETE, message)
}
