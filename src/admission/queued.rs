//! A Workload that has released no pod yet. A group's pods are released together, or not at all.

use std::{slice::from_ref, sync::Arc};

use jiff::Timestamp;

use super::{
    Assessment, Assessor, Eviction, PendingPod, PodAction, PodAssessment, PodState, Release,
    Submission, WaitReasons, WorkloadAction,
    group::{self, AssignedMember, GroupWorkload},
    notice::{gated_by, kueues_reason},
    parking::{NoRoomAction, can_park, no_room_action},
    prebuilt, priority, reason,
    released::may_run_on,
    resubmission,
};
use crate::model::{Notice, Parking, Workload, eviction};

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
    /// Kueue has deactivated it, and is set to delete such jobs at this time.
    Retained(Timestamp),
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
            let is_fixed = group.is_some() || workload.is_prebuilt();
            let queue = if is_fixed { &workload.queue } else { member.pod.queue.as_ref()? };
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
        let progress = match self.progress() {
            Progress::Change(WorkloadAction::Delete(why)) if self.is_awaited_prebuilt() => {
                let alone = self.members.first().filter(|_| self.group.is_none());
                let why = alone
                    .and_then(|it| prebuilt::mismatch(self.workload, &it.member.pod))
                    .unwrap_or_else(|| why.into());
                let message = format!("The prebuilt Workload cannot be used, as {why}");
                Progress::Change(prebuilt::abandon(
                    prebuilt::OUT_OF_SYNC,
                    &message,
                    self.assessor.now,
                ))
            }
            other => other,
        };
        let pods = match progress {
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
            Progress::Retained(end) if self.assessor.now < end => states
                .zip(live)
                .map(|(it, (_, pod))| self.in_line(it, pod).until(Some(end)))
                .collect(),
            Progress::Retained(_) => {
                let message = "Kueue deactivated the Workload, and its retention period has ended";
                let notice = Notice::new(reason::EVICTED, message);
                let evict = PodAction::Evict(Eviction { notice, resubmission: None });
                states.map(|it| it.acting(evict.clone())).collect()
            }
        };
        Assessment { pods, change, resubmit: false }
    }

    fn is_awaited_prebuilt(&self) -> bool {
        self.workload.is_prebuilt() && !self.members.is_empty()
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
            return self.retention_end().map_or(Progress::InLine, Progress::Retained);
        }
        if !self.stands_for_its_pods() {
            return delete("its pods have changed");
        }
        if workload.is_prebuilt() {
            return if workload.admission.is_some() { self.admitted() } else { Progress::InLine };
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
                (Some(Ok(wanted)), _) if self.lacks_a_gate_of(&wanted) => {
                    let why = gated_by(wanted.admission_gated_by.as_deref().unwrap_or_default());
                    match parking {
                        None => self.park(Parking::new(workload, why)),
                        Some(_) => held_for(Some(why), None),
                    }
                }
                (Some(Ok(wanted)), _) if !self.asks_like(&wanted) => {
                    self.edit(WorkloadAction::Update(wanted))
                }
                (Some(wanted), None) => self.pending(wanted),
                (Some(Err(reasons)), Some(_)) => Progress::Held(reasons, None),
                (Some(Ok(wanted)), Some(parking)) => self.parked(parking, wanted),
            },
        }
    }

    fn retention_end(&self) -> Option<Timestamp> {
        let configuration = self.assessor.snapshot.cluster.kueue.configuration.as_ref()?;
        let evicted = self.workload.eviction()?;
        let end =
            evicted.last_transition_time.checked_add(configuration.retention_after_deactivation?);
        end.ok().filter(|_| evicted.reason.starts_with(eviction::DEACTIVATED_BY_KUEUE))
    }

    /// What can be edited while it is pending is compared separately, so that it keeps its place.
    fn stands_for_its_pods(&self) -> bool {
        let workload = self.workload;
        let is_frozen = workload.holds_quota() && !workload.is_prebuilt();
        let has_terms_of = |it: &PendingPod<'_>| {
            // A pod that runs keeps its terms, even if its owner has erased the record of its release.
            may_run_on(it.pod, workload, it.snapshot)
                || (it.queue, it.time_limit()) == (&workload.queue, workload.time_limit)
        };
        match self.group {
            Some(group) => group.is_unchanged(),
            None => self.pending_pods().all(|it| {
                workload.owned
                    && workload.is_sized_for(&it.pod.template)
                    && (!is_frozen || has_terms_of(it))
            }),
        }
    }

    /// Whether it has the queue, priority class, time limit and gates of `wanted`.
    fn asks_like(&self, wanted: &Submission) -> bool {
        let (own, pods) = (self.workload, self.members.iter().map(|it| &*it.member.pod));
        (&own.queue, own.time_limit) == (&wanted.queue, wanted.time_limit)
            && own.admission_gated_by == wanted.admission_gated_by
            && priority::is_current(own, pods, &wanted.priority)
    }

    /// Kueue refuses to add a gate to a Workload, and a new Workload would be last in line.
    fn lacks_a_gate_of(&self, wanted: &Submission) -> bool {
        let own = self.workload.admission_gated_by.as_deref().unwrap_or_default();
        let mut gates = wanted.admission_gated_by.iter().flat_map(|it| it.split(','));
        gates.any(|gate| !own.split(',').any(|it| it.trim() == gate.trim()))
    }

    fn edit(&self, action: WorkloadAction) -> Progress {
        if self.workload.has_variants {
            return delete("its variants would not follow a change");
        }
        Progress::Change(action)
    }

    fn parked(&self, parking: &Parking, wanted: Submission) -> Progress {
        match (&wanted.admission_gated_by, parking.backs_off_until(self.assessor.now)) {
            (Some(gates), _) => held_for(Some(gated_by(gates)), None),
            (None, Some(end)) => held_for(Some(parking.notice()), Some(end)),
            _ if self.steers_like(&wanted) => {
                Progress::Change(WorkloadAction::Resume(wanted.pod_sets))
            }
            _ => self.edit(WorkloadAction::Resume(wanted.pod_sets)),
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
        if let Some(Err(why)) =
            self.group.filter(|_| !workload.is_always_active).map(GroupWorkload::agreed_queue)
        {
            return self.park(Parking::new(workload, why));
        }
        match wanted {
            Ok(wanted) if !self.steers_like(&wanted) => {
                self.edit(WorkloadAction::Resteer(wanted.pod_sets))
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
                let since =
                    resubmission::place_in_line(workload, pods).filter(|_| !workload.has_variants);
                since.map_or(Progress::InLine, |it| Progress::Change(WorkloadAction::Backdate(it)))
            }
        }
    }

    fn admitted(&self) -> Progress {
        let Self { assessor: Assessor { snapshot, now, .. }, workload, members, .. } = *self;
        if snapshot.cluster.is_dispatched(workload) {
            return Progress::InLine;
        }
        // A Kueue that does not know the annotation admits the Workload all the same.
        if let Some(gates) = self.pending_pods().find_map(PendingPod::admission_gated_by) {
            return self.park(Parking::new(workload, gated_by(gates)));
        }
        if let Some(node) = workload.unhealthy_nodes.first() {
            return held_for(Some(group::awaits_replacement_of(node)), None);
        }
        let release = |(member, pod): (&AssignedMember<'_>, &Option<PendingPod<'_>>)| {
            Some(pod.as_ref()?.release(&member.share, member.share.admission.as_ref()?))
        };
        let outcomes: Option<Vec<_>> = members.iter().zip(&self.pods).map(release).collect();
        let Some(outcomes) = outcomes else { return held_for(None, None) };
        let releases = match outcomes.into_iter().collect::<Result<Vec<_>, _>>() {
            Ok(releases) => releases,
            Err(why) if workload.is_prebuilt() => {
                return match prebuilt::gives_up_at(workload, &why) {
                    Some(time) if time <= now => Progress::Change(prebuilt::abandon(
                        prebuilt::FAILED_TO_START,
                        &why.message,
                        now,
                    )),
                    time => held_for(Some(why), time),
                };
            }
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
