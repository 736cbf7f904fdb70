//! A group that has no Workload, or only that of an earlier run.

use std::sync::Arc;

use super::{PodGroup, adoption, shapes, spec::GroupSpec};
use crate::{
    admission::{
        Assessment, Member, PodAction, PodAssessment, WorkloadAction, WorkloadChange,
        notice::WaitReasons, prebuilt, reason, resubmission,
    },
    model::{GroupMembers, Notice, Phase, Pod, Workload, condition},
};

/// In a larger group, a running count would rewrite every member for each one that arrives.
const MOST_MEMBERS_WITH_PROGRESS: usize = 32;

pub fn assess(group: PodGroup<'_>) -> Assessment {
    let (pods, change) = form(group);
    Assessment { pods, change, resubmit: false }
}

fn form(group: PodGroup<'_>) -> (Vec<PodAssessment>, Option<WorkloadChange>) {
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
    let delete_earlier = |why| {
        earlier_run.filter(|it| !it.deleting).map(|it| WorkloadAction::Delete(why).on(Some(it), []))
    };
    let Some(first) = candidates.first() else {
        return (pods, delete_earlier("its pods are gone").filter(|_| group.members().is_empty()));
    };

    let spec = match GroupSpec::agreed(&first.pod, candidates.iter().map(|it| &*it.pod)) {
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
    let is_complete = chosen.len() == needed || first.pod.options().fast_admission;
    let incomplete = || WaitReasons::for_all(incomplete(&group.id.name, chosen.len(), needed));
    let record =
        |slots| GroupMembers { group: group.id.clone(), total: spec.total, revision: 0, slots };
    // A new Workload would run the same pods elsewhere again.
    let has_run_elsewhere = |run: &&Arc<Workload>| {
        group.assessor.snapshot.cluster.is_dispatched(run)
            && run.group.iter().flat_map(|it| it.holders()).any(|it| *it == first.pod.id)
    };
    let outcome = if let Some(run) = earlier_run.filter(has_run_elsewhere) {
        Err(WaitReasons::for_all(prebuilt::finished(run)))
    } else if let Some(notice) = back_off {
        Err(WaitReasons::for_all(notice))
    } else if let Some(name) = first.pod.prebuilt_workload() {
        match adoption::seat(group, name, spec, chosen, needed) {
            Err(notice) => Err(WaitReasons::for_all(notice)),
            Ok(_) if !is_complete => Err(incomplete()),
            Ok((workload, slots)) => {
                let owners = chosen.iter().map(|it| it.pod.id.clone()).collect();
                Ok(Some(WorkloadAction::SetMembers(record(slots), owners).on(Some(workload), [])))
            }
        }
    } else {
        match shapes::arrange(group, chosen, spec.queue, needed) {
            Err(reasons) => Err(reasons),
            Ok(_) if !is_complete => Err(incomplete()),
            Ok(_) if earlier_run.is_some() => {
                Ok(delete_earlier("it is finished, and the group has formed again"))
            }
            Ok((submission, slots)) => {
                Ok(Some(WorkloadAction::Create(submission, Some(record(slots))).on(None, [])))
            }
        }
    };
    let (reasons, change) = outcome.map_or_else(|it| (it, None), |it| (WaitReasons::default(), it));
    let waiting = chosen.iter().map(|it| group.waiting(it, reasons.reason_for(&it.pod)));
    pods.extend(waiting.map(|it| it.until(until)));
    (pods, change)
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
