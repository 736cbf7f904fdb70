//! Parking deactivates a Workload whose pods cannot use its quota. It keeps its place in the queue.

use jiff::{SignedDuration, Timestamp};

use super::{PendingPod, Release, reason, released::may_run_on, timeout::WorkloadPods};
use crate::{
    model::{Flavor, Notice, Parking, Pod, RoomOffer, Workload, condition},
    placement::{ClusterSnapshot, PodSetRequest, Room, room},
};

const FIRST_BACK_OFF: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_BACK_OFF: SignedDuration = SignedDuration::from_mins(10);
/// Workloads and pods have separate watches, so freed quota can be seen before the freed room.
const WATCH_LAG: SignedDuration = SignedDuration::from_secs(3);
/// How long a pod keeps its quota while others are being bound, or outlast their grace period.
const SETTLING: SignedDuration = SignedDuration::from_secs(15);

impl Parking {
    /// Parks the Workload until the cause has gone.
    pub fn new(workload: &Workload, notice: Notice) -> Self {
        let Notice { reason, message } = notice;
        Self { reason, message, flavors: workload.flavors().cloned().collect(), until: None }
    }

    /// Parks it for a while, as only another attempt can show that the cause has gone.
    pub fn with_back_off(workload: &Workload, notice: Notice, now: Timestamp) -> Self {
        let wait = LONGEST_BACK_OFF.min(FIRST_BACK_OFF * (1 << workload.back_offs.min(10)));
        Self { until: Some(now + wait), ..Self::new(workload, notice) }
    }

    /// Parks a pending Workload, and keeps it from each fixed pool where preemption would not help.
    pub fn for_room<'a>(
        workload: &Workload,
        notice: Notice,
        pending_pods: impl Iterator<Item = &'a PendingPod<'a>>,
    ) -> Self {
        let mut parking = Self::new(workload, notice);
        for pod in pending_pods {
            let Ok(options) = &pod.options else { continue };
            for pool in options.all.iter().filter(|it| it.is_fixed_pool) {
                let is_vain = |it: &_| pod.prior.would_preempt_in_vain(it);
                if !parking.flavors.contains(&pool.name) && pod.demands_in(pool).iter().any(is_vain)
                {
                    parking.flavors.push(pool.name.clone());
                }
            }
        }
        parking
    }

    pub fn notice(&self) -> Notice {
        Notice::new(&self.reason, &self.message)
    }

    /// Anyone who can edit the Workload can set the time, so no arithmetic is done on it.
    pub fn backs_off_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.until.filter(|it| now < *it)
    }
}

/// Not if the pod may be running on the quota: the deactivation would get it deleted. Nor is a
/// prebuilt Workload ours to deactivate.
pub fn can_park(pod: &Pod, workload: &Workload, snapshot: ClusterSnapshot<'_>) -> bool {
    !workload.is_always_active && !workload.is_prebuilt() && !may_run_on(pod, workload, snapshot)
}

/// What to do with admitted pods for which a fixed pool has no room.
pub enum NoRoomAction {
    WaitUntil(Timestamp),
    Park(Parking),
}

/// In a pool that does not grow, nothing is gained by releasing a pod that no node can take.
pub fn no_room_action(
    workload: &Workload,
    releases: &[(&PendingPod<'_>, &Release)],
    now: Timestamp,
) -> Option<NoRoomAction> {
    let snapshot = releases.first()?.0.snapshot;
    let is_fixed = |name: &String| snapshot.cluster.flavor(name).is_ok_and(|it| it.is_fixed_pool);
    let mut demands: Vec<(PodSetRequest, i32)> = Vec::new();
    for (pending @ PendingPod { pod, .. }, release) in releases {
        let is_held_back = pod.node.is_none() && pod.released_by.is_none();
        if is_held_back && can_park(pod, workload, snapshot) && release.flavors.iter().any(is_fixed)
        {
            let demand = pending.request_after(release);
            match demands.last_mut().filter(|(last, _)| *last == demand) {
                Some((_, count)) => *count += 1,
                None => demands.push((demand, 1)),
            }
        }
    }
    if demands.is_empty() {
        return None;
    }
    let demands: Vec<_> = demands.into_iter().map(|(demand, count)| demand.times(count)).collect();
    let admitted = workload.condition(condition::ADMITTED)?.last_transition_time;
    let is_anothers = |flavor: &String| match snapshot.cluster.occupancy.room_offers.get(flavor) {
        Some(RoomOffer::To(uid)) => *uid != workload.uid,
        offer => offer == Some(&RoomOffer::Undecided),
    };
    let deadline = match room(snapshot, &demands) {
        Room::Enough if workload.flavors().any(is_anothers) => admitted + SETTLING,
        Room::Enough => return None,
        Room::Unknown => now + WATCH_LAG,
        Room::Undecided => admitted + SETTLING,
        Room::After(stopped) => stopped.checked_add(SETTLING).unwrap_or(stopped),
        Room::Lacking => admitted + WATCH_LAG,
    };
    if now < deadline {
        return Some(NoRoomAction::WaitUntil(deadline));
    }
    let flavors = Vec::from_iter(workload.flavors().map(String::as_str)).join(" with ");
    let message = format!("No node of flavor {flavors} had room, so the quota was given back");
    let notice = Notice::new(reason::NO_ROOM, message);
    // A waiting Workload's sets are checked one by one and may not fit together, so back off.
    Some(NoRoomAction::Park(if workload.pod_sets.len() > 1 {
        Parking::with_back_off(workload, notice, now)
    } else {
        Parking::new(workload, notice)
    }))
}

/// Whether a Workload is waiting for room in a fixed pool, going by the Workload alone.
pub fn waits_for_room(workload: &Workload, pool: &Flavor) -> bool {
    let is_steered_away =
        || workload.pod_sets.iter().any(|it| pool.mismatch(&it.template).is_some());
    let waits = match &workload.parking {
        Some(parking) if parking.flavors.contains(&pool.name) => parking.reason == reason::NO_ROOM,
        parking => (workload.active || parking.is_some()) && is_steered_away(),
    };
    waits && !workload.holds_quota() && workload.pods().next().is_some()
}

/// Whether the pool has room now for what such a Workload wants of it.
pub fn could_use_room(
    snapshot: ClusterSnapshot<'_>,
    entry: &WorkloadPods<'_>,
    pool: &Flavor,
    now: Timestamp,
) -> bool {
    let workload = entry.workload;
    let has_room = |set| {
        let pod = entry.pending_pod(snapshot, set)?;
        let demands = pod.prior.waits_for_room_in(pool).then(|| pod.demands_in(pool))?;
        (!demands.is_empty())
            .then(|| demands.into_iter().any(|it| room(snapshot, &[it]) == Room::Enough))
    };
    let answers: Vec<_> = workload.pod_sets.iter().filter_map(has_room).collect();
    let backs_off = workload.parking.iter().any(|it| it.backs_off_until(now).is_some());
    !backs_off && !answers.is_empty() && !answers.contains(&false)
}
