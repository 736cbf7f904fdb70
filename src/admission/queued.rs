//! A Workload that has released no pod yet. A group's pods are released together, or not at all.

use std::{slice::from_ref, sync::Arc};

use jiff::Timestamp;

use super::{
    Assessment, Assessor, PendingPod, PodAction, PodAssessment, PodState, Release, Submission,
    WaitReasons, WorkloadAction,
    group::{AssignedMember, GroupWorkload},
    notice::kueues_reason,
    parking::{NoRoomAction, can_park, no_room_action},
    reason, resubmission,
};
use crate::model::{Notice, Parking, Workload};

pub struct QueuedWorkload<'a> {
    assessor: Assessor<'a>,
    workload: &'a Arc<Workload>,
    members: &'a [AssignedMember<'a>],
    /// One for each member, or `None` while its images are being looked up.
    pods: Vec<Option<PendingPod<'a>>>,
    group: Option<&'a GroupWorkload<'a>>,
}

enum Progress {
    Change(WorkloadAction),
    /// One for each member.
    Release(Vec<Release>),
    /// Tollgate holds the pods back, at least until the time if there is one.
    Held(WaitReasons, Option<Timestamp>),
    /// The Workload needs no change, and waits for the admitter.
    InLine,
}

fn delete(why: &'static str) -> Progress {
    Progress::Change(WorkloadAction::Delete(why))
}

fn held_for(notice: Option<Notice>, until: Option<Timestamp>) -> Progress {
    Progress::Held(notice.map(WaitReasons::for_all).unwrap_or_default(), until)
}

