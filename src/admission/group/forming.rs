//! A group that has no Workload, or only that of an earlier run.

use super::{PodGroup, shapes, spec::GroupSpec};
use crate::{
    admission::{
        Assessment, Member, PodAction, PodAssessment, WorkloadAction, notice::WaitReasons, reason,
        resubmission,
    },
    model::{GroupMembers, Notice, Phase, Pod, condition},
};

/// In a larger group, a running count would rewrite every member for each one that arrives.
const MOST_MEMBERS_WITH_PROGRESS: usize = 32;

pub fn assess(group: PodGroup<'_>) -> Assessment {
    let (pods, action) = form(group);
    Assessment { pods, change: action.map(|it| it.on(group.workload(), [])), resubmit: false }
}

fn form(group: PodGroup<'_>) -> (Vec<PodAssessment>, Option<WorkloadAction>) {
    // The earlier run's Workload may be deleted only once its pods record how it ended.
    let outdated =
        group.members().iter().filter(|it| it.pod.carried_over != counts_again(group, &it.pod));
    let record = |Member { pod, .. }: &Member| {
        let action = Some(PodAction::CarryOver(!pod.carried_over));
        PodAssessment { pod: pod.clone(), action, ..PodAssessment::default() }
    };
    let mut pods: Vec<_> = outdated.map(record).collect();
    if !pods.is_empty() {
        return (pods, None);
    }
    // Running members must be charged, even if the group is incomplete. New pods wait.
    let mut candidates = group.candidates();
    let is_running =
        candidates.iter().any(|it| it.pod.node.is_some() && it.pod.released_by.is_some());
    let latecomers = candidates.extract_if(.., |it| is_running && it.pod.released_by.is_none());
    pods.extend(latecomers.map(|it| group.waiting(it, None)));

    let earlier_run = group.workload();
    let delete_earlier =
        |why| earlier_run.filter(|it| !it.deleting).map(|_| WorkloadAction::Delete(why));
    let Some(first) = candidates.first() else {
        return (pods, delete_earlier("its pods are gone").filter(|_| group.members().is_empty()));
    };

    let source = format!("pod {}", first.pod.id.name);
    let agreed = GroupSpec::of(&first.pod).and_then(|spec| {
        candidates.iter().try_for_each(|it| spec.accepted_by(&it.pod, &source)).map(|()| spec)
    });
    let spec = match agreed {
        Ok(spec) => spec,
        Err(notice) => {
            pods.extend(candidates.iter().map(|it| group.waiting(it, Some(notice.clone()))));
            return (pods, None);
        }
    };

    let needed = if is_running { candidates.len() } else { still_to_run(group, spec) };
    let (chosen, surplus) = candidates.split_at(needed.min(candidates.len()));
    pods.extend(surplus.iter().map(|it| group.waiting(it, Some(spec.surplus(&group.id.name)))));

    let back_offs =
        chosen.iter().filter_map(|it| resubmission::back_off(&it.pod, group.assessor.now));
    let (back_off, until) = back_offs.max_by_key(|(_, end)| *end).unzip();
    let arranged = match back_off {
        Some(notice) => Err(WaitReasons::for_all(notice)),
        None => shapes::arrange(group, chosen, spec.queue),
    };
    let (reasons, action) = match arranged {
        Ok(_) if chosen.len() < needed => {
            (WaitReasons::for_all(incomplete(&group.id.name, chosen.len(), needed)), None)
        }
        Ok(_) if earlier_run.is_some() => (
            WaitReasons::default(),
            delete_earlier("it is finished, and the group has formed again"),
        ),
        Ok((submission, slots)) => {
            let members =
                GroupMembers { group: group.id.clone(), total: spec.total, revision: 0, slots };
            (WaitReasons::default(), Some(WorkloadAction::Create(submission, Some(members))))
        }
        Err(reasons) => (reasons, None),
    };
    let waiting = chosen.iter().map(|it| group.waiting(it, reasons.reason_for(&it.pod)));
    pods.extend(waiting.map(|it| it.until(until)));
    (pods, action)
}

/// A success is carried over from a run that failed, until a run succeeds.
fn counts_again(group: PodGroup<'_>, pod: &Pod) -> bool {
    let Some(earlier_run) = group.workload() else { return pod.carried_over };
    let has_succeeded =
        earlier_run.condition(condition::FINISHED).is_some_and(|it| it.reason == "Succeeded");
    !has_succeeded
        && (pod.carried_over || (pod.has_done_its_work() && pod.is_released_by(earlier_run)))
}

fn still_to_run(group: PodGroup<'_>, spec: GroupSpec<'_>) -> usize {
    let pods = group.members().iter().map(|it| &it.pod).filter(|it| it.carried_over);
    let done = pods.filter(|it| it.phase == Phase::Succeeded && GroupSpec::of(it) == Ok(spec));
    spec.total.saturating_sub(done.count()).max(1)
}

fn incomplete(group: &str, present: usize, needed: usize) -> Notice {
    let message = if needed <= MOST_MEMBERS_WITH_PROGRESS {
        format!("Waiting for the rest of group {group}: {present} of {needed} pods are here")
    } else {
        format!("Waiting for the rest of group {group}, which needs {needed} pods")
    };
    Notice::new(reason::GROUP_INCOMPLETE, message)
}
