//! A pod in no group. The first state that applies wins: gone, stopped, released, queued, new.

use std::{cmp::Reverse, slice::from_ref, sync::Arc};

use super::{
    Assessment, Assessor, PendingPod, PodAction, PodAssessment, PodState, Termination,
    WorkloadAction, dispatched, ending, group::AssignedMember, prebuilt, priority,
    queued::QueuedWorkload, readiness, reason, released, resubmission,
};
use crate::model::{Notice, Workload, condition};

pub fn assess(assessor: Assessor<'_>) -> Assessment {
    let Assessor { input, snapshot, .. } = assessor;
    let Some(member) = input.members.first() else { return ending::after_pod(input) };
    let pod = &member.pod;
    let change = |workload, action: WorkloadAction| Assessment {
        change: Some(action.on(Some(workload), [pod])),
        ..Assessment::default()
    };

    let mut workloads: Vec<_> =
        input.workloads.iter().filter(|it| it.marked || pod.queue.is_some()).collect();
    let is_in_use = |it: &Workload| (pod.is_released_by(it), it.holds_quota());
    workloads.sort_by_key(|it| (Reverse(is_in_use(it)), it.created, &it.name));
    if let Some(unmarked) = workloads.iter().find(|it| !it.marked) {
        return change(unmarked, WorkloadAction::Adopt);
    }
    if let Some(surplus) = workloads.iter().skip(1).find(|it| !it.deleting) {
        return change(surplus, WorkloadAction::Delete("the pod has another Workload"));
    }
    let workload = workloads.first().copied();
    // A pod that was released on a Workload of its own stays on it, whatever group it names.
    let runs_alone = workload.is_some_and(|own| {
        pod.is_released_by(own)
            || (!member.has_other_workload && released::may_run_on(pod, own, snapshot))
    });
    if (member.has_other_workload || pod.group_id().is_some()) && !runs_alone {
        let leave = |own| change(own, WorkloadAction::Delete("the pod has joined a group"));
        return workload.filter(|it| !it.deleting).map(leave).unwrap_or_default();
    }

    let (state, cluster) = (assessor.pod(member, workload), snapshot.cluster);
    let awaited = pod.prebuilt_workload().filter(|_| pod.queue.is_some() && pod.is_live());
    let (own, action) = match workload {
        None => match awaited.map(|name| prebuilt::adoptable(input, name)) {
            Some(Ok(found)) => return change(found, WorkloadAction::Adopt),
            Some(Err(notice)) => (state.waiting(Some(notice)), None),
            None => without_workload(&state),
        },
        Some(workload) if !pod.is_live() => stopping(&state, workload),
        // A new Workload would run the pod elsewhere again.
        Some(it)
            if it.is(condition::FINISHED) && (awaited.is_some() || cluster.is_dispatched(it)) =>
        {
            (state.waiting(Some(prebuilt::finished(it))), None)
        }
        Some(workload) if workload.is(condition::FINISHED) => {
            let delete = WorkloadAction::Delete("it is finished and its pod is not");
            (state.idle(), (!workload.deleting).then_some(delete))
        }
        Some(workload)
            if released::may_run_on(pod, workload, snapshot) && !workload.permits_running() =>
        {
            running(&state, workload)
        }
        Some(workload) if pod.is_released_by(workload) => running(&state, workload),
        Some(workload) if workload.permits_running() && cluster.is_dispatched(workload) => {
            let action = readiness::action(workload, None, pod.ready, "The pod", state.now);
            (dispatched::assess(&state, workload), action)
        }
        Some(workload) => {
            let alone = AssignedMember::alone(member, workload);
            return QueuedWorkload::new(assessor, workload, from_ref(&alone), None).assess();
        }
    };
    Assessment { pods: vec![own], change: action.map(|it| it.on(workload, [pod])), resubmit: false }
}

type Conclusion = (PodAssessment, Option<WorkloadAction>);

fn without_workload(state: &PodState<'_>) -> Conclusion {
    let PodState { pod, snapshot, now, .. } = *state;
    let own = match (&pod.queue, &state.member.images) {
        _ if !pod.is_live() => state.idle(),
        // A policy can add our gate before Kueue's webhook has claimed the pod.
        (None, _) if pod.left_alone && pod.is_gated() => state.acting(PodAction::Ungate),
        (None, _) if pod.admitted_notice.is_some() => state.saying(Notice::new(
            reason::RUNNING_WITHOUT_QUOTA,
            "The pod has lost both its queue label and its Workload",
        )),
        (None, _) | (_, None) => state.idle(),
        (Some(queue), Some(images)) => {
            let submission = PendingPod::new(pod, queue, snapshot, images, None).submission();
            match (submission, resubmission::back_off(pod, now)) {
                (Err(notice), _) => state.waiting(Some(notice)),
                (Ok(_), Some((notice, end))) => state.waiting(Some(notice)).until(Some(end)),
                (Ok(it), None) => return (state.idle(), Some(WorkloadAction::Create(it, None))),
            }
        }
    };
    (own, None)
}

fn stopping(state: &PodState<'_>, workload: &Workload) -> Conclusion {
    match ending::termination(state, workload) {
        Termination::HoldsQuota(deadline) => (state.idle().until(deadline), None),
        Termination::Stopped(finished) => {
            (state.idle(), Some(prebuilt::ending(workload, finished)))
        }
        Termination::Overdue(finished) => {
            let notice = Notice::new(reason::STUCK_TERMINATING, &finished.message);
            let action = WorkloadAction::SetCondition(finished);
            (state.acting(PodAction::Announce(notice)), Some(action))
        }
    }
}

fn running(state: &PodState<'_>, workload: &Arc<Workload>) -> Conclusion {
    let PodState { pod, snapshot, now, .. } = *state;
    let waiver = readiness::waiver(workload, &[pod], snapshot, now);
    let is_spared = workload.permits_running() || waiver.is_some();
    let action = readiness::action(workload, waiver, pod.ready, "The pod", now);
    match action.filter(|_| is_spared && pod.node.is_some()) {
        Some(action) => (state.idle(), Some(action)),
        None => {
            let action = priority::change(workload, [pod].into_iter(), snapshot.cluster);
            (released::assess(state, workload, waiver), action)
        }
    }
}
