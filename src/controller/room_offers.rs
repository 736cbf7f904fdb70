//! Offers the room that appears in a fixed pool to one waiting Workload at a time, in their order.
//!
//! If all were put back in line, any of them might be released first, and the rest parked again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use tokio::time::{Instant, timeout};

use super::{Cache, Context, CpuBudget, timeouts::with_images};
use crate::{
    admission::{could_use_room, timeout::waiting_order, waits_for_room},
    model::{Flavor, RoomOffer},
};

/// A Workload that has not been released by then is waiting for quota, in its place in line.
const OFFER_DURATION: Duration = Duration::from_secs(5);
/// How long a Workload that has not used an offer gets no other.
const PASSED_OVER: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(1);

pub(super) async fn run(context: Arc<Context>) -> Result<()> {
    // When each Workload was last offered room, by UID.
    let mut offered_at = HashMap::<String, Instant>::new();
    let (cache, budget) = (&context.cache, CpuBudget::default());
    loop {
        cache.wait_for(|it| it.fixed_pools().next().is_some()).await;
        offered_at.retain(|_, time| time.elapsed() < PASSED_OVER);
        let mut seen = Default::default();
        // Under one lock, so that no room appears between making a choice and storing it.
        cache.update(|cache| {
            let offer = |pool: &Flavor| {
                Some((pool.name.clone(), offer_for(&context, cache, pool, &mut offered_at)?))
            };
            let offers = budget.spend(|| cache.fixed_pools().filter_map(offer).collect());
            if cache.cluster.occupancy.room_offers != offers {
                cache.cluster.occupancy.room_offers = offers;
                cache.request_resync();
            }
            seen = cache.generations();
        });
        budget.wait().await;
        let is_contested = !cache.read().cluster.occupancy.room_offers.is_empty();
        let change = cache.wait_for(|it| it.generations() != seen);
        _ = timeout(if is_contested { TICK } else { Duration::MAX }, change).await;
    }
}

/// `None` if nobody is waiting for room there.
fn offer_for(
    context: &Context,
    cache: &Cache,
    pool: &Flavor,
    offered_at: &mut HashMap<String, Instant>,
) -> Option<RoomOffer> {
    let is_released = |it| cache.pods_of(it).all(|pod| pod.is_released_by(it));
    if let Some(RoomOffer::To(uid)) = cache.cluster.occupancy.room_offers.get(&pool.name)
        && offered_at.get(uid).is_some_and(|it| it.elapsed() < OFFER_DURATION)
        && cache.workloads().any(|it| it.uid == *uid && !is_released(it))
    {
        return Some(RoomOffer::To(uid.clone()));
    }
    let mut waiting: Vec<_> = cache.workloads().filter(|it| waits_for_room(it, pool)).collect();
    if waiting.is_empty() {
        return None;
    }
    waiting.retain(|it| !offered_at.contains_key(&it.uid));
    waiting.sort_by_key(|it| waiting_order(it));
    let (snapshot, now) = (context.snapshot(cache), Timestamp::now());
    let mut candidates = waiting.into_iter().filter_map(|it| with_images(context, cache, it));
    let Some(first) = candidates.find(|it| could_use_room(snapshot, it, pool, now)) else {
        return Some(RoomOffer::Anyone);
    };
    offered_at.insert(first.workload.uid.clone(), Instant::now());
    Some(RoomOffer::To(first.workload.uid.clone()))
}

impl Cache {
    /// Keeps room that may have appeared from other pods until waiting Workloads are offered it.
    pub fn reset_room_offers(&mut self) {
        let offers = self.cluster.occupancy.room_offers.values_mut();
        offers.filter(|it| **it == RoomOffer::Anyone).for_each(|it| *it = RoomOffer::Undecided);
    }
}