impl<'a> QueuedWorkload<'a> {
    pub fn new(
        assessor: Assessor<'a>,
        workload: &'a Arc<Workload>,
        members: &'a [AssignedMember<'a>],
        group: Option<&'a GroupWorkload<'a>>,
    ) -> Self {
        let pending_pod = |AssignedMember { set, member, .. }: &AssignedMember<'a>| {
            let queue =
                if group.is_some() { &workload.queue } else { member.pod.queue.as_ref()? };
            let queued = workload.pod_sets.get(*set).map(|set| (&**workload, set));
            let images = member.images.as_deref()?;
            Some(PendingPod::new(&member.pod, queue, assessor.snapshot, images, queued))
        };
        Self { assessor, workload, members, pods: members.iter().map(pending_pod).collect(), group }
    }

    pub fn assess(&self) -> Assessment {
        let live = self.members.iter().zip(&self.pods).filter(|it| it.0.member.pod.is_live());
        let states = live.clone().map(|(it, _)| self.assessor.pod(it.member, Some(&it.share)));
        let mut change = None;
        let pods = match self.progress() {
            Progress::Change(action) => {
                let is_leaving = action.gives_up_quota();
                change = Some(action.on(Some(self.workload), live.map(|it| &it.0.member.pod)));
                states.map(|it| if is_leaving { it.leaving() } else { it.idle() }).collect()
            }
            Progress::Release(releases) => {
                let shares = self.members.iter().map(|it| it.share.clone());
                let actions = shares.zip(releases).map(|(share, it)| PodAction::Release(share, it));
                states.zip(actions).map(|(state, action)| state.acting(action)).collect()
            }
            Progress::Held(reasons, until) => {
                states.map(|it| it.waiting(reasons.reason_for(it.pod)).until(until)).collect()
            }
            Progress::InLine => {
                states.zip(live).map(|(it, (_, pod))| self.in_line(it, pod)).collect()
            }
        };
        Assessment { pods, change, resubmit: false }
    }

    /// The members whose images have been looked up.
    fn pending_pods(&self) -> impl Iterator<Item = &PendingPod<'a>> {
        self.pods.iter().flatten()
    }

    fn progress(&self) -> Progress {
        let Self { assessor, workload, .. } = *self;
        let is_evicted = workload.eviction().is_some() || assessor.input.overbooked;
        if workload.holds_quota() && is_evicted {
            return Progress::Change(WorkloadAction::Requeue);
        }
        if workload.deleting {
            return held_for(None, None);
        }
        match (self.members, self.group) {
            ([], _) => return delete("its pods are gone"),
            ([alone], None) if alone.member.pod.queue.is_none() => {
                return delete("the pod has left the queue");
            }
            // The Workload carries the record of the images, so keep it until the look-ups end.
            ([alone], None) if alone.member.images.is_none() => return held_for(None, None),
            _ => {}
        }
        // An inactive Workload is never replaced, as that would undo an administrator's decision.
        if !workload.active && workload.parking.is_none() {
            return Progress::InLine;
        }
        let is_current = match self.group {
            Some(group) => group.is_unchanged(),
            None => self.pending_pods().all(|it| it.is_represented_by(workload)),
        };
        if !is_current {
            return delete("its pods have changed");
        }
        if self.pending_pods().take(1).any(|it| it.cannot_be_provisioned(workload)) {
            return delete("its admission check needs the pods' images");
        }
        match (&workload.parking, &workload.admission) {
            (Some(_), _) if workload.active => Progress::Change(WorkloadAction::Resume(vec![])),
            // Kueue has yet to evict it.
            (Some(_), Some(_)) => held_for(None, None),
            (None, Some(_)) => self.admitted(),
            (parking, None) => match (self.wanted().transpose(), parking) {
                (None, _) => delete("its pods have changed"),
                (Some(wanted), None) => self.pending(wanted),
                (Some(Err(reasons)), Some(_)) => Progress::Held(reasons, None),
                (Some(Ok(wanted)), Some(parking)) => match parking.backs_off_until(assessor.now) {
                    Some(end) => held_for(Some(parking.notice()), Some(end)),
                    None => Progress::Change(WorkloadAction::Resume(wanted.pod_sets)),
                },
            },
        }
    }

    /// What would be submitted now. `None` if the Workload cannot be edited to be that.
    fn wanted(&self) -> Result<Option<Submission>, WaitReasons> {
        if let Some(group) = self.group {
            return group.wanted();
        }
        let alone = self.pending_pods().next().map(PendingPod::submission);
        alone.transpose().map_err(WaitReasons::for_all)
    }

    fn pending(&self, wanted: Result<Submission, WaitReasons>) -> Progress {
        let Self { assessor: Assessor { input, now, .. }, workload, .. } = *self;
        if let Some(parking) = input.timeout.as_ref().and_then(|it| it.parking(workload, now)) {
            return self.park(parking);
        }
        match wanted {
            Ok(wanted) if !self.steers_like(&wanted) => {
                Progress::Change(WorkloadAction::Resteer(wanted.pod_sets))
            }
            Err(reasons) if !self.has_lost_a_spec() => match reasons.cause() {
                None => Progress::Held(reasons, None),
                Some(notice) if notice.reason == reason::NO_ROOM && !workload.is_always_active => {
                    self.park(Parking::for_room(workload, notice.clone(), self.pending_pods()))
                }
                Some(_) => delete("its pods are held"),
            },
            _ => {
                let pods = self.members.iter().map(|it| &*it.member.pod);
                let since = resubmission::place_in_line(workload, pods);
                since.map_or(Progress::InLine, |it| Progress::Change(WorkloadAction::Backdate(it)))
            }
        }
    }

    fn admitted(&self) -> Progress {
        let Self { assessor: Assessor { now, .. }, workload, members, .. } = *self;
        let release = |(member, pod): (&AssignedMember<'_>, &Option<PendingPod<'_>>)| {
            Some(pod.as_ref()?.release(&member.share, member.share.admission.as_ref()?))
        };
        let outcomes: Option<Vec<_>> = members.iter().zip(&self.pods).map(release).collect();
        let Some(outcomes) = outcomes else { return held_for(None, None) };
        let releases = match outcomes.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(releases) => releases,
            Err(why) if self.has_lost_a_spec() => return self.park(Parking::new(workload, why)),
            // Submitting the same Workload again would only get the same answer.
            Err(why) if matches!(self.wanted(), Ok(Some(it)) if self.steers_like(&it)) => {
                return self.park(Parking::with_back_off(workload, why, now));
            }
            Err(_) => return delete("the assigned flavors cannot run its pods"),
        };
        // A replica has begun to give this admission back, so it must not release the pod.
        if members.iter().any(|it| it.member.pod.revokes(workload)) {
            return match self.group {
                Some(group) => Progress::Change(group.set_members(group.record.slots.clone())),
                None => delete("its admission is revoked"),
            };
        }
        if !workload.permits_running() {
            return Progress::InLine;
        }
        match no_room_action(workload, &Vec::from_iter(self.pending_pods().zip(&releases)), now) {
            None => Progress::Release(releases),
            Some(NoRoomAction::WaitUntil(time)) => held_for(None, Some(time)),
            Some(NoRoomAction::Park(parking)) => self.park(parking),
        }
    }

    fn park(&self, parking: Parking) -> Progress {
        let snapshot = self.assessor.snapshot;
        if self.members.iter().all(|it| can_park(&it.member.pod, self.workload, snapshot)) {
            Progress::Change(WorkloadAction::Park(parking))
        } else {
            held_for(Some(parking.notice()), None)
        }
    }

    fn has_lost_a_spec(&self) -> bool {
        self.pending_pods().any(|it| it.lost_spec().is_some())
    }

    /// Whether the Workload leaves Kueue the same flavors as `wanted`, for each set's first pod.
    fn steers_like(&self, wanted: &Submission) -> bool {
        let mut firsts = self.members.iter().zip(&self.pods).filter(|it| it.0.index == 0);
        firsts.all(|(AssignedMember { set, share, .. }, pending_pod)| {
            pending_pod.as_ref().is_some_and(|pod| {
                pod.steers_like(&share.pod_sets, from_ref(&wanted.pod_sets[*set]))
                    && pod.is_still_offered(share)
            })
        })
    }

    /// Says why the Workload is not admitted, in Kueue's words if it has given any.
    fn in_line(&self, state: PodState<'_>, pod: &Option<PendingPod<'_>>) -> PodAssessment {
        let Some(pod) = pod else { return state.idle() };
        let notice = match (kueues_reason(self.workload), &pod.options) {
            (None, Err(missing)) => Notice::new(reason::QUEUE_NOT_READY, missing),
            (Some(it), Err(_)) if it.reason == reason::PENDING => {
                Notice::new(reason::QUEUE_NOT_READY, it.message)
            }
            (Some(it), _) => it,
            (None, Ok(_)) => {
                let message = format!("Waiting in queue {}", self.workload.queue);
                let waiting = state.waiting(Some(Notice::new(reason::PENDING, message)));
                return PodAssessment { unexplained_since: Some(self.workload.created), ..waiting };
            }
        };
        state.waiting(Some(notice))
    }
}
